"""Read the scores of traces back."""

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Iterable
from statistics import fmean
from typing import Any, Union

from ...records import Score
from .. import times

Value = Union[float, bool, str]


def of_trace(db: sqlite3.Connection, trace_id: str) -> list[Score]:
    """Oldest first. A bool is stored with both a value and a label."""
    found = db.execute(
        "SELECT score_id, name, value, label, time_ns, span_id, comment FROM scores WHERE trace_id = ? "
        "ORDER BY time_ns, id",
        (trace_id,),
    )
    return [
        Score(
            score_id,
            name,
            value if label is None else label if value is None else bool(value),
            at,
            trace_id,
            *rest,
        )
        for score_id, name, value, label, at, *rest in found
    ]


def latest(scores: Iterable[Score]) -> dict[str, Value]:
    """By name, the value that filters and groups see."""
    return {score.name: score.value for score in scores}


def typical(of_traces: Iterable[dict[str, Value]]) -> dict[str, Value]:
    """By name, the mean of numbers and bools, or else the commonest label."""
    given: dict[str, list[Any]] = {}
    for scores in of_traces:
        for name, value in scores.items():
            given.setdefault(name, []).append(value)
    return {
        name: Counter(values).most_common(1)[0][0] if str in map(type, values) else fmean(values)
        for name, values in given.items()
    }


def shown(value: Value) -> str:
    return (
        value if isinstance(value, str) else str(value).lower() if isinstance(value, bool) else f"{value:.4g}"
    )


def to_dict(score: Score) -> dict[str, Any]:
    fields = {name: getattr(score, name) for name in ("name", "value", "comment", "span_id")}
    return {**fields, "time": times.iso(score.time_ns)}
