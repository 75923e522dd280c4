import compileall
import contextlib

import pytest
from opentelemetry import propagate, trace
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

import cortex_telemetry as ct
from benchmarks.tracers import SDK, SPANS, Tracers
from tests.support.processes import ROOT, run_python

ATTRIBUTES = [
    {"user": f"user-{number}", "route": f"/items/{number}", "attempt": number, "score": number / 7}
    for number in range(SPANS)
]


@pytest.fixture
def tracers():
    with Tracers() as tracers:
        yield tracers


def our_spans():
    for attributes in ATTRIBUTES:
        with ct.span("work", attributes):
            pass


def peer_spans(tracer):
    def run():
        for attributes in ATTRIBUTES:
            with tracer.start_as_current_span("work", attributes=attributes):
                pass

    return run


def test_recorded_span(compare, tracers):
    sides = tracers.sides(our_spans, peer_spans(tracers.peer), SPANS)
    compare("a recorded span with 4 attributes", *sides, floor=10, against=SDK, operations=SPANS, rounds=21)


def test_unsampled_span(compare):
    ratio = 1e-12  # Above zero, so that both sides apply their rule to each id.
    with Tracers(ParentBasedTraceIdRatio(ratio), sample_ratio=ratio) as tracers:
        sides = tracers.sides(our_spans, peer_spans(tracers.peer), 0)
        compare("an unsampled span", *sides, floor=7, against=SDK, operations=SPANS, rounds=21)


def test_span_with_tracing_off(compare):
    ct.shutdown()
    assert not ct.span("work").recording
    sides = our_spans, peer_spans(trace.NoOpTracer())
    compare(
        "a span with tracing off", *sides, floor=13, against="OpenTelemetry API", operations=SPANS, rounds=21
    )


def test_traced(compare, tracers):
    def calls(decorate):
        double = decorate(lambda number: 2 * number)

        def run():
            for number in range(SPANS):
                result = double(number)
            assert result == 2 * number

        return run

    sides = tracers.sides(calls(ct.traced("work")), calls(tracers.peer.start_as_current_span("work")), SPANS)
    compare("@traced", *sides, floor=10, against=SDK, operations=SPANS, rounds=21)


def test_span_that_raises(compare, tracers):
    def fail(number):
        raise ValueError(f"no item {number}")

    def failures(start):
        def run():
            for number in range(500):
                with contextlib.suppress(ValueError), start("work"):
                    fail(number)

        return run

    sides = tracers.sides(failures(ct.span), failures(tracers.peer.start_as_current_span), 500)
    compare("a span that raises", *sides, floor=12, against=SDK, operations=500, rounds=11)


def test_inject(compare, tracers):
    def injections(start, inject):
        def run():
            with start("client"):
                for _ in range(SPANS):
                    headers = {"accept": "*/*"}
                    inject(headers)
            assert len(headers["traceparent"]) == 55

        return run

    ours, peer = (
        injections(ct.span, ct.inject),
        injections(tracers.peer.start_as_current_span, propagate.inject),
    )
    compare("inject", ours, peer, floor=4, against=SDK, operations=SPANS, rounds=21)


def test_extract(compare):
    others = {"host": "api.example.com", "accept": "*/*", "user-agent": "client/1.0"}
    requests = [{**others, "traceparent": f"00-{n:032x}-{n:016x}-01"} for n in range(1, SPANS + 1)]

    def ours():
        for headers in requests:
            parent = ct.extract(headers)
        assert int(parent.trace_id, 16) == SPANS

    def peer():
        for headers in requests:
            context = propagate.extract(headers)
        assert trace.get_current_span(context).get_span_context().trace_id == SPANS

    compare("extract", ours, peer, floor=3, against=SDK, operations=SPANS, rounds=21)


def test_import(compare, tmp_path):
    compileall.compile_dir(ROOT / "cortex_telemetry", quiet=1)

    def fresh(source):
        timed = f"import time\nstarted = time.process_time()\n{source}\nprint(time.process_time() - started)"
        return lambda: float(run_python("-c", timed, cwd=tmp_path).stdout)

    ours = fresh(
        'import cortex_telemetry as ct\nct.Counter("jobs", "Jobs.").inc()\nwith ct.span("job"): pass'
    )
    peer = fresh("import prometheus_client")
    compare("import, one counter and one span", ours, peer, floor=10, against="prometheus_client", rounds=11)
