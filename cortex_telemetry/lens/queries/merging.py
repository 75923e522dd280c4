"""Read several stores in place, so that a record that several hold counts once.

Each store answers for the traces that it alone holds. A trace that lies in several is set aside, and its
pieces are joined in a temporary table. Temporary tables go with the connections, which serve one query.
"""

from __future__ import annotations

import heapq
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from ...records import SpanRecord, UsageEvent
from ..db import connections, rows, schema
from ..db.filters import ALWAYS, Sql
from ..db.schema import TRACE_KEY

Stores = Sequence[sqlite3.Connection]

# After ``join_traces``, the rest of a store's traces.
NOT_JOINED = Sql("id NOT IN set_aside")
# How many keys of each store are in memory at a time.
_KEYS_PER_SLICE = 32_768
_LACKING_SOMEWHERE = "SELECT trace_id FROM pieces GROUP BY 1 HAVING count(start_ns) < ?"
_NOTE_STRAY = "INSERT INTO strays (trace_id) SELECT trace_id FROM usage WHERE trace_id = ? LIMIT 1"


@contextmanager
def reading(paths: Sequence[str]) -> Iterator[Stores]:
    with ExitStack() as stack:
        stores = [stack.enter_context(connections.reading(path)) for path in paths]
        with connections.using(" or ".join(paths)):
            yield stores


def in_each(stores: Stores, query: str, parameters: Sequence[Any] = ()) -> set[Any]:
    """The distinct rows of a small query."""
    return {row for store in stores for row in store.execute(query, parameters)}


def span_rows(store: sqlite3.Connection, trace_id: str, columns: Sequence[str]) -> Iterator[Any]:
    condition, parameters = schema.starting_with(trace_id)
    query = f"SELECT {', '.join(columns)} FROM spans WHERE trace = (SELECT id FROM traces WHERE {condition})"
    return store.execute(query, parameters)


def spans_of(stores: Stores, trace_id: str) -> list[SpanRecord]:
    found = (row for store in stores for row in span_rows(store, trace_id, rows.SPAN_COLUMNS))
    return list({span.span_id: span for span in map(rows.to_span, found)}.values())


def calls_of(stores: Stores, trace_id: str) -> list[UsageEvent]:
    query = f"SELECT {', '.join(rows.USAGE_COLUMNS)} FROM usage WHERE trace_id = ?"
    found = (row for store in stores for row in store.execute(query, (trace_id,)))
    return list({call.event_id: call for call in map(rows.to_usage, found)}.values())


def without_repeats(stores: Stores, table: str, identity: str, among: Sql = ALWAYS) -> Sql:
    """A condition on each store's ``table`` that leaves out the rows that an earlier store holds.

    ``identity`` lists the columns that tell rows apart. An index should lead with the first.
    """
    if len(stores) == 1:
        return ALWAYS
    query = f"SELECT {identity}, ?, id FROM {table} WHERE {among.text} ORDER BY {identity}"
    for store in stores:
        _empty_table(store, "repeated", "id INTEGER PRIMARY KEY")
    previous = None
    for row in heapq.merge(*(each.execute(query, (n, *among.parameters)) for n, each in enumerate(stores))):
        if row[:-2] == previous:
            stores[row[-2]].execute("INSERT INTO repeated VALUES (?)", row[-1:])
        previous = row[:-2]
    return Sql("id NOT IN repeated")


def shared_keys(stores: Stores) -> Iterator[set[str]]:
    """In batches, the keys of the traces that lie in several stores. This reads only the keys' indexes."""
    # One row for a whole slice costs a fraction of a row for each key.
    query = f"""
        SELECT group_concat(key), count(*), max(key)
        FROM (SELECT {TRACE_KEY} AS key FROM traces WHERE {TRACE_KEY} > ? ORDER BY 1 LIMIT ?)
    """
    done: str | None = ""
    while done is not None:
        seen: set[str] = set()
        shared: set[str] = set()
        ends = []
        for store in stores:
            [(text, count, last)] = store.execute(query, (done, _KEYS_PER_SLICE))
            keys = text.split(",") if text else []
            shared |= seen.intersection(keys)
            seen.update(keys)
            if count == _KEYS_PER_SLICE:
                ends.append(last)
        done = min(ends, default=None)
        yield {key for key in shared if done is None or key <= done}


