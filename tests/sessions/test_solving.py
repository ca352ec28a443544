import json
import multiprocessing
import os
import time

import pytest

import tiebreak
from labs import eventually, served
from support import CASES, case_text
from tiebreak_server import embedded

CHEBYSHEV = CASES / "static" / "chebyshev.toml"
PLUGGED = """
design.x = { min = -1, max = 1 }
models.curved = { atoms.c = [1], responses.y = "normal(c * bend(x), 1)" }
models.flat = { bounds.a = [-9, 9], responses.y = "normal(a, 1)" }
static.comparisons = [{ truth = "curved", rival = "flat" }]
"""


def test_a_solve_in_a_worker_equals_a_local_one_and_carries_plugins():
    updates = []

    with served(plugins={"bend": lambda x: x**2}) as lab, embedded(":memory:") as local:
        remote = lab.static_design(CHEBYSHEV, seed=1, runs=12, progress=updates.append)
        direct = local.static_design(CHEBYSHEV, seed=1, runs=12)
        scored = lab.static_design(CHEBYSHEV, evaluate=remote.points)
        plugged = lab.static_design(PLUGGED)
        with pytest.raises(tiebreak.InvalidArgument, match="Did you mean 'normal'"):
            lab.static_design(case_text("chebyshev", "static").replace("normal(", "normel("))
        [worker] = multiprocessing.active_children()
        assert os.getpriority(os.PRIO_PROCESS, worker.pid) >= 10

    assert not worker.is_alive()
    assert remote.criterion == pytest.approx(direct.criterion)
    assert scored.criterion == pytest.approx(remote.criterion)
    assert len(remote.plan.sheet()) == len(direct.plan.sheet()) == 12
    assert updates[0].round == 1
    assert json.loads(json.dumps(direct.as_dict()))["points"][0].keys() == {"design", "weight"}
    # The best constant is 1/2 from x^2 at -1, 0 and 1, and the divergence is half of that squared.
    assert plugged.criterion == pytest.approx(1 / 8, rel=1e-3)


def test_a_deadline_ends_the_worker_even_inside_a_stuck_plugin():
    with served(plugins={"bend": lambda x: time.sleep(600)}) as lab:
        with pytest.raises(tiebreak.DeadlineExceeded):
            lab.static_design(PLUGGED, timeout=0.5)

        eventually(lambda: not multiprocessing.active_children())


def test_a_local_solve_stops_at_its_deadline():
    calls = []

    def slow(x):
        calls.append(time.sleep(0.05))
        return x**2

    with embedded(":memory:", {"bend": slow}) as lab:
        with pytest.raises(tiebreak.DeadlineExceeded):
            lab.static_design(PLUGGED, timeout=0.01)
        before = len(calls)
        time.sleep(0.1)

    assert len(calls) == before
