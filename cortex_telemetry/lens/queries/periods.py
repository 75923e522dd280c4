"""Group calls by minute, hour, day, week or month, in any time zone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, timezone, tzinfo

from .. import times

# A week is named for its Monday.
TIME_FORMATS = {
    "minute": "%Y-%m-%dT%H:%M",
    "hour": "%Y-%m-%dT%H:00",
    "day": "%Y-%m-%d",
    "week": "%Y-%m-%d",
    "month": "%Y-%m",
}
_SLOT_SECONDS = {"minute": 60, "hour": 3600}
_DAY = 86_400
# Every zone changes its clocks at the start of one of these.
_QUARTER_HOUR = 900


def slot_seconds(fields: Sequence[str]) -> int:
    """The longest stretch of time within which all of these fields stay the same."""
    return min((_SLOT_SECONDS.get(field, _DAY) for field in fields), default=_DAY)


def label(field: str, wall_seconds: int) -> str:
    moment = times.from_ns(wall_seconds * times.SECOND_NS)
    return (moment - timedelta(days=moment.weekday() if field == "week" else 0)).strftime(TIME_FORMATS[field])


def period_of(field: str, name: str) -> tuple[str, str]:
    """The ``since`` and ``until`` that select the period of this label."""
    if field in ("day", "month"):
        return name, name
    length = timedelta(days=6) if field == "week" else timedelta(seconds=_SLOT_SECONDS[field])
    return name, (datetime.fromisoformat(name) + length).strftime(TIME_FORMATS[field])


def wall_clock(tz: tzinfo | None, first_ns: int, last_ns: int) -> str:
    """SQL for the time on a clock in that zone at a call, as seconds since that clock showed 1970."""

    def offset(second: int) -> int:
        return (times.from_ns(second * times.SECOND_NS, tz).utcoffset() or timedelta()) // timedelta(
            seconds=1
        )

    def changes() -> Iterator[str]:
        for day in range(first_ns // times.DAY_NS * _DAY, last + 1, _DAY):
            before = offset(day)
            if before != offset(day + _DAY):
                change = next(at for at in range(day, day + _DAY + 1, _QUARTER_HOUR) if offset(at) != before)
                yield f"WHEN time_ns < {change * times.SECOND_NS} THEN {before}"

    if tz is timezone.utc or first_ns > last_ns:
        return f"(time_ns / {times.SECOND_NS})"
    last = last_ns // times.SECOND_NS
    cases, final = " ".join(changes()), offset((last // _DAY + 1) * _DAY)
    return f"(time_ns / {times.SECOND_NS} + {f'CASE {cases} ELSE {final} END' if cases else final})"
