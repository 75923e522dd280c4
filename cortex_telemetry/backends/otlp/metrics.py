"""Export this process's metrics: every ``exportInterval``, and at a flush if any has changed.

This is a backend of its own, so that stuck spans and stuck metrics do not hold each other back. Nothing
new is collected while points wait for a retry, so memory is bounded and the next export catches up.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Any

from ... import health
from ...config.resource import scrubber_for
from ...config.settings import Settings
from ...delivery.backend import Backend
from ...delivery.outbox import Kind, Outbox
from ...metrics import builtin
from ...metrics.collectors.system import GC_COLLECTOR, PROCESS_COLLECTOR
from ...metrics.model import Table, family_of
from ...metrics.registry import REGISTRY, read_local, tables_safely
from ...otlp.schema import Point
from . import genai_metrics, resource
from .client import Client
from .endpoints import Endpoint, endpoints
from .points import History

_POINTS_PER_REQUEST = 1024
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


def backend_for(settings: Settings) -> Backend | None:
    endpoint = endpoints(settings).get("metrics")
    return MetricsBackend(endpoint, settings) if endpoint else None


class MetricsBackend(Backend):
    name = "otlp"
    kinds = ()

    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        self._client = Client(endpoint)
        self._settings = settings
        self._scrubber = scrubber_for(settings)
        self._interval = settings.export_interval
        for histogram in genai_metrics.LATENCIES:
            histogram._set_native(settings.native_histograms)
        builtin.on_model_call = genai_metrics.record
        self._start()

    def _start(self) -> None:
        self._resource = resource.of_process(self._settings)
        self._history = _history(os.getpid(), self._settings.temporality)
        outbox = Outbox if self._settings.temporality == "delta" else _CumulativeOutbox
        self._outbox = outbox(_POINTS, self.name, self._write, _POINTS_PER_REQUEST, lambda: None)
        self._due = time.monotonic() + self._interval
        self._exported_values: list[Any] | None = None
        self._gave_up = False

    def after_fork(self) -> None:
        self._client.connection.abandon()
        for histogram in genai_metrics.HISTOGRAMS:
            histogram.clear()
        self._start()

    def tick(self, flushing: bool) -> None:
        if not self._gave_up and (flushing or self._outbox.items or time.monotonic() >= self._due):
            self._export(flushing)

    def close(self) -> None:
        """No later export will catch up, so keep trying for a little while."""
        deadline = time.monotonic() + _FINISH_SECONDS
        while self._outbox.items and not self._gave_up:
            time.sleep(_POLL_SECONDS)
            self._export(urgent=True)
            if self._outbox.items and time.monotonic() >= deadline:
                self._gave_up = True
                self._outbox.drop("shutdown", len(self._outbox.items), "time ran out before it took them.")
        self._client.connection.close()

    def _export(self, urgent: bool) -> None:
        if self._outbox.drain(urgent, lambda: True):
            self._outbox.items += self._collect()
            self._outbox.drain(urgent, lambda: True)

    def _collect(self) -> list[Point]:
        is_due = time.monotonic() >= self._due
        if is_due:
            self._due = time.monotonic() + self._interval
        # Only this process's own: each member of a group reports under its own instance id.
        readings: list[Any] = read_local(REGISTRY) + tables_safely(genai_metrics.HISTOGRAMS)
        values = [
            (each.keys, each.rows) if isinstance(each, Table) else list(each.samples)
            for each in readings
            if family_of(each).name not in _RESTLESS
        ]
        if values == self._exported_values and not is_due:
            return []
        self._exported_values = values
        return self._history.points(readings, self._scrubber)

    def _write(self, points: Sequence[Point]) -> None:
        by_metric = [list(group) for _, group in groupby(points, attrgetter("metric"))]
        self._client.send([(self._resource, by_metric)])
