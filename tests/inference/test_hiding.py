"""Under vague priors, the fit that no draw from the prior comes near is still found."""

import numpy as np
import pytest
from scipy import special, stats

import populations
from support import case_text, experiment_of, fitted, model_of
from tiebreak_server.adaptive.engine import State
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


def trapezoids(grid, prior):
    """Return the prior's mass at each point of an uneven grid."""
    return prior.pdf(grid) * np.gradient(grid)


POSITIONS = np.concatenate([np.linspace(0, 12, 2401)[:-1], np.geomspace(12, 1000, 600)])
SIZES, NOISES = np.geomspace(1e-3, 1000, 1200), np.geomspace(0.001, 10, 200)
WIDE, ANY_NOISE = stats.uniform(0, 1000), stats.loguniform(0.001, 10)
# A response, its second parameter's prior and grid, and the log density of y at x, b and that.
TWO_PARAMETERS = {
    "faint": (
        "gamma(1 / p^2, 1 / p^2 / (1 + 2 * exp(-((x - b) / 0.7)^2)))",
        ("loguniform(0.001, 10)", ANY_NOISE, NOISES),
        lambda y, x, b, p: stats.gamma.logpdf(
            y, p**-2, scale=p**2 * (1 + 2 * np.exp(-(((x - b) / 0.7) ** 2)))
        ),
    ),
    "far tail": (
        "normal(1 + p / (1 + ((x - b) / 0.5)^2), 0.1)",
        ("uniform(0, 1000)", WIDE, SIZES),
        lambda y, x, b, p: stats.norm.logpdf(y, 1 + p / (1 + ((x - b) / 0.5) ** 2), 0.1),
    ),
}


def two_parameters(name, x, y):
    """Return the experiment, and its log evidence after each reading by quadrature."""
    response, (text, prior, grid), log_density = TWO_PARAMETERS[name]
    body = model_of(response, b="uniform(0, 1000)", p=text)
    masses, heights, exact = np.outer(trapezoids(POSITIONS, WIDE), trapezoids(grid, prior)), 0, []
    for at, reading in zip(x, y, strict=True):
        heights = heights + log_density(reading, at, POSITIONS[:, None], grid)
        exact.append(special.logsumexp(heights, b=masses))
    return experiment_of({"m": body}, SETTINGS, KEEP_ALL), exact


@pytest.mark.parametrize(
    ("name", "x", "y"),
    [
        (
            "faint",
            [2.93, 0.55, 7.21, 2.81, 0.67, 3.96, 7.92],
            [1.19, 0.92, 0.96, 1.16, 1.06, 2.88, 0.98],
        ),
        (
            "far tail",
            [0.5, 9.5, 1, 1.5, 2, 9, 0, 2.5, 10, 1.2, 0.2, 9.8, 6.4],
            [1.03, 1.1, 0.95, 1.06, 0.98, 1.12, 1, 1.1, 1.02, 0.93, 1.08, 1.05, 2.8],
        ),
    ],
    ids=list(TWO_PARAMETERS),
)
@pytest.mark.parametrize("seed", [0, 1, 9089])
def test_the_evidence_is_right_after_every_reading_while_a_peak_overtakes(name, x, y, seed):
    experiment, exact = two_parameters(name, x, y)
    state = State.start(experiment, seed)

    for row, expected in zip(rows_of(x, y), exact, strict=True):
        state = state.observe([row])[0]
        assert_right(state, expected)


def test_a_table_is_not_left_to_the_far_tail_of_a_tall_peak():
    x = np.array([6.5, 6.9, 5.7, 3.9, 1.7, 1.1, 0.6, 8.9, 7.4, 3.1, 4.6, 7.0, 3.0])
    y = 1 + 3 / (1 + ((x - 6) / 0.5) ** 2) + np.random.default_rng(0).normal(0, 0.1, len(x))
    experiment, exact = two_parameters("far tail", x, y)

    for seed in range(6):
        assert_right(fitted(experiment, rows_of(x, y), seed, table=True), exact[-1])


@both_ways
def test_a_peak_of_unknown_height_position_and_width_is_found_in_nine_readings(table):
    x = np.array([5.27, 3.91, 1.69, 1.55, 8.38, 8.84, 3.08, 0.39, 7.65])
    y = np.array([1.665, 3.002, 0.477, 0.412, 0.204, 0.194, 2.435, 0.209, 0.202])
    priors = dict.fromkeys("abc", "halfnormal(1000)") | {"sd": "loguniform(0.001, 10)"}
    body = model_of("lognormal(log(0.2 + a * exp(-((x - b) / c)^2)), sd)", **priors)
    # The peak holds all but 0.5% of the evidence, and this grid spans it.
    axes = np.linspace(2.2, 3.9, 35), np.linspace(3.7, 4.3, 41), np.linspace(1.3, 1.7, 41)
    a, b, c = (grid.ravel()[:, None] for grid in np.meshgrid(*axes))
    squares = ((np.log(y / (0.2 + a * np.exp(-(((x - b) / c) ** 2))))) ** 2).sum(axis=1)
    heights = -squares[:, None] / (2 * NOISES**2) - 9 * np.log(NOISES * np.sqrt(2 * np.pi))
    cell = np.prod([stats.halfnorm.pdf(0, scale=1000) * (axis[1] - axis[0]) for axis in axes])
    exact = special.logsumexp(heights, b=cell * trapezoids(NOISES, ANY_NOISE)) - np.log(y).sum()
    experiment = experiment_of({"m": body}, SETTINGS, KEEP_ALL)

    assert_right(fitted(experiment, rows_of(x, y), 9068, table), exact)


