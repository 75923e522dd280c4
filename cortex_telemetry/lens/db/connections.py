"""Open a store to read it or to write it, and say plainly why that failed."""

from __future__ import annotations

import os
import shutil
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ...delivery.spool import folders
from ..errors import StoreError
from . import appending, rows, schema
from .forking import no_fork

OLDEST_SQLITE = (3, 24)  # for ON CONFLICT DO UPDATE
PATIENCE_SECONDS = 30.0
_LOG_PATIENCE_MS = 2000
_SHM_BYTES = 32_768

# A fork closes the worker's connection. Without the GIL, only the worker could then free its cached
# statements, and until it does SQLite keeps the connection open, for the child to inherit.
_CACHED_STATEMENTS = 0 if "t" in getattr(sys, "abiflags", "") else 64
MAKE_ROOM = "Free some space. After that, prune or set retentionDays."
SALVAGE = "Move it aside. The sqlite3 shell's .recover can salvage its rows."
# (words in the error, reason, fix)
_CAUSES = (
    (("locked", "locking protocol"), "locked", "Another program holds it. End that program's transaction."),
    (("is full", "no space", "quota"), "disk_full", MAKE_ROOM),
    (
        ("readonly", "read-only", "permission", "not permitted"),
        "read_only",
        "Give this user write access to the file and its folder, or choose another path.",
    ),
    (
        ("unable to open",),
        "cannot_open",
        "Check the path, and this user's access to the file and its folder.",
    ),
    (("malformed",), "damaged", SALVAGE),
    (("",), "disk_error", "Check that the disk is local, healthy and not full."),
)


