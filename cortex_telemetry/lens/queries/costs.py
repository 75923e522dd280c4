"""The bill: sum the ledger in SQL, in groups that share one price, and price each group once.

SQLite and PostgreSQL run the same statements.
"""

from __future__ import annotations

import heapq
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import timezone, tzinfo
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any, cast

from ...config.settings import did_you_mean
from ...records import Tokens, UsageEvent
from ...usage.prices.rates import EXACT
from .. import times
from ..db import appending, conditions, rows, schema
from ..db.conditions import ALWAYS, Database, Sql, joined, within
from ..errors import QueryError
from . import periods, sorting, spend
from .merging import Stores, temporary_table
from .periods import TIME_FORMATS
from .price_book import PriceBook
from .report import CostRow, Gap, Key
from .spend import Spend

FIELDS = (*conditions.LEDGER_FIELDS, *TIME_FORMATS)
MAX_FIELDS = 32
ALL_TIME = (times.EARLIEST_NS, times.LATEST_NS)
_SECOND_OF_WEEK = f"(time_ns / {times.SECOND_NS} + {3 * 86_400}) % {7 * 86_400}"  # 1970 began on a Thursday.
# A number that two irregular calls share only if they can be priced as one sum. It is negative, and
# unique, for a call that cannot. Calls from a store of version 1 have no shape, so it is worked out here.
_OLD_SHAPE = " + ".join(
    f"CASE WHEN {count} > {part} THEN {2**bit} ELSE 0 END"
    for bit, (count, part) in enumerate(
        [
            *((count, "0") for count in rows.COUNTS[2:6]),
            *((count, "0") for count in rows.COUNTS if count.endswith(("_image", "_video"))),
            ("cache_write", "cache_write_1h"),
        ]
    )
)
_IRREGULAR_SHAPE = (
    f"CASE WHEN shape < {rows.PRICED_ALONE} THEN shape WHEN shape IS NOT NULL THEN -id "
    f"WHEN additive = 1 OR input IS NULL THEN {rows.PRICED_ALONE} + {_OLD_SHAPE} ELSE -id END"
)
_CALL_ORDER = itemgetter(*map(rows.USAGE_COLUMNS.index, ("time_ns", "event_id")))
# The first six counts, each without the others that it includes. They are the bits of a shape.
_PARTS = {
    "input": "input - cache_read - cache_write",
    "output": "output - reasoning",
    "cache_read": "cache_read",
    "cache_write": "cache_write - cache_write_1h",
    "cache_write_1h": "cache_write_1h",
    "reasoning": "reasoning",
}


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


def ranked(
    found: Iterable[CostRow], by: Sequence[str], sort: str | None, limit: int | None
) -> Sequence[CostRow]:
    """By period and then dearest first, or by one column: names from A to Z, figures from the largest."""
    if sort is not None and sort not in (*by, *Spend._fields):
        raise QueryError(f"Sort by one of {', '.join((*by, *Spend._fields))}, not {sort!r}.")
    leading = [place for place, field in enumerate(by) if (field == sort if sort else field in TIME_FORMATS)]
    figure = Spend._fields.index(sort if sort in Spend._fields else "cost_usd")

    def order(row: CostRow) -> tuple[Any, ...]:
        key, amounts = row
        first = [(key[place] is None, key[place]) for place in leading]
        return first, EXACT.minus(amounts[figure]), [value or "" for value in key]

    return sorting.in_order(found, order) if limit is None else heapq.nsmallest(limit, found, order)


