"""The overview's figures over time. SQLite does the adding up, so memory does not grow with the store."""

from __future__ import annotations

import time
from collections import Counter
from datetime import datetime, timezone
from itertools import chain, count
from typing import Any, NamedTuple

from ..db.conditions import Where
from ..queries.candidates import Period
from ..queries.spend import NOTHING
from ..store import Lens
from ..times import DAY_NS, SECOND_NS, from_ns, to_ns, window
from ..views.shapes import milliseconds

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
    FROM traces WHERE start_ns >= ? AND start_ns < ? AND {} GROUP BY 1, 2
"""
_TRACE_EDGES = "SELECT (SELECT min(start_ns) FROM traces), (SELECT max(start_ns) FROM traces)"


class Timeline(NamedTuple):
    """Equal stretches of time, which start on round UTC times."""

    start_ns: int
    step_ns: int
    buckets: int
    period: Period  # the first and the last bucket may reach beyond it

    def bucket_of(self, time_ns: int) -> int:
        """A record stored since the timeline was laid out goes in the nearest bucket."""
        return max(0, min((time_ns - self.start_ns) // self.step_ns, self.buckets - 1))

    def to_dict(self, figures: list[dict[str, Any]]) -> dict[str, Any]:
        buckets = [
            {"start_ms": start // 10**6, **shared_part(self.period, (start, start + self.step_ns)), **each}
            for start, each in zip(count(self.start_ns, self.step_ns), figures)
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
        for duration_ns, alike in sorted(self.durations.items()):
            seen += alike
            for percentile in _PERCENTILES:
                if seen * 100 >= percentile * traces:
                    figures.setdefault(f"p{percentile}_ms", milliseconds(duration_ns))
        return figures


def shared_part(*periods: Period) -> dict[str, str]:
    """The time that the periods share, as the ``since`` and ``until`` of an address."""
    edges = {"since": max(start for start, _ in periods), "until": min(end for _, end in periods)}
    return {
        name: from_ns(edge).replace(tzinfo=None).isoformat(" ", "auto" if edge % _MINUTE else "minutes")
        for name, edge in edges.items()
    }


def extent(lens: Lens) -> Period | None:
    """The first and the last moment at which a trace began or a call was made. None for an empty store."""
    known = list(lens.extent() or ())
    if not lens.is_shared:
        with lens.stores() as stores:
            known += [edge for edges in stores.execute(_TRACE_EDGES) for edge in edges if edge is not None]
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
    return Timeline(first - first % step, step, last // step - first // step + 1, (start, end))


def spend(lens: Lens, since: str | None, until: str | None, where: Where) -> dict[str, Any]:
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
    with lens.parts() as parts:
        found = (part.db.execute(_ACTIVITY.format(part.own("traces").text), parameters) for part in parts)
        for steps, duration, *counts in chain.from_iterable(found):
            for each in total, buckets[line.bucket_of(steps * line.step_ns)]:
                each.add(float(duration), *counts)
    return {"total": total.to_dict(), **line.to_dict([each.to_dict() for each in buckets])}
