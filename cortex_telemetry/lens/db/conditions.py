"""Filters, and the conditions that they put on the ledger, in SQL that SQLite and PostgreSQL share.

Users' text only ever travels as a parameter.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from itertools import islice
from typing import Any, NamedTuple, Protocol, Union

from ...config.settings import did_you_mean
from ...context.scopes import ATTRIBUTION_FIELDS
from ...redaction.identifiers import stored_forms
from ..errors import QueryError
from ..times import EARLIEST_NS, LATEST_NS
from .rows import TARIFF_FIELDS, as_text, number

LEDGER_FIELDS = (*ATTRIBUTION_FIELDS, *TARIFF_FIELDS, "session_id", "trace_id")
RESOURCE, SCORE = "resource.", "score."
_ATTRIBUTE_PREFIXES = ("attributes.", "attribute.", "attr.")
_FILTER = re.compile(r"(.+?)(<>|!=|<=|>=|=|<|>)(.*)", re.DOTALL)
# By column of a report, the count of a call that it adds up.
COUNT_FIELDS = {
    "tokens_in": "input",
    "tokens_out": "output",
    **{f"tokens_{count}": count for count in ("cache_read", "cache_write", "reasoning")},
}
_MOST_VERSION_PARTS = 6
_LATEST_SCORE = (
    "(SELECT {} FROM scores WHERE scores.trace_id = usage.trace_id AND name = ? "
    "ORDER BY scores.time_ns DESC, scores.id DESC LIMIT 1)"
)


class Database(Protocol):
    """A connection to SQLite or PostgreSQL. Read one query's rows to the end before starting the next."""

    def execute(self, query: str, parameters: Sequence[Any] = ..., /) -> Iterable[Any]: ...


class Sql(NamedTuple):
    text: str
    parameters: tuple[Any, ...] = ()


class Filter(NamedTuple):
    field: str
    operator: str  # =, !=, <, <=, > or >=
    value: str | None  # None stands for no value, as in a report's "(none)"


Where = Union[Mapping[str, Any], Iterable[Union[Filter, str]], str, None]

ALWAYS = Sql("1 = 1")


def joined(operator: str, parts: Sequence[Sql]) -> Sql:
    text = f" {operator} ".join(f"({part.text})" for part in parts or [ALWAYS])
    return Sql(text, tuple(parameter for part in parts for parameter in part.parameters))


def marks(values: Sized) -> str:
    return ",".join("?" * len(values))


def within(column: str, period: tuple[int, int]) -> Sql:
    if period == (EARLIEST_NS, LATEST_NS):
        return ALWAYS
    return Sql(f"{column} >= ? AND {column} < ?", period)


def checked_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise QueryError(f"{text!a} is not valid text. Check the terminal's encoding.") from None
    return text


def parse(text: str) -> Filter:
    parts = _FILTER.fullmatch(text)
    if not parts or not parts[1].strip():
        raise QueryError(
            f"A filter is KEY=VALUE, or has != < <= > or >=, such as tenant_id=acme, not {text!r}."
        )
    field, operator, value = parts.groups()
    operator = operator.replace("<>", "!=")
    return Filter(field.strip(), operator, value.strip() if field[-1].isspace() else value)


def filters_of(where: Where) -> list[Filter]:
    """``where`` maps fields to values, or lists filters such as ``"plan!=free"``."""
    if isinstance(where, Mapping):
        return [Filter(field, "=", as_text(value)) for field, value in where.items()]
    given = [where] if isinstance(where, str) else where or ()
    return [parse(each) if isinstance(each, str) else each for each in given]


def filters_by_keyword(fields: Mapping[str, Any], options: Iterable[str] = ()) -> list[Filter]:
    """The filters of arguments such as ``tenant_id="acme"``. ``options`` are the caller's other arguments."""
    for field in fields:
        if field not in LEDGER_FIELDS:
            raise QueryError(
                f"There is no filter {field!r}.{did_you_mean(field, [*options, *LEDGER_FIELDS])} "
                f"For an attribute, use where={{{field!r}: ...}}."
            )
    return filters_of(fields)


def amount_of(wanted: Filter) -> float | None:
    """The number that a filter orders by. A version is none, since 1.10 is not 1.1."""
    is_text = wanted.operator in ("=", "!=") or wanted.field.endswith("version")
    return None if is_text else number(wanted.value)


