"""Readings that are rounded, extreme, mixed or dependent, against exact values."""

import itertools

import numpy as np
import pytest
from scipy import integrate, special, stats

from support import experiment_of, fitted, model_of
from tiebreak.errors import InvalidArgument, PluginError
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive import predictive_model
from tiebreak_server.predictive.data import Data
from tiebreak_server.predictive.readings import conditionals, tails
from tiebreak_server.predictive.simulated import Instrument, draw_readings

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def one_model(response, top="", plugins=None, **priors):
    return experiment_of({"m": model_of(response, **priors)}, top=top, plugins=plugins)


def observed(readings):
    pairs = [(x, y if isinstance(y, dict) else {"y": y}) for x, y in readings]
    return [Observation({"x": x}, responses) for x, responses in pairs]


def log_likelihood(experiment, readings, **values):
    values = {name: np.atleast_1d(value).astype(float) for name, value in values.items()}
    size = max(map(len, values.values()), default=1)
    data = Data.of(experiment, observed(readings))
    return predictive_model(experiment.models[0]).log_likelihood(values, size, data)


def evidence(experiment, readings, table=True):
    return fitted(experiment, observed(readings), table=table).standing().log_evidence["m"]


def log_mean(log_likelihood, prior):
    """Return the log evidence for one parameter, from many of its prior's quantiles."""
    grid = prior.ppf((np.arange(20_000) + 0.5) / 20_000)
    return special.logsumexp(log_likelihood(grid)) - np.log(len(grid))


def distribution_of(text, plugins=None):
    return one_model(text, plugins=plugins).models[0].predict({}).responses["y"]


# Each gives log(1 - p) at a = 1, 40 and 900.
NEARLY_CERTAIN = {
    "expit(a)": lambda a: special.log_expit(-a),
    "1 - expit(-a)": lambda a: special.log_expit(-a),
    "1 / (1 + exp(-a))": lambda a: special.log_expit(-a),
    "normal_cdf(a)": lambda a: special.log_ndtr(-a),
    "(1 + erf(a / sqrt(2))) / 2": lambda a: special.log_ndtr(-a),
    "(1 + tanh(a / 2)) / 2": lambda a: special.log_expit(-a),
    "1 - exp(-a)": lambda a: -a,
    "-expm1(-a)": lambda a: -a,
    "0.3 + (1 - 0.3) * (1 - exp(-a))": lambda a: np.log(0.7) - a,
    "where(a > 0, min(expit(a), 1), 0)": lambda a: special.log_expit(-a),
    "a^30 / (a^30 + 1)": lambda a: -np.logaddexp(0, 30 * np.log(a)),
    "exp(a / 2) / (exp(a / 2) + exp(-a / 2))": lambda a: special.log_expit(-a),
    "1 - 0.5^a": lambda a: a * np.log(0.5),
}


@pytest.mark.parametrize("p", NEARLY_CERTAIN)
def test_a_probability_that_rounds_to_one_keeps_its_tail(p):
    a = np.array([1.0, 40, 900])
    miss = NEARLY_CERTAIN[p](a)
    two_of_five = np.log(10) + 2 * np.log(-np.expm1(miss)) + 3 * miss

    for response, readings, exact in [
        (f"bernoulli({p})", [(0, 0)], miss),
        (f"bernoulli(1 - ({p}))", [(0, 1), (1, 1)], 2 * miss),
        (
            f"binomial(5, {p})",
            [(0, 2), (0, 2), (0, 5)],
            2 * two_of_five + 5 * np.log(-np.expm1(miss)),
        ),
        (f"categorical(1 - ({p}), {p})", [(0, 0)], miss),
        (f"bernoulli({p})", [(0, "<1")], miss),
    ]:
        found = log_likelihood(one_model(response, a="normal(0, 1)"), readings, a=a)
        np.testing.assert_allclose(found, exact, rtol=1e-4)


def test_a_certainty_that_the_file_states_stays_one():
    experiment = one_model("bernoulli(where(a > 0, 1, min(2 * expit(a), 0.5)))", a="normal(0, 1)")

    assert log_likelihood(experiment, [(0, 0)], a=[3, -0.1]).tolist() == [-np.inf, np.log(0.5)]


