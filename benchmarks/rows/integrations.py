"""The web middleware, the OpenTelemetry bridge, Celery and logging."""

import asyncio
import contextlib
import logging
import math
import time
from functools import partial
from unittest import mock

import cortex_telemetry as ct
from benchmarks import clocks
from benchmarks.harness import MAIN, OURS, add, row
from benchmarks.metric_sides import LABELS, library
from benchmarks.openai_calls import MODEL
from benchmarks.peer_stack import STACK
from benchmarks.sides import SDK, Tracer, four_attributes, traced
from tests.support.web import asgi_scope, wsgi_environ

COUNT = 400
KEYS = [f"app.field_{index}" for index in range(100)]


def request_headers(number, extra=0):
    return {
        "host": "localhost",
        "user-agent": "benchmark/1.0",
        "accept": "application/json",
        "traceparent": f"00-{number + 1:032x}-{number + 1:016x}-01",
        **{f"x-header-{index}": f"value {number}" for index in range(extra)},
    }


def peer_meters():
    from opentelemetry.sdk.metrics import MeterProvider, export

    reader = export.InMemoryMetricReader()
    return MeterProvider([reader]), reader.get_metrics_data


def added_by_middleware(side, count, bare, serve, wrap_ours, wrap_peer):
    """Each side makes one span for a request, and its metrics are read once a round."""
    with Tracer(side) as tracer:
        if tracer.ours:
            app, read_metrics = wrap_ours(bare), ct.generate_latest
        else:
            meters, read_metrics = peer_meters()
            app = wrap_peer(bare, tracer_provider=tracer.provider, meter_provider=meters)

        def work():
            serve(app)
            assert read_metrics()

        while True:
            yield tracer.cost(work, count) - clocks.cpu(lambda: serve(bare))


def asgi_requests(chunks, extra_headers, side, count):
    scopes = [asgi_scope(f"/items/{n}", headers=request_headers(n, extra_headers)) for n in range(count)]

    async def bare(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": [(b"server", b"test")]})
        for left in reversed(range(chunks)):
            await send({"type": "http.response.body", "body": b"chunk", "more_body": left > 0})

    async def serve(app):
        sent = []

        async def send(message):
            sent.append(message)

        for scope in scopes:
            await app(dict(scope), None, send)
        assert len(sent) == count * (chunks + 1)

    def ours(app):
        return ct.ASGIMiddleware(app, route=lambda scope: "/items/{item}")

    def peer(app, **providers):
        from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware

        return OpenTelemetryMiddleware(app, exclude_spans=["receive", "send"], **providers)

    return added_by_middleware(side, count, bare, lambda app: asyncio.run(serve(app)), ours, peer)


def wsgi_requests(chunks, side, count):
    environs = [wsgi_environ(f"/items/{n}", headers=request_headers(n)) for n in range(count)]

    def bare(environ, start_response):
        start_response("200 OK", [])
        yield from [b"chunk"] * chunks

    def serve(app):
        for environ in environs:
            body = app(dict(environ), lambda *_: None)
            assert len(list(body)) == chunks
            body.close()

    def peer(app, **providers):
        from opentelemetry.instrumentation.wsgi import OpenTelemetryMiddleware

        return OpenTelemetryMiddleware(app, **providers)

    return added_by_middleware(side, count, bare, serve, lambda app: ct.WSGIMiddleware(app), peer)


ASGI, WSGI = "OpenTelemetry ASGI", "OpenTelemetry WSGI"
load = partial(asgi_requests, 1, 0)
add("what the ASGI middleware adds to a request", load, ASGI, count=500, suite=MAIN, floor=8.5, guard=200)
for chunks, extra in (1, 60), (50, 0):
    load = partial(asgi_requests, chunks, extra)
    add(f"ASGI middleware, chunks={chunks}, headers={extra + 4}", load, ASGI, count=200)
for chunks in 1, 50:
    add(f"WSGI middleware, chunks={chunks}", partial(wsgi_requests, chunks), WSGI, count=200)


def api_tracer(tracer):
    """OpenTelemetry's API, on our bridge or on its own SDK."""
    return ct.install_otel_bridge(metrics=False).get_tracer("benchmark") if tracer.ours else tracer.peer


def through_the_api(step, tracer, count):
    from opentelemetry import propagate, trace

    chosen = api_tracer(tracer)

    def work():
        for number in range(count):
            step(chosen, number, trace, propagate)

    return work


def with_four_attributes(tracer, number, *_):
    with tracer.start_as_current_span("work", attributes=four_attributes(number)):
        pass


def setting(count, tracer, number, *_):
    with tracer.start_as_current_span("work") as span:
        for index in range(count):
            span.set_attribute(KEYS[index], number + index)


def nested(tracer, *_):
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(tracer.start_as_current_span("work"))


def used(tracer, _, trace, __):
    with trace.use_span(tracer.start_span("work"), end_on_exit=True):
        pass


def with_event(tracer, number, *_):
    with tracer.start_as_current_span("work") as span:
        span.add_event("étape", {"number": number})


def raising(tracer, number, *_):
    with contextlib.suppress(KeyError), tracer.start_as_current_span("work"):
        raise KeyError(number)


load = traced(partial(through_the_api, with_four_attributes))
add("a span through the bridge", load, SDK, count=2000, suite=MAIN, floor=3, guard=400)
for name, (step, spans) in {
    "no attributes": (partial(setting, 0), 1),
    "100 calls of set_attribute": (partial(setting, 100), 1),
    "4 nested spans": (nested, 4),
    "start_span and use_span": (used, 1),
    "a span with an event": (with_event, 1),
    "a span that raises": (raising, 1),
}.items():
    add(f"bridge: {name}", traced(partial(through_the_api, step), spans=COUNT * spans), SDK, count=COUNT)


def looked_up(tracer, number, trace, _):
    with trace.use_span(tracer.start_span("work") if tracer else trace.INVALID_SPAN, end_on_exit=True):
        trace.get_current_span().add_event("étape", {"number": number})


def hop(tracer, number, trace, propagate):
    caller = propagate.extract(request_headers(number))
    if not tracer:
        return propagate.inject({}, caller)
    url = {"url.full": f"http://localhost/{number}?q=1"}
    with tracer.start_as_current_span("GET", caller, trace.SpanKind.CLIENT, url):
        propagate.inject({})


def beyond_the_api(step, side, count):
    """Both sides call functions of OpenTelemetry's API. What those cost with no tracer is taken off."""
    from opentelemetry import context, propagate, trace

    own_context = mock.patch.object(context, "_RUNTIME_CONTEXT", context._RUNTIME_CONTEXT)
    with Tracer(side) as tracer:
        work = through_the_api(step, tracer, count)
        while True:
            with own_context:
                common = clocks.cpu(lambda: [step(None, number, trace, propagate) for number in range(count)])
            yield tracer.cost(work, count) - common


for name, step in ("use_span, get_current_span and an event", looked_up), ("extract, a span and inject", hop):
    add(f"bridge: what the provider adds to {name}", partial(beyond_the_api, step), SDK, count=COUNT)


@row("bridge: a model call, priced and counted", STACK, count=COUNT)
def bridged_calls(side, count):
    """The peers need a price library and metrics beside the span, to give what the bridge gives."""
    request = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": MODEL[0],
        "gen_ai.request.model": MODEL[1],
    }
    metrics = library(side)
    if side != OURS:
        import genai_prices

        totals = [
            metrics.Counter(name, name, list(LABELS)) for name in ("calls", "input", "output", "cost_usd")
        ]
        seconds = metrics.Histogram("seconds", "seconds", list(LABELS))

    def work():
        for number in range(1, count + 1):
            started = time.perf_counter()
            with chosen.start_as_current_span("chat gpt-4o", attributes=request) as span:
                span.set_attributes({"gen_ai.usage.input_tokens": number, "gen_ai.usage.output_tokens": 7})
                if side != OURS:
                    usage = genai_prices.Usage(input_tokens=number, output_tokens=7)
                    cost = float(genai_prices.calc_price(usage, MODEL[1], provider_id=MODEL[0]).total_price)
                    span.set_attribute("cost_usd", cost)
                    for counter, amount in zip(totals, (1, number, 7, cost)):
                        counter.labels(*MODEL).inc(amount)
                    seconds.labels(*MODEL).observe(time.perf_counter() - started)

    with Tracer(side) as tracer:
        chosen, owed = api_tracer(tracer), 0
        while True:
            cost = tracer.cost(work, count)
            owed += sum(2.5 * number + 70 for number in range(1, count + 1)) / 1e6
            assert math.isclose(metrics.REGISTRY.get_sample_value("cost_usd_total", LABELS), owed)
            yield cost


