"""Merge prometheus_client's own instruments across our processes, where the two libraries run side by side.

Their private values are read directly. ``collect()`` takes locks, and a snapshot is also published from a
signal handler, which may have interrupted the thread that holds one.
"""

from __future__ import annotations

import sys
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

from .. import health
from ..text import encodable
from .model import CUMULATIVE, Shape, Table
from .names import checked_names, key_of

_shapes: WeakKeyDictionary[Any, Shape] = WeakKeyDictionary()


def instruments(collectors: list[Any]) -> list[Any]:
    """The peer's instruments that can be merged, among ``collectors`` and in the registries there."""
    held = [each for collector in collectors for each in getattr(collector, "_collector_to_names", {}).copy()]
    return list({each: None for each in (*collectors, *held) if _can_merge(each)})


def _can_merge(collector: Any) -> bool:
    sampler = getattr(type(collector), "_child_samples", None)
    if getattr(sampler, "__module__", None) != "prometheus_client.metrics":
        return False
    if collector._type != "gauge":
        return collector._type in CUMULATIVE
    # The peer keeps no time of the last set(), and set_function() replaces a series' sampler.
    has_function = any("_child_samples" in vars(series) for series in _series(collector).values())
    return not (has_function or "mostrecent" in collector._multiprocess_mode)


def replaced_names(collectors: list[Any], with_defaults: bool) -> set[str]:
    """The peer's families that the group's tables replace. Its process and Python families are like ours."""
    names = {name for instrument in instruments(collectors) for name in _shape(instrument).names}
    peer: Any = sys.modules["prometheus_client"]
    if with_defaults:
        for default in (peer.PROCESS_COLLECTOR, peer.PLATFORM_COLLECTOR, peer.GC_COLLECTOR):
            names.update(peer.REGISTRY._collector_to_names.get(default, ()))
    return names


def tables(collectors: list[Any]) -> list[Table]:
    """An instrument that cannot be read costs only itself, and not the whole snapshot."""
    found: list[Table] = []
    for instrument in instruments(collectors):
        health.guarded("collector", "prometheus_client", lambda each: found.append(_table(each)), instrument)
    return found


def _table(instrument: Any) -> Table:
    shape, series = _shape(instrument), _series(instrument)
    table = Table(shape, list(map(key_of, series)), [])
    for each in series.values():
        *counts, last = [cell.get() if cell._multiprocess else cell._value for cell in _cells(each)]
        table.rows.append((*accumulate(map(int, counts)), float(last)) if counts else float(last))
    if shape.type in CUMULATIVE and getattr(sys.modules["prometheus_client.metrics"], "_use_created", True):
        table.times = [float(each._created) for each in series.values()]
    # The peer lets a counter become NaN, for which the other processes would refuse the whole snapshot.
    return (
        table.select([i for i, row in enumerate(table.rows) if row >= 0])
        if shape.type == "counter"
        else table
    )


def start_from_zero(collectors: list[Any]) -> None:
    """In a forked member, whose parent reports the counts so far."""
    for instrument in instruments(collectors):
        for series in _series(instrument).values() if instrument._type in CUMULATIVE else ():
            for cell in _cells(series):
                cell._value = 0.0


def _series(instrument: Any) -> dict[Any, Any]:
    return instrument._metrics.copy() if instrument._labelnames else {(): instrument}


def _cells(series: Any) -> list[Any]:
    """The objects that hold a series' values: each bucket or the count, and then the sum."""
    if series._type in ("counter", "gauge"):
        return [series._value]
    return [*(series._buckets if series._type == "histogram" else [series._count]), series._sum]


def _shape(instrument: Any) -> Shape:
    if instrument not in _shapes:
        name, text = instrument._name, encodable(instrument._documentation)
        labels = checked_names(instrument._labelnames, name)
        bounds = tuple(getattr(instrument, "_upper_bounds", ())[:-1])
        mode = getattr(instrument, "_multiprocess_mode", "sum")
        _shapes[instrument] = Shape(name, text, instrument._type, labels, instrument._unit, bounds, mode)
    return _shapes[instrument]
