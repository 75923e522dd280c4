"""Hook every way in which a process ends: exit, SIGTERM, and the children of multiprocessing and Celery."""

from __future__ import annotations

import sys

from .. import hooks
from ..context import stacks
from . import sigterm
from .stopping import stop

_watching = False


def watch(on_sigterm: bool | None = None) -> None:
    """Hook every way in which this process and its children can end. Safe to repeat.

    ``on_sigterm`` turns that hook on or off. Left out, the first call turns it on and later ones keep it.
    """
    global _watching
    if on_sigterm is not None or not _watching:
        sigterm.is_wanted = on_sigterm is not False
    watch_sigterm()
    if not _watching:
        _watching = True
        import atexit

        atexit.register(stop, True)
        _watch_multiprocessing()
    _watch_celery()
    # 3.14 does not look for signals after a call with keywords, so it often misses one before a wait.
    if sys.version_info >= (3, 14):
        from importlib.util import find_spec

        if "trio" not in sys.modules and not find_spec("trio"):  # It warns if another listens for signals.
            _start_backstop()


def _start_backstop() -> None:
    if sigterm.is_wanted:
        sigterm.start_backstop()


def watch_sigterm() -> None:
    """Put our handler in front of the current one. Servers replace it in their workers, so repeat it."""
    if sigterm.is_wanted:
        sigterm.install()


def _watch_multiprocessing() -> None:
    """Its children leave through ``os._exit``, and run only the finalizers made after the fork."""
    try:
        from multiprocessing import current_process, parent_process, util
    except ImportError:  # A build without sockets has no children to watch.
        return

    def finalize(_: object) -> None:
        util.Finalize(None, stop, args=(True,), exitpriority=-100)
        # Pool workers are daemons. A spawned child that is still "inheriting" may turn out to be one.
        if current_process().daemon or hasattr(current_process(), "_inheriting"):
            _start_backstop()

    def on_start(_: object) -> None:
        if current_process().daemon:  # A pool's worker goes on to serve other tenants.
            stacks.swap(stacks.EMPTY)
        finalize(None)

    util.register_after_fork(sys.modules[__name__], on_start)
    if "multiprocessing.spawn" in sys.modules or parent_process():
        finalize(None)


def _watch_celery() -> None:
    """Its prefork children run neither ``atexit`` nor those finalizers, and replace our handler."""
    if "celery" in sys.modules:
        from importlib import import_module

        signals = import_module("celery.signals")
        signals.worker_process_shutdown.connect(_stop_celery_child, weak=False)


def _stop_celery_child(**_: object) -> None:
    stop(True)


def _after_fork() -> None:
    if _watching:
        _watch_celery()


hooks.on_fork(child=_after_fork)
