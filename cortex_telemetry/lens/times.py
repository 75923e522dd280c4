"""Read dates and durations as people type them, and write times. Stored times are nanoseconds since 1970."""

from __future__ import annotations

import math
import re
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from typing import Union

from .errors import QueryError

When = Union[str, date, datetime, timedelta, None]

SECOND_NS = 10**9
DAY_NS = 86_400 * SECOND_NS
EARLIEST_NS, LATEST_NS = -(2**63) + 1, 2**63 - 1

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_UNIT_SECONDS = {
    name: seconds
    for names, seconds in {
        "us µs": 1e-6,
        "ms": 1e-3,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86_400,
        "w wk week weeks": 7 * 86_400,
        "mo month months": 30 * 86_400,
        "y yr year years": 365 * 86_400,
    }.items()
    for name in names.split()
}
_MONTHS = "january february march april may june july august september october november december"
_MAX_LENGTH = 100
_AMOUNT = r"(\d+(?:\.\d+)?|\.\d+) ?([a-zµ]+) ?"
_CLOCK = (
    r"(?:^|(?<=\d)t|,? (?:at )?)(?P<hour>\d\d?)(?=:| ?[ap]m)(?::(?P<minute>\d\d))?"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)? ?(?P<half>[ap]m)? ?"
    r"(?P<zone>z|utc|gmt|(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?$"
)
_EXAMPLES = "2026-03-01, 2026-03-01 14:30, 1 March 2026, 2026-03, yesterday, 24h or 7d"


def to_ns(moment: datetime) -> int:
    return ((moment if moment.tzinfo else moment.astimezone()) - _EPOCH) // _MICROSECOND * 1000


