"""Traces and sessions in the form that the browser draws.

JavaScript's numbers hold 53 bits. So times are milliseconds, those inside a trace count from its start,
and attribute values and money travel as text.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from ...records import Score, SpanRecord
from ..db.rows import as_text
from ..queries import chat, scores
from ..queries.sessions import Session, SessionSummary
from ..queries.spend import Spend, describe_drops
from ..queries.summaries import TraceSummary
from ..queries.tree import Trace, TraceSpan
from .waterfall import subject_of

_GAPS = {"missing": "missing parent", "cycle": "parent in a cycle"}
_LONGEST_ON_ONE_LINE = 60
_LONGEST_SUBJECT = 80


def milliseconds(nanoseconds: float) -> float:
    return nanoseconds / 1e6


def drop_notice(dropped: dict[str, int]) -> str | None:
    return describe_drops(dropped) if dropped else None


def trace_row(summary: TraceSummary) -> dict[str, Any]:
    return {
        **_heading(summary),
        "spans": summary.span_count,
        "errors": summary.error_count,
        "has_gap": summary.missing_parent,
        "scores": _score_values(summary.scores),
        "chosen": summary.chosen and summary.chosen.to_dict(),
    }


def session_row(summary: SessionSummary) -> dict[str, Any]:
    return {
        "session_id": summary.session_id,
        "turns": summary.turns,
        "errors": summary.error_count,
        "last_ms": milliseconds(summary.last_ns),
        "attribution": summary.attribution,
        "scores": _score_values(summary.scores),
        "usage": summary.spend.to_dict(),
    }


def session(whole: Session) -> dict[str, Any]:
    turns = [
        {
            "trace_id": record.trace_id,
            "span_id": record.span_id,
            "turn_id": as_text(record.attributes.get("turn_id")),
            "start_ms": milliseconds(record.start_ns),
            "duration_ms": milliseconds(record.end_ns - record.start_ns),
            "errors": errors,
            "usage": amount.to_dict(),
            "scores": list(map(_score, judged)),
            "messages": [message.to_dict() for message in messages],
        }
        for record, errors, amount, judged, messages in whole.turns
    ]
    return {**session_row(whole.summary), "shown": turns, "notes": whole.notes()}


def waterfall(trace: Trace) -> dict[str, Any]:
    return {**trace_facts(trace), "spans": list(waterfall_rows(trace))}


def trace_facts(trace: Trace) -> dict[str, Any]:
    sessions = (as_text(span.record.attributes.get("session_id")) for span in trace.spans)
    return {
        **_heading(trace),
        "session_id": next(filter(None, sessions), None),
        "scores": list(map(_score, trace.scores)),
        "unplaced": _usage(trace.unplaced),
        "dropped": drop_notice(trace.dropped),
        "prices": trace.prices,
    }


def waterfall_rows(trace: Trace) -> Iterator[dict[str, Any]]:
    """Top to bottom. An absent parent has a row of its own, which neighbours that lack it share."""
    gaps = {}
    tops = (span for span in trace.spans if span.depth == 0)
    for (why, _), siblings in groupby(tops, lambda span: (span.gap, span.record.parent_id)):
        if why in _GAPS:
            records = [span.record for span in siblings]
            gaps[records[0].span_id] = _gap_row(_GAPS[why], records, trace.start_ns)
    indent = 0
    for span in trace.spans:
        if span.depth == 0:
            indent = int(span.gap in _GAPS)
            if span.record.span_id in gaps:
                yield gaps[span.record.span_id]
        yield _span_row(span, trace.start_ns, indent)


def _heading(trace: Trace | TraceSummary) -> dict[str, Any]:
    return {
        "trace_id": trace.trace_id,
        "name": trace.name,
        "start_ms": milliseconds(trace.start_ns),
        "duration_ms": milliseconds(trace.end_ns - trace.start_ns),
        "usage": trace.spend.to_dict(),
        "attribution": trace.attribution,
    }


def _span_row(span: TraceSpan, origin_ns: int, indent: int) -> dict[str, Any]:
    record = span.record
    attributes, extras = record.attributes, {}
    if not chat.MESSAGE_KEYS.isdisjoint(attributes) and (messages := chat.of_span(attributes)):
        attributes = {key: value for key, value in attributes.items() if key not in chat.MESSAGE_KEYS}
        extras["messages"] = [message.to_dict() for message in messages]
    return {
        **extras,
        "outcome": span.outcome,
        "span_id": record.span_id,
        "parent_id": record.parent_id,
        "remote_parent": span.gap == "remote",
        "name": record.name,
        "subject": subject_of(record)[:_LONGEST_SUBJECT],
        "depth": span.depth + indent,
        "kind": record.kind,
        "status": record.status,
        "status_message": record.status_message,
        "offset_ms": milliseconds(record.start_ns - origin_ns),
        "duration_ms": milliseconds(record.end_ns - record.start_ns),
        "self_ms": milliseconds(span.self_ns),
        "retries": span.retries,
        "own_calls": span.spend.calls,
        "total": _usage(span.total),
        "attributes": _pairs(attributes),
        "events": [
            {
                "name": event.name,
                "offset_ms": milliseconds(event.time_ns - origin_ns),
                "attributes": _pairs(event.attributes),
            }
            for event in record.events
        ],
        "links": [
            {"trace_id": link.trace_id, "span_id": link.span_id, "attributes": _pairs(link.attributes)}
            for link in record.links
        ],
        "dropped": [record.dropped_attributes, record.dropped_events, record.dropped_links],
    }


def _gap_row(name: str, children: Sequence[SpanRecord], origin_ns: int) -> dict[str, Any]:
    first = children[0]
    return {
        "gap": True,
        "span_id": first.parent_id,
        "name": name,
        "subject": first.parent_id,
        "depth": 0,
        "offset_ms": milliseconds(first.start_ns - origin_ns),
        "duration_ms": milliseconds(max(child.end_ns for child in children) - first.start_ns),
        **{empty: [] for empty in ("attributes", "events", "links", "dropped")},
    }


def _score(score: Score) -> dict[str, Any]:
    return {**scores.to_dict(score), "value": scores.shown(score.value)}


def _score_values(values: Mapping[str, scores.Value]) -> list[dict[str, str]]:
    return [{"name": name, "value": scores.shown(value)} for name, value in values.items()]


def _usage(spend: Spend) -> dict[str, Any] | None:
    return spend.to_dict() if spend.calls else None


def _pairs(attributes: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(key, _shown(value)) for key, value in attributes.items()]


def _shown(value: Any) -> str:
    if isinstance(value, (str, int, float)) and not isinstance(value, bool):
        return str(value)
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_ON_ONE_LINE else json.dumps(value, ensure_ascii=False, indent=2)
