"""Remember each prune of the ledger, and repeat it on the calls that arrive late.

Such a call waited in a running process, or in the spool of another machine. The ledger must not keep the
name of whom it was told to forget, so a filter's value is noted as a fingerprint.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter

from ...redaction.credentials import fingerprint
from . import appending, pruning
from .conditions import SCORE, Database, Filter, call_value, calls_where
from .rows import USAGE_COLUMNS, Row

_time_of = itemgetter(USAGE_COLUMNS.index("time_ns"))


def note(database: Database, before_ns: int, wanted: Sequence[Filter], anonymize: bool) -> None:
    """Call it before the stored calls are searched, so that no call slips in between."""
    if not any(each.field.startswith(SCORE) for each in wanted):  # The scores go with their traces.
        hidden = [
            each._replace(value=fingerprint(each.value or "")) if _is_hidden(each) else each
            for each in wanted
        ]
        database.execute(
            "INSERT INTO erasures VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            (min(before_ns, time.time_ns()), json.dumps(hidden), int(anonymize)),
        )


@contextmanager
def repeated(database: Database, calls: Sequence[Row], table: str = "usage") -> Iterator[None]:
    """The block in which ``calls`` are added to ``table``. Use it inside a transaction."""
    oldest = min(map(_time_of, calls), default=time.time_ns())
    due = list(database.execute("SELECT * FROM erasures WHERE before_ns > ?", (oldest,)))
    last = appending.last_id(database, table) if due else 0
    yield
    added = f"FROM {table} AS usage WHERE id > {last}"
    originals: dict[str, dict[str | None, str]] = {}  # by field and fingerprint

    def revealed(each: Filter) -> Filter:
        if each.field not in originals:
            text, parameters = call_value(each.field)
            found = database.execute(f"SELECT DISTINCT {text} {added}", parameters)
            originals[each.field] = {fingerprint(value): value for (value,) in found if value is not None}
        return each._replace(value=originals[each.field].get(each.value, each.value))

    for before_ns, filters, anonymize in due:
        wanted = [
            revealed(each) if _is_hidden(each) else each for each in map(Filter._make, json.loads(filters))
        ]
        change = pruning.anonymizing(wanted) if anonymize else pruning.DELETE
        text, parameters = calls_where(wanted)
        database.execute(
            f"{change.replace('usage', table, 1)} WHERE id IN (SELECT id {added} AND time_ns < ? AND {text})",
            (before_ns, *parameters),
        )


def _is_hidden(wanted: Filter) -> bool:
    return wanted.operator == "=" and wanted.value is not None
