"""Hard posteriors get the right evidence, or say that they have not."""

import json
import math

import numpy as np
import pytest
from scipy import special, stats

from support import experiment_of, fitted, model_of
from tiebreak_server.inference import diagnostics, laplace, least_squares, tuning
from tiebreak_server.inference.cloud import Cloud, Points
from tiebreak_server.inference.density import Density
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.inference.projection import Projected
from tiebreak_server.inference.proposal import Proposal, most_draws
from tiebreak_server.inference.target import Budget
from tiebreak_server.modeling.observation import ABOVE, Observation
from tiebreak_server.predictive.data import Data

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
both_ways = pytest.mark.parametrize("table", [True, False], ids=["table", "rows"])
WIDE = "x = { min = -1000, max = 1000 }"
MIDPOINTS = (np.arange(100_000) + 0.5) / 100_000


def readings(x, y):
    return [Observation({"x": a}, {"y": b}) for a, b in zip(x, y, strict=True)]


def problem(body, x, y, top=""):
    experiment = experiment_of({"m": body}, WIDE, top)
    return experiment.models[0], Data.of(experiment, readings(x, y))


def fit(body, x, y, table=True, top=""):
    model, data = problem(body, x, y, top)
    posterior = Posterior.prior(model, 0, 2048, data[:0])
    if table:
        return posterior.update(data, data, table=True)
    for row in range(len(data)):
        posterior = posterior.update(data[row : row + 1], data[: row + 1])
    return posterior


def assert_right(posterior, exact):
    assert posterior.unreliable is None
    assert posterior.error < 0.05
    assert posterior.cloud.log_evidence == pytest.approx(exact, abs=0.05)


def log_mean(values, axis=None):
    return special.logsumexp(values, axis) - np.log(np.size(values, axis))


def scaled(shape, y, prior_sd, sd):
    """Return log p(y), where y = a * shape + normal noise, and a ~ N(0, prior_sd^2)."""
    size = (shape * shape).sum(axis=-1)
    best = shape @ y / size
    rest = ((y - best[..., None] * shape) ** 2).sum(axis=-1)
    along = stats.norm.logpdf(best * size**0.5, 0, np.sqrt(sd**2 + prior_sd**2 * size))
    return along - rest / (2 * sd**2) - (len(y) - 1) * np.log(2 * np.pi * sd**2) / 2


def squares(count):
    terms = " + ".join(f"(x == {k}) * t{k}^2" for k in range(count))
    priors = {f"t{k}": "normal(0.3, 1)" for k in range(count)}
    return model_of(f"normal({terms}, 0.002)", **priors), np.arange(count), np.linspace(1, 2, count)


def test_a_spike_that_no_particle_lands_in_is_found():
    squared = " + ".join(f"t{k}^2" for k in range(6))
    # The density of y = 0 is proportional to a slab plus a spike that is 300 times as narrow.
    height = f"exp(-({squared}) / 2 - 40) + exp(-({squared}) / 2e-5 - 3)"
    priors = {f"t{k}": "normal(0, 2)" for k in range(6)}
    body = model_of(f"normal(sqrt(-2 * log({height})), 1)", **priors)
    exact = np.logaddexp(-40 - 3 * np.log(5), -3 - 3 * np.log(1 + 4e5)) + stats.norm.logpdf(0)

    assert_right(fit(body, [0], [0]), exact)


def test_every_mirror_mode_is_counted():
    body, x, y = squares(5)
    t = stats.norm(0.3, 1).ppf(MIDPOINTS)[:, None]

    assert_right(fit(body, x, y), log_mean(stats.norm.logpdf(y, t**2, 0.002), axis=0).sum())


def test_more_modes_than_can_be_listed_are_unreliable(monkeypatch):
    monkeypatch.setattr(tuning, "HARD_WORK", 1e9)

    assert "more peaks than could be searched" in fit(*squares(13)).unreliable


def test_one_frequency_among_thousands_is_found():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 500, 20)
    y = 2 * np.sin(17.3 * x) + rng.normal(0, 0.3, 20)
    body = model_of("normal(a * sin(w * x), 0.3)", a="normal(0, 3)", w="uniform(0, 20)")
    exact = log_mean(scaled(np.sin(20 * MIDPOINTS[:, None] * x), y, 3, 0.3))

    assert_right(fit(body, x, y), exact)


