"""Feed one backend's outbox from the spool, and move its cursor as records are settled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..backend import Backend
from ..outbox import Kind, Outbox
from .lines import STREAMS
from .segment import Segment
from .writer import Spool


class Cursor:
    """For one kind of record. Only the backend's worker may ``drain``."""

    def __init__(self, spool: Spool, key: str, kind: Kind, backend: Backend, batch_size: int) -> None:
        self._spool, self.key, self._backend = spool, key, backend
        self._streams = [stream for stream, its_kind in STREAMS.items() if its_kind == kind.name]
        # The spool's records are finished, and its segments bound their size.
        ready = kind._replace(weigh=lambda record: 0, finish=list, max_items=batch_size)
        self.outbox = Outbox(ready, backend.name, self._write, batch_size, lambda: None)
        self._segment: Segment | None = None  # where the records in the outbox came from

    def _write(self, records: Sequence[Any]) -> None:
        write = getattr(self._backend, self.outbox.kind.writer)
        write_as = getattr(self._backend, "write_as", None)
        if not (write_as and self._segment and self._segment.is_adopted):
            return write(records)  # type: ignore[no-any-return]
        write_as(self._segment.header.resource, self._segment.header.prices)
        try:
            write(records)
        finally:
            write_as(None, None)

    def _segments(self) -> list[Segment]:
        kind = self.outbox.kind.name
        return [
            segment
            for segment in self._spool.segments
            if not segment.is_copy and kind in segment.header.backends.get(self.key, ())
        ]

    def drain(self, urgent: bool, keep_going: Callable[[], bool]) -> bool:
        """Settle the records that the spool holds now. False if some must wait."""
        if not self.outbox.drain(urgent, keep_going):
            return False
        for segment in self._segments():
            for stream in self._streams:
                end, start = segment.length(stream), segment.passed.get((self.key, stream), 0)
                if start >= end or segment not in self._spool.segments:
                    continue
                records, damaged = segment.take(stream, start, end)
                if damaged:
                    self.outbox.drop("damaged", damaged, f"the spool file {segment.path} is damaged.")
                self._segment = segment
                self.outbox.on_settled = partial(self._advance, segment, stream, start, end, len(records))
                self.outbox.items += records
                if not records:
                    segment.advance(self.key, stream, end)
                if not self.outbox.drain(urgent, keep_going):
                    return False
        return True

    def _advance(self, segment: Segment, stream: str, start: int, end: int, taken: int) -> None:
        left = len(self.outbox.items)
        # Where the range has gaps this falls short until its end, so that a crash repeats and never skips.
        segment.advance(self.key, stream, start + taken - left if left else end)

    def waiting(self, on_disk: bool | None = None) -> int:
        return sum(
            segment.owed(self.key, self.outbox.kind.name)
            for segment in self._segments()
            if on_disk in (None, segment.is_on_disk) and not segment.is_unread
        )

    def in_memory(self) -> list[Any]:
        """The waiting records that can be had without reading a file."""
        stream = self._streams[0]
        held = [(segment, segment.records) for segment in self._segments()]
        return [
            record
            for segment, records in held
            if records is not None
            for record in records[stream][segment.passed.get((self.key, stream), 0) :]
        ]
