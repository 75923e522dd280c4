"""The context variables: the current span, the attribution scope and the agent's frame.

Each variable holds the innermost node of a stack. A node enters with ``node._token = stack.set(node)``
and leaves with ``leave``. An asyncio task inherits the stacks as they were when it was created.
A thread-pool job does not: wrap it in ``bind``.
"""

from __future__ import annotations

import sys
from contextvars import ContextVar, Token

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Tops = tuple[Any, Any, Any]

SPAN: ContextVar[Any] = ContextVar("cortex_telemetry.span", default=None)
SCOPE: ContextVar[Any] = ContextVar("cortex_telemetry.scope", default=None)
FRAME: ContextVar[Any] = ContextVar("cortex_telemetry.frame", default=None)
# True while a backend works. Instrumented HTTP clients then make no spans, or exporting would never end.
# Spans of our own API still count: the garbage collector runs the application's finalizers on any thread.
EXPORTING: ContextVar[bool] = ContextVar("cortex_telemetry.exporting", default=False)

_MISSING = Token.MISSING
_guards_threads = False


def leave(stack: ContextVar[Any], node: Any) -> None:
    """Pop ``node``, and whatever an abandoned generator left above it.

    A context that does not hold the node is left alone: the garbage collector closes generators
    in the middle of unrelated work.
    """
    if stack.get() is not node and node not in nodes(stack):
        return
    token = node._token
    if token is None:  # It has already left the context that opened it, and this is a copy.
        return
    below = token.old_value
    try:
        if below is None or below is _MISSING:
            # Resetting to "unset" can leave a dangling cache on CPython 3.11; see interpreter_fixes.
            stack.set(None)
        else:
            stack.reset(token)
    except (ValueError, RuntimeError):  # A generator opened the node in another task.
        stack.set(below)
    else:
        # Without this, a task that respawns itself would keep all its ancestors alive.
        node._token = None


def nodes(stack: ContextVar[Any]) -> list[Any]:
    """The nodes of a stack, innermost first."""
    found, node = [], stack.get()
    while node is not None and node is not _MISSING:
        found.append(node)
        token = node._token
        node = token and token.old_value
    return found


def capture() -> Tops:
    """The tops of the three stacks, for ``swap``."""
    return SPAN.get(), SCOPE.get(), FRAME.get()


def swap(tops: Tops) -> Tops:
    """Make ``tops`` current and return what was. The application's own variables are untouched."""
    span, scope, frame = previous = SPAN.get(), SCOPE.get(), FRAME.get()
    if tops[0] is not span:
        SPAN.set(tops[0])
    if tops[1] is not scope:
        SCOPE.set(tops[1])
    if tops[2] is not frame:
        FRAME.set(tops[2])
    return previous


def keep_out_of_new_threads() -> None:
    """Have a new thread start with empty stacks, on every interpreter. Safe to repeat.

    Free-threaded Python gives it a copy of its starter's. A pool's thread would keep those for life, and
    bill every later job to the tenant of the first.
    """
    global _guards_threads
    if _guards_threads or not getattr(sys.flags, "thread_inherit_context", False):
        return
    _guards_threads = True
    from functools import wraps
    from threading import Thread

    start_thread = Thread.start

    @wraps(start_thread)
    def start(thread: Thread) -> None:
        own = swap((None, None, None))
        try:
            start_thread(thread)
        finally:
            swap(own)

    Thread.start = start  # type: ignore[method-assign, assignment]
