"""``Lens``: the queries behind every command and view."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

from .db import appending, filters, rows, schema
from .db.conditions import Sql
from .errors import TraceNotFound
from .ledger import Ledger
from .queries import merging, ranking, spend
from .queries.merging import Stores, in_each
from .queries.summaries import TraceSummary, summarise
from .queries.tree import Trace


class Lens(Ledger):
    """Reads one store, or several as one. It keeps none open, and any thread may use it.

    ``prices`` is a price file or a table.
    """

    def traces(
        self, limit: int | None = 50, after: str | None = None, order: str = "newest", **chosen: Any
    ) -> list[TraceSummary]:
        """A page of traces, ``newest`` or ``slowest`` first. For the next, pass the last one's ``cursor``.

        The filters are ``since``, ``until``, ``tz``, ``status``, ``name``, ``min_duration``,
        ``max_duration``, ``model``, ``where``, ``search``, and each field, such as ``tenant_id``.
        """
        wanted = ranking.matching(**chosen)
        with merging.reading(self.paths) as stores:
            places = ranking.page(stores, wanted, limit, after, order)
            return [summarise(stores, self.prices, place) for place in places]

    def follow(self, backlog: int | None = 0, interval: float = 0.5, **chosen: Any) -> Iterator[TraceSummary]:
        """The last ``backlog`` traces, then each new one as its root ends. It waits for a missing store."""
        return self._follow(ranking.matching(**chosen), backlog, interval)

    def _follow(self, wanted: ranking.Wanted, backlog: int | None, interval: float) -> Iterator[TraceSummary]:
        positions = None
        while True:
            found = []
            if all(map(os.path.exists, self.paths)):
                with merging.reading(self.paths) as stores:
                    if positions is None:
                        places = ranking.page(stores, wanted, backlog)
                    else:
                        places = ranking.among(stores, wanted, _finished_after(stores, positions))
                    found = [summarise(stores, self.prices, place) for place in places]
                    positions = [appending.last_id(store, "spans") for store in stores]
            else:
                positions = [0] * len(self.paths)
            yield from reversed(found)
            time.sleep(interval)

    def trace(self, trace_id: str = "last") -> Trace:
        """One trace, by its id or the start of it. ``last`` is the one that started last."""
        with self.reading() as db:
            trace_id = self._full_id([db], filters.checked_text(trace_id.strip().lower()))
            spans = merging.spans_of([db], trace_id)
            period = min(span.start_ns for span in spans), max(span.end_ns for span in spans)
            calls = self.priced_calls(db, Sql("trace_id = ?", (trace_id,)))
            amounts = [(event.span_id, amount) for event, amount in calls]
            return Trace(spans, amounts, self.price_version(db), spend.by_kind(self.drops_in(db, period)))

    def _full_id(self, stores: Stores, start: str) -> str:
        names = " or ".join(self.paths)
        if start in ("last", "latest"):
            newest = _started_last(stores)
            if not newest:
                raise TraceNotFound(f"There is no trace in {names} yet. Run your application, or the demo.")
            return newest[0][1]
        condition, parameters = schema.starting_with(start)
        found = in_each(stores, f"SELECT trace_id FROM traces WHERE {condition} LIMIT 5", parameters)
        ids: list[str] = sorted(trace_id for (trace_id,) in found if start)
        if not ids:
            raise TraceNotFound(
                f"No trace in {names} has an id that starts with {start!r}. List them with: traces"
            )
        if len(ids) > 1:
            raise TraceNotFound(
                f"Several traces start with {start!r}, such as {', '.join(ids)}. Give more of the id."
            )
        return ids[0]


def _started_last(stores: Stores) -> list[ranking.Place]:
    if len(stores) > 1:
        return ranking.page(stores, ranking.matching(), 1)
    # A coarse clock gives two traces one start. One store knows which came second.
    return list(in_each(stores, "SELECT start_ns, trace_id FROM traces ORDER BY 1 DESC, id DESC LIMIT 1"))


def _finished_after(stores: Stores, positions: Sequence[int]) -> set[str]:
    """The traces whose root, or a span that continued a remote trace, was stored after these spans."""
    query = f"SELECT trace_id FROM spans WHERE id > ? AND (parent_id IS NULL OR flags & {rows.REMOTE_PARENT})"
    return {row[0] for store, last in zip(stores, positions) for row in store.execute(query, (last,))}
