"""One table: every feature, by interface, response family and size, with accuracy beside it.

Run: python -m benchmarks.features [--quick] [interfaces] [families] [sizes] [kinds]

Memory is the peak that Python and NumPy allocate during the call, in a separate embedded run.
Accuracy is against a fit with 16 times the particles: the largest error of a log evidence, and the
share of the best information that the suggestion gives up.
"""

import argparse
import itertools
import tempfile
import time
import tracemalloc
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import interfaces
from benchmarks.problems import FAMILIES, curves
from servers import Server, free_port
from support import fitted
from tiebreak_server.adaptive.engine import warm_up
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive.simulated import Instrument, draw_parameters
from tiebreak_server.reports.session import state_report

USUAL = {"particles": 2048, "designs": 200, "models": 3, "observations": 20}
# The sizes that make another kind of problem, each with the figure that is then multiplied by ten.
KINDS = {"parameters": 2, "points": 20, "groups": 4, "variables": 1}
READINGS_PER_GROUP = 5
HEADER = (
    "problem             interface feature      mean ms   p99 ms      MB   error    lost"
    "    time  memory"
)
NAMES = (f"run-{number}" for number in itertools.count())


def some_designs(space, rng, count):
    return list(map(space.decode, space.from_unit(rng.random((count, len(space.coordinates))))))


def job_for(family, size, seed, steps, folder, planning):
    text = curves(family, **{key: n for key, n in size.items() if key != "observations"})
    experiment, rng = Experiment(text), np.random.default_rng(seed)
    model, space = experiment.models[seed % size["models"]], experiment.space
    instrument = Instrument(experiment, model, draw_parameters(model, rng), rng)
    count, rows = READINGS_PER_GROUP * size.get("groups", 0) or size["observations"], []
    for i, design in enumerate(some_designs(space, rng, 2 if space.series else count)):
        given = {"batch": f"batch {i // READINGS_PER_GROUP}"} if "groups" in size else {}
        rows.append(
            {"design": design, "responses": instrument.measure(design, given), "given": given}
        )
    return interfaces.Job(next(NAMES), text, instrument, rows, steps, folder, planning)


def state_of(job, text=None, seed=1):
    return fitted(Experiment(text or job.text), [Observation(**row) for row in job.rows], seed)


def embedded(job):
    yield from interfaces.embedded(job)
    yield "report", partial(state_report, state_of(job), job.name)


def accuracy(job):
    # A design that tests the winner is not meant to be informative.
    ours = state_of(job, "stop.confirm = false\n" + job.text).step()
    exact = state_of(job, "particles = 32768\n" + job.text.split("\n", 1)[1], seed=2)
    space, evidence = exact.experiment.space, exact.standing().log_evidence
    information = exact.information(
        [ours.design, *some_designs(space, np.random.default_rng(0), 40)]
    )
    best = information.max()
    errors = [abs(z - ours.log_evidence[m]) for m, z in evidence.items() if z > -np.inf]
    return max(errors), (best - information[0]) / max(best, 1e-300)


def peak_megabytes(action):
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def measure(label, interface, run, make_job, repeats, baseline=None):
    """Print a row for each feature, and return its mean time and peak memory."""
    times, memory = defaultdict(list), defaultdict(float)
    for seed in range(repeats):
        for feature, action in run(make_job(seed)):
            started = time.perf_counter()
            action()
            times[feature].append(1e3 * (time.perf_counter() - started))
    for feature, action in run(make_job(0)) if interface == "embedded" else ():
        memory[feature] = max(memory[feature], peak_megabytes(action))
    error, lost = accuracy(make_job(0))
    for feature, found in times.items():
        mean, peak = np.mean(found), memory.get(feature)
        line = f"{label:20}{interface:10}{feature:11}{mean:9.2f}{np.quantile(found, 0.99):9.2f}"
        line += f"{peak:8.1f}" if peak else " " * 8
        line += " " * 16 if feature in ("static", "simulation") else f"{error:8.4f}{lost:8.2%}"
        if baseline:
            line += f"{mean / baseline[feature][0]:7.1f}x{peak / baseline[feature][1]:7.1f}x"
        print(line, flush=True)
    return {feature: (np.mean(found), memory[feature]) for feature, found in times.items()}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["interfaces", "families", "sizes", "kinds"])
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args(arguments)
    repeats, steps = (1, 2) if options.quick else (3, 15)
    threadpool_limits(1)
    warm_up()
    print(HEADER)
    with tempfile.TemporaryDirectory() as scratch:

        def jobs(family="normal", planning=True, **size):
            fixed = {"steps": steps, "folder": Path(scratch), "planning": planning}
            return partial(job_for, family, USUAL | size, **fixed)

        # A first run loads what is loaded only once.
        for _, action in embedded(jobs()(0)):
            action()
        usual = measure("normal", "embedded", embedded, jobs(), repeats)
        if "interfaces" in options.parts:
            port = free_port()
            with (
                Server(Path(scratch) / "lab.db", http_port=port) as server,
                server.connect() as lab,
            ):
                for _, action in interfaces.sdk(jobs()(0), lab):
                    action()
                measure("normal", "gRPC", partial(interfaces.sdk, lab=lab), jobs(), repeats)
                measure("normal", "HTTP", partial(interfaces.http, port=port), jobs(), repeats)
            measure(
                "normal", "command", interfaces.command_line, jobs(planning=not options.quick), 1
            )
        for family in (
            list(FAMILIES)[1:][-1 if options.quick else 0 :] if "families" in options.parts else ()
        ):
            measure(family, "embedded", embedded, jobs(family, planning=not options.quick), 1)
        for key in list(USUAL)[-1 if options.quick else 0 :] if "sizes" in options.parts else ():
            larger = jobs(planning=not options.quick, **{key: 10 * USUAL[key]})
            measure(f"10x {key}", "embedded", embedded, larger, repeats, usual)
        for key in list(KINDS)[-1 if options.quick else 0 :] if "kinds" in options.parts else ():
            small, large = (
                jobs(planning=not options.quick, **{key: n * KINDS[key]}) for n in (1, 10)
            )
            base = measure(f"{key}: {KINDS[key]}", "embedded", embedded, small, repeats)
            measure(f"10x {key}", "embedded", embedded, large, repeats, base)


if __name__ == "__main__":
    main()
