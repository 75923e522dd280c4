"""Answer a scrape, as a WSGI or an ASGI application."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, MutableMapping
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from ... import health
from ...transport import gzipped
from ..formats.exposition import render
from ..formats.negotiation import accepts_gzip, choose_format
from ..multiprocess import membership
from ..pacing import politely
from ..registry import REGISTRY, Restricted

_ALLOW = ("Allow", "OPTIONS,GET,HEAD")
_PLAIN = ("Content-Type", "text/plain; charset=utf-8")


class ScrapeRequest(NamedTuple):
    method: str
    path: str
    query: str
    accept: str
    accept_encoding: str


class Response(NamedTuple):
    status: HTTPStatus
    headers: list[tuple[str, str]]
    body: bytes


def respond(registry: Any, request: ScrapeRequest, compress: bool = True) -> Response:
    """The answer to ``request``. Any path but the favicon's gives the metrics."""
    if request.method == "OPTIONS":
        status, headers, body = HTTPStatus.OK, [_ALLOW, _PLAIN], b""
    elif request.method not in ("GET", "HEAD"):
        status, headers, body = HTTPStatus.METHOD_NOT_ALLOWED, [_ALLOW, _PLAIN], b"Use GET.\n"
    elif request.path == "/favicon.ico":
        status, headers, body = HTTPStatus.OK, [_PLAIN], b""
    else:
        try:
            status, headers, body = politely(partial(_scrape, registry, request, compress))
        except Exception as error:  # A registry never raises, but a lone collector in its place can.
            health.fail("collector", "scrape", f"A scrape failed: {error!r}")
            status, headers, body = HTTPStatus.INTERNAL_SERVER_ERROR, [_PLAIN], b"The collector failed.\n"
    headers.append(("Content-Length", str(len(body))))
    return Response(status, headers, b"" if request.method == "HEAD" else body)


def _scrape(registry: Any, request: ScrapeRequest, compress: bool) -> Response:
    style, content_type = choose_format(request.accept)
    names = parse_qs(request.query).get("name[]") if request.query else None
    pieces = render(Restricted(registry, names) if names else registry, style)
    headers = [("Content-Type", content_type), ("Vary", "Accept, Accept-Encoding")]
    if compress and accepts_gzip(request.accept_encoding):
        try:
            return Response(HTTPStatus.OK, [*headers, ("Content-Encoding", "gzip")], gzipped(pieces))
        except ImportError:
            health.warn_once("no_zlib", "This Python has no zlib, so scrapes are not compressed.")
    return Response(HTTPStatus.OK, headers, b"".join(pieces))


def make_wsgi_app(registry: Any = REGISTRY, disable_compression: bool = False) -> Callable[..., list[bytes]]:
    """A WSGI application that serves ``registry``. With several workers, it shows them all."""

    def application(environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
        fields = ("PATH_INFO", "QUERY_STRING", "HTTP_ACCEPT", "HTTP_ACCEPT_ENCODING")
        request = ScrapeRequest(
            environ.get("REQUEST_METHOD", "GET"), *[environ.get(field) or "" for field in fields]
        )
        status, headers, body = respond(registry, request, not disable_compression)
        start_response(f"{status.value} {status.phrase}", headers)
        return [body]

    membership.share(registry, application)
    return application


def make_asgi_app(registry: Any = REGISTRY, disable_compression: bool = False) -> AsgiApp:
    """An ASGI application that serves ``registry``. With several workers, it shows them all."""
    application = AsgiApp(registry, not disable_compression)
    membership.share(registry, application)
    return application


class AsgiApp:
    # A class, because Starlette's add_route() would take a plain function for a request handler.

    def __init__(self, registry: Any, compress: bool) -> None:
        self._registry = registry
        self._compress = compress

    async def __call__(
        self,
        scope: MutableMapping[str, Any],
        receive: Callable[[], Awaitable[Any]],
        send: Callable[[Any], Awaitable[None]],
    ) -> None:
        if scope["type"] == "lifespan":
            while (await receive())["type"] != "lifespan.shutdown":
                await send({"type": "lifespan.startup.complete"})
            membership.publish()
            await send({"type": "lifespan.shutdown.complete"})
            return
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return

        def header(wanted: bytes) -> str:
            values = [value for name, value in scope.get("headers", ()) if name.lower() == wanted]
            return b",".join(values).decode("latin-1")

        query = scope.get("query_string", b"").decode("latin-1")
        request = ScrapeRequest(
            scope.get("method", "GET"),
            scope.get("path", ""),
            query,
            header(b"accept"),
            header(b"accept-encoding"),
        )
        status, headers, body = await off_the_loop(partial(respond, self._registry, request, self._compress))
        encoded = [(name.lower().encode(), value.encode()) for name, value in headers]
        await send({"type": "http.response.start", "status": status.value, "headers": encoded})
        await send({"type": "http.response.body", "body": body})


async def off_the_loop(work: Callable[[], Response]) -> Response:
    """A large scrape or a slow collector must not hold up the application's requests."""
    import asyncio

    try:
        result = asyncio.get_running_loop().run_in_executor(None, work)
    except RuntimeError:  # Another event loop than asyncio's, or no threads.
        return work()
    return await result
