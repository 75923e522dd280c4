"""Every metrics operation that does real work, small and large, beside prometheus_client."""

import asyncio
import contextlib
import enum
import gc
import gzip
import http.client
import importlib
import os
import threading
import tracemalloc
from decimal import Decimal
from functools import partial
from pathlib import Path

import cortex_telemetry as ct
from benchmarks import clocks
from benchmarks.harness import EMPTY, MAIN, OURS, add, row
from benchmarks.metric_sides import (
    LABELS,
    PROMETHEUS,
    Empty,
    declare,
    latencies,
    library,
    openmetrics,
    rendering,
    writes,
)
from benchmarks.references import calls, numbers
from benchmarks.sides import SDK

COUNT = 10_000


class Status(str, enum.Enum):
    OK = "ok"


def beside(name, load, check, **options):
    """Add a row that times ``load(library, registry)()``. ``check`` judges what that returns."""

    def rounds(side, _):
        metrics, results = library(side), []
        run = load(metrics, metrics.CollectorRegistry())
        for cost in clocks.repeat(lambda: results.append(run())):
            assert check(results.pop())
            yield cost

    add(name, rounds, PROMETHEUS, **options)


def lines(count, start=b"m"):
    """A check that a scrape has ``count`` samples."""
    return lambda text: text.count(b"\n" + start) == count


def plain(kind, statement, sample, counts=False, **options):
    labels = {"Info": {"version": "1"}, "Enum": {"m": "b"}}.get(kind)
    return writes(declare(kind, **options), statement, sample, labels, counts, half=Decimal("0.5"))


def labelled(values, by_name=False):
    labels = {f"l{index}": str(value) for index, value in enumerate(values)}
    arguments = ", ".join(f"l{index}=" * by_name + f"x{index}" for index in range(len(values)))
    names = {f"x{index}": value for index, value in enumerate(values)}
    statement = f"metric.labels({arguments}).inc()"
    return writes(declare("Counter", list(labels)), statement, "m_total", labels, True, **names)


for name, (load, floor) in {
    "counter.inc(amount)": (plain("Counter", "metric.inc(VALUE)", "m_total"), 2.2),
    "gauge.set(v)": (plain("Gauge", "metric.set(VALUE)", "m"), 3.5),
    "gauge.inc()": (plain("Gauge", "metric.inc()", "m", True), 2.4),
    "summary.observe(v)": (plain("Summary", "metric.observe(VALUE)", "m_count", True), 4.3),
    "with histogram.time()": (plain("Histogram", "with metric.time(): pass", "m_count", True), 2.3),
    "counter.labels(a, b).inc()": (labelled(LABELS.values()), 5.3),
    "counter.labels(a=, b=).inc()": (labelled(LABELS.values(), by_name=True), 5.3),
}.items():
    like = calls if "labels" in name or "time" in name else numbers
    add(name, load, PROMETHEUS, count=50_000, suite=MAIN, floor=floor, empty=True, guard=COUNT, like=like)

OBSERVE = ("Histogram", "metric.observe(VALUE)", "m_count", True)
for name, load in {
    "labels(), 1 label": labelled(["a"]),
    "labels(), 10 labels": labelled("abcdefghij"),
    "labels(), 10 by name": labelled("abcdefghij", by_name=True),
    "labels(), int, bool and None": labelled([200, True, None]),
    "labels(), an enum": labelled([Status.OK]),
    "labels(), long and non-ASCII": labelled(["é" * 500, "模型"]),
    "counter.inc(int)": plain("Counter", "metric.inc(7)", "m_total"),
    "counter.inc(v, exemplar)": plain("Counter", "metric.inc(VALUE, {'trace_id': 'abc'})", "m_total"),
    "counter.reset()": plain("Counter", "metric.reset(); metric.inc()", "m_total"),
    "count_exceptions()": plain("Counter", "with metric.count_exceptions(): metric.inc()", "m_total", True),
    "gauge.dec(v)": plain("Gauge", "metric.dec(VALUE)", "m"),
    "gauge.set(Decimal)": plain("Gauge", "metric.set(half)", "m"),
    "gauge.set(v), mostrecent": plain("Gauge", "metric.set(VALUE)", "m", multiprocess_mode="mostrecent"),
    "gauge.set_to_current_time()": plain("Gauge", "metric.set_to_current_time()", "m"),
    "gauge.track_inprogress()": plain("Gauge", "with metric.track_inprogress(): metric.inc()", "m", True),
    "gauge.time()": plain("Gauge", "with metric.time(): pass", "m"),
    "summary.time()": plain("Summary", "with metric.time(): pass", "m_count", True),
    "observe(v), 5 buckets": plain(*OBSERVE, buckets=[0.01, 0.1, 1, 10]),
    "observe(v), 200 buckets": plain(*OBSERVE, buckets=[0.001 * 1.06**power for power in range(199)]),
    "observe(v, exemplar)": plain("Histogram", "metric.observe(VALUE, {'trace_id': 'abc'})", "m_count", True),
    "info.info()": plain("Info", "metric.info({'version': '1'})", "m_info"),
    "enum.state()": plain("Enum", "metric.state('b')", "m", states=["a", "b"]),
}.items():
    add(name, load, PROMETHEUS, count=COUNT, empty=True)


