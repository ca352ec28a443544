"""Hard problems, each stated twice: as an experiment file, and as NumPy for the oracle."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from static import oracle
from static.oracle import Duel

INF = np.inf
PROBLEMS = {}


@dataclass
class Problem:
    text: str
    duels: list
    grid: np.ndarray

    def judge(self, result):
        """Return the reported criterion over the oracle's, and the oracle's efficiency bound."""
        x = np.array([list(point.design.values()) for point in result.points], dtype=float).T
        w = np.array([point.weight for point in result.points])
        value = oracle.criterion(self.duels, x, w)
        upper = oracle.upper_bound(self.duels, x, w, self.grid, value / 0.999)
        return result.criterion / value, value / upper


def problem(build):
    PROBLEMS[build.__name__] = build
    return build


def file(design, truth, rival, bounds, atoms="", extra=""):
    return f"""
        [design]
        {design}
        [models.truth]
        responses = {{ {truth} }}
        {atoms}
        [models.rival]
        responses = {{ {rival} }}
        bounds = {{ {bounds} }}
        {extra}
        [static]
        comparisons = [{{ truth = "truth", rival = "rival" }}]
    """


def mesh(*axes):
    return np.array([axis.ravel() for axis in np.meshgrid(*axes)])


def fixed(*starts):
    return lambda x, w: starts


def profiled(truth, basis, low, high, values, keep):
    """Starts for a rival that is linear but for its last parameters, from a scan of those."""
    values = np.reshape(values, (len(values), -1))

    def starts(x, w):
        columns = basis(x[:, None], *values.T[:, :, None])
        design = np.stack(np.broadcast_arrays(*columns), axis=-1) * np.sqrt(w)[:, None]
        wanted = truth(x) * np.sqrt(w)
        count = design.shape[-1]
        linear = np.clip(np.linalg.pinv(design) @ wanted, low[:count], high[:count])
        losses = (((design @ linear[..., None])[..., 0] - wanted) ** 2).sum(axis=1)
        dips = (losses <= np.roll(losses, 1)) & (losses <= np.roll(losses, -1))
        best = np.argsort(np.where(dips, losses, INF))[:keep]
        return [np.concatenate([linear[i], values[i]]) for i in best]

    return starts


def separable(weight, truth, basis, low, high, values, keep=3):
    """A duel with unit normal noise, whose rival is a linear combination of `basis`."""
    count = len(low) - np.reshape(values, (len(values), -1)).shape[1]

    def residuals(x, theta):
        columns = basis(x, *theta[count:])
        return sum(c * column for c, column in zip(theta, columns, strict=False)) - truth(x)

    return Duel(weight, residuals, low, high, profiled(truth, basis, low, high, values, keep))


def root(divergence, sign):
    return np.sign(sign) * np.sqrt(2 * np.maximum(divergence, 0))


@problem
def three_variables():
    def truth(x):
        return 5 * x[0] * x[1] / (1 + 2 * x[0] + 0.5 * x[1] + x[2]) ** 2

    def rival(x, t):
        return t[0] * x[0] * x[1] / (1 + t[1] * x[0] + t[2] * x[1] + t[3] * x[2]) - truth(x)

    text = file(
        "a = { min = 0.1, max = 5 }\nb = { min = 0.1, max = 5 }\nc = { min = 0, max = 3 }",
        'y = "normal(5*a*b / (1 + 2*a + 0.5*b + c)^2, 1)"',
        'y = "normal(k*a*b / (1 + ka*a + kb*b + kc*c), 1)"',
        "k = [0, 1000], ka = [0, 1000], kb = [0, 1000], kc = [0, 1000]",
    )
    starts = fixed(*itertools.product([2, 200], [3, 900], [3], [3, 900]))
    axis = np.geomspace(0.1, 5, 40)
    return Problem(text, [Duel(1, rival, [0] * 4, [1e3] * 4, starts)], mesh(axis, axis, [0, 1, 3]))


@problem
def two_thousand_comparisons():
    rng = np.random.default_rng(5)
    middles, slopes = rng.uniform(2, 6, 1000).round(4), rng.uniform(1.5, 4, 1000).round(4)
    text = f"""
        design.x = {{ min = 0, max = 10 }}
        static.comparisons = [
            {{ truth = "hill", rival = "emax" }}, {{ truth = "hill", rival = "rise" }},
        ]
        [models.hill]
        responses.y = "normal(x^h / (m^h + x^h), 1)"
        atoms = {{ m = {middles.tolist()}, h = {slopes.tolist()} }}
        [models.emax]
        responses.y = "normal(a + b * x / (c + x), 1)"
        bounds = {{ a = [-inf, inf], b = [-inf, inf], c = [0.01, 100] }}
        [models.rise]
        responses.y = "normal(a + b * exp(-x / c), 1)"
        bounds = {{ a = [-inf, inf], b = [-inf, inf], c = [0.01, 100] }}
    """
    bases = (lambda x, c: (1, x[0] / (c + x[0])), lambda x, c: (1, np.exp(-x[0] / c)))
    low, high, scan = [-INF, -INF, 0.01], [INF, INF, 100], np.geomspace(0.01, 100, 60)
    duels = [
        separable(1e-3, lambda x, m=m, h=h: x[0] ** h / (m**h + x[0] ** h), b, low, high, scan, 1)
        for m, h in zip(middles, slopes, strict=True)
        for b in bases
    ]
    return Problem(text, duels, mesh(np.linspace(0, 10, 1001)))


@problem
def unknown_frequency():
    """The rival has hundreds of local fits, and many of them tie at the optimum."""
    text = file(
        "t = { min = 0, max = 10 }",
        'y = "normal(sin(2*t + 0.03*t^2), 1)"',
        'y = "normal(a*sin(f*t) + b*cos(f*t), 1)"',
        "a = [-inf, inf], b = [-inf, inf], f = [0.1, 30]",
    )
    duel = separable(
        1,
        lambda x: np.sin(2 * x[0] + 0.03 * x[0] ** 2),
        lambda x, f: (np.sin(f * x[0]), np.cos(f * x[0])),
        [-INF, -INF, 0.1],
        [INF, INF, 30],
        np.linspace(0.1, 30, 3000),
        keep=20,
    )
    return Problem(text, [duel], mesh(np.linspace(0, 10, 1001)))


@problem
def many_frequencies():
    """Each atom needs its own search among many local fits, with no name to hint at the best."""
    pitches = np.random.default_rng(3).uniform(1, 25, 80).round(3)
    text = file(
        "t = { min = 0, max = 6, points = 121 }",
        'y = "normal(cos(pitch*t) * exp(-t/2), 1)"',
        'y = "normal(a*cos(f*t) * exp(-(t/3)^2), 1)"',
        "a = [-2, 2], f = [0, 60]",
        atoms=f"atoms.pitch = {pitches.tolist()}",
    )
    duels = [
        separable(
            1 / len(pitches),
            lambda x, pitch=pitch: np.cos(pitch * x[0]) * np.exp(-x[0] / 2),
            lambda x, f: (np.cos(f * x[0]) * np.exp(-((x[0] / 3) ** 2)),),
            [-2, 0],
            [2, 60],
            np.linspace(0, 60, 1500),
        )
        for pitch in pitches
    ]
    return Problem(text, duels, mesh(np.linspace(0, 6, 121)))


@problem
def one_peak_or_two():
    """The rival can sit on either peak, so the optimum has tied fits."""
    text = file(
        "x = { min = 400, max = 700 }",
        'y = "normal(exp(-((x - 480)/12)^2) + 0.8*exp(-((x - 610)/8)^2), 1)"',
        'y = "normal(h*exp(-((x - centre)/width)^2), 1)"',
        "h = [-5, 5], centre = [400, 700], width = [3, 200]",
    )
    duel = separable(
        1,
        lambda x: np.exp(-(((x[0] - 480) / 12) ** 2)) + 0.8 * np.exp(-(((x[0] - 610) / 8) ** 2)),
        lambda x, centre, width: (np.exp(-(((x[0] - centre) / width) ** 2)),),
        [-5, 400, 3],
        [5, 700, 200],
        mesh(np.linspace(400, 700, 101), np.geomspace(3, 200, 8)).T,
        keep=8,
    )
    return Problem(text, [duel], mesh(np.linspace(400, 700, 1201)))


@problem
def si_units():
    """Nanoseconds and picoamperes, with no bounds to hint at either."""
    text = file(
        "t = { min = 0, max = 2e-7 }",
        'y = "normal(3e-12*exp(-t/5e-9) + 1e-12*exp(-t/4e-8), 1e-13)"',
        'y = "normal(dark + a*exp(-k*t), 1e-13)"',
        "dark = [-inf, inf], a = [-inf, inf], k = [0, inf]",
    )
    duel = separable(
        1,
        lambda x: 30 * np.exp(-x[0] / 5e-9) + 10 * np.exp(-x[0] / 4e-8),
        lambda x, k: (1, np.exp(-k * 1e8 * x[0])),
        [-INF, -INF, 0],
        [INF] * 3,
        np.geomspace(1e-3, 1e3, 100),
    )
    return Problem(text, [duel], mesh(np.linspace(0, 2e-7, 2001)))


@problem
def twelve_decades():
    text = file(
        'c = { min = 1e-12, max = 1, scale = "log" }',
        'y = "normal(0.4*c/(3e-10 + c) + 0.3*c/(1e-6 + c) + 0.3*c/(2e-3 + c), 1)"',
        'y = "normal(a*c/(k1 + c) + b*c/(k2 + c), 1)"',
        "a = [-inf, inf], b = [-inf, inf], k1 = [1e-14, 100], k2 = [1e-14, 100]",
    )
    duel = separable(
        1,
        lambda x: sum(a * x[0] / (k + x[0]) for a, k in ((0.4, 3e-10), (0.3, 1e-6), (0.3, 2e-3))),
        lambda x, *logs: [x[0] / (10**log + x[0]) for log in logs],
        [-INF, -INF, -14, -14],
        [INF, INF, 2, 2],
        list(itertools.combinations(np.linspace(-14, 2, 33), 2)),
        keep=8,
    )
    return Problem(text, [duel], mesh(np.geomspace(1e-12, 1, 1201)))


@problem
def feature_near_zero():
    """All that matters happens in the first ten-thousandth of the range."""
    text = file(
        "t = { min = 0, max = 1e5 }",
        'y = "normal(exp(-t/3) - exp(-2*t), 1)"',
        'y = "normal(a*t*exp(-k*t), 1)"',
        "a = [0, 10], k = [1e-6, 100]",
    )
    duel = separable(
        1,
        lambda x: np.exp(-x[0] / 3) - np.exp(-2 * x[0]),
        lambda x, k: (x[0] * np.exp(-k * x[0]),),
        [0, 1e-6],
        [10, 100],
        np.geomspace(1e-6, 100, 200),
    )
    return Problem(text, [duel], mesh(np.geomspace(1e-3, 1e5, 2001)))


@problem
def singular_inside():
    """The best design is the one point at which the rival's slope has no effect."""
    text = file(
        "x = { min = -1, max = 2 }",
        'y = "normal(exp(-4*(x - 0.3)^2) + 0.2*x, 1)"',
        'y = "normal(b*(x - 0.3), 1)"',
        "b = [-10, 10]",
    )

    def residuals(x, theta):
        return theta[0] * (x[0] - 0.3) - np.exp(-4 * (x[0] - 0.3) ** 2) - 0.2 * x[0]

    duel = Duel(1, residuals, [-10], [10], fixed([0.0]))
    return Problem(text, [duel], mesh(np.linspace(-1, 2, 1501)))


