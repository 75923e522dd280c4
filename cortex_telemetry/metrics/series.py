"""One series of each type: the write path. ``stripes`` says why no write is lost."""

from __future__ import annotations

import time as clock
from bisect import bisect_left
from itertools import repeat
from operator import add

from .. import health
from ..context.stacks import SPAN, settle, unsettled
from . import names
from .stripes import fold, new_ticks, read_ticks, steady, ticks_of
from .timers import ExceptionCounter, GaugeTimer, InProgress, Timer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, NoReturn, Protocol, SupportsFloat

    from .model import RawExemplar, Shape
    from .timers import Exceptions

    class Owner(Protocol):
        """The members of its family that a series uses."""

        _shape: Shape
        _name: str
        _labelnames: tuple[str, ...]
        _has_exemplars: bool
        _has_functions: bool
        _is_stamped: bool
        _bounds: tuple[float, ...]
        _empty_row: tuple[Any, ...]
        _combine: Callable[[list[Any]], tuple[Any, ...]]
        _state_numbers: dict[Any, int]


# Cells before a fold. Longer buffers are faster, and take more memory between scrapes.
_SUM_CELLS = 128
_HISTOGRAM_CELLS = 256
_NATIVE_CELLS = 1024  # Each fold copies the native buckets.
# A scrape leaves a sum of this few cells as it is.
_RESTING_CELLS = 6
_ONE = 1
_NOT_A_NUMBER = (TypeError, ValueError, OverflowError)
_current_span = SPAN.get


class Series:
    __slots__ = ("_cells", "_exemplars", "_family", "_time")
    _cells: list[Any]
    _exemplars: dict[int, RawExemplar] | None
    _family: Owner
    # When it began, or when a "mostrecent" gauge was last set.
    _time: float

    def _start(self, family: Owner) -> None:
        """Begin, or begin again, with nothing recorded."""
        raise NotImplementedError

    def _row(self) -> Any:
        """Its value, as ``Table`` describes it."""
        return self._cells[0]

    @staticmethod
    def _rows(series: list[Any]) -> list[Any]:
        """The row of each. Counters and gauges read many at once, with no call for each."""
        return [each._row() for each in series]

    def labels(self, *labelvalues: object, **labelkwargs: object) -> Any:
        raise ValueError(
            f"This series of {self._family._name!r} has its labels already. Pass them all in one call."
        )

    def _refuse(self, value: object, error: Exception) -> NoReturn:
        kind = type(value).__name__
        raise type(error)(
            f"Metric {self._family._name!r} cannot record this {kind}. Pass a number that fits a float."
        ) from None

    def _drop_nan(self) -> None:
        health.drop("observation", "nan", detail=f"Metric {self._family._name!r} was given NaN.")

    def _exemplar_slots(self) -> dict[int, RawExemplar]:
        self._family._has_exemplars = True
        self._exemplars = slots = self._exemplars or {}
        return slots


def _total(cells: list[float]) -> float:
    return sum(cells, -0.0)  # From 0, a gauge that was set to -0.0 would lose its sign.


def _sums(series: list[Any]) -> list[float]:
    buffers = [each._cells for each in series]
    if max(map(len, buffers), default=0) > _RESTING_CELLS:
        for cells in buffers:
            if len(cells) > _RESTING_CELLS:
                fold(cells, _total)
    return list(map(sum, steady(buffers), repeat(-0.0)))


class CounterSeries(Series):
    # Its value is the sum of its cells, plus the number of ticks.
    __slots__ = ("_ticks",)

    def _start(self, family: Owner) -> None:
        self._family = family
        self._cells = [0.0]
        self._ticks = new_ticks()
        self._exemplars = None
        self._time = clock.time()

    def inc(self, amount: SupportsFloat = 1, exemplar: Mapping[str, Any] | None = None) -> None:
        """Add ``amount``, which may not be negative. NaN is ignored, and counted as a drop."""
        if amount is _ONE and exemplar is None:
            next(self._ticks)
            return
        try:
            number = amount if type(amount) is float else float(amount)
        except _NOT_A_NUMBER as error:
            self._refuse(amount, error)
        if number >= 0.0:
            if exemplar:
                checked = names.checked_exemplar(exemplar, self._family._name)
                (self._exemplars or self._exemplar_slots())[0] = checked, number, clock.time()
            cells = self._cells
            cells.append(number)
            if len(cells) > _SUM_CELLS:
                fold(cells, sum)
        elif number < 0.0:
            raise ValueError(
                f"Counter {self._family._name!r} takes only non-negative amounts, not {number}. "
                "Use a Gauge for a value that can fall."
            )
        else:
            self._drop_nan()

    def reset(self) -> None:
        """Start again from zero, as after a restart."""
        self._start(self._family)

    def count_exceptions(self, exception: Exceptions = Exception) -> ExceptionCounter:
        """Add 1 when such an exception leaves the block or the decorated function."""
        block = ExceptionCounter()
        block._series, block._exceptions = self, exception
        return block

    def _row(self) -> float:
        total: float = sum([*self._cells]) + ticks_of(self._ticks)
        return total

    @staticmethod
    def _rows(series: list[Any]) -> list[Any]:
        return list(map(add, _sums(series), read_ticks([each._ticks for each in series])))


