"""The bill: sum the ledger in SQL, in groups that share one price, and price each group once."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any

from ...config.settings import did_you_mean
from ...records import Tokens, UsageEvent
from ...usage.prices.rates import Rates
from .. import times
from ..db import filters, rows
from ..db.filters import Sql
from ..errors import QueryError
from ..views.report import CostRow, Key
from . import merging, spend
from .spend import Spend

if TYPE_CHECKING:
    from ...usage.prices.table import PriceTable

TIME_FORMATS = {"minute": "%Y-%m-%dT%H:%M", "hour": "%Y-%m-%dT%H:00", "day": "%Y-%m-%d", "month": "%Y-%m"}
FIELDS = (*filters.LEDGER_FIELDS, *TIME_FORMATS)
MAX_FIELDS = 32
# Every zone is a whole number of these from UTC, and changes its clocks at the start of one.
_QUARTER_HOUR = 900
_SECOND = timedelta(seconds=1)


def checked_fields(by: str | Sequence[str]) -> tuple[str, ...]:
    named = [field.strip() for field in by.split(",")] if isinstance(by, str) else by
    fields = tuple(dict.fromkeys(field for field in named if field))
    if len(fields) > MAX_FIELDS:
        raise QueryError(f"Group by at most {MAX_FIELDS} fields, not {len(fields)}.")
    for field in fields:
        if field in Spend._fields:
            raise QueryError(
                f"{field!r} is a column of every report. For an attribute, write attributes.{field}."
            )
    return fields


def _require_known(stores: merging.Stores, field: str) -> None:
    """Refuse a bare name that no call has: it is likely a slip, and would give a misleading bill."""
    if field in filters.LEDGER_FIELDS or filters.attribute_key(field) != field:
        return

    def any_call(condition: str, *parameters: str) -> bool:
        query = f"SELECT 1 FROM usage WHERE {condition} LIMIT 1"
        return any(store.execute(query, parameters).fetchall() for store in stores)

    if any_call("1") and not any_call("instr(attributes, ?)", f"{rows.to_json(field)}:"):
        hint = did_you_mean(field, FIELDS) or f" The fields are {', '.join(FIELDS)}."
        raise QueryError(f"{field!r} is no field, and no call has an attribute of that name.{hint}")


def sum_by(
    stores: merging.Stores,
    prices: PriceTable,
    by: tuple[str, ...],
    period: tuple[int, int],
    where: Mapping[str, Any],
    tz: tzinfo | None,
) -> list[CostRow]:
    for field in (*(field for field in by if field not in TIME_FORMATS), *where):
        _require_known(stores, field)
    once = merging.without_repeats(stores, "usage", "event_id")
    condition = filters.joined("AND", [once, filters.calls_where(where)])
    totals: dict[Key, Spend] = {}
    for store in stores:
        for key, amount in _parts(store, prices, by, period, condition, tz):
            totals[key] = totals[key].plus(amount) if key in totals else amount

    # Each sort is stable, and keeps the order of those before it among its ties.
    ranked = list(map(CostRow._make, totals.items()))
    ranked.sort(key=lambda row: [value or "" for value in row.key])
    ranked.sort(key=attrgetter("spend.cost_usd"), reverse=True)
    if timed := [field for field in by if field in TIME_FORMATS]:
        period_of = _picker(by, timed)
        ranked.sort(key=lambda row: period_of(row.key))
    return ranked


def _parts(
    connection: sqlite3.Connection,
    prices: PriceTable,
    by: tuple[str, ...],
    period: tuple[int, int],
    condition: Sql,
    tz: tzinfo | None,
) -> Iterator[tuple[Key, Spend]]:
    """One store's part of the bill. A key may come several times."""
    [(first, last)] = connection.execute(
        "SELECT (SELECT min(time_ns) FROM usage), (SELECT max(time_ns) FROM usage)"
    )
    if first is None:
        return
    if period[0] > first or period[1] <= last:  # Over everything, a plain scan beats the index.
        condition = filters.joined("AND", [Sql("time_ns >= ? AND time_ns < ?", period), condition])

    # The tariff stands in for its five fields, and one slot of time for all the fields of time.
    stored = [field for field in by if field not in TIME_FORMATS and field not in rows.TARIFF_FIELDS]
    timed = [field for field in by if field in TIME_FORMATS]
    tariffs = {row[0]: row[1:] for row in connection.execute("SELECT * FROM tariffs")}
    slot = 60 if "minute" in timed else 3600 if "hour" in timed else 86_400
    band = _price_band(prices, tariffs, max(first, period[0]), min(last, period[1]))
    keys = list(map(filters.ledger_value, stored))
    if timed:
        keys.append(Sql(f"{_wall_clock(connection, tz)} / {slot}"))

    @lru_cache(maxsize=1024)
    def labels(number: int) -> list[str]:
        start = times.from_ns(number * slot * times.SECOND_NS)
        return [start.strftime(TIME_FORMATS[field]) for field in timed]

    in_order = _picker([*rows.TARIFF_FIELDS, *stored, *timed], by)
    for tariff, values, amount in _priced_groups(connection, prices, band, keys, condition):
        key = in_order((*tariffs[tariff], *values[: len(stored)], *(labels(values[-1]) if timed else ())))
        yield key, amount


