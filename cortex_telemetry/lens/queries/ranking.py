"""Choose a page of traces: which traces match, and in what order."""

from __future__ import annotations

import math
import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from datetime import timedelta
from itertools import chain, islice
from typing import Any, NamedTuple, cast

from .. import times
from ..db import appending, conditions, filters, schema
from ..db.conditions import Filter, Sql, Where, joined, marks, within
from ..errors import QueryError
from ..times import EARLIEST_NS, LATEST_NS, When
from . import candidates, merging
from .candidates import Period, Source
from .costs import Bill

# By order, the figure that it sorts on, largest first. The cost is not stored, so it has no SQL.
ORDERS = {"newest": "start_ns", "slowest": "end_ns - start_ns", "cost": ""}
STATUSES = {"ok": "error_count = 0", "error": "error_count > 0"}
# A source with fewer candidates than this is read whole, in any order.
_FEW = 2000
_BATCH = 128

Place = tuple[int, str]  # the figure that the order sorts on, and the trace's id


class Wanted(NamedTuple):
    """The traces that were asked for. ``conditions`` decide; the fields after it help to find them."""

    conditions: list[Sql]  # on ``traces``
    period: Period
    filters: list[Filter]
    name: str | None
    status: str | None
    lengths: Period | None
    calls: Sql | None  # on ``usage``, where the period and the filters choose calls
    search: str | None
    in_session: bool = False

    def narrowed(self, condition: Sql) -> Wanted:
        return self._replace(conditions=[condition, *self.conditions])


class _Cursors(ExitStack):
    """Runs queries that are read in part, and closes them. Left to PyPy's collector, they crash."""

    def __init__(self, db: sqlite3.Connection) -> None:
        super().__init__()
        self._db = db

    def execute(self, query: str, parameters: Sequence[Any] = (), /) -> sqlite3.Cursor:
        return self.enter_context(closing(self._db.execute(query, parameters)))


def matching(
    *,
    since: When = None,
    until: When = None,
    tz: str = "UTC",
    status: str | None = None,
    name: str | None = None,
    min_duration: str | float | timedelta | None = None,
    max_duration: str | float | timedelta | None = None,
    model: str | None = None,
    where: Where = None,
    search: str | None = None,
    by_calls: bool = False,
    **fields: Any,
) -> Wanted:
    period = times.window(since, until, tz)
    named = {**fields, "model": model} if model else fields
    chosen = conditions.filters_of(where) + conditions.filters_by_keyword(
        named, matching.__kwdefaults__ or ()
    )
    tests = [] if status is None else [Sql(_one_of(STATUSES, status, "status"))]
    lengths = calls = None
    if min_duration is not None or max_duration is not None:
        longest = LATEST_NS if max_duration is None else times.duration_ns(max_duration)
        lengths = times.duration_ns(min_duration or 0), longest
        tests.append(Sql("end_ns - start_ns BETWEEN ? AND ?", lengths))
    if by_calls:
        calls = joined("AND", [within("time_ns", period), conditions.calls_where(chosen)])
        tests.append(filters.traces_calling(calls))
        period, chosen = (EARLIEST_NS, LATEST_NS), []
    elif since is not None or until is not None:
        tests.append(within("start_ns", period))
    tests.append(filters.traces_where(chosen))
    if name:
        tests.append(filters.traces_with_span(filters.contains("name", name)))
    if search:
        tests.append(filters.traces_mentioning(search))
    return Wanted(tests, period, chosen, name, status, lengths, calls, search)


def page(
    db: sqlite3.Connection,
    wanted: Wanted,
    limit: int | None,
    after: Place | None = None,
    order: str = "newest",
) -> list[Place]:
    """The newest or the slowest traces."""
    rank = _one_of(ORDERS, order, "order")
    start, end = wanted.period
    if after:
        wanted = wanted.narrowed(Sql(f"{rank} <= ? AND ({rank}, trace_id) < (?, ?)", (after[0], *after)))
        if order == "newest" and after[0] < end:
            end = after[0] + 1
    if schema.is_indexed(db):
        longest = candidates.longest_trace_ns(db)
        for first, last in _when_possible(db, wanted):
            start, end = max(start, first - longest), min(end, last)
        if start >= end:
            return []
        with _Cursors(db) as cursors:
            source = _best_source(cursors, wanted, (start, min(end + longest, LATEST_NS)), order, limit)
            if source is not None:
                return _from_source(db, wanted, source, limit, order)
    wanted = _shortlisted(db, wanted, (start, end))
    if order == "newest":
        wanted = wanted.narrowed(within("start_ns", (start, end)))
    return _select(db, "INDEXED BY traces_by_start" if order == "newest" else "", wanted, rank, limit)


