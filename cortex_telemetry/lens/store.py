"""``Lens``: the queries behind every command and view."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, Literal, NamedTuple, Union

from ..config import settings
from ..usage.prices import table as pricing
from . import times
from .db import appending, connections, filters, pending_drops, pruning, rows, schema
from .db.pruning import Pruned
from .errors import QueryError, TraceNotFound
from .queries import copying, costs, merging, ranking, spend
from .queries.merging import Stores, in_each
from .queries.summaries import TraceSummary, summarise
from .queries.tree import Trace
from .times import When
from .views.report import CostReport

Path = Union[str, "os.PathLike[str]"]

_BOTH = ("spans", "usage")
# SQLite's lock is not fair: without a pause between its transactions, a prune would starve the writers.
_WRITERS_TURN_SECONDS = 0.002


class Stored(NamedTuple):
    cursor: int  # pass it as ``after`` to read on
    record: Any  # a SpanRecord or a UsageEvent
    resource: dict[str, Any]  # the writer's host, service name and resource attributes


class Lens:
    """Reads one store, or several as one. It keeps none open, and any thread may use it.

    ``prices`` is a price file or a table.
    """

    def __init__(
        self, *paths: Path | Iterable[Path], prices: Path | pricing.PriceTable | None = None
    ) -> None:
        given = chain.from_iterable(
            [path] if isinstance(path, (str, os.PathLike)) else path
            for path in paths or [settings.active.lens_path]
        )
        self.paths = tuple(dict.fromkeys(os.path.realpath(os.path.expanduser(path)) for path in given))
        if not self.paths:
            raise QueryError("The list of stores is empty. Give at least one path.")
        chosen = prices or settings.active.prices
        self.prices = chosen if isinstance(chosen, pricing.PriceTable) else pricing.load_prices(chosen)
        self._copy = copying.Copy()

    def __repr__(self) -> str:
        return f"Lens({', '.join(map(repr, self.paths))})"

    def traces(
        self, limit: int | None = 50, after: str | None = None, order: str = "newest", **chosen: Any
    ) -> list[TraceSummary]:
        """A page of traces, ``newest`` or ``slowest`` first. For the next, pass the last one's ``cursor``.

        The filters are ``since``, ``until``, ``tz``, ``status``, ``name``, ``min_duration``,
        ``max_duration``, ``model``, ``where``, ``search``, and each field, such as ``tenant_id``.
        """
        wanted = ranking.matching(**chosen)
        with merging.reading(self.paths) as stores:
            places = ranking.page(stores, wanted, limit, after, order)
            return [summarise(stores, self.prices, place) for place in places]

    def follow(self, backlog: int | None = 0, interval: float = 0.5, **chosen: Any) -> Iterator[TraceSummary]:
        """The last ``backlog`` traces, then each new one as its root ends. It waits for a missing store."""
        return self._follow(ranking.matching(**chosen), backlog, interval)

    def _follow(self, wanted: ranking.Wanted, backlog: int | None, interval: float) -> Iterator[TraceSummary]:
        positions = None
        while True:
            found = []
            if all(map(os.path.exists, self.paths)):
                with merging.reading(self.paths) as stores:
                    if positions is None:
                        places = ranking.page(stores, wanted, backlog)
                    else:
                        places = ranking.among(stores, wanted, _finished_after(stores, positions))
                    found = [summarise(stores, self.prices, place) for place in places]
                    positions = [appending.last_id(store, "spans") for store in stores]
            else:
                positions = [0] * len(self.paths)
            yield from reversed(found)
            time.sleep(interval)

    def trace(self, trace_id: str = "last") -> Trace:
        """One trace, by its id or the start of it. ``last`` is the one that started last."""
        with merging.reading(self.paths) as stores:
            trace_id = self._full_id(stores, filters.checked_text(trace_id.strip().lower()))
            spans, calls = merging.spans_of(stores, trace_id), merging.calls_of(stores, trace_id)
            period = min(span.start_ns for span in spans), max(span.end_ns for span in spans)
            dropped = _dropped(self.paths, stores, period)
        amounts = [(event.span_id, spend.of_event(event, self.prices)) for event in calls]
        return Trace(spans, amounts, self.prices.version, spend.by_kind(dropped))

    def cost(
        self,
        by: str | Sequence[str] = (),
        since: When = None,
        until: When = None,
        where: Mapping[str, Any] | None = None,
        tz: str = "UTC",
    ) -> CostReport:
        """The bill, from the ledger, with each call priced as of its own time."""
        fields = costs.checked_fields(by)
        period = times.window(since, until, tz)
        with merging.reading(self.paths) as stores:
            groups = costs.sum_by(stores, self.prices, fields, period, where or {}, times.zone(tz))
            dropped = spend.by_kind(_dropped(self.paths, stores, period)).get("usage", 0)
        total = spend.total(row.spend for row in groups)
        return CostReport(self.prices.version, fields, groups, total, dropped)

    def dropped(self, since: When = None, until: When = None, tz: str = "UTC") -> dict[tuple[str, str], int]:
        """What the writers failed to store, by kind and reason."""
        with merging.reading(self.paths) as stores:
            return _dropped(self.paths, stores, times.window(since, until, tz))

    def price_files(self) -> list[str]:
        """The paths of the price files that the writers were configured with."""
        with merging.reading(self.paths) as stores:
            found = in_each(stores, "SELECT attribute(attributes, ?) FROM resources", (rows.PRICE_FILE,))
        return sorted(path for (path,) in found if path)

    def prune(
        self,
        before: When = None,
        *,
        where: Mapping[str, Any] | None = None,
        usage: bool = False,
        dry_run: bool = False,
        tz: str = "UTC",
        progress: Callable[[int, int], object] | None = None,
    ) -> Pruned:
        """Delete the traces that ended before ``before`` and match ``where``.

        The ledger stays. With ``usage``, the calls that were made before then and match go too.
        """
        if before is None and not where:
            raise QueryError("Say what to prune: a date, such as 30d, or a field, such as tenant_id=acme.")
        path = self._only_path("prune")
        cutoff = times.LATEST_NS if before is None else times.window(before, None, tz)[0]
        traces, calls = filters.traces_where(where or {}), filters.calls_where(where or {})
        with connections.reading(path) as connection:
            due = pruning.count(connection, cutoff, traces, calls if usage else None)
        if dry_run or not any(due):
            return due
        done = Pruned()
        with connections.changing(path) as connection:
            connection.execute("PRAGMA secure_delete = ON").fetchall()
            # A short log, since the disk may be nearly full.
            connection.execute("PRAGMA wal_autocheckpoint = 128").fetchall()
            steps = [pruning.delete_traces(connection, cutoff, traces)]
            if usage:
                steps.append(pruning.delete_calls(connection, cutoff, calls))
            for step in chain(*steps):
                done = done.plus(step)
                if progress:
                    progress(done.spans + done.calls, due.spans + due.calls)
                time.sleep(_WRITERS_TURN_SECONDS)
        return done

    def vacuum(self) -> None:
        """Give the space of deleted rows back to the disk. Writers wait meanwhile."""
        with connections.changing(self._only_path("vacuum")) as connection:
            connection.execute("VACUUM")

    def sql(self, query: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        """The rows of a read-only query."""
        with self._as_one(_BOTH) as connection:
            connection.execute("PRAGMA query_only = ON")
            try:
                return connection.execute(query, parameters).fetchall()
            except (sqlite3.OperationalError, sqlite3.ProgrammingError, sqlite3.Warning) as error:
                raise QueryError(f"The query failed: {error}. The store is open for reading only.") from error

    @property
    def store_id(self) -> str:
        """Random, and set when the file is created. A copy of the file has the same."""
        with connections.reading(self._only_path("store_id")) as connection:
            [(store_id,)] = connection.execute("SELECT id FROM store")
        return str(store_id)

    def count(self, table: Literal["spans", "usage"], after: int = 0) -> int:
        if table not in _BOTH:
            raise QueryError(f"Count spans or usage, not {table!r}.")
        with self._as_one([table]) as connection:
            return copying.count(connection, table, after)

    def read_spans(self, after: int = 0, limit: int = 1000) -> list[Stored]:
        """Spans in the order in which they were stored. Cursors only rise, even across a prune."""
        return self._read("spans", rows.SPAN_COLUMNS, rows.to_span, after, limit)

    def read_usage(self, after: int = 0, limit: int = 1000) -> list[Stored]:
        """The ledger's events, as ``read_spans`` gives spans."""
        return self._read("usage", rows.USAGE_COLUMNS, rows.to_usage, after, limit)

    def _read(
        self,
        table: str,
        columns: Sequence[str],
        to_record: Callable[[rows.Row], object],
        after: int,
        limit: int,
    ) -> list[Stored]:
        with self._as_one([table]) as connection:
            resources = {key: json.loads(text) for key, text in connection.execute("SELECT * FROM resources")}
            for resource in resources.values():
                resource.pop(rows.PRICE_FILE, None)
            found = connection.execute(
                f"SELECT id, {', '.join(columns)} FROM {table} WHERE id > ? ORDER BY id LIMIT ?",
                (after, limit),
            )
            return [Stored(row[0], to_record(row[1:]), resources[row[1]]) for row in found]

    @contextmanager
    def _as_one(self, tables: Collection[str]) -> Iterator[sqlite3.Connection]:
        with merging.reading(self.paths) as stores:
            if len(stores) == 1:
                yield stores[0]
            else:
                with self._copy.reading(stores, tables) as copy:
                    yield copy

    def _only_path(self, action: str) -> str:
        if len(self.paths) > 1:
            raise QueryError(f"{action} works on one store at a time. Make a Lens for each.")
        return self.paths[0]

    def _full_id(self, stores: Stores, start: str) -> str:
        names = " or ".join(self.paths)
        if start in ("last", "latest"):
            newest = _started_last(stores)
            if not newest:
                raise TraceNotFound(f"There is no trace in {names} yet. Run your application, or the demo.")
            return newest[0][1]
        condition, parameters = schema.starting_with(start)
        found = in_each(stores, f"SELECT trace_id FROM traces WHERE {condition} LIMIT 5", parameters)
        ids: list[str] = sorted(trace_id for (trace_id,) in found if start)
        if not ids:
            raise TraceNotFound(
                f"No trace in {names} has an id that starts with {start!r}. List them with: traces"
            )
        if len(ids) > 1:
            raise TraceNotFound(
                f"Several traces start with {start!r}, such as {', '.join(ids)}. Give more of the id."
            )
        return ids[0]


