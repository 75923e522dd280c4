"""Which calls a bill covers: those in a spool too, and none of the demo's beside real ones."""

from __future__ import annotations

import json
import os
import shlex
import sqlite3
from collections.abc import Collection, Sequence
from typing import Any

from ..db import appending, connections, rows
from ..db.conditions import ALWAYS, RESOURCE, Sql, joined
from ..db.writers import writer_for
from .costs import Bill

# A filter on this field is the one way to see the demo's calls in a store that has real ones.
DEMO_FIELD = RESOURCE + rows.DEMO


class Waiting:
    """The calls in the spools of these stores, and any doubt that the stores and spools are complete."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.held: list[Any] = []
        self._notes: list[str] = []
        for path in filter(os.path.isfile, paths):
            with connections.reading(path) as store:
                [(busy_inode,)] = store.execute("SELECT busy_inode FROM store")
            if busy_inode not in (None, str(os.stat(path).st_ino)):
                self._notes.append(
                    f"{path} was copied or moved while an application was writing to it, so it may lack the "
                    "latest calls. Copy it again after a flush or an exit, or read the original."
                )

    def add_to(self, bill: Bill, store: sqlite3.Connection) -> None:
        """Put the calls that the store lacks in a temporary table, as a second table of the bill."""
        bill.notes += self._notes
        calls: list[rows.Row] = []
        resources = {}
        for held in self.held:
            writer = writer_for(held.resource, held.prices)
            own, tariffs = rows.from_usage(held.usage, writer.resource, writer.price_table)
            calls += own
            resources[writer.resource] = writer.attributes
            bill.book.add(tariffs, {writer.price_table: writer.prices} if writer.price_table else {})
            bill.lost_in_spool += [(held.time_ns, n) for (kind, _), n in held.lost.items() if kind == "usage"]
        calls, outdated = appending.reconcile(store, calls)
        if not calls:
            return
        bill.waiting = len(calls)
        store.execute("DROP TABLE IF EXISTS temp.waiting")
        store.execute(f"CREATE TEMP TABLE waiting (id INTEGER PRIMARY KEY, {', '.join(rows.USAGE_COLUMNS)})")
        appending.add_rows(store, "waiting", rows.USAGE_COLUMNS, calls)
        # The store is read-only, so a temporary table of the same name takes the writers that it lacks.
        store.execute("CREATE TEMP TABLE IF NOT EXISTS resources (id INTEGER PRIMARY KEY, attributes)")
        store.execute("INSERT OR IGNORE INTO temp.resources SELECT * FROM main.resources")
        appending.add_rows(store, "temp.resources", ("id", "attributes"), resources.items())
        current = Sql(f"id NOT IN ({','.join(map(str, outdated))})") if outdated else ALWAYS
        bill.tables = {"usage": current, "waiting": ALWAYS}


def apply_resources(bill: Bill, fields: Collection[str], has_own_prices: bool) -> None:
    """Leave out the demo's calls if there are others, and name each price file whose rows are not stored."""
    query = "SELECT id, attributes FROM resources WHERE attributes LIKE ?"
    marked = {key: json.loads(text) for key, text in bill.database.execute(query, ('%"cortex_telemetry.%',))}
    for path in sorted({each[rows.PRICE_FILE] for each in marked.values() if rows.PRICE_FILE in each}):
        if not has_own_prices:
            bill.notes.append(
                f"This may leave out the application's own prices. Add --prices {shlex.quote(path)}"
            )
    demos = ", ".join(str(key) for key, attributes in marked.items() if rows.DEMO in attributes)
    if demos and DEMO_FIELD not in fields:
        real = Sql(f"resource NOT IN ({demos})")
        if bill.any_call(real):
            bill.tables = {table: joined("AND", [counts, real]) for table, counts in bill.tables.items()}
