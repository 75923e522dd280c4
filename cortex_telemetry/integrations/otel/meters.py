"""OpenTelemetry's ``MeterProvider``, whose instruments write to our registry.

As with the SDK, nothing here raises: a measurement that cannot be kept is counted as a drop.
"""

from __future__ import annotations

import json
from collections.abc import Generator, Iterable, Mapping
from math import isfinite
from typing import Any

from ... import health, runtime
from ...metrics import attributed, instruments
from ...metrics.model import MAX_SERIES, Shape, Table
from ...metrics.names import key_of, without_credentials
from ...metrics.pacing import CALLS_FUNCTIONS
from ...metrics.registry import REGISTRY, TableCollector
from ...redaction import credentials
from .api import api

_DEFAULT_BOUNDS = (0, 5, 10, 25, 50, 75, 100, 250, 500, 750, 1000, 2500, 5000, 7500, 10000)  # the SDK's
_LABELS = (attributed.LABEL,)


def _key(attributes: Mapping[str, Any] | None) -> tuple[str]:
    kept = {str(name): _plain(name, value) for name, value in (attributes or {}).items() if value is not None}
    return (json.dumps(kept, sort_keys=True),)


def _plain(name: str, value: Any) -> Any:
    if type(value) in (list, tuple):
        return [_plain(name, item) for item in value]
    if credentials.active.is_secret(str(name), value):
        return credentials.MASK
    if isinstance(value, (int, float)) and abs(value) < 2**63:
        return value
    return without_credentials(key_of([value]))[0]


class _Instrument:
    def __init__(self, family: Any) -> None:
        self._family = family
        # By the items of the attributes as they were given, so that a repeated write is one look-up.
        self._series: dict[Any, Any] = {}

    def _write(self, method: str, amount: float, attributes: Mapping[str, Any] | None) -> None:
        """The slow path: a first write, attributes that hold a list, or a bad measurement."""
        try:
            key = _key(attributes)
            series = self._family._series.get(key) or self._family._add(key)
            getattr(series, method)(amount)
        except Exception as error:
            name = attributed.otel_name(self._family._shape)
            health.drop("observation", "invalid", detail=f"A measurement of {name!r} raised {error!r}.")
            return
        items = tuple(attributes.items()) if attributes else ()
        if len(self._series) < MAX_SERIES and all(isinstance(value, _HASHABLE) for _, value in items):
            self._series[items] = series


_HASHABLE = (str, int, float, type(None))


class Counter(_Instrument):
    def add(self, amount: float, attributes: Any = None, context: object = None) -> None:
        try:
            self._series[tuple(attributes.items()) if attributes else ()].inc(amount)
        except Exception:
            self._write("inc", amount, attributes)


class UpDownCounter(Counter):
    pass


class Histogram(_Instrument):
    def record(self, amount: float, attributes: Any = None, context: object = None) -> None:
        try:
            self._series[tuple(attributes.items()) if attributes else ()].observe(amount)
        except Exception:
            self._write("observe", amount, attributes)


class Gauge(_Instrument):
    def set(self, amount: float, attributes: Any = None, context: object = None) -> None:
        try:
            self._series[tuple(attributes.items()) if attributes else ()].set(amount)
        except Exception:
            self._write("set", amount, attributes)


class Observable(TableCollector):
    """An instrument whose callbacks give its values at each scrape or export."""

    def __init__(self, shape: Shape) -> None:
        self._last = Table(shape, [], [])
        self._callbacks: list[Any] = []

    def add_callbacks(self, callbacks: Iterable[Any] | None) -> None:
        for callback in callbacks or ():
            if isinstance(callback, Generator):  # It is sent the options, and yields each reading.
                next(callback, None)
                callback = callback.send
            if callback not in self._callbacks:
                self._callbacks.append(callback)

    def _tables(self) -> list[Table]:
        if CALLS_FUNCTIONS.get():
            shape = self._last.shape
            rows: dict[Any, float] = {}
            for callback in self._callbacks:
                try:
                    for seen in callback(api.metrics.CallbackOptions()):
                        if len(rows) >= MAX_SERIES:
                            raise OverflowError(f"it has more than {MAX_SERIES} series")
                        rows[_key(seen.attributes)] = float(seen.value)
                except Exception as error:
                    detail = f"A callback of {attributed.otel_name(shape)!r} failed: {error!r}"
                    health.fail("collector", "otel_callback", detail)
            self._last = Table(shape, list(rows), list(rows.values()))
        return [self._last]