def test_a_steep_curve_has_the_evidence_of_its_mirror_image():
    levels, hits = np.array([1, 2, 2.5, 3, 4, 9]), np.array([0, 2, 50, 98, 100, 99])

    def exact(mid):
        score = 8 * (levels[:, None] - mid)
        terms = hits @ special.log_expit(score) + (100 - hits) @ special.log_expit(-score)
        return terms + np.log(special.comb(100, hits)).sum()

    for p, counts in (("expit(8 * (x - mid))", hits), ("expit(8 * (mid - x))", 100 - hits)):
        experiment = one_model(f"binomial(100, {p})", mid="uniform(2, 3)")
        found = evidence(experiment, zip(levels, counts, strict=True))
        assert found == pytest.approx(log_mean(exact, stats.uniform(2, 1)), abs=0.03)


@pytest.mark.parametrize(
    ("response", "reading", "exact"),
    [
        ("poisson(exp(-900 * a))", 2, -1800 - np.log(2)),
        ("poisson(a)", ">400", stats.poisson.logpmf(401, 1)),
        ("gamma(2, a)", ">900", np.log(901) - 900),
        ("halfnormal(a)", ">50", np.log(2) + special.log_ndtr(-50)),
    ],
)
def test_a_reading_far_out_in_a_tail_is_improbable_but_possible(response, reading, exact):
    found = log_likelihood(one_model(response, a="normal(0, 1)"), [(0, reading)], a=1)

    assert found == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("shape", [0.001, 0.03])
def test_a_beta_prior_with_tiny_shapes_meets_its_closed_form(shape):
    experiment = one_model("binomial(10, p)", p=f"beta({shape}, {shape})")

    exact = stats.betabinom.logpmf(4, 10, shape, shape)
    assert evidence(experiment, [(0, 4)]) == pytest.approx(exact, abs=0.03)


def test_a_gamma_prior_with_a_tiny_shape_meets_its_closed_form():
    experiment = one_model("poisson(rate)", rate="gamma(0.001, 0.001)")

    exact = stats.nbinom.logpmf(7, 0.001, 0.001 / 1.001)
    assert evidence(experiment, [(0, 7)]) == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize(
    "response",
    [
        "normal(c, 0.2 * c)",
        "lognormal(log(c), 0.2)",
        "gamma(25, 25 / c)",
        "student_t(4, c, 0.2 * c)",
        "laplace(c, 0.2 * c)",
        "weibull(3, c)",
    ],
)
def test_a_prediction_of_zero_is_below_any_limit_and_explains_nothing_else(response):
    experiment = one_model(response, c="normal(0, 1)")

    for c in (0, [0, 0]):
        assert log_likelihood(experiment, [(0, "<0.05")], c=c)[0] == pytest.approx(0)
        assert log_likelihood(experiment, [(0, 0.5)], c=c)[0] < -1000


def test_a_reading_below_the_limit_counts_where_every_prediction_is_zero():
    experiment = one_model("normal(a * x, 0.2 * a * x)", a="uniform(1, 2)")

    assert evidence(experiment, [(0, "<0.05")]) == pytest.approx(0, abs=1e-3)
    with pytest.raises(InvalidArgument, match="sd must be above 0"):
        evidence(experiment, [(0, 0.0)])


ROUNDED = "readings.y = { resolution = 0.1, below = 0.03, above = 0.9 }"


def test_tied_readings_with_a_resolution_have_a_finite_evidence():
    experiment = one_model("normal(0.52, sd)", top=ROUNDED, sd="halfnormal(0.2)")

    def exact(sd):
        return 5 * np.log(stats.norm.cdf(0.55, 0.52, sd) - stats.norm.cdf(0.45, 0.52, sd))

    found = evidence(experiment, [(0, 0.5)] * 5)
    assert found == pytest.approx(log_mean(exact, stats.halfnorm(scale=0.2)), abs=0.02)