@both_ways
def test_a_thin_curved_ridge_with_unknown_noise_agrees_with_quadrature(table):
    x = np.linspace(50, 60, 6)
    y = 0.01 * np.exp(400 / x) + np.random.default_rng(0).normal(0, 1e-3, 6)
    body = model_of(
        "normal(a * exp(b / x), sd)",
        a="normal(0, 5)",
        b="uniform(0, 2000)",
        sd="loguniform(1e-4, 10)",
    )
    b, sd = 399 + 2 * MIDPOINTS[::50, None, None], 1e-4 * 1e5 ** MIDPOINTS[250::500]
    exact = log_mean(scaled(np.exp(b / x), y, 5, sd)) + np.log(2 / 2000)

    assert_right(fit(body, x, y, table), exact)


def test_a_funnel_through_eight_decades_of_noise_meets_its_quadrature():
    body = model_of(
        "normal(a * b, sd)", a="normal(0, 1)", b="uniform(1, 5)", sd="loguniform(1e-8, 1)"
    )
    b, sd = 1 + 4 * MIDPOINTS[100::200, None], 1e-8 ** MIDPOINTS[100::200]

    assert_right(fit(body, [0], [2], False), log_mean(stats.norm.logpdf(2, 0, np.hypot(b, sd))))


def test_a_posterior_that_the_budget_cannot_cover_is_unreliable(monkeypatch):
    monkeypatch.setattr(tuning, "FAST_WORK", 1e6)
    monkeypatch.setattr(tuning, "HARD_WORK", 1e6)
    monkeypatch.setattr(tuning, "HARD_EVALUATIONS", 1000)
    body = model_of("normal(a^2 + b^2, 1e-6)", a="normal(0, 1)", b="normal(0, 1)")

    assert fit(body, [0], [1]).unreliable


@both_ways
@pytest.mark.parametrize("order", [1, -1])
def test_a_support_that_is_a_billionth_of_the_prior_is_not_called_impossible(table, order):
    x = np.array([100, 612.345, 612.3456, 612.345601, 612.35, 900])[::order]
    posterior = fit(
        model_of("bernoulli(x > a)", a="uniform(0, 1000)"), x, 1.0 * (x > 612.3456), table
    )

    assert_right(posterior, np.log(1e-9))


def test_noise_with_very_close_edges_is_not_called_impossible():
    body = model_of("uniform(a - 1e-7, a + 1e-7)", a="uniform(0, 100)")

    assert_right(fit(body, [0, 0], [37.2, 37.2 + 1e-7]), np.log(1e-7 / 100 / 2e-7**2))


def test_readings_that_contradict_a_threshold_are_impossible():
    posterior = fit(model_of("bernoulli(x > a)", a="uniform(0, 1000)"), [400, 600], [1, 0])

    assert posterior.cloud.log_evidence == -math.inf
    assert posterior.unreliable is None


SCALES = model_of("normal(mass, sd)", mass="normal(5, 1)", sd="halfnormal(0.2)")


@both_ways
@pytest.mark.parametrize("count", [2, 5])
def test_tied_readings_are_named_with_the_noise_prior_and_the_remedy(table, count):
    cause = fit(SCALES, [0] * count, [5.1] * count, table).unreliable

    for part in (f"y = 5.1 ({count} times)", "sd = halfnormal(0.2)", "resolution", "[readings.y]"):
        assert part in cause


def test_an_exact_line_has_infinite_evidence_too():
    body = model_of("normal(a + b * x, s)", a="normal(0, 5)", b="normal(0, 5)", s="exponential(1)")

    assert "infinite" in fit(body, [1, 2, 3, 4], [0.3, 0.5, 0.7, 0.9]).unreliable


@pytest.mark.parametrize(
    ("response", "log_probability"),
    [
        ("bernoulli(expit(a + b * x))", lambda y, level: -np.logaddexp(0, (1 - 2 * y) * level)),
        ("poisson(exp(a + b * x))", lambda y, level: y * level - np.exp(level)),
    ],
    ids=["bernoulli", "poisson"],
)
@pytest.mark.parametrize("seed", range(5))
def test_discrete_readings_have_finite_evidence_however_sure_a_fit_is(
    response, log_probability, seed
):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, 30)
    y = (rng.random(30) < special.expit(x)).astype(int)
    a, b = np.meshgrid(*[np.linspace(-8, 8, 161)] * 2)
    heights = log_probability(y, a[..., None] + b[..., None] * x).sum(axis=2)
    exact = special.logsumexp(heights + stats.norm(0, 100).logpdf([a, b]).sum(axis=0), b=0.01)

    assert_right(
        fit(model_of(response, a="normal(0, 100)", b="normal(0, 100)"), x, y.tolist()), exact
    )


def test_ties_are_harmless_under_a_noise_prior_that_keeps_away_from_zero():
    body = model_of("normal(mass, sd)", mass="normal(5, 1)", sd="gamma(4, 20)")
    sd = stats.gamma(4, scale=1 / 20).ppf(MIDPOINTS)

    exact = log_mean(scaled(np.ones((1, 2)), np.full(2, 0.1), 1, sd))

    assert_right(fit(body, [0, 0], [5.1, 5.1]), exact)


