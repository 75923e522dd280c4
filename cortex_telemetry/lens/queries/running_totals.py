"""Keep totals of the bill current, so that asking again reads only the calls that are new.

A total is summed from the ledger once, up to a mark. Later calls, whether they are stored or still wait
in a queue or a spool, are copied to a private store, where an event id counts once. The totals move on
from there. An edit to the ledger, or a private store that has grown large, starts everything afresh.
"""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import NamedTuple

from ...records import UsageEvent
from ...usage.prices.rates import EXACT
from ...usage.prices.table import PriceTable
from ..db import appending, connections, forking, postgres, rows, schema
from ..db.conditions import ALWAYS, Database, Filter, Sql, calls_where, joined, within
from ..db.writers import Writer
from ..errors import StoreError
from . import copying, scope
from .costs import Bill
from .price_book import PriceBook

MAX_RECENT_CALLS = 200_000
MAX_TOTALS = 10_000
# Past this many new calls, summing the ledger again is likely faster than copying them.
_MOST_TO_COPY = 20_000
_STATE = "SELECT id, ledger_edits, (SELECT coalesce(max(id), 0) FROM usage) FROM store"
_STORED_SINCE = f"SELECT {', '.join(rows.USAGE_COLUMNS)} FROM usage WHERE id > ?"
# The limit keeps SQLite from choosing the index of a filter, which would read all of a tenant's calls.
_UNSEEN = "(SELECT * FROM usage WHERE id > (SELECT seen FROM progress) LIMIT -1)"

# Gives the calls that the ledger may lack, by writer. It may leave out those that it gave before.
Unstored = Callable[[], Sequence[tuple[Writer, Sequence[UsageEvent]]]]


class _Total(NamedTuple):
    usd: Decimal
    period: tuple[int, int]
    seen: int  # the id of the last recent call that it has looked at


class RunningTotals:
    """Any thread may use it. It keeps a connection open, but not across a fork."""

    def __init__(self, ledger: str, prices: PriceTable, watch_unstored: Callable[[], Unstored]) -> None:
        self._ledger, self._prices, self._watch_unstored = ledger, prices, watch_unstored
        self._shared = postgres.Postgres(ledger) if postgres.is_address(ledger) else None
        # Guards the fields below. Taken only inside connections.using(), so no child inherits it held.
        self._lock = threading.Lock()
        self._store: sqlite3.Connection | None = None
        self._file: object = None  # identifies the file that _store has open
        self._recent: _Recent | None = None

    def usd(self, wanted: Sequence[Filter], period: tuple[int, int], name: object) -> Decimal:
        """``name`` is the same for each question about a period that moves, such as the last 24 hours."""
        with connections.using(self._shared.name if self._shared else self._ledger), self._lock:
            forking.closers.add(self._close)
            try:
                while True:
                    may_be_stale = self._shared and self._recent  # The server may have restarted since.
                    recent = self._recent = self._recent or _Recent(self._prices, self._watch_unstored())
                    unstored = recent.unstored()  # First, since a call moves from there to the ledger.
                    try:
                        with self._snapshot() as ledger:
                            if recent.catch_up(ledger, unstored):
                                return recent.total(tuple(wanted), period, name)
                    except StoreError:
                        if not may_be_stale:
                            raise
                    self._close()
            except BaseException:
                self._close()
                raise

    def close(self) -> None:
        with forking.no_fork(), self._lock:
            self._close()

    def _close(self) -> None:
        forking.closers.discard(self._close)
        for connection in self._store, self._recent.store if self._recent else None, self._shared:
            if connection is not None:
                connection.close()
        self._store = self._recent = None

    @contextmanager
    def _snapshot(self) -> Iterator[Database]:
        if self._shared:
            if self._recent and self._recent.is_new():
                self._shared.create()
            with self._shared.transaction() as ledger:
                yield ledger
            return
        path = self._ledger
        if self._store is not None and self._file != _identity(path, self._store):
            self._store.close()
            self._store = None
        if self._store is None:
            exists = os.path.exists(path)
            self._store = connections.open_for_reading(path)[0] if exists else connections.temporary_store()
            self._store.commit()
            is_stand_in = not self._store.execute("PRAGMA database_list").fetchall()[0][2]
            self._file = (None, True) if is_stand_in else _identity(path, self._store)
        self._store.execute("BEGIN")
        with self._store:
            yield self._store


