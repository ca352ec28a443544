"""How often a session crowns a model that is wrong, and what the test of a winner costs."""

import argparse
import time
from collections import Counter

import numpy as np
from scipy.optimize import least_squares

from support import CASES
from tiebreak_server import examples
from tiebreak_server.adaptive.engine import State
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.modeling.variables import encode
from tiebreak_server.predictive.simulated import Instrument, draw_parameters

OUTSIDE = CASES / "outside"
TEXTBOOK = ["kinetics", "dose_response", "enzyme_inhibition"]
OTHERS = [
    "counts",
    "psychometric",
    "predator_prey",
    "pharmacokinetics",
    "reaction_time",
    "rate_laws",
]
GALLERY = [*TEXTBOOK, *OTHERS[1:], "ramsey", "retention"]


def rivals(name, confirm=True):
    own = OUTSIDE / f"{name}_rivals.toml"
    text = own.read_text() if own.exists() else examples.text(name)
    return Experiment(text if confirm else f"stop.confirm = false\n{text}")


def truth_from_priors(experiment, seed):
    rng = np.random.default_rng(seed)
    model = experiment.models[rng.integers(len(experiment.models))]
    return Instrument(experiment, model, draw_parameters(model, rng), rng)


def distorted(experiment, seed, scale=1.0, drift=0.0, misfit=0.0):
    """Return a truth from the priors, and a way to read it with more noise, a drift or a misfit."""
    rng, space = np.random.default_rng(seed), experiment.space
    model = experiment.models[rng.integers(len(experiment.models))]
    parameters = {name: np.array(x) for name, x in draw_parameters(model, rng).items()}
    waves, phases = rng.normal(0, 4, (len(space.names), 5)), rng.uniform(0, 7, 5)

    def wave(unit):
        return np.cos(unit @ waves + phases).sum(axis=-1)

    height = misfit / np.sqrt(np.mean(wave(rng.random((2000, len(space.names)))) ** 2))

    def measure(design, count):
        unit = np.array([v.to_unit(design[v.name]) for v in space.variables])
        values = parameters | {name: np.array(encode(x)) for name, x in design.items()}
        shift = height * wave(unit) + drift * count
        return {
            name: float(own.from_normal(np.array(scale * rng.standard_normal() + shift)))
            for name, own in model.predict(values).responses.items()
        }

    return model.name, measure


def run(experiment, measure, seed, steps, until=lambda step: step.done):
    """Return the last step, the count at the first that was to confirm, and the times by kind."""
    state = State.start(experiment, seed)
    step, first, times = state.step(), None, {True: [], False: []}
    while step.recorded < steps and not until(step):
        reading = Observation(step.design, measure(step.design, step.recorded))
        started = time.process_time()
        state = state.observe([reading])[0]
        step = state.step()
        times[step.confirming].append(time.process_time() - started)
        first = first or (step.recorded if step.confirming else None)
    return step, first, times


def leader(step):
    return max(step.probabilities, key=step.probabilities.get)


def distance(experiment, world, truth):
    """Return the least RMS gap in noise sds, over the region, between any rival and the truth."""
    unit = np.random.default_rng(0).random((300, len(experiment.space.names)))
    settings = experiment.space.columns(experiment.space.from_unit(unit))
    settings |= experiment.encode_given(experiment.check_given({}))

    def moments(model, scores):
        values = model.prior.from_normal(scores[:, None]) | settings
        values |= {name: np.array(0.0) for group in model.section.groups.values() for name in group}
        return {n: d.location_scale(d.axis) for n, d in model.predict(values).responses.items()}

    def gaps(scores, model):
        found, true = moments(model, scores), moments(truth, np.zeros(0))
        return np.nan_to_num(
            np.concatenate([np.ravel((found[n][0] - m) / s) for n, (m, s) in true.items()])
        )

    fits = [
        least_squares(gaps, np.zeros(len(m.prior.names)), bounds=(-5, 5), args=(m,), diff_step=1e-4)
        for m in experiment.models
    ]
    return min(np.sqrt(np.mean(fit.fun**2)) for fit in fits)