@row("observe(v) with an exemplar", PROMETHEUS, count=COUNT, suite=MAIN, floor=4.2)
def observations_in_a_span(side, count):
    """Ours finds the trace id by itself. The peer is handed one that is already text."""
    metrics, values, texts = library(side), latencies(count), []
    histogram = declare("Histogram")(metrics, registry := metrics.CollectorRegistry())
    ct.configure(backend=ct.Backend())
    with ct.span("turn") as span:
        exemplar = None if side == OURS else {"trace_id": span.trace_id}

        def work():
            for value in values:
                histogram.observe(value, exemplar)
            texts.append(openmetrics(metrics, registry))

        for cost in clocks.repeat(work):
            assert span.trace_id.encode() in texts.pop()
            yield cost


def new_series(metrics, _):
    models = [f"model-{number}" for number in range(5000)]

    def run():
        counter = declare("Counter", list(LABELS))(metrics, None)
        for model in models:
            counter.labels("openai", model)
        return counter

    return run


def has_series(count):
    return lambda family: len(family.collect()[0].samples) == count


beside("a new counter series", new_series, has_series(5000), count=5000, suite=MAIN, floor=3)
add("rendering 10,000 samples as OpenMetrics", rendering(openmetrics), PROMETHEUS, suite=MAIN, floor=16)


def memory_of_series(kind, side, count):
    """After 1,000 writes to each series, and a scrape."""
    metrics, values = library(side), latencies(1000)
    family = declare(kind, list(LABELS))(metrics, registry := metrics.CollectorRegistry())
    family.labels("warm", "up")
    metrics.generate_latest(registry)
    tracemalloc.start()
    for number in range(count):
        write = getattr(family.labels("openai", f"model-{number}"), "inc" if kind == "Counter" else "observe")
        for value in values:
            write(value + number / 1e6)
    assert b"model-49" in metrics.generate_latest(registry)
    gc.collect()
    yield tracemalloc.get_traced_memory()[0]


for kind, floor in ("Counter", 1), ("Histogram", 3):
    name, load = f"memory of a {kind.lower()} series", partial(memory_of_series, kind)
    add(name, load, PROMETHEUS, count=50, suite=MAIN, floor=floor, unit="B", seconds=0)


def in_a_group(side):
    """The library, the registry that sees the whole group, and what publishes this process's values."""
    os.mkdir("group")
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = os.path.abspath("group")
    if side == OURS:
        ct.configure(backend="none")
        return ct, ct.REGISTRY, ct.flush
    peer = library(side)
    registry = peer.CollectorRegistry()
    importlib.import_module("prometheus_client.multiprocess").MultiProcessCollector(registry)
    return peer, registry, int


