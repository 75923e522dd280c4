"""Put a family that is a list of samples, as a custom collector's is, into tables like an instrument's."""

from __future__ import annotations

import math
from typing import Any

from .custom import metric_of
from .model import CUMULATIVE, Shape, Table

_OWN_LABELS = {"histogram": "le", "summary": "quantile"}


def number_tables(collected: Any) -> list[Table]:
    """A family as tables of gauges, counters, histograms or summaries: the types of OTLP and of protobuf."""
    if not isinstance(collected, Table):
        return _tables_of(collected)
    return [collected] if collected.shape.type in ("gauge", *CUMULATIVE) else _tables_of(metric_of(collected))


def _tables_of(family: Any) -> list[Table]:
    """One table for each name, set of labels and set of bounds.

    A type that does not count up becomes gauges. A summary's quantiles are its layout, and their values
    follow the count and the sum in a row. A missing sum is NaN.
    """
    kind = family.type if family.type in CUMULATIVE else "gauge"
    tables: dict[Any, Table] = {}
    for (name, labels), samples in _by_series(family, kind).items():
        layout, row = _row(kind, samples)
        labelnames, key = tuple(label for label, _ in labels), tuple(value for _, value in labels)
        table = tables.get((name, labelnames, layout))
        if table is None:
            shape = Shape(name, str(family.documentation), kind, labelnames, str(family.unit), layout)
            table = tables[name, labelnames, layout] = Table(shape, [], [])
        table.keys.append(key)
        table.rows.append(row)
        for place, sample in enumerate(samples.values()):
            if sample.timestamp is not None:
                table.timestamps[key] = float(sample.timestamp)
            if exemplar := sample.exemplar:
                raw = exemplar.labels, float(exemplar.value), float(exemplar.timestamp or 0)
                table.exemplars.setdefault(key, {})[place] = raw
    return list(tables.values())


def _by_series(family: Any, kind: str) -> dict[tuple[str, Any], dict[Any, Any]]:
    """By name and labels, a series' samples: each under its bound or quantile, or else its suffix."""
    found: dict[tuple[str, Any], dict[Any, Any]] = {}
    for sample in family.samples:
        labels = {str(label): str(value) for label, value in sample.labels.items()}
        name = sample.name if kind == "gauge" else family.name
        own = labels.pop(_OWN_LABELS[kind], None) if kind in _OWN_LABELS else None
        part = sample.name[len(name) :] if own is None else float(own)
        if part != "_created" and not sample.native_histogram:
            found.setdefault((name, tuple(sorted(labels.items()))), {})[part] = sample
    return found


def _row(kind: str, samples: dict[Any, Any]) -> tuple[tuple[float, ...], Any]:
    values = {part: float(sample.value) for part, sample in samples.items()}
    if kind not in _OWN_LABELS:
        return (), values.popitem()[1]
    layout = tuple(sorted(part for part in values if type(part) is float and math.isfinite(part)))
    total = values.get("_sum", math.nan)
    if kind == "summary":
        return layout, (max(int(values.get("_count", 0)), 0), total, *map(values.get, layout))
    running = [int(values[bound]) for bound in (*layout, math.inf)]
    if running[0] < 0 or running != sorted(running):
        raise ValueError("its buckets are not cumulative")
    return layout, (*running, total)
