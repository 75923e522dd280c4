"""Hold collectors, keep their names apart, and read them all.

``REGISTRY`` also shows the library's own families. They are loaded at its first scrape, come last,
and give way to any collector that uses their name.
"""

from __future__ import annotations

import sys
from _thread import RLock
from contextvars import ContextVar, copy_context

from .. import health, hooks
from .attributed import as_labelled
from .model import Shape, Table, family_of, names_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping, Set
    from typing import Any, Protocol, TypeVar

    from .custom import Metric

    class Collector(Protocol):
        def collect(self) -> Iterable[Any]: ...

    T = TypeVar("T")
    # A family with its values: our instruments give a Table, and other collectors a Metric.
    Collected = Table | Metric

# Guards the dicts of every registry against other writers. Readers copy them and take no lock.
_lock = RLock()
# The registries being read. Ours and prometheus_client's may each be registered with the other.
_reading: ContextVar[tuple[CollectorRegistry, ...]] = ContextVar("cortex_telemetry.reading", default=())
# True while registries show this process alone, those inside others included.
_alone = ContextVar("cortex_telemetry.alone", default=False)


class DuplicateTimeseries(ValueError):
    """``duplicates`` are the names that were taken."""

    duplicates: Set[str] = frozenset()


class TableCollector:
    """A collector whose values a scrape reads as tables, and a group of processes merges."""

    def collect(self) -> list[Metric]:
        """This process's values."""
        return list(_metrics([*self._tables()]))

    def _tables(self) -> list[Table]:
        raise NotImplementedError


