"""Evidence and information against the reference values, over many seeds.

Run: python -m benchmarks.accuracy [--seeds 20] [--quick] [CASE ...]
"""

import argparse

import numpy as np
import pytest

from support import case_text, fitted, real_data, reference_cases, reference_observations
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation

REFERENCE_ERROR = 0.005
# P(type II) for the predator series of 8 hours, by quadrature.
TYPE_II = {
    "male_adaptive": 0.9988,
    "male_baseline": 0.9970,
    "female_adaptive": 0.9994,
    "female_baseline": 0.9906,
}


def information_error(states, reference):
    """Return the worst RMS error as a share of the largest value."""
    columns, expected = reference["designs"], np.array(reference["nats"])
    designs = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    errors = [state.information(designs) - expected for state in states]
    return np.sqrt(np.mean(np.square(errors), axis=0)).max() / expected.max()


def report(case, seeds, table):
    experiment = Experiment(case_text(case["spec"].removesuffix(".toml")))
    rows = reference_observations(case, experiment)
    states = [fitted(experiment, rows, seed, table) for seed in range(seeds)]
    standings = [state.standing() for state in states]
    errors = np.array(
        [[s.log_evidence[m] - z for m, z in case["log_evidence"].items()] for s in standings]
    )
    stated = np.array([[s.log_evidence_error[m] for m in case["log_evidence"]] for s in standings])
    line = (
        f"{case['spec']:18}{case['rows']:4} {'table' if table else 'rows':6}"
        f"{np.sqrt(np.mean(errors**2, axis=0)).max():8.4f}{np.median(stated):8.4f}"
        f"{np.mean(abs(errors) < 3 * stated):8.0%}"
        f"{np.mean(abs(errors) < 3 * stated + REFERENCE_ERROR):8.0%}"
    )
    if "information" in case:
        line += f"{information_error(states, case['information']):8.1%}"
    print(line, flush=True)


def predator_series(seeds):
    experiment = Experiment(case_text("predator").split("[models.type_ii]")[0])
    lines = [line.split(",") for line in real_data("predator_prey.csv").read_text().splitlines()]
    for series, expected in TYPE_II.items():
        rows = [
            Observation({"prey_offered": int(offered), "hours": 8}, {"prey_eaten": int(eaten)})
            for name, _, _, offered, eaten in lines
            if name == series
        ]
        standings = [fitted(experiment, rows, seed, seed % 2).standing() for seed in range(seeds)]
        worst = max(abs(s.probabilities["type_ii_overdispersed"] - expected) for s in standings)
        print(f"{series}: P(type II) is at most {worst:.4f} from {expected}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args(arguments)
    names, seeds = (["retention"], 2) if options.quick else (options.cases, options.seeds)
    print(f"{'':29}    RMSE  stated  in 3 se  or ref.  inform.")
    for case in reference_cases():
        if not names or case["spec"].removesuffix(".toml") in names:
            try:
                report(case, seeds, table=False)
                report(case, seeds, table=True)
                if case["spec"] == "predator.toml":
                    predator_series(seeds)
            except pytest.skip.Exception as absent:
                print(f"{case['spec']:18} skipped: {absent}")


if __name__ == "__main__":
    main()
