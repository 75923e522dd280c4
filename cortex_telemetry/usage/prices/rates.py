"""One row of prices: which calls it fits, and what it charges for them."""

from __future__ import annotations

from datetime import datetime, time
from decimal import MAX_EMAX, MIN_EMIN, ROUND_HALF_EVEN, Context, Decimal
from itertools import compress
from operator import mul
from typing import Any, NamedTuple

from ...records import Tokens, in_utc

# A row as a JSON price file holds it, already checked. Prices are int, Decimal or UNKNOWN.
Row = dict[str, Any]

UNKNOWN = "unknown"
DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
# Dollars per million tokens. Each column, and those that stand in for it, in order, when it is missing.
TOKEN_PRICES = {
    "input": (),
    "output": (),
    "cache_read": ("input",),
    "cache_write": ("input",),
    "cache_write_1h": ("cache_write", "input"),
    "reasoning": ("output",),
    "input_audio": ("input",),
    "cache_read_audio": ("cache_read", "input_audio", "input"),
    "output_audio": ("output",),
    "input_image": ("input",),
    "cache_read_image": ("cache_read", "input_image", "input"),
    "output_image": ("output",),
    "input_video": ("input",),
    "output_video": ("output",),
}
# Dollars for one.
_TOOL_FEES = ("per_web_search", "per_file_search", "per_tool_image")
FEES = (*_TOOL_FEES, "per_request")
PRICES = (*TOKEN_PRICES, *FEES)
_COLUMN_OF_COUNT = (*TOKEN_PRICES, *_TOOL_FEES)
# Each cache price, and the price that its tokens would have with no cache.
_UNCACHED = {
    **dict.fromkeys(("cache_read", "cache_write", "cache_write_1h"), "input"),
    "cache_read_audio": "input_audio",
    "cache_read_image": "input_image",
}

# The application may have changed its own context, and the default one. This never rounds.
EXACT = Context(prec=100, rounding=ROUND_HALF_EVEN, Emin=MIN_EMIN, Emax=MAX_EMAX, clamp=0, flags=[], traps=[])
_scaleb = EXACT.scaleb
_new = tuple.__new__
_ZERO = Decimal(0)
ALONE = -1
_BITS = [1 << position for position in range(len(Tokens._fields))]
_NO_WRITES = (0, 0)
_ONLY_TEXT = Tokens()[6:]


class Cost(NamedTuple):
    """The known part of a cost, in dollars, and why any rest is unpriced."""

    known: Decimal = _ZERO
    cache_saved: Decimal = _ZERO  # the discount on cache reads, less the premium on cache writes
    gaps: tuple[str, ...] = ()  # reasons that usage.reasons explains; none if ``known`` is the whole cost
    stated: bool = False  # the amount is the reply's own, and not from the table


class Rates:
    """A row, ready for use. Its prices are whole numbers of a small unit, which are fast and exact."""

    __slots__ = (
        "_each",
        "_exponent",
        "_per_count",
        "_per_request",
        "_savings",
        "_text_rates",
        "_unpriced",
        "above",
        "always_fits",
        "days",
        "hours",
        "is_own",
        "start",
    )

    def __init__(self, row: Row, is_own: bool = False) -> None:
        self.is_own = is_own
        self.above: int = row.get("above_input_tokens", -1)
        self.start = in_utc(datetime.fromisoformat(row["from"])) if "from" in row else None
        self.hours = tuple(map(time.fromisoformat, row["hours"].split("-"))) if "hours" in row else None
        self.days = tuple(map(DAYS.index, row["days"].split())) if "days" in row else None
        self.always_fits = self.above < 0 and not (self.start or self.hours or self.days)

        per_token = {
            own: next(row[name] for name in (own, *rest) if name in row) for own, rest in TOKEN_PRICES.items()
        }
        given = {
            **{name: EXACT.scaleb(price, -6) for name, price in per_token.items() if price != UNKNOWN},
            **{fee: row[fee] for fee in FEES if row.get(fee, UNKNOWN) != UNKNOWN},
        }
        per_count = {name: Decimal(price) for name, price in count_prices(row).items() if price != UNKNOWN}
        self._exponent = min(
            [
                0,
                *[
                    int(Decimal(price).as_tuple().exponent)
                    for price in (*given.values(), *per_count.values())
                ],
            ]
        )
        units = {name: int(EXACT.scaleb(price, -self._exponent)) for name, price in given.items()}
        self._per_count = {
            name: int(EXACT.scaleb(price, -self._exponent)) for name, price in per_count.items()
        }
        self._per_request = units.get("per_request", None if "per_request" in row else 0)
        # These three follow the order of the counts in Tokens.
        self._each = [units.get(name, 0) for name in _COLUMN_OF_COUNT]
        self._savings = [
            units[_UNCACHED[name]] - units[name] if name in units and _UNCACHED.get(name) in units else 0
            for name in _COLUMN_OF_COUNT
        ]
        self._unpriced = [(at, name) for at, name in enumerate(_COLUMN_OF_COUNT) if name not in units]
        text_rates = [units[name] for name in ("input", "output", "cache_read") if name in units]
        is_simple = (
            len(text_rates) == 3 and self._per_request == 0 and units.get("reasoning") == text_rates[1]
        )
        self._text_rates = text_rates if is_simple else None

    def fits(self, input_tokens: int, moment: datetime) -> bool:
        if input_tokens <= self.above or (self.start is not None and moment < self.start):
            return False
        if self.days is not None and moment.weekday() not in self.days:
            return False
        if self.hours is None:
            return True
        opens, closes = self.hours
        clock = moment.time()
        return opens <= clock < closes if opens < closes else not closes <= clock < opens

    def charge(self, tokens: Tokens, calls: int, unknown_counts: tuple[tuple[str, int], ...] = ()) -> Cost:
        """The cost of ``calls`` calls whose counts add up to ``tokens``, each with these unknown counts."""
        if self._text_rates and not unknown_counts and tokens[3:5] == _NO_WRITES and tokens[6:] == _ONLY_TEXT:
            # The commonest call, spelled out for speed.
            prompt, output, read, _, _, reasoning = tokens[:6]
            per_input, per_output, per_read = self._text_rates
            if 0 <= read <= prompt and 0 <= reasoning <= output:
                saving = read * (per_input - per_read)
                known = _scaleb(prompt * per_input + output * per_output - saving, self._exponent)
                return _new(Cost, (known, _scaleb(saving, self._exponent) if read else _ZERO, (), False))
        counts = _split(tokens)
        if min(counts) < 0:
            counts = _split(_fitted(tokens))
        units = sum(map(mul, counts, self._each))
        gaps: tuple[str, ...] = ()
        for at, name in self._unpriced:
            if at >= len(counts):
                break
            # A row with no price for input is of a model that is billed in some other way.
            if counts[at] or (name == "input" and calls and not unknown_counts):
                gaps += (f"no_rate:{name}",)
        if self._per_request is None:
            gaps += ("no_rate:per_request",)
        else:
            units += self._per_request * calls
        for name, count in unknown_counts:
            if name in self._per_count:
                units += self._per_count[name] * count * calls
            else:
                gaps += (f"unknown_count:{name}",)
        saved = _ZERO
        if tokens[2] or tokens[3]:
            saved = _scaleb(sum(map(mul, counts, self._savings)), self._exponent)
        return _new(Cost, (_scaleb(units, self._exponent), saved, gaps, False))


