"""Real processes that are killed, and disks that fill."""

import resource
import signal
import subprocess
import sys

import pytest

import tiebreak
from labs import RETENTION, recall, require_postgres
from servers import Server
from support import ROOT
from tiebreak_server import embedded


def run_benchmark(*arguments):
    command = [sys.executable, "-m", *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_sessions_killed_under_load_equal_their_uninterrupted_twins():
    assert "none lost" in run_benchmark("benchmarks.faults", "--quick")


def test_so_do_those_on_replicas_whose_database_crashes():
    require_postgres()

    assert "none lost" in run_benchmark("benchmarks.faults", "--quick", "--postgres")


@pytest.mark.skipif(sys.platform != "linux", reason="it caps a process's memory as Linux does")
def test_generated_input_gets_an_answer_or_a_clear_refusal():
    assert "Faults: 0" in run_benchmark("benchmarks.fuzz", "--count", "200")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit a running process")
def test_a_full_disk_refuses_a_reading_whole_and_sigterm_exits_cleanly(tmp_path):
    with Server(tmp_path / "lab.db") as server, server.connect() as lab:
        session = lab.open("run", RETENTION)
        steps = recall(session, 0, 3)
        # Room for only a part of the next commit.
        room = (tmp_path / "lab.db-wal").stat().st_size + 5000
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        with pytest.raises(tiebreak.StorageError, match="space"):
            recall(session, 3, 4)
        assert session.suggest() == steps[-1]
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        steps += recall(session, 3, 6)

        server.process.send_signal(signal.SIGTERM)

        assert server.process.wait(120) == 0
        assert str(tmp_path / "lab.db") in server.log()
    with embedded(tmp_path / "lab.db") as reopened, embedded(":memory:") as calm:
        steps += recall(reopened.open("run"), 6, 9)
        assert steps == recall(calm.open("run", RETENTION), 0, 9)
