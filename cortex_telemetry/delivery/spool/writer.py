"""This process's spool: append each record before its call returns, and keep the files in order.

An append takes no lock. ``os.write`` gives up the GIL, so a lock around it would make every thread wait
for the one that is waiting to get the GIL back. A memory map is faster still, but kills the process with
SIGBUS when its disk is full.
"""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from os import write as _write
from typing import Any

from ... import health
from ...config.settings import Settings
from ...records import Score, UsageEvent
from ...redaction.identifiers import masked_event
from . import folders
from .lines import STREAMS, Header, line
from .payloads import origin_to_json, to_json, usage_to_json
from .reader import owed_by
from .segment import Segment

SEGMENT_BYTES = 2**20
_MAX_MEMORY_BYTES = 256 * 2**20
_SMALLEST_LINE_BYTES = 100
# With no folder, a line only measures its record. Only attributes make one much larger than this.
_USUAL_PAYLOAD = " " * 300
_FILES_PER_READ = 32
_DAY_SECONDS = 86_400
UNCLAIMED_DAYS = 30


class Spool:
    """With no ``folder``, or while it cannot be written, the same segments are held in memory alone."""

    def __init__(self, settings: Settings, folder: str | None, header: Header) -> None:
        self.folder = folder
        self._header = header
        self._takers = header.takers()
        self._is_closed = False
        # The store whose readers have yet to be told of this folder.
        self._unsigned_store = settings.lens_path if "lens" in settings.backend else None
        self._max_bytes = settings.max_spool_bytes
        self._max_in_memory = settings.max_usage_queue_size
        self._segment_bytes = min(
            SEGMENT_BYTES, self._max_bytes // 8, self._max_in_memory * _SMALLEST_LINE_BYTES // 4
        )
        # The pipeline sets these three. It is woken for each record whose position wake_every divides.
        self.wake: Callable[[bool], object] = bool
        self.wake_every = 1
        self.on_loss: Callable[[str, str, str, int], object] = lambda key, kind, reason, count: None
        self._start()

    def _start(self) -> None:
        self._active = Segment(self._header)
        self._rotate_at = self._segment_bytes
        # Oldest first. Replaced and never changed, so that workers read it without a lock.
        self.segments = [self._active]
        # Held to replace the segments. Producers never wait for it: they leave the work to its holder.
        self._tidying = threading.Lock()
        # Held to create a file. Re-entrant, because a signal handler or __del__ may record a call.
        self._creating = threading.RLock()
        self._claim: folders.Claim | None = None
        # By event id, the payloads of the open calls. A call changes its entry before it appends its line,
        # and a rotation copies the entries after it has switched files. So the newest file knows them all.
        self._open: dict[str, tuple[str, UsageEvent, str]] = {}  # each with its event and its origin's JSON
        self._order = itertools.count(1).__next__
        self._not_for_us: set[str] = set()  # file ids

    def after_fork(self) -> None:
        """The files stay the parent's. Closing our copy of its lock leaves the lock held."""
        for segment in self.segments:
            segment.close()
        if self._claim:
            os.close(self._claim.descriptor)
        self._start()

    def announce(self, event: UsageEvent) -> None:
        if self.folder:
            event = masked_event(event)
            origin = origin_to_json(event)
            payload = usage_to_json(event, origin)
            self._open[event[0]] = payload, event, origin
            self._add(None, None, f"open {self._order()} {event[0]} {payload}")

    def withdraw(self, event_id: str) -> None:
        if self._open.pop(event_id, None):
            self._add(None, None, f"closed {self._order()} {event_id} ")

    def add_usage(self, event: UsageEvent) -> None:
        event = masked_event(event)
        opened = self._open.pop(event[0], None)
        if opened and opened[1][7] == event[7] and opened[1][10:13] == event[10:13]:  # the same origin
            payload = usage_to_json(event, opened[2])
        else:
            payload = usage_to_json(event) if self.folder or "attributes" in event[7] else _USUAL_PAYLOAD
        self._add("usage", event, f"{event[0]} {payload}")

    def add_score(self, score: Score) -> None:
        self._add("score", score, f"- {to_json(score)}")

    def _add(self, stream: str | None, record: Any, text: str) -> None:
        while True:
            segment = self._active
            segment.writers.append(None)
            if segment is self._active:
                break
            segment.writers.pop()
        try:
            if stream:
                records = segment.records[stream]  # type: ignore[index]
                records.append(record)
                position = len(records)
                while records[position - 1] is not record:  # Another thread has appended since.
                    position -= 1
                text = f"{stream} {position} {text}"
            self._write(segment, line(text))
        finally:
            segment.writers.pop()
        if segment.size > self._rotate_at:
            self.tidy()
            self.wake(self._is_crowded())
        elif stream and not position % self.wake_every:
            self.wake(False)

    def _write(self, segment: Segment, data: bytes) -> None:
        segment.size += len(data)
        try:
            if segment.descriptor < 0:
                if not self.folder:
                    return
                with self._creating:
                    if not segment.unwritten:  # After one failure, tidy() does the trying.
                        self._create(segment)
            if not segment.unwritten and _write(segment.descriptor, data) == len(data):
                return
        except OSError as error:
            self._complain(error)
        segment.unwritten.append(data)

    def _create(self, segment: Segment) -> None:
        if segment.path is None:
            path = folders.new_path(self.folder or "", self._owner())
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL | folders.BINARY
            descriptor = os.open(path, flags, 0o600)
            header, written = segment.header.to_line(), 0
            try:
                written = _write(descriptor, header)
            finally:
                if written < len(header):
                    segment.unwritten.append(header)
                segment.path, segment.descriptor = path, descriptor

    def _owner(self) -> str:
        with self._creating:
            self._claim = self._claim or folders.Claim(self.folder or "")
            self._put_up_sign()
            return self._claim.owner

    def _put_up_sign(self) -> None:
        if store := self._unsigned_store:
            with suppress(OSError):  # recover_folder() tries again.
                folders.put_up_sign(store, self.folder or "")
                self._unsigned_store = None

    def _complain(self, error: OSError) -> None:
        health.fail(
            "spool",
            "unwritable",
            f"Cannot write the spool in {self.folder}: {error.strerror}. Until that passes, usage waits in "
            "memory, where a crash would lose it. Set usage.spoolDir to a writable folder, or to false.",
        )

    def _is_crowded(self) -> bool:
        """Whether records will soon be lost for want of memory."""
        held = sum(_count(segment) for segment in self.segments if not segment.is_on_disk)
        return held > self._max_in_memory * 3 // 4

    def tidy(self, seal: bool = False, patience: float = 0) -> None:
        """Start a new segment if one is due, delete those that all have passed, and keep to the limits."""
        if self._tidying.acquire(timeout=patience):
            try:
                if self._active.size > (0 if seal else self._rotate_at):
                    self._rotate()
                self._retire()
                self._write_late()
                self._keep_within_limits()
            except OSError as error:
                self._complain(error)
            finally:
                self._tidying.release()

    def _rotate(self) -> None:
        old, new = self._active, Segment(self._header)
        self.segments = [*self.segments, new]
        self._active = new
        if self.folder:
            # Order 0, so that whatever a call itself writes to the new file wins over its copy.
            for event_id, (payload, _, _) in self._open.copy().items():
                self._write(new, line(f"open 0 {event_id} {payload}"))
            self._write(old, line("sealed 0 - "))
        self._rotate_at = self._segment_bytes + 2 * new.size

    def _sealed(self) -> list[Segment]:
        return [segment for segment in self.segments if segment is not self._active and not segment.writers]

    def _retire(self) -> None:
        done = []
        for segment in self._sealed():
            segment.close()
            if segment.is_unread or any(segment.owed(*taker) for taker in self._takers):
                continue
            done.append(segment)
            if any(map(segment.owed, segment.header.backends)):  # It is also for a backend that we lack.
                self._disown(segment)
            else:
                segment.delete()
        self._remove(done)

    def _remove(self, segments: Sequence[Segment]) -> None:
        self.segments = [segment for segment in self.segments if segment not in segments]

    def _disown(self, segment: Segment) -> None:
        file_id = (segment.path or "").rpartition("-")[2].partition(".")[0]
        self._not_for_us.add(file_id)
        with suppress(OSError):
            path = folders.path_of(self.folder or "", folders.NOBODY, file_id)
            os.rename(segment.path or "", path)
            _expire(folders.SpoolFile(path, folders.NOBODY, file_id))

    def _write_late(self) -> None:
        """Write the lines that the disk refused earlier."""
        for segment in self.segments:
            try:
                while count := len(segment.unwritten):
                    with self._creating:
                        self._create(segment)
                    segment.append(b"".join(segment.unwritten[:count]))
                    del segment.unwritten[:count]
            except OSError as error:
                return self._complain(error)

    def _keep_within_limits(self) -> None:
        sealed = [segment for segment in self._sealed() if not segment.is_copy]
        # The choice of a victim needs every file's contents, and reading them is not for this thread.
        can_choose = not any(segment.is_unread for segment in sealed)
        while can_choose and self._disk_bytes() > self._max_bytes and self._shed(sealed, True, "spool_full"):
            pass
        while True:
            in_memory = [segment for segment in self.segments if segment.records is not None]
            if (
                sum(map(_count, in_memory)) <= self._max_in_memory
                and sum(segment.size for segment in in_memory) <= _MAX_MEMORY_BYTES
            ):
                return
            if saved := [each for each in sealed if each.records is not None and each.is_on_disk]:
                saved[-1].forget_records()
            elif not (can_choose and self._shed(sealed, False, "queue_full")):
                return

    def _disk_bytes(self) -> int:
        return sum(segment.size for segment in self.segments if segment.is_on_disk)

    def _shed(self, sealed: list[Segment], from_disk: bool, reason: str) -> bool:
        """Give up one segment: spans first, then the one that the fewest backends lack, then the newest."""
        keys = self._header.backends
        # A backend may be in the middle of writing the first segment that it has not passed.
        in_flight = [
            next((each for each in self.segments if each.owed(key, kind)), None)
            for key in keys
            for kind in ("usage", "score")
        ]
        choices = [
            each for each in reversed(sealed) if each.is_on_disk == from_disk and each not in in_flight
        ]
        if not choices:
            return False
        victim = min(
            choices, key=lambda each: (not each.length("span"), sum(bool(each.owed(key)) for key in keys))
        )
        sealed.remove(victim)
        self._remove([victim])
        for key, kind in itertools.product(keys, set(STREAMS.values())):
            if count := victim.owed(key, kind):
                self.on_loss(key, kind, reason, count)
        victim.close()
        victim.delete()
        return True

    def sync(self) -> None:
        """Make the files safe from a power cut. Never call this on the application's thread."""
        for segment in self.segments:
            with suppress(OSError):  # It has just been deleted.
                segment.sync()

    def read_adopted(self) -> None:
        """Count the records of a few adopted files, which a failing backend may never get to."""
        for segment in [segment for segment in self.segments if segment.is_unread][:_FILES_PER_READ]:
            with suppress(OSError):  # The worker that needs it reports this.
                segment.length("usage")

    def recover_folder(self) -> None:
        """If the folder was moved or deleted, nobody would find our files. Go on in new ones."""
        claim = self._claim
        if claim:
            self._put_up_sign()
        if claim and not os.path.exists(claim.path):
            with self._creating:
                if claim is not self._claim:  # It has just been released.
                    return
                self._claim = None
                os.close(claim.descriptor)
            for segment in self.segments:
                if segment.records is not None:
                    segment.path = None  # So it stays in memory, and counts as lost if it is never delivered.
            self.tidy(seal=True, patience=1)

    def adopt(self) -> None:
        """Take over the files that dead processes left for our backends."""
        if not self.folder or not self._tidying.acquire(timeout=0.1):
            return
        try:
            files, owners = folders.listing(self.folder)
            owners.discard(self._claim.owner if self._claim else "")
            if owners:
                folders.require_ours(self.folder)
            dead = {
                owner for owner in owners if not folders.is_alive(self.folder, owner, remove_if_dead=True)
            }
            for file in files:
                if file.owner in dead and not self._is_closed:
                    with suppress(OSError):  # Another process was quicker, or the next scan tries again.
                        if file.id not in self._not_for_us:
                            self._adopt(file)
                        if file.id in self._not_for_us:
                            _expire(file)
        except OSError as error:
            self._complain(error)
        finally:
            self._tidying.release()

    def _adopt(self, file: folders.SpoolFile) -> None:
        contents = folders.read(file.path, first_line_only=True)
        header = contents.header or self._header  # A file that has lost its header is most likely for us.
        is_ours = self._takers & header.takers() and (
            not header.marks or set(header.marks) & set(self._header.marks)
        )
        if contents.is_newer or not is_ours:
            self._not_for_us.add(file.id)
            return
        path = folders.path_of(self.folder or "", self._owner(), file.id)
        os.rename(file.path, path)
        if header.takers() <= self._takers:
            os.utime(path)  # All its destinations are still in use, so it must not expire.
        segment = Segment(header, path)
        segment.size = segment.synced_size = os.path.getsize(path)
        self.segments = [*self.segments[:-1], segment, self.segments[-1]]

    def save_spans(self, key: str, spans: Sequence[Any]) -> Segment | None:
        """Put one backend's undelivered spans in a file of their own. None if that cannot be done."""
        data = b"".join([line(f"span {number} - {to_json(span)}") for number, span in enumerate(spans, 1)])
        if self._disk_bytes() + len(data) > self._max_bytes or not self._tidying.acquire(timeout=1):
            return None
        try:
            segment = Segment(self._header._replace(backends={key: ["span"]}))
            segment.is_copy, segment.records = (
                True,
                {name: list(spans) if name == "span" else [] for name in STREAMS},
            )
            self._write(segment, data)
            segment.close()
            if not segment.is_on_disk:
                segment.delete()
                return None
            segment.forget_records()
            self.segments = [segment, *self.segments]
            return segment
        finally:
            self._tidying.release()

    def finish(self, closing: bool) -> None:
        """Leave nothing behind but undelivered records. With ``closing``, another spool may adopt those."""
        self._is_closed |= closing
        self.tidy(seal=True, patience=1)
        with self._creating:
            is_needed = any(segment.path or segment.writers for segment in self.segments)
            if self._claim and (closing or not is_needed):
                claim, self._claim = self._claim, None
                claim.release()
        if closing and not self._active.writers:
            self._active.close()


def _expire(file: folders.SpoolFile) -> None:
    """Warn of a file for destinations that nobody configures any more, and in the end delete it."""
    days = (time.time() - os.stat(file.path).st_mtime) / _DAY_SECONDS
    if days > UNCLAIMED_DAYS and not folders.read(file.path, first_line_only=True).is_newer:
        owed = owed_by(file, is_abandoned=True)
        os.unlink(file.path)
        for (name, kind), count in owed.items():
            health.drop(
                kind, "unclaimed", count, f"No process has had that {name} backend for {days:.0f} days."
            )
    elif days > 1:
        health.warn_once(
            ("spool", "unclaimed"),
            f"{os.path.dirname(file.path)} holds records for a destination that is no longer configured. Run "
            f"once with the old settings to deliver them, or they are deleted after {UNCLAIMED_DAYS} days.",
        )


def _count(segment: Segment) -> int:
    return sum(map(segment.length, STREAMS))
