"""Export this process's metrics: every ``exportInterval``, and at a flush if any has changed.

An export runs on a thread of its own, so that a slow endpoint does not hold spans back. Nothing new
is collected while points wait for a retry, so memory is bounded and the next export catches up.
"""

from __future__ import annotations

import contextvars
import os
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Any

from ... import health, lifecycle
from ...delivery.outbox import Kind, Outbox
from ...metrics.registry import REGISTRY
from ...metrics.standard import GC_COLLECTOR, PROCESS_COLLECTOR
from ...metrics.tables import Table
from ...settings import Settings
from .client import Client
from .points import History
from .resource import scrubber_for
from .schema import Point

_POINTS_PER_REQUEST = 1024
# How long a flush waits: for the collection, for each request, and for one that has failed before.
_COLLECTION_SECONDS, _REQUEST_SECONDS, _RETRY_SECONDS = 3.0, 1.0, 0.25
_FINISH_SECONDS = 2.0
_POLL_SECONDS = 0.05
# These move without the application's doing, so they alone are no reason for a flush to export.
_RESTLESS = {
    "cpu_percent",
    "memory_mb",
    "uptime_seconds",
    *(family.name for collector in (PROCESS_COLLECTOR, GC_COLLECTOR) for family in collector.collect()),
    *(f"cortex_telemetry_{name}" for name in ("delivered", "retries", "failures", *health.GAUGES)),
}
# Never full: it holds one collection at a time, and the registry bounds that.
_POINTS = Kind("metric", sys.maxsize, sys.maxsize, lambda point: 0, lambda points: points, "")


@lru_cache(maxsize=2)
def _history(pid: int, temporality: str) -> History:
    """New after a fork. It outlives a second configure(), or a delta would repeat counts that have gone."""
    return History(delta=temporality == "delta")


class _CumulativeOutbox(Outbox):
    def drop(self, reason: str, count: int, detail: str) -> None:
        """Nothing is lost, because the next export carries the same totals."""
        health.fail("otlp_metrics", reason, f"Metrics did not reach the collector: {detail}")


class MetricsExporter:
    """The worker calls ``tick`` and ``finish``. At most one export runs at a time."""

    def __init__(self, client: Client, resource: Mapping[str, Any], settings: Settings) -> None:
        self._client = client
        self._resource = resource
        self._scrubber = scrubber_for(settings)
        self._interval = settings.export_interval
        self._history = _history(os.getpid(), settings.temporality)
        outbox = Outbox if settings.temporality == "delta" else _CumulativeOutbox
        self._outbox = outbox(_POINTS, "otlp", self._write, _POINTS_PER_REQUEST, lambda: None)
        self._due = time.monotonic() + self._interval
        self._exported_values: list[Any] | None = None
        self._thread: threading.Thread | None = None
        # A flush found an earlier export still running, so its own has yet to begin.
        self._is_owed = False
        self._is_retrying = False
        self._wait_until = 0.0
        self._gave_up = False

    def tick(self, flushing: bool) -> None:
        if self._gave_up:
            return
        if flushing:
            self._wait()
            self._is_owed = True
        if self._is_idle() and (self._is_owed or self._outbox.items or time.monotonic() >= self._due):
            self._begin(flushing)
        if flushing:
            self._wait()

    def finish(self) -> None:
        """No later export will catch up, so keep trying for a little while."""
        deadline = time.monotonic() + _FINISH_SECONDS
        while not self._gave_up and (self._is_owed or self._outbox.items or not self._is_idle()):
            if time.monotonic() >= deadline:
                self._gave_up = True
                self._outbox.drop("shutdown", len(self._outbox.items), "time ran out before it took them.")
            elif self._is_idle():
                self._begin(flushing=True)
            time.sleep(_POLL_SECONDS)
        if self._is_idle():
            self._client.connection.close()

    def _is_idle(self) -> bool:
        return self._thread is None or not self._thread.is_alive()

    def _wait(self) -> None:
        while self._thread is not None and not self._is_idle() and time.monotonic() < self._wait_until:
            self._thread.join(_POLL_SECONDS)

    def _begin(self, flushing: bool) -> None:
        self._wait_until = time.monotonic() + _COLLECTION_SECONDS
        self._is_owed = False
        # The worker's context says that this is our own traffic, which makes no spans.
        context = contextvars.copy_context()
        self._thread = lifecycle.start_thread(lambda: context.run(self._export, flushing), "otlp-metrics")
        if self._thread is None:
            self._export(flushing)

    def _export(self, flushing: bool) -> None:
        self._is_retrying = bool(self._outbox.items)
        try:
            if self._outbox.drain(flushing, lambda: True):
                self._is_retrying = False
                for point in self._collect():
                    self._outbox.put(point, 0)
                self._outbox.drain(flushing, lambda: True)
        except Exception as error:
            health.fail("otlp_metrics", "internal_error", f"Cannot export metrics: {error!r}")

    def _collect(self) -> list[Point]:
        is_due = time.monotonic() >= self._due
        if is_due:
            self._due = time.monotonic() + self._interval
        # Only this process's own: each member of a group reports under its own instance id.
        readings: list[Any] = REGISTRY._read(local=True)
        values = [
            (each.keys, each.rows) if isinstance(each, Table) else list(each.samples)
            for each in readings
            if getattr(each, "shape", each).name not in _RESTLESS
        ]
        if values == self._exported_values and not is_due:
            return []
        self._exported_values = values
        return self._history.points(readings, self._scrubber)

    def _write(self, points: Sequence[Point]) -> None:
        self._wait_until = time.monotonic() + (_RETRY_SECONDS if self._is_retrying else _REQUEST_SECONDS)
        by_metric = [list(group) for _, group in groupby(points, attrgetter("metric"))]
        self._client.send([(self._resource, by_metric)])
