"""Native histograms, and the protobuf format that carries them."""

import math
import random
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cortex_telemetry as ct
from cortex_telemetry.metrics.multiprocess import merging
from cortex_telemetry.metrics.multiprocess.snapshots import Encoder, Entry, Snapshot, decode
from cortex_telemetry.metrics.native import MAX_BUCKETS
from cortex_telemetry.metrics.serving.apps import ScrapeRequest, respond
from tests.support import prometheus_protobuf as protobuf
from tests.support import subjects
from tests.support.metrics import Collector, scrape
from tests.support.processes import wait_for
from tests.support.prometheus import scraping

VALUES = st.lists(st.floats(allow_nan=False) | st.floats(0.001, 100), max_size=30)


def as_protobuf(registry, escaping="underscores"):
    response = respond(registry, ScrapeRequest("GET", "/", "", f"{protobuf.ACCEPT};escaping={escaping}", ""))
    assert "protobuf" in dict(response.headers)["Content-Type"]
    return response.body


def observed(values):
    histogram = ct.Histogram("h", "", registry=None, native=True)
    for value in values:
        histogram.observe(value)
    return histogram


def check_buckets(values, schema, zeroes, positive, negative):
    """Each value lies in the bucket that counts it."""
    assert zeroes == values.count(0) and len(positive) + len(negative) <= MAX_BUCKETS and -4 <= schema <= 4
    for sign, counts in ((1, positive), (-1, negative)):
        magnitudes = sorted(min(sign * value, sys.float_info.max) for value in values if sign * value > 0)
        indices = [index for index in sorted(counts) for _ in range(counts[index])]
        assert len(indices) == len(magnitudes)
        for index, magnitude in zip(indices, magnitudes):
            assert index - 1 - 1e-9 < math.log(magnitude, 2) * 2.0**schema <= index + 1e-9


@settings(max_examples=25)
@given(VALUES, st.text(max_size=5), st.sampled_from(["underscores", "allow-utf-8", "dots", "values"]))
def test_protobuf_has_the_values_of_the_text(values, label, escaping):
    registry = ct.CollectorRegistry()
    options = {"labelnames": ["z.z", "a"], "registry": registry}
    counter, gauge = ct.Counter("a.c", "", **options), ct.Gauge("g", "", **options)
    histograms = [
        ct.Histogram(f"h{native}", "", buckets=[-1, 1e6], native=native, **options) for native in (0, 1)
    ]
    summary = ct.Summary("s", "", **options)
    ct.Info("i", "", registry=registry).info({"v": label})
    ct.Enum("e.e", "", states=["on", "off"], registry=registry)
    quantiles = ct.SummaryMetricFamily("q", "", 2, 3.5)
    quantiles.add_sample("q", {"quantile": "0.5"}, 1.5)
    custom = [
        quantiles,
        ct.GaugeHistogramMetricFamily("gh", "", [("+Inf", 2)], 3),
        ct.UnknownMetricFamily("u", "", 1),
    ]
    registry.register(Collector(lambda: custom))
    for number, value in enumerate(values):
        key = label, number % 2
        counter.labels(*key).inc(abs(value))
        gauge.labels(*key).set(value)
        for family in (*histograms, summary):
            family.labels(*key).observe(value)

    def comparable(name, labels):
        return name, frozenset(
            (key, float(text) if key in ("le", "quantile") else text) for key, text in labels
        )

    text = {
        comparable(sample.name, sample.labels.items()): repr(sample.value)
        for family in scrape(registry, escaping=escaping)
        for sample in family.samples
    }
    decoded = protobuf.samples(as_protobuf(registry, escaping))
    assert {comparable(*key): repr(float(value)) for key, value in decoded.items()} == text


@settings(max_examples=60)
@given(VALUES, st.booleans())
def test_each_observation_is_in_its_native_bucket(values, wide):
    values = values + [(-1.7) ** power for power in range(-500, 500)] * wide
    [family] = protobuf.families(as_protobuf(observed(values)))
    data = family.metric[0].histogram
    positive = protobuf.native_counts(data.positive_span, data.positive_delta)
    negative = protobuf.native_counts(data.negative_span, data.negative_delta)
    assert data.count == len(values) and data.zero_threshold > 0
    check_buckets(values, data.schema, data.zeroes, positive, negative)


