"""Keep a number exact without making its writers wait.

A series keeps its state in a list of cells: first what was folded so far, then each write since.
A write is one ``append``. A fold replaces the cells that it read by one, in a single slice
assignment, so the list stands for the same total at every instant. Readers therefore need no lock,
and an interrupted fold changes nothing. A stripe's lock only keeps two folds of one list apart.

Copy cells with ``[*cells]``. A slice measures the list before it allocates, and in between the
garbage collector can run code that folds it.
"""

from __future__ import annotations

import sys
from _thread import allocate_lock
from itertools import count, repeat
from operator import sub

from .. import hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

# A prime, so that aligned addresses spread evenly.
_STRIPES = 61
_locks = [allocate_lock() for _ in range(_STRIPES)]


def fold(cells: list[Any], combine: Callable[[list[Any]], Any]) -> Any:
    """Replace ``cells`` by ``combine(cells)`` and return that, or None if the stripe is busy.

    A busy stripe may be held by this very thread, under a signal handler or a finalizer.
    """
    stripe = id(cells) % _STRIPES
    lock = _locks[stripe]
    try:
        # Under gevent a failed acquire would switch greenlets, so look first.
        if lock.locked() or not lock.acquire(False):
            return None
        taken = [*cells]
        first, length = taken[0], len(taken)
        folded = combine(taken)
        if cells[0] is first:  # Or else the lock was replaced, and another fold came between.
            cells[:length] = (folded,)
        lock.release()
    except BaseException:
        # A KeyboardInterrupt can leave it held, even under ``with``. Its buffers would then grow for ever.
        _locks[stripe] = allocate_lock()
        raise
    return folded


# A bare inc() only advances an iterator, which is atomic and needs no fold.
if sys.implementation.name == "cpython" and sys.maxsize > 2**32 and "t" not in getattr(sys, "abiflags", "t"):
    # Under the GIL, sum() sees a list at one instant. repeat() is faster than count() to advance and
    # to read, though on a 32-bit build it would run out.

    def new_ticks() -> Iterator[Any]:
        return repeat(None, sys.maxsize)

    def ticks_of(ticks: Any) -> int:
        return sys.maxsize - repeat.__length_hint__(ticks)

    def read_ticks(ticks: list[Any]) -> Iterator[int]:
        return map(sub, repeat(sys.maxsize), map(repeat.__length_hint__, ticks))

    def steady(buffers: list[list[float]]) -> Iterable[list[float]]:
        return buffers

else:

    def new_ticks() -> Iterator[Any]:
        return count()

    def ticks_of(ticks: Any) -> int:
        return int(repr(ticks)[len("count(") : -1])

    def read_ticks(ticks: list[Any]) -> Iterator[int]:
        return map(ticks_of, ticks)

    def steady(buffers: list[list[float]]) -> Iterable[list[float]]:
        return map(list, buffers)


def _unlock() -> None:
    _locks[:] = [allocate_lock() for _ in range(_STRIPES)]


hooks.on_fork(child=_unlock)
