"""The agent spans that later work must find: turns, delegations, runs and model calls.

They form the ``context.FRAME`` stack. A stream that outlives its block holds the frames around it
open, so that each still shows the full cost of what it encloses.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import Token
from typing import Any, TypeVar

from .. import health
from ..context.stacks import FRAME, leave
from .step import AgentSpan, wall_ns

Kind = TypeVar("Kind", bound="Frame")

# Bound once: Python would build a bound method for each call on an imported name.
current_frame, _make_current = FRAME.get, FRAME.set
# What some model calls used: how many they were, tokens in and out, cost, and how many of them were
# unpriced, incomplete and priced. A plain tuple is several times cheaper to make than a named one.
Spend = tuple[int, int, int, float, int, int, int]
# A ledger is a list of spends, which any thread may add to without waiting.
Ledger = list[Spend]


def total_of(spends: Ledger) -> Spend:
    calls = tokens_in = tokens_out = unpriced = incomplete = priced = 0
    cost = 0.0
    for spend in spends:
        calls += spend[0]
        tokens_in += spend[1]
        tokens_out += spend[2]
        cost += spend[3]
        unpriced += spend[4]
        incomplete += spend[5]
        priced += spend[6]
    return calls, tokens_in, tokens_out, cost, unpriced, incomplete, priced


class Frame(AgentSpan):
    """An agent span that closes once its block has ended and every hold on it is released."""

    outer: Frame | None = None
    closed = False
    # What the model calls inside have used, for the frames that show it.
    ledger: Ledger | None = None
    _token: Token[Any] | None = None

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        # One item for each hold, the block's included. A pop is atomic, so only one caller gets the True.
        self._holds = [True]

    def hold(self) -> None:
        self._holds.append(False)

    def release(self) -> None:
        if self._holds.pop():
            try:
                self._end(wall_ns(self.ended))
            except Exception as error:
                health.fail("agent", "internal_error", f"Ending a {self.name} span raised {error!r}.")

    def _start(self, parent: Any = None, links: list[Any] | None = None) -> None:
        AgentSpan._start(self, parent, links)
        self.outer = current_frame()
        self._token = _make_current(self)

    def _finish(self) -> None:
        leave(FRAME, self)
        if self._holds.pop():
            self._end(None)

    def _end(self, at_ns: int | None) -> None:
        self.closed = True
        try:
            self._close()
        finally:
            self.span.end(at_ns)
            # Without this, a task that respawns itself would keep all its ancestors alive.
            while self.outer is not None and self.outer.closed:
                self.outer = self.outer.outer

    def _close(self) -> None:
        """Record what is known only once nothing inside is still running."""


class Summing(Frame):
    """A frame whose span carries the sums of the model calls inside it."""

    ledger: Ledger

    def __init__(self, values: dict[str, Any]) -> None:
        Frame.__init__(self, values)
        self.ledger = []

    def _close(self) -> None:
        self._show(total_of([*self.ledger]))

    def _show(self, total: Spend) -> None:
        calls, tokens_in, tokens_out, cost, unpriced, incomplete, priced = total
        if calls and not self.span.end_ns:
            attributes = self.span.attributes
            attributes["llm_calls"] = calls
            attributes["tokens_in"] = tokens_in
            attributes["tokens_out"] = tokens_out
            attributes["unpriced_calls"] = unpriced
            attributes["incomplete_calls"] = incomplete
            if priced:  # Otherwise the cost is unknown, not zero.
                attributes["cost_usd"] = int(cost * 1e12 + 0.5) / 1e12


def outward(frame: Frame | None) -> Iterator[Frame]:
    """``frame`` and those around it, innermost first."""
    while frame is not None:
        yield frame
        frame = frame.outer


def nearest(kind: type[Kind]) -> Kind | None:
    """The innermost current frame of this kind."""
    frame = current_frame()
    while frame is not None and not isinstance(frame, kind):
        frame = frame.outer
    return frame
