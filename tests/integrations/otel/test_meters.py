"""OpenTelemetry's metrics API, recorded in our registry."""

import threading

import pytest

import cortex_telemetry as ct
from cortex_telemetry.integrations.otel import meters
from cortex_telemetry.testing import parse_metrics
from tests.support import subjects
from tests.support.otlp import Receiver, attributes_of
from tests.support.processes import run_script
from tests.support.recording import dropped

metrics = subjects.package("opentelemetry.metrics")
Observation = metrics.Observation


@pytest.fixture
def meter():
    before = set(ct.REGISTRY._collector_to_names)
    yield meters.Meter()
    for collector in set(ct.REGISTRY._collector_to_names) - before:
        ct.REGISTRY.unregister(collector)


def scraped(name, text=None):
    """A sample's values by its labels, from a scrape that the strict parser accepts."""
    return {
        ",".join(f"{label}={value}" for label, value in sorted(sample.labels.items()) if value): sample.value
        for family in parse_metrics(text or ct.generate_latest())
        for sample in family.samples
        if sample.name == name
    }


def test_a_counter_takes_any_attributes_at_any_time(meter):
    counter = meter.create_counter("jobs.done", "{job}", "Jobs that ended.")
    counter.add(1)
    for attributes in ({"a.b": "x", "n": 200}, {"n": 200, "a.b": "x"}, {"n": "200", "a.b": "x"}):
        counter.add(2, attributes)
    for _ in range(2):
        counter.add(0.5, {"tags": ["a", "é"], "ok": True, "gone": None})
    assert scraped("jobs_done_total") == {"": 1, "a_b=x,n=200": 6, 'ok=true,tags=["a", "é"]': 1}
    assert b"# HELP jobs_done_total Jobs that ended.\n" in ct.generate_latest()


def test_an_up_down_counter_and_a_gauge_are_gauges(meter):
    active, level = meter.create_up_down_counter("jobs.active"), meter.create_gauge("tank.level", "1")
    for amount in (3, -1):
        active.add(amount, {"queue": "a"})
        level.set(amount)
    assert ct.REGISTRY.get_sample_value("jobs_active", {"queue": "a"}) == 2
    assert scraped("tank_level_ratio") == {"": -1}


def test_a_histogram_has_the_advised_bounds_or_the_sdks(meter):
    advised = meter.create_histogram("wait", "s", explicit_bucket_boundaries_advisory=[1, 2])
    for amount in (0.5, 2, 9):
        advised.record(amount, {"le": "x"})
        meter.create_histogram("size", "By").record(amount)
    assert scraped("wait_seconds_bucket") == {"le=1.0,le_=x": 1, "le=2.0,le_=x": 2, "le=+Inf,le_=x": 3}
    assert (len(scraped("size_bytes_bucket")), scraped("size_bytes_sum")) == (16, {"": 11.5})


@pytest.mark.parametrize(
    ("name", "unit", "exposed"),
    [
        ("io.total", "By", "io_bytes_total"),
        ("cpu.seconds", "s", "cpu_seconds_total"),
        ("net/rate", "By/s", "net_rate_bytes_per_second_total"),
        ("polls", "{poll}/min", "polls_per_minute_total"),
        ("hits", "1", "hits_total"),
        ("sent", "requests", "sent_requests_total"),
    ],
)
def test_a_name_ends_in_its_unit(meter, name, unit, exposed):
    meter.create_counter(name, unit).add(1)
    assert scraped(exposed) == {"": 1}


def test_observables_are_asked_at_each_scrape(meter):
    def counting():
        for count in range(1, 9):
            yield [Observation(count, {"cpu": 0})]

    def failing(options):
        raise OSError

    meter.create_observable_counter("ticks", [counting()])
    meter.create_observable_up_down_counter("open", [failing, lambda _: [Observation(-2)]])
    meter.create_observable_gauge("heat", [lambda options: [Observation(options.timeout_millis)]], "Cel")
    assert [scraped("ticks_total") for _ in range(2)] == [{"cpu=0": 2}, {"cpu=0": 3}]
    assert (scraped("open"), scraped("heat_celsius")) == ({"": -2}, {"": 10_000})


def test_libraries_share_an_instrument_of_one_name(meter):
    for name in ("calls", "Calls"):
        meter.create_counter(name).add(1)
    meter.create_histogram("calls").record(1)
    assert (scraped("calls_total"), dropped("metric", "conflict")) == ({"": 2}, 1)


