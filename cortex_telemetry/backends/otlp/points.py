"""Turn the registry's readings into OTLP data points, cumulative or delta."""

from __future__ import annotations

import math
import re
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from operator import add, itemgetter, sub
from typing import Any

from ... import health
from ...metrics import attributed
from ...metrics.custom import exemplar_labels
from ...metrics.model import Shape, Table, family_of
from ...metrics.tabulating import number_tables
from ...otlp.schema import Exemplar, Metric, Point
from ...redaction.scrubbing import MAX_NAME_LENGTH, Scrubber
from . import genai_metrics

_OTLP_TYPES = {"gauge": "gauge", "counter": "sum", "histogram": "histogram", "summary": "summary"}
_IDS = {"trace_id": re.compile("[0-9a-f]{32}"), "span_id": re.compile("[0-9a-f]{16}")}
# By the last word of a family's name, its unit in UCUM. A name that gains no suffix from its unit stays the
# same when a collector turns it back into Prometheus's.
_UNITS = {**{word: code for code, word in attributed.UNITS.items()}, "usd": "{USD}", "tokens": "{token}"}

_new = tuple.__new__
# What follows the value in the point of a counter or a gauge.
_NUMBER = tuple(Point._field_defaults.values())


class History:
    """What a process last reported. Deltas and start times are worked out from it."""

    def __init__(self, delta: bool) -> None:
        self._delta = delta
        self._first_ns = self._last_ns = time.time_ns()
        # By family, when it was last read, and by label values each series' start time and row.
        # A family that a collection misses is kept: its collector may only have failed, and its totals
        # would otherwise be sent again as a delta.
        self._seen: dict[Any, tuple[int, dict[Any, tuple[int, Any]]]] = {}
        # Guards the two above. For a moment after configure(), two backends use one history.
        self._lock = threading.Lock()

    def points(self, readings: Iterable[Any], scrubber: Scrubber) -> list[Point]:
        """The points of ``readings``, which from now on count as reported."""
        points: list[Point] = []
        with self._lock:
            now = max(time.time_ns(), self._last_ns + 1)
            for reading in readings:
                if type(reading) is Table and not reading.keys:  # As most of the built-in families are.
                    self._seen.pop(reading.shape.identity(), None)
                    continue
                try:
                    points += [
                        point for table in _tables(reading) for point in self._of(table, scrubber, now)
                    ]
                except (ValueError, TypeError, KeyError, OverflowError) as error:
                    name = family_of(reading).name
                    health.fail("otlp_metrics", "malformed", f"Cannot export the metric {name}: {error!r}")
            self._last_ns = now
        return points

    def _of(self, table: Table, scrubber: Scrubber, now: int) -> Iterator[Point]:
        shape = table.shape
        identity = shape.identity()
        # OTLP has no delta form of a summary.
        delta = self._delta and shape.type != "summary"
        family = shape.cache.get(_Family)
        if family is None or family.scrubber is not scrubber:
            family = shape.cache[_Family] = _Family(shape, delta, scrubber)
        metric, series = family.metric, family.series_of(table)
        if shape.name in genai_metrics.UNITS:
            series = [(key, dict(filter(itemgetter(1), labels.items())), row) for key, labels, row in series]
        if shape.type == "gauge":
            start = 0 if metric.monotonic else self._first_ns
            yield from [_new(Point, (metric, labels, start, now, row, *_NUMBER)) for _, labels, row in series]
            return

        is_counter = shape.type == "counter"
        members = _exponential if shape.native else _MEMBERS[shape.type]
        # A count falls only when its series starts again. A sum may fall anyway.
        count = len(shape.layout) if shape.type == "histogram" else 0
        last_ns, before = self._seen.get(identity, (0, {}))
        after = {}
        for key, labels, row in series:
            start, last = before.get(key, (0, None))
            if last is None or (row < last if is_counter else row[count] < last[count]):
                start, last = self._last_ns, None
            after[key] = start, row
            since = 0
            if delta:
                if last is not None:
                    start = since = last_ns
                    row = row - last if is_counter else _histogram_since(row, last, count)
                if not (row if is_counter else row[count]):
                    continue
            point = _new(Point, (metric, labels, start, now, *members(row, shape.layout)))
            if key in table.exemplars:
                exemplars = [_exemplar(*raw, scrubber, now) for raw in table.exemplars[key].values()]
                point = point._replace(exemplars=[each for each in exemplars if each.time_ns > since])
            yield point
        self._seen[identity] = now, after


def _tables(reading: Any) -> list[Table]:
    shape = getattr(reading, "shape", None)
    # Bridged model calls feed our own gen_ai.client.* metrics, so an instrumentation's would count twice.
    if shape and attributed.is_attributed(shape) and attributed.otel_name(shape) in genai_metrics.UNITS:
        return []
    return number_tables(reading)


