"""Long tables, whose likelihood is interpolated between particles wherever that is safe."""

import numpy as np
import pytest
from scipy import special, stats

from support import experiment_of, fitted, model_of
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive.interpolation import interpolated


def log_evidence(model, x, y):
    rows = [Observation({"x": a}, {"y": b}) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    return fitted(experiment_of({"m": model}), rows).standing().log_evidence["m"]


@pytest.mark.parametrize("terms", [1, 3, 7])
def test_a_regression_has_the_evidence_of_its_closed_form(terms):
    rng, n = np.random.default_rng(terms), 3000
    x = rng.random(n)
    basis = np.cos(np.pi * x[:, None] * np.arange(terms))
    y = basis @ rng.standard_normal(terms) + rng.standard_normal(n)
    mean = " + ".join(f"b{j} * cos({j} * pi * x)" for j in range(terms))
    model = model_of(f"normal({mean}, 1)", **{f"b{j}": "normal(0, 1)" for j in range(terms)})
    precision, pull = basis.T @ basis + np.eye(terms), y @ basis
    deviance = y @ y - pull @ np.linalg.solve(precision, pull) + np.linalg.slogdet(precision)[1]

    assert log_evidence(model, x, y) == pytest.approx(
        -(deviance + n * np.log(2 * np.pi)) / 2, abs=0.02
    )


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("poisson(20 * exp(-k * x))", lambda k, x: stats.poisson(20 * np.exp(-k * x))),
        ("laplace(k * x, 0.5)", lambda k, x: stats.laplace(k * x, 0.5)),
        ("uniform(0, 1 + k * x)", lambda k, x: stats.uniform(0, 1 + k * x)),
        ("normal(3 * x > k, 2)", lambda k, x: stats.norm(1.0 * (3 * x > k), 2)),
    ],
)
def test_smooth_kinked_and_cut_off_likelihoods_agree_with_quadrature(response, family):
    rng = np.random.default_rng(0)
    x = rng.random(2000)
    y = family(1.0, x).rvs(random_state=rng).astype(float)
    k = np.linspace(0.8, 1.2, 4001)[:, None]
    rivals = family(k, x)
    heights = getattr(rivals, "logpmf" if "poisson" in response else "logpdf")(y).sum(axis=1)
    exact = special.logsumexp(heights) + np.log(1e-4 / 2)

    assert log_evidence(model_of(response, k="uniform(0, 2)"), x, y) == pytest.approx(
        exact, abs=0.03
    )


def peak(z):
    return -(z * z).sum(axis=0) / 2 + 0.01 * z[0] ** 3 + 1e-4 * np.exp(z[-1] / 2)


@pytest.mark.parametrize(
    ("surface", "share"),
    [
        (peak, 0.35),
        (lambda z: peak(z) + 0.2 * abs(z[0] - 0.3), 1),
        (lambda z: np.where(z[0] > 2.5, -np.inf, peak(z)), 1),
        (lambda z: -(z[0] ** 2) / 2 + 30 * np.exp(-(((z[1] - 0.2) / 0.002) ** 2)), 1),
    ],
    ids=["smooth", "kink", "edge", "needle on a plateau"],
)
@pytest.mark.parametrize("d", [2, 4])
def test_only_a_smooth_peak_is_interpolated_and_every_value_is_right(surface, share, d):
    rng, evaluated = np.random.default_rng(d), []
    z = rng.standard_t(8, (d, 2048)) * np.where(rng.random(2048) < 1 / 16, 5, 1)
    # Parameters come in any units, and may be closely correlated.
    points = 1e3 + np.cumsum(z, axis=0) * np.geomspace(1e-4, 1e2, d)[:, None]

    found = interpolated(points, lambda rows: evaluated.extend(rows) or surface(z[:, rows]))

    assert found == pytest.approx(surface(z), abs=0.002)
    assert len(evaluated) <= share * 2048
