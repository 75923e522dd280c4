"""A bounded queue of one kind of record for one backend, and the rules for emptying it."""

from __future__ import annotations

import random
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import health
from ..lifecycle import threads
from .backend import Rejected, RetryLater, TooLarge

FIRST_BACKOFF_SECONDS = 0.25
MAX_BACKOFF_SECONDS = 5.0
MAX_RETRY_AFTER_SECONDS = 300.0
# A batch of spans that keeps failing must not hold up the rest for ever.
GIVE_UP_SECONDS = 3600.0
MAX_BATCH_BYTES = 4 * 2**20
# A tight loop can outrun a healthy backend, because their threads share the interpreter. Once the queue
# is three quarters full, in records or in bytes, a producer steps aside for this long after every few.
# It never waits for the backend.
_PAUSE_SECONDS, _RECORDS_PER_PAUSE, _BYTES_PER_PAUSE = 0.001, 32, 2**16
_HUNG_SECONDS = 1.0
_NEVER = 2**30 - 1  # the largest int that CPython compares on its fast path
_jitter = random.SystemRandom()


class Kind(NamedTuple):
    """How one kind of record is queued."""

    name: str
    max_items: int
    max_bytes: int
    weigh: Callable[[Any], int]  # the size that was given to put()
    finish: Callable[[Sequence[Any]], Sequence[Any]]  # from queued items to as many records
    advice: str  # for the warning that the queue is full
    expires: bool = True  # whether a batch is dropped once it has failed for GIVE_UP_SECONDS

    @property
    def writer(self) -> str:
        """The name of the backend's method for this kind."""
        return "write_usage" if self.name == "usage" else f"write_{self.name}s"


