"""Trace and count the requests of an ASGI application."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextvars import ContextVar
from inspect import isawaitable
from typing import Any

from ...context import stacks
from ...context.attribution import checked
from ...lifecycle import stopping
from ...tracing.propagation import HEADER_NAMES, extract
from .routes import asgi_route
from .serving import CLIENT_LEFT, REQUEST, SEEN, Middleware, Request, hook_failed

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_LAST_LIFESPAN_MESSAGES = (
    "lifespan.shutdown.complete",
    "lifespan.shutdown.failed",
    "lifespan.startup.failed",
)
_HEADER_NAMES = {name.encode(): name for name in HEADER_NAMES}
# The ASGI scope of the request in whose context, or in a copy of whose context, the code runs.
_SERVING: ContextVar[Message | None] = ContextVar("cortex_telemetry.serving", default=None)


class ASGIMiddleware(Middleware):
    """Give each request a server span, metrics by route and a usage scope. Flush when the server stops.

    The ``context`` and ``route`` functions are given the ASGI scope. ``context`` may be a coroutine function.
    """

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, _flushing(send))
        elif scope["type"] not in ("http", "websocket"):
            await self.app(scope, receive, send)
        elif SEEN in scope:
            await self._handle(scope, receive, send, counted=False)
        else:
            scope[SEEN] = True
            path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
            # uvicorn can start a request in a copy of the context of the connection's last one.
            outer, last = None, _SERVING.get()
            if last is not None:
                span, usage, _ = stacks.capture()
                # Once that one has ended, only a middleware around us can have a block open.
                outer = stacks.swap((span, usage.open_blocks() if usage and SEEN not in last else None, None))
            _SERVING.set(scope)
            try:
                await self._handle(scope, receive, send, counted=path not in self._excluded)
            finally:
                scope.pop(SEEN, None)
                if outer:
                    stacks.swap(outer)
                _SERVING.set(last)

    async def _handle(self, scope: Message, receive: Receive, send: Send, counted: bool) -> None:
        headers: dict[str, str] = {}
        for key, value in scope.get("headers", ()):
            if name := _HEADER_NAMES.get(key.lower()):
                text = value.decode("latin-1") if type(value) is bytes else value
                headers[name] = f"{headers[name]},{text}" if name in headers else text
        caller = extract(headers)
        usage = self._scope_for(caller)
        usage.open()
        try:
            if self._context_hook:
                try:
                    fields = self._context_hook(scope)
                    if type(fields) is not dict and isawaitable(fields):
                        fields = await fields
                    usage.add_defaults(checked(fields or {}))
                except Exception as error:
                    hook_failed("context", error)
            if counted:
                request = Request(scope.get("method"), scope.get("scheme", "http"), caller, usage)
                await self._observe(request, scope, receive, send)
            else:
                await self.app(scope, receive, send)
        finally:
            usage.close()

    async def _observe(self, request: Request, scope: Message, receive: Receive, send: Send) -> None:
        def finish(error: BaseException | None = None) -> None:
            if not request.is_finished:
                request.route = self._route_of(scope, asgi_route)
                request.finish(error)

        async def watch_receive() -> Message:
            message = await receive()
            if message["type"] == "http.disconnect" and not request.status:
                request.status = CLIENT_LEFT
            return message

        async def watch_send(message: Message) -> None:
            kind = message["type"]
            if kind == "http.response.start" and not request.status:
                request.status = int(message["status"])
            await send(message)
            # Background tasks run after the last byte, and are no part of the latency. After an error
            # page, though, the framework raises the exception that belongs on the span.
            if kind == "http.response.body" and not message.get("more_body") and request.status < 500:
                finish()

        earlier = REQUEST.get()
        REQUEST.set(request)
        try:
            await self.app(scope, watch_receive, watch_send)
        except BaseException as error:
            finish(error)
            raise
        else:
            finish()
        finally:
            REQUEST.set(earlier)
            request.leave()


def _flushing(send: Send) -> Send:
    async def flush_and_send(message: Message) -> None:
        if message["type"] in _LAST_LIFESPAN_MESSAGES:
            try:
                flushed = asyncio.get_running_loop().run_in_executor(None, stopping.stop)
            except RuntimeError:  # The loop is not asyncio's, or no thread can start.
                stopping.stop()
            else:
                await flushed
        await send(message)

    return flush_and_send
