"""Which calls a bill covers: those in a spool too, and none of the demo's beside real ones."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Collection, Sequence

from ...delivery.spool.folders import folders_of
from ...delivery.spool.reader import Held, SpoolReader
from ..db import appending, connections, erasures, rows
from ..db.conditions import ALWAYS, RESOURCE, Database, Sql, joined
from ..db.writers import writer_for
from . import merging
from .costs import Bill
from .merging import Stores

# A filter on this field is the one way to see the demo's calls in a store that has real ones.
DEMO_FIELD = RESOURCE + rows.DEMO


class Waiting:
    """The calls in the spools of these stores, and any doubt that the stores and spools are complete."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.held: list[Held] = []
        self._notes: list[str] = []
        for path in paths:
            self._note_if_copied(path)
            for folder in folders_of(path):
                try:
                    self.held += SpoolReader(folder).read()
                except OSError as error:
                    self._notes.append(
                        f"The spool {folder} may hold more calls, and cannot be read: {error.strerror}."
                    )

    def _note_if_copied(self, path: str) -> None:
        if os.path.isfile(path):
            with connections.reading(path) as store:
                [(busy_inode,)] = store.execute("SELECT busy_inode FROM store")
            if busy_inode not in (None, str(os.stat(path).st_ino)):
                self._notes.append(
                    f"{path} was copied or moved while an application was writing to it, so it may lack the "
                    "latest calls. Copy it again after a flush or an exit, or read the original."
                )

    def add_to(self, bill: Bill, stores: Stores) -> None:
        """Put the calls that the stores lack in a temporary table, as a second table of the bill."""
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
        calls = merging.reconcile(stores, calls)
        if any(stores.execute("SELECT 1 FROM hidden LIMIT 1")):
            bill.tables["usage"] = merging.SHOWN
        if not calls:
            return
        bill.tables["waiting"] = ALWAYS
        resources.update(stores.execute("SELECT * FROM resources"))
        for store in stores:
            merging.temporary_table(
                store, "waiting", f"id INTEGER PRIMARY KEY, {', '.join(rows.USAGE_COLUMNS)}"
            )
        # The store is read-only, so a temporary table of the same name takes the writers that it lacks.
        merging.temporary_table(stores[0], "resources", "id INTEGER PRIMARY KEY, attributes")
        appending.add_rows(stores[0], "temp.resources", ("id", "attributes"), resources.items())
        with erasures.repeated(stores[0], calls, "waiting"):
            appending.add_rows(stores[0], "waiting", rows.USAGE_COLUMNS, calls)


def apply_resources(bill: Bill, fields: Collection[str], has_own_prices: bool) -> None:
    """Leave out the demo's calls if there are others, and name each price file whose rows are not stored."""
    for path in [] if has_own_prices else missing_price_files(bill.database):
        bill.notes.append(
            f"This may leave out the application's own prices. Run cost with --prices {shlex.quote(path)}"
        )
    real = without_demo(bill.database)
    if real is not ALWAYS and DEMO_FIELD not in fields and bill.any_call(real):
        bill.tables = {table: joined("AND", [counts, real]) for table, counts in bill.tables.items()}


def missing_price_files(database: Database) -> list[str]:
    query = "SELECT DISTINCT attribute(attributes, ?) FROM resources WHERE attributes LIKE ?"
    found = database.execute(query, (rows.PRICE_FILE, f"%{rows.PRICE_FILE}%"))
    return sorted({path for (path,) in found if path})


def without_demo(database: Database) -> Sql:
    """A condition on ``usage``. The demo of format 1 is known by its service's name and an attribute."""
    found = database.execute("SELECT id, attributes FROM resources WHERE attributes LIKE ?", ('%demo"%',))
    parts = []
    for key, attributes in [(key, json.loads(text)) for key, text in found]:
        if rows.DEMO in attributes:
            parts.append(Sql("resource != ?", (key,)))
        elif attributes.get("service.name") == "demo":
            marked = "resource = ? AND shape IS NULL AND coalesce(attributes, '') = ?"
            parts.append(Sql(f"NOT ({marked})", (key, '{"demo":true}')))
    return joined("AND", parts) if parts else ALWAYS
