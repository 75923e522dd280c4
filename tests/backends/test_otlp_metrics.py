import threading

import pytest

import cortex_telemetry as ct
from cortex_telemetry import health
from cortex_telemetry.backends.otlp import genai_metrics, metrics
from tests.support.otlp import JSON, attributes_of, official_message, real_collector
from tests.support.processes import run_script, wait_for
from tests.support.recording import dropped


@pytest.fixture(autouse=True)
def registry(monkeypatch):
    """Export a registry of the test's own, with no memory of earlier exports."""
    registry = ct.CollectorRegistry()
    monkeypatch.setattr(metrics, "REGISTRY", registry)
    metrics._history.cache_clear()
    for histogram in genai_metrics.HISTOGRAMS:
        histogram.clear()
    return registry


@pytest.fixture
def export(otlp):
    return lambda **settings: otlp(otlp_signals="traces,metrics", **settings)


@pytest.fixture
def jobs(registry):
    return ct.Counter("jobs", "Jobs done.", ["queue"], registry=registry)


def points(receiver, name):
    """Every accepted point of a metric, oldest first."""
    return [
        point
        for metric in receiver.metrics()
        if metric["name"] == name
        for kind in ("sum", "gauge", "histogram", "summary")
        for point in metric.get(kind, {}).get("dataPoints", ())
    ]


def values(receiver, name):
    return [point["asDouble"] for point in points(receiver, name)]


def declare_one_of_each(registry):
    ct.Counter("jobs", "Jobs done.", ["queue"], registry=registry).labels("mail").inc(3)
    ct.Gauge("depth", "Queue depth.", registry=registry).set(-2.5)
    wait = ct.Histogram("wait_seconds", "Waits.", buckets=[0.1, 1], registry=registry)
    for seconds in (0.0625, 0.5, 4):
        wait.observe(seconds)
    wait.observe(0.25, {"trace_id": "ab" * 16, "user": "u1"})
    ct.Summary("size", "Sizes.", registry=registry).observe(7)
    ct.Info("build", "The build.", registry=registry).info({"version": "1"})
    ct.Enum("state", "The state.", states=["up", "down"], registry=registry).state("down")


def check_one_of_each(receiver):
    by_name = {metric["name"]: metric for metric in receiver.metrics()}
    assert by_name["jobs_total"]["description"] == "Jobs done."
    assert by_name["jobs_total"]["sum"]["isMonotonic"]
    assert by_name["jobs_total"]["sum"]["aggregationTemporality"] == 2
    [done], [wait], [size], [build] = (
        points(receiver, name) for name in ("jobs_total", "wait_seconds", "size", "build_info")
    )
    assert (done["asDouble"], attributes_of(done)) == (3, {"queue": "mail"})
    assert 0 < int(done["startTimeUnixNano"]) < int(done["timeUnixNano"])
    assert values(receiver, "depth") == [-2.5]
    assert (wait["explicitBounds"], wait["bucketCounts"]) == ([0.1, 1], ["1", "2", "1"])
    assert (wait["count"], wait["sum"], attributes_of(wait)) == ("4", 4.8125, {})
    [exemplar] = wait["exemplars"]
    assert (exemplar["traceId"], exemplar["asDouble"]) == ("ab" * 16, 0.25)
    assert attributes_of(exemplar, "filteredAttributes") == {"user": "u1"}
    assert (size["count"], size["sum"]) == ("1", 7)
    assert attributes_of(build) == {"version": "1"}
    assert values(receiver, "state") == [0, 1]


def test_every_type(export, receiver, registry):
    declare_one_of_each(registry)
    export()
    assert ct.shutdown(30)
    check_one_of_each(receiver)


def test_json_metrics_fit_the_official_schema(export, receiver, registry):
    declare_one_of_each(registry)
    export()
    assert ct.shutdown(30)
    [request] = receiver.requests
    assert (
        len(official_message("metrics", request.body, JSON).resource_metrics[0].scope_metrics[0].metrics) == 6
    )


def test_the_real_collector_forwards_protobuf_metrics(export, registry, tmp_path):
    declare_one_of_each(registry)
    with real_collector(tmp_path) as collector:
        export(otlp_endpoint=collector.url, otlp_protocol="http/protobuf")
        assert ct.shutdown(30)
        collector.sink.wait_for("metrics", 6)
    check_one_of_each(collector.sink)


