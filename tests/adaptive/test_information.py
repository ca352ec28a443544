"""Information against brute force: the paper's two estimators, written with SciPy's densities."""

import numpy as np
import pytest
from scipy import special, stats
from scipy.stats import qmc

from support import (
    case_text,
    experiment_of,
    fitted,
    model_of,
    reference_cases,
    reference_observations,
)
from tiebreak_server.adaptive.engine import State
from tiebreak_server.design.information import moments
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation

XS = [0.1, 0.5, 1.0]
DESIGNS = [{"x": x} for x in XS]
PRIORS = {"a": "normal(0, 0.3)", "s": "lognormal(0, 0.3)"}
SCIPY = {
    "normal": stats.norm,
    "lognormal": lambda m, s: stats.lognorm(s, scale=np.exp(m)),
    "student_t": stats.t,
    "uniform": lambda low, high: stats.uniform(low, high - low),
    "loguniform": stats.loguniform,
    "halfnormal": lambda sd: stats.halfnorm(scale=sd),
    "exponential": lambda rate: stats.expon(scale=1 / rate),
    "gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "beta": stats.beta,
    "bernoulli": stats.bernoulli,
    "binomial": lambda n, p: stats.binom(int(n), p),
    "beta_binomial": lambda n, a, b: stats.betabinom(int(n), a, b),
    "poisson": stats.poisson,
    "neg_binomial": lambda mean, size: stats.nbinom(size, size / (mean + size)),
}


def scipy_distribution(text, x, scores):
    """Evaluate one of this file's own formulas as Python, with SciPy's families."""
    names = {"x": x, "a": 0.3 * scores[0], "s": np.exp(0.3 * scores[1])}
    return eval(text, {**SCIPY, **names, "exp": np.exp, "expit": special.expit})


def log_density(distribution, y):
    return (distribution.logpmf if hasattr(distribution.dist, "pmf") else distribution.logpdf)(y)


def brute_force(models, x, particles=1024, outcomes=1024):
    """Return I(M; Y) and I(theta; Y | M) by the nested estimator, quadratic in the particles."""
    inner = special.ndtri(qmc.Sobol(2, rng=1).random(particles).T)
    about_model = about_parameters = 0.0
    for truth, responses in enumerate(models):
        unit = qmc.Sobol(2 + len(responses), rng=2 + truth).random(outcomes).T
        own = {n: scipy_distribution(text, x, special.ndtri(unit)) for n, text in responses.items()}
        y = {name: own[name].ppf(u) for name, u in zip(own, unit[2:], strict=True)}
        log_predictive = [
            special.logsumexp(
                sum(
                    log_density(scipy_distribution(t, x, inner), y[n][:, None])
                    for n, t in r.items()
                )
                + np.zeros(particles),
                axis=1,
            )
            - np.log(particles)
            for r in models
        ]
        log_prob = special.log_softmax(log_predictive, axis=0)
        about_model += np.log(len(models)) - special.entr(np.exp(log_prob)).sum(axis=0).mean()
        exact = sum(log_density(own[name], y[name]) for name in y)
        about_parameters += (exact - log_predictive[truth]).mean()
    return about_model / len(models), about_parameters / len(models)


def ours(models, goal="discriminate"):
    tables = {f"m{i}": model_of(responses, **PRIORS) for i, responses in enumerate(models)}
    return fitted(experiment_of(tables, top=f'goal = "{goal}"'), []).information(DESIGNS)