class CollectorRegistry:
    """A set of collectors. A collector is any object whose ``collect()`` gives metric families."""

    def __init__(
        self,
        auto_describe: bool = False,
        target_info: Mapping[str, str] | None = None,
        support_collectors_without_names: bool = False,
    ) -> None:
        """Collectors without names are always supported; the argument is prometheus_client's."""
        self._auto_describe = auto_describe
        self._collector_to_names: dict[Any, list[str]] = {}
        self._names_to_collectors: dict[str, Any] = {}
        self._target_info: dict[str, str] | None = None
        # In a group of processes, gives the whole group's tables in place of ours.
        self._merged: Callable[[], list[Table]] | None = None
        # Merged only in case a route serves it. If each worker pushes it, totals would count many times.
        self._is_pushed_alone = False
        # The built-in instruments that were made so far, by each of their names. Only REGISTRY has any.
        self._built_in: dict[str, Any] = {}
        self._left_out: set[Any] = set()
        # The registry whose tables this one shows. prometheus_client's MultiProcessCollector changes it.
        self._tables_from: CollectorRegistry | None = None
        # prometheus_client's default registry, once this one is registered with it.
        self._host: Any = None
        self.set_target_info(target_info)

    def register(self, collector: Any) -> None:
        """Add ``collector``. Raises ValueError if one of its names is taken."""
        if not hasattr(collector, "collect"):
            raise TypeError(f"A collector needs a collect() method, and {type(collector).__name__} has none.")
        if self._is_default(collector):
            self._left_out.discard(collector)
            return
        names = collector._shape.names if _is_instrument(collector) else self._names_of(collector)
        with _lock:
            self._add(collector, names)
        if _is_instrument(collector) or type(collector).__module__.startswith("prometheus_client."):
            self._join_group()

    def unregister(self, collector: Collector) -> None:
        """Remove ``collector``. Raises KeyError if it is not registered."""
        with _lock:
            if collector in self._collector_to_names:
                for name in self._collector_to_names.pop(collector):
                    self._names_to_collectors.pop(name, None)
                return
        if not self._is_default(collector):
            raise KeyError(f"{collector!r} is not in this registry.")
        self._left_out.add(collector)

    def collect(self) -> Iterator[Metric]:
        """Every family. One collector's failure is counted and logged, and costs only its own."""
        return _metrics(self._read(), self._held_by_peer())

    def describe(self) -> list[Metric]:
        """The application's own families, for a registry that this one is registered with."""
        host = getattr(sys.modules.get("prometheus_client"), "REGISTRY", None)
        # The peer holds its lock while it asks a new collector to describe itself.
        if self._host is None and hasattr(host, "_lock") and host._lock.locked():  # type: ignore[union-attr]
            self._show_the_group_in(host)
        ours = [each for each in self._collector_to_names.copy() if _is_instrument(each)]
        return [family for each in ours for family in each.describe()]

    def restricted_registry(self, names: Iterable[str]) -> Collector:
        """A collector of only the samples with these names."""
        return Restricted(self, names)

    def get_sample_value(self, name: str, labels: Mapping[str, str] | None = None) -> float | None:
        """The value of one sample, or None. It is meant for tests."""
        from .custom import value_of

        return value_of(self._read({name}), name, dict(labels or {}))

    def set_target_info(self, labels: Mapping[str, str] | None) -> None:
        """Describe this process with the labels of a ``target_info`` sample."""
        with _lock:
            if labels and not self._target_info:
                self._check_free(["target_info"])
            self._target_info = None if labels is None else dict(labels)

    def get_target_info(self) -> dict[str, str] | None:
        return self._target_info

    def _names_of(self, collector: Collector) -> list[str]:
        describe = getattr(collector, "describe", collector.collect if self._auto_describe else list)
        return [name for family in self._ask_others(lambda: list(describe())) for name in names_of(family)]

    def _add(self, collector: Any, names: list[str]) -> None:
        """The caller holds the lock."""
        own = self._names_to_collectors
        if self._built_in or self._target_info or not own.keys().isdisjoint(names):
            self._check_free(names, getattr(collector, "_displaces_built_ins", False))
        self._collector_to_names[collector] = names
        for name in names:
            own[name] = collector

    def _check_free(self, names: list[str], displaces_built_ins: bool = False) -> None:
        own, built_in = self._names_to_collectors, {} if displaces_built_ins else self._built_in
        taken = [
            name for name in names if name in own or (name in built_in and self._is_in_use(built_in[name]))
        ]
        if self._target_info and "target_info" in names:
            taken.append("target_info")
        if taken:
            holder: Any = own.get(taken[0]) or built_in.get(taken[0])
            held = _summary(holder._shape) if _is_instrument(holder) else "another collector"
            error = DuplicateTimeseries(
                f"Duplicated timeseries in CollectorRegistry: {sorted(taken)} already belong to {held}. "
                "Choose another name, or use the metric that has it."
            )
            error.duplicates = set(taken)
            raise error

    def _is_in_use(self, built_in: Any) -> bool:
        return built_in._is_used() and built_in not in self._left_out

    def _declared_as(self, name: str, labelnames: Iterable[str]) -> Any:
        """The collector that a new declaration of ``name`` would repeat, if any."""
        first = self._names_to_collectors.get(name)
        if first is None and name in self._built_in:
            first = self._built_in[name]
            if not isinstance(labelnames, (list, tuple)) or first._labelnames != tuple(labelnames):
                return None
        return first if first is not None and getattr(first, "_name", None) == name else None

    def _declare(self, family: Any) -> Any:
        """Register a new instrument and return it, or return the one that it repeats."""
        with _lock:
            first: Any = self._names_to_collectors.get(family._name)
            if _is_instrument(first) and first._shape.identity() == family._shape.identity():
                return first
            self._add(family, family._shape.names)
            return family

    def _declare_again(self, first: Any, shape: Shape) -> None:
        with _lock:
            if first not in self._collector_to_names and not first._is_used():
                # A built-in becomes the application's own, and the library goes on writing to it.
                self._add(first, shape.names)
                first._take_shape(shape)
            elif first._shape.identity() != shape.identity():
                raise ValueError(
                    f"Metric {shape.name!r} was declared as {_summary(first._shape)}, and now as "
                    f"{_summary(shape)}. Choose another name, or declare it in the same way."
                )

    def _declare_built_in(self, family: Any) -> Any:
        """Keep a built-in instrument, unless the application has one that takes the same writes."""
        with _lock:
            own: Any = self._names_to_collectors.get(family._name)
            if type(own) is type(family) and own._shape.identity()[:3] == family._shape.identity()[:3]:
                return own
            if family._name not in self._built_in:
                self._built_in.update(dict.fromkeys(family._shape.names, family))
            return self._built_in[family._name]

    def _is_default(self, collector: Any) -> bool:
        return self is REGISTRY and (
            getattr(collector, "_is_default", False) or collector in self._built_in.values()
        )

    def _instruments(self) -> list[Any]:
        everything = [*self._collector_to_names.copy(), *self._built_in.copy().values()]
        return list({each: None for each in everything if _is_instrument(each)})

    def _read(self, names: Set[str] | None = None, raw: bool = False) -> list[Collected]:
        """Read the families that can have a sample in ``names``, with our labels unless ``raw``."""
        if self in _reading.get():
            return []
        readings: list[Any] = []
        if self._target_info:
            readings.append(Table(Shape("target", "Target metadata", "info"), [()], [self._target_info]))
        for collector in self._collectors(names, ours=False):
            readings += self._collect_safely(collector)
        source = self._tables_from or self
        merged = None if _alone.get() else source._merged
        tables = merged() if merged else source._tables(names)
        if merged and readings and (replaced := self._replaced_names()):
            readings = [each for each in readings if family_of(each).name not in replaced]
        if not raw:
            tables = as_labelled(tables)
        if taken := {name for each in readings for name in names_of(family_of(each))}:
            own = self._names_to_collectors
            tables = [
                each
                for each in tables
                if _gives_tables(type(own.get(each.shape.name))) or taken.isdisjoint(each.shape.names)
            ]
        return [*tables, *readings]

    def _collect_safely(self, collector: Collector) -> list[Any]:
        try:
            families = self._ask_others(lambda: list(collector.collect()))
            for family in families:
                names_of(family)  # Raises for what is no family.
        except Exception as error:
            _report_failure(collector, error)
            return []
        return families

    def _ask_others(self, ask: Callable[[], list[Any]]) -> list[Any]:
        outer = _reading.get()
        _reading.set((*outer, self))
        try:
            return ask()
        finally:
            _reading.set(outer)

    def _tables(self, names: Set[str] | None = None, with_peer: bool = False) -> list[Table]:
        """This process's share of the group's tables: the instruments and the built-in families."""
        tables = tables_safely(self._collectors(names, ours=True))
        taken: Set[str] = self._names_to_collectors.copy().keys() if self is REGISTRY else set()
        if with_peer and (foreign := self._foreign()):
            from . import peer

            theirs = peer.tables(foreign)
            tables += theirs
            taken = set(taken - self._replaced_names()).union(*[table.shape.names for table in theirs])
        if self is REGISTRY:
            from . import builtin

            tables += builtin.tables(self._left_out, taken, names)
        return tables

    def _collectors(self, names: Set[str] | None, ours: bool) -> list[Any]:
        registered = self._collector_to_names.copy()
        kinds = {kind for kind in set(map(type, registered)) if _gives_tables(kind) == ours}
        # Only an instrument is sure to keep to the names that it was registered with.
        return [
            collector
            for collector, own in (registered.items() if kinds else ())
            if type(collector) in kinds
            and (names is None or not own or not names.isdisjoint(own) or not _is_instrument(collector))
        ]

    def _held_by_peer(self) -> Set[str]:
        """If prometheus_client's registry is exposing this one, the names that it has already."""
        holders = self._host._names_to_collectors.copy() if self._is_hosted() else {}
        return {name for name, holder in holders.items() if holder is not self}

    def _is_hosted(self) -> bool:
        return self._host is not None and self in self._host._collector_to_names

    def _foreign(self) -> list[Any]:
        """The collectors that can be, or can hold, prometheus_client's instruments."""
        peer = sys.modules.get("prometheus_client")
        if "PROCESS_COLLECTOR" not in getattr(peer, "__dict__", ()) or not hasattr(peer, "__file__"):
            return []  # It is absent or half imported, or we stand in for it.
        return self._collectors(None, ours=False) + [self._host] * self._is_hosted()

    def _replaced_names(self) -> Set[str]:
        if not (foreign := self._foreign()):
            return frozenset()
        from . import peer

        return peer.replaced_names(foreign, with_defaults=self is REGISTRY)

    def _join_group(self) -> None:
        """A worker may have only instruments that were declared elsewhere, and must still publish them."""
        from . import builtin

        builtin.join_group_if_any(self)  # type: ignore[attr-defined]

    def _show_the_group_in(self, host: Any) -> None:
        """Make the peer's registry serve the group's totals, where it would serve one worker's."""
        collect_alone = host.collect

        def collect() -> Iterable[Any]:
            if not (self._merged and self._is_hosted()):
                return collect_alone()  # type: ignore[no-any-return]
            replaced = self._replaced_names()
            theirs = [
                each for each in self._ask_others(lambda: list(collect_alone())) if each.name not in replaced
            ]
            return iter([*_metrics(self._read(), {each.name for each in theirs}), *theirs])

        self._host, host.collect = host, collect
        self._join_group()


