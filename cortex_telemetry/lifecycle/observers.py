"""Call a user's observer without letting it harm the caller."""

from __future__ import annotations

import sys
import time
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from .. import health, hooks
from ..redaction.exceptions import message_of
from . import stopping, threads, watching

MAX_PENDING = 10_000
_POLL_SECONDS = 0.005
_observers: list[Observer] = []


def wait_for_all(deadline: float) -> bool:
    """Whether every coroutine of an observer has finished, and none was lost since the last wait."""
    finished = [observer.wait(deadline) for observer in _observers]
    return all(finished)


class Observer:
    """One replaceable callback. It runs inline, its errors are counted, and a coroutine is never awaited."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.callback: Callable[[Any], object] | None = None
        self._reset()
        hooks.on_fork(child=self._reset)
        _observers.append(self)

    def _reset(self) -> None:
        # Futures of the running coroutines. An event loop holds its tasks only weakly.
        self._pending: set[Any] = set()
        self._own_loop: Any = None
        self._has_lost = False

    def set(self, callback: Callable[[Any], object] | None) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(
                f"The {self._name} observer must be a function or None, not {type(callback).__name__}."
            )
        self.callback = callback

    def notify(self, event: object) -> None:
        callback = self.callback
        if callback is None:
            return
        try:
            result = callback(event)
            if result is not None and isinstance(result, Awaitable):
                self._schedule(result)
        except Exception as error:
            self._failed(error)
        except BaseException as error:
            if type(error).__name__ != "CancelledError":
                raise
            self._failed(error)

    def _schedule(self, awaitable: Awaitable[object]) -> None:
        import asyncio

        if len(self._pending) >= MAX_PENDING:
            getattr(awaitable, "close", lambda: None)()
            self._lose("backlog", "The observer is too slow. Only enqueue in it.")
            return
        future: Any
        if asyncio._get_running_loop():
            future = _lingering_task()(awaitable if asyncio.iscoroutine(awaitable) else _awaited(awaitable))
        elif threads.threads_are_greenlets():
            future = _run_on_a_real_thread(awaitable)
            self._wait_at_stop()
        else:
            future = asyncio.run_coroutine_threadsafe(_awaited(awaitable), self._loop_of_our_own())
        self._pending.add(future)
        future.add_done_callback(self._finished)

    def _finished(self, future: Any) -> None:
        self._pending.discard(future)
        if future.cancelled():
            self._lose("cancelled", "The observer was cancelled, or its loop closed, before it had finished.")
        elif future.exception() is not None:
            self._failed(future.exception())

    def _lose(self, reason: str, detail: str) -> None:
        self._has_lost = True
        health.drop(f"{self._name}_notification", reason, detail=detail)

    def _loop_of_our_own(self) -> Any:
        import asyncio

        if self._own_loop is None:
            loop = asyncio.new_event_loop()
            if threads.start_thread(loop.run_forever, f"{self._name}-observer") is None:
                loop.close()
                raise RuntimeError("a coroutine observer needs a running loop or a thread")
            self._own_loop = loop
            self._wait_at_stop()
        return self._own_loop

    def _wait_at_stop(self) -> None:
        hooks.on_stop(self._at_stop)
        watching.watch()

    def _at_stop(self, deadline: float, exiting: bool) -> None:
        self.wait(deadline)

    def wait(self, deadline: float) -> bool:
        """Wait for the coroutines that can go on meanwhile: those on this thread's loop cannot."""
        owed = self._pending.copy()
        if owed:
            import asyncio

            here = asyncio._get_running_loop()
            owed.discard(here and asyncio.current_task())  # An observer may flush.

            def can_finish(future: Any) -> bool:
                loop = future.get_loop() if isinstance(future, asyncio.Future) else None
                if loop and loop.is_closed() and future in self._pending:
                    self._pending.discard(future)
                    if not future.done():
                        self._lose("cancelled", "The observer's loop closed before it had finished.")
                return loop is None or (loop is not here and loop.is_running())

            while [*filter(can_finish, owed & self._pending)] and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
        has_lost, self._has_lost = self._has_lost, False
        return not has_lost and all(future.done() for future in owed)

    def _failed(self, error: BaseException) -> None:
        health.fail(
            f"{self._name}_observer",
            "raised",
            f"The {self._name} observer raised {type(error).__name__}: {message_of(error)}",
        )


@cache
def _lingering_task() -> Any:
    import asyncio

    class LingeringTask(asyncio.Task):  # type: ignore[type-arg]
        """``asyncio.run`` ends by cancelling each task and waiting for it. This one gets time to finish."""

        def cancel(self, msg: Any = None) -> bool:
            loop = self.get_loop()
            if self.done() or loop.is_running() or loop.is_closed():
                return super().cancel(msg)
            loop.call_later(stopping.STOP_SECONDS, super().cancel, msg)
            return True

    return LingeringTask


def _run_on_a_real_thread(awaitable: Awaitable[object]) -> Any:
    """Under gevent a loop in a greenlet would count as running for the whole application."""
    import asyncio
    from concurrent.futures import Future

    gevent = sys.modules["gevent"]
    future: Future[None] = Future()

    def run() -> None:
        try:
            future.set_result(gevent.get_hub().threadpool.apply(asyncio.run, [_awaited(awaitable)]))
        except (Exception, asyncio.CancelledError) as error:
            future.set_exception(error)

    gevent.spawn(run)
    return future


async def _awaited(awaitable: Awaitable[object]) -> None:
    await awaitable
