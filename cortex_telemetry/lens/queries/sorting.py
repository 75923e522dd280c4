"""Sort more rows than should be in memory at once, in runs that wait in a temporary file."""

from __future__ import annotations

import heapq
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")

RUN_LENGTH = 20_000
_BLOCK_LENGTH = 100


def in_order(rows: Iterable[T], key: Callable[[T], Any]) -> Sequence[T]:
    """As ``sorted``. The result is a list if it is shorter than RUN_LENGTH."""
    remaining = iter(rows)
    run = sorted(islice(remaining, RUN_LENGTH), key=key)
    if len(run) < RUN_LENGTH:
        return run
    runs = _Runs(key)
    while run:
        runs.add(run)
        run = sorted(islice(remaining, RUN_LENGTH), key=key)
    return runs


class _Runs(Sequence[T]):
    """Each pass merges the runs again, so iterate over it: an index takes as long as the rows before it."""

    def __init__(self, key: Callable[[T], Any]) -> None:
        self._key = key
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()  # Guards the file's position.
        self._offsets: list[list[int]] = []  # for each run, where its blocks start
        self._length = 0
        weakref.finalize(self, self._file.close)

    def add(self, run: list[T]) -> None:
        self._offsets.append([])
        for start in range(0, len(run), _BLOCK_LENGTH):
            self._offsets[-1].append(self._file.tell())
            pickle.dump(run[start : start + _BLOCK_LENGTH], self._file)
        self._length += len(run)

    def _read(self, offsets: list[int]) -> Iterator[T]:
        for offset in offsets:
            with self._lock:
                self._file.seek(offset)
                block = pickle.load(self._file)
            yield from block

    def __iter__(self) -> Iterator[T]:
        return iter(heapq.merge(*map(self._read, self._offsets), key=self._key))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(islice(self, *index.indices(self._length)))
        return next(islice(self, range(self._length)[index], None))
