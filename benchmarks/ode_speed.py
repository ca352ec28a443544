"""ODE predictions against a loop over SciPy's solve_ivp at the same tolerance, on one core.

Run: python benchmarks/ode_speed.py [--quick]
"""

import argparse
import time

import numpy as np
from scipy.integrate import solve_ivp

from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.ode.solver import TOLERANCE

# Each has its initial states, rates, the same rates for SciPy, sampling times and SciPy's method.
CASES = {
    "predator, type III": (
        {"u": 100},
        {"u": "-0.25 * a * u^2 / (1 + 0.06 * a * b * u^2)"},
        lambda t, y, a, b: -0.25 * a * y**2 / (1 + 0.06 * a * b * y**2),
        [24.0],
        "RK45",
    ),
    "oral dose, saturable clearance": (
        {"u": 0, "gut": 100},
        {"u": "a * gut - 5 * b * u / (20 + u)", "gut": "-a * gut"},
        lambda t, y, a, b: [a * y[1] - 5 * b * y[0] / (20 + y[0]), -a * y[1]],
        np.linspace(2, 24, 12),
        "RK45",
    ),
    "Lotka-Volterra": (
        {"u": 2, "v": 1},
        {"u": "a * u - u * v", "v": "u * v - b * v"},
        lambda t, y, a, b: [a * y[0] - y[0] * y[1], y[0] * y[1] - b * y[1]],
        np.linspace(2, 20, 10),
        "RK45",
    ),
    "Robertson (stiff)": (
        {"u": 1, "v": 0, "w": 0},
        {
            "u": "-0.04 * a * u + 1e4 * v * w",
            "v": "0.04 * a * u - 1e4 * v * w - 3e7 * b * v^2",
            "w": "3e7 * b * v^2",
        },
        lambda t, y, a, b: [
            -0.04 * a * y[0] + 1e4 * y[1] * y[2],
            0.04 * a * y[0] - 1e4 * y[1] * y[2] - 3e7 * b * y[1] ** 2,
            3e7 * b * y[1] ** 2,
        ],
        np.geomspace(0.1, 1e4, 6),
        "LSODA",
    ),
}


def model(initial, rates):
    text = """
        design.t = { min = 0, max = 1 }
        [models.m]
        parameters = { a = "lognormal(0, 0.5)", b = "lognormal(0, 0.5)" }
        responses.reading = "normal(u, 1)"
        ode.time = "t"
    """
    for state, rate in rates.items():
        text += f'ode.initial.{state} = {initial[state]}\node.rates.{state} = "{rate}"\n'
    return Experiment(text).models[0]


def timed(function, repeats):
    """Return the function's result and its least CPU time."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def compare(name, looped):
    initial, rates, function, times, method = CASES[name]
    ours, particles = model(initial, rates), 2048
    values = ours.prior.from_normal(np.random.default_rng(0).normal(size=(2, particles)))
    values["t"] = np.reshape(times, (-1, 1))

    def predict(rough):
        return ours.predict(values, rough).responses["reading"].arguments[0][:, :looped]

    def loop(tolerance, method):
        options = {"method": method, "t_eval": times, "rtol": tolerance, "atol": 1e-6 * tolerance}
        return np.transpose(
            [
                solve_ivp(function, (0, times[-1]), [*initial.values()], args=pair, **options).y[0]
                for pair in zip(values["a"][:looped], values["b"], strict=False)
            ]
        )

    exact = loop(1e-11, "LSODA")
    costs = []
    for run, solves, repeats in (
        (lambda: loop(TOLERANCE, method), looped, 2),
        (lambda: predict(False), particles, 5),
        (lambda: predict(True), particles, 5),
    ):
        result, seconds = timed(run, repeats)
        costs.append((1e6 * seconds / solves, abs(result / exact - 1).max()))
    print(f"{name}: {costs[0][0] / costs[1][0]:.0f}x")
    for label, (cost, error) in zip((method, "default", "rough"), costs, strict=True):
        print(f"  {label:8}{cost:10.2f} us a solve, worst relative error {error:.0e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    looped = 8 if parser.parse_args().quick else 200
    for name in CASES:
        compare(name, looped)
