"""Connect the producers, the spool and the workers, and flush or stop them all against one deadline."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, Optional

from .. import health
from ..lifecycle import stopping, threads
from .backend import Backend
from .outbox import Kind, Outbox
from .sharing import shared
from .spool.writer import Spool
from .worker import Signal, Worker

# Takes a finished span and its size in bytes. None if no backend takes spans.
SpanSink = Optional[Callable[[Any, int], None]]

_SYNC_SECONDS = 0.5
_ADOPTION_SECONDS = 5.0
# A quiet process would otherwise keep its delivered records on disk until a segment had filled.
_SEAL_SECONDS = 5.0
_LOSS_ADVICE = {
    "spool_full": "the spool is full. Check that the backend is reachable, or raise maxSpoolBytes.",
    "queue_full": "its usage queue is full. Check that it is reachable, or raise maxUsageQueueSize.",
}


class Pipeline:
    def __init__(
        self,
        backends: dict[str, Backend],
        kinds: Sequence[Kind],
        spool: Spool,
        batch_size: int | None,
        delay: float,
    ) -> None:
        """``backends`` are by their keys in the spool."""
        self.spool = spool
        is_shared = sum("span" in backend.kinds for backend in backends.values()) > 1
        self._workers = []
        for key, backend in backends.items():
            its_kinds = [
                shared(kind, backend) if is_shared and kind.name == "span" else kind for kind in kinds
            ]
            self._workers.append(Worker(backend, key, its_kinds, spool, batch_size=batch_size, delay=delay))
        self.put_span = _fan_out([worker.spans for worker in self._workers if worker.spans])
        self._spooling = [worker for worker in self._workers if worker.cursors.keys() - {"span"}]
        self.kinds = {kind for backend in backends.values() for kind in backend.kinds}
        spool.wake, spool.on_loss = self._wake, self._count_loss
        self._start()

    def _start(self) -> None:
        self._drops_at_last_flush = 0
        self.spool.wake_every = 1  # until the first record
        self._closed = Signal()
        if self.spool.folder:
            threads.start_thread(self._tend_spool, "spool")

    def after_fork(self) -> None:
        self.spool.after_fork()
        for worker in self._workers:
            worker.after_fork()
        self._start()

    def _tend_spool(self) -> None:
        """On a thread of its own, because a backend may hold up its worker for any length of time."""
        spool = self.spool
        sealed_at = adopted_at = time.monotonic()
        while not self._closed.wait(_SYNC_SECONDS):
            now = time.monotonic()
            if now - adopted_at > _ADOPTION_SECONDS:
                adopted_at = now
                spool.adopt()
            # Not during a backlog, which would gain a small file each time.
            if is_old := now - sealed_at > _SEAL_SECONDS and len(spool.segments) == 1:
                sealed_at = now
            spool.recover_folder()
            health.guarded("spool", "tidy", spool.tidy, is_old)
            spool.sync()
            spool.read_adopted()

    def _wake(self, is_crowded: bool) -> None:
        workers = self._spooling
        if workers and not workers[0].is_eager:
            self.spool.wake_every = min(worker.batch_size for worker in workers)
        for worker in workers:
            worker.wake()
        if workers and workers[0].exit_deadline is not None:
            self.spool.finish(closing=False)
        elif is_crowded:
            for worker in workers:
                if "usage" in worker.cursors:
                    worker.cursors["usage"].outbox.step_aside(pauses=64)

    def _count_loss(self, key: str, kind: str, reason: str, count: int) -> None:
        for worker in self._workers:
            if worker.key == key and kind in worker.cursors:
                worker.cursors[kind].outbox.drop(reason, count, _LOSS_ADVICE[reason])

    def count_loss(self, kind: str, reason: str, count: int, detail: str) -> None:
        """Tell every backend of records that were lost before they got here."""
        for worker in self._workers:
            if kind in worker.cursors:
                worker.cursors[kind].outbox.drop(reason, count, detail)

    def flush(self, deadline: float) -> bool:
        """Whether all that was owed is delivered, and nothing was dropped since the last flush."""
        self.spool.adopt()
        requests = [(worker, worker.request_flush()) for worker in self._workers]
        settled = [worker.wait(done, deadline) for worker, done in requests]
        self.spool.tidy()
        before = self._drops_at_last_flush
        self._drops_at_last_flush = sum(sum(worker.drop_totals().values()) for worker in self._workers)
        return all(settled) and self._drops_at_last_flush == before

    def close(self, deadline: float) -> bool:
        complete = self.flush(deadline)
        self._closed.send()
        for worker in self._workers:
            worker.save_spans()
            worker.close(deadline)
        self.spool.finish(closing=True)
        return complete

    def stop(self, deadline: float, exiting: bool, dying: bool) -> None:
        """Flush for a process that is about to end, and keep working in case it does not."""
        self.spool.wake_every = 1
        for worker in self._workers:
            worker.is_eager = True
            if exiting:
                worker.exit_deadline = deadline
        if not self.flush(deadline):
            for worker in self._workers:
                worker.save_spans()
        self.spool.finish(closing=False)
        # A backend that is waiting for a lock needs a little longer before it can note the loss.
        grace = time.monotonic() + stopping.STOP_SECONDS * 0.8
        for worker in self._workers if dying else ():
            worker.give_up(grace)

    def undelivered_usage(self, name: str) -> list[Any]:
        workers = [worker for worker in self._workers if worker.backend.name == name]
        return [
            event
            for each in workers
            if "usage" in each.cursors
            for event in each.cursors["usage"].in_memory()
        ]

    def queued(self) -> dict[tuple[str, ...], float]:
        lengths: dict[tuple[str, ...], float] = {}
        for worker in self._workers:
            for kind, count in worker.waiting().items():
                lengths[worker.backend.name, kind] = lengths.get((worker.backend.name, kind), 0) + count
        return lengths

    def last_successes(self) -> dict[tuple[str, ...], float]:
        return {
            (worker.backend.name,): max(outbox.last_success for outbox in worker.outboxes)
            for worker in self._workers
            if worker.outboxes
        }


def _fan_out(outboxes: Sequence[Outbox]) -> SpanSink:
    if len(outboxes) <= 1:
        return outboxes[0].put if outboxes else None
    puts = [outbox.put for outbox in outboxes]

    def put(span: Any, size: int) -> None:
        cell = [span, size, False]  # see sharing.py
        for each in puts:
            each(cell, size)

    return put
