"""Show several stores as one, by copying them into a private temporary store.

Each record is copied once, whichever files hold it, so every query works on the copy unchanged.
"""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from operator import itemgetter

from . import appending, rows
from .connections import PATIENCE_SECONDS, open_for_writing, reading, transaction, using

Progress = Callable[[int, int], object]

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


class Merged:
    def __init__(self, sources: Sequence[str], progress: Progress | None) -> None:
        self._sources = sources
        self._progress = progress
        folder = os.path.realpath(tempfile.mkdtemp(prefix="cortex-telemetry-"))
        weakref.finalize(self, _remove, folder, os.getpid())
        self._path = os.path.join(folder, "merged.db")
        # By path, store id and table, the last id that was copied. Guarded by _lock.
        self._copied: dict[tuple[str, str, str], int] = {}
        self._lock = threading.Lock()

    def refreshed(self, tables: Collection[str]) -> str:
        """Copy what is new in ``tables``, and return the path of the copy."""
        with self._lock, using(self._path), closing(open_for_writing(self._path, PATIENCE_SECONDS)) as target:
            target.execute("PRAGMA synchronous = OFF")
            target.execute("CREATE TABLE IF NOT EXISTS seen (ids TEXT PRIMARY KEY) WITHOUT ROWID")
            for path in self._sources:
                with reading(path) as source:
                    with transaction(target):
                        appending.add_resources(target, source.execute("SELECT * FROM resources").fetchall())
                        appending.add_drops(target, source.execute("SELECT * FROM drops").fetchall())
                    [(store_id,)] = source.execute("SELECT id FROM store")
                    for table in tables:
                        self._copy(source, target, (path, store_id, table))
        return self._path

    def _copy(
        self, source: sqlite3.Connection, target: sqlite3.Connection, key: tuple[str, str, str]
    ) -> None:
        table = key[2]
        columns, add = _TABLES[table]
        start, end = self._copied.get(key, 0), appending.last_id(source, table)
        new = source.execute(f"SELECT {', '.join(columns)} FROM {table} WHERE id > ?", (start,))
        [(total,)] = source.execute(f"SELECT count(*) FROM {table} WHERE id > ?", (start,))
        done = 0
        while chunk := new.fetchmany(_CHUNK):
            with transaction(target):
                add(target, chunk)
            done += len(chunk)
            if self._progress:
                self._progress(done, total)
        if total:
            self._copied[key] = end


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves it to its parent.
        shutil.rmtree(folder, ignore_errors=True)