class Restricted:
    """The samples of ``source`` that have one of ``names``."""

    def __init__(self, source: Any, names: Iterable[str]) -> None:
        self._source = source
        self._names = set(names)

    def collect(self) -> Iterator[Metric]:
        return _metrics(self._read())

    def _read(self) -> list[Collected]:
        from .custom import restricted

        source, names = self._source, self._names
        readings = source._read(names) if isinstance(source, CollectorRegistry) else source.collect()
        return [kept for reading in readings if (kept := restricted(reading, names))]


def read(collector: Any) -> list[Collected]:
    """The families of any collector, as tables where it has them."""
    if getattr(type(collector), "collect", None) in (CollectorRegistry.collect, Restricted.collect):
        readings: list[Collected] = collector._read()
    else:
        readings = collector._tables() if _gives_tables(type(collector)) else list(collector.collect())
    return readings


def read_local(registry: CollectorRegistry) -> list[Collected]:
    """The families of this process alone, also in a group."""
    return _in_this_process(lambda: registry._read(raw=True))


def as_pushed(registry: Any, write: Callable[[], T]) -> T:
    """Call ``write``, which reads ``registry`` for a push or a text file."""
    source = registry._source if isinstance(registry, Restricted) else registry
    alone = getattr(source, "_is_pushed_alone", False) and not source._tables_from
    return _in_this_process(write) if alone else write()


