"""Limits, targets and batches, against closed forms and brute force."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

from brute_force import Judge
from support import CASES, ROOT, case_text, experiment_of, fitted, model_of
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation

XS = [{"x": x} for x in (0.1, 0.5, 1.0)]


@pytest.mark.parametrize("stated", [True, False])
def test_no_reading_is_spent_where_the_assay_reads_nothing(stated):
    text = case_text("detection-limit", "suggestions")
    experiment = Experiment(text if stated else text.replace("readings.level.below = 0.05", ""))
    state = fitted(experiment, [] if stated else [Observation({"hours": 48}, {"level": "<0.05"})])
    judge, step = Judge(state, 1024, {"level": (0.05, np.inf)}), state.step()
    designs = [{"hours": hours} for hours in (0.5, 4, 10, 16, 24, 48)]
    expected = np.array([judge.information([design]) for design in designs])

    assert abs(state.information(designs) - expected).max() < 0.05 * expected.max()
    assert judge.information([step.design]) > 0.95 * expected.max()


def test_a_limit_is_forgotten_once_the_instrument_reads_beyond_it():
    experiment = experiment_of({"m": model_of("normal(a * x, 1)", a="normal(0, 1)")})
    censored = Observation({"x": 0}, {"y": ">-1"})
    limited, freed = (
        fitted(experiment, rows).information(XS[2:])[0]
        for rows in ([censored], [censored, Observation({"x": 0}, {"y": 0.3})])
    )

    assert freed == pytest.approx(np.log(2) / 2, rel=0.03)
    assert limited < 0.7 * freed


@pytest.mark.parametrize("responses", [1, 2])
@pytest.mark.parametrize(("step", "sd"), [(1, 0.02), (1, 0.4), (0.05, 0.01)])
def test_a_coarse_instrument_teaches_only_what_it_can_show(step, sd, responses):
    formulas = {"y": f"normal(a * x, {sd})", "z": "normal(0, 1)"}
    model = model_of(dict(list(formulas.items())[:responses]), a="normal(0, 1)")
    found = fitted(
        experiment_of({"m": model}, top=f"readings.y.resolution = {step}"), []
    ).information(XS)
    slopes, edges = (
        stats.norm.ppf((np.arange(2000) + 0.5) / 2000),
        np.arange(-6 - step / 2, 6, step),
    )
    masses = [np.diff(stats.norm.cdf(edges, slopes[:, None] * d["x"], sd)) for d in XS]
    expected = [
        special.entr(m.mean(axis=0)).sum() - special.entr(m).sum(axis=1).mean() for m in masses
    ]

    assert abs(found - expected).max() < 0.05 * max(expected)


@pytest.mark.parametrize("sd", [1e-4, 0.3, 3])
def test_information_about_a_target_leaves_the_rest_as_nuisance(sd):
    model = model_of(f"normal(a + b * x, {sd})", a="normal(0, 1)", b="normal(0, 2)")
    experiment = experiment_of(
        {"m": model + '\ndefine.growth = "exp(b)"'}, top='targets = ["growth"]'
    )
    expected = np.array([np.log1p(4 * d["x"] ** 2 / (1 + sd**2)) / 2 for d in XS])

    assert abs(fitted(experiment, []).information(XS) - expected).max() < 0.05 * expected.max()


@pytest.mark.parametrize(
    "response", ["bernoulli(expit(b * (3 * x - a)))", "poisson(exp(a + b * x))"]
)
@pytest.mark.parametrize("target", ["a", "b"])
def test_information_about_a_target_of_counts_agrees_with_brute_force(response, target):
    model = model_of(response, a="normal(1, 0.6)", b="lognormal(0, 0.4)")
    state = fitted(experiment_of({"m": model}, top=f'targets = ["{target}"]'), [])
    expected = np.array([Judge(state).information([design], target) for design in XS])

    assert abs(state.information(XS) - expected).max() < 0.08 * expected.max()


@pytest.mark.parametrize("spacing", [0.02, 0.3, 30])
def test_information_about_twenty_rivals_agrees_with_brute_force(spacing):
    models = {
        f"m{m}": model_of(f"normal(a + {spacing * m} * x, {0.1 * 1.1**m})", a="normal(0, 0.1)")
        for m in range(20)
    }
    state = fitted(experiment_of(models), [])
    judge = Judge(state, 256, cells=1024)

    expected = [judge.information([design]) for design in XS]

    assert state.information(XS) == pytest.approx(expected, rel=0.02)


def test_a_reading_that_leaves_two_values_of_a_target_still_counts():
    model = model_of("normal(x * b^2 + c, 0.2)", b="normal(0, 1)", c="normal(0, 0.1)")
    state = fitted(experiment_of({"m": model}, top='targets = ["b"]'), [])
    expected = np.array([Judge(state).information([design], "b") for design in XS])

    assert abs(state.information(XS) - expected).max() < 0.1 * expected.max()


def test_the_precision_that_is_still_wanted_steers_the_design():
    model = model_of(
        "normal(a * x + b * (1 - x), 1)", a="normal(0, 1)", b="normal(0, 3)", c="normal(0, 1)"
    )

    def design(wanted):
        return (
            fitted(experiment_of({"m": model}, top=f"stop.precision = {wanted}"), []).step().design
        )

    assert design("{ a = 0.1 }") == design("{ a = 0.1, b = 4 }") == {"x": 1}
    assert design("{ a = 0.1, b = 0.1 }") == {"x": 0}


def test_a_batch_sees_what_the_noise_has_to_teach():
    state = fitted(Experiment(case_text("batch-by-moments", "suggestions")), [])

    assert [design["x"] for design in state.reserve(8)[1].designs] == [1] * 8


def test_a_batch_sees_a_difference_of_correlation():
    body = model_of({"y": "normal(0, 1)", "z": "normal(0, 1)"})
    linked = (
        model_of({"y": "normal(0.1 * (1 - x), 1)", "z": "normal(0, 1)"})
        + '\ncorrelation.y.z = "0.6 * x"'
    )
    state = fitted(experiment_of({"free": body, "linked": linked}), [])

    assert [design["x"] for design in state.reserve(4)[1].designs] == [1] * 4


def test_a_batch_has_nearly_the_best_joint_information():
    models = {
        "first": model_of("normal(exp(-k * t), 0.1)", k="lognormal(0, 0.5)"),
        "second": model_of("normal(1 / (1 + k * t), 0.1)", k="lognormal(0, 0.5)"),
    }
    state = fitted(experiment_of(models, "t.values = [0.2, 1, 4, 8]"), [])
    judge, (times,) = Judge(state, 512), [v.levels for v in state.experiment.space.variables]
    masses = {t: judge.masses({"t": t}, 20)[0] for t in times}
    joint = {
        b: judge.joint([masses[t] for t in b])[0]
        for b in itertools.combinations_with_replacement(times, 3)
    }

    assert joint[tuple(sorted(d["t"] for d in state.reserve(3)[1].designs))] > 0.95 * max(
        joint.values()
    )


def test_the_search_is_not_misled_by_skewed_counts():
    rows = np.loadtxt(CASES / "suggestions" / "search-misses-best.csv", delimiter=",", skiprows=1)
    observations = [
        Observation({"prey_offered": n, "hours": h}, {"prey_eaten": y}) for n, h, y in rows
    ]
    experiment = Experiment((ROOT / "examples" / "predator_prey.toml").read_text())
    state = fitted(experiment, observations, seed=1, table=False)
    judge = Judge(state)

    assert judge.information([state.step().design]) > 0.95 * judge.information(
        [{"prey_offered": 1, "hours": 8}]
    )


@pytest.mark.parametrize("seed", range(2))
def test_two_sharp_responses_with_skewed_predictions_are_not_overrated(seed):
    reading = Observation({"x1": 55, "x2": 11}, {"y1": 0.82, "y2": 0.4})
    state = fitted(Experiment(case_text("rate_laws")), [reading], seed, table=False)
    designs = [{"x1": 5, "x2": 55}, {"x1": 55, "x2": 5}]

    expected = [Judge(state, 4096).information([design]) for design in designs]

    assert state.information(designs) == pytest.approx(expected, rel=0.04)
