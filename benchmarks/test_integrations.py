from benchmarks.integrating import REQUESTS, asgi_sides, bridge_sides
from benchmarks.tracers import SDK, SPANS, Tracers
from tests.support.bridge import installed_bridge


def test_asgi_middleware(compare):
    with Tracers() as tracers:
        path, against = "what the ASGI middleware adds to a request", "OpenTelemetry ASGI"
        compare(path, *asgi_sides(tracers), floor=8.5, against=against, operations=REQUESTS, rounds=15)


def test_bridged_span(compare):
    attributes = [
        {"user": f"user-{n}", "route": f"/items/{n}", "attempt": n, "score": n / 7} for n in range(SPANS)
    ]

    def work(tracer):
        for each in attributes:
            with tracer.start_as_current_span("work", attributes=each):
                pass

    with Tracers() as tracers, installed_bridge() as provider:
        sides = bridge_sides(tracers, provider, work, SPANS)
        compare("a span through the bridge", *sides, floor=3, against=SDK, operations=SPANS, rounds=15)
