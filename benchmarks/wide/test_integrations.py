"""The integrations on inputs that they were not tuned to."""

import contextlib
import logging
import time

import celery
import pytest
from opentelemetry import propagate, trace

import cortex_telemetry as ct
from benchmarks.integrating import asgi_sides, bridge_sides, request_headers
from benchmarks.tracers import SDK, Tracers
from tests.support.bridge import installed_bridge
from tests.support.web import wsgi_environ

COUNT = 400


@pytest.fixture
def tracers():
    with Tracers() as tracers:
        yield tracers


@pytest.mark.parametrize(("chunks", "headers"), [(1, 60), (50, 0)])
def test_asgi(compare, tracers, chunks, headers):
    sides = asgi_sides(tracers, chunks, headers, requests=30)
    path = f"ASGI middleware, chunks={chunks}, headers={headers + 4}"
    compare(path, *sides, floor=2, against="OpenTelemetry ASGI", operations=30, rounds=5)


def with_attributes(count):
    def work(tracer, number):
        with tracer.start_as_current_span("work") as span:
            for index in range(count):
                span.set_attribute(KEYS[index], number + index)

    return work


def nested(tracer, number):
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(tracer.start_as_current_span("work"))


def used(tracer, number):
    with trace.use_span(tracer.start_span("work"), end_on_exit=True):
        pass


def with_event(tracer, number):
    with tracer.start_as_current_span("work") as span:
        span.add_event("étape", {"number": number})


def looked_up(tracer, number):
    with trace.use_span(tracer.start_span("work"), end_on_exit=True):
        trace.get_current_span().add_event("étape", {"number": number})


def raising(tracer, number):
    with contextlib.suppress(KeyError), tracer.start_as_current_span("work"):
        raise KeyError(number)


def hop(tracer, number):
    caller = propagate.extract(request_headers(number))
    url = {"url.full": f"http://localhost/{number}?q=1"}
    with tracer.start_as_current_span("GET", caller, trace.SpanKind.CLIENT, url):
        propagate.inject({})


def model_call(tracer, number):
    request = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o",
    }
    with tracer.start_as_current_span("chat gpt-4o", attributes=request) as span:
        span.set_attributes({"gen_ai.usage.input_tokens": number, "gen_ai.usage.output_tokens": 7})


KEYS = [f"app.field_{index}" for index in range(100)]


@pytest.mark.parametrize(
    ("path", "work", "spans", "floor"),
    [
        ("no attributes", with_attributes(0), 1, 2),
        ("100 calls of set_attribute", with_attributes(100), 1, 2),
        ("4 nested spans", nested, 4, 2),
        ("start_span and use_span", used, 1, 2),
        ("a span with an event", with_event, 1, 2),
        ("a span that raises", raising, 1, 2),
        # These two time functions of OpenTelemetry's own, which both sides run. Each of those reads the
        # context, and that is dearer through the bridge, which must look at our stacks too.
        ("use_span, get_current_span and an event", looked_up, 1, None),
        ("extract, a client span and inject", hop, 1, None),
        # The SDK prices, counts and bills nothing, so it has no equivalent.
        ("a model call, priced and billed", model_call, 1, None),
    ],
)
def test_bridge(compare, tracers, path, work, spans, floor):
    def repeated(tracer):
        for number in range(COUNT):
            work(tracer, number)

    with installed_bridge() as provider:
        sides = bridge_sides(tracers, provider, repeated, COUNT * spans)
        compare(f"bridge: {path}", *sides, floor=floor, against=SDK, operations=COUNT, rounds=5)


def cost_ns(operation):
    def timed():
        started = time.process_time()
        for _ in range(COUNT):
            operation()
        assert ct.flush()
        return (time.process_time() - started) * 1e9 / COUNT

    return min(timed() for _ in range(5))


@pytest.mark.parametrize("chunks", [1, 50])
def test_wsgi(report, tracers, chunks):
    def bare(environ, start_response):
        start_response("200 OK", [])
        yield from [b"chunk"] * chunks

    def request(app):
        body = app(dict(environ), lambda *_: None)
        assert len(list(body)) == chunks
        body.close()

    environ, wrapped = wsgi_environ(headers=request_headers(1)), ct.WSGIMiddleware(bare)
    report(
        f"WSGI middleware, chunks={chunks}",
        cost_ns(lambda: request(wrapped)) - cost_ns(lambda: request(bare)),
    )


def test_celery(report, tracers):
    @celery.Celery(broker="memory://", set_as_current=False).task
    def task():
        pass

    without = cost_ns(task.apply)
    ct.instrument_celery()
    report("what instrument_celery adds to a task", cost_ns(task.apply) - without)


def test_logging(report, tracers):
    def make_record():
        return logging.root.makeRecord("app", logging.INFO, __file__, 1, "message", (), None)

    without = cost_ns(make_record)
    ct.instrument_logging()
    with ct.span("work") as span:
        assert make_record().span_id == span.span_id
        report("what instrument_logging adds to a record", cost_ns(make_record) - without)
