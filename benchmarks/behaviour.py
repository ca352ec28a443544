"""How sessions behave over many simulated experiments: holds, stops, searches, batches and costs.

Run: python -m benchmarks.behaviour [--quick] [PART ...]
"""

import argparse
import itertools
import time
from collections import Counter

import numpy as np
from scipy import optimize

from benchmarks.problems import FAMILIES, curves
from support import case_text, closed_loop, experiment_of, model_of
from tiebreak_server.adaptive.engine import State
from tiebreak_server.design.information import COARSE
from tiebreak_server.modeling.arrays import quiet
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive.simulated import Instrument, draw_parameters

# The designs themselves are compared here. benchmarks/verdicts.py measures the test of a winner.
KINETICS = Experiment("stop.confirm = false\n" + case_text("kinetics"))


def world(experiment, seed):
    """Return a new state, and an instrument that follows a draw from the priors."""
    rng = np.random.default_rng([seed, 1])
    model = experiment.models[seed % len(experiment.models)]
    instrument = Instrument(experiment, model, draw_parameters(model, rng), rng)
    return State.start(experiment, seed), instrument


def finish(state, instrument, steps, stop=True):
    for state, _ in closed_loop(state, instrument, steps, stop):  # noqa: B007, B020
        pass
    return state


def random_design(experiment, rng):
    space = experiment.space
    return space.decode(space.from_unit(rng.random((1, len(space.names))))[0])


def summary(values):
    return f"{np.mean(values):.3g} +- {np.std(values) / np.sqrt(len(values)):.2g}"


def outliers(size):
    unmoved = Counter()
    for seed in range(runs := size(200)):
        state, instrument = world(KINETICS, seed)
        state = finish(state, instrument, 10, stop=False)
        step = state.step()
        honest = instrument.measure(step.design)["remaining"]
        for name, wrong in {"45": 45, "10 sd up": honest + 0.5, "10 sd down": honest - 0.5}.items():
            after = state.observe([Observation(step.design, {"remaining": wrong})])[0].standing()
            moves = [abs(p - step.probabilities[m]) for m, p in after.probabilities.items()]
            unmoved[name] += max(moves) <= 0.01
    print(f"of {runs} wrong readings, these moved no probability by over 0.01: {dict(unmoved)}")


def honest(size):
    plan = {"retention": (10, 100), "kinetics": (30, 20), "ramsey": (5, 30), "misra": (5, 14)}
    plan |= {"rate_laws": (10, 10), "radiata": (5, 30), "predator": (5, 40)}
    readings = held = 0
    for name, (runs, steps) in itertools.islice(plan.items(), size(7)):
        for seed in range(size(runs)):
            state = finish(*world(Experiment(case_text(name)), seed), steps, stop=False)
            readings, held = readings + steps, held + len(state.standing().held)
    print(f"{held} of {readings} honest readings were held")


def stops(size):
    for name, runs, steps in [("retention", 400, 1000), ("kinetics", 600, 100)]:
        experiment = Experiment(case_text(name))
        ends = [finish(*world(experiment, seed), steps).verdict() for seed in range(size(runs))]
        print(f"{name}, truths from the priors: {dict(Counter(ends))}")
    twins = KINETICS.text.split("[models.third]")[0].replace(
        "1 / (1 + k * time)", "1 / exp(k)^time"
    )
    ends = [finish(*world(Experiment(twins), seed), 200) for seed in range(size(100))]
    print(f"two equivalent models: {dict(Counter(state.verdict() for state in ends))}")


def calibration(size):
    for family in itertools.islice(FAMILIES, size(len(FAMILIES))):
        experiment, right = Experiment("stop.probability = 0.95\n" + curves(family)), []
        for seed in range(size(45)):
            state, instrument = world(experiment, seed)
            if (state := finish(state, instrument, 100)).verdict() == "decided":
                right.append(state.standing().probabilities[instrument.model.name] > 0.5)
        print(f"{family}: {sum(right)} of {len(right)} verdicts at 0.95 were right", flush=True)


def many_variables(count):
    """A rate that saturates in each reactant, with or without competition between them."""
    names = [f"c{i}" for i in range(count)]
    drive = " + ".join(
        f"{0.5 + 0.3 * i} * {n} * exp(-{n} / {1 + i % 3})" for i, n in enumerate(names)
    )
    crowding = " + ".join(f"{a} * {b}" for a, b in itertools.pairwise(names))
    priors = {"v": "lognormal(0, 0.3)", "k": "lognormal(0, 0.5)"}
    return experiment_of(
        {
            "free": model_of(f"normal(v * ({drive}) / (k + {drive}), 0.1)", **priors),
            "crowded": model_of(
                f"normal(v * ({drive}) / (k + {drive} + ({crowding}) / 40), 0.1)", **priors
            ),
        },
        "\n".join(
            f'{n} = {{ min = 0.05, max = 8, scale = "{"log" if i % 2 else "linear"}" }}'
            for i, n in enumerate(names)
        ),
        f'search.constraints = ["{" + ".join(names)} <= {2 * count}"]',
    )