def bridged_writes(kind, method, sample, attributes, side, count):
    """Each side also collects once a round, since that is where it may have put off work."""
    from opentelemetry.metrics import get_meter_provider

    def our_total():
        [family] = ct.REGISTRY.restricted_registry([sample]).collect()
        return sum(each.value for each in family.samples)

    def peer_total():
        points = collect().resource_metrics[0].scope_metrics[0].metrics[0].data.data_points
        return sum(getattr(each, "sum", 0) or each.value for each in points)

    if side == OURS:
        ct.install_otel_bridge()
        provider, total = get_meter_provider(), our_total
    else:
        (provider, collect), total = peer_meters(), peer_total
    write = getattr(getattr(provider.get_meter("benchmark"), f"create_{kind}")("m"), method)
    inputs = [
        {"http.route": f"/items/{n % 20}", "method": "GET", "status": 200} if attributes else None
        for n in range(count)
    ]
    totals = []

    def work():
        for each in inputs:
            write(1, each)
        totals.append(total())

    for cost in clocks.repeat(work):
        assert totals[-1] == count * len(totals)
        yield cost


for facts in (
    ("counter", "add", "m_total", 3),
    ("counter", "add", "m_total", 0),
    ("histogram", "record", "m_sum", 3),
):
    name = "a bridged {}'s {}, {attributes} attributes".format(*facts[:2], attributes=facts[3])
    add(name, partial(bridged_writes, *facts), SDK, count=20_000, suite=MAIN, floor=5)


@row("what instrument_celery adds to a task", count=COUNT)
def celery_tasks(side, count):
    import celery

    @celery.Celery(broker="memory://", set_as_current=False).task
    def task():
        pass

    def work():
        for _ in range(count):
            task.apply()

    with Tracer(side) as tracer:
        without = min(tracer.cost(work, 0) for _ in range(3))
        ct.instrument_celery()
        while True:
            yield tracer.cost(work, count) - without


@row("what instrument_logging adds to a record", count=5000)
def log_records(side, count):
    def work():
        for _ in range(count):
            record = logging.root.makeRecord("app", logging.INFO, __file__, 1, "message", (), None)
        return record

    with Tracer(side), ct.span("work") as span:
        without = min(clocks.cpu(work) for _ in range(3))
        ct.instrument_logging()
        assert work().span_id == span.span_id
        yield from (cost - without for cost in clocks.repeat(work))
