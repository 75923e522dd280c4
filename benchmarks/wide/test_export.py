import contextlib
import io
import itertools

import pytest
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.metrics import Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

import cortex_telemetry as ct
from benchmarks.exporters import exporting, remote_receiver, spans_with
from benchmarks.tracers import SDK
from cortex_telemetry.cli.main import main
from cortex_telemetry.metrics import builtin


def mixed(number, count):
    kinds = itertools.cycle([f"text-{number}", number, number / 3, number % 2 == 0])
    return {f"key.{position}": value for position, value in zip(range(count), kinds)}


# By name: how many spans, and the attributes of each.
SHAPES = {
    "no attributes": (2000, lambda number: {}),
    "20 attributes": (1000, lambda number: mixed(number, 20)),
    "100 attributes": (300, lambda number: mixed(number, 100)),
    "keys that never repeat": (1000, lambda number: {f"key-{number}-{part}": part for part in range(5)}),
    "non-ASCII text": (
        1000,
        lambda number: {"city": f"Zürich {number}", "note": f"東京の天気 😀 {number}" * 10},
    ),
    "lists": (1000, lambda number: {"ids": list(range(number, number + 10)), "tags": [f"t{number}", "b"]}),
}


@pytest.mark.parametrize("protocol", ["http/json", "http/protobuf"])
@pytest.mark.parametrize("shape", SHAPES)
def test_exported_spans(compare, shape, protocol):
    count, attributes = SHAPES[shape]
    with exporting(count, spans_with(list(map(attributes, range(count)))), otlp_protocol=protocol) as sides:
        compare(f"{protocol}: a span with {shape}", *sides, floor=2, against=SDK, operations=count, rounds=5)


def test_gzip(compare):
    with exporting(2000, spans_with([mixed(n, 4) for n in range(2000)]), otlp_compression="gzip") as sides:
        compare(
            "OTLP with gzip: a span with 4 attributes",
            *sides,
            floor=2,
            against=SDK,
            operations=2000,
            rounds=5,
        )


def test_trees_with_events_and_errors(compare):
    def work(start_span):
        for number in range(300):
            with start_span("agent_turn", attributes={"provider": "openai", "session_id": f"s{number}"}):
                with start_span("llm_call", attributes={"provider": "openai", "tokens_in": number}) as span:
                    (span.event if start_span is ct.span else span.add_event)("retry", {"attempt": number})
                with (
                    contextlib.suppress(KeyError),
                    start_span("tool_execution", attributes={"tool_name": "t"}),
                ):
                    if number % 5 == 0:
                        raise KeyError(number)

    with exporting(900, work) as sides:
        compare("OTLP: trees with events and errors", *sides, floor=2, against=SDK, operations=900, rounds=5)


def test_small_flush(compare):
    # The SDK's flush of spans looks at no metrics, so neither does ours here. The next row has that cost.
    work = spans_with([mixed(number, 4) for number in range(3)])
    with exporting(3, work, bursts=50, otlp_signals="traces") as sides:
        compare("OTLP: 3 spans and a flush", *sides, floor=2, against=SDK, operations=50, rounds=5)


def test_flush_with_nothing_new(report):
    with exporting(0, spans_with([]), bursts=50) as (ours, _):
        report("OTLP: a flush with nothing new, metrics on", min(ours() for _ in range(5)) / 50 * 1e9)


def observe_the_process(meter):
    """Our export always holds the process's own metrics, so give the SDK the same series to send.

    It gets their values for nothing, while we read ours afresh.
    """
    by_name = {}
    for family in ct.REGISTRY.collect():
        for sample in family.samples:
            by_name.setdefault(sample.name, []).append(Observation(sample.value, sample.labels))
    for name, observations in by_name.items():
        if name.startswith(("process_", "python_", "cpu_", "memory_mb", "uptime_")):
            meter.create_observable_gauge(name, [lambda _, observations=observations: observations])


@pytest.mark.parametrize("series", [50, 1500])
@pytest.mark.parametrize("kind", ["counter", "histogram"])
def test_metrics(compare, kind, series):
    name = f"exported_{kind}"
    for each in builtin.NAMES:  # The series of earlier benchmarks would be sent by our side alone.
        getattr(builtin, each).clear()
    with remote_receiver() as receiver:
        ct.configure(backend="otlp", otlp_endpoint=receiver.url)
        reader = PeriodicExportingMetricReader(OTLPMetricExporter(f"{receiver.url}/v1/metrics"))
        provider = MeterProvider([reader])
        meter = provider.get_meter("benchmark")
        observe_the_process(meter)
        if kind == "counter":
            family, record, method = (
                ct.Counter(name, "Help.", ["item"]),
                meter.create_counter(name).add,
                "inc",
            )
        else:
            family, method = ct.Histogram(name, "Help.", ["item"]), "observe"
            record = meter.create_histogram(name).record

        def ours():
            for number in range(series):
                getattr(family.labels(str(number)), method)(number / 7)
            assert ct.flush(60)

        def peer():
            for number in range(series):
                record(number / 7, {"item": str(number)})
            assert provider.force_flush()

        try:
            sides = (receiver.side(work, series, "metrics") for work in (ours, peer))
            path = f"OTLP: write and export a {kind} of {series:,} series"
            compare(path, *sides, floor=2, against=SDK, operations=series, rounds=11)
        finally:
            ct.shutdown()
            provider.shutdown()
            ct.REGISTRY.unregister(family)


def make_calls(count):
    for number in range(count):
        with ct.usage_context(tenant_id=f"t{number}"), ct.llm_call(provider="openai", model="gpt-4o") as call:
            call.record_usage(input=number + 1, output=2)
    assert ct.flush(60)


def test_usage(report):
    with remote_receiver() as receiver:
        ct.configure(backend="otlp", otlp_endpoint=receiver.url)
        side = receiver.side(lambda: make_calls(2000), 2000, "logs")
        report("OTLP: a model call, with its span and usage", min(side() for _ in range(3)) / 2000 * 1e9)
        ct.shutdown()


def test_stdout(compare):
    work = spans_with([mixed(number, 4) for number in range(1000)])
    provider = TracerProvider()
    theirs = io.StringIO()
    provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(out=theirs)))
    ct.configure(backend="stdout")

    def side(start_span, flush, output):
        def run():
            output.seek(0)
            output.truncate()
            with contextlib.redirect_stdout(output):
                work(start_span)
                flush()
            assert output.getvalue().count('"work"') == 1000

        return run

    ours = side(ct.span, ct.flush, io.StringIO())
    peer = side(provider.get_tracer("benchmark").start_as_current_span, provider.force_flush, theirs)
    compare("a span printed as JSON", ours, peer, floor=2, against=SDK, operations=1000, rounds=5)
    ct.shutdown()
    provider.shutdown()


@pytest.mark.parametrize("spans", [5000, 50_000])
def test_export_command(report, tmp_path, spans):
    ct.configure(backend="lens", lens_path=tmp_path / "lens.db")
    spans_with([mixed(number, 4) for number in range(spans)])(ct.span)
    assert ct.shutdown(60)
    with remote_receiver() as receiver:
        command = ["export", "--to", receiver.url, "--db", f"{tmp_path}/lens.db", "--state", str(tmp_path)]
        seconds = receiver.side(lambda: main(command), spans)()
    report(f"export: a span of {spans:,}", seconds / spans * 1e9)
