"""One process's tables, as the lines of JSON in its file.

The first line is a header and the last is ``"end"``, so a file that was cut short is never taken for
a whole one. Each line between holds a chunk of one table.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import le, lt
from typing import Any, NamedTuple, Union

from ...text import encodable
from ..model import CUMULATIVE, GAUGE_MODES, Shape, Table
from ..names import checked_exemplar, checked_names
from ..native import COARSEST_SCHEMA, FINEST_SCHEMA, NativeBuckets
from ..pacing import chunks

_FORMAT = "cortex-telemetry snapshot 1"
_END = b'"end"\n'
_RESERVED = {"histogram": ("le",), "summary": ("quantile",)}
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
# Which registry: 0 is REGISTRY, another number the order of serving, and a name the module that filled it.
Slot = Union[int, str]


class DamagedSnapshot(ValueError):
    """The bytes are not what a member writes."""


class Entry(NamedTuple):
    slot: Slot
    # The counts of removed series. They add to a series only while some process still has that series.
    retired: bool
    table: Table


class Snapshot(NamedTuple):
    entries: list[Entry]
    # The value of its gauges' pid label.
    pid: str = ""
    ports: Sequence[int] = ()
    # In the archive of dead members: the files that it already includes.
    absorbed: Sequence[str] = ()


class Encoder:
    """Encodes one member's snapshots in turn, reusing each line that did not change."""

    def __init__(self) -> None:
        self._lines: dict[Any, tuple[list[Any], bytes]] = {}

    def encode(self, snapshot: Snapshot) -> list[bytes]:
        lines = {}
        for number, (slot, retired, table) in enumerate(snapshot.entries):
            shape = table.shape
            *declared, native = shape.identity()
            head = [slot, retired, shape.documentation, shape.max_series, *declared]
            for chunk in chunks(len(table.keys), len(shape.layout) + 1):
                keys = table.keys[chunk]
                exemplars = list(map(table.exemplars.get, keys)) if table.exemplars else None
                content = [
                    *head,
                    keys,
                    table.rows[chunk],
                    table.times and table.times[chunk],
                    exemplars,
                    native,
                ]
                line = self._lines.get((number, chunk.start))
                if line is None or line[0] != content:
                    line = content, _line(content)
                lines[number, chunk.start] = line
        self._lines = lines
        header = _line([_FORMAT, snapshot.pid, snapshot.ports, snapshot.absorbed])
        return [header, *[encoded for _, encoded in lines.values()], _END]


def _line(content: list[Any]) -> bytes:
    return f"{_to_json(content)}\n".encode()


def decode(data: bytes) -> Snapshot:
    """Raises DamagedSnapshot for anything that a merge or a scrape could trip over."""
    try:
        _require(data.endswith(b"\n" + _END), "it is empty or cut short")
        header, *lines, _ = data.splitlines()
        version, pid, ports, absorbed = json.loads(header)
        _require(version == _FORMAT, "another version wrote it")
        _require(_is_text([pid, *absorbed]) and _are(ports, int), "its header is wrong")
        # A line is at most one chunk, so here each counts as a whole one.
        entries = [_entry(*json.loads(line)) for chunk in chunks(len(lines), 2**20) for line in lines[chunk]]
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise DamagedSnapshot(str(error)[:200]) from None
    return Snapshot(entries, pid, ports, absorbed)


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _are(values: Iterable[Any], *types: type) -> bool:
    return set(map(type, values)).issubset(types)


def _is_text(values: Iterable[Any]) -> bool:
    joined = "\n".join(values)
    return encodable(joined) == joined


