"""``spent``: a running total of the bill, fast enough to check before each request."""

from __future__ import annotations

import os
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from . import runtime
from .config import settings
from .config.settings import Settings
from .delivery.spool import destinations
from .delivery.spool.folders import folder_for
from .delivery.spool.reader import SpoolReader
from .lens import times
from .lens.db.conditions import SCORE, Where, filters_by_keyword, filters_of
from .lens.db.postgres_backend import PostgresBackend
from .lens.db.writers import Writer, own_writer, writer_for
from .lens.errors import QueryError, StoreError
from .lens.queries.running_totals import RunningTotals, Unstored
from .records import UsageEvent
from .usage.prices.rates import EXACT
from .usage.prices.table import active_table

# The totals, and the settings that they were made for.
_current: tuple[Settings, RunningTotals] | None = None


def spent(
    since: times.When = None, until: times.When = None, *, where: Where = None, tz: str = "UTC", **fields: Any
) -> Decimal:
    """The known cost in US dollars of the matching calls, those just made and those of other processes too.

    It takes the filters of ``Lens.cost``, and each field by name: ``spent("this month", tenant_id="acme")``.
    It reads the shared ledger if one is configured, and raises StoreError if that cannot be read.
    """
    wanted = filters_of(where) + filters_by_keyword(fields)
    if any(each.field.startswith(SCORE) for each in wanted):
        raise QueryError("spent() cannot filter by a score, which may change later. Use Lens.cost().")
    usd = _totals().usd(wanted, times.window(since, until, tz), (since, until, tz))
    return EXACT.add(EXACT.normalize(usd), 0)  # Without trailing zeros, and without an exponent.


def _totals() -> RunningTotals:
    global _current
    chosen, current = settings.active, _current
    if current is not None and current[0] is chosen:
        return current[1]
    path = os.path.realpath(chosen.lens_path)
    if not (chosen.ledger or "lens" in chosen.backend or (not chosen.backend and os.path.exists(path))):
        raise StoreError(
            "spent() needs a ledger. Call ct.configure() with the lens backend, or with ledger=...", "missing"
        )
    totals = RunningTotals(str(chosen.ledger or path), active_table(), lambda: _watch_unstored(chosen))
    _current = chosen, totals
    if current is not None:
        current[1].close()
    return totals


def _watch_unstored(chosen: Settings) -> Unstored:
    backend = "ledger" if chosen.ledger else "lens"
    folder = folder_for(chosen if chosen.backend or chosen.ledger else chosen._replace(backend=("lens",)))
    [key] = destinations.by_key([PostgresBackend(chosen)]) if chosen.ledger else [backend]
    reader = SpoolReader(folder, key) if folder else None
    ours = own_writer(chosen)

    def unstored() -> list[tuple[Writer, Sequence[UsageEvent]]]:
        found: list[tuple[Writer, Sequence[UsageEvent]]] = [(ours, runtime.undelivered_usage(backend))]
        for held in reader.read() if reader else ():
            found.append((writer_for(held.resource, held.prices), held.usage))
        return found

    return unstored
