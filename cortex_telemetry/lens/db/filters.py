"""Turn what the user asks for into SQL conditions. Users' text only ever travels as a parameter."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .conditions import ALWAYS, LEDGER_FIELDS, Sql, attribute_key, checked_text, joined
from .rows import as_text, to_json

__all__ = ["ALWAYS", "LEDGER_FIELDS", "Sql", "checked_text", "joined"]

# How the JSON of a value that is no string starts.
_NOT_TEXT = re.compile(r"[-0-9[{]|true|false")


def ledger_value(field: str) -> Sql:
    """The value of a field or an attribute in a row of ``usage``."""
    return Sql(field) if field in LEDGER_FIELDS else _attribute(attribute_key(field))


def calls_where(where: Mapping[str, Any]) -> Sql:
    """A condition on ``usage``. None matches the calls that lack the field."""
    return joined("AND", [_call_has(field, as_text(value)) for field, value in where.items()])


def traces_where(where: Mapping[str, Any]) -> Sql:
    """A condition on ``traces``: each value is on one of its spans, or on one of its calls."""
    return joined("AND", [_trace_has(field, as_text(value)) for field, value in where.items()])


def traces_named(fragment: str) -> Sql:
    return _any("spans", _contains("name", fragment))


def traces_mentioning(fragment: str) -> Sql:
    escaped = to_json(fragment)[1:-1]
    in_span = [_contains("name", fragment), _contains("attributes", escaped), _contains("details", escaped)]
    starts_id = Sql("instr(trace_id, ?) = 1", (fragment.lower(),))
    return joined("OR", [starts_id, _any("spans", joined("OR", in_span))])


def _call_has(field: str, value: str | None) -> Sql:
    expression = ledger_value(field)
    return Sql(f"{expression.text} IS ?", (*expression.parameters, value and checked_text(value)))


def calls_bearing(field: str, value: str | None) -> Sql:
    """A condition on ``usage``: the calls that give their trace this value, or with None any value."""
    if value is None:
        return _is_set(ledger_value(field))
    fields = [field, "requested_model"] if field == "model" else [field]
    return joined("OR", [_call_has(each, value) for each in fields])


def _trace_has(field: str, value: str | None) -> Sql:
    key = attribute_key(field)
    on_span = _is_set(_attribute(key)) if value is None else _span_has(key, value)
    found = joined("OR", [_any("spans", on_span), _any("usage", calls_bearing(field, value))])
    return Sql(f"NOT ({found.text})", found.parameters) if value is None else found


def _span_has(key: str, value: str) -> Sql:
    """A test for the key and value as JSON spells them spares nearly every row the call into Python."""
    spellings = [to_json(value), value] if _NOT_TEXT.match(value) else [to_json(value)]
    written = joined("OR", [Sql("instr(attributes, ?)", (f"{to_json(key)}:{each}",)) for each in spellings])
    return joined("AND", [written, Sql("attribute(attributes, ?) = ?", (key, value))])


def _attribute(key: str) -> Sql:
    return Sql("attribute(attributes, ?)", (key,))


def _is_set(value: Sql) -> Sql:
    return Sql(f"{value.text} IS NOT NULL", value.parameters)


def _any(table: str, condition: Sql) -> Sql:
    belongs = "spans.trace = traces.id" if table == "spans" else "usage.trace_id = traces.trace_id"
    return Sql(f"EXISTS (SELECT 1 FROM {table} WHERE {belongs} AND ({condition.text}))", condition.parameters)


def _contains(column: str, fragment: str) -> Sql:
    """Ignoring the case of ASCII letters."""
    return Sql(f"instr(lower({column}), lower(?))", (checked_text(fragment),))
