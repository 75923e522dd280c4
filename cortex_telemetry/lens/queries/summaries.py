"""Summarise a trace for a list, without decoding its spans."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import times
from . import merging, ranking, spend
from .spend import Spend
from .tree import rank_as_root

if TYPE_CHECKING:
    from ...usage.prices.table import PriceTable

_COLUMNS = ("span_id", "parent_id", "start_ns", "end_ns", "status = 'error'", "id")


class TraceSummary(NamedTuple):
    trace_id: str
    name: str  # of the root, or of the first span if the root is missing
    start_ns: int
    end_ns: int
    status: str  # error if any span failed, else ok
    span_count: int
    error_count: int
    missing_parent: bool
    attributes: dict[str, Any]  # of the span that gives the name
    spend: Spend
    cursor: str  # pass it as ``after`` to get the traces that follow

    def to_dict(self) -> dict[str, Any]:
        fields = self._asdict()
        del fields["spend"]
        timing = {"start": times.iso(self.start_ns), "duration_ms": (self.end_ns - self.start_ns) / 1e6}
        return {**fields, **timing, **self.spend.to_dict()}


def summarise(stores: merging.Stores, prices: PriceTable, place: ranking.Place) -> TraceSummary:
    trace_id = place[1]
    spans = {
        row[0]: (*row, store) for store in stores for row in merging.span_rows(store, trace_id, _COLUMNS)
    }
    _, parents, starts, ends, failures, numbers, holders = zip(*spans.values())
    ranks = list(map(rank_as_root, parents, starts, ends))
    root = ranks.index(min(ranks))
    [(name, attributes)] = holders[root].execute(
        "SELECT name, attributes FROM spans WHERE id = ?", (numbers[root],)
    )
    return TraceSummary(
        trace_id=trace_id,
        name=name,
        start_ns=min(starts),
        end_ns=max(ends),
        status="error" if any(failures) else "ok",
        span_count=len(spans),
        error_count=sum(failures),
        missing_parent=not spans.keys() >= set(parents) - {None},
        attributes=json.loads(attributes),
        spend=spend.total(spend.of_event(call, prices) for call in merging.calls_of(stores, trace_id)),
        cursor=ranking.cursor_of(place),
    )
