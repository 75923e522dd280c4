"""The options of the ASGI and WSGI middleware, and one request's span, scope and metrics."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from time import perf_counter
from typing import Any

from ... import health
from ...context.attribution import checked
from ...context.scopes import RequestScope, Scope, merge
from ...context.stacks import SPAN, leave
from ...metrics import builtin
from ...redaction import exceptions
from ...tracing.remote import SpanContext
from ...tracing.span import Span, span

# The key, in an ASGI scope or a WSGI environ, by which a second middleware knows to add only its context.
SEEN = f"{__name__}.seen"
UNMATCHED = "unmatched"
# No response was started because the client left first. nginx logs the same number.
CLIENT_LEFT = 499
REQUEST: ContextVar[Request | None] = ContextVar("cortex_telemetry.request", default=None)

_METHODS = frozenset("CONNECT DELETE GET HEAD OPTIONS PATCH POST PUT QUERY TRACE".split())
# How asyncio, trio, Starlette and uvicorn say so. A user who stops reading a reply is no server error.
_CLIENT_LEFT_ERRORS = frozenset(
    ("CancelledError", "Cancelled", "ClientDisconnect", "ClientDisconnected", "WebSocketDisconnect")
)


class Middleware:
    """``context`` is usage context for every request, or a function from the request to it.

    ``route`` is a function from the handled request to its route template, for a framework that is not
    recognised. ``trust_attribution`` bills whom the caller's ``baggage`` names. The paths in ``exclude``
    get a usage scope, but no span and no metrics.
    """

    def __init__(
        self,
        app: Callable[..., Any],
        *,
        context: Mapping[str, Any] | Callable[[Any], Any] | None = None,
        route: Callable[[Any], str | None] | None = None,
        trust_attribution: bool = False,
        exclude: str | Iterable[str] = ("/metrics",),
    ) -> None:
        if not callable(app):
            raise TypeError(f"{type(self).__name__} wraps an application, not {type(app).__name__}.")
        if not (context is None or callable(context) or isinstance(context, Mapping)):
            raise TypeError("context must be a mapping such as {'feature': 'chat'}, or a function to one.")
        if not (route is None or callable(route)):
            raise TypeError("route must be a function from the request to its template, such as '/a/{id}'.")
        self.app = app
        self._fields = checked(context) if isinstance(context, Mapping) else {}
        self._context_hook = context if callable(context) else None
        self._route_hook = route
        self._trusts_attribution = trust_attribution
        paths = [exclude] if isinstance(exclude, str) else exclude
        self._excluded = frozenset(path.rstrip("/") + end for path in paths for end in ("", "/"))
        # Flask and Django answer with a 500 themselves, and tell only these signals why.
        for module in map(sys.modules.get, ("flask.signals", "django.core.signals")):
            if module is not None:
                module.got_request_exception.connect(_note_exception)

    def _scope_for(self, caller: SpanContext) -> RequestScope:
        if self._trusts_attribution and caller.attribution:
            return RequestScope(merge(checked(caller.attribution), self._fields))
        return RequestScope(self._fields)

    def _route_of(self, request: Any, recognise: Callable[[Any], str | None]) -> str | None:
        try:
            route = (self._route_hook and self._route_hook(request)) or recognise(request)
            return str(route) if route else None
        except Exception as error:
            hook_failed("route", error)
            return None


def _note_exception(sender: object, exception: BaseException | None = None, **_: object) -> None:
    request = REQUEST.get()
    if request is not None and not request.is_finished:
        request.caught = exception or sys.exc_info()[1]


def hook_failed(hook: str, error: Exception) -> None:
    reason = f"{type(error).__name__}: {exceptions.message_of(error)}"
    health.fail("middleware", hook, f"Finding a request's {hook} failed, so it went on without. {reason}")


class Request:
    """One request's span and metrics. Make it inside the request's scope; its span becomes current."""

    __slots__ = ("_method", "_started", "caught", "is_finished", "is_outermost", "route", "span", "status")
    span: Span

    def __init__(self, method: str | None, scheme: str, caller: SpanContext, scope: Scope) -> None:
        """``method`` is None for a WebSocket, whose length says nothing about latency."""
        self._method = method if method is None or method in _METHODS else "_OTHER"
        self.route: str | None = None
        self.status = 0
        # The exception that the framework turned into an error page.
        self.caught: BaseException | None = None
        # Other instrumentation may have opened this request's server span already, through the bridge.
        outer = SPAN.get()
        self.is_outermost = not (
            outer is not None
            and outer.kind == "server"
            and outer.end_ns <= 0
            and ((earlier := REQUEST.get()) is None or outer is not earlier.span)
        )
        attributes = {"url.scheme": scheme}
        if self._method:
            attributes["http.request.method"] = self._method
        name = "HTTP" if self._method == "_OTHER" else self._method or "WEBSOCKET"
        if self.is_outermost:
            self.span = span(name, attributes, "server", parent=caller)
        else:
            if outer.recording:  # The root of the trace should name the tenant too.
                outer.attribution = scope
            self.span = span(name, attributes)
        self.span.__enter__()
        self.is_finished = False
        self._started = perf_counter()

    def finish(self, error: BaseException | None = None) -> None:
        """End the span and count the request. A second call does nothing."""
        if self.is_finished:
            return
        self.is_finished = True
        current, status = self.span, self.status
        error, self.caught = self.caught if error is None else error, None
        if error is not None and type(error).__name__ in _CLIENT_LEFT_ERRORS:
            status = status or CLIENT_LEFT
            current.set("cancelled", True)
        elif error is not None:
            current.record_exception(error)
        if self.route and not current.end_ns:
            current.name = f"{current.name} {self.route}"
            current.set("http.route", self.route)
        if self._method:
            status = status or 500
            current.set("http.response.status_code", status)
            if status >= 500 and current.status != "error":
                current.set_status("error", f"HTTP {status}")
                current.set("error.type", str(status))
            route = self.route or UNMATCHED
            builtin.http_server_requests_total.labels(self._method, route, str(status)).inc()
            seconds = perf_counter() - self._started
            builtin.http_server_request_duration_seconds.labels(self._method, route).observe(seconds)
        current.end()

    def leave(self) -> None:
        leave(SPAN, self.span)
