"""Copy a few whole traces out of several stores, for a query that would otherwise wait for a copy of all."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import NamedTuple

from ..db import appending, connections, rows
from ..db.conditions import ALWAYS, Sql, marks
from ..db.schema import TRACE_KEY
from . import copying, merging, ranking, summaries
from .merging import Stores

# How many of each store's newest traces to try, in turn, before giving up on an excerpt.
_WINDOWS = (128, 512)
# With more traces than this in several stores, a copy of everything is worth making and keeping.
_MOST_SPLIT = 8192
_SPAN_ID, _ATTRIBUTES = map(rows.SPAN_COLUMNS.index, ("span_id", "attributes"))


class Part(NamedTuple):
    """One of the stores that, between them, have each trace once and whole."""

    db: sqlite3.Connection
    has_pieces: bool = False  # of traces that belong to another part

    def own(self, table: str) -> Sql:
        """A condition on a table that has trace ids."""
        key = TRACE_KEY.replace("trace_id", f"{table}.trace_id")
        return Sql(f"{key} NOT IN temp.split") if self.has_pieces else ALWAYS


class Excerpt:
    """``db`` is a temporary store. Each trace in it has its spans, calls and scores from all ``stores``."""

    def __init__(self, stores: Stores, db: sqlite3.Connection) -> None:
        self.stores, self.db = stores, db
        self._added: set[str] = set()
        copying.add_small_tables(db, stores)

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
            theirs = Sql(f"trace_id IN ({marks(batch)})", tuple(batch))
            self.add_calls(theirs)
            appending.add_rows(self.db, "scores", rows.SCORE_COLUMNS, self._rows("scores", theirs))

    def add_calls(self, condition: Sql) -> None:
        appending.add_usage(self.db, self._rows("usage", condition), ())

    def parts(self) -> list[Part]:
        """The stores, and this excerpt with the traces that several share. Empty if those are many."""
        keys = list(islice(merging.split_traces(self.stores), _MOST_SPLIT))
        if len(keys) == _MOST_SPLIT:
            return []
        for store in self.stores:
            merging.temporary_table(store, "split", "key PRIMARY KEY")
            appending.add_rows(store, "split", ["key"], zip(keys))
        found = self.stores.execute(f"SELECT trace_id FROM split CROSS JOIN traces ON {TRACE_KEY} = +key")
        self.add(trace_id for (trace_id,) in found)
        return [Part(self.db), *(Part(store, bool(keys)) for store in self.stores)]

    def add_page(self, wanted: ranking.Wanted, limit: int | None, after: ranking.Place | None) -> bool:
        """Add the newest traces until they settle the page. Returns False if that would take too many."""
        start, end = wanted.period
        if after:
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
            if limit is not None:
                self.add(trace_id for head in heads for started, trace_id in head if started > reached)
                settled = wanted.narrowed(Sql("start_ns > ?", (reached,)))
                if len(ranking.page(self.db, settled, limit, after)) == limit:
                    return True
        return False

    def _rows(self, table: str, condition: Sql) -> list[rows.Row]:
        query = f"SELECT {', '.join(copying.TABLES[table])} FROM {table} WHERE {condition.text}"
        return list(self.stores.execute(query, condition.parameters))


@contextmanager
def of(stores: Stores) -> Iterator[Excerpt]:
    with closing(connections.temporary_store()) as db:
        db.execute("BEGIN")
        yield Excerpt(stores, db)
