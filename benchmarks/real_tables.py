"""Log evidence for published tables under several seeds, which should agree within their errors.

Run: python -m benchmarks.real_tables FOLDER [--seeds N] [--quick]
FOLDER holds the tables, which have their own licences, named like the files in tests/cases/real.
"""

import argparse
import math
import time
from itertools import combinations
from pathlib import Path

from tiebreak_server.adaptive.engine import State
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.tables.observations import read_observations

FILES = Path(__file__).parent.parent / "tests" / "cases" / "real"
# Each table, and the series in it to analyse; "" takes every row.
CASES = [
    ("puromycin", ""),
    *(("focus_degradation", series) for series in ("L1", "L2", "L3", "L4")),
    ("alpha_pinene", ""),
    ("nv_rabi_ramsey", ""),
]


def standings(table, series, seeds):
    experiment = Experiment((FILES / f"{table.stem}.toml").read_text())
    only = {"series": series} if series else {}
    observations = read_observations(table.read_bytes(), table.name, experiment, only=only)
    return [State.start(experiment, s).observe_table(observations)[0].standing() for s in seeds]


def disagreement(first, second, model):
    """Return the gap between two estimates of log evidence, in combined standard errors."""
    error = math.hypot(first.log_evidence_error[model], second.log_evidence_error[model])
    return abs(first.log_evidence[model] - second.log_evidence[model]) / error


def report(table, series, seeds):
    start = time.process_time()
    found = standings(table, series, range(seeds))
    print(f"{table.stem} {series}: {(time.process_time() - start) / seeds:.2f} s a seed")
    for model, probability in found[0].probabilities.items():
        gaps = [disagreement(*pair, model) for pair in combinations(found, 2)]
        estimates = [standing.log_evidence[model] for standing in found]
        print(
            f"  {model:20} P = {probability:.3f}, log evidence {min(estimates):.3f} to "
            f"{max(estimates):.3f} +- {found[0].log_evidence_error[model]:.3f}; "
            f"{sum(gap > 3 for gap in gaps)} of {len(gaps)} pairs past 3 errors, "
            f"worst {max(gaps):.1f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    for name, series in CASES[:2] if options.quick else CASES:
        report(options.folder / f"{name}.csv", series, options.seeds)
