"""Format figures and users' text for messages and for the terminal."""

from __future__ import annotations

from decimal import Decimal
from unicodedata import combining, east_asian_width

from ..redaction.credentials import printable

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}


def paint(text: str, style: str | None, colour: bool) -> str:
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if colour and style and text else text


def width_of(text: str) -> int:
    """How many terminal cells ``text`` takes."""
    return len(text) if text.isascii() else sum(map(_cells, text))


def _cells(character: str) -> int:
    return 0 if combining(character) else 2 if east_asian_width(character) in "WF" else 1


def clipped(text: str, width: int) -> str:
    """``text`` made printable, and cut to ``width`` cells."""
    text = printable(text[: 2 * width + 1])
    if width_of(text) <= width:
        return text
    text = text[:width]
    while text and width_of(text) > width - 3:
        text = text[:-1]
    return text + "..."


def key_text(value: object) -> str:
    """A row's key. Quotes keep it from passing for another key, for no value, or for the total."""
    text = str(value)
    if value is None:
        return "(none)"
    return f'"{text}"' if text in ("", "(none)", "total") or text != text.strip(' "') else text


def padded(text: str, width: int, right: bool = False) -> str:
    spaces = " " * (width - width_of(text))
    return spaces + text if right else text + spaces


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(nanoseconds: int) -> str:
    if nanoseconds < 999_500_000:
        milliseconds = nanoseconds / 1e6
        return f"{milliseconds:.{2 if milliseconds < 10 else 1 if milliseconds < 100 else 0}f} ms"
    if nanoseconds < 59_995_000_000:
        return f"{nanoseconds / 1e9:.2f} s"
    minutes, seconds = divmod(round(nanoseconds / 1e9), 60)
    return f"{minutes}m {seconds:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def dollars(amount: Decimal) -> str:
    """To a millionth of a dollar, so that columns line up. A cost that is not zero never shows as zero."""
    return "<$0.000001" if 0 < amount < Decimal("0.000001") else f"${amount:,.6f}"
