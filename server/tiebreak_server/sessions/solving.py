"""Static solves, as streams of progress that stop when their reader does."""

import multiprocessing
import os
import queue
import signal
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from typing import Any

import cloudpickle
from threadpoolctl import threadpool_limits

from tiebreak.errors import Error, Unavailable
from tiebreak.results import Point, Progress, StaticDesign
from tiebreak_server.modeling import work
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.functions import Plugins
from tiebreak_server.sessions import limits, seeds

# With neither, it says "still at work".
Update = tuple[Progress | None, StaticDesign | None]
_HEARTBEAT = 0.2
# Sessions come first, yet a solve still advances on a machine that is always busy.
_NICENESS = 10


@immutable(eq=True)
class Job:
    spec: str
    seed: int | None
    target: float
    runs: int
    draws: int
    evaluate: Sequence[Any]
    plugins: Plugins
    exact_seed: bool = True

    def run(self, send: Callable[[Update | Exception], None], stop: Callable[[], bool]) -> None:
        """Send the progress, and then the result or the error."""
        # A server that is never asked for a static design need not load the solver.
        from tiebreak_server import static

        options: dict[str, Any] = {
            "target": self.target or 0.999,
            "runs": self.runs or None,
            "draws": self.draws or None,
            "progress": lambda progress: send((progress, None)),
            "should_stop": stop,
        }
        try:
            wanted = seeds.Wanted.checked(self.seed, self.exact_seed)
            experiment = Experiment(self.spec, self.plugins)
            options["seed"] = wanted.over(experiment.file.seed)
            points = [Point(point["design"], point["weight"]) for point in self.evaluate]
            with work.Until(stop):
                if points:
                    send((None, static.evaluate(experiment, points, **options)))
                else:
                    send((None, static.solve(experiment, **options)))
        except Error as error:
            send(error)
        except Exception:
            send(RuntimeError(f"The static solver failed:\n{traceback.format_exc()}"))


class Solver(ABC):
    def __init__(self) -> None:
        self._capacity = limits.Capacity(limits.SOLVES)
        self._closed = False

    def solve(self, job: Job) -> Generator[Update, None, None]:
        with self._capacity, closing(self._messages(job)) as messages:
            for message in messages:
                if self._closed:
                    raise Unavailable("The server is shutting down.")
                if isinstance(message, Exception):
                    raise message
                yield message
                if message[1]:
                    return

    @abstractmethod
    def _messages(self, job: Job) -> Generator[Update | Exception, None, None]:
        """Yield what the job sends, and a heartbeat in between. Once closed, stop the job."""

    def close(self) -> None:
        self._closed = True


class ThreadSolver(Solver):
    """Solves in the caller's own process, which needs no time to start."""

    def _messages(self, job: Job) -> Generator[Update | Exception, None, None]:
        inbox: queue.SimpleQueue[Update | Exception] = queue.SimpleQueue()
        stop = threading.Event()
        thread = threading.Thread(target=job.run, args=(inbox.put, stop.is_set), daemon=True)
        thread.start()
        try:
            while True:
                try:
                    yield inbox.get(timeout=_HEARTBEAT)
                except queue.Empty:
                    yield None, None
        finally:
            stop.set()
            thread.join()


class ProcessSolver(Solver):
    """Solves in processes of low priority, so that live sessions never wait for a solve."""

    def __init__(self) -> None:
        super().__init__()
        self._running = threading.Semaphore(max(1, (os.cpu_count() or 1) // 2))
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def _messages(self, job: Job) -> Generator[Update | Exception, None, None]:
        while not self._running.acquire(timeout=_HEARTBEAT):
            yield None, None
        try:
            worker = self._worker()
            try:
                yield from worker.messages(job)
            finally:
                if worker.busy or self._closed:
                    worker.stop()
                else:
                    self._idle.put(worker)
        finally:
            self._running.release()

    def _worker(self) -> "Worker":
        with suppress(queue.Empty):
            if (worker := self._idle.get_nowait()).process.is_alive():
                return worker
        return Worker()

    def close(self) -> None:
        super().close()
        with suppress(queue.Empty):
            while True:
                self._idle.get_nowait().stop()


class Worker:
    def __init__(self) -> None:
        # Forking a process that runs gRPC is unsafe.
        context = multiprocessing.get_context("spawn")
        self._pipe, other_end = context.Pipe()
        self.process = context.Process(target=_work, args=(other_end,), daemon=True)
        self.process.start()
        other_end.close()
        self.busy = False
        # Windows has no such call. Here, it also covers the time that the imports take.
        if hasattr(os, "setpriority") and self.process.pid:
            os.setpriority(os.PRIO_PROCESS, self.process.pid, os.nice(0) + _NICENESS)

    def messages(self, job: Job) -> Generator[Update | Exception, None, None]:
        self.busy = True
        # Plain pickle cannot carry the functions of a plugin file.
        self._pipe.send_bytes(cloudpickle.dumps(job))
        while self.busy:
            message = self._pipe.recv() if self._pipe.poll(_HEARTBEAT) else (None, None)
            self.busy = not (isinstance(message, Exception) or message[1])
            yield message

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self._pipe.close()


def _work(pipe: Any) -> None:
    """Run jobs until the server goes. During a job, a readable pipe means that it has."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threadpool_limits(1)
    with suppress(EOFError, OSError):
        while True:
            pipe.recv().run(pipe.send, pipe.poll)
