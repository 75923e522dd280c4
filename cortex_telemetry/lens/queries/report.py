"""A bill, with everything that its totals leave out, and its forms as JSON and as spreadsheets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Optional

from ...usage.reasons import explain
from .. import spreadsheets
from ..wording import counted
from .spend import NOTHING, Spend, describe_drops

Key = tuple[Optional[str], ...]


class CostRow(NamedTuple):
    key: Key  # one value for each field of ``by``
    spend: Spend


class Gap(NamedTuple):
    """Why some calls of one model are unpriced or incomplete. A call may have several reasons."""

    kind: str  # unpriced or incomplete
    provider: str
    model: str
    service_tier: str | None
    reason: str
    endpoint: str | None
    calls: int

    def describe(self) -> str:
        where = "".join(f" ({detail})" for detail in (self.service_tier, self.endpoint) if detail)
        calls = counted(self.calls, f"{self.kind} call")
        return f"{self.provider} {self.model}".strip() + f"{where}: {calls}. {explain(self.reason)}"


class CostReport(NamedTuple):
    prices: str  # the versions of the price tables
    by: tuple[str, ...]
    rows: Sequence[CostRow]  # dearest first, within each period if there is one
    total: Spend
    dropped_calls: int  # calls of the period that never reached the store, whoever made them
    groups: int  # the number of rows before any limit
    gaps: list[Gap]  # the most calls first
    notes: list[str]  # other reasons to doubt the total, such as that the store is a copy of a busy one

    def warnings(self) -> list[str]:
        """The sentences to show beside the total."""
        dropped = [describe_drops({"usage": self.dropped_calls})] if self.dropped_calls else []
        return [*self.notes, *dropped, *(gap.describe() for gap in self.gaps)]

    def footnotes(self) -> list[str]:
        notes = [f"US dollars, by price table {self.prices}."]
        if self.total.stated_calls:
            notes.append(
                f"{counted(self.total.stated_calls, 'call')} at the charge that the provider stated."
            )
        if self.total.unpriced_calls:
            notes.append(
                "An unpriced call counts only the known part of its cost. Give prices with --prices FILE."
            )
        if self.total.incomplete_calls:
            notes.append("An incomplete call counts only the tokens that its provider reported.")
        return notes + self.warnings()

    def heading(self) -> dict[str, Any]:
        """The JSON form but for its rows."""
        doubts = {
            "dropped_calls": self.dropped_calls,
            "gaps": [{**gap._asdict(), "explanation": explain(gap.reason)} for gap in self.gaps],
            "notes": self.notes,
        }
        return {"prices": self.prices, **{name: value for name, value in doubts.items() if value}}

    def lines(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.by, key), **spend.to_dict()) for key, spend in self.rows)

    def to_dict(self) -> dict[str, Any]:
        return {**self.heading(), "rows": list(self.lines())}

    def cells(self) -> Iterator[Sequence[spreadsheets.Cell]]:
        """A header and the rows. No row can claim the dropped calls, so each repeats their number."""
        yield [*self.by, *Spend._fields, "dropped_calls"]
        empty = [CostRow((None,) * len(self.by), NOTHING)] if self.dropped_calls else []
        for key, spend in self.rows or empty:
            yield [*key, *spend.cells(), self.dropped_calls]

    def to_csv(self) -> str:
        return "".join(spreadsheets.csv_lines(self.cells()))

    def to_xlsx(self) -> bytes:
        return spreadsheets.workbook(self.cells(), self.footnotes())
