"""The ``lens`` backend: append spans and usage to an SQLite file that many processes share."""

from __future__ import annotations

import math
import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence

from ... import health
from ...config.resource import resource_of
from ...config.settings import Settings
from ...delivery.backend import Backend, Rejected, RetryLater, TooLarge
from ...records import SpanRecord, UsageEvent
from ...text import encodable
from ..errors import StoreError
from ..times import DAY_NS, SECOND_NS
from . import appending, forking, pending_drops, pruning, rows
from .connections import open_for_writing, transaction, using
from .filters import ALWAYS

# Waiting for another writer is routine, so only a longer wait is reported, as RetryLater.
LOCK_PATIENCE_SECONDS = 3.0
# SQLite's own wait holds up a fork and every greenlet, so it is short, and we sleep between tries.
_BUSY_SECONDS = 0.01
_CHECKPOINT_PATIENCE_SECONDS = 0.5
_DROPS_PATIENCE_SECONDS = 0.25
_IDLE_SECONDS = 1.0
_RETENTION_INTERVAL_SECONDS = 60.0
_RETENTION_SLICE_SECONDS = 0.25
# A record that is dropped may be older than the drop, by the time that it spent in the queue.
_QUEUE_TIME_NS = 5 * SECOND_NS


class LensBackend(Backend):
    """Opens the file at its first write, and closes it at a flush, at a fork and when idle."""

    name = "lens"
    batch_size = 4096

    def __init__(self, settings: Settings) -> None:
        self._path = os.path.realpath(settings.lens_path)
        self._retention_days = settings.retention_days
        # So that export can send each span under its own service, and a report can name the price file.
        prices = {rows.PRICE_FILE: encodable(settings.prices)} if settings.prices else {}
        self._resource_json = rows.to_json({**resource_of(settings), **prices})
        self._resource = rows.content_id(self._resource_json)
        # A fork closes the connection from another thread, so touch it only inside using().
        self._connection: sqlite3.Connection | None = None
        self._inodes: list[int] | None = []
        self._next_retention = 0.0
        pending_drops.expect(self._path)  # An earlier process may have left some.
        self.after_fork()

    def after_fork(self) -> None:
        self._last_write = self._last_flush = -math.inf
        # Whether the write-ahead log holds rows of ours that the main file lacks.
        self._needs_checkpoint = False
        self._failing = False
        # No record from before this moment can still be dropped, but for its time in the queue.
        self._drops_noted_ns = time.time_ns()

    def write_spans(self, spans: Sequence[SpanRecord]) -> None:
        self._append(appending.add_spans, rows.from_spans(spans, self._resource))

    def write_usage(self, events: Sequence[UsageEvent]) -> None:
        self._append(appending.add_usage, rows.from_usage(events, self._resource))

    def write_drops(self, drops: Mapping[tuple[str, str], int]) -> None:
        period = (self._drops_noted_ns - _QUEUE_TIME_NS, time.time_ns(), os.getpid())
        self._store_drops([pending_drops.Drop(*period, *key, count) for key, count in drops.items()])

    def tick(self, flushing: bool) -> None:
        if pending_drops.are_waiting(self._path):
            self._store_drops([])
        if not self._failing:
            self._drops_noted_ns = time.time_ns()
        if self._retention_days is not None and time.monotonic() >= self._next_retention:
            self._apply_retention(self._retention_days)
        now = time.monotonic()
        if now - self._last_write > _IDLE_SECONDS or (flushing and now - self._last_flush > _IDLE_SECONDS):
            self.close()
        elif flushing:  # An application that flushes often keeps its connection and prepared statements.
            self._complete_main_file()
        if flushing:
            self._last_flush = now

    def close(self) -> None:
        self._complete_main_file()
        if self._connection is not None:
            with using(self._path):
                self._disconnect()

    def _complete_main_file(self) -> None:
        """Leave everything in the main file, so that a copy of it alone is complete."""
        if self._needs_checkpoint and os.path.exists(self._path):
            self._needs_checkpoint = False
            try:
                self._patiently(_Checkpoint(), _CHECKPOINT_PATIENCE_SECONDS)
            except StoreError as error:
                # The rows are safe in the log. A long reader is holding them there.
                self._needs_checkpoint = error.reason == "locked"

    def _append(
        self, add: Callable[[sqlite3.Connection, Sequence[rows.Row]], None], batch: list[rows.Row]
    ) -> None:
        self._failing = True
        try:
            self._write(lambda connection: add(connection, batch), LOCK_PATIENCE_SECONDS)
        except StoreError as error:
            if error.reason == "locked":
                raise RetryLater(str(error)) from None
            raise Rejected(str(error), reason=error.reason) from None
        except OverflowError as error:  # Splitting the batch finds the one record.
            raise TooLarge(f"{error}.") from None
        self._failing = False

    def _store_drops(self, due: list[pending_drops.Drop]) -> None:
        def add(connection: sqlite3.Connection) -> None:
            # Only now, with the lock held, since no reader sees a count between its note and its row.
            due[:] = pending_drops.take(self._path, due)
            appending.add_drops(connection, due)

        try:
            self._write(add, _DROPS_PATIENCE_SECONDS)
        except StoreError as error:
            pending_drops.keep(self._path, pending_drops.take(self._path, due), error.reason)

    def _write(self, add: Callable[[sqlite3.Connection], None], patience: float) -> None:
        def write(connection: sqlite3.Connection) -> None:
            with transaction(connection):
                add(connection)

        self._patiently(write, patience)
        self._needs_checkpoint = True
        self._last_write = time.monotonic()

    def _apply_retention(self, days: float) -> None:
        """Delete for a short while, and go on at the next tick if more is due."""
        cutoff = max(time.time_ns() - round(min(days, 1e6) * DAY_NS), 0)
        deadline = time.monotonic() + _RETENTION_SLICE_SECONDS
        self._next_retention = time.monotonic() + _RETENTION_INTERVAL_SECONDS

        def prune(connection: sqlite3.Connection) -> None:
            for _ in pruning.delete_traces(connection, cutoff, ALWAYS):
                self._needs_checkpoint = True
                if time.monotonic() > deadline:
                    self._next_retention = 0.0
                    return

        try:
            if os.path.exists(self._path):
                self._patiently(prune, _RETENTION_SLICE_SECONDS)
        except StoreError as error:
            if error.reason != "locked":
                health.fail(self.name, "retention", f"Old traces were not deleted. {error}")

    def _patiently(self, action: Callable[[sqlite3.Connection], None], seconds: float) -> None:
        """Run ``action``, and again for up to ``seconds`` while the store is locked."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                with using(self._path):
                    try:
                        return action(self._connect())
                    except sqlite3.Error as error:
                        if "locked" not in str(error):  # The next write starts afresh.
                            self._disconnect()
                        raise
            except StoreError as error:
                if error.reason != "locked" or time.monotonic() >= deadline:
                    raise
            time.sleep(_BUSY_SECONDS / 2)

    def _connect(self) -> sqlite3.Connection:
        if self._connection is not None and _inodes_of(self._path) != self._inodes:
            # The file or its log was deleted or moved. Whatever we added to it now would never be seen.
            self._disconnect()
        if self._connection is None:
            self._connection = open_for_writing(self._path, _BUSY_SECONDS)
            forking.closers.add(self._disconnect)
            # Otherwise each statement saves the pages that it changes in a temporary file.
            self._connection.execute("PRAGMA temp_store = MEMORY")
            with transaction(self._connection):
                appending.add_resources(self._connection, [(self._resource, self._resource_json)])
            self._inodes = _inodes_of(self._path)
        return self._connection

    def _disconnect(self) -> None:
        connection, self._connection, self._inodes = self._connection, None, []
        forking.closers.discard(self._disconnect)
        if connection is not None:
            connection.close()


class _Checkpoint:
    """Copies the log into the main file, as far as the log reached at the first try. It blocks nobody."""

    _goal = math.inf

    def __call__(self, connection: sqlite3.Connection) -> None:
        [(blocked, length, copied)] = connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
        if not blocked:
            self._goal = min(self._goal, length)
        if blocked or copied < self._goal:
            raise sqlite3.OperationalError("database is locked")


def _inodes_of(path: str) -> list[int] | None:
    try:
        return [os.stat(file).st_ino for file in (path, f"{path}-wal")]
    except FileNotFoundError:
        return None