class GaugeSeries(Series):
    # Its value is the sum of its cells. set() replaces the list, so a write that races it came first.
    __slots__ = ("_function", "_stamped")

    def _start(self, family: Owner) -> None:
        self._family = family
        self._cells = [0.0]
        self._function: Callable[[], SupportsFloat] | None = None
        self._stamped = family._is_stamped
        self._time = 0.0

    def set(self, value: SupportsFloat) -> None:
        try:
            self._cells = [float(value)]
        except _NOT_A_NUMBER as error:
            self._refuse(value, error)
        if self._stamped:
            self._time = clock.time()

    def inc(self, amount: SupportsFloat = 1.0) -> None:
        cells = self._refuse_to_add() if self._stamped else self._cells
        try:
            cells.append(float(amount))
        except _NOT_A_NUMBER as error:
            self._refuse(amount, error)
        if len(cells) > _SUM_CELLS:
            fold(cells, _total)

    def dec(self, amount: SupportsFloat = 1.0) -> None:
        # Calling inc() would take half as long again.
        cells = self._refuse_to_add() if self._stamped else self._cells
        try:
            cells.append(-float(amount))
        except _NOT_A_NUMBER as error:
            self._refuse(amount, error)
        if len(cells) > _SUM_CELLS:
            fold(cells, _total)

    def set_to_current_time(self) -> None:
        """Set to the Unix time, in seconds."""
        self.set(clock.time())

    def set_function(self, f: Callable[[], SupportsFloat]) -> None:
        """Show what ``f()`` returns at each scrape, whatever else is recorded. Any thread may call it."""
        if not callable(f):
            raise TypeError(
                f"set_function() of {self._family._name!r} needs a function. For a value, use set()."
            )
        self._function = f
        self._family._has_functions = True

    def track_inprogress(self) -> InProgress:
        """Add 1 for as long as the block or the decorated function runs."""
        block = InProgress()
        block._series = self
        return block

    def time(self) -> Timer:
        """Set to the seconds that the block or the decorated function took."""
        timer = GaugeTimer()
        timer._series, timer.duration = self, None
        return timer

    def _refuse_to_add(self) -> NoReturn:
        raise RuntimeError(
            f"Gauge {self._family._name!r} shows the most recent value of any process, so it cannot "
            "add. Call set(), or choose multiprocess_mode='livesum'."
        )

    def _row(self) -> float:
        return _total([*self._cells])

    _rows = staticmethod(_sums)


class _Distribution(Series):
    # The first cell is its row so far, and the others are observations.
    __slots__ = ()

    def _start(self, family: Owner) -> None:
        self._family = family
        self._cells = [family._empty_row]
        self._exemplars = None
        self._time = clock.time()

    def time(self) -> Timer:
        """Observe the seconds that the block or the decorated function took."""
        timer = Timer()
        timer._series, timer.duration = self, None
        return timer

    def _row(self) -> Any:
        cells, combine = [*self._cells], self._family._combine
        return cells[0] if len(cells) == 1 else fold(self._cells, combine) or combine(cells)


class SummarySeries(_Distribution):
    __slots__ = ()

    def observe(self, amount: SupportsFloat) -> None:
        """Count ``amount`` and add it to the sum. NaN is ignored, and counted as a drop."""
        try:
            number = amount if type(amount) is float else float(amount)
        except _NOT_A_NUMBER as error:
            self._refuse(amount, error)
        if number != number:
            return self._drop_nan()
        cells = self._cells
        cells.append(number)
        if len(cells) > _SUM_CELLS:
            fold(cells, self._family._combine)


class HistogramSeries(_Distribution):
    __slots__ = ("_max_cells",)

    def _start(self, family: Owner) -> None:
        self._max_cells = _NATIVE_CELLS if family._shape.native else _HISTOGRAM_CELLS
        _Distribution._start(self, family)

    def observe(self, amount: SupportsFloat, exemplar: Mapping[str, Any] | None = None) -> None:
        """Count ``amount`` in its bucket. NaN is ignored, and counted as a drop.

        Inside a span whose trace is exported, the exemplar defaults to that trace's id.
        """
        if type(amount) is not float:
            try:
                amount = float(amount)
            except _NOT_A_NUMBER as error:
                self._refuse(amount, error)
        if amount != amount:
            return self._drop_nan()
        if exemplar or _current_span() is not None:
            self._keep_exemplar(amount, exemplar)
        cells = self._cells
        cells.append(amount)
        if len(cells) > self._max_cells:
            fold(cells, self._family._combine)

    def _keep_exemplar(self, number: float, exemplar: Mapping[str, Any] | None) -> None:
        if unsettled:  # The current span may be a suspended generator's.
            settle()
        if exemplar:
            source: Any = names.checked_exemplar(exemplar, self._family._name)
        elif (span := _current_span()) is not None and span.trace.exported:
            source = span.trace_number
        else:
            return
        slots = self._exemplars or self._exemplar_slots()
        slots[bisect_left(self._family._bounds, number)] = source, number, clock.time()


class InfoSeries(Series):
    __slots__ = ()

    def _start(self, family: Owner) -> None:
        self._family = family
        self._cells = [{}]
        self._time = 0.0

    def info(self, val: Mapping[str, Any]) -> None:
        """Replace the facts that this series shows as labels."""
        family = self._family
        facts = names.checked_labels(val, family._name)
        if family._labelnames and not facts.keys().isdisjoint(family._labelnames):
            names.checked_names(facts, family._name, reserved=family._labelnames)
        self._cells = [facts]
        self._time = clock.time()


class EnumSeries(Series):
    __slots__ = ()

    def _start(self, family: Owner) -> None:
        self._family = family
        self._cells = [0]

    def state(self, state: str) -> None:
        """Make ``state`` the one that is on."""
        try:
            self._cells = [self._family._state_numbers[state]]
        except (KeyError, TypeError):
            shape = self._family._shape
            raise ValueError(
                f"Enum {shape.name!r} has no state {state!r}. Use one of {list(shape.layout)}."
            ) from None
