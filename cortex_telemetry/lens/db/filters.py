"""The conditions that filters and searches put on spans and traces. Users' text travels as a parameter."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ...redaction.identifiers import stored_forms
from . import conditions
from .conditions import RESOURCE, SCORE, Filter, Sql, Where, attribute_key, checked_text, compare, joined
from .rows import caseless, to_json
from .schema import TRACE_KEY, starting_with

# What a filter can name though no span has such an attribute.
BUILT_IN_FIELDS = ("name", *conditions.LEDGER_FIELDS, *conditions.COUNT_FIELDS)
# How the JSON of a value that is no string starts.
_NOT_TEXT = re.compile(r"[-0-9[{]|true|false")
# Such a span is a call's, and leaves out the counts that are zero.
_HAS_COUNTS = "instr(spans.attributes, '\"streamed\":') AND instr(spans.attributes, '\"tokens_in\":')"
_LONGEST_PATTERN = 10_000  # SQLite refuses one of 50,000 bytes.


def span_attribute(key: str) -> Sql:
    """A look for the key in the JSON spares most rows the call into Python."""
    text = "CASE WHEN instr(spans.attributes, ?) THEN attribute(spans.attributes, ?) END"
    return Sql(text, (f"{to_json(key)}:", key))


def span_value(field: str) -> Sql:
    """The value of a field in a row of ``spans``. A bare name is its attribute, or else its writer's."""
    if field == "name":
        return Sql("spans.name")
    if field == "trace_id":
        return Sql("spans.trace_id")
    if field.startswith(SCORE):
        return _as_a_call(conditions.call_value(field), "spans")
    own = span_attribute("model" if field == "requested_model" else attribute_key(field))
    if field in conditions.COUNT_FIELDS:
        return Sql(f"coalesce({own.text}, CASE WHEN {_HAS_COUNTS} THEN '0' END)", own.parameters)
    key = resource_key(field)
    if key is None:
        return own
    writers = "(SELECT attribute(resources.attributes, ?) FROM resources WHERE resources.id = spans.resource)"
    if field.startswith(RESOURCE):
        return Sql(writers, (key,))
    return Sql(f"coalesce({own.text}, {writers})", (*own.parameters, key))


def span_matches(wanted: Filter) -> Sql:
    if wanted.field.startswith(SCORE):
        return _as_a_call(conditions.call_matches(wanted), "spans")
    return compare(span_value(wanted.field), wanted)


def is_step(name: str) -> Sql:
    """A condition on ``spans``. A bridged span keeps its own name, and has ours in the attribute ``step``."""
    return Sql("(spans.name = ? OR instr(spans.attributes, ?))", (name, f'"step":{to_json(name)}'))


def resource_key(field: str) -> str | None:
    """The resource attribute that a field may stand for."""
    if field in conditions.LEDGER_FIELDS or field.startswith(SCORE) or attribute_key(field) != field:
        return None
    return field.removeprefix(RESOURCE)


def resources_matching(wanted: Filter) -> Sql:
    """A query for the ids of the writers that pass a filter."""
    key = resource_key(wanted.field)
    return Sql("SELECT 0 WHERE 0") if key is None else conditions.resources_matching(key, wanted)


def traces_where(where: Where) -> Sql:
    """A condition on ``traces``: each value is on one of its spans or calls, and for != on none."""
    return joined("AND", list(map(_trace_matches, conditions.filters_of(where))))


def asks_for_absence(wanted: Filter) -> bool:
    return wanted.operator == ("=" if wanted.value is None else "!=")


def calls_bearing(wanted: Filter) -> Sql:
    """A condition on ``usage``: the calls that make their trace pass a filter."""
    fields = ["model", "requested_model"] if wanted.field == "model" else [wanted.field]
    return joined("OR", [conditions.call_matches(wanted._replace(field=field)) for field in fields])


def traces_calling(calls: Sql) -> Sql:
    """A condition on ``traces``: one of its calls passes ``calls``."""
    # The + keeps SQLite on the index of trace ids, whatever other index the condition could use.
    text = f"EXISTS (SELECT 1 FROM usage WHERE usage.trace_id = traces.trace_id AND +({calls.text}))"
    return Sql(text, calls.parameters)


def traces_with_span(spans: Sql) -> Sql:
    text = f"EXISTS (SELECT 1 FROM spans WHERE spans.trace = traces.id AND ({spans.text}))"
    return Sql(text, spans.parameters)


def traces_mentioning(fragment: str) -> Sql:
    starts_id = Sql("instr(trace_id, ?) = 1", (fragment.lower(),))
    return joined("OR", [starts_id, traces_with_span(_span_mentions(fragment))])


