"""Designs that are lists, and the joint information of many readings."""

import numpy as np
import pytest
from scipy import special, stats
from scipy.stats import qmc

from support import experiment_of, fitted, model_of
from tiebreak.errors import InvalidArgument

LINE = {"a": "normal(0, 1)", "b": "normal(0, 1)"}


def sweep(models, points):
    state = fitted(
        experiment_of(models, f"x = {{ min = -1, max = 1, points = {points}, sweep = true }}"), []
    )
    return state.step(), np.linspace(-1, 1, points)


@pytest.mark.parametrize(("points", "sd"), [(5, 3), (100, 3), (100, 0.01), (2000, 1)])
def test_a_sweep_teaches_a_line_as_much_as_the_closed_form_says(points, sd):
    step, x = sweep({"m": model_of(f"normal(a + b * x, {sd})", **LINE)}, points)

    assert step.design["x"] == pytest.approx(x)
    assert step.information == pytest.approx(
        (np.log1p(points / sd**2) + np.log1p(x @ x / sd**2)) / 2, rel=0.05
    )


@pytest.mark.parametrize(("points", "sd"), [(20, 2), (100, 0.1), (2000, 0.5)])
def test_a_sweep_separates_nested_polynomials_as_their_sufficient_statistics_do(points, sd):
    spread = 10 * sd / np.sqrt(points)
    curve = model_of(f"normal(a + b * x + c * x^2, {sd})", c=f"normal(0, {spread})", **LINE)
    step, x = sweep({"line": model_of(f"normal(a + b * x, {sd})", **LINE), "curve": curve}, points)
    basis = np.linalg.qr(x[:, None] ** np.arange(3), mode="r")
    normals = [
        stats.multivariate_normal(cov=(basis * [1, 1, v]) @ basis.T + sd**2 * np.eye(3))
        for v in (0, spread**2)
    ]
    y = np.vstack([qmc.MultivariateNormalQMC(n.mean, n.cov, rng=0).random(8192) for n in normals])
    doubt = special.entr(special.softmax([n.logpdf(y) for n in normals], axis=0)).sum(axis=0).mean()

    assert step.information == pytest.approx(np.log(2) - doubt, rel=0.05)


def test_one_curve_written_in_two_ways_cannot_be_told_apart_by_precise_readings():
    models = {
        "rate": model_of(
            "normal(a * exp(-k * (x + 1)), 0.003)", a="normal(1, 0.2)", k="lognormal(0, 0.5)"
        ),
        "life": model_of(
            "normal(a * exp(-(x + 1) / t), 0.003)", t="lognormal(0, 0.5)", a="normal(1, 0.2)"
        ),
    }
    experiment = experiment_of(models, "x = { min = -1, max = 1, points = 40, sweep = true }")

    assert fitted(experiment, []).information([{"x": list(np.linspace(-1, 1, 40))}])[0] < 0.02


@pytest.mark.parametrize(
    ("family", "fisher"),
    [
        ("normal(exp(-k * {}), 1e-3)", lambda mean: 1e6),
        ("student_t(4, exp(-k * {}), 1e-3)", lambda mean: 5 / 7 * 1e6),
        ("poisson(1e5 * exp(-k * {}))", lambda mean: 1e5 / mean),
    ],
)
def test_many_precise_responses_are_not_taken_for_many_parameters(family, fisher):
    times = np.linspace(0.1, 3, 24)
    model = model_of(
        {f"y{i}": family.format(f"{t} * x") for i, t in enumerate(times)}, k="lognormal(0, 0.5)"
    )
    rates = np.exp(0.5 * stats.norm.ppf((np.arange(200) + 0.5) / 200))[:, None]
    means = np.exp(-rates * times)
    expected = np.log1p(((0.5 * rates * times * means) ** 2 * fisher(means)).sum(axis=1)).mean() / 2

    assert fitted(experiment_of({"m": model}), []).information([{"x": 1}])[0] == pytest.approx(
        expected, rel=0.03
    )


@pytest.mark.parametrize("grid", ["", ", step = 0.1"])
def test_sampling_times_go_to_the_d_optimal_points_and_keep_their_gap(grid):
    model = model_of("normal(a + b * x + c * x^2, 0.01)", c="normal(0, 1)", **LINE)
    design = f"x = {{ min = -1, max = 1, samples = 6, gap = 0.1{grid} }}"
    x = np.array(fitted(experiment_of({"m": model}, design), []).step().design["x"])

    def log_det(x):
        return np.linalg.slogdet((basis := x[:, None] ** np.arange(3)).T @ basis)[1]

    assert np.diff(x).min() > 0.1 - 1e-9
    assert log_det(x) > log_det(np.array([-1, -0.9, -0.05, 0.05, 0.9, 1])) - 0.06


def test_a_constraint_holds_at_every_sample_and_the_last_one_sets_the_cost():
    top = 'search = { constraints = ["x * w <= 2"], cost = "1 + x" }'
    design = "x = { min = 0, max = 5, samples = 3, gap = 0.5 }\nw = { values = [1, 2] }"
    step = fitted(
        experiment_of({"m": model_of("normal(a * x * w, 9)", **LINE)}, design, top), []
    ).step()

    assert step.design == {"x": [0, 0.5, 1], "w": 2} or step.design == {"x": [1, 1.5, 2], "w": 1}
    assert step.cost == 1 + step.design["x"][-1]


@pytest.mark.parametrize(
    ("design", "cause"),
    [
        ("x = { min = 0, max = 1, sweep = true }", "needs levels"),
        ("x = { min = 0, max = 1, samples = 4, gap = 0.4 }", "do not fit"),
        ("x = { values = [1, 2, 5], samples = 3, gap = 2 }", "do not fit"),
        ("x = { min = 0, max = 1, gap = 0.4 }", "Give samples too"),
        ("x = { min = 0, max = 1, samples = 2, pieces = 2 }", "only one of"),
        (
            "x = { min = 0, max = 1, samples = 2 }\nw = { values = [1], sweep = true }",
            "only one variable",
        ),
    ],
)
def test_a_list_that_cannot_be_is_refused(design, cause):
    with pytest.raises(InvalidArgument, match=cause):
        experiment_of({"m": model_of("normal(a * x, 1)", **LINE)}, design)


@pytest.mark.parametrize("value", [[0.1, 0.2], 0.5, "0.1", [[0.1], [0.2], [0.3]]])
def test_a_list_of_the_wrong_length_is_refused_by_name(value):
    experiment = experiment_of(
        {"m": model_of("normal(a * x, 1)", **LINE)}, "x = { min = 0, max = 1, samples = 3 }"
    )

    with pytest.raises(InvalidArgument, match="Design variable x: must be"):
        experiment.check_design({"x": value})


def test_a_sweep_finds_a_difference_of_shape_that_its_screening_cannot_see():
    shape = "(2 + 200 * (w - 0.6)^2)"
    models = {
        "skewed": model_of(f"gamma({shape}, {shape} / x)"),
        "normal": model_of(f"normal(x, x / sqrt({shape}))"),
    }
    design = (
        "x = { min = 1, max = 2, points = 8, sweep = true }\nw = { min = 0, max = 1, points = 11 }"
    )

    assert fitted(experiment_of(models, design), []).step().design["w"] == 0.6
