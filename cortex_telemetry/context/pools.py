"""Run a pool's job under the span, scope and agent frame that submitted it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from ..hooks import children_can_import_us
from . import handoffs
from .scopes import Scope
from .stacks import EMPTY, Handoff, Tops, capture, swap, unsettled

_is_installed = False


class Bound:
    """A function with the stacks to run it under. An object and not a closure, so that it pickles."""

    __slots__ = ("__wrapped__", "_tops")

    def __init__(self, function: Callable[..., Any], tops: Tops) -> None:
        self.__wrapped__ = function
        self._tops = tops

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        outer = swap(self._tops)
        try:
            return self.__wrapped__(*args, **kwargs)
        finally:
            swap(outer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        parent, scope, _ = self._tops
        return Bound, (
            self.__wrapped__,
            (parent and parent._as_remote(), scope and Scope(scope.fields), None),
        )


def install() -> None:
    """Patch the pools of ``concurrent.futures``, and keep plain threads from inheriting. Safe to repeat."""
    global _is_installed
    if _is_installed:
        return
    _is_installed = True
    from concurrent.futures import Executor

    # Another copy of this package may have a hook there already.
    earlier = vars(Executor).get("__init_subclass__")

    def on_subclass(pool: Any, /, **options: Any) -> None:
        (earlier.__get__(None, pool) if earlier else super(Executor, pool).__init_subclass__)(**options)
        _patch(pool)

    # Each pool's module loads on first use, and the process pool's is slow to load.
    Executor.__init_subclass__ = classmethod(on_subclass)  # type: ignore[method-assign, assignment]
    for pool in Executor.__subclasses__():
        _patch(pool)
    if getattr(sys.flags, "thread_inherit_context", False):
        handoffs.install_for_threads()


def _patch(pool: Any) -> None:
    wrap = _WRAPPERS.get(pool.__module__)
    if wrap is not None:
        pool.submit = wraps(pool.submit)(wrap(pool.submit))


def _for_threads(submit: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(pool: Any, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if type(pool).__name__ == "InterpreterPoolExecutor":  # Its workers may be unable to import us.
            pass
        elif unsettled:
            job = partial(handoffs.run_job, Handoff(), job)
        elif (tops := capture()) != EMPTY:
            job = Bound(job, tops)
        return submit(pool, job, *args, **kwargs)

    return wrapper


def _for_processes(submit: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(pool: Any, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # The first job forks the workers, which must not keep its stacks for later jobs.
        tops = swap(EMPTY)
        try:
            is_forked = pool._mp_context.get_start_method() == "fork"
            if tops != EMPTY and (is_forked or children_can_import_us()):
                job = Bound(job, tops)
            return submit(pool, job, *args, **kwargs)
        finally:
            swap(tops)

    return wrapper


_WRAPPERS = {"concurrent.futures.thread": _for_threads, "concurrent.futures.process": _for_processes}
