"""Databases that go back in time, fill up, are locked, pooled or run by someone else."""

import contextlib
import secrets
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import servers
import tiebreak
from labs import LINES, eventually, postgres_url, run_sql, served
from tiebreak_server import embedded
from tiebreak_server.storage import Header, Row, open_store

linux = pytest.mark.skipif(sys.platform != "linux", reason="it limits file sizes with prlimit")


def send(session, *notes):
    return [session.observe({"x": 1}, {"y": 0.5}, note=note) for note in notes][-1]


def notes(session):
    return "".join(recorded.note for recorded in session.history())


def go_back(database, revision):
    run_sql(database, f"delete from entries where revision > {revision}", "delete from snapshots")


def test_a_reading_after_the_database_went_back_is_kept_and_the_client_is_told(database, caplog):
    with served(database) as lab:
        session = lab.open("run", LINES)
        send(session, *"abcde")
        go_back(database, 2)

        step = send(session, "f")

        assert (step.reason, step.recorded) == ("needs_review", 3)
        assert "lost 3 observation(s) from number 3 on" in step.message
        assert "note='e'" in caplog.text
        assert "lost" not in send(session, "g").message
        expected = session.suggest()

    with embedded(database) as restarted:
        assert notes(restarted.open("run")) == "abfg"
        assert restarted.open("run").suggest() == expected


def test_a_replica_notices_that_other_entries_have_taken_its_revisions(database):
    with embedded(database) as first:
        session = first.open("run", LINES)
        send(session, *"abc")
        go_back(database, 1)
        with embedded(database) as second:
            send(second.open("run"), *"xy")

        # Its number 3 is no longer what its client means.
        with pytest.raises(tiebreak.FailedPrecondition, match="went back"):
            session.retract(3)

        assert notes(session) == "axy"
        assert session.retract(3).observations == 2


def limited(size, *arguments):
    command = ["prlimit", f"--fsize={size}", *servers.TIEBREAK, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@linux
def test_a_backup_with_too_little_room_fails_and_leaves_nothing(tmp_path):
    """The copy's log fits, and only the last step, which moves it into the file, does not."""
    rows = [Row(n, 1.0, None, n, "{}", "x" * 3500) for n in range(1, 26)]
    with contextlib.closing(open_store(tmp_path / "lab.db")) as store:
        for number in range(66):
            store.create(Header(f"run-{number}", 1, "", 1.0, "{}"), rows)
    (folder := tmp_path / "backups").mkdir()

    result = limited(5_500_000, "backup", folder / "copy.db", "--db", tmp_path / "lab.db")

    assert (result.returncode, list(folder.iterdir())) == (1, [])
    assert "No backup was made" in result.stderr
    assert "disk may be full" in result.stderr


@linux
def test_opening_on_a_full_disk_says_so(tmp_path):
    open_store(tmp_path / "lab.db").close()

    result = limited(100, "backup", tmp_path / "copy.db", "--db", tmp_path / "lab.db")

    assert "Cannot open the database" in result.stderr
    assert "disk may be full" in result.stderr


def test_a_write_that_waits_for_another_program_stalls_no_read(tmp_path):
    path = str(tmp_path / "lab.db")
    with (
        served(path, patience=0) as lab,
        ThreadPoolExecutor() as pool,
        contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other,
    ):
        writer, reader = lab.open("writer", LINES), lab.open("reader", LINES)
        other.execute("begin immediate")
        writing = pool.submit(send, writer, "a")
        eventually(lambda: any("unlock" in call.stage for call in lab.activities()))

        assert reader.suggest().observations == writer.info().observations == 0
        assert not writing.done()
        other.execute("rollback")
        assert writing.result().observations == 1


@pytest.fixture
def own_database():
    """The URL of a new PostgreSQL database, whose commits do not wait for the disk by default."""
    name, url = f"test_{secrets.token_hex(6)}", postgres_url()
    run_sql(url, f"create database {name}", f"alter database {name} set synchronous_commit = off")
    yield f"{url.rpartition('/')[0]}/{name}"
    run_sql(url, f"drop database {name} with (force)")


@pytest.mark.skipif(not servers.pgbouncer_program(), reason="PgBouncer is not installed")
def test_behind_pgbouncer_reads_work_and_commits_are_durable(own_database):
    with (
        servers.pgbouncer(own_database) as url,
        embedded(url) as lab,
        ThreadPoolExecutor(6) as pool,
    ):
        session = lab.open("run", LINES)
        durable = "current_setting('synchronous_commit') = 'on'"
        run_sql(own_database, f"alter table entries add check ({durable})")

        assert set(pool.map(lambda _: session.info().name, range(120))) == {"run"}
        send(session, *"abcdefgh")
        assert notes(lab.import_session(session.export(), "copy")) == "abcdefgh"


def test_a_role_that_may_not_create_tables_can_use_them(own_database):
    open_store(own_database).close()
    role = f"test_{secrets.token_hex(6)}"
    grant = f"grant select, insert, update, delete on all tables in schema public to {role}"
    revoke = "revoke create on schema public from public"
    run_sql(own_database, f"create role {role}", grant, revoke)

    with embedded(f"{own_database}?options=-crole%3D{role}&client_encoding=latin1") as lab:
        session = lab.open("run", LINES)
        send(session, "β")
        assert notes(session) == "β"
    run_sql(own_database, f"drop owned by {role}", f"drop role {role}")