def shortlists(wanted: Iterable[Filter], search: str | None) -> list[Sql]:
    """For each filter that spans can bear, and the search, a query for the ids of the traces that pass."""

    def either(spans: Sql, others: str, condition: Sql) -> Sql:
        text = f"SELECT trace FROM spans WHERE {spans.text} UNION ALL {others.format(condition.text)}"
        return Sql(text, spans.parameters + condition.parameters)

    of_calls = f"SELECT id FROM traces WHERE {TRACE_KEY} IN (SELECT {TRACE_KEY} FROM usage WHERE {{}})"
    found = [
        either(_span_bears(each), of_calls, calls_bearing(each))
        for each in wanted
        if not (asks_for_absence(each) or each.field == "trace_id" or each.field.startswith(SCORE))
    ]
    if search:
        starts_id = Sql(*starting_with(search.lower()))
        found.append(either(_span_mentions(search), "SELECT id FROM traces WHERE {}", starts_id))
    return found


def contains(column: str, fragment: str) -> Sql:
    """Ignoring case. LIKE knows only ASCII, so other text needs the function ``caseless``."""
    if checked_text(fragment).isascii() and fragment.isprintable() and len(fragment) < _LONGEST_PATTERN:
        return Sql(f"{column} LIKE ? ESCAPE '!'", ("%" + re.sub("(?=[%_!])", "!", fragment) + "%",))
    folded = caseless(fragment) or ""
    # Most rows are ASCII, and are spared the call into Python.
    could_match = "1" if folded.isascii() else f"length(CAST({column} AS BLOB)) > length({column})"
    return Sql(f"{could_match} AND instr(caseless({column}), ?)", (folded,))


def _span_mentions(fragment: str) -> Sql:
    escaped = to_json(fragment)[1:-1]
    in_span = [contains("name", fragment), contains("attributes", escaped), contains("details", escaped)]
    name, space, subject = escaped.partition(" ")
    if space:  # A waterfall's label, such as "llm_call gpt-4o".
        in_span.append(joined("AND", [contains("name", name), contains("attributes", f'"{subject}')]))
    return joined("OR", in_span)


def _trace_matches(wanted: Filter) -> Sql:
    if wanted.field.startswith(SCORE):
        return _as_a_call(conditions.call_matches(wanted), "traces")
    if wanted.field == "trace_id":
        return compare(Sql("traces.trace_id"), wanted)
    if asks_for_absence(wanted):
        present = _trace_matches(wanted._replace(operator="!=" if wanted.value is None else "="))
        return Sql(f"NOT ({present.text})", present.parameters)
    return joined("OR", [traces_with_span(_span_bears(wanted)), traces_calling(calls_bearing(wanted))])


def _span_bears(wanted: Filter) -> Sql:
    writers = resources_matching(wanted)
    on_span = [Sql(f"spans.resource IN ({writers.text})", writers.parameters)]
    if wanted.field == "name":
        on_span.append(span_matches(wanted))
    if not wanted.field.startswith(RESOURCE):
        on_span.append(_span_has(attribute_key(wanted.field), wanted))
    return joined("OR", on_span)


def _span_has(key: str, wanted: Filter) -> Sql:
    passes = compare(span_attribute(key), wanted)
    amount = conditions.amount_of(wanted)
    if amount is not None:
        # A rough reading of the number spares most rows the call into Python, if the key occurs only once.
        name = f"{to_json(key)}:"
        rest = f"substr(spans.attributes, instr(spans.attributes, ?) + {len(name)})"
        side, margin = ("<=", 1e-9) if "<" in wanted.operator else (">=", -1e-9)
        rough = f"CAST(ltrim({rest}, '\"') AS REAL) {side} ? OR instr({rest}, ?)"
        is_near = Sql(rough, (name, amount + abs(amount) * margin, name, name))
        return joined("AND", [Sql("instr(spans.attributes, ?)", (name,)), is_near, passes])
    if wanted.operator != "=" or wanted.value is None:
        return passes
    spellings = [*map(to_json, stored_forms(wanted.value))]
    spellings += [wanted.value] if _NOT_TEXT.match(wanted.value) else []
    written = [Sql("instr(spans.attributes, ?)", (f"{to_json(key)}:{each}",)) for each in spellings]
    return joined("AND", [joined("OR", written), passes])


def _as_a_call(expression: Sql, table: str) -> Sql:
    """An expression on ``usage`` that reads only the trace id, for a row of another table."""
    text = f"(SELECT {expression.text} FROM (SELECT {table}.trace_id AS trace_id) AS usage)"
    return Sql(text, expression.parameters)
