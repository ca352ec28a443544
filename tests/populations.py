"""Populations and learners whose evidence is known by other means.

Each function returns an experiment file, its observations and the exact log evidence. Integrals
over effects are sums on fine grids, or closed forms; so are those over the shared parameters.
"""

import numpy as np
from scipy import special, stats

from tiebreak_server.modeling.observation import Observation

HEAD = "design.x = { min = 0, max = 10 }\ngiven.who = {}\n[models.m]\n"


def observations(x, y):
    """Return the observations for arrays of shape (groups, rows)."""
    return [
        Observation({"x": a}, {"y": b}, {"who": f"p{who}"})
        for who, rows in enumerate(zip(x.tolist(), y.tolist(), strict=True))
        for a, b in zip(*rows, strict=True)
    ]


def quantiles(prior, count):
    return prior.ppf((np.arange(count) + 0.5) / count)


def log_mean(logs, axis=None):
    return special.logsumexp(logs, axis=axis) - np.log(
        logs.size if axis is None else logs.shape[axis]
    )


def over_normal_populations(log_likelihoods, effect, mean_prior, sd_prior, count=32):
    """Integrate log likelihoods, (groups, effect), over normal(mean, sd), the mean and the sd."""
    top = log_likelihoods.max(axis=1, keepdims=True)
    means = np.linspace(*mean_prior.ppf([1e-5, 1 - 1e-5]), 3 * count)
    total = []
    for sd in quantiles(sd_prior, count):
        weights = special.softmax(-(((effect[:, None] - means) / sd) ** 2) / 2, axis=0)
        logs = (np.log(np.exp(log_likelihoods - top) @ weights + 1e-300) + top).sum(axis=0)
        total.append(special.logsumexp(logs + special.log_softmax(mean_prior.logpdf(means))))
    return log_mean(np.array(total))


def _choices(groups, rows, rng, slope):
    x = rng.uniform(0, 10, (groups, rows))
    threshold = rng.normal(5, 1.2, (groups, 1))
    return x, 1.0 * (rng.random(x.shape) < 0.02 + 0.96 * special.expit(slope * (x - threshold)))


def _log_choices(x, y, threshold, slope):
    p = 0.02 + 0.96 * special.expit(slope * (x[..., None] - threshold))
    return np.log(np.where(y[..., None] == 1, p, 1 - p)).sum(axis=1)


def steep(groups=20, rows=20, seed=0, slope=60.0, centred=True):
    """Each group's likelihood is a staircase."""
    x, y = _choices(groups, rows, np.random.default_rng(seed), slope)
    effect = ("normal(mu, sd)", "u") if centred else ("normal(0, 1)", "mu + sd * u")
    text = f"""{HEAD}parameters = {{ mu = "normal(5, 1)", sd = "halfnormal(1.5)" }}
        groups.who.u = "{effect[0]}"
        responses.y = "bernoulli(0.02 + 0.96 * expit({slope} * (x - ({effect[1]}))))"
    """
    grid = np.linspace(-10, 20, 1200)
    logs = _log_choices(x, y, grid, slope)
    exact = over_normal_populations(logs, grid, stats.norm(5, 1), stats.halfnorm(scale=1.5))
    return text, observations(x, y), exact


def steep_as_a_sum(groups=20, rows=20, seed=0):
    return steep(groups, rows, seed, centred=False)


def flat(groups=20, rows=3, seed=0):
    """The readings say next to nothing of the effects."""
    return steep(groups, rows, seed, slope=0.02)


def steep_with_a_shared_slope(groups=20, rows=20, seed=0):
    x, y = _choices(groups, rows, np.random.default_rng(seed), 8.0)
    text = f"""{HEAD}parameters.mu = "normal(5, 1)"
        parameters.sd = "halfnormal(1.5)"
        parameters.b = "lognormal(2, 1)"
        groups.who.u = "normal(mu, sd)"
        responses.y = "bernoulli(0.02 + 0.96 * expit(b * (x - u)))"
    """
    grid, priors = np.linspace(-5, 15, 500), (stats.norm(5, 1), stats.halfnorm(scale=1.5))
    each = [
        over_normal_populations(_log_choices(x, y, grid, slope), grid, *priors, count=16)
        for slope in np.exp(quantiles(stats.norm(2, 1), 24))
    ]
    return text, observations(x, y), log_mean(np.array(each))


