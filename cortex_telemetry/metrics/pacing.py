"""Read many series without getting in the application's way."""

from __future__ import annotations

import time
from contextvars import ContextVar, copy_context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import TypeVar

    Result = TypeVar("Result")

# No single step, during which the interpreter cannot switch threads, takes more samples than this.
_CHUNK_SAMPLES = 1024
# Left to itself, the interpreter would keep other threads waiting for 5 ms at a time.
_TURN_SECONDS = 0.001

_turn_ends: ContextVar[float | None] = ContextVar("cortex_telemetry.turn_ends", default=None)
# False where the application may be holding a lock that its gauges' functions want.
CALLS_FUNCTIONS = ContextVar("cortex_telemetry.calls_functions", default=True)


def chunks(length: int, samples_each: int = 1) -> Iterator[slice]:
    """Slices that cover ``length`` series. Under ``politely``, other threads run between them."""
    step = max(_CHUNK_SAMPLES // samples_each, 1)
    for start in range(0, length, step):
        turn_ends = _turn_ends.get()
        if turn_ends is not None and time.perf_counter() > turn_ends:
            time.sleep(0)
            _turn_ends.set(time.perf_counter() + _TURN_SECONDS)
        yield slice(start, start + step)


def politely(work: Callable[[], Result]) -> Result:
    """Do ``work`` in short turns."""
    context = copy_context()
    context.run(_turn_ends.set, time.perf_counter() + _TURN_SECONDS)
    return context.run(work)


def without_functions(work: Callable[[], Result]) -> Result:
    """Do ``work`` where it is unsafe to sleep or to call the application. Gauges keep their last values."""
    context = copy_context()
    context.run(_turn_ends.set, None)
    context.run(CALLS_FUNCTIONS.set, False)
    return context.run(work)