def _priced_groups(
    connection: sqlite3.Connection, prices: PriceTable, band: str, keys: list[Sql], condition: Sql
) -> Iterator[tuple[int, rows.Row, Spend]]:
    """The tariff, the keys and the spend of each group of calls that share those and a band."""
    # A call whose counts cannot be added to others' before pricing is a group of its own.
    apart = "CASE WHEN additive OR input IS NULL THEN 0 ELSE id END"
    grouping = ["tariff", band, apart, *(key.text for key in keys)]
    sums = ["count(*)", "count(incomplete)", "min(id)", *(f"sum({count})" for count in rows.COUNTS)]
    positions = ", ".join(str(position + 1) for position in range(len(grouping)))
    groups = connection.execute(
        f"SELECT {', '.join(grouping + sums)} FROM usage WHERE {condition.text} GROUP BY {positions}",
        (*(parameter for key in keys for parameter in key.parameters), *condition.parameters),
    )
    width = len(grouping)
    for (tariff, _), alike in groupby(groups, itemgetter(0, 1)):
        example = None
        for group in alike:
            calls, incomplete, some_id = group[width : width + 3]
            example = example or _call(connection, some_id)
            if example.tokens is None:
                amount = spend.of_calls(calls, incomplete, None, None)
            elif example.tokens.other_models:
                amount = spend.of_event(example, prices)
            else:
                tokens = Tokens._make((*group[width + 3 :], ()))
                amount = spend.of_calls(
                    calls, incomplete, tokens, prices.cost_of_group(example, tokens, calls)
                )
            yield tariff, group[3:width], amount


def _picker(names: Sequence[str], wanted: Sequence[str]) -> Callable[[Key], Key]:
    positions = [names.index(name) for name in wanted]
    return lambda values: tuple([values[position] for position in positions])


def _wall_clock(connection: sqlite3.Connection, tz: tzinfo | None) -> str:
    """SQL for what a clock in that zone showed at a call, as seconds since it showed 1970."""
    seconds = f"time_ns / {times.SECOND_NS}"
    if tz is timezone.utc:
        return seconds

    @lru_cache(maxsize=1024)
    def offset(quarter: int) -> int:
        moment = datetime.fromtimestamp(quarter * _QUARTER_HOUR, timezone.utc).astimezone(tz)
        return (moment.utcoffset() or timedelta()) // _SECOND

    connection.create_function("utc_offset", 1, offset)
    return f"({seconds} + utc_offset({seconds} / {_QUARTER_HOUR}))"


def _price_band(prices: PriceTable, tariffs: Mapping[int, rows.Row], first: int, last: int) -> str:
    """SQL for a number that two calls of a tariff share only if the same row of prices fits them.

    Calls with no counts share -1, and one that used several models has a lower number of its own.
    """
    by_band = defaultdict(list)
    for tariff, (provider, model, requested_model, *_) in tariffs.items():
        rates = [Rates(row) for _, row, _ in prices.matches(provider, model, requested_model)]
        starts = {times.to_ns(each.start) for each in rates if each.start}
        clocks = {clock for each in rates for clock in each.hours or ()}
        edges = {
            "input": {each.above + 1 for each in rates if each.above >= 0},
            "time_ns": {start for start in starts if first < start <= last},
            f"time_ns % {times.DAY_NS}": {times.since_midnight_ns(clock) for clock in clocks},
        }
        band = "0"
        for value, its_edges in edges.items():
            if its_edges:
                band = f"({band}) * {len(its_edges) + 1} + {_edges_reached(value, its_edges)}"
        by_band[band].append(str(tariff))
    by_band.pop("0", None)
    cases = " ".join(f"WHEN tariff IN ({', '.join(ids)}) THEN {band}" for band, ids in by_band.items())
    return f"CASE WHEN input IS NULL THEN -1 WHEN other_models IS NOT NULL THEN -1 - id {cases} ELSE 0 END"


def _edges_reached(value: str, edges: Collection[int]) -> str:
    cases = " ".join(f"WHEN {value} < {edge:d} THEN {count}" for count, edge in enumerate(sorted(edges)))
    return f"CASE {cases} ELSE {len(edges)} END"


def _call(connection: sqlite3.Connection, number: int) -> UsageEvent:
    [row] = connection.execute(f"SELECT {', '.join(rows.USAGE_COLUMNS)} FROM usage WHERE id = ?", (number,))
    return rows.to_usage(row)
