"""Closed loops on costly models: one in closed form and as a differential equation, and rate_laws.

Run: python -m benchmarks.ode_loop [--quick]
"""

import argparse
import time
from pathlib import Path

import numpy as np

from tiebreak_server import examples
from tiebreak_server.adaptive.engine import State
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive.simulated import Instrument

CASES = Path(__file__).parent.parent / "tests" / "cases" / "adaptive"
TRUTH = {"a": 0.17, "h": 0.6, "spread": 0.1}
RATES = {"k1": 0.1, "k2": 0.01, "k3": 0.1, "k4": 0.01}


def first_suggestion(text):
    start = time.process_time()
    State.start(Experiment(text), seed=0).step()
    return time.process_time() - start


def mean_step(text, seeds, steps, truth=TRUTH):
    experiment, seconds = Experiment(text), 0.0
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        instrument = Instrument(experiment, experiment.models[0], truth, rng)
        state = State.start(experiment, seed)
        design = state.step().design
        for _ in range(steps):
            observation = Observation(design, instrument.measure(design))
            start = time.process_time()
            state = state.observe([observation])[0]
            design = state.step().design
            seconds += time.process_time() - start
    return seconds / (seeds * steps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    size = (1, 5) if parser.parse_args().quick else (4, 40)
    closed, ode = ((CASES / f"{name}.toml").read_text() for name in ("predator", "predator_ode"))
    firsts = {
        "predator_ode, with loading": ode,
        "pharmacokinetics": examples.text("pharmacokinetics"),
    }
    for name, text in firsts.items():
        print(f"first suggestion, {name}: {first_suggestion(text):.2f} s")
    mean_step(closed, 1, 3)
    one, two = mean_step(closed, *size), mean_step(ode, *size)
    print(f"mean step: predator {1e3 * one:.1f} ms, as an ODE {1e3 * two:.1f} ms, {two / one:.2f}x")
    rate_laws = mean_step(examples.text("rate_laws"), *size, RATES)
    print(f"mean step: rate_laws {1e3 * rate_laws:.1f} ms")
