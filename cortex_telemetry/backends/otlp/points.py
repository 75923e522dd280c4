"""Turn Prometheus-style metric families into OTLP data points, cumulative or delta."""

from __future__ import annotations

import math
import re
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ... import health
from ...scrubbing import Scrubber
from .schema import Exemplar, Metric, Point

# The types that count up. Every sample of any other is a gauge.
_OTLP_TYPES = {"counter": "sum", "histogram": "histogram", "summary": "summary"}
_OWN_LABELS = {"histogram": "le", "summary": "quantile"}
_IDS = {"trace_id": re.compile("[0-9a-f]{32}"), "span_id": re.compile("[0-9a-f]{16}")}
_SUM = "_sum"

# A series' totals: a histogram's buckets by their bounds, and other samples by their suffixes.
Totals = dict[Any, float]


class _Series:
    def __init__(self, labels: dict[str, Any]) -> None:
        self.labels = labels
        self.totals: Totals = {}
        self.quantiles: dict[float, float] = {}
        self.exemplars: list[Any] = []


class _Seen(NamedTuple):
    start_ns: int
    time_ns: int
    totals: Totals


class History:
    """What a process last reported. Deltas and start times are worked out from it."""

    def __init__(self, delta: bool) -> None:
        self._delta = delta
        self._last_ns = time.time_ns()
        # By family, then by labels. A family that a collection misses is kept: its collector may
        # only have failed, and its totals would otherwise be sent again as a delta.
        self._seen: dict[str, dict[frozenset[Any], _Seen]] = {}
        # Guards the two above. For a moment after configure(), two backends use one history.
        self._lock = threading.Lock()

    def points(self, families: Iterable[Any], scrubber: Scrubber) -> list[Point]:
        """The points of ``families``, which from now on count as reported."""
        points: list[Point] = []
        with self._lock:
            now = max(time.time_ns(), self._last_ns + 1)
            for family in families:
                try:
                    convert = self._counted if family.type in _OTLP_TYPES else _gauges
                    points += list(convert(family, scrubber, now))
                except (ValueError, TypeError, KeyError, OverflowError) as error:
                    health.fail("otlp", "bad_metric", f"Cannot export the metric {family.name}: {error!r}")
            self._last_ns = now
        return points

    def _counted(self, family: Any, scrubber: Scrubber, now: int) -> Iterator[Point]:
        name = f"{family.name}_total" if family.type == "counter" else family.name
        # OTLP has no delta form of a summary.
        metric = _metric(name, family, scrubber, self._delta and family.type != "summary")
        before = self._seen.get(family.name, {})
        after = {}
        for key, series in _series_of(family, scrubber).items():
            totals, last = series.totals, before.get(key)
            if last is None or _was_reset(last.totals, totals):
                last = _Seen(self._last_ns, self._last_ns, {})
            after[key] = _Seen(last.start_ns, now, totals)
            start = last.start_ns
            if metric.delta:
                totals = {part: total - last.totals.get(part, 0) for part, total in totals.items()}
                start = last.time_ns
                if not any(totals.values()):
                    continue
            since = last.time_ns if metric.delta and last.totals else 0
            exemplars = [_exemplar(each, scrubber, now) for each in series.exemplars]
            fresh = [each for each in exemplars if each.time_ns > since]
            yield _point(Point(metric, series.labels, start, now, None, exemplars=fresh), totals, series)
        self._seen[family.name] = after


def _metric(name: str, family: Any, scrubber: Scrubber, delta: bool = False) -> Metric:
    name, description, unit = scrubber.scrub([name, str(family.documentation), str(family.unit)])
    return Metric(name, description, unit, _OTLP_TYPES.get(family.type, "gauge"), delta)


def _scrubbed_labels(samples: list[Any], own_label: str | None, scrubber: Scrubber) -> list[dict[str, Any]]:
    """Each sample's labels. The samples of one series share a dict."""
    keys = [tuple([pair for pair in sample.labels.items() if pair[0] != own_label]) for sample in samples]
    labels = {key: {name: str(value) for name, value in key} for key in set(keys)}
    if not scrubber.is_clean(list(labels.values())):
        labels = {key: scrubber.scrub(each) for key, each in labels.items()}
    return [labels[key] for key in keys]


def _gauges(family: Any, scrubber: Scrubber, now: int) -> Iterable[Point]:
    metrics = {name: _metric(name, family, scrubber) for name in {sample.name for sample in family.samples}}
    return {
        (sample.name, frozenset(labels.items())): Point(
            metrics[sample.name], labels, 0, now, float(sample.value)
        )
        for sample, labels in zip(family.samples, _scrubbed_labels(family.samples, None, scrubber))
    }.values()


def _series_of(family: Any, scrubber: Scrubber) -> dict[frozenset[Any], _Series]:
    """Series whose labels become equal when they are masked add up."""
    own_label = _OWN_LABELS.get(family.type)
    found: dict[frozenset[Any], _Series] = {}
    for sample, labels in zip(family.samples, _scrubbed_labels(family.samples, own_label, scrubber)):
        suffix = sample.name[len(family.name) :]
        if suffix == "_created":
            continue
        key = frozenset(labels.items())
        series = found.get(key) or found.setdefault(key, _Series(labels))
        if own_label == "quantile" and own_label in sample.labels:
            series.quantiles[float(sample.labels[own_label])] = float(sample.value)
        else:
            part = float(sample.labels[own_label]) if suffix == "_bucket" else suffix
            series.totals[part] = series.totals.get(part, 0) + float(sample.value)
        if sample.exemplar:
            series.exemplars.append(sample.exemplar)
    return found


def _was_reset(before: Totals, after: Totals) -> bool:
    """A sum falls with a negative observation. Any other total falls only when its series starts again."""
    return before.keys() != after.keys() or any(after[part] < before[part] for part in after if part != _SUM)


def _point(point: Point, totals: Totals, series: _Series) -> Point:
    if point.metric.type == "sum":
        return point._replace(value=sum(totals.values()))
    if point.metric.type == "summary":
        count, quantiles = max(int(totals.get("_count", 0)), 0), sorted(series.quantiles.items())
        return point._replace(value=totals.get(_SUM), observations=count, quantiles=quantiles)
    bounds = sorted(part for part in totals if type(part) is float and math.isfinite(part))
    running = [int(totals[bound]) for bound in (*bounds, math.inf)]
    counts = [total - below for total, below in zip(running, [0, *running])]
    if min(counts) < 0:
        raise ValueError("its buckets are not cumulative")
    # OTLP takes a sum only of values that are not negative.
    has_sum = totals.get(_SUM, -1) >= 0 and not any(totals[bound] for bound in bounds if bound < 0)
    return point._replace(
        value=totals[_SUM] if has_sum else None, observations=running[-1], bounds=bounds, bucket_counts=counts
    )


def _exemplar(exemplar: Any, scrubber: Scrubber, now: int) -> Exemplar:
    labels = {name: str(value) for name, value in exemplar.labels.items()}
    trace_id, span_id = (
        labels.pop(name) if shape.fullmatch(labels.get(name, "")) else None for name, shape in _IDS.items()
    )
    at = now if exemplar.timestamp is None else max(int(float(exemplar.timestamp) * 1e9), 0)
    return Exemplar(float(exemplar.value), at, trace_id, span_id, scrubber.scrub(labels))
