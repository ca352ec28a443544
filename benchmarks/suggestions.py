"""How good suggestions are, judged by brute force and by closed forms.

Run: python -m benchmarks.suggestions [--quick] [--seeds N] [--only NAME] [PART ...]

search: the information that suggestions give up over whole runs, and the error of the figure that
they report, as a share of the best design's. batches: a batch's share of the best joint
information. limit: the loop with a detection limit. targets: readings to a precision, against
the best fixed design at the true parameters. safety: how often a 5% constraint is broken.
"""

import argparse
import itertools
import time

import numpy as np
from scipy import optimize
from threadpoolctl import threadpool_limits

from brute_force import Judge
from support import CASES, ROOT
from tiebreak_server.adaptive.engine import State
from tiebreak_server.modeling.arrays import quiet
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive.simulated import Instrument, draw_parameters

FAULTS = CASES / "suggestions"
JUDGED_STEPS = (0, 1, 2, 4, 7, 11, 16, 23)
# A step at which several responses teach more nats than this about the parameters is not judged:
# the particles are then too few for brute force, which comes out too high.
MOST_RESOLVED = 4.0
# Each file, and a batch size whose joint outcomes are few enough to sum.
BATCHES = {
    "noise": ((FAULTS / "batch-by-moments.toml").read_text(), 3),
    "shape": (
        """design.x.values = [0, 0.5, 1]
        models.normal.responses.y = "normal(3, sqrt(3) * (1 + 0.1 * x))"
        models.skewed.responses.y = "gamma(3, 1)"
        models.shifted.responses.y = "normal(3 + 0.3 * (1 - x), sqrt(3))" """,
        3,
    ),
    "line or curve": (
        """design.x = { min = -1, max = 1, points = 5 }
        shared.parameters = { a = "normal(0, 1)", b = "normal(0, 1)" }
        models.line.responses.y = "normal(a + b * x, 0.5)"
        models.curve.responses.y = "normal(a + b * x + x^2, 0.5)" """,
        3,
    ),
    "decay": (
        """design.t.values = [0.2, 0.5, 1, 2, 4, 8]
        shared.parameters.k = "lognormal(0, 0.5)"
        models.first.responses.y = "normal(exp(-k * t), 0.1)"
        models.second.responses.y = "normal(1 / (1 + k * t), 0.1)" """,
        3,
    ),
    "logistic": (
        """design.x = { min = -3, max = 3, points = 7 }
        models.m.parameters = { a = "normal(0, 1)", b = "lognormal(0, 0.5)" }
        models.m.responses.y = "bernoulli(expit(b * (x - a)))" """,
        6,
    ),
    "counts": (
        """goal = "both"
        design.x.values = [0.5, 1, 2, 3]
        shared.parameters = { a = "lognormal(0, 0.4)", b = "normal(0, 0.3)" }
        models.power.responses.y = "poisson(a * x^(1 + b))"
        models.saturating.responses.y = "poisson(3 * a * x / (x + exp(b)))" """,
        3,
    ),
}
# The file, the truth, and the mean and the target as functions of x and the parameters.
TARGETS = {
    "ED90": (
        """design.x = { min = 0, max = 100, step = 1 }
        stop.precision.ed90 = 7
        [models.emax]
        parameters = { e0 = "normal(0, 1)", top = "normal(4, 1)", ed50 = "lognormal(2, 0.4)" }
        define.ed90 = "9 * ed50"
        responses.y = "normal(e0 + top * x / (ed50 + x), 0.3)" """,
        {"e0": 0.2, "top": 4.0, "ed50": 8.0},
        (lambda x, p: (p[0] + p[1] * x / (p[2] + x)) / 0.3, lambda p: 9 * p[2] / 7),
    ),
    "half-life": (
        """design.x = { min = 0, max = 20, step = 0.25 }
        stop.precision.half_life = 0.12
        [models.decay]
        parameters = { a = "normal(10, 2)", k = "lognormal(-1.2, 0.4)", c = "normal(1, 1)" }
        define.half_life = "log(2) / k"
        responses.y = "normal(a * exp(-k * x) + c, 0.6)" """,
        {"a": 10.0, "k": 0.25, "c": 1.2},
        (lambda x, p: (p[0] * np.exp(-p[1] * x) + p[2]) / 0.6, lambda p: np.log(2) / p[1] / 0.12),
    ),
    "one coefficient": (
        """design.x = { min = -1, max = 1, points = 21 }
        stop.precision.c = 0.4
        [models.quadratic]
        parameters = { a = "normal(0, 5)", b = "normal(0, 5)", c = "normal(0, 5)" }
        responses.y = "normal(a + b * x + c * x^2, 1)" """,
        {"a": 1.0, "b": -2.0, "c": 0.5},
        (lambda x, p: np.polyval(p[::-1], x), lambda p: p[2] / 0.4),
    ),
}
SAFETY = """design.dose = { min = 0, max = 10 }
    search.constraints = ["probability(mu > 7) < 0.05"]
    shared.parameters.a = "lognormal(0.3, 0.5)"
    shared.responses.y = "normal(mu, 1)"
    models.linear.define.mu = "a * dose"
    models.convex.define.mu = "a * dose * (0.7 + 0.08 * dose)" """


