"""Call a user's observer without letting it harm the caller."""

from __future__ import annotations

import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

from .. import health, hooks
from ..redaction.exceptions import message_of
from . import threads, watching

MAX_PENDING = 10_000


class Observer:
    """One replaceable callback. It runs inline, its errors are counted, and a coroutine is never awaited."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.callback: Callable[[Any], object] | None = None
        self._reset()
        hooks.on_fork(child=self._reset)

    def _reset(self) -> None:
        # Futures of the running coroutines. An event loop holds its tasks only weakly.
        self._pending: set[Any] = set()
        self._own_loop: Any = None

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
            health.drop(
                f"{self._name}_notification",
                "backlog",
                detail="The observer is too slow. Only enqueue in it.",
            )
            return
        future: Any
        if asyncio._get_running_loop():
            future = asyncio.ensure_future(awaitable)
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
            health.drop(
                f"{self._name}_notification", "cancelled", detail="The loop closed before the observer ran."
            )
        elif future.exception() is not None:
            self._failed(future.exception())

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
        hooks.on_stop(self._wait)
        watching.watch()

    def _wait(self, deadline: float, exiting: bool) -> None:
        """Let the coroutines on our own thread finish. Those on the application's loop are its to await."""
        while time.monotonic() < deadline and not all(
            hasattr(each, "get_loop") for each in self._pending.copy()
        ):
            time.sleep(0.01)

    def _failed(self, error: BaseException) -> None:
        health.fail(
            f"{self._name}_observer",
            "raised",
            f"The {self._name} observer raised {type(error).__name__}: {message_of(error)}",
        )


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
