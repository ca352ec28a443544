"""Evidence against closed forms, quadrature and reference values."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from support import (
    case_text,
    experiment_of,
    fitted,
    model_of,
    reference_cases,
    reference_observations,
)
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation

both_ways = pytest.mark.parametrize("table", [True, False], ids=["table", "rows"])


def readings(xs, ys):
    return [Observation({"x": x}, {"y": y}) for x, y in zip(xs, ys, strict=True)]


def evidence(experiment, observations, seed=0, table=True):
    standing = fitted(experiment, observations, seed, table).standing()
    assert standing.observations == len(observations)
    return standing.log_evidence["m"], standing.log_evidence_error["m"]


def by_quadrature(likelihood, prior):
    return np.log(integrate.quad(lambda u: likelihood(prior.ppf(u)), 0, 1, limit=200)[0])


@both_ways
@pytest.mark.parametrize("case", reference_cases(), ids=lambda c: f"{c['spec']}-{c['rows']}")
def test_evidence_meets_the_reference_values(case, table):
    experiment = Experiment(case_text(case["spec"].removesuffix(".toml")))
    standing = fitted(experiment, reference_observations(case, experiment), 1, table).standing()

    assert standing.log_evidence == pytest.approx(case["log_evidence"], abs=0.05)
    assert standing.held == standing.flagged == ()


def test_the_stated_error_covers_the_true_one_for_a_skewed_conjugate_model():
    experiment = experiment_of({"m": model_of("poisson(rate)", rate="gamma(0.7, 0.1)")})
    counts = np.array([0, 1, 0, 0, 2, 0, 0, 0, 1, 0.0])
    shape, rate = 0.7 + counts.sum(), 0.1 + len(counts)
    exact = special.gammaln(shape) - shape * np.log(rate) - special.gammaln(counts + 1).sum()
    exact -= special.gammaln(0.7) - 0.7 * np.log(0.1)
    rows = readings(0 * counts, counts)
    found, error = np.array([evidence(experiment, rows, seed, False) for seed in range(30)]).T

    assert np.sqrt(np.mean((found - exact) ** 2)) < 0.003
    assert np.mean(abs(found - exact) < 3 * error) >= 0.9


@pytest.mark.parametrize(("size", "table"), [(12, True), (12, False), (20, True)])
def test_a_linear_model_of_many_parameters_meets_its_closed_form(size, table):
    terms = " + ".join(f"b{k} * cos({k} * x)" for k in range(size))
    priors = {f"b{k}": "normal(0, 2)" for k in range(size)}
    rng = np.random.default_rng(size)
    x = rng.uniform(0, 3, 40)
    basis = np.cos(np.arange(size) * x[:, None])
    y = basis @ rng.normal(0, 2, size) + rng.normal(0, 0.3, len(x))
    exact = stats.multivariate_normal(cov=4 * basis @ basis.T + 0.09 * np.eye(len(x))).logpdf(y)
    experiment = experiment_of({"m": model_of(f"normal({terms}, 0.3)", **priors)})

    assert evidence(experiment, readings(x, y), table=table)[0] == pytest.approx(exact, abs=0.1)


GROUPED = "\n[given]\nplate = {}"


@both_ways
def test_a_random_intercept_with_20_groups_meets_its_closed_form(table):
    body = model_of(
        "normal(a + b * x + u, 0.3)", a="normal(0, 2)", b="normal(0, 2)", tau="halfnormal(1)"
    )
    experiment = experiment_of({"m": body + '\ngroups.plate.u = "normal(0, tau)"'}, top=GROUPED)
    rng = np.random.default_rng(3)
    plate, x = rng.permutation(np.repeat(np.arange(20), 3)), rng.random(60)
    y = 1 - x + rng.normal(0, 0.8, 20)[plate] + rng.normal(0, 0.3, 60)
    fixed, same = 4 + 4 * np.outer(x, x) + 0.09 * np.eye(60), plate[:, None] == plate
    exact = by_quadrature(
        lambda tau: stats.multivariate_normal(cov=fixed + tau**2 * same).pdf(y), stats.halfnorm()
    )
    rows = [
        Observation({"x": a}, {"y": b}, {"plate": p}) for a, b, p in zip(x, y, plate, strict=True)
    ]

    assert evidence(experiment, rows, table=table)[0] == pytest.approx(exact, abs=0.03)


def test_a_group_effect_inside_a_nonlinear_model_agrees_with_quadrature():
    body = model_of("binomial(12, expit(a + u))", a="normal(0, 1)")
    experiment = experiment_of({"m": body + '\ngroups.plate.u = "normal(0, 1.5)"'}, top=GROUPED)
    counts = {"A": [12, 12], "B": [3, 5], "C": [0], "D": [7, 9, 8]}
    u = stats.norm(0, 1.5).ppf((np.arange(4000) + 0.5) / 4000)[:, None]
    exact = by_quadrature(
        lambda a: np.prod(
            [stats.binom.pmf(k, 12, special.expit(a + u)).prod(1).mean() for k in counts.values()]
        ),
        stats.norm(),
    )
    rows = [Observation({"x": 0}, {"y": k}, {"plate": p}) for p, ks in counts.items() for k in ks]

    assert evidence(experiment, rows, table=False)[0] == pytest.approx(exact, abs=0.01)


@both_ways
def test_censored_and_missing_readings_agree_with_quadrature(table):
    body = model_of({"y": "lognormal(a, 0.5)", "k": "poisson(3 * exp(a))"}, a="normal(0, 1)")
    given = [{"y": "<0.6", "k": 1}, {"k": ">2"}, {"y": 0.9}, {"y": ">0.7", "k": "<4"}]

    def likelihood(a):
        y, k = stats.lognorm(0.5, scale=np.exp(a)), stats.poisson(3 * np.exp(a))
        return y.cdf(0.6) * k.pmf(1) * k.sf(2) * y.pdf(0.9) * y.sf(0.7) * k.cdf(3)

    rows = [Observation({"x": 0}, responses) for responses in given]
    found, _ = evidence(experiment_of({"m": body}), rows, table=table)

    assert found == pytest.approx(by_quadrature(likelihood, stats.norm()), abs=0.005)


@both_ways
def test_correlated_noise_with_gaps_agrees_with_scipy(table):
    body = model_of(
        {"u": "normal(a, 1)", "v": "normal(2 * a, 2)", "w": "normal(0, 0.5)"}, a="normal(0, 1)"
    )
    body += "\ncorrelation = { u = { v = 0.6, w = -0.3 }, v = { w = 0.4 } }"
    covariance = np.array([[1, 0.6, -0.3], [0.6, 1, 0.4], [-0.3, 0.4, 1]]) * np.outer(
        *[[1, 2, 0.5]] * 2
    )
    given = [{"u": 0.5, "v": 2.0, "w": 0.1}, {"v": 1.0, "w": 0.6}, {"u": "<0.2", "v": 0.4}]

    def likelihood(a):
        mean = np.array([a, 2 * a, 0])
        whole = stats.multivariate_normal(mean, covariance).pdf([0.5, 2.0, 0.1])
        pair = stats.multivariate_normal(mean[1:], covariance[1:, 1:]).pdf([1.0, 0.6])
        below = stats.norm(a + 0.3 * (0.4 - 2 * a), 0.8).cdf(0.2)
        return whole * pair * stats.norm(2 * a, 2).pdf(0.4) * below

    rows = [Observation({"x": 0}, responses) for responses in given]
    found, _ = evidence(experiment_of({"m": body}), rows, table=table)

    assert found == pytest.approx(by_quadrature(likelihood, stats.norm()), abs=0.005)


@both_ways
def test_noise_with_hard_edges_meets_its_closed_form(table):
    experiment = experiment_of({"m": model_of("uniform(a - 0.01, a + 0.01)", a="uniform(0, 100)")})
    y = 37.2 + np.random.default_rng(0).uniform(-0.01, 0.01, 30)
    exact = np.log((0.02 - np.ptp(y)) / 100) - len(y) * np.log(0.02)

    assert evidence(experiment, readings(0 * y, y), table=table)[0] == pytest.approx(
        exact, abs=0.05
    )


def test_a_discrete_parameter_is_summed_over():
    experiment = experiment_of({"m": model_of("normal(k, 0.4)", k="binomial(6, 0.3)")})
    y, k = np.array([3.4, 3.6, 3.3]), np.arange(7)
    exact = np.log(stats.binom.pmf(k, 6, 0.3) @ stats.norm.pdf(y, k[:, None], 0.4).prod(axis=1))

    assert evidence(experiment, readings(0 * y, y))[0] == pytest.approx(exact, abs=0.01)


def test_a_model_with_no_free_parameter_has_exact_evidence():
    found, error = evidence(
        experiment_of({"m": model_of("normal(x, 2)")}), readings([0, 1], [1, 3])
    )

    assert found == pytest.approx(stats.norm.logpdf([1, 3], [0, 1], 2).sum())
    assert error == 0


def test_a_number_fixes_a_parameter_even_if_a_static_design_may_fit_it():
    body = "parameters.a = 3\nbounds.a = [0, 9]\n" + model_of("normal(a, 2)")

    assert evidence(experiment_of({"m": body}), readings([0], [1]))[0] == pytest.approx(
        stats.norm.logpdf(1, 3, 2)
    )


def test_data_far_out_in_the_prior_meet_the_closed_form():
    experiment = experiment_of({"m": model_of("normal(a, 0.1)", a="normal(0, 1)")})
    y = np.array([40.0, 40.1, 39.9, 40.05])
    exact = stats.multivariate_normal(cov=1 + 0.01 * np.eye(4)).logpdf(y)

    assert evidence(experiment, readings(0 * y, y))[0] == pytest.approx(exact, abs=0.02)


def test_a_long_table_meets_the_closed_form():
    experiment = experiment_of({"m": model_of("normal(a, 1)", a="normal(0, 10)")})
    y = np.random.default_rng(0).normal(3, 1, 5000)
    exact = stats.norm.logpdf(y, y.mean()).sum() + 0.5 * np.log(2 * np.pi / len(y))
    exact += stats.norm.logpdf(y.mean(), 0, np.sqrt(100 + 1 / len(y)))

    assert evidence(experiment, readings(0 * y, y))[0] == pytest.approx(exact, abs=0.005)


def test_undefined_particles_get_no_weight_and_their_share_is_reported():
    experiment = experiment_of({"m": model_of("normal(sqrt(a), 0.5)", a="normal(1, 1)")})
    standing = fitted(experiment, readings([0], [1.2]), table=False).standing()
    exact = integrate.quad(lambda a: stats.norm.pdf(1.2, a**0.5, 0.5) * stats.norm.pdf(a, 1), 0, 12)

    assert standing.log_evidence["m"] == pytest.approx(np.log(exact[0]), abs=0.005)
    assert standing.undefined["m"] == pytest.approx(stats.norm.cdf(-1), abs=0.005)


@both_ways
def test_hundreds_of_modes_agree_with_quadrature(table):
    fringe = "binomial(20, 0.5 + 0.45 * cos(2 * pi * f * x))"
    rng = np.random.default_rng(5)
    x = rng.uniform(0.2, 8, 7)
    y = rng.binomial(20, 0.5 + 0.45 * np.cos(2 * np.pi * 17.3 * x))
    f = np.linspace(0, 40, 100_001)[:, None]
    exact = np.log(stats.binom.pmf(y, 20, 0.5 + 0.45 * np.cos(2 * np.pi * f * x)).prod(1).mean())
    experiment = experiment_of({"m": model_of(fringe, f="uniform(0, 40)")})

    assert evidence(experiment, readings(x, y), table=table)[0] == pytest.approx(exact, abs=0.03)


def test_summaries_draws_and_bands_match_a_conjugate_posterior():
    experiment = experiment_of({"m": model_of("normal(a * x, 0.5)", a="normal(0, 1)")})
    state = fitted(experiment, readings([1, 1], [0.8, 1.0]))
    exact = stats.norm(1.8 * 4 / 9, 1 / 3)
    summary, band = state.posterior()["m"]["a"], state.predict([{"x": 2}], level=0.9)["m"]["y"]
    reading = stats.norm(2 * exact.mean(), np.hypot(2 / 3, 0.5))

    assert [summary.mean, summary.sd] == pytest.approx([exact.mean(), exact.std()], abs=0.005)
    assert [summary.low, summary.high] == pytest.approx(exact.interval(0.95), abs=0.02)
    assert stats.kstest(state.draws("m", 256)["a"], exact.cdf).pvalue > 1e-3
    assert [*band.low, *band.high] == pytest.approx(2 * np.array(exact.interval(0.9)), abs=0.03)
    assert [*band.reading_low, *band.reading_high] == pytest.approx(reading.interval(0.9), abs=0.06)
