"""Every family's divergence, against integrals and sums made with SciPy's distributions."""

from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from tiebreak_server.modeling.arrays import quiet
from tiebreak_server.modeling.distribution import FAMILIES, Continuous
from tiebreak_server.modeling.domains import POSITIVE, REAL
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.model import Prediction
from tiebreak_server.static import solve
from tiebreak_server.static.families import divergence_from
from tiebreak_server.static.joint import JointDivergence

SCIPY = {
    "normal": stats.norm,
    "lognormal": lambda mean, sd: stats.lognorm(sd, scale=np.exp(mean)),
    "student_t": stats.t,
    "uniform": lambda low, high: stats.uniform(low, high - low),
    "loguniform": stats.loguniform,
    "halfnormal": lambda sd: stats.halfnorm(scale=sd),
    "exponential": lambda rate: stats.expon(scale=1 / rate),
    "gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "beta": stats.beta,
    "weibull": lambda shape, scale: stats.weibull_min(shape, scale=scale),
    "inverse_gaussian": lambda mean, shape: stats.invgauss(mean / shape, scale=shape),
    "laplace": stats.laplace,
    "log_laplace": lambda location, scale: stats.loglaplace(1 / scale, scale=np.exp(location)),
    "bernoulli": stats.bernoulli,
    "binomial": stats.binom,
    "beta_binomial": stats.betabinom,
    "poisson": stats.poisson,
    "neg_binomial": lambda mean, size: stats.nbinom(size, size / (size + mean)),
    "categorical": lambda *p: stats.rv_discrete(values=(range(len(p)), p)),
}
PAIRS = [
    (("normal", 1, 2), ("normal", -1, 0.7)),
    (("lognormal", 0.3, 0.5), ("lognormal", 1, 0.8)),
    (("student_t", 3, 0, 1), ("student_t", 7, 2, 0.6)),
    (("uniform", 1, 2), ("uniform", 0, 5)),
    (("loguniform", 1, 20), ("loguniform", 0.1, 50)),
    (("halfnormal", 1), ("halfnormal", 2.5)),
    (("exponential", 1), ("exponential", 0.2)),
    (("gamma", 0.6, 2), ("gamma", 4, 3)),
    (("beta", 2, 0.7), ("beta", 3, 5)),
    (("weibull", 0.7, 2), ("weibull", 1.5, 3)),
    (("weibull", 2, 1), ("lognormal", 0, 0.5)),
    (("inverse_gaussian", 1, 3), ("inverse_gaussian", 1.5, 2)),
    (("inverse_gaussian", 2, 0.5), ("gamma", 1, 0.5)),
    (("gamma", 4, 2), ("inverse_gaussian", 2, 5)),
    (("laplace", 0, 1), ("laplace", 0.3, 2)),
    (("log_laplace", 0, 0.3), ("log_laplace", -1, 0.2)),
    (("laplace", 0, 1), ("normal", 0.3, 1.5)),
    (("bernoulli", 0.9), ("bernoulli", 0.2)),
    (("binomial", 30, 0.1), ("binomial", 30, 0.4)),
    (("beta_binomial", 20, 2, 3), ("beta_binomial", 20, 0.5, 0.4)),
    (("beta_binomial", 300, 0.3, 0.6), ("beta_binomial", 300, 4, 2)),
    (("poisson", 3), ("poisson", 0.5)),
    (("neg_binomial", 40, 2), ("neg_binomial", 25, 2)),
    (("neg_binomial", 400, 0.3), ("neg_binomial", 250, 2)),
    (("categorical", 0.2, 0, 0.8), ("categorical", 0.5, 0.3, 0.2)),
    (("student_t", 3, 1, 1), ("normal", 0, 2)),
    (("normal", 0, 1), ("student_t", 1, 0.5, 0.7)),
    (("normal", 10, 1), ("lognormal", 2.4, 0.2)),
    (("lognormal", 0, 1), ("normal", 1, 2)),
    (("lognormal", 0, 0.6), ("gamma", 3, 2)),
    (("gamma", 0.8, 1), ("lognormal", 0, 1)),
    (("gamma", 2, 1), ("halfnormal", 2)),
    (("exponential", 2), ("gamma", 2, 3)),
    (("uniform", 0.2, 0.6), ("beta", 2, 2)),
    (("beta", 2, 5), ("uniform", 0, 1)),
    (("binomial", 12, 0.3), ("binomial", 20, 0.3)),
    (("binomial", 300, 0.02), ("beta_binomial", 300, 0.4, 9)),
    (("beta_binomial", 300, 5, 0.8), ("binomial", 300, 0.7)),
    (("binomial", 50, 0.3), ("poisson", 12)),
    (("bernoulli", 0.3), ("categorical", 0.2, 0.5, 0.3)),
    (("neg_binomial", 9, 1.5), ("poisson", 7)),
    (("poisson", 200_000), ("neg_binomial", 201_000, 5000)),
]


def ours(name, *arguments):
    return FAMILIES[name](*(np.full((1, 1, 1), float(value)) for value in arguments))


@quiet
def divergence(truth, rival):
    rival = ours(*rival)
    return divergence_from(ours(*truth), type(rival), lambda: rival)(rival).item()


