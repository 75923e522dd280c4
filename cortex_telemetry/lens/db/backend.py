"""The ``lens`` backend: append spans, usage and scores to an SQLite file that many processes share."""

from __future__ import annotations

import math
import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ... import health
from ...config.settings import Settings
from ...delivery.backend import Backend, Rejected, RetryLater, TooLarge
from ...delivery.spool import folders, leftovers
from ...records import Score, SpanRecord, UsageEvent
from ..errors import StoreError
from ..times import DAY_NS
from . import appending, erasures, forking, pending_drops, pruning, rows
from .conditions import ALWAYS
from .connections import Writing, transaction, using
from .writers import Writer, own_writer, writer_for

# Waiting for another writer is routine, so only a longer wait is reported, as RetryLater.
LOCK_PATIENCE_SECONDS = 3.0
# SQLite's own wait holds up a fork and every greenlet, so it is short, and we sleep between tries.
_BUSY_SECONDS = 0.01
_CHECKPOINT_PATIENCE_SECONDS = 0.5
_DROPS_PATIENCE_SECONDS = 0.25
_IDLE_SECONDS = 1.0
_RETENTION_INTERVAL_SECONDS = 60.0
_RETENTION_SLICE_SECONDS = 0.25
_CHECKPOINT_INTERVAL_SECONDS = 1.0
_SWEEP_INTERVAL_SECONDS = 60.0
_SWEEP_SLICE_SECONDS = 1.0
# Usage and scores wait for as long as a fault lasts. Spans do so for a lock, and this long for a disk.
SPAN_PATIENCE_SECONDS = 10.0
_DISK_FAULTS = ("disk_full", "disk_error", "read_only", "cannot_open")


