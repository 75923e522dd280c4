"""Our instruments, with prometheus_client's defaults and errors. They write as fast as ours."""

from __future__ import annotations

import os
from typing import Any

from ...metrics import instruments
from ...metrics.family import Family, join_group_if_any
from ...metrics.formats.escaping import is_legacy
from ...metrics.registry import REGISTRY
from .multiprocess import shared_folder


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("true", "1", "t")


_legacy_names_only = _is_set("PROMETHEUS_LEGACY_NAME_VALIDATION")


class MetricWrapperBase(Family[Any]):
    _with_created = not _is_set("PROMETHEUS_DISABLE_CREATED_SERIES")
    # Code that was written for the peer cannot know which names our built-in metrics use.
    _displaces_built_ins = True

    def __init__(self, *arguments: Any, max_series: int | None = None, **options: Any) -> None:
        super().__init__(*arguments, max_series=max_series, **options)

    def _register(self, registry: Any) -> None:
        if _legacy_names_only and not (
            is_legacy(self._name) and all(is_legacy(each, True) for each in self._labelnames)
        ):
            raise ValueError(
                f"Invalid name in metric {self._name!r}. Use only letters, digits and underscores."
            )
        if registry is not None:
            registry.register(self)
        if shared_folder():
            if registry is not REGISTRY:  # In a shared folder, the peer shows the metrics of all registries.
                REGISTRY._add(self, [])
            join_group_if_any()

    def __repr__(self) -> str:
        module = type(self).__module__.replace(__name__, "prometheus_client.metrics")
        return f"{module}.{type(self).__name__}({self._name})"


class Counter(MetricWrapperBase, instruments.Counter): ...


class Gauge(MetricWrapperBase, instruments.Gauge): ...


class Summary(MetricWrapperBase, instruments.Summary): ...


class Histogram(MetricWrapperBase, instruments.Histogram): ...


class Info(MetricWrapperBase, instruments.Info): ...


class Enum(MetricWrapperBase, instruments.Enum): ...


def enable_created_metrics() -> None:
    MetricWrapperBase._with_created = True


def disable_created_metrics() -> None:
    MetricWrapperBase._with_created = False


def enable_legacy_validation() -> None:
    global _legacy_names_only
    _legacy_names_only = True


def disable_legacy_validation() -> None:
    global _legacy_names_only
    _legacy_names_only = False


def get_legacy_validation() -> bool:
    return _legacy_names_only
