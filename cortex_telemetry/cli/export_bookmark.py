"""Remember how far ``export`` got, for one store and one address.

A bookmark is kept outside the store, which may be read-only, and is found by the store's id. So a
later copy of the same store, carried out to any folder, goes on where the earlier copy ended.
"""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..files import replace_file
from .common import CommandError, note


class Bookmark:
    def __init__(self, folder: Path, store_id: str, url: str) -> None:
        # Hashed, because an address may hold a key.
        self._path = folder / f"export-{hashlib.sha256(f'{store_id} {url}'.encode()).hexdigest()[:32]}.json"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()  # Find out now, and not after a batch has gone.
        except OSError as error:
            raise CommandError(
                f"Cannot keep the export's place in {folder}: {error.strerror}. Name another with --state."
            ) from None

    def cursor(self, read: Callable[[int, int], Sequence[Any]]) -> int:
        """Where to go on from. ``read(after, limit)`` gives the store's rows."""
        try:
            saved = json.loads(self._path.read_bytes())
            cursor, record_id = int(saved["cursor"]), saved["record"]
            rows = read(cursor - 1, 1)
        except FileNotFoundError:
            return 0
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            note(f"{self._path} is damaged, so the export starts from the beginning.")
            return 0
        # The row may have been pruned since. But if another stands in its place, or the store ends before
        # it, this is a copy that has had a life of its own, and skipping rows would lose them.
        return cursor if rows and (rows[0].cursor > cursor or _id_of(rows[0].record) == record_id) else 0

    def move_past(self, row: Any) -> None:
        replace_file(self._path, json.dumps({"cursor": row.cursor, "record": _id_of(row.record)}).encode())


def _id_of(record: Any) -> str:
    return str(getattr(record, "event_id", record.span_id))