def test_heavy_tails_do_not_disguise_a_vague_prior():
    x = np.array([7.38, 1.41, 4.89, 5.76, 9.88, 1.04, 6.42])
    y = np.array([3.78, 2.17, 3.63, 3.69, 4.14, 1.87, 3.84])
    priors = dict.fromkeys("ab", "uniform(0, 1000)") | {"sd": "loguniform(0.001, 10)"}
    body = model_of("student_t(4, a * x / (b + x), sd)", **priors)
    # These grids span the peak, which holds all but 1% of the evidence.
    a, b = np.linspace(4, 6, 101), np.linspace(0.8, 3, 101)[:, None]
    heights = sum(
        stats.t.logpdf(reading, 4, a * at / (b + at), NOISES[:, None, None])
        for at, reading in zip(x, y, strict=True)
    )
    masses = 0.02 * 0.022 / 1000**2 * trapezoids(NOISES, ANY_NOISE)[:, None, None]
    experiment = experiment_of({"m": body}, "x = { min = 1, max = 10 }", KEEP_ALL)

    state = fitted(experiment, rows_of(x, y), table=False)

    assert_right(state, special.logsumexp(heights, b=masses))


@pytest.mark.parametrize("seed", range(3))
def test_a_faint_mode_between_two_jumps_is_followed_until_it_leads(seed):
    x, y = np.array([6.59, 7.86, 2.88, 8.16, 5.68]), np.array([2.96, 2.9, 1.03, 2.77, 2.88])
    priors = dict.fromkeys("ab", "normal(0, 1000)") | {"sd": "loguniform(0.001, 10)"}
    body = model_of("normal(1 + a * (x > b), sd)", **priors)
    # The likelihood is constant in b between two settings, and normal in a.
    edges, terms = np.concatenate([[-np.inf], np.sort(x), [np.inf]]), []
    for low, mass in zip(edges, np.diff(stats.norm.cdf(edges, scale=1000)), strict=False):
        shared = 1000**2 * np.outer(x > low, x > low)
        precision = 1 + shared.trace() / NOISES**2
        gain = (y - 1) @ shared @ (y - 1) / NOISES**4 / precision - np.log(precision)
        terms.append(np.log(mass) + stats.norm(1, NOISES[:, None]).logpdf(y).sum(axis=1) + gain / 2)
    experiment = experiment_of({"m": body}, SETTINGS, KEEP_ALL)

    state = fitted(experiment, rows_of(x, y), seed, table=False)

    assert_right(state, special.logsumexp(terms, b=trapezoids(NOISES, ANY_NOISE)))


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


def decay(x, a, b):
    return 0.2 + a * np.exp(-b * x)


NORMAL, POSITIVE = (
    ("normal(0, 300)", stats.norm(0, 300)),
    ("halfnormal(100)", stats.halfnorm(0, 100)),
)
FLAT, NOISE = ("uniform(0, 1000)", WIDE), ("loguniform(0.001, 10)", ANY_NOISE)
# The response; the priors; the readings; a box around the peak; and the readings' log density.
PEAKS = {
    "as many counts as parameters": (
        "binomial(40, expit(0.2 + a * exp(-b * x) - 30 * s))",
        {"a": NORMAL, "b": NORMAL, "s": NOISE},
        ([0.95, 4.27, 9.9], [24, 5, 6]),
        [(0.5, 1200), (0.05, 10), (0.03, 0.15)],
        lambda y, x, a, b, s: stats.binom.logpmf(y, 40, special.expit(decay(x, a, b) - 30 * s)),
    ),
    "overdispersed counts": (
        "neg_binomial(3 + 30 * a * x * exp(-x / b), 1 / s^2)",
        {"a": NORMAL, "b": NORMAL, "s": NOISE},
        ([6.0, 6.57, 1.86, 0.99], [10, 9, 43, 51]),
        [(0.5, 20), (0.5, 6), (0.001, 2)],
        lambda y, x, a, b, s: stats.nbinom.logpmf(
            y, s**-2, 1 / (1 + s**2 * (3 + 30 * a * x * np.exp(-x / b)))
        ),
    ),
    "a plateau that fits fairly": (
        "student_t(4, 0.2 + a * exp(-b * x), s)",
        {"a": POSITIVE, "b": POSITIVE, "s": NOISE},
        ([2.0489, 2.342, 4.9709, 6.6231, 7.93], [1.5322, 1.3721, 0.5074, 0.4472, 0.2789]),
        [(1.5, 12), (0.2, 1), (0.01, 1)],
        lambda y, x, a, b, s: stats.t.logpdf(y, 4, decay(x, a, b), s),
    ),
    "a bounded response": (
        "beta_binomial(99, a * x / (b + x) / s^2, 2 / s^2)",
        {"a": FLAT, "b": FLAT, "s": NOISE},
        (
            [1.05, 6.34, 4.74, 5.2, 6.27, 0.84, 8.24, 6.17, 1.5, 5.42, 4.8, 2.33, 0.91, 5.62],
            [57, 65, 68, 59, 61, 54, 70, 72, 57, 60, 60, 62, 51, 67],
        ),
        [(2.5, 9), (0.01, 5), (0.001, 0.7)],
        lambda y, x, a, b, s: stats.betabinom.logpmf(y, 99, a * x / (b + x) / s**2, 2 / s**2),
    ),
}


