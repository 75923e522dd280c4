"""Tell what a forked child counted from what it was born with.

A child keeps its parent's counts for as long as it reports alone. From the moment that both report
to one place, those counts are the parent's to report.
"""

from __future__ import annotations

from operator import sub

from ... import hooks
from ..model import CUMULATIVE
from ..registry import REGISTRY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Each series at the last fork, with its cells and its row. One that starts again has other cells.
_at_fork: list[tuple[Any, list[Any], Any]] = []


def disown() -> None:
    """Keep only what this process has counted itself."""
    while _at_fork:
        series, cells, then = _at_fork.pop()
        if series._cells is cells:
            now = series._row()
            series._start(series._family)
            if now != then:
                series._cells[0] = tuple(map(sub, now, then)) if type(now) is tuple else now - then


def _after_fork() -> None:
    _at_fork[:] = [
        (series, series._cells, series._row())
        for family in REGISTRY._instruments()
        if family._type in CUMULATIVE
        for series in family._series.copy().values()
    ]


hooks.on_fork(child=_after_fork)
