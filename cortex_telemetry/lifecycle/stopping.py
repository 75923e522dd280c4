"""Run the stop callbacks against one deadline."""

from __future__ import annotations

import time

from .. import health, hooks

STOP_SECONDS = 5.0
_SHUTDOWN_SECONDS = 30.0

# Set when the process begins to exit. Every later stop shares it, so that exit stays bounded.
_exit_deadline: float | None = None
_gave_up_at = float("-inf")
_is_fatal = False


def stop(exiting: bool = False, fatal: bool = False) -> None:
    """Run the stop callbacks, within ``STOP_SECONDS`` in all. ``fatal``: a signal will kill us next."""
    global _exit_deadline, _gave_up_at, _is_fatal
    _is_fatal = fatal
    now = time.monotonic()
    # One shutdown can stop us three times. A dead backend must not cost the full wait each time.
    recently_gave_up = now - _gave_up_at < _SHUTDOWN_SECONDS
    deadline = _exit_deadline or now + STOP_SECONDS * (0.2 if recently_gave_up else 1)
    if exiting:
        _exit_deadline = deadline
    for callback in hooks.stop_callbacks:
        health.guarded("lifecycle", "stop", callback, deadline, exiting)
    _is_fatal = False  # Process 1 of a container outlives the signal.
    if time.monotonic() >= deadline:
        _gave_up_at = deadline


def is_exiting() -> bool:
    return _exit_deadline is not None


def is_dying() -> bool:
    """Whether the process ends after this stop. It may live on if the application handles SIGTERM."""
    return _is_fatal or is_exiting()


def _after_fork() -> None:
    global _exit_deadline
    _exit_deadline = None


hooks.on_fork(child=_after_fork)
