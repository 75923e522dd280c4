"""``Ledger``: the half of ``Lens`` that opens stores, and answers for the bill."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any, Literal, NamedTuple, Union

from ..config import settings
from ..usage.prices.table import PriceTable, load_prices
from . import times
from .db import conditions, connections, erasures, filters, pending_drops, postgres, pruning, rows
from .db.backend import LensBackend
from .db.conditions import ALWAYS, Database, Sql, Where, joined
from .db.pruning import Pruned
from .errors import QueryError, StoreError
from .queries import copying, costs, scope, spend
from .queries.calls import Call
from .queries.costs import Bill
from .queries.merging import Stores
from .queries.periods import TIME_FORMATS
from .queries.price_book import PriceBook
from .queries.report import CostReport, CostRow
from .times import When

Path = Union[str, "os.PathLike[str]"]

# SQLite's lock is not fair: without a pause between its transactions, a prune would starve the writers.
_WRITERS_TURN_SECONDS = 0.002
_CALLS_PER_LOAD = 4096


class Stored(NamedTuple):
    cursor: int  # pass it as ``after`` to read on
    record: Any  # a SpanRecord or a UsageEvent
    resource: dict[str, Any]  # the writer's host, service name and resource attributes


class Ledger:
    """Reads one store, several as one, or a ledger in PostgreSQL. It keeps none open.

    ``prices`` is a price file or a table, which overrides the prices that the store keeps.
    """

    def __init__(self, *paths: Path | Iterable[Path], prices: Path | PriceTable | None = None) -> None:
        given = list(
            chain.from_iterable(
                [path] if isinstance(path, (str, os.PathLike)) else path
                for path in paths or [settings.active.lens_path]
            )
        )
        if not given:
            raise QueryError("The list of stores is empty. Give at least one path.")
        self.is_shared = any(map(postgres.is_address, given))
        if self.is_shared:
            if len(given) > 1:
                raise QueryError(
                    "A ledger in PostgreSQL is read alone. Load stores into it with: export --to"
                )
            self._address = str(given[0])
            self.paths: tuple[str, ...] = (postgres.public_name(self._address),)
        else:
            self.paths = tuple(dict.fromkeys(os.path.realpath(os.path.expanduser(path)) for path in given))
        self._overrides = bool(prices)
        chosen = prices or settings.active.prices
        self.prices = chosen if isinstance(chosen, PriceTable) else load_prices(chosen)
        self._copy = copying.Copy()

    def __repr__(self) -> str:
        return f"Lens({', '.join(map(repr, self.paths))})"

    @contextmanager
    def reading(self, tables: Collection[str] = tuple(copying.TABLES)) -> Iterator[sqlite3.Connection]:
        """One connection that sees all the stores. Of several, it first copies these large ``tables``."""
        with self.stores() as stores, ExitStack() as stack:
            yield stores[0] if len(stores) == 1 else stack.enter_context(self._copy.reading(stores, tables))

    @contextmanager
    def stores(self) -> Iterator[Stores]:
        """A connection to each store."""
        if self.is_shared:
            raise StoreError(
                f"{self.paths[0]} holds only the bill. Read traces from a lens.db.", "only_a_ledger"
            )
        with ExitStack() as stack:
            stores = Stores(stack.enter_context(connections.reading(path)) for path in self.paths)
            with connections.using(" or ".join(self.paths)):
                yield stores

    @contextmanager
    def billing(self, fields: Collection[str] = ()) -> Iterator[Bill]:
        """The whole bill: the stored calls and those in a spool. ``fields`` are the ones to be used."""
        scored = [field for field in fields if field.startswith(conditions.SCORE)]
        if scored and self.is_shared:
            raise QueryError(f"A ledger in PostgreSQL has no scores, so {scored[0]} needs a lens.db.")
        # First, since a call moves from a spool to its store.
        waiting = scope.Waiting(() if self.is_shared else self.paths)
        with ExitStack() as stack:
            # A call's score may lie in another store.
            database = stack.enter_context(self.reading(["usage", "scores"]) if scored else self._database())
            bill = self.stored_bill(database)
            if isinstance(database, (sqlite3.Connection, Stores)):
                waiting.add_to(bill, database if isinstance(database, Stores) else Stores([database]))
            scope.apply_resources(bill, fields, self._overrides)
            for field in fields:
                bill.require_known(field)
            yield bill

    def cost(
        self,
        by: str | Sequence[str] = (),
        since: When = None,
        until: When = None,
        where: Where = None,
        tz: str = "UTC",
        sort: str | None = None,
        limit: int | None = None,
    ) -> CostReport:
        """The bill, from the ledger, with each call priced as of its own time."""
        fields, wanted = costs.checked_fields(by), conditions.filters_of(where)
        period = times.window(since, until, tz)
        total, groups = spend.NOTHING, 0

        def counted(found: Iterable[CostRow]) -> Iterator[CostRow]:
            nonlocal total, groups
            for row in found:
                total, groups = total.plus(row.spend), groups + 1
                yield row

        used = [field for field in fields if field not in TIME_FORMATS] + [each.field for each in wanted]
        if limit is not None and limit < 1:
            raise QueryError(f"The limit must be 1 or more, not {limit}.")
        with self.billing(used) as bill:
            found = bill.spend_by(fields, period, conditions.calls_where(wanted), times.zone(tz))
            lines = costs.ranked(counted(found), fields, sort, limit)
            dropped = spend.by_kind(self.drops_in(bill.database, period)).get("usage", 0)
        dropped += sum(count for time_ns, count in bill.lost_in_spool if time_ns >= period[0])
        return CostReport(bill.book.version, fields, lines, total, dropped, groups, bill.gaps(), bill.notes)

    def calls(
        self, since: When = None, until: When = None, where: Where = None, tz: str = "UTC"
    ) -> Iterator[Call]:
        """Each call with its cost, in order of time. The store stays open until the last has been read."""
        wanted = conditions.filters_of(where)
        condition = joined(
            "AND",
            [conditions.within("time_ns", times.window(since, until, tz)), conditions.calls_where(wanted)],
        )
        with self.billing([each.field for each in wanted]) as bill:
            for row in bill.calls(condition):
                yield Call(*bill.priced(row))

    def extent(self) -> tuple[int, int] | None:
        """The times of the first call and of the last, in nanoseconds."""
        with self.billing() as bill:
            return bill.extent()

    def stored_bill(self, database: Database) -> Bill:
        """The bill of an open ``reading()``: every stored call, and none from a spool."""
        return Bill(database, PriceBook(database, self.prices, self._overrides), {"usage": ALWAYS})

    def price_version(self) -> str:
        with self._database() as database:
            return self.stored_bill(database).book.version

    def dropped(self, since: When = None, until: When = None, tz: str = "UTC") -> dict[tuple[str, str], int]:
        """The numbers of records that the writers failed to store, by kind and reason."""
        with self._database() as database:
            return self.drops_in(database, times.window(since, until, tz))

    def drops_in(self, database: Database, period: tuple[int, int]) -> dict[tuple[str, str], int]:
        found = set(database.execute("SELECT * FROM drops WHERE until_ns >= ? AND since_ns < ?", period))
        noted = (drop for path in self.paths for drop in pending_drops.noted(path).values())
        found.update(drop for drop in noted if drop.until_ns >= period[0] and drop.since_ns < period[1])
        counts: dict[tuple[str, str], int] = {}
        for *_, kind, reason, count in sorted(found):
            counts[kind, reason] = counts.get((kind, reason), 0) + count
        return counts

    def price_files(self) -> list[str]:
        """The paths of the writers' price files whose rows the store lacks, as one of version 1 does."""
        with self.stores() as stores:
            return scope.missing_price_files(stores)

    def prune(
        self,
        before: When = None,
        *,
        where: Where = None,
        usage: bool = False,
        anonymize: bool = False,
        dry_run: bool = False,
        tz: str = "UTC",
        progress: Callable[[int, int], object] | None = None,
    ) -> Pruned:
        """Delete the traces that ended before ``before`` and match ``where``.

        The ledger stays. Of its calls that were made before then and match, ``usage`` deletes the rows,
        and ``anonymize`` everything that could identify a person.
        """
        wanted = conditions.filters_of(where)
        if before is None and not wanted:
            raise QueryError("Say what to prune: a date, such as 30d, or a field, such as tenant_id=acme.")
        if usage and anonymize:
            raise QueryError("Choose one: usage deletes the calls, and anonymize keeps them.")
        if self.is_shared and not (usage or anonymize):
            raise QueryError("A ledger in PostgreSQL has no traces. Add --usage or --anonymize.")
        path = self._only_path("prune")
        cutoff = times.LATEST_NS if before is None else times.window(before, None, tz)[0]
        calls = joined("AND", [Sql("time_ns < ?", (cutoff,)), conditions.calls_where(wanted)])
        change = pruning.DELETE if usage else pruning.anonymizing(wanted)
        with self._database() as database:
            pruning.require_present(database, "usage" if usage or anonymize else "traces", wanted)
        done = Pruned()

        def follow(steps: Iterable[Pruned], due: Pruned, between: Callable[[], object]) -> None:
            nonlocal done
            for step in steps:
                done = done.plus(step)
                if progress:
                    progress(done.spans + done.calls, due.spans + due.calls)
                between()
                time.sleep(_WRITERS_TURN_SECONDS)

        if self.is_shared:
            with closing(postgres.Postgres(self._address)) as ledger:
                if not dry_run:
                    with ledger.transaction(writing=True):
                        erasures.note(ledger, cutoff, wanted, anonymize)
                with ledger.transaction():
                    ids = pruning.find_calls(ledger, calls)
                due = Pruned(calls=len(ids))
                if not dry_run:
                    follow(
                        pruning.change_calls(ledger, partial(ledger.transaction, True), change, ids), due, int
                    )
            return due
        traces = filters.traces_where(wanted)
        if dry_run:
            with connections.reading(path) as store:
                due = pruning.count_traces(store, cutoff, traces)
            if not (usage or anonymize):
                return due
            with self.billing() as bill:
                found = [pruning.find_calls(bill.database, calls, table) for table in bill.tables]
            return due._replace(calls=sum(map(len, found)))
        with closing(LensBackend(settings.Settings(lens_path=path))) as backend:
            backend.store_leftovers()
        with connections.changing(path) as writing:
            store = writing.connection
            if usage or anonymize:
                erasures.note(store, cutoff, wanted, anonymize)
            # Before the traces go, since a filter may need their scores.
            ids = pruning.find_calls(store, calls) if usage or anonymize else ()
            due = pruning.count_traces(store, cutoff, traces)._replace(calls=len(ids))
            # Each checkpoint keeps the log short, since the disk may be nearly full.
            follow(pruning.delete_traces(store, cutoff, traces), due, writing.checkpoint)
            pruning.delete_leftovers(store, cutoff, wanted, calls)
            in_transaction = partial(connections.transaction, store)
            follow(pruning.change_calls(store, in_transaction, change, ids), due, writing.checkpoint)
            if wanted and any(done):
                pruning.rewrite_if_small(store, path)
        return done

    def load_into(self, address: str, progress: Callable[[int], object] = int) -> tuple[int, int]:
        """Add the bill to a ledger in PostgreSQL. Returns how many calls were new there, and how many not."""
        added = total = 0
        with self.billing() as bill, closing(postgres.Postgres(address)) as target:
            with target.transaction(writing=True):
                for table in copying.SMALL_TABLES:
                    target.add_rows(table, list(bill.database.execute(f"SELECT * FROM {table}")))
                # Calls in a spool may have tariffs and prices that the store lacks.
                target.add_rows("tariffs", [(key, *tariff) for key, tariff in bill.book.tariffs.items()])
                target.add_rows(
                    "price_tables", [(key, time.time_ns(), text) for key, text in bill.book.stored.items()]
                )
                target.add_rows(
                    "drops", [drop for path in self.paths for drop in pending_drops.noted(path).values()]
                )
            calls = iter(bill.calls(scope.without_demo(bill.database)))
            while batch := list(islice(calls, _CALLS_PER_LOAD)):
                with target.transaction(writing=True):
                    added += target.add_usage(batch)
                total += len(batch)
                progress(total)
        return added, total - added

    def vacuum(self) -> None:
        """Give the space of deleted rows back to the disk. Writers wait meanwhile."""
        if not self.is_shared:  # PostgreSQL does that by itself.
            with connections.changing(self._only_path("vacuum")) as writing:
                writing.connection.execute("VACUUM")

    def sql(self, query: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        """The rows of a read-only query."""
        with self.reading() as connection:
            connection.execute("PRAGMA query_only = ON")
            try:
                return connection.execute(query, parameters).fetchall()
            except (sqlite3.OperationalError, sqlite3.ProgrammingError, sqlite3.Warning) as error:
                raise QueryError(f"The query failed: {error}. The store is open for reading only.") from error
            finally:
                connection.execute("PRAGMA query_only = OFF")

    @property
    def store_id(self) -> str:
        """Random, and set when the file is created. A copy of the file has the same."""
        self._only_path("store_id")
        return str(self.sql("SELECT id FROM store")[0][0])

    def count(self, table: Literal["spans", "usage", "scores"], after: int = 0) -> int:
        if table not in copying.TABLES:
            raise QueryError(f"Count spans, usage or scores, not {table!r}.")
        with self.reading([table]) as connection:
            return copying.count(connection, table, after)

    def read_spans(self, after: int = 0, limit: int = 1000) -> list[Stored]:
        """Spans in the order in which they were stored. Cursors only rise, even across a prune."""
        return self._read("spans", rows.to_span, after, limit)

    def read_usage(self, after: int = 0, limit: int = 1000) -> list[Stored]:
        """The ledger's events, as ``read_spans`` gives spans."""
        return self._read("usage", rows.to_usage, after, limit)

    def _read(
        self, table: str, to_record: Callable[[rows.Row], object], after: int, limit: int
    ) -> list[Stored]:
        columns = ", ".join(copying.TABLES[table])
        with self.reading([table]) as connection:
            resources = {key: json.loads(text) for key, text in connection.execute("SELECT * FROM resources")}
            for resource in resources.values():
                resource.pop(rows.PRICE_FILE, None)
                resource.pop(rows.SAMPLE_RATIO, None)
            found = connection.execute(
                f"SELECT id, {columns} FROM {table} WHERE id > ? ORDER BY id LIMIT ?",
                (after, limit),
            )
            return [Stored(row[0], to_record(row[1:]), resources[row[1]]) for row in found]

    @contextmanager
    def _database(self) -> Iterator[Database]:
        if self.is_shared:
            with closing(postgres.Postgres(self._address)) as ledger, ledger.transaction():
                yield ledger
        else:
            with self.stores() as stores:
                yield stores if len(stores) > 1 else stores[0]

    def _only_path(self, action: str) -> str:
        if len(self.paths) > 1:
            raise QueryError(f"{action} works on one store at a time. Make a Lens for each.")
        return self.paths[0]
