"""The evidence of hard posteriors against references, and against nested samplers.

Run: python -m benchmarks.hard [--seeds 5] [--only NAME ...] [--quick] [PART ...]

table   the problems of shared/data/hard, each as one table
rows    five of the hardest, a reading at a time
own     the ten problems of posteriors.py, as tables
boehm   a stiff ODE with no reference: the best fit, and the seeds' agreement
peers   dynesty and nautilus-sampler, where installed, each stopped at ten times our CPU time
"""

import argparse
import csv
import importlib.util
import json
import signal
import time
import warnings
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import NamedTuple

import numpy as np
import pytest
from scipy import optimize, special
from threadpoolctl import threadpool_limits

from benchmarks.posteriors import PROBLEMS
from support import experiment_of, fitted, real_data
from tiebreak_server.adaptive.engine import warm_up
from tiebreak_server.inference import least_squares
from tiebreak_server.inference.density import Density
from tiebreak_server.inference.target import Budget
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive.data import Data

HARDEST = ["nist_Bennett5", "nist_Gauss1", "nist_Lanczos3", "nist_MGH10_normal", "rv2_set1"]
AGAINST_PEERS = [*HARDEST, "nist_MGH17", "nist_Thurber", "funnel10", "rosenbrock10", "spike10"]


class Case(NamedTuple):
    name: str
    experiment: Experiment
    observations: list
    reference: float


class Result(NamedTuple):
    off: float
    error: float
    unreliable: bool
    seconds: float

    @property
    def is_wrong(self):
        return abs(self.off) > max(0.15, 3 * self.error) and not self.unreliable


def published(name):
    folder = real_data("hard") / name
    experiment = Experiment((folder / "spec.toml").read_text())
    parts = experiment.space.names, experiment.responses, experiment.given
    observations = [
        Observation(*({key: float(row[key]) for key in part} for part in parts))
        for row in csv.DictReader((folder / "data.csv").read_text().splitlines())
    ]
    expected = folder / "expected.json"
    reference = json.loads(expected.read_text())["log_evidence"]["m"] if expected.exists() else 0.0
    return Case(name, experiment, observations, reference)


def own(name):
    model, x, y, exact = PROBLEMS[name](np.random.default_rng(1))
    experiment = experiment_of({"m": model}, f"x = {{ min = {x.min()}, max = {x.max()} }}")
    observations = [Observation({"x": a}, {"y": b}) for a, b in zip(x, y, strict=True)]
    reference = exact(1)
    print(f"{name:18} exact {reference:.3f}, and {exact(0.5):.3f} on a grid half as fine")
    return Case(name, experiment, observations, reference)


def fit(case, seed, table=True):
    """Return the result, timed with the screening of rows and the fit check, and the posterior."""
    started = time.process_time()
    state = fitted(case.experiment, case.observations, seed, table)
    seconds = time.process_time() - started
    (posterior,) = state.belief.posteriors
    # A reading that was held for a repeat counts here, as it does in the reference.
    if held := [case.observations[number - 1] for number in state.step().held]:
        late = Data.of(case.experiment, held)
        posterior = posterior.update(late, posterior.data + late)
    off = posterior.cloud.log_evidence - case.reference
    return Result(off, posterior.error, bool(posterior.unreliable), seconds), posterior


def accuracy(cases, seeds, table=True):
    results = []
    for case in cases:
        found = [fit(case, seed, table)[0] for seed in range(seeds)]
        off, error, unreliable, seconds = np.array(found).T
        print(
            f"{case.name:18} worst {off[abs(off).argmax()]:+7.3f}  stated {np.median(error):.3f}  "
            f"unreliable {unreliable.sum():.0f}  {seconds.mean():5.1f} s, most {seconds.max():.1f}",
            flush=True,
        )
        results += found
    print(
        f"{sum(abs(r.off) < 0.1 for r in results)} of {len(results)} within 0.1; "
        f"{sum(r.is_wrong for r in results)} wrong without saying so; "
        f"{sum(r.unreliable for r in results)} unreliable"
    )


