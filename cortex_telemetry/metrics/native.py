"""The exponential buckets of a native histogram.

At schema ``s``, bucket ``i`` holds the magnitudes above ``2 ** ((i - 1) / 2**s)``, up to ``2 ** (i / 2**s)``.
Lowering the schema by one joins neighbouring buckets exactly, so any two sets of buckets add up.
"""

from __future__ import annotations

import sys
from collections import Counter, _count_elements  # type: ignore[attr-defined]
from collections.abc import Callable, Mapping
from math import ceil, log2
from typing import Any, NamedTuple

# Each bound is 4.4% above the last.
FINEST_SCHEMA = 4
# The coarsest that Prometheus takes. There, all floats of both signs fit into MAX_BUCKETS.
COARSEST_SCHEMA = -4
# At the finest schema this spans a millisecond to a quarter of an hour.
MAX_BUCKETS = 320
_LARGEST = sys.float_info.max  # An infinity counts as this.


class NativeBuckets(NamedTuple):
    """Never changed once made. It adds, subtracts and compares as the counts beside it in a row do."""

    schema: int = FINEST_SCHEMA
    zeroes: int = 0
    # Counts by index, with no empty bucket.
    positive: Mapping[int, int] = {}
    negative: Mapping[int, int] = {}

    def observe(self, values: list[float]) -> NativeBuckets:
        try:
            positive = self._counted(self.positive, values)
        except (ValueError, OverflowError):  # A zero, a negative value or an infinity.
            positive = self._counted(self.positive, [min(value, _LARGEST) for value in values if value > 0])
            negative = self._counted(self.negative, [min(-value, _LARGEST) for value in values if value < 0])
            return NativeBuckets(self.schema, self.zeroes + values.count(0), positive, negative)._bounded()
        return NativeBuckets(self.schema, self.zeroes, positive, self.negative)._bounded()

    def _counted(self, counts: Mapping[int, int], magnitudes: list[float]) -> dict[int, int]:
        counts, per_doubling = {**counts}, 2.0**self.schema
        # This is Counter.update's loop in C. Copying a Counter would add a tenth to an observation.
        _count_elements(counts, [ceil(power * per_doubling) for power in map(log2, magnitudes)])
        return counts

    def _bounded(self) -> NativeBuckets:
        if len(self.positive) + len(self.negative) > MAX_BUCKETS:
            return self.at(self.schema - 1)._bounded()
        return self

    def at(self, schema: int) -> NativeBuckets:
        """The same observations at a schema that is no finer."""
        if schema == self.schema:
            return self
        sides: list[Counter[int]] = [Counter(), Counter()]
        for joined, side in zip(sides, (self.positive, self.negative)):
            for index, count in side.items():
                joined[-(-index >> self.schema - schema)] += count
        return NativeBuckets(schema, self.zeroes, *sides)

    def gapless(self) -> NativeBuckets:
        """Coarse enough to fit MAX_BUCKETS with the empty buckets between, which OTLP spells out."""
        if any(side and max(side) - min(side) >= MAX_BUCKETS for side in (self.positive, self.negative)):
            return self.at(self.schema - 1).gapless()
        return self

    def total(self) -> int:
        return self.zeroes + sum(self.positive.values()) + sum(self.negative.values())

    def _combined(self, other: NativeBuckets, sign: int) -> NativeBuckets:
        schema = min(self.schema, other.schema)
        first, second = self.at(schema), other.at(schema)
        sides = []
        for own, others in ((first.positive, second.positive), (first.negative, second.negative)):
            counts = {**own, **{index: own.get(index, 0) + sign * count for index, count in others.items()}}
            sides.append(
                counts if sign > 0 else {index: count for index, count in counts.items() if count > 0}
            )
        return NativeBuckets(schema, max(self.zeroes + sign * other.zeroes, 0), *sides)._bounded()

    def __add__(self, other: Any) -> NativeBuckets:
        return self._combined(other, 1) if other else self  # sum() starts from 0.

    def __radd__(self, other: Any) -> NativeBuckets:
        return self.__add__(other)

    def __sub__(self, other: NativeBuckets) -> NativeBuckets:
        """No count falls below zero. If one would, ``total`` is more than the difference of the totals."""
        return self._combined(other, -1)

    def __le__(self, other: Any) -> bool:
        return bool(self.total() <= other.total())


def with_native_buckets(combine: Callable[[list[Any]], Any], bounds: int) -> Callable[[list[Any]], Any]:
    """Extend a histogram's fold to rows that have native buckets before their sum."""

    def combine_both(cells: list[Any]) -> Any:
        row = cells[0]
        if len(row) == bounds + 2:  # The series began before the setting changed.
            return combine(cells)
        cells[0] = row[:-2] + row[-1:]
        fixed = combine(cells)  # This leaves only the observations in cells.
        return (*fixed[:-1], row[-2].observe(cells), fixed[-1])

    return combine_both