@problem
def tenth_degree():
    terms = " + ".join(f"c{i}*x^{i}" for i in range(10))
    bounds = ", ".join(f"c{i} = [-inf, inf]" for i in range(10))
    text = file(
        "x = { min = -1, max = 1 }", 'y = "normal(x^10, 1)"', f'y = "normal({terms}, 1)"', bounds
    )

    def residuals(x, theta):
        return np.polynomial.polynomial.polyval(x[0], theta) - x[0] ** 10

    duel = Duel(1, residuals, [-INF] * 10, [INF] * 10, fixed(np.zeros(10)))
    return Problem(text, [duel], mesh(np.cos(np.linspace(0, np.pi, 1001))))


@problem
def curved_constraint():
    text = file(
        "a = { min = 0, max = 2 }\nb = { min = 0, max = 2 }\n[search]\n"
        'constraints = ["a^2 + b^2 <= 3", "a * b <= 1.2"]',
        'y = "poisson(exp(0.5 + 0.6*a + 0.3*b + 0.4*a*b))"',
        'y = "poisson(exp(p + q*a + r*b))"',
        "p = [-inf, inf], q = [-inf, inf], r = [-inf, inf]",
    )

    def residuals(x, t):
        truth = np.exp(0.5 + 0.6 * x[0] + 0.3 * x[1] + 0.4 * x[0] * x[1])
        rival = np.exp(t[0] + t[1] * x[0] + t[2] * x[1])
        return root(special.kl_div(truth, rival), rival - truth)

    radius, angle = mesh(np.linspace(0, 1, 12), np.linspace(0, np.pi / 2, 601))
    radius = radius * np.sqrt(np.minimum(3, 2.4 / np.maximum(np.sin(2 * angle), 1e-9)))
    grid = radius * np.array([np.cos(angle), np.sin(angle)])
    return Problem(text, [Duel(1, residuals, [-INF] * 3, [INF] * 3, fixed([0, 1, 1]))], grid)


