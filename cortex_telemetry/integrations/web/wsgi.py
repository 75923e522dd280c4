"""Trace and count the requests of a WSGI application.

A response's body runs after the application has returned. The request's span and attribution are
current only inside our calls into it, so the server's thread keeps nothing for its next request.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from ...context import stacks
from ...context.attribution import checked
from ...context.scopes import Scope
from ...tracing.propagation import HEADER_NAMES, extract
from .routes import wsgi_route
from .serving import CLIENT_LEFT, REQUEST, SEEN, Middleware, Request, hook_failed

_HEADER_KEYS = [(name, f"HTTP_{name.upper()}") for name in HEADER_NAMES]


class WSGIMiddleware(Middleware):
    """Give each request a server span, metrics by route and a usage scope.

    The ``context`` and ``route`` functions are given the WSGI environ.
    """

    def __call__(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        def watch_start(status: str, *arguments: Any, **options: Any) -> Any:
            write = start_response(status, *arguments, **options)
            if request is not None:
                request.status = int(status[:3]) if status[:3].isdecimal() else 500
                request.route = self._route_of(environ, wsgi_route)
            return write

        caller = extract({name: environ[key] for name, key in _HEADER_KEYS if key in environ})
        outer, earlier = stacks.capture(), REQUEST.get()
        usage = self._scope_for(caller)
        usage.open()
        request = None
        if SEEN not in environ and environ.get("PATH_INFO") not in self._excluded:
            method, scheme = environ.get("REQUEST_METHOD", ""), environ.get("wsgi.url_scheme", "http")
            request = Request(method, scheme, caller, usage)
            REQUEST.set(request)
        response = _Response(request, usage)
        environ[SEEN] = True
        file_wrapper = environ.get("wsgi.file_wrapper")
        if file_wrapper is not None and not isinstance(file_wrapper, type):
            environ["wsgi.file_wrapper"] = partial(response.wrap_file, file_wrapper)
        try:
            if self._context_hook:
                try:
                    usage.add_defaults(checked(self._context_hook(environ) or {}))
                except Exception as error:
                    hook_failed("context", error)
            return response.take(self.app(environ, watch_start), file_wrapper)
        except BaseException as error:
            if request is not None:
                request.route = request.route or self._route_of(environ, wsgi_route)
            response.fail(error, sent_anything=False)
            response.end()
            raise
        finally:
            environ.pop(SEEN, None)
            if file_wrapper is not None:
                environ["wsgi.file_wrapper"] = file_wrapper
            REQUEST.set(earlier)
            response.tops = stacks.swap(outer)


class _Response:
    """The application's iterable, with the request's context around each call into it."""

    tops: stacks.Tops
    _has_ended = False
    _wrapped_file: object = None

    def __init__(self, request: Request | None, usage: Scope) -> None:
        self._request = request
        self._usage = usage
        self._chunks: Iterator[bytes] | None = None

    def wrap_file(self, file_wrapper: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Stands in for a ``wsgi.file_wrapper`` that is a function, as in uWSGI, to recognise its result."""
        self._wrapped_file = file_wrapper(*arguments, **options)
        return self._wrapped_file

    def take(self, body: Iterable[bytes], file_wrapper: object) -> Iterable[bytes]:
        """The body to hand the server. It treats a list and its own file wrapper specially, so those stay."""
        is_file = (
            isinstance(body, file_wrapper) if isinstance(file_wrapper, type) else body is self._wrapped_file
        )
        if type(body) in (list, tuple) or (is_file and not hasattr(body, "__dict__")):
            self.end()
            return body
        self._close_body = getattr(body, "close", None)
        self._body, self._wrapped_file = () if is_file else body, None
        if is_file:
            vars(body)["close"] = self.close
            return body
        return self

    def __getattr__(self, name: str) -> Any:
        """Middleware around Django reads its response's ``status_code`` and headers."""
        if name.startswith("_"):  # A server that finds __len__ calls len().
            raise AttributeError(name)
        return getattr(self._body, name)

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        outer, chunks = stacks.swap(self.tops), self._chunks
        try:
            if self._chunks is None:
                self._chunks = iter(self._body)
            return next(self._chunks)
        except StopIteration:
            if self._request is not None:
                self._request.finish()
            raise
        except BaseException as error:
            self.fail(error, sent_anything=chunks is not None)
            raise
        finally:
            self.tops = stacks.swap(outer)

    def close(self) -> None:
        outer = stacks.swap(self.tops)
        try:
            if self._close_body is not None:
                self._close_body()
        finally:
            self._abandon()
            stacks.swap(outer)

    def fail(self, error: BaseException, sent_anything: bool) -> None:
        if self._request is not None:
            if not sent_anything:  # The server answers by itself, whatever the application had started.
                self._request.status = 0
            self._request.finish(error)

    def end(self) -> None:
        self._has_ended = True
        if self._request is not None:
            self._request.finish()
            self._request.leave()
        self._usage.close()

    def _abandon(self) -> None:
        if not self._has_ended:
            if self._request is not None and not self._request.status:
                self._request.status = CLIENT_LEFT
            self.end()

    # Test clients and careless middleware never call close().
    __del__ = _abandon