def test_a_cumulative_series_keeps_its_start_until_it_resets(export, receiver, jobs):
    export()
    for step, amount in enumerate((5, 2, 1), 1):
        if step == 3:
            jobs.clear()
        jobs.labels("mail").inc(amount)
        ct.flush()
        receiver.wait_for("metrics", step)
    first, second, third = points(receiver, "jobs_total")
    assert values(receiver, "jobs_total") == [5, 7, 1]
    assert first["startTimeUnixNano"] == second["startTimeUnixNano"]
    assert third["startTimeUnixNano"] == second["timeUnixNano"]


def test_deltas_add_up_across_an_outage_and_a_second_configure(export, receiver, registry, jobs):
    wait = ct.Histogram("wait", "Waits.", buckets=[1], registry=registry)
    jobs.labels("idle").inc(100)
    export(temporality="delta")
    for step in range(1, 5):
        jobs.labels("mail").inc(step)
        wait.observe(step)
        if step == 2:
            receiver.script(503, 503, signal="metrics")
        if step == 4:
            export(temporality="delta")
        ct.flush()
    assert ct.shutdown(30)
    counted, waits = points(receiver, "jobs_total"), points(receiver, "wait")
    assert sum(values(receiver, "jobs_total")) == 110
    assert [attributes_of(point)["queue"] for point in counted].count("idle") == 1
    assert [sum(int(point["bucketCounts"][index]) for point in waits) for index in (0, 1)] == [1, 3]
    assert sum(point["sum"] for point in waits) == 10
    assert [point["startTimeUnixNano"] for point in waits[1:]] == [
        point["timeUnixNano"] for point in waits[:-1]
    ]
    assert receiver.metrics()[0]["sum"]["aggregationTemporality"] == 1


def test_a_histogram_that_starts_again_never_gives_a_negative_delta(export, receiver, registry):
    wait = ct.Histogram("wait", "Waits.", ["queue"], buckets=[1], registry=registry)
    export(temporality="delta")
    for step, observations in enumerate(([5], [0.5, 0.5], [5]), 1):
        wait.clear()
        for seconds in observations:
            wait.labels("mail").observe(seconds)
        ct.flush()
        receiver.wait_for("metrics", step)
    assert [point["bucketCounts"] for point in points(receiver, "wait")] == [
        ["0", "1"],
        ["2", "0"],
        ["0", "1"],
    ]


class Custom:
    def __init__(self, registry, *families):
        self.families = families
        registry.register(self)

    def collect(self):
        return list(self.families)


def test_a_collector_that_fails_once_is_not_counted_twice(export, receiver, registry):
    custom = Custom(registry)
    export(temporality="delta")
    for total in (5, None, 7):
        custom.families = total and [ct.CounterMetricFamily("seen", "Seen.", total)]
        ct.flush()
    assert ct.shutdown(30)
    assert values(receiver, "seen_total") == [5, 2]


def test_a_malformed_family_costs_only_itself(export, receiver, registry, caplog):
    falling = ct.HistogramMetricFamily("falling", "Bad.", [("1", 5), ("+Inf", 2)], 1)
    negative = ct.HistogramMetricFamily("negative", "Has no sum.", [("-1", 1), ("+Inf", 2)], 3)
    Custom(registry, falling, negative, ct.GaugeMetricFamily("nan", "Any float.", float("nan")))
    export()
    assert ct.shutdown(30)
    assert [metric["name"] for metric in receiver.metrics()] == ["negative", "nan"]
    assert "sum" not in points(receiver, "negative")[0]
    assert values(receiver, "nan") == ["NaN"]
    assert "falling" in caplog.text


def test_a_custom_collectors_families(export, receiver, registry):
    summary = ct.SummaryMetricFamily("size", "Sizes.", 4, 10)
    summary.add_sample("size", {"quantile": "0.5"}, 2)
    histogram = ct.HistogramMetricFamily("wait", "Waits.", labels=["queue"])
    histogram.add_metric(["a"], [("1", 1, ct.Exemplar({"span_id": "cd" * 8}, 0.5)), ("+Inf", 3)], 9)
    histogram.add_metric(["b"], [("2", 0), ("5", 1), ("+Inf", 1)], None)
    Custom(registry, summary, histogram, ct.CounterMetricFamily("seen", "Seen.", 5, created=1e9))
    export()
    assert ct.shutdown(30)
    [size], (first, second) = points(receiver, "size"), points(receiver, "wait")
    assert (size["count"], size["sum"], size["quantileValues"]) == ("4", 10, [{"quantile": 0.5, "value": 2}])
    assert (first["bucketCounts"], first["sum"], first["exemplars"][0]["spanId"]) == (["1", "2"], 9, "cd" * 8)
    assert (second["explicitBounds"], second["bucketCounts"]) == ([2, 5], ["0", "1", "0"])
    assert "sum" not in second
    assert values(receiver, "seen_total") == [5]


