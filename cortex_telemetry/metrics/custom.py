"""Families as lists of samples: what custom collectors build, and what ``collect()`` gives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

from .formats.escaping import bound_text
from .model import CUMULATIVE, SUFFIXES, Shape, Table
from .names import check_name


class Exemplar(NamedTuple):
    labels: dict[str, str]
    value: float
    timestamp: float | None = None


class Sample(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float
    timestamp: float | None = None
    exemplar: Exemplar | None = None
    # Always None from us. prometheus_client reads it when it exposes our families.
    native_histogram: Any = None


class Metric:
    """A family and its samples. Custom collectors use the subclasses."""

    def __init__(self, name: str, documentation: str, typ: str, unit: str = "") -> None:
        check_name(name, "A metric's name")
        self.type = "unknown" if typ == "untyped" else typ
        if self.type not in SUFFIXES:
            raise ValueError(
                f"Metric {name!r} has the unknown type {typ!r}. Use one of {', '.join(SUFFIXES)}."
            )
        self.name = f"{name}_{unit}" if unit and not name.endswith(f"_{unit}") else name
        self.documentation = documentation
        self.unit = unit
        self.samples: list[Sample] = []

    def add_sample(
        self,
        name: str,
        labels: dict[str, str],
        value: float,
        timestamp: float | None = None,
        exemplar: Exemplar | None = None,
        native_histogram: Any = None,
    ) -> None:
        self.samples.append(_new(Sample, (name, labels, value, timestamp, exemplar, native_histogram)))

    def __eq__(self, other: object) -> bool:
        fields = ("name", "documentation", "type", "unit", "samples")
        return all(getattr(self, field) == getattr(other, field, None) for field in fields)

    def __repr__(self) -> str:
        return f"Metric({self.name!r}, {self.documentation!r}, {self.type!r}, {self.unit!r}, {self.samples})"

    def _restricted_metric(self, names: Set[str]) -> Any:
        """prometheus_client calls this to filter by ``name[]``."""
        return restricted(self, names)


_new = tuple.__new__


class _Labelled(Metric):
    def _begin(
        self, name: str, text: str, kind: str, unit: str, labels: Sequence[str] | None, value: object
    ) -> bool:
        """Set up the family, and say whether it was given the value of its one series."""
        super().__init__(name, text, kind, unit)
        if labels is not None and value is not None:
            raise ValueError(f"Family {name!r} got both labels and a value. With labels, call add_metric().")
        self._labelnames = tuple(labels or ())
        return value is not None

    def _labels(self, values: Sequence[object]) -> dict[str, str]:
        names = self._labelnames
        if len(values) != len(names):
            raise ValueError(
                f"Family {self.name!r} needs a list of values for {list(names)}, not {len(values)}."
            )
        labels = {}
        for place, value in enumerate(values):  # For a few labels, faster than dict(zip(...)).
            labels[names[place]] = str(value)
        return labels


class GaugeMetricFamily(_Labelled):
    _kind = "gauge"

    def __init__(
        self,
        name: str,
        documentation: str,
        value: float | None = None,
        labels: Sequence[str] | None = None,
        unit: str = "",
    ) -> None:
        if self._begin(name, documentation, self._kind, unit, labels, value):
            self.add_metric((), value)  # type: ignore[arg-type]

    def add_metric(self, labels: Sequence[object], value: float, timestamp: float | None = None) -> None:
        self.samples.append(_new(Sample, (self.name, self._labels(labels), value, timestamp, None, None)))


class UnknownMetricFamily(GaugeMetricFamily):
    _kind = "unknown"


UntypedMetricFamily = UnknownMetricFamily


class CounterMetricFamily(_Labelled):
    def __init__(
        self,
        name: str,
        documentation: str,
        value: float | None = None,
        labels: Sequence[str] | None = None,
        created: float | None = None,
        unit: str = "",
        exemplar: Exemplar | None = None,
    ) -> None:
        if self._begin(name.removesuffix("_total"), documentation, "counter", unit, labels, value):
            self.add_metric((), value, created, exemplar=exemplar)  # type: ignore[arg-type]

    def add_metric(
        self,
        labels: Sequence[object],
        value: float,
        created: float | None = None,
        timestamp: float | None = None,
        exemplar: Exemplar | None = None,
    ) -> None:
        sample = f"{self.name}_total", self._labels(labels), value, timestamp, exemplar, None
        self.samples.append(_new(Sample, sample))
        if created is not None:
            self.add_sample(f"{self.name}_created", self._labels(labels), created, timestamp)


class SummaryMetricFamily(_Labelled):
    def __init__(
        self,
        name: str,
        documentation: str,
        count_value: int | None = None,
        sum_value: float | None = None,
        labels: Sequence[str] | None = None,
        unit: str = "",
    ) -> None:
        if (count_value is None) != (sum_value is None):
            raise ValueError(f"Summary {name!r} needs both count_value and sum_value, or neither.")
        if self._begin(name, documentation, "summary", unit, labels, count_value):
            self.add_metric((), count_value, sum_value)  # type: ignore[arg-type]

    def add_metric(
        self, labels: Sequence[object], count_value: int, sum_value: float, timestamp: float | None = None
    ) -> None:
        named = self._labels(labels)
        self.add_sample(f"{self.name}_count", named, count_value, timestamp)
        self.add_sample(f"{self.name}_sum", {**named}, sum_value, timestamp)


class _Bucketed(_Labelled):
    def _add_buckets(
        self, labels: Sequence[object], buckets: Sequence[Any], total: float | None, timestamp: float | None
    ) -> None:
        if not buckets:
            raise ValueError(f"Histogram {self.name!r} has no bucket. Pass at least [('+Inf', count)].")
        named = self._labels(labels)
        name = f"{self.name}_bucket"
        for bound, count, *exemplar in buckets:
            self.add_sample(name, {**named, "le": str(bound)}, count, timestamp, *exemplar)
        if total is not None:
            count_suffix, sum_suffix = SUFFIXES[self.type][1:3]
            self.add_sample(self.name + count_suffix, named, buckets[-1][1], timestamp)
            self.add_sample(self.name + sum_suffix, {**named}, total, timestamp)


class HistogramMetricFamily(_Bucketed):
    """A bucket is ``(bound, cumulative count)``, with an optional Exemplar. The last bound is "+Inf"."""

    def __init__(
        self,
        name: str,
        documentation: str,
        buckets: Sequence[Any] | None = None,
        sum_value: float | None = None,
        labels: Sequence[str] | None = None,
        unit: str = "",
    ) -> None:
        if sum_value is not None and buckets is None:
            raise ValueError(f"Histogram {name!r} got sum_value alone. Pass buckets too.")
        if self._begin(name, documentation, "histogram", unit, labels, buckets):
            self.add_metric((), buckets, sum_value)  # type: ignore[arg-type]

    def add_metric(
        self,
        labels: Sequence[object],
        buckets: Sequence[Any],
        sum_value: float | None,
        timestamp: float | None = None,
    ) -> None:
        self._add_buckets(labels, buckets, sum_value, timestamp)


class GaugeHistogramMetricFamily(_Bucketed):
    def __init__(
        self,
        name: str,
        documentation: str,
        buckets: Sequence[Any] | None = None,
        gsum_value: float | None = None,
        labels: Sequence[str] | None = None,
        unit: str = "",
    ) -> None:
        if self._begin(name, documentation, "gaugehistogram", unit, labels, buckets):
            self.add_metric((), buckets, gsum_value)  # type: ignore[arg-type]

    def add_metric(
        self,
        labels: Sequence[object],
        buckets: Sequence[Any],
        gsum_value: float | None,
        timestamp: float | None = None,
    ) -> None:
        self._add_buckets(labels, buckets, gsum_value, timestamp)


class _FromMapping(_Labelled):
    _kind: str

    def __init__(
        self,
        name: str,
        documentation: str,
        value: Mapping[Any, object] | None = None,
        labels: Sequence[str] | None = None,
    ) -> None:
        if self._begin(name, documentation, self._kind, "", labels, value):
            self.add_metric((), value)  # type: ignore[attr-defined]


class InfoMetricFamily(_FromMapping):
    _kind = "info"

    def add_metric(
        self, labels: Sequence[object], value: Mapping[str, object], timestamp: float | None = None
    ) -> None:
        facts = {name: str(fact) for name, fact in value.items()}
        self.add_sample(f"{self.name}_info", {**self._labels(labels), **facts}, 1, timestamp)


class StateSetMetricFamily(_FromMapping):
    _kind = "stateset"

    def add_metric(
        self, labels: Sequence[object], value: Mapping[Any, bool], timestamp: float | None = None
    ) -> None:
        named = self._labels(labels)
        for state, on in sorted((str(state), bool(on)) for state, on in value.items()):
            self.add_sample(self.name, {**named, self.name: state}, int(on), timestamp)


def lines_of(shape: Shape) -> list[tuple[str, str | None, int]]:
    """The samples of one series of numbers: each one's suffix, its ``le``, and its place in the row."""
    if shape.type in ("counter", "gauge"):
        return [("_total" if shape.type == "counter" else "", None, 0)]
    count = len(shape.layout)
    bounds = [*map(bound_text, shape.layout), "+Inf"] if count else []
    buckets = [("_bucket", bound, place) for place, bound in enumerate(bounds)]
    return [*buckets, ("_count", None, count), ("_sum", None, count + 1 + shape.native)]


