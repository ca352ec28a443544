"""Static designs for estimation against closed forms, and the corners that are slowest to solve.

Times are CPU seconds of one solve, after one that loads the compiled code. To compare with another
version, run the parts `slow` and `breaks` with that version on PYTHONPATH.

Run: python -m benchmarks.static_corners [--quick] [--seeds N] [estimate] [slow] [breaks]
"""

import argparse
import contextlib
import statistics
import time
from pathlib import Path

import numpy as np

from benchmarks.problems import curves
from tiebreak.errors import Error
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.static import solve

ROOT = Path(__file__).parent.parent
PLATEAU = """
design.n = { min = 0, max = 300 }
shared.parameters.a = "normal(4, 0.5)"
[models.linear_plateau]
parameters = { b = "lognormal(-3.5, 0.2)", knee = "uniform(80, 200)" }
responses.y = "normal(a + b * min(n, knee), 0.5)"
[models.mitscherlich]
parameters = { top = "lognormal(1.5, 0.2)", k = "lognormal(-4.3, 0.3)" }
responses.y = "normal(a + top * (1 - exp(-k * n)), 0.5)"
"""
THRESHOLD = """
design.x = { min = 0, max = 10 }
shared.parameters.b = "lognormal(0, 0.3)"
[models.threshold]
parameters.t = "uniform(1, 5)"
responses.y = "poisson(2 + 3 * b * max(x - t, 0))"
[models.power]
parameters.p = "uniform(1.5, 3)"
responses.y = "poisson(2 + 20 * b * (x / 10)^p)"
"""


def solves(text, seeds):
    """Return the results, and the seconds that each took."""
    experiment, rounds, results, times = Experiment(text), [], [], []
    with contextlib.suppress(Error):
        solve(experiment, seed=0, progress=rounds.append, should_stop=lambda: bool(rounds))
    for seed in range(1, seeds + 1):
        start = time.process_time()
        results.append(solve(experiment, seed=seed))
        times.append(time.process_time() - start)
    return results, times


def timed(name, text, seeds):
    results, times = solves(text, seeds)
    print(
        f"{name:22}mean {statistics.mean(times):6.2f} s ({', '.join(f'{t:.2f}' for t in times)}); "
        f"least bound {min(result.efficiency_bound for result in results):.5f}",
        flush=True,
    )
    return results


def estimate(seeds):
    from static.closed_forms import KNOWN

    for name, known in KNOWN.items():
        results, times = solves(known.text, seeds)
        efficiency = min(known.judge(result)[0] for result in results)
        print(f"{name:22}true efficiency {efficiency:.6f}; slowest {max(times):.3f} s", flush=True)


def slow(seeds):
    for family in ("neg_binomial", "beta_binomial"):
        timed(family, curves(family), seeds)
    timed("pharmacokinetics", (ROOT / "examples" / "pharmacokinetics.toml").read_text(), seeds)


def breaks(seeds):
    from static import oracle
    from static.problems import PROBLEMS

    timed("plateau", PLATEAU, seeds)
    timed("threshold", THRESHOLD, seeds)
    problem = PROBLEMS["change_point"]()
    for result in timed("change_point", problem.text, seeds):
        x, w = np.array([(point.design["x"], point.weight) for point in result.points]).T
        ratio = result.criterion / oracle.criterion(problem.duels, x[None], w)
        print(f"{'':22}{len(x)} points; criterion / SciPy's {ratio:.6f}")


def main():
    parts = {part.__name__: part for part in (estimate, slow, breaks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    options = parser.parse_args()
    for name in options.parts or (["estimate"] if options.quick else parts):
        parts[name](1 if options.quick else options.seeds)


if __name__ == "__main__":
    main()