def test_a_power_of_two_is_the_top_of_its_bucket():
    assert observed([0.5, 1, 2, 2.0001])._row()[-2].positive == {-16: 1, 0: 1, 16: 1, 17: 1}


def test_processes_with_different_schemas_merge_also_when_dead():
    parts = [[0, 0.3, -2], [1.3**power for power in range(900)], [0.3, 5]]
    snapshots = [Snapshot([Entry(0, False, *observed(part)._tables())]) for part in parts]
    own, *dead = [decode(b"".join(Encoder().encode(snapshot))) for snapshot in snapshots]
    archive = decode(b"".join(Encoder().encode(Snapshot(merging.archive(dead, [])))))
    [table] = merging.merge(own, [own], [archive], 0)
    check_buckets([value for part in parts for value in part], *table.rows[0][-2])


def test_exemplars_start_times_and_timestamps_reach_protobuf(registry):
    counter = ct.Counter("c", "", registry=registry)
    counter._with_created = True
    counter.inc(2, {"id": "7"})
    ct.Histogram("h", "", buckets=[1], registry=registry).observe(3, {"id": "8"})
    stamped = ct.GaugeMetricFamily("g", "", labels=[])
    stamped.add_metric([], 1, timestamp=12.5)
    registry.register(Collector(lambda: [stamped]))
    c, h, g = (family.metric[0] for family in protobuf.families(as_protobuf(registry)))
    assert (c.counter.exemplar.label[0].value, c.counter.exemplar.value) == ("7", 2)
    assert c.counter.created.seconds == int(registry.get_sample_value("c_created"))
    assert [bucket.exemplar.value for bucket in h.histogram.bucket] == [0, 3] and g.timestamp_ms == 12500


def test_the_setting_turns_on_the_built_in_latencies_only(console):
    app = console(
        "from cortex_telemetry.metrics import builtin; early = builtin.tool_duration_seconds.labels('a')"
    )
    natives = "{each.shape.name for each in ct.REGISTRY._read() if each.shape.native}"
    assert app.value(natives) == set()
    app.run("ct.configure(backend='none', native_histograms=True); early.observe(2)")
    assert {"llm_call_duration_seconds", "tool_duration_seconds"} < app.value(natives)
    assert "agent_turn_tokens" not in app.value(natives)
    assert app.value("dict(early._row()[-2].positive)") == {16: 1}
    assert app.scrape().value("tool_duration_seconds_bucket", tool="a", le="2.5") == 1


def test_a_real_prometheus_finds_the_quantiles_of_two_processes(console, tmp_path):
    subjects.program("prometheus")
    values = []
    for seed in (1, 2):
        generator = random.Random(seed)
        values += [generator.lognormvariate(seed - 2, 1.5) for _ in range(50_000)]
        app = console("import random", PROMETHEUS_MULTIPROC_DIR=tmp_path / "group")
        app.run(
            f"h = ct.Histogram('wait', '', ['a'], native=True); h.labels('idle'); r = random.Random({seed})"
        )
        app.run(f"for _ in range(50_000): h.labels('x').observe(r.lognormvariate({seed - 2}, 1.5))")
    port = app.value("ct.start_http_server(0, '127.0.0.1')[0].server_port")
    values.sort()
    with scraping(port, tmp_path, "native-histograms") as prometheus:
        wait_for(
            lambda: [value for _, value in prometheus.query("histogram_count(sum(wait))")] == [100_000], 20
        )
        for rank in (0.5, 0.99):
            [(_, found)] = prometheus.query(f"histogram_quantile({rank}, sum(wait))")
            print(rank, found / values[int(rank * 100_000)])
            assert found == pytest.approx(values[int(rank * 100_000)], rel=0.03)
        assert prometheus.query("uptime_seconds") and prometheus.query("process_cpu_seconds_total")