class Bill:
    """One snapshot of a ledger. ``tables`` maps each table of calls to the condition on its rows."""

    def __init__(self, database: Database, book: PriceBook, tables: dict[str, Sql]) -> None:
        self.database, self.book, self.tables = database, book, tables
        self._is_sqlite = isinstance(database, (sqlite3.Connection, Stores))
        self.notes: list[str] = []
        self.lost_in_spool: list[tuple[int, int]] = []  # the time and the number of calls
        self._gaps: Counter[tuple[Any, ...]] = Counter()
        self._examples: dict[tuple[int, int], UsageEvent] = {}

    def gaps(self) -> list[Gap]:
        """Why the calls that have been summed so far are unpriced or incomplete."""
        found = [Gap._make((*cause, calls)) for cause, calls in self._gaps.items()]
        return sorted(found, key=lambda gap: (-gap.calls, [part or "" for part in gap[:-1]]))

    def any_call(self, condition: Sql) -> bool:
        query = self._union([Sql("1")], condition)
        return bool(list(self.database.execute(f"{query.text} LIMIT 1", query.parameters)))

    def count(self) -> int:
        query = self._union([Sql("count(*)")], ALWAYS)
        return sum(count for (count,) in self.database.execute(*query))

    def extent(self) -> tuple[int, int] | None:
        """The times of the first call and of the last."""
        ends = [f"(SELECT {end}(time_ns) FROM {table})" for table in self.tables for end in ("min", "max")]
        found = self.database.execute(f"SELECT {', '.join(ends)}")
        known = [time_ns for row in found for time_ns in row if time_ns is not None]
        return (min(known), max(known)) if known else None

    def require_known(self, field: str) -> None:
        """Refuse a bare name that no call has: it is likely a slip, and would give a misleading bill."""
        if field in conditions.LEDGER_FIELDS or conditions.attribute_key(field) != field:
            return
        if field in TIME_FORMATS:
            raise QueryError(
                f"Choose a {field} with since and until. For an attribute, write attributes.{field}."
            )
        is_set = conditions.compare(conditions.call_value(field), conditions.Filter(field, "!=", None))
        if field.startswith((conditions.RESOURCE, conditions.SCORE)) or self.any_call(is_set):
            return
        if self.any_call(ALWAYS):
            hint = did_you_mean(field, FIELDS) or f" The fields are {', '.join(FIELDS)}."
            raise QueryError(f"{field!r} is no field, and no call has an attribute of that name.{hint}")

    def calls(self, condition: Sql, columns: Sequence[Sql] = ()) -> Iterable[rows.Row]:
        """The calls in order of time, each as USAGE_COLUMNS and then ``columns``."""
        query = self._union([Sql(", ".join(rows.USAGE_COLUMNS)), *columns], condition)
        return self._merged(Sql(f"{query.text} ORDER BY time_ns, event_id", query.parameters), _CALL_ORDER)

    def priced(self, row: rows.Row) -> tuple[UsageEvent, Spend, tuple[str, ...]]:
        """A row's call, its spend, and the reasons for any part that is unpriced."""
        event = rows.to_usage(row)
        cost = self.book.price(row[1], event)
        return event, spend.of_calls(1, event.incomplete, event.tokens, cost), cost.gaps

    def spend_by(
        self,
        by: Sequence[str],
        period: tuple[int, int] = ALL_TIME,
        condition: Sql = ALWAYS,
        tz: tzinfo | None = timezone.utc,
    ) -> Iterator[CostRow]:
        """Each key once, in no particular order. Memory does not grow with their number."""
        stored = [field for field in by if field not in TIME_FORMATS]
        timed = [field for field in by if field in TIME_FORMATS]
        keys = list(map(conditions.call_value, stored))
        if self._is_sqlite:  # With no +, it would walk a key's index, which reads the rows in random order.
            keys = [Sql(f"+{key.text}", key.parameters) for key in keys]
        slot = periods.slot_seconds(timed)
        first, last = self.extent() or (0, 0)
        first, last = max(first, period[0]), min(last, period[1])
        if timed:  # One slot of time stands in for all the fields of time.
            keys.append(Sql(f"{periods.wall_clock(tz, first, last)} / {slot}"))
        positions = [[*stored, *timed].index(field) for field in by]
        width = len(keys)

        @lru_cache(maxsize=1024)
        def labels(number: int) -> list[str]:
            return [periods.label(field, number * slot) for field in timed]

        def key_of(group: rows.Row) -> Key:
            values = (*group[: width - 1], *labels(group[width - 1]))
            return tuple([values[position] for position in positions])

        query = self._sums(
            keys, *self._band(first, last), joined("AND", [within("time_ns", period), condition])
        )
        groups = self._merged(query, lambda group: [(key is not None, key) for key in group[:width]])
        plain_key: Callable[[rows.Row], Key] = itemgetter(slice(width))
        for key, alike in groupby(groups, key_of if timed else plain_key):
            yield CostRow(key, spend.total(self._spend_of(*group[width:]) for group in alike))

    def by_trace(self, condition: Sql) -> Sql:
        """A query for each ``trace_id`` and its ``cost``, in billionths of a dollar, in one SQLite store.

        Calls that can be priced as one sum have one rate for each count, so SQL can do the multiplying.
        """
        store = cast(sqlite3.Connection, self.database)
        band, _ = self._band(*(self.extent() or (0, 0)))
        kind, regular = f"({band}) * 64 + shape", joined("AND", [Sql("shape < 64"), condition])
        kinds = self._union([Sql(f"tariff, {kind}, min(time_ns), min(input)")], regular, "GROUP BY 1, 2")
        rates = [(*group[:2], *self._rates(*group)) for group in store.execute(*kinds)]
        names = ["of_tariff", "of_kind", "fee", *(f"per_{count}" for count in _PARTS)]
        temporary_table(store, "rates", f"{' INTEGER, '.join(names)}, UNIQUE (of_tariff, of_kind)")
        appending.add_rows(store, "rates", names, rates)
        temporary_table(store, "priced", "trace_id, cost")
        irregular = self.spend_by(["trace_id"], condition=joined("AND", [Sql(schema.IRREGULAR), condition]))
        priced = ((trace_id, _billionths(amount)) for (trace_id,), amount in irregular)
        appending.add_rows(store, "priced", ("trace_id", "cost"), priced)
        cost = " + ".join(f"per_{count} * ({part})" for count, part in _PARTS.items())
        return Sql(
            "SELECT trace_id, CAST(round(total(cost)) AS INTEGER) AS cost FROM ("
            f"SELECT trace_id, fee + {cost} AS cost FROM usage CROSS JOIN rates "
            f"ON of_tariff = tariff AND of_kind = {kind} WHERE {regular.text} "
            "UNION ALL SELECT * FROM priced) WHERE trace_id NOTNULL GROUP BY 1",
            regular.parameters,
        )

    def _rates(self, tariff: int, kind: int, time_ns: int, size: int) -> list[float]:
        """The fee for a call of this band and shape, and then what a token of each of _PARTS adds."""

        def cost(
            calls: int, plain: int, output: int, read: int, write: int, hour: int, thought: int
        ) -> float:
            counts = plain + read + write + hour, output + thought, read, write + hour, hour, thought
            group = tariff, kind, 0, None, None, calls, time_ns, size, None, None, 0
            return _billionths(self._spend_of(*group, *counts, *[0] * (len(rows.COUNTS) - len(counts))))

        # A count that the shape lacks stays at zero, since it may have no price.
        ones = [kind >> bit & 1 for bit in range(len(_PARTS))]
        base = cost(2, *ones)
        doubled = [[*ones[:place], 2 * one, *ones[place + 1 :]] for place, one in enumerate(ones)]
        return [cost(3, *ones) - base, *(cost(2, *parts) - base for parts in doubled)]

    def _merged(self, query: Sql, order: Callable[[rows.Row], Any]) -> Iterable[rows.Row]:
        """The rows of an ordered query."""
        if isinstance(self.database, Stores):
            return heapq.merge(*(store.execute(*query) for store in self.database), key=order)
        return self.database.execute(*query)

    def _sums(self, keys: list[Sql], band: str, bands: int, chosen: Sql) -> Sql:
        """The keys and then the arguments of ``_spend_of``, for each group, in order of the keys.

        Most calls have only six counts, and leaving out the other columns makes their sorting twice as fast.
        """
        sums = [f"CAST(sum({count}) AS BIGINT)" for count in ("charged", *rows.COUNTS)]
        common = "count(*), min(time_ns), min(input)"
        places = [str(place) for place in range(1, len(keys) + 6)]
        number, grouping = band, places[:-3]
        if not self._is_sqlite:
            # PostgreSQL expects a group for each time and size in the band's expression, and so adds up in
            # one process. It knows that a bit has two values.
            bits = {2**bit: f"({band}) & {2**bit} > 0" for bit in range((bands - 1).bit_length())}
            number = (
                " + ".join(f"CASE WHEN {bit} THEN {value} ELSE 0 END" for value, bit in bits.items()) or "0"
            )
            grouping = [*places[:-4], "shape", *bits.values()]
        columns = [f"tariff, ({number}) * 64 + shape, 0, NULL, NULL, {common}, NULL, NULL, 0", *sums[1:7]]
        regular = self._union(
            [*keys, *map(Sql, columns + ["0"] * len(sums[7:]))],
            joined("AND", [Sql("shape < 64"), chosen]),
            f"GROUP BY {', '.join(grouping)}",
        )
        columns = [f"tariff, {band}, 1 + 2 * ({_IRREGULAR_SHAPE}), incomplete, endpoint, {common}"]
        irregular = self._union(
            [*keys, *map(Sql, [*columns, "min(other_models), min(unknown_counts)", *sums])],
            joined("AND", [Sql(schema.IRREGULAR), chosen]),
            f"GROUP BY {', '.join(places)}, input IS NULL, charged IS NULL",
        )
        order = f"ORDER BY {', '.join(places[:-5])}" if keys else ""
        return Sql(
            f"{irregular.text} UNION ALL {regular.text} {order}", irregular.parameters + regular.parameters
        )

    def _union(self, columns: Sequence[Sql], condition: Sql, ending: str = "") -> Sql:
        selected = ", ".join(column.text for column in columns)
        own = tuple(parameter for column in columns for parameter in column.parameters)
        parts = [(table, joined("AND", [counts, condition])) for table, counts in self.tables.items()]
        return Sql(
            " UNION ALL ".join(
                f"SELECT {selected} FROM {table} AS usage WHERE {where.text} {ending}"
                for table, where in parts
            ),
            tuple(parameter for _, where in parts for parameter in own + where.parameters),
        )

    def _spend_of(
        self,
        tariff: int,
        band: int,
        irregular: int,
        incomplete: str | None,
        endpoint: str | None,
        calls: int,
        time_ns: int,
        size: int | None,
        other_models: str | None,
        unknown_counts: str | None,
        charged: int | None,
        *counts: int,
    ) -> Spend:
        tokens = rows.to_tokens(counts, other_models)
        example = None if irregular else self._examples.get((tariff, band))
        if example is None:
            provider, model, requested_model, tier, operation, _ = self.book.tariffs[tariff]
            example = UsageEvent(
                "", operation, provider, model, requested_model,
                tokens if calls == 1 or size is None else Tokens(size), tier, {}, False,
                times.from_ns(time_ns), incomplete=incomplete,
                unknown_counts=rows.to_unknown_counts(unknown_counts),
                charged_usd=rows.to_charge(charged) if irregular else None,
            )  # fmt: skip
            if not irregular:
                self._examples[tariff, band] = example
        if tokens is None or irregular < 0:
            cost = self.book.price(tariff, example)
        else:
            total, event = tokens, example
            cost = self.book.best(
                tariff, lambda table: table.price_group(event, total, calls, event.charged_usd)
            )
        if cost.gaps or incomplete:
            model = example.provider, example.model or example.requested_model, example.service_tier
            for reason in cost.gaps:
                self._gaps[("unpriced", *model, reason, None)] += calls
            if incomplete:
                self._gaps[("incomplete", *model, incomplete, endpoint)] += calls
        return spend.of_calls(calls, incomplete, tokens, cost)

    def _band(self, first: int, last: int) -> tuple[str, int]:
        """SQL for a number that two calls of a tariff share only if no boundary of its prices parts them.

        The second result is how many values that number may have.
        """
        self._examples.clear()
        by_band, most = defaultdict(list), 1
        for tariff in self.book.tariffs:
            sizes, starts, seconds = self.book.boundaries(tariff)
            inside = [start for start in starts if first < start <= last]
            band = "0"
            most = max(most, (len(sizes) + 1) * (len(inside) + 1) * (len(seconds) + 1))
            for value, edges in ("input", sizes), ("time_ns", inside), (_SECOND_OF_WEEK, seconds):
                if edges:
                    earlier = "" if band == "0" else f"({band}) * {len(edges) + 1} + "
                    band = earlier + _edges_reached(value, edges)
            by_band[band].append(str(tariff))
        by_band.pop("0", None)
        cases = " ".join(f"WHEN tariff IN ({', '.join(ids)}) THEN {band}" for band, ids in by_band.items())
        return f"CASE {cases} ELSE 0 END" if cases else "0", most


def _billionths(amount: Spend) -> float:
    return float(EXACT.scaleb(amount.cost_usd, 9))


def _edges_reached(value: str, edges: Collection[int]) -> str:
    cases = " ".join(f"WHEN {value} < {edge:d} THEN {count}" for count, edge in enumerate(sorted(edges)))
    return f"CASE {cases} ELSE {len(edges)} END"