def boehm(seeds):
    case = published("boehm")
    for seed in range(seeds):
        result, posterior = fit(case, seed)
        density = Density(posterior.model, posterior.data, Budget(np.inf))
        best = posterior.cloud.points.scores.T[np.argsort(posterior.cloud.log_likelihood)[-8:]]
        modes = least_squares.climb(density, best, until=1.0)
        at_modes = density.log_likelihood(modes)
        # The prior pulls the mode away from the best fit, which a climb without it then finds.
        optimum = -optimize.minimize(
            lambda z, own=density: -own.log_likelihood(z[None])[0],
            modes[at_modes.argmax()],
            method="Powell",
        ).fun
        print(
            f"log evidence {result.off:.3f} +- {result.error:.3f}, log likelihood "
            f"{posterior.cloud.log_likelihood.max():.2f} at the best particle, "
            f"{at_modes.max():.2f} at the mode and {optimum:.2f} at the best fit beside it "
            f"(published -138.22), {result.seconds:.1f} s",
            posterior.unreliable or "",
        )


def dynesty(log_likelihood, d):
    """It asks for one point at a time, so it gains nothing from a vectorised likelihood."""
    from dynesty import NestedSampler

    sampler = NestedSampler(
        lambda u: log_likelihood(u[None])[0], lambda u: u, d, rstate=np.random.default_rng(0)
    )
    sampler.run_nested(print_progress=False)
    return sampler.results.logz[-1]


def nautilus(log_likelihood, d):
    from nautilus import Sampler

    sampler = Sampler(lambda u: u, log_likelihood, n_dim=d, vectorized=True, seed=0)
    sampler.run()
    return sampler.log_z


class OutOfTime(BaseException):
    pass


def run_peer(peer, case, seconds):
    """Return how the peer does with our own likelihood, if it ends within `seconds` of CPU."""
    data = Data.of(case.experiment, case.observations)
    density = Density(case.experiment.models[0], data, Budget(np.inf))

    def log_likelihood(unit):
        return np.maximum(density.log_likelihood(special.ndtri(unit)), -1e300)

    def stop(*_):
        raise OutOfTime

    importlib.import_module(peer.__name__)
    signal.signal(signal.SIGPROF, stop)
    started = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        # dynesty prints a traceback when it is stopped.
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(None),
            redirect_stderr(StringIO()),
        ):
            off = peer(log_likelihood, density.d) - case.reference
        return f"off by {off:+.3f} after {time.process_time() - started:.1f} s"
    except OutOfTime:
        return "still running"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def peers(cases):
    installed = [peer for peer in (dynesty, nautilus) if importlib.util.find_spec(peer.__name__)]
    for case in cases if installed else ():
        ours, _ = fit(case, 0)
        others = [f"{p.__name__} {run_peer(p, case, 10 * ours.seconds)}" for p in installed]
        print(
            f"{case.name:18} off by {ours.off:+.3f} after {ours.seconds:.1f} s; "
            f"at ten times that, {', '.join(others)}",
            flush=True,
        )
    if not installed:
        print("Neither dynesty nor nautilus-sampler is installed.")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["table", "rows", "own", "boehm", "peers"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args(arguments)
    if options.quick:
        options = parser.parse_args(["own", "--only=product", "--seeds=1"])

    def cases(make, names):
        return (make(name) for name in options.only or names)

    def with_references():
        return sorted(path.parent.name for path in real_data("hard").glob("*/expected.json"))

    parts = {
        "table": lambda: accuracy(cases(published, with_references()), options.seeds),
        "rows": lambda: accuracy(cases(published, HARDEST), options.seeds, table=False),
        "own": lambda: accuracy(cases(own, PROBLEMS), options.seeds),
        "boehm": lambda: boehm(min(options.seeds, 2)),
        "peers": lambda: peers(cases(published, AGAINST_PEERS)),
    }
    threadpool_limits(1)
    np.seterr(all="ignore")
    warm_up()
    for part in options.parts:
        print(f"-- {part}")
        try:
            parts[part]()
        except pytest.skip.Exception as absent:
            print(f"skipped: {absent}")


if __name__ == "__main__":
    main()