def long_search(state, seconds):
    """Return the best design that restarts of differential evolution find in this long."""
    space, objective = state.experiment.space, state._usual_adviser.objective
    deadline, rng, found = time.process_time() + seconds, np.random.default_rng(0), []

    @quiet
    def loss(unit):
        designs = space.from_unit(np.atleast_2d(unit.T))
        return np.where(space.allows(designs, {}), -objective.score(designs, COARSE), 1.0)

    while not found or time.process_time() < deadline:
        sample = np.clip(rng.uniform(-0.5, 1.2, (len(space.names), 1000)), 0, 1)
        best = optimize.differential_evolution(
            loss,
            [(0, 1)] * len(space.names),
            init=sample.T[loss(sample).argsort()[:40]],
            **{"maxiter": 100, "tol": 1e-3, "rng": rng, "polish": False},
            **{"vectorized": True, "updating": "deferred"},
        )
        found.append((best.fun, best.x.tolist()))
    return space.decode(space.from_unit(np.array([min(found)[1]]))[0])


def search(size):
    for count in (4, 8)[: size(2)]:
        shares, times = [], []
        for seed in range(size(6)):
            state, instrument = world(many_variables(count), seed)
            state = finish(state, instrument, seed, stop=False)
            started = time.process_time()
            ours = state.step().design
            times.append(time.process_time() - started)
            found = state.information([ours, long_search(state, size(100) * times[-1])])
            shares.append(found[0] / found[1])
        print(
            f"{count} variables: {np.mean(shares):.1%} on average, {min(shares):.1%} at worst, of "
            f"a search 100 times as long as our {1000 * np.mean(times):.0f} ms"
        )


def batches(size):
    def joint(state, rng):
        state, entry = state.reserve(8)
        return state, entry.designs

    strategies = {
        "joint": joint,
        "copies": lambda state, rng: (state, [state.step().design] * 8),
        "random": lambda state, rng: (state, [random_design(KINETICS, rng) for _ in range(8)]),
    }
    for name, choose in strategies.items():
        rounds = []
        for seed in range(size(200)):
            state, instrument = world(KINETICS, seed)
            rounds.append(0)
            while not state.verdict() and rounds[-1] < 15:
                state, designs = choose(state, instrument.rng)
                state, _ = state.observe([Observation(d, instrument.measure(d)) for d in designs])
                rounds[-1] += 1
        print(f"batches of 8, {name}: {summary(rounds)} rounds, at most 15", flush=True)
    state, started = State.start(KINETICS, 0), time.perf_counter()
    state.reserve(size(96))
    print(f"a batch of {size(96)}: {time.perf_counter() - started:.2f} s")


def costs(size):
    cost = "5 + time + 2 * abs(temperature - previous(temperature))"
    aware = Experiment(f'search.cost = "{cost}"\n{KINETICS.text}')
    for name, experiment in [("plain", KINETICS), ("cost-aware", aware)]:
        totals, decided = [], 0
        for seed in range(size(200)):
            state = finish(*world(experiment, seed), 200)
            designs = aware.space.encode([o.design for o in state.record.observations])
            moves = zip(designs, [None, *designs], strict=False)
            totals.append(sum(aware.space.cost(d[None], {}, before)[0] for d, before in moves))
            decided += state.verdict() == "decided"
        print(f"{name}: total cost {summary(totals)}; {decided} of {len(totals)} decided")


def estimate(size):
    experiment = Experiment(KINETICS.text.split("[models.second]")[0])
    sds = {"estimate": [], "random": []}
    for seed in range(size(100)):
        state, instrument = world(experiment, seed)
        designs = [random_design(experiment, instrument.rng) for _ in range(10)]
        ends = {
            "estimate": finish(state, instrument, 10, stop=False),
            "random": state.observe([Observation(d, instrument.measure(d)) for d in designs])[0],
        }
        for name, end in ends.items():
            sds[name].append([found.sd for found in end.posterior()["first"].values()])
    for name, found in sds.items():
        a, b = np.transpose(found)
        print(f"{name}, after 10 readings: sd of a {summary(a)}, of b {summary(b)}")


PARTS = {
    p.__name__: p for p in (outliers, honest, stops, calibration, search, batches, costs, estimate)
}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args(arguments)
    for name in options.parts or PARTS:
        PARTS[name](lambda full: 1 if options.quick else full)


if __name__ == "__main__":
    main()
