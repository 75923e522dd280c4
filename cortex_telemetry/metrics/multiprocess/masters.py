"""Recognise a server with worker processes, from any of them.

The evidence is the server's own code on the stack. Environment variables and parents would mislead:
a worker's subprocess inherits the first, and every child of ``multiprocessing`` has the second.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from types import FrameType


def find() -> int | None:
    """The pid of the master of the gunicorn, uvicorn or Celery that this process is part of."""
    loaded = sys.modules
    has_prefork = "celery.concurrency.prefork" in loaded
    if not (has_prefork or "gunicorn.arbiter" in loaded or "uvicorn._subprocess" in loaded):
        return None
    for frame in _frames():
        module = module_of(frame)
        if module == "gunicorn.arbiter":
            # While it preloads the application, the master has yet to note its pid.
            return getattr(frame.f_locals.get("self"), "pid", None) or os.getpid()
        if module == "uvicorn._subprocess" and (parent := loaded["multiprocessing"].parent_process()):
            return int(parent.pid)
        if module.startswith("uvicorn.supervisors.") and frame.f_code.co_name == "run":
            return os.getpid()
        if has_prefork and module in ("celery.worker.worker", "billiard.pool"):
            return loaded["billiard.process"].current_process()._parent_pid or os.getpid()
    return None


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _frames() -> Iterator[FrameType]:
    for innermost in sys._current_frames().values():
        yield from stack(innermost)
    # Under gevent, the server's frames are in the main greenlet, which is not running.
    greenlet = sys.modules.get("greenlet")
    current = greenlet and greenlet.getcurrent()
    while current is not None:
        yield from stack(current.gr_frame)
        current = current.parent
