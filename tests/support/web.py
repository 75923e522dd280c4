"""Call ASGI and WSGI applications in this process, and read the request metrics."""

import asyncio
import uuid
from wsgiref.util import setup_testing_defaults

import cortex_telemetry as ct

TRACE_ID, PARENT_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE_ID}-{PARENT_ID}-01"


def asgi_scope(path="/", method="GET", headers=None, **extra):
    path, _, query = path.partition("?")
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "method": method,
        "scheme": "http",
        "path": path,
        "root_path": "",
        "query_string": query.encode(),
        "headers": [(name.encode(), value.encode()) for name, value in (headers or {}).items()],
        "server": ("localhost", 80),
        **extra,
    }


async def request_asgi(app, *arguments, **options):
    """The status and the body of the response."""
    sent, inbox = [], asyncio.Queue()
    inbox.put_nowait({"type": "http.request", "body": b""})

    async def send(message):
        sent.append(message)

    await app(asgi_scope(*arguments, **options), inbox.get, send)
    return sent[0]["status"], b"".join(message.get("body", b"") for message in sent)


def call_asgi(app, *arguments, **options):
    return asyncio.run(request_asgi(app, *arguments, **options))


def wsgi_environ(path="/", method="GET", headers=None):
    path, _, query = path.partition("?")
    environ = {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": method, "SCRIPT_NAME": ""}
    environ.update(
        {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in (headers or {}).items()}
    )
    setup_testing_defaults(environ)
    return environ


def start_wsgi(app, *arguments, **options):
    """The response's iterable, not yet read."""
    return app(wsgi_environ(*arguments, **options), lambda status, headers, exc_info=None: None)


def call_wsgi(app, *arguments, **options):
    body = start_wsgi(app, *arguments, **options)
    try:
        return b"".join(body)
    finally:
        if hasattr(body, "close"):
            body.close()


def unique_route():
    """The built-in metrics outlive a test, so each counts under a route of its own."""
    return f"/{uuid.uuid4().hex}"


def requests_counted(route, status=200, method="GET"):
    labels = {"method": method, "route": route, "status": str(status)}
    return ct.REGISTRY.get_sample_value("http_server_requests_total", labels) or 0


def seconds_counted(route):
    labels = {"method": "GET", "route": route}
    return ct.REGISTRY.get_sample_value("http_server_request_duration_seconds_sum", labels)
