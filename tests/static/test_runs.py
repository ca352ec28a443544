"""Whole runs, and the scores of users' own designs."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import case_text
from tiebreak.errors import InvalidArgument
from tiebreak.results import Point
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.static import evaluate, solve
from tiebreak_server.static.rounding import apportion

EXP_VS_QUADRATIC = Experiment(case_text("exp_vs_quadratic", "static"))
OPTIMUM = 0.00054336242


def by_regression(x, amounts):
    x, w = np.array(x, dtype=float), np.array(amounts) / sum(amounts)
    truth, basis = np.sqrt(w) * (4.5 - 1.5 * np.exp(x) - 2 * np.exp(-x)), np.vander(x, 3)
    basis *= np.sqrt(w)[:, None]
    return ((truth - basis @ np.linalg.lstsq(basis, truth)[0]) ** 2).sum() / 2


def scored(x, amounts, **options):
    points = [Point({"x": value}, amount) for value, amount in zip(x, amounts, strict=True)]
    return evaluate(EXP_VS_QUADRATIC, points, seed=0, **options)


@given(st.lists(st.floats(1e-3, 1), min_size=1, max_size=12), st.integers(1, 500))
def test_apportioning_uses_every_run_and_as_many_points_as_it_can(amounts, runs):
    counts = apportion(np.array(amounts) / sum(amounts), runs)

    assert counts.sum() == runs
    assert np.count_nonzero(counts) == min(runs, len(amounts))


@pytest.mark.parametrize("runs", [4, 7, 12])
def test_a_plan_is_the_best_split_of_its_runs(runs):
    result = solve(EXP_VS_QUADRATIC, seed=0, runs=runs)
    plan, x = result.plan, [point.design["x"] for point in result.points]
    splits = (n for n in itertools.product(range(1, runs), repeat=len(x)) if sum(n) == runs)

    assert plan.criterion == pytest.approx(max(by_regression(x, n) for n in splits), rel=1e-6)
    assert plan.efficiency == pytest.approx(plan.criterion / result.criterion)
    assert plan.efficiency_bound <= plan.criterion / OPTIMUM + 1e-6
    assert Counter(run["x"] for run in plan.sheet()) == {
        each.design["x"]: each.runs for each in plan.allocations
    }


def test_a_light_point_gets_no_run_when_runs_are_few():
    result = solve(Experiment(case_text("growth_25", "static")), seed=0, runs=10)

    assert (len(result.points), len(result.plan.allocations)) == (5, 4)
    assert result.plan.efficiency > 0.99


def test_too_few_runs_to_separate_the_models_are_reported_as_such():
    result = solve(EXP_VS_QUADRATIC, seed=0, runs=3)

    assert result.plan.efficiency == result.plan.efficiency_bound == 0
    assert "too few" in result.message


def test_a_users_design_gets_its_true_efficiency():
    x, amounts = [-1, -0.5, 0, 0.5, 1, 1], [2, 2, 2, 2, 1, 1]
    result = scored(x, amounts)

    assert result.reason == "evaluated"
    assert [point.weight for point in result.points] == pytest.approx([0.2] * 5)
    assert result.criterion == pytest.approx(by_regression(x, amounts), rel=1e-6)
    assert 0.999 <= result.efficiency_bound / (result.criterion / OPTIMUM) <= 1 + 1e-6


def test_a_worthless_design_is_called_so():
    result = scored([-1, 0, 1], [1, 1, 1])

    assert result.efficiency_bound == pytest.approx(0, abs=1e-6)
    assert "cannot separate" in result.message
    assert "at these points" in result.comparisons[0].note


def test_points_outside_the_ranges_are_scored_and_pointed_out():
    x = [-1.2, -0.6, 0.2, 1.2]
    result = scored(x, [1] * 4)

    assert result.criterion == pytest.approx(by_regression(x, [1] * 4), rel=1e-6)
    assert "2 of its points lie outside" in result.message


@pytest.mark.parametrize(
    ("x", "amounts", "message"),
    [
        ([], [], "has no runs"),
        ([0, 1], [1, -1], "Point 2: its weight"),
        ([0, "one"], [1, 1], "Point 2: Design variable x"),
        ([0, 1e4], [1, 1], "undefined at"),
    ],
)
def test_a_faulty_design_is_refused(x, amounts, message):
    with pytest.raises(InvalidArgument, match=message):
        scored(x, amounts)
