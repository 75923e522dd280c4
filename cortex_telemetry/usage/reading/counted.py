"""What the reader of each provider's usage gives, and the pieces that those readers share."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from typing import Optional

from ...records import Tokens
from .fields import Tally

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