def experiment_of(text):
    """Confirming designs serve another purpose, so they are turned off."""
    if "[stop]" in text:
        return Experiment(text.replace("[stop]", "[stop]\nconfirm = false"))
    return Experiment(f"stop.confirm = false\n{text}")


def loop(experiment, seed, truth=None):
    """Yield each state of a run, with its step and the instrument."""
    rng, model = np.random.default_rng(seed), experiment.models[seed % len(experiment.models)]
    instrument = Instrument(experiment, model, draw_parameters(model, rng, truth), rng)
    state = State.start(experiment, seed)
    while True:
        step = state.step()
        yield state, step, instrument
        state, _ = state.observe([Observation(step.design, instrument.measure(step.design))])


def nominees(state, rng):
    """Return the engine's best of many designs, and some at random."""
    space = state.experiment.space
    unit = rng.uniform(-0.05, 1.05, (400, len(space.coordinates))).clip(0, 1)
    if space.has_equality:
        unit = rng.dirichlet(np.full(unit.shape[1], 0.5), 400)
    designs = np.unique(space.from_unit(unit), axis=0)
    designs = list(map(space.decode, designs[space.allows(designs, {})]))
    best = np.argsort(-state.information(designs))[:6]
    return [designs[i] for i in {*best, *rng.choice(len(designs), 6)}]


def judged(state, step, rng):
    stated = state.experiment.readings.items()
    limits = {name: (r.below or -np.inf, r.above or np.inf) for name, r in stated}
    judge = Judge(state, 4096, limits)
    readings = judge.masses(step.design, judge.cells)
    if len(readings) > 1 and judge.joint(readings)[1] > MOST_RESOLVED:
        return np.nan, np.nan
    found = [judge.information([design]) for design in [step.design, *nominees(state, rng)]]
    if max(found) < 1e-12:  # No design tells the models apart yet.
        return np.nan, np.nan
    return 1 - found[0] / max(found), abs(step.information - found[0]) / max(found)


def search(options):
    paths = [*sorted((ROOT / "examples").glob("*.toml")), *sorted(FAULTS.glob("*.toml"))]
    print(f"{'file':24}{'steps':>6}{'mean loss':>11}{'worst':>8}{'report':>8}{'worst':>8}")
    for path in filter(options.wanted, paths):
        experiment, found = experiment_of(path.read_text()), []
        if experiment.space.series or experiment.space.events or experiment.has_targets:
            continue
        if any(model.parents or model.correlated for model in experiment.models):
            continue
        for seed in range(options.seeds or 3):
            steps = itertools.islice(loop(experiment, seed), 2 if options.quick else 24)
            for number, (state, step, _) in enumerate(steps):
                if step.reason:
                    break
                if number in JUDGED_STEPS:
                    found.append(judged(state, step, np.random.default_rng(number)))
        found = [pair for pair in found if not np.isnan(pair[0])]
        loss, error = np.transpose(found or [(np.nan, np.nan)])
        figures = "".join(f"{x:8.1%}" for x in (loss.mean(), loss.max(), error.mean(), error.max()))
        print(f"{path.stem:24}{len(found):6}   {figures}", flush=True)