def page_by_cost(
    db: sqlite3.Connection, bill: Bill, wanted: Wanted, limit: int | None, after: Place | None
) -> list[Place]:
    """The costliest traces, in billionths of a dollar. Only a trace that could make the page is looked up."""
    if limit == 0 or not page(db, wanted, 1):
        return []
    start, end = wanted.period
    period = start, min(end + candidates.longest_trace_ns(db), LATEST_NS)
    calls = wanted.calls or within("time_ns", period)
    with _Cursors(db) as cursors:
        source = _best_source(cursors, wanted, period, "cost", limit) if schema.is_indexed(db) else None
    if source is not None:
        merging.temporary_table(db, "listed", "trace_id PRIMARY KEY")
        appending.add_rows(db, "listed", ["trace_id"], ((trace_id,) for _, trace_id in source))
    sums = bill.by_trace(
        calls if source is None else Sql(f"trace_id IN temp.listed AND +({calls.text})", calls.parameters)
    )
    query = (
        f"SELECT cost, trace_id FROM ({sums.text}) WHERE (cost, trace_id) < (?, ?) ORDER BY 1 DESC, 2 DESC"
    )

    def dearest_first(cursors: _Cursors) -> Iterator[Place]:
        # Sorting only the head takes half the time, and the head mostly fills the page.
        head = db.execute(
            f"{query} LIMIT {_FEW}", (*sums.parameters, *(after or (LATEST_NS, "g")))
        ).fetchall()
        yield from head
        if len(head) == _FEW:
            # chain keeps the generator's end from closing the cursor again.
            yield from chain(cursors.execute(query, (*sums.parameters, *head[-1])))

    with _Cursors(db) as cursors:
        best = _first_that_match(db, wanted, dearest_first(cursors), limit)
    if not wanted.calls and (len(best) != limit or best[-1][0] == 0):
        calling = filters.traces_calling(calls)
        free = wanted.narrowed(Sql(f"NOT {calling.text}", calling.parameters))
        free = free.narrowed(Sql("(0, trace_id) < (?, ?)", after or (1, "")))
        if source is None:
            best += _select(db, "", free, "0", limit)
        else:
            listed = [trace_id for (trace_id,) in db.execute("SELECT * FROM listed")]
            best += [(0, trace_id) for _, trace_id in among(db, free, listed)]
    return sorted(best, reverse=True)[:limit]


def among(
    db: sqlite3.Connection, wanted: Wanted, trace_ids: Collection[str], order: str = "newest"
) -> list[Place]:
    """Those of these traces that match, in order."""
    found = []
    for batch in batches(sorted(set(trace_ids))):
        keyed = Sql(f"{schema.TRACE_KEY} IN ({marks(batch)})", tuple(schema.trace_keys(batch)))
        places = _select(db, "INDEXED BY traces_by_key", wanted.narrowed(keyed), ORDERS[order], None)
        found += [place for place in places if place[1] in batch]
    return sorted(found, reverse=True)


def checked_limit(limit: int | None) -> int | None:
    if limit is not None and not 0 <= limit <= LATEST_NS:
        raise QueryError(f"The limit must be a number of rows, not {limit}.")
    return limit


def cursor_of(place: Place) -> str:
    return f"{place[0]}:{place[1]}"


def place_of(cursor: str) -> Place:
    parts = re.fullmatch(r"([0-9]{1,19}):([0-9a-f]+)", cursor)
    if not parts or int(parts[1]) > LATEST_NS:
        raise QueryError(f"{cursor!r} is no cursor. Take it from the last row of the page before.")
    return int(parts[1]), parts[2]


def _when_possible(db: sqlite3.Connection, wanted: Wanted) -> list[Period]:
    named = [candidates.when_named(db, wanted.name)] if wanted.name else []
    return named + [candidates.when_filter_holds(db, each) for each in wanted.filters]


