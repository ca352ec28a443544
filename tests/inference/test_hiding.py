"""Under vague priors, the fit that no draw from the prior comes near is still found."""

import numpy as np
import pytest
from scipy import special, stats

import populations
from support import case_text, experiment_of, fitted, model_of
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation

both_ways = pytest.mark.parametrize("table", [True, False], ids=["table", "rows"])
SETTINGS, KEEP_ALL = "x = { min = 0, max = 10 }", "stop.hold = false\n"
SHAPES = {
    "exp(-((x - b) / 0.7)^2)": lambda x, b: np.exp(-(((x - b) / 0.7) ** 2)),
    "expit(3 * (x - b))": lambda x, b: special.expit(3 * (x - b)),
}


def rows_of(x, y):
    return [Observation({"x": a}, {"y": b}) for a, b in zip(x, y, strict=True)]


def assert_right(state, exact):
    (posterior,) = state.belief.posteriors
    assert posterior.unreliable is None
    assert posterior.cloud.log_evidence == pytest.approx(exact, abs=0.1)


@both_ways
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(3))
def test_a_position_is_found_though_nearly_all_of_its_prior_is_beyond_the_readings(
    shape, seed, table
):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 24)
    y = 3 * SHAPES[shape](x, 4) + rng.normal(0, 0.05, 24)
    priors = {"a": "normal(0, 1000)", "b": "normal(0, 1000)", "sd": "loguniform(0.001, 10)"}
    body = model_of(f"normal(a * {shape}, sd)", **priors)
    experiment = experiment_of({"m": body}, SETTINGS, KEEP_ALL)

    # The amplitude is integrated in closed form, and the others on a grid.
    b, sd = np.linspace(3.8, 4.2, 801), np.geomspace(0.001, 10, 400)[:, None]
    curves = 1000 * SHAPES[shape](x, b[:, None])
    precision = 1 + (curves**2).sum(axis=1) / sd**2
    gain = (curves @ y / sd**2) ** 2 / precision - np.log(precision)
    heights = stats.norm(0, sd).logpdf(y).sum(axis=1, keepdims=True) + gain / 2
    exact = special.logsumexp(heights + stats.norm(0, 1000).logpdf(b), b=0.0005 / 399)

    assert_right(fitted(experiment, rows_of(x, y), seed, table), exact)


@both_ways
def test_a_model_with_group_effects_is_searched_too(table):
    text, observations, exact = populations.hidden_peak()

    assert_right(fitted(Experiment(KEEP_ALL + text), observations, table=table), exact)


def test_a_plain_reading_is_not_absurd_where_a_vague_prior_predicts_almost_nothing():
    body = model_of("lognormal(-b * x, 0.05)", b="uniform(0, 1000)")
    x = np.array([8.0, 9.0, 10.0])
    y = np.exp(-0.1 * x)
    b = np.linspace(0.05, 0.15, 1001)[:, None]
    heights = stats.lognorm(0.05, scale=np.exp(-b * x)).logpdf(y).sum(axis=1)

    state = fitted(experiment_of({"m": body}, SETTINGS), rows_of(x, y))

    assert_right(state, special.logsumexp(heights, b=1e-4 / 1000))


def test_informative_priors_are_spared_the_search():
    experiment = Experiment(case_text("kinetics"))
    rng = np.random.default_rng(0)
    rows = [
        Observation({"time": t, "temperature": 525}, {"remaining": np.exp(-0.03 * t) + error})
        for t, error in zip(7.5 * rng.integers(1, 21, 16), rng.normal(0, 0.05, 16), strict=True)
    ]

    state = fitted(experiment, rows, table=False)

    assert not any(posterior.upkeep.findings.searched for posterior in state.belief.posteriors)
