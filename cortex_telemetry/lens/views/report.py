"""A bill, and its forms as JSON and CSV."""

from __future__ import annotations

import csv
import io
from typing import Any, NamedTuple

from ...redaction.credentials import printable
from ..queries.spend import Spend

_FORMULA_STARTS = tuple("=+-@＝＋－＠")

Key = tuple["str | None", ...]


class CostRow(NamedTuple):
    key: Key  # one value for each field of ``by``
    spend: Spend


class CostReport(NamedTuple):
    prices: str  # the version of the price table
    by: tuple[str, ...]
    rows: list[CostRow]  # dearest first, within each period if there is one
    total: Spend
    dropped_calls: int  # calls of the period that never reached the store, whoever made them

    def to_dict(self) -> dict[str, Any]:
        lines = [{**dict(zip(self.by, row.key)), **row.spend.to_dict()} for row in self.rows]
        dropped = {"dropped_calls": self.dropped_calls} if self.dropped_calls else {}
        return {"prices": self.prices, "rows": lines, **dropped}

    def to_csv(self) -> str:
        output = io.StringIO()
        writer = csv.writer(output, lineterminator="\n")
        writer.writerow([*map(_cell, self.by), *Spend._fields])
        writer.writerows([*map(_cell, row.key), *row.spend.to_dict().values()] for row in self.rows)
        return output.getvalue()


def _cell(value: str | None) -> str:
    """Text that no spreadsheet takes for a formula."""
    text = printable(value or "")
    is_risky = text.lstrip().startswith(_FORMULA_STARTS) or (value or "").startswith(("\t", "\r"))
    return f"'{text}" if is_risky else text
