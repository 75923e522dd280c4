"""Each backend on what it was not tuned to, beside the OpenTelemetry SDK's exporters."""

import contextlib
import io
import itertools
from functools import partial

import cortex_telemetry as ct
from benchmarks import clocks
from benchmarks.harness import MAIN, OURS, add, row
from benchmarks.receiver import remote_receiver
from benchmarks.sides import COLLECTOR, SDK, STORE, Tracer, four_attributes, prose, spans_with, traced


def mixed(count, number):
    kinds = itertools.cycle([f"text-{number}", number, number / 3, number % 2 == 0])
    return {f"key.{position}": value for position, value in zip(range(count), kinds)}


# By name: how many spans, and the attributes of each.
SHAPES = {
    "no attributes": (2000, lambda n: {}),
    "20 attributes": (500, partial(mixed, 20)),
    "100 attributes": (200, partial(mixed, 100)),
    "keys that never repeat": (1000, lambda n: {f"key-{n}-{part}": part for part in range(5)}),
    "non-ASCII text": (1000, lambda n: {"city": f"Zürich {n}", "note": f"東京の天気 😀 {n}" * 10}),
    "lists": (1000, lambda n: {"ids": list(range(n, n + 10)), "tags": [f"t{n}", "b"]}),
}
for shape, (count, attributes_of) in SHAPES.items():
    for protocol in "http/json", "http/protobuf":
        load = spans_with(attributes_of, COLLECTOR, otlp_protocol=protocol)
        add(f"{protocol}: a span with {shape}", load, SDK, count=count)
    add(f"lens.db: a span with {shape}", spans_with(attributes_of, STORE), SDK, count=count)
add(
    "lens.db: a span with 4 kB of prose",
    spans_with(lambda n: {"text": prose(n, 4000)}, STORE),
    SDK,
    count=500,
)
load = spans_with(four_attributes, COLLECTOR, otlp_compression="gzip")
add("OTLP with gzip: a span with 4 attributes", load, SDK, count=2000)


