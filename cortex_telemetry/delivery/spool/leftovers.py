"""Give a store what dead processes left for it in a folder that is not this process's spool."""

from __future__ import annotations

import sys
import time
from collections import Counter
from typing import Any

from ...config.settings import Settings
from ..backend import Backend
from ..outbox import Kind
from .cursor import Cursor
from .lines import Header
from .writer import Spool


def deliver(folder: str, backend: Backend, deadline: float) -> bool:
    """Write on the caller's thread. False if some records must wait, which leaves them in ``folder``."""
    header = Header({backend.name: list(backend.kinds)}, {}, None, [])
    spool = Spool(Settings(backend=(), max_spool_bytes=sys.maxsize), folder, header)
    cursors = [
        Cursor(spool, backend.name, Kind(name, 0, 0, len, list, ""), backend, backend.batch_size)
        for name in backend.kinds
    ]
    try:
        spool.adopt()
        return all(cursor.drain(True, lambda: time.monotonic() < deadline) for cursor in cursors)
    finally:
        drops: Counter[Any] = sum((Counter(each.outbox.drops.totals()) for each in cursors), Counter())
        if drops:
            backend.write_drops(drops)
        spool.finish(closing=True)
