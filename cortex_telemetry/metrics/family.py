"""The base of all instruments: their declaration, their series by label values, and their tables.

An instrument with no labels is its own one series, so that a write to it is a single call.
"""

from __future__ import annotations

import os
import sys

from .. import health
from ..text import encodable
from .codegen import Finder, combiner
from .model import CUMULATIVE, MAX_SERIES, OVERFLOW, Shape, Table
from .multiprocess import fork_baseline  # noqa: F401  Its fork hook must be there once anything can be counted.
from .names import check_name, checked_names, key_of, without_credentials
from .pacing import CALLS_FUNCTIONS, chunks
from .registry import REGISTRY, CollectorRegistry, TableCollector

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Any, Generic, NoReturn, Self, TypeVar

    from .custom import Metric
    from .model import Key
    from .series import Series

    S = TypeVar("S", bound=Series)

    class _Generic(Generic[S]): ...
else:
    S = None

    class _Generic:  # The typing module takes longer to import than this whole package.
        def __class_getitem__(cls, _):
            return cls


# Reading series together costs more than it saves for this few.
_FEW_SERIES = 8
_new = object.__new__


def enable_created_metrics() -> None:
    """Expose when each counter, histogram and summary series began, as a ``_created`` sample."""
    Family._with_created = True


def disable_created_metrics() -> None:
    """Expose no ``_created`` samples. This is the default."""
    Family._with_created = False


def join_group_if_any(registry: CollectorRegistry = REGISTRY) -> None:
    """A worker's counts must be published, although the application's own route may never scrape it."""
    loaded = sys.modules
    is_spawned = getattr(loaded.get("__mp_main__"), "__name__", None) == "__mp_main__"
    has_folder = registry is REGISTRY and os.environ.get("PROMETHEUS_MULTIPROC_DIR")
    if "gunicorn" in loaded or "uvicorn" in loaded or is_spawned or has_folder:
        from .multiprocess import membership

        membership.start_if_grouped(registry)


