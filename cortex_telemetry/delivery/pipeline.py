"""Fan records out to the workers, and flush or stop them all against one deadline."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Optional

from .outbox import Outbox
from .worker import Worker

# Takes an item and its size in bytes. None where no backend wants that kind.
Sink = Optional[Callable[[Any, int], None]]
Sinks = dict[str, Sink]  # by kind


class Pipeline:
    def __init__(self, workers: Sequence[Worker]) -> None:
        self._workers = workers
        self.sinks: Sinks = {
            kind: _fan_out([box for worker in workers for box in worker.outboxes if box.kind.name == kind])
            for kind in ("usage", "score", "span")
        }
        self._drops_at_last_flush = 0

    def flush(self, deadline: float) -> bool:
        """Whether all that was queued is delivered, and nothing was dropped since the last flush."""
        requests = [(worker, worker.request_flush()) for worker in self._workers]
        settled = [worker.wait(done, deadline) for worker, done in requests]
        before = self._drops_at_last_flush
        self._drops_at_last_flush = sum(sum(worker.drop_totals().values()) for worker in self._workers)
        return all(settled) and self._drops_at_last_flush == before

    def close(self, deadline: float) -> bool:
        complete = self.flush(deadline)
        for worker in self._workers:
            worker.close(deadline)
        return complete

    def stop(self, deadline: float, exiting: bool) -> None:
        """Flush for a process that is about to end, and keep working in case it does not."""
        first_exit = exiting and all(worker.exit_deadline is None for worker in self._workers)
        for worker in self._workers:
            worker.eager = True
            if exiting:
                worker.exit_deadline = deadline
        if not self.flush(deadline) and first_exit:
            for worker in self._workers:
                worker.count_undelivered()

    def after_fork(self) -> None:
        self._drops_at_last_flush = 0
        for worker in self._workers:
            worker.after_fork()

    def queued(self) -> dict[tuple[str, ...], float]:
        lengths: dict[tuple[str, ...], float] = {}
        for worker in self._workers:
            for outbox in worker.outboxes:
                key = (worker.backend.name, outbox.kind.name)
                lengths[key] = lengths.get(key, 0) + len(outbox.items)
        return lengths

    def last_successes(self) -> dict[tuple[str, ...], float]:
        return {
            (worker.backend.name,): max(outbox.last_success for outbox in worker.outboxes)
            for worker in self._workers
            if worker.backend.kinds
        }


def _fan_out(outboxes: Sequence[Outbox]) -> Sink:
    if len(outboxes) <= 1:
        return outboxes[0].put if outboxes else None

    def put(item: Any, size: int) -> None:
        for outbox in outboxes:
            outbox.put(item, size)

    return put
