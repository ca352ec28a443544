"""How soon long calls stop, and what memory a server keeps.

gaps          the longest stretch of each heavy call in which a cancel would go unnoticed
cancel        the time from a deadline until the session is free, and from SIGTERM until the exit
reservations  what a full batch in progress adds to the import of a table
grids         the memory that 60 sessions with large grids hold, in a small cache
memory        the peak for 262,144 particles of 28 parameters

Run: python -m benchmarks.long_calls [--quick] [PART | CASE ...]
"""

import argparse
import random
import signal
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
from tests.servers import Server
from threadpoolctl import threadpool_limits

import tiebreak
import tiebreak_server
from tiebreak_server import examples
from tiebreak_server.adaptive.engine import warm_up
from tiebreak_server.modeling import work

GROUPS, KINETICS = examples.text("reaction_time"), examples.text("kinetics")


def grouped_rows(count=30_000, groups=10_000):
    noise = random.Random(1)
    return [
        {
            "design": {"choices": row % 10 + 1},
            "responses": {"milliseconds": noise.lognormvariate(5.5 + 0.08 * (row % 10), 0.2)},
            "given": {"participant": f"p{row % groups}"},
        }
        for row in range(count)
    ]


def kinetics_rows(count):
    noise = random.Random(1)
    times = [noise.uniform(1, 150) for _ in range(count)]
    return [
        ({"time": t, "temperature": 525}, {"remaining": noise.gauss(1 / (1 + 0.03 * t), 0.05)})
        for t in times
    ]


def plasma_rows(count):
    noise = random.Random(1)
    return [
        ({"hours": noise.uniform(1, 30), "dose": 100 + row}, {"plasma": noise.uniform(2, 4)})
        for row in range(count)
    ]


def wide(parameters, particles=262_144, points=11, responses=1):
    """A file with many parameters, particles, grid points or responses, and one sine."""
    names = [f"p{number}" for number in range(parameters)]
    mean = " + ".join(["sin(p0 * x)", *(f"{name} * x^{i % 4}" for i, name in enumerate(names[1:]))])
    model = {
        "parameters": dict.fromkeys(names, "normal(0, 1)"),
        "responses": {f"y{r}": f"normal({mean} + {r} * p0 * x, 0.1)" for r in range(responses)},
    }
    rival = {**model, "parameters": {**model["parameters"], names[-1]: 0}}
    models = {"a": model} if parameters * particles > 4e6 else {"a": model, "b": rival}
    design = {"x": {"min": 0, "max": 2, "points": points}}
    return {"particles": particles, "design": design, "models": models}


FIVE_ROWS = [({"x": x / 2}, {"y0": 0.3 * x}) for x in range(5)]
MANY_DESIGNS = [{"time": 1 + n / 150, "temperature": 500} for n in range(20_000)]
PLASMA_DESIGNS = [{"hours": 1 + n % 50, "dose": 50 + n / 10} for n in range(2_000)]
PHARMACOKINETICS = examples.text("pharmacokinetics")
# Each is a file, the rows that it starts with, and the call to watch.
CASES = {
    "groups": (GROUPS, [], lambda s: s.observe_many(grouped_rows())),
    "rows": (KINETICS, [], lambda s: s.observe_many(kinetics_rows(100_000))),
    "ode-rows": (PHARMACOKINETICS, [], lambda s: s.observe_many(plasma_rows(2_000))),
    "ode-particles": ("particles = 65536\n" + PHARMACOKINETICS, [], lambda s: s.reserve(8)),
    "ode-predict": (PHARMACOKINETICS, [], lambda s: s.predict(PLASMA_DESIGNS)),
    "particles": (wide(28), [], lambda s: s.observe_many(FIVE_ROWS)),
    "responses": (wide(3, 2048, 1000, 128), [], lambda s: s.reserve(32)),
    "batch": (KINETICS, [], lambda s: [s.reserve(384) for _ in range(4)]),
    "score": (KINETICS, [], lambda s: s.information(MANY_DESIGNS)),
    "predict": (KINETICS, [], lambda s: s.predict(MANY_DESIGNS)),
    "fit": (KINETICS, kinetics_rows(5_000), lambda s: s.fit()),
    "sensitivity": (KINETICS, kinetics_rows(5_000), lambda s: s.sensitivity()),
}


