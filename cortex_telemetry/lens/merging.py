"""Read several stores as one, in which a record that several hold counts once.

The bill is summed in place, and a page of recent traces copies only those. Any other query runs on
a copy of everything.
"""

from __future__ import annotations

import heapq
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from operator import itemgetter

from ..records import SpanRecord, UsageEvent
from . import appending, listing, rows
from .connections import temporary_store, transaction
from .filters import ALWAYS, Sql

Progress = Callable[[int, int], object]
Stores = Sequence[sqlite3.Connection]

_CHUNK = 16_384
_ids_of = itemgetter(*map(rows.SPAN_COLUMNS.index, ("trace_id", "span_id")))


def without_repeated_calls(stores: Stores) -> Sql:
    """A condition on each store's ``usage`` that leaves out the calls that an earlier store holds."""
    if len(stores) == 1:
        return ALWAYS
    for store in stores:
        store.execute("CREATE TEMP TABLE repeated (id INTEGER PRIMARY KEY)")
    query = "SELECT event_id, ?, id FROM usage ORDER BY event_id"
    previous = None
    for event_id, place, number in heapq.merge(*(each.execute(query, (n,)) for n, each in enumerate(stores))):
        if event_id == previous:
            stores[place].execute("INSERT INTO repeated VALUES (?)", (number,))
        previous = event_id
    return Sql("id NOT IN repeated")


def records_of(stores: Stores, trace_id: str) -> tuple[list[SpanRecord], list[UsageEvent]]:
    spans = {span.span_id: span for store in stores for span in listing.spans_of(store, trace_id)}
    calls = {call.event_id: call for store in stores for call in listing.calls_of(store, trace_id)}
    return list(spans.values()), list(calls.values())


def newest(stores: Stores, period: tuple[int, int], most: int) -> tuple[set[str], int | None]:
    """The ids of the period's newest traces, and the latest start of those left out, if any are."""
    query = (
        "SELECT start_ns, trace_id FROM traces WHERE start_ns >= ? AND start_ns < ? ORDER BY 1 DESC LIMIT ?"
    )
    found = sorted(
        (row for store in stores for row in store.execute(query, (*period, most + 1))), reverse=True
    )
    return {trace_id for _, trace_id in found[:most]}, found[most][0] if len(found) > most else None


@contextmanager
def gathered(stores: Stores, trace_ids: Iterable[str]) -> Iterator[sqlite3.Connection]:
    """A temporary store that holds these traces whole."""
    with closing(temporary_store()) as copy:
        with transaction(copy):
            for trace_id in trace_ids:
                spans, calls = records_of(stores, trace_id)
                appending.add_spans(copy, rows.from_spans(spans, resource=0))
                appending.add_usage(copy, rows.from_usage(calls, resource=0))
        yield copy


def _add_unseen_spans(target: sqlite3.Connection, spans: Sequence[rows.Row]) -> None:
    """Unlike the ledger, the spans table has no unique key to turn a repeat away."""
    note = "INSERT OR IGNORE INTO seen VALUES (? || ?)"
    appending.add_spans(target, [span for span in spans if target.execute(note, _ids_of(span)).rowcount])


_TABLES: dict[str, tuple[Sequence[str], Callable[[sqlite3.Connection, Sequence[rows.Row]], None]]] = {
    "spans": (rows.SPAN_COLUMNS, _add_unseen_spans),
    "usage": (rows.USAGE_COLUMNS, appending.add_usage),
}


class Merged:
    """The copy of everything. It is made at first use, and each later use adds what is new."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress
        # Guards the fields below. Taken only inside connections.using(), so no child inherits it held.
        self._lock = threading.Lock()
        self._copy: sqlite3.Connection | None = None
        self._close: Callable[[], object] = lambda: None
        # The process that made the copy, and the ids of the stores that it was made from.
        self._origin: list[object] = []
        # By place of the store and table: the last id that was copied, and how many rows were.
        self._copied: dict[tuple[int, str], tuple[int, int]] = {}

    @contextmanager
    def reading(self, stores: Stores, tables: Collection[str]) -> Iterator[sqlite3.Connection]:
        with self._lock:
            origin = [os.getpid(), *(store.execute("SELECT id FROM store").fetchall() for store in stores)]
            if self._copy is None or origin != self._origin or self._was_pruned(stores):
                self._close()
                self._copy, self._origin, self._copied = temporary_store(), origin, {}
                self._close = weakref.finalize(self, self._copy.close)
                self._copy.execute("CREATE TABLE seen (ids TEXT PRIMARY KEY) WITHOUT ROWID")
            copy = self._copy
            copy.execute("PRAGMA query_only = OFF")
            for place, store in enumerate(stores):
                with transaction(copy):
                    appending.add_resources(copy, store.execute("SELECT * FROM resources").fetchall())
                    appending.add_drops(copy, store.execute("SELECT * FROM drops").fetchall())
                for table in tables:
                    self._add_new_rows(copy, store, place, table)
            copy.execute("PRAGMA query_only = ON")
            yield copy

    def _was_pruned(self, stores: Stores) -> bool:
        return any(
            _count(stores[place], table) - _count(stores[place], table, after=last) != copied
            for (place, table), (last, copied) in self._copied.items()
        )

    def _add_new_rows(
        self, copy: sqlite3.Connection, store: sqlite3.Connection, place: int, table: str
    ) -> None:
        columns, add = _TABLES[table]
        last, copied = self._copied.get((place, table), (0, 0))
        total = _count(store, table, after=last)
        new = store.execute(f"SELECT {', '.join(columns)} FROM {table} WHERE id > ?", (last,))
        for done in range(0, total, _CHUNK):
            with transaction(copy):
                add(copy, new.fetchmany(_CHUNK))
            if self._progress:
                self._progress(min(done + _CHUNK, total), total)
        self._copied[place, table] = appending.last_id(store, table), copied + total


def _count(store: sqlite3.Connection, table: str, after: int = 0) -> int:
    # With no condition, SQLite counts the pages of its smallest index.
    [(count,)] = store.execute(f"SELECT count(*) FROM {table}{f' WHERE id > {after:d}' if after else ''}")
    return int(count)
