"""The overview's figures over time. SQLite does the adding up, so memory does not grow with the store."""

from __future__ import annotations

import time
from collections import Counter
from datetime import datetime, timezone
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

from ..db.filters import Sql
from ..queries import merging
from ..queries.spend import NOTHING
from ..times import DAY_NS, SECOND_NS, to_ns, window
from .shapes import milliseconds

if TYPE_CHECKING:
    from ..store import Lens

_MINUTE = 60 * SECOND_NS
_HOUR = 60 * _MINUTE
_STEPS = [
    *(_MINUTE * minutes for minutes in (1, 2, 5, 15, 30)),
    *(_HOUR * hours for hours in (1, 3, 6, 12)),
    *(DAY_NS * days for days in (1, 2, 7, 30, 365, 3650)),
]
_MOST_BUCKETS = 72
_FEWEST_BUCKETS = 15
_PERCENTILES = (50, 95, 99)

# Durations are grouped by the three digits that the page shows, which bounds the rows.
_ACTIVITY = """
    SELECT start_ns / ?, printf('%.2e', end_ns - start_ns), count(*), sum(error_count > 0), sum(span_count)
    FROM {} WHERE start_ns >= ? AND start_ns < ? GROUP BY 1, 2
"""
_TOOLS = """
    SELECT attribute(attributes, 'tool_name'), count(*), sum(status = 'error'), total(end_ns - start_ns)
    FROM spans WHERE {} AND {} GROUP BY 1
"""
_EDGES = """
    SELECT (SELECT min(start_ns) FROM traces), (SELECT max(start_ns) FROM traces),
        (SELECT min(time_ns) FROM usage), (SELECT max(time_ns) FROM usage)
"""


class Timeline(NamedTuple):
    """Equal stretches of time, which start on round UTC times."""

    start_ns: int
    step_ns: int
    buckets: int

    def bucket_of(self, time_ns: int) -> int:
        """What was stored since the timeline was laid out goes in the nearest bucket."""
        return max(0, min((time_ns - self.start_ns) // self.step_ns, self.buckets - 1))

    def to_dict(self, figures: list[dict[str, Any]]) -> dict[str, Any]:
        buckets = [
            {"start_ms": (self.start_ns + index * self.step_ns) // 10**6, **each}
            for index, each in enumerate(figures)
        ]
        return {"step_ms": self.step_ns // 10**6, "buckets": buckets}


class _Activity:
    def __init__(self) -> None:
        self.durations: Counter[float] = Counter()
        self.failed = self.spans = 0

    def add(self, duration_ns: float, traces: int, failed: int, spans: int) -> None:
        self.durations[duration_ns] += traces
        self.failed += failed
        self.spans += spans

    def to_dict(self) -> dict[str, Any]:
        traces = sum(self.durations.values())
        figures: dict[str, Any] = {"traces": traces, "failed": self.failed, "spans": self.spans}
        seen = 0
        for duration_ns, count in sorted(self.durations.items()):
            seen += count
            for percentile in _PERCENTILES:
                if seen * 100 >= percentile * traces:
                    figures.setdefault(f"p{percentile}_ms", milliseconds(duration_ns))
        return figures


def extent(lens: Lens) -> tuple[int, int] | None:
    """The first and the last moment at which a trace began or a call was made. None for an empty store."""
    with merging.reading(lens.paths) as stores:
        known = [edge for edges in merging.in_each(stores, _EDGES) for edge in edges if edge is not None]
    return (min(known), max(known)) if known else None


def timeline(lens: Lens, since: str | None, until: str | None) -> Timeline:
    """Buckets for the period. An open end stops where the store does, but ``since`` alone runs until now."""
    now = time.time_ns()
    first, last = extent(lens) or (now, now)
    start, end = window(since, until)
    if until:
        last = end - 1
    elif since:
        last = max(last, now, start)
    first = start if since else min(first, last - _FEWEST_BUCKETS * _MINUTE)
    step = next(step for step in _STEPS if (last - first) // step < _MOST_BUCKETS)
    return Timeline(first - first % step, step, last // step - first // step + 1)


def spend(lens: Lens, since: str | None, until: str | None, where: dict[str, str]) -> dict[str, Any]:
    line = timeline(lens, since, until)
    unit = "minute" if line.step_ns < _HOUR else "hour" if line.step_ns < DAY_NS else "day"
    report = lens.cost(by=[unit], since=since, until=until, where=where)
    buckets = [NOTHING] * line.buckets
    for (label,), part in report.rows:
        index = line.bucket_of(to_ns(datetime.fromisoformat(str(label)).replace(tzinfo=timezone.utc)))
        buckets[index] = buckets[index].plus(part)
    return {"total": report.total.to_dict(), **line.to_dict([each.to_dict() for each in buckets])}


def activity(lens: Lens, since: str | None, until: str | None) -> dict[str, Any]:
    line = timeline(lens, since, until)
    total, buckets = _Activity(), [_Activity() for _ in range(line.buckets)]
    parameters = (line.step_ns, *window(since, until))
    with merging.reading(lens.paths) as stores:
        for store, table in merging.whole_traces(stores):
            for steps, duration, *counts in store.execute(_ACTIVITY.format(table), parameters):
                for each in total, buckets[line.bucket_of(steps * line.step_ns)]:
                    each.add(float(duration), *counts)
    return {"total": total.to_dict(), **line.to_dict([each.to_dict() for each in buckets])}


def tools(lens: Lens, since: str | None, until: str | None, most: int) -> dict[str, Any]:
    chosen = Sql("name = 'tool_execution' AND start_ns >= ? AND start_ns < ?", window(since, until))
    sums: dict[str | None, list[float]] = {}
    with merging.reading(lens.paths) as stores:
        once = merging.without_repeats(stores, "spans", "start_ns, span_id, trace_id", chosen)
        for store in stores:
            for name, *figures in store.execute(_TOOLS.format(chosen.text, once.text), chosen.parameters):
                sums[name] = list(map(add, sums.get(name, (0, 0, 0)), figures))
    busiest = sorted(sums.items(), key=lambda pair: (-pair[1][0], pair[0] or ""))[:most]
    return {
        "tools": [
            {"name": name, "calls": calls, "errors": errors, "mean_ms": milliseconds(time_ns / calls)}
            for name, (calls, errors, time_ns) in busiest
        ]
    }
