"""The thread that serves one backend.

Threads signal each other here by releasing plain locks. Unlike an Event or a Queue, that cannot
deadlock in a signal handler or ``__del__``.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from .. import health
from ..context.stacks import EXPORTING
from ..lifecycle import threads, watching
from .backend import Backend
from .outbox import Kind, Outbox

_WRITERS = {"usage": "write_usage", "score": "write_scores", "span": "write_spans"}
_TICK_SECONDS = 1.0
_RETRY_POLL_SECONDS = 0.1


class Signal:
    """Wakes one waiting thread, now or at its next wait."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def send(self) -> None:
        try:
            self._lock.release()
        except RuntimeError:  # Already sent.
            pass

    def wait(self, seconds: float) -> bool:
        return self._lock.acquire(timeout=min(max(seconds, 0), threading.TIMEOUT_MAX))


class Worker:
    def __init__(
        self,
        backend: Backend,
        kinds: Sequence[Kind],
        *,
        batch_size: int | None,
        delay: float,
    ) -> None:
        self.backend = backend
        size = batch_size or backend.batch_size
        self.outboxes = [
            Outbox(kind, backend.name, getattr(backend, _WRITERS[kind.name]), size, self._wake)
            for kind in kinds
            if kind.name in backend.kinds
        ]
        self._delay = delay if backend.kinds else _TICK_SECONDS
        # After SIGTERM the process may end at any moment, so nothing waits for a batch to fill.
        self.eager = False
        # Once the process is exiting, no later chance comes: whoever adds a record waits for it.
        self.exit_deadline: float | None = None
        self._closed = False
        self._start()

    def _start(self) -> None:
        self._work = Signal()
        self._flushes: list[Signal] = []
        # Held for each round, which runs on a caller's thread where ours could not start.
        self._round_lock = threading.Lock()
        self._next_tick = 0.0
        self._reported_drops: dict[Any, int] = {}
        self._first_record = True
        self._thread = threads.start_thread(self._run, self.backend.name)

    def after_fork(self) -> None:
        """The parent delivers what was queued, so the child starts empty."""
        for outbox in self.outboxes:
            outbox.reset()
        self.eager, self.exit_deadline = False, None
        self._guarded(self.backend.after_fork)
        self._start()

    def _wake(self) -> None:
        if self._first_record:
            self._first_record = False
            # A server may have set its own handler since configure().
            watching.watch_sigterm()
            if not self.eager:
                self._arm()
                return
        if self.exit_deadline is None:
            self._work.send()
        elif threading.current_thread() is not self._thread:
            self.wait(self.request_flush(), self.exit_deadline)

    def _arm(self) -> None:
        """Say when the next record should wake us."""
        for outbox in self.outboxes:
            outbox.wake_at = 0 if self.eager or self._first_record else outbox.full_batch

    def request_flush(self) -> Signal:
        done = Signal()
        self._flushes.append(done)
        self._work.send()
        return done

    def wait(self, done: Signal, deadline: float) -> bool:
        """Whether everything queued before ``request_flush`` was settled by ``deadline``."""
        try:
            while self._thread is None:
                if self._round_lock.acquire(timeout=min(max(deadline - time.monotonic(), 0), 1)):
                    try:
                        self._round(lambda: time.monotonic() < deadline)
                    finally:
                        self._round_lock.release()
                if done.wait(min(deadline - time.monotonic(), 0.1)):
                    return True
                if time.monotonic() >= deadline:
                    return False
            return done.wait(deadline - time.monotonic())
        finally:
            self._flushes.remove(done)

    def close(self, deadline: float) -> None:
        """Stop. Flush first: what is still queued is counted as dropped."""
        self._closed = True
        self._work.send()
        if self._thread is None:
            self._finish()
        elif not any(outbox.items for outbox in self.outboxes):
            self._thread.join(min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX))
        self.count_undelivered()

    def count_undelivered(self) -> None:
        for outbox in self.outboxes:
            if outbox.items:
                outbox.drop("shutdown", len(outbox.items), "time ran out before it took everything.")

    def _run(self) -> None:
        while not self._closed:
            self._work.wait(
                min(self._delay, _RETRY_POLL_SECONDS) if self._flushes or self.eager else self._delay
            )
            self._round(lambda: not self._closed)
        self._finish()

    def _finish(self) -> None:
        self._guarded(lambda: self._report_drops(giving_up=True))
        self._guarded(self.backend.close)

    def _round(self, keep_going: Callable[[], bool]) -> None:
        # Read before the queues, so that each of these flushes is answered for all that preceded it.
        flushes = self._flushes[:]
        EXPORTING.set(True)
        try:
            self._arm()
            settled = [outbox.drain(bool(flushes) or self.eager, keep_going) for outbox in self.outboxes]
            answering = all(settled) and bool(flushes)
            if keep_going() and (answering or time.monotonic() >= self._next_tick):
                self._guarded(self._report_drops)
                self._guarded(lambda: self.backend.tick(answering))
                self._next_tick = time.monotonic() + _TICK_SECONDS
            if answering:
                if self.exit_deadline is not None:
                    self._guarded(self.backend.close)
                for done in flushes:
                    done.send()
        finally:
            EXPORTING.set(False)

    def drop_totals(self) -> dict[Any, int]:
        """What never reached this backend, by kind and reason."""
        return {key: count for outbox in self.outboxes for key, count in outbox.drops.totals().items()}

    def _report_drops(self, giving_up: bool = False) -> None:
        totals = self.drop_totals()
        # A write that was under way at the deadline may have succeeded since, so count what is left now.
        for outbox in self.outboxes:
            totals[outbox.kind.name, "shutdown"] = len(outbox.items) if giving_up else 0
        fresh = {key: total - self._reported_drops.get(key, 0) for key, total in totals.items()}
        if any(fresh.values()):
            self.backend.write_drops({key: count for key, count in fresh.items() if count})
            self._reported_drops = totals

    def _guarded(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:
            health.fail(
                self.backend.name, type(error).__name__, f"Backend {self.backend.name} failed: {error}"
            )
