"""Copy a few whole traces out of several stores, for a query that would otherwise wait for a copy of all."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from ..db import appending, connections, rows
from ..db.conditions import Sql
from . import copying, ranking, summaries

# How many of each store's newest traces to try, in turn, before giving up on an excerpt.
_WINDOWS = (128, 1024, 4096)
_SPAN_ID, _ATTRIBUTES = map(rows.SPAN_COLUMNS.index, ("span_id", "attributes"))


class Excerpt:
    """``db`` is a temporary store. Each trace in it has its spans, calls and scores from all ``stores``."""

    def __init__(self, stores: Sequence[sqlite3.Connection], db: sqlite3.Connection) -> None:
        self.stores, self.db = stores, db
        self._added: set[str] = set()
        for store in stores:
            copying.add_small_tables(db, store)

    def add(self, trace_ids: Iterable[str]) -> None:
        new = set(trace_ids) - self._added
        self._added |= new
        span_columns = ", ".join(rows.SPAN_COLUMNS)
        for batch in ranking.batches(new):
            spans = {
                (trace_id, row[_SPAN_ID]): row
                for store in self.stores
                for trace_id in batch
                for row in summaries.span_rows(store, trace_id, span_columns)
            }
            if columns := list(zip(*spans.values())):
                appending.add_spans(self.db, columns, list(map(json.loads, columns[_ATTRIBUTES])))
            theirs = Sql(f"trace_id IN ({','.join('?' * len(batch))})", tuple(batch))
            self.add_calls(theirs)
            appending.add_rows(self.db, "scores", rows.SCORE_COLUMNS, self._rows("scores", theirs))

    def add_calls(self, condition: Sql) -> None:
        appending.add_usage(self.db, self._rows("usage", condition), ())

    def add_page(
        self, wanted: ranking.Wanted, limit: int | None, after: ranking.Place | None, order: str
    ) -> bool:
        """Add the newest traces until they settle the page. Returns False if that would take too many."""
        start, end = wanted.period
        if after and order == "newest":
            end = min(end, after[0] + 1)
        newest = "SELECT start_ns, trace_id FROM traces WHERE start_ns >= ? AND start_ns < ? ORDER BY 1 DESC"
        for size in _WINDOWS:
            heads = [
                store.execute(f"{newest} LIMIT {size}", (start, end)).fetchall() for store in self.stores
            ]
            # A trace that started after this has no piece that any of the heads left out.
            reached = max((head[-1][0] for head in heads if len(head) == size), default=None)
            if reached is None:
                self.add(trace_id for head in heads for _, trace_id in head)
                return True
            if order == "newest" and limit is not None:
                self.add(trace_id for head in heads for started, trace_id in head if started > reached)
                settled = wanted.narrowed(Sql("start_ns > ?", (reached,)))
                if len(ranking.page(self.db, settled, limit, after)) == limit:
                    return True
        return False

    def _rows(self, table: str, condition: Sql) -> list[rows.Row]:
        query = f"SELECT {', '.join(copying.TABLES[table])} FROM {table} WHERE {condition.text}"
        return [row for store in self.stores for row in store.execute(query, condition.parameters)]


@contextmanager
def of(paths: Sequence[str]) -> Iterator[Excerpt]:
    with ExitStack() as stack:
        stores = [stack.enter_context(connections.reading(path)) for path in paths]
        with connections.using(" or ".join(paths)), closing(connections.temporary_store()) as db:
            db.execute("BEGIN")
            yield Excerpt(stores, db)
