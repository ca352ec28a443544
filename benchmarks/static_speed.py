"""Solve times of the shared static cases on one core, beside rodd and the paper's algorithm.

Each time is the median, over fresh processes, of the CPU time of the first solve. rodd is run only
if R already has it; the paper's algorithm is stopped after a few seconds.

Run: python -m benchmarks.static_speed [--quick]
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
import tomllib
from pathlib import Path

TESTS = Path(__file__).parent.parent / "tests"
CASES = TESTS / "cases" / "static"
ONE_CORE = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
# rodd needs starting values for a model that has no atoms. These are its manual's.
RODD_STARTS = {"dose_246": {}, "growth_25": {"a": [2], "b": [1], "c": [1]}}


def first_solve(name, seed):
    from tiebreak_server.modeling.experiment import Experiment
    from tiebreak_server.static import solve

    experiment = Experiment((CASES / f"{name}.toml").read_text())
    start = time.process_time()
    result = solve(experiment, seed=seed)
    print(time.process_time() - start)
    assert result.efficiency_bound >= 0.999


def our_time(name, seed):
    command = [sys.executable, __file__, "--first-solve", name, str(seed)]
    return float(subprocess.check_output(command, env=ONE_CORE, text=True))


def rodd_script(name):
    """State a case for tpopt, in which each atom is a model of its own."""
    file = tomllib.loads((CASES / f"{name}.toml").read_text())
    lines, etas, thetas, members = ["library(rodd)"], [], [], {}
    for label, model in file["models"].items():
        atoms = model.get("atoms", RODD_STARTS[name])
        mean = re.fullmatch(r"normal\((.*), 1\)", model["responses"]["y"])[1]
        for i, parameter in enumerate(atoms, 1):
            mean = re.sub(rf"\b{parameter}\b", f"theta[{i}]", mean)
        lines.append(f"eta_{label} <- function(x, theta) {mean}")
        rows = list(zip(*atoms.values(), strict=True))
        members[label] = list(enumerate(model.get("atom_weights", [1]), len(etas) + 1))
        etas += [f"eta_{label}"] * len(rows)
        thetas += [f"c{row}" for row in rows]
    lines.append(f"p <- matrix(0, {len(etas)}, {len(etas)})")
    for pair in file["static"]["comparisons"]:
        rival = members[pair["rival"]][0][0]
        lines += [f"p[{i}, {rival}] <- {pair['weight'] * w}" for i, w in members[pair["truth"]]]
    span = file["design"]["x"]
    lines += ["eta <- list(", ",\n".join(etas), ")", "theta <- list(", ",\n".join(thetas), ")"]
    lines.append(f"x <- seq({span['min']}, {span['max']}, length.out = 11)")
    lines.append("used <- system.time(tpopt(x = x, eta = eta, theta.fix = theta, p = p))")
    return "\n".join([*lines, "cat(used[1] + used[2])"])


def has_rodd():
    command = ["Rscript", "-e", "library(rodd)"]
    return shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode


def rodd_time(name):
    script = rodd_script(name)
    return float(subprocess.check_output(["Rscript", "-"], input=script, env=ONE_CORE, text=True))


def paper_time(name, seconds):
    """Return the CPU time that the vertex-direction algorithm took, and the bound it reached."""
    sys.path.insert(0, str(TESTS))
    from static.vertex_direction import vertex_direction

    start = time.process_time()
    _, _, _, bound = vertex_direction((CASES / f"{name}.toml").read_text(), seconds=seconds)
    return time.process_time() - start, bound


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--first-solve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.first_solve:
        return first_solve(options.first_solve[0], int(options.first_solve[1]))
    names = ["growth_25"] if options.quick else sorted(p.stem for p in CASES.glob("*.toml"))
    ours, installed = {}, has_rodd()
    for name in names:
        times, theirs = [], []
        for seed in range(1 if options.quick else 5 if name in RODD_STARTS else 2):
            times.append(our_time(name, seed))
            theirs += [rodd_time(name)] if installed and name in RODD_STARTS else []
        ours[name] = statistics.median(times)
        line = f"{name:32}{ours[name] * 1e3:6.0f} ms, slowest {max(times) * 1e3:.0f}"
        if theirs:
            rodd = statistics.median(theirs)
            line += f"; rodd takes {rodd:.3f} s, {rodd / ours[name]:.1f} times as long"
        print(line, flush=True)
    if not installed:
        print("rodd is not installed")
    for name in (name for name in (*RODD_STARTS, "nested_polynomials") if name in names):
        seconds, bound = paper_time(name, 1 if options.quick else 15)
        print(
            f"{name}: the paper's algorithm reaches a bound of {bound:.4f} in {seconds:.1f} s, "
            f"{seconds / ours[name]:.0f} times as long"
        )


if __name__ == "__main__":
    main()
