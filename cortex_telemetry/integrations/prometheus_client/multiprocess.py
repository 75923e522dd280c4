"""prometheus_client's multiprocess mode. Our processes merge by themselves, so little is left to do."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from ...metrics.registry import REGISTRY, CollectorRegistry, Restricted

_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


def shared_folder() -> str | None:
    if _VARIABLE.lower() in os.environ:  # The peer's earlier spelling.
        os.environ.setdefault(_VARIABLE, os.environ[_VARIABLE.lower()])
    return os.environ.get(_VARIABLE)


class MultiProcessCollector:
    """Makes ``registry`` show the instruments of the whole group, in place of its own."""

    def __init__(self, registry: Any, path: str | None = None) -> None:
        from ...metrics.multiprocess import membership

        if not os.path.isdir(path or shared_folder() or ""):
            raise ValueError(
                f"env {_VARIABLE} is not set or not a directory. Serve REGISTRY, which needs none."
            )
        self._group = CollectorRegistry()
        is_own = not path or os.path.realpath(path) == os.path.realpath(shared_folder() or os.devnull)
        if is_own:
            membership.start_if_grouped()
            self._group._tables_from = REGISTRY
        else:
            self._group._merged = partial(_tables_in, os.path.abspath(str(path)))
        registry = registry._source if isinstance(registry, Restricted) else registry
        if is_own and isinstance(registry, CollectorRegistry):
            registry._tables_from = REGISTRY
        elif registry is not None:
            registry.register(self)

    def collect(self) -> list[Any]:
        return list(self._group.collect())

    def describe(self) -> list[Any]:
        return []


def _tables_in(path: str) -> list[Any]:
    """Read another program's folder. Joining its group would add our counts to its own."""
    from ...metrics.multiprocess import folder, merging, snapshots

    live, dead, _ = folder.Folder(path).read(but="nobody")
    return merging.merge(snapshots.Snapshot([]), list(live.values()), list(dead.values()), 0)


def mark_process_dead(pid: int, path: str | None = None) -> None:
    """Nothing to do: a process's file lock tells that it has ended, however it ends."""


def MultiProcessValue(process_identifier: object = None) -> None:
    """Nothing to do: set-ups name their workers with this to bound the files, and our dead share one."""
