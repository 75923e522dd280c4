"""Write whole lines to a standard output that the application and other processes share.

The process's own output is written through its descriptor. Bytes left in ``sys.stdout``'s buffer by
a closed pipe would make the interpreter exit with an error, and a forked child would repeat them.
"""

from __future__ import annotations

import os
import select
import stat
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from .. import hooks

# The most that one write puts in a pipe without another writer's bytes in the middle.
_ATOMIC_BYTES = getattr(select, "PIPE_BUF", 4096)
# Held while we are inside the stream: a child forked then would find the stream's own lock taken for good.
_in_stream = threading.RLock()


def write_lines(stream: TextIO, lines: Sequence[str]) -> int:
    """Write ``lines``, which end in newlines, and return how many got out."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    encoded = [line.encode(encoding, "backslashreplace") for line in lines]
    # Windows converts text for its console inside the stream.
    direct = stream is sys.__stdout__ and os.name != "nt"
    with _in_stream, suppress(BlockingIOError):
        if not direct:
            stream.write(b"".join(encoded).decode(encoding))
        stream.flush()  # The application may have half a line in the buffer.
    return _write_directly(stream.fileno(), encoded) if direct else len(lines)


def _write_directly(descriptor: int, lines: list[bytes]) -> int:
    is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
    written = 0
    with _locked(descriptor), suppress(OSError):
        for group in [lines] if is_file else _atomic_groups(lines):
            rest = memoryview(b"".join(group))
            while rest:
                try:
                    rest = rest[os.write(descriptor, rest) :]
                except BlockingIOError:
                    select.select([], [descriptor], [])
            written += len(group)
    return written


def _atomic_groups(lines: list[bytes]) -> Iterator[list[bytes]]:
    group: list[bytes] = []
    size = 0
    for line in lines:
        if group and size + len(line) > _ATOMIC_BYTES:
            yield group
            group, size = [], 0
        group.append(line)
        size += len(line)
    yield group


@contextmanager
def _locked(descriptor: int) -> Iterator[None]:
    """Keep our other processes out of a line that is too long to be atomic, where the platform can."""
    try:
        import fcntl

        fcntl.lockf(descriptor, fcntl.LOCK_EX)
    except (ImportError, OSError):
        yield
    else:
        try:
            yield
        finally:
            fcntl.lockf(descriptor, fcntl.LOCK_UN)


def _before_fork() -> None:
    _in_stream.acquire(timeout=1)


def _after_fork_in_parent() -> None:
    with suppress(RuntimeError):  # The wait timed out.
        _in_stream.release()


def _after_fork_in_child() -> None:
    global _in_stream
    _in_stream = threading.RLock()


hooks.on_fork(before=_before_fork, parent=_after_fork_in_parent, child=_after_fork_in_child)
