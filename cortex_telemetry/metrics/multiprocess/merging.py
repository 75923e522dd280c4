"""Merge the tables of several processes. Nothing here touches a file."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any

from ... import health
from ..model import CUMULATIVE, OVERFLOW, Shape, Table
from ..pacing import chunks
from .snapshots import Entry, Slot, Snapshot

Key = tuple[str, ...]


def merge(own: Snapshot, live: list[Snapshot], dead: list[Snapshot], slot: Slot) -> list[Table]:
    """One registry as a scrape shows it. ``own`` is one of ``live``, and settles which families there are."""
    shapes: dict[Any, Shape] = {}
    taken: set[str] = set()
    # By a family's identity: its tables, each with the pid of its process.
    shown: dict[Any, list[tuple[str, Table]]] = {}
    retired: dict[Any, list[Table]] = {}
    # Past the application's own declaration, the newest wins.
    for snapshot, alive in [*zip([own, *live[::-1]], repeat(True)), *zip(dead, repeat(False))]:
        for entry in snapshot.entries:
            shape = entry.table.shape
            if entry.slot != slot or entry.retired or shape.identity() in shapes:
                continue
            # Numbered slots are matched by order alone, so names must match too.
            if (slot and type(slot) is int and snapshot is not own) or not (alive or _outlives(shape)):
                continue
            if taken.isdisjoint(shape.names):
                taken.update(shape.names)
                shapes[shape.identity()] = shape
            elif alive and entry.table.keys:
                detail = f"Processes declare {shape.name!r} in different ways. Give it one type and labels."
                health.drop("metric", "conflict", detail=detail)
    for snapshot, pid in [*[(each, None) for each in dead], *zip(live, _distinct_pids(live))]:
        for number, is_retired, table in snapshot.entries:
            if number == slot and is_retired:
                retired.setdefault(table.shape.identity(), []).append(table)
            elif number == slot and (pid is not None or _outlives(table.shape)):
                shown.setdefault(table.shape.identity(), []).append((pid or "", table))
    return [_merged(shape, shown.get(key, []), retired.get(key, [])) for key, shape in shapes.items()]


def archive(dead: list[Snapshot], live: list[Snapshot]) -> list[Entry]:
    """The entries of one snapshot that merges to what all of ``dead`` would."""
    families: dict[Any, list[Table]] = {}
    for snapshot in dead:
        for slot, retired, table in snapshot.entries:
            if _outlives(table.shape):
                families.setdefault((slot, retired, table.shape.identity()), []).append(table)
    entries = []
    for (slot, retired, identity), tables in families.items():
        shape = tables[-1].shape
        tables = _within_limit(shape, tables, lambda: keys_of(live, slot, identity))  # noqa: B023
        kept = (
            add_exactly(shape, tables)
            if shape.type in CUMULATIVE
            else [_merged(shape, [("", each) for each in tables], [])]
        )
        entries += [Entry(slot, retired, table) for table in kept]
    return entries


def keys_of(snapshots: Iterable[Snapshot], slot: Slot, identity: Any) -> set[Key]:
    """The series of one family that these snapshots show."""
    return {
        key
        for snapshot in snapshots
        for entry in snapshot.entries
        if (entry.slot, entry.retired, entry.table.shape.identity()) == (slot, False, identity)
        for key in entry.table.keys
    }


def add_exactly(shape: Shape, tables: list[Table]) -> list[Table]:
    """The sum of ``tables``, and what its floats rounded away.

    Without that rest, archiving could lower a total in its last digit, which Prometheus takes for a restart.
    """
    total = _merged(shape, [("", table) for table in tables], [])
    rest = Table(shape, [], [])
    is_counter = shape.type == "counter"
    for index, (key, rows) in enumerate(_by_key(tables, _rows).items()):
        terms = rows if is_counter else [row[-1] for row in rows]
        rounded = _sum(terms)
        if _sum([*terms, -rounded]) < 0:  # Round down, so that a counter's rest is not negative.
            rounded = math.nextafter(rounded, -math.inf)
        remainder = _sum([*terms, -rounded])
        if 0 < remainder < math.inf:
            total.rows[index] = rounded if is_counter else (*total.rows[index][:-1], rounded)
            rest.keys.append(key)
            rest.rows.append(remainder if is_counter else (*shape.empty_row()[:-1], remainder))
    return [total, rest]


def _outlives(shape: Shape) -> bool:
    """Whether a dead process's values still count."""
    return shape.mode in ("sum", "min", "max", "mostrecent")


