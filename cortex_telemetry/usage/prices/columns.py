"""Say which column of a price file a heading means."""

from __future__ import annotations

import re
from difflib import get_close_matches

from .rates import FEES, PRICES

REQUIRED = ("provider", "model", "input", "output")
LIMITS = ("service_tier", "above_input_tokens", "from", "days", "hours")
COLUMNS = ("provider", "model", *LIMITS, *PRICES, "per_count", "aliases", "currency")

_BY_LETTERS = {column.replace("_", ""): column for column in COLUMNS} | {
    "modelname": "model",
    "tier": "service_tier",
    "effectivefrom": "from",
    "validfrom": "from",
    "cachedinput": "cache_read",
    "audioinput": "input_audio",
    "audiooutput": "output_audio",
}
# What may follow the name of a price, as in "Input price ($ per 1M tokens)".
_PER_MILLION = re.compile(
    "(?:price|cost|tokens?)?(?:in)?(?:usd?)?(?:per)?(?:(?:1?m|million)(?:tok|tokens)?)?(?:usd)?$"
)
_ABOUT_PRICES = re.compile("input|output|cache|audio|search|tier|above|from|until|effective|discount")
_MAX_HEADING = 200


def column_of(heading: str) -> str | None:
    """The column that a heading names, whatever its case, spacing and punctuation."""
    if heading.lstrip().startswith("#") or len(heading) > _MAX_HEADING or re.search("[€£¥₹]", heading):
        return None
    letters = _letters(heading)
    if letters in _BY_LETTERS:
        return _BY_LETTERS[letters]
    column = _BY_LETTERS.get(_PER_MILLION.sub("", letters, count=1))
    return column if column in PRICES and column not in FEES else None


def check_ignorable(heading: str) -> None:
    """Other columns are the user's notes. One that looks like ours would leave a price out in silence."""
    if heading.lstrip().startswith("#"):
        return
    letters = _letters(heading[:_MAX_HEADING])
    close = get_close_matches(letters, _BY_LETTERS, n=1, cutoff=0.8)
    if close or _ABOUT_PRICES.search(letters):
        hint = (
            f"Did you mean {_BY_LETTERS[close[0]]!r}?" if close else f"The columns are {', '.join(COLUMNS)}."
        )
        raise ValueError(
            f"unknown column {heading[:_MAX_HEADING]!r}. {hint} Prices are US dollars per million tokens. "
            "To keep a column as a note, start its name with #"
        )


def _letters(heading: str) -> str:
    return "".join(filter(str.isalnum, heading.lower()))