def trees(tracer, count):
    def work():
        for number in range(count // 3):
            with tracer.span("agent_turn", attributes={"provider": "openai", "session_id": f"s{number}"}):
                with tracer.span("llm_call", attributes={"provider": "openai", "tokens_in": number}) as span:
                    (span.event if tracer.ours else span.add_event)("retry", {"attempt": number})
                with (
                    contextlib.suppress(KeyError),
                    tracer.span("tool_execution", attributes={"tool_name": "t"}),
                ):
                    if number % 5 == 0:
                        raise KeyError(number)

    return work


def flushes(spans, tracer, count):
    def work():
        for _ in range(count):
            for number in range(spans):
                with tracer.span("work", attributes=four_attributes(number)):
                    pass
            tracer.flush()

    return work


add("OTLP: trees with events and errors", traced(trees, COLLECTOR), SDK, count=900)
# The SDK's flush of spans looks at no metrics, so neither does ours here. The next row has that cost.
load = traced(partial(flushes, 3), COLLECTOR, spans=150, otlp_signals="traces")
add("OTLP: 3 spans and a flush", load, SDK, count=50)
add("OTLP: a flush with nothing new, metrics on", traced(partial(flushes, 0), COLLECTOR, spans=0), count=50)


def our_metric(kind, url):
    ct.configure(backend="otlp", otlp_endpoint=url)
    family = getattr(ct, kind.title())(f"exported_{kind}", "Help.", ["item"])
    if kind == "counter":
        return lambda value, item: family.labels(item).inc(value), ct.flush, ct.shutdown
    return lambda value, item: family.labels(item).observe(value), ct.flush, ct.shutdown


def peer_metric(kind, url):
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.metrics import Observation
    from opentelemetry.sdk.metrics import MeterProvider, export

    provider = MeterProvider([export.PeriodicExportingMetricReader(OTLPMetricExporter(f"{url}/v1/metrics"))])
    meter, by_name = provider.get_meter("benchmark"), {}
    # Our export always holds the process's own metrics, so the SDK gets the same series, already read.
    for family in ct.REGISTRY.collect():
        for sample in family.samples:
            by_name.setdefault(sample.name, []).append(Observation(sample.value, sample.labels))
    for name, observations in by_name.items():
        meter.create_observable_gauge(name, [lambda _, observations=observations: observations])
    instrument = getattr(meter, f"create_{kind}")(f"exported_{kind}")
    record = instrument.add if kind == "counter" else instrument.record
    return lambda value, item: record(value, {"item": item}), provider.force_flush, provider.shutdown


def exported_metrics(kind, side, count):
    with remote_receiver() as receiver, contextlib.ExitStack() as stack:
        write, flush, shutdown = (our_metric if side == OURS else peer_metric)(kind, receiver.url)
        stack.callback(shutdown)

        def work():
            for number in range(count):
                write(number / 7, str(number))
            assert flush()

        for cost in clocks.repeat(work):
            assert receiver.count("metrics") == count
            yield cost


for kind, series in itertools.product(["counter", "histogram"], [50, 1500]):
    name = f"OTLP: write and export a {kind} of {series:,} series"
    add(name, partial(exported_metrics, kind), SDK, count=series)


@row("OTLP: a model call, with its span and usage", count=1000)
def exported_calls(side, count):
    def work():
        for number in range(count):
            with ct.usage_context(tenant_id=f"t{number}"), ct.llm_call("openai", "gpt-4o") as call:
                call.record_usage(input=number + 1, output=2)
        tracer.flush()

    with Tracer(side, COLLECTOR) as tracer:
        for cost in clocks.repeat(work):
            assert tracer.receiver.count("logs") == count
            yield cost


@row("a span printed as JSON", SDK, count=1000)
def printed_spans(side, count):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if side == OURS:
            ct.configure(backend="stdout")
            start, flush = ct.span, ct.flush
        else:
            from opentelemetry.sdk.trace import TracerProvider, export

            provider = TracerProvider()
            provider.add_span_processor(export.BatchSpanProcessor(export.ConsoleSpanExporter(out=output)))
            start, flush = provider.get_tracer("benchmark").start_as_current_span, provider.force_flush

        def work():
            for number in range(count):
                with start("work", attributes=four_attributes(number)):
                    pass
            assert flush()

        for done, cost in enumerate(clocks.repeat(work), 1):
            assert output.getvalue().count('"work"') == done * count
            yield cost


def export_command(side, count):
    from cortex_telemetry.cli.main import main

    next(spans_with(four_attributes, STORE)(side, count))
    with remote_receiver() as receiver, contextlib.redirect_stdout(io.StringIO()):
        cost = clocks.cpu(lambda: main(["export", "--to", receiver.url]))
        assert receiver.count() == ct.Lens("lens.db").count("spans") >= count
    yield cost


for spans in 5000, 50_000:
    add(f"export: a span of {spans:,}", export_command, count=spans, seconds=0)


@row("what the spool adds to a model call", count=2000, suite=MAIN, limit=10e-6, seconds=3)
def spooled_calls(side, count):
    """All CPU with the spool, less the same without. Masking has seen none of the ids."""
    numbers, usage = itertools.count(), {"prompt_tokens": 1200, "completion_tokens": 80}

    def cost(spool_dir):
        ids = [f"{number:029d}" for number in itertools.islice(numbers, count)]
        calls = [(f"req-{name}", {"id": f"chatcmpl-{name}", "usage": usage}) for name in ids]

        def work():
            for request_id, reply in calls:
                with (
                    ct.usage_context(tenant_id="acme", request_id=request_id),
                    ct.llm_call("openai", "gpt-4o") as call,
                ):
                    call.record(reply)

        with Tracer(side, spool_dir=spool_dir) as tracer:
            spent = tracer.cost(work, count)
            assert tracer.backend.calls == count
        return spent

    while True:
        yield cost("spool") - cost(False)
