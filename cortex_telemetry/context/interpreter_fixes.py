"""Keep CPython 3.11 and earlier from crashing when a finalizer makes a span.

Those versions can collect garbage in the middle of ``ContextVar.set``, which holds no reference to the
mapping that it is copying. A finalizer that sets any variable then frees that mapping under it. So we
hold the mapping through each collection, and a while longer if it was replaced.
"""

from __future__ import annotations

import gc
import sys
from collections import deque
from contextvars import Context, copy_context

# One set() can start a collection at each of its few allocations.
_replaced: deque[Context] = deque(maxlen=32)
_held: list[Context] = []


def install() -> None:
    if sys.implementation.name == "cpython" and sys.version_info < (3, 12) and _hold not in gc.callbacks:
        gc.callbacks.insert(0, _hold)
        gc.callbacks.append(_release)


def _hold(phase: str, _: object) -> None:
    if phase == "start":
        _held[:] = [copy_context()]
        # The application's own callbacks may make spans too, so ours must enclose them.
        if gc.callbacks[-1] is not _release and _release in gc.callbacks:
            gc.callbacks.remove(_release)
            gc.callbacks.append(_release)


def _release(phase: str, _: object) -> None:
    if phase == "stop" and _held:
        before = _held.pop()
        then, now = gc.get_referents(before, copy_context())
        if then is not now:
            _replaced.append(before)
