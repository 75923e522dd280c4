"""The agent spans that later work must find: turns, delegations, runs and model calls.

They form the ``context.FRAME`` stack. A stream that outlives its block holds the frames around it
open, so that each still shows the full cost of what it encloses.
"""

from __future__ import annotations

from _thread import allocate_lock
from collections.abc import Iterator
from contextvars import Token
from typing import Any, NamedTuple, TypeVar

from .. import health
from ..context import FRAME, leave
from .base import AgentSpan, wall_ns

Kind = TypeVar("Kind", bound="Frame")

_FOLD_AT = 256


class Spend(NamedTuple):
    """What some model calls used. The field names are the span attributes."""

    llm_calls: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    cost_usd: float = 0.0
    unpriced_calls: int = 0
    incomplete_calls: int = 0
    priced_calls: int = 0

    @property
    def has_cost(self) -> bool:
        """False where calls were made and none has a price: that cost is unknown, not zero."""
        return bool(self.priced_calls or not self.llm_calls)


class Ledger:
    """A sum of spends. Any thread may add to it, and none waits."""

    __slots__ = ("_folding", "_spends")

    def __init__(self) -> None:
        # Writers only append. A fold replaces the front with its sum, in one step.
        self._spends: list[tuple[Any, ...]] = []
        self._folding = allocate_lock()

    def add(self, spend: tuple[Any, ...]) -> None:
        spends = self._spends
        spends.append(spend)
        if len(spends) > _FOLD_AT and self._folding.acquire(False):
            try:
                front = spends[:]
                spends[: len(front)] = [_sum(front)]
            finally:
                self._folding.release()

    def total(self) -> Spend:
        return _sum(self._spends[:])


def _sum(spends: list[tuple[Any, ...]]) -> Spend:
    return Spend(*map(sum, zip(*spends)))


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

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        leave(FRAME, self)
        AgentSpan.__exit__(self, kind, error, traceback)

    def _start(self, parent: Any = None, links: list[Any] | None = None) -> None:
        AgentSpan._start(self, parent, links)
        self.outer = FRAME.get()
        self._token = FRAME.set(self)

    def _finish(self) -> None:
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
        self.ledger = Ledger()

    def _close(self) -> None:
        if self.span.end_ns:
            return
        total = self.ledger.total()
        if total.llm_calls:
            attributes = self.span.attributes
            attributes.update(zip(Spend._fields[:-1], total))
            if total.has_cost:
                attributes["cost_usd"] = round(total.cost_usd, 12)
            else:
                del attributes["cost_usd"]


def outward(frame: Frame | None) -> Iterator[Frame]:
    """``frame`` and those around it, innermost first."""
    while frame is not None:
        yield frame
        frame = frame.outer


def nearest(kind: type[Kind]) -> Kind | None:
    """The innermost current frame of this kind."""
    frame = FRAME.get()
    while frame is not None and not isinstance(frame, kind):
        frame = frame.outer
    return frame
