"""Real worker processes and a real Dask scheduler, all on loopback."""

import os
import signal
import socket

import numpy as np
import pytest

from tiebreak.errors import InvalidArgument
from tiebreak_server import examples, simulate
from tiebreak_server.studies import workers

SPEC = examples.text("retention").replace("exp(-b * lag)", "fade(b * lag)")
OPTIONS = {"runs": 24, "steps": 15, "stop": 0.7, "seed": 3, "strategies": ["information", "random"]}
OPTIONS["plugins"] = {"fade": lambda x: np.exp(-x)}


@pytest.fixture(scope="module")
def expected():
    return simulate(SPEC, workers=1, **OPTIONS).outcomes


def test_two_local_workers_give_the_result_of_one(expected):
    assert simulate(SPEC, workers=2, **OPTIONS).outcomes == expected


def test_a_dask_cluster_gives_the_local_result_even_if_it_loses_a_worker(expected):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        address, processes = cluster.scheduler_address, client.run(os.getpid)
        assert len(set(processes.values())) == 2
        assert simulate(SPEC, scheduler=address, **OPTIONS).outcomes == expected

        lost, process = processes.popitem()

        def kill(finished):
            if finished == 1:
                os.kill(process, signal.SIGKILL)

        assert simulate(SPEC, scheduler=address, progress=kill, **OPTIONS).outcomes == expected
        assert lost not in client.nthreads()


def test_a_scheduler_that_is_not_there_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(InvalidArgument, match="Cannot reach a Dask scheduler"):
            simulate(SPEC, scheduler=address, **OPTIONS)
