"""Ten hard posteriors whose evidence is known exactly, by closed forms and quadrature.

Each function returns an experiment's model, the readings, and a function that gives the log
evidence on a grid of a given fineness. Halving the fineness shows the reference's own error.
"""

import numpy as np
from scipy import special, stats

from support import model_of

PROBLEMS = {}
# The prior of the noise, wherever it is unknown.
LEAST_SD, MOST_SD = 1e-6, 10.0
SD = f"loguniform({LEAST_SD}, {MOST_SD})"


def problem(function):
    PROBLEMS[function.__name__] = function
    return function


def midpoints(count):
    return (np.arange(int(count)) + 0.5) / int(count)


def log_uniform(low, high, count):
    return low * (high / low) ** midpoints(count)


def pairs(first, second):
    return [grid.reshape(-1, 1) for grid in np.meshgrid(first, second)]


def log_mean(values, axis=None):
    return special.logsumexp(values, axis) - np.log(np.size(values, axis))


def linear(basis, nodes, y, prior_sd, sds=None):
    """Return log p(y | node), for normal coefficients on `basis(*node)` and normal noise."""
    sds = log_uniform(LEAST_SD, MOST_SD, 160) if sds is None else sds
    found = []
    for part in zip(*(np.array_split(n, len(n) // 2000 + 1) for n in nodes), strict=True):
        design = prior_sd * np.stack(np.broadcast_arrays(*basis(*part)), axis=-1)
        u, singular, _ = np.linalg.svd(design, full_matrices=False)
        along = y @ u
        rest = ((y - np.matvec(u, along)) ** 2).sum(axis=1, keepdims=True)
        variance = singular[..., None] ** 2 + sds**2
        terms = (np.log(variance) + along[..., None] ** 2 / variance).sum(axis=1) + rest / sds**2
        terms += (len(y) - along.shape[1]) * np.log(sds**2) + len(y) * np.log(2 * np.pi)
        found.append(log_mean(-terms / 2, axis=1))
    return np.concatenate(found)


@problem
def narrow_line(rng):
    """A spectral line that fills a two-hundredth of the range, on a sloping baseline."""
    x = np.linspace(0, 100, 300)
    y = 1 + 0.01 * x + 0.6 * np.exp(-(((x - 71.3) / 0.45) ** 2)) + rng.normal(0, 0.1, len(x))
    model = model_of(
        "normal(a + b * x / 100 + c * exp(-((x - m) / w)^2), sd)",
        **dict.fromkeys("abc", "normal(0, 3)"),
        m="uniform(0, 100)",
        w="loguniform(0.2, 20)",
        sd=SD,
    )

    def exact(fine):
        nodes = pairs(100 * midpoints(2400 * fine), log_uniform(0.2, 20, 40 * fine))
        sds = log_uniform(LEAST_SD, MOST_SD, 400)
        found = linear(lambda m, w: (1, x / 100, np.exp(-(((x - m) / w) ** 2))), nodes, y, 3, sds)
        return log_mean(found)

    return model, x, y, exact


@problem
def faint_tone(rng):
    """A sinusoid at the edge of detection, among 3,000 independent frequencies."""
    x = np.sort(rng.uniform(0, 300, 70))
    y = 0.95 * np.sin(2 * np.pi * 6.283 * x + 1) + rng.normal(0, 1, len(x))
    model = model_of(
        "normal(a * cos(2 * pi * f * x) + b * sin(2 * pi * f * x), sd)",
        **dict.fromkeys("ab", "normal(0, 2)"),
        f="uniform(0, 10)",
        sd=SD,
    )

    def exact(fine):
        nodes = [2 * np.pi * 10 * midpoints(100_000 * fine)[:, None]]
        return log_mean(linear(lambda w: (np.cos(w * x), np.sin(w * x)), nodes, y, 2))

    return model, x, y, exact


@problem
def close_decays(rng):
    """Two exponentials whose rates can only just be told apart: two long curved ridges."""
    x = np.linspace(0, 6, 30)
    y = 2 * np.exp(-0.7 * x) + 1.5 * np.exp(-1.3 * x) + rng.normal(0, 0.004, len(x))
    model = model_of(
        "normal(a * exp(-k * x) + b * exp(-l * x), sd)",
        **dict.fromkeys("ab", "normal(0, 20)"),
        **dict.fromkeys("kl", "loguniform(0.1, 10)"),
        sd=SD,
    )

    def exact(fine):
        nodes = pairs(log_uniform(0.1, 10, 600 * fine), log_uniform(0.1, 10, 601 * fine))
        return log_mean(linear(lambda k, m: (np.exp(-k * x), np.exp(-m * x)), nodes, y, 20))

    return model, x, y, exact


@problem
def two_breaks(rng):
    """Two change points, so that the likelihood has no slope to follow."""
    x = 100 * midpoints(100)
    y = 1 + 1.0 * (x > 22) - 1.2 * (x > 29) + rng.normal(0, 0.4, len(x))
    model = model_of(
        "normal(a + b * (x > s) + c * (x > t), sd)",
        **dict.fromkeys("abc", "normal(0, 5)"),
        **dict.fromkeys("st", "uniform(0, 100)"),
        sd=SD,
    )

    def exact(fine):
        nodes = pairs(*[100 * midpoints(400 * fine)] * 2)
        return log_mean(linear(lambda s, t: (1.0, x > s, x > t), nodes, y, 5))

    return model, x, y, exact


@problem
def interpolation(rng):
    """Six coefficients and six readings: a funnel through seven decades of noise."""
    x = np.linspace(-1, 1, 6)
    y = np.sin(2 * x) + rng.normal(0, 0.05, len(x))
    terms = " + ".join(f"b{k} * x^{k}" for k in range(6))
    model = model_of(f"normal({terms}, sd)", **{f"b{k}": "normal(0, 3)" for k in range(6)}, sd=SD)

    def exact(fine):
        sds = log_uniform(LEAST_SD, MOST_SD, 400 * fine)
        return linear(lambda one: [one * x**k for k in range(6)], [np.ones((1, 1))], y, 3, sds)[0]

    return model, x, y, exact


@problem
def lost_signs(rng):
    """Seven parameters that are seen only through their squares: 128 modes of unequal mass."""
    x, means = np.arange(7.0), np.linspace(0, 0.6, 7)
    y = rng.uniform(0.5, 3, 7)
    terms = " + ".join(f"(x == {k}) * t{k}^2" for k in range(7))
    priors = {f"t{k}": f"normal({mean}, 1.5)" for k, mean in enumerate(means)}

    def exact(fine):
        t = means + 1.5 * special.ndtri(midpoints(400_000 * fine))[:, None]
        return log_mean(stats.norm.logpdf(y, t**2, 0.01), axis=0).sum()

    return model_of(f"normal({terms}, 0.01)", **priors), x, y, exact


@problem
def product(rng):
    """Only a product is measured, and precisely: both branches of a thin hyperbola."""
    x = np.linspace(1, 10, 12)
    y = 0.8 * x + rng.normal(0, 0.001, len(x))
    model = model_of("normal(a * b * x, sd)", a="normal(1, 4)", b="normal(0, 4)", sd=SD)

    def exact(fine):
        nodes = [1 + 4 * special.ndtri(midpoints(20_000 * fine))[:, None]]
        return log_mean(linear(lambda a: (a * x,), nodes, y, 4))

    return model, x, y, exact


@problem
def flip_flop(rng):
    """An oral dose, solved as an ODE. Absorption and elimination can change places."""
    x = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 18, 24])

    def level(ka, ke):
        return ka * (np.exp(-ke * x) - np.exp(-ka * x)) / (ka - ke)

    y = 6 * level(0.9, 0.25) + rng.normal(0, 0.08, len(x))
    rates = dict.fromkeys(("ka", "ke"), "loguniform(0.01, 10)")
    model = model_of("normal(scale * blood, sd)", scale="normal(0, 30)", **rates, sd=SD)
    model += '\node = { time = "x", initial = { gut = 1, blood = 0 }, '
    model += 'rates = { gut = "-ka * gut", blood = "ka * gut - ke * blood" } }'

    def exact(fine):
        nodes = pairs(log_uniform(0.01, 10, 700 * fine), log_uniform(0.01, 10, 700 * fine + 2))
        return log_mean(linear(lambda ka, ke: (level(ka, ke),), nodes, y, 30))

    return model, x, y, exact


@problem
def bent_chain(rng):
    """Eight parameters, each tied tightly to a tanh of the one before: a ridge with seven bends."""
    x, y = np.arange(7.0), rng.normal(0, 0.3, 7)
    terms = " + ".join(f"(x == {k}) * (t{k + 1} - 1.3 * tanh(t{k}))" for k in range(7))
    model = model_of(f"normal({terms}, 0.02)", **{f"t{k}": "normal(0, 2)" for k in range(8)})

    def exact(fine):
        t = 20 * midpoints(4000 * fine) - 10
        mass = prior = stats.norm.pdf(t, 0, 2) * (t[1] - t[0])
        for reading in y:
            mass = prior * (stats.norm.pdf(reading, t[:, None] - 1.3 * np.tanh(t), 0.02) @ mass)
        return np.log(mass.sum())

    return model, x, y, exact


@problem
def bump_hunt(rng):
    """A small excess of counts at an unknown place, which the background nearly explains."""
    x = 100 * midpoints(100)
    y = rng.poisson(20 + 14 * np.exp(-((x - 37.2) ** 2) / 1.5)).astype(float)
    model = model_of(
        "poisson(b + s * exp(-(x - m)^2 / 1.5))",
        b="loguniform(1, 1000)",
        s="loguniform(0.01, 1000)",
        m="uniform(0, 100)",
    )

    def exact(fine):
        s, m = pairs(log_uniform(0.01, 1000, 120 * fine), 100 * midpoints(600 * fine))
        signal, levels = s * np.exp(-((x - m) ** 2) / 1.5), log_uniform(1, 1000, 400)
        near = levels[abs(np.log(levels / y.mean())) < 0.25]
        found = [log_mean(np.log(b + signal) @ y - (b + signal).sum(axis=1)) for b in near]
        return special.logsumexp(found) - np.log(len(levels)) - special.gammaln(y + 1).sum()

    return model, x, y, exact
