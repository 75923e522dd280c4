"""Keep the counts of lost records while the store cannot take them.

A count waits in a note: an empty file beside the store, whose name is its row. A full disk still takes
one, it outlives the process, and readers see it. Whichever writer deletes a note owns its count.
Where no note can be made, the count waits in this module, for any later backend of the process.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ... import hooks


class Drop(NamedTuple):
    """A row of the ``drops`` table."""

    since_ns: int
    until_ns: int
    pid: int
    kind: str
    reason: str
    records: int


# A record that is dropped may be older than the drop, by the time that it spent in the queue.
QUEUE_TIME_NS = 5 * 10**9
_NOTE = r"-dropped-([0-8]?[0-9]{1,18})-([0-8]?[0-9]{1,18})-([0-9]{1,10})-([a-z_]+)-([a-z_]+)-([0-9]{1,15})"
# After any other failure, the folder is not ours to write in.
_WORTH_A_NOTE = ("locked", "disk_full", "disk_error", "damaged", "forked_while_busy")
# By the store's path. Two workers may serve one store for a moment, so each step here is a single call.
_held: dict[str, list[Drop]] = {}
# The stores that may have counts waiting, so that the others' folders are not listed every second.
_in_doubt: set[str] = set()


def noted(path: str) -> dict[str, Drop]:
    """The notes beside a store, by their paths."""
    folder, name = os.path.split(path)
    pattern = re.compile(re.escape(name) + _NOTE)
    try:
        names = os.listdir(folder)
    except OSError:
        return {}
    return {
        os.path.join(folder, note[0]): Drop(
            int(note[1]), int(note[2]), int(note[3]), note[4], note[5], int(note[6])
        )
        for note in filter(None, map(pattern.fullmatch, names))
    }


def expect(path: str) -> None:
    """Have ``are_waiting`` look again."""
    _in_doubt.add(path)


def are_waiting(path: str) -> bool:
    if path not in _in_doubt:
        return False
    _in_doubt.discard(path)
    return bool(_held.get(path) or noted(path))


def take(path: str, fresh: Iterable[Drop]) -> list[Drop]:
    """``fresh`` and all that waits, as one row for each kind and reason. Store them, or ``keep`` them."""
    drops = list(fresh)
    with suppress(KeyError, IndexError):
        while True:
            drops.append(_held[path].pop())
    for note, drop in noted(path).items():
        with suppress(OSError):
            os.unlink(note)
            drops.append(drop)
    sums: dict[tuple[str, str], Drop] = {}
    for drop in drops:
        if other := sums.get((drop.kind, drop.reason)):
            drop = other._replace(
                since_ns=min(drop.since_ns, other.since_ns),
                until_ns=max(drop.until_ns, other.until_ns),
                records=drop.records + other.records,
            )
        sums[drop.kind, drop.reason] = drop
    return list(sums.values())


def keep(path: str, drops: Iterable[Drop], failure: str) -> None:
    """``failure`` is the reason for which the store did not take them."""
    for drop in drops:
        if failure not in _WORTH_A_NOTE or not _write_note(path, drop):
            _held.setdefault(path, []).append(drop)
    expect(path)


def _write_note(path: str, drop: Drop) -> bool:
    try:
        Path("-".join(map(str, (path, "dropped", *drop)))).touch(0o600, exist_ok=False)
    except OSError:
        return False
    return True


hooks.on_fork(child=_held.clear)  # They are the parent's to store.
