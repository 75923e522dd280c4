"""The thread that serves one backend.

Threads signal each other here by releasing plain locks. Unlike an Event or a Queue, that cannot
deadlock in a signal handler or ``__del__``.
"""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from .. import health
from ..context.stacks import EXPORTING
from ..lifecycle import threads, watching
from .backend import Backend
from .outbox import Kind, Outbox
from .spool.cursor import Cursor
from .spool.segment import Segment
from .spool.writer import Spool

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
    """Spans reach it through an outbox in memory. Usage, scores and adopted spans come from the spool."""

    def __init__(
        self,
        backend: Backend,
        key: str,
        kinds: Sequence[Kind],
        spool: Spool,
        *,
        batch_size: int | None,
        delay: float,
    ) -> None:
        self.backend, self.key, self._spool = backend, key, spool
        self.batch_size = size = batch_size or backend.batch_size
        taken = {kind.name: kind for kind in kinds if kind.name in backend.kinds}
        self.cursors = {name: Cursor(spool, key, kind, backend, size) for name, kind in taken.items()}
        self.outboxes = [cursor.outbox for cursor in self.cursors.values()]
        self._queues: list[Cursor | Outbox] = [*self.cursors.values()]  # The bill goes first.
        self.spans: Outbox | None = None
        if "span" in taken:
            self.spans = Outbox(taken["span"], backend.name, backend.write_spans, size, self.wake)
            self.spans.on_settled = self._pass_saved_spans
            self.outboxes.append(self.spans)
            self._queues.append(self.spans)
        self._delay = delay if backend.kinds else _TICK_SECONDS
        self._closed = False
        self._start()

    def _start(self) -> None:
        # After SIGTERM the process may end at any moment, so nothing waits for a batch to fill.
        self.is_eager = False
        # Once the process is exiting, no later chance comes: whoever adds a record waits for it.
        self.exit_deadline: float | None = None
        self._work = Signal()
        self._flushes: list[Signal] = []
        # Held for each round, which runs on a caller's thread where ours could not start.
        self._round_lock = threading.Lock()
        self._next_tick = 0.0
        self._reported_drops: Counter[Any] = Counter()
        self._last_report: Signal | None = None  # set when the process is about to lose what is unsaved
        # Copies of queued spans in the spool, each with the outbox's positions of its first and last span.
        self._saved: list[tuple[Segment, int, int]] = []
        self._first_record = True
        self._thread = threads.start_thread(self._run, self.backend.name)

    def after_fork(self) -> None:
        """The parent delivers what was queued, so the child starts empty."""
        for outbox in self.outboxes:
            outbox.reset()
        self._guarded(self.backend.after_fork)
        self._start()

    def wake(self) -> None:
        if self._first_record:
            self._first_record = False
            # A server may have set its own handler since configure().
            watching.watch_sigterm()
            if not self.is_eager:
                self._arm()
                return
        if self.exit_deadline is None:
            self._work.send()
        elif threading.current_thread() is not self._thread:
            self.wait(self.request_flush(), self.exit_deadline)
            self.save_spans()

    def _arm(self) -> None:
        """Set the length of the queue at which a span wakes the worker."""
        if self.spans:
            self.spans.wake_at = 0 if self.is_eager or self._first_record else self.spans.full_batch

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

    def save_spans(self) -> None:
        """Copy the queued spans to the spool, in case the process ends before the backend takes them."""
        if self.spans and self._spool.folder:
            settled, items = self.spans.snapshot()
            start = max(self._saved_until() - settled, 0)
            while batch := self.spans.batch_from(items, start):
                segment = self._spool.save_spans(self.key, self.spans.kind.finish(batch))
                if segment is None:
                    break
                self._saved = [*self._saved, (segment, settled + start, settled + start + len(batch))]
                start += len(batch)
            self._pass_saved_spans()

    def _saved_until(self) -> int:
        return self._saved[-1][2] if self._saved else 0

    def _pass_saved_spans(self) -> None:
        for segment, start, end in self._saved:
            segment.advance(self.key, "span", min(self.spans.settled if self.spans else 0, end) - start)

    def waiting(self) -> dict[str, int]:
        """By kind, how many records the backend has yet to take."""
        counts = {kind: cursor.waiting() for kind, cursor in self.cursors.items()}
        if self.spans:
            counts["span"] += len(self.spans.items)
        return counts

    def _unsaved(self) -> dict[str, int]:
        """By kind, how many of the waiting records would end with the process."""
        counts = {kind: cursor.waiting(on_disk=False) for kind, cursor in self.cursors.items()}
        if self.spans:
            counts["span"] = len(self.spans.items) - max(self._saved_until() - self.spans.settled, 0)
        return counts

    def close(self, deadline: float) -> None:
        """Stop. Flush first: what is neither delivered nor in the spool is counted as dropped."""
        self._closed = True
        self._work.send()
        if self._thread is None:
            self._finish()
        elif not any(outbox.items for outbox in self.outboxes):
            self._thread.join(min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX))
        self._count_undelivered()

    def give_up(self, deadline: float) -> None:
        """The process is about to end. Have the backend note the loss, if it keeps such notes."""
        if self._last_report is None and self._count_undelivered():
            self._last_report = report = Signal()
            self._work.send()
            if self._thread is None:
                self._guarded(self._report_drops)
            elif getattr(type(self.backend), "write_drops", None) is not Backend.write_drops:
                report.wait(deadline - time.monotonic())

    def _count_undelivered(self) -> bool:
        unsaved = {kind: count for kind, count in self._unsaved().items() if count}
        for kind, count in unsaved.items():
            self.cursors[kind].outbox.drop("shutdown", count, "time ran out before it took everything.")
        if saved := sum(self.waiting().values()) - sum(unsaved.values()):
            health.warn_once(
                (self.backend.name, "spooled"),
                f"Backend {self.backend.name} has not taken {saved} records. They wait in "
                f"{self._spool.folder}, and the next process with the same settings delivers them.",
            )
        return bool(unsaved)

    def _run(self) -> None:
        while not self._closed:
            self._work.wait(
                min(self._delay, _RETRY_POLL_SECONDS) if self._flushes or self.is_eager else self._delay
            )
            self._round(lambda: not self._closed)
        self._finish()

    def _finish(self) -> None:
        self._guarded(self._report_drops)
        self._guarded(self.backend.close)

    def _round(self, keep_going: Callable[[], bool]) -> None:
        # Read before the queues, so that each of these flushes is answered for all that preceded it.
        flushes = self._flushes[:]
        EXPORTING.set(True)
        try:
            self._arm()
            urgent = bool(flushes) or self.is_eager
            settled = [self._drain(queue, urgent, keep_going) for queue in self._queues]
            self._report_if_last()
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

    def _drain(self, queue: Cursor | Outbox, urgent: bool, keep_going: Callable[[], bool]) -> bool:
        def may_write() -> bool:
            self._report_if_last()
            return keep_going()

        try:
            return queue.drain(urgent, may_write)
        except OSError as error:
            health.fail("spool", "unreadable", f"Cannot read the spool, and will try again: {error}")
            return False

    def _report_if_last(self) -> None:
        """Called between any two writes, because the process is waiting for this report alone."""
        if self._last_report is not None:
            self._guarded(self._report_drops)
            self._last_report.send()

    def drop_totals(self) -> Counter[Any]:
        """The records that never reached this backend, by kind and reason."""
        return sum((Counter(outbox.drops.totals()) for outbox in self.outboxes), Counter())

    def _report_drops(self) -> None:
        totals = self.drop_totals()
        # A write that was under way at the deadline may have succeeded since, so count what is left now.
        is_last = self._closed or self._last_report is not None
        for kind, count in (self._unsaved() if is_last else dict.fromkeys(self.cursors, 0)).items():
            totals[kind, "shutdown"] = count
        if fresh := totals - self._reported_drops:
            self.backend.write_drops(dict(fresh))
            self._reported_drops |= totals

    def _guarded(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:
            health.fail(
                self.backend.name, type(error).__name__, f"Backend {self.backend.name} failed: {error}"
            )