def outside(names, seeds, steps):
    crowned = total = 0
    for name in names:
        experiment, world = rivals(name), Experiment((OUTSIDE / f"{name}.toml").read_text())
        for truth in world.models:
            ends = []
            for seed in seeds:
                instrument = Instrument(world, truth, {}, np.random.default_rng(seed))
                ends.append(
                    run(experiment, lambda d, _, i=instrument: i.measure(d), seed, steps)[0]
                )
            reasons = Counter(str(step.reason) for step in ends)
            crowned, total = crowned + reasons["decided"], total + len(ends)
            print(
                f"{name}.{truth.name} ({distance(experiment, world, truth):.1f} sds off): "
                f"{dict(reasons)}, median {np.median([s.recorded for s in ends]):g} readings",
                flush=True,
            )
    print(f"Decided: {crowned} of {total}")


def priors(names, seeds, steps):
    for name in names:
        ends, times = {}, {True: [], False: []}
        for confirm in (True, False):
            experiment, ends[confirm] = rivals(name, confirm), []
            for seed in seeds:
                truth = truth_from_priors(experiment, seed)
                step, _, own = run(experiment, lambda d, _, t=truth: t.measure(d), seed, steps)
                wrong = step.reason == "decided" and leader(step) != truth.model.name
                ends[confirm].append(("wrong" if wrong else str(step.reason), step.recorded))
                times[confirm] += own[confirm]
        pairs = zip(ends[True], ends[False], strict=True)
        added = [a - b for (x, a), (y, b) in pairs if x == y == "decided"] or [np.nan]
        print(
            f"{name}: {dict(Counter(r for r, _ in ends[True]))}; without confirming "
            f"{dict(Counter(r for r, _ in ends[False]))}. It adds {np.mean(added):.1f} readings "
            f"(median {np.median(added):g}). A confirming step takes "
            f"{np.mean(times[True] or np.nan) * 1e3:.1f} ms, and an ordinary one "
            f"{np.mean(times[False]) * 1e3:.1f} ms.",
            flush=True,
        )


def distortions(names, seeds, steps):
    for name in names:
        experiment = rivals(name)
        for label, change in (("0.25 sd off", {"misfit": 0.25}), ("twice the noise", {"scale": 2})):
            ends = Counter()
            for seed in seeds:
                truth, measure = distorted(experiment, seed, **change)
                step = run(experiment, measure, seed, 3 * steps)[0]
                ends[
                    "wrong" if step.reason == "decided" and leader(step) != truth else step.reason
                ] += 1
            print(f"{name}, {label}: {dict(ends)}", flush=True)
        ends = Counter()
        for seed in seeds:
            measure = distorted(experiment, seed, drift=4 / 39)[1]
            step = run(experiment, measure, seed, 40, lambda step: "drifts" in step.message)[0]
            ends["named" if "drifts" in step.message else str(step.reason)] += 1
        print(f"{name}, a drift of 4 sds in 40 readings: {dict(ends)}", flush=True)


def long_record(rows):
    """Time confirming steps after a long table from one corner, and ordinary steps after it."""
    for confirm in (False, True):
        experiment = rivals("kinetics", confirm)
        parameters, rng = {"a": -3.5, "b": 5000}, np.random.default_rng(0)
        truth = Instrument(experiment, experiment.models[1], parameters, rng)
        designs = [{"time": 7.5 * (1 + i % 3), "temperature": 600} for i in range(rows)]
        table = [Observation(design, truth.measure(design)) for design in designs]
        state, times = State.start(experiment, 0).observe_table(table)[0], []
        while len(times) < 12 and (step := state.step()).confirming == confirm:
            started = time.process_time()
            state = state.observe([Observation(step.design, truth.measure(step.design))])[0]
            state.step()
            times.append(time.process_time() - started)
        kind = "confirming" if confirm else "ordinary"
        print(f"After {rows:,} rows: {len(times)} {kind} steps of {np.median(times) * 1e3:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["textbook", "others", "priors", "distortions", "long"]
    )
    parser.add_argument("--files", nargs="+")
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    count, steps = (1, 20) if options.quick else (options.seeds, options.steps)
    files = options.files or (["kinetics"] if options.quick else None)
    seeds = range(options.first_seed, options.first_seed + count)
    parts = {
        "textbook": lambda: outside(files or TEXTBOOK, seeds, steps),
        "others": lambda: outside(files or OTHERS, seeds, steps),
        "priors": lambda: priors(files or GALLERY, seeds, steps),
        "distortions": lambda: distortions(files or TEXTBOOK, seeds, steps),
        "long": lambda: long_record(300 if options.quick else 10_000),
    }
    for part in options.parts:
        parts[part]()
