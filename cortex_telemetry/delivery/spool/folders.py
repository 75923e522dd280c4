"""Where a spool lies, which backends its files are for, and which process owns each file.

A file is named ``<owner>-<id>.spool``. An owner is alive while it holds the lock on ``<owner>.lock``.
Adopting a file is renaming it, so of two processes that try at once exactly one succeeds.
"""

from __future__ import annotations

import glob
import os
import re
import sys
import time
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from ...config.settings import Settings
from .lines import Contents

try:
    import fcntl
except ImportError:
    fcntl = None  # type: ignore[assignment]

_FILE = re.compile(r"([0-9a-f]{16})-([0-9a-f]{24})\.spool")
_LOCK = re.compile(r"([0-9a-f]{16})\.lock")
NOBODY = "0" * 16
BINARY = getattr(os, "O_BINARY", 0)


def digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:16]


def default_folder(lens_path: str) -> str:
    return f"{os.path.realpath(lens_path)}-spool"


def private_folder() -> str:
    home = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.local/state"
    return os.path.abspath(os.path.join(os.path.expanduser(home), "cortex-telemetry"))


def folder_for(settings: Settings) -> str | None:
    """The folder of the spool. One folder serves one store, or with no store, one service."""
    if settings.spool_dir is False:
        return None
    store = os.path.realpath(settings.lens_path) if "lens" in settings.backend else None
    if isinstance(settings.spool_dir, str):
        return os.path.join(settings.spool_dir, digest(store or settings.service_name))
    if store:
        return default_folder(store)
    return os.path.join(private_folder(), f"spool-{digest(settings.service_name)}")


def put_up_sign(lens_path: str, folder: str) -> None:
    """Name ``folder`` in a small file beside the store, which may not exist yet, or be locked."""
    if folder != (default := default_folder(lens_path)):
        os.makedirs(os.path.dirname(default), exist_ok=True)
        with open(os.open(f"{default}-{digest(folder)}", os.O_WRONLY | os.O_CREAT, 0o644), "wb") as sign:
            sign.write(os.fsencode(folder))


def folders_of(store: str) -> list[str]:
    """Each folder that a writer of the store has had as its spool. ``store`` is a real path."""
    found = [default_folder(store)]
    for sign in glob.glob(f"{glob.escape(found[0])}-*"):
        with suppress(OSError), open(sign, "rb") as file:
            folder = os.fsdecode(file.read())
            if os.path.basename(folder) == digest(store):  # or the sign was copied along with the store
                found.append(folder)
    return found


def has_files(store: str) -> bool:
    return any(listing(folder)[0] for folder in folders_of(store))


class SpoolFile(NamedTuple):
    path: str
    owner: str
    id: str  # starts with the time, and stays the same when the file is adopted

    @property
    def is_adopted(self) -> bool:
        return not self.id.endswith(self.owner[:8])


def new_path(folder: str, owner: str) -> str:
    return path_of(folder, owner, f"{time.time_ns():016x}{owner[:8]}")


def path_of(folder: str, owner: str, file_id: str) -> str:
    return os.path.join(folder, f"{owner}-{file_id}.spool")


def listing(folder: str) -> tuple[list[SpoolFile], set[str]]:
    """The files, oldest first, and all the owners that have a file or a lock."""
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        names = []
    files = [
        SpoolFile(os.path.join(folder, found[0]), found[1], found[2])
        for found in filter(None, map(_FILE.fullmatch, names))
    ]
    locks = {found[1] for found in filter(None, map(_LOCK.fullmatch, names))}
    return sorted(files, key=lambda file: file.id), locks | {file.owner for file in files}


def read(path: str, first_line_only: bool = False) -> Contents:
    contents = Contents()
    with open(path, "rb") as file:
        contents.feed(file.readline() if first_line_only else file.read())
    return contents


def _lock_path(folder: str, owner: str) -> str:
    return os.path.join(folder, f"{owner}.lock")


def is_alive(folder: str, owner: str, remove_if_dead: bool = False) -> bool:
    path = _lock_path(folder, owner)
    try:
        if fcntl:
            with open(path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if remove_if_dead:  # With the lock held: Claim relies on that.
                    os.unlink(path)
            return False
        os.replace(path, path)  # On Windows this fails while the owner has the file open.
        if sys.platform != "win32":
            with suppress(ProcessLookupError, OverflowError):
                os.kill(int(owner[8:], 16), 0)
                return True
        if remove_if_dead:
            os.unlink(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


class Claim:
    """This process's sign of life in a folder. Making one raises OSError if the folder cannot be used."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        for tries_left in range(5, -1, -1):
            try:
                return self._take()
            except (FileNotFoundError, BlockingIOError):  # Another process was tidying the folder.
                if not tries_left:
                    raise

    def _take(self) -> None:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        require_ours(self._folder)
        self.owner = f"{os.urandom(4).hex()}{os.getpid():08x}"
        self.path = _lock_path(self._folder, self.owner)
        self.descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        if fcntl:
            try:
                fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.stat(self.path)  # Until it was locked, it looked like a dead owner's.
            except OSError:
                os.close(self.descriptor)
                raise

    def release(self) -> None:
        os.close(self.descriptor)
        with suppress(OSError):
            os.unlink(self.path)
            os.rmdir(self._folder)  # only if it is empty


def require_ours(folder: str) -> None:
    """Another user could read the bill in a folder of theirs, or add rows to it."""
    if sys.platform != "win32" and os.stat(folder).st_uid != os.geteuid():
        raise PermissionError(0, "it belongs to another user")
