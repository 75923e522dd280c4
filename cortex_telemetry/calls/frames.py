"""The blocks that a model call must find around it: turns, delegations, budgets and other witnesses.

They form the ``FRAME`` stack. A stream that outlives its block holds the frames around it open, so that
each still shows the full cost of the calls inside it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextvars import Token
from typing import Any

from .. import health
from ..metrics.stripes import fold
from ..tracing.span import OFF, Span

# The sums of some model calls: how many, tokens in and out, cost, and how many were unpriced, incomplete
# and priced. A plain tuple is several times cheaper to make than a named one.
Sums = tuple[int, int, int, float, int, int, int]
_FOLD_AT = 256


class Frame:
    """Closes once its block has ended and every hold on it is released."""

    closed = False
    span: Span = OFF
    # The sums of each call inside, if the frame wants them. Any thread may append without waiting.
    ledger: list[Sums] | None = None
    # A turn keeps the calls of the turns inside it apart, so that the per-turn histograms count each once.
    inner_ledger: list[Sums] | None = None
    _token: Token[Any] | None = None

    def __init__(self, values: Mapping[str, Any], outer: Frame | None) -> None:
        self.values = values
        self.outer = outer
        # One item for each hold, the block's included. A pop is atomic, so only one caller gets the True.
        self._holds = [True]

    def hold(self) -> None:
        self._holds.append(False)

    def release(self) -> None:
        if self._holds.pop():
            self.closed = True
            try:
                self._close()
            except Exception as error:
                health.fail("agent", "internal_error", f"Closing a {type(self).__name__} raised {error!r}.")
            # Without this, a task that respawns itself would keep all its ancestors alive.
            while self.outer is not None and self.outer.closed:
                self.outer = self.outer.outer

    def _close(self) -> None:
        """Record the figures that are final only once nothing inside is still running."""


def outward(frame: Frame | None) -> Iterator[Frame]:
    """``frame`` and those around it, innermost first."""
    while frame is not None:
        yield frame
        frame = frame.outer


def add_to(frame: Frame | None, sums: Sums) -> None:
    """Count one call in ``frame`` and in those around it."""
    has_turn = False
    while frame is not None:
        ledger = frame.ledger
        if frame.inner_ledger is not None:
            ledger, has_turn = frame.inner_ledger if has_turn else ledger, True
        if ledger is not None:
            ledger.append(sums)
            if len(ledger) > _FOLD_AT:
                fold(ledger, total_of)
        frame = frame.outer


def total_of(ledger: list[Sums]) -> Sums:
    calls = tokens_in = tokens_out = unpriced = incomplete = priced = 0
    cost = 0.0
    for sums in ledger:
        calls += sums[0]
        tokens_in += sums[1]
        tokens_out += sums[2]
        cost += sums[3]
        unpriced += sums[4]
        incomplete += sums[5]
        priced += sums[6]
    return calls, tokens_in, tokens_out, cost, unpriced, incomplete, priced
