"""Metrics beside prometheus_client. Each loop of writes ends in a scrape, so deferred folding counts."""

import gc
import json
import time
import tracemalloc

import pytest

import cortex_telemetry as ct
from benchmarks.metric_loads import LIBRARIES, PEER, both, latencies, openmetrics, timed, writes
from tests.support.processes import run_script

WRITES = 50_000
LABELS = {"provider": "openai", "model": "gpt-4o"}


def plain(kind):
    return lambda library, registry: getattr(library, kind)("load", "Help.", registry=registry)


def labelled(kind):
    return lambda library, registry: getattr(library, kind)("load", "Help.", list(LABELS), registry=registry)


WRITE_PATHS = {
    "counter.inc()": (plain("Counter"), "metric.inc()", ("load_total", {}), 4.2),
    "counter.inc(amount)": (plain("Counter"), "metric.inc(VALUE)", ("load_total", {}), 2.2),
    "gauge.set(v)": (plain("Gauge"), "metric.set(VALUE)", ("load", {}), 3.5),
    "gauge.inc()": (plain("Gauge"), "metric.inc()", ("load", {}), 2.4),
    "histogram.observe(v)": (plain("Histogram"), "metric.observe(VALUE)", ("load_count", {}), 4),
    "summary.observe(v)": (plain("Summary"), "metric.observe(VALUE)", ("load_count", {}), 4.3),
    "with histogram.time()": (plain("Histogram"), "with metric.time(): pass", ("load_count", {}), 2.3),
    "counter.labels(a, b).inc()": (
        labelled("Counter"),
        "metric.labels('openai', 'gpt-4o').inc()",
        ("load_total", LABELS),
        5.3,
    ),
    "counter.labels(a=, b=).inc()": (
        labelled("Counter"),
        "metric.labels(provider='openai', model='gpt-4o').inc()",
        ("load_total", LABELS),
        5.3,
    ),
}


@pytest.mark.parametrize("path", WRITE_PATHS)
def test_write(compare, path):
    declare, statement, sample, floor = WRITE_PATHS[path]
    load = writes(declare, statement, WRITES, sample)
    compare(path, *both(load), floor=floor, against=PEER, operations=WRITES, empty=load.empty)


def test_observation_with_an_exemplar(compare):
    """Ours finds the trace id by itself. The peer is handed one that is already text."""
    ct.configure(backend=ct.Backend())
    values = latencies(10_000)

    def load(library, registry):
        histogram = library.Histogram("load", "Help.", registry=registry)

        def side():
            with ct.span("turn") as span:
                exemplar = None if library is ct else {"trace_id": span.trace_id}
                for value in values:
                    histogram.observe(value, exemplar)
            assert span.trace_id.encode() in openmetrics(library, registry)

        return side

    try:
        compare("observe(v) with an exemplar", *both(load), floor=4.2, against=PEER, operations=len(values))
    finally:
        ct.shutdown()


def test_new_series(compare):
    models = [f"model-{number}" for number in range(5000)]

    def load(library, _):
        def side():
            counter = labelled("Counter")(library, None)
            for model in models:
                counter.labels("openai", model)

        return side

    compare("a new counter series", *both(load), floor=3, against=PEER, operations=len(models))


@pytest.mark.parametrize(("name", "floor"), [("text", 16), ("OpenMetrics", 16)])
def test_rendering(compare, name, floor):
    """4,000 counter samples, 900 of gauges and 5,100 of histograms, all changed since the last scrape."""

    def load(library, registry):
        counter, gauge, histogram = (
            getattr(library, kind)(kind.lower(), "Help.", list(LABELS), registry=registry)
            for kind in ("Counter", "Gauge", "Histogram")
        )
        rounds = iter(range(1000))

        def render():
            text = library.generate_latest(registry) if name == "text" else openmetrics(library, registry)
            assert text.count(b"\n") in (10_006, 10_007)

        def side():
            for number, value in enumerate(latencies(4000, next(rounds))):
                counter.labels("openai", f"model-{number}").inc(number + 1)
                if number < 900:
                    gauge.labels("openai", f"model-{number}").set(value)
                if number < 300:
                    histogram.labels("openai", f"model-{number}").observe(value)
            return timed(render)

        return side

    compare(f"render 10,000 changed samples, {name}", *both(load), floor=floor, against=PEER)