@problem
def counts_of_two_families():
    text = file(
        "dose = { min = 0, max = 20, integer = true }",
        'y = "poisson(2 + 60*dose^2/(25 + dose^2))"',
        'y = "neg_binomial(a + b*dose/(c + dose), size)"',
        "a = [0.01, 100], b = [0.01, 1000], c = [0.01, 1000], size = [1, 200]",
    )
    k = np.arange(200)[:, None]

    def residuals(x, t):
        truth, mean = 2 + 60 * x[0] ** 2 / (25 + x[0] ** 2), t[0] + t[1] * x[0] / (t[2] + x[0])
        log_p, log_q = (
            stats.poisson.logpmf(k, truth),
            stats.nbinom.logpmf(k, t[3], t[3] / (t[3] + mean)),
        )
        return root((np.exp(log_p) * (log_p - log_q)).sum(axis=0), 1)

    starts = fixed([2, 90, 8, 150], [1, 300, 50, 20])
    duel = Duel(1, residuals, [0.01, 0.01, 0.01, 1], [100, 1000, 1000, 200], starts)
    return Problem(text, [duel], mesh(np.arange(21.0)))


@problem
def heavy_tails():
    """A rival with heavy tails may give up on some points, and so has several local fits."""
    text = file(
        "x = { min = -1, max = 1 }",
        'y = "normal(6*x^2 + 2*x^3, 1)"',
        'y = "student_t(3, a + b*x, 1)"',
        "a = [-50, 50], b = [-50, 50]",
    )
    z, u = np.polynomial.hermite_e.hermegauss(120)

    def residuals(x, t):
        y = (6 * x[0] ** 2 + 2 * x[0] ** 3 - t[0] - t[1] * x[0]) + z[:, None]
        log_q = stats.t.logpdf(0, 3) - 2 * np.log1p(y**2 / 3)
        return root(-u @ log_q / u.sum() - np.log(2 * np.pi * np.e) / 2, 1)

    starts = fixed(*itertools.product([0, 6], [-5, 2, 8]))
    return Problem(
        text, [Duel(1, residuals, [-50] * 2, [50] * 2, starts)], mesh(np.linspace(-1, 1, 801))
    )


