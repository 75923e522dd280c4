"""Read several stores in place, and find the few records that more than one of them holds."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from ..db import appending, rows
from ..db.conditions import Sql
from ..db.schema import IRREGULAR, TRACE_KEY

# How many keys of each index are in memory at a time.
_KEYS_PER_SLICE = 32_768
_EVENT_ID = rows.USAGE_COLUMNS.index("event_id")
SHOWN = Sql("id NOT IN temp.hidden")


class Stores(list[sqlite3.Connection]):
    """A ``Database`` whose answer is that of each store in turn."""

    def execute(self, query: str, parameters: Sequence[Any] = (), /) -> Iterable[Any]:
        return chain.from_iterable(store.execute(query, parameters) for store in self)


class _Index(NamedTuple):
    table: str
    order: str
    key: str
    slice_end: str  # all the indexes of one search agree on which keys lie before it


_CALLS = [_Index("usage", "event_id", "event_id", "event_id")]
_TRACES = [
    _Index(table, order, TRACE_KEY, f"substr({order}, 1, 6) || 'g'")
    for table, order in [("traces", TRACE_KEY), ("usage", "trace_id"), ("scores", "trace_id")]
]


def temporary_table(store: sqlite3.Connection, name: str, columns: str) -> None:
    """An empty table that only this connection sees, so a read-only store can have it."""
    store.execute(f"CREATE TEMP TABLE IF NOT EXISTS {name} ({columns})")
    store.execute(f"DELETE FROM temp.{name}")


def split_traces(stores: Stores) -> Iterator[str]:
    """The keys of the traces that have spans, calls or scores in several stores."""
    return chain.from_iterable(keys for _, keys in _repeats(stores, _TRACES))


def reconcile(stores: Stores, waiting: list[rows.Row]) -> list[rows.Row]:
    """Hide the stored calls that repeat or that are replaced, and return the calls to show beside the rest.

    SHOWN leaves out the hidden ones. A complete call replaces an incomplete one, as within one store.
    """
    for store in stores:
        temporary_table(store, "hidden", "id INTEGER PRIMARY KEY")
    has_repeats = False
    for store, ids in _repeats(stores, _CALLS):
        has_repeats = True
        hide = "INSERT INTO hidden SELECT id FROM usage WHERE event_id IN {}"
        appending.execute_on(store, hide, [sorted(ids)])
    completions: list[rows.Row] = []
    if has_repeats:
        unfinished = f"SELECT event_id FROM usage WHERE {IRREGULAR} AND incomplete NOTNULL AND {SHOWN.text}"
        finished = (
            f"SELECT {', '.join(rows.USAGE_COLUMNS)} FROM usage WHERE event_id IN {{}} AND incomplete ISNULL"
        )
        incomplete = list(zip(*stores.execute(unfinished)))
        completions = [call for store in stores for call in appending.execute_on(store, finished, incomplete)]
    calls, replacements = completions + waiting, []
    for store in stores:  # The first store that has a call decides on it.
        calls, outdated = appending.reconcile(store, calls)
        appending.add_rows(store, "hidden", ["id"], zip(outdated))
        query = "SELECT event_id FROM usage WHERE id IN {}"
        replaced = {event_id for (event_id,) in appending.execute_on(store, query, [outdated])}
        replacements += [call for call in calls if call[_EVENT_ID] in replaced]
        calls = [call for call in calls if call[_EVENT_ID] not in replaced]
    return calls + replacements


def _repeats(stores: Stores, indexes: Sequence[_Index]) -> Iterator[tuple[sqlite3.Connection, set[str]]]:
    """In batches, a store and those of its keys that an earlier store has too. It reads only indexes."""
    done = "" if len(stores) > 1 else None
    while done is not None:
        ends = [
            end
            for table, order, _, slice_end in indexes
            for (end,) in stores.execute(
                f"SELECT {slice_end} FROM {table} WHERE {order} > ? ORDER BY {order} LIMIT 1 OFFSET ?",
                (done, _KEYS_PER_SLICE),
            )
        ]
        edges = (done, min(ends)) if ends else (done,)
        seen: set[str] = set()
        for store in stores:
            keys: set[str] = set()
            for table, order, key, _ in indexes:
                inside = " AND ".join([f"{order} > ?", f"{order} <= ?"][: len(edges)])
                # One row for a whole slice costs a fraction of a row for each key.
                query = f"SELECT group_concat({key}, char(31)) FROM {table} WHERE {inside}"
                [(text,)] = store.execute(query, edges)
                keys.update(text.split("\x1f") if text else ())
            if repeated := keys & seen:
                yield store, repeated
            seen |= keys
        done = min(ends, default=None)
