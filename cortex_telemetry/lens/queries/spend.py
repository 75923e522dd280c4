"""A total of model calls, with the counts that say how far to trust it."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from ...records import Tokens, UsageEvent
from ...usage.prices.rates import EXACT
from ..views.text import counted, dollars

if TYPE_CHECKING:
    from ...usage.prices.table import PriceTable

_ZERO = Decimal(0)


class Spend(NamedTuple):
    """``calls`` includes the unpriced and the incomplete. ``cost_usd`` is what is known of the cost."""

    calls: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    cost_usd: Decimal = _ZERO
    unpriced_calls: int = 0
    incomplete_calls: int = 0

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
        )

    def to_dict(self) -> dict[str, Any]:
        """As JSON values, with the cost as a decimal string."""
        return dict(zip(self._fields, self), cost_usd=f"{EXACT.normalize(self.cost_usd):f}")

    def caveats(self) -> list[str]:
        counts = {"unpriced": self.unpriced_calls, "incomplete": self.incomplete_calls}
        return [f"{count:,} {word}" for word, count in counts.items() if count]

    def describe_amount(self) -> str:
        """What is not known never reads as free."""
        return "unknown" if not self.cost_usd and self.caveats() else dollars(self.cost_usd)

    def describe_cost(self) -> str:
        """The amount with its caveats, such as ``$0.020000 (1 unpriced)``."""
        caveats = ", ".join(self.caveats())
        return f"{self.describe_amount()} ({caveats})" if caveats else self.describe_amount()


NOTHING = Spend()


def total(amounts: Iterable[Spend]) -> Spend:
    return reduce(Spend.plus, amounts, NOTHING)


def of_calls(calls: int, incomplete: int, tokens: Tokens | None, cost: Decimal | None) -> Spend:
    """A call that reported no tokens is incomplete, and has nothing to price."""
    if tokens is None:
        return Spend(calls, incomplete_calls=incomplete)
    return Spend(calls, tokens.input, tokens.output, cost or _ZERO, calls if cost is None else 0, incomplete)


def of_event(event: UsageEvent, prices: PriceTable) -> Spend:
    return of_calls(1, int(event.incomplete is not None), event.tokens, event.tokens and prices.cost(event))


def by_kind(drops: dict[tuple[str, str], int]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for (kind, _), count in drops.items():
        counts[kind] = counts.get(kind, 0) + count
    return counts


def describe_drops(dropped: dict[str, int]) -> str:
    """A warning about records that never reached the store, from their counts by kind."""
    lost = [counted(count, "model call" if kind == "usage" else kind) for kind, count in dropped.items()]
    return f"{' and '.join(lost)} from around this time never reached the store. Run doctor to see why."
