"""Populations and whole runs, against generalised least squares and closed forms."""

import numpy as np
import pytest
from scipy import optimize

from tiebreak.errors import InvalidArgument
from tiebreak.results import Point
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.static import evaluate, solve

MIXED = """
    {top}
    design.x = {{ min = 0, max = 1{samples} }}
    given.subject = {{}}
    [models.line]
    parameters = {{ a = "normal(0, 9)", b = "normal(0, 9)", spread = "halfnormal(1)" }}
    atoms = {{ a = [1], b = [2], spread = [0.8] }}
    groups.{label} = {{ own_a = "normal(a, spread)", own_b = "normal(b, 0.3)" }}
    correlation.own_a.own_b = 0.4
    responses.y = "normal(own_a + own_b * x, 0.5)"
"""


def mixed(top="static.group_size = 6", samples="", label="subject"):
    return Experiment(MIXED.format(top=top, samples=samples, label=label))


def covariance(x):
    """Return that of the typical values, from one group with readings at x."""
    basis, effects = np.vander(x, 2, increasing=True), [[0.64, 0.096], [0.096, 0.09]]
    marginal = basis @ effects @ basis.T + 0.25 * np.eye(len(x))
    return np.linalg.inv(basis.T @ np.linalg.solve(marginal, basis))


def test_a_population_has_the_errors_of_generalised_least_squares():
    result = solve(mixed(), seed=0, runs=60)
    groups = np.reshape([run["x"] for run in result.plan.sheet()], (10, 6))
    splits = [np.linalg.det(covariance([0] * n + [1] * (6 - n))) for n in range(1, 6)]

    assert (np.sort(groups) == np.sort(groups[0])).all()
    assert np.linalg.det(covariance(groups[0])) == pytest.approx(min(splits))
    assert [e.error for e in result.plan.standard_errors] == pytest.approx(
        np.sqrt(covariance(groups[0]).diagonal() / 10), rel=1e-5
    )
    assert "typical values, and not spread" in result.message


def test_samples_with_effects_of_each_run_have_the_same_information():
    experiment, x = mixed("", ", samples = 4", "run"), [0, 0.3, 0.5, 1]
    result = evaluate(experiment, [Point({"x": x}, 1)], seed=0)

    assert result.criterion == pytest.approx(-np.log(np.linalg.det(covariance(x))), abs=1e-6)
    assert all(set(point.design["x"]) == {0, 1} for point in result.optimum)


@pytest.mark.parametrize(
    ("top", "runs", "message"),
    [
        ("", None, "static.group_size: .* for each subject"),
        ("static.group_size = 6", 20, "multiple of the 6 for each subject"),
        ('targets = ["spread"]', 6, "typical values, and not spread"),
        ('targets = ["own_a"]', 6, "typical values, and not own_a"),
    ],
)
def test_what_a_population_design_lacks_is_named(top, runs, message):
    with pytest.raises(InvalidArgument, match=message):
        solve(mixed(top), seed=0, runs=runs)


def test_models_that_differ_in_what_varies_are_told_apart_across_groups():
    # Within one group, either line fits the other. With one slope for all, it misses by 0.5 x.
    text = """
        design.x = { min = -1, max = 1 }
        given.subject = {}
        static.comparisons = [{ truth = "slopes", rival = "offsets" }]
        [models.slopes]
        groups.subject.b = "normal(2, 0.5)"
        responses.y = "normal(b * x, 1)"
        [models.offsets]
        parameters.b = "normal(0, 3)"
        groups.subject.a = "normal(0, 1)"
        responses.y = "normal(a + b * x, 1)"
    """
    result = solve(Experiment(text), seed=0)

    assert abs(result.criterion - 0.5**2 / 2) < 4 * result.sampling_error < 0.01
    assert [point.design["x"] for point in result.points] == [-1, 1]


RUNS = """
    static.comparisons = [{{ truth = "bowl", rival = "line" }}]
    models.bowl.responses.y = "normal(c * x^2, 1)"
    models.bowl.parameters.c = 1
    models.line.responses.y = "normal(a + b * x, 1)"
    models.line.bounds = {{ a = [-9, 9], b = [-9, 9] }}
    {design}
"""


def test_a_run_of_samples_is_worth_the_sum_of_its_points():
    experiment = Experiment(RUNS.format(design="design.x = { min = -1, max = 1, samples = 4 }"))
    result = solve(experiment, seed=0, runs=8)

    assert result.criterion == pytest.approx(4 / 8, rel=1e-3)
    assert all(len(run["x"]) == 4 for run in result.plan.sheet())


def test_a_sweep_leaves_the_other_variables_to_be_chosen():
    design = """
        design.x = { min = -1, max = 1, points = 21, sweep = true }
        design.u = { min = 0, max = 2 }
    """
    result = solve(Experiment(RUNS.format(design=design).replace("c * x^2", "u * x^2")), seed=0)
    squares = np.linspace(-1, 1, 21) ** 2

    def criterion(w):
        mean = 2 * w * squares.mean()
        return (w * ((2 * squares - mean) ** 2).sum() + (1 - w) * 21 * mean**2) / 2

    best = optimize.minimize_scalar(lambda w: -criterion(w), bounds=(0, 1))
    assert result.criterion == pytest.approx(-best.fun, rel=1e-3)
    assert [curve.variable for curve in result.curves] == ["u"]
