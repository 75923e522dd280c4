"""Every metrics operation that does real work, small and large, held to twice the peer's speed."""

import asyncio
import contextlib
import enum
import http.client
import importlib
import threading
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from benchmarks.metric_loads import PEER, Empty, both, latencies, openmetrics, timed, writes

COUNT = 10_000


class Status(str, enum.Enum):
    OK = "ok"


@pytest.fixture
def beside(compare):
    def run(path, load, operations=1, empty=None):
        compare(path, *both(load), floor=2, against=PEER, operations=operations, empty=empty)

    return run


def declare(kind, labels=0, **options):
    names = [f"l{index}" for index in range(labels)]
    return lambda library, registry: getattr(library, kind)("m", "Help.", names, registry=registry, **options)


def labelled(values, by_name=False):
    named = {f"l{index}": str(value) for index, value in enumerate(values)}
    arguments = ", ".join(f"l{index}=" * by_name + f"x{index}" for index in range(len(values)))
    names = {f"x{index}": value for index, value in enumerate(values)}
    return writes(
        declare("Counter", len(values)),
        f"metric.labels({arguments}).inc()",
        COUNT,
        ("m_total", named),
        **names,
    )


def plain(kind, statement, sample, **options):
    labels = {"Info": {"version": "1"}, "Enum": {"m": "b"}}.get(kind, {})
    return writes(declare(kind, **options), statement, COUNT, (sample, labels), half=Decimal("0.5"))


WRITES = {
    "labels(), 1 label": labelled(["a"]),
    "labels(), 10 labels": labelled(list("abcdefghij")),
    "labels(), 10 by name": labelled(list("abcdefghij"), by_name=True),
    "labels(), int, bool and None": labelled([200, True, None]),
    "labels(), an enum": labelled([Status.OK]),
    "labels(), long and non-ASCII": labelled(["é" * 500, "模型"]),
    "counter.inc(int)": plain("Counter", "metric.inc(7)", "m_total"),
    "counter.inc(v, exemplar)": plain("Counter", "metric.inc(VALUE, {'trace_id': 'abc'})", "m_total"),
    "counter.reset()": plain("Counter", "metric.reset(); metric.inc()", "m_total"),
    "count_exceptions()": plain("Counter", "with metric.count_exceptions(): metric.inc()", "m_total"),
    "gauge.dec(v)": plain("Gauge", "metric.dec(VALUE)", "m"),
    "gauge.set(Decimal)": plain("Gauge", "metric.set(half)", "m"),
    "gauge.set(v), mostrecent": plain("Gauge", "metric.set(VALUE)", "m", multiprocess_mode="mostrecent"),
    "gauge.set_to_current_time()": plain("Gauge", "metric.set_to_current_time()", "m"),
    "gauge.track_inprogress()": plain("Gauge", "with metric.track_inprogress(): metric.inc()", "m"),
    "gauge.time()": plain("Gauge", "with metric.time(): pass", "m"),
    "summary.time()": plain("Summary", "with metric.time(): pass", "m_count"),
    "observe(v), 5 buckets": plain(
        "Histogram", "metric.observe(VALUE)", "m_count", buckets=[0.01, 0.1, 1, 10]
    ),
    "observe(v), 200 buckets": plain(
        "Histogram", "metric.observe(VALUE)", "m_count", buckets=ct.exponential_buckets(0.001, 1.06, 199)
    ),
    "observe(v, exemplar)": plain("Histogram", "metric.observe(VALUE, {'trace_id': 'abc'})", "m_count"),
    "info.info()": plain("Info", "metric.info({'version': '1'})", "m_info"),
    "enum.state()": plain("Enum", "metric.state('b')", "m", states=["a", "b"]),
}


@pytest.mark.parametrize("path", WRITES)
def test_write(beside, path):
    beside(path, WRITES[path], COUNT, WRITES[path].empty)


def test_timed_function(beside):
    def load(library, registry):
        function = declare("Histogram")(library, registry).time()(lambda a, b=1: a)
        return lambda: [function(number, b=2) for number in range(COUNT)]

    beside("a function under @time()", load, COUNT)


