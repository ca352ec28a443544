"""Limits, rounding and mixtures, against SciPy's integrals and sums."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from tiebreak.errors import InvalidArgument
from tiebreak.results import Point
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.static import evaluate, solve


class Mixed:
    def __init__(self, share, first, second):
        self.parts = (share, first), (1 - share, second)

    def __getattr__(self, method):
        return lambda y: sum(share * getattr(part, method)(y) for share, part in self.parts)


def exact(p, q, below=None, above=None, resolution=None, counts=False):
    """Return the divergence of what the instrument reports."""
    low, high = -80 if below is None else below, 80 if above is None else above
    if counts:
        k = np.arange(below or 0, (above or 2000) + 1)
        own, other = (np.r_[d.cdf(k[0] - 1), d.pmf(k), d.sf(k[-1])] for d in (p, q))
        return special.rel_entr(own, other)[own > 1e-30].sum()
    if resolution:
        edges = np.unique(((np.arange(-4000, 4000) + 0.5) * resolution).clip(low, high))
        own, other = (
            np.r_[
                d.cdf(edges[0]),
                np.maximum(np.diff(d.cdf(edges)), -np.diff(d.sf(edges))),
                d.sf(edges[-1]),
            ]
            for d in (p, q)
        )
        return special.rel_entr(own, other)[own > 1e-30].sum()
    y = np.linspace(low, high, 40_001)
    own, other = np.maximum(p.pdf(y), 1e-300), np.maximum(q.pdf(y), 1e-300)
    tails = [(p.cdf(low), q.cdf(low)), (p.sf(high), q.sf(high))]
    inside = integrate.simpson(own * np.log(own / other), x=y)
    return inside + sum(a * np.log(a / b) for a, b in tails if a > 1e-12)


def duel(truth, rival, readings, design="values = [0]", more=""):
    stated = ", ".join(f"{key} = {value}" for key, value in readings.items())
    return Experiment(f"""
        design.x = {{ {design} }}
        {f"readings.y = {{ {stated} }}" if stated else ""}
        static.comparisons = [{{ truth = "truth", rival = "rival" }}]
        models.truth.responses.y = "{truth}"
        models.rival.responses.y = "{rival}"
        {more}
    """)


N, OUTLIERS = stats.norm, "mixture(0.9, normal(0, 1), normal(0, 10))"
ROUGH = Mixed(0.9, N(0, 1), N(0, 10))
INFLATED = Mixed(0.3, stats.poisson(0), stats.poisson(200))


@pytest.mark.parametrize(
    ("truth", "rival", "p", "q", "readings"),
    [
        ("normal(0, 1)", "normal(0.7, 1.3)", N(), N(0.7, 1.3), {"below": 0.2}),
        ("normal(0, 1)", "normal(-2, 0.8)", N(), N(-2, 0.8), {"below": -1, "above": 0.5}),
        ("normal(-9, 1)", "normal(1, 1)", N(-9), N(1), {"below": 0}),
        (
            "lognormal(0, 0.5)",
            "lognormal(0.3, 0.4)",
            stats.lognorm(0.5),
            stats.lognorm(0.4, scale=np.exp(0.3)),
            {"below": 0.8},
        ),
        ("gamma(3, 2)", "normal(1, 1)", stats.gamma(3, scale=0.5), N(1), {"below": 1, "above": 3}),
        ("normal(0.3, 1)", "normal(0.5, 1)", N(0.3), N(0.5), {"resolution": 3}),
        ("normal(0.3, 1)", "normal(1, 1.5)", N(0.3), N(1, 1.5), {"resolution": 0.3}),
        ("normal(0.3, 1)", "normal(4, 1)", N(0.3), N(4), {"resolution": 0.02}),
        ("normal(0.3, 1)", "normal(1, 1)", N(0.3), N(1), {"resolution": 1, "below": 0.2}),
        ("normal(0, 1)", "laplace(0.2, 0.8)", N(), stats.laplace(0.2, 0.8), {}),
        (OUTLIERS, "normal(0.5, 3)", ROUGH, N(0.5, 3), {}),
        (OUTLIERS, "student_t(2, 0, 1)", ROUGH, stats.t(2), {}),
        ("normal(0.5, 1.2)", OUTLIERS, N(0.5, 1.2), ROUGH, {}),
        (
            "mixture(0.4, normal(-3, 0.5), normal(2, 1))",
            OUTLIERS,
            Mixed(0.4, N(-3, 0.5), N(2)),
            ROUGH,
            {},
        ),
        (
            "truncated(normal(1, 1), 0, inf)",
            "truncated(normal(0, 2), 0, inf)",
            stats.truncnorm(-1, 99, 1),
            stats.truncnorm(0, 99, 0, 2),
            {"below": 1e-9},
        ),
    ],
)
def test_divergence_of_reported_readings_agrees_with_the_integral(truth, rival, p, q, readings):
    found = solve(duel(truth, rival, readings), seed=0).criterion

    assert found == pytest.approx(exact(p, q, **readings), rel=2e-3 if "laplace" in rival else 1e-3)


@pytest.mark.parametrize(
    ("truth", "rival", "p", "q", "readings"),
    [
        ("poisson(280)", "poisson(300)", stats.poisson(280), stats.poisson(300), {"above": 290}),
        (
            "poisson(3)",
            "neg_binomial(2, 4)",
            stats.poisson(3),
            stats.nbinom(4, 4 / 6),
            {"below": 2},
        ),
        (
            "mixture(0.3, poisson(0), poisson(200))",
            "neg_binomial(140, 1)",
            INFLATED,
            stats.nbinom(1, 1 / 141),
            {},
        ),
        (
            "poisson(190)",
            "mixture(0.3, poisson(0), poisson(200))",
            stats.poisson(190),
            INFLATED,
            {},
        ),
    ],
)
def test_divergence_of_reported_counts_agrees_with_the_sum(truth, rival, p, q, readings):
    found = solve(duel(truth, rival, readings), seed=0).criterion

    assert found == pytest.approx(exact(p, q, counts=True, **readings), rel=1e-3)


@pytest.mark.parametrize("readings", [{"below": 0.05}, {"below": 0.05, "resolution": 0.01}])
def test_no_run_is_spent_where_the_assay_reads_nothing(readings):
    experiment = duel(
        "lognormal(log(8 * exp(-0.4 * x) + 2 * exp(-0.17 * x)), 0.15)",
        "lognormal(log(10) - k * x, 0.15)",
        readings,
        "min = 0.5, max = 48, step = 0.5",
        "models.rival.bounds.k = [0, 5]",
    )
    result = solve(experiment, seed=0)
    blind = evaluate(experiment, [Point({"x": 48}, 1)], seed=0)

    assert result.efficiency_bound >= 0.999
    assert max(point.design["x"] for point in result.points) < 22
    assert "cannot separate" in blind.message


def test_a_mixture_cannot_gain_from_a_spike():
    experiment = duel(
        "normal(x^2, 1)",
        "mixture(w, normal(a, 1), normal(b, s))",
        {},
        "values = [0, 0.1]",
        "models.rival.bounds = { w = [0.9, 1], a = [-1, 1], b = [-1, 1], s = [1e-9, 1e-3] }",
    )

    assert solve(experiment, seed=0).criterion == pytest.approx(0.005**2 / 2, rel=0.02)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('shared.responses.z = "normal(y, 1)"', "responses.z: depends on the response y"),
        ('shared.state.v = { initial = 0, update = "v + y" }', "truth.state: with state"),
        ('search.constraints = ["probability(y > 7) < 0.05"]', r"constraints\[0\]: probability"),
        (
            'shared = { responses.z = "normal(0, 1)", correlation.y.z = 0.5 }\n'
            "readings.z.below = 0",
            "readings.z: .*both limits and a correlation",
        ),
    ],
)
def test_what_a_static_design_cannot_allow_for_is_refused_by_name(more, message):
    with pytest.raises(InvalidArgument, match=message):
        solve(duel("normal(x, 1)", "normal(1, 1)", {}, more=more), seed=0)
