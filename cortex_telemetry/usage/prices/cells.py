"""Read the numbers and dates of a price file as people and spreadsheets write them.

A value that could mean two things is read the way the rest of its file shows, or else refused.
Each function raises ValueError with the cause and the fix; the caller adds the row.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import datetime, time
from decimal import Decimal

from ...records import MAX_COUNT, in_utc, parse_time
from .rates import DAYS, EXACT, UNKNOWN

_MAX_PRICE = 10**6
_MAX_PLACES = 40
_DOLLARS = re.compile(r"^(?:us\$|\$us|\$|usd)|(?:us\$|\$us|\$|usd)$")
_SPACING = re.compile(r"[\s'’_]")
_PLAIN = re.compile(r"\+?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:e[+-]?[0-9]{1,3})?")
_GROUPED = re.compile(r"([1-9][0-9]{0,2}(?:([.,])[0-9]{2,3})*([.,])[0-9]{3})(?:(?!\3)[.,]([0-9]+))?")
_TWO_WAYS = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")  # 1,250 and 1.250
_MULTIPLES = {"k": 3, "m": 6}

_MONTHS = "january february march april may june july august september october november december".split()
_CLOCK = re.compile(r"[ t,]{1,3}([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))? ?([ap]m)?(?: ?utc)?$")
_NUMERIC_DATE = re.compile(r"([0-9]{1,2})([/.-]) ?([0-9]{1,2})\2 ?([0-9]{4}|[0-9]{2})\b")


def _bare(text: str) -> str:
    return _DOLLARS.sub("", _SPACING.sub("", text.lower()))


def decimal_mark(prices: Iterable[str], default: str | None) -> str | None:
    """The mark that the unambiguous prices agree on. ``default`` if there are none, None if they differ."""
    marks: set[str] = set()
    for text in map(_bare, prices):
        if _PLAIN.fullmatch(text) and not _TWO_WAYS.fullmatch(text):
            marks.update(mark for mark in ".," if mark in text)
    if not marks:
        return default
    return marks.pop() if len(marks) == 1 else None


def price(value: object, mark: str | None) -> Decimal:
    if isinstance(value, str):
        text = _bare(value)
        if text in ("free", "-"):  # the accounting format shows zero as "$ -"
            return Decimal(0)
        two_ways = _TWO_WAYS.fullmatch(text)
        if two_ways and two_ways[1] != mark:
            whole, fraction = text.split(two_ways[1])
            raise ValueError(
                f"is ambiguous: it could mean {whole}.{fraction} or {whole}{fraction}. "
                f"Write {text}0 for the first, or {whole}{fraction} for the second"
            )
        value = _number(text, grouped=not two_ways)
    if not isinstance(value, Decimal) or not value.is_finite() or value < 0:
        raise ValueError("is not a price in US dollars. Write a number that is not negative, such as 2.50")
    if value > _MAX_PRICE or value.as_tuple().exponent < -_MAX_PLACES:  # type: ignore[operator]
        raise ValueError(f"is out of range. A price is at most {_MAX_PRICE}, with {_MAX_PLACES} decimals")
    return value.copy_abs()


def threshold(value: object, mark: str | None) -> int:
    if isinstance(value, str):
        text = _SPACING.sub("", value.lower()).removeprefix(">")
        two_ways = _TWO_WAYS.fullmatch(text)
        if two_ways and two_ways[1] == mark:
            raise ValueError(f"is ambiguous: {mark!r} marks decimals in this file. Write only the digits")
        power = _MULTIPLES.get(text[-1:], 0)
        value = _number(text[:-1] if power else text, grouped=not power)
        value = value and EXACT.scaleb(value, power)
    if isinstance(value, Decimal) and value.is_finite() and 0 <= value <= MAX_COUNT and value == int(value):
        return int(value)
    raise ValueError("is not a count of tokens. Write a whole number, such as 200000")


def _number(text: str, grouped: bool) -> Decimal | None:
    parts = _GROUPED.fullmatch(text) if grouped else None
    if parts and parts[2] in (None, parts[3]):
        return Decimal(f"{parts[1].replace(parts[3], '')}.{parts[4] or ''}")
    return Decimal(text.replace(",", ".")) if _PLAIN.fullmatch(text) else None


def day_comes_first(dates: Iterable[str]) -> bool | None:
    """What the dates that can be read only one way agree on, or None."""
    orders = set()
    for match in filter(None, map(_NUMERIC_DATE.match, dates)):
        if max(int(match[1]), int(match[3])) > 12:
            orders.add(int(match[1]) > 12)
    return orders.pop() if len(orders) == 1 else None


class _Ambiguous(ValueError):
    pass


def start(value: object, day_first: bool | None) -> str:
    """A date or a time as ISO text in UTC, which sorts in order of time."""
    try:
        moment = in_utc(_moment(str(value).lower(), day_first))
    except _Ambiguous:
        raise ValueError(
            "is ambiguous: its day, month and year could be in another order. Write it as YYYY-MM-DD"
        ) from None
    except (ValueError, OverflowError):
        raise ValueError("is not a date. Write it as YYYY-MM-DD, such as 2026-03-01") from None
    return moment.replace(tzinfo=None).isoformat().removesuffix("T00:00:00")


def _moment(text: str, day_first: bool | None) -> datetime:
    clock = _CLOCK.search(text)
    if clock is None:
        if ":" in text:
            return parse_time(text.upper())
        return datetime(*_year_month_day(text, day_first))
    hour = int(clock[1]) if clock[4] is None else int(clock[1]) % 12 + 12 * (clock[4] == "pm")
    return datetime(
        *_year_month_day(text[: clock.start()], day_first), hour, int(clock[2]), int(clock[3] or 0)
    )


def _year_month_day(text: str, day_first: bool | None) -> tuple[int, int, int]:
    year_first = re.fullmatch(r"([0-9]{4})[/.-]([0-9]{1,2})[/.-]([0-9]{1,2})", text)
    year_first = year_first or re.fullmatch(r"(20[0-9]{2})([0-9]{2})([0-9]{2})", text)
    if year_first:
        return int(year_first[1]), int(year_first[2]), int(year_first[3])
    numeric = _NUMERIC_DATE.fullmatch(text)
    if numeric:
        first, separator, second, year = numeric.groups()
        if max(int(first), int(second)) > 12 or int(first) == int(second):
            day_first = int(first) > 12
        elif day_first is None and separator == ".":  # every locale that writes dots puts the day first
            day_first = True
        # The year may have come first, as in 26-03-01 or 26/03/01.
        if day_first is None or (len(year) == 2 and (separator == "-" or int(year) < 20)):
            raise _Ambiguous
        day, month = map(int, (first, second) if day_first else (second, first))
    else:
        words = re.findall("[a-z]{3,}", text)
        (month,) = [number for number, name in enumerate(_MONTHS, 1) if any(map(name.startswith, words))]
        day_text, year = sorted(re.findall("[0-9]+", text), key=len)
        day = int(day_text)
    if len(year) not in (2, 4):
        raise ValueError
    return int(year) + 2000 * (len(year) == 2), month, day


def hours(value: object) -> str:
    try:
        opens, closes = (time(*map(int, side.split(":", 1))) for side in re.split("[-–]", str(value)))  # type: ignore[arg-type]
        if opens != closes:
            return f"{opens:%H:%M}-{closes:%H:%M}"
    except (ValueError, OverflowError):
        pass
    raise ValueError("is not a part of the day. Write it in UTC, such as 16:30-00:30")


def days(value: object) -> str:
    """The days of the week in their order, from names and ranges such as "Mon-Fri" or "Saturday, Sunday"."""
    chosen: set[int] = set()
    try:
        for span in re.split(r"[\s,;|]+", re.sub(r"\s*[-–]\s*", "-", str(value).lower())):
            first, last = (DAYS.index(name[:3]) for name in (span.split("-", 1) * 2)[:2])
            chosen.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    except ValueError:
        raise ValueError(
            "is not days of the week. Write them in English, such as mon-fri or sat, sun"
        ) from None
    return " ".join(DAYS[day] for day in sorted(chosen))


def count_prices(value: object, mark: str | None) -> str:
    """Prices by the name of a count, from a mapping or from text, as "pages=0.001 audio_seconds=0"."""
    if isinstance(value, dict):
        pairs = list(value.items())
    else:
        pieces = re.split(r",?[\s;|]+|,(?=[A-Za-z])", "=".join(map(str.strip, str(value).split("="))))
        pairs = [piece.partition("=")[::2] for piece in pieces if piece]
    names = [name for name, _ in pairs]
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[\w.-]+", name) for name in names):
        raise ValueError("must name each count once, as in pages=0.001 audio_seconds=0")
    return " ".join(
        f"{name}={UNKNOWN}" if given == UNKNOWN else f"{name}={price(given, mark):f}" for name, given in pairs
    )
