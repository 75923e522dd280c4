"""One file of the spool, with its records in memory and each backend's cursor in it."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from . import folders
from .lines import AFTER_TEAR, STREAMS, Contents, Header, decoded, line


class Segment:
    """Producers add to the active segment. Once it is sealed, only cursors are appended to its file."""

    def __init__(self, header: Header, adopted_path: str | None = None) -> None:
        self.header = header
        self.path = adopted_path  # None until the file exists
        self.is_adopted = adopted_path is not None
        # By stream. None for a segment that is read from its file: an adopted one, or one of a long backlog.
        self.records: dict[str, list[Any]] | None = (
            None if adopted_path else {stream: [] for stream in STREAMS}
        )
        self._lengths: dict[str, int] | None = None  # stands in for the records, once the file has been read
        # By backend key and stream, how many records the backend has passed.
        self.passed: dict[tuple[str, str], int] = {}
        self.size = 0
        self.descriptor = -1
        # One entry for each producer that is inside the segment. The descriptor stays open for them.
        self.writers: list[None] = []
        self.unwritten: list[bytes] = []  # the lines that the disk has not taken yet
        self.synced_size = 0
        # Its spans are also in an outbox of this process, which delivers them if the process lives on.
        self.is_copy = False

    @property
    def is_on_disk(self) -> bool:
        return self.path is not None and not self.unwritten

    def length(self, stream: str) -> int:
        records = self.records
        if records is not None:
            return len(records[stream])
        if self._lengths is None:
            contents = self._read()
            for cursor, count in contents.passed.items():
                self.passed.setdefault(cursor, count)
            self._lengths = {name: len(found) for name, found in contents.streams(self.is_adopted).items()}
        return self._lengths[stream]

    @property
    def is_unread(self) -> bool:
        return self.records is None and self._lengths is None

    def owed(self, key: str, kind: str | None = None) -> int:
        """How many records the backend has yet to pass."""
        return sum(
            max(self.length(stream) - self.passed.get((key, stream), 0), 0)
            for stream, its_kind in STREAMS.items()
            if kind in (None, its_kind) and its_kind in self.header.backends.get(key, ())
        )

    def take(self, stream: str, start: int, end: int) -> tuple[list[Any], int]:
        """The records in that range, and how many more were lost to damage."""
        records = self.records
        if records is not None:
            return records[stream][start:end], 0
        found = self._read().streams(self.is_adopted)[stream][start:end]
        if not self.is_adopted:  # This process wrote every position, so a gap is a loss.
            found = [payload or b"" for payload in found]
        return decoded(stream, found + [b""] * (end - start - len(found)))

    def _read(self) -> Contents:
        try:
            return folders.read(self.path or "")
        except FileNotFoundError:
            return Contents()

    def forget_records(self) -> None:
        self._lengths = {stream: self.length(stream) for stream in STREAMS}
        self.records = None

    def advance(self, key: str, stream: str, count: int) -> None:
        if count > self.passed.get((key, stream), 0):
            self.passed[key, stream] = count
            if self.path:
                with suppress(OSError):  # At worst, the next process sends these records again.
                    self.append(line(f"passed {count} {key} {stream}"))

    def append(self, data: bytes) -> None:
        """Add to the file through a descriptor of our own, so that any thread may do it at any time."""
        with open(os.open(self.path or "", os.O_WRONLY | os.O_APPEND | folders.BINARY), "ab") as file:
            file.write(AFTER_TEAR + data)

    def sync(self) -> None:
        if self.path and self.synced_size != self.size:
            size = self.size
            is_new = not self.synced_size and os.name == "posix"
            for path in [self.path, os.path.dirname(self.path)] if is_new else [self.path]:
                descriptor = os.open(path, os.O_RDWR if path == self.path else os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
            self.synced_size = size

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def delete(self) -> None:
        if self.path:
            with suppress(OSError):
                os.unlink(self.path)
