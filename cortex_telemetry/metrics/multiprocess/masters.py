"""Recognise a server with worker processes, from any of them."""

from __future__ import annotations

import os
import signal
import sys


def find() -> int | None:
    """The pid of the master of the gunicorn, uvicorn or Celery that this process is part of."""
    loaded = sys.modules
    # The variable alone would mislead, because a worker's subprocess inherits it.
    if "gunicorn.arbiter" in loaded and os.environ.get("SERVER_SOFTWARE", "").startswith("gunicorn"):
        # Workers keep the master's handler of SIGTTIN. A master that is preloading has none yet.
        arbiter = getattr(signal.getsignal(signal.SIGTTIN), "__self__", None)
        return getattr(arbiter, "pid", None) or os.getpid()
    if "uvicorn._subprocess" in loaded:
        process = loaded["multiprocessing"].current_process()
        if getattr(getattr(process, "_target", None), "__module__", None) == "uvicorn._subprocess":
            return int(process._parent_pid)
    if "celery.concurrency.prefork" in loaded:
        parent: int | None = loaded["billiard.process"].current_process()._parent_pid
        return parent or (os.getpid() if "celery.worker.worker" in loaded else None)
    return None
