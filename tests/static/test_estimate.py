"""Designs for estimation, against closed forms and information computed with SciPy."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from static.closed_forms import KNOWN, local
from tiebreak.errors import InvalidArgument
from tiebreak.results import Point
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.static import evaluate, solve


def solved(text, **options):
    return solve(Experiment(text), seed=0, **options)


def scored(text, x, **options):
    return evaluate(Experiment(text), [Point({"x": value}, 1) for value in x], seed=0, **options)


def support(result):
    return np.array([(point.design["x"], point.weight) for point in result.points]).T


@pytest.mark.parametrize("name", KNOWN)
def test_a_known_optimum_is_found(name):
    result = solved(KNOWN[name].text)
    efficiency, error = KNOWN[name].judge(result)

    assert 0.999 <= result.efficiency_bound <= efficiency + 1e-5 <= 1.0001
    assert abs(error) < 1e-4
    assert (result.goal, result.comparisons) == ("estimate", [])


def test_psi_is_the_variance_function_less_the_number_of_targets():
    (curve,) = solved(KNOWN["degree_2"].text).curves
    x = np.array(curve.values)

    assert curve.psi == pytest.approx(4.5 * x**2 * (x**2 - 1), abs=2e-3)


def test_standard_errors_are_those_of_least_squares():
    known = KNOWN["emax"]
    plan = solved(known.text, runs=31).plan
    x, runs = np.array([(each.design["x"], each.runs) for each in plan.allocations]).T

    assert sorted(runs) == [10, 10, 11]
    assert [(e.target, e.value) for e in plan.standard_errors] == [
        ("e0", 1),
        ("rise", 10),
        ("ed50", 25),
    ]
    assert [e.error for e in plan.standard_errors] == pytest.approx(
        np.sqrt(known.covariance(x, runs).diagonal()), rel=1e-5
    )


def test_a_users_design_gets_its_d_efficiency_and_the_optimum():
    known, x = KNOWN["emax"], [0, 37.5, 75, 112.5, 150]
    result = scored(known.text, x)
    efficiency, error = known.judge(result)

    assert result.efficiency_bound == pytest.approx(efficiency, rel=1e-3)
    assert abs(error) < 1e-6
    assert [point.design["x"] for point in result.optimum] == pytest.approx(known.points, abs=0.3)


def test_too_few_points_or_runs_are_worth_nothing():
    result, plan = (
        scored(KNOWN["degree_5"].text, [-1, -0.5, 0, 0.5, 1]),
        solved(KNOWN["emax"].text, runs=2).plan,
    )

    assert (result.criterion, result.efficiency_bound, result.standard_errors) == (-np.inf, 0, [])
    assert "cannot estimate" in result.message
    assert (plan.efficiency, plan.standard_errors) == (0, [])


def test_a_singular_optimum_comes_with_a_warning():
    assert "cannot fit all the parameters" in solved(KNOWN["slope_of_a_quadratic"].text).message
    assert "cannot fit" not in solved(KNOWN["cubic_term"].text).message


def test_a_target_that_follows_from_another_changes_nothing():
    one, both = (
        solved(KNOWN["emax_ed90"].text.replace('["ed90"]', names))
        for names in ('["ed90"]', '["ed90", "ed50"]')
    )

    assert both.criterion == pytest.approx(one.criterion, abs=1e-3)
    assert both.standard_errors[0].error == pytest.approx(9 * both.standard_errors[1].error)


def test_the_log_determinant_is_averaged_over_models_and_priors():
    result = solved("""
        goal = "estimate"
        design.x = { min = 0, max = 10 }
        [models.line]
        probability = 1
        atoms = { a = [0], b = [1] }
        responses.y = "normal(a + b * x, 1)"
        [models.decay]
        probability = 3
        parameters.k = "uniform(0.3, 2)"
        responses.y = "normal(exp(-k * x), 1)"
    """)
    k, grid = np.linspace(0.3, 2, 801)[1::2, None], np.linspace(0, 10, 501)
    x, w = support(result)
    line = np.vander(x, 2).T
    matrix, decay = line * w @ line.T, (x * np.exp(-k * x)) ** 2 @ w
    variance = np.einsum(
        "xi,ij,xj->x", np.vander(grid, 2), np.linalg.inv(matrix), np.vander(grid, 2)
    )
    derivative = variance / 4 + 0.75 * ((grid * np.exp(-k * grid)) ** 2 / decay[:, None]).mean(
        axis=0
    )

    exact = np.log(np.linalg.det(matrix)) / 4 + 0.75 * np.log(decay).mean()
    assert abs(result.criterion - exact) < 4 * result.sampling_error < 0.05
    assert derivative.max() < 1.25 * 1.003


def information(log_density, theta, y, counts=False):
    scores = optimize.approx_fprime(theta, lambda t: log_density(y, *t), 1e-7).T
    terms = scores * scores[:, None] * np.exp(log_density(y, *theta))
    return terms.sum(axis=-1) if counts else integrate.trapezoid(terms, y)


LINE, POSITIVE, COUNTS = (
    np.linspace(-90, 90, 36_000),
    np.geomspace(1e-9, 200, 20_000),
    np.arange(300),
)


@pytest.mark.parametrize(
    ("response", "log_density", "y"),
    [
        ("normal(a, a * b)", lambda y, a, b: stats.norm.logpdf(y, a, a * b), LINE),
        ("student_t(4, a, b)", lambda y, a, b: stats.t.logpdf(y, 4, a, b), LINE),
        ("laplace(a, b)", stats.laplace.logpdf, LINE),
        ("gamma(a, b)", lambda y, a, b: stats.gamma.logpdf(y, a, scale=1 / b), POSITIVE),
        ("weibull(a, b)", lambda y, a, b: stats.weibull_min.logpdf(y, a, scale=b), POSITIVE),
        (
            "inverse_gaussian(a, b)",
            lambda y, a, b: stats.invgauss.logpdf(y, a / b, scale=b),
            POSITIVE,
        ),
        ("neg_binomial(a, b)", lambda y, a, b: stats.nbinom.logpmf(y, b, b / (a + b)), COUNTS),
        ("beta_binomial(299, a, b)", lambda y, a, b: stats.betabinom.logpmf(y, 299, a, b), COUNTS),
        (
            "mixture(0.9, normal(a, b), normal(0, 20))",
            lambda y, a, b: np.log(0.9 * stats.norm.pdf(y, a, b) + 0.1 * stats.norm.pdf(y, 0, 20)),
            LINE,
        ),
    ],
)
def test_each_familys_information_agrees_with_its_scores(response, log_density, y):
    exact = information(log_density, [2, 1.5], y, counts=y is COUNTS)

    assert solved(local(0, 0, response, a=2, b=1.5)).criterion == pytest.approx(
        np.log(np.linalg.det(exact)), abs=2e-3
    )


@pytest.mark.parametrize(
    ("readings", "edges"),
    [("below = 2.5", np.linspace(2.5, 12, 4000)), ("resolution = 2", np.arange(-9, 14, 2))],
)
def test_limits_and_rounding_cost_information(readings, edges):
    def log_mass(_, a, b):
        return np.log(np.diff(stats.norm.cdf(edges, a, b), prepend=0, append=1) + 1e-300)

    result = solved(local(0, 0, "normal(a, b)", f"readings.y.{readings}", a=2, b=1.5))
    exact = information(log_mass, [2, 1.5], None, counts=True)

    assert result.criterion == pytest.approx(np.log(np.linalg.det(exact)), abs=2e-3)


def test_parameters_that_cannot_be_told_apart_are_named_but_their_product_is_served():
    text = local(0, 5, "normal(c + a * b * x, 1)", "TOP", 'define.slope = "a * b"', a=2, b=3, c=0)
    with pytest.raises(InvalidArgument, match="no design in these ranges can estimate a, b:"):
        solved(text.replace("TOP", ""))
    result = solved(text.replace("TOP", 'targets = ["slope"]'))

    assert result.standard_errors[0].error == pytest.approx(1 / 2.5, rel=1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'design.x.values = [1]\nmodels.m.responses.y = "normal(x, 1)"',
            "no parameter to estimate",
        ),
        (local(0, 1, "uniform(0, a + x)", a=1), "depend on fitted parameters"),
        (local(0, 1, "normal(x > a, 1)", a=0.4), "no usable derivative in a"),
        (local(0, 1, "normal(a / x, 1)", a=1), "grows without limit"),
    ],
)
def test_a_file_with_no_best_design_is_refused(text, message):
    with pytest.raises(InvalidArgument, match=message):
        solved(text)
