"""Arrange one trace's spans as a tree, with self time and spend. No step recurses: a trace may be deep."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from ...context.scopes import ATTRIBUTION_FIELDS
from ...records import Score, SpanRecord, thawed
from ..db.rows import REMOTE_PARENT, as_text
from . import scores, spend
from .spend import NOTHING, Spend

# By field, such as tenant_id, its distinct values. A batch may serve several tenants.
Attribution = dict[str, list[str]]
_MOST_VALUES = 20


class TraceSpan(NamedTuple):
    record: SpanRecord
    depth: int
    self_ns: int  # the time in which none of its children ran
    gap: str | None  # why its parent is not above it: missing, remote or cycle
    spend: Spend  # its own calls in the ledger
    total: Spend  # those and its descendants'

    @property
    def retries(self) -> int:
        """How many retries it made. Each attempt at a generation after the first is one too."""
        record = self.record
        stated = record.attributes.get("retries")
        if type(stated) is int:
            return stated
        is_later_attempt = record.name == "generation_attempt" and record.attributes.get("attempt", 1) != 1
        return sum(event.name in ("retry", "assertion_retry") for event in record.events) + is_later_attempt

    @property
    def outcome(self) -> str | None:
        """``rejected`` or ``cancelled``, for a step that neither failed nor succeeded."""
        attributes = self.record.attributes
        if attributes.get("approved") is False or attributes.get("status") == "rejected":
            return "rejected"
        return "cancelled" if attributes.get("cancelled") is True else None

    def to_dict(self, origin_ns: int) -> dict[str, Any]:
        record = self.record
        return {
            "span_id": record.span_id,
            "parent_id": record.parent_id,
            "name": record.name,
            "status": record.status,
            "attributes": record.attributes,
            "status_message": record.status_message,
            "kind": record.kind,
            "events": [event._asdict() for event in record.events],
            "links": [link._asdict() for link in record.links],
            "start_ns": record.start_ns,
            "end_ns": record.end_ns,
            "offset_ms": (record.start_ns - origin_ns) / 1e6,
            "duration_ms": (record.end_ns - record.start_ns) / 1e6,
            "self_ms": self.self_ns / 1e6,
            "depth": self.depth,
            "gap": self.gap,
            "retries": self.retries,
            **self.spend.to_dict(),
            "total": self.total.to_dict(),
            "dropped_attributes": record.dropped_attributes,
            "dropped_events": record.dropped_events,
            "dropped_links": record.dropped_links,
        }


class Trace:
    """One trace. ``spans`` is in waterfall order: each span, then its descendants by start."""

    def __init__(
        self,
        records: Sequence[SpanRecord],
        calls: Iterable[tuple[str | None, Spend]],
        prices: str,
        judged: list[Score],
    ) -> None:
        own: dict[str | None, Spend] = {}
        stored = {record.span_id for record in records}
        for span_id, amount in calls:
            place = span_id if span_id in stored else None
            own[place] = own.get(place, NOTHING).plus(amount)
        self.spend = spend.total(own.values())
        # The part of the spend whose spans are not in the store.
        self.unplaced = own.get(None, NOTHING)
        self.spans = _arrange(records, own)
        self.trace_id = records[0].trace_id
        self.name = min(records, key=_rank).name
        self.start_ns = min(record.start_ns for record in records)
        self.end_ns = max(record.end_ns for record in records)
        self.error_count = sum(record.status == "error" for record in records)
        self.status = "error" if self.error_count else "ok"
        self.prices = prices
        self.scores = judged
        self.attribution = attribution_of(span.record.attributes for span in self.spans)
        # By kind, the records that any process failed to store at about that time.
        self.dropped: dict[str, int] = {}

    def subtree(self, span_id: str) -> list[TraceSpan]:
        """A span and its descendants."""
        place = next(place for place, span in enumerate(self.spans) if span.record.span_id == span_id)
        top = self.spans[place]
        return [top, *takewhile(lambda span: span.depth > top.depth, self.spans[place + 1 :])]

    def to_dict(self) -> dict[str, Any]:
        extras = {
            "scores": list(map(scores.to_dict, self.scores)),
            "unplaced": self.unplaced.calls and self.unplaced.to_dict(),
            "dropped": self.dropped,
        }
        return {
            "trace_id": self.trace_id,
            "spans": [span.to_dict(self.start_ns) for span in self.spans],
            **{name: extra for name, extra in extras.items() if extra},
        }

    def __repr__(self) -> str:
        return f"<Trace {self.trace_id} {self.name!r}, {len(self.spans)} spans>"


def attribution_of(sources: Iterable[Mapping[str, Any]], found: Attribution | None = None) -> Attribution:
    """Add the attribution among spans' attributes, or calls' contexts, to ``found``."""
    found = {} if found is None else found
    for source in sources:
        for field in ATTRIBUTION_FIELDS:
            if (given := source.get(field)) is not None:
                values = found.setdefault(field, [])
                if given not in values and len(values) < _MOST_VALUES:
                    text = as_text(thawed(given)) or ""
                    values += [] if text in values else [text]
    return found


def rank_as_root(parent_id: str | None, start_ns: int, end_ns: int) -> tuple[bool, int, int]:
    """The span that ranks lowest names the trace."""
    return parent_id is not None, start_ns, -end_ns


def _rank(record: SpanRecord) -> tuple[bool, int, int]:
    return rank_as_root(record.parent_id, record.start_ns, record.end_ns)


def _arrange(records: Sequence[SpanRecord], own: Mapping[str | None, Spend]) -> list[TraceSpan]:
    by_id = {record.span_id: record for record in sorted(records, key=_rank)}
    gaps = _find_tops(by_id)
    children: dict[str | None, list[SpanRecord]] = defaultdict(list)
    for span_id, record in by_id.items():
        children[None if span_id in gaps else record.parent_id].append(record)

    ordered = []
    pending = [(record, 0) for record in reversed(children[None])]
    while pending:
        record, depth = pending.pop()
        ordered.append((record, depth))
        pending += [(child, depth + 1) for child in reversed(children.get(record.span_id, ()))]

    totals = dict(own)
    spans = []
    for record, depth in reversed(ordered):  # Children first, so that each total is complete when read.
        span_id = record.span_id
        total = totals.get(span_id, NOTHING)
        if depth and total.calls:
            totals[record.parent_id] = totals.get(record.parent_id, NOTHING).plus(total)
        self_ns = _self_time(record, children.get(span_id, ()))
        spans.append(TraceSpan(record, depth, self_ns, gaps.get(span_id), own.get(span_id, NOTHING), total))
    return spans[::-1]


def _find_tops(by_id: Mapping[str, SpanRecord]) -> dict[str, str | None]:
    """The spans that stand at the top, each with the reason unless it is a true root."""
    tops: dict[str, str | None] = {}
    # By span, the span from which the first climb through it began.
    climbed: dict[str, str] = {}
    for origin in by_id:
        span_id = origin
        while span_id not in climbed:
            climbed[span_id] = origin
            record = by_id[span_id]
            if record.parent_id is None:
                tops[span_id] = None
            elif record.parent_id not in by_id:
                tops[span_id] = "remote" if record.flags & REMOTE_PARENT else "missing"
            else:
                span_id = record.parent_id
                if climbed.get(span_id) == origin:
                    tops[span_id] = "cycle"
    return tops


def _self_time(record: SpanRecord, children: Sequence[SpanRecord]) -> int:
    """Children come in order of start. They may overlap one another, and outlive their parent."""
    remaining = record.end_ns - record.start_ns
    covered_to = record.start_ns
    for child in children:
        start, end = max(child.start_ns, covered_to), min(child.end_ns, record.end_ns)
        if end > start:
            remaining -= end - start
            covered_to = end
    return remaining