def periodic(groups=10, rows=4, seed=0):
    """Each group has its own frequency, which a few readings leave with many narrow peaks."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, (groups, rows))
    y = np.sin(rng.normal(5, 1.5, (groups, 1)) * x) + rng.normal(0, 0.2, x.shape)
    text = f"""{HEAD}parameters = {{ mu = "normal(5, 1)", sd = "uniform(0.5, 2.5)" }}
        groups.who.u = "normal(mu, sd)"
        responses.y = "normal(sin(u * x), 0.2)"
    """
    grid = np.linspace(-10, 20, 4000)
    logs = stats.norm.logpdf(y[..., None], np.sin(grid * x[..., None]), 0.2).sum(axis=1)
    exact = over_normal_populations(logs, grid, stats.norm(5, 1), stats.uniform(0.5, 2), count=24)
    return text, observations(x, y), exact


def linear(groups=50, rows=6, seed=0, centred=True, effects=3):
    """A polynomial with correlated coefficients for each group, and an unknown spread."""
    rng, names = np.random.default_rng(seed), [f"u{i}" for i in range(effects)]
    x = rng.uniform(0, 10, (groups, rows))
    basis = np.cos(x[..., None] * np.arange(effects) * np.pi / 10)
    shape = 0.6 * np.eye(effects) + 0.4
    own = rng.multivariate_normal(np.ones(effects), 0.7**2 * shape, groups)
    y = np.einsum("gri,gi->gr", basis, own) + rng.normal(0, 0.3, x.shape)
    lines = [HEAD, 'parameters.sd = "lognormal(-0.5, 0.5)"']
    for i, u in enumerate(names):
        lines += [
            f'parameters.m{i} = "normal(0, 2)"',
            *(f"correlation.{u}.{v} = 0.4" for v in names[:i]),
        ]
        lines += [f'groups.who.{u} = "normal({f"m{i}" if centred else 0}, sd)"']
    terms = [f"({u} + {0 if centred else f'm{i}'}) * b{i}" for i, u in enumerate(names)]
    lines += [f'define.b{i} = "cos(x * {i} * pi / 10)"' for i in range(effects)]
    lines += [f'responses.y = "normal({" + ".join(terms)}, 0.3)"']

    def log_likelihood(sd):
        noise = sd**2 * basis @ shape @ basis.swapaxes(1, 2) + 0.09 * np.eye(rows)
        weighted = np.linalg.solve(noise, np.dstack([basis, y]))
        sums = np.einsum("gri,grj->ij", np.dstack([basis, y]), weighted)
        precision = sums[:-1, :-1] + np.eye(effects) / 4
        misfit = sums[-1, -1] - sums[-1, :-1] @ np.linalg.solve(precision, sums[-1, :-1])
        volume = np.linalg.slogdet(2 * np.pi * noise)[1].sum() + np.linalg.slogdet(4 * precision)[1]
        return -(misfit + volume) / 2

    sds = np.exp(quantiles(stats.norm(-0.5, 0.5), 300))
    return "\n".join(lines), observations(x, y), log_mean(np.array(list(map(log_likelihood, sds))))


def linear_as_a_sum(groups=50, rows=6, seed=0):
    return linear(groups, rows, seed, centred=False)


def linear_with_own_peaks(groups=50, rows=6, seed=0):
    """Effects that appear twice cannot be centred, so their peaks move with the particles."""
    text, rows, exact = linear_as_a_sum(groups, rows, seed)
    return text.replace("normal((u0", "normal(0 * (u0 + u1 + u2) + (u0"), rows, exact


def linear_with_six_effects(groups=12, rows=10, seed=0):
    return linear(groups, rows, seed, effects=6)


def two_kinds(groups=20, rows=3, seed=0):
    """A discrete effect beside a bounded one."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, (groups, rows))
    y = 1.0 * rng.poisson(rng.beta(2, 3, (groups, 1)) * (1 + x * (rng.random((groups, 1)) < 0.3)))
    text = f"""{HEAD}parameters.share = "uniform(0, 1)"
        groups.who = {{ responds = "bernoulli(share)", level = "beta(2, 3)" }}
        responses.y = "poisson(level * (1 + responds * x))"
    """
    level, share = quantiles(stats.beta(2, 3), 2000), quantiles(stats.uniform(), 500)[:, None]
    without, responding = (
        stats.poisson.pmf(y[..., None], level * (1 + k * x[..., None])).prod(axis=1).mean(axis=1)
        for k in (0, 1)
    )
    return (
        text,
        observations(x, y),
        log_mean(np.log(share * responding + (1 - share) * without).sum(1)),
    )


LEARNING = """
    state.value = { initial = 0.5, update = "value + rate * (y * x / 10 - value)", per = "who" }
    responses.y = "bernoulli(expit(6 * (value - 0.3)))"
"""