@row("counter.inc() with several processes", PROMETHEUS, count=50_000, suite=MAIN, floor=10)
def increments_in_a_group(side, count):
    metrics, registry, publish = in_a_group(side)
    counter = metrics.Counter("jobs", "Help.")

    def work():
        for _ in range(count // 5):
            counter.inc(), counter.inc(), counter.inc(), counter.inc(), counter.inc()
        publish()

    for done, cost in enumerate(clocks.repeat(work), 1):
        assert registry.get_sample_value("jobs_total") == done * count
        yield cost


@row("a scrape after 500 dead workers", PROMETHEUS, suite=MAIN, floor=10)
def scrapes_of_a_group(side, _):
    metrics, registry, publish = in_a_group(side)
    counter, histogram = metrics.Counter("jobs", "Help.", ["queue"]), metrics.Histogram("seconds", "Help.")
    for _ in range(500):
        if not os.fork():
            counter.labels("batch").inc(2)
            histogram.observe(0.3)
            publish()
            os._exit(0)
        os.wait()
    for cost in clocks.repeat(lambda: metrics.generate_latest(registry)):
        assert registry.get_sample_value("jobs_total", {"queue": "batch"}) == 1000
        yield cost


NO_SWITCH = "our own classes"


def switched(side):
    if side != OURS:
        return ct if side == NO_SWITCH else importlib.import_module("prometheus_client")
    ct.replace_prometheus_client()
    return importlib.import_module("prometheus_client")


for name, (kind, statement, sample) in {
    "counter.inc()": ("Counter", "metric.inc()", "m_total"),
    "histogram.observe(v)": OBSERVE[:3],
}.items():
    load = writes(declare(kind), statement, sample, counts=True, library=switched)
    add(f"{name} through the switch", load, NO_SWITCH, count=50_000, suite=MAIN, floor=0.9)


def web_metrics(metrics, registry):
    counter, waits = (
        getattr(metrics, kind)(f"m_{kind}", "", ["handler", "method"], registry=registry)
        for kind in ("Counter", "Histogram")
    )
    for number, value in enumerate(latencies(2300)):
        counter.labels(number, "GET").inc(number)
        waits.labels(number % 300, "GET").observe(value)
    return registry


@row("rendering 10,000 samples through the switch", PROMETHEUS, suite=MAIN, floor=15)
def scrapes_with_created_samples(side, _):
    metrics = switched(side)
    registry = web_metrics(metrics, metrics.CollectorRegistry())
    assert lines(10_000)(metrics.generate_latest(registry))
    yield from clocks.repeat(lambda: metrics.generate_latest(registry))


@row("rendering 7,400 samples as protobuf, and the peer as text", PROMETHEUS, suite=MAIN, floor=3)
def protobuf_scrapes(side, _):
    from tests.support.prometheus_protobuf import samples

    metrics = library(side)
    app = metrics.make_wsgi_app(web_metrics(metrics, metrics.CollectorRegistry()))
    accept = "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited"
    environ = {"REQUEST_METHOD": "GET", "PATH_INFO": "/", "HTTP_ACCEPT": accept}
    body = b"".join(app(environ, lambda *_: None))
    assert len(samples(body)) == 7400 if side == OURS else lines(7400)(body)
    yield from clocks.repeat(lambda: b"".join(app(environ, lambda *_: None)))


def native(metrics, registry):
    return declare("Histogram", **{"native": True} if metrics is ct else {})(metrics, registry)


native_observations = writes(native, *OBSERVE[1:3], counts=True)
add(
    "native observe(v)",
    native_observations,
    PROMETHEUS,
    count=50_000,
    suite=MAIN,
    floor=2.5,
    guard=COUNT,
    like=numbers,
)


@row("native observe(v), beside an exponential histogram", SDK, count=20_000, suite=MAIN, floor=10)
def exponential_observations(side, count):
    if side == OURS:
        yield from native_observations(side, count)
    from opentelemetry.sdk.metrics import MeterProvider, export, view

    reader, values, collected = export.InMemoryMetricReader(), latencies(count), []
    exponential = view.View(instrument_name="m", aggregation=view.ExponentialBucketHistogramAggregation())
    record = MeterProvider([reader], views=[exponential]).get_meter("b").create_histogram("m").record

    def work():
        for value in values:
            record(value)
        collected.append(reader.get_metrics_data())

    for done, cost in enumerate(clocks.repeat(work), 1):
        [point] = collected.pop().resource_metrics[0].scope_metrics[0].metrics[0].data.data_points
        assert point.count == done * count and point.positive.bucket_counts
        yield cost


def timed_function(metrics, registry):
    function = declare("Histogram")(metrics, registry).time()(lambda a, b=1: a)
    return lambda: ([function(number, b=2) for number in range(COUNT)], registry.get_sample_value("m_count"))


beside("a function under @time()", timed_function, lambda result: result[1] >= COUNT, count=COUNT)


def in_threads(threads, metrics, _):
    values = latencies(32_000 // threads)

    def run():
        family = declare("Histogram", ["l0"])(metrics, None)
        workers = [
            threading.Thread(target=lambda: [family.labels("a").observe(each) for each in values])
            for _ in range(threads)
        ]
        [worker.start() for worker in workers], [worker.join() for worker in workers]
        return family.collect()[0].samples[-2].value

    return run


for threads in 4, 64:
    name = f"labels().observe(), {threads} threads"
    beside(name, partial(in_threads, threads), lambda total: total == 32_000, count=32_000)


@row("labels().time() in 10,000 coroutines", PROMETHEUS, count=COUNT, empty=True)
def timers_in_coroutines(side, count):
    histogram = Empty() if side == EMPTY else declare("Histogram", ["l0"])(library(side), None)

    async def task(number):
        with histogram.labels(number % 10).time():
            await asyncio.sleep(0)

    def work():
        # Driven by hand, so that the event loop's own cost hides neither side's.
        tasks = [task(number) for number in range(count)]
        for each in tasks + tasks:
            try:
                each.send(None)
            except StopIteration:
                pass

    for done, cost in enumerate(clocks.repeat(work), 1):
        assert side == EMPTY or histogram.collect()[0].samples[-2].value == done * count / 10
        yield cost


def declarations(kind, metrics, _):
    def run():
        registry = metrics.CollectorRegistry()
        for number in range(500):
            getattr(metrics, kind)(f"m{number}", "Help.", ["a", "b"][: number % 3], registry=registry)
        return registry

    return run


for kind in "Counter", "Gauge", "Histogram", "Summary", "Info":
    load = partial(declarations, kind)
    beside(f"{kind}(), declared", load, lambda registry: len(list(registry.collect())) == 500, count=500)


def filled(metrics, registry, kind, count, text="model-{}", **options):
    family = declare(kind, ["l0", "l1"], **options)(metrics, registry)
    for number, value in enumerate(latencies(count)):
        series = family.labels("acme", text.format(number))
        if kind == "Info":
            series.info({"version": str(number)})
        elif kind != "Enum":
            getattr(series, {"Counter": "inc", "Gauge": "set"}.get(kind, "observe"))(value)
    return family


def first_scrape(family, metrics, _):
    return lambda: metrics.generate_latest(filled(metrics, None, *family))


for name, (samples, *family) in {
    "counters": (2000, "Counter", 2000),
    "gauges with quotes and non-ASCII": (2000, "Gauge", 2000, '"é"\n{}'),
    "histograms": (3400, "Histogram", 200),
    "summaries": (2000, "Summary", 1000),
    "infos": (1000, "Info", 1000),
}.items():
    beside(
        f"{name}: made, written once and scraped",
        partial(first_scrape, family),
        lines(samples),
        count=family[1],
    )


def wsgi_scrape(metrics, registry):
    environ = {"REQUEST_METHOD": "GET", "PATH_INFO": "/", "HTTP_ACCEPT_ENCODING": "gzip"}
    return b"".join(metrics.make_wsgi_app(registry)(environ, lambda *_: None))


def asgi_scrape(metrics, registry):
    sent = []

    async def exchange(message=None):
        sent.append((message or {}).get("body", b""))
        return {"type": "http.request"}

    asyncio.run(metrics.make_asgi_app(registry)({"type": "http", "headers": []}, exchange, exchange))
    return b"".join(sent)


def pushed(function, metrics, registry):
    sent = []

    def handler(data, **_):
        return lambda: sent.append(data)

    getattr(metrics, function)("gateway", "job", registry, {"instance": "a/b"}, handler=handler)
    return sent[0]


def reads(read, metrics, registry):
    filled(metrics, registry, "Histogram", 200)
    return lambda: read(metrics, registry)


whole = lines(3400)
for name, (read, check) in {
    "registry.collect()": (
        lambda _, registry: list(registry.collect()),
        lambda got: len(got[0].samples) == 3400,
    ),
    "get_sample_value()": (
        lambda _, registry: registry.get_sample_value("m_count", {"l0": "acme", "l1": "model-99"}),
        lambda value: value == 1,
    ),
    "name[] filter": (
        lambda metrics, registry: metrics.generate_latest(registry.restricted_registry(["m_bucket"])),
        lines(3000),
    ),
    "OpenMetrics": (openmetrics, whole),
    "UTF-8 names allowed": (
        lambda metrics, registry: metrics.generate_latest(registry, "allow-utf-8"),
        whole,
    ),
    "WSGI scrape with gzip": (wsgi_scrape, lambda body: whole(gzip.decompress(body))),
    "ASGI scrape": (asgi_scrape, whole),
    "push_to_gateway(), up to the handler": (partial(pushed, "push_to_gateway"), whole),
    "pushadd_to_gateway(), up to the handler": (partial(pushed, "pushadd_to_gateway"), whole),
    "write_to_textfile()": (
        lambda metrics, registry: metrics.write_to_textfile("m.prom", registry),
        lambda _: whole(Path("m.prom").read_bytes()),
    ),
}.items():
    beside(f"{name}, 200 histograms", partial(reads, read), check)


def small_families(make, metrics, registry):
    for number in range(300):
        make(metrics, name=f"m{number}", documentation="Help.", registry=registry)
    return lambda: metrics.generate_latest(registry)


for name, make in {
    "no labels": lambda metrics, **options: metrics.Counter(**options).inc(),
    "three series": lambda metrics, **options: list(
        map(metrics.Counter(labelnames=["code"], **options).labels, (200, 404, 500))
    ),
    "no series yet": lambda metrics, **options: metrics.Counter(labelnames=["code"], **options),
    "set_function()": lambda metrics, **options: metrics.Gauge(**options).set_function(lambda: 0.5),
}.items():
    load = partial(small_families, make)
    beside(f"render each of 300 families, {name}", load, lines(300, b"# TYPE"), count=300)


def created_samples(metrics, registry):
    metrics.enable_created_metrics()
    filled(metrics, registry, "Counter", 1000)
    return lambda: metrics.generate_latest(registry)


def standard_collectors(metrics, registry):
    for kind in (metrics.ProcessCollector, metrics.PlatformCollector, metrics.GCCollector):
        kind(registry=registry)
    return lambda: [metrics.generate_latest(registry) for _ in range(20)][-1]


def registration(metrics, registry):
    counters = [metrics.Counter(f"m{number}", "Help.", registry=None) for number in range(500)]
    return lambda: (
        [list(map(change, counters)) for change in (registry.register, registry.unregister)] and registry
    )


def enums(metrics, registry):
    filled(metrics, registry, "Enum", 500, states=list("abcd"))
    return lambda: metrics.generate_latest(registry)


def http_scrape(metrics, registry):
    filled(metrics, registry, "Counter", 2000)
    server, _ = metrics.start_http_server(0, "127.0.0.1", registry)

    def run():
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.server_port)) as client:
            client.request("GET", "/metrics")
            return client.getresponse().read()

    return run