class LensBackend(Backend):
    """Opens the file at its first write, and closes it at a flush, at a fork and when idle."""

    name = "lens"
    batch_size = 8192
    kinds = ("span", "usage", "score")

    def __init__(self, settings: Settings) -> None:
        self._path = os.path.realpath(settings.lens_path)
        self._retention_days = settings.retention_days
        self._writer = self._own_writer = own_writer(settings)
        self._introduced: Writer | None = None  # the writer that the open store knows
        # A fork closes the connection from another thread, so touch it only inside using().
        self._writing: Writing | None = None
        self._own_spool = folders.folder_for(settings)
        self._next_sweep = 0.0 if self._own_spool else math.inf
        self._next_retention = 0.0
        pending_drops.expect(self._path)  # An earlier process may have left some.
        self.after_fork()

    def after_fork(self) -> None:
        self._last_write = self._last_flush = self._last_checkpoint = -math.inf
        # Whether the write-ahead log holds rows of ours that the main file lacks.
        self._needs_checkpoint = False
        # Whether we have set store.busy_inode since the last flush. A report on a copy, which has
        # another inode, learns from that mark that the copy may lack the latest calls.
        self._marked_busy = False
        self._failing_since = 0.0
        # No record from before this moment can still be dropped, but for its time in the queue.
        self._drops_noted_ns = time.time_ns()

    def write_as(self, resource: Mapping[str, Any] | None, prices: str | None) -> None:
        """Store the next rows as another process's, which left them in the spool. None ends that."""
        self._writer = self._own_writer if resource is None else writer_for(resource, prices)

    def write_spans(self, spans: Sequence[SpanRecord]) -> None:
        if not spans:
            return
        batch = rows.from_spans(spans, self._writer.resource), [span[6] for span in spans]
        self._append(lambda writing: appending.add_spans(writing.connection, *batch), may_drop=True)

    def write_usage(self, events: Sequence[UsageEvent]) -> None:
        batch = rows.from_usage(events, self._writer.resource, self._writer.price_table)

        def add(writing: Writing) -> None:
            with erasures.repeated(writing.connection, batch[0]):
                appending.add_usage(writing.connection, *batch)
            mark = "UPDATE store SET busy_inode = ? WHERE busy_inode IS NOT ?"
            if writing.connection.execute(mark, (writing.inode, writing.inode)).rowcount:
                self._last_checkpoint = -math.inf  # The mark has to be in the main file.
            self._marked_busy = True

        self._append(add)

    def write_scores(self, scores: Sequence[Score]) -> None:
        batch = rows.from_scores(scores, self._writer.resource)
        self._append(
            lambda writing: appending.add_rows(writing.connection, "scores", rows.SCORE_COLUMNS, batch)
        )

    def write_drops(self, drops: Mapping[tuple[str, str], int]) -> None:
        period = (self._drops_noted_ns - pending_drops.QUEUE_TIME_NS, time.time_ns(), os.getpid())
        self._store_drops([pending_drops.Drop(*period, *key, count) for key, count in drops.items()])

    def tick(self, flushing: bool) -> None:
        if pending_drops.are_waiting(self._path):
            self._store_drops([])
        if time.monotonic() >= self._next_sweep:  # An earlier process may have had another spoolDir.
            is_done = self.store_leftovers(_SWEEP_SLICE_SECONDS, but=self._own_spool)
            self._next_sweep = time.monotonic() + is_done * _SWEEP_INTERVAL_SECONDS
        if not self._failing_since:
            self._drops_noted_ns = time.time_ns()
        if self._retention_days is not None and time.monotonic() >= self._next_retention:
            self._apply_retention(self._retention_days)
        now = time.monotonic()
        if flushing:
            self._complete_main_file()
        else:
            self._checkpoint(0)
        # An application that flushes often keeps its connection and prepared statements.
        if now - (self._last_flush if flushing else self._last_write) > _IDLE_SECONDS:
            self._release()
        if flushing:
            self._last_flush = now

    def store_leftovers(self, seconds: float = math.inf, but: str | None = None) -> bool:
        """Store what dead processes left in the store's spools. False if some of it must wait."""
        deadline = time.monotonic() + seconds
        spools = [folder for folder in folders.folders_of(self._path) if folder != but]
        return all(leftovers.deliver(folder, self, deadline) for folder in spools)

    def close(self) -> None:
        self._complete_main_file()
        self._release()

    def _release(self) -> None:
        if self._writing is not None:
            with using(self._path):
                self._disconnect()

    def _complete_main_file(self) -> None:
        """Leave everything in the main file, so that a copy of it alone is complete."""
        if self._marked_busy and os.path.exists(self._path):
            with suppress(StoreError):
                unmark = "UPDATE store SET busy_inode = NULL"
                self._write(lambda writing: writing.connection.execute(unmark), _CHECKPOINT_PATIENCE_SECONDS)
                self._marked_busy = False
        self._checkpoint(_CHECKPOINT_PATIENCE_SECONDS)

    def _checkpoint(self, patience: float) -> None:
        def copy_log(writing: Writing) -> None:
            if not writing.checkpoint():
                raise sqlite3.OperationalError("database is locked")

        if self._needs_checkpoint and (self._writing or os.path.exists(self._path)):
            self._last_checkpoint = time.monotonic()
            with suppress(StoreError):  # The rows are safe in the log, and the next tick tries again.
                self._patiently(copy_log, patience, follow_path=False)
                self._needs_checkpoint = False

    def _append(self, add: Callable[[Writing], object], may_drop: bool = False) -> None:
        self._failing_since = self._failing_since or time.monotonic()
        try:
            self._write(add, LOCK_PATIENCE_SECONDS)
        except StoreError as error:
            is_recent = time.monotonic() - self._failing_since < SPAN_PATIENCE_SECONDS
            if may_drop and error.reason != "locked" and not (is_recent and error.reason in _DISK_FAULTS):
                raise Rejected(str(error), reason=error.reason) from None
            raise RetryLater(str(error)) from None
        except OverflowError as error:  # Splitting the batch finds the one record.
            raise TooLarge(f"{error}.") from None
        self._failing_since = 0.0
        if time.monotonic() - self._last_checkpoint > _CHECKPOINT_INTERVAL_SECONDS:
            self._checkpoint(0)

    def _store_drops(self, due: list[pending_drops.Drop]) -> None:
        def add(writing: Writing) -> None:
            # Only now, with the lock held, since no reader sees a count between its note and its row.
            due[:] = pending_drops.take(self._path, due)
            appending.add_rows(writing.connection, "drops", rows.DROP_COLUMNS, due)

        try:
            self._write(add, _DROPS_PATIENCE_SECONDS)
        except StoreError as error:
            pending_drops.keep(self._path, pending_drops.take(self._path, due), error.reason)

    def _write(self, add: Callable[[Writing], object], patience: float) -> None:
        def write(writing: Writing) -> None:
            with transaction(writing.connection):
                if self._introduced != self._writer:
                    appending.add_writer(writing.connection, self._writer)
                add(writing)
            self._introduced = self._writer

        self._patiently(write, patience)
        self._needs_checkpoint = True
        self._last_write = time.monotonic()

    def _apply_retention(self, days: float) -> None:
        """Delete for a short while, and go on at the next tick if more is due."""
        cutoff = max(time.time_ns() - round(min(days, 1e6) * DAY_NS), 0)
        deadline = time.monotonic() + _RETENTION_SLICE_SECONDS
        self._next_retention = time.monotonic() + _RETENTION_INTERVAL_SECONDS

        def prune(writing: Writing) -> None:
            for _ in pruning.delete_traces(writing.connection, cutoff, ALWAYS):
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

    def _patiently(self, action: Callable[[Writing], None], seconds: float, follow_path: bool = True) -> None:
        """Run ``action``, and again for up to ``seconds`` while the store is locked."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                with using(self._path):
                    try:
                        return action(self._connect(follow_path))
                    except sqlite3.Error as error:
                        if "locked" not in str(error):  # The next write starts afresh.
                            self._disconnect()
                        raise
            except StoreError as error:
                if error.reason != "locked" or time.monotonic() >= deadline:
                    raise
            time.sleep(_BUSY_SECONDS / 2)

    def _connect(self, follow_path: bool) -> Writing:
        if follow_path and self._writing is not None and self._writing.was_moved():
            self._disconnect()
        if self._writing is None:
            self._writing, self._introduced = Writing(self._path, _BUSY_SECONDS), None
            forking.closers.add(self._disconnect)
            # Otherwise each statement saves the pages that it changes in a temporary file.
            self._writing.connection.execute("PRAGMA temp_store = MEMORY")
        return self._writing

    def _disconnect(self) -> None:
        writing, self._writing = self._writing, None
        forking.closers.discard(self._disconnect)
        if writing is None:
            return
        # A file that was moved left its log behind, and SQLite does not copy that log in when it closes.
        deadline = time.monotonic() + LOCK_PATIENCE_SECONDS
        while writing.was_moved() and time.monotonic() < deadline:
            with suppress(sqlite3.Error):
                if writing.checkpoint():
                    break
            time.sleep(_BUSY_SECONDS)
        writing.close()