class Family(_Generic[S], TableCollector):
    _type: str
    _series_type: type[S]
    # The methods of a series that make no sense before labels() is called.
    _writers: tuple[str, ...]
    _reserved_labels: tuple[str, ...] = ()
    _default_mode = "sum"
    _bounds: tuple[float, ...]
    _empty_row: tuple[Any, ...]
    _combine: Callable[[list[Any]], tuple[Any, ...]]
    _state_numbers: dict[Any, int]
    _finder: Finder | None = None
    _declared = _masks_labels = _with_created = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A subclass with an __init__ of its own may give the arguments another meaning.
        if not (cls.__init__.__module__.startswith(f"{__package__}.") or "__new__" in vars(cls)):
            cls.__new__ = staticmethod(lambda cls, /, *_, **__: _new(cls))  # type: ignore[assignment]

    def __new__(
        cls,
        name: str = "",
        documentation: str = "",
        labelnames: Iterable[str] = (),
        namespace: str = "",
        subsystem: str = "",
        unit: str = "",
        registry: Any = REGISTRY,
        *_: object,
        **__: object,
    ) -> Self:
        """Declaring a metric again gives the first one, and ``__init__`` then checks that they agree."""
        if name and isinstance(registry, CollectorRegistry):
            first = registry._declared_as(cls._full_name(name, namespace, subsystem, unit), labelnames)
            if type(first) is cls:
                return first
        return _new(cls)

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
        max_series: int | None = MAX_SERIES,
    ) -> None:
        name = self._full_name(name, namespace, subsystem, unit)
        self._declare(name, documentation, labelnames, unit, registry, max_series, mode=self._default_mode)

    __new__.__wrapped__ = __init__  # type: ignore[attr-defined]  # for inspect.signature and help

    @classmethod
    def _full_name(cls, name: str, namespace: str, subsystem: str, unit: str) -> str:
        if not (type(name) is str and name.isidentifier()):
            check_name(name, "A metric's name")
        elif not (namespace or subsystem or unit or "_total" in name):
            return name
        full = "_".join(filter(None, (namespace, subsystem, name))) if namespace or subsystem else name
        if cls._type == "counter":
            full = full.removesuffix("_total")
        if unit and cls._type in ("info", "stateset"):
            raise ValueError(f"{cls.__name__} {full!r} cannot have a unit. Leave out unit=.")
        if unit and not full.endswith(f"_{unit}"):
            full += f"_{unit}"
        if full is not name and not (full and full.isascii()):
            check_name(full, "A metric's name")
        return full

    def _declare(
        self,
        name: str,
        documentation: str,
        labelnames: Iterable[str],
        unit: str,
        registry: Any,
        max_series: int | None,
        layout: tuple[Any, ...] = (),
        mode: str = "sum",
        native: bool = False,
    ) -> None:
        if not isinstance(documentation, str):
            raise TypeError(f"Metric {name!r} needs its help text as the second argument, before its labels.")
        if max_series is not None and (type(max_series) is not int or max_series < 1):
            raise ValueError(f"max_series of metric {name!r} must be a whole number from 1, or None.")
        names = checked_names(labelnames, name, self._reserved_labels)
        limit = max_series or float("inf")
        shape = Shape(
            name, encodable(documentation), self._type, names, unit or "", layout, mode, limit, native
        )
        if self._declared:
            registry._declare_again(self, shape)
            return
        self._take_shape(shape)
        self._series: dict[Key, S] = {}
        self._overflow_key = (OVERFLOW,) * len(names)
        # One item for each series but the overflow. Racing threads keep its length exact, but for
        # a series that is added during clear(), which may go uncounted.
        self._places: list[None] = []
        if names:
            self._shadow(dict.fromkeys(self._writers, self._require_labels))
        else:
            itself: Any = self
            itself._start(self)
            self._series[()] = itself
        self._declared = True
        self._has_exemplars = self._has_functions = False
        self._register(registry)
        if isinstance(registry, CollectorRegistry):
            join_group_if_any(registry)

    def _register(self, registry: Any) -> None:
        if isinstance(registry, CollectorRegistry):
            first = registry._declare(self)
            if first is not self:  # Another thread won, or this is a subclass that __new__ left alone.
                shared = ("labels", "_forget", *self._writers)
                self._shadow({**vars(first), **{each: getattr(first, each) for each in shared}})
        elif registry is not None:
            registry.register(self)

    def _take_shape(self, shape: Shape) -> None:
        self._shape, self._name, self._labelnames = shape, shape.name, shape.labelnames
        self._is_stamped = "mostrecent" in shape.mode
        if shape.type in ("histogram", "summary"):
            combine = combiner(shape.layout)
            if shape.native or self._declared:  # A writer may still hold the cells of an earlier shape.
                from .native import with_native_buckets

                combine = with_native_buckets(combine, len(shape.layout))
            self._bounds, self._combine = shape.layout, combine
            self._empty_row = shape.empty_row()

    def _shadow(self, attributes: dict[str, Any]) -> None:
        # A dict of its own: setattr would slow down method calls on every instance of the class.
        self.__dict__ = {**vars(self), **attributes}

    def labels(self, /, *labelvalues: object, **labelkwargs: object) -> S:
        """The series with these label values, all by position or all by name. Each goes through ``str``."""
        if self._labelnames and type(self).labels is Family.labels:
            # From the second call on, a function made for this family does the work.
            finder = self._finder or Finder(
                self._labelnames, self._series, self._fetch, self._check_and_fetch
            )
            vars(self).setdefault("labels", vars(self).setdefault("_finder", finder).labels)
        return self._check_and_fetch(labelvalues, labelkwargs)

    def _check_and_fetch(self, values: Sequence[Any], named: dict[str, Any]) -> S:
        return self._fetch(self._in_order(values, named, "labels"))

    def _fetch(self, values: Sequence[Any]) -> S:
        key = key_of(values)
        series = self._series.get(key)
        if series is None:
            return self._add(key)
        finder = self._finder  # Only at the second use, so that a series written once costs no more.
        if finder is not None and finder.uses_tree:
            finder.add_to_tree(key, series)
        return series

    def _in_order(self, values: Sequence[Any], named: dict[str, Any], method: str) -> Sequence[Any]:
        names = self._labelnames
        if not names:
            raise ValueError(f"Metric {self._name!r} has no labels. Declare it with labelnames=[...] first.")
        if not named and len(values) == len(names):
            return values
        if not values and named.keys() == set(names):
            return [named[name] for name in names]
        got = [f"{len(values)} by position"] * bool(values or not named) + [f"{sorted(named)}"] * bool(named)
        raise ValueError(
            f"Metric {self._name!r} needs labels {list(names)}, but got {' and '.join(got)}. "
            f"Call {self._example(method)}."
        )

    def _example(self, method: str) -> str:
        pattern = "{}=..." if method == "labels" else "<{}>"
        return f".{method}({', '.join(map(pattern.format, self._labelnames))})"

    def _require_labels(self, *_: object, **__: object) -> NoReturn:
        raise ValueError(
            f"Metric {self._name!r} is missing label values. Call {self._example('labels')} first."
        )

    def _add(self, key: Key) -> S:
        if self._masks_labels and (masked := without_credentials(key)) != key:
            key = key_of(masked)
            if known := self._series.get(key):
                return known
        places = self._places
        places.append(None)
        if len(places) > self._shape.max_series:
            del places[-1:]
            return self._series.get(key) or self._overflow()
        series = _new(self._series_type)
        series._start(self)
        first = self._series.setdefault(key, series)
        if first is not series or key == self._overflow_key:
            del places[-1:]
        return first

    def _overflow(self) -> S:
        """Where the writes to a series past the limit go. Unless they add up, that is nowhere."""
        limit = f"Metric {self._name!r} is full. Give it fewer label values, or raise max_series."
        health.drop("series", "limit", detail=limit)
        key = self._overflow_key
        series = self._series.get(key)
        if series is None:
            series = _new(self._series_type)
            series._start(self)
        return self._series.setdefault(key, series) if self._type in CUMULATIVE else series

    def remove(self, *labelvalues: object) -> None:
        """Forget the series with these label values, if there is one."""
        self._forget([key_of(self._in_order(labelvalues, {}, "remove"))])

    def remove_by_labels(self, labels: Mapping[str, object]) -> None:
        """Forget every series that has all of these label values."""
        if not hasattr(labels, "keys"):
            raise TypeError(
                f"remove_by_labels() takes a dict, such as {dict.fromkeys(self._labelnames[:1], 'x')}."
            )
        unknown = [name for name in labels if name not in self._labelnames]
        if unknown or not self._labelnames:
            raise ValueError(f"Metric {self._name!r} has no labels {unknown}. Use {list(self._labelnames)}.")
        keys = list(self._series.copy()) if labels else []
        for name, value in zip(labels, key_of(labels.values())):
            index = self._labelnames.index(name)
            keys = [key for key in keys if key[index] == value]
        self._forget(keys)

    def clear(self) -> None:
        """Forget every labelled series."""
        if self._labelnames:
            self._series.clear()
            self._places.clear()
            self._forget([])

    def _forget(self, keys: Iterable[Key]) -> None:
        take, overflow, freed = self._series.pop, self._overflow_key, 0
        for key in keys:
            if take(key, None) is not None and key != overflow:
                freed += 1
        del self._places[:freed]
        if self._finder is not None and self._finder.uses_tree:
            self._finder.drop_tree()

    def describe(self) -> list[Metric]:
        from .custom import metric_of

        return [metric_of(Table(self._shape, [], []))]

    def _tables(self) -> list[Table]:
        if not self._series:
            return [Table(self._shape, [], [])]
        current = self._series.copy() if self._labelnames else self._series
        table = Table(self._shape, [*current], [])
        if len(current) <= _FEW_SERIES:
            for each in current.values():
                table.rows.append(each._row())
        else:
            series = [*current.values()]
            for chunk in chunks(len(series)):
                table.rows += self._series_type._rows(series[chunk])
        if self._has_exemplars:
            table.exemplars = {key: {**slots} for key, each in current.items() if (slots := each._exemplars)}
        if self._is_stamped or (self._with_created and self._type in CUMULATIVE):
            table.times = [each._time for each in current.values()]
        if self._has_functions and CALLS_FUNCTIONS.get():
            self._call_functions(table, [*current.values()])
        return [table]

    def _call_functions(self, table: Table, series: list[Any]) -> None:
        raise NotImplementedError

    def _is_used(self) -> bool:
        return bool(self._series) if self._labelnames else any(self._tables()[0].rows)

    def __str__(self) -> str:
        return f"{self._type}:{self._name}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._name!r})"
