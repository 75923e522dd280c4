"""Add rows to a store, and keep the two derived tables in step. Call these inside a transaction.

A batch takes only a few statements, none of which returns more than one row. sqlite3 gives up the GIL
for each row that it writes or reads, and a busy application then keeps it for 5 ms.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any

from .rows import DROP_COLUMNS, SPAN_COLUMNS, TARIFF_FIELDS, USAGE_COLUMNS, Row
from .schema import TRACE_KEY, trace_keys

MAX_VARIABLES = 32_766 if sqlite3.sqlite_version_info >= (3, 32) else 999
_EMPTY_IS_NULL = ("parent_id", "details")
_summarised = itemgetter(*map(SPAN_COLUMNS.index, ("trace_id", "start_ns", "end_ns", "status")))


def _insert_into(table: str, columns: Sequence[str]) -> str:
    """A statement that skips the rows that are already there. ``{}`` stands for the rows."""
    selected = ", ".join(
        f"nullif(column{number}, '')" if name in _EMPTY_IS_NULL else f"column{number}"
        for number, name in enumerate(columns, 1)
    )
    return f"INSERT OR IGNORE INTO {table} ({', '.join(columns)}) SELECT {selected} FROM {{}}"


_ADD_SPANS = _insert_into("spans", (*SPAN_COLUMNS, "trace"))
_ADD_USAGE = _insert_into("usage", USAGE_COLUMNS)
_ADD_DROPS = _insert_into("drops", DROP_COLUMNS)
_ADD_RESOURCES = _insert_into("resources", ("id", "attributes"))
_ADD_TARIFFS = f"""
INSERT OR IGNORE INTO tariffs SELECT tariff, {", ".join(TARIFF_FIELDS)} FROM usage NOT INDEXED WHERE id > ?
"""
_FIND_TRACES = f"""
SELECT group_concat(trace_id || ' ' || id) FROM {{}} CROSS JOIN traces WHERE {TRACE_KEY} = column1
"""
_ADD_TO_TRACES = """
INSERT INTO traces SELECT * FROM {} WHERE 1 ON CONFLICT (id) DO UPDATE SET
    start_ns = min(start_ns, excluded.start_ns), end_ns = max(end_ns, excluded.end_ns),
    span_count = span_count + excluded.span_count, error_count = error_count + excluded.error_count
"""


def add_spans(connection: sqlite3.Connection, spans: Sequence[Row]) -> None:
    facts = list(map(_summarised, spans))
    numbers = _numbers_of_traces(connection, {fact[0] for fact in facts})
    last = last_id(connection, "traces")
    # By trace id, its row in the traces table, as far as this batch goes.
    traces: dict[str, list[Any]] = {}
    for trace_id, start, end, status in facts:
        trace = traces.get(trace_id)
        if trace is None:
            number = numbers.get(trace_id) or (last := last + 1)
            trace = traces[trace_id] = [number, trace_id, start, end, 1, 0]
        else:
            trace[2:5] = min(trace[2], start), max(trace[3], end), trace[4] + 1
        if status == "error":
            trace[5] += 1
    _execute(connection, _ADD_TO_TRACES, list(traces.values()))
    _execute(connection, _ADD_SPANS, [(*span, traces[fact[0]][0]) for span, fact in zip(spans, facts)])


def add_usage(connection: sqlite3.Connection, calls: Sequence[Row]) -> None:
    last = last_id(connection, "usage")
    _execute(connection, _ADD_USAGE, calls)
    connection.execute(_ADD_TARIFFS, (last,))


def add_drops(connection: sqlite3.Connection, drops: Sequence[Row]) -> None:
    _execute(connection, _ADD_DROPS, drops)


def add_resources(connection: sqlite3.Connection, resources: Sequence[Row]) -> None:
    _execute(connection, _ADD_RESOURCES, resources)


def last_id(connection: sqlite3.Connection, table: str) -> int:
    [(last,)] = connection.execute(f"SELECT max(id) FROM {table}")
    return last or 0


def _numbers_of_traces(connection: sqlite3.Connection, trace_ids: set[str]) -> dict[str, int]:
    found = _execute(connection, _FIND_TRACES, list(zip(set(trace_keys(trace_ids)))))
    pairs = [pair.split() for (text,) in found if text for pair in text.split(",")]
    return {trace_id: int(number) for trace_id, number in pairs}


def _execute(connection: sqlite3.Connection, statement: str, rows: Sequence[Row]) -> list[Row]:
    """Run ``statement`` on as many of ``rows`` at a time as SQLite takes, and return the results."""
    results: list[Row] = []
    width = len(rows[0]) if rows else 1
    most = 1 << ((MAX_VARIABLES - 1) // width).bit_length() - 1
    for start in range(0, len(rows), most):
        chunk = rows[start : start + most]
        # Padding to a power of two lets a few prepared statements serve every size.
        size = 1 << (len(chunk) - 1).bit_length()
        parameters = [*chain.from_iterable(chunk), *[0] * ((size - len(chunk)) * width), len(chunk)]
        results += connection.execute(_sized(statement, width, size), parameters)
    return results


@lru_cache(maxsize=64)
def _sized(statement: str, width: int, size: int) -> str:
    values = ",".join([f"({','.join('?' * width)})"] * size)
    # Given a bare variable as the limit, a recent SQLite compiles the whole statement again at each run.
    return statement.format(f"(SELECT * FROM (VALUES {values}) LIMIT ? + 0)")
