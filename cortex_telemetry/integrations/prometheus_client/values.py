"""prometheus_client's small types and constants, for the custom collectors that build samples from them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import total_ordering
from typing import Any, NamedTuple, Protocol

from ...metrics.formats.escaping import bound_text

INF, MINUS_INF, NaN = math.inf, -math.inf, math.nan


def floatToGoString(d: Any) -> str:
    return bound_text(float(d))


class Collector(Protocol):
    def collect(self) -> Iterable[Any]: ...


@total_ordering
class Timestamp:
    """Seconds and nanoseconds. Before 1970 both are negative."""

    def __init__(self, sec: float, nsec: float) -> None:
        if not 0 <= nsec < 1e9:
            raise ValueError(f"The nanoseconds of a Timestamp must be from 0 to 999,999,999, not {nsec}.")
        self.sec, self.nsec = int(sec), int(-nsec if sec < 0 else nsec)

    def __float__(self) -> float:
        return self.sec + self.nsec / 1e9

    def __str__(self) -> str:
        return f"{'-' * (float(self) < 0)}{abs(self.sec)}.{abs(self.nsec):09}"

    def __repr__(self) -> str:
        return f"Timestamp({self.sec}, {self.nsec})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Timestamp) and vars(self) == vars(other)

    def __lt__(self, other: Timestamp) -> bool:
        return (self.sec, self.nsec) < (other.sec, other.nsec)


class BucketSpan(NamedTuple):
    offset: int
    length: int


class NativeHistogram(NamedTuple):
    count_value: float
    sum_value: float
    schema: int
    zero_threshold: float
    zero_count: float
    pos_spans: Sequence[BucketSpan] | None = None
    neg_spans: Sequence[BucketSpan] | None = None
    pos_deltas: Sequence[int] | None = None
    neg_deltas: Sequence[int] | None = None
    nh_exemplars: Sequence[Any] | None = None