class Gaps(work.Work):
    """Notes the longest CPU time between two checkpoints, and cancels after `limit` seconds."""

    def __init__(self, limit):
        super().__init__()
        self.limit, self.stages = limit, {}
        self.first = self.last = time.thread_time()
        self.longest, self.place = (0.0, "", ""), "the start"

    def note(self, place):
        self.longest = max(self.longest, (time.thread_time() - self.last, self.place, place))
        self.last, self.place = time.thread_time(), place

    def check(self):
        frames = (frame for frame, _ in traceback.walk_stack(None))
        code = next(f.f_code for f in frames if f.f_code.co_filename != work.__file__)
        self.note(f"{Path(code.co_filename).stem}.{code.co_name}")
        self.stages[self.stage[0]] = None
        if self.last - self.first > self.limit:
            raise work.Stopped(tiebreak.Cancelled())


def gaps(folder, quick, names=CASES):
    for name in names:
        spec, rows, call = CASES[name]
        with tiebreak_server.embedded(":memory:") as lab:
            with suppress(tiebreak.Cancelled), Gaps(4 if quick else 20) as watch:
                session = lab.open(name, spec, seed=1)
                if rows:
                    session.observe_many(rows)
                call(session)
            watch.note("the end")
        seconds, start, end = watch.longest
        print(f"{name}: {seconds:.2f} s of {watch.last - watch.first:.1f}, from {start} to {end}")
        print(f"    stages: {', '.join(list(watch.stages)[:6])}", flush=True)


def cancel(folder, quick):
    rows = grouped_rows()
    with Server(folder / "cancel.db") as server, server.connect(patience=0) as lab:
        session = lab.open("groups", GROUPS)
        with server.connect(timeout=3) as hasty, suppress(tiebreak.DeadlineExceeded):
            hasty.open("groups").observe_many(rows)
        started = time.perf_counter()
        while lab.activities():
            time.sleep(0.01)
        seconds, stored = time.perf_counter() - started, session.info().observations
        print(f"free {seconds:.2f} s after the deadline, with {stored} of {len(rows)} rows stored")
        with ThreadPoolExecutor() as pool:
            pool.submit(session.observe_many, grouped_rows(100_000, 30_000))
            while not lab.activities():
                time.sleep(0.01)
            started = time.perf_counter()
            server.process.send_signal(signal.SIGTERM)
            status = server.process.wait()
        print(f"exit {status}, {time.perf_counter() - started:.1f} s after SIGTERM")


def reservations(folder, quick):
    rows, seconds = kinetics_rows(2_000 if quick else 10_000), {}
    with tiebreak_server.embedded(":memory:") as lab:
        for reserved in (0, 384):
            session = lab.open(f"beside-{reserved}", KINETICS, seed=1)
            if reserved:
                session.reserve(reserved)
            started = time.process_time()
            session.observe_many(rows)
            seconds[reserved] = time.process_time() - started
    print(f"{len(rows):,} rows: {seconds[0]:.2f} s alone, {seconds[384]:.2f} s beside 384 reserved")


def megabytes(server):
    return psutil.Process(server.process.pid).memory_info().rss / 2**20


def grids(folder, quick):
    with Server(":memory:", "--cache-mb", 20) as server, server.connect() as lab:
        lab.open("warm", wide(2, 2048))
        before, names = megabytes(server), [f"run-{n}" for n in range(12 if quick else 60)]
        for number, name in enumerate(names):
            lab.open(name, wide(2, 2048, 10**6 - number))
        held = megabytes(server)
        for name in names:
            lab.delete(name, confirm=name)
        print(
            f"{len(names)} grids of a million points, --cache-mb 20: {before:.0f} MB before, "
            f"{held:.0f} MB with them, {megabytes(server):.0f} MB after deleting them"
        )


def memory(folder, quick):
    with (
        Server(":memory:") as server,
        server.connect(timeout=20 if quick else None) as lab,
        ThreadPoolExecutor() as pool,
    ):
        call, peak = pool.submit(lambda: lab.open("wide", wide(28)).observe_many(FIVE_ROWS)), 0
        while not call.done():
            peak = max(peak, megabytes(server))
            time.sleep(0.02)
        ending = repr(call.exception()) if call.exception() else "finished"
        print(f"262,144 particles, 28 parameters, five rows: peak {peak:.0f} MB ({ending})")


PARTS = {part.__name__: part for part in (gaps, cancel, reservations, grids, memory)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join([*PARTS, *CASES]))
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    threadpool_limits(1)
    warm_up()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts or PARTS:
            if part in CASES:
                gaps(Path(scratch), options.quick, [part])
            else:
                PARTS[part](Path(scratch), options.quick)
