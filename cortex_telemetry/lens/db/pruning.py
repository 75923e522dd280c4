"""Delete old rows, in short transactions that let other writers in between."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from operator import add
from typing import NamedTuple

from ..times import EARLIEST_NS
from .connections import transaction
from .filters import Sql

# Under the 999 variables of an old SQLite.
_CHUNK = 500


class Pruned(NamedTuple):
    traces: int = 0
    spans: int = 0
    calls: int = 0

    def plus(self, other: Pruned) -> Pruned:
        return Pruned._make(map(add, self, other))


def count(connection: sqlite3.Connection, before_ns: int, traces: Sql, calls: Sql | None) -> Pruned:
    """What ``delete_traces`` and ``delete_calls`` would delete."""
    old = _old_traces(before_ns, traces)
    [found] = connection.execute(
        f"SELECT count(*), coalesce(sum(span_count), 0) FROM traces WHERE {old.text}", old.parameters
    )
    if calls is None:
        return Pruned(*found)
    old = _old_calls(before_ns, calls)
    [(total,)] = connection.execute(f"SELECT count(*) FROM usage WHERE {old.text}", old.parameters)
    return Pruned(found[0], found[1], total)


def delete_traces(connection: sqlite3.Connection, before_ns: int, condition: Sql) -> Iterator[Pruned]:
    """Delete the whole traces that ended before a moment. Yields after each transaction."""
    old = _old_traces(before_ns, condition)
    position = EARLIEST_NS
    while found := connection.execute(
        f"SELECT start_ns, id FROM traces WHERE start_ns >= ? AND {old.text} "
        f"ORDER BY start_ns LIMIT {_CHUNK}",
        (position, *old.parameters),
    ).fetchall():
        position = found[-1][0]
        # The search ran without the lock. Since then a trace may have grown, or its id have been reused.
        chosen = f"FROM traces NOT INDEXED WHERE id IN ({','.join('?' * len(found))}) AND {old.text}"
        parameters = (*(number for _, number in found), *old.parameters)
        with transaction(connection):
            ids = ",".join(str(number) for (number,) in connection.execute(f"SELECT id {chosen}", parameters))
            spans = connection.execute(f"DELETE FROM spans WHERE trace IN ({ids})")
            traces = connection.execute(f"DELETE FROM traces WHERE id IN ({ids})")
        yield Pruned(traces.rowcount, spans.rowcount)


def delete_calls(connection: sqlite3.Connection, before_ns: int, condition: Sql) -> Iterator[Pruned]:
    old = _old_calls(before_ns, condition)
    position = 0
    while found := connection.execute(
        f"SELECT id FROM usage NOT INDEXED WHERE id > ? AND {old.text} ORDER BY id LIMIT {_CHUNK}",
        (position, *old.parameters),
    ).fetchall():
        ids = [row[0] for row in found]
        position = ids[-1]
        with transaction(connection):
            calls = connection.execute(f"DELETE FROM usage WHERE id IN ({','.join('?' * len(ids))})", ids)
        yield Pruned(calls=calls.rowcount)


def _old_traces(before_ns: int, condition: Sql) -> Sql:
    return Sql(
        f"start_ns < ? AND end_ns < ? AND {condition.text}", (before_ns, before_ns, *condition.parameters)
    )


def _old_calls(before_ns: int, condition: Sql) -> Sql:
    return Sql(f"time_ns < ? AND {condition.text}", (before_ns, *condition.parameters))