@problem
def correlated_responses():
    text = file(
        "t = { min = 0, max = 10 }",
        'u = "normal(exp(-t/2), 0.1)", v = "normal(2*exp(-t/4) - 2*exp(-t/2), 0.2)"',
        'u = "normal(1/(1 + k*t), 0.1)", v = "normal(m*t*exp(-k*t), s)"',
        "k = [0.001, 10], m = [0, 10], s = [0.01, 1], rho = [-0.9, 0.9]",
        atoms="correlation.u.v = 0.6",
        extra='correlation.u.v = "rho"',
    )
    own = np.linalg.cholesky([[0.01, 0.012], [0.012, 0.04]])

    def residuals(x, theta):
        (k, m, s, rho), t = theta, x[0]
        whitener = np.linalg.inv(
            np.linalg.cholesky([[0.01, 0.1 * s * rho], [0.1 * s * rho, s * s]])
        )
        gaps = [
            1 / (1 + k * t) - np.exp(-t / 2),
            m * t * np.exp(-k * t) - 2 * np.exp(-t / 4) + 2 * np.exp(-t / 2),
        ]
        ratio = whitener @ own
        spread = (ratio**2).sum() / 2 - 1 - np.log(np.linalg.det(ratio))
        return np.vstack([whitener @ gaps, root(spread, 1) + 0 * t])

    starts = fixed(*itertools.product([0.3, 2], [0.5, 5], [0.3], [-0.3, 0.5]))
    duel = Duel(1, residuals, [0.001, 0, 0.01, -0.9], [10, 10, 1, 0.9], starts)
    return Problem(text, [duel], mesh(np.linspace(0, 10, 1001)))


