"""The families of counts and categories."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy import special

from tiebreak_server.modeling.arrays import Array, blocks
from tiebreak_server.modeling.distribution import Discrete, Support, scalar
from tiebreak_server.modeling.domains import COUNT, NON_NEGATIVE, POSITIVE, PROBABILITY, TINY
from tiebreak_server.modeling.exponentials import log

# Beyond this, overdispersion is invisible and differences of log-gammas would lose their digits.
_MOST_CONCENTRATION = 1e9
# A beta-binomial tail is summed up to this many trials, and follows a matched beta beyond.
_MOST_SUMMED = 2_000
# Thirds written as 0.33 are close enough to a sum of 1; weights never normalised are not.
_SUM_TOLERANCE = 0.011
# A probability found as a difference from 1 has only four digits left below this.
_ROUNDED = 1e-12
_MOST_RATE = 1e18  # NumPy draws no Poisson count that could overflow 64 bits.


def _times_log(k: Array, logs: Array) -> Array:
    """Return k * logs, where 0 * -inf is 0."""
    product = k * logs
    return np.where((k == 0) & (logs == -np.inf), 0.0, product) if np.isinf(logs).any() else product


def _log_choose(n: Array, k: Array) -> Array:
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)


def _draw(draw: Callable[..., Array], shape: tuple[int, ...], *arguments: Array) -> Array:
    """Call one of NumPy's samplers, which refuse NaN, and give NaN where the model is undefined."""
    defined = np.isfinite(sum(arguments))
    counts = draw(*(np.where(defined, argument, 1.0) for argument in arguments), shape)
    return np.where(defined, counts, np.nan)


def _binomial(rng: np.random.Generator, shape: tuple[int, ...], n: Array, p: Array) -> Array:
    return _draw(lambda n, p, shape: rng.binomial(n.astype(np.int64), p, shape), shape, n, p)


class Binomial(Discrete):
    name = "binomial"
    rigid = True
    domains: ClassVar = {"n": COUNT, "p": PROBABILITY}

    def _n_p(self) -> tuple[Array, ...]:
        return self.arguments

    def support(self) -> Support:
        return 0.0, self._n_p()[0]

    def _log_mass(self, k: Array) -> Array:
        n, p = self._n_p()
        return _times_log(k, log(p)) + _times_log(n - k, np.log1p(-p)) + _log_choose(n, k)

    def rounded_away(self, k: Array) -> Array | bool:
        n, p = self._n_p()
        if np.fmin.reduce(p, None) > _ROUNDED and np.fmax.reduce(p, None) < 1 - _ROUNDED:
            return False
        return ((p <= _ROUNDED) & (k > 0) | (p >= 1 - _ROUNDED) & (k < n)) & (k <= n)

    def precise_log_mass(self, k: Array, argument: Callable[[int], Any]) -> Array:
        n, p = self._n_p()[0], argument(len(self.arguments) - 1)
        outcomes = _times_log(k, p.log_value()) + _times_log(n - k, p.log_complement())
        return outcomes + _log_choose(n, k)

    def _cdf(self, k: Array) -> Array:
        n, p = self._n_p()
        return special.betainc(n - k, k + 1, 1 - p)

    def _sf(self, k: Array) -> Array:
        n, p = self._n_p()
        return special.betainc(k + 1, n - k, p)

    def mean_sd(self) -> tuple[Array, Array]:
        n, p = self._n_p()
        mean = n * p
        return mean, np.sqrt(mean * (1 - p))

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return _binomial(rng, shape, *self._n_p())


class Bernoulli(Binomial):
    name = "bernoulli"
    domains: ClassVar = {"p": PROBABILITY}

    def _n_p(self) -> tuple[Array, ...]:
        return scalar(1), self.arguments[0]

    def mass(self, k: float) -> Array:
        return self.arguments[0] if k == 1 else super().mass(k)

    def log_density(self, y: Array) -> Array:
        if isinstance(y, float) and y in (0, 1):
            return log(self.arguments[0] if y else 1 - self.arguments[0])
        return super().log_density(y)

    def _log_mass(self, k: Array) -> Array:
        return log((1 - k) + (2 * k - 1) * self.arguments[0])

    def cdf(self, y: Array) -> Array:
        return (1 - self.arguments[0] * (y < 1)) * (y >= 0)

    def sf(self, y: Array) -> Array:
        return np.maximum(self.arguments[0] * (y < 1), y < 0)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return np.ceil(self.arguments[0] - rng.random(shape)) + 0.0


class BetaBinomial(Discrete):
    name = "beta_binomial"
    domains: ClassVar = {"n": COUNT, "a": NON_NEGATIVE, "b": NON_NEGATIVE}

    def __init__(self, n: Array, a: Array, b: Array) -> None:
        super().__init__(n, a, b)
        n, a, b = self.arguments
        shrink = np.minimum(1, _MOST_CONCENTRATION / (a + b))
        self.arguments = (n, np.maximum(a * shrink, TINY), np.maximum(b * shrink, TINY))

    def support(self) -> Support:
        return 0.0, self.arguments[0]

    def _log_mass(self, k: Array) -> Array:
        n, a, b = self.arguments
        log_gamma = special.gammaln
        constant = log_gamma(a + b) - log_gamma(a) - log_gamma(b) - log_gamma(n + a + b)
        return log_gamma(k + a) + log_gamma(n - k + b) + constant + _log_choose(n, k)

    def _cdf(self, k: Array) -> Array:
        return _beta_binomial_cdf(k, *self.arguments)

    def _sf(self, k: Array) -> Array:
        n, a, b = self.arguments
        return _beta_binomial_cdf(n - k - 1, n, b, a)

    def mean_sd(self) -> tuple[Array, Array]:
        n, a, b = self.arguments
        total = a + b
        mean = n * (a / total)
        return mean, np.sqrt(mean * (b / total) * (total + n) / (total + 1))

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        n, a, b = self.arguments
        return _binomial(rng, shape, n, _draw(rng.beta, shape, a, b))


