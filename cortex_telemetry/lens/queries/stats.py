"""How many, how slow and how often failing: spans grouped by any fields, beside the period before.

Durations are sorted in a temporary database, so the percentiles are exact and memory stays bounded.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from ...config.settings import did_you_mean
from .. import times
from ..db import filters, rows, schema
from ..db.conditions import SCORE, Filter, Sql, joined, within
from ..errors import QueryError
from ..times import EARLIEST_NS
from ..wording import counted
from .candidates import Period, longest_trace_ns
from .excerpts import Part
from .merging import Stores

FIGURES = ("count", "errors", "p50_ms", "p95_ms", "p99_ms", "first_token_p50_ms", "first_token_p95_ms")
# By field, the kind of step that naming it asks about.
_STEPS = {**dict.fromkeys(rows.TARIFF_FIELDS, "llm_call"), "tool_name": "tool_execution"}
_SUBJECTS = {"llm_call": "model calls", "tool_execution": "tool calls"}
_CALLS_PROBED = 1000

Figures = dict[str, Any]  # by name in FIGURES; only model calls have the last two


class StatsRow(NamedTuple):
    key: tuple[str | None, ...]  # one value for each field of ``by``
    figures: Figures
    previous: Figures | None  # for the period before, if there is one and it has such spans


class Stats(NamedTuple):
    by: tuple[str, ...]
    rows: list[StatsRow]  # the most frequent first
    groups: int  # how many rows there would be with no limit
    subject: str  # which spans were counted
    before: Period | None
    notes: list[str]  # why the figures may mislead

    def describe(self) -> str:
        text = f"Counts {self.subject}, by their start."
        if self.before is None:
            return f"{text} Give the period a start to compare it with the period before."
        start, end = (f"{times.from_ns(edge):%Y-%m-%d %H:%M}" for edge in self.before)
        return f"{text} The period before is {start} to {end} UTC."

    def to_dict(self) -> dict[str, Any]:
        lines = [
            {**dict(zip(self.by, row.key)), **row.figures, "previous": row.previous} for row in self.rows
        ]
        return {"rows": lines, "groups": self.groups, "subject": self.subject, "notes": self.notes}


def period_before(period: Period, now_ns: int) -> Period | None:
    """As long as the part of ``period`` that has passed, and ending where it starts."""
    start, end = period
    if not EARLIEST_NS < start < now_ns:
        return None
    return max(2 * start - min(end, now_ns), EARLIEST_NS), start


def measure(
    parts: Sequence[Part],
    by: tuple[str, ...],
    period: Period,
    before: Period | None,
    where: Sequence[Filter],
    name: str | None,
    limit: int | None,
) -> Stats:
    named = [*by, *(each.field for each in where)]
    for field in by:
        if field in (*FIGURES, "previous"):
            raise QueryError(
                f"{field!r} is a column of every row. For an attribute, write attributes.{field}."
            )
    for field in named:
        _require_known(Stores(part.db for part in parts), field)
    step = name or next((_STEPS[field] for field in named if field in _STEPS), None)
    tests = [filters.is_step(step)] if step else []
    tests += map(filters.span_matches, where)
    keys = list(map(filters.span_value, by))
    # A child inherits attributes such as the tenant, and counting it too would count its time twice.
    outermost = not step and "name" not in named
    if step:
        subject = _SUBJECTS.get(step, f"the spans named {step}")
    else:
        subject = "the outermost spans that have these fields" if outermost else "all spans"
    with closing(sqlite3.connect("")) as scratch:
        scratch.execute("CREATE TABLE samples (key, earlier, duration, failed, first_token)")
        whole = (before or period)[0], period[1]
        for part in parts:
            chosen = joined("AND", [part.own("traces"), *tests])
            samples = _samples(part.db, keys, chosen, whole, outermost, step == "llm_call")
            scratch.executemany(f"INSERT INTO samples VALUES (?, ? < {period[0]}, ?, ?, ?)", samples)
        scratch.execute("CREATE INDEX in_order ON samples (earlier, key, duration, failed, first_token)")
        current = "SELECT key FROM samples WHERE earlier = 0 GROUP BY key"
        [(groups,)] = scratch.execute(f"SELECT count(*) FROM ({current})")
        top = scratch.execute(
            f"{current} ORDER BY count(*) DESC, key LIMIT ?", (-1 if limit is None else limit,)
        )
        lines = []
        for (key,) in top.fetchall():
            now, earlier = (_figures(scratch, key, each, step == "llm_call") for each in (0, 1))
            lines.append(StatsRow(tuple(json.loads(key)), now or {}, earlier))
    return Stats(by, lines, groups, subject, before, _sampling_notes(parts, whole))


def _samples(
    db: sqlite3.Connection, keys: list[Sql], chosen: Sql, period: Period, outermost: bool, are_calls: bool
) -> Iterator[tuple[Any, ...]]:
    """For each span that counts: its key, start, duration, failure and time to first token."""
    first_token = filters.span_attribute("time_to_first_token_ms") if are_calls else Sql("NULL")
    traces = within("traces.start_ns", (max(period[0] - longest_trace_ns(db), EARLIEST_NS), period[1]))
    has_usage = Sql("instr(spans.attributes, '\"streamed\":')" if are_calls else "1")
    columns = [has_usage, first_token, *keys]
    found = db.execute(
        "SELECT trace, span_id, parent_id, spans.start_ns, spans.end_ns - spans.start_ns, status = 'error', "
        f"{', '.join(column.text for column in columns)} FROM traces CROSS JOIN spans ON trace = traces.id "
        f"WHERE {traces.text} AND traces.end_ns >= ? AND {chosen.text}",
        (*joined("", columns).parameters, *traces.parameters, period[0], *chosen.parameters),
    )
    for _, of_trace in groupby(found, itemgetter(0)):
        spans = {span[1]: span for span in of_trace if not outermost or None not in span[8:]}
        parents = {span[2] for span in spans.values()} if are_calls else ()
        for _, span_id, parent, start, duration, failed, has_usage, waited, *key in spans.values():
            # An llm_call around several requests, each with its own span, is no call itself.
            is_repeat = (outermost and parent in spans) or (span_id in parents and not has_usage)
            if period[0] <= start < period[1] and not is_repeat:
                yield rows.to_json(key), start, duration, failed, rows.number(waited)


def _figures(scratch: sqlite3.Connection, key: str, earlier: int, are_calls: bool) -> Figures | None:
    group = "FROM samples WHERE earlier = ? AND key = ?"
    [(count, errors, streamed)] = scratch.execute(
        f"SELECT count(*), sum(failed), count(first_token) {group}", (earlier, key)
    )

    def percentile(column: str, size: int, percent: int) -> Any:
        """By nearest rank."""
        query = f"SELECT {column} {group} AND {column} NOTNULL ORDER BY 1 LIMIT 1 OFFSET ?"
        return size and scratch.execute(query, (earlier, key, (size * percent - 1) // 100)).fetchall()[0][0]

    if not count:
        return None
    values = [count, errors, *(percentile("duration", count, percent) / 1e6 for percent in (50, 95, 99))]
    if are_calls:
        values += [percentile("first_token", streamed, percent) if streamed else None for percent in (50, 95)]
    return dict(zip(FIGURES, values))


def _require_known(stores: Stores, field: str) -> None:
    """Refuse a bare name that no span has, since it is likely a slip."""
    usual = [*filters.BUILT_IN_FIELDS, *_STEPS]
    if field in usual or field.startswith(SCORE) or filters.resource_key(field) != field:
        return
    if all(map(schema.is_indexed, stores)) and (
        keys := list(stores.execute("SELECT value FROM seen WHERE field = 'key'"))
    ):
        resources = [json.loads(text) for (text,) in stores.execute("SELECT attributes FROM resources")]
        known = {*usual, *(key for (key,) in keys)}.union(*resources)
        if field not in known:
            raise QueryError(f"No span has an attribute {field!r}.{did_you_mean(field, sorted(known))}")


def _sampling_notes(parts: Sequence[Part], period: Period) -> list[str]:
    """The ledger has every call, so calls whose traces are absent show that spans are missing."""
    calls = absent = 0
    ratios = set()
    writers = "SELECT id, attribute(attributes, ?) AS ratio FROM resources WHERE ratio NOTNULL"
    active = "SELECT 1 FROM seen WHERE field = 'resource' AND value = ? AND last_ns >= ? AND first_ns < ?"
    for part in parts:
        [counts] = part.db.execute(
            f"""
            SELECT count(*), total(NOT EXISTS (
                SELECT 1 FROM traces WHERE {schema.TRACE_KEY} = key AND traces.trace_id = call.trace_id
            )) FROM (
                SELECT trace_id, {schema.TRACE_KEY} AS key FROM usage
                WHERE time_ns >= ? AND time_ns < ? AND (trace_id ISNULL OR {part.own("usage").text})
                ORDER BY time_ns LIMIT {_CALLS_PROBED}
            ) AS call
            """,
            period,
        )
        calls, absent = calls + counts[0], absent + counts[1]
        for writer, ratio in part.db.execute(writers, (rows.SAMPLE_RATIO,)).fetchall():
            if part.db.execute(active, (str(writer), *period)).fetchall():
                ratios.add(ratio)
    effect = "Counts fall short, and keeping failed or slow traces raises the errors and percentiles."
    if ratios:
        return [f"Traces were sampled, at a ratio of {' and '.join(sorted(ratios))}. {effect}"]
    if absent:
        probed = counted(calls, "model call")
        return [f"Sampling or pruning left out the traces of {absent:,.0f} of the first {probed}. {effect}"]
    return []