def test_labels_are_masked_and_their_series_add_up(export, receiver, jobs, registry):
    wait = ct.Histogram("wait", "Waits.", ["queue"], buckets=[1], registry=registry)
    size = ct.Summary("size", "Sizes.", ["queue"], registry=registry)
    for key in ("sk-" + "a" * 20, "sk-" + "b" * 20, "cut \ud83c"):
        jobs.labels(key).inc(2)
        wait.labels(key).observe(3)
        size.labels(key).observe(3)
    export()
    assert ct.shutdown(30)
    totals = {attributes_of(point)["queue"]: point["asDouble"] for point in points(receiver, "jobs_total")}
    assert totals.pop("[masked]") == 4
    assert list(totals.values()) == [2]
    for name in ("wait", "size"):
        assert [(point["count"], point["sum"]) for point in points(receiver, name)] == [("2", 6), ("1", 3)]


def test_a_series_added_after_a_clean_export_is_masked_too(export, receiver, jobs):
    jobs.labels("mail").inc()
    export()
    assert ct.flush(30)
    jobs.labels("sk-" + "a" * 20).inc()
    assert ct.flush(30)
    assert {attributes_of(point)["queue"] for point in points(receiver, "jobs_total")} == {"mail", "[masked]"}


def test_metrics_go_at_each_interval_with_no_flush(export, receiver, jobs):
    jobs.labels("mail").inc()
    export(export_interval=0.01)
    receiver.wait_for("metrics", 2)
    assert values(receiver, "jobs_total")[:2] == [1, 1]


def test_a_flush_with_nothing_new_sends_no_metrics(export, receiver, monkeypatch):
    monkeypatch.setattr(metrics, "REGISTRY", ct.REGISTRY)
    export()
    ct.flush()
    wait_for(lambda: points(receiver, "uptime_seconds"))
    for _ in range(3):
        ct.span("work").end()
        assert ct.flush()
    assert len(points(receiver, "uptime_seconds")) == 1


def test_a_receiver_without_metrics_is_logged_once_and_loses_nothing(export, receiver, jobs, caplog):
    receiver.answer = lambda request: 404 if request.signal == "metrics" else 200
    export()
    for _ in range(3):
        jobs.labels("mail").inc()
        ct.span("work").end()
        assert ct.flush()
    assert ct.shutdown(30)
    assert len(receiver.spans()) == 3
    assert caplog.text.count("otlpSignals") == 1
    assert not health.counts["dropped_total"].totals()


def test_refused_deltas_are_counted_as_lost(export, receiver, jobs):
    receiver.script(400, signal="metrics")
    jobs.labels("mail").inc()
    export(temporality="delta")
    ct.shutdown(30)
    assert dropped("metric", "rejected") == 1


def test_a_silent_metrics_endpoint_does_not_hold_spans_back(export, receiver, jobs):
    answering = threading.Event()
    receiver.answer = lambda request: (request.signal != "metrics" or answering.wait()) and 200
    export(otlp_timeout=0)
    for count in (1, 2, 3):
        jobs.labels("mail").inc()
        ct.span("work").end()
        assert not ct.flush(0.05)
        receiver.wait_for("traces", count)
    answering.set()
    assert ct.shutdown(30)


def test_counts_made_during_a_slow_export_still_go_at_the_end(export, receiver, jobs):
    arrived, answering = threading.Event(), threading.Event()
    receiver.answer = lambda request: arrived.set() or (answering.wait() and 200)
    export()
    jobs.labels("mail").inc()
    wait_for(lambda: ct.flush(0.05) or arrived.is_set())
    jobs.labels("mail").inc()
    answering.set()
    assert ct.shutdown(30)
    assert values(receiver, "jobs_total") == [1, 2]


def test_a_large_export_is_split_on_413(export, receiver, jobs):
    receiver.answer = lambda request: 413 if len(request.body) > 50_000 else 200
    for number in range(1500):
        jobs.labels(number).inc()
    export()
    assert ct.shutdown(30)
    assert values(receiver, "jobs_total") == [1] * 1500


