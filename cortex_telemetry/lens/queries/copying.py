"""Read several stores as one, through a temporary store that holds each of their records once."""

from __future__ import annotations

import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from ..db import appending, rows
from ..db.conditions import Database
from ..db.connections import temporary_store, transaction

TABLES = {"spans": rows.SPAN_COLUMNS, "usage": rows.USAGE_COLUMNS, "scores": rows.SCORE_COLUMNS}
SMALL_TABLES = {
    "resources": ("id", "attributes"),
    "price_tables": ("id", "since_ns", "content"),
    "tariffs": rows.TARIFF_COLUMNS,
    "drops": rows.DROP_COLUMNS,
}
_CHUNK = 4096
# add_spans counted every span that it was given, and the unique index then turned the repeats away.
_RECOUNT = """
UPDATE traces SET (span_count, error_count) = (
    SELECT count(*), sum(status = 'error') FROM spans WHERE trace = traces.id
)"""


class Copy:
    """The temporary store is made at first use, and each later use adds the new rows."""

    def __init__(self) -> None:
        # Guards the fields below. Taken only inside connections.using(), so no child inherits it held.
        self._lock = threading.RLock()
        self._copy: sqlite3.Connection | None = None
        self._close: Callable[[], object] = lambda: None
        # The process that made the copy, and each store's id and number of edits to its ledger.
        self._origin: list[object] = []
        # By place of the store and table: the last id that was copied, and how many rows were.
        self._copied: dict[tuple[int, str], tuple[int, int]] = {}
        self._in_use = False

    @contextmanager
    def reading(
        self, stores: Sequence[sqlite3.Connection], tables: Collection[str]
    ) -> Iterator[sqlite3.Connection]:
        with self._lock:
            nested, self._in_use = self._in_use, True
            try:
                yield self._copy if nested and self._copy else self._updated(stores, tables)
            finally:
                self._in_use = nested

    def _updated(self, stores: Sequence[sqlite3.Connection], tables: Collection[str]) -> sqlite3.Connection:
        identity = "SELECT id, ledger_edits FROM store"
        origin = [os.getpid(), *(store.execute(identity).fetchall() for store in stores)]
        if self._copy is None or origin != self._origin or self._was_pruned(stores):
            self._close()
            self._copy, self._origin, self._copied = temporary_store(), origin, {}
            self._close = weakref.finalize(self, self._copy.close)
            self._copy.execute("DROP INDEX spans_by_trace")
            self._copy.execute("CREATE UNIQUE INDEX spans_by_trace ON spans (trace, span_id)")
        copy, copied = self._copy, dict(self._copied)
        with transaction(copy):
            for place, store in enumerate(stores):
                add_small_tables(copy, store)
                for table in tables:
                    last, total = copied.get((place, table), (0, 0))
                    total += _add_new_rows(copy, store, table, last)
                    copied[place, table] = appending.last_id(store, table), total
            if copied != self._copied and copy.execute(
                "SELECT (SELECT sum(span_count) FROM traces) > (SELECT count(*) FROM spans)"
            ).fetchall() == [(1,)]:
                copy.execute(_RECOUNT)
        self._copied = copied
        return copy

    def _was_pruned(self, stores: Sequence[sqlite3.Connection]) -> bool:
        return any(
            count(stores[place], table) - count(stores[place], table, after=last) != copied
            for (place, table), (last, copied) in self._copied.items()
        )


def add_small_tables(copy: sqlite3.Connection, source: Database) -> None:
    for table, columns in SMALL_TABLES.items():
        appending.add_rows(copy, table, columns, source.execute(f"SELECT * FROM {table}"))


def _add_new_rows(copy: sqlite3.Connection, store: sqlite3.Connection, table: str, last: int) -> int:
    new = store.execute(f"SELECT {', '.join(TABLES[table])} FROM {table} WHERE id > ?", (last,))
    added = 0
    while chunk := new.fetchmany(_CHUNK):
        added += len(chunk)
        if table == "spans":
            columns = list(zip(*chunk))
            attributes = columns[rows.SPAN_COLUMNS.index("attributes")]
            appending.add_spans(copy, columns, json.loads(f"[{','.join(attributes)}]"))
        elif table == "usage":
            appending.add_usage(copy, chunk, ())
        else:
            appending.add_rows(copy, table, TABLES[table], chunk)
    return added


def count(store: sqlite3.Connection, table: str, after: int = 0) -> int:
    # With no condition, SQLite counts the pages of its smallest index.
    [(total,)] = store.execute(f"SELECT count(*) FROM {table}{f' WHERE id > {after:d}' if after else ''}")
    return int(total)