@pytest.mark.parametrize("threads", [4, 64])
def test_threads(beside, threads):
    values = latencies(64_000 // threads)

    def load(library, _):
        def side():
            family = declare("Histogram", 1)(library, None)
            workers = [
                threading.Thread(target=lambda: [family.labels("a").observe(each) for each in values])
                for _ in range(threads)
            ]
            [worker.start() for worker in workers], [worker.join() for worker in workers]
            assert family.collect()[0].samples[-2].value == 64_000

        return side

    beside(f"labels().observe(), {threads} threads", load, 64_000)


def in_tasks(histogram):
    async def task(number):
        with histogram.labels(number % 10).time():
            await asyncio.sleep(0)

    def side():
        # Driven by hand, so that the event loop's own cost hides neither side's.
        tasks = [task(number) for number in range(COUNT)]
        for _ in range(2):
            for each in tasks:
                try:
                    each.send(None)
                except StopIteration:
                    pass

    return side


def test_tasks(beside):
    def load(library, registry):
        return in_tasks(declare("Histogram", 1)(library, registry))

    beside("labels().time() in 10,000 coroutines", load, COUNT, in_tasks(Empty()))


@pytest.mark.parametrize("kind", ["Counter", "Gauge", "Histogram", "Summary", "Info"])
def test_declaration(beside, kind):
    def load(library, _):
        def side():
            registry = library.CollectorRegistry()
            for number in range(500):
                getattr(library, kind)(f"m{number}", "Help.", ["a", "b"][: number % 3], registry=registry)

        return side

    beside(f"{kind}(), declared", load, 500)


def filled(library, registry, kind, count, text="model-{}", **options):
    family = declare(kind, 2, **options)(library, registry)
    for number, value in enumerate(latencies(count)):
        series = family.labels("acme", text.format(number))
        if kind == "Info":
            series.info({"version": str(number)})
        elif kind != "Enum":
            getattr(series, {"Counter": "inc", "Gauge": "set"}.get(kind, "observe"))(value)
    return family


FAMILIES = {
    "counters": ("Counter", 2000),
    "gauges with quotes and non-ASCII": ("Gauge", 2000, '"é"\n{}'),
    "histograms": ("Histogram", 200),
    "summaries": ("Summary", 1000),
    "infos": ("Info", 1000),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_cold_series(beside, name):
    def load(library, _):
        return lambda: library.generate_latest(filled(library, None, *FAMILIES[name]))

    beside(f"{name}: made, written once and scraped", load, FAMILIES[name][1])


def wsgi_scrape(library, registry):
    environ = {"REQUEST_METHOD": "GET", "PATH_INFO": "/", "HTTP_ACCEPT_ENCODING": "gzip"}
    return library.make_wsgi_app(registry)(environ, lambda *_: None)


def asgi_scrape(library, registry):
    async def exchange(*_):
        return {"type": "http.request"}

    asyncio.run(library.make_asgi_app(registry)({"type": "http", "headers": []}, exchange, exchange))


READS = {
    "registry.collect()": lambda _, registry: list(registry.collect()),
    "get_sample_value()": lambda _, registry: registry.get_sample_value(
        "m_count", {"l0": "acme", "l1": "model-99"}
    ),
    "name[] filter": lambda library, registry: library.generate_latest(
        registry.restricted_registry(["m_bucket"])
    ),
    "OpenMetrics": openmetrics,
    "UTF-8 names allowed": lambda library, registry: library.generate_latest(registry, "allow-utf-8"),
    "WSGI scrape with gzip": wsgi_scrape,
    "ASGI scrape": asgi_scrape,
    "push_to_gateway(), up to the handler": lambda library, registry: library.push_to_gateway(
        "gateway", "job", registry, handler=lambda **_: int
    ),
    "pushadd_to_gateway(), up to the handler": lambda library, registry: library.pushadd_to_gateway(
        "gateway", "job", registry, {"instance": "a/b"}, handler=lambda **_: int
    ),
    "write_to_textfile()": lambda library, registry: library.write_to_textfile("m.prom", registry),
}


@pytest.mark.parametrize("name", READS)
def test_read(beside, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(library, registry):
        filled(library, registry, "Histogram", 200)
        return lambda: [READS[name](library, registry)]

    beside(f"{name}, 200 histograms", load)


SMALL_FAMILIES = {
    "no labels": lambda library, **options: library.Counter(**options).inc(),
    "three series": lambda library, **options: list(
        map(library.Counter(labelnames=["code"], **options).labels, (200, 404, 500))
    ),
    "no series yet": lambda library, **options: library.Counter(labelnames=["code"], **options),
    "set_function()": lambda library, **options: library.Gauge(**options).set_function(lambda: 0.5),
}


@pytest.mark.parametrize("name", SMALL_FAMILIES)
def test_small_families(beside, name):
    def load(library, registry):
        for number in range(300):
            SMALL_FAMILIES[name](library, name=f"m{number}", documentation="Help.", registry=registry)
        return lambda: library.generate_latest(registry)

    beside(f"render each of 300 families, {name}", load, 300)


def test_created_samples(beside):
    def load(library, registry):
        filled(library, registry, "Counter", 1000)

        def side():
            library.enable_created_metrics()
            assert library.generate_latest(registry).count(b"\nm_created{") == 1000
            library.disable_created_metrics()

        return side

    beside("render a counter series with _created", load, 1000)


def test_standard_collectors(beside):
    def load(library, registry):
        for kind in (library.ProcessCollector, library.PlatformCollector, library.GCCollector):
            kind(registry=registry)
        return lambda: [library.generate_latest(registry) for _ in range(20)]

    beside("render the process, platform and GC collectors", load, 20)


def test_registration(beside):
    def load(library, registry):
        counters = [library.Counter(f"m{number}", "Help.", registry=None) for number in range(500)]
        return lambda: [list(map(change, counters)) for change in (registry.register, registry.unregister)]

    beside("register() and unregister()", load, 500)


def test_enums(beside):
    def load(library, registry):
        filled(library, registry, "Enum", 500, states=list("abcd"))
        return lambda: library.generate_latest(registry)

    beside("render an enum series", load, 500)


# By family, the arguments of add_metric after the labels, from a value.
CUSTOM_FAMILIES = {
    "GaugeMetricFamily": lambda value: [value],
    "CounterMetricFamily": lambda value: [value],
    "SummaryMetricFamily": lambda value: [3, value],
    "HistogramMetricFamily": lambda value: [[("0.1", 1), ("1.0", 2), ("+Inf", 3)], value],
    "InfoMetricFamily": lambda value: [{"version": str(value)}],
    "StateSetMetricFamily": lambda value: [{"up": value < 1, "down": value >= 1}],
}


@pytest.mark.parametrize("kind", CUSTOM_FAMILIES)
def test_custom_collector(beside, kind):
    def load(library, registry):
        families = library if library is ct else importlib.import_module("prometheus_client.core")

        class Collector:
            def collect(self):
                family = getattr(families, kind)("m", "Help.", labels=["a", "b"])
                for labels, arguments in rows:
                    family.add_metric(labels, *arguments)
                yield family

        registry.register(Collector())
        return lambda: library.generate_latest(registry)

    rows = [(["acme", str(n)], CUSTOM_FAMILIES[kind](value)) for n, value in enumerate(latencies(1000))]
    beside(f"a custom collector's series, {kind}", load, 1000)


def test_http_scrape(beside):
    def load(library, registry):
        filled(library, registry, "Counter", 2000)
        server, _ = library.start_http_server(0, "127.0.0.1", registry)
        stack.callback(server.server_close)
        stack.callback(server.shutdown)

        def side():
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.server_port)) as client:
                client.request("GET", "/metrics")
                assert client.getresponse().read().count(b"\n") == 2002

        return side

    with contextlib.ExitStack() as stack:
        beside("HTTP scrape of 2,000 series", load)


REMOVALS = {
    "remove()": lambda family: [family.remove("acme", f"model-{number}") for number in range(2000)],
    "remove_by_labels()": lambda family: family.remove_by_labels({"l0": "acme"}),
    "clear()": lambda family: family.clear(),
}


@pytest.mark.parametrize("name", REMOVALS)
def test_removal(beside, name):
    def load(library, _):
        def side():
            family = filled(library, None, "Counter", 2000)
            seconds = timed(lambda: REMOVALS[name](family))
            assert not family.collect()[0].samples
            return seconds

        return side

    beside(f"{name}, each series", load, 2000)


def test_strict_parser(beside):
    def load(library, registry):
        filled(library, registry, "Histogram", 100)
        text = openmetrics(library, registry).decode()
        peer = importlib.import_module("prometheus_client.openmetrics.parser").text_string_to_metric_families
        return lambda: list((ct.testing.parse_metrics if library is ct else peer)(text))

    beside("parse a sample of OpenMetrics", load, 1700)