@problem
def change_point():
    """The rival has a kink, whose place is a parameter."""
    text = file(
        "x = { min = 0, max = 10 }",
        'y = "normal(3*tanh(x/3), 1)"',
        'y = "normal(a + b*min(x, knee), 1)"',
        "a = [-inf, inf], b = [-inf, inf], knee = [0.5, 9.5]",
    )
    duel = separable(
        1,
        lambda x: 3 * np.tanh(x[0] / 3),
        lambda x, knee: (1, np.minimum(x[0], knee)),
        [-INF, -INF, 0.5],
        [INF, INF, 9.5],
        np.linspace(0.5, 9.5, 2001),
    )
    return Problem(text, [duel], mesh(np.linspace(0, 10, 1001)))


@problem
def six_factors():
    names = "abcdef"
    text = file(
        "\n".join(f"{name} = {{ min = -1, max = 1 }}" for name in names),
        'y = "normal(a*b + c^2 + 0.5*d*e*f + 0.3*a^2, 1)"',
        f'y = "normal(m + {" + ".join(f"k{name}*{name}" for name in names)}, 1)"',
        "m = [-inf, inf], " + ", ".join(f"k{name} = [-inf, inf]" for name in names),
    )

    def residuals(x, t):
        return (
            t[0]
            + t[1:] @ x
            - (x[0] * x[1] + x[2] ** 2 + 0.5 * x[3] * x[4] * x[5] + 0.3 * x[0] ** 2)
        )

    duel = Duel(1, residuals, [-INF] * 7, [INF] * 7, fixed(np.zeros(7)))
    # The residual is linear in the other factors, so its extremes lie at their ends.
    fine, ends = np.linspace(-1, 1, 9), [-1, 1]
    return Problem(text, [duel], mesh(fine, ends, fine, ends, ends, ends))


@problem
def differential_equations():
    """The oracle has the solutions in closed form."""
    text = file(
        "t = { min = 0, max = 20 }",
        'y = "normal(1 / (1 + 0.5*t), 0.05)"',
        'y = "normal(left + floor, 0.05)"',
        "k = [1e-3, 50], start = [0, 5], floor = [-1, 1]",
        extra='ode = { time = "t", initial = { left = "start" }, rates = { left = "-k*left" } }',
    )
    duel = separable(
        1,
        lambda x: 20 / (1 + 0.5 * x[0]),
        lambda x, k: (1, np.exp(-k * x[0])),
        [-20, 0, 1e-3],
        [20, 100, 50],
        np.geomspace(1e-3, 50, 60),
    )
    return Problem(text, [duel], mesh(np.linspace(0, 20, 1001)))
