"""The SQLite schema. Never edit a released migration: add one, and raise `sqlite.VERSION`."""

import sqlite3

from sqlite_utils import Database, Migrations

migrations = Migrations("tiebreak")


@migrations()
def sessions_entries_and_snapshots(db: Database) -> None:
    # AUTOINCREMENT keeps the id of a deleted session from being used again.
    db.execute("""create table sessions (
        id integer primary key autoincrement,
        name text not null unique,
        seed integer not null,
        created real not null,
        reply text not null,
        spec text not null)""")
    db.execute("""create table entries (
        session integer not null references sessions on delete cascade,
        revision integer not null,
        time real not null,
        request_id text,
        recorded integer not null,
        reply text not null,
        entry text not null,
        primary key (session, revision))""")
    db.execute("""create unique index requests on entries (session, request_id)
        where request_id is not null""")
    db.execute("""create table snapshots (
        session integer primary key references sessions on delete cascade,
        revision integer not null,
        data blob not null)""")


def migrate(connection: sqlite3.Connection) -> None:
    migrations.apply(Database(connection, execute_plugins=False))
