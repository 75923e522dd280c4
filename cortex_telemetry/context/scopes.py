"""Attribution: whom the work is for, as a stack of scopes that can still learn more once they are open."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import Token
from typing import Any
from weakref import ref

from .. import health
from .stacks import SCOPE, leave, nodes

ATTRIBUTION_FIELDS = ("tenant_id", "user_id", "request_id", "run_id", "parent_run_id", "feature")
_MAX_EARLIER = 8
_NOT_CURRENT = (
    "A block that sets attribution was not current when it ended, so calls may be billed to another tenant "
    "or to none. If it holds a yield, decorate that generator with @ct.traced. In a dependency of a web "
    "framework, call ct.set_usage_context()."
)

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
        outer = self._outer = _current()
        if outer is None:
            self.fields = self._own
        else:
            siblings = outer._inner
            if siblings is not None:
                siblings.add(self)
            self.fields = merge(outer.fields, self._own) if self._own else outer.fields
        self._token = _make_current(self)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        top = _current()
        if top is not self and kind is None and self._own and getattr(top, "shared", None) is not self:
            health.drop("attribution", "generator", detail=_NOT_CURRENT)
        self.close()

    def close(self) -> None:
        """Leave, for a caller that has no ``with`` block."""
        siblings = self._outer and self._outer._inner
        if siblings:
            siblings.discard(self)
        self._outer = self._inner = None
        leave(SCOPE, self)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def add(self, fields: Mapping[str, Any]) -> None:
        """Add to this scope, and to those inside it that do not set the same fields."""
        self._set = merge(self._set, fields)
        self.fields = merge(self.fields, fields)
        pending = [self]
        while pending:
            outer = pending.pop()
            for scope in (outer._inner or set()).copy():
                scope.fields = merge((scope._outer or outer).fields, scope._set)
                pending.append(scope)


class Claim(Scope):
    """What one context added late to a scope, which the other contexts that share it must not overrule.

    It lies on the stack above that scope, and goes with it. Only a context copied from this one can reach it.
    """

    __slots__ = ("__weakref__", "_merged", "earlier", "shared")

    def __init__(self, current: Scope, fields: dict[str, Any]) -> None:
        inherited = current if type(current) is Claim else None
        self.shared: Scope = inherited.shared if inherited else current
        # The claims of the contexts that this one was copied from. A task that respawns itself has many.
        self.earlier: list[ref[Claim]] = (
            [*inherited.earlier[-_MAX_EARLIER:], ref(inherited)] if inherited else []
        )
        self._set = merge(inherited._set, fields) if inherited else fields
        self._merged: tuple[Any, dict[str, Any]] = None, {}
        _make_current(self.shared)
        self._token = _make_current(self)

    @property
    def fields(self) -> dict[str, Any]:  # type: ignore[override]
        (source, merged), latest = self._merged, self.shared.fields
        if source is not latest:
            _, merged = self._merged = latest, merge(latest, self._set)
        return merged

    @property
    def _inner(self) -> set[Scope] | None:  # type: ignore[override]
        return self.shared._inner

    @property
    def is_open(self) -> bool:
        return self.shared.is_open

    def add(self, fields: Mapping[str, Any]) -> None:
        self.revise(fields)
        self.shared.add(fields)

    def revise(self, fields: Mapping[str, Any]) -> None:
        for claim in filter(None, [self, *(each() for each in self.earlier)]):
            claim._set, claim._merged = merge(claim._set, fields), (None, {})

    def was_made_here(self) -> bool:
        """Call it on the current scope. A token resets only in the context that it came from."""
        try:
            SCOPE.reset(self._token)  # type: ignore[arg-type]
        except (ValueError, RuntimeError):
            return False
        self._token = _make_current(self)
        return True


def add_late(scope: Scope, fields: dict[str, Any]) -> None:
    """Add to the current scope, and hold on to those fields in this context."""
    scope.add(fields)
    if type(scope) is not Claim or not scope.was_made_here():
        Claim(scope, fields)


def add_over_claims(scope: Scope, fields: dict[str, Any]) -> None:
    """Add to ``scope`` alone, whatever this context has claimed in it."""
    for node in nodes(SCOPE):
        if type(node) is Claim and node.shared is scope:
            node.revise(fields)
    Scope.add(scope, fields)