def from_ns(nanoseconds: int, tz: tzinfo | None = timezone.utc) -> datetime:
    return (_EPOCH + nanoseconds // 1000 * _MICROSECOND).astimezone(tz)


def iso(nanoseconds: int) -> str:
    return from_ns(nanoseconds).isoformat(timespec="microseconds")


def zone(name: str) -> tzinfo | None:
    """The time zone of that name. As in ``datetime``, None is the machine's own."""
    if name.lower() in ("utc", "local"):
        return timezone.utc if name.lower() == "utc" else None
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise QueryError(
            f"Unknown time zone {name!r}. Use UTC, local, or a name like Europe/Paris. "
            "Where the system has no list of zones, names need the tzdata package."
        ) from None


def duration_ns(length: str | float | timedelta) -> int:
    """A length such as ``250ms`` or ``1h30m``. A bare number is seconds."""
    if isinstance(length, timedelta):
        length = length.total_seconds()
    try:
        seconds = float(length)
    except ValueError:
        seconds = _seconds_in(str(length).strip().lower())
    if not 0 <= seconds < math.inf:
        raise QueryError(f"Cannot read the duration {length!r}. Write it like 250ms, 2s or 1h30m.")
    return round(min(seconds * SECOND_NS, LATEST_NS - 1024))


def window(since: When, until: When, tz: str = "UTC") -> tuple[int, int]:
    """From the start of ``since`` up to, but without, the end of ``until``.

    A day, a month or a year lasts, so ``until="2026-03-31"`` includes that day. A time does not.
    """
    where = zone(tz)
    start = EARLIEST_NS if since is None else _period(since, where)[0]
    end = LATEST_NS if until is None else _period(until, where)[1]
    if start > end or (start == end and since != until and EARLIEST_NS < start < LATEST_NS):
        raise QueryError(f"The period is empty: since ({since}) is not before until ({until}). Swap them.")
    return start, end


def _period(when: When, tz: tzinfo | None) -> tuple[int, int]:
    now = datetime.now(timezone.utc).astimezone(tz)
    try:
        if isinstance(when, timedelta):
            start = end = now.astimezone(timezone.utc) - when
        elif isinstance(when, datetime):
            start = end = when
        elif isinstance(when, date):
            start, end = _days(when.year, when.month, when.day)
        elif re.fullmatch(r"[\d. ]+M( ago)?", str(when)):
            raise QueryError(f"{when!r} is ambiguous. Write min for minutes, or mo for months.")
        else:
            start, end = _parse(" ".join(str(when).lower().split()), now)
        return _stored(start, tz), _stored(end, tz)
    except QueryError:
        raise
    except (ValueError, OverflowError, OSError) as error:
        raise QueryError(f"Cannot read the date {when!r}: {error}. Write it like {_EXAMPLES}.") from None


def _stored(moment: datetime, tz: tzinfo | None) -> int:
    return max(EARLIEST_NS, min(to_ns(moment if moment.tzinfo else moment.replace(tzinfo=tz)), LATEST_NS))


def _seconds_in(text: str) -> float:
    """NaN unless ``text`` is amounts with units."""
    if len(text) > _MAX_LENGTH or not re.fullmatch(f"(?:{_AMOUNT})+", text):
        return math.nan
    return sum(
        float(amount) * _UNIT_SECONDS.get(unit, math.nan) for amount, unit in re.findall(_AMOUNT, text)
    )


def _parse(text: str, now: datetime) -> tuple[datetime, datetime]:
    if len(text) > _MAX_LENGTH:
        raise ValueError("it is too long")
    ago = 0 if text == "now" else _seconds_in(re.sub(r"^(last|past) | ago$", "", text))
    if not math.isnan(ago):
        moment = now.astimezone(timezone.utc) - timedelta(seconds=ago)
        return moment, moment
    if re.fullmatch(r"\d{10}(\.\d+)?", text):
        moment = _EPOCH + timedelta(seconds=float(text))
        return moment, moment
    clock = re.search(_CLOCK, text)
    if clock is None:
        return _calendar(text, now)
    start, end = _calendar(text[: clock.start()] or "today", now)
    if end - start > timedelta(days=1):
        raise ValueError("a time needs a day")
    moment = _at(start, clock)
    return moment, moment


def _at(day: datetime, clock: re.Match[str]) -> datetime:
    hour, minute, second, hours, minutes = (
        int(clock[part] or 0) for part in ("hour", "minute", "second", "hours", "minutes")
    )
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError("am and pm take an hour from 1 to 12")
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    offset = timedelta(hours=hours, minutes=minutes) * (-1 if clock["sign"] == "-" else 1)
    return day.replace(
        hour=hour,
        minute=minute,
        second=second,
        microsecond=int(f"{clock['fraction'] or '':0<6.6}"),
        tzinfo=timezone(offset) if clock["zone"] else None,
    )


def _calendar(text: str, now: datetime) -> tuple[datetime, datetime]:
    """The start and the end of the day, week, month or year that ``text`` names."""
    if text in ("today", "yesterday", "tomorrow"):
        day = now.date() + timedelta(days={"yesterday": -1, "tomorrow": 1}.get(text, 0))
        return _days(day.year, day.month, day.day)
    if text in ("this week", "last week"):
        monday = datetime.combine(now, time()) - timedelta(days=now.weekday(), weeks=text == "last week")
        return monday, monday + timedelta(weeks=1)
    if text in ("this month", "last month"):
        day = now.date() - timedelta(days=now.day if text == "last month" else 0)
        return _days(day.year, day.month)
    if text in ("this year", "last year"):
        return _days(now.year - (text == "last year"))
    if re.fullmatch(r"\d{8}", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    parts = re.split(r"[-/., ]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b( of)?", "", text))
    numbers = [part for part in parts if part.isdecimal()]
    named = [_month(part) for part in parts if not part.isdecimal()]
    years = [int(part) for part in numbers if len(part) == 4]
    small = [int(part) for part in numbers if len(part) <= 2]
    if len(years) != 1 or len(years + small) != len(numbers) or len(named) > 1 or len(parts) > 3:
        raise ValueError("it needs one year of four digits, with at most a month and a day")
    if len(small) == 2 and len(parts[0]) != 4:
        first, second = small
        if first != second and max(small) <= 12:
            raise QueryError(
                f"The date {text!r} is ambiguous. Write {years[0]}-{first:02}-{second:02} if the month "
                f"comes first, or {years[0]}-{second:02}-{first:02} if the day does."
            )
        small.sort()
    return _days(years[0], *named, *small)


def _month(word: str) -> int:
    for number, name in enumerate(_MONTHS.split(), 1):
        if len(word) >= 3 and name.startswith(word):
            return number
    raise ValueError("it is no date that we know")


def _days(year: int, month: int | None = None, day: int | None = None) -> tuple[datetime, datetime]:
    if month is None:
        return datetime(year, 1, 1), datetime(year + 1, 1, 1)
    if day is None:
        return datetime(year, month, 1), datetime(year + month // 12, month % 12 + 1, 1)
    return datetime(year, month, day), datetime(year, month, day) + timedelta(days=1)
