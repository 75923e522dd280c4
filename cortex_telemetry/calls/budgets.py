"""Stop a block's model requests once it has spent a given amount."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

from ..context.generators import hold
from ..context.stacks import FRAME, capture, leave, push, settle, unsettled
from ..usage.prices.table import active_table
from .call import OPEN, Witness
from .frames import Frame, Sums, outward, total_of


class BudgetExceeded(Exception):
    """A model request was not made, because a ``budget`` around it is spent."""

    def __init__(self, limit: Decimal, spent: Decimal) -> None:
        super().__init__(limit, spent)
        self.limit, self.spent = limit, spent

    def __str__(self) -> str:
        return (
            f"The request was not made: this block has spent ${self.spent:f} of its ${self.limit:f} budget."
        )


class _Limit(Frame):
    ledger: list[Sums]

    def __init__(self, usd: Decimal) -> None:
        Frame.__init__(self, {}, None)
        self.usd, self.ledger = usd, []

    def spent(self, unsettled_cost: float = 0.0) -> Decimal:
        return Decimal(f"{total_of([*self.ledger])[3] + unsettled_cost:.12f}").normalize()


class Budget:
    def __init__(self, usd: Decimal) -> None:
        self._limit = _Limit(usd)
        self._is_used = False

    @property
    def spent(self) -> Decimal:
        """The estimated cost of the calls that have finished inside the block."""
        return self._limit.spent()

    def __enter__(self) -> Budget:
        if self._is_used:
            raise RuntimeError(
                "This budget was already used. Call ct.budget(...) once for each `with` block."
            )
        self._is_used, self._hold = True, hold()
        self._limit.outer = capture()[2]
        push(FRAME, self._limit)
        return self

    def __exit__(self, *_: object) -> None:
        if unsettled:
            settle()
        leave(FRAME, self._limit)  # It never closes: a task that outlives the block is still limited.
        if self._hold is not None:
            self._hold.release()

    async def __aenter__(self) -> Budget:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


def budget(usd: Any) -> Budget:
    """A ``with`` block in which a model request raises ``BudgetExceeded`` once ``usd`` has been spent.

    Budgets nest, and cover the tasks and pool jobs that the block starts. Calls in flight finish.
    """
    try:
        limit = Decimal("NaN" if isinstance(usd, bool) else str(usd))
    except ArithmeticError:
        limit = Decimal("NaN")
    if limit.is_nan():
        raise TypeError(f"budget() takes an amount of US dollars, as in ct.budget(usd=2), not {usd!r}.")
    # What is left of a tenant's limit can be below zero, and that stops the first request.
    return Budget(max(limit, Decimal(0)))


def check(frame: Frame | None) -> None:
    """Raise if a budget around ``frame`` is spent. Call it before a request."""
    start = frame
    while frame is not None:
        if type(frame) is _Limit:
            spent = frame.spent(_unsettled_cost(start, frame))
            if spent >= frame.usd:
                raise BudgetExceeded(frame.usd, spent)
        frame = frame.outer


def _unsettled_cost(start: Frame | None, limit: _Limit) -> float:
    """The first request in an ``llm_call`` is billed only when that block ends."""
    calls = set()
    for frame in outward(start):
        if frame is limit:
            break
        if isinstance(frame, Witness) and frame.call.state is OPEN and frame.call.is_answered:
            calls.add(frame.call)
    return sum(float(active_table().price(call.event(call.best_reading(), None)).known) for call in calls)
