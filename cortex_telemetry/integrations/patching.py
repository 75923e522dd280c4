"""Hook a library when the application imports it, and take the hooks off again."""

from __future__ import annotations

import sys
from _thread import get_ident
from collections.abc import Callable
from functools import update_wrapper
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from .. import health

# The subjects that ct.instrument() has turned on for the whole process. A hook that another library has
# wrapped cannot be taken off, so every hook looks here before it records.
watched: set[str] = set()
# The subjects with a client that was instrumented by itself, whose hooks must stay.
standing_alone: set[str] = set()
_INHERITED = object()
# By subject, class and method name: what the class held, and our replacement.
_patches: dict[tuple[str, Any, str], tuple[Any, Any]] = {}
_waiting: dict[str, list[Callable[[ModuleType], object]]] = {}
# Each thread and module name for which our finder is asking the other finders.
_searches: set[tuple[int, str]] = set()


def patch(subject: str, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
    """Replace a method of a class, or a function of a module, by ``wrap(original)``. Safe to repeat."""
    if (subject, owner, name) not in _patches:
        original = getattr(owner, name)
        entry = vars(owner).get(name, _INHERITED), update_wrapper(wrap(original), original)
        if _patches.setdefault((subject, owner, name), entry) is entry:
            setattr(owner, name, entry[1])


def unpatch(subject: str) -> None:
    """Put back what ``patch`` replaced for this subject, except under another library's wrapper."""
    for key, (original, replacement) in reversed(list(_patches.items())):
        patched_for, owner, name = key
        if patched_for == subject and vars(owner).get(name) is replacement:
            del _patches[key]
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


def when_imported(name: str, callback: Callable[[ModuleType], object]) -> None:
    """Call ``callback(module)`` once: now if the module is loaded, or else as soon as it has been."""
    if callback not in _waiting.setdefault(name, []):
        _waiting[name].append(callback)
    if sys.modules.get(name) is not None:
        _notify(name, import_module(name))  # This waits for another thread that is still importing it.
    elif _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def forget_import(name: str, callback: Callable[[ModuleType], object]) -> None:
    """Undo ``when_imported``."""
    if callback in _waiting.get(name, ()):
        _waiting[name].remove(callback)
    if not any(_waiting.values()) and _Finder in sys.meta_path:
        sys.meta_path.remove(_Finder)


def report_unknown_version(name: str, error: Exception) -> None:
    health.fail(
        "instrument",
        name.partition(".")[0],
        f"This version of {name} is not understood ({error!r}), so its calls may be missing from the bill. "
        "Upgrade this library, or wrap them in ct.llm_call().",
    )


def _notify(name: str, module: ModuleType) -> None:
    for callback in _waiting.pop(name, ()):
        try:
            callback(module)
        except Exception as error:
            report_unknown_version(name, error)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> Any:
        if name not in _waiting or (search := (get_ident(), name)) in _searches:
            return None
        _searches.add(search)
        try:
            spec: Any = find_spec(name)
        finally:
            _searches.remove(search)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)
        return spec


class _Loader:
    """Stands for a module's own loader until the module runs."""

    def __init__(self, spec: Any) -> None:
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _notify(self._spec.name, module)
