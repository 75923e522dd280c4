"""Flush on SIGTERM, then let the signal take its course.

A handler written in Python can miss a signal that the default action would not: one that arrives
during a fork, or as the main thread begins to wait. ``Pool.terminate`` would then wait for ever, so
the signal is held back across a fork, and a thread (the backstop) sees that it is taken.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

from .. import hooks
from . import stopping, threads

_BACKSTOP_SECONDS = 0.5

# Whether the settings ask for a flush on SIGTERM.
is_wanted = False
# The threads that are inside a fork, with SIGTERM blocked by us.
_forking: set[int] = set()
_backstop_pipe: tuple[int, ...] = ()
_main_thread_has_it = False


def install() -> None:
    # Under gunicorn, uvicorn's worker may replace our handler before we can put it back.
    may_be_replaced = "gunicorn" in sys.modules and "uvicorn" in sys.modules
    needs_patch = may_be_replaced or getattr(_applications_handler(), "__module__", None) == "uvicorn.server"
    if needs_patch and not isinstance(signal.raise_signal, _RaiseAfterStopping):
        signal.raise_signal = _RaiseAfterStopping(signal.raise_signal)
    previous = signal.getsignal(signal.SIGTERM)
    # None is a handler set outside Python, which we could not pass the signal on to.
    if previous is None or previous == signal.SIG_IGN or isinstance(previous, _SigtermHandler):
        return
    try:
        signal.signal(signal.SIGTERM, _SigtermHandler(previous if callable(previous) else None))
    except ValueError:  # Only the main thread may set handlers.
        pass


class _SigtermHandler:
    def __init__(self, previous: Callable[[int, FrameType | None], object] | None) -> None:
        self.previous = previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        global _main_thread_has_it
        _main_thread_has_it = True
        if threads.threads_are_greenlets():
            # The handler may be running in gevent's hub, where nothing can wait.
            sys.modules["gevent"].spawn(self._stop_and_pass_on, number, frame)
        else:
            self._stop_and_pass_on(number, frame)

    def _stop_and_pass_on(self, number: int, frame: FrameType | None) -> None:
        if is_wanted:
            stopping.stop(fatal=_applications_handler() is None)
        if self.previous:
            self.previous(number, frame)
        elif _applications_handler() is None:
            # Otherwise the application's handler chained to us, and it would not have called the default.
            installed = signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            # Still here: process 1 of a container ignores the default action, and lives on.
            signal.signal(number, installed)


def _applications_handler() -> object:
    """SIGTERM's handler, beneath ours and those of other copies of this package. None if only ours is set."""
    handler: object = signal.getsignal(signal.SIGTERM)
    while type(handler).__name__ == _SigtermHandler.__name__:
        handler = vars(handler)["previous"]
    return handler


class _RaiseAfterStopping:
    """Stands in for ``signal.raise_signal`` where SIGTERM goes to uvicorn's handler.

    uvicorn finishes its requests, puts the default action back and raises the signal again. No handler
    of ours would see that, and no exit hook runs after it.
    """

    def __init__(self, raise_signal: Callable[[int], None]) -> None:
        self._raise_signal = raise_signal

    def __call__(self, number: int, /) -> None:
        if is_wanted and number == signal.SIGTERM and signal.getsignal(number) == signal.SIG_DFL:
            stopping.stop(fatal=True)
        self._raise_signal(number)


def start_backstop() -> None:
    global _backstop_pipe
    is_main = threading.current_thread() is threading.main_thread()
    is_possible = os.name == "posix" and is_main and not threads.threads_are_greenlets()
    if _backstop_pipe or not is_possible or _applications_handler() is not None:
        return
    _backstop_pipe = reader, writer = os.pipe()
    os.set_blocking(writer, False)
    earlier = signal.set_wakeup_fd(writer)
    if earlier != -1:  # An event loop is listening for signals, and there is room for only one.
        signal.set_wakeup_fd(earlier)
    if earlier != -1 or threads.start_thread(lambda: _backstop(reader), "sigterm") is None:
        _close_backstop()


def _backstop(reader: int) -> None:
    while numbers := os.read(reader, 64):
        if signal.SIGTERM not in numbers or _applications_handler() is not None:
            continue
        time.sleep(_BACKSTOP_SECONDS)
        if _main_thread_has_it or _applications_handler() is not None:
            continue
        process = sys.modules.get("multiprocessing.process")
        if process is not None and process.current_process().daemon:
            # A pool's worker may be deep in C code, and its pool is waiting. Only the main thread may
            # put the default action back, so exit with that action's customary status.
            stopping.stop(fatal=True)
            os._exit(128 + signal.SIGTERM)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _close_backstop() -> None:
    global _backstop_pipe
    current = signal.set_wakeup_fd(-1)
    if current not in _backstop_pipe:
        signal.set_wakeup_fd(current)
    for descriptor in _backstop_pipe:
        os.close(descriptor)
    _backstop_pipe = ()


def _hold_for_fork() -> None:
    """Python forgets the signals that reach a child before it has set itself up."""
    is_ours = isinstance(signal.getsignal(signal.SIGTERM), _SigtermHandler)
    if is_ours and signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]):
        _forking.add(threading.get_ident())


def _release_after_fork() -> None:
    if threading.get_ident() in _forking:
        _forking.remove(threading.get_ident())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _after_fork() -> None:
    global _main_thread_has_it
    _main_thread_has_it = False
    if _backstop_pipe:
        _close_backstop()
        start_backstop()


hooks.on_fork(before=_hold_for_fork, parent=_release_after_fork, child=_after_fork)
hooks.after_child_hooks.append(_release_after_fork)
