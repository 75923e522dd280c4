"""A temporary store with the records of several, for the queries that need them in one table."""

from __future__ import annotations

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter

from ..db import appending, rows
from ..db.connections import temporary_store, transaction
from .merging import Stores

_CHUNK = 16_384
_ids_of = itemgetter(*map(rows.SPAN_COLUMNS.index, ("trace_id", "span_id")))


def _add_unseen_spans(target: sqlite3.Connection, spans: Sequence[rows.Row]) -> None:
    """Unlike the ledger, the spans table has no unique key to turn a repeat away."""
    note = "INSERT OR IGNORE INTO seen VALUES (? || ?)"
    appending.add_spans(target, [span for span in spans if target.execute(note, _ids_of(span)).rowcount])


_TABLES: dict[str, tuple[Sequence[str], Callable[[sqlite3.Connection, Sequence[rows.Row]], None]]] = {
    "spans": (rows.SPAN_COLUMNS, _add_unseen_spans),
    "usage": (rows.USAGE_COLUMNS, appending.add_usage),
}


class Copy:
    """It is made at first use, and each later use adds what is new."""

    def __init__(self) -> None:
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
            yield copy

    def _was_pruned(self, stores: Stores) -> bool:
        return any(
            count(stores[place], table) - count(stores[place], table, after=last) != copied
            for (place, table), (last, copied) in self._copied.items()
        )

    def _add_new_rows(
        self, copy: sqlite3.Connection, store: sqlite3.Connection, place: int, table: str
    ) -> None:
        columns, add = _TABLES[table]
        last, copied = self._copied.get((place, table), (0, 0))
        new = store.execute(f"SELECT {', '.join(columns)} FROM {table} WHERE id > ?", (last,))
        with transaction(copy):
            while chunk := new.fetchmany(_CHUNK):
                add(copy, chunk)
                copied += len(chunk)
        self._copied[place, table] = appending.last_id(store, table), copied


def count(store: sqlite3.Connection, table: str, after: int = 0) -> int:
    # With no condition, SQLite counts the pages of its smallest index.
    [(total,)] = store.execute(f"SELECT count(*) FROM {table}{f' WHERE id > {after:d}' if after else ''}")
    return int(total)
