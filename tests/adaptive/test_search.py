from functools import partial

import numpy as np
import pytest
from scipy import optimize

from support import case_text, experiment_of, fitted, model_of
from tiebreak.errors import InvalidArgument, LimitExceeded
from tiebreak_server.adaptive.advice import Adviser
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.results import Request
from tiebreak_server.design.information import COARSE
from tiebreak_server.design.utility import Utility
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation


def apart_by(gap, design, top=""):
    """Two models whose information grows with |gap|, so its maximum is known."""
    models = {"zero": model_of("normal(0, 1)"), "gap": model_of(f"normal({gap}, 1)")}
    return fitted(experiment_of(models, design, top), [])


def units(count):
    return "\n".join(f"x{i} = {{ min = 0, max = 1 }}" for i in range(count))


def test_every_kind_of_variable_is_searched_at_once():
    state = apart_by(
        "exp(-log(dose / 0.03)^2 / 9 - (n - 17)^2 / 900 - (t - 0.4)^2) * (1 + (metal == 'Pd'))",
        'dose = { min = 1e-4, max = 1e3, scale = "log" }\n'
        "n = { min = 1, max = 90, integer = true }\n"
        't = { min = 0, max = 2 }\nmetal = { values = ["Pt", "Pd", "Ni"] }',
    )
    step = state.step()
    best = state.information([{"dose": 0.03, "n": 17, "t": 0.4, "metal": "Pd"}])[0]

    assert step.information > 0.99 * best
    assert type(step.design["n"]) is int


@pytest.mark.parametrize("count", [2, 4, 8])
def test_an_optimum_on_a_curved_constraint_is_found_and_the_constraint_kept(count):
    slopes = np.linspace(0.3, 1, count)
    squares = " + ".join(f"x{i}^2" for i in range(count))
    gap = " + ".join(f"{slope} * x{i}" for i, slope in enumerate(slopes))
    state = apart_by(gap, units(count), f'search.constraints = ["{squares} <= 0.5"]')
    step = state.step()
    best = np.sqrt(0.5) * slopes / np.linalg.norm(slopes)

    assert sum(x**2 for x in step.design.values()) <= 0.5
    assert (
        step.information > 0.98 * state.information([dict(zip(step.design, best, strict=True))])[0]
    )


def test_the_best_of_several_peaks_in_eight_variables_is_found():
    rng = np.random.default_rng(8)
    centres, heights = rng.random((3, 8)), [1.0, 1.3, 1.1]
    gap = " + ".join(
        f"{height} * exp(-3 * ({' + '.join(f'(x{i} - {c})^2' for i, c in enumerate(centre))}))"
        for centre, height in zip(centres, heights, strict=True)
    )
    state = apart_by(gap, units(8))
    step = state.step()
    best = optimize.minimize(
        lambda x: -np.exp(-3 * ((x - centres) ** 2).sum(1)) @ heights, centres[1]
    ).x

    assert (
        step.information > 0.98 * state.information([dict(zip(step.design, best, strict=True))])[0]
    )


def test_a_difference_of_shape_is_found_though_means_and_variances_agree():
    sd = "(0.2 + 3 * (x - 0.7)^2)"
    models = {
        "skewed": model_of(f"gamma(1 / (1 + 30 * (x - 0.7)^2)^-2, (1 + 30 * (x - 0.7)^2) / {sd})"),
        "normal": model_of(f"normal((1 + 30 * (x - 0.7)^2) * {sd}, {sd})"),
    }
    step = fitted(experiment_of(models, "x = { min = 0, max = 1, points = 201 }"), []).step()

    assert step.design["x"] == pytest.approx(0.7, abs=0.03)


def test_an_empty_region_is_an_error():
    with pytest.raises(InvalidArgument, match="no design meets them all"):
        apart_by("x0", units(3), 'search.constraints = ["x0 + x1 > 1.5", "x0 < 0.4"]')


def test_designs_at_which_a_model_is_undefined_are_not_suggested():
    step = apart_by("2 - sqrt(x0 - 0.3)", units(1)).step()

    assert 0.3 <= step.design["x0"] < 0.31


