import asyncio
import contextvars
import json
import time
from urllib.parse import quote

import pytest

import cortex_telemetry as ct
from cortex_telemetry import health
from tests.support.recording import Recorder
from tests.support.web import (
    PARENT_ID,
    TRACE_ID,
    TRACEPARENT,
    asgi_scope,
    call_asgi,
    request_asgi,
    requests_counted,
    seconds_counted,
    unique_route,
)

CLAIM = {"baggage": "cortex.attribution=" + quote(json.dumps({"tenant_id": "claimed", "user_id": "u1"}))}


async def respond(send, status=200):
    await send({"type": "http.response.start", "status": status, "headers": []})
    await send({"type": "http.response.body", "body": b"ok"})


async def hello(scope, receive, send):
    with ct.span("work"):
        await respond(send)


def routed(app, **options):
    route = unique_route()
    return ct.ASGIMiddleware(app, route=lambda scope: route, **options), route


def server_span(recorder):
    ct.flush()
    [span] = [span for span in recorder.spans if span.kind == "server"]
    return span


def test_a_request_continues_its_callers_trace_and_is_counted(recorder):
    app, route = routed(hello)
    headers = {"traceparent": TRACEPARENT, "cookie": "violet-otter"}
    assert call_asgi(app, "/violet-otter?q=violet-otter", headers=headers) == (200, b"ok")
    span = server_span(recorder)
    assert (span.name, span.trace_id, span.parent_id) == (f"GET {route}", TRACE_ID, PARENT_ID)
    assert span.attributes == {
        "url.scheme": "http",
        "http.request.method": "GET",
        "http.route": route,
        "http.response.status_code": 200,
    }
    assert recorder.one("work").parent_id == span.span_id
    assert requests_counted(route) == 1


def test_requests_are_counted_with_tracing_off():
    app, route = routed(hello)
    call_asgi(app)
    assert requests_counted(route) == 1


def test_unknown_methods_and_routes_share_one_series(recorder):
    before = requests_counted("unmatched", method="_OTHER")
    for number in range(3):
        call_asgi(ct.ASGIMiddleware(hello), f"/{number}", method=f"BREW{number}")
    assert requests_counted("unmatched", method="_OTHER") == before + 3
    ct.flush()
    assert {span.name for span in recorder.spans} == {"HTTP", "work"}


async def async_hook(scope):
    return {"tenant_id": "acme"}


@pytest.mark.parametrize("context", [{"tenant_id": "acme"}, lambda scope: {"tenant_id": b"acme"}, async_hook])
def test_the_context_labels_every_span(recorder, context):
    call_asgi(ct.ASGIMiddleware(hello, context=context))
    ct.flush()
    assert [span.attributes["tenant_id"] for span in recorder.spans] == ["acme", "acme"]


@pytest.mark.parametrize("hook", ["context", "route"])
def test_a_hook_that_raises_is_counted_and_the_request_goes_on(recorder, hook):
    assert call_asgi(ct.ASGIMiddleware(hello, **{hook: lambda scope: scope["absent"]})) == (200, b"ok")
    assert server_span(recorder).status == "unset"
    assert health.counts["failures_total"].totals()["middleware", hook] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": "acme"}, "mapping"),
        ({"context": {"tenant": 1}}, "tenant_id"),
        ({"route": "/a"}, "function"),
    ],
)
def test_a_wrong_option_raises_at_once(options, message):
    with pytest.raises(TypeError, match=message):
        ct.ASGIMiddleware(hello, **options)


def test_a_callers_attribution_is_ignored_by_default(recorder):
    call_asgi(ct.ASGIMiddleware(hello), headers=CLAIM)
    assert "tenant_id" not in server_span(recorder).attributes


def test_trusted_attribution_yields_to_the_hook(recorder):
    app = ct.ASGIMiddleware(hello, trust_attribution=True, context=lambda scope: {"user_id": "own"})
    call_asgi(app, headers=CLAIM)
    attributes = server_span(recorder).attributes
    assert (attributes["tenant_id"], attributes["user_id"]) == ("claimed", "own")


def test_concurrent_requests_keep_their_own_late_tenants(recorder):
    async def late(scope, receive, send):
        ct.set_usage_context(tenant_id=scope["path"])
        await asyncio.sleep(0)
        with ct.span("work", {"path": scope["path"]}):
            await respond(send)

    async def main():
        app = ct.ASGIMiddleware(late)
        await asyncio.gather(*[request_asgi(app, f"/{number}") for number in range(20)])

    asyncio.run(main())
    ct.flush()
    paths = {span.trace_id: span.attributes["path"] for span in recorder.spans if span.name == "work"}
    assert len(paths) == 20
    assert all(span.attributes["tenant_id"] == paths[span.trace_id] for span in recorder.spans)


def test_a_request_started_in_the_last_ones_context_inherits_nothing(recorder):
    copies = []

    async def first(scope, receive, send):
        ct.set_usage_context(tenant_id="first")
        copies.append(contextvars.copy_context())
        await respond(send)

    call_asgi(ct.ASGIMiddleware(first))
    copies[0].run(call_asgi, ct.ASGIMiddleware(hello))
    ct.flush()
    assert "tenant_id" not in recorder.one("work").attributes
    assert [span.parent_id for span in recorder.spans if span.kind == "server"] == [None, None]


