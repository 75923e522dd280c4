"""Keep a helper process from repeating its program's gauges.

A pool's worker starts with a copy of every gauge. Showing them all would multiply what the main
process reports, and calling their functions could disturb connections that it shares.
"""

from __future__ import annotations

import os
from typing import Any

from ..model import CUMULATIVE, Shape, Table


class HelperGauges:
    """Hides each gauge series that this process began with, until the process changes it."""

    def __init__(self, instruments: list[Any], host: int) -> None:
        self._host = host
        self._functions = []
        self._unchanged: dict[Shape, dict[Any, Any]] = {}
        for family in instruments:
            if family._type in CUMULATIVE:
                continue
            for series in family._series.copy().values() if family._has_functions else ():
                self._functions.append((series, series._function))
                series._function = None
            [table] = family._tables()
            self._unchanged[table.shape] = dict(zip(table.keys, table.rows))

    def is_orphan(self) -> bool:
        return os.getppid() != self._host

    def own_part(self, table: Table) -> Table:
        unchanged = self._unchanged.get(table.shape)
        if not unchanged:
            return table
        for key, row in zip(table.keys, table.rows):
            if unchanged.get(key, row) != row:
                del unchanged[key]
        return table.select([index for index, key in enumerate(table.keys) if key not in unchanged])

    def release(self) -> None:
        """Make the gauges this process's own."""
        for series, function in self._functions:
            series._function = series._function or function
