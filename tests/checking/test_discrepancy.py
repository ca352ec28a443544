"""The pieces of the examination, against dense linear algebra and quadrature."""

import numpy as np
import pytest
from scipy import integrate, stats

from support import experiment_of, fitted, model_of
from tiebreak_server.checking.discrepancy import SCALES, Discrepancy, Kernel
from tiebreak_server.checking.linearisation import Linearisation, interval_scores
from tiebreak_server.modeling.observation import Observation

KERNEL = Kernel(0.3, np.inf, 2.0)


def line(x, y):
    model = model_of("normal(a + b * x, 0.5)", a="normal(0, 2)", b="normal(1, 3)")
    rows = [Observation({"x": a}, {"y": b}) for a, b in zip(x, y, strict=True)]
    return Linearisation(fitted(experiment_of({"m": model}), rows).belief.posteriors[0])


def covariance(x, amplitude, scale):
    misfit = amplitude**2 * np.exp(-((x[:, None] - x) ** 2) / (2 * KERNEL.length**2))
    return 4 + 9 * np.outer(x, x) + 0.25 * (misfit + scale**2 * np.eye(len(x)))


@pytest.mark.parametrize(
    ("low", "high"), [(-np.inf, 0), (-0.3, 1.2), (2, np.inf), (5, 5.1), (-9, -8)]
)
def test_an_interval_has_the_moments_of_a_truncated_normal(low, high):
    score, precision = interval_scores(stats.norm.cdf([high]), stats.norm.sf([low]))

    mean, variance = stats.truncnorm(low, high).stats()
    assert (score[0], precision[0]) == pytest.approx((mean, 1 - variance), abs=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_evidence_ratios_are_those_of_the_joint_normal(seed):
    rng = np.random.default_rng(seed)
    x = rng.choice(np.linspace(0, 1, 9), 70)
    y = 1 + np.sin(5 * x) * seed / 3 + rng.normal(0, 0.5, 70)
    found = Discrepancy(line(x, y), x[:, None], [0 * x], [KERNEL]).responses["y"].log_weights[0]

    def exact(amplitude, scale):
        return stats.multivariate_normal(x, covariance(x, amplitude, scale)).logpdf(y)

    stated, twice = SCALES.searchsorted([1, 2.2])
    prior = np.log([0.9, 0.35 / 0.65])
    assert [found[1, stated], found[0, twice]] - found[0, stated] - prior == pytest.approx(
        [exact(2, 1) - exact(0.25, 1), exact(0.25, 2.2) - exact(0.25, 1)], abs=0.01
    )


def test_the_posterior_of_the_misfit_is_that_of_kriging():
    rng = np.random.default_rng(0)
    x, new = rng.random(12), np.array([0.1, 0.55, 1.0])
    y = np.cos(6 * x) + rng.normal(0, 0.5, 12)
    own = Discrepancy(line(x, y), x[:, None], [0 * x], [KERNEL]).responses["y"]
    field = own.field((0, 1, int(SCALES.searchsorted(1))), np.column_stack([new, 0 * new]))

    prior = 4 * np.exp(-((np.append(x, new)[:, None] - new) ** 2) / (2 * KERNEL.length**2))
    gain = np.linalg.solve(covariance(x, 2, 1), 0.5 * prior[:12]).T
    assert field.mean == pytest.approx(gain @ (y - x), abs=1e-3)
    assert field.covariance() == pytest.approx(prior[12:] - 0.5 * gain @ prior[:12], abs=1e-3)


def test_deletion_residuals_are_the_scores_given_the_other_rows():
    x, y = np.array([0, 0.1, 0.2, 0.3, 1.0]), np.array([0.2, -0.4, 0.9, 0.1, 6.0])
    precision = np.linalg.inv(covariance(x, 0, 1))

    expected = precision @ (y - x) / np.sqrt(np.diagonal(precision))
    assert line(x, y).deletion_residuals()["y"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("prior", [stats.norm(0, 0.3), stats.norm(1, 30), stats.lognorm(1)])
def test_sensitivity_matches_quadrature_over_the_changed_prior(prior):
    text = (
        "lognormal(0, 1)" if prior.dist.name == "lognorm" else "normal({}, {})".format(*prior.args)
    )
    models = {
        "free": model_of("student_t(4, a, 1)", a=text),
        "zero": model_of("student_t(4, 0, 1)"),
    }
    y = [1.9, 0.3, -0.2, 1.1]
    found = fitted(
        experiment_of(models), [Observation({"x": 0}, {"y": v}) for v in y]
    ).sensitivity()

    z = np.linspace(-60, 60, 60_001)
    a = np.exp(z) if prior.dist.name == "lognorm" else prior.mean() + prior.std() * z
    likelihood = stats.t(4, a[:, None]).pdf(y).prod(axis=1)
    for _, factor, probabilities in (
        variation.as_dict().values() for variation in found.variations
    ):
        evidence = integrate.trapezoid(likelihood * stats.norm(0, factor).pdf(z), z)
        exact = np.log(evidence / stats.t(4).pdf(y).prod())
        assert np.log(probabilities["free"] / probabilities["zero"]) == pytest.approx(
            exact, abs=0.05
        )
    assert len(found.variations) == 4