@pytest.mark.parametrize("response", ["normal(0.4, 0.3)", "gamma(1.5, 3)"])
def test_a_simulated_instrument_shows_each_reading_as_often_as_the_likelihood_says(response):
    experiment = one_model(response, top=ROUNDED)
    instrument = Instrument(experiment, experiment.models[0], {}, np.random.default_rng(0))
    shown = [instrument.measure({"x": 0})["y"] for _ in range(2000)]
    possible = ["<0.03", *(k / 10 for k in range(10)), ">0.9"]
    chances = np.exp([log_likelihood(experiment, [(0, y)])[0] for y in possible])

    assert chances.sum() == pytest.approx(1)
    assert stats.chisquare([shown.count(y) for y in possible], 2000 * chances).pvalue > 1e-3
    data = Data.of(experiment, observed([(0, 0.3)]))
    distribution = conditionals(experiment.models[0].predict({}), data)["y"]
    assert sum(tails(distribution, *data.readings["y"])) - 1 == pytest.approx(chances[4])


def test_an_interval_keeps_its_digits_far_out_and_when_it_is_narrow():
    wide = one_model("normal(0, 1)", top="readings.y.resolution = 2")
    narrow = one_model("student_t(3, 0, 1)", top="readings.y.resolution = 1e-12")

    assert log_likelihood(wide, [(0, 60)]) == pytest.approx(special.log_ndtr(-59))
    exact = stats.t.logpdf(0.5, 3) + np.log(1e-12)
    assert log_likelihood(narrow, [(0, 0.5)]) == pytest.approx(exact, abs=1e-3)


class Gumbel:
    @staticmethod
    def logpdf(y, location, scale):
        return stats.gumbel_r.logpdf(y, location, scale)

    @staticmethod
    def cdf(y, location, scale):
        return stats.gumbel_r.cdf(y, location, scale)


PLUGINS = {"gumbel": Gumbel, "skew": stats.skewnorm, "tries": stats.nbinom}
COMPOSED = {
    "mixture(0.9, normal(1, 0.01), uniform(-5, 20))": [
        (0.9, stats.norm(1, 0.01)),
        (0.1, stats.uniform(-5, 25)),
    ],
    "mixture(0.2, gamma(2, 1), mixture(0.5, lognormal(3, 0.1), weibull(2, 1)))": [
        (0.2, stats.gamma(2)),
        (0.4, stats.lognorm(0.1, scale=np.exp(3))),
        (0.4, stats.weibull_min(2)),
    ],
    "mixture(0.3, poisson(0), poisson(4))": [(0.3, stats.poisson(0)), (0.7, stats.poisson(4))],
    "truncated(normal(1, 2), 0, inf)": [(1, stats.truncnorm(-0.5, np.inf, 1, 2))],
    "gumbel(1, 2)": [(1, stats.gumbel_r(1, 2))],
    "skew(4, 1, 2)": [(1, stats.skewnorm(4, 1, 2))],
    "tries(2, 0.4)": [(1, stats.nbinom(2, 0.4))],
}


@pytest.mark.parametrize("text", COMPOSED)
def test_mixtures_truncations_and_plugins_agree_with_scipy(text):
    ours, y, z = distribution_of(text, PLUGINS), np.array([0, 1, 3, 19.0]), np.linspace(-3, 3, 13)

    def mixed(method, *arguments):
        return sum(share * getattr(part, method)(*arguments) for share, part in COMPOSED[text])

    density = mixed("pmf" if ours.discrete else "pdf", y)
    np.testing.assert_allclose(np.exp(ours.log_density(y)), density, rtol=1e-8)
    np.testing.assert_allclose(
        [ours.cdf(y), ours.sf(y)], [mixed("cdf", y), mixed("sf", y)], atol=1e-9
    )
    quantiles = ours.from_normal(z)
    assert np.all(mixed("cdf", quantiles) > special.ndtr(z) - 1e-7)
    assert np.all(mixed("cdf", quantiles - ours.discrete) < special.ndtr(z) + 1e-7)
    mean, sd = ours.mean_sd()
    draws = ours.sample(np.random.default_rng(0), (4000,))
    assert mean == pytest.approx(mixed("mean"), rel=0.01)
    assert draws.mean() == pytest.approx(mean, abs=4 * sd / np.sqrt(4000))