class Meter:
    """Serves every library: instruments of one name and unit are one family, and the first describes it."""

    def __init__(self) -> None:
        self._instruments: dict[str, tuple[Any, Any]] = {}

    def create_counter(self, name: str, unit: str = "", description: str = "", **_: object) -> Any:
        return self._synchronous(Counter, instruments.Counter, name, unit, description)

    def create_up_down_counter(self, name: str, unit: str = "", description: str = "", **_: object) -> Any:
        return self._synchronous(
            UpDownCounter, instruments.Gauge, name, unit, description, multiprocess_mode="livesum"
        )

    def create_gauge(self, name: str, unit: str = "", description: str = "", **_: object) -> Any:
        return self._synchronous(
            Gauge, instruments.Gauge, name, unit, description, multiprocess_mode="livemostrecent"
        )

    def create_histogram(
        self,
        name: str,
        unit: str = "",
        description: str = "",
        *,
        explicit_bucket_boundaries_advisory: Iterable[float] | None = None,
        **_: object,
    ) -> Any:
        try:
            bounds = sorted(set(filter(isfinite, explicit_bucket_boundaries_advisory or ())))
        except TypeError:  # The bounds are only advice.
            bounds = []
        return self._synchronous(
            Histogram, instruments.Histogram, name, unit, description, buckets=bounds or _DEFAULT_BOUNDS
        )

    def create_observable_counter(
        self, name: str, callbacks: Any = None, unit: str = "", description: str = "", **_: object
    ) -> Observable:
        return self._observable("counter", "sum", name, callbacks, unit, description)

    def create_observable_up_down_counter(
        self, name: str, callbacks: Any = None, unit: str = "", description: str = "", **_: object
    ) -> Observable:
        return self._observable("gauge", "livesum", name, callbacks, unit, description)

    def create_observable_gauge(
        self, name: str, callbacks: Any = None, unit: str = "", description: str = "", **_: object
    ) -> Observable:
        return self._observable("gauge", "all", name, callbacks, unit, description)

    def _synchronous(
        self,
        kind: type[_Instrument],
        family_type: Any,
        name: str,
        unit: str,
        description: str,
        **options: Any,
    ) -> Any:
        unit = unit or ""
        family = family_type(
            attributed.family_name(name, unit), description or "", _LABELS, registry=None, **options
        )
        family._shape.unit = unit  # Given as unit=, it would be added to the name.
        return self._first(family._shape, kind(family), family)

    def _observable(
        self, kind: str, mode: str, name: str, callbacks: Any, unit: str, description: str
    ) -> Observable:
        unit = unit or ""
        shape = Shape(attributed.family_name(name, unit), description or "", kind, _LABELS, unit, mode=mode)
        made = Observable(shape)
        first: Observable = self._first(shape, made, made)
        first.add_callbacks(callbacks)
        return first

    def _first(self, shape: Shape, instrument: Any, collector: TableCollector) -> Any:
        """Register a new instrument, or return the one that it repeats."""
        kind = type(instrument), shape.type, shape.mode
        first_kind, first = self._instruments.setdefault(shape.name.lower(), (kind, instrument))
        if first is instrument:
            REGISTRY._add(collector, [])  # With no names, it is read for any name that a scrape asks for.
        elif first_kind != kind:
            detail = f"{attributed.otel_name(shape)!r} is already an instrument of another kind. Rename one."
            health.drop("metric", "conflict", detail=detail)
            return instrument
        return first


class MeterProvider:
    def __init__(self) -> None:
        self._meter = Meter()

    def get_meter(self, *_: object, **__: object) -> Meter:
        return self._meter

    def force_flush(self, timeout_millis: float = 30_000) -> bool:
        return runtime.flush(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000) -> None:
        """Only flush: export belongs to ``configure`` and ``shutdown``."""
        self.force_flush(timeout_millis)


_provider = MeterProvider()


def install() -> None:
    for ours in (MeterProvider, Meter, Counter, UpDownCounter, Histogram):
        getattr(api.metrics, ours.__name__).register(ours)
    api.metrics.set_meter_provider(_provider)
