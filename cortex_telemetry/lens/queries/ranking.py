"""Choose a page of traces from one store or several: which traces match, and in what order."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from itertools import chain
from typing import Any, NamedTuple

from ...config.settings import did_you_mean
from .. import times
from ..db import appending, filters, schema
from ..db.filters import Sql
from ..db.rows import as_text
from ..errors import QueryError
from ..times import When
from . import merging
from .merging import Stores

# By order, what it sorts on, largest first.
ORDERS = {"newest": "start_ns", "slowest": "end_ns - start_ns"}
STATUSES = {"ok": "error_count = 0", "error": "error_count > 0"}
# Looking one trace up in every store costs about as much as passing this many in the search for shared ones.
_LOOKUP_COST = 16
_FIRST_WINDOW = 64

Place = tuple[int, str]  # what the order sorts on, and the trace's id


class Wanted(NamedTuple):
    """Conditions on ``traces``, kept apart by how they apply to a trace that lies in several stores."""

    period: tuple[int, int]
    whole: list[Sql]  # on its start, its end and whether it failed
    somewhere: list[Sql]  # each must hold in one of the stores
    everywhere: list[Sql]  # each must hold in all that have the trace
    calls: list[Sql]  # on usage: the calls that bear on those two


class _Page(NamedTuple):
    wanted: Wanted
    rank: str
    limit: int | None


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
    where: Mapping[str, Any] | None = None,
    search: str | None = None,
    **fields: Any,
) -> Wanted:
    for field in fields:
        if field not in filters.LEDGER_FIELDS:
            hint = did_you_mean(field, [*(matching.__kwdefaults__ or ()), *filters.LEDGER_FIELDS])
            raise QueryError(
                f"There is no filter {field!r}.{hint} For an attribute, use where={{{field!r}: ...}}."
            )
    period = times.window(since, until, tz)
    whole = [] if since is None and until is None else [_starting_in(period)]
    if status is not None:
        whole.append(Sql(_one_of(STATUSES, status, "status")))
    for comparison, length in ((">=", min_duration), ("<=", max_duration)):
        if length is not None:
            whole.append(Sql(f"end_ns - start_ns {comparison} ?", (times.duration_ns(length),)))
    somewhere = [filters.traces_named(name)] if name else []
    everywhere: list[Sql] = []
    calls = []
    for field, value in [*([("model", model)] if model else []), *{**(where or {}), **fields}.items()]:
        (everywhere if value is None else somewhere).append(filters.traces_where({field: value}))
        calls.append(filters.calls_bearing(field, as_text(value)))
    if search:
        somewhere.append(filters.traces_mentioning(search))
    return Wanted(period, whole, somewhere, everywhere, calls)


def page(
    stores: Stores, wanted: Wanted, limit: int | None, after: str | None = None, order: str = "newest"
) -> list[Place]:
    rank = _one_of(ORDERS, order, "order")
    if limit is not None and not 0 <= limit <= times.LATEST_NS:
        raise QueryError(f"The limit must be a number of traces, not {limit}.")
    start, end = wanted.period
    if after:
        place = _place_of(after)
        wanted = _narrowed(wanted, Sql(f"({rank}, trace_id) < (?, ?)", place))
        if order == "newest" and place[0] < end:
            end = place[0] + 1
    asked = _Page(wanted, rank, limit)
    if len(stores) == 1:
        return _in_one(stores[0], asked)
    found = _from_the_newest(stores, asked, (start, end), ends_early=order == "newest" and limit is not None)
    if found is None:
        strays = merging.stray_keys(stores, filters.joined("OR", wanted.calls)) if wanted.calls else ()
        found = _joined(stores, asked, chain(merging.shared_keys(stores), strays))
        rest = asked._replace(wanted=_narrowed(wanted, merging.NOT_JOINED))
        found += [place for store in stores for place in _in_one(store, rest)]
    return sorted(found, reverse=True)[:limit]


def among(stores: Stores, wanted: Wanted, trace_ids: Collection[str]) -> list[Place]:
    """Those of these traces that match, newest first."""
    found = _joined(stores, _Page(wanted, ORDERS["newest"], None), [schema.trace_keys(trace_ids)])
    return [place for place in found if place[1] in trace_ids]


def cursor_of(place: Place) -> str:
    return f"{place[0]}:{place[1]}"


def _place_of(cursor: str) -> Place:
    parts = re.fullmatch(r"([0-9]{1,19}):([0-9a-f]+)", cursor)
    if not parts or int(parts[1]) > times.LATEST_NS:
        raise QueryError(f"{cursor!r} is no cursor. Take it from the last trace of the page before.")
    return int(parts[1]), parts[2]


def _from_the_newest(
    stores: Stores, asked: _Page, period: tuple[int, int], ends_early: bool
) -> list[Place] | None:
    """The page, by looking up the period's traces from the newest. None where that would cost too much."""
    budget = sum(appending.last_id(store, "traces") for store in stores) // (_LOOKUP_COST * len(stores))
    size = _FIRST_WINDOW if ends_early else budget
    inside = _starting_in(period).text
    first_left_out = f"SELECT start_ns FROM traces WHERE {inside} ORDER BY 1 DESC LIMIT 1 OFFSET ?"
    start, end = period
    found: list[Place] = []
    while 0 < size <= budget:
        left_out = merging.in_each(stores, first_left_out, (start, end, size))
        if left_out and not ends_early:
            break
        window = (max(left_out)[0] + 1 if left_out else start, end)
        keys = merging.in_each(stores, f"SELECT {schema.TRACE_KEY} FROM traces WHERE {inside}", window)
        # A trace with a piece in the window may have started before it. A later window has that one.
        within = asked._replace(wanted=_narrowed(asked.wanted, _starting_in(window)))
        matches = _joined(stores, within, [[key for (key,) in keys]])
        found += matches
        if not left_out or len(found) >= (asked.limit or 0):
            return found
        if not matches:  # While they keep coming, the page will fill.
            budget -= size
        end, size = window[0], min(2 * size, budget)
    return None


def _in_one(store: sqlite3.Connection, asked: _Page) -> list[Place]:
    _, whole, somewhere, everywhere, _ = asked.wanted
    return _select(store, "traces", [*whole, *somewhere, *everywhere], asked)


def _joined(stores: Stores, asked: _Page, keys: Iterable[Collection[str]]) -> list[Place]:
    _, whole, somewhere, everywhere, calls = asked.wanted
    facts = [*(("max", each) for each in somewhere), *(("min", each) for each in everywhere)]
    table = merging.join_traces(stores, keys, facts, strays=bool(calls))
    return _select(stores[0], table, [*whole, *(Sql(f"fact_{n}") for n in range(len(facts)))], asked)


def _select(store: sqlite3.Connection, table: str, conditions: list[Sql], asked: _Page) -> list[Place]:
    condition = filters.joined("AND", conditions)
    return store.execute(
        f"SELECT {asked.rank}, trace_id FROM {table} WHERE {condition.text} ORDER BY 1 DESC, 2 DESC LIMIT ?",
        (*condition.parameters, -1 if asked.limit is None else asked.limit),
    ).fetchall()


def _narrowed(wanted: Wanted, condition: Sql) -> Wanted:
    return wanted._replace(whole=[condition, *wanted.whole])


def _starting_in(period: tuple[int, int]) -> Sql:
    return Sql("start_ns >= ? AND start_ns < ?", period)


def _one_of(choices: Mapping[str, str], choice: str, what: str) -> str:
    if choice not in choices:
        raise QueryError(f"The {what} must be {' or '.join(choices)}, not {choice!r}.")
    return choices[choice]
