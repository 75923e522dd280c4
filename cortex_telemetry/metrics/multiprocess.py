"""Show the totals of a whole group of processes from any one of them."""

from __future__ import annotations

from .families import Metric
from .registry import REGISTRY, CollectorRegistry, _metrics


def start(directory: str | None) -> None:
    pass


def collect_local(registry: CollectorRegistry = REGISTRY) -> list[Metric]:
    return list(_metrics(registry._read(local=True), frozenset()))
