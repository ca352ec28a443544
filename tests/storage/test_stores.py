"""The promises of `Store`, on both stores."""

import os
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
import typer

import tiebreak
from labs import RETENTION, recall
from tiebreak_server import embedded
from tiebreak_server.storage import Conflict, Header, Row, open_store, sqlite, sqlite_migrations
from tiebreak_server.storage.backup import backup
from tiebreak_server.storage.location import locate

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


@pytest.mark.parametrize(
    "location",
    [
        "postgresql://u:hunter2@127.0.0.1:1/d",
        "postgres://u:hunter2@[/",
        "postgresql://127.0.0.1:hunter2/x@127.0.0.1:1/d",
        "postgresql://127.0.0.1:1/hunter2@127.0.0.1:1/d",
        "postgresql://u:x@hunter2@127.0.0.1:1/d",
        "postgresql://u:x?@hunter2@127.0.0.1:1/d",
        "postgresql://u:x%hunter2@127.0.0.1:1/d",
        "postgresql://u:x%2F%40hunter2@127.0.0.1:1/d",
        "postgresql://u@127.0.0.1:1/d?password=x@/hunter2",
        "postgresql://u@127.0.0.1:1/d&password=hunter2",
        "postgresql+psycopg://u:hunter2@127.0.0.1:1/d",
        "postgresql:/u:hunter2@127.0.0.1:1/d",
        "user:hunter2@127.0.0.1:1",
        "host=127.0.0.1 port=1 password=hunter2",
        "Server=127.0.0.1;Pwd=hunter2",
    ],
)
def test_a_password_is_in_no_error_and_no_file_name(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    with pytest.raises(tiebreak.Error) as raised:
        open_store(locate(location))
    with pytest.raises(tiebreak.Error) as raised_too:
        open_store(location)

    assert "hunter2" not in f"{raised.value} {raised_too.value}"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", ["C:/Users/a@b.org/lab.db", r"C:\a@b\lab.db", "T=300/lab.db"])
def test_an_unusual_path_is_still_a_path(path):
    assert locate(path, create=True) == path


@pytest.mark.skipif(os.name != "posix", reason="Windows has no modes")
def test_a_new_database_and_its_backup_are_private(tmp_path):
    with embedded(tmp_path / "lab.db") as lab:
        lab.open("run", RETENTION)
        backup(str(tmp_path / "lab.db"), tmp_path / "copy.db")

        modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}

    assert modes == dict.fromkeys(["lab.db", "lab.db-wal", "lab.db-shm", "copy.db"], 0o600)


def test_on_windows_the_default_database_is_local_unless_one_already_roams(tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules[typer.get_app_dir.__module__], "WIN", True)
    monkeypatch.setenv("APPDATA", str(tmp_path / "Roaming"))
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path / "Local"))
    assert locate(None, create=True) == str(tmp_path / "Local" / "tiebreak" / "tiebreak.db")

    (old := tmp_path / "Roaming" / "tiebreak" / "tiebreak.db").parent.mkdir(parents=True)
    old.touch()

    assert locate(None, create=True) == locate(None) == str(old)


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


class HesitantLock:
    """Each thread lets the others run as it leaves, as it might on a busy machine."""

    def __init__(self):
        self._lock = threading.Lock()

    def __enter__(self):
        self._lock.acquire()

    def __exit__(self, *_):
        self._lock.release()
        time.sleep(0)


def test_threads_that_append_at_once_each_store_every_entry(tmp_path):
    def fill(name):
        session = store.create(HEADER._replace(name=name))
        for revision in range(1, 201):
            store.append(store.head(name), row(revision))
        return len(store.rows(session, 0, 200))

    with closing(open_store(str(tmp_path / "lab.db"))) as store, ThreadPoolExecutor(8) as pool:
        store._lock = HesitantLock()

        assert list(pool.map(fill, "abcdefgh")) == [200] * 8