@pytest.mark.parametrize("temporality", ["cumulative", "delta"])
def test_at_exit_each_process_reports_its_own_counts(receiver, tmp_path, temporality):
    source = """
        import multiprocessing, sys
        import cortex_telemetry as ct

        jobs = ct.Counter("jobs", "Jobs done.")
        ct.configure(backend="otlp", otlp_endpoint=sys.argv[1], temporality=sys.argv[2])
        jobs.inc(5)
        child = multiprocessing.get_context("fork").Process(target=jobs.inc, args=(2,))
        child.start()
        child.join()
    """
    receiver.script(503, 200, 503, signal="metrics")
    run_script(source, receiver.url, temporality, cwd=tmp_path)
    assert values(receiver, "jobs_total") == [2, 5]
    assert len({metric["resource"]["service.instance.id"] for metric in receiver.metrics()}) == 2


@pytest.mark.parametrize("protocol", ["http/json", "http/protobuf"])
@pytest.mark.parametrize("temporality", ["cumulative", "delta"])
def test_a_native_histogram_is_sent_as_an_exponential_one(export, receiver, registry, protocol, temporality):
    export(otlp_protocol=protocol, temporality=temporality)
    wait = ct.Histogram("wait_seconds", "", registry=registry, native=True)
    for batch in ([0, 0.5, 0.5, 0.54], [-4, 2.0**40]):
        for value in batch:
            wait.observe(value)
        assert ct.flush()
    sent = [metric for metric in receiver.metrics() if metric["name"] == "wait_seconds"]
    first, second = (metric["exponentialHistogram"]["dataPoints"][0] for metric in sent)
    assert (sent[0]["unit"], first["scale"], first["count"], first["zeroCount"]) == ("s", 4, "4", "1")
    assert first["positive"] == {"offset": -17, "bucketCounts": ["2", "0", "1"]} and first["sum"] == 1.54
    counts = [int(count) for side in ("positive", "negative") for count in second[side]["bucketCounts"]]
    assert sum(counts) + int(second.get("zeroCount", 0)) == int(second["count"]) and len(counts) <= 321
    assert (second["count"], second["scale"]) == (("2", 4) if temporality == "delta" else ("6", 2))
    assert second["negative"]["offset"] == 2 * 2 ** second["scale"] - 1 and "sum" not in second


def test_units_are_sent_in_ucum(export, receiver, registry):
    export()
    units = {"a_bytes": "By", "b_usd": "{USD}", "c_tokens": "{token}", "d": None, "e_percent": "%"}
    for name in units:
        ct.Gauge(name, "", registry=registry)
    ct.Gauge("f", "", unit="widgets", registry=registry)
    assert ct.flush()
    sent = {metric["name"]: metric.get("unit") for metric in receiver.metrics()}
    assert sent.items() >= {**units, "f_widgets": "widgets"}.items()


@pytest.mark.parametrize("native", [False, True])
def test_model_calls_feed_the_metrics_of_the_genai_conventions(export, receiver, native):
    for histogram in genai_metrics.HISTOGRAMS:
        histogram.clear()
    export(native_histograms=native)
    with ct.llm_call(provider="xai", model="grok-4") as call:
        call.record_usage(input=100, output=7)
    with pytest.raises(TimeoutError), ct.llm_call(provider="xai", model="grok-4"):
        raise TimeoutError
    assert ct.flush() and b"gen_ai" not in ct.generate_latest()
    sent = {metric["name"].removeprefix("gen_ai.client."): metric for metric in receiver.metrics()}
    assert (sent["token.usage"]["unit"], sent["operation.duration"]["unit"]) == ("{token}", "s")
    tokens = [(attributes_of(point), point["sum"]) for point in points(receiver, "gen_ai.client.token.usage")]
    call = {
        "operation.name": "chat",
        "provider.name": "x_ai",
        "request.model": "grok-4",
        "response.model": "grok-4",
    }
    call = {f"gen_ai.{name}": value for name, value in call.items()}
    assert tokens == [
        ({**call, "gen_ai.token.type": kind}, count) for kind, count in (("input", 100), ("output", 7))
    ]
    durations = sent["operation.duration"]["exponentialHistogram" if native else "histogram"]["dataPoints"]
    assert [attributes_of(point) for point in durations] == [call, {**call, "error.type": "TimeoutError"}]
