"""The promises of `Store`, on both stores."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

import tiebreak
from labs import RETENTION, recall
from tiebreak_server import embedded
from tiebreak_server.storage import Conflict, Header, Row, open_store, sqlite, sqlite_migrations
from tiebreak_server.storage.backup import backup

HEADER = Header("run", 2**63 - 1, "spec", 1.5, "reply")


def row(revision, request_id=None):
    return Row(revision, 2.5, request_id, revision, "reply", "entry")


@pytest.fixture
def store(database):
    with closing(open_store(database)) as opened:
        yield opened


def test_a_revision_or_a_request_id_is_written_once(store):
    session = store.create(HEADER, [row(1, "a"), row(2), row(3)])

    for taken in (row(3, "b"), row(4, "a")):
        with pytest.raises(Conflict):
            store.append(store.head("run"), taken)

    assert store.header(session) == HEADER
    assert store.rows(session, 0, 9) == [row(1, "a"), row(2), row(3)]


def test_a_session_is_created_whole_or_not_at_all(store):
    with pytest.raises(Conflict):
        store.create(HEADER, [row(1), row(1)])

    assert store.head("run") is None


def test_a_deleted_session_leaves_nothing_that_its_successor_could_inherit(store):
    old = store.create(HEADER, [row(1)])
    head = store.head("run")
    store.save_snapshot(head, b"old")
    store.delete(old)
    new = store.create(HEADER)

    with pytest.raises(Conflict):
        store.append(head, row(2))
    assert store.head("run") == (new, 0, HEADER.created)
    assert (store.rows(old, 0, 9), store.snapshot(old, 9)) == ([], None)


def test_a_database_from_a_newer_release_is_refused_untouched(database, tmp_path):
    open_store(database).close()
    if "://" in database:
        with psycopg.connect(database) as connection:
            connection.execute("insert into tiebreak_migrations values (99)")
    else:
        with closing(sqlite3.connect(database)) as connection:
            connection.executescript("pragma journal_mode = delete; pragma user_version = 99")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    with pytest.raises(tiebreak.FailedPrecondition, match="newer release"):
        open_store(database)

    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_other_files_are_refused_untouched(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as connection:
        connection.execute("create table sessions (id)")
    (tmp_path / "data.csv").write_text("lag,recalled\n" * 100)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    for path in [*before, tmp_path / "absent" / "lab.db"]:
        with pytest.raises(tiebreak.Error, match=path.name):
            open_store(path)

    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_sqlite_version_counts_the_migrations():
    pending = sqlite_migrations.migrations.pending(sqlite_migrations.Database(memory=True))

    assert len(pending) == sqlite.VERSION


@pytest.mark.parametrize("url", ["postgresql://u:hunter2@127.0.0.1:1/d", "postgres://u:hunter2@[/"])
def test_an_error_never_shows_the_password(url):
    with pytest.raises(tiebreak.Error) as raised:
        open_store(url)

    assert "hunter2" not in str(raised.value)


def test_a_backup_of_a_database_in_use_goes_on_alike_and_is_never_overwritten(
    lab, database, tmp_path
):
    session = lab.open("run", RETENTION)
    recall(session, 0, 5)

    assert backup(database, tmp_path / "copy.db") == 1

    with pytest.raises(tiebreak.AlreadyExists):
        backup(database, tmp_path / "copy.db")
    with embedded(tmp_path / "copy.db") as restored:
        assert restored.open("run").export() == session.export()
        assert recall(restored.open("run"), 5, 10) == recall(session, 5, 10)