ONE_RESPONSE = {
    "normal": ("normal(a + x, 0.3)", "normal(a - x * x, 0.3)"),
    "unknown sd": ("normal(a, s)", "normal(a, s * (1 + 2 * x))"),
    "noise that grows": ("normal(exp(a + x), 0.5 * exp(a + x))", "normal(exp(a + x), 0.5)"),
    "lognormal": ("lognormal(a + x, s)", "lognormal(a, s / 2)"),
    "heavy tails": ("student_t(1.5, a, s * x)", "normal(a, s * x)"),
    "cauchy": ("student_t(1, a + x, s / 4)", "student_t(1, a, s / 4)"),
    "uniform": ("uniform(a - s, a + s + x)", "uniform(a - s, a + s)"),
    "loguniform": ("loguniform(exp(a) / 9, 9 * s + 40 * x)", "lognormal(a, s)"),
    "halfnormal": ("halfnormal(s)", "halfnormal(s * (1 + 3 * x))"),
    "exponential": ("exponential(s)", "gamma(1 + 3 * x, s * (1 + 3 * x))"),
    "gamma and normal": ("gamma(2, 2 / exp(a + x))", "normal(exp(a + x), 0.7 * exp(a + x))"),
    "gamma near zero": ("gamma(0.3, s)", "gamma(0.3 + x, s)"),
    "beta": ("beta(0.5 * s, exp(a) / 2)", "beta(0.5 * s + 2 * x, exp(a))"),
    "bernoulli": ("bernoulli(expit(a + 2 * x))", "bernoulli(expit(a))"),
    "binomial": ("binomial(30, expit(a + x))", "binomial(30, expit(a))"),
    "overdispersed": ("beta_binomial(120, s, exp(a) * x)", "binomial(120, s / (s + exp(a) * x))"),
    "rare counts": ("poisson(0.1 * exp(3 * a))", "poisson(0.1 * exp(3 * a) + x * s)"),
    "counts": ("neg_binomial(60 * exp(a), s / x)", "poisson(60 * exp(a))"),
    "huge counts": ("poisson(2e5 + 1e3 * (a + x))", "neg_binomial(2e5 + 1e3 * a, 1e5 * s)"),
}
SEVERAL_RESPONSES = {
    "normals": (
        {"y": "normal(a, 0.1)", "z": "normal(a * x, 0.1 * s)"},
        {"y": "normal(a, 0.1)", "z": "normal(-a * x, 0.1)"},
    ),
    "two coins": (
        {"y": "bernoulli(expit(6 * a))", "z": "bernoulli(expit(6 * a * x))"},
        {"y": "bernoulli(expit(6 * a))", "z": "bernoulli(expit(-6 * a * x))"},
    ),
    "mixed": (
        {"y": "poisson(4 * exp(a + x))", "z": "student_t(3, a, 0.3)", "w": "normal(s, 0.3)"},
        {"y": "poisson(4 * exp(a))", "z": "normal(a, 0.3)", "w": "normal(s, 0.3)"},
    ),
}
CASES = {n: [{"y": text} for text in pair] for n, pair in ONE_RESPONSE.items()} | SEVERAL_RESPONSES


@pytest.mark.parametrize("name", CASES)
def test_information_agrees_with_brute_force(name):
    expected = np.array([brute_force(CASES[name], x) for x in XS]).T

    assert abs(ours(CASES[name]) - expected[0]).max() < 0.05 * expected[0].max()
    if "uniform" not in name:  # There the nested estimator is infinite at a support's edge.
        both = expected.sum(axis=0)
        assert abs(ours(CASES[name], "both") - both).max() < 0.05 * both.max()


def test_categorical_information_is_the_sum_over_outcomes():
    models = [
        {"y": "categorical(0.2, 0.3, 0.5)"},
        {"y": "categorical(0.2 * x, 0.8, 0.2 * (1 - x))"},
    ]
    masses = np.array([[[0.2, 0.3, 0.5], [0.2 * x, 0.8, 0.2 * (1 - x)]] for x in XS])
    expected = special.entr(masses.mean(axis=1)).sum(-1) - special.entr(masses).sum(-1).mean(-1)

    np.testing.assert_allclose(ours(models), expected, rtol=1e-4)


def between_normals(means, covariances):
    """I(M; Y) for equally likely normal predictives, by quasi-Monte Carlo."""
    normals = [stats.multivariate_normal(m, c) for m, c in zip(means, covariances, strict=True)]
    y = np.vstack([qmc.MultivariateNormalQMC(n.mean, n.cov, rng=0).random(8192) for n in normals])
    prob = special.softmax([normal.logpdf(y) for normal in normals], axis=0)
    return np.log(len(normals)) - special.entr(prob).sum(axis=0).mean()


@pytest.mark.parametrize("noise", ["normal({}, 1e-6)", "student_t(3, {}, 1e-6)"])
def test_noise_far_below_the_spread_leaves_the_spread_to_decide(noise):
    models = [{"y": noise.format("a")}, {"y": noise.format("a + 0.5 * x")}]
    expected = np.array([between_normals([[0], [0.5 * x]], [[[0.09]]] * 2) for x in XS])

    assert abs(ours(models) - expected).max() < 0.05 * expected.max()


def test_two_close_narrow_models_are_resolved_beside_a_distant_broad_one():
    models = [{"y": "normal(0, 1e-3)"}, {"y": "normal(2e-3 * x, 1e-3)"}, {"y": "normal(9 + a, 1)"}]
    variances = [[[1e-6]], [[1e-6]], [[1.09]]]
    expected = np.array([between_normals([[0], [2e-3 * x], [9]], variances) for x in XS])

    np.testing.assert_allclose(ours(models), expected, atol=0.01)