def _distinct_pids(live: list[Snapshot]) -> list[str]:
    """Processes in different containers can have the same pid."""
    pids: list[str] = []
    for snapshot in live:
        pid, copies = snapshot.pid, 1
        while pid in pids:
            copies += 1
            pid = f"{snapshot.pid}-{copies}"
        pids.append(pid)
    return pids


def _rows(table: Table) -> list[Any]:
    return table.rows


def _by_key(tables: Iterable[Table], column: Callable[[Table], Sequence[Any]]) -> dict[Key, list[Any]]:
    grouped: dict[Key, list[Any]] = {}
    for table in tables:
        values = column(table)
        for chunk in chunks(len(values)):
            for key, value in zip(table.keys[chunk], values[chunk]):
                if key in grouped:
                    grouped[key].append(value)
                else:
                    grouped[key] = [value]
    return grouped


def _sum(numbers: Sequence[float]) -> float:
    """A sum that does not depend on the order of the processes."""
    try:
        return math.fsum(numbers)
    except (ValueError, OverflowError):  # Infinities, which plain addition handles.
        return sum(numbers)


def _sum_rows(rows: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    if len(rows) == 1:
        return rows[0]
    *counts, sums = zip(*rows)
    return (*map(sum, counts), _sum(sums))


def _merged(shape: Shape, sources: list[tuple[str, Table]], retired: list[Table]) -> Table:
    mode = "sum" if shape.type in CUMULATIVE else shape.mode.removeprefix("live")
    if mode == "all" or shape.type == "stateset":
        return _by_process(shape, sources)
    tables = [table for _, table in sources]
    if mode == "mostrecent" or shape.type == "info":
        return _most_recent(shape, tables)
    grouped = _by_key(tables, _rows)
    for key, rows in _by_key(retired, _rows).items():
        grouped.get(key, []).extend(rows)
    combine: Any = (
        _sum_rows if shape.type in ("histogram", "summary") else {"min": min, "max": max}.get(mode, _sum)
    )
    merged = Table(shape, list(grouped), [])
    groups = list(grouped.values())
    for chunk in chunks(len(groups), len(shape.layout) + 1):
        merged.rows += map(combine, groups[chunk])
    for table in tables:
        for key, slots in table.exemplars.items():
            kept = merged.exemplars.setdefault(key, {})
            kept.update({place: new for place, new in slots.items() if kept.get(place, new)[2] <= new[2]})
    began = _by_key(tables, lambda table: table.times or ())
    if began and len(began) == len(grouped) and shape.type in CUMULATIVE:
        merged.times = [min(began[key]) for key in grouped]
    return merged


def _most_recent(shape: Shape, tables: list[Table]) -> Table:
    timed = _by_key(tables, lambda table: list(zip(table.times or [0.0] * len(table.rows), table.rows)))
    latest = [max(pairs, key=lambda pair: pair[0]) for pairs in timed.values()]
    merged = Table(shape, list(timed), [row for _, row in latest])
    merged.times = [at for at, _ in latest]
    return merged


def _by_process(shape: Shape, sources: list[tuple[str, Table]]) -> Table:
    """A series for each process. With only a program's main process to show, there is no pid label."""
    labelled = any(pid and table.keys for pid, table in sources)
    rows = {
        (*key, pid) if labelled else key: row
        for pid, table in sources
        for key, row in zip(table.keys, table.rows)
    }
    if labelled:
        if "pid" not in shape.cache:
            label = "pid"
            while label in (*shape.labelnames, shape.name):
                label += "_"
            labelnames = (*shape.labelnames, label)
            shape.cache["pid"] = Shape(
                shape.name, shape.documentation, shape.type, labelnames, shape.unit, shape.layout
            )
        shape = shape.cache["pid"]
    return Table(shape, list(rows), list(rows.values()))


def _within_limit(shape: Shape, tables: list[Table], live_keys: Callable[[], set[Key]]) -> list[Table]:
    """Keep ``max_series`` series of the dead, and those that a live process has, which must not fall."""
    keys = list({key: None for table in tables for key in table.keys})
    overflow = (OVERFLOW,) * len(shape.labelnames)
    if len(keys) - (overflow in keys) <= shape.max_series:
        return tables
    excess = set(keys[int(shape.max_series) :]) - live_keys() - {overflow}
    if excess:
        health.drop("series", "limit", len(excess), f"Metric {shape.name!r} is full. Raise max_series.")
    limited = []
    for table in tables:
        limited.append(table.select([index for index, key in enumerate(table.keys) if key not in excess]))
        if shape.type in CUMULATIVE:
            moved = table.select([index for index, key in enumerate(table.keys) if key in excess])
            moved.keys = [overflow] * len(moved.keys)
            limited.append(moved)
    return limited
