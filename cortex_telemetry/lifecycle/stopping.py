"""Callbacks for fork, exit and SIGTERM.

Importing registers the fork hook only. ``watch`` installs the others.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import threading
    from collections.abc import Callable

STOP_SECONDS = 5.0
_SHUTDOWN_SECONDS = 30.0

_stop_callbacks: list[Callable[[float, bool], object]] = []
_watching = False
_wants_sigterm = False
# Set when the process begins to exit. Every later stop shares it, so that exit stays bounded.
_exit_deadline: float | None = None
_gave_up_at = float("-inf")
_fork_registrations = 0
# Run in a forked child once the hooks of all our modules have run.
after_child_hooks: list[Callable[[], object]] = []


def on_fork(
    *,
    before: Callable[[], object] | None = None,
    parent: Callable[[], object] | None = None,
    child: Callable[[], object] | None = None,
) -> None:
    """Run callbacks around every fork. They cannot be removed, so register them once per module."""
    global _fork_registrations
    _fork_registrations = number = _fork_registrations + 1

    def finish() -> None:
        if number == _fork_registrations:
            for callback in after_child_hooks:
                callback()

    if hasattr(os, "register_at_fork"):
        hooks = {"before": before, "after_in_parent": parent, "after_in_child": child}
        os.register_at_fork(**{moment: hook for moment, hook in hooks.items() if hook})
        os.register_at_fork(after_in_child=finish)


def on_stop(callback: Callable[[float, bool], object]) -> None:
    """Call ``callback(deadline, exiting)`` at exit and on SIGTERM, once ``watch`` has run.

    The deadline is on the ``time.monotonic`` clock. A callback may run more than once, and inside a
    signal handler that interrupted it. After SIGTERM (``exiting`` false) the process may live on.
    """
    if callback not in _stop_callbacks:
        _stop_callbacks.append(callback)


def stop(exiting: bool = False) -> None:
    """Run the stop callbacks, within ``STOP_SECONDS`` in all."""
    global _exit_deadline, _gave_up_at
    now = time.monotonic()
    # One shutdown can stop us three times. A dead backend must not cost the full wait each time.
    recently_gave_up = now - _gave_up_at < _SHUTDOWN_SECONDS
    deadline = _exit_deadline or now + STOP_SECONDS * (0.2 if recently_gave_up else 1)
    if exiting:
        _exit_deadline = deadline
    for callback in _stop_callbacks:
        _guarded("stop", callback, deadline, exiting)
    if time.monotonic() >= deadline:
        _gave_up_at = deadline


def watch(sigterm: bool | None = None) -> None:
    """Hook every way in which this process and its children can end. Safe to repeat.

    ``sigterm`` turns that hook on or off. Left out, the first call turns it on and later ones keep it.
    """
    global _watching, _wants_sigterm
    if sigterm is not None or not _watching:
        _wants_sigterm = sigterm is not False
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
    if _wants_sigterm:
        from . import sigterm

        sigterm.start_backstop()


def watch_sigterm() -> None:
    """Put our handler in front of the current one. Servers replace it in their workers, so repeat it."""
    if _wants_sigterm:
        from . import sigterm

        sigterm.install()


def wants_sigterm() -> bool:
    return _wants_sigterm


def pass_to_children(set_up: Callable[[], object] | None, key: str = "settings") -> None:
    """Run ``set_up``, which must pickle, in each child that ``multiprocessing`` spawns.

    A forked child inherits our state. A spawned one gets only its Process object, whose ``_config``
    is copied from the parent's. A later call with the same ``key`` replaces this one.
    """
    process = sys.modules.get("multiprocessing.process")
    if process is not None:
        process.current_process()._config[f"{__name__}.{key}"] = set_up and _RunWhenUnpickled(set_up)


class _RunWhenUnpickled:
    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function

    def __reduce__(self) -> tuple[object, ...]:
        from importlib.machinery import PathFinder

        # A copy that was loaded from a path of its own could not be imported there, and would kill the child.
        if PathFinder.find_spec(__name__.partition(".")[0]) is None:
            return bool, ()
        return _run_in_child, (self._function,)


def _run_in_child(function: Callable[[], object]) -> _RunWhenUnpickled:
    _guarded("child", function)
    return _RunWhenUnpickled(function)  # for its own children


def _guarded(moment: str, function: Callable[..., object], *arguments: object) -> None:
    try:
        function(*arguments)
    except Exception as error:
        from .. import health

        health.fail("lifecycle", moment, f"Telemetry failed in its {moment} hook: {error!r}")


def start_thread(target: Callable[[], object], name: str) -> threading.Thread | None:
    """Start a daemon thread. Where the platform allows none, say so once and return None."""
    import signal
    import threading

    def run() -> None:
        # An application that restored SIGPIPE's default must not die of a socket that we write to.
        if hasattr(signal, "pthread_sigmask") and not threads_are_greenlets():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        target()

    thread = threading.Thread(target=run, name=f"cortex-telemetry-{name}", daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        # Python 3.12 and later start no thread during exit, which is no fault of the platform.
        if _exit_deadline is None:
            from .. import health

            health.fail(
                "lifecycle",
                "no_thread",
                f"Cannot start a thread ({error}), so nothing runs in the background. "
                "Call flush() to deliver on your own thread.",
            )
        return None
    return thread


def threads_are_greenlets() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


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

    util.register_after_fork(sys.modules[__name__], finalize)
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
    global _exit_deadline
    _exit_deadline = None
    if _watching:
        _watch_celery()


on_fork(child=_after_fork)
