"""Comparisons that the two files of integration benchmarks share. Both sides' workers count."""

import asyncio
import time
from unittest import mock

from opentelemetry import context
from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import cortex_telemetry as ct
from tests.support.web import asgi_scope

REQUESTS = 200


def streaming_app(chunks):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": [(b"server", b"test")]})
        for left in reversed(range(chunks)):
            await send({"type": "http.response.body", "body": b"chunk", "more_body": left > 0})

    return app


def request_headers(number, extra=0):
    return {
        "host": "localhost",
        "user-agent": "benchmark/1.0",
        "accept": "application/json",
        "traceparent": f"00-{number + 1:032x}-{number + 1:016x}-01",
        **{f"x-header-{index}": f"value {number}" for index in range(extra)},
    }


def asgi_sides(tracers, chunks=1, extra_headers=0, requests=REQUESTS):
    """What each middleware adds to a request, a read of its metrics included."""
    bare, reader = streaming_app(chunks), InMemoryMetricReader()
    meters = MeterProvider(metric_readers=[reader])
    scopes = [asgi_scope(f"/items/{n}", headers=request_headers(n, extra_headers)) for n in range(requests)]
    sent = []

    async def send(message):
        sent.append(message)

    def serving(app, read_metrics):
        async def serve():
            for scope in scopes:
                await app(dict(scope), None, send)

        def run():
            sent.clear()
            asyncio.run(serve())
            assert len(sent) == requests * (chunks + 1) and read_metrics()

        return run

    def added_by(side):
        def run():
            started = time.process_time()
            serving(bare, lambda: True)()
            without = time.process_time() - started
            return side() - without

        return run

    ours = serving(ct.ASGIMiddleware(bare, route=lambda scope: "/items/{item}"), ct.generate_latest)
    theirs = OpenTelemetryMiddleware(bare, tracer_provider=tracers.provider, meter_provider=meters)
    peer = serving(theirs, reader.get_metrics_data)
    our_side, _ = tracers.sides(ours, peer, requests, time.process_time)
    # By default the peer also makes a span for each message that is sent.
    _, peer_side = tracers.sides(ours, peer, requests * (chunks + 2), time.process_time)
    return added_by(our_side), added_by(peer_side)


def plain_context():
    """OpenTelemetry's own context, in place of the installed bridge's."""
    return mock.patch.object(context, "_RUNTIME_CONTEXT", context._RUNTIME_CONTEXT.replaced)


def bridge_sides(tracers, provider, work, spans):
    """``work(tracer)`` through the installed bridge, and on the SDK with OpenTelemetry's own context."""
    bridged = provider.get_tracer("benchmark")
    ours, peer = tracers.sides(lambda: work(bridged), lambda: work(tracers.peer), spans, time.process_time)
    return ours, plain_context()(peer)
