"""Optimal designs, against published ones, closed forms and an independent check."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from static.problems import PROBLEMS, file
from static.vertex_direction import vertex_direction
from support import CASES, case_text
from tiebreak.errors import Cancelled, LimitExceeded
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.limits import Limit
from tiebreak_server.static import limits, solve
from tiebreak_server.static.comparisons import model_weights

EXPECTED = json.loads((CASES / "static" / "expected.json").read_text())


def solved(text, plugins=None, seed=0, **options):
    return solve(Experiment(text, plugins), seed=seed, **options)


def column(result, name="x"):
    return [point.design[name] for point in result.points]


def weights(result):
    return [point.weight for point in result.points]


def against_a_line(design, mean="x^2", **more):
    """On [-1, 1], the best design for x^2 against a line has a criterion of 1/8."""
    bounds = "a = [-inf, inf], b = [-inf, inf]"
    return file(design, f'y = "normal({mean}, 1)"', 'y = "normal(a + b*x, 1)"', bounds, **more)


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("seed", [0, 1])
def test_shared_case_reaches_its_reference(name, seed):
    result = solved(case_text(name, "static"), seed=seed)

    assert 0.999 <= result.criterion / EXPECTED[name]["criterion"] <= 1.0001
    assert result.reason == "target_reached"
    assert 0.999 <= result.efficiency_bound <= result.criterion / EXPECTED[name]["criterion"] + 1e-5
    assert len(result.points) <= len(EXPECTED[name]["points"])
    assert sum(weights(result)) == pytest.approx(1)
    assert sum(each.share for each in result.comparisons) == pytest.approx(1)


@pytest.mark.parametrize("seed", range(10))
def test_nested_polynomials_give_the_papers_design(seed):
    result = solved(case_text("nested_polynomials", "static"), seed=seed)

    assert column(result) == pytest.approx([-1, -0.081, 1], abs=0.005)
    assert weights(result) == pytest.approx([0.211, 0.403, 0.386], abs=0.005)


def test_the_papers_algorithm_closes_in_on_the_same_criterion():
    text = case_text("nested_polynomials", "static")
    _, _, criterion, bound = vertex_direction(text, target=0.95)

    assert criterion <= solved(text).criterion <= criterion / bound


@pytest.mark.parametrize(
    "name",
    [
        "three_variables",
        "si_units",
        "feature_near_zero",
        "singular_inside",
        "tenth_degree",
        "curved_constraint",
        "correlated_responses",
        "differential_equations",
    ],
)
def test_hard_problem_passes_an_independent_check(name):
    problem = PROBLEMS[name]()
    result = solved(problem.text)
    inflation, bound = problem.judge(result)

    assert inflation == pytest.approx(1, abs=1e-4)
    assert min(bound, result.efficiency_bound) >= 0.999


@settings(max_examples=12)
@given(st.integers(1, 5), st.floats(-3, 3), st.floats(-4, 4), st.integers(0, 1000))
def test_polynomials_meet_chebyshevs_bound_in_any_units(degree, log_width, log_sd, seed):
    half, sd = 10**log_width, 10 ** (log_sd + degree * log_width)
    text = file(
        f"x = {{ min = 0, max = {2 * half} }}",
        f'y = "normal(x^{degree}, {sd})"',
        f'y = "normal({" + ".join(f"c{i} * x^{i}" for i in range(degree))}, {sd})"',
        ", ".join(f"c{i} = [-inf, inf]" for i in range(degree)),
    )
    exact = (2 * (half / 2) ** degree / sd) ** 2 / 2

    assert 0.999 <= solved(text, seed=seed).criterion / exact <= 1.0001


def test_psi_is_at_most_zero_and_touches_it_on_the_support():
    result = solved(against_a_line("x = { min = -1, max = 1 }"))
    (curve,) = result.curves

    assert curve.psi == pytest.approx(
        (np.array(curve.values) ** 2 - 0.5) ** 2 / 2 - 1 / 8, abs=2e-4
    )
    assert (curve.values[0], curve.values[-1]) == (-1, 1)


@pytest.mark.parametrize(
    ("design", "points"),
    [
        ("x = { min = -1, max = 1, points = 5 }", [-1, 0, 1]),
        ("x = { values = [-1, 0.2, 0.9, 1] }", [-1, 0.2, 1]),
        ("x = { min = 1, max = 100001, integer = true }", [1, 50001, 100001]),
        ('x = { min = 1, max = 3, scale = "log" }', [1, 2, 3]),
        ('x = { min = -1, max = 5 }\n[search]\nconstraints = ["x <= 1"]', [-1, 0, 1]),
    ],
)
def test_each_kind_of_region_gives_its_own_optimum(design, points):
    result = solved(against_a_line(design))
    low, middle, high = points

    assert column(result) == pytest.approx(points, abs=0.005 * (high - low))
    assert result.criterion == pytest.approx(((middle - low) * (high - middle)) ** 2 / 8, rel=1e-3)


def test_labels_given_defaults_and_plugins_enter_the_criterion():
    design = (
        'x = { min = -1, max = 1 }\nmetal = { values = ["Pt", "Pd"] }\n[given]\ngain.default = 3'
    )
    text = against_a_line(design, "where(metal == 'Pd', gain, 1) * bowl(x)")
    result = solved(text, {"bowl": np.square})

    assert result.criterion == pytest.approx(9 / 8, rel=1e-3)
    assert result.points[0].design["metal"] == "Pd"
    assert result.curves[1].values == ["Pt", "Pd"]


def test_a_mixture_on_a_grid_keeps_to_its_equality():
    axes = "".join(f"{name} = {{ min = 0, max = 100, step = 1 }}\n" for name in "xuv")
    result = solved(against_a_line(axes + '[search]\nconstraints = ["x + u + v == 100"]', "u * v"))

    assert {sum(point.design.values()) for point in result.points} == {100}
    assert result.criterion == pytest.approx(1250**2 / 2, rel=1e-3)


def test_models_without_parameters_are_measured_where_they_differ_most():
    result = solved("""
        design.x = { min = 0, max = 3 }
        models.one.responses = { y = "normal(sin(x), 1)", z = "poisson(2)" }
        models.two.responses = { y = "normal(0, 1)", z = "poisson(1)" }
    """)

    assert column(result) == pytest.approx([np.pi / 2], abs=0.01)
    assert result.criterion == pytest.approx(0.5 + np.log(2) / 2, rel=1e-4)


def test_a_jump_is_straddled():
    result = solved(against_a_line("x = { min = 0, max = 1 }", "x > 0.5"))

    assert column(result) == pytest.approx([0.5] * len(result.points), abs=0.001)
    assert result.criterion == pytest.approx(1 / 8, rel=1e-3)


def test_a_variable_without_effect_adds_no_points():
    result = solved(against_a_line("x = { min = -1, max = 1 }\nz = { min = 0, max = 5 }"))

    assert column(result) == pytest.approx([-1, 0, 1], abs=0.01)


def test_a_point_that_only_keeps_a_rival_defined_is_kept_and_pointed_out():
    bounds = "a = [-inf, inf], b = [-inf, inf]"
    text = file(
        "x = { min = 0, max = 1 }", 'y = "poisson(10*x^2)"', 'y = "poisson(a + b*x)"', bounds
    )
    result = solved(text, runs=10)

    assert result.points[0].design == result.plan.allocations[0].design == {"x": 0}
    assert "tiny weights" in result.message


def test_designs_where_a_truth_is_undefined_are_left_out():
    result = solved(against_a_line("x = { values = [-1, 0, 1, 2] }", "x^2 + 0 * log(2 - x)"))

    assert column(result) == [-1, 0, 1]


@pytest.mark.parametrize(
    ("priors", "mean_square"),
    [
        ('c = "normal(1, 2)"', 5),
        ('c = "truncated(normal(0, 1), 0, inf)"', 1),
        ('s = "uniform(0, 3)", c = "normal(0, s)"', 3),
    ],
)
def test_drawn_atoms_meet_the_priors_mean_within_the_sampling_error(priors, mean_square):
    text = against_a_line(
        "x = { min = -1, max = 1 }", "c * x^2", atoms=f"parameters = {{ {priors} }}"
    )
    result = solved(text, draws=1024)

    assert (
        abs(result.criterion - mean_square / 8) < 4 * result.sampling_error < 0.2 * mean_square / 8
    )


def test_a_rivals_prior_bounds_it_but_bounds_do_not_truncate_a_prior():
    text = """
        design.x = { values = [1] }
        models.low.responses.y = "normal(a, 1)"
        models.low.parameters.a = "uniform(0, 1)"
        models.low.bounds.a = [0, 0]
        models.high = { responses.y = "normal(b, 1)", parameters.b = "uniform(2, 3)" }
    """
    to_high, to_low = (each.divergence for each in solved(text).comparisons)

    assert (to_high, to_low) == pytest.approx([7 / 6, 19 / 6], rel=0.01)


def test_a_rival_with_a_discrete_prior_takes_only_whole_values():
    text = """
        design.x = { values = [1] }
        static.comparisons = [{ truth = "truth", rival = "steps" }]
        models.truth.responses.y = "normal(2.3, 1)"
        models.steps = { responses.y = "normal(n, 1)", parameters.n = "binomial(5, 0.5)" }
    """
    assert solved(text).criterion == pytest.approx(0.3**2 / 2)


def test_poisson_weights_put_the_tail_on_the_last_model():
    models = "".join(f'models.m{i}.responses.y = "normal({i} * x, 1)"\n' for i in range(3))
    experiment = Experiment(f"design.x.values = [1]\nstatic.poisson_mean = 1.3\n{models}")

    assert model_weights(experiment) == pytest.approx([0.273, 0.354, 0.373], abs=5e-4)
    assert solve(experiment).criterion == pytest.approx(
        0.273 * 1.25 + 0.177 + 0.373 * 1.25, abs=1e-3
    )


@pytest.mark.parametrize("name", ["retention", "radiata", "rate_laws", "ramsey", "kinetics"])
def test_an_adaptive_file_gives_a_static_design(name):
    result = solved(case_text(name), draws=16)

    assert result.efficiency_bound >= 0.999
    assert 0 < result.sampling_error < result.criterion


def test_a_seed_reproduces_the_result():
    first = solved(case_text("retention"), seed=None, runs=20, draws=8)
    second = solved(case_text("retention"), seed=first.seed, runs=20, draws=8)

    assert (first.points, first.plan) == (second.points, second.plan)


def test_progress_is_reported_and_a_solve_can_be_cancelled():
    seen = []
    with pytest.raises(Cancelled):
        solved(case_text("growth_25", "static"), progress=seen.append, should_stop=lambda: seen[1:])

    assert [progress.round for progress in seen] == [1, 2]


def test_a_search_cut_short_says_so_and_still_has_a_true_bound(monkeypatch):
    monkeypatch.setattr(limits, "SEARCH_SECONDS", Limit("seconds", 0))
    result = solved(case_text("dose_246", "static"))

    assert result.reason == "time_limit"
    assert "short of the target" in result.message
    assert (
        0 < result.efficiency_bound <= result.criterion / EXPECTED["dose_246"]["criterion"] < 0.999
    )


def test_too_many_fits_are_refused():
    with pytest.raises(LimitExceeded, match="rival fits"):
        solved(case_text("retention"), draws=10**9)


def test_a_rival_fits_its_group_effect():
    # The offset lets the line be Chebyshev's best approximation to x^2, which errs by 1/2.
    text = """
        design.x = { min = -1, max = 1 }
        given.plate = {}
        static.comparisons = [{ truth = "curve", rival = "line" }]
        shared.groups.plate.offset = "normal(0, 1)"
        models.curve.responses.y = "normal(offset + x^2, 1)"
        models.line = { parameters.b = "normal(0, 1)", responses.y = "normal(offset + b * x, 1)" }
    """
    result = solve(Experiment(text), seed=1)

    assert result.criterion == pytest.approx(0.5**2 / 2, rel=1e-3)
    assert [point.weight for point in result.points] == pytest.approx([0.25, 0.5, 0.25], abs=0.02)
    assert "every plate" in result.message