@contextmanager
def using(path: str) -> Iterator[None]:
    """The block in which SQLite may be used on ``path``. Its failures leave as a StoreError."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise StoreError(
            f"The store needs SQLite {'.'.join(map(str, OLDEST_SQLITE))} or later, and this Python has "
            f"{sqlite3.sqlite_version}. Upgrade it, or choose another backend.",
            "old_sqlite",
        )
    try:
        with no_fork():
            yield
    except (sqlite3.Error, OSError) as error:
        message = str(error).lower()
        if "not a database" in message:
            raise schema.foreign(path) from error
        reason, fix = next(cause[1:] for cause in _CAUSES if any(words in message for words in cause[0]))
        raise StoreError(f"Cannot use the store {path}: {error}. {fix}", reason) from error


@contextmanager
def reading(path: str) -> Iterator[sqlite3.Connection]:
    """A read-only connection that sees the store at one instant."""
    with using(path):
        if not os.path.exists(path) and folders.has_files(path):
            with closing(temporary_store()) as empty:  # Its writers have so far reached only their spool.
                yield empty
            return
        require_file(path)
        modified = os.stat(path).st_mtime_ns
        connection, unlocked = open_for_reading(path)
        with closing(connection):
            yield connection
        if unlocked and os.stat(path).st_mtime_ns != modified:
            raise StoreError(f"{path} changed while it was being read. Try again.", "locked")


def open_for_reading(path: str) -> tuple[sqlite3.Connection, bool]:
    """A connection inside a transaction, and whether it had to do without locks. Call it inside ``using``."""
    if not os.path.exists(f"{path}-wal"):  # Otherwise a foreign file would gain one.
        _refuse_if_not_ours(path, PATIENCE_SECONDS)
    unlocked = not _can_lock(path)
    with ExitStack() as opened:
        connection = _open_unlocked(path) if unlocked else _connect(path, "mode=ro")
        opened.callback(connection.close)
        connection.execute("PRAGMA threads = 2").fetchall()  # for large sorts
        connection.execute("BEGIN")
        version = schema.version_of(connection, path)
        if version == 0:
            return temporary_store(), False
        if version < len(schema.MIGRATIONS):
            schema.show_as_current(connection)
        opened.pop_all()
    return connection, unlocked


class Writing:
    """A writable connection, and the checkpoints that copy its log into the main file.

    Before SQLite 3.51.3, a checkpoint that races with another connection's commit can lose transactions
    (the "WAL-reset" bug). So automatic checkpoints are off, and ours run while a second connection holds
    the write lock. SQLite's own checkpoint at the last close holds an exclusive lock.
    """

    def __init__(self, path: str, patience: float) -> None:
        self._path = path
        with ExitStack() as opened:
            self.connection = opened.enter_context(closing(open_for_writing(path, patience)))
            self._lock_holder = opened.enter_context(closing(_connect(path, "mode=rw", patience)))
            for connection in self.connection, self._lock_holder:
                schema.version_of(connection, path)  # Opens the log now: the file may be moved later.
            self._inodes = inodes_of(path)
            self.inode = str(os.stat(path).st_ino)
            self.close = opened.pop_all().close

    def was_moved(self) -> bool:
        """Whether the file or its log was moved or deleted, so that no reader would see further rows."""
        return inodes_of(self._path) != self._inodes

    def checkpoint(self) -> bool:
        """Whether the main file now has every row. An open query can hold some back."""
        self._lock_holder.execute("BEGIN IMMEDIATE")
        try:
            [(blocked, length, copied)] = self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
        finally:
            self._lock_holder.rollback()
        return bool(not blocked and copied >= length)


@contextmanager
def changing(path: str) -> Iterator[Writing]:
    """Write to a store that exists. Deleted rows leave the log too."""
    require_file(path)
    with using(path), closing(Writing(path, PATIENCE_SECONDS)) as writing:
        yield writing
        # Closing would do this only if no writer had the store open. This mode takes the write lock itself.
        writing.connection.execute(f"PRAGMA busy_timeout = {_LOG_PATIENCE_MS}").fetchall()
        writing.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def temporary_store() -> sqlite3.Connection:
    """An empty store. Past its cache it uses a file with no name, which no kill leaves behind."""
    connection = _connect("", "")
    schema.migrate(connection, "")
    return connection


def require_file(path: str) -> None:
    if os.path.isdir(path):
        raise StoreError(
            f"{path} is a folder. Name the file, such as {os.path.join(path, 'lens.db')}.", "folder"
        )
    if not os.path.isfile(path):
        raise StoreError(
            f"There is no store at {path}. Name one with --db, call ct.configure() in your application, "
            "or run the demo command.",
            "missing",
        )


def require_folder(path: str) -> str:
    """The folder of ``path``, or else the nearest one above it that exists."""
    folder = next((str(parent) for parent in Path(path).parents if os.path.exists(parent)), path)
    if not os.path.isdir(folder):
        raise StoreError(
            f"Cannot create {path}: {folder} is not a folder. Choose another path.", "cannot_open"
        )
    return folder


def unwritable_parts(path: str, *others: str) -> list[str]:
    """Which of the store, its folder and ``others`` exist and cannot be written by this user.

    The -wal and -shm files come and go with other connections, and one that just went looks unwritable.
    """
    effective = os.access in os.supports_effective_ids
    return [
        part
        for part in (path, *others, require_folder(path))
        if os.path.exists(part) and not os.access(part, os.W_OK, effective_ids=effective)
    ]


def open_for_writing(path: str, patience: float) -> sqlite3.Connection:
    """Open the store, creating or upgrading it if need be. Call it inside ``using``."""
    if not os.path.exists(path):
        require_folder(path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # Never open a file that exists: closing it would release this process's SQLite locks on it.
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    require_file(path)
    if unwritable := unwritable_parts(path):
        raise PermissionError(f"{unwritable[0]} is read-only")
    _refuse_if_not_ours(path, patience)
    connection = _connect(path, "mode=rw", patience)
    try:
        version = schema.version_of(connection, path)
        if version == 0 and os.stat(path).st_mode & 0o077:
            os.chmod(path, 0o600)
        if version < len(schema.MIGRATIONS):
            connection.execute("PRAGMA page_size = 8192")
            with transaction(connection):
                if os.path.getsize(path) == 0:
                    # The writers of a store that was moved from here still use its index of the log.
                    Path(f"{path}-shm").unlink(missing_ok=True)
                was_indexed = schema.is_indexed(connection)
                schema.migrate(connection, path)
                if not was_indexed:
                    appending.index_stored_rows(connection)
        connection.execute("PRAGMA journal_mode = WAL").fetchall()
        # A page split leaves stale copies of rows, which a later prune could not find.
        connection.execute("PRAGMA secure_delete = ON").fetchall()
        # The spool lets a row go once it is committed, so a commit has to survive a power cut.
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA cache_size = -16384")
        connection.execute("PRAGMA wal_autocheckpoint = 0").fetchall()
    except BaseException:
        connection.close()
        raise
    return connection


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Take the write lock at the start, so that nothing inside can find the store locked."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def _refuse_if_not_ours(path: str, patience: float) -> None:
    """Look without the right to write: merely closing a writable connection can rewrite a WAL database."""
    size = os.path.getsize(path)
    if size == 0:  # Another process may be about to create the store, and a look would see half of it.
        return
    if size == 1:  # SQLite takes any file of one byte for an empty database.
        raise schema.foreign(path)
    in_use = os.path.exists(f"{path}-wal") or os.path.exists(f"{path}-journal")
    with closing(_connect(path, "mode=ro" if in_use else "immutable=1", patience)) as connection:
        try:
            schema.version_of(connection, path)
        except sqlite3.DatabaseError as error:
            # Any other error may come of a write in progress, which the next, locked look waits for.
            if "not a database" in str(error):
                raise


def inodes_of(path: str) -> list[int] | None:
    try:
        return [os.stat(file).st_ino for file in (path, f"{path}-wal")]
    except FileNotFoundError:
        return None


def _can_lock(path: str) -> bool:
    """A reader of a WAL database locks it through a file beside it, which it may have to make."""
    with suppress(FileNotFoundError):
        if os.path.getsize(f"{path}-shm") >= _SHM_BYTES:
            return True
    return not unwritable_parts(path) and shutil.disk_usage(path).free >= _SHM_BYTES


def _open_unlocked(path: str) -> sqlite3.Connection:
    if not os.path.exists(f"{path}-wal"):
        return _connect(path, "immutable=1")
    # In exclusive mode, SQLite keeps the log's index in memory instead of in a file.
    connection = _connect(path, f"mode=ro&vfs={'win32' if os.name == 'nt' else 'unix'}-none")
    connection.execute("PRAGMA locking_mode = EXCLUSIVE").fetchall()
    return connection


def _connect(path: str, options: str, patience: float = PATIENCE_SECONDS) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path and f"{Path(path).as_uri()}?{options}",
        uri=True,
        timeout=patience,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=_CACHED_STATEMENTS,
    )
    connection.create_function("attribute", 2, rows.attribute)
    connection.create_function("caseless", 1, rows.caseless)
    connection.create_function("number", 1, rows.number)
    return connection
