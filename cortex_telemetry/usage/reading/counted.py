"""What the reader of each provider's usage gives, and the pieces that those readers share."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from typing import Optional

from ...records import CHARGE_DIGITS, Tokens, as_charge, as_count
from ..prices.rates import EXACT
from .fields import Fields, Tally, fields_of

CHAT = "chat"
EMBEDDINGS = "embeddings"

# The tokens, the operation, the unknown counts and the stated charge. A plain tuple is the fastest to build.
Counted = tuple[Tokens, str, tuple[tuple[str, int], ...], Optional[Decimal]]

# With these two, Tokens are built faster than by filling in their defaults.
new_tuple = tuple.__new__
AFTER_REASONING = Tokens()[6:]
_PARTS = Tokens._fields[2:-1]
_NONE_OF_EACH = Tokens()[2:-1]


def counted(
    prompt: int, output: int, tally: Tally, operation: str = CHAT, charge: Decimal | None = None
) -> Counted:
    """``prompt`` and ``output`` are totals that hold every part in ``tally``."""
    tokens = new_tuple(Tokens, (prompt, output, *map(tally.counts.get, _PARTS, _NONE_OF_EACH), ()))
    return tokens, operation, tuple(sorted(tally.unknown.items())) if tally.unknown else (), charge


def added(parts: Sequence[Tokens]) -> Tokens:
    """The sum of the counts, without their division among models."""
    return Tokens._make([*map(sum, zip(*[tokens[:-1] for tokens in parts])), ()])


def cache_writes(counts: dict[str, int]) -> int:
    """Fill in the total of cache writes where a reply gives only its parts by lifetime, and return it."""
    by_lifetime = counts.get("cache_write_1h", 0) + counts.get("cache_write_short", 0)
    written = counts["cache_write"] = counts.get("cache_write") or by_lifetime
    return written


def stated_charge(usage: Fields) -> Decimal | None:
    """The dollars that the reply says its request cost."""
    get = usage.get
    if cents := as_count(fields_of(get("list_cost")).get("amount")):  # Anthropic's sessions
        return as_charge(EXACT.scaleb(cents, -2))
    if ticks := get("cost_in_usd_ticks"):  # xAI
        return as_charge(EXACT.scaleb(ticks, -CHARGE_DIGITS)) if type(ticks) is int else None
    cost = get("cost")
    if cost is None:
        return None
    charge = as_charge(cost if isinstance(cost, (int, float, str)) else fields_of(cost).get("total_cost"))
    own_key = get("is_byok")
    if own_key and charge is not None:  # OpenRouter charges only its fee, and the provider the rest.
        upstream = as_charge(fields_of(get("cost_details")).get("upstream_inference_cost"))
        return None if upstream is None else as_charge(EXACT.add(charge, upstream))
    # Other gateways write zero for a model that they cannot price.
    return charge if charge or own_key is False else None