def stray_keys(stores: Stores, calls: Sql) -> Iterator[list[str]]:
    """In batches, the trace keys of those of these calls whose store has no span of their trace."""
    query = f"""
        SELECT DISTINCT {TRACE_KEY} FROM (
            SELECT trace_id, {TRACE_KEY} AS key FROM usage WHERE trace_id IS NOT NULL AND ({calls.text})
        ) AS call WHERE NOT EXISTS (SELECT 1 FROM traces WHERE {TRACE_KEY} = key AND trace_id = call.trace_id)
    """
    for store in stores:
        found = store.execute(query, calls.parameters)
        while batch := found.fetchmany(_KEYS_PER_SLICE):
            yield [key for (key,) in batch]


def join_traces(
    stores: Stores, keys: Iterable[Collection[str]], facts: Sequence[tuple[str, Sql]], strays: bool = False
) -> str:
    """Set aside the traces with these keys, and return a table of the first store that has them whole.

    Its columns are ``trace_id``, ``start_ns``, ``end_ns``, ``error_count`` (zero or not), then ``fact_0``
    and so on. A fact is an aggregate function, and the value that each piece of a trace gives it.
    With ``strays``, a store that has only calls of a trace gives a piece too.
    """
    for store in stores:
        _empty_table(store, "set_aside", "id INTEGER PRIMARY KEY")
    for batch in keys:
        in_order = list(zip(sorted(batch)))
        for store in stores:
            store.executemany(
                f"INSERT OR IGNORE INTO set_aside SELECT id FROM traces WHERE {TRACE_KEY} = ?", in_order
            )
    columns = {
        "start_ns": ("min", Sql("start_ns")),
        "end_ns": ("max", Sql("end_ns")),
        "error_count": ("max", Sql("error_count")),
        **{f"fact_{number}": fact for number, fact in enumerate(facts)},
    }
    values = ", ".join(value.text for _, value in columns.values())
    parameters = [parameter for _, value in columns.values() for parameter in value.parameters]
    first = stores[0]
    _empty_table(first, "pieces", f"trace_id, {', '.join(columns)}")

    def add_pieces(store: sqlite3.Connection, source: str) -> None:
        pieces = store.execute(f"SELECT trace_id, {values} FROM {source}", parameters)
        first.executemany(f"INSERT INTO pieces VALUES (?{', ?' * len(columns)})", pieces)

    for store in stores:
        add_pieces(store, "traces WHERE id IN set_aside")
    for store in stores if strays else ():
        _empty_table(store, "strays", "trace_id, id, start_ns, end_ns, error_count")
        store.executemany(_NOTE_STRAY, first.execute(_LACKING_SOMEWHERE, (len(stores),)))
        add_pieces(store, "strays AS traces")
    wholes = ", ".join(f"{aggregate}({name}) AS {name}" for name, (aggregate, _) in columns.items())
    return f"(SELECT trace_id, {wholes} FROM pieces GROUP BY trace_id)"


def whole_traces(stores: Stores) -> list[tuple[sqlite3.Connection, str]]:
    """Tables like ``traces``, each with its store, that between them have every trace once and whole."""
    if len(stores) == 1:
        return [(stores[0], "traces")]
    span_ids = Sql("(SELECT group_concat(span_id) FROM spans WHERE trace = traces.id)")
    joined = join_traces(stores, shared_keys(stores), [("group_concat", span_ids)])
    stores[0].create_function("count_distinct", 1, lambda ids: len(set(ids.split(","))))
    return [
        (stores[0], f"(SELECT *, count_distinct(fact_0) AS span_count FROM {joined})"),
        *((store, f"(SELECT * FROM traces WHERE {NOT_JOINED.text})") for store in stores),
    ]


def _empty_table(store: sqlite3.Connection, name: str, columns: str) -> None:
    store.execute(f"CREATE TEMP TABLE IF NOT EXISTS {name} ({columns})")
    store.execute(f"DELETE FROM {name}")