def _started_last(stores: Stores) -> list[ranking.Place]:
    if len(stores) > 1:
        return ranking.page(stores, ranking.matching(), 1)
    # A coarse clock gives two traces one start. One store knows which came second.
    return list(in_each(stores, "SELECT start_ns, trace_id FROM traces ORDER BY 1 DESC, id DESC LIMIT 1"))


def _finished_after(stores: Stores, positions: Sequence[int]) -> set[str]:
    """The traces whose root, or a span that continued a remote trace, was stored after these spans."""
    query = f"SELECT trace_id FROM spans WHERE id > ? AND (parent_id IS NULL OR flags & {rows.REMOTE_PARENT})"
    return {row[0] for store, last in zip(stores, positions) for row in store.execute(query, (last,))}


def _dropped(paths: Sequence[str], stores: Stores, period: tuple[int, int]) -> dict[tuple[str, str], int]:
    start, end = period
    found = in_each(stores, "SELECT * FROM drops WHERE until_ns >= ? AND since_ns < ?", period)
    waiting = (drop for path in paths for drop in pending_drops.noted(path).values())
    found.update(drop for drop in waiting if drop.until_ns >= start and drop.since_ns < end)
    counts: dict[tuple[str, str], int] = {}
    for *_, kind, reason, count in sorted(found):
        counts[kind, reason] = counts.get((kind, reason), 0) + count
    return counts
