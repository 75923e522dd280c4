"""Add rows to a store, and keep the derived tables in step. Call these inside a transaction.

A batch takes only a few statements, none of which returns more than one row. sqlite3 gives up the GIL
for each row that it writes or reads, and a busy application then keeps it for 5 ms.
"""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice, repeat
from typing import Any

from ...context.scopes import ATTRIBUTION_FIELDS
from ...otlp.columns import transposed
from .conditions import Database, marks
from .rows import SPAN_COLUMNS, TARIFF_COLUMNS, USAGE_COLUMNS, Row, as_text, to_json
from .schema import LABELLED, TRACE_KEY, trace_keys
from .writers import Writer

MAX_VARIABLES = 32_766 if sqlite3.sqlite_version_info >= (3, 32) else 999
# A longer statement takes more time to compile, and to pad, than it saves.
_MOST_ROWS = 1024
# SQLite saves each page that a statement changes, and any statement changes most of the indexes of traces.
_MOST_TRACES = 4096
_EMPTY_IS_NULL = ("parent_id", "details")
_EVENT_ID, _INCOMPLETE, _ATTRIBUTES, _TIME = map(
    USAGE_COLUMNS.index, ("event_id", "incomplete", "attributes", "time_ns")
)
_ATTRIBUTION = [USAGE_COLUMNS.index(name) for name in (*ATTRIBUTION_FIELDS, "attributes", "typed_fields")]
_ORIGIN = [USAGE_COLUMNS.index(name) for name in ("session_id", "trace_id", "span_id")]
# Under the 999 variables of an old SQLite.
_LOOKUP_SIZE = 512
_FIND_TRACES = f"""
SELECT group_concat(trace_id || ' ' || id) FROM {{}} CROSS JOIN traces WHERE {TRACE_KEY} = column1
"""
_ADD_TO_TRACES = """
INSERT INTO traces SELECT * FROM {} WHERE 1 ON CONFLICT (id) DO UPDATE SET
    start_ns = min(start_ns, excluded.start_ns), end_ns = max(end_ns, excluded.end_ns),
    span_count = span_count + excluded.span_count, error_count = error_count + excluded.error_count
"""
_ADD_TO_SEEN = """
INSERT INTO seen SELECT * FROM {} WHERE 1 ON CONFLICT (field, value) DO UPDATE SET
    first_ns = min(first_ns, excluded.first_ns), last_ns = max(last_ns, excluded.last_ns)
"""


def add_rows(connection: sqlite3.Connection, table: str, names: Sequence[str], rows: Iterable[Row]) -> None:
    """Add the rows whose keys are new."""
    remaining = iter(rows)
    while chunk := list(islice(remaining, _MOST_ROWS)):
        _add_columns(connection, table, names, transposed(chunk, len(chunk[0])))


def _add_columns(
    connection: sqlite3.Connection, table: str, names: Sequence[str], columns: Sequence[Row]
) -> None:
    """Binding is most of the cost, so a column that has one value throughout is bound once."""
    selected: list[str] = []
    varying: list[Row] = []
    shared = []
    for name, column in zip(names, columns):
        # A short batch would gain less than it takes to compile a statement for its pattern.
        if (
            varying
            and len(column) > 16
            and column[0] == column[-1]
            and column.count(column[0]) == len(column)
        ):
            shared.append(column[0])
            value = "?"
        else:
            varying.append(column)
            value = f"column{len(varying)}"
        selected.append(f"nullif({value}, '')" if name in _EMPTY_IS_NULL else value)
    statement = f"INSERT OR IGNORE INTO {table} ({', '.join(names)}) SELECT {', '.join(selected)} FROM {{}}"
    execute_on(connection, statement, varying, shared)


def add_writer(database: Database, writer: Writer) -> None:
    database.execute("INSERT INTO resources VALUES (?, ?) ON CONFLICT DO NOTHING", writer[:2])
    if writer.prices:
        database.execute(
            "INSERT INTO price_tables VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            (writer.price_table, time.time_ns(), writer.prices),
        )


