"""Add rows to a store, and keep the two derived tables in step. Call these inside a transaction."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

from .rows import DROP_COLUMNS, SPAN_COLUMNS, TARIFF_FIELDS, USAGE_COLUMNS, Row

MAX_VARIABLES = 32_766 if sqlite3.sqlite_version_info >= (3, 32) else 999
_EMPTY_IS_NULL = ("parent_id", "details")

# Both read the rows after a given id. NOT INDEXED keeps the planner from scanning another index.
_SUMMARISE_TRACES = """
INSERT INTO traces SELECT trace_id, min(start_ns), max(end_ns), count(*), sum(status = 'error')
FROM spans NOT INDEXED WHERE id > ? GROUP BY trace_id
ON CONFLICT (trace_id) DO UPDATE SET
    start_ns = min(start_ns, excluded.start_ns), end_ns = max(end_ns, excluded.end_ns),
    span_count = span_count + excluded.span_count, error_count = error_count + excluded.error_count
"""
_LIST_TARIFFS = f"""
INSERT OR IGNORE INTO tariffs SELECT tariff, {", ".join(TARIFF_FIELDS)} FROM usage NOT INDEXED WHERE id > ?
"""


def add_spans(connection: sqlite3.Connection, rows: Sequence[Row]) -> None:
    last = last_id(connection, "spans")
    _insert(connection, "spans", SPAN_COLUMNS, rows)
    connection.execute(_SUMMARISE_TRACES, (last,))


def add_usage(connection: sqlite3.Connection, rows: Sequence[Row]) -> None:
    last = last_id(connection, "usage")
    _insert(connection, "usage", USAGE_COLUMNS, rows)
    connection.execute(_LIST_TARIFFS, (last,))


def add_drops(connection: sqlite3.Connection, rows: Sequence[Row]) -> None:
    _insert(connection, "drops", DROP_COLUMNS, rows)


def add_resources(connection: sqlite3.Connection, rows: Sequence[Row]) -> None:
    _insert(connection, "resources", ("id", "attributes"), rows)


def last_id(connection: sqlite3.Connection, table: str) -> int:
    [(last,)] = connection.execute(f"SELECT max(id) FROM {table}")
    return last or 0


def _insert(
    connection: sqlite3.Connection, table: str, columns: tuple[str, ...], rows: Sequence[Row]
) -> None:
    """Insert with few statements, skipping rows that are already there.

    ``executemany`` gives up the GIL for every row, and a busy application keeps it for 5 ms each time.
    """
    most = 1 << ((MAX_VARIABLES - 1) // len(columns)).bit_length() - 1
    for start in range(0, len(rows), most):
        chunk = rows[start : start + most]
        # Padding to a power of two lets a few prepared statements serve every size.
        size = 1 << (len(chunk) - 1).bit_length()
        padding = [0] * ((size - len(chunk)) * len(columns))
        connection.execute(
            _statement(table, columns, size), [*chain.from_iterable(chunk), *padding, len(chunk)]
        )


@lru_cache(maxsize=64)
def _statement(table: str, columns: tuple[str, ...], size: int) -> str:
    values = ",".join([f"({','.join('?' * len(columns))})"] * size)
    selected = ", ".join(
        f"nullif(column{number}, '')" if name in _EMPTY_IS_NULL else f"column{number}"
        for number, name in enumerate(columns, 1)
    )
    target = f"{table} ({', '.join(columns)})"
    return f"INSERT OR IGNORE INTO {target} SELECT {selected} FROM (VALUES {values}) LIMIT ?"
