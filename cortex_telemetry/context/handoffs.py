"""Give a new task or thread the stacks of the code that starts it, be that a generator or its consumer.

These patches decide while the starter is still on the call stack. They go in when a generator first holds
a block.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial, wraps
from types import BuiltinMethodType, CellType, FunctionType
from typing import Any

from .stacks import EMPTY, HANDED_OFF, LOAN, Handoff, begin, capture, jobs, swap, thread_id, unsettled

_patched: set[tuple[str, str]] = set()
_CARRIERS = (tuple, list, dict, partial, CellType, BuiltinMethodType)
_MAX_ARGUMENTS = 16
_MAX_GIVEN = 256


def install() -> None:
    """Patch the libraries that are loaded by now. Safe to repeat."""
    for module, owner, name, wrap in (
        ("asyncio", "BaseEventLoop", "create_task", _create_task),
        ("asyncio", "BaseEventLoop", "call_soon_threadsafe", _in_a_settled_copy),
        ("asyncio", "BaseEventLoop", "call_later", _in_a_settled_copy),
        ("uvloop", "Loop", "create_task", _create_task),
        ("uvloop", "Loop", "call_soon_threadsafe", _in_a_settled_copy),
        ("uvloop", "Loop", "call_later", _in_a_settled_copy),
        ("trio", "Nursery", "start_soon", _in_a_settled_copy),
        ("trio", "to_thread", "run_sync", _run_sync),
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


def run_job(handoff: Handoff, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run a pool's job. A context that it enters, as in ``asyncio.to_thread``, is adopted on first use."""
    HANDED_OFF.set(handoff.stamp)
    outer, jobs[thread_id()] = swap(handoff.tops), handoff
    try:
        return job(*args, **kwargs)
    finally:
        jobs.pop(thread_id(), None)
        swap(outer)


def _adopt(context: object) -> None:
    if isinstance(context, Context):
        with suppress(RuntimeError):  # It is in use, so it is no new copy.
            context.run(Handoff().adopt)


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
        _adopt(options.get("context"))
        return create_in_copy(*args, **options)

    return wrapper


def _run_sync(run_sync: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(func: Callable[..., Any], *args: Any, **options: Any) -> Any:
        return await run_sync(partial(_run_in_copy, Handoff(), func) if unsettled else func, *args, **options)

    return wrapper


def _run_in_copy(handoff: Handoff, function: Callable[..., Any], *args: Any) -> Any:
    begin(handoff.tops)
    return run_job(handoff, function, *args)


def _given_to(thread: Any) -> list[Any]:
    """A thread's attributes, target and arguments, with what its functions close over.

    Other objects stay closed: through an event loop, for one, they lead to the contexts of unrelated tasks.
    """
    found = [*vars(thread).values()][:_MAX_GIVEN]
    for each in found:
        kind = type(each)
        if kind is FunctionType:
            found += each.__closure__, each.__defaults__
        elif kind in _CARRIERS and (kind not in (tuple, list, dict) or len(each) <= _MAX_ARGUMENTS):
            found += gc.get_referents(each)
        del found[_MAX_GIVEN:]
    return found


def _start_thread(start: Callable[[Any], None]) -> Callable[[Any], None]:
    def wrapper(thread: Any) -> None:
        if unsettled:
            for given in _given_to(thread):
                _adopt(given)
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
