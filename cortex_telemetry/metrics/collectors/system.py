"""The families that are read at each scrape: the process, the interpreter and the library's health."""

from __future__ import annotations

import gc
import platform as this_platform
import sys
import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from ... import health, hooks
from ..model import Shape, Table
from ..registry import REGISTRY, TableCollector
from . import process

# A shorter window gives noise, so a scrape inside it repeats the last figure.
_CPU_WINDOW_SECONDS = 0.1
# By field of process.ProcessStats: the name, the type, how processes merge, and the help.
_PROCESS = {
    "virtual_bytes": ("virtual_memory_bytes", "gauge", "livesum", "Virtual memory, in bytes."),
    "resident_bytes": ("resident_memory_bytes", "gauge", "livesum", "Resident memory, in bytes."),
    "start_time": ("start_time_seconds", "gauge", "livemin", "When the process began, in Unix time."),
    "cpu_seconds": ("cpu_seconds", "counter", "sum", "User and system CPU time, in seconds."),
    "open_fds": ("open_fds", "gauge", "livesum", "Open file descriptors."),
    "max_fds": ("max_fds", "gauge", "livesum", "Limit on open file descriptors."),
}
_GC = {
    "collected": ("python_gc_objects_collected", "Objects that the garbage collector freed."),
    "uncollectable": ("python_gc_objects_uncollectable", "Objects that it could not free."),
    "collections": ("python_gc_collections", "Collections of each generation."),
}
_HEALTH_MODES = {"queued": "livesum", "last_success_timestamp_seconds": "max"}


@cache
def _shape(name: str, documentation: str, kind: str, labelnames: tuple[str, ...], mode: str) -> Shape:
    return Shape(name, documentation, kind, labelnames, mode=mode)


def _table(
    name: str, kind: str, mode: str, text: str, values: Mapping[Any, float], labelnames: tuple[str, ...] = ()
) -> Table:
    return Table(_shape(name, text, kind, labelnames, mode), list(values), list(map(float, values.values())))


class _SelfRegistering(TableCollector):
    _is_default = False

    def __init__(self, registry: Any = REGISTRY) -> None:
        if registry is not None:
            registry.register(self)

    def describe(self) -> list[Any]:
        return self.collect()


class ProcessCollector(_SelfRegistering):
    """``process_*``: CPU, memory, files and start time. ``pid`` can name another process, on Linux."""

    def __init__(
        self,
        namespace: str = "",
        pid: Callable[[], int | str] = lambda: "self",
        proc: str = "/proc",
        registry: Any = REGISTRY,
    ) -> None:
        self._prefix = f"{namespace}_process_" if namespace else "process_"
        self._pid = pid
        self._proc = proc
        super().__init__(registry)

    def _tables(self) -> list[Table]:
        pid = self._pid()
        own = (pid, self._proc) == ("self", "/proc")
        reading = process.read_own() if own else process.read_procfs(pid, self._proc)
        # Every member of a group reads the same other process, so those readings must not add up.
        return [
            _table(self._prefix + name, kind, mode if own else "livemax", text, {(): value})
            for field, (name, kind, mode, text) in _PROCESS.items()
            if (value := getattr(reading, field)) is not None
        ]


class PlatformCollector(_SelfRegistering):
    """``python_info``: the interpreter and its version."""

    def __init__(self, registry: Any = REGISTRY, platform: Any = None) -> None:
        platform = platform or this_platform
        self._key = (
            platform.python_implementation(),
            *platform.python_version_tuple(),
            platform.python_version(),
        )
        super().__init__(registry)

    def _tables(self) -> list[Table]:
        labelnames = ("implementation", "major", "minor", "patchlevel", "version")
        return [_table("python_info", "gauge", "livemax", "The Python in use.", {self._key: 1}, labelnames)]


class GCCollector(_SelfRegistering):
    """``python_gc_*``: the garbage collector's work, on CPython."""

    def _tables(self) -> list[Table]:
        generations = list(zip(_gc_stats(), _gc_at_fork or [dict.fromkeys(_GC, 0)] * 3))
        tables = []
        for field, (name, text) in _GC.items() if generations else ():
            values = {(str(age),): now[field] - then[field] for age, (now, then) in enumerate(generations)}
            tables.append(_table(name, "counter", "sum", text, values, ("generation",)))
        return tables


class _Resources(TableCollector):
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        # The process's age, its CPU time and the percentage, at the last reading.
        self._last: tuple[float, float, float] | None = None

    def _tables(self) -> list[Table]:
        reading = process.read_own(files=False)
        age, cpu = process.age(reading.start_time or 0.0), time.process_time()
        last_age, last_cpu, percent = self._last or (0.0, 0.0, 0.0)
        if self._last is None or age - last_age >= _CPU_WINDOW_SECONDS:
            percent = round(100 * (cpu - last_cpu) / max(age - last_age, _CPU_WINDOW_SECONDS), 2)
            self._last = age, cpu, percent
        memory = {(): reading.resident_bytes / 2**20} if reading.resident_bytes else {}
        cpu_text = "CPU use since the last reading; 100 is one core."
        return [
            _table("cpu_percent", "gauge", "livesum", cpu_text, {(): percent}),
            _table("memory_mb", "gauge", "livesum", "Resident memory now, in units of 2^20 bytes.", memory),
            _table("uptime_seconds", "gauge", "livemax", "Time since the process began.", {(): age}),
        ]


class _Health(TableCollector):
    def _tables(self) -> list[Table]:
        tables = []
        for name, (text, labelnames) in health.COUNTERS.items():
            family = f"cortex_telemetry_{name.removesuffix('_total')}"
            tables.append(_table(family, "counter", "sum", text, health.counts[name].totals(), labelnames))
        for name, (text, labelnames) in health.GAUGES.items():
            values = health.gauge_readers.get(name, dict)()
            mode = _HEALTH_MODES.get(name, "livesum")
            tables.append(_table(f"cortex_telemetry_{name}", "gauge", mode, text, values, labelnames))
        return tables


def _gc_stats() -> list[dict[str, Any]]:
    return gc.get_stats() if sys.implementation.name == "cpython" else []


# The parent's statistics at the fork. A forked child reports only its own work.
_gc_at_fork: list[dict[str, Any]] = []
PROCESS_COLLECTOR = ProcessCollector(registry=None)
PLATFORM_COLLECTOR = PlatformCollector(registry=None)
GC_COLLECTOR = GCCollector(registry=None)
PROCESS_COLLECTOR._is_default = PLATFORM_COLLECTOR._is_default = GC_COLLECTOR._is_default = True
_RESOURCES = _Resources()
# Health comes last, so that it counts what failed in this very scrape.
DEFAULT_COLLECTORS = (_RESOURCES, PROCESS_COLLECTOR, PLATFORM_COLLECTOR, GC_COLLECTOR, _Health())


def _after_fork() -> None:
    _gc_at_fork[:] = _gc_stats()
    _RESOURCES.forget()


hooks.on_fork(child=_after_fork)