def _unit(shape: Shape) -> str:
    if shape.name in ("token_input", "token_output"):
        return "{token}"
    return genai_metrics.UNITS.get(shape.name) or _UNITS.get(shape.name.rpartition("_")[2], shape.unit)


class _Family:
    """What has been masked or found clean in one family, and need not be looked at in the next export."""

    def __init__(self, shape: Shape, delta: bool, scrubber: Scrubber) -> None:
        self.scrubber = scrubber
        name = f"{shape.name}_total" if shape.type == "counter" else shape.name
        is_bridged = attributed.is_attributed(shape)
        name = attributed.otel_name(shape) if is_bridged else name
        name, description, unit = scrubber.names(
            [name, shape.documentation[:MAX_NAME_LENGTH], shape.unit if is_bridged else _unit(shape)]
        )
        self.metric = Metric(
            name,
            description,
            unit,
            "exponentialHistogram" if shape.native else _OTLP_TYPES[shape.type],
            delta,
        )
        if is_bridged and shape.mode == "livesum":  # An UpDownCounter.
            self.metric = Metric(name, description, unit, "sum", delta=False, monotonic=False)
        self._clean_keys: list[Any] = []

    def series_of(self, table: Table) -> Iterable[tuple[Any, dict[str, Any], Any]]:
        """Each series' key, labels and row. Those whose labels become equal when they are masked add up."""
        if attributed.is_attributed(table.shape):  # The bridge has masked them.
            return zip(table.keys, map(attributed.attributes_of, table.keys), table.rows)
        labelled = list(map(dict, map(zip, repeat(table.shape.labelnames), table.keys)))
        if table.keys == self._clean_keys or self.scrubber.is_clean(labelled):
            self._clean_keys = table.keys
            return zip(table.keys, labelled, table.rows)
        merged: dict[Any, tuple[Any, dict[str, Any], Any]] = {}
        for labels, row in zip(map(self.scrubber.scrub, labelled), table.rows):
            key = tuple(labels.values())
            merged[key] = key, labels, _added(table.shape.type, merged[key][2], row) if key in merged else row
        return merged.values()


def _added(kind: str, first: Any, second: Any) -> Any:
    if kind == "histogram":
        return tuple(map(add, first, second))
    if kind == "summary":  # Quantiles do not add up, so they are left out.
        return first[0] + second[0], first[1] + second[1]
    return first + second if kind == "counter" else second


def _histogram_since(row: Any, last: Any, bounds: int) -> Any:
    """If a bucket has fallen, the series started again and has already outgrown its old count."""
    change = tuple(map(sub, row, last))
    fell = min(_bucket_counts(change, bounds)) < 0 or (
        len(row) > bounds + 2 and change[-2].total() != change[bounds]
    )
    return row if fell else change


def _bucket_counts(row: Any, bounds: int) -> list[int]:
    return list(map(sub, row[: bounds + 1], (0, *row)))


def _histogram(row: Any, bounds: tuple[float, ...]) -> tuple[Any, ...]:
    # OTLP takes a sum only of values that are not negative.
    below_zero = bisect_left(bounds, 0)
    has_sum = row[-1] >= 0 and not (below_zero and row[below_zero - 1])
    return (row[-1] if has_sum else None), row[-2], bounds, _bucket_counts(row, len(bounds)), (), (), None


def _exponential(row: Any, bounds: tuple[float, ...]) -> tuple[Any, ...]:
    *_, count, buckets, total = row
    return (None if buckets.negative else total), count, (), (), (), (), buckets.gapless()


def _summary(row: Any, quantiles: tuple[float, ...]) -> tuple[Any, ...]:
    count, total, *values = row
    return (None if math.isnan(total) else total), count, (), (), list(zip(quantiles, values)), (), None


# By type, the function from a row and its layout to the members of a Point, from ``value`` on.
_MEMBERS: dict[str, Callable[[Any, Any], tuple[Any, ...]]] = {
    "counter": lambda row, _: (row, *_NUMBER),
    "histogram": _histogram,
    "summary": _summary,
}


def _exemplar(source: Any, value: float, seconds: float, scrubber: Scrubber, now: int) -> Exemplar:
    labels = {name: str(text) for name, text in exemplar_labels(source).items()}
    trace_id, span_id = (
        labels.pop(name) if shape.fullmatch(labels.get(name, "")) else None for name, shape in _IDS.items()
    )
    at = int(seconds * 1e9) if seconds > 0 else now
    return Exemplar(float(value), at, trace_id, span_id, scrubber.scrub(labels) if labels else labels)