def compare(expression: Sql, wanted: Filter) -> Sql:
    """A condition on a text expression."""
    _, operator, value = wanted
    text, parameters = expression
    if operator not in (("=", "!=") if value is None else ("=", "!=", "<", "<=", ">", ">=")):
        raise QueryError(f"Cannot compare {wanted.field} with {value!r} by {operator!r}.")
    if value is None:
        return Sql(f"{text} IS {'NULL' if operator == '=' else 'NOT NULL'}", parameters)
    if wanted.field in COUNT_FIELDS and number(value) is None:
        raise QueryError(f"Compare {wanted.field} with a number, such as 5000, not {value!r}.")
    if operator in ("=", "!="):
        # A value that looks like a credential was stored as its fingerprint.
        forms = stored_forms(checked_text(value))
        equal = f"{text} IN ({marks(forms)})"
        return Sql(equal if operator == "=" else f"coalesce(NOT {equal}, 1 = 1)", (*parameters, *forms))
    if amount_of(wanted) is not None:
        return Sql(f"number({text}) {operator} ?", (*parameters, float(value)))
    # The first run of digits that differs decides, so that 1.10.0 comes after 1.9.0.
    cases, bound = "", list[Any]()
    for digits in islice(re.finditer("[0-9]{1,15}", checked_text(value)), _MOST_VERSION_PARTS):
        rest = f"substr({text}, {digits.start() + 1})"
        part = f"number(substr({rest}, 1, length({rest}) - length(ltrim({rest}, '0123456789'))))"
        same_start = f"substr({text}, 1, {digits.start()}) = ?"
        cases += f"WHEN {same_start} AND {part} != {digits[0]} THEN {part} {operator} {digits[0]} "
        bound += (*parameters, value[: digits.start()], *parameters * 6)
    by_letter = f"{text} {operator} ?"
    return Sql(f"CASE {cases}ELSE {by_letter} END" if cases else by_letter, (*bound, *parameters, value))


def attribute_key(field: str) -> str:
    """``attributes.plan`` names the attribute ``plan``, even where that is also the name of a field."""
    prefix = next((prefix for prefix in _ATTRIBUTE_PREFIXES if field.startswith(prefix)), "")
    return checked_text(field[len(prefix) :])


def call_value(field: str) -> Sql:
    """A field's value in a row of ``usage``. A bare name is the call's attribute, or else its writer's."""
    if field in LEDGER_FIELDS:
        return Sql(field)
    if field in COUNT_FIELDS:
        return Sql(f"CAST(usage.{COUNT_FIELDS[field]} AS TEXT)")
    key = attribute_key(field)
    own = Sql("CASE WHEN usage.attributes IS NOT NULL THEN attribute(usage.attributes, ?) END", (key,))
    writers = "(SELECT attribute(resources.attributes, ?) FROM resources WHERE resources.id = usage.resource)"
    if key != field:
        return own
    if field.startswith(RESOURCE):
        return Sql(writers, (field.removeprefix(RESOURCE),))
    if field.startswith(SCORE):
        return Sql(_LATEST_SCORE.format("coalesce(label, CAST(value AS TEXT))"), (field.removeprefix(SCORE),))
    return Sql(f"coalesce({own.text}, {writers})", (key, key))


def call_matches(wanted: Filter) -> Sql:
    if wanted.field.startswith(SCORE) and number(wanted.value) is not None:
        name = checked_text(wanted.field.removeprefix(SCORE))
        value = _LATEST_SCORE.format("value")
        compared = f"{value} IS NOT ?" if wanted.operator == "!=" else f"{value} {wanted.operator} ?"
        compare(ALWAYS, wanted)  # Checks the operator.
        return Sql(compared, (name, number(wanted.value)))
    field = wanted.field
    if field in (*LEDGER_FIELDS, *COUNT_FIELDS) or field.startswith((SCORE, *_ATTRIBUTE_PREFIXES)):
        return compare(call_value(field), wanted)
    # Writers are few, so each is asked once, and not for each of its calls.
    writers = resources_matching(field.removeprefix(RESOURCE), wanted)
    by_writer = Sql(f"usage.resource IN ({writers.text})", writers.parameters)
    if field.startswith(RESOURCE):
        return by_writer
    own = call_value(_ATTRIBUTE_PREFIXES[0] + field)
    passes = compare(own, wanted)
    text = f"CASE WHEN {own.text} IS NULL THEN {by_writer.text} ELSE {passes.text} END"
    return Sql(text, own.parameters + by_writer.parameters + passes.parameters)


def resources_matching(key: str, wanted: Filter) -> Sql:
    """A query for the ids of the writers whose attribute ``key`` passes a filter."""
    passes = compare(Sql("attribute(resources.attributes, ?)", (checked_text(key),)), wanted)
    return Sql(f"SELECT id FROM resources WHERE {passes.text}", passes.parameters)


def calls_where(where: Where) -> Sql:
    """A condition on ``usage``."""
    return joined("AND", [call_matches(wanted) for wanted in filters_of(where)])
