"""A total of model calls, with the counts that say how far to trust it."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple

from ...records import Tokens
from ...usage.prices.rates import EXACT, Cost
from ..wording import counted, dollars

_ZERO = Decimal(0)
_NO_TOKENS = Tokens()


class Spend(NamedTuple):
    """``calls`` includes the unpriced and the incomplete. ``cost_usd`` is the known part of the cost."""

    calls: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    cost_usd: Decimal = _ZERO
    unpriced_calls: int = 0
    incomplete_calls: int = 0
    tokens_cache_read: int = 0
    tokens_cache_write: int = 0
    tokens_reasoning: int = 0
    cache_saved_usd: Decimal = _ZERO  # the discount on cache reads, less the premium on cache writes
    stated_calls: int = 0  # billed at the charge that the reply stated

    def plus(self, other: Spend) -> Spend:
        if not (self.calls and other.calls):
            return self if self.calls else other
        return Spend(
            self.calls + other.calls,
            self.tokens_in + other.tokens_in,
            self.tokens_out + other.tokens_out,
            EXACT.add(self.cost_usd, other.cost_usd),
            self.unpriced_calls + other.unpriced_calls,
            self.incomplete_calls + other.incomplete_calls,
            self.tokens_cache_read + other.tokens_cache_read,
            self.tokens_cache_write + other.tokens_cache_write,
            self.tokens_reasoning + other.tokens_reasoning,
            EXACT.add(self.cache_saved_usd, other.cache_saved_usd),
            self.stated_calls + other.stated_calls,
        )

    def to_dict(self) -> dict[str, Any]:
        """As JSON values, with dollars as decimal strings."""
        cost, saved = _trimmed(self.cost_usd), _trimmed(self.cache_saved_usd)
        return dict(zip(self._fields, self), cost_usd=f"{cost:f}", cache_saved_usd=f"{saved:f}")

    def cells(self) -> tuple[int | Decimal | None, ...]:
        """For a spreadsheet, where an unknown cost is an empty cell."""
        cost = None if self.is_unknown() else _trimmed(self.cost_usd)
        return (*self[:3], cost, *self[4:9], _trimmed(self.cache_saved_usd), self.stated_calls)

    def is_unknown(self) -> bool:
        return not self.cost_usd and bool(self.unpriced_calls or self.incomplete_calls)

    def caveats(self) -> list[str]:
        counts = {"unpriced": self.unpriced_calls, "incomplete": self.incomplete_calls}
        return [f"{count:,} {word}" for word, count in counts.items() if count]

    def describe_amount(self) -> str:
        """An unknown cost never reads as free."""
        return "unknown" if self.is_unknown() else dollars(self.cost_usd)

    def describe_cost(self) -> str:
        """The amount with its caveats, such as ``$0.020000 (1 unpriced)``."""
        caveats = ", ".join(self.caveats())
        return f"{self.describe_amount()} ({caveats})" if caveats else self.describe_amount()


NOTHING = Spend()


def total(amounts: Iterable[Spend]) -> Spend:
    return reduce(Spend.plus, amounts, NOTHING)


def of_calls(calls: int, incomplete: str | None, tokens: Tokens | None, cost: Cost) -> Spend:
    """The spend of calls that are alike: all or none of them are incomplete, unpriced or stated."""
    tokens = tokens or _NO_TOKENS
    return Spend(
        calls, tokens.input, tokens.output, cost.known, calls if cost.gaps else 0,
        calls if incomplete else 0, tokens.cache_read, tokens.cache_write, tokens.reasoning,
        cost.cache_saved, calls if cost.stated else 0,
    )  # fmt: skip


def _trimmed(amount: Decimal) -> Decimal:
    return EXACT.normalize(amount) if amount else _ZERO


def by_kind(drops: dict[tuple[str, str], int]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for (kind, _), count in drops.items():
        counts[kind] = counts.get(kind, 0) + count
    return counts


def describe_drops(dropped: dict[str, int]) -> str:
    """A warning about records that never reached the store, from their counts by kind."""
    lost = [counted(count, "model call" if kind == "usage" else kind) for kind, count in dropped.items()]
    return f"{' and '.join(lost)} from around this time never reached the store. Run doctor to see why."
