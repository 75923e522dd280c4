"""Read a trace from the store: whole, or as a summary for a list, which decodes few of its spans."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...context.scopes import ATTRIBUTION_FIELDS
from .. import times
from ..db import rows, schema
from ..db.conditions import Sql, joined
from . import ranking, scores, spend
from .costs import Bill
from .spend import Spend
from .tree import Attribution, Trace, attribution_of, rank_as_root

_HAS_ATTRIBUTION = " OR ".join(f"instr(attributes, '\"{field}\":')" for field in ATTRIBUTION_FIELDS)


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
    attribution: Attribution  # from all its spans and calls
    scores: dict[str, scores.Value]  # the latest of each name
    chosen: Spend | None  # with ``by_calls``, the part of the spend in the period and the filters

    def to_dict(self) -> dict[str, Any]:
        fields = self._asdict()
        del fields["spend"], fields["chosen"]
        timing = {"start": times.iso(self.start_ns), "duration_ms": (self.end_ns - self.start_ns) / 1e6}
        chosen = {"chosen": self.chosen.to_dict()} if self.chosen else {}
        return {**fields, **timing, **self.spend.to_dict(), **chosen}


def span_rows(db: sqlite3.Connection, trace_id: str, columns: str, condition: str = "1") -> Iterator[Any]:
    keyed, parameters = schema.starting_with(trace_id)
    trace = f"trace = (SELECT id FROM traces WHERE {keyed})"
    return db.execute(f"SELECT {columns} FROM spans WHERE {trace} AND ({condition})", parameters)


def whole(db: sqlite3.Connection, bill: Bill, trace_id: str, kind: type[Trace] = Trace) -> Trace:
    """The trace, as an instance of ``kind``. A span that was stored twice counts once."""
    records = map(rows.to_span, span_rows(db, trace_id, ", ".join(rows.SPAN_COLUMNS)))
    spans = list({span.span_id: span for span in records}.values())
    calls = [(event.span_id, amount) for event, amount, _ in map(bill.priced, bill.calls(_of(trace_id)))]
    return kind(spans, calls, bill.book.version, scores.of_trace(db, trace_id))


def summarise(db: sqlite3.Connection, bill: Bill, place: ranking.Place, chosen: Sql | None) -> TraceSummary:
    trace_id = place[1]
    columns = "span_id, parent_id, start_ns, end_ns, status = 'error', id"
    spans = {row[0]: row for row in span_rows(db, trace_id, columns)}
    _, parents, starts, ends, failures, numbers = zip(*spans.values())
    ranks = list(map(rank_as_root, parents, starts, ends))
    root = numbers[ranks.index(min(ranks))]
    [(name, text)] = db.execute("SELECT name, attributes FROM spans WHERE id = ?", (root,))
    attributes = json.loads(text)
    calls = list(map(bill.priced, bill.calls(_of(trace_id))))
    attribution = attribution_of([attributes, *(event.context for event, _, _ in calls)])
    if "tenant_id" not in attribution:
        inside = (json.loads(text) for (text,) in span_rows(db, trace_id, "attributes", _HAS_ATTRIBUTION))
        attribution = {
            field: sorted(values) for field, values in attribution_of(inside).items()
        } | attribution
    part = None
    if chosen:
        own = joined("AND", [_of(trace_id), Sql(f"+({chosen.text})", chosen.parameters)])
        part = spend.total(bill.priced(row)[1] for row in bill.calls(own))
    return TraceSummary(
        trace_id=trace_id,
        name=name,
        start_ns=min(starts),
        end_ns=max(ends),
        status="error" if any(failures) else "ok",
        span_count=len(spans),
        error_count=sum(failures),
        missing_parent=not spans.keys() >= set(parents) - {None},
        attributes=attributes,
        spend=spend.total(amount for _, amount, _ in calls),
        cursor=ranking.cursor_of(place),
        attribution=attribution,
        scores=scores.latest(scores.of_trace(db, trace_id)),
        chosen=part,
    )


def _of(trace_id: str) -> Sql:
    return Sql("trace_id = ?", (trace_id,))