def strict_parser(metrics, registry):
    filled(metrics, registry, "Histogram", 100)
    text = openmetrics(metrics, registry).decode()
    if metrics is ct:
        return lambda: list(ct.testing.parse_metrics(text))
    parser = importlib.import_module("prometheus_client.openmetrics.parser")
    return lambda: list(parser.text_string_to_metric_families(text))


beside("render a counter series with _created", created_samples, lines(1000, b"m_created{"), count=1000)
beside(
    "render the process, platform and GC collectors", standard_collectors, lines(1, b"python_info"), count=20
)
beside("register() and unregister()", registration, lambda registry: not list(registry.collect()), count=500)
beside("render an enum series", enums, lines(2000), count=500)
beside("HTTP scrape of 2,000 series", http_scrape, lines(2000))
beside("parse a sample of OpenMetrics", strict_parser, lambda got: len(got[0].samples) == 1700, count=1700)


def custom_collector(kind, arguments_of, metrics, registry):
    families = metrics if metrics is ct else importlib.import_module("prometheus_client.core")
    series = [(["acme", str(number)], arguments_of(value)) for number, value in enumerate(latencies(1000))]

    class Collector:
        def collect(self):
            family = getattr(families, kind)("m", "Help.", labels=["a", "b"])
            for labels, arguments in series:
                family.add_metric(labels, *arguments)
            yield family

    registry.register(Collector())
    return lambda: metrics.generate_latest(registry)


