"""Read the records that a spool still holds for a backend, without changing the spool."""

from __future__ import annotations

import os
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

from ...records import Score, SpanRecord, UsageEvent
from . import folders
from .lines import STREAMS, Contents, decoded

_MAX_LISTINGS = 5


class Held(NamedTuple):
    """The records of one file."""

    resource: dict[str, Any]
    prices: str | None
    usage: list[UsageEvent]
    scores: list[Score]
    spans: list[SpanRecord]
    lost: dict[tuple[str, str], int]  # by kind and reason
    time_ns: int  # of the file's last write


class _Progress:
    def __init__(self) -> None:
        self.contents = Contents()
        self.offset = 0
        self.is_abandoned = False
        self.returned: dict[str, set[int]] = {stream: set() for stream in STREAMS}


class SpoolReader:
    """Read the spool before the store: a record that leaves the spool is in the store by then."""

    def __init__(self, folder: str, backend: str = "lens") -> None:
        self._folder = folder
        self._backend = backend
        self._progress: dict[str, _Progress] = {}  # by file id

    def read(self) -> list[Held]:
        """The records that no earlier call returned. Open calls count only if their process is dead."""
        held = []
        for _ in range(_MAX_LISTINGS):
            files, owners = folders.listing(self._folder)
            # Before the files are read, or a call that returned in between would look interrupted.
            dead = {owner for owner in owners if not folders.is_alive(self._folder, owner)}
            is_whole = True
            for file in files:
                try:
                    held.append(self._read(file, file.owner in dead))
                except FileNotFoundError:  # It was delivered, or adopted under another name.
                    is_whole = False
            if is_whole:
                self._progress = {file.id: self._progress[file.id] for file in files}
                break
        return [each for each in held if each and (each.usage or each.scores or each.spans or each.lost)]

    def _read(self, file: folders.SpoolFile, owner_is_dead: bool) -> Held | None:
        progress = self._progress.setdefault(file.id, _Progress())
        is_abandoned = owner_is_dead or file.is_adopted
        status = os.stat(file.path)
        if status.st_size == progress.offset and is_abandoned == progress.is_abandoned:
            return None
        with open(file.path, "rb") as opened:
            opened.seek(progress.offset)
            data = opened.read()
        contents = progress.contents
        contents.feed(data)
        progress.offset += len(data)
        progress.is_abandoned = is_abandoned
        if contents.is_newer:
            raise OSError(0, "a later release wrote it", file.path)
        header = contents.header
        kinds = header.backends.get(self._backend, ()) if header else STREAMS.values()
        records: dict[str, list[Any]] = {kind: [] for kind in STREAMS.values()}
        lost: Counter[tuple[str, str]] = Counter()
        for stream, found in contents.streams(is_abandoned).items():
            kind, returned = STREAMS[stream], progress.returned[stream]
            if kind in kinds:
                waiting = range(contents.passed.get((self._backend, stream), 0), len(found))
                fresh = [index for index in waiting if index not in returned and found[index] is not None]
                returned.update(fresh)
                intact, damaged = decoded(stream, [found[index] for index in fresh])
                records[kind] += intact
                lost[kind, "damaged"] += damaged
        resource, prices = (header.resource, header.prices) if header else ({}, None)
        return Held(
            resource,
            prices,
            records["usage"],
            records["score"],
            records["span"],
            dict(+lost),
            status.st_mtime_ns,
        )


def backlog(folder: str) -> Counter[tuple[str, str, bool]]:
    """How many records wait, by the backend's name, their kind, and whether a live process has them."""
    counts: Counter[tuple[str, str, bool]] = Counter()
    for file in folders.listing(folder)[0]:
        is_alive = folders.is_alive(folder, file.owner)
        with suppress(FileNotFoundError):
            for (name, kind), count in owed_by(file, not is_alive or file.is_adopted).items():
                counts[name, kind, is_alive] += count
    return counts


def owed_by(file: folders.SpoolFile, is_abandoned: bool) -> Counter[tuple[str, str]]:
    """How many records wait in one file, by the backend's name and their kind."""
    contents = folders.read(file.path)
    backends = contents.header.backends if contents.header else {"any": STREAMS.values()}
    counts: Counter[tuple[str, str]] = Counter()
    for stream, found in contents.streams(is_abandoned).items():
        for key in [key for key, kinds in backends.items() if STREAMS[stream] in kinds]:
            waiting = found[contents.passed.get((key, stream), 0) :]
            counts[key.partition("-")[0], STREAMS[stream]] += len(waiting) - waiting.count(None)
    return +counts