def _learners(groups, rows, seed, rates):
    """Return trials, and their log likelihoods for each of `rates`, (groups, rates)."""
    rng = np.random.default_rng(seed)
    x, y, own = rng.uniform(0, 10, (groups, rows)), np.zeros((groups, rows)), rng.beta(3, 7, groups)
    value, values, logs = np.full(groups, 0.5), np.full((groups, len(rates)), 0.5), 0
    for t in range(rows):
        y[:, t] = rng.random(groups) < special.expit(6 * (value - 0.3))
        logs += special.log_expit((2 * y[:, t, None] - 1) * 6 * (values - 0.3))
        value += own * (y[:, t] * x[:, t] / 10 - value)
        values += rates * (y[:, t, None] * x[:, t, None] / 10 - values)
    return observations(x, y), logs


def learning(groups=4, rows=100, seed=0):
    """The delta rule, with one learning rate for all."""
    rows, logs = _learners(groups, rows, seed, quantiles(stats.beta(2, 2), 4000))
    return f'{HEAD}parameters.rate = "beta(2, 2)"\n{LEARNING}', rows, log_mean(logs.sum(axis=0))


def learning_at_own_rates(groups=12, rows=40, seed=0):
    grid = np.linspace(-14, 12, 1200)
    rows, logs = _learners(groups, rows, seed, special.expit(grid))
    text = f"""{HEAD}parameters = {{ mu = "normal(-1, 1)", sd = "halfnormal(1)" }}
        groups.who.u = "normal(mu, sd)"
        define.rate = "expit(u)"
        {LEARNING}"""
    return text, rows, over_normal_populations(logs, grid, stats.norm(-1, 1), stats.halfnorm())


PROBLEMS = (
    steep, steep_as_a_sum, steep_with_a_shared_slope, periodic, flat, two_kinds,
    linear, linear_as_a_sum, linear_with_own_peaks, linear_with_six_effects,
    learning, learning_at_own_rates,
)  # fmt: skip


def hidden_peak(seed=0):
    """Vague priors, under which nearly all draws take the readings for noise."""
    rng, sd = np.random.default_rng(seed), 0.05
    x = np.linspace(0, 10, 15).reshape(5, 3).T
    y = 3 * np.exp(-x / 4 + x**2 / 20) + rng.normal(0, sd, (3, 1)) + rng.normal(0, sd, x.shape)
    text = (
        HEAD
        + f"""parameters.a = "normal(0, 100)"
        parameters.b = "normal(0, 100)"
        parameters.c = "normal(0, 100)"
        parameters.s = "loguniform(0.01, 100)"
        groups.who.u = "normal(0, {sd})"
        responses.y = "normal(u + a * exp(b * x + c * x^2), s)" """
    )
    b, c = np.meshgrid(np.linspace(-0.3, -0.2, 201), np.linspace(0.045, 0.055, 201))
    curves = 100 * np.exp(b.reshape(-1, 1) * x.ravel() + c.reshape(-1, 1) * x.ravel() ** 2)
    found = []
    for s in quantiles(stats.loguniform(0.01, 100), 200)[:80]:
        covariance = s**2 * np.eye(15) + sd**2 * np.kron(np.eye(3), np.ones((5, 5)))
        # The amplitude adds a term of rank one to that covariance.
        pulled = curves @ np.linalg.inv(covariance)
        precision = 1 + (pulled * curves).sum(axis=1)
        gain = (pulled @ y.ravel()) ** 2 / precision - np.log(precision)
        found.append(
            stats.multivariate_normal(cov=covariance).logpdf(y.ravel()) + log_mean(gain / 2)
        )
    box = 0.1 * 0.01 * stats.norm(0, 100).pdf(0) ** 2
    return text, observations(x, y), special.logsumexp(found) + np.log(box / 200)


def changing_sides(first=6):
    """Two mirror modes. The first groups rule one out, and the later ones bring it back.

    The evidence is given after each group.
    """
    rng, x = np.random.default_rng(2), np.array([-1.0, 0.0, 1.0])
    side = np.where(np.arange(2 * first + 4) < first, 0.1, -0.1)[:, None]
    y = rng.normal(4, 0.3, side.shape) + side * x + rng.normal(0, 0.03, (len(side), 3))
    text = f"""{HEAD}parameters = {{ a = "normal(0, 2)", b = "normal(0, 1)" }}
        groups.who.u = "normal(a^2, 0.3)"
        responses.y = "normal(u + 0.05 * a * (x - 1) + b * (x - 1)^2, 0.1)"
    """
    a, b = np.linspace(-3, 3, 601)[:, None], np.linspace(-0.6, 0.6, 121)
    means = a[..., None] ** 2 + 0.05 * a[..., None] * x + b[:, None] * x**2
    logs = [stats.multivariate_normal(own, 0.09 + np.eye(3) / 100).logpdf(means) for own in y]
    prior = stats.norm(0, 2).pdf(a) * stats.norm.pdf(b) * 0.01**2
    exact = special.logsumexp(np.cumsum(logs, axis=0), axis=(1, 2), b=prior)
    return text, observations(np.broadcast_to(x + 1, y.shape), y), exact