def _identity(path: str, store: sqlite3.Connection) -> object:
    """A value that changes when the file is created, replaced or upgraded."""
    inodes = connections.inodes_of(path) or (os.stat(path).st_mtime_ns if os.path.exists(path) else None)
    return inodes, schema.is_indexed(store)


class _Recent:
    """The calls since the mark, and the totals that have followed them."""

    def __init__(self, prices: PriceTable, unstored: Unstored) -> None:
        self.unstored = unstored
        self.store = connections.temporary_store()
        self.store.execute("CREATE TABLE progress AS SELECT 0 AS seen")
        self._prices = prices
        self._book: PriceBook
        self._origin: object = None  # the ledger's id and its number of edits
        self._mark = self._copied = self._last = 0  # two ids in the ledger, and the last one here
        self._totals: dict[object, _Total] = {}
        self._known: set[object] = set()  # the ids of writers and tariffs, and the unstored calls

    def is_new(self) -> bool:
        return self._origin is None

    def catch_up(self, ledger: Database, unstored: Sequence[tuple[Writer, Sequence[UsageEvent]]]) -> bool:
        """Copy the new calls. False if the totals can no longer be kept."""
        self._ledger = ledger
        [(*origin, last)] = ledger.execute(_STATE)
        is_first = self.is_new()
        if is_first:
            self._origin, self._mark, self._copied = origin, last, last
        elif origin != self._origin or last - self._copied > _MOST_TO_COPY or self._last > MAX_RECENT_CALLS:
            return False
        calls = list(ledger.execute(_STORED_SINCE, (self._copied,))) if last > self._copied else []
        self._copied = last
        tariffs: list[rows.Row] = []
        fresh: list[rows.Row] = []
        writers: list[Writer] = []
        for writer, events in unstored:
            if new := [event for event in events if (event.event_id, event.incomplete) not in self._known]:
                self._known.update((event.event_id, event.incomplete) for event in new)
                own, its_tariffs = rows.from_usage(new, writer.resource, writer.price_table)
                fresh, tariffs, writers = fresh + own, tariffs + its_tariffs, [*writers, writer]
        calls += appending.reconcile(ledger, fresh)[0]
        if not (calls or is_first):
            return True
        references = {reference for call in calls for reference in call[:2]}
        is_unfamiliar = is_first or not references <= self._known
        with connections.transaction(self.store):
            if is_unfamiliar:
                copying.add_small_tables(self.store, ledger)
                for writer in writers:
                    appending.add_writer(self.store, writer)
                appending.add_rows(self.store, "tariffs", rows.TARIFF_COLUMNS, tariffs)
            appending.add_usage(self.store, calls, ())
        if is_unfamiliar:
            self._known |= references
            book = PriceBook(self.store, self._prices, overrides=False)
            if not is_first and book.stored != self._book.stored:  # A newer price file fills old gaps.
                self._totals.clear()
            self._book = book
            self._real = scope.without_demo(self.store)
        [(_, edits, self._last)] = self.store.execute(_STATE)
        return not edits or is_first

    def total(self, wanted: tuple[Filter, ...], period: tuple[int, int], name: object) -> Decimal:
        condition = joined("AND", [calls_where(wanted), self._real])
        start, end = period
        known = self._totals.pop((wanted, name), None)
        if known is None or not (known.period[0] <= start < known.period[1] <= end):
            known = _Total(Decimal(0), (start, start), self._last)
        usd, (old_start, old_end), seen = known
        for change, stretch in (EXACT.subtract, (old_start, start)), (EXACT.add, (old_end, end)):
            if stretch[0] < stretch[1]:
                for database, last in (self._ledger, self._mark), (self.store, seen):
                    bill = Bill(database, self._book, {"usage": Sql("id + 0 <= ?", (last,))})
                    if bill.any_call(joined("AND", [within("time_ns", stretch), condition])):
                        [(_, spend)] = bill.spend_by((), stretch, condition)
                        usd = change(usd, spend.cost_usd)
        if seen < self._last:
            self.store.execute("UPDATE progress SET seen = ?", (seen,))
            bill = Bill(self.store, self._book, {_UNSEEN: ALWAYS})
            for call in bill.calls(joined("AND", [within("time_ns", period), condition])):
                usd = EXACT.add(usd, bill.priced(call)[1].cost_usd)
        self._totals[wanted, name] = _Total(usd, period, self._last)
        if len(self._totals) > MAX_TOTALS:
            del self._totals[next(iter(self._totals))]  # the one that was asked for longest ago
        return usd
