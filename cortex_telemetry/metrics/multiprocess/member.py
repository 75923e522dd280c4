"""This process as a member of a group: it publishes its snapshot, and merges the others'."""

from __future__ import annotations

import _thread
import contextlib
import os
import threading
import time
from collections.abc import Callable
from operator import le
from typing import Any, BinaryIO

from ... import health
from ...lifecycle import threads
from ..model import CUMULATIVE, Table
from ..pacing import politely, without_functions
from . import merging
from .folder import SUFFIX, Contents, Folder
from .snapshots import Encoder, Entry, Slot, Snapshot

PUBLISH_SECONDS = 1.0
# After SIGTERM a server finishes its requests and may then die with no further warning.
_HURRIED_SECONDS = 0.02
_HURRY_LASTS_SECONDS = 60.0


class Member:
    def __init__(self, folder: Folder, read_own: Callable[[], Snapshot]) -> None:
        self.folder = folder
        self._read_own = read_own
        self._pid = os.getpid()
        # Not the pid, which comes round again. The time sorts members by age.
        self._name = f"cortex-{time.time_ns():x}-{os.urandom(6).hex()}{SUFFIX}"
        self._encoder = Encoder()
        # Keeps an older snapshot from replacing a newer one. A signal handler or a greenlet can still
        # start a second publication inside the first; the later one then wins.
        self._lock = threading.RLock()
        # The published file, then any drafts. Each stays open, because that holds its lock.
        self._files: list[BinaryIO] = []
        self._snapshot = Snapshot([])
        # Where the snapshot was last published, and its lines.
        self._published: tuple[str, list[bytes]] | None = None
        self._parent: Member | None = None
        # Set once the folder is removed at exit, for the scrapes of the last moments.
        self._last_view: Contents | None = None
        self._hurry_until = 0.0
        # Held, but for the moment when the thread is woken. None while no thread should run.
        self._alarm: Any = None

    def start(self) -> None:
        """Publish now, and then from a thread."""
        self.publish()
        threads.start_thread(self._new_loop(), "metrics")

    def pause(self) -> None:
        """Publish no more, until ``start`` is called again."""
        self._alarm = None

    def stop(self, exiting: bool) -> None:
        self.publish()
        if not exiting:
            self._hurry_until = time.monotonic() + _HURRY_LASTS_SECONDS
            self._wake()
        elif self.folder.ends_with(self._name) and self._lock.acquire(timeout=PUBLISH_SECONDS):
            try:
                self._last_view = self._others()
                self.folder.remove()
            finally:
                self._lock.release()

    def forget(self) -> None:
        """In a forked child: let go of what belongs to the parent."""
        self._alarm = None
        for file in self._files:
            _discard(file)

    def child(self) -> Member:
        """In a forked child: its own member. It touches no file yet, since it may soon change user."""
        child = Member(self.folder, self._read_own)
        child._parent, self._parent = self, None
        if threads.threads_are_greenlets():
            # Thread.start() would run the hub, which gevent has yet to reset.
            _thread.start_new_thread(child._new_loop(), ())
        else:
            threads.start_thread(child._new_loop(), "metrics")
        return child

    def publish(self) -> None:
        """Publish without calling the application or waiting long, as a signal handler must."""
        without_functions(lambda: self._publish(PUBLISH_SECONDS))

    def merged(self, slot: Slot) -> list[Table]:
        """A registry's tables for the whole group.

        All of it has been published, so a later scrape of any member sees at least as much.
        """
        contents = self._others()
        self._publish(-1)
        own = self._snapshot
        live = [snapshot for _, snapshot in sorted({**contents.live, self._name: own}.items())]
        return merging.merge(own, live, list(contents.dead.values()), slot)

    def ports_of_others(self) -> set[int]:
        return {port for snapshot in self._others().live.values() for port in snapshot.ports}

    def _new_loop(self) -> Callable[[], None]:
        alarm = self._alarm = _thread.allocate_lock()
        alarm.acquire()

        def loop() -> None:
            took = 0.0
            while True:
                hurried = time.monotonic() < self._hurry_until
                # However long a publication takes, it leaves the application most of the time.
                alarm.acquire(timeout=max(_HURRIED_SECONDS if hurried else PUBLISH_SECONDS - took, 2 * took))
                if self._alarm is not alarm:
                    return
                began = time.thread_time()
                politely(lambda: self._publish(-1))
                took = time.thread_time() - began

        return loop

    def _wake(self) -> None:
        with contextlib.suppress(RuntimeError, AttributeError):  # It is awake, or there is no thread.
            self._alarm.release()

    def _others(self) -> Contents:
        if self._last_view is not None:
            return self._last_view
        try:
            self._prepare()
            return self.folder.read(but=self._name)
        except OSError as error:
            self._report(error)
            return Contents({}, {}, [])

    def _prepare(self) -> None:
        parent = self._parent
        if not self.folder.prepare() or parent is None or parent._published is None:
            return
        # The parent cannot publish here: it has ended, or is another user. Its counts still belong.
        path, lines = parent._published
        if path != self.folder.path or os.getppid() != parent._pid:
            with self.folder.draft(parent._name) as draft:
                self.folder.commit(draft, lines)

    def _publish(self, timeout: float) -> None:
        if not self._lock.acquire(timeout=timeout):
            return
        try:
            if self._published is None:
                self._others()  # Each newcomer archives the dead, so files do not pile up unscraped.
            if self._last_view is None:
                self._write()
        except Exception as error:
            self._report(error)
        finally:
            self._lock.release()

    def _write(self) -> None:
        previous = self._snapshot
        try:
            self._prepare()
            draft = self.folder.draft(self._name)
        except OSError:
            self._snapshot = self._next(previous)  # A scrape of this process still shows its values.
            raise
        # The draft comes before the reading. A publication that interrupts this one takes the draft's
        # path away, so these older values can no longer be committed.
        files = self._files
        files.append(draft)
        try:
            snapshot = self._next(previous)
            lines = self._encoder.encode(snapshot)
            if files[-1] is draft:
                self._snapshot = snapshot
                self.folder.commit(draft, lines)
                self._published = self.folder.path, lines
                while draft in files and files[0] is not draft:
                    _discard(files.pop(0))
        except Exception:
            if files[-1] is draft:
                _discard(files.pop())
                raise

    def _next(self, previous: Snapshot) -> Snapshot:
        """Read this process. What a removed series had counted is kept, if others have that series too."""
        snapshot = self._read_own()
        now = {(slot, table.shape.identity()): table for slot, _, table in snapshot.entries}
        retired: dict[Any, list[Table]] = {}
        others = None
        for slot, is_retired, table in previous.entries:
            family = slot, table.shape.identity()
            if not is_retired:
                table = _lost(table, now.get(family))
                if table.keys:
                    others = others or self._others()
                    shared = merging.keys_of([*others.live.values(), *others.dead.values()], *family)
                    table = table.select([index for index, key in enumerate(table.keys) if key in shared])
            if table.keys:
                retired.setdefault(family, []).append(table)
        for (slot, _), tables in retired.items():
            kept = merging.add_exactly(tables[0].shape, tables) if others else tables
            snapshot.entries.extend(Entry(slot, True, table) for table in kept)
        return snapshot

    def _report(self, error: Exception) -> None:
        detail = (
            f"Cannot share metrics through {self.folder.path}: {error!r}. Scrapes miss some processes. "
            "Set multiprocessDir to a folder that all of them can write to."
        )
        health.fail("multiprocess", "folder", detail)


def _discard(file: Any) -> None:
    # Not close(), which would first write out what a failed or inherited draft still buffers.
    file.raw.close()


def _lost(before: Table, now: Table | None) -> Table:
    """The series of ``before`` that have since been removed or reset."""
    if before.shape.type not in CUMULATIVE:
        return before.select([])
    rising: Callable[[Any, Any], bool] = le if before.shape.type == "counter" else _counts_rise
    if now and before.keys == now.keys[: len(before.keys)] and all(map(rising, before.rows, now.rows)):
        return before.select([])
    rows = dict(zip(now.keys, now.rows)) if now else {}
    pairs = enumerate(zip(before.keys, before.rows))
    return before.select(
        [index for index, (key, row) in pairs if key not in rows or not rising(row, rows[key])]
    )


def _counts_rise(before: tuple[Any, ...], now: tuple[Any, ...]) -> bool:
    return before is now or all(map(le, before[:-1], now))
