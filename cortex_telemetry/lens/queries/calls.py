"""A single call with its cost, to check against a provider's invoice."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ...context.scopes import ATTRIBUTION_FIELDS
from ...records import UsageEvent, thawed
from ..db.rows import COUNTS, TARIFF_FIELDS, as_text
from ..spreadsheets import Cell
from .spend import Spend

_FACTS = (
    "event_id",
    "provider_request_id",
    "response_id",
    *TARIFF_FIELDS,
    "session_id",
    "trace_id",
    "incomplete",
)
_ATTRIBUTION = (*ATTRIBUTION_FIELDS, "attributes")
# The counts that Spend does not have.
_RARE_COUNTS = (COUNTS[4], *COUNTS[6:])
_COLUMNS = ("time", *_FACTS, *_ATTRIBUTION, "unpriced", *Spend._fields, *_RARE_COUNTS)


class Call(NamedTuple):
    event: UsageEvent
    spend: Spend
    unpriced: tuple[str, ...]  # the reasons for any part of the cost that is not known

    def to_dict(self) -> dict[str, Any]:
        attributes = thawed(self.event.context.get("attributes", {}))
        own = {"attributes": attributes, "unpriced": list(self.unpriced)}
        return {**dict(zip(_COLUMNS, self._cells())), **own, **self.spend.to_dict()}

    @staticmethod
    def table(calls: Iterable[Call]) -> Iterator[Sequence[Cell]]:
        """A header and the rows."""
        yield _COLUMNS
        yield from map(Call._cells, calls)

    def _cells(self) -> list[Cell]:
        event = self.event
        return [
            event.time.isoformat(timespec="microseconds"),
            *[getattr(event, name) for name in _FACTS],
            *[as_text(thawed(event.context.get(name))) for name in _ATTRIBUTION],
            " ".join(self.unpriced),
            *self.spend.cells(),
            *[getattr(event.tokens, name, 0) for name in _RARE_COUNTS],
        ]
