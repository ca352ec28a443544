"""The store that several servers can share."""

import logging
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tiebreak.errors import InvalidArgument, StorageError, Unavailable
from tiebreak_server.storage.location import URL_FORM
from tiebreak_server.storage.store import CREATE, INSERT, Conflict, Header, Row, Store, refuse_newer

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
# A commit must reach the disk whatever the server's default. It is set in each transaction, because
# a pooler such as PgBouncer may run each one on another connection.
_DURABLE = """select set_config('synchronous_commit', 'on', true)
    where current_setting('synchronous_commit') = 'off'"""
_log = logging.getLogger(__name__)


class PostgresStore(Store):
    def __init__(self, url: str) -> None:
        self._settings: dict[str, Any] = _DEFAULTS | _parsed(url) | {"client_encoding": "utf8"}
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
        # Prepared statements belong to one connection, and so fail behind a pooler.
        return psycopg.connect(**self._settings, autocommit=True, prepare_threshold=None)

    def _migrate(self, connection: psycopg.Connection) -> None:
        """A database that is up to date is only read, so its user need not be its owner."""
        # Replicas may start at the same moment.
        connection.execute("select pg_advisory_xact_lock(hashtext('tiebreak'))")
        [(exists,)] = connection.execute(
            """select exists (select from pg_tables where tablename = 'tiebreak_migrations'
            and schemaname = any (current_schemas(false)))"""
        )
        if not exists:
            connection.execute("create table tiebreak_migrations (version integer)")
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
                except psycopg.Error as error:
                    # libpq's own reports of a lost connection carry no code, and so no class.
                    if connection.broken:
                        raise psycopg.OperationalError(str(error)) from error
                    raise
                finally:
                    if not connection.closed:
                        self._idle.append(connection)
            except psycopg.IntegrityError:
                raise Conflict from None
            except psycopg.errors.DiskFull:
                cause = "Earlier observations are safe. Free some space, then send this again."
                raise StorageError(f"The database's disk is full. {cause}") from None
            except psycopg.errors.InsufficientPrivilege as error:
                raise StorageError(f"The database refused its user: {error}.") from None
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

    def _read(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        with self._connection() as connection:
            # As text, a time may be rounded, and then no longer identifies its entry.
            return connection.execute(_native(sql), parameters, binary=True).fetchall()

    def _write(self, sql: str, *parameters: Sequence[Any]) -> None:
        # A pipeline is one transaction, and one trip to the server.
        with self._connection() as connection, connection.pipeline():
            connection.execute(_DURABLE)
            for values in parameters:
                connection.execute(_native(sql), values)

    def create(self, header: Header, rows: Sequence[Row] = ()) -> int:
        with self._connection() as connection, connection.transaction():
            connection.execute(_DURABLE)
            [(session,)] = connection.execute(_native(f"{CREATE} returning id"), header)
            connection.cursor().executemany(_native(INSERT), [(*row, session) for row in rows])
        return session

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


def _parsed(url: str) -> dict[str, Any]:
    """Return a URL's settings, unless a part of its password may have strayed into another one,
    which errors and logs would show. libpq ends the password at its first / or @."""
    with suppress(psycopg.Error, UnicodeError):
        settings: dict[str, Any] = conninfo_to_dict(url)
        after_user = re.sub(r"^\w+://([^@/]*@)?", "", url)
        shown = " ".join(str(settings.get(key, "")) for key in ("user", "host", "dbname"))
        if (
            "@" not in after_user.partition("?")[0]
            and re.fullmatch(r"[\d,]*", settings.get("port", ""))
            and not re.search(r"password\s*=", shown, re.IGNORECASE)
        ):
            return settings
    raise InvalidArgument(
        f"The database URL is malformed. Write {URL_FORM}. In a password, write / as %2F, @ as %40 "
        "and % as %25; or leave it out, and set PGPASSWORD."
    )


def _native(sql: str) -> str:
    return sql.replace("?", "%s")
