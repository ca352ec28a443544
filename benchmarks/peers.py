"""Closed loops through embedded(":memory:"), in turn with the peers that are at hand.

Run: python -m benchmarks.peers [--quick]

The `particles` baseline runs if uv is on the PATH, and bayesdesign if it is installed. Neither
tests its winner, so our loops are also timed with `stop.confirm = false`.
"""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import tiebreak_server
from servers import Server
from support import case_text
from tiebreak_server.adaptive.engine import warm_up

BASELINE = Path(__file__).with_name("particles_step.py")
RATE = -3.53235, 5000.0


def recall(rng, lag):
    return {"recalled": int(rng.random() < 0.9025 * (lag + 1) ** -0.4861)}


def react(rng, time, temperature):
    rate = np.exp(RATE[0] - RATE[1] * (1 / temperature - 1 / 525))
    return {"remaining": rng.normal(1 / (1 + rate * time), 0.05)}


# The truths and lengths of the baseline's loops.
LOOPS = {"retention": (recall, 100), "kinetics": (react, 20)}


def ours(lab, name, seeds, confirm=True):
    """Return mean milliseconds a step. With no pauses, deferred work is all counted."""
    (measure, steps), seconds = LOOPS[name], 0.0
    text, off = case_text(name), "[stop]\nconfirm = false\n"
    if not confirm:
        text = text.replace("[stop]\n", off) if "[stop]\n" in text else f"{text}\n{off}"
    for seed in seeds:
        session = lab.open(f"{name}-{seed}-{confirm}", text, seed=seed)
        rng = np.random.default_rng(seed)
        step, started = session.suggest(), time.perf_counter()
        for _ in range(steps):
            step = session.observe(step.design, measure(rng, **step.design))
        seconds += time.perf_counter() - started
    return 1e3 * seconds / steps / len(seeds)


def bayesdesign(steps):
    """Retention on a 45 x 45 grid of prior quantiles, with the model as a third parameter."""
    import jax.numpy as jnp
    from bed.design import ExperimentDesigner
    from bed.grid import Grid

    def likelihood(parameters, features, designs):
        a, b = jnp.sqrt(parameters.u), 1 - (1 - parameters.v) ** (1 / (4 + 76 * parameters.model))
        p = a * jnp.where(parameters.model, jnp.exp(-b * designs.lag), (designs.lag + 1) ** -b)
        return jnp.where(features.recalled, p, 1 - p)

    quantiles, lags = (np.arange(45) + 0.5) / 45, np.arange(101.0)
    parameters = Grid(model=[0, 1], u=quantiles, v=quantiles)
    designer = ExperimentDesigner(parameters, Grid(recalled=[0, 1]), Grid(lag=lags), likelihood)
    designer.calculateEIG(jnp.ones(parameters.shape) / np.prod(parameters.shape))
    rng, times = np.random.default_rng(0), []
    for _ in range(steps + 3):
        started = time.perf_counter()
        lag = lags[int(designer.calculateMarginalEIG("u", "v").argmax())]
        designer.update(lag=lag, **recall(rng, lag))
        times.append(time.perf_counter() - started)
    return 1e3 * np.mean(times[3:])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args(arguments)
    rounds, each = (1, 1) if options.quick else (10, 20)
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    threadpool_limits(1)
    warm_up()
    times = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder) / "lab.db") as server,
        server.connect() as remote,
        tiebreak_server.embedded(":memory:") as local,
    ):
        ours(remote, "kinetics", [10**6])
        for seeds in np.arange(rounds * each).reshape(rounds, each).tolist():
            found = {"embedded": {name: ours(local, name, seeds) for name in LOOPS}}
            found["gRPC and disk"] = {name: ours(remote, name, seeds) for name in LOOPS}
            found["no confirming"] = {name: ours(local, name, seeds, False) for name in LOOPS}
            if shutil.which("uv") and not options.quick:
                output = subprocess.check_output(
                    ["uv", "run", "--script", BASELINE], env=one_thread
                )
                found["particles"] = json.loads(output)
            for who, by_case in found.items():
                for name, milliseconds in by_case.items():
                    times.setdefault((name, who), []).append(milliseconds)
    if importlib.util.find_spec("bed") and not options.quick:
        times["retention", "bayesdesign"] = [bayesdesign(50)]
    for (name, who), found in sorted(times.items()):
        ratio = np.mean(found) / np.mean(times[name, "embedded"])
        spread = f"rounds from {min(found):.3f} to {max(found):.3f}"
        print(
            f"{name:10} {who:14} {np.mean(found):8.3f} ms a step {ratio:6.1f}x embedded; {spread}"
        )


if __name__ == "__main__":
    main()
