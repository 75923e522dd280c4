"""The context variables: the current span, the attribution scope and the agent's frame.

Each variable holds the innermost node of a stack. A node enters with ``push`` and leaves with ``leave``.

A generator has no context of its own, and Python does not announce a ``yield``. So a generator that
opens a block gets a ``Hold``, which keeps its stacks, and ``settle`` later makes the swaps that its yields
and resumptions called for. Code that reads a variable directly begins with ``if unsettled: settle()``.
"""

from __future__ import annotations

import _thread
import sys
from _weakref import ref
from contextvars import ContextVar, Token

from .. import hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any


Tops = tuple["Any", "Any", "Any"]
SPAN: ContextVar[Any] = ContextVar("cortex_telemetry.span", default=None)
SCOPE: ContextVar[Any] = ContextVar("cortex_telemetry.scope", default=None)
FRAME: ContextVar[Any] = ContextVar("cortex_telemetry.frame", default=None)
LOAN: ContextVar[Loan | None] = ContextVar("cortex_telemetry.loan", default=None)
# The stamp of the last Handoff that this context has been through.
HANDED_OFF: ContextVar[object] = ContextVar("cortex_telemetry.handed_off", default=None)
# True while a backend works. Instrumented HTTP clients then make no spans, or exporting would never end.
# Spans of our own API still count: the garbage collector runs the application's finalizers on any thread.
EXPORTING: ContextVar[bool] = ContextVar("cortex_telemetry.exporting", default=False)
EMPTY: Tops = None, None, None

# The generators that have a block open, by their frames.
holds: dict[FrameType, Hold] = {}
# Every Hold still in memory. One outlives its block while any context has a loan from it.
unsettled: set[ref[Hold]] = set()
# By thread id, the pool jobs that were submitted while ``unsettled`` was not empty.
jobs: dict[int, Handoff] = {}
hooks.on_fork(child=jobs.clear)

_ASYNC = 0x80 | 0x200  # inspect.CO_COROUTINE and CO_ASYNC_GENERATOR
_MISSING = Token.MISSING
# Bound once: Python would build a bound method for each call on an imported name.
_span, _scope, _frame = SPAN.get, SCOPE.get, FRAME.get


def push(stack: ContextVar[Any], node: Any) -> None:
    if unsettled:
        settle()
        node._token = stack.set(node)
        _save()
    else:
        node._token = stack.set(node)


def leave(stack: ContextVar[Any], node: Any) -> None:
    """Pop ``node``, and whatever an abandoned generator left above it.

    A context that does not hold the node is left alone: the garbage collector closes generators
    in the middle of unrelated work.
    """
    if unsettled:
        settle()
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
    if unsettled:
        _save()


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
    if unsettled:
        settle()
    return _span(), _scope(), _frame()


def swap(tops: Tops) -> Tops:
    """Make ``tops`` current and return the earlier tops. The application's variables are untouched."""
    if unsettled:
        settle()
        previous = _install(tops)
        _save()
        return previous
    return _install(tops)


def begin(tops: Tops) -> None:
    """Start a new task's or thread's context with ``tops``, whichever generator it was copied from."""
    LOAN.set(None)
    _install(tops)


def _install(tops: Tops) -> Tops:
    span, scope, frame = previous = _span(), _scope(), _frame()
    if tops[0] is not span:
        SPAN.set(tops[0])
    if tops[1] is not scope:
        SCOPE.set(tops[1])
    if tops[2] is not frame:
        FRAME.set(tops[2])
    return previous


class Hold:
    """The stacks of one generator, from when its outermost block opens until that block closes."""

    __slots__ = ("__weakref__", "blocks", "frame", "loan", "tops")

    def __init__(self, frame: FrameType) -> None:
        self.tops = capture()
        self.frame: Any = frame
        self.blocks = 0
        # The latest loan. A context with an earlier one has an outdated copy of ``tops``.
        self.loan: Loan | None = None
        unsettled.add(ref(self, unsettled.discard))
        holds[frame] = self

    def release(self) -> None:
        """Call this as a block of the generator closes."""
        self.blocks -= 1
        if not self.blocks:
            del holds[self.frame]
            self.frame = self.loan = None
            self.tops = EMPTY
            settle()


