"""The store that several servers can share."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tiebreak.errors import InvalidArgument, StorageError, Unavailable
from tiebreak_server.storage.store import APPEND, CREATE, Conflict, Header, Row, Store, refuse_newer

# Never edit a released migration: add one.
MIGRATIONS = [
    """create table sessions (
        id bigint generated always as identity primary key,
        name text collate "C" not null unique,
        seed bigint not null,
        created double precision not null,
        reply text not null,
        spec text not null);
    create table entries (
        session bigint not null references sessions on delete cascade,
        revision integer not null,
        time double precision not null,
        request_id text,
        recorded integer not null,
        reply text not null,
        entry text not null,
        primary key (session, revision));
    create unique index requests on entries (session, request_id) where request_id is not null;
    create table snapshots (
        session bigint primary key references sessions on delete cascade,
        revision integer not null,
        data bytea not null)""",
]
_CONNECTIONS = 16
# Without these, a database that vanishes from the network would hang a call for many minutes.
_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 20_000}
_log = logging.getLogger(__name__)


class PostgresStore(Store):
    def __init__(self, url: str) -> None:
        try:
            self._settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:
            # The library's message would quote the password.
            form = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
            raise InvalidArgument(f"The database URL is malformed. Write {form}.") from None
        host, name = (self._settings.get(key, "") for key in ("host", "dbname"))
        self.location = f"postgresql://{host}:{self._settings.get('port', 5432)}/{name}"
        self._idle: list[psycopg.Connection] = []
        self._slots = threading.Semaphore(_CONNECTIONS)
        try:
            with self._connect() as connection, connection.transaction():
                self._migrate(connection)
        except psycopg.Error as error:
            raise StorageError(f"Cannot open the database {self.location}: {error}") from None

    def _connect(self) -> psycopg.Connection:
        connection = psycopg.connect(**self._settings, autocommit=True, client_encoding="utf8")
        connection.execute("""select set_config('synchronous_commit', 'on', false)
            where current_setting('synchronous_commit') = 'off'""")
        return connection

    def _migrate(self, connection: psycopg.Connection) -> None:
        # Replicas may start at the same moment.
        connection.execute("select pg_advisory_xact_lock(hashtext('tiebreak'))")
        connection.execute("create table if not exists tiebreak_migrations (version integer)")
        [(version,)] = connection.execute(
            "select coalesce(max(version), 0) from tiebreak_migrations"
        )
        refuse_newer(self.location, version, len(MIGRATIONS))
        for number, statements in enumerate(MIGRATIONS[version:], version + 1):
            connection.execute(statements)
            connection.execute("insert into tiebreak_migrations values (%s)", (number,))

    @contextmanager
    def _connection(self) -> Iterator[psycopg.Connection]:
        with self._slots:
            try:
                connection = self._take()
                try:
                    yield connection
                finally:
                    if not connection.closed:
                        self._idle.append(connection)
            except psycopg.IntegrityError:
                raise Conflict from None
            except psycopg.errors.DiskFull:
                cause = "Earlier observations are safe. Free some space, then send this again."
                raise StorageError(f"The database's disk is full. {cause}") from None
            except (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction) as error:
                _log.warning("The database is unavailable: %s", error)
                # After a restart or a failover, the other connections are of no use either.
                self.close()
                raise Unavailable("The server cannot reach its database.") from None

    def _take(self) -> psycopg.Connection:
        try:
            return self._idle.pop()
        except IndexError:
            return self._connect()

    def _run(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        with self._connection() as connection:
            cursor = connection.execute(_native(sql), parameters)
            return cursor.fetchall() if sql.startswith("select") else []

    def create(self, header: Header, rows: Sequence[Row] = ()) -> int:
        with self._connection() as connection, connection.transaction():
            [(session,)] = connection.execute(_native(f"{CREATE} returning id"), header)
            connection.cursor().executemany(_native(APPEND), [(session, *row) for row in rows])
        return session

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


def _native(sql: str) -> str:
    return sql.replace("?", "%s")
