"""The default store: one SQLite file, with every commit synced to the disk."""

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from tiebreak.errors import Error, FailedPrecondition, StorageError, Unavailable
from tiebreak_server.modeling import work
from tiebreak_server.storage.store import CREATE, INSERT, Conflict, Header, Row, Store, refuse_newer

T = TypeVar("T")
MEMORY = ":memory:"
# "TIEB", in the file's header.
APPLICATION_ID = 0x54494542
# The number of migrations in sqlite_migrations.py.
VERSION = 1
# How long a statement waits for another program's lock, and how often it tries meanwhile.
_LOCK_SECONDS, _RETRY_SECONDS = 10, 0.005


class SqliteStore(Store):
    """One connection, behind a lock."""

    def __init__(self, path: str) -> None:
        self.location = path if path == MEMORY else str(Path(path).expanduser().resolve())
        self._lock = threading.Lock()
        try:
            if path != MEMORY:
                _create_private(self.location)
            # SQLite's own wait for a lock would hold the connection, and so stall every reader.
            self._connection = sqlite3.connect(
                self.location, timeout=0, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            cause = f"{getattr(error, 'strerror', error)}. Check that its folder exists, that you "
            cause += "may write there, and that the disk has space."
            raise StorageError(f"Cannot open the database {self.location}: {cause}") from None
        try:
            self._patiently(self._set_up)
        except (Error, sqlite3.Error) as error:
            self._connection.close()
            if isinstance(error, Error):
                raise
            cause = f"{error}.{self._space(error)}"
            raise StorageError(f"Cannot open the database {self.location}: {cause}") from None

    def _set_up(self) -> None:
        current = self._version() == VERSION
        for pragma in ("journal_mode = wal", "synchronous = full", "fullfsync = on"):
            self._connection.execute(f"pragma {pragma}")
        if not current:
            # Importing sqlite-utils is slow, and only a new or an old file needs it.
            from tiebreak_server.storage.sqlite_migrations import migrate

            with self._connection:
                self._connection.execute("begin immediate")
                self._version()
                migrate(self._connection)
                self._connection.execute(f"pragma application_id = {APPLICATION_ID}")
                self._connection.execute(f"pragma user_version = {VERSION}")
        self._connection.execute("pragma foreign_keys = on")

    def _version(self) -> int:
        """Return the file's format, or refuse it, without writing."""
        owner, version, tables = self._connection.execute(
            """select application_id, user_version, (select count(*) from sqlite_master)
            from pragma_application_id, pragma_user_version"""
        ).fetchone()
        if tables and owner != APPLICATION_ID:
            raise FailedPrecondition(
                f"{self.location} is another program's database. It is untouched. Give a new path."
            )
        refuse_newer(self.location, version, VERSION)
        return version

    def _patiently(self, action: Callable[[], T]) -> T:
        """Do an atomic action with the connection, again and again while another program has the
        lock. Other threads use the connection in between."""
        deadline = 0.0
        while True:
            try:
                with self._lock:
                    return action()
            except sqlite3.OperationalError as error:
                if not _kind(error).startswith("SQLITE_BUSY"):
                    raise
            deadline = deadline or time.monotonic() + _LOCK_SECONDS
            if time.monotonic() > deadline:
                raise Unavailable("Another program has locked the database.")
            with work.aside("Waiting for another program to unlock the database"):
                time.sleep(_RETRY_SECONDS)

    def _do(self, action: Callable[[], T]) -> T:
        try:
            return self._patiently(action)
        except sqlite3.IntegrityError:
            raise Conflict from None
        except sqlite3.Error as error:
            raise StorageError(
                f"The database failed: {error}. Earlier observations are safe.{self._space(error)}"
            ) from error

    def _space(self, error: sqlite3.Error) -> str:
        """SQLite calls some writes to a full disk, and all past a quota, a "disk I/O error"."""
        if not _kind(error).startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            return ""
        free = ""
        with suppress(OSError):
            free = f" ({shutil.disk_usage(Path(self.location).parent).free / 1e6:,.0f} MB are free)"
        return f" The disk may be full{free}, or a quota reached. Make space, then try again."

    def _transaction(self, action: Callable[[], T]) -> T:
        def atomically() -> T:
            with self._connection:
                self._connection.execute("begin immediate")
                return action()

        return self._do(atomically)

    def _read(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        return self._do(lambda: self._connection.execute(sql, parameters).fetchall())

    def _write(self, sql: str, *parameters: Sequence[Any]) -> None:
        run = self._do if len(parameters) == 1 else self._transaction
        # A cursor resets its statement when it goes. Outside the lock, that could be another
        # thread's statement by then.
        run(lambda: self._connection.executemany(sql, parameters).close())

    def create(self, header: Header, rows: Sequence[Row] = ()) -> int:
        def insert() -> int:
            session = self._connection.execute(CREATE, header).lastrowid or 0
            self._connection.executemany(INSERT, [(*row, session) for row in rows])
            return session

        return self._transaction(insert)

    def seal(self) -> None:
        """Move every commit into the main file, and check it. `close` would hide a failure."""
        if self._read("pragma journal_mode = delete", ()) != [("delete",)]:
            raise StorageError("The database's latest commits are not in its file.")
        if (found := self._read("pragma integrity_check(1)", ())) != [("ok",)]:
            raise StorageError(f"The database is damaged: {found[0][0]}.")

    def close(self) -> None:
        with self._lock:
            self._connection.close()


def _create_private(path: str) -> None:
    """Make a new database readable by its owner alone. Its -wal and -shm files follow it."""
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))


def _kind(error: sqlite3.Error) -> str:
    return getattr(error, "sqlite_errorname", "")
