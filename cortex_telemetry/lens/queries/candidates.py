"""Use the store's indexes to find the few traces that a filter can match, without reading the others.

A source lists candidates as (time, trace id), latest first. No trace starts after any of its entries'
times, so a search for the newest matches can stop early. A source may list too much, but never too little:
the filter's own condition still decides.
"""

from __future__ import annotations

import heapq
import sqlite3
from collections.abc import Iterator

from ...redaction.identifiers import stored_forms
from ..db import filters, schema
from ..db.conditions import RESOURCE, SCORE, Filter, Sql, attribute_key, compare, joined, within
from ..db.rows import number
from ..times import EARLIEST_NS, LATEST_NS

Period = tuple[int, int]
Source = Iterator[tuple[int, str]]

# The time of every entry in a source that has no order.
UNORDERED = LATEST_NS
NEVER = (0, 0)
_INDEXED_ON_CALLS = ("tenant_id", "user_id", "session_id")
_LABELS = """
    SELECT labels.start_ns, trace_id FROM labels {} CROSS JOIN traces ON traces.id = labels.trace
    WHERE {} AND labels.start_ns >= ? AND labels.start_ns < ? ORDER BY 1 DESC
"""


def longest_trace_ns(db: sqlite3.Connection) -> int:
    [(longest,)] = db.execute("SELECT max(end_ns - start_ns) FROM traces")
    return int(longest or 0)


def of_filter(db: sqlite3.Connection, wanted: Filter, period: Period) -> Source | None:
    """The traces that may pass a filter with a span in ``period``. None where no index can tell."""
    field, operator, value = wanted
    if filters.asks_for_absence(wanted):
        return None
    if field.startswith(SCORE):
        return _scored(db, wanted)
    if operator != "=" or value is None:
        return None
    if field == "trace_id":
        return iter([(UNORDERED, value)])
    if field in schema.LABELLED:
        query = _LABELS.format("", "field = ? AND value = ?")
        sources = [db.execute(query, (field, form, *period)) for form in stored_forms(value)]
        return heapq.merge(*sources, *_calls_with(db, wanted, period), reverse=True)
    return None


def of_sessions(db: sqlite3.Connection, period: Period) -> Source:
    return db.execute(_LABELS.format("INDEXED BY labels_of_sessions", "field = 'session_id'"), period)


def of_calls(db: sqlite3.Connection, calls: Sql) -> Source:
    query = f"SELECT time_ns, trace_id FROM usage WHERE +trace_id NOTNULL AND {calls.text} ORDER BY 1 DESC"
    return db.execute(query, calls.parameters)


def of_failures(db: sqlite3.Connection, period: Period) -> Source:
    query = "SELECT start_ns, trace_id FROM traces WHERE error_count > 0 AND start_ns >= ? AND start_ns < ?"
    return db.execute(f"{query} ORDER BY 1 DESC", period)


def of_lengths(db: sqlite3.Connection, shortest: int, longest: int) -> Source:
    query = f"SELECT {UNORDERED}, trace_id FROM traces WHERE end_ns - start_ns BETWEEN ? AND ?"
    return db.execute(query, (shortest, longest))


def when_filter_holds(db: sqlite3.Connection, wanted: Filter) -> Period:
    """The time in which spans were stored with the filter's key, or by a writer that passes the filter."""
    field = wanted.field
    if field == "provider" and wanted.operator == "=" and wanted.value is not None:
        named = Sql("field = 'provider' AND value = ?", (wanted.value,))
        if not db.execute("SELECT 1 FROM tariffs WHERE provider = ? LIMIT 1", named.parameters).fetchall():
            return _when_seen(db, named)
    is_attribute = field not in filters.BUILT_IN_FIELDS and not field.startswith(SCORE)
    if filters.asks_for_absence(wanted) or not is_attribute:
        return EARLIEST_NS, LATEST_NS
    writers = filters.resources_matching(wanted)
    places = [Sql(f"field = 'resource' AND CAST(value AS INTEGER) IN ({writers.text})", writers.parameters)]
    if not field.startswith(RESOURCE):
        places.append(Sql("field = 'key' AND value = ?", (attribute_key(field),)))
    return _when_seen(db, joined("OR", places))


def when_named(db: sqlite3.Connection, fragment: str) -> Period:
    return _when_seen(db, joined("AND", [Sql("field = 'name'"), filters.contains("value", fragment)]))


def _when_seen(db: sqlite3.Connection, condition: Sql) -> Period:
    query = f"SELECT min(first_ns), max(last_ns) + 1 FROM seen WHERE {condition.text}"
    [(first, end)] = db.execute(query, condition.parameters)
    return NEVER if first is None else (first, end)


def _calls_with(db: sqlite3.Connection, wanted: Filter, period: Period) -> list[Source]:
    """A call's span bears the same values, so the calls only add the traces that have lost that span."""
    during = within("time_ns", period)
    if wanted.field in _INDEXED_ON_CALLS:
        each_form = [Sql(f"{wanted.field} = ?", (form,)) for form in stored_forms(wanted.value or "")]
        return [of_calls(db, joined("AND", [has_form, during])) for has_form in each_form]
    tariffs = "SELECT id FROM tariffs WHERE ? IN (model, requested_model)"
    if wanted.field == "model" and db.execute(tariffs, (wanted.value,)).fetchall():
        return [of_calls(db, joined("AND", [Sql(f"tariff IN ({tariffs})", (wanted.value,)), during]))]
    return []


def _scored(db: sqlite3.Connection, wanted: Filter) -> Source:
    amount = number(wanted.value)
    if wanted.value is None:
        passes = Sql("1")
    elif amount is None:
        passes = compare(Sql("coalesce(label, CAST(value AS TEXT))"), wanted)
    else:
        passes = Sql(f"value {wanted.operator} ?", (amount,))
    query = f"SELECT {UNORDERED}, trace_id FROM scores WHERE name = ? AND {passes.text}"
    return db.execute(query, (wanted.field.removeprefix(SCORE), *passes.parameters))