def _in_this_process(read: Callable[[], T]) -> T:
    context = copy_context()
    context.run(_alone.set, True)
    return context.run(read)


def tables_safely(collectors: Iterable[TableCollector]) -> list[Table]:
    tables = []
    for collector in collectors:
        try:
            tables += collector._tables()
        except Exception as error:
            _report_failure(collector, error)
    return tables


def _report_failure(collector: object, error: Exception) -> None:
    kind = type(collector).__name__
    health.fail("collector", kind, f"Collector {kind} failed, so a scrape left it out: {error!r}")


def _is_instrument(collector: object) -> bool:
    return isinstance(collector, TableCollector) and hasattr(collector, "_shape")


def _gives_tables(kind: type) -> bool:
    """Whether a scrape may call ``_tables`` in place of ``collect``, which a subclass may override."""
    return getattr(kind, "collect", None) is TableCollector.collect


def _metrics(readings: list[Collected], without: Set[str] = frozenset()) -> Iterator[Metric]:
    from .custom import metric_of

    for reading in readings:
        if family_of(reading).name not in without:
            yield metric_of(reading) if isinstance(reading, Table) else reading


def _summary(shape: Shape) -> str:
    details = {"labels": list(shape.labelnames), "unit": shape.unit}
    details["states" if shape.type == "stateset" else "buckets"] = list(shape.layout)
    details["multiprocess_mode"] = shape.mode if shape.type == "gauge" else ""
    details["native"] = "on" if shape.native else ""
    shown = ", ".join(f"{name} {value!r}" for name, value in details.items() if value or name == "labels")
    return f"a {shape.type} with {shown}"


def _unlock() -> None:
    global _lock
    _lock = RLock()


hooks.on_fork(child=_unlock)
REGISTRY = CollectorRegistry(auto_describe=True)