def test_the_cost_of_moving_keeps_the_instrument_where_it_is():
    cost = 'search.cost = "1 + x1 + 3 * (x0 != previous(x0))"'
    state = apart_by("0.2 * (1 + x0) * sqrt(x1 * (1 - x1))", units(2), cost)
    moved, _ = state.observe([Observation({"x0": 0.3141, "x1": 0.5}, {"y": 0.1})])

    assert state.step().design["x0"] == 1
    assert moved.step().design["x0"] == 0.3141
    # Information is in proportion to x1 (1 - x1), so per unit cost it peaks at sqrt(2) - 1.
    assert moved.step().design["x1"] == pytest.approx(np.sqrt(2) - 1, abs=0.03)
    assert moved.step().cost == pytest.approx(1 + moved.step().design["x1"])


def test_one_call_can_fix_variables_or_list_candidates():
    state = apart_by("x0 + x1", units(2), 'search.constraints = ["x0 + 2 * x1 <= 2"]')
    candidates = [{"x0": 1, "x1": 1}, {"x0": 0.1, "x1": 0.1}, {"x0": 0.5, "x1": 0.5}]

    assert state.step(Request(fixed={"x1": 0.9})).design == pytest.approx(
        {"x0": 0.2, "x1": 0.9}, abs=2e-3
    )
    assert state.step(Request(candidates=candidates)).design == candidates[2]
    with pytest.raises(InvalidArgument, match="none meets"):
        state.step(Request(candidates=candidates[:1]))


@pytest.mark.parametrize("sd", [1e-4, 0.1, 3])
def test_a_batch_for_a_quadratic_spreads_over_the_d_optimal_points(sd):
    priors = dict.fromkeys("abc", "normal(0, 10)")
    experiment = experiment_of(
        {"m": model_of(f"normal(a + b * x + c * x^2, {sd})", **priors)},
        design="x = { min = -1, max = 1, points = 21 }",
    )
    _, entry = fitted(experiment, []).reserve(12)
    basis = np.array([design["x"] for design in entry.designs])[:, None] ** np.arange(3)
    optimal = np.array([-1, 0, 1] * 4)[:, None] ** np.arange(3)

    efficiency = (np.linalg.det(basis.T @ basis) / np.linalg.det(optimal.T @ optimal)) ** (1 / 3)
    assert efficiency > 0.85


def test_designs_in_progress_shape_suggestions_until_completed_or_abandoned():
    start = State.start(Experiment(case_text("kinetics")), 0)
    state, entry = start.reserve(3)
    second = Observation(entry.designs[1], {"remaining": 0.3})

    assert entry.designs[0] == start.step().design
    assert start.reserve(1)[0].step().design != start.step().design
    assert list(state.observe([second])[0].record.in_progress) == [1, 3]
    assert state.abandon([1, 2, 3])[0].step() == start.step()
    with pytest.raises(InvalidArgument, match="Reservation 4 is not in progress"):
        state.abandon([4])
    with pytest.raises(LimitExceeded, match="batch size"):
        state.reserve(10_000)


class Misleading(Utility):
    """Bumps at x = 0.1, 0.5 and 0.9, whose heights depend on how closely one looks."""

    slow, screens_well = True, False

    def __init__(self, screened, coarse, final, predictive):
        self.predictive, self.heights = predictive, (screened, coarse, final)

    def screens_exactly(self, count):
        return False

    def bumps(self, designs, stage):
        distances = (designs - [0.1, 0.5, 0.9]) / [0.25, 0.03, 0.03]
        return np.exp(-(distances**2)) @ self.heights[stage]

    def screen(self, designs, keep=False):
        return self.bumps(designs, 0)

    def score(self, designs, resolution):
        return self.bumps(designs, 1 if resolution is COARSE else 2)


@pytest.mark.parametrize(
    "heights",
    [
        pytest.param([[1, 0, 0.9], [2, 0, 1], [0.5, 0, 1]], id="coarse scores overrate the first"),
        pytest.param([[1, 0.7, 0.7], [1, 0, 2], [1, 0, 2]], id="screening underrates the last"),
    ],
)
def test_the_best_peak_is_found_though_a_cheap_score_prefers_another(heights):
    state = apart_by("x", "x = { min = 0, max = 1, points = 201 }")
    adviser = Adviser(state.belief, state.record, 0, Request(), partial(Misleading, *heights))

    assert adviser.suggest()[0] == pytest.approx([0.9], abs=0.011)