def _entry(slot: Slot, retired: bool, text: str, limit: float, *rest: Any) -> Entry:
    name, kind, labelnames, unit, layout, mode, keys, rows, times, exemplars, *flags = rest
    _require(_are([slot], int, str) and limit >= 1 and mode in GAUGE_MODES, "a family's settings are wrong")
    _require(name and _is_text([name, text, unit]), "a family's name is wrong")
    _require(not unit or (name.endswith(f"_{unit}") and kind in (*CUMULATIVE, "gauge")), "a unit is wrong")
    labelnames = checked_names(labelnames, name, (name,) if kind == "stateset" else _RESERVED.get(kind, ()))
    shape = Shape(name, text, kind, labelnames, unit, tuple(layout), mode, limit, flags == [True])
    table = Table(shape, list(map(tuple, keys)), rows)
    _require(set(map(len, table.keys)) == {len(labelnames)}, "label values are missing")
    _require(_is_text(chain.from_iterable(table.keys)), "a label value is not text")
    _require(type(rows) is list and len(rows) == len(keys), "values are missing")
    natives = [row.pop(-2) for row in rows] if shape.native else []
    _require(_rows_fit(shape, rows) and (kind == "histogram" or not natives), "a value is wrong")
    for row, buckets in zip(rows, natives):
        row.insert(-1, _native_buckets(row[-2], *buckets))
    if kind in ("histogram", "summary"):
        table.rows = list(map(tuple, rows))
    if times is not None:
        _require(
            len(times) == len(keys) and _are(times, float) and math.isfinite(sum(times)), "a time is wrong"
        )
        table.times = times
    for key, slots in zip(table.keys, exemplars or ()):
        if slots:
            table.exemplars[key] = {
                int(place): _exemplar(shape, int(place), *raw) for place, raw in slots.items()
            }
    return Entry(slot, bool(retired), table)


def _rows_fit(shape: Shape, rows: list[Any]) -> bool:
    layout = shape.layout
    if shape.type == "stateset":
        distinct = _is_text(layout) and len(set(layout)) == len(layout)
        checked_names([shape.name], shape.name)
        return distinct and _are(rows, int) and min(rows) >= 0 and max(rows) < len(layout)
    if bool(layout) != (shape.type == "histogram"):
        return False
    if shape.type == "info":
        for facts in rows:
            checked_names(facts, shape.name, shape.labelnames)
        return all(_is_text(facts.values()) for facts in rows)
    if shape.type in ("counter", "gauge"):
        return _are(rows, float) and (shape.type == "gauge" or (min(rows) >= 0 and sum(rows) >= 0))
    *counts, sums = zip(*rows)
    return (
        shape.type in CUMULATIVE
        and _are(layout, float)
        and all(map(lt, layout, [*layout[1:], math.inf]))
        and set(map(len, rows)) == {len(layout) + 2}
        and _are(sums, float)
        and _are(chain.from_iterable(counts), int)
        and min(counts[0]) >= 0
        and max(counts[-1]) < 2**63
        and all(map(le, chain.from_iterable(counts), chain.from_iterable(counts[1:])))
    )


def _native_buckets(count: int, schema: int, zeroes: int, *sides: dict[str, int]) -> NativeBuckets:
    positive, negative = (dict(zip(map(int, side), side.values())) for side in sides)
    buckets = NativeBuckets(schema, zeroes, positive, negative)
    counts = [*positive.values(), *negative.values()]
    _require(
        _are([schema, zeroes, *counts], int)
        and COARSEST_SCHEMA <= schema <= FINEST_SCHEMA
        and min([zeroes + 1, *counts]) > 0
        and buckets.total() == count
        and max(map(abs, [0, *positive, *negative])) <= 1074 * 2.0**schema,  # the smallest float's exponent
        "a native bucket is wrong",
    )
    return buckets


def _exemplar(shape: Shape, place: int, source: Any, value: float, at: float) -> tuple[Any, float, float]:
    bounds = shape.layout if shape.type == "histogram" else ()
    inside = (place == 0 or bounds[place - 1] < value) and value <= (*bounds, math.inf)[place]
    _require(place >= 0 and inside and _are([value, at], float) and 0 <= at < 1e12, "an exemplar is wrong")
    if type(source) is not int or not 0 <= source < 2**128:
        source = checked_exemplar(source, shape.name)
    return source, value, at