@pytest.mark.parametrize(("name", "seed"), list(zip(PEAKS, [107, 0, 322, 107], strict=True)))
def test_a_peak_counts_from_the_first_few_readings(name, seed):
    response, priors, (x, y), box, log_density = PEAKS[name]
    axes = [np.geomspace(*ends, 50) for ends in box]
    own = [trapezoids(axis, prior) for axis, (_, prior) in zip(axes, priors.values(), strict=True)]
    heights = log_density(np.array(y), np.array(x), *(axis[..., None] for axis in np.ix_(*axes)))
    in_box = special.logsumexp(heights.sum(axis=3), b=np.einsum("i,j,k", *own))
    body = model_of(response, **{key: text for key, (text, _) in priors.items()})

    found = fitted(experiment_of({"m": body}, SETTINGS, KEEP_ALL), rows_of(x, y), seed, table=False)

    assert not found.standing().unreliable
    # The box holds most of the evidence, but not all.
    assert -0.05 < found.standing().log_evidence["m"] - in_box < 0.5


def test_a_very_improbable_count_is_not_put_down_to_dispersion():
    # With these very settings, the particles happen to miss the peak that the count of 38 raises.
    x = np.array([
        4.108961319049924, 0.4228188789549789, 2.840236584230721, 3.852157514723201,
        2.0519099837029113, 2.1569417688815937, 4.311266752361626, 8.48785504826285,
        4.6258101295267045, 8.873175329766422,
    ])  # fmt: skip
    y = np.array([7, 2, 5, 7, 3, 6, 16, 6, 38, 3])
    priors = dict.fromkeys("abc", POSITIVE[0]) | {"s": NOISE[0]}
    body = model_of("neg_binomial(6 + 30 * a * exp(-((x - b) / c)^2), 1 / s^2)", **priors)
    # This box holds only the peak, so its evidence is a lower bound.
    axes = np.geomspace(0.7, 400, 16), np.linspace(4.5, 7.5, 50), np.linspace(0.2, 1.5, 30)
    a, b, c = (grid.reshape(-1, 1) for grid in np.meshgrid(*axes, indexing="ij"))
    masses = np.einsum("i,j,k", *(trapezoids(axis, POSITIVE[1]) for axis in axes)).ravel()
    s, mean = np.geomspace(0.001, 1, 13), 6 + 30 * a * np.exp(-(((x - b) / c) ** 2))
    heights = [stats.nbinom.logpmf(y, v**-2, 1 / (1 + v**2 * mean)).sum(axis=1) for v in s]
    in_box = special.logsumexp(heights, b=np.outer(np.full(13, 0.75 / 13), masses))
    experiment = experiment_of({"m": body}, SETTINGS, KEEP_ALL)

    (found,) = fitted(experiment, rows_of(x, y.tolist()), 1008, table=False).belief.posteriors

    assert 0 < found.cloud.log_evidence - in_box < 0.6


def test_two_readings_that_agree_raise_a_peak_among_four_parameters():
    x, y = [5.84723751, 5.02083612], [95, 80]
    priors = dict.fromkeys("abc", FLAT[0]) | {"s": NOISE[0]}
    body = model_of("neg_binomial(6 + 30 * a * (1 - exp(-(x / b)^c)), 1 / s^2)", **priors)
    # The log of the mean of SciPy's likelihood over 20 million draws from the prior, to 0.02.
    exact = -16.645
    experiment = experiment_of({"m": body}, SETTINGS, KEEP_ALL)

    assert_right(fitted(experiment, rows_of(x, y), 1, table=False), exact)
