"""Ask the operating system about a process. A figure that it cannot give is None."""

from __future__ import annotations

import os
import struct
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

# The nearest to the start that is known on a system with none of the calls below.
_IMPORTED = time.time()
# From macOS's sys/proc_info.h: the flavour to ask for, and the fields wanted from its structure.
_TASK_INFO = 4, struct.Struct("=QQ80x")  # virtual and resident size
_BSD_INFO = 3, struct.Struct("=120xQQ")  # start time, in seconds and microseconds
_WINDOWS_EPOCH_SECONDS = 11_644_473_600


class ProcessStats(NamedTuple):
    cpu_seconds: float | None = None
    start_time: float | None = None
    resident_bytes: float | None = None
    virtual_bytes: float | None = None
    open_fds: float | None = None
    max_fds: float | None = None


def read_own(files: bool = True) -> ProcessStats:
    """Counting open files takes time in a busy server, so ``files`` can leave them out."""
    if sys.platform == "darwin":
        stats = _read_macos()
    elif sys.platform == "win32":
        stats = _read_windows()
    else:
        stats = read_procfs("self", "/proc", files)
    return stats._replace(cpu_seconds=time.process_time(), start_time=stats.start_time or _IMPORTED)


def read_procfs(pid: object, proc: str, files: bool = True) -> ProcessStats:
    """Each file may be closed to us: another user's process shows its stat, but not its descriptors."""
    folder, stats = f"{proc}/{str(pid).strip()}", ProcessStats()
    with suppress(OSError):
        fields = _stat_fields(folder)
        ticks = os.sysconf("SC_CLK_TCK")
        stats = ProcessStats(
            cpu_seconds=(int(fields[11]) + int(fields[12])) / ticks,
            start_time=_boot_time(proc) + int(fields[19]) / ticks,
            resident_bytes=float(fields[21]) * os.sysconf("SC_PAGE_SIZE"),
            virtual_bytes=float(fields[20]),
        )
    if files:
        with suppress(OSError):
            stats = stats._replace(open_fds=float(len(os.listdir(f"{folder}/fd"))))
        with suppress(OSError, IndexError):
            stats = stats._replace(max_fds=_field(f"{folder}/limits", b"Max open files"))
    return stats


def age(start_time: float) -> float:
    """Seconds since this process began. Where the system can, changes of the clock do not count."""
    try:
        return max(time.clock_gettime(time.CLOCK_BOOTTIME) - (start_time - _boot_time("/proc")), 0.0)
    except (OSError, AttributeError):
        return max(time.time() - start_time, 0.0)


def birthmark(pid: int) -> str | None:
    """A mark that tells the running process ``pid`` from all others that ever had its number."""
    if sys.platform == "darwin":
        started = _ask_macos(pid, *_BSD_INFO)
        return started and "{}.{}".format(*started)
    try:
        boot = _content("/proc/sys/kernel/random/boot_id")[:8]
        return (b"%b.%b" % (_stat_fields(f"/proc/{pid}")[19], boot)).decode()
    except OSError:
        return None


def namespace() -> str:
    """Tells containers apart. A pid means something only inside its own."""
    try:
        return str(os.stat("/proc/self/ns/pid").st_ino)
    except OSError:
        return "0"


@cache
def _boot_time(proc: str) -> float:
    """Read once, so that a start time does not move when the clock is set."""
    return _field(f"{proc}/stat", b"\nbtime")


def _content(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _stat_fields(folder: str) -> list[bytes]:
    """The fields after the program's name, which may itself hold spaces and brackets."""
    return _content(f"{folder}/stat").rpartition(b")")[2].split()


def _field(path: str, title: bytes) -> float:
    value = _content(path).partition(title)[2].split(None, 1)[0]
    return float("inf") if value == b"unlimited" else float(value)


def _read_macos() -> ProcessStats:
    import resource

    virtual, resident = _ask_macos(os.getpid(), *_TASK_INFO) or (None, None)
    seconds, microseconds = _ask_macos(os.getpid(), *_BSD_INFO) or (0, 0)
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return ProcessStats(
        None, seconds + microseconds / 1e6, resident, virtual, len(os.listdir("/dev/fd")), limit
    )


def _ask_macos(pid: int, flavour: int, layout: struct.Struct) -> Any:
    import ctypes

    buffer = ctypes.create_string_buffer(layout.size)
    size = ctypes.CDLL(None).proc_pidinfo(pid, flavour, ctypes.c_uint64(0), buffer, layout.size)
    return layout.unpack(buffer.raw) if size == layout.size else None


def _read_windows() -> ProcessStats:
    import ctypes

    kernel = ctypes.WinDLL("kernel32")  # type: ignore[attr-defined]
    own = ctypes.c_void_p(-1)
    # PROCESS_MEMORY_COUNTERS, of which we want WorkingSetSize and PagefileUsage.
    layout = struct.Struct("@2I8N")
    counters = ctypes.create_string_buffer(layout.size)
    times = [ctypes.c_uint64() for _ in range(4)]
    if not (
        kernel.K32GetProcessMemoryInfo(own, counters, layout.size)
        and kernel.GetProcessTimes(own, *map(ctypes.byref, times))
    ):
        return ProcessStats()
    sizes = layout.unpack(counters.raw)
    return ProcessStats(None, times[0].value / 1e7 - _WINDOWS_EPOCH_SECONDS, sizes[3], sizes[8])
