"""Read optimizer runs back from their spans. Any span may bear these names, so no attribute is trusted."""

from __future__ import annotations

import json
from itertools import chain
from typing import Any

from ..db.rows import as_text
from ..errors import TraceNotFound
from ..queries.tree import Trace, TraceSpan
from ..store import Lens
from ..times import window
from ..views.shapes import drop_notice, milliseconds

MOST_RUNS = 200

_RUNS = """
    SELECT start_ns, trace_id, span_id, end_ns, status, attributes FROM spans
    WHERE name = 'optimizer_run' AND start_ns >= ? AND start_ns < ? AND {}
    ORDER BY 1 DESC, 2 DESC, 3 DESC LIMIT ?
"""


def runs(lens: Lens, since: str | None, until: str | None) -> dict[str, Any]:
    parameters = *window(since, until), MOST_RUNS + 1
    with lens.parts() as parts:
        found = (part.db.execute(_RUNS.format(part.own("spans").text), parameters) for part in parts)
        rows = sorted(chain.from_iterable(found), reverse=True)
    listed = [
        _heading(trace_id, span_id, start_ns, end_ns, status, json.loads(attributes))
        for start_ns, trace_id, span_id, end_ns, status, attributes in rows[:MOST_RUNS]
    ]
    return {"runs": listed, "is_cut": len(rows) > MOST_RUNS}


def run(trace: Trace, span_id: str | None) -> dict[str, Any]:
    """One run. Each round's best and each candidate's scores are in the order of ``objectives``."""
    top, inside = _spans_of_run(trace, span_id)
    record = top.record
    heading = _heading(
        trace.trace_id, record.span_id, record.start_ns, record.end_ns, record.status, record.attributes
    )
    rounds = [span.record for span in inside if span.record.name == "optimizer_round"]
    candidates = [span.record for span in inside if span.record.name == "optimizer_candidate"]
    candidates.sort(key=lambda each: each.start_ns)  # Rounds may overlap.
    numbers = {
        each.span_id: _number(each.attributes.get("round")) or place for place, each in enumerate(rounds, 1)
    }
    scores = [_of_type(dict, each.attributes.get("scores")) for each in candidates]
    bests = [_of_type(dict, each.attributes.get("best")) for each in rounds]
    objectives = list(dict.fromkeys(name for each in scores + bests for name in each))
    minimized = _of_type(list, record.attributes.get("minimize"))
    front = set(map(as_text, _of_type(list, record.attributes.get("pareto_front"))))
    ids = [as_text(each.attributes.get("candidate", each.span_id)) for each in candidates]
    # A candidate that was scored again is judged by its latest scores.
    latest = dict(zip(ids, candidates))
    tries: dict[bool, list[dict[str, Any]]] = {True: [], False: []}
    for each, candidate, own in zip(candidates, ids, scores):
        tries[each is latest[candidate]].append(
            {
                "id": candidate,
                "span_id": each.span_id,
                "round": numbers.get(each.parent_id or ""),
                "scores": [_number(own.get(name)) for name in objectives],
                "on_front": candidate in front,
                "selected": candidate == heading["selected"],
            }
        )
    return {
        **heading,
        "status_message": record.status_message,
        "artifact": as_text(record.attributes.get("artifact")),
        "usage": top.total.to_dict(),
        "dropped": drop_notice(trace.dropped),
        "objectives": [{"name": name, "minimize": name in minimized} for name in objectives],
        "rounds": [
            {
                "round": numbers[each.span_id],
                "front_size": _number(each.attributes.get("pareto_front_size")),
                "best": [_number(best.get(name)) for name in objectives],
            }
            for each, best in zip(rounds, bests)
        ],
        "candidates": tries[True],
        "superseded": tries[False],
    }


def _spans_of_run(trace: Trace, span_id: str | None) -> tuple[TraceSpan, list[TraceSpan]]:
    """The run's span and its descendants, but for those of a run inside it."""
    found = [span.record.span_id for span in trace.spans if span.record.name == "optimizer_run"]
    if not found or span_id not in (None, *found):
        raise TraceNotFound(f"The trace {trace.trace_id} holds no such optimizer run.")
    top, *descendants = trace.subtree(span_id or found[0])
    inside = []
    inner_run = None
    for span in descendants:
        if inner_run is None or span.depth <= inner_run.depth:
            inner_run = span if span.record.name == "optimizer_run" else None
            inside.append(span)
    return top, inside


def _heading(
    trace_id: str, span_id: str, start_ns: int, end_ns: int, status: str, attributes: dict[str, Any]
) -> dict[str, Any]:
    return {
        "trace_id": trace_id,
        "span_id": span_id,
        "start_ms": milliseconds(start_ns),
        "duration_ms": milliseconds(end_ns - start_ns),
        "status": status,
        "optimizer": as_text(attributes.get("optimizer", "optimizer_run")),
        "selected": as_text(attributes.get("selected")),
        "round_count": _number(attributes.get("rounds")),
    }


def _of_type(kind: type, value: Any) -> Any:
    return value if type(value) is kind else kind()


def _number(value: Any) -> float | None:
    return value if type(value) in (int, float) else None
