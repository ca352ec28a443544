"""Whole runs: sweeps against closed forms, and a reactor against a long Laplace optimisation.

Run: python -m benchmarks.runs [--quick] [sweeps] [responses] [reactor] [gallery]
"""

import argparse
import itertools
import time

import numpy as np
from scipy import optimize, special
from scipy.stats import qmc
from threadpoolctl import threadpool_limits

from benchmarks.suggestions import experiment_of, loop
from support import ROOT, fitted
from tiebreak_server.adaptive.engine import State, warm_up
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive.simulated import Instrument, draw_parameters

LINE = """design.x = {{ min = -1, max = 1, points = {}, sweep = true }}
    models.line.parameters = {{ a = "normal(0, 1)", b = "normal(0, 1)" }}
    models.line.responses.y = "normal(a + b * x, 2)" """
PEAKS = """design.x = { min = -1, max = 1, points = 100, sweep = true }
    shared.parameters = { a = "normal(1, 0.2)", c = "normal(0, 0.1)", w = "lognormal(-1.5, 0.3)" }
    shared.define.u = "((x - c) / w)^2"
    models.gauss.responses.y = "normal(a * 2^-u, 0.15)"
    models.lorentz.responses.y = "normal(a / (1 + u), 0.15)"
    models.voigt.responses.y = "normal(a * (2^-u + 1 / (1 + u)) / 2, 0.15)" """
# A to B to C, with Arrhenius rates about 500 K. The priors are on the logarithms.
MEANS, SDS, NOISE = (
    np.log([13.0, 9.9, 7.8, 15.0]) - [1, 1.5, 0, 0],
    np.array([0.3, 0.3, 0.2, 0.2]),
    0.05,
)
REACTOR = f"""
    [design]
    start = {{ min = 1, max = 5 }}
    heat = {{ min = 300, max = 700, pieces = 8 }}
    time = {{ min = 0, max = 1, samples = 8, gap = 0.02 }}
    [shared]
    parameters.a1 = "lognormal({MEANS[0]}, {SDS[0]})"
    parameters.a2 = "lognormal({MEANS[1]}, {SDS[1]})"
    parameters.e1 = "lognormal({MEANS[2]}, {SDS[2]})"
    parameters.e2 = "lognormal({MEANS[3]}, {SDS[3]})"
    define.k1 = "a1 * exp(-e1 * 120.3 * (1 / heat - 1 / 500))"
    define.k2 = "a2 * exp(-e2 * 120.3 * (1 / heat - 1 / 500))"
    responses.ca = "normal(a, {NOISE})"
    responses.cb = "normal(b, {NOISE})"
    responses.cc = "normal(c, {NOISE})"
"""
KINETICS = """
    [models.{}]
    ode.time = "time"
    ode.initial = {{ a = "start", b = 0, c = 0 }}
    ode.rates = {{ a = "-k1 * a", b = "k1 * a - {rate}", c = "{rate}" }}
"""
RIVALS = {"first": "k2 * b", "full": "k2 * b / (1 + b / 50)", "back": "(k2 * b - c / 100)"}


def timed_steps(text, count, seed=0):
    """Return the steps of a run, and the CPU seconds of each suggestion."""
    experiment, rng = experiment_of(text), np.random.default_rng(seed)
    model = experiment.models[0]
    instrument = Instrument(experiment, model, draw_parameters(model, rng), rng)
    state, steps, seconds = State.start(experiment, seed), [], []
    for _ in range(count):
        if steps:
            design = steps[-1].design
            state, _ = state.observe([Observation(design, instrument.measure(design))])
        started = time.process_time()
        steps.append(state.step())
        seconds.append(time.process_time() - started)
    return steps, seconds


def sweeps(quick):
    for points in (20,) if quick else (20, 200, 2000):
        timed_steps(LINE.format(points), 1)
        (step,), (seconds,) = timed_steps(LINE.format(points), 1)
        x = np.linspace(-1, 1, points)
        exact = (np.log1p(points / 4) + np.log1p(x @ x / 4)) / 2
        print(f"{points:5} points: {step.information / exact - 1:+.1%}, {1e3 * seconds:.0f} ms")
    seconds = timed_steps(PEAKS, 1 if quick else 5)[1]
    print("100 points, three rivals, ms a suggestion:", np.round(1e3 * np.array(seconds)))


def responses(quick):
    """Two rivals with 24 responses each, in two continuous variables."""
    for goal in ("estimate", "discriminate"):
        text = f'goal = "{goal}"\n'
        text += "design = { x = { min = 0.1, max = 5 }, z = { min = 0, max = 1 } }\n"
        for name, decay in {"first": "exp(-{})", "second": "1 / (1 + {})"}.items():
            text += f"[models.{name}]\n"
            text += 'parameters = { a = "normal(1, 0.2)", k = "lognormal(0, 0.5)" }\n'
            for i in range(24):
                mean = decay.format(f"k * x * (1 + z) * {(i + 1) / 24}")
                text += f'responses.y{i} = "normal(a * {mean}, 0.2)"\n'
        seconds = timed_steps(text, 1 if quick else 4)[1]
        print(f"24 responses, {goal}, ms a suggestion:", np.round(1e3 * np.array(seconds)))


