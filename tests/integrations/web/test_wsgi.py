import gc
import io
import time
from wsgiref.util import FileWrapper
from wsgiref.validate import validator

import pytest

import cortex_telemetry as ct
from cortex_telemetry import health
from cortex_telemetry.context import stacks
from cortex_telemetry.integrations.web.serving import REQUEST
from tests.support.web import (
    PARENT_ID,
    TRACE_ID,
    TRACEPARENT,
    call_wsgi,
    requests_counted,
    seconds_counted,
    start_wsgi,
    unique_route,
    wsgi_environ,
)

NOTHING = (None, None, None)
HEADERS = [("Content-Type", "text/plain")]


def hello(environ, start_response):
    start_response("200 OK", HEADERS)
    with ct.span("work"):
        return [b"ok"]


def stream(environ, start_response):
    start_response("200 OK", HEADERS)
    ct.set_usage_context(tenant_id="late")
    try:
        with ct.span("work"):
            yield b"a"
            time.sleep(0.03)
            yield b"b"
    finally:
        ct.span("cleanup").end()


def routed(app, **options):
    route = unique_route()
    return ct.WSGIMiddleware(app, route=lambda environ: route, **options), route


def test_a_request_continues_its_callers_trace_and_is_counted(recorder):
    app, route = routed(hello, context=lambda environ: {"tenant_id": environ["HTTP_X_TENANT"]})
    assert start_wsgi(app, headers={"traceparent": TRACEPARENT, "x-tenant": "acme"}) == [b"ok"]
    ct.flush()
    span = recorder.one(f"GET {route}")
    assert (span.kind, span.trace_id, span.parent_id) == ("server", TRACE_ID, PARENT_ID)
    assert recorder.one("work").parent_id == span.span_id
    assert recorder.one("work").attributes["tenant_id"] == "acme"
    assert requests_counted(route) == 1
    assert stacks.capture() == NOTHING


def test_a_hook_that_raises_is_counted_and_the_request_goes_on():
    assert call_wsgi(ct.WSGIMiddleware(hello, context=lambda environ: environ["absent"])) == b"ok"
    assert health.counts["failures_total"].totals()["middleware", "context"] == 1


def test_a_stream_runs_in_its_request_and_leaves_nothing_between_chunks(recorder):
    app, route = routed(validator(stream))
    body = start_wsgi(validator(app))
    assert (next(body), stacks.capture(), requests_counted(route)) == (b"a", NOTHING, 0)
    assert REQUEST.get() is None
    call_wsgi(ct.WSGIMiddleware(lambda environ, start: ct.span("other").end() or hello(environ, start)))
    assert list(body) == [b"b"]
    body.close()
    ct.flush()
    span = recorder.one(f"GET {route}")
    assert recorder.one("cleanup").parent_id == span.span_id
    assert span.attributes["tenant_id"] == "late"
    assert "tenant_id" not in recorder.one("other").attributes
    assert seconds_counted(route) >= 0.025
    assert (stacks.capture(), requests_counted(route)) == (NOTHING, 1)


def test_close_reaches_a_stream_that_was_read_in_part(recorder):
    app, route = routed(stream)
    body = start_wsgi(app)
    next(body)
    body.close()
    ct.flush()
    assert recorder.one("cleanup").parent_id == recorder.one(f"GET {route}").span_id
    assert (stacks.capture(), requests_counted(route)) == (NOTHING, 1)


def test_a_response_that_is_never_closed_is_counted_when_it_is_collected():
    app, route = routed(lambda environ, start: iter(hello(environ, start)))
    start_wsgi(app)
    for _ in range(3):  # PyPy may need more than one pass.
        gc.collect()
    assert (stacks.capture(), requests_counted(route)) == (NOTHING, 1)


def test_a_file_wrapper_reaches_the_server_and_is_timed_until_it_closes():
    def download(environ, start_response):
        start_response("200 OK", HEADERS)
        return FileWrapper(file)

    file = io.BytesIO(b"data")
    app, route = routed(download)
    body = app({**wsgi_environ(), "wsgi.file_wrapper": FileWrapper}, lambda *_: None)
    assert (type(body), list(body), requests_counted(route)) == (FileWrapper, [b"data"], 0)
    body.close()
    assert (file.closed, requests_counted(route)) == (True, 1)


class SlottedFile:
    __slots__ = ()


@pytest.mark.parametrize("make_file", [io.BytesIO, SlottedFile])
def test_a_file_wrapper_that_is_a_function_gets_its_own_object_back(make_file):
    def download(environ, start_response):
        start_response("200 OK", HEADERS)
        return environ["wsgi.file_wrapper"](file, 8192)

    file = make_file()
    app, route = routed(download)
    environ = {**wsgi_environ(), "wsgi.file_wrapper": (wrapper := lambda file, size: file)}
    assert app(environ, lambda *_: None) is file
    getattr(file, "close", int)()
    assert (environ["wsgi.file_wrapper"], requests_counted(route)) == (wrapper, 1)


def fails_at_once(environ, start_response):
    start_response("200 OK", HEADERS)
    raise KeyError("gone")


def fails_before_a_chunk(environ, start_response):
    yield fails_at_once(environ, start_response)


def fails_after_a_chunk(environ, start_response):
    start_response("200 OK", HEADERS)
    yield b"a"
    raise KeyError("gone")


@pytest.mark.parametrize(
    ("broken", "status"), [(fails_at_once, 500), (fails_before_a_chunk, 500), (fails_after_a_chunk, 200)]
)
def test_an_exception_is_recorded_with_the_status_that_the_client_saw(recorder, broken, status):
    app, route = routed(broken)
    with pytest.raises(KeyError):
        call_wsgi(app)
    ct.flush()
    assert recorder.one(f"GET {route}").attributes["error.type"] == "KeyError"
    assert (stacks.capture(), requests_counted(route, status)) == (NOTHING, 1)


def test_an_excluded_path_has_a_scope_and_no_span(recorder):
    app, route = routed(stream, exclude=["/health"])
    assert call_wsgi(app, "/health") == b"ab"
    ct.flush()
    assert recorder.one("work").parent_id is None
    assert (stacks.capture(), requests_counted(route)) == (NOTHING, 0)


def test_a_second_middleware_adds_its_context_and_counts_nothing(recorder):
    inner, inner_route = routed(hello, context={"tenant_id": "acme"})
    app, route = routed(inner)
    call_wsgi(app)
    ct.flush()
    assert recorder.one("work").attributes["tenant_id"] == "acme"
    assert (requests_counted(route), requests_counted(inner_route)) == (1, 0)


def test_outer_middleware_can_read_the_response_s_attributes():
    class Response(list):
        status_code = 200

    def app(environ, start_response):
        return Response(hello(environ, start_response))

    body = start_wsgi(ct.WSGIMiddleware(app))
    assert (body.status_code, hasattr(body, "__len__"), list(body)) == (200, False, [b"ok"])
    body.close()
