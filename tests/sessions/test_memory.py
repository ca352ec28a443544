"""Restarts, evictions, snapshots and upkeep never change a result."""

import gc
import threading
import weakref
from contextlib import closing

import pytest

from labs import LINES, RETENTION, eventually, recall
from tiebreak import Lab
from tiebreak_server import embedded
from tiebreak_server.adaptive.engine import State
from tiebreak_server.sessions import live
from tiebreak_server.sessions.embedded import Direct
from tiebreak_server.sessions.service import Service
from tiebreak_server.storage import open_store


@pytest.fixture(scope="module")
def uninterrupted():
    with embedded(":memory:") as lab:
        return recall(lab.open("run", RETENTION), 0, 40)


@pytest.fixture
def snapshotted(database, monkeypatch):
    """A database whose session has 20 observations, and a snapshot of them all."""
    monkeypatch.setattr(live, "_UNSAVED_SECONDS", 0)
    with embedded(database) as lab:
        recall(lab.open("run", RETENTION), 0, 20)
    return database


def test_a_snapshot_saves_the_replay_and_changes_nothing(snapshotted, uninterrupted, monkeypatch):
    monkeypatch.setattr(State, "apply", lambda *_: pytest.fail("the log was replayed"))

    with embedded(snapshotted) as lab:
        assert recall(lab.open("run"), 20, 40) == uninterrupted[20:]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:5000] + bytes(100) + data[5100:],
        lambda data: b"",
    ],
    ids=["cut", "overwritten", "empty"],
)
def test_a_damaged_snapshot_is_rebuilt_from_the_log(snapshotted, uninterrupted, damage):
    with closing(open_store(snapshotted)) as store:
        head = store.head("run")
        store.save_snapshot(head, damage(store.snapshot(head.session, head.revision)))

    with embedded(snapshotted) as lab:
        assert recall(lab.open("run"), 20, 40) == uninterrupted[20:]


def test_upkeep_between_steps_runs_and_changes_nothing(uninterrupted, monkeypatch):
    prepared, prepare = set(), State.prepare
    monkeypatch.setattr(State, "prepare", lambda s: (prepare(s), prepared.add(s.record.entries)))

    with embedded(":memory:") as lab:
        session = lab.open("run", RETENTION)
        for index, expected in enumerate(uninterrupted):
            assert recall(session, index, index + 1) == [expected]
            eventually(lambda entries=index + 1: entries in prepared)


def test_the_cache_keeps_to_its_budget_and_an_evicted_session_goes_on(uninterrupted):
    service = Service(open_store(":memory:"), cache_megabytes=1)

    with Lab(Direct(service)) as lab:
        sessions = [lab.open(f"run-{number}", RETENTION) for number in range(12)]
        for first in (0, 10):
            for session in sessions:
                assert recall(session, first, first + 10) == uninterrupted[first : first + 10]
        eventually(lambda: 0 < service.cache.nbytes <= 2**20)
        assert len(service.cache) < len(sessions)


def test_the_budget_counts_a_large_grid_and_deleting_a_session_frees_it():
    service = Service(open_store(":memory:"), cache_megabytes=20)
    held = []

    with Lab(Direct(service)) as lab:
        for number in range(5):
            lab.open(f"run-{number}", LINES.replace("step = 1", f"points = {999_990 + number}"))
            experiment = service.state(f"run-{number}").experiment
            held.append([weakref.ref(part) for part in (experiment, *experiment.models)])
        del experiment

        def alive():
            gc.collect()
            return sum(any(part() for part in parts) for parts in held)

        # Each grid is 8 MB.
        eventually(lambda: len(service.cache) <= 2)
        assert alive() <= 2
        for number in range(5):
            lab.delete(f"run-{number}", confirm=f"run-{number}")
        assert alive() == 0


def test_a_lab_that_is_dropped_leaves_no_thread_behind():
    before = set(threading.enumerate())
    lab = embedded(":memory:")
    [upkeep] = set(threading.enumerate()) - before

    del lab

    assert not upkeep.is_alive()


def test_editing_a_step_does_not_reach_the_session(uninterrupted):
    with embedded(":memory:") as lab:
        session = lab.open("run", RETENTION)
        step = recall(session, 0, 1)[0]
        step.design["lag"] = step.probabilities["power"] = -1
        session.history()[0].responses["recalled"] = 7

        assert session.suggest() == uninterrupted[0]
        assert session.history()[0].responses["recalled"] in (0, 1)