class Outbox:
    """Any thread or signal handler may ``put``. One thread at a time may ``drain``."""

    def __init__(
        self,
        kind: Kind,
        backend_name: str,
        write: Callable[[Sequence[Any]], None],
        batch_size: int,
        wake: Callable[[], object],
    ) -> None:
        self.kind = kind
        self._backend_name = backend_name
        self._write = write
        self._batch_size = min(batch_size, kind.max_items)
        self.full_batch = min(self._batch_size, kind.max_items // 2)
        self._wake = wake
        self._max_items = kind.max_items
        self._crowded = kind.max_items - kind.max_items // 4
        # Only the local store is known to be short of CPU when it lags. Others may await a network.
        self._is_local = backend_name == "lens"
        # From this length on every record pauses, because one thread's pause does not hold back the others.
        self._nearly_full = kind.max_items - kind.max_items // 8 if self._is_local else _NEVER
        self._crowded_room = kind.max_bytes // 4
        self.last_success = 0.0
        self.drops = health.Tally()
        # Called whenever items have left the front of the queue.
        self.on_settled: Callable[[], object] = tuple
        self.reset()

    def reset(self) -> None:
        # An item stays here until it is settled, so a batch in flight counts toward the limits.
        # Producers only append, and the drainer only deletes from the front.
        self.items: list[Any] = []
        self.settled = 0  # how many items have left the queue
        # Held to change the two together. Re-entrant, because a signal handler may take a snapshot.
        self._settling = threading.RLock()
        self._writing_since: float | None = None
        # Producers raise the first and the drainer the second, so their gap is the room left. Racing
        # producers can lose an addition, so the gap is set afresh whenever the queue is empty.
        self._bytes_in = 0
        self._byte_limit = self.kind.max_bytes
        # The length at which put() wakes the worker.
        self.wake_at = 0
        # The records of the first items, in the pieces that are still to be sent.
        self._pieces: list[Sequence[Any]] = []
        self._failures = 0
        self._failing_since = self._backoff_until = self._forbidden_until = 0.0
        self.drops.reset()

    def put(self, item: Any, size: int) -> None:
        items = self.items
        length = len(items)
        if length >= self._max_items or (size and (room := self._byte_limit - self._bytes_in) < size):
            self.drop("queue_full", 1, self.kind.advice)
            return
        if size:
            self._bytes_in += size
        items.append(item)
        if length >= self.wake_at:
            step = 1 if length >= self._nearly_full else _RECORDS_PER_PAUSE
            self.wake_at = max(self._crowded, length + step)
            self._call_worker(is_crowded=length >= self._crowded)
        elif size and room < self._crowded_room and self._bytes_in % _BYTES_PER_PAUSE < size:
            self._call_worker(is_crowded=True)

    def _call_worker(self, is_crowded: bool) -> None:
        self._wake()
        if is_crowded:
            self.step_aside()

    def step_aside(self, pauses: int = 1) -> None:
        """Leave the interpreter to the worker for a moment, unless it is waiting for something else."""
        # Under gevent a sleep would switch greenlets where the application expects none.
        if self._failures or threads.threads_are_greenlets():
            return
        since = self._writing_since
        may_be_hung = since is not None and time.monotonic() - since > _HUNG_SECONDS
        if (self._is_local and not may_be_hung) if _is_on_a_loop() else (self._is_local or not may_be_hung):
            time.sleep(_PAUSE_SECONDS * pauses)

    def drop(self, reason: str, count: int, detail: str) -> None:
        self.drops.add((self.kind.name, reason), count)
        health.drop(self.kind.name, reason, count, f"Backend {self._backend_name}: {detail}")

    def drain(self, urgent: bool, keep_going: Callable[[], bool]) -> bool:
        """Settle the items queued now. False if some must wait. ``urgent`` skips our own back-off."""
        due = len(self.items)
        while due > 0:
            now = time.monotonic()
            if now < self._forbidden_until or (now < self._backoff_until and not urgent) or not keep_going():
                self.wake_at = _NEVER  # More records would not shorten the wait.
                return False
            due -= self._send_piece()
        if not self.items:
            self._byte_limit = self._bytes_in + self.kind.max_bytes
        return True

    def _send_piece(self) -> int:
        """Try one write, and return how many items that settled."""
        if not self._pieces:
            batch = self.batch_from(self.items, 0)
            try:
                self._pieces = [self.kind.finish(batch)]
            except Exception as error:
                self.drop("internal_error", len(batch), repr(error))
                return self._settle(len(batch))
        piece = self._pieces[0]
        try:
            self._timed_write(piece)
            self._count_delivered(len(piece))
        except RetryLater as retry:
            if self._schedule_retry(retry):
                return 0
            self.drop("expired", len(piece), f"still failing after an hour: {retry}")
        except TooLarge as error:
            if len(piece) > 1:
                half = len(piece) // 2
                self._pieces[:1] = piece[:half], piece[half:]
                return 0
            self.drop("too_large", 1, f"{error} Lower maxValueLength, or raise the receiver's limit.")
        except Rejected as rejection:
            lost = len(piece) if rejection.count is None else min(rejection.count, len(piece))
            self._count_delivered(len(piece) - lost)
            self.drop(rejection.reason, lost, str(rejection))
        except Exception as error:
            self.drop("backend_error", len(piece), repr(error))
        del self._pieces[0]
        return self._settle(len(piece))

    def _timed_write(self, piece: Sequence[Any]) -> None:
        self._writing_since = time.monotonic()
        try:
            self._write(piece)
        finally:
            self._writing_since = None

    def snapshot(self) -> tuple[int, list[Any]]:
        """How many items have been settled, and the items after those."""
        with self._settling:
            return self.settled, self.items[:]

    def batch_from(self, items: list[Any], start: int) -> list[Any]:
        batch = items[start : start + self._batch_size]
        while len(batch) > 1 and sum(map(self.kind.weigh, batch)) > MAX_BATCH_BYTES:
            del batch[len(batch) // 2 :]
        return batch

    def _settle(self, count: int) -> int:
        self._byte_limit += sum(map(self.kind.weigh, self.items[:count]))
        with self._settling:
            del self.items[:count]
            self.settled += count
        self.on_settled()
        self.wake_at = min(self.wake_at, self._crowded)
        self._failures = 0
        self._backoff_until = 0.0
        return count

    def _count_delivered(self, count: int) -> None:
        if count > 0:
            health.counts["delivered_total"].add((self._backend_name, self.kind.name), count)
            self.last_success = time.time()

    def _schedule_retry(self, retry: RetryLater) -> bool:
        now = time.monotonic()
        if not self._failures:
            self._failing_since = now
        elif self.kind.expires and now - self._failing_since > GIVE_UP_SECONDS:
            return False
        health.counts["retries_total"].add((self._backend_name,))
        health.warn_once(
            (self._backend_name, "retry"), f"Backend {self._backend_name} will try again: {retry}"
        )
        self._backoff_until = now + backoff_seconds(self._failures)
        # Even an urgent drain pauses, or it would spin on a refused connection.
        self._forbidden_until = now + min(max(retry.seconds or 0, 0.1), MAX_RETRY_AFTER_SECONDS)
        self._failures += 1
        return True


def _is_on_a_loop() -> bool:
    running_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", bool)
    in_trio_task = getattr(sys.modules.get("trio.lowlevel"), "in_trio_task", bool)
    return bool(running_loop() or in_trio_task())


def backoff_seconds(failures: int) -> float:
    """How long to wait after ``failures`` earlier tries: exponential, with jitter."""
    longest = min(FIRST_BACKOFF_SECONDS * 2.0 ** min(failures, 10), MAX_BACKOFF_SECONDS)
    return _jitter.uniform(longest / 2, longest)
