"""Random textbook curves under vague priors: is the evidence ever too low without saying so?

Run: python -m benchmarks.vague [--first 0] [--problems 100]

After each reading, and for the whole table, the evidence is compared with that of the peak around
the true parameters, by SciPy's optimiser and plain importance sampling. That peak is a part of the
whole, so this finds a missed peak, but not an evidence that is too high.
"""

import argparse
import re
import time

import numpy as np
from scipy import optimize, special, stats
from threadpoolctl import threadpool_limits

from support import experiment_of, fitted, model_of
from tiebreak_server.adaptive.engine import State, warm_up
from tiebreak_server.modeling.observation import Observation

# Each curve is positive on [0.2, 10], and has typical values of a, b and perhaps c.
CURVES = {
    "a * x / (b + x)": (lambda x, a, b: a * x / (b + x), 5, 2),
    "0.2 + a * exp(-b * x)": (lambda x, a, b: 0.2 + a * np.exp(-b * x), 4, 0.5),
    "a * x^c / (b^c + x^c) + 0.3": (lambda x, a, b, c: a / (1 + (b / x) ** c) + 0.3, 3, 4, 2),
    "0.5 + a * expit(c * (x - b))": (
        lambda x, a, b, c: 0.5 + a * special.expit(c * (x - b)), 3, 5, 1.5,
    ),
    "0.2 + a * exp(-((x - b) / c)^2)": (
        lambda x, a, b, c: 0.2 + a * np.exp(-(((x - b) / c) ** 2)), 3, 4, 1.2,
    ),
    "1 + a / (1 + ((x - b) / 0.6)^2)": (lambda x, a, b: 1 + a / (1 + ((x - b) / 0.6) ** 2), 3, 6),
    "0.1 + a * exp(-b * exp(-c * x))": (
        lambda x, a, b, c: 0.1 + a * np.exp(-b * np.exp(-c * x)), 6, 4, 0.6,
    ),
    "0.1 + a * x * exp(-x / b)": (lambda x, a, b: 0.1 + a * x * np.exp(-x / b), 3, 2),
    "a * x / (b + x + x^2 / c)": (lambda x, a, b, c: a * x / (b + x + x**2 / c), 8, 1.5, 4),
    "0.3 + a * min(x, b)": (lambda x, a, b: 0.3 + a * np.minimum(x, b), 0.8, 5),
    "4 + a * exp(-x / 8) * cos(b * x)": (
        lambda x, a, b: 4 + a * np.exp(-x / 8) * np.cos(b * x), 2, 1.3,
    ),
    "0.2 + a * (1 - exp(-(x / b)^c))": (
        lambda x, a, b, c: 0.2 - a * np.expm1(-((x / b) ** c)), 4, 4, 2.5,
    ),
}  # fmt: skip
PRIORS = {
    "uniform(0, 1000)": stats.uniform(0, 1000),
    "halfnormal(100)": stats.halfnorm(0, 100),
    "exponential(0.01)": stats.expon(0, 100),
    "normal(0, 300)": stats.norm(0, 300),
    "lognormal(0, 5)": stats.lognorm(5),
    "loguniform(0.0001, 10000)": stats.loguniform(1e-4, 1e4),
}
NOISES = {
    "normal(m, s)": (stats.norm, lambda m, s: (m, s)),
    "normal(m, 0.1)": (stats.norm, lambda m: (m, 0.1)),
    "normal(m, s * m)": (stats.norm, lambda m, s: (m, s * m)),
    "student_t(4, m, s)": (stats.t, lambda m, s: (4, m, s)),
    "lognormal(log(m), s)": (stats.lognorm, lambda m, s: (s, 0, m)),
    "gamma(1 / s^2, 1 / s^2 / m)": (stats.gamma, lambda m, s: (s**-2, 0, m * s**2)),
    "neg_binomial(30 * m, 1 / s^2)": (stats.nbinom, lambda m, s: (s**-2, 1 / (1 + 30 * m * s**2))),
    "weibull(1 / s, m)": (stats.weibull_min, lambda m, s: (1 / s, 0, m)),
    "laplace(m, s)": (stats.laplace, lambda m, s: (m, s)),
    "poisson(25 * m)": (stats.poisson, lambda m: (25 * m,)),
    "binomial(40, expit(m - 2))": (stats.binom, lambda m: (40, special.expit(m - 2))),
    "bernoulli(expit(3 * m - 6))": (stats.bernoulli, lambda m: (special.expit(3 * m - 6),)),
    "beta_binomial(99, m / s^2, 2 / s^2)": (stats.betabinom, lambda m, s: (99, m / s**2, 2 / s**2)),
}
NOISE_PRIOR = "loguniform(0.001, 10)", stats.loguniform(0.001, 10)
READINGS, DRAWS, ALLOWED = 24, 2048, 0.5