def test_a_different_reading_after_ties_counts_and_ends_the_doubt():
    y = np.array([5.1, 5.1, 5.1, 5.2])
    state = fitted(experiment_of({"m": SCALES}), readings(0 * y, y), table=False)
    exact = log_mean(scaled(np.ones((1, 4)), y - 5, 1, stats.halfnorm(0, 0.2).ppf(MIDPOINTS)))

    assert_right(state.belief.posteriors[0], exact)


@pytest.mark.parametrize("last", [0.4, 9.9e37])
def test_the_chance_of_an_overload_code_is_tiny_and_never_above_one(last):
    body = model_of("normal(r * x, sd)", r="normal(1, 1)", sd="halfnormal(0.1)")
    posterior = fit(body, [0.1, 0.2, 0.3, 0.4], [0.104, 0.196, 0.319, last])
    event = posterior.data[:1].with_reading("y", ABOVE, 9.9e37)

    assert posterior.log_chance(event, floor=-16) < -16
    assert (posterior.unreliable is not None) == (last > 1)


def test_a_hard_posterior_is_restored_exactly_and_goes_on_alike():
    body, x, y = squares(5)
    first = fit(body, x, y)
    header, array = first.saved()
    second = Posterior.restored(first.model, 0, first.data, json.loads(json.dumps(header)), array)
    _, new = problem(body, [0], [1.02])
    ends = [p.update(new, p.data + new).cloud for p in (first, second)]

    assert first.upkeep.findings.hard
    assert ends[0].points is not first.cloud.points
    assert np.array_equal(ends[0].weights, ends[1].weights)


def test_leaving_rows_out_gives_the_evidence_of_the_rest():
    y = np.array([0.1, -0.2, 0.05, 0.3, 2.0, 2.2])
    whole = fit(model_of("normal(a, 0.3)", a="normal(0, 1)"), 0 * y, y)
    rest = whole.without(whole.data[4:], whole.data[:4])

    assert rest.cloud.log_evidence == pytest.approx(scaled(np.ones(4), y[:4], 1, 0.3), abs=0.1)


def test_the_share_in_a_blind_spot_is_measured():
    model, data = problem(model_of("normal(t^2, 0.01)", t="normal(0.5, 1)"), [0], [1])
    density, rng = Density(model, data, Budget(np.inf)), np.random.default_rng(0)
    z = least_squares.climb(density, np.array([[0.3], [-2.0]]), until=1)
    both = laplace.fit(density, least_squares.approximate(density, z)[0], rounds=3)
    one_eyed = Proposal.of(both[:1], np.array([1 - 1e-9]))
    scores, log_ratio = one_eyed.draw(2048, rng)
    cloud = Cloud(Points(scores, {}, log_ratio), density.log_likelihood(scores.T))
    missed = diagnostics.missed_share(density, one_eyed, cloud, both, rng)

    assert cloud.error < 0.01
    assert missed == pytest.approx(stats.norm.pdf(1.5) / stats.norm.pdf(0.5), rel=0.05)


@pytest.mark.parametrize(
    "prior", ["normal(3, 2)", "loguniform(0.1, 50)", "gamma(2, 1)", "normal(k, 1)"]
)
def test_scores_and_projection_are_undone_by_their_inverses(prior):
    body = model_of(
        "normal(a * exp(-k * x) + c, 0.1)", k="lognormal(0, 1)", a=prior, c="normal(0, 1)"
    )
    density = Density(*problem(body, [0, 1, 2], [3, 1.2, 0.4]), Budget(np.inf))
    z = np.random.default_rng(0).normal(size=(200, 3))
    projected = Projected(density, z[0])
    cloud = Cloud(Points(z.T, {}, np.zeros(200)), density.log_likelihood(z))
    there = projected.convert(cloud, to_scores=False)

    assert density.scores(density.value_rows(z)) == pytest.approx(z, abs=1e-6)
    assert sorted(projected.names[k] for k in projected.linear) == ["a", "c"]
    assert projected.convert(there, to_scores=True).points.scores == pytest.approx(z.T, abs=1e-6)


def test_an_easy_session_is_never_searched():
    rng = np.random.default_rng(0)
    x = rng.random(40)
    body = model_of("normal(a + b * x, 0.3)", a="normal(0, 1)", b="normal(0, 1)")

    assert fit(body, x, x + rng.normal(0, 0.3, 40), table=False).upkeep.findings.searched == 0


def test_a_cloud_is_bounded_whatever_the_number_of_parameters():
    assert max(8 * d * most_draws(d) for d in range(1, 41)) <= 2**26
