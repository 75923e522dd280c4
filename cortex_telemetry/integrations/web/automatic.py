"""Put our middleware around a framework's applications, unless the program has put it there itself."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from ...metrics.multiprocess import membership
from ..patching import patch
from .serving import REQUEST, SEEN, Middleware

_HANDLER = f"_{__name__}.handler"


def install(module: ModuleType) -> None:
    name, method, wrap = _ENTRY_POINTS[module.__name__]
    patch("web", getattr(module, name), method, wrap)


def _for_asgi(serve: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(app: Any, scope: Any, receive: Any, send: Any) -> None:
        if SEEN in scope:
            await serve(app, scope, receive, send)
        else:
            await (vars(app).get(_HANDLER) or _wrap(app, serve, "ASGI"))(scope, receive, send)

    return wrapper


def _for_wsgi(serve: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(app: Any, environ: Any, start_response: Any) -> Any:
        outer = REQUEST.get()  # An ASGI application that mounts this one has counted the request.
        if SEEN in environ or (outer is not None and not outer.is_finished):
            return serve(app, environ, start_response)
        return (vars(app).get(_HANDLER) or _wrap(app, serve, "WSGI"))(environ, start_response)

    return wrapper


def _wrap(app: Any, serve: Callable[..., Any], protocol: str) -> Any:
    membership.start()  # A server's worker was configured before it could be recognised as one.
    handler = partial(serve, app)
    added = [entry.cls for entry in getattr(app, "user_middleware", ())]
    if not any(isinstance(kind, type) and issubclass(kind, Middleware) for kind in added):
        handler = getattr(import_module(f".{protocol.lower()}", __package__), f"{protocol}Middleware")(
            handler
        )
    return vars(app).setdefault(_HANDLER, handler)


_ENTRY_POINTS = {
    "starlette.applications": ("Starlette", "__call__", _for_asgi),
    "flask.app": ("Flask", "wsgi_app", _for_wsgi),
    "django.core.handlers.wsgi": ("WSGIHandler", "__call__", _for_wsgi),
    "django.core.handlers.asgi": ("ASGIHandler", "__call__", _for_asgi),
}