def count_prices(row: Row) -> dict[str, str]:
    """The row's prices for unknown counts, which it holds as text such as "pages=0.001 audio_seconds=0"."""
    return dict(pair.split("=") for pair in row.get("per_count", "").split())


def shape_of(tokens: Tokens) -> int:
    """A bit for each kind of count that a call has, or ALONE if the call cannot be priced as part of a sum.

    Calls of one shape lack the same prices, and pricing their sum gives the sum of their prices.
    """
    counts = _split(tokens)
    if tokens.other_models or min(counts) < 0:
        return ALONE
    return sum(compress(_BITS, counts))


def _split(tokens: Tokens) -> tuple[int, ...]:
    """The counts, in their order, with each token under one price. Overlapping parts make some negative."""
    prompt, output, read, written, for_an_hour, reasoning = tokens[:6]
    prompt, output, written = prompt - read - written, output - reasoning, written - for_an_hour
    if tokens[6:] == _ONLY_TEXT:
        return prompt, output, read, written, for_an_hour, reasoning
    audio_in, read_audio, audio_out, image_in, read_image, image_out, video_in, video_out = tokens[6:14]
    audio_in -= read_audio
    image_in -= read_image
    return (
        prompt - audio_in - image_in - video_in,
        output - audio_out - image_out - video_out,
        read - read_audio - read_image,
        written, for_an_hour, reasoning, audio_in, read_audio, audio_out, image_in, *tokens[10:-1],
    )  # fmt: skip


def _fitted(tokens: Tokens) -> Tokens:
    """The counts with each part cut to what is left of its whole.

    Cache reads and writes stay as they are: a provider that reports a token as both bills it as both.
    """

    tokens = Tokens._make([*[max(count, 0) for count in tokens[:-1]], ()])

    def carve(whole: int, *parts: int) -> list[int]:
        taken: list[int] = []
        for part in parts:
            taken.append(max(min(part, whole - sum(taken)), 0))
        return taken

    read_audio, read_image = carve(tokens.cache_read, tokens.cache_read_audio, tokens.cache_read_image)
    audio_in, image_in, video_in = carve(
        tokens.input - tokens.cache_read - tokens.cache_write,
        tokens.input_audio - read_audio,
        tokens.input_image - read_image,
        tokens.input_video,
    )
    audio_out, image_out, video_out, reasoning = carve(
        tokens.output, tokens.output_audio, tokens.output_image, tokens.output_video, tokens.reasoning
    )
    return tokens._replace(
        input=max(tokens.input, tokens.cache_read + tokens.cache_write),
        cache_write_1h=min(tokens.cache_write_1h, tokens.cache_write),
        reasoning=reasoning,
        input_audio=audio_in + read_audio,
        cache_read_audio=read_audio,
        output_audio=audio_out,
        input_image=image_in + read_image,
        cache_read_image=read_image,
        output_image=image_out,
        input_video=video_in,
        output_video=video_out,
    )
