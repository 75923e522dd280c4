"""Give a new task or thread the stacks of the code that starts it, be that a generator or its consumer.

The two share one context, so a copy of that context does not show which of them made it. These patches
decide while the starter is still on the call stack. They go in when a generator first holds a block.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial, wraps
from typing import Any

from .stacks import EMPTY, FRAME, LOAN, SCOPE, SPAN, Tops, begin, capture, swap, unsettled

_patched: set[tuple[str, str]] = set()


def install() -> None:
    """Patch the libraries that are loaded by now. Safe to repeat."""
    for module, owner, name, wrap in (
        ("asyncio", "BaseEventLoop", "create_task", _create_task),
        ("asyncio", "BaseEventLoop", "call_soon_threadsafe", _in_a_settled_copy),
        ("uvloop", "Loop", "create_task", _create_task),
        ("uvloop", "Loop", "call_soon_threadsafe", _in_a_settled_copy),
        ("anyio", "to_thread", "run_sync", _run_sync),
    ):
        if (module, name) not in _patched:
            _patch(module, owner, name, wrap)
    install_for_threads()


def install_for_threads() -> None:
    if ("threading", "start") not in _patched:
        _patch("threading", "Thread", "start", _start_thread)


def _patch(module: str, owner: str, name: str, wrap: Callable[[Any], Any]) -> None:
    target = getattr(sys.modules.get(module), owner, None)
    if target is not None:
        _patched.add((module, name))
        original = getattr(target, name)
        setattr(target, name, wraps(original)(wrap(original)))


def settle_context_of(job: object) -> None:
    """Where ``job`` is the ``run`` of a copied context, as in ``asyncio.to_thread``, settle that copy."""
    while isinstance(job, partial):
        job = job.func
    context = getattr(job, "__self__", None)
    if isinstance(context, Context):
        _settle_copy(context)


def _settle_copy(context: Context) -> None:
    """A context that differs from the current one was saved elsewhere, and is left as it is."""
    if all(context.get(variable) is variable.get() for variable in (SPAN, SCOPE, FRAME, LOAN)):
        tops = capture()
        try:
            context.run(begin, tops)
        except RuntimeError:  # It is in use, so it is no new copy.
            pass


def _in_a_settled_copy(schedule: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **options: Any) -> Any:
        if not unsettled or options.get("context") is not None:
            return schedule(*args, **options)
        tops, context = capture(), copy_context()
        context.run(begin, tops)
        return context.run(schedule, *args, **options)

    return wrapper


def _create_task(create_task: Callable[..., Any]) -> Callable[..., Any]:
    create_in_copy = _in_a_settled_copy(create_task)

    def wrapper(*args: Any, **options: Any) -> Any:
        if not unsettled:
            return create_task(*args, **options)
        if options.get("context") is not None:
            _settle_copy(options["context"])
        return create_in_copy(*args, **options)

    return wrapper


def _run_sync(run_sync: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(func: Callable[..., Any], *args: Any, **options: Any) -> Any:
        return await run_sync(partial(_begin_with, capture(), func) if unsettled else func, *args, **options)

    return wrapper


def _begin_with(tops: Tops, function: Callable[..., Any], *args: Any) -> Any:
    begin(tops)
    return function(*args)


def _start_thread(start: Callable[[Any], None]) -> Callable[[Any], None]:
    def wrapper(thread: Any) -> None:
        if unsettled:
            settle_context_of(getattr(thread, "_target", None))
        # Free-threaded Python gives a thread a copy of its starter's context. The thread would keep that
        # tenant for life, whomever it serves later.
        own, loan = swap(EMPTY), LOAN.get()
        LOAN.set(None)
        try:
            start(thread)
        finally:
            LOAN.set(loan)
            swap(own)

    return wrapper
