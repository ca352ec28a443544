"""ODE predictions for 2,048 particles against compiled peers, at equal measured error, on one core.

The peers are those installed of numbalsoda (LSODA, DOP853), libroadrunner (CVODE) and diffrax.
Each tries a range of tolerances, and is timed at the cheapest that matches our error. The error is
the root mean square, over particles, of the largest relative error in a sample of the state `u`.
Compilation is not timed.

Run: python -m benchmarks.ode_speed [--quick] [--cases NAME ...] [--peers NAME ...]
"""

import argparse
import importlib.util
import itertools
import json
import os
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

from tiebreak_server.modeling.experiment import Experiment

PARTICLES = 2048


class Case(NamedTuple):
    stiff: bool
    times: np.ndarray
    # Each state's initial value and rate, in terms of t and the parameters a and b.
    states: dict[str, tuple[float, str]]

    def initial(self):
        return np.array([float(start) for start, _ in self.states.values()])

    def function(self, exp):
        """Return the rates as a Python function of t, y and p."""
        names = "".join(f"    {name} = y[{i}]\n" for i, name in enumerate(self.states))
        rates = ", ".join(rate.replace("^", "**") for _, rate in self.states.values())
        scope = {"exp": exp}
        exec(f"def f(t, y, p):\n    a, b = p[0], p[1]\n{names}    return ({rates},)", scope)
        return scope["f"]


CASES = {
    "oral_dose": Case(
        False,
        np.linspace(2, 24, 12),
        {"u": (0, "a * gut - 5 * b * u / (20 + u)"), "gut": (100, "-a * gut")},
    ),
    "lotka_volterra": Case(
        False, np.linspace(2, 20, 10), {"u": (2, "a * u - u * v"), "v": (1, "u * v - b * v")}
    ),
    "robertson": Case(
        True,
        np.geomspace(0.1, 1e4, 6),
        {
            "u": (1, "-0.04 * a * u + 1e4 * v * w"),
            "v": (0, "0.04 * a * u - 1e4 * v * w - 3e7 * b * v^2"),
            "w": (0, "3e7 * b * v^2"),
        },
    ),
    # Schaefer's model of how plants respond to light, a standard test of stiff solvers.
    "hires": Case(
        True,
        np.linspace(30, 300, 10),
        {
            "u": (1, "-1.71 * a * u + 0.43 * y2 + 8.32 * y3 + 0.0007"),
            "y2": (0, "1.71 * a * u - 8.75 * y2"),
            "y3": (0, "-10.03 * y3 + 0.43 * y4 + 0.035 * y5"),
            "y4": (0, "8.32 * y2 + 1.71 * y3 - 1.12 * y4"),
            "y5": (0, "-1.745 * y5 + 0.43 * y6 + 0.43 * y7"),
            "y6": (0, "-280 * b * y6 * y8 + 0.69 * y4 + 1.71 * y5 - 0.43 * y6 + 0.69 * y7"),
            "y7": (0, "280 * b * y6 * y8 - 1.81 * y7"),
            "y8": (0.0057, "-280 * b * y6 * y8 + 1.81 * y7"),
        },
    ),
}


def tiebreak(case):
    initial, rates = ({k: pair[i] for k, pair in case.states.items()} for i in (0, 1))
    model = {
        "parameters": dict.fromkeys("ab", "lognormal(0, 0.5)"),
        "ode": {"time": "t", "initial": initial, "rates": rates},
        "responses": {"r": "normal(u, 1)"},
    }
    file = {"design": {"t": {"min": 0, "max": 1}}, "models": {"m": model}}
    model = Experiment(json.dumps(file)).models[0]

    def solve(parameters, rough=False):
        values = dict(zip("ab", parameters.T.copy(), strict=True)) | {"t": case.times[:, None]}
        return model.predict(values, rough).responses["r"].arguments[0].T

    return solve


def numbalsoda(case):
    import numba
    import numbalsoda as peer

    rates, size = numba.njit(case.function(np.exp), inline="always"), len(case.states)

    @numba.cfunc(peer.lsoda_sig)
    def function(t, y, out, p):
        found = rates(t, y, p)
        for i in range(size):
            out[i] = found[i]

    def looped(method):
        @numba.njit
        def loop(address, parameters, initial, times, rtol, atol):
            out = np.empty((len(parameters), len(times) - 1))
            for i in range(len(parameters)):
                out[i] = method(address, initial.copy(), times, parameters[i], rtol, atol)[0][1:, 0]
            return out

        start = case.initial(), np.append(0, case.times)
        return lambda parameters, *tolerances: loop(
            function.address, parameters, *start, *tolerances
        )

    yield "LSODA", looped(peer.lsoda)
    if not case.stiff:
        yield "DOP853", looped(peer.dop853)