def batches(options):
    for name in filter(options.wanted, list(BATCHES)[: 1 if options.quick else None]):
        text, size = BATCHES[name]
        state = State.start(experiment_of(text), 0)
        (variable,), judge = state.experiment.space.variables, Judge(state, 1024)
        masses = {x: judge.masses({variable.name: x}, 28)[0] for x in variable.levels}
        joint = {
            batch: judge.of_goal(*judge.joint([masses[x] for x in batch]))
            for batch in itertools.combinations_with_replacement(masses, size)
        }
        ours = tuple(sorted(design[variable.name] for design in state.reserve(size)[1].designs))
        best = max(joint, key=joint.get)
        print(f"{name:16}{joint[ours] / joint[best]:7.1%} of the best: {ours}, {np.array(best)}")


def limit(options):
    for name in ("stated", "learnt"):
        text = (FAULTS / "detection-limit.toml").read_text()
        stated, right, beyond = experiment_of(text), [], []
        unstated = experiment_of(text.replace("readings.level.below = 0.05", ""))
        for seed in range(options.seeds or 40):
            rng, model = np.random.default_rng(seed), stated.models[seed % 2]
            instrument = Instrument(stated, model, draw_parameters(model, rng, {"k": 0.3}), rng)
            state = State.start(stated if name == "stated" else unstated, seed)
            while not (step := state.step()).reason and len(state.record.observations) < 200:
                state, _ = state.observe(
                    [Observation(step.design, instrument.measure(step.design))]
                )
            right.append(step.reason == "decided" and state.belief.leader == seed % 2)
            beyond.append(
                sum(isinstance(o.responses["level"], str) for o in state.record.observations)
            )
        print(
            f"limit {name}: {np.mean(right):.0%} right; "
            f"beyond it {np.mean(beyond):.1f} on average, {max(beyond)} at most"
        )


def fewest_readings(experiment, truth, mean, target):
    """By Elfving's theorem, the c-optimal variance is (min sum |a_x|)^2 over sum a_x f(x) = c."""
    levels, p = experiment.space.variables[0].levels, np.array(list(truth.values()))
    slopes = optimize.approx_fprime(p, lambda q: mean(levels, q)).T
    both = np.hstack([slopes, -slopes])
    return (
        optimize.linprog(
            np.ones(both.shape[1]), A_eq=both, b_eq=optimize.approx_fprime(p, target)
        ).fun
        ** 2
    )


def targets(options):
    for name in filter(options.wanted, list(TARGETS)[: 1 if options.quick else None]):
        text, truth, functions = TARGETS[name]
        experiment = experiment_of(text)
        runs = (
            itertools.islice(loop(experiment, seed, truth), 300)
            for seed in range(options.seeds or 10)
        )
        used = [
            next((n for n, (state, *_) in enumerate(run) if state.belief.goal_is_met), np.inf)
            for run in runs
        ]
        best = fewest_readings(experiment, truth, *functions)
        print(
            f"{name:16}{np.mean(used):6.1f} readings, "
            f"{np.mean(used) / best:.2f}x the best fixed design's {best:.1f}"
        )


def safety(options):
    experiment, broken, doses = experiment_of(SAFETY), [], []
    for seed in range(options.seeds or 100):
        steps = list(itertools.islice(loop(experiment, seed), 10))
        model, truth = (
            steps[0][2].model,
            draw_parameters(steps[0][2].model, np.random.default_rng(seed)),
        )
        doses.append([step.design["dose"] for _, step, _ in steps])
        values = {"a": np.float64(truth["a"]), "dose": np.array(doses[-1])}
        broken.append(np.mean(model.predict(values).responses["y"].arguments[0] > 7))
    first, *_, last = np.mean(doses, axis=0)
    error = np.std(broken) / np.sqrt(len(broken))
    print(
        f"safety: broken by {np.mean(broken):.1%} +- {error:.1%}; "
        f"mean dose {first:.1f} at first, {last:.1f} at the tenth"
    )


PARTS = {part.__name__: part for part in (search, batches, limit, targets, safety)}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--only", default="")
    options = parser.parse_args(arguments)
    options.seeds = options.seeds or options.quick
    only = options.only or ("retention" if options.quick else "")
    options.wanted = lambda name: (
        (options.quick and isinstance(name, str))
        or any(part in str(name) for part in only.split(","))
    )
    threadpool_limits(1)
    for part in options.parts:
        started = time.process_time()
        quiet(PARTS[part])(options)
        print(f"({part}: {time.process_time() - started:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
