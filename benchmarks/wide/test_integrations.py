"""The integrations on inputs that they were not tuned to."""

import contextlib
import logging
import time

import celery
import genai_prices
import prometheus_client
import pytest
from opentelemetry import propagate, trace

import cortex_telemetry as ct
from benchmarks.integrating import asgi_sides, bridge_sides, plain_context, request_headers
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


KEYS = [f"app.field_{index}" for index in range(100)]


def repeated(work):
    def run(tracer):
        for number in range(COUNT):
            work(tracer, number)

    return run


@pytest.mark.parametrize(
    ("path", "work", "spans"),
    [
        ("no attributes", with_attributes(0), 1),
        ("100 calls of set_attribute", with_attributes(100), 1),
        ("4 nested spans", nested, 4),
        ("start_span and use_span", used, 1),
        ("a span with an event", with_event, 1),
        ("a span that raises", raising, 1),
    ],
)
def test_bridge(compare, tracers, path, work, spans):
    with installed_bridge() as provider:
        sides = bridge_sides(tracers, provider, repeated(work), COUNT * spans)
        compare(f"bridge: {path}", *sides, floor=2, against=SDK, operations=COUNT, rounds=5)


def only_looked_up(span, number):
    with trace.use_span(span, end_on_exit=True):
        trace.get_current_span()


def only_propagated(_, number):
    propagate.inject({}, propagate.extract(request_headers(number)))


@pytest.mark.parametrize(
    ("path", "work", "shared"),
    [
        ("use_span, get_current_span and an event", looked_up, only_looked_up),
        ("extract, a client span and inject", hop, only_propagated),
    ],
)
def test_bridge_beside_the_apis_own_work(compare, tracers, path, work, shared):
    """Both sides call functions of OpenTelemetry's API. What those cost with no provider is taken off."""

    def beyond_the_api(side):
        def run():
            with plain_context():
                started = time.process_time()
                repeated(shared)(trace.INVALID_SPAN)
                common = time.process_time() - started
            return side() - common

        return run

    with installed_bridge() as provider:
        sides = map(beyond_the_api, bridge_sides(tracers, provider, repeated(work), COUNT))
        path = f"bridge: what the provider adds to {path}"
        compare(path, *sides, floor=2, against=SDK, operations=COUNT, rounds=9)


def test_bridged_model_call(compare, tracers):
    """The peers need a price library and metrics beside the span, to give what the bridge gives."""
    model = ("openai", "gpt-4o")
    request = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": model[0],
        "gen_ai.request.model": model[1],
    }
    options = {"labelnames": ("provider", "model"), "registry": prometheus_client.CollectorRegistry()}
    totals = [
        prometheus_client.Counter(name, name, **options) for name in ("calls", "input", "output", "cost")
    ]
    seconds = prometheus_client.Histogram("seconds", "seconds", **options)

    def work(tracer, number):
        started = time.perf_counter()
        with tracer.start_as_current_span("chat gpt-4o", attributes=request) as span:
            span.set_attributes({"gen_ai.usage.input_tokens": number, "gen_ai.usage.output_tokens": 7})
            if tracer is tracers.peer:
                usage = genai_prices.Usage(input_tokens=number, output_tokens=7)
                cost = float(genai_prices.calc_price(usage, model[1], provider_id=model[0]).total_price)
                span.set_attribute("cost_usd", cost)
                for counter, amount in zip(totals, (1, number, 7, cost)):
                    counter.labels(*model).inc(amount)
                seconds.labels(*model).observe(time.perf_counter() - started)

    def spent():
        return ct.REGISTRY.get_sample_value("cost_usd_total", dict(zip(options["labelnames"], model))) or 0

    before = spent()
    with installed_bridge() as provider:
        sides = bridge_sides(tracers, provider, repeated(work), COUNT)
        against = "SDK, genai-prices, prometheus_client"
        compare(
            "bridge: a model call, priced and counted", *sides, floor=2, against=against, operations=COUNT
        )
    assert spent() - before == pytest.approx(totals[-1].labels(*model)._value.get())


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
