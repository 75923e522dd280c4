"""Recognise a server with worker processes, from any of them."""

from __future__ import annotations

import os
import signal
import sys
from traceback import walk_stack

# The functions in which a web server calls the application's factory or its start-up code.
_LOADERS = {("gunicorn.util", "import_app"), ("uvicorn.config", "load"), ("uvicorn.lifespan.on", "main")}


def find() -> int | None:
    """The pid of the master of the gunicorn, uvicorn or Celery that this process is part of."""
    master = find_web()
    if master is None and "celery.concurrency.prefork" in sys.modules:
        parent: int | None = sys.modules["billiard.process"].current_process()._parent_pid
        return parent or (os.getpid() if "celery.worker.worker" in sys.modules else None)
    return master


def find_web() -> int | None:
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
    return None


def loading_module() -> str | None:
    """The module whose import, or whose loading of the application, led here. None in a request."""
    for frame, _ in walk_stack(sys._getframe()):
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        is_import = code.co_name == "<module>" and not code.co_filename.startswith("<")  # Not an eval().
        if is_import or (module, code.co_name) in _LOADERS:
            return module
        if module.startswith(("gunicorn.", "uvicorn.")):
            break
    return None
