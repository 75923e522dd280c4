"""Say whom the work is for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..redaction.copying import Copier
from .scopes import ATTRIBUTION_FIELDS, Scope, merge
from .stacks import capture

_FIELDS = frozenset(ATTRIBUTION_FIELDS)
_MAX_LENGTH = 1024
# From configure(usage_context=...). Replaced and never changed.
_defaults: dict[str, Any] = {}


def usage_context(**fields: Any) -> Scope:
    """A ``with`` block whose model calls and spans carry these fields. Inner blocks win.

    The fields are ``tenant_id``, ``user_id``, ``request_id``, ``run_id``, ``parent_run_id``,
    ``feature``, and ``attributes`` for a mapping of your own. None leaves a field as it was.
    """
    return Scope(checked(fields))


def set_usage_context(**fields: Any) -> None:
    """Set fields for the calling task or thread and all it starts, until its ``usage_context`` block ends.

    Other tasks in that block see a value only where they have none, and only while no two values differ.
    """
    scope = capture()[1]
    if scope is None or scope.is_only_turns():
        raise RuntimeError(
            "set_usage_context() needs an open scope, or this request's tenant would linger for the next. "
            "Call it inside `with ct.usage_context():`, or add the ASGI or WSGI middleware."
        )
    scope.add_late(checked(fields))


def checked(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of ``fields`` as plain data. An unknown field is a mistake in code, and raises."""
    copied: dict[str, Any] = {}
    for name, value in fields.items():
        if name in _FIELDS:
            if type(value) is str and len(value) <= _MAX_LENGTH:
                copied[name] = value
            elif value is not None:
                copied[name] = Copier(_MAX_LENGTH).copy(value)
        elif name != "attributes":
            raise TypeError(
                f"Unknown usage context field {name!r}. Use one of {', '.join(ATTRIBUTION_FIELDS)}, "
                f"or pass attributes={{{name!r}: ...}}."
            )
        elif isinstance(value, Mapping):
            attributes = Copier(_MAX_LENGTH).copy(value)
            if attributes and isinstance(attributes, dict):
                copied[name] = attributes
        elif value is not None:
            raise TypeError(
                f"attributes must be a mapping, such as {{'plan': 'pro'}}, not {type(value).__name__}."
            )
    return copied


def set_defaults(fields: dict[str, Any]) -> None:
    global _defaults
    _defaults = fields


def resolve(
    client: Mapping[str, Any] | None, scope: Scope | None, call: Mapping[str, Any] | None
) -> dict[str, Any]:
    """A call's attribution: the defaults, then the client's, the scopes' and the call's own.

    Do not change the result.
    """
    fields = _defaults
    if client:
        fields = merge(fields, client)
    if scope is not None:
        fields = merge(fields, scope.fields) if fields else scope.fields
    return merge(fields, call) if call else fields


def filled(fields: dict[str, Any], scope: Scope | None) -> dict[str, Any]:
    """``fields``, as fixed when a call opened in ``scope``, with their blanks filled from later values."""
    return merge(scope.fields, fields) if scope is not None and scope.late else fields