def add_spans(
    connection: sqlite3.Connection, columns: Sequence[Row], attributes: Sequence[dict[str, Any]]
) -> None:
    """``columns`` has one sequence for each of SPAN_COLUMNS, and ``attributes`` is that column decoded."""
    resources, names, trace_ids, _, _, starts, ends, _, _, statuses, _, _ = columns
    known = _numbers_of_traces(connection, trace_ids)
    last = last_id(connection, "traces")
    # By trace id, its row in the traces table, as far as this batch goes.
    traces: dict[str, list[Any]] = {}
    numbers = []
    for trace_id, start, end, status in zip(trace_ids, starts, ends, statuses):
        if trace_id in traces:
            trace = traces[trace_id]
            trace[4] += 1
            if start < trace[2]:
                trace[2] = start
            if end > trace[3]:
                trace[3] = end
        else:
            number = known[trace_id] if trace_id in known else (last := last + 1)
            trace = traces[trace_id] = [number, trace_id, start, end, 1, 0]
        if status == "error":
            trace[5] += 1
        numbers.append(trace[0])
    execute_on(connection, _ADD_TO_TRACES, transposed(traces.values(), 6), most_rows=_MOST_TRACES)
    _add_columns(connection, "spans", ("trace", *SPAN_COLUMNS), [numbers, *columns])
    _index(connection, resources, names, numbers, starts, ends, attributes)


def index_stored_rows(connection: sqlite3.Connection) -> None:
    """Fill ``labels`` and ``seen`` in a store that had neither."""
    stored = connection.execute("SELECT attributes, time_ns FROM usage WHERE attributes IS NOT NULL")
    while batch := stored.fetchmany(4096):
        _note_keys_of_calls(connection, batch)
    stored = connection.execute("SELECT resource, name, trace, start_ns, end_ns, attributes FROM spans")
    while batch := stored.fetchmany(4096):
        resources, names, numbers, starts, ends, attributes = zip(*batch)
        _index(connection, resources, names, numbers, starts, ends, json.loads(f"[{','.join(attributes)}]"))


def _index(
    connection: sqlite3.Connection,
    resources: Row,
    names: Row,
    numbers: Row,
    starts: Row,
    ends: Row,
    attributes: Sequence[dict[str, Any]],
) -> None:
    keys: set[str] = set().union(*attributes)
    for field in keys.intersection(LABELLED):
        found = {
            (value if type(value) is str else to_json(value), number): start
            for value, number, start in zip(map(dict.get, attributes, repeat(field)), numbers, starts)
            if value is not None
        }
        values, traces = transposed(found, 2)
        columns = [values, [*found.values()], traces, [field] * len(found)]
        _add_columns(connection, "labels", ("value", "start_ns", "trace", "field"), columns)
    period = min(starts), max(ends)
    seen: dict[str, set[Any]] = {"key": keys, "name": set(names), "resource": set(resources)}
    if "provider" in keys:
        seen["provider"] = {as_text(each["provider"]) for each in attributes if "provider" in each} - {None}
    found_now = [(field, str(value), *period) for field, values in seen.items() for value in values]
    execute_on(connection, _ADD_TO_SEEN, list(zip(*found_now)))


def _note_keys_of_calls(connection: sqlite3.Connection, attributes_and_times: Sequence[Row]) -> None:
    if attributes_and_times:
        texts, moments = zip(*attributes_and_times)
        keys: set[str] = set().union(*json.loads(f"[{','.join(set(texts))}]"))
        period = min(moments), max(moments)
        execute_on(connection, _ADD_TO_SEEN, list(zip(*[("key", key, *period) for key in keys])))


def add_usage(connection: sqlite3.Connection, calls: Sequence[Row], tariffs: Sequence[Row]) -> None:
    add_rows(connection, "tariffs", TARIFF_COLUMNS, tariffs)
    _note_keys_of_calls(connection, [(call[_ATTRIBUTES], call[_TIME]) for call in calls if call[_ATTRIBUTES]])
    before = connection.total_changes
    add_rows(connection, "usage", USAGE_COLUMNS, calls)
    if connection.total_changes - before < len(calls):  # Some of these event ids were known.
        completions, outdated = reconcile(connection, calls)
        remove_outdated(connection, outdated)
        add_rows(connection, "usage", USAGE_COLUMNS, completions)


