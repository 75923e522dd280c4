"""The callbacks for a fork and for the end of the process. Registering one starts nothing."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

stop_callbacks: list[Callable[[float, bool], object]] = []
# Run in a forked child once the hooks of all our modules have run.
after_child_hooks: list[Callable[[], object]] = []
_fork_registrations = 0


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
    """Call ``callback(deadline, exiting)`` at exit and on SIGTERM, once ``lifecycle.watching.watch`` has run.

    The deadline is on the ``time.monotonic`` clock. A callback may run more than once, and inside a
    signal handler that interrupted it. After SIGTERM (``exiting`` false) the process may live on.
    """
    if callback not in stop_callbacks:
        stop_callbacks.append(callback)
