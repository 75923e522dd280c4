"""Delete or anonymize rows, in short transactions that let other writers in between."""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from operator import add
from typing import NamedTuple

from ...context.scopes import ATTRIBUTION_FIELDS
from ..errors import QueryError
from ..times import EARLIEST_NS
from . import appending, filters, rows, schema
from .conditions import (
    LEDGER_FIELDS,
    Database,
    Filter,
    Sql,
    attribute_key,
    calls_where,
    compare,
    joined,
    marks,
)
from .connections import transaction

# Under the 999 variables of an old SQLite.
_CHUNK = 500
# Rewriting a file of this size keeps its writers waiting for about a second.
_SMALL_BYTES = 100 * 10**6
DELETE = "DELETE FROM usage"
# Each of these can lead back to a person, some through the provider's logs.
_PERSONAL = (
    *(field for field in ATTRIBUTION_FIELDS if field not in ("tenant_id", "feature")),
    *(
        "attributes",
        "typed_fields",
        "session_id",
        "trace_id",
        "span_id",
        "response_id",
        "provider_request_id",
    ),
)
_DELETE_LABELS = "DELETE FROM labels WHERE (field, value, start_ns, trace) IN (SELECT * FROM {})"


class Pruned(NamedTuple):
    traces: int = 0
    spans: int = 0
    calls: int = 0  # deleted or anonymized

    def plus(self, other: Pruned) -> Pruned:
        return Pruned._make(map(add, self, other))


def require_present(database: Database, table: str, wanted: Sequence[Filter]) -> None:
    """Refuse to ask for the absence of what no row has: with a misspelt name, every row would go."""
    for field, _, _ in filter(filters.asks_for_absence, wanted):
        if field not in LEDGER_FIELDS and attribute_key(field) == field:
            has = (calls_where if table == "usage" else filters.traces_where)([Filter(field, "!=", None)])
            if not list(database.execute(f"SELECT 1 FROM {table} WHERE {has.text} LIMIT 1", has.parameters)):
                raise QueryError(
                    f"No {'call' if table == 'usage' else 'trace'} has {field!r}, so that filter would spare "
                    "none. Nothing was deleted. Check the name, or leave the filter out."
                )


def rewrite_if_small(connection: sqlite3.Connection, path: str) -> None:
    """SQLite zeroes a deleted row, but not the copies that it left behind in rearranging a page."""
    if os.path.getsize(path) < min(_SMALL_BYTES, shutil.disk_usage(path).free // 3):
        connection.execute("VACUUM")


def count_traces(connection: sqlite3.Connection, before_ns: int, condition: Sql) -> Pruned:
    old = _old_traces(before_ns, condition)
    [found] = connection.execute(
        f"SELECT count(*), coalesce(sum(span_count), 0) FROM traces WHERE {old.text}", old.parameters
    )
    return Pruned(*found)


def delete_traces(connection: sqlite3.Connection, before_ns: int, condition: Sql) -> Iterator[Pruned]:
    """Delete the whole traces that ended before a moment, and their scores. Yields after each commit."""
    old = _old_traces(before_ns, condition)
    position = EARLIEST_NS
    while found := connection.execute(
        f"SELECT start_ns, id FROM traces WHERE start_ns >= ? AND {old.text} "
        f"ORDER BY start_ns LIMIT {_CHUNK}",
        (position, *old.parameters),
    ).fetchall():
        position = found[-1][0]
        # The search ran without the lock. Since then a trace may have grown, or its id have been reused.
        chosen = f"FROM traces NOT INDEXED WHERE id IN ({marks(found)}) AND {old.text}"
        parameters = (*(number for _, number in found), *old.parameters)
        with transaction(connection):
            ids = ",".join(str(number) for (number,) in connection.execute(f"SELECT id {chosen}", parameters))
            _delete_labels(connection, ids)
            connection.execute(
                f"DELETE FROM scores WHERE trace_id IN (SELECT trace_id FROM traces WHERE id IN ({ids}))"
            )
            spans = connection.execute(f"DELETE FROM spans WHERE trace IN ({ids})")
            traces = connection.execute(f"DELETE FROM traces WHERE id IN ({ids})")
            connection.execute("DELETE FROM seen WHERE last_ns < (SELECT min(start_ns) FROM traces)")
        yield Pruned(traces.rowcount, spans.rowcount)


def _delete_labels(connection: sqlite3.Connection, ids: str) -> None:
    """No index leads from a trace to its labels, so work them out again from its spans."""
    [(spans,)] = connection.execute(
        f"SELECT group_concat(printf('[%d,%d,', start_ns, trace) || attributes || ']') "
        f"FROM spans WHERE trace IN ({ids})"
    )
    labels = [
        (field, rows.as_text(attributes[field]), start, trace)
        for start, trace, attributes in json.loads(f"[{spans or ''}]")
        for field in attributes.keys() & schema.LABELLED
    ]
    appending.execute_on(connection, _DELETE_LABELS, list(zip(*labels)))


def delete_leftovers(
    connection: sqlite3.Connection, before_ns: int, wanted: Sequence[Filter], calls: Sql
) -> None:
    """Delete the matching scores of traces that are not stored, and the names that no span has any more."""
    own = [compare(Sql("attribute(attributes, ?)", (each.field,)), each) for each in wanted]
    of_calls = Sql(f"trace_id IN (SELECT trace_id FROM usage WHERE {calls.text})", calls.parameters)
    matches = joined("OR", [joined("AND", own), of_calls])
    with transaction(connection):
        connection.execute(
            f"DELETE FROM scores WHERE time_ns < ? AND ({matches.text}) "
            "AND trace_id NOT IN (SELECT trace_id FROM traces)",
            (before_ns, *matches.parameters),
        )
        if wanted:
            connection.execute(
                "DELETE FROM seen WHERE field = 'name' AND value NOT IN (SELECT name FROM spans)"
            )


def anonymizing(wanted: Sequence[Filter]) -> str:
    """A statement that keeps a call's tokens, its feature and, unless it is the only filter, its tenant."""
    tenant = ["tenant_id"] if {each.field for each in wanted} == {"tenant_id"} else []
    return f"UPDATE usage SET {', '.join(f'{column} = NULL' for column in (*_PERSONAL, *tenant))}"


def find_calls(database: Database, condition: Sql, table: str = "usage") -> Sequence[int]:
    found = database.execute(f"SELECT id FROM {table} AS usage WHERE {condition.text}", condition.parameters)
    return array("q", (number for (number,) in found))


def change_calls(
    database: Database,
    in_transaction: Callable[[], AbstractContextManager[object]],
    change: str,
    ids: Sequence[int],
) -> Iterator[Pruned]:
    """``change`` is DELETE or the result of ``anonymizing``. Yields after each transaction."""
    for start in range(0, len(ids), _CHUNK):
        chunk = list(ids[start : start + _CHUNK])
        with in_transaction():
            database.execute(f"{change} WHERE id IN ({marks(chunk)})", chunk)
            database.execute("UPDATE store SET ledger_edits = ledger_edits + 1")
        yield Pruned(calls=len(chunk))


def _old_traces(before_ns: int, condition: Sql) -> Sql:
    return Sql(
        f"start_ns < ? AND end_ns < ? AND ({condition.text})", (before_ns, before_ns, *condition.parameters)
    )