def test_the_applications_own_metric_keeps_its_name(meter):
    meter.create_counter("orders").add(1)
    ct.Counter("orders", "Ours.").inc(5)
    assert (scraped("orders_total"), scraped("otel_orders_total")) == ({"": 5}, {"": 1})


@pytest.mark.parametrize(
    ("amount", "attributes"), [(-1, None), ("x", None), (None, None), (float("nan"), None), (1, "text")]
)
def test_a_bad_measurement_is_dropped_and_raises_nothing(meter, amount, attributes):
    counter = meter.create_counter("steps")
    counter.add(1)
    counter.add(amount, attributes)
    assert (scraped("steps_total"), dropped("observation")) == ({"": 1}, 1)


def test_credentials_in_attributes_are_masked(meter):
    meter.create_counter("logins").add(1, {"password": "hunter2", "url": "db://ada:hunter2@host"})
    assert scraped("logins_total") and b"hunter2" not in ct.generate_latest()


def test_series_past_the_limit_share_one(meter):
    counter = meter.create_counter("visits")
    counter._family._shape.max_series = 2
    for user in range(5):
        counter.add(1, {"user": user})
    assert scraped("visits_total") == {"user=0": 1, "user=1": 1, "otel_metric_overflow=true": 3}


def test_threads_lose_no_count(meter):
    def count():
        for step in range(2000):
            meter.create_counter("races").add(2, {"lane": step % 2}) if step < 9 else counter.add(2)

    counter = meter.create_counter("races")
    threads = [threading.Thread(target=count) for _ in range(4)]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)
    assert sum(scraped("races_total").values()) == 16_000


def test_processes_with_different_attributes_add_up(tmp_path):
    source = """
        import multiprocessing
        from opentelemetry import metrics
        import cortex_telemetry as ct

        counter = metrics.get_meter("library").create_counter("jobs")  # before the install, as a library's is
        ct.install_otel_bridge()
        ct.configure(backend="none")
        counter.add(1)

        def job(name):
            counter.add(1, {name: "x"})
            counter.add(10)

        for name in "ab":
            child = multiprocessing.get_context("fork").Process(target=job, args=(name,))
            child.start()
            child.join()
        print(ct.generate_latest().decode(), end="")
    """
    (tmp_path / "shared").mkdir()
    done = run_script(source, cwd=tmp_path, env={"PROMETHEUS_MULTIPROC_DIR": tmp_path / "shared"})
    assert scraped("jobs_total", done.stdout) == {"": 21, "a=x": 1, "b=x": 1}


@pytest.mark.parametrize(
    "steps",
    [
        "metrics.set_meter_provider(own); ct.install_otel_bridge()",
        "ct.install_otel_bridge(metrics=False); metrics.set_meter_provider(own)",
    ],
)
def test_the_applications_meter_provider_stays(tmp_path, steps):
    source = f"""
        from opentelemetry import metrics
        import cortex_telemetry as ct

        own = metrics.NoOpMeterProvider()
        {steps}
        print(metrics.get_meter_provider() is own)
    """
    done = run_script(source, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("True\n", "")


@pytest.mark.parametrize("protocol", ["http/json", "http/protobuf"])
def test_otlp_has_the_instruments_own_names_units_and_types(meter, protocol):
    attributes = {"http.status": 200, "tags": ["a"]}
    with Receiver() as receiver:
        ct.configure(backend="otlp", otlp_endpoint=receiver.url, otlp_protocol=protocol)
        meter.create_counter("app.sent", "By").add(3, attributes)
        meter.create_up_down_counter("app.active").add(-1)
        meter.create_histogram("app.wait", "ms").record(7)
        meter.create_observable_gauge("app.heat", [lambda _: [Observation(9)]])
        meter.create_histogram("gen_ai.client.token.usage", "{token}").record(123_456, {"by": "library"})
        assert ct.shutdown(30)
    exported = {metric["name"]: metric for metric in receiver.metrics()}
    sent, active = exported["app.sent"], exported["app.active"]["sum"]
    [point] = sent["sum"]["dataPoints"]
    assert (sent["unit"], sent["sum"]["isMonotonic"]) == ("By", True)
    assert (point["asDouble"], attributes_of(point)) == (3, attributes)
    assert (active.get("isMonotonic", False), active["dataPoints"][0]["asDouble"]) == (False, -1)
    assert exported["app.wait"]["histogram"]["dataPoints"][0]["sum"] == 7
    assert exported["app.heat"]["gauge"]["dataPoints"][0]["asDouble"] == 9
    assert "library" not in str(exported.get("gen_ai.client.token.usage"))  # We count those tokens ourselves.
