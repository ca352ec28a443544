"""Where a study's runs are made: on local cores, or on a Dask cluster. Both yield them in order."""

import signal
import threading
from collections.abc import Generator
from functools import partial

import joblib

from tiebreak.errors import InvalidArgument
from tiebreak_server.modeling.problems import brief
from tiebreak_server.studies.rehearsal import rehearse
from tiebreak_server.studies.result import Run
from tiebreak_server.studies.setting import Setting

Results = Generator[dict[str, Run], None, None]

_CONNECT_SECONDS, _WORKER_SECONDS, _FEEDER_SECONDS = 10, 300, 1


def local(setting: Setting, runs: int, workers: int | None) -> Results:
    try:
        # Ctrl-C reaches the whole process group. The parent alone acts on it.
        with joblib.Parallel(
            min(workers or joblib.cpu_count(), runs),
            return_as="generator",
            initializer=signal.signal,
            initargs=(signal.SIGINT, signal.SIG_IGN),
        ) as parallel:
            yield from parallel(joblib.delayed(rehearse)(setting, index) for index in range(runs))
    except BaseException:
        # The pool's feeder frees its semaphores as it ends. An exit during that prints a warning.
        for thread in threading.enumerate():
            if thread.name == "QueueFeederThread":
                thread.join(_FEEDER_SECONDS)
        raise


def cluster(setting: Setting, runs: int, address: str) -> Results:
    """The scheduler gives the runs of a lost worker to the others."""
    try:
        import distributed
    except ImportError:
        raise InvalidArgument(
            "A scheduler needs Dask. Install Tiebreak with its extra: pip install '.[dask]'."
        ) from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InvalidArgument(
            f"Cannot reach a Dask scheduler at {brief(address)}: {str(error)[:300]}. "
            "Start one with `dask scheduler`, and give its address, such as tcp://localhost:8786."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, _WORKER_SECONDS)
        except TimeoutError:
            cause = f"The scheduler at {address} has no workers. Start one: dask worker {address}"
            raise InvalidArgument(cause) from None
        for future in client.map(partial(rehearse, setting), range(runs), pure=False):
            yield future.result()
