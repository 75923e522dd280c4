"""The bill: sum the ledger in SQL, in groups that share one price, and price each group once."""

from __future__ import annotations

import csv
import io
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import timezone, tzinfo
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from ..records import Tokens, UsageEvent
from ..redaction import printable
from ..settings import did_you_mean
from ..usage.rates import Rates
from . import filters, merging, rows, spend, times
from .errors import QueryError
from .filters import Sql
from .spend import NOTHING, Spend

if TYPE_CHECKING:
    from ..usage.prices import PriceTable

TIME_FORMATS = {"minute": "%Y-%m-%dT%H:%M", "hour": "%Y-%m-%dT%H:00", "day": "%Y-%m-%d", "month": "%Y-%m"}
FIELDS = (*filters.LEDGER_FIELDS, *TIME_FORMATS)
MAX_FIELDS = 32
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
            totals[key] = totals.get(key, NOTHING).plus(amount)

    period_of = _picker(by, [field for field in by if field in TIME_FORMATS])
    ranked = [CostRow(key, amount) for key, amount in totals.items()]
    ranked.sort(key=lambda row: (period_of(row.key), -row.spend.cost_usd, [value or "" for value in row.key]))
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
    slot_ns = _slot_seconds(timed, tz) * times.SECOND_NS
    band = _price_band(prices, tariffs, max(first, period[0]), min(last, period[1]))
    keys = [*map(filters.ledger_value, stored), *([Sql(f"time_ns / {slot_ns}")] if timed else [])]

    @lru_cache(maxsize=1024)
    def labels(slot: int) -> list[str]:
        return [times.from_ns(slot * slot_ns, tz).strftime(TIME_FORMATS[field]) for field in timed]

    in_order = _picker([*rows.TARIFF_FIELDS, *stored, *timed], by)
    for tariff, values, amount in _priced_groups(connection, prices, band, keys, condition):
        key = in_order((*tariffs[tariff], *values[: len(stored)], *(labels(values[-1]) if timed else ())))
        yield key, amount


def _priced_groups(
    connection: sqlite3.Connection, prices: PriceTable, band: str, keys: list[Sql], condition: Sql
) -> Iterator[tuple[int, rows.Row, Spend]]:
    """The tariff, the keys and the spend of each group of calls that share those and a band."""
    grouping = ["tariff", band, *(key.text for key in keys)]
    sums = ["count(*)", "count(incomplete)", "min(id)", *(f"sum({count})" for count in rows.COUNTS)]
    positions = ", ".join(str(position + 1) for position in range(len(grouping)))
    groups = connection.execute(
        f"SELECT {', '.join(grouping + sums)} FROM usage WHERE {condition.text} GROUP BY {positions}",
        (*(parameter for key in keys for parameter in key.parameters), *condition.parameters),
    )
    for (tariff, band_number), alike in groupby(groups, itemgetter(0, 1)):
        example = None
        for group in alike:
            calls, incomplete, some_id, *counts = group[len(grouping) :]
            example = example or _call(connection, some_id)
            if band_number < 0:
                amount = spend.of_event(example, prices)
            else:
                tokens = Tokens(*counts)
                amount = spend.of_calls(
                    calls, incomplete, tokens, prices.cost_of_group(example, tokens, calls)
                )
            yield tariff, group[2 : len(grouping)], amount


def _picker(names: Sequence[str], wanted: Sequence[str]) -> Callable[[Key], Key]:
    positions = [names.index(name) for name in wanted]
    return lambda values: tuple([values[position] for position in positions])


def _slot_seconds(timed: Sequence[str], tz: tzinfo | None) -> int:
    """The longest stretch of time that never straddles two of the periods asked for."""
    if "minute" in timed:
        return 60
    if tz is not timezone.utc:
        return 900  # Every zone is a whole number of quarter hours from UTC.
    return 3600 if "hour" in timed else 86_400


def _price_band(prices: PriceTable, tariffs: Mapping[int, rows.Row], first: int, last: int) -> str:
    """SQL for a number that two calls of a tariff share only if they can be priced as one.

    A call that must be priced alone gets a negative number of its own.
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
    return f"CASE WHEN NOT additive THEN -id {cases} ELSE 0 END"


def _edges_reached(value: str, edges: Collection[int]) -> str:
    cases = " ".join(f"WHEN {value} < {edge:d} THEN {count}" for count, edge in enumerate(sorted(edges)))
    return f"CASE {cases} ELSE {len(edges)} END"


def _call(connection: sqlite3.Connection, number: int) -> UsageEvent:
    [row] = connection.execute(f"SELECT {', '.join(rows.USAGE_COLUMNS)} FROM usage WHERE id = ?", (number,))
    return rows.to_usage(row)