def _beta_binomial_cdf(k: Array, n: Array, a: Array, b: Array) -> Array:
    shape = np.broadcast(k, n, a, b).shape
    k, n, a, b = (np.broadcast_to(x, shape).reshape(-1, 1) for x in (k, n, a, b))
    shrink = (n - 1) / (a + b + n)
    result = special.betainc(a * shrink, b * shrink, (k + 0.5) / n)[:, 0]
    (summed,) = np.nonzero(n[:, 0] <= _MOST_SUMMED)
    j = np.arange(int(k[summed].max(initial=0)) + 1.0)
    for block in blocks(len(summed), len(j)):
        at = summed[block]
        # Each mass is the one before times a ratio, which saves all but the first log-gammas.
        i = j[:-1]
        ratios = log((n[at] - i) * (a[at] + i) / (i + 1)) - log(n[at] - i - 1 + b[at])
        first = BetaBinomial(n[at], a[at], b[at]).log_density(scalar(0))
        masses = np.exp(np.cumsum(np.hstack([first, ratios]), axis=1))
        result[at] = np.minimum(np.where(j <= k[at], masses, 0.0).sum(axis=1), 1)
    return result.reshape(shape)


class Poisson(Discrete):
    name = "poisson"
    rigid = True
    domains: ClassVar = {"rate": NON_NEGATIVE}

    def support(self) -> Support:
        return 0.0, np.inf

    def _log_mass(self, k: Array) -> Array:
        (rate,) = self.arguments
        return _times_log(k, log(rate)) - rate - special.gammaln(k + 1)

    def rounded_away(self, k: Array) -> Array | bool:
        (rate,) = self.arguments
        return np.fmin.reduce(rate, None) <= _ROUNDED and (rate <= _ROUNDED) & (k > 0)

    def precise_log_mass(self, k: Array, argument: Callable[[int], Any]) -> Array:
        return k * argument(0).log_value() - special.gammaln(k + 1)

    def _cdf(self, k: Array) -> Array:
        return special.gammaincc(k + 1, self.arguments[0])

    def _sf(self, k: Array) -> Array:
        return special.gammainc(k + 1, self.arguments[0])

    def mean_sd(self) -> tuple[Array, Array]:
        return self.arguments[0], np.sqrt(self.arguments[0])

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return _draw(rng.poisson, shape, np.minimum(self.arguments[0], _MOST_RATE))


class NegBinomial(Discrete):
    name = "neg_binomial"
    domains: ClassVar = {"mean": NON_NEGATIVE, "size": POSITIVE}

    def __init__(self, mean: Array, size: Array) -> None:
        super().__init__(mean, np.minimum(size, _MOST_CONCENTRATION))

    def support(self) -> Support:
        return 0.0, np.inf

    def _log_mass(self, k: Array) -> Array:
        mean, size = self.arguments
        constant = special.gammaln(size) + size * np.log1p(mean / size)
        ways = special.gammaln(k + size) - special.gammaln(k + 1)
        return _times_log(k, log(mean / (mean + size))) + ways - constant

    def _cdf(self, k: Array) -> Array:
        mean, size = self.arguments
        return special.betainc(size, k + 1, size / (mean + size))

    def _sf(self, k: Array) -> Array:
        mean, size = self.arguments
        return special.betainc(k + 1, size, mean / (mean + size))

    def mean_sd(self) -> tuple[Array, Array]:
        mean, size = self.arguments
        return mean, np.sqrt(mean + mean**2 / size)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        mean, size = self.arguments
        return Poisson(_draw(rng.standard_gamma, shape, size) * mean / size).sample(rng, shape)


class Categorical(Discrete):
    """Outcomes 0, 1, ... with the probabilities given, which must sum to 1."""

    name = "categorical"
    rigid = True
    domains: ClassVar = {"p0": PROBABILITY, "p1": PROBABILITY, "...": PROBABILITY}

    def __init__(self, *arguments: Array) -> None:
        total = np.where(abs(sum(arguments) - 1) < _SUM_TOLERANCE, sum(arguments), np.nan)
        self.arguments = tuple(PROBABILITY.admit(p / total) for p in arguments)

    @classmethod
    def takes(cls, count: int) -> bool:
        return count >= 2

    def support(self) -> Support:
        return 0.0, len(self.arguments) - 1.0

    def _expected(self, of: Callable[[int], Array | int]) -> Array:
        return sum((p * of(i) for i, p in enumerate(self.arguments)), scalar(0))

    def _log_mass(self, k: Array) -> Array:
        return log(self._expected(lambda i: k == i))

    def rounded_away(self, k: Array) -> Array | bool:
        return (self._expected(lambda i: k == i) <= _ROUNDED) & (k < len(self.arguments))

    def precise_log_mass(self, k: Array, argument: Callable[[int], Any]) -> Array:
        outcomes = range(len(self.arguments))
        return np.select([k == i for i in outcomes], [argument(i).log_value() for i in outcomes])

    def _cdf(self, k: Array) -> Array:
        return self._expected(lambda i: i <= k)

    def _sf(self, k: Array) -> Array:
        return self._expected(lambda i: i > k)

    def mean_sd(self) -> tuple[Array, Array]:
        mean = self._expected(lambda i: i)
        return mean, np.sqrt(self._expected(lambda i: (i - mean) ** 2))