def roadrunner(case):
    import libsbml
    import roadrunner as peer

    document = libsbml.SBMLDocument(3, 2)
    model = document.createModel()
    for name, (value, rate) in ({"a": (1, None), "b": (1, None)} | case.states).items():
        parameter = model.createParameter()
        parameter.setId(name), parameter.setValue(value), parameter.setConstant(rate is None)
        if rate:
            rule = model.createRateRule()
            rule.setVariable(name), rule.setMath(libsbml.parseL3Formula(rate))
    runner = peer.RoadRunner(libsbml.writeSBMLToString(document))
    runner.timeCourseSelections, runner.integrator.stiff = ["u"], case.stiff
    times = [0.0, *case.times]

    def solve(parameters, rtol, atol):
        runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = rtol, atol
        out = np.full((len(parameters), len(case.times)), np.nan)
        for row, (a, b) in zip(out, parameters.tolist(), strict=True):
            runner.reset()
            runner.model["a"], runner.model["b"] = a, b
            # At a loose tolerance it may fail to converge.
            with suppress(RuntimeError):
                row[:] = runner.simulate(times=times)[1:, 0]
        return out

    yield "CVODE", solve


def diffrax(case):
    import diffrax as peer
    import jax

    jax.config.update("jax_enable_x64", True)
    rates = case.function(jax.numpy.exp)
    term = peer.ODETerm(lambda t, y, p: jax.numpy.stack(rates(t, y, p)))

    def batched(method):
        def one(p, rtol, atol):
            options = {
                "saveat": peer.SaveAt(ts=case.times),
                "stepsize_controller": peer.PIDController(rtol, atol),
                "throw": False,
            }
            span = 0.0, case.times[-1], None
            return peer.diffeqsolve(term, method, *span, case.initial(), p, **options).ys[:, 0]

        compiled = jax.jit(jax.vmap(one, (0, None, None)))
        return lambda *arguments: np.asarray(compiled(*arguments))

    for name in ["Kvaerno5"] if case.stiff else ["Tsit5", "Dopri8"]:
        yield name, batched(getattr(peer, name)())


PEERS = {peer.__name__: peer for peer in (numbalsoda, roadrunner, diffrax)}


def seconds(function, *arguments):
    """Return the least CPU time of a few calls, after one that may compile."""
    function(*arguments)
    found = []
    while len(found) < 7 and sum(found) < 1:
        start = time.process_time()
        function(*arguments)
        found.append(time.process_time() - start)
    return min(found)


def at_error(solve, parameters, checked, error, target):
    """Return the peer's least time at the target error, interpolated between two tolerances."""
    best = np.inf
    for floor in (1, 1e-4):
        tolerances = [(rtol, floor * rtol) for rtol in 10 ** np.arange(-3.5, -12, -0.5)]
        errors = (error(solve(parameters[:checked], *pair)) for pair in tolerances)
        for (loose, worse), (tight, better) in itertools.pairwise(
            zip(tolerances, errors, strict=True)
        ):
            if better <= target:
                share = np.clip(
                    np.nan_to_num(np.log(worse / target) / np.log(worse / better), nan=1), 0, 1
                )
                times = [seconds(solve, parameters, *pair) for pair in (loose, tight)]
                best = min(best, times[0] ** (1 - share) * times[1] ** share)
                break
    return best


def compare(name, peers, checked):
    case = CASES[name]
    parameters = np.exp(np.random.default_rng(0).normal(0, 0.5, (PARTICLES, 2)))
    problem = case.function(np.exp), (0, case.times[-1]), case.initial(), "LSODA", case.times
    exact = [
        solve_ivp(*problem, args=(p,), rtol=1e-12, atol=1e-20).y[0] for p in parameters[:checked]
    ]

    def error(found):
        return np.sqrt(np.mean(abs(found[:checked] / exact - 1).max(axis=1) ** 2))

    solve = tiebreak(case)
    ours, target = seconds(solve, parameters), error(solve(parameters))
    rough = f"{1e3 * seconds(solve, parameters, True):.2f} ms, "
    rough += f"error {error(solve(parameters, True)):.0e}"
    print(f"{name}: {1e3 * ours:.2f} ms, error {target:.1e} (to rank designs: {rough})", flush=True)
    ratios = []
    for peer in peers:
        for method, other in PEERS[peer](case):
            theirs = at_error(other, parameters, checked, error, target)
            ratios.append(theirs / ours)
            print(
                f"  {peer + ' ' + method:20}{1e3 * theirs:10.1f} ms {ratios[-1]:8.1f}x", flush=True
            )
    if ratios:
        print(f"  against the fastest peer: {min(ratios):.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="no peers, and few particles checked")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    installed = [peer for peer in arguments.peers if importlib.util.find_spec(peer)]
    for name in arguments.cases:
        compare(name, [] if arguments.quick else installed, 8 if arguments.quick else 128)
