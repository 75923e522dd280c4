"""Find traces, a page at a time, and summarise each."""

from __future__ import annotations

import json
import re
import sqlite3
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from ..records import SpanRecord, UsageEvent
from ..settings import did_you_mean
from . import filters, rows, schema, spend, times
from .errors import QueryError
from .filters import Sql
from .spend import NOTHING, Spend
from .times import When

if TYPE_CHECKING:
    from ..usage.prices import PriceTable

# By order, what it sorts on, largest first.
ORDERS = {"newest": "start_ns", "slowest": "end_ns - start_ns"}
STATUSES = {"ok": "error_count = 0", "error": "error_count > 0"}


class TraceSummary(NamedTuple):
    trace_id: str
    name: str  # of the root, or of the first span if the root is missing
    start_ns: int
    end_ns: int
    status: str  # error if any span failed, else ok
    span_count: int
    error_count: int
    missing_parent: bool
    attributes: dict[str, Any]  # of the span that gives the name
    spend: Spend
    cursor: str  # pass it as ``after`` to get the traces that follow

    def to_dict(self) -> dict[str, Any]:
        fields = self._asdict()
        del fields["spend"]
        timing = {"start": times.iso(self.start_ns), "duration_ms": (self.end_ns - self.start_ns) / 1e6}
        return {**fields, **timing, **self.spend.to_dict()}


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
) -> Sql:
    """The filters as one condition on ``traces``, the cheap ones first."""
    for field in fields:
        if field not in filters.LEDGER_FIELDS:
            hint = did_you_mean(field, [*(matching.__kwdefaults__ or ()), *filters.LEDGER_FIELDS])
            raise QueryError(
                f"There is no filter {field!r}.{hint} For an attribute, use where={{{field!r}: ...}}."
            )
    start, end = times.window(since, until, tz)
    conditions = [] if since is None else [Sql("start_ns >= ?", (start,))]
    if until is not None:
        conditions.append(Sql("start_ns < ?", (end,)))
    if status is not None:
        conditions.append(Sql(_one_of(STATUSES, status, "status")))
    for comparison, length in ((">=", min_duration), ("<=", max_duration)):
        if length is not None:
            conditions.append(Sql(f"end_ns - start_ns {comparison} ?", (times.duration_ns(length),)))
    if name:
        conditions.append(filters.traces_named(name))
    if model:
        conditions.append(filters.traces_where({"model": model}))
    if where or fields:
        conditions.append(filters.traces_where({**(where or {}), **fields}))
    if search:
        conditions.append(filters.traces_mentioning(search))
    return filters.joined("AND", conditions)


def page(
    connection: sqlite3.Connection,
    prices: PriceTable,
    condition: Sql,
    limit: int | None = None,
    after: str | None = None,
    order: str = "newest",
) -> list[TraceSummary]:
    rank = _one_of(ORDERS, order, "order")
    if limit is not None and not 0 <= limit <= times.LATEST_NS:
        raise QueryError(f"The limit must be a number of traces, not {limit}.")
    if after:
        position = re.fullmatch(r"([0-9]{1,19}):([0-9a-f]+)", after)
        if not position or int(position[1]) > times.LATEST_NS:
            raise QueryError(f"{after!r} is no cursor. Take it from the last trace of the page before.")
        following = Sql(f"({rank}, trace_id) < (?, ?)", (int(position[1]), position[2]))
        condition = filters.joined("AND", [following, condition])
    found = connection.execute(
        f"SELECT id, trace_id, start_ns, end_ns, span_count, error_count, {rank} FROM traces "
        f"WHERE {condition.text} ORDER BY {rank} DESC, trace_id DESC LIMIT ?",
        (*condition.parameters, -1 if limit is None else limit),
    )
    return [_summary(connection, prices, *row) for row in found]


def finished_after(connection: sqlite3.Connection, span_position: int) -> set[str]:
    """The traces whose root, or a span that continued a remote trace, was stored after a position."""
    query = f"SELECT trace_id FROM spans WHERE id > ? AND (parent_id IS NULL OR flags & {rows.REMOTE_PARENT})"
    return {trace_id for (trace_id,) in connection.execute(query, (span_position,))}


def spans_of(connection: sqlite3.Connection, trace_id: str) -> Iterator[SpanRecord]:
    condition, parameters = schema.starting_with(trace_id)
    columns = ", ".join(rows.SPAN_COLUMNS)
    query = f"SELECT {columns} FROM spans WHERE trace = (SELECT id FROM traces WHERE {condition})"
    return map(rows.to_span, connection.execute(query, parameters))


def calls_of(connection: sqlite3.Connection, trace_id: str) -> Iterator[UsageEvent]:
    query = f"SELECT {', '.join(rows.USAGE_COLUMNS)} FROM usage WHERE trace_id = ?"
    return map(rows.to_usage, connection.execute(query, (trace_id,)))


def _one_of(choices: Mapping[str, str], choice: str, what: str) -> str:
    if choice not in choices:
        raise QueryError(f"The {what} must be {' or '.join(choices)}, not {choice!r}.")
    return choices[choice]


def _summary(
    connection: sqlite3.Connection,
    prices: PriceTable,
    number: int,
    trace_id: str,
    start_ns: int,
    end_ns: int,
    span_count: int,
    error_count: int,
    rank: int,
) -> TraceSummary:
    [(name, attributes, missing_parent)] = connection.execute(
        """
        SELECT name, attributes, EXISTS (
            SELECT 1 FROM spans WHERE trace = :id
            AND parent_id NOT IN (SELECT span_id FROM spans WHERE trace = :id)
        ) FROM spans WHERE trace = :id ORDER BY parent_id IS NOT NULL, start_ns, end_ns DESC LIMIT 1
        """,
        {"id": number},
    )
    total = NOTHING
    for event in calls_of(connection, trace_id):
        total = total.plus(spend.of_event(event, prices))
    return TraceSummary(
        trace_id=trace_id,
        name=name,
        start_ns=start_ns,
        end_ns=end_ns,
        status="error" if error_count else "ok",
        span_count=span_count,
        error_count=error_count,
        missing_parent=bool(missing_parent),
        attributes=json.loads(attributes),
        spend=total,
        cursor=f"{rank}:{trace_id}",
    )
