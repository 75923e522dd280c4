"""``Lens``: the queries behind every command and view."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from itertools import chain
from typing import Any, Literal, NamedTuple, Union

from .. import settings
from ..usage import prices as pricing
from . import appending, connections, costs, filters, listing, merging, pruning, rows, schema, spend, times
from .costs import CostReport
from .errors import QueryError, TraceNotFound
from .listing import TraceSummary
from .merging import Merged, Progress, Stores
from .pruning import Pruned
from .times import When
from .tree import Trace

Path = Union[str, "os.PathLike[str]"]

_BOTH = ("spans", "usage")
# SQLite's lock is not fair: without a pause between its transactions, a prune would starve the writers.
_WRITERS_TURN_SECONDS = 0.002
# How many of the newest traces of several stores to try a page on, before all are merged.
_RECENT_TRACES = (128, 1024)


class Stored(NamedTuple):
    cursor: int  # pass it as ``after`` to read on
    record: Any  # a SpanRecord or a UsageEvent
    resource: dict[str, Any]  # the writer's host, service name and resource attributes


class Lens:
    """Reads one store, or several as one. It keeps none open, and any thread may use it.

    ``prices`` is a price file or a table. ``progress(done, total)`` follows the merging of stores.
    """

    def __init__(
        self,
        *paths: Path | Iterable[Path],
        prices: Path | pricing.PriceTable | None = None,
        progress: Progress | None = None,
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
        self._merged = Merged(progress)

    def __repr__(self) -> str:
        return f"Lens({', '.join(map(repr, self.paths))})"

    def traces(
        self, limit: int | None = 50, after: str | None = None, order: str = "newest", **chosen: Any
    ) -> list[TraceSummary]:
        """A page of traces, ``newest`` or ``slowest`` first. For the next, pass the last one's ``cursor``.

        The filters are ``since``, ``until``, ``tz``, ``status``, ``name``, ``min_duration``,
        ``max_duration``, ``model``, ``where``, ``search``, and each field, such as ``tenant_id``.
        """
        with self._stores() as stores:
            return self._page(stores, chosen, limit, after, order)

    def _page(
        self, stores: Stores, chosen: dict[str, Any], limit: int | None, after: str | None, order: str
    ) -> list[TraceSummary]:
        period = times.window(chosen.get("since"), chosen.get("until"), chosen.get("tz", "UTC"))
        query = (self.prices, listing.matching(**chosen), limit, after, order)
        for most in _RECENT_TRACES if len(stores) > 1 else ():
            trace_ids, next_start = merging.newest(stores, period, most)
            if next_start is None or (order == "newest" and limit is not None):
                with merging.gathered(stores, trace_ids) as recent:
                    found = listing.page(recent, *query)
                # A trace that was left out cannot come before those that started after it.
                if next_start is None or sum(each.start_ns > next_start for each in found) == limit:
                    return found
        with self._as_one(stores, _BOTH) as connection:
            return listing.page(connection, *query)

    def follow(self, backlog: int | None = 0, interval: float = 0.5, **chosen: Any) -> Iterator[TraceSummary]:
        """The last ``backlog`` traces, then each new one as its root ends. It waits for a missing store."""
        return self._follow(chosen, listing.matching(**chosen), backlog, interval)

    def _follow(
        self, chosen: dict[str, Any], condition: filters.Sql, backlog: int | None, interval: float
    ) -> Iterator[TraceSummary]:
        positions = None
        while True:
            found = []
            if all(map(os.path.exists, self.paths)):
                with self._stores() as stores:
                    if positions is None:
                        found = self._page(stores, chosen, backlog, None, "newest")
                    else:
                        finished = set().union(*map(listing.finished_after, stores, positions))
                        with merging.gathered(stores, finished) as new:
                            found = listing.page(new, self.prices, condition)
                    positions = [appending.last_id(store, "spans") for store in stores]
            else:
                positions = [0] * len(self.paths)
            yield from reversed(found)
            time.sleep(interval)

    def trace(self, trace_id: str = "last") -> Trace:
        """One trace, by its id or the start of it. ``last`` is the one that started last."""
        with self._stores() as stores:
            trace_id = self._full_id(stores, filters.checked_text(trace_id.strip().lower()))
            spans, calls = merging.records_of(stores, trace_id)
            dropped = _dropped(
                stores, (min(span.start_ns for span in spans), max(span.end_ns for span in spans))
            )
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
        with self._stores() as stores:
            groups = costs.sum_by(stores, self.prices, fields, period, where or {}, times.zone(tz))
            dropped = spend.by_kind(_dropped(stores, period)).get("usage", 0)
        total = reduce(spend.Spend.plus, (row.spend for row in groups), spend.NOTHING)
        return CostReport(self.prices.version, fields, groups, total, dropped)

    def dropped(self, since: When = None, until: When = None, tz: str = "UTC") -> dict[tuple[str, str], int]:
        """What the writers failed to store, by kind and reason."""
        with self._stores() as stores:
            return _dropped(stores, times.window(since, until, tz))

    def prune(
        self,
        before: When = None,
        *,
        where: Mapping[str, Any] | None = None,
        usage: bool = False,
        dry_run: bool = False,
        tz: str = "UTC",
        progress: Progress | None = None,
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
        with self._stores() as stores, self._as_one(stores, _BOTH) as connection:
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
        with self._stores() as stores, self._as_one(stores, [table]) as connection:
            [(total,)] = connection.execute(f"SELECT count(*) FROM {table} WHERE id > ?", (after,))
        return int(total)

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
        with self._stores() as stores, self._as_one(stores, [table]) as connection:
            resources = {key: json.loads(text) for key, text in connection.execute("SELECT * FROM resources")}
            found = connection.execute(
                f"SELECT id, {', '.join(columns)} FROM {table} WHERE id > ? ORDER BY id LIMIT ?",
                (after, limit),
            )
            return [Stored(row[0], to_record(row[1:]), resources[row[1]]) for row in found]

    @contextmanager
    def _stores(self) -> Iterator[Stores]:
        with ExitStack() as stack:
            stores = [stack.enter_context(connections.reading(path)) for path in self.paths]
            with connections.using(" or ".join(self.paths)):
                yield stores

    @contextmanager
    def _as_one(self, stores: Stores, tables: Collection[str]) -> Iterator[sqlite3.Connection]:
        if len(stores) == 1:
            yield stores[0]
        else:
            with self._merged.reading(stores, tables) as copy:
                yield copy

    def _only_path(self, action: str) -> str:
        if len(self.paths) > 1:
            raise QueryError(f"{action} works on one store at a time. Make a Lens for each.")
        return self.paths[0]

    def _full_id(self, stores: Stores, start: str) -> str:
        names = " or ".join(self.paths)
        if start in ("last", "latest"):
            newest = _in_each(
                stores, "SELECT start_ns, trace_id FROM traces ORDER BY start_ns DESC, id DESC LIMIT 1"
            )
            if not newest:
                raise TraceNotFound(f"There is no trace in {names} yet. Run your application, or the demo.")
            return str(max(newest)[1])
        condition, parameters = schema.starting_with(start)
        found = _in_each(stores, f"SELECT trace_id FROM traces WHERE {condition} LIMIT 5", parameters)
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


def _in_each(stores: Stores, query: str, parameters: Sequence[Any] = ()) -> set[Any]:
    """The distinct rows of a small query."""
    return {row for store in stores for row in store.execute(query, parameters)}


def _dropped(stores: Stores, period: tuple[int, int]) -> dict[tuple[str, str], int]:
    counts: dict[tuple[str, str], int] = {}
    query = "SELECT * FROM drops WHERE until_ns >= ? AND since_ns < ?"
    for *_, kind, reason, count in sorted(_in_each(stores, query, period)):
        counts[kind, reason] = counts.get((kind, reason), 0) + count
    return counts
