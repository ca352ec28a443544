"""Static designs against the shared references, and against an independent check on hard problems.

Run: python -m benchmarks.static_accuracy [--quick] [--seeds N] [NAME ...]
"""

import argparse
import json
import sys
import time
from pathlib import Path

from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.static import solve

TESTS = Path(__file__).parent.parent / "tests"
CASES = TESTS / "cases" / "static"
# Its optimum spreads over whole intervals, and the oracle takes minutes to bound it.
ONLY_BY_NAME = {"change_point"}


def solves(text, seeds):
    experiment, start = Experiment(text), time.process_time()
    results = [solve(experiment, seed=seed) for seed in range(seeds)]
    return results, (time.process_time() - start) / seeds


def verdict(name, results, seconds, ratios, remark=""):
    bound = min(result.efficiency_bound for result in results)
    good = bound >= 0.999 and min(ratios) >= 0.999 and max(ratios) <= 1.0001
    print(
        f"{name:32}{'ok' if good else 'FAILED':7}criterion / reference {min(ratios):.6f} to "
        f"{max(ratios):.6f}, bound {bound:.5f}, {seconds:.2f} s{remark}",
        flush=True,
    )
    return good


def shared(name, reference, seeds):
    results, seconds = solves((CASES / f"{name}.toml").read_text(), seeds)
    return verdict(name, results, seconds, [result.criterion / reference for result in results])


def hard(name, problem, seeds):
    """The oracle scores the best design; an inflated criterion would be that one."""
    results, seconds = solves(problem.text, seeds)
    best = max(results, key=lambda result: result.criterion)
    inflation, bound = problem.judge(best)
    ratios = [inflation * result.criterion / best.criterion for result in results]
    good = verdict(name, results, seconds, ratios, f", independent bound {bound:.5f}")
    return good and bound >= 0.999


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--seeds", type=int, default=10, help="3 takes about two minutes")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    sys.path.insert(0, str(TESTS))
    from static.problems import PROBLEMS

    expected = json.loads((CASES / "expected.json").read_text())
    usual = [name for name in (*expected, *PROBLEMS) if name not in ONLY_BY_NAME]
    names = options.names or (["growth_25", "si_units"] if options.quick else usual)
    seeds = 2 if options.quick else options.seeds
    passed = [
        shared(name, expected[name]["criterion"], seeds)
        if name in expected
        else hard(name, PROBLEMS[name](), seeds)
        for name in names
    ]
    print(f"{sum(passed)} of {len(passed)} pass, on {seeds} seeds each")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
