"""Carry our set-up into the children that ``multiprocessing`` spawns."""

from __future__ import annotations

import sys
from collections.abc import Callable

from .. import health, hooks

# Kept here until ``multiprocessing`` is loaded, which configure() sees to.
_set_ups: dict[str, _RunWhenUnpickled | None] = {}


def pass_to_children(set_up: Callable[[], object] | None, key: str = "settings") -> None:
    """Run ``set_up``, which must pickle, in each child that ``multiprocessing`` spawns.

    A forked child inherits our state. A spawned one gets only its Process object, whose ``_config``
    is copied from the parent's. A later call with the same ``key`` replaces this one.
    """
    _set_ups[f"{__name__}.{key}"] = set_up and _RunWhenUnpickled(set_up)
    process = sys.modules.get("multiprocessing.process")
    if process is not None:
        process.current_process()._config.update(_set_ups)


class _RunWhenUnpickled:
    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function

    def __reduce__(self) -> tuple[object, ...]:
        return (_run_in_child, (self._function,)) if hooks.children_can_import_us() else (bool, ())


def _run_in_child(function: Callable[[], object]) -> _RunWhenUnpickled:
    health.guarded("lifecycle", "child", function)
    return _RunWhenUnpickled(function)  # for its own children