class Problem:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        formula, prior, noise = (rng.choice(list(each)) for each in (CURVES, PRIORS, NOISES))
        self.curve, *typical = CURVES[formula]
        self.family, self.arguments = NOISES[noise]
        self.shaping, noisy = len(typical), bool(re.search(r"\bs\b", noise))
        self.priors = [PRIORS[prior]] * len(typical) + [NOISE_PRIOR[1]] * noisy
        self.truth = np.log(typical + [0.08] * noisy) + rng.normal(0, 0.2, len(self.priors))
        self.x = rng.uniform(0.2, 10, READINGS)
        self.y = self.family.rvs(*self.at(np.exp(self.truth), READINGS), random_state=rng)
        pairs = zip(self.x, self.y.tolist(), strict=True)
        self.rows = [Observation({"x": x}, {"y": y}) for x, y in pairs]
        priors = dict.fromkeys("abc"[: len(typical)], prior) | dict.fromkeys(
            "s" * noisy, NOISE_PRIOR[0]
        )
        body = f'define.m = "{formula}"\n' + model_of(noise, **priors)
        settings, keep_all = "x = { min = 0.2, max = 10 }", "stop.hold = false\n"
        self.experiment = experiment_of({"m": body}, settings, keep_all)
        self.name = f"{seed}: {formula}; {prior}; {noise}"

    def at(self, values, n):
        mean = self.curve(self.x[:n], *values[: self.shaping])
        return self.arguments(mean, *values[self.shaping :])

    def height(self, logs, n):
        """Return the log of prior times likelihood, as a density in the parameters' logs."""
        values = np.exp(np.atleast_2d(logs)).T[:, :, None]
        log_density = getattr(self.family, "logpmf", None) or self.family.logpdf
        total = log_density(self.y[:n], *self.at(values, n)).sum(axis=1)
        for prior, value in zip(self.priors, values[..., 0], strict=True):
            total += prior.logpdf(value) + np.log(value)
        return np.nan_to_num(total, nan=-np.inf, neginf=-np.inf)

    def floor(self, n):
        """The greatest weights are left out, so that one lucky draw cannot raise the result."""
        steps = np.vstack([np.zeros(len(self.truth)), 1e-6 * np.eye(len(self.truth))])

        def descent(logs):
            found = -self.height(logs + steps, n)
            return found[0], (found[1:] - found[0]) / 1e-6

        ends = np.transpose([self.truth - 2, self.truth + 2])
        centre = optimize.minimize(descent, self.truth, jac=True, bounds=ends).x
        shape = 0.05**2 * np.eye(len(centre))
        for _ in range(5):
            proposal = stats.multivariate_t(centre, shape, df=5, seed=self.rng)
            draws = proposal.rvs(DRAWS)
            logs = self.height(draws, n) - proposal.logpdf(draws)
            logs = np.minimum(logs, np.sort(logs)[-8])
            weights = special.softmax(logs)
            centre, shape = weights @ draws, np.cov(draws.T, aweights=weights)
        return special.logsumexp(logs) - np.log(DRAWS)


def standings(problem, seed):
    state = State.start(problem.experiment, seed)
    for n, row in enumerate(problem.rows, 1):
        state = state.observe([row])[0]
        yield n, state.standing()
    yield READINGS, fitted(problem.experiment, problem.rows, seed).standing()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--problems", type=int, default=100)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args(arguments)
    if options.quick:
        options.first, options.problems = 1, 1
    threadpool_limits(1)
    warm_up()
    checks = doubted = wrong = 0
    seconds = []
    for seed in range(options.first, options.first + options.problems):
        problem, started = Problem(seed), time.process_time()
        found = list(standings(problem, seed))
        seconds.append(time.process_time() - started)
        for n, standing in found:
            checks, doubted = checks + 1, doubted + bool(standing.unreliable)
            if standing.unreliable and n > READINGS / 2:
                print(f"{problem.name}: after {n} readings: {standing.unreliable['m']}", flush=True)
            with np.errstate(all="ignore"):
                lack = problem.floor(n) - standing.log_evidence["m"]
            if lack > ALLOWED and not standing.unreliable:
                wrong += 1
                print(f"{problem.name}: {lack:.1f} too low after {n} readings", flush=True)
    print(
        f"{options.problems} problems, {checks} checks: {wrong} too low by over {ALLOWED}, and "
        f"{doubted} unreliable. A problem takes {np.median(seconds):.1f} s; {max(seconds):.0f} s "
        "at most."
    )


if __name__ == "__main__":
    main()
