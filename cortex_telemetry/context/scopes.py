"""Attribution: whom the work is for, as a stack of scopes that can still learn more once they are open.

A scope's fields have three ranks. *Firm* values come from ``with`` blocks and from the current task's own
``set_usage_context``. *Offers* are values that any task set late in the scope, and only fill blanks.
*Defaults* come from a middleware, and give way to both.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import Token
from typing import Any

from .. import health
from .generators import hold
from .stacks import SCOPE, Hold, leave, push, settle, unsettled

ATTRIBUTION_FIELDS = ("tenant_id", "user_id", "request_id", "run_id", "parent_run_id", "feature")
# A scope this deep takes a snapshot of those around it, or a task that respawns itself would keep them all.
_MAX_DEPTH = 32
_DISPUTED = object()
_CLOSED: Any = False
_NOT_CURRENT = (
    "A block that sets attribution was not current when it ended, so calls may be billed to another tenant "
    "or to none. In a dependency of a web framework, call ct.set_usage_context()."
)
_UNDECIDED = (
    "Either a generator or its consumer started a task or thread, and Python does not show which. Its calls "
    "lack the fields in which the two differ. Decorate that generator with @ct.traced."
)

# Attribution with one entry for each field, and one under ("attributes", name) for each attribute.
Entries = dict[Any, Any]
# Bound once: Python would build a bound method for each call on an imported name.
_current, _make_current = SCOPE.get, SCOPE.set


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


def _entries(fields: Mapping[str, Any]) -> Entries:
    entries: Entries = {**fields}
    if "attributes" in entries:
        entries.update({("attributes", name): value for name, value in entries.pop("attributes").items()})
    return entries


def _fields(entries: Entries) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in entries.items():
        if type(key) is tuple:
            fields.setdefault("attributes", {})[key[1]] = value
        else:
            fields[key] = value
    return fields


class Scope:
    """A ``with`` block of attribution. Copies of the context share it, so they see later additions."""

    __slots__ = (
        "_cache",
        "_depth",
        "_hold",
        "_offers",
        "_outer",
        "_own",
        "_reuse",
        "_token",
        "first",
        "late",
    )

    def __init__(self, own: dict[str, Any]) -> None:
        # ``first`` is the fields as the scope opened. No mapping here is ever changed, so spans share them.
        self._own = self.first = own
        # Shared by nested scopes. Empty until one of them learns a value late, then a new stamp each time.
        self.late: list[object] = []
        self._offers: Entries = {}
        self._outer: Scope | None = None
        self._depth = 0  # until it opens
        self._cache: tuple[object, dict[str, Any]] | None = None
        self._token: Token[Any] | None = None
        self._hold: Hold | None = None  # _CLOSED after the block
        self._reuse: Scope | None = None  # stands in for a later use of this object

    @property
    def fields(self) -> dict[str, Any]:
        """The attribution as it stands now. Do not change it."""
        if not self.late:
            return self.first
        stamp, cache = self.late[0], self._cache
        if cache is None or cache[0] is not stamp:
            cache = self._cache = stamp, self._resolve()
        return cache[1]

    def __enter__(self) -> None:
        if not self._depth:
            self._hold = hold()
            self.open()
        elif (self._reuse or self)._hold is not _CLOSED:
            raise RuntimeError("This usage_context is already open. Call ct.usage_context(...) once per use.")
        else:  # Tasks of the earlier use may still be running under this object.
            self._reuse = Scope(self._own)
            self._reuse.__enter__()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if unsettled:
            settle()
        scope, top = self._reuse or self, _current()
        if top is not scope and kind is None and self._own and not (top and top._shared() is scope):
            health.drop("attribution", "generator", detail=_NOT_CURRENT)
        leave(SCOPE, scope)
        held, scope._hold = scope._hold, _CLOSED
        if held:
            held.release()

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def open(self) -> None:
        """Enter, for a caller that has no ``with`` block."""
        if unsettled:
            settle()
        outer = _current()
        if outer is None:
            self._depth = 1
        else:
            if outer._depth >= _MAX_DEPTH and type(self) is not _Claim:
                outer = Scope(outer.fields)
            self._outer, self._depth, self.late = outer, outer._depth + 1, outer.late
            self.first = merge(outer.first, self._own) if self._own else outer.first
        if unsettled:
            push(SCOPE, self)
        else:
            self._token = _make_current(self)

    def close(self) -> None:
        leave(SCOPE, self)

    def set(self, fields: Mapping[str, Any]) -> None:
        """Change this scope's own fields for every task in it. The calling task's late values give way."""
        self._own = merge(self._own, fields)
        self.late[:] = [object()]
        if unsettled:
            settle()
        top = _current()
        if type(top) is _Claim and top._outer is self:
            changed = _entries(fields)
            claimed = {key: value for key, value in _entries(top._own).items() if key not in changed}
            _Claim.make(_fields(claimed), replacing=True)

    def add_late(self, fields: dict[str, Any]) -> None:
        """Set ``fields`` for the calling task, whose current scope this is, and offer them to others."""
        scope, entries = self._shared(), _entries(fields)
        while True:
            for key, value in entries.items():
                if scope._offers.setdefault(key, value) != value:
                    scope._offers[key] = _DISPUTED
            if type(scope) is not TurnScope or scope._outer is None:
                break
            scope = scope._outer._shared()
        self.late[:] = [object()]
        _Claim.make(fields)

    def is_only_turns(self) -> bool:
        """Whether no ``usage_context`` or request lies here or further out, for a late value to end with."""
        return False

    def agreed_with(self, other: Scope | None) -> Scope | None:
        """A scope for work that is either this scope's or the other's. A doubt is counted."""
        ours, theirs = _entries(self.fields), _entries(other.fields if other else {})
        if ours == theirs:
            return other
        health.drop("attribution", "undecided", detail=_UNDECIDED)
        return Scope(_fields({key: value for key, value in ours.items() if theirs.get(key) == value}))

    def open_blocks(self) -> Scope:
        """A scope with only the fields of the innermost ``with`` blocks that have yet to end."""
        block = self._shared()
        if type(block) is not Scope or not block._token or block._hold is _CLOSED:
            return Scope({})
        return Scope(merge(self._outer.open_blocks().first, self._own) if self._outer else self._own)

    def _shared(self) -> Scope:
        """The scope of the ``with`` block, beneath any claim."""
        return self

    def _resolve(self) -> dict[str, Any]:
        firm: Entries = {}
        offered: Entries = {}
        defaults: Entries = {}
        scope: Scope | None = self
        while scope is not None:  # Outward, so a value already found wins.
            if scope._offers:
                for key, value in scope._offers.copy().items():
                    if value is not _DISPUTED and offered.setdefault(key, value) != value:
                        offered[key] = _DISPUTED
            if type(scope) is RequestScope:
                defaults = _entries(merge(scope._outer.fields, scope._own) if scope._outer else scope._own)
                break
            if scope._own:
                firm = {**_entries(scope._own), **firm}
            scope = scope._outer
        undisputed = {key: value for key, value in offered.items() if value is not _DISPUTED}
        return _fields({**defaults, **undisputed, **firm})


class RequestScope(Scope):
    """A request's or a queued task's scope. Its fields are defaults, which any late value overrides."""

    __slots__ = ()

    def add_defaults(self, fields: Mapping[str, Any]) -> None:
        """Call this before the application runs: scopes that are already open inside may not see them."""
        self._own, self.first, self._cache = merge(self._own, fields), merge(self.first, fields), None


class TurnScope(Scope):
    """The scope of a turn that names no attribution. ``set_usage_context`` inside it outlasts the turn."""

    __slots__ = ()

    def __init__(self) -> None:
        Scope.__init__(self, {})

    def is_only_turns(self) -> bool:
        return self._outer is None or self._outer.is_only_turns()

    def close(self) -> None:
        if unsettled:
            settle()
        top = _current()
        leave(SCOPE, self)
        if type(top) is _Claim and top._outer is self and _current() is not None:
            _Claim.make(top._own)


class _Claim(Scope):
    """The values that one task set late in a scope. It lies above that scope in the stack, and goes with it.

    Only a context that is later copied from the task's own can reach it.
    """

    __slots__ = ()

    @staticmethod
    def make(fields: dict[str, Any], replacing: bool = False) -> None:
        top = _current()
        if type(top) is _Claim:
            _make_current(top._outer)
            fields = fields if replacing else merge(top._own, fields)
        _Claim(fields).open()

    def _shared(self) -> Scope:
        return self._outer  # type: ignore[return-value]
