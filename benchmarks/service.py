"""What the service adds to a step, and how it holds up: latency, load, memory, length and start-up.

Run: python -m benchmarks.service [--quick] [PART ...]
"""

import argparse
import itertools
import multiprocessing
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc
import numpy as np
import psutil
from tests.servers import TIEBREAK, Server, free_port
from threadpoolctl import threadpool_limits

import tiebreak
import tiebreak_server
from tiebreak_server import examples
from tiebreak_server.adaptive.engine import State, warm_up
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation

RETENTION = examples.text("retention")
UNCONFIRMED = "stop.confirm = false\n" + RETENTION
CASES = Path(__file__).parent.parent / "tests" / "cases"
SPAWN = multiprocessing.get_context("spawn")


def reading(design, noise):
    return {"recalled": int(noise.random() < 0.9 * (design["lag"] + 1) ** -0.4)}


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def step_times(lab, name, seed, count=100, pause=0.0, spec=RETENTION):
    """Return the seconds that each step of one retention session takes."""
    session, noise, times = lab.open(name, spec, seed=seed), random.Random(seed), []
    step = session.suggest()
    for _ in range(count):
        responses = reading(step.design, noise)
        if pause:
            time.sleep(pause)
        started = time.perf_counter()
        step = session.observe(step.design, responses)
        times.append(time.perf_counter() - started)
    return times


def engine_times(seed, count=100):
    state, noise, times = State.start(Experiment(RETENTION), seed), random.Random(seed), []
    step = state.step()
    for _ in range(count):
        observation = Observation(step.design, reading(step.design, noise))
        started = time.perf_counter()
        state, _ = state.observe([observation])
        step = state.step()
        times.append(time.perf_counter() - started)
    return times


def serve_floor(port, path):
    """The least that any stored service can do: an empty gRPC call and one synced commit."""
    database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    database.executescript(
        "pragma journal_mode = wal; pragma synchronous = full; create table t (x)"
    )

    def commit(request, context):
        database.execute("insert into t values (1)")
        return b""

    handlers = {"Commit": grpc.unary_unary_rpc_method_handler(commit)}
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("F", handlers)]
    )
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


def optuna_cycle(path, trials):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.RandomSampler(seed=1)
    study = optuna.create_study(storage=f"sqlite:///{path}", sampler=sampler)

    def cycle():
        trial = study.ask()
        study.tell(trial, trial.suggest_int("lag", 0, 100))

    return np.mean([timed(cycle) for _ in range(trials + 5)][5:])


def ms(seconds):
    return f"{1000 * seconds:.3f} ms"


def layers(folder, size):
    """The same sessions on the bare engine and through embedded(":memory:"), in turn."""
    engine, embedded = [], []
    with tiebreak_server.embedded(":memory:") as lab:
        for seed in range(size(30, 2)):
            engine += engine_times(seed)
            embedded += step_times(lab, f"run-{seed}", seed)
    print(f"engine alone {ms(np.mean(engine))}; embedded {ms(np.mean(embedded))} a step")


def latency(folder, size):
    port = free_port()
    floor_server = SPAWN.Process(target=serve_floor, args=(port, folder / "floor.db"), daemon=True)
    floor_server.start()
    commit = grpc.insecure_channel(f"127.0.0.1:{port}").unary_unary("/F/Commit")
    commit(b"", wait_for_ready=True, timeout=120)

    def floor_times(count, pause):
        return [(pause and time.sleep(pause), timed(lambda: commit(b"")))[1] for _ in range(count)]

    with Server(folder / "latency.db") as server, server.connect() as lab:
        step_times(lab, "warm", 0)
        for case, spec, pause, sessions, count in [
            ("back to back", RETENTION, 0, size(20, 1), 100),
            ("back to back, confirm = false", UNCONFIRMED, 0, size(20, 1), 100),
            ("pauses of 50 ms", RETENTION, 0.05, size(5, 1), size(100, 10)),
        ]:
            floor, ours = [], []
            for seed in range(sessions):
                floor += floor_times(count, pause)
                ours += step_times(lab, f"{case} {seed}", seed, count, pause, spec)
            for label, summary in [("mean", np.mean), ("p99", lambda x: np.quantile(x, 0.99))]:
                print(
                    f"{case}, {label}: step {ms(summary(ours))}, floor "
                    f"{ms(summary(floor))}, ratio {summary(ours) / summary(floor):.2f}"
                )
            if case == "back to back":
                mean = np.mean(ours)
    floor_server.kill()
    with suppress(ImportError):
        cycle = optuna_cycle(folder / "optuna.db", size(100, 5))
        print(f"Optuna's cycle {ms(cycle)}, which is {cycle / mean:.1f} steps")


def memory(folder, size):
    count, peak = size(1000, 20), 0
    with Server(folder / "memory.db") as server, server.connect() as lab:
        process = psutil.Process(server.process.pid)
        for _, number in itertools.product(range(2), range(count)):
            step_times(lab, f"run-{number}", number, 5)
            peak = max(peak, process.memory_info().rss)
    print(f"{count:,} open sessions, each used twice: peak {peak / 2**20:.0f} MB")