def reconcile(database: Database, calls: Sequence[Row]) -> tuple[list[Row], list[int]]:
    """The rows that the ledger lacks, and the ids of the stored rows that those replace.

    An event id is stored once. Only a complete call replaces an incomplete one, as when the result of
    a background request is fetched later, perhaps by a process that does not know who asked for it.
    """
    new: dict[str, Row] = {}
    for call in calls:
        earlier = new.get(call[_EVENT_ID])
        new[call[_EVENT_ID]] = call if earlier is None else _completion(earlier, call) or earlier
    ids, outdated = list(new), []
    for start in range(0, len(ids), _LOOKUP_SIZE):
        chunk = ids[start : start + _LOOKUP_SIZE]
        query = f"SELECT id, event_id, incomplete FROM usage WHERE event_id IN ({marks(chunk)})"
        for number, event_id, incomplete in list(database.execute(query, chunk)):
            call = new.pop(event_id)
            if incomplete is not None and call[_INCOMPLETE] is None:
                query = f"SELECT {', '.join(USAGE_COLUMNS)} FROM usage WHERE id = ?"
                [stored] = database.execute(query, (number,))
                new[event_id] = _completion(stored, call) or stored
                outdated.append(number)
    return list(new.values()), outdated


def remove_outdated(database: Database, ids: Sequence[int]) -> None:
    """A replacement gets a new id, so that whoever reads on from a cursor sees it."""
    for number in ids:
        # A call with no counts added nothing to any sum that a reader has kept.
        database.execute(
            "UPDATE store SET ledger_edits = ledger_edits + 1 "
            "WHERE EXISTS (SELECT 1 FROM usage WHERE id = ? AND coalesce(input, charged) IS NOT NULL)",
            (number,),
        )
        database.execute("DELETE FROM usage WHERE id = ?", (number,))


def _completion(earlier: Row, later: Row) -> Row | None:
    if earlier[_INCOMPLETE] is None or later[_INCOMPLETE] is not None:
        return None
    if all(earlier[column] is None for column in _ATTRIBUTION):
        return later
    kept = (*_ATTRIBUTION, *_ORIGIN)
    return [earlier[column] if column in kept else value for column, value in enumerate(later)]


def last_id(database: Database, table: str) -> int:
    [(last,)] = database.execute(f"SELECT max(id) FROM {table}")
    return last or 0


def _numbers_of_traces(connection: sqlite3.Connection, trace_ids: Iterable[str]) -> dict[str, int]:
    found = execute_on(connection, _FIND_TRACES, [trace_keys(set(trace_ids))])
    pairs = [pair.split() for (text,) in found if text for pair in text.split(",")]
    return {trace_id: int(number) for trace_id, number in pairs}


def execute_on(
    connection: sqlite3.Connection,
    statement: str,
    columns: Sequence[Row],
    shared: Row = (),
    most_rows: int = _MOST_ROWS,
) -> list[Row]:
    """Run ``statement`` with these columns as the table ``{}``, in chunks, and return the results.

    ``shared`` has the values of the statement's own placeholders.
    """
    results: list[Row] = []
    width, first = len(columns), len(shared)
    most = min(1 << ((MAX_VARIABLES - 1 - first) // max(width, 1)).bit_length() - 1, most_rows)
    for start in range(0, len(columns[0]) if columns else 0, most):
        length = min(most, len(columns[0]) - start)
        # Padding to a power of two lets a few prepared statements serve every size.
        size = 1 << (length - 1).bit_length()
        parameters = [*shared, *[0] * (size * width), length]
        for place, column in enumerate(columns, first):
            parameters[place : first + length * width : width] = column[start : start + length]
        results += connection.execute(_sized(statement, width, size), parameters)
    return results


@lru_cache(maxsize=64)
def _sized(statement: str, width: int, size: int) -> str:
    values = ",".join([f"({','.join('?' * width)})"] * size)
    # Given a bare variable as the limit, a recent SQLite compiles the whole statement again at each run.
    return statement.format(f"(SELECT * FROM (VALUES {values}) LIMIT ? + 0)")
