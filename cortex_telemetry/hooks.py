"""The callbacks for a fork and for the end of the process. Registering one starts nothing."""

from __future__ import annotations

import os
import sys
from _thread import get_ident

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


def children_can_import_us() -> bool:
    """False for a copy that was loaded from a path of its own. Its pickles would kill a spawned child."""
    from importlib.machinery import PathFinder

    return PathFinder.find_spec(__name__.partition(".")[0]) is not None


def _forget_unfinished_imports() -> None:
    """Let a forked child import afresh the modules that another thread was importing.

    This package loads modules, the standard library's too, on first use. A fork in the middle of that leaves
    the child an import lock that no thread will release.
    """
    locks = sys.modules["_frozen_importlib"]._module_locks
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) == get_ident():
            continue
        locks.pop(name, None)
        module, (package, _, attribute) = sys.modules.get(name), name.rpartition(".")
        if getattr(getattr(module, "__spec__", None), "_initializing", False):
            # A package's submodules go too, or its next import would not bind their names.
            for loaded in [each for each in sys.modules if f"{each}.".startswith(f"{name}.")]:
                del sys.modules[loaded]
        elif module is not None and package in sys.modules:
            vars(sys.modules[package]).setdefault(attribute, module)  # An import's last step.


on_fork(child=_forget_unfinished_imports)
if sys.implementation.name == "pypy":
    import _imp

    # A child that collects another thread's frames closes the module file which that thread was reading,
    # and waits for ever for the file's lock. So the child keeps those frames. The import lock is taken
    # before they are listed, because the fork's own wait for it would let that thread move on.
    _frames: list[object] = []
    on_fork(before=lambda: _frames.append(sys._current_frames()), parent=_frames.pop)
    on_fork(before=_imp.acquire_lock, parent=_imp.release_lock, child=_imp.release_lock)