def client_rate(address, label, threads, seconds):
    """Return the steps a second that some clients, each on its own connection, get together."""

    def client(number):
        with tiebreak.connect(address, patience=0) as lab:
            steps = 0
            for seed in itertools.count(1000 * number):
                steps += len(step_times(lab, f"{label}-{seed}", seed))
                if time.perf_counter() - started > seconds:
                    return steps

    started = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(client, range(threads))) / (time.perf_counter() - started)


def crowd(folder, size):
    with Server(folder / "crowd.db") as server:
        client_rate(server.address, "warm", 1, 0)
        one = client_rate(server.address, "one", 1, size(8, 0))
        many = client_rate(server.address, "many", size(32, 4), size(8, 0))
    print(f"1 client: {one:.0f} steps/s; {size(32, 4)} clients, with no errors: {many:.0f} steps/s")


def neighbours(folder, size):
    stop, done = threading.Event(), {"solves": 0, "ODE steps": 0}
    heavy = "particles = 16384\n" + (CASES / "adaptive" / "predator_ode.toml").read_text()

    def solve(lab):
        while not stop.is_set():
            lab.static_design(CASES / "static" / "dose_246.toml")
            done["solves"] += 1

    def integrate(lab):
        session, noise = lab.open("heavy", heavy, seed=1), np.random.default_rng(1)
        step = session.suggest()
        while not stop.is_set():
            offered = step.design["prey_offered"]
            eaten = noise.binomial(offered, 0.9 / (1 + offered / 30))
            step = session.observe(step.design, {"prey_eaten": eaten})
            done["ODE steps"] += 1

    with (
        Server(folder / "busy.db") as server,
        server.connect() as lab,
        ThreadPoolExecutor() as pool,
    ):
        step_times(lab, "warm", 0)
        work = [pool.submit(solve, lab), pool.submit(integrate, lab)]
        try:
            while not all(done.values()) and not any(future.done() for future in work):
                time.sleep(0.1)
            times = [t for seed in range(size(30, 1)) for t in step_times(lab, f"r{seed}", seed)]
        finally:
            stop.set()
        for future in work:
            future.result()
    print(f"beside {done}: mean {ms(np.mean(times))}, p99 {ms(np.quantile(times, 0.99))}")


def resume_time(path):
    warm_up()
    with tiebreak_server.embedded(path) as lab:
        return timed(lambda: lab.open("long").suggest())


def length(folder, size):
    short, path = size(1000, 50), folder / "long.db"
    with Server(path) as server, server.connect() as lab:
        times = step_times(lab, "long", 1, 10 * short + short // 2)
    early, late = (np.mean(times[n - short // 2 : n + short // 2]) for n in (short, 10 * short))
    print(f"mean step around {short:,}: {ms(early)}; around {10 * short:,}: {ms(late)}")
    early, late = np.mean(times[:short]), np.mean(times[: 10 * short])
    print(f"mean step up to {short:,}: {ms(early)}; up to {10 * short:,}: {ms(late)}")
    with ProcessPoolExecutor(1, SPAWN) as pool:
        print(f"resuming after SIGKILL: {pool.submit(resume_time, path).result():.2f} s")


def start(folder, size):
    def best(*command):
        run = lambda: subprocess.run(command, check=True, capture_output=True)  # noqa: E731
        return min(timed(run) for _ in range(size(5, 1)))

    print(f"import tiebreak: {best(sys.executable, '-c', 'import tiebreak'):.2f} s")
    print(f"tiebreak --help: {best(*TIEBREAK, '--help'):.2f} s")
    floor = best(sys.executable, "-c", "import numpy, numba, scipy.special")
    kinetics = CASES / "adaptive" / "kinetics"
    ours = best(*TIEBREAK, "next", f"{kinetics}.toml", "--data", f"{kinetics}.csv")
    print(f"tiebreak next: {ours:.2f} s, {ours / floor:.2f} times the imports' {floor:.2f} s")
    uncompiled = os.environ | {"NUMBA_CACHE_DIR": str(folder / "kernels")}
    started = time.perf_counter()
    demo = subprocess.run([*TIEBREAK, "demo"], env=uncompiled, check=True, capture_output=True)
    shown = b"Compiling" in demo.stderr
    print(f"first demo: {time.perf_counter() - started:.1f} s; says that it is compiling: {shown}")
    started = time.perf_counter()
    with Server(folder / "start.db") as server, server.connect() as lab:
        lab.sessions()
        print(f"first answer, on a new database: {time.perf_counter() - started:.2f} s")
        lab.open("first", RETENTION).suggest()
        print(f"first suggestion, from the same start: {time.perf_counter() - started:.2f} s")
        time.sleep(size(2, 0))
        for name in ("kinetics", "rate_laws", "predator", "predator_ode")[: size(4, 1)]:
            path = CASES / "adaptive" / f"{name}.toml"
            seconds = timed(lambda: lab.open(name, path).suggest())  # noqa: B023
            print(f"first suggestion of {name}: {seconds:.2f} s")


PARTS = {
    part.__name__: part for part in (layers, latency, memory, crowd, neighbours, length, start)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    threadpool_limits(1)
    warm_up()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts or PARTS:
            print(f"\n{name}", flush=True)
            PARTS[name](Path(scratch), lambda full, quick: quick if options.quick else full)
