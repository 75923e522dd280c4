"""``Lens``: the queries behind every command and view. Those on the bill are in its base, ``Ledger``."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from operator import itemgetter
from typing import Any

from ..redaction.identifiers import stored_forms
from . import times
from .db import appending, conditions, rows, schema
from .db.conditions import ALWAYS, Sql, Where, marks
from .errors import QueryError, TraceNotFound
from .ledger import Ledger
from .queries import costs, excerpts, ranking, sessions, spend, stats, summaries
from .queries.costs import Bill
from .queries.excerpts import Excerpt, Part
from .queries.merging import Stores
from .queries.periods import TIME_FORMATS
from .queries.sessions import Session, SessionSummary
from .queries.summaries import TraceSummary
from .queries.tree import Trace
from .times import When
from .views import waterfall

_LAST = ("last", "latest")


class ShownTrace(Trace):
    """A trace that prints as a waterfall, and draws itself in a notebook."""

    def __str__(self) -> str:
        return waterfall.render(self)

    def _repr_html_(self) -> str:
        from .views.page import notebook_html

        return notebook_html(self)


class Lens(Ledger):
    """Reads one store, or several as one. It keeps none open, and any thread may use it.

    ``prices`` is a price file or a table, which overrides the prices that the store keeps.
    """

    def traces(
        self, limit: int | None = 50, after: str | None = None, order: str = "newest", **chosen: Any
    ) -> list[TraceSummary]:
        """A page of traces: ``newest``, ``slowest`` or by ``cost``. For the next, pass the last ``cursor``.

        The filters are ``since``, ``until``, ``tz``, ``status``, ``name``, ``min_duration``,
        ``max_duration``, ``model``, ``where``, ``search``, and each field, such as ``tenant_id``.
        With ``by_calls``, the period and the fields choose model calls, and the traces are those calls'.
        """
        wanted, limit = ranking.matching(**chosen), ranking.checked_limit(limit)
        place = ranking.place_of(after) if after else None

        def page_of(parts: Sequence[Part]) -> list[TraceSummary]:
            book = self.stored_bill(Stores(part.db for part in parts)).book
            found = []
            for part in parts:
                bill, own = Bill(part.db, book, {"usage": ALWAYS}), wanted.narrowed(part.own("traces"))
                if order == "cost":
                    places = ranking.page_by_cost(part.db, bill, own, limit, place)
                else:
                    places = ranking.page(part.db, own, limit, place, order)
                found += [(each, part.db, bill) for each in places]
            found.sort(key=itemgetter(0), reverse=True)
            return [summaries.summarise(db, bill, each, wanted.calls) for each, db, bill in found[:limit]]

        if len(self.paths) > 1 and order == "newest":
            with self.stores() as stores, excerpts.of(stores) as newest:
                if newest.add_page(wanted, limit, place):
                    return page_of([Part(newest.db)])
        with self.parts() as parts:
            return page_of(parts)

    def follow(self, backlog: int | None = 0, interval: float = 0.5, **chosen: Any) -> Iterator[TraceSummary]:
        """The last ``backlog`` traces, then each new one as its root ends. It waits for a missing store."""
        return self._follow(ranking.matching(**chosen), ranking.checked_limit(backlog), interval)

    def trace(self, trace_id: str = "last") -> Trace:
        """One trace, by its id or the start of it. ``last`` is the one that started last."""
        start = conditions.checked_text(trace_id.strip().lower())

        def fill(part: Excerpt) -> bool:
            if start in _LAST:
                return part.add_page(ranking.matching(), 1, None)
            part.add(found for store in part.stores for found in _starting_with(store, start))
            return True

        with self._reading_part(fill) as db:
            trace = summaries.whole(db, self.stored_bill(db), self._full_id(db, start), ShownTrace)
            trace.dropped = spend.by_kind(self.drops_in(db, (trace.start_ns, trace.end_ns)))
        return trace

    def sessions(
        self, limit: int | None = 50, after: str | None = None, **chosen: Any
    ) -> list[SessionSummary]:
        """A page of the sessions that have a trace which passes the filters of ``traces``, latest first."""
        wanted, limit = ranking.matching(**chosen), ranking.checked_limit(limit)

        def fill(excerpt: Excerpt) -> bool:
            parts = [] if after else excerpt.parts()
            # A session on the first page is on the first page of some part.
            pages = [
                sessions.newest(part.db, wanted.narrowed(part.own("traces")), limit, None) for part in parts
            ]
            _add_sessions(excerpt, {session for session, _ in chain(*pages)})
            return bool(parts)

        with self._reading_part(fill) as db:
            return sessions.page(db, self.stored_bill(db), wanted, limit, after)

    def session(self, session_id: object, limit: int | None = 1000) -> Session:
        """One session, with its latest ``limit`` turns in order."""
        asked = conditions.checked_text(rows.as_text(session_id) or "")
        forms = stored_forms(asked)

        with self._reading_part(lambda excerpt: _add_sessions(excerpt, forms)) as db:
            found = sessions.traces_of(db, forms)
            stored = next((form for form in found if found[form]), None)
            if stored is None:
                raise TraceNotFound(
                    f"No session in {self._names()} has the id {asked!r}. List them with: sessions"
                )
            bill = self.stored_bill(db)
            summary, places = sessions.summarise(db, bill, stored, found[stored])
            turns = sessions.read_turns(db, bill, places[-(ranking.checked_limit(limit) or 0) :])
            period = summary.first_ns, max(turn.record.end_ns for turn in turns)
            return Session(summary, turns, spend.by_kind(self.drops_in(db, period)))

    def stats(
        self,
        by: str | Sequence[str] = "name",
        since: When = None,
        until: When = None,
        where: Where = None,
        tz: str = "UTC",
        name: str | None = None,
        limit: int | None = 1000,
        compare: bool = True,
    ) -> stats.Stats:
        """Counts, errors and percentiles of spans. ``name`` keeps the spans of one name.

        With ``since`` and ``compare``, each row also has its figures for the period before.
        """
        fields, wanted = costs.checked_fields(by), conditions.filters_of(where)
        if timed := [field for field in fields if field in TIME_FORMATS]:
            raise QueryError(
                f"Stats cannot be grouped by {timed[0]}. Give a period, to see it beside the one before."
            )
        period = times.window(since, until, tz)
        before = stats.period_before(period, time.time_ns()) if compare else None
        with self.parts() as parts:
            report = stats.measure(parts, fields, period, before, wanted, name, ranking.checked_limit(limit))
            whole = (before or period)[0], period[1]
            lost = spend.by_kind(self.drops_in(Stores(part.db for part in parts), whole)).get("span")
        if lost:
            report.notes.append(spend.describe_drops({"span": lost}))
        return report

    @contextmanager
    def parts(self, fill: Callable[[Excerpt], list[Part]] = Excerpt.parts) -> Iterator[list[Part]]:
        """Connections that have each trace once and whole. If ``fill`` gives none, all is copied."""
        if len(self.paths) > 1:
            with self.stores() as stores, excerpts.of(stores) as excerpt:
                if parts := fill(excerpt):
                    yield parts
                    return
        with self.reading() as db:
            yield [Part(db)]

    @contextmanager
    def _reading_part(self, fill: Callable[[Excerpt], bool]) -> Iterator[sqlite3.Connection]:
        """As ``reading``, but of several stores only an excerpt, if ``fill`` can make one that suffices."""
        with self.parts(lambda excerpt: [Part(excerpt.db)] if fill(excerpt) else []) as [part]:
            yield part.db

    def _follow(self, wanted: ranking.Wanted, backlog: int | None, interval: float) -> Iterator[TraceSummary]:
        last_span = None
        while True:
            found = []
            if all(map(os.path.exists, self.paths)) or self.is_shared:
                with self.reading() as db:
                    if last_span is None:
                        places = ranking.page(db, wanted, backlog)
                    else:
                        places = ranking.among(db, wanted, _finished_after(db, last_span))
                    bill = self.stored_bill(db)
                    found = [summaries.summarise(db, bill, place, wanted.calls) for place in places]
                    last_span = appending.last_id(db, "spans")
            else:
                last_span = 0
            yield from reversed(found)
            time.sleep(interval)

    def _full_id(self, db: sqlite3.Connection, start: str) -> str:
        if start in _LAST:
            # A coarse clock gives two traces one start. The id says which was stored second.
            for (newest,) in db.execute(
                "SELECT trace_id FROM traces ORDER BY start_ns DESC, id DESC LIMIT 1"
            ):
                return str(newest)
            raise TraceNotFound(
                f"There is no trace in {self._names()} yet. Run your application, or the demo."
            )
        ids = _starting_with(db, start)
        if not ids:
            raise TraceNotFound(
                f"No trace in {self._names()} has an id that starts with {start!r}. List them with: traces"
            )
        if len(ids) > 1:
            raise TraceNotFound(
                f"Several traces start with {start!r}, such as {', '.join(ids)}. Give more of the id."
            )
        return ids[0]

    def _names(self) -> str:
        return " or ".join(self.paths)


def _add_sessions(excerpt: Excerpt, ids: Collection[str]) -> bool:
    for store in excerpt.stores:
        excerpt.add(chain(*sessions.traces_of(store, ids).values()))
    for batch in ranking.batches(ids):
        excerpt.add_calls(Sql(f"session_id IN ({marks(batch)})", tuple(batch)))
    return True


def _starting_with(db: sqlite3.Connection, start: str) -> list[str]:
    """A few of the trace ids that start so."""
    condition, parameters = schema.starting_with(start)
    found = db.execute(f"SELECT trace_id FROM traces WHERE {condition} LIMIT 5", parameters)
    return sorted(trace_id for (trace_id,) in found if start)


def _finished_after(db: sqlite3.Connection, last_span: int) -> set[str]:
    """The traces whose root, or a span that continued a remote trace, was stored after that span."""
    query = f"SELECT trace_id FROM spans WHERE id > ? AND (parent_id IS NULL OR flags & {rows.REMOTE_PARENT})"
    return {trace_id for (trace_id,) in db.execute(query, (last_span,))}