def test_tiny_noise_in_two_responses_does_not_make_alike_models_look_different():
    def model(shift):
        return {"y": f"normal(a + {shift}, 1e-5)", "z": "normal(log(s), 1e-5)"}

    expected = [between_normals([[0, 0], [0.6 * x, 0]], [0.09 * np.eye(2)] * 2) for x in XS]

    assert abs(ours([model(0), model("0.6 * x")]) - expected).max() < 0.05 * max(expected)


def test_models_that_differ_only_in_the_noise_correlation_are_told_apart():
    body = model_of({"y": "normal(a, 1)", "z": "normal(0, 2)"}, a="normal(0, 0.3)")
    experiment = experiment_of({"free": body, "linked": body + '\ncorrelation.y.z = "0.9 * x"'})
    expected = [
        between_normals([[0, 0]] * 2, [[[1.09, 0], [0, 4]], [[1.09, 1.8 * x], [1.8 * x, 4]]])
        for x in XS
    ]

    assert abs(fitted(experiment, []).information(DESIGNS) - expected).max() < 0.05 * max(expected)


@pytest.mark.parametrize("sd", [1e-4, 0.3, 30])
def test_information_about_a_normal_mean_has_its_closed_form(sd):
    expected = 0.5 * np.log1p((0.3 * np.array(XS) / sd) ** 2)

    np.testing.assert_allclose(
        ours([{"y": f"normal(a * x, {sd})"}], "estimate"), expected, rtol=0.05
    )


@pytest.mark.parametrize(
    "case", [c for c in reference_cases() if "information" in c], ids=lambda c: c["spec"]
)
def test_information_meets_the_reference_values(case):
    experiment = Experiment(
        "stop.confirm = false\n" + case_text(case["spec"].removesuffix(".toml"))
    )
    state = fitted(experiment, reference_observations(case, experiment))
    columns, expected = case["information"]["designs"], np.array(case["information"]["nats"])
    designs = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    step = state.step()

    assert abs(state.information(designs) - expected).max() < 0.05 * expected.max()
    assert step.information > 0.96 * expected.max()
    assert step.information == pytest.approx(state.information([step.design])[0], rel=0.03)


def test_designs_are_still_ranked_when_a_probability_rounds_to_one():
    experiment = experiment_of(
        {
            "flat": model_of("normal(0, 1)"),
            "hump": model_of("normal(4 * x * (1 - x) + 9 * (x < 0), 1)"),
        },
        top="stop.confirm = false",
    )
    state = fitted(experiment, [Observation({"x": -0.001}, {"y": y}) for y in (0.3, -0.5, 0.1)])
    step = state.step()

    assert step.probabilities["flat"] == 1
    assert step.design == {"x": 0.5}
    # To first order, the information is P(rival) KL(rival || leader).
    assert step.information == pytest.approx(step.probabilities["hump"] / 2, rel=0.03)


def test_parameters_are_learnt_while_no_design_separates_the_models():
    """Both predict N(0, x^2 + 0.01) everywhere; only a second reading can tell them apart."""
    experiment = experiment_of(
        {
            "odd": model_of("normal(a * x, 0.1)", a="normal(0, 1)"),
            "even": model_of("normal(a * abs(x), 0.1)", a="normal(0, 1)"),
        },
        design="x = { min = -1, max = 1, points = 21 }",
    )
    first = fitted(experiment, []).step()
    second = fitted(experiment, [Observation(first.design, {"y": 0.8})]).step()

    assert abs(first.design["x"]) == 1
    assert first.reason is None
    assert second.design["x"] * first.design["x"] < -0.5


def test_the_screening_of_many_readings_follows_the_bhattacharyya_distance():
    shapes = {"line": np.arange(1.0, 11), "root": np.sqrt(np.arange(1.0, 11))}
    text = "design.x.values = [0.1, 0.3, 1]\nshared.parameters.a = 'normal(1, 0.5)'\n"
    for name, shape in shapes.items():
        for i, size in enumerate(shape):
            text += f"models.{name}.responses.y{i} = 'normal(a * x * {size}, 1.5)'\n"
    predictive, x = State.start(Experiment(text), 0).belief.predictive({}), np.array([0.1, 0.3, 1])

    found = moments.joint_separation(predictive, x[:, None], 256)

    means = [x[:, None] * shape for shape in shapes.values()]
    own = [0.25 * m[:, :, None] * m[:, None] + 1.5**2 * np.eye(10) for m in means]
    pooled, gap = np.mean(own, axis=0), (means[0] - means[1])[..., None]
    twice = (gap.mT @ np.linalg.solve(pooled, gap)).ravel() / 4 + np.linalg.slogdet(pooled)[1]
    twice -= np.linalg.slogdet(own)[1].mean(axis=0)
    assert found == pytest.approx(-np.log(0.5 + 0.5 * (1 + twice / 2) ** -2), rel=0.02)