def concentrations(scores, start, heat, times):
    """Solve the first-order reactor exactly, piece by piece: (readings, *scores' shape)."""
    a1, a2, e1, e2 = np.moveaxis(np.exp(MEANS + SDS * scores), -1, 0)
    a, b = np.full((len(times), *a1.shape), start), 0.0
    for i, kelvin in enumerate(heat):
        k1, k2 = (f * np.exp(-e * 120.3 * (1 / kelvin - 1 / 500)) for f, e in ((a1, e1), (a2, e2)))
        t = np.clip(times - i / 8, 0, 1 / 8)[:, None, None]
        a, b = (
            a * np.exp(-k1 * t),
            np.exp(-k2 * t) * (b + a * k1 * t * special.exprel((k2 - k1) * t)),
        )
    return np.vstack([a, b, start - a - b])


def laplace(start, heat, times, draws):
    scores = special.ndtri(qmc.Sobol(4, rng=0).random(draws))[:, None] + 1e-5 * np.eye(5, 4, -1)
    found = concentrations(scores, start, heat, np.asarray(times))
    slopes = ((found[..., 1:] - found[..., :1]) / 1e-5 / NOISE).swapaxes(0, 1)
    return np.linalg.slogdet(np.eye(4) + slopes.swapaxes(1, 2) @ slopes)[1].mean() / 2


def long_optimisation(starts):
    def information(unit, draws=32):
        times = 0.86 * np.sort(unit[9:]) + 0.02 * np.arange(8)
        return laplace(1 + 4 * unit[0], 300 + 400 * unit[1:9], times, draws)

    ends = [
        optimize.minimize(
            lambda unit: -information(unit), first, bounds=[(0, 1)] * 17, options={"maxiter": 60}
        ).x
        for first in np.random.default_rng(0).random((starts, 17))
    ]
    return max(information(unit, 1024) for unit in ends)


def reactor(quick):
    files = [KINETICS.format(name, rate=rate) for name, rate in RIVALS.items()]
    steps, seconds = timed_steps(REACTOR + files[0], 1 if quick else 3)
    ours = laplace(*steps[0].design.values(), 1024)
    best = long_optimisation(1 if quick else 10)
    print(
        f"reactor: {ours:.2f} nats (reported {steps[0].information:.2f}), "
        f"{ours / best:.1%} of {best:.2f}"
    )
    print("one model, s a suggestion:", np.round(seconds, 2))
    if not quick:
        print("three models:", np.round(timed_steps(REACTOR + "".join(files), 3)[1], 2))


def nested(state, design, outcomes=1024):
    """Return I(M; Y) for normal noise of a known sd, by plain nested Monte Carlo."""
    space, belief, rng = state.experiment.space, state.belief, np.random.default_rng(0)
    columns, tables = space.columns(space.encode([design])), []
    for posterior in belief.posteriors:
        prediction = posterior.model.predict({**posterior.cloud.points.values, **columns})
        tables.append(np.vstack([np.divide(*d.arguments) for d in prediction.responses.values()]))
    weights, total = [posterior.cloud.weights for posterior in belief.posteriors], 0.0
    for truth, log_p in enumerate(belief.log_prob):
        own = np.searchsorted(weights[truth].cumsum(), rng.random(outcomes)).clip(
            max=len(weights[truth]) - 1
        )
        y, logs = tables[truth][:, own].T + rng.standard_normal((outcomes, len(tables[0]))), []
        for m, (means, w) in enumerate(zip(tables, weights, strict=True)):
            terms = y @ means + (np.log(w) - (means**2).sum(axis=0) / 2)
            terms[np.arange(outcomes), own * (m == truth)] -= 1e9 * (m == truth)
            top = terms.max(axis=1)
            ratios = np.exp((terms - top[:, None]).clip(-60).astype(np.float32))
            logs.append(top + np.log(ratios.sum(axis=1)) + belief.log_prob[m])
        total += np.exp(log_p) * special.entr(special.softmax(logs, axis=0)).sum(axis=0).mean()
    return special.entr(np.exp(belief.log_prob)).sum() - total


def gallery(quick):
    """Judge suggestions with 16,384 particles, beside the engine's best of other designs."""
    for name in () if quick else ("line_shape", "batch_reactor"):
        text = (ROOT / "examples" / f"{name}.toml").read_text()
        space, rng = experiment_of(text).space, np.random.default_rng(0)
        for state, step, _ in itertools.islice(loop(experiment_of(text), 1), 2):
            unit = rng.uniform(-0.3, 1.3, (40, len(space.coordinates))).clip(0, 1)
            others = list(map(space.decode, np.unique(space.from_unit(unit), axis=0)))
            others = [others[i] for i in np.argsort(-state.information(others))[:2]]
            judge = fitted(experiment_of(f"particles = 16384\n{text}"), state.record.observations)
            found = [nested(judge, design) for design in (step.design, *others)]
            print(
                f"{name}: reported {step.information:.3f}; suggestion, others:", np.round(found, 3)
            )


PARTS = {part.__name__: part for part in (sweeps, responses, reactor, gallery)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    threadpool_limits(1)
    warm_up()
    for part in options.parts:
        PARTS[part](options.quick)