# By family: the samples of one series, and the arguments of add_metric after the labels.
for kind, (samples, arguments_of) in {
    "GaugeMetricFamily": (1, lambda value: [value]),
    "CounterMetricFamily": (1, lambda value: [value]),
    "SummaryMetricFamily": (2, lambda value: [3, value]),
    "HistogramMetricFamily": (5, lambda value: [[("0.1", 1), ("1.0", 2), ("+Inf", 3)], value]),
    "InfoMetricFamily": (1, lambda value: [{"version": str(value)}]),
    "StateSetMetricFamily": (2, lambda value: [{"up": value < 1, "down": value >= 1}]),
}.items():
    load = partial(custom_collector, kind, arguments_of)
    beside(f"a custom collector's series, {kind}", load, lines(1000 * samples), count=1000)


def removals(remove, side, count):
    while True:
        family = filled(library(side), None, "Counter", count)
        cost = clocks.cpu(partial(remove, family))
        assert has_series(0)(family)
        yield cost


for name, remove in {
    "remove()": lambda family: [family.remove("acme", f"model-{number}") for number in range(2000)],
    "remove_by_labels()": lambda family: family.remove_by_labels({"l0": "acme"}),
    "clear()": lambda family: family.clear(),
}.items():
    add(f"{name}, each series", partial(removals, remove), PROMETHEUS, count=2000)