def test_a_request_started_in_the_last_ones_context_keeps_an_outer_middlewares_tenant(recorder):
    copies = []

    async def first(scope, receive, send):
        with ct.usage_context(user_id="first"):
            ct.set_usage_context(feature="first")
            copies.append(contextvars.copy_context())
        await respond(send)

    async def second(scope, receive, send):
        with ct.usage_context(tenant_id="second"):
            await ct.ASGIMiddleware(hello)(scope, receive, send)

    call_asgi(ct.ASGIMiddleware(first))
    copies[0].run(call_asgi, second)
    ct.flush()
    assert recorder.one("work").attributes == {"tenant_id": "second"}


def test_a_stream_is_timed_to_its_last_byte_and_no_further(recorder):
    counted_before_background = []

    async def stream(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"a", "more_body": True})
        await asyncio.sleep(0.05)
        await send({"type": "http.response.body", "body": b"b"})
        counted_before_background.append(requests_counted(route))
        ct.set_usage_context(feature="background")  # The scope is still open.

    app, route = routed(stream)
    call_asgi(app)
    span = server_span(recorder)
    assert span.end_ns - span.start_ns >= 0.045e9
    assert seconds_counted(route) >= 0.045
    assert counted_before_background == [requests_counted(route)] == [1]


@pytest.mark.parametrize("error_page", [False, True])
def test_an_exception_is_recorded_and_goes_on(recorder, error_page):
    async def broken(scope, receive, send):
        if error_page:
            await respond(send, 500)
        raise KeyError("gone")

    app, route = routed(broken)
    with pytest.raises(KeyError):
        call_asgi(app)
    span = server_span(recorder)
    assert (span.status, span.attributes["error.type"], span.events[0].name) == (
        "error",
        "KeyError",
        "exception",
    )
    assert requests_counted(route, 500) == 1


@pytest.mark.parametrize(("status", "expected"), [(404, "unset"), (503, "error")])
def test_only_a_server_error_fails_the_span(recorder, status, expected):
    call_asgi(ct.ASGIMiddleware(lambda scope, receive, send: respond(send, status)))
    assert server_span(recorder).status == expected


def test_a_client_that_leaves_is_no_server_error(recorder):
    async def disconnect():
        return {"type": "http.disconnect"}

    app, route = routed(lambda scope, receive, send: receive())
    asyncio.run(app(asgi_scope(), disconnect, None))
    assert server_span(recorder).status == "unset"
    assert requests_counted(route, 499) == 1


def test_a_cancelled_request_is_no_server_error(recorder):
    app, route = routed(lambda scope, receive, send: asyncio.sleep(60))
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(request_asgi(app), 0.01))
    assert server_span(recorder).status == "unset"
    assert requests_counted(route, 499) == 1


def test_an_excluded_path_has_a_scope_and_no_span(recorder):
    async def metrics(scope, receive, send):
        ct.set_usage_context(tenant_id="acme")
        await respond(send)

    app, route = routed(metrics)
    assert call_asgi(app, "/metrics/") == (200, b"ok")
    ct.flush()
    assert (recorder.spans, requests_counted(route)) == ([], 0)


def test_a_second_middleware_adds_its_context_and_counts_nothing(recorder):
    inner, inner_route = routed(hello, context={"tenant_id": "acme"})
    app, route = routed(inner)
    call_asgi(app)
    assert server_span(recorder).name == f"GET {route}"
    assert recorder.one("work").attributes["tenant_id"] == "acme"
    assert (requests_counted(route), requests_counted(inner_route)) == (1, 0)


def test_a_websocket_has_a_span_and_a_scope(recorder):
    async def talk(scope, receive, send):
        ct.set_usage_context(tenant_id="acme")

    app, route = routed(talk)
    asyncio.run(app({"type": "websocket", "path": "/", "scheme": "ws", "headers": []}, None, None))
    span = server_span(recorder)
    assert (span.name, span.status, span.attributes["tenant_id"]) == (f"WEBSOCKET {route}", "unset", "acme")


def test_lifespan_shutdown_flushes_while_the_loop_runs_on():
    loop_ran, seen_at_completion = [], []

    class NeedsTheLoop(Recorder):
        def write_spans(self, spans):
            deadline = time.monotonic() + 3
            while not loop_ran and time.monotonic() < deadline:
                time.sleep(0.005)
            if loop_ran:
                super().write_spans(spans)

    async def shut_down(scope, receive, send):
        ct.span("last").end()
        asyncio.get_running_loop().call_soon(loop_ran.append, True)
        await send({"type": "lifespan.shutdown.complete"})

    async def send(message):
        seen_at_completion.extend(span.name for span in backend.spans)

    backend = NeedsTheLoop()
    ct.configure(backend=backend, batch_delay=60)
    asyncio.run(ct.ASGIMiddleware(shut_down)({"type": "lifespan"}, None, send))
    assert seen_at_completion == ["last"]
