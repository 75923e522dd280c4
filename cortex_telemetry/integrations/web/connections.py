"""Keep a request's tenant from the next request on its connection.

After a large upload or a pipelined request, uvicorn starts the next one in a copy of the last one's context.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from ...context.scopes import Scope
from ...context.stacks import Tops, begin, capture
from ..patching import patch

_Run = Callable[[Any, Any], Awaitable[None]]
_BEFORE_ANY_REQUEST: ContextVar[Tops | None] = ContextVar("cortex_telemetry.connection", default=None)


def install(protocol: ModuleType) -> None:
    patch("uvicorn", protocol.RequestResponseCycle, "run_asgi", _afresh)


def _afresh(original: _Run) -> _Run:
    async def run_asgi(cycle: Any, app: Any) -> None:
        span, scope, frame = tops = _BEFORE_ANY_REQUEST.get() or capture()
        _BEFORE_ANY_REQUEST.set(tops)
        # With a copy of the server's scope, a value that this request sets fills no other request's blank.
        begin((span, scope and Scope(scope.fields), frame))
        await original(cycle, app)

    return run_asgi
