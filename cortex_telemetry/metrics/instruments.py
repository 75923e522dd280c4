"""The six instruments. ``series`` has their write methods, and ``family`` the rest."""

from __future__ import annotations

from math import inf

from .. import health
from .family import Family
from .model import GAUGE_MODES, MAX_SERIES, Shape
from .names import checked_names, key_of
from .registry import REGISTRY
from .series import CounterSeries, EnumSeries, GaugeSeries, HistogramSeries, InfoSeries, SummarySeries

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, SupportsFloat

    from .model import Table

_DEFAULT_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, inf)


class Counter(Family[CounterSeries], CounterSeries):
    """A total that only goes up. It is exposed as ``<name>_total``."""

    _type = "counter"
    _series_type = CounterSeries
    _writers = ("inc", "reset", "count_exceptions")


class Gauge(Family[GaugeSeries], GaugeSeries):
    """A value that goes up and down. ``multiprocess_mode`` says how several processes' values merge."""

    _type = "gauge"
    _series_type = GaugeSeries
    _writers = ("set", "inc", "dec", "set_to_current_time", "set_function", "track_inprogress")

    def __init__(
        self,
        name: str,
        documentation: str,
        labelnames: Iterable[str] = (),
        namespace: str = "",
        subsystem: str = "",
        unit: str = "",
        registry: Any = REGISTRY,
        *,
        multiprocess_mode: str = "all",
        max_series: int | None = MAX_SERIES,
    ) -> None:
        name = self._full_name(name, namespace, subsystem, unit)
        if multiprocess_mode not in GAUGE_MODES:
            raise ValueError(
                f"Gauge {name!r} has the unknown multiprocess_mode {multiprocess_mode!r}. "
                f"Use one of {', '.join(GAUGE_MODES)}."
            )
        self._declare(name, documentation, labelnames, unit, registry, max_series, mode=multiprocess_mode)

    def _call_functions(self, table: Table, series: list[Any]) -> None:
        # Backwards, so that leaving out a series moves none that is still to come.
        for index in reversed(range(len(series))):
            function = series[index]._function
            if function is None:
                continue
            try:
                value = table.rows[index] = float(function())
                # For the readings that may not call it.
                GaugeSeries.set(series[index], value)
                if table.times:
                    table.times[index] = series[index]._time
            except Exception as error:
                detail = f"The function of gauge {self._name!r} failed, so its series is left out: {error!r}"
                health.fail("collector", "gauge_function", detail)
                del table.keys[index], table.rows[index]
                if table.times:
                    del table.times[index]


class Summary(Family[SummarySeries], SummarySeries):
    """The count and the sum of observations."""

    _type = "summary"
    _series_type = SummarySeries
    _writers = ("observe",)
    _reserved_labels = ("quantile",)


class Histogram(Family[HistogramSeries], HistogramSeries):
    """Observations counted in buckets. ``buckets`` are their upper bounds, which are inclusive.

    ``native=True`` also keeps exponential buckets, which Prometheus's protobuf format and OTLP carry.
    """

    DEFAULT_BUCKETS = _DEFAULT_BUCKETS
    _type = "histogram"
    _series_type = HistogramSeries
    _writers = ("observe",)
    _reserved_labels = ("le",)

    def __init__(
        self,
        name: str,
        documentation: str,
        labelnames: Iterable[str] = (),
        namespace: str = "",
        subsystem: str = "",
        unit: str = "",
        registry: Any = REGISTRY,
        *,
        buckets: Iterable[SupportsFloat | str] = DEFAULT_BUCKETS,
        native: bool = False,
        max_series: int | None = MAX_SERIES,
    ) -> None:
        name = self._full_name(name, namespace, subsystem, unit)
        bounds = _DEFAULT_BUCKETS[:-1] if buckets is _DEFAULT_BUCKETS else _finite_bounds(buckets, name)
        self._declare(
            name, documentation, labelnames, unit, registry, max_series, bounds, native=bool(native)
        )

    def _set_native(self, native: bool) -> None:
        """Each series starts again, because its earlier observations have no native buckets."""
        old = self._shape
        if old.native != native:
            layout, limit = old.layout, old.max_series
            self._take_shape(
                Shape(
                    old.name,
                    old.documentation,
                    old.type,
                    old.labelnames,
                    old.unit,
                    layout,
                    old.mode,
                    limit,
                    native,
                )
            )
            for series in self._series.copy().values():
                series._start(self)


def _finite_bounds(buckets: Iterable[SupportsFloat | str], name: str) -> tuple[float, ...]:
    bounds = list(map(float, buckets))
    if bounds[-1:] == [inf]:
        bounds.pop()
    if not bounds or not all(map(float.__lt__, bounds, [*bounds[1:], inf])):
        raise ValueError(
            f"The buckets of histogram {name!r} must be at least one finite number, in strictly "
            f"increasing order, such as [0.1, 1, 10]. Got {bounds}."
        )
    return tuple(bounds)


class Info(Family[InfoSeries], InfoSeries):
    """Facts such as a version, shown as the labels of ``<name>_info``."""

    _type = "info"
    _series_type = InfoSeries
    _writers = ("info",)
    _default_mode = "livemostrecent"


class Enum(Family[EnumSeries], EnumSeries):
    """Which one of ``states`` is on. At first it is the first."""

    _type = "stateset"
    _series_type = EnumSeries
    _writers = ("state",)

    def __init__(
        self,
        name: str,
        documentation: str,
        labelnames: Iterable[str] = (),
        namespace: str = "",
        subsystem: str = "",
        unit: str = "",
        registry: Any = REGISTRY,
        *,
        states: Iterable[str] | None = None,
        max_series: int | None = MAX_SERIES,
    ) -> None:
        self._reserved_labels = name, self._full_name(name, namespace, subsystem, unit)
        name = self._reserved_labels[1]
        checked_names([name], name)  # Its name is also the label of its states.
        given = [] if states is None or isinstance(states, str) else list(states)
        shown = key_of(given)
        if not shown or len(set(shown)) < len(shown):
            raise ValueError(f"Enum {name!r} needs a list of distinct states, such as states=['up', 'down'].")
        numbers = {state: number for names in (shown, given) for number, state in enumerate(names)}
        if not self._declared:
            self._state_numbers = numbers
        self._declare(name, documentation, labelnames, unit, registry, max_series, shown, "all")


def linear_buckets(start: float, width: float, count: int) -> list[float]:
    """``count`` bounds from ``start``, each ``width`` above the last."""
    if count < 1 or not width > 0:
        raise ValueError(f"linear_buckets() needs width > 0 and count >= 1, not {width} and {count}.")
    return [_tidy(start + width * step, abs(start) + width * step) for step in range(count)]


def exponential_buckets(start: float, factor: float, count: int) -> list[float]:
    """``count`` bounds from ``start``, each ``factor`` times the last."""
    if count < 1 or not (start > 0 and factor > 1):
        raise ValueError(
            "exponential_buckets() needs start > 0, factor > 1 and count >= 1, "
            f"not {start}, {factor} and {count}."
        )
    bounds = [start * factor**step for step in range(count)]
    return list(map(_tidy, bounds, bounds))


def _tidy(bound: float, scale: float) -> float:
    """Round away binary noise. A bound is a label too, and 0.30000000000000004 makes a poor one."""
    digits = 14 - int(f"{scale:e}".partition("e")[2])
    return round(float(bound), max(digits, 0)) + 0.0
