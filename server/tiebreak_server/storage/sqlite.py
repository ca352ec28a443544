"""The default store: one SQLite file, with every commit synced to the disk."""

import sqlite3
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tiebreak.errors import Error, FailedPrecondition, StorageError, Unavailable
from tiebreak_server.storage.store import APPEND, CREATE, Conflict, Header, Row, Store, refuse_newer

MEMORY = ":memory:"
# "TIEB", in the file's header.
APPLICATION_ID = 0x54494542
# The number of migrations in sqlite_migrations.py.
VERSION = 1


class SqliteStore(Store):
    """One connection, behind a lock."""

    def __init__(self, path: str) -> None:
        self.location = path if path == MEMORY else str(Path(path).expanduser().resolve())
        self._lock = threading.Lock()
        try:
            self._connection = sqlite3.connect(
                self.location, timeout=10, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error:
            cause = "Check that its folder exists, and that you may write there."
            raise StorageError(f"Cannot open the database {self.location}. {cause}") from None
        try:
            self._set_up()
        except (Error, sqlite3.Error) as error:
            self._connection.close()
            if isinstance(error, Error):
                raise
            raise StorageError(f"Cannot open the database {self.location}: {error}.") from None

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

    def _run(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        try:
            with self._lock:
                return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise _translated(error) from error

    def create(self, header: Header, rows: Sequence[Row] = ()) -> int:
        try:
            with self._lock, self._connection:
                self._connection.execute("begin immediate")
                session = self._connection.execute(CREATE, header).lastrowid or 0
                self._connection.executemany(APPEND, [(session, *row) for row in rows])
        except sqlite3.Error as error:
            raise _translated(error) from error
        return session

    def close(self) -> None:
        with self._lock:
            self._connection.close()


def _translated(error: sqlite3.Error) -> Exception:
    if isinstance(error, sqlite3.IntegrityError):
        return Conflict()
    if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
        return Unavailable("Another program has locked the database.")
    return StorageError(
        f"The database failed: {error}. Earlier observations are safe. Check the space on the "
        "server's disk, then send this again."
    )