def exemplar_labels(source: Any) -> dict[str, str]:
    return {"trace_id": f"{source:032x}"} if type(source) is int else source


def metric_of(table: Table) -> Metric:
    shape = table.shape
    metric = Metric(shape.name, shape.documentation, shape.type, shape.unit)
    labelled = [dict(zip(shape.labelnames, key)) for key in table.keys]
    if shape.type == "info":
        for labels, facts in zip(labelled, table.rows):
            metric.add_sample(f"{shape.name}_info", {**labels, **facts}, 1.0)
    elif shape.type == "stateset":
        for labels, current in zip(labelled, table.rows):
            for number, state in enumerate(shape.layout):
                metric.add_sample(shape.name, {**labels, shape.name: state}, float(number == current))
    elif labelled:
        metric.samples += _numbers(table, labelled)
    return metric


def _numbers(table: Table, labelled: list[dict[str, str]]) -> Iterator[Sample]:
    shape = table.shape
    lines = [(shape.name + suffix, le, place) for suffix, le, place in lines_of(shape)]
    created = table.times if shape.type in CUMULATIVE else None
    if len(lines) == 1 and not created and not table.exemplars:
        name = lines[0][0]
        for labels, row in zip(labelled, table.rows):
            yield _new(Sample, (name, labels, row, None, None, None))
        return
    for index, (labels, row) in enumerate(zip(labelled, table.rows)):
        values = (row,) if len(lines) == 1 else row
        slots = table.exemplars.get(table.keys[index])
        for name, le, place in lines:
            exemplar = None
            if slots and place in slots and (le or len(lines) == 1):
                source, amount, at = slots[place]
                exemplar = Exemplar(exemplar_labels(source), amount, at)
            own = {**labels, "le": le} if le else {**labels}
            yield _new(Sample, (name, own, float(values[place]), None, exemplar, None))
        if created:
            yield Sample(f"{shape.name}_created", labels, created[index])


def restricted(reading: Any, names: Set[str]) -> Any:
    """``reading`` with only the samples in ``names``, or None if it has none of them."""
    if isinstance(reading, Table):
        if not reading.keys or names.isdisjoint(reading.shape.names):
            return None
        if reading.shape.type in ("counter", "gauge") and not reading.times:
            return reading if reading.shape.name + lines_of(reading.shape)[0][0] in names else None
        reading = metric_of(reading)
    kept = Metric(reading.name, reading.documentation, reading.type, reading.unit)
    kept.samples = [sample for sample in reading.samples if sample.name in names]
    return kept if kept.samples else None


def value_of(readings: Iterable[Any], name: str, labels: dict[str, str]) -> float | None:
    for reading in readings:
        if isinstance(reading, Table):
            key = tuple([labels.get(label) for label in reading.shape.labelnames])
            if name not in reading.shape.names or key not in reading.keys:
                continue
            index = reading.keys.index(key)  # type: ignore[arg-type]
            reading = metric_of(reading.select([index]))
        for sample in reading.samples:
            if sample.name == name and sample.labels == labels:
                value: float = sample.value
                return value
    return None
