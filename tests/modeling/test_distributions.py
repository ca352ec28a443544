"""Every family against SciPy's."""

import numpy as np
import pytest
from scipy import special, stats

from support import experiment_of, model_of
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.distribution import FAMILIES

CASES = {
    "normal": ((1, 2), stats.norm(1, 2)),
    "lognormal": ((0.5, 0.8), stats.lognorm(0.8, scale=np.exp(0.5))),
    "student_t": ((3, 1, 2), stats.t(3, 1, 2)),
    "uniform": ((-1, 3), stats.uniform(-1, 4)),
    "loguniform": ((0.1, 30), stats.loguniform(0.1, 30)),
    "halfnormal": ((2,), stats.halfnorm(scale=2)),
    "exponential": ((0.5,), stats.expon(scale=2)),
    "gamma": ((0.7, 3), stats.gamma(0.7, scale=1 / 3)),
    "beta": ((2, 0.6), stats.beta(2, 0.6)),
    "laplace": ((1, 2), stats.laplace(1, 2)),
    "log_laplace": ((0.5, 0.3), stats.loglaplace(1 / 0.3, scale=np.exp(0.5))),
    "weibull": ((1.5, 4), stats.weibull_min(1.5, scale=4)),
    "inverse_gaussian": ((2, 3), stats.invgauss(2 / 3, scale=3)),
    "bernoulli": ((0.3,), stats.bernoulli(0.3)),
    "binomial": ((12, 0.3), stats.binom(12, 0.3)),
    "beta_binomial": ((12, 0.5, 2), stats.betabinom(12, 0.5, 2)),
    "poisson": ((4.5,), stats.poisson(4.5)),
    "neg_binomial": ((6, 2), stats.nbinom(2, 2 / 8)),
    "categorical": ((0.2, 0.5, 0.3), stats.rv_discrete(values=([0, 1, 2], [0.2, 0.5, 0.3]))),
}
Y = np.array([-2, 0.3, 0.9, 1, 2, 2.5, 7, 12, 40])
every_family = pytest.mark.parametrize("name", FAMILIES)


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def pair(name):
    arguments, reference = CASES[name]
    return FAMILIES[name](*map(np.float64, arguments)), reference


def prior_of(**priors):
    return experiment_of({"m": model_of("normal(0, 1)", **priors)}).models[0].prior


@every_family
def test_density_and_tails_agree_with_scipy(name):
    ours, reference = pair(name)
    y = Y[Y != 1] if name == "beta" else Y
    whole = np.floor(y) if ours.discrete else y

    expected = reference.logpmf(y) if ours.discrete else reference.logpdf(y)
    np.testing.assert_allclose(ours.log_density(y), expected, rtol=1e-9)
    np.testing.assert_allclose(ours.cdf(y), reference.cdf(whole), rtol=1e-9)
    np.testing.assert_allclose(ours.sf(y), reference.sf(whole), rtol=1e-7, atol=1e-15)


@every_family
def test_moments_and_draws_agree_with_scipy(name):
    ours, reference = pair(name)
    draws = ours.sample(np.random.default_rng(0), (20_000,))
    below = reference.cdf(middle := reference.ppf(0.4))

    assert ours.mean_sd() == pytest.approx((reference.mean(), reference.std()))
    assert np.mean(draws <= middle) == pytest.approx(below, abs=4 * 0.5 / np.sqrt(len(draws)))


@every_family
def test_as_a_prior_it_has_scipys_quantiles(name):
    arguments, reference = CASES[name]
    z = np.array([-5, -1.1, 0.05, 0.7, 2.2, 5])

    found = prior_of(p=f"{name}({', '.join(map(str, arguments))})").from_normal(z[None])["p"]
    np.testing.assert_allclose(found, reference.ppf(special.ndtr(z)), rtol=3e-4)


@every_family
def test_an_invalid_argument_gives_nan_for_that_particle_alone(name):
    arguments = [np.array([value, value], dtype=float) for value in CASES[name][0]]
    arguments[-1][1] = -5

    found = FAMILIES[name](*arguments).log_density(np.float64(0.5 if name == "beta" else 1))
    assert np.isfinite(found[0])
    assert np.isnan(found[1])


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("truncated(normal(1, 2), 0, inf)", stats.truncnorm(-0.5, np.inf, 1, 2)),
        ("truncated(normal(0, 1), 30, 31)", stats.truncnorm(30, 31)),
        ("truncated(exponential(1), 0, 2)", stats.truncexpon(2)),
    ],
)
def test_a_truncated_prior_has_scipys_quantiles(text, reference):
    z = np.linspace(-4, 4, 9)

    np.testing.assert_allclose(
        prior_of(p=text).from_normal(z[None])["p"], reference.ppf(special.ndtr(z)), rtol=1e-6
    )


def test_a_prior_may_depend_on_a_later_parameter():
    prior = prior_of(part="uniform(0, whole)", whole="gamma(2, 1)")
    values = prior.from_normal(sobol.normal(2, 4096))

    # A uniform share of a Gamma(2) is exponential.
    assert stats.kstest(values["part"], stats.expon.cdf).statistic < 0.01
    assert prior.supports()["part"] == (0, np.inf)


def test_nearly_binomial_and_nearly_poisson_counts_keep_their_digits():
    k, big = np.arange(11.0), np.float64(1e17)

    found = FAMILIES["beta_binomial"](np.float64(10), big, 3 * big).log_density(k)
    np.testing.assert_allclose(found, stats.binom.logpmf(k, 10, 0.25), atol=1e-4)
    found = FAMILIES["neg_binomial"](np.float64(4), big).log_density(k)
    np.testing.assert_allclose(found, stats.poisson.logpmf(k, 4), atol=1e-4)