def _shortlisted(db: sqlite3.Connection, wanted: Wanted, period: Period) -> Wanted:
    """If matches are rare, find them in one pass over the spans and calls, not by asking trace by trace."""
    rare = filters.shortlists(wanted.filters, wanted.search)
    if not rare:
        return wanted
    during = within("start_ns", period)
    nth_newest = f"SELECT start_ns FROM traces WHERE {during.text} ORDER BY 1 DESC LIMIT 1 OFFSET ?"
    for (edge,) in db.execute(nth_newest, (*during.parameters, _FEW)).fetchall():
        newest = wanted.narrowed(within("start_ns", (edge, period[1])))
        if _select(db, "INDEXED BY traces_by_start", newest, "start_ns", 1):
            return wanted
        # The pass is five times as fast for each trace, but it reads those of other periods too.
        if db.execute(nth_newest, (*during.parameters, _trace_count(db) // 5)).fetchall():
            for found in rare:
                wanted = wanted.narrowed(Sql(f"+id IN ({found.text})", found.parameters))
    return wanted


def _trace_count(db: sqlite3.Connection) -> int:
    """At most."""
    [(count,)] = db.execute("SELECT (SELECT max(id) FROM traces) - (SELECT min(id) FROM traces) + 1")
    return count or 0


def _best_source(
    cursors: _Cursors, wanted: Wanted, period: Period, order: str, limit: int | None
) -> Source | None:
    """A source that has few candidates, or else the one with the fewest for each hour. None means a scan."""
    db = cast(sqlite3.Connection, cursors)
    sources = [candidates.of_filter(db, each, period) for each in wanted.filters]
    if wanted.calls:
        sources.append(candidates.of_calls(db, wanted.calls))
    if wanted.status == "error":
        sources.append(candidates.of_failures(db, period))
    if wanted.lengths:
        sources.append(candidates.of_lengths(db, *wanted.lengths))
    if wanted.in_session:
        sources.append(candidates.of_sessions(db, period))
    # The rarer the matches are, the more traces a scan passes before the page is full.
    total = _trace_count(db)
    worth_sorting = math.isqrt(16 * min(limit or _FEW, _FEW) * total)
    best, reached = None, candidates.UNORDERED
    for source in filter(None, sources):
        head = list(islice(source, _FEW))
        if len(head) < _FEW:
            return iter(head)
        if order != "newest":
            [(passed,)] = db.execute("SELECT count(*) FROM traces WHERE start_ns >= ?", head[-1][:1])
            if not passed or _FEW * total // passed < worth_sorting:
                head += islice(source, worth_sorting)
                if len(head) < _FEW + worth_sorting:
                    return iter(head)
        elif head[-1][0] < reached:
            best, reached = chain(head, source), head[-1][0]
    return best


def _from_source(
    db: sqlite3.Connection, wanted: Wanted, source: Source, limit: int | None, order: str
) -> list[Place]:
    if order != "newest":
        ranked = among(db, wanted._replace(conditions=[]), [trace_id for _, trace_id in source], order)
        return _first_that_match(db, wanted, ranked, limit)
    found: set[Place] = set()
    for batch in batches(source):
        found.update(among(db, wanted, [trace_id for _, trace_id in batch], order))
        # Every trace that the source has yet to list started at or before the batch's last entry.
        if limit is not None and sum(start > batch[-1][0] for start, _ in found) >= limit:
            break
    return sorted(found, reverse=True)[:limit]


def _first_that_match(
    db: sqlite3.Connection, wanted: Wanted, places: Iterable[Place], limit: int | None
) -> list[Place]:
    found: list[Place] = []
    for batch in batches(places):
        passed = {trace_id for _, trace_id in among(db, wanted, [trace_id for _, trace_id in batch])}
        found += [place for place in batch if place[1] in passed]
        if limit is not None and len(found) >= limit:
            break
    return found[:limit]


def _select(db: sqlite3.Connection, index: str, wanted: Wanted, rank: str, limit: int | None) -> list[Place]:
    condition = joined("AND", wanted.conditions)
    return db.execute(
        f"SELECT {rank}, trace_id FROM traces {index} WHERE {condition.text} ORDER BY 1 DESC, 2 DESC LIMIT ?",
        (*condition.parameters, -1 if limit is None else limit),
    ).fetchall()


def batches(items: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, _BATCH)), [])


def _one_of(choices: Mapping[str, str], choice: str, what: str) -> str:
    if choice not in choices:
        raise QueryError(f"The {what} must be {' or '.join(choices)}, not {choice!r}.")
    return choices[choice]
