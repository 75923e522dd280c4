"""The folder where a group meets: one file for each live member, and one for all the dead.

A member holds a lock on its file, and the system releases it however the member ends. That tells
the living from the dead across containers, whatever their pids. Nothing here waits for a lock.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from ... import health
from ..collectors import process
from . import merging
from .snapshots import DamagedSnapshot, Encoder, Snapshot, decode

SUFFIX = ".snapshot"
MAX_SNAPSHOT_BYTES = 2**30
_ARCHIVE = f"cortex-archive{SUFFIX}"
_DRAFT = ".cortex-draft"
_PRIVATE = "cortex-telemetry"
# After this long, a draft's writer was killed, and a folder from another container was abandoned.
_STALE_SECONDS = 3600


class Contents(NamedTuple):
    # Both by file name, oldest first. The dead include the archive.
    live: dict[str, Snapshot]
    dead: dict[str, Snapshot]
    # Files that add nothing: damaged ones, and those that the archive includes.
    spent: list[str]


class Folder:
    """A folder that the user named. Other files may lie in it."""

    def __init__(self, path: str) -> None:
        self._path = path

    @property
    def path(self) -> str:
        return self._path

    def prepare(self) -> bool:
        """Make sure that it exists. True if this call made it."""
        missing = not os.path.isdir(self.path)
        os.makedirs(self.path, exist_ok=True)
        return missing

    def draft(self, name: str) -> BinaryIO:
        """A new, locked file, which ``commit`` will put in the place of ``name``."""
        path = os.path.join(self.path, name + _DRAFT)
        _remove(path)
        file = open(path, "xb")  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return file

    def commit(self, draft: BinaryIO, lines: list[bytes]) -> None:
        draft.writelines(lines)
        draft.flush()
        os.replace(draft.name, draft.name.removesuffix(_DRAFT))

    def read(self, but: str) -> Contents:
        """The snapshots of all members but one. On the way, the dead are moved into the archive."""
        with self._turn_to_compact() as has_turn:
            # A file that vanishes during a reading has gone into an archive that the reading lacks.
            while True:
                version = _version(os.path.join(self.path, _ARCHIVE))
                contents = self._read_once(but)
                if version == _version(os.path.join(self.path, _ARCHIVE)):
                    break
            if has_turn and (contents.spent or contents.dead.keys() - {_ARCHIVE}):
                try:
                    self._compact(contents, but)
                except OSError as error:
                    health.fail("multiprocess", "compact", f"Cannot tidy {self.path}: {error}")
        return contents

    def ends_with(self, member: str) -> bool:
        """Whether nobody will need the folder once this process, whose file is ``member``, has exited."""
        return False

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def _read_once(self, but: str) -> Contents:
        contents = Contents({}, {}, [])
        names = {name for name in os.listdir(self.path) if name.endswith(SUFFIX)} - {but, _ARCHIVE}
        absorbed: set[str] = set()
        for name in [_ARCHIVE, *sorted(names)]:
            alive = True
            try:
                data, alive = _load(os.path.join(self.path, name))
                if name in absorbed:
                    contents.spent.append(name)
                    continue
                snapshot = decode(data)
            except FileNotFoundError:
                continue
            except (OSError, DamagedSnapshot) as error:
                detail = f"The metrics of a process are lost: {name} in {self.path} is damaged: {error}."
                health.fail("multiprocess", "damaged_snapshot", detail)
                if not alive:
                    contents.spent.append(name)
                continue
            absorbed.update(snapshot.absorbed)
            (contents.live if alive and name != _ARCHIVE else contents.dead)[name] = snapshot
        return contents

    def _compact(self, contents: Contents, own: str) -> None:
        live = list(contents.live.values())
        with contextlib.suppress(FileNotFoundError, DamagedSnapshot):
            live.append(decode(_load(os.path.join(self.path, own))[0]))
        done = [name for name in (*contents.dead, *contents.spent) if name != _ARCHIVE]
        archive = Snapshot(merging.archive(list(contents.dead.values()), live), absorbed=done)
        # The archive names the files first, so that a crash before their removal counts nothing twice.
        with self.draft(_ARCHIVE) as draft:
            self.commit(draft, Encoder().encode(archive))
        for name in done:
            _remove(os.path.join(self.path, name))
        for name in os.listdir(self.path):
            path = os.path.join(self.path, name)
            if name.endswith(_DRAFT) and (name.removesuffix(_DRAFT) in done or _is_stale(path)):
                _remove(path)

    @contextlib.contextmanager
    def _turn_to_compact(self) -> Iterator[bool]:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            yield _try_lock(descriptor, fcntl.LOCK_EX)
        finally:
            # Closing is not enough if a child was forked meanwhile.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


class PrivateFolder(Folder):
    """A folder in the temporary directory, named for the user and for the group's master process."""

    def __init__(self, master: int) -> None:
        self._master = master
        self._name = f"{process.namespace()}-{master}-{process.birthmark(master)}"
        self._root = tempfile.gettempdir()

    @property
    def path(self) -> str:
        # Worked out each time, because a server's workers may give up root after the fork.
        return os.path.join(self._root, f"{_PRIVATE}-{os.geteuid()}-{self._name}")

    def prepare(self) -> bool:
        try:
            os.mkdir(self.path, 0o700)
        except FileExistsError:
            if not _is_private(self.path):
                raise PermissionError(f"{self.path} is open to other users") from None
            return False
        self._sweep()
        return True

    def ends_with(self, member: str) -> bool:
        return self._master == os.getpid() or _is_abandoned(self.path, but=member)

    def _sweep(self) -> None:
        """Remove the folders of earlier groups. A master that never ran our code cannot remove its own."""
        with contextlib.suppress(OSError):
            for name in os.listdir(self._root):
                path = os.path.join(self._root, name)
                if (
                    name.startswith(f"{_PRIVATE}-{os.geteuid()}-")
                    and path != self.path
                    and _is_abandoned(path)
                ):
                    shutil.rmtree(path, ignore_errors=True)


def _is_private(path: str) -> bool:
    status = os.lstat(path)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _is_abandoned(path: str, but: str = "") -> bool:
    """Whether a private folder's master has ended, and no member lives."""
    try:
        namespace, master, birthmark = os.path.basename(path).split("-")[3:]
        if namespace == process.namespace() and birthmark != "None":
            ended = process.birthmark(int(master)) != birthmark
        else:
            ended = _is_stale(path)
        if not (ended and _is_private(path)):
            return False
        return not any(_load(os.path.join(path, name))[1] for name in os.listdir(path) if name != but)
    except (OSError, ValueError):
        return False


def _load(path: str) -> tuple[bytes, bool]:
    """A file's content, and whether its writer lives."""
    while True:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            alive = not _try_lock(file.fileno(), fcntl.LOCK_SH)
            status = os.fstat(file.fileno())
            # A live member lets go of a file that it has just replaced.
            if alive or os.path.samestat(status, os.stat(path)):
                return file.read(min(status.st_size, MAX_SNAPSHOT_BYTES)), alive


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _version(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _is_stale(path: str) -> bool:
    version = _version(path)
    return version is not None and time.time() - version[1] / 1e9 > _STALE_SECONDS


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
