"""Write a family as Prometheus's ``io.prometheus.client.MetricFamily``, with its length before it.

Only this format carries native buckets. The names and values are those of the text formats.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import repeat
from math import inf
from operator import add, sub
from typing import Any

from ...protobuf import FIXED64, SIZED, VARINT, double, sized, tag, varint, zigzag
from ...text import encodable
from ..custom import exemplar_labels
from ..model import Table, sample_names
from ..native import NativeBuckets
from ..pacing import chunks
from ..tabulating import number_tables
from .family_text import FamilyText

# By type: its number in MetricType, and its field in Metric.
_TYPES = {"counter": (0, 3), "gauge": (1, 2), "summary": (2, 4), "histogram": (4, 7)}
# By type, the field that says when the series began.
_CREATED = {"counter": 3, "summary": 4, "histogram": 15}
# The tag of each field number, by wire type.
_INTEGER, _DOUBLE, _NESTED = (
    [tag(number, kind) for number in range(16)] for kind in (VARINT, FIXED64, SIZED)
)
# Prometheus 2 takes an empty histogram for a native one only if this is above zero.
_ZERO_THRESHOLD = _DOUBLE[6] + double(sys.float_info.min)


def write_protobuf(collected: Any, family_text: FamilyText) -> list[bytes]:
    messages: dict[str, list[bytes]] = {}  # by name, since a custom family can give several tables of one
    for table in number_tables(collected):
        shape = table.shape
        name = family_text.name(sample_names(shape)[0] if shape.type == "counter" else shape.name)
        header = _text(1, name) + _text(2, shape.documentation) + _INTEGER[3] + varint(_TYPES[shape.type][0])
        if table.keys:  # Prometheus refuses a family with no series.
            messages.setdefault(name, [header]).extend(_series(table, family_text))
    return [sized(b"".join(parts)) for parts in messages.values()]


def _series(table: Table, family_text: FamilyText) -> Iterable[bytes]:
    shape = table.shape
    names = family_text.label_names(shape.labelnames)
    known = shape.cache.get((_labels, names), {})
    labels = shape.cache[_labels, names] = {}
    field = _NESTED[_TYPES[shape.type][1]]
    for chunk in chunks(len(table.keys), len(shape.layout) + 1):
        for key, row, began in zip(
            table.keys[chunk], table.rows[chunk], table.times[chunk] if table.times else repeat(0.0)
        ):
            labels[key] = known.get(key) or _labels(names, key)
            value = _value(table, key, row, family_text)
            if began and shape.type in _CREATED:
                value += _time(_CREATED[shape.type], began)
            metric = labels[key] + field + sized(value)
            if key in table.timestamps:
                metric += _INTEGER[6] + varint(int(table.timestamps[key] * 1000))
            yield _NESTED[4] + sized(metric)


def _value(table: Table, key: tuple[str, ...], row: Any, family_text: FamilyText) -> bytes:
    shape, exemplars = table.shape, table.exemplars.get(key, {})
    if shape.type == "gauge":
        return _DOUBLE[1] + double(row)
    if shape.type == "counter":
        return _DOUBLE[1] + double(row) + (_exemplar(2, exemplars[0], family_text) if 0 in exemplars else b"")
    if shape.type == "summary":
        count, total, *quantiles = row
        parts = [
            _DOUBLE[1] + double(rank) + _DOUBLE[2] + double(at) for rank, at in zip(shape.layout, quantiles)
        ]
    else:
        count, total = row[len(shape.layout)], row[-1]
        parts = list(map(add, _bucket_starts(shape.layout), map(varint, row)))
        for place, exemplar in exemplars.items():
            if place < len(parts):
                parts[place] += _exemplar(3, exemplar, family_text)
    value = (
        _INTEGER[1] + varint(count) + _DOUBLE[2] + double(total) + _NESTED[3].join([b"", *map(sized, parts)])
    )
    return value + _native(row[-2]) if shape.native else value


@lru_cache(maxsize=256)
def _bucket_starts(bounds: tuple[float, ...]) -> list[bytes]:
    """Each Bucket message, up to its count."""
    return [_DOUBLE[2] + double(bound) + _INTEGER[1] for bound in (*bounds, inf)]


def _native(buckets: NativeBuckets) -> bytes:
    scale = _INTEGER[5] + zigzag(buckets.schema) + _ZERO_THRESHOLD + _INTEGER[7] + varint(buckets.zeroes)
    return scale + _spans(9, buckets.negative) + _spans(12, buckets.positive)


def _spans(field: int, buckets: Mapping[int, int]) -> bytes:
    """The runs of neighbouring buckets, and in the next field each count's step from the one before."""
    if not buckets:
        return b""
    indices = sorted(buckets)
    spans: list[list[int]] = []  # each the gap before it, and its length
    for index, previous in zip(indices, [-1, *indices]):
        if not spans or index > previous + 1:
            spans.append([index - previous - 1, 0])
        spans[-1][1] += 1
    counts = [buckets[index] for index in indices]
    runs = [
        _NESTED[field] + sized(_INTEGER[1] + zigzag(gap) + _INTEGER[2] + varint(size)) for gap, size in spans
    ]
    return b"".join(runs) + _NESTED[field + 1] + sized(b"".join(map(zigzag, map(sub, counts, [0, *counts]))))


def _exemplar(field: int, exemplar: tuple[Any, float, float], family_text: FamilyText) -> bytes:
    source, value, at = exemplar
    labels = exemplar_labels(source)
    pairs = _labels(family_text.label_names(tuple(labels)), map(str, labels.values()))
    return _NESTED[field] + sized(pairs + _DOUBLE[2] + double(value) + (_time(3, at) if at else b""))


def _labels(names: tuple[str, ...], values: Iterable[str]) -> bytes:
    return b"".join(
        [_NESTED[1] + sized(_text(1, name) + _text(2, value)) for name, value in sorted(zip(names, values))]
    )


def _text(field: int, text: str) -> bytes:
    return _NESTED[field] + sized(encodable(text).encode())


def _time(field: int, seconds: float) -> bytes:
    return _NESTED[field] + sized(
        _INTEGER[1] + varint(int(seconds)) + _INTEGER[2] + varint(int(seconds % 1 * 1e9))
    )