@pytest.mark.parametrize(
    ("response", "density"),
    [
        (
            "mixture(0.9, normal(a, 0.3), normal(0, 10))",
            lambda y, a: 0.9 * stats.norm.pdf(y, a, 0.3) + 0.1 * stats.norm.pdf(y, 0, 10),
        ),
        ("gumbel(a, 2)", lambda y, a: stats.gumbel_r.pdf(y, a, 2)),
    ],
)
def test_a_session_on_a_mixture_or_a_plugin_has_the_exact_evidence(response, density):
    experiment = one_model(response, plugins=PLUGINS, a="normal(0, 1)")
    y = np.array([0.4, 0.9, 8.0, 0.6])
    state = fitted(experiment, observed((0, value) for value in y), table=False)

    exact = log_mean(lambda a: np.log(density(y[:, None], a)).sum(axis=0), stats.norm())
    assert state.standing().log_evidence["m"] == pytest.approx(exact, abs=0.02)
    assert state.step().information > 0


@pytest.mark.parametrize(
    "wobbly",
    [
        lambda a, rng=np.random.default_rng(0): a + rng.normal(0, 1e-4, a.shape),  # noqa: B008
        lambda a, calls=itertools.count(): a + next(calls),  # noqa: B008
        lambda a: a + np.random.default_rng(0).normal(0, 1, a.shape),
    ],
    ids=["random", "with memory", "seeded by position"],
)
def test_a_plugin_that_gives_different_results_for_one_input_is_refused_by_name(wobbly):
    experiment = one_model("normal(wobbly(a), 1)", plugins={"wobbly": wobbly}, a="normal(0, 1)")

    with pytest.raises(PluginError, match=r"wobbly gave .* for the same input"):
        evidence(experiment, [(0, 1.0), (1, 2.0)])


TIMED = {"time": "lognormal(a - choice, 0.3)", "choice": "bernoulli(expit(a + x))"}


@pytest.mark.parametrize("table", [True, False])
def test_a_response_that_depends_on_another_has_the_exact_evidence(table):
    trials = [(0, 1, 0.5), (0, 0, 1.6), (1, 1, 0.7), (0, 1, 0.45), (0, 0, 1.2), (0, 0, 1.3)]
    readings = [(x, {"choice": c, "time": t}) for x, c, t in trials] + [(1, {"choice": 0})]

    def exact(a):
        return special.log_expit(-a - 1) + sum(
            special.log_expit((2 * c - 1) * (a + x))
            + stats.lognorm.logpdf(t, 0.3, scale=np.exp(a - c))
            for x, c, t in trials
        )

    found = evidence(one_model(TIMED, a="normal(0, 1)"), readings, table)
    assert found == pytest.approx(log_mean(exact, stats.norm()), abs=0.02)


def test_a_dependent_response_is_predicted_over_its_parent_and_drawn_after_it():
    chain = TIMED | {"rating": "normal(2 * log(time), 0.5)"}
    values = {"a": np.float64(0), "x": np.float64(1)}
    prediction = one_model(chain, a="normal(0, 1)").models[0].predict(values)
    drawn = draw_readings(prediction, np.random.default_rng(0), (4000,))
    p = special.expit(1)

    def time_density(t):
        return p * stats.lognorm.pdf(t, 0.3, scale=1 / np.e) + (1 - p) * stats.lognorm.pdf(t, 0.3)

    below = integrate.quad(time_density, 0, 0.6)[0]
    assert prediction.responses["time"].cdf(np.float64(0.6)) == pytest.approx(below)
    assert prediction.responses["rating"].mean_sd()[0] == pytest.approx(-2 * p)
    assert np.std(np.log(drawn["time"]) + drawn["choice"]) == pytest.approx(0.3, rel=0.05)
    assert np.std(drawn["rating"] - 2 * np.log(drawn["time"])) == pytest.approx(0.5, rel=0.05)


def test_a_reading_without_the_response_that_it_depends_on_is_refused():
    with pytest.raises(InvalidArgument, match="choice: must be given as a number, because time"):
        evidence(one_model(TIMED, a="normal(0, 1)"), [(0, {"time": 0.5})])