def by_scipy(truth, rival):
    p, q = SCIPY[truth[0]](*truth[1:]), SCIPY[rival[0]](*rival[1:])
    if FAMILIES[truth[0]].discrete:
        k = np.arange(min(p.support()[1], p.mean() + 60 * p.std()) + 1)
        k = k[p.pmf(k) > 0]
        return p.pmf(k) @ (p.logpmf(k) - q.logpmf(k))

    def log_ratio(share):
        y = p.ppf(share)
        return np.nan_to_num(p.logpdf(y) - q.logpdf(y), posinf=0, neginf=0)

    with np.errstate(all="ignore"):
        # SciPy has no far quantiles of the inverse Gaussian.
        end = 1e-13 * (truth[0] == "inverse_gaussian")
        kinks = np.sort([end, 0.5, p.cdf(q.median()), 1 - end])
        return integrate.tanhsinh(log_ratio, kinks[:-1], kinks[1:], rtol=1e-8).integral.sum()


def test_every_family_is_covered():
    assert {truth[0] for truth, rival in PAIRS if truth[0] == rival[0]} == FAMILIES.keys()


@pytest.mark.parametrize(("truth", "rival"), PAIRS, ids=str)
def test_divergence_agrees_with_quadrature(truth, rival):
    assert divergence(truth, rival) == pytest.approx(by_scipy(truth, rival), rel=5e-5)


@given(st.floats(-2, 4), st.floats(-1, 3), st.floats(-0.5, 0.5), st.floats(-1, 1))
def test_counts_of_any_size_and_skew_agree_with_their_sums(log_mean, log_size, shift, stretch):
    truth = ("neg_binomial", 10 ** min(log_mean, 3 + log_size), 10**log_size)
    rival = ("neg_binomial", truth[1] * np.exp(shift), truth[2] * np.exp(stretch))
    assert divergence(truth, rival) == pytest.approx(by_scipy(truth, rival), rel=1e-3, abs=1e-6)


@pytest.mark.parametrize(
    ("truth", "rival"),
    [
        (("normal", 1, 1), ("lognormal", 0, 1)),
        (("student_t", 2, 0, 1), ("normal", 0, 1)),
        (("uniform", 0, 2), ("uniform", 0.1, 3)),
        (("bernoulli", 0.5), ("bernoulli", 1)),
        (("poisson", 1), ("poisson", 0)),
        (("poisson", 3), ("binomial", 5, 0.5)),
    ],
    ids=str,
)
def test_divergence_is_infinite_when_the_rival_cannot_give_the_truths_outcomes(truth, rival):
    assert divergence(truth, rival) == np.inf


def test_a_beta_binomial_that_is_all_but_certain_keeps_a_finite_divergence():
    found = divergence(("beta_binomial", 3, 9, 1e-25), ("beta_binomial", 3, 2, 1))

    assert found == pytest.approx(-stats.betabinom.logpmf(3, 3, 2, 1))
    assert divergence(("beta_binomial", 3, 9, 0), ("beta_binomial", 3, 2, 0)) == pytest.approx(0)


def test_certain_outcomes_that_agree_have_no_divergence():
    for same in (("bernoulli", 0), ("bernoulli", 1), ("poisson", 0), ("binomial", 0, 0.5)):
        assert divergence(same, same) == 0


@pytest.mark.parametrize(
    "rival_pairs", [{}, {("b", "c"): -0.4}, {("b", "a"): 0.3, ("a", "c"): 0.5}]
)
def test_correlated_noise_agrees_with_the_multivariate_formula(rival_pairs):
    def both(means, sds, pairs):
        matrix = np.eye(3)
        for (first, second), rho in pairs.items():
            i, j = "abc".index(first), "abc".index(second)
            matrix[i, j] = matrix[j, i] = rho
        responses = {n: ours("normal", m, s) for n, m, s in zip("abc", means, sds, strict=True)}
        correlations = {pair: np.float64(rho) for pair, rho in pairs.items()}
        return Prediction(responses, correlations), np.array(means), matrix * np.outer(sds, sds)

    truth, m, p = both([0, 1, 2], [1, 2, 0.5], {("a", "b"): 0.7})
    rival, n, q = both([0.5, 0, 2.2], [1.5, 1, 0.6], rival_pairs)
    ratio = np.linalg.solve(q, p)
    exact = np.trace(ratio) - 3 - np.log(np.linalg.det(ratio)) + (m - n) @ np.linalg.solve(q, m - n)
    target = JointDivergence.of(truth, dict.fromkeys("abc", FAMILIES["normal"]), lambda: rival)

    assert target(rival).item() == pytest.approx(exact / 2)


def test_a_new_family_needs_only_its_class(monkeypatch):
    class Gumbel(Continuous):
        domains: ClassVar = {"location": REAL, "scale": POSITIVE}

        def support(self):
            return -np.inf, np.inf

        def log_density(self, y):
            z = (y - self.arguments[0]) / self.arguments[1]
            return -z - np.exp(-z) - np.log(self.arguments[1])

        def from_normal(self, z):
            return self.arguments[0] - self.arguments[1] * np.log(-stats.norm.logcdf(z))

    monkeypatch.setitem(FAMILIES, "gumbel", Gumbel)
    text = """
        design.x = { min = 0, max = 1 }
        static.comparisons = [{ truth = "sloped", rival = "flat" }]
        models.sloped.responses.y = "gumbel(x, 1)"
        models.flat = { responses.y = "gumbel(a, 1)", bounds.a = [-5, 5] }
    """
    result = solve(Experiment(text), seed=0)

    # With weight w at x = 1, the criterion is w + log(1 - w + w / e).
    w = 1 / (1 - np.exp(-1)) - 1
    assert result.criterion == pytest.approx(w + np.log(1 - w + w / np.e), rel=1e-4)
    assert result.points[1].weight == pytest.approx(w, abs=0.002)
