"""Populations and learning: evidence, time for a trial, calibration, and borrowing strength.

Run: python -m benchmarks.populations [--seeds N] [evidence] [trials] [calibration] [borrowing]

`trials` also times ADOpy on the same designs, if it is installed.
"""

import argparse
import importlib.util
import time
from collections import Counter

import numpy as np
from threadpoolctl import threadpool_limits

import populations
from support import fitted
from tiebreak_server import examples
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.results import Request
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive.simulated import Instrument, draw_parameters

# For each gallery file: the groups and readings of a rehearsal that is only sometimes decisive.
REHEARSED = {
    "delay_discounting": (4, 15),
    "population_pharmacokinetics": (4, 3),
    "learning_rules": (4, 40),
}
# One effect for each participant, beside a slope that all share.
SHARED_SLOPE = (
    examples.text("delay_discounting")
    .replace(', slope = "lognormal(typical_log_slope, 0.5)"', "")
    .replace('typical_log_slope = "normal', 'slope = "lognormal')
)


def evidence(seeds):
    print("problem                      worst error  stated error  unreliable  seconds")
    for problem in populations.PROBLEMS:
        results = []
        for seed in range(seeds):
            text, rows, exact = problem(seed=seed)
            start = time.process_time()
            found = fitted(Experiment(text), rows, seed).standing()
            off, stated = abs(found.log_evidence["m"] - exact), found.log_evidence_error["m"]
            results.append((off, stated, bool(found.unreliable), time.process_time() - start))
        off, stated, failed, seconds = np.transpose(results)
        print(
            f"{problem.__name__:28} {off.max():11.3f} {stated.mean():13.3f} "
            f"{failed.sum():11.0f} {seconds.mean():8.1f}",
            flush=True,
        )


class Study:
    """A session on a simulated population, whose truth is drawn from the priors."""

    def __init__(self, text, seed):
        self.experiment, self.rng = Experiment(text), np.random.default_rng(seed)
        self.truth = self.experiment.models[self.rng.integers(len(self.experiment.models))]
        parameters = draw_parameters(self.truth, self.rng)
        self.instrument = Instrument(self.experiment, self.truth, parameters, self.rng)
        self.state = State.start(self.experiment, seed)

    def given(self, group):
        return {self.truth.population.given: f"p{group}"}

    def trial(self, group):
        """Suggest, measure and observe. Return the CPU seconds that the engine took."""
        given, start = self.given(group), time.process_time()
        design = self.state.step(Request(given)).design
        seconds = time.process_time() - start
        observation = Observation(design, self.instrument.measure(design, given), given)
        start = time.process_time()
        self.state, _ = self.state.observe([observation])
        return seconds + time.process_time() - start

    def import_at_random(self, groups, rows):
        space, table = self.experiment.space, []
        for given in map(self.given, range(groups)):
            for design in map(space.decode, space.from_unit(self.rng.random((rows, space.width)))):
                table.append(Observation(design, self.instrument.measure(design, given), given))
        self.state = self.state.observe_table(table)[0]

    def own(self, group):
        return self.state.posterior(self.given(group))[self.truth.name]


def _report(name, seconds):
    ms = 1000 * np.ravel(seconds)
    print(
        f"{name:62} {ms.mean():8.1f} {np.median(ms):8.1f} {np.quantile(ms, 0.99):8.1f}"
        f" {ms.max():8.1f}",
        flush=True,
    )


def trials(seeds):
    print(f"{'CPU ms to observe and suggest':62}     mean   median      p99     most")
    for name, text, rows, stages in [
        ("delay_discounting", examples.text("delay_discounting"), 40, (0, 5, 20, 40)),
        ("the same with a shared slope", SHARED_SLOPE, 40, (0, 20)),
        ("population_pharmacokinetics", examples.text("population_pharmacokinetics"), 6, (0, 30)),
    ]:
        seconds = []
        for seed in range(seeds):
            study = Study(text, seed)
            seconds.append([[study.trial(g) for _ in range(rows)] for g in range(stages[-1] + 5)])
        for earlier in stages:
            own = np.array(seconds)[:, earlier : earlier + 5]
            _report(f"{name}, groups {earlier + 1} to {earlier + 5}", own)
    if importlib.util.find_spec("adopy"):
        _report("ADOpy: one model and one participant, on a 50 x 30 grid", adopy_trials())


def adopy_trials():
    # ADOpy 0.4 uses aliases that NumPy has dropped.
    vars(np).update(int=int, float=float)
    from adopy import Engine
    from adopy.tasks.dd import ModelHyp, TaskDD

    weeks, now = (v.levels for v in Experiment(examples.text("delay_discounting")).space.variables)
    designs = {"t_ss": [0], "t_ll": weeks, "r_ss": now, "r_ll": [800]}
    grid = {"k": np.geomspace(1e-4, 1, 50), "tau": np.geomspace(1e-3, 1, 30)}
    engine, seconds = Engine(TaskDD(), ModelHyp(), designs, grid, {"choice": [0, 1]}), []
    for _ in range(40):
        start = time.process_time()
        design = engine.get_design("optimal")
        engine.update(design, int(800 / (1 + 0.02 * design["t_ll"]) > design["r_ss"]))
        seconds.append(time.process_time() - start)
    return seconds


def calibration(seeds):
    print(f"{'file':28} runs  leader right  expected  at 0.9: right  expected  intervals  cover")
    for name, (groups, rows) in REHEARSED.items():
        leaders, counts = [], Counter()
        for seed in range(20 * seeds):
            study = Study(examples.text(name), seed)
            study.import_at_random(groups, rows)
            probabilities = study.state.standing().probabilities
            leader = max(probabilities, key=probabilities.get)
            leaders.append((leader == study.truth.name, probabilities[leader]))
            for group in range(groups):
                found = study.own(group)
                for effect, value in study.instrument.effects(study.given(group)).items():
                    counts[found[effect].low <= value <= found[effect].high] += 1
        leaders = np.array(leaders)
        (right, expected), sure = leaders.mean(axis=0), leaders[leaders[:, 1] >= 0.9]
        print(
            f"{name:28} {len(leaders):4} {right:13.3f} {expected:9.3f} "
            f"{f'{sure[:, 0].sum():.0f} of {len(sure)}':>14} "
            f"{sure[:, 1].sum():9.1f} {counts.total():10} {counts[True] / counts.total():6.3f}",
            flush=True,
        )


def borrowing(seeds, precision=0.25, most=40):
    """Each participant is measured until the sd of their log_k is below `precision`."""
    text = examples.text("delay_discounting").partition("[models.exponential]")[0]
    needed = np.zeros((8 * seeds, 20))
    for seed in range(len(needed)):
        study = Study(f'targets = ["log_k"]\n{text}', seed)
        for group in range(20):
            while needed[seed, group] < most and study.own(group)["log_k"].sd > precision:
                study.trial(group)
                needed[seed, group] += 1
    print(f"Trials until the sd of log_k is {precision}, over {len(needed)} populations:")
    for name, own in {
        "1": needed[:, 0],
        "20": needed[:, 19],
        "16 to 20": needed[:, 15:].mean(1),
    }.items():
        print(f"  participant {name}: {own.mean():.1f} +- {own.std(ddof=1) / len(own) ** 0.5:.1f}")


PARTS = {part.__name__: part for part in (evidence, trials, calibration, borrowing)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for part in arguments.parts or PARTS:
            PARTS[part](arguments.seeds)
