"""The context variables: the current span, the attribution scope and the agent's frame.

Each variable holds the innermost node of a stack. A node enters with ``node._token = stack.set(node)``
and leaves with ``leave``. An asyncio task inherits the stacks as they were when it was created.
A thread-pool job does not: wrap it in ``bind``.
"""

from __future__ import annotations

from contextvars import ContextVar, Token

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

    Tops = tuple[Any, Any, Any]

SPAN: ContextVar[Any] = ContextVar("cortex_telemetry.span", default=None)
SCOPE: ContextVar[Scope | None] = ContextVar("cortex_telemetry.scope", default=None)
FRAME: ContextVar[Any] = ContextVar("cortex_telemetry.frame", default=None)
# True while a backend works. Instrumented HTTP clients then make no spans, or exporting would never end.
# Spans of our own API still count: the garbage collector runs the application's finalizers on any thread.
EXPORTING: ContextVar[bool] = ContextVar("cortex_telemetry.exporting", default=False)

_MISSING = Token.MISSING

ATTRIBUTION_FIELDS = ("tenant_id", "user_id", "request_id", "run_id", "parent_run_id", "feature")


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
            # Resetting to "unset" can leave a dangling cache on CPython 3.11; see gc_guard.
            stack.set(None)
        else:
            stack.reset(token)
    except (ValueError, RuntimeError):  # A generator opened the node in another task.
        stack.set(below)
    else:
        # Without this, a task that respawns itself would keep all its ancestors alive.
        node._token = None


def _below(node: Any) -> Any:
    token = node._token
    return None if token is None or token.old_value is _MISSING else token.old_value


def nodes(stack: ContextVar[Any]) -> Iterator[Any]:
    """The nodes of a stack, innermost first."""
    node = stack.get()
    while node is not None:
        yield node
        node = _below(node)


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


def merge(outer: Mapping[str, Any], inner: Mapping[str, Any]) -> dict[str, Any]:
    """Attribution in which inner fields win, and ``attributes`` merge one level deep."""
    merged = {**outer, **inner}
    if "attributes" in outer and "attributes" in inner:
        merged["attributes"] = {**outer["attributes"], **inner["attributes"]}
    return merged


def flattened(attribution: Mapping[str, Any]) -> Mapping[str, Any]:
    """Attribution as span attributes: its fields beside its own attributes."""
    if "attributes" not in attribution:
        return attribution
    fields = dict(attribution)
    return {**fields.pop("attributes"), **fields}


class Scope:
    """A ``with`` block of attribution. Copies of the context share it, so they see later additions."""

    __slots__ = ("_inner", "_outer", "_own", "_set", "_token", "fields")

    def __init__(self, own: dict[str, Any]) -> None:
        self._own = own
        # Its own fields and the late additions of this use.
        self._set = own
        # What the enclosing scopes and this one say. Replaced and never changed, so spans can share it.
        self.fields = own
        self._outer: Scope | None = None
        # The open scopes directly inside, which a late addition must reach. None unless this one is open.
        self._inner: set[Scope] | None = None
        self._token: Token[Scope | None] | None = None

    @property
    def is_open(self) -> bool:
        return self._inner is not None

    def __enter__(self) -> None:
        if self._inner is not None:
            raise RuntimeError("This usage_context is already open. Call ct.usage_context(...) once per use.")
        self._inner = set()
        self._set = self._own
        outer = self._outer = SCOPE.get()
        if outer is None:
            self.fields = self._own
        else:
            siblings = outer._inner
            if siblings is not None:
                siblings.add(self)
            self.fields = merge(outer.fields, self._own) if self._own else outer.fields
        self._token = SCOPE.set(self)

    def __exit__(self, *_: object) -> None:
        siblings = self._outer and self._outer._inner
        if siblings:
            siblings.discard(self)
        self._outer = self._inner = None
        leave(SCOPE, self)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def add(self, fields: Mapping[str, Any]) -> None:
        """Add to this scope, and to those inside it that do not set the same fields."""
        self._set = merge(self._set, fields)
        self.fields = merge(self.fields, fields)
        pending = [self]
        while pending:
            outer = pending.pop()
            for scope in (outer._inner or set()).copy():
                scope.fields = merge(outer.fields, scope._set)
                pending.append(scope)