@pytest.mark.parametrize(("kind", "floor"), [("Counter", 1), ("Histogram", 3)])
def test_memory_of_a_series(report, kind, floor):
    """After 1,000 writes to each series, and a scrape."""
    count = 50

    def bytes_each(library):
        registry = library.CollectorRegistry()
        family = labelled(kind)(library, registry)
        family.labels("warm", "up")
        library.generate_latest(registry)
        values = latencies(1000)
        tracemalloc.start()
        for number in range(count):
            series = family.labels("openai", f"model-{number}")
            write = series.inc if kind == "Counter" else series.observe
            for value in values:
                write(value + number / 1e6)
        library.generate_latest(registry)
        gc.collect()
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size / count

    report(
        f"memory of a {kind.lower()} series", *map(bytes_each, LIBRARIES), floor=floor, against=PEER, unit="B"
    )


IN_A_GROUP = """
    import json, os, sys, time
    if sys.argv[1] == "ours":
        import cortex_telemetry as library
        library.configure(backend="none")
        registry, publish = library.REGISTRY, library.flush
    else:
        import prometheus_client as library, prometheus_client.multiprocess
        registry, publish = library.CollectorRegistry(), int
        library.multiprocess.MultiProcessCollector(registry)
    counter = library.Counter("jobs", "Help.", ["queue"])
    histogram = library.Histogram("job_seconds", "Help.")

    def best(work):
        times = []
        for _ in range(7):
            started = time.process_time()
            work()
            times.append(time.process_time() - started)
        return min(times)

    def increment(series=counter.labels("busy")):
        for _ in range(10_000):
            series.inc(); series.inc(); series.inc(); series.inc(); series.inc()
        publish()

    each = best(increment) / 50_000
    for _ in range(500):
        if not os.fork():
            counter.labels("batch").inc(2)
            histogram.observe(0.3)
            publish()
            os._exit(0)
        os.wait()
    scrape = best(lambda: library.generate_latest(registry))
    assert registry.get_sample_value("jobs_total", {"queue": "batch"}) == 1000
    assert registry.get_sample_value("jobs_total", {"queue": "busy"}) == 350_000
    print(json.dumps({"inc": each * 1e9, "scrape": scrape * 1e9}))
"""


def test_several_processes(report, tmp_path):
    """Each side is a process of its own, because the peer picks its storage when it is imported."""
    figures = []
    for side in ("ours", "peer"):
        (tmp_path / side).mkdir()
        done = run_script(IN_A_GROUP, side, cwd=tmp_path, env={"PROMETHEUS_MULTIPROC_DIR": tmp_path / side})
        figures.append(json.loads(done.stdout))
    report("counter.inc() with several processes", *[each["inc"] for each in figures], floor=10, against=PEER)
    report("a scrape after 500 dead workers", *[each["scrape"] for each in figures], floor=10, against=PEER)


def test_a_million_series_render_in_linear_time(report):
    def cost_of_one(count):
        registry = ct.CollectorRegistry()
        counter = ct.Counter("load", "Help.", ["user"], registry=registry, max_series=count)
        for number in range(count):
            counter.labels(number).inc()
        started = time.process_time()
        assert ct.generate_latest(registry).count(b"\n") == count + 2
        return (time.process_time() - started) * 1e9 / count

    gc.disable()
    try:
        large, small = cost_of_one(1_000_000), cost_of_one(50_000)
    finally:
        gc.enable()
    report("first render of 1,000,000 series, each", large, small, floor=0.5, against="each of 50,000")