class Loan:
    """Says that a context has a generator's stacks in place of its own, or else had them last."""

    __slots__ = ("displaced", "hold", "lender", "runner")

    def __init__(self, hold: Hold, displaced: Tops | None, runner: int) -> None:
        self.lender = ref(hold)
        # Both are None once the context has its own stacks back, so that the Hold can go.
        self.hold, self.displaced = hold if displaced else None, displaced
        self.runner = runner


class Handoff:
    """Who is starting a task or a job: a generator, or code outside any.

    A generator and its consumer share one context, so a copy of it does not show which of them made it.
    """

    __slots__ = ("hold", "own", "stamp", "tops")

    def __init__(self) -> None:
        self.tops, loan, self.stamp = capture(), LOAN.get(), object()
        self.hold, self.own = loan and loan.hold, (loan and loan.displaced) or self.tops

    def adopt(self) -> None:
        """If the current context is a copy of the starter's, give it the starter's stacks."""
        HANDED_OFF.set(self.stamp)
        loan, here = LOAN.get(), (_span(), _scope(), _frame())
        if (loan and loan.hold) is self.hold:
            begin(here)
        elif ((loan and loan.displaced) or here) == self.own:
            begin(self.tops)


def settle() -> None:
    """Give this context the stacks of the generator that is running, or else its own stacks back."""
    if jobs and (handoff := jobs.get(thread_id())) and HANDED_OFF.get() is not handoff.stamp:
        handoff.adopt()
    running, loan = _running_generator() if holds else None, LOAN.get()
    if loan is None:
        if running is None:
            return
    elif running is not None and running.loan is loan:
        return
    own, runner, lender = (_span(), _scope(), _frame()), _runner(), loan.lender() if loan else None
    if loan is not None and lender is not None:
        if loan.runner == runner:
            if running is None and loan.hold is None:
                return
            _save()
        lent, own = own if loan.hold else lender.tops, loan.displaced or own
        if loan.runner != runner and lender is not running and (loan.hold or lender.frame):
            # Another task or thread has a copy of the borrower's context, by a way that ``handoffs`` does
            # not watch. Either the generator or its consumer may have started it.
            own, lender = (own[0], lent[1] and lent[1].agreed_with(own[1]), own[2]), None
    if running is not None:
        _install(running.tops)
        running.loan = Loan(running, own, runner)
        LOAN.set(running.loan)
    else:
        _install(own)
        LOAN.set(Loan(lender, None, runner) if lender is not None and lender.frame else None)


def _save() -> None:
    """Keep the generator's stacks in its Hold. Its next step may run in another context."""
    loan = LOAN.get()
    if loan is not None and loan.hold is not None and loan.hold.loan is loan:
        loan.hold.tops = _span(), _scope(), _frame()


def _running_generator() -> Hold | None:
    """The innermost held generator on the call stack of this task."""
    innermost: Any = sys._getframe(2)
    frame = innermost
    while frame not in holds:
        frame = frame.f_back
        if frame is None:
            return None
    while innermost is not frame:
        callee, innermost = innermost.f_code, innermost.f_back
        caller = innermost.f_code
        # A task's first frame: the generator beyond it only runs the event loop.
        if callee.co_flags & _ASYNC and not caller.co_flags & _ASYNC and caller.co_name != "__await__":
            return None
    return holds.get(frame)


def _runner() -> int:
    """A number for the current task, or else the current thread."""
    asyncio, trio = sys.modules.get("asyncio"), sys.modules.get("trio")
    try:
        if asyncio is not None and asyncio._get_running_loop():
            return id(asyncio.current_task())
        if trio is not None:
            return id(trio.lowlevel.current_task())
    except (AttributeError, RuntimeError):  # The library is still loading, or trio is not running.
        pass
    return thread_id()


def thread_id() -> int:
    return _thread.get_ident()  # Looked up each time, because gevent replaces it.
