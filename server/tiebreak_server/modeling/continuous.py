"""The continuous families."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
from scipy import special

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.distribution import (
    LOG,
    LOG_SQRT_2PI,
    LOGIT,
    Continuous,
    Support,
    log_difference,
    scalar,
)
from tiebreak_server.modeling.domains import LOG_SCALE, POSITIVE, RATE, REAL, SCALE, TINY
from tiebreak_server.modeling.exponentials import exp, log


def _trigamma(x: Array) -> Array:
    """Within 2%, which is enough for a scale, and far quicker than SciPy's."""
    return 1 / x**2 + 1 / (x + 0.5 + 0.1 / (1 + x))


def _by_tails(z: Array, arguments: tuple[Array, ...], *inverses: Callable[..., Array]) -> Array:
    """Return quantiles from SciPy's inverses of the lower tail and of the upper one."""
    z, *columns = np.broadcast_arrays(z, *arguments)
    tail, result = np.maximum(special.ndtr(-abs(z)), TINY), np.empty(z.shape)
    for side, inverse in zip((~(z > 0), z > 0), inverses, strict=True):
        result[side] = inverse(*(column[side] for column in columns), tail[side])
    return result


def _log(y: Array) -> Array:
    return log(np.maximum(y, 0.0))


class Standardised(Continuous):
    """A family whose density depends on an outcome only through its distance in scales."""

    def support(self) -> Support:
        return -np.inf, np.inf

    def _score(self, y: Array) -> Array:
        location, scale = self.arguments
        return (y - location) * (1 / scale)


class OnLogAxis(Standardised):
    """Put before such a family, it gives the family of the outcome's exp."""

    axis = LOG

    def support(self) -> Support:
        return 0.0, np.inf

    def _score(self, y: Array) -> Array:
        return super()._score(_log(y))

    def log_density(self, y: Array) -> Array:
        return self._inside(y, super().log_density(y) - log(y), np.greater(y, 0))


class Normal(Standardised):
    name = "normal"
    domains: ClassVar = {"mean": REAL, "sd": SCALE}
    gaussian = True

    def log_density(self, y: Array) -> Array:
        result = self._score(y)
        result *= result
        result *= -0.5
        result -= log(self.arguments[1]) + LOG_SQRT_2PI
        return result

    def cdf(self, y: Array) -> Array:
        return special.ndtr(self._score(y))

    def sf(self, y: Array) -> Array:
        return special.ndtr(-self._score(y))

    def log_cdf(self, y: Array) -> Array:
        return special.log_ndtr(self._score(y))

    def log_sf(self, y: Array) -> Array:
        return special.log_ndtr(-self._score(y))

    def log_between(self, low: Array, high: Array) -> Array:
        a, b = self._score(low), self._score(high)
        log_tail = special.log_ndtr(np.minimum(b, -a))
        found = log_difference(log_tail, special.log_ndtr(np.minimum(a, -b)))
        return self._unless_narrow(found, log_tail, low, high)

    def to_normal(self, y: Array) -> Array:
        return self._score(y)

    def mean_sd(self) -> tuple[Array, Array]:
        return self.arguments[0], self.arguments[1]

    def from_normal(self, z: Array) -> Array:
        return self.arguments[0] + self.arguments[1] * z


class LogNormal(OnLogAxis, Normal):
    name = "lognormal"
    domains: ClassVar = {"log_mean": LOG_SCALE, "log_sd": SCALE}

    def mean_sd(self) -> tuple[Array, Array]:
        log_mean, log_sd = self.arguments
        mean = exp(log_mean + log_sd**2 / 2)
        return mean, mean * np.sqrt(np.expm1(log_sd**2))

    _own_location_scale = Normal.mean_sd

    def from_normal(self, z: Array) -> Array:
        return exp(super().from_normal(z))


class StudentT(Continuous):
    name = "student_t"
    domains: ClassVar = {"df": POSITIVE, "location": REAL, "scale": SCALE}

    def support(self) -> Support:
        return -np.inf, np.inf

    def log_density(self, y: Array) -> Array:
        df, location, scale = self.arguments
        constant = special.betaln(df / 2, 0.5) + log(np.sqrt(df) * scale)
        return -(df + 1) / 2 * np.log1p(((y - location) / scale) ** 2 / df) - constant

    def cdf(self, y: Array) -> Array:
        df, location, scale = self.arguments
        return special.stdtr(df, (y - location) / scale)

    def sf(self, y: Array) -> Array:
        df, location, scale = self.arguments
        return special.stdtr(df, (location - y) / scale)

    def mean_sd(self) -> tuple[Array, Array]:
        df, location, scale = self.arguments
        return location, scale * np.sqrt(1 + 2 / np.maximum(df - 2, 1))

    def from_normal(self, z: Array) -> Array:
        df, location, scale = self.arguments
        return location + scale * np.copysign(special.stdtrit(df, special.ndtr(-abs(z))), z)


class Laplace(Standardised):
    """Laplace on its axis, which makes `LogLaplace` a change of axis."""

    name = "laplace"
    domains: ClassVar = {"location": REAL, "scale": SCALE}

    def log_density(self, y: Array) -> Array:
        return -abs(self._score(y)) - log(2 * self.arguments[1])

    @staticmethod
    def _log_below(score: Array) -> Array:
        return np.where(score < 0, score - np.log(2), np.log1p(-exp(-abs(score)) / 2))

    def log_cdf(self, y: Array) -> Array:
        return self._log_below(self._score(y))

    def log_sf(self, y: Array) -> Array:
        return self._log_below(-self._score(y))

    def cdf(self, y: Array) -> Array:
        return exp(self.log_cdf(y))

    def sf(self, y: Array) -> Array:
        return exp(self.log_sf(y))

    def _own_location_scale(self) -> tuple[Array, Array]:
        return self.arguments[0], np.sqrt(2) * self.arguments[1]

    mean_sd = _own_location_scale

    def from_normal(self, z: Array) -> Array:
        score = np.copysign(special.log_ndtr(-abs(z)) + np.log(2), z)
        return self.axis.inverse(self.arguments[0] + self.arguments[1] * score)


class LogLaplace(OnLogAxis, Laplace):
    name = "log_laplace"
    domains: ClassVar = {"log_location": LOG_SCALE, "log_scale": SCALE}

    def mean_sd(self) -> tuple[Array, Array]:
        # From a scale of 0.5 the variance is infinite.
        median, scale = exp(self.arguments[0]), np.minimum(self.arguments[1], 0.45)
        mean = 1 / (1 - scale**2)
        return median * mean, median * np.sqrt(1 / (1 - 4 * scale**2) - mean**2)


class Uniform(Continuous):
    """Uniform on its axis, which makes `LogUniform` a change of axis."""

    name = "uniform"
    domains: ClassVar = {"low": REAL, "high": REAL}

    def __init__(self, low: Array, high: Array) -> None:
        super().__init__(low, np.where(high > low, high, np.nan)[()])

    def support(self) -> Support:
        return self.arguments[0], self.arguments[1]

    def _start_width(self) -> tuple[Array, Array]:
        low, high = map(self.axis.forward, self.arguments)
        return low, high - low

    def log_density(self, y: Array) -> Array:
        low, high = self.arguments
        inside = -log(self._start_width()[1]) - self.axis.log_stretch(y) + 0 * y
        return self._inside(y, inside, (y >= low) & (y <= high))

    def cdf(self, y: Array) -> Array:
        start, width = self._start_width()
        return (self.axis.forward(np.clip(y, *self.arguments)) - start) / width

    def sf(self, y: Array) -> Array:
        return 1 - self.cdf(y)

    def _own_location_scale(self) -> tuple[Array, Array]:
        start, width = self._start_width()
        return start + width / 2, width / np.sqrt(12)

    mean_sd = _own_location_scale

    def from_normal(self, z: Array) -> Array:
        start, width = self._start_width()
        return self.axis.inverse(start + width * special.ndtr(z))


class LogUniform(Uniform):
    name = "loguniform"
    domains: ClassVar = {"low": POSITIVE, "high": POSITIVE}
    axis = LOG

    def mean_sd(self) -> tuple[Array, Array]:
        low, high = self.arguments
        mean = (high - low) / self._start_width()[1]
        return mean, np.sqrt(mean * ((high + low) / 2 - mean))


class HalfNormal(Continuous):
    name = "halfnormal"
    domains: ClassVar = {"sd": SCALE}
    axis = LOG

    def support(self) -> Support:
        return 0.0, np.inf

    def log_density(self, y: Array) -> Array:
        (sd,) = self.arguments
        inside = -0.5 * (y / sd) ** 2 - (log(sd / 2) + LOG_SQRT_2PI)
        return self._inside(y, inside, np.greater_equal(y, 0))

    def cdf(self, y: Array) -> Array:
        return special.erf(np.maximum(y, 0) / (np.sqrt(2) * self.arguments[0]))

    def sf(self, y: Array) -> Array:
        return special.erfc(np.maximum(y, 0) / (np.sqrt(2) * self.arguments[0]))

    def mean_sd(self) -> tuple[Array, Array]:
        (sd,) = self.arguments
        return sd * np.sqrt(2 / np.pi), sd * np.sqrt(1 - 2 / np.pi)

    def _own_location_scale(self) -> tuple[Array, Array]:
        centre = log(self.arguments[0]) - (np.euler_gamma + np.log(2)) / 2
        return centre, scalar(np.pi / np.sqrt(8))

    def from_normal(self, z: Array) -> Array:
        upper = abs(special.ndtri_exp(special.log_ndtr(-z) - np.log(2)))
        return self.arguments[0] * np.where(z < -5, np.sqrt(np.pi / 2) * special.ndtr(z), upper)


class Gamma(Continuous):
    name = "gamma"
    domains: ClassVar = {"shape": POSITIVE, "rate": RATE}
    axis = LOG

    def _shape_rate(self) -> tuple[Array, ...]:
        return self.arguments

    def support(self) -> Support:
        return 0.0, np.inf

    def log_density(self, y: Array) -> Array:
        shape, rate = self._shape_rate()
        constant = shape * log(rate) - special.gammaln(shape)
        # At 0 the density is 0 or infinite, unless the shape is 1.
        possible = np.greater(y, 0) if np.any(shape != 1) else np.greater_equal(y, 0)
        inside = (shape - 1) * log(np.where(y > 0, y, 1.0)) - rate * y + constant
        return self._inside(y, inside, possible)

    def cdf(self, y: Array) -> Array:
        shape, rate = self._shape_rate()
        return special.gammainc(shape, rate * np.maximum(y, 0))

    def sf(self, y: Array) -> Array:
        shape, rate = self._shape_rate()
        return special.gammaincc(shape, rate * np.maximum(y, 0))

    def mean_sd(self) -> tuple[Array, Array]:
        shape, rate = self._shape_rate()
        return shape / rate, np.sqrt(shape) / rate

    def _own_location_scale(self) -> tuple[Array, Array]:
        shape, rate = self._shape_rate()
        return special.digamma(shape) - log(rate), np.sqrt(_trigamma(shape))

    def from_normal(self, z: Array) -> Array:
        shape, rate = self.arguments
        # A tiny shape puts much of the mass below the least number, but none at 0.
        quantile = _by_tails(z, (shape,), special.gammaincinv, special.gammainccinv)
        return np.maximum(quantile / rate, 2 * TINY)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        form, rate = self._shape_rate()
        return rng.standard_gamma(form, shape) / rate


class Exponential(Gamma):
    name = "exponential"
    domains: ClassVar = {"rate": RATE}

    def _shape_rate(self) -> tuple[Array, ...]:
        return scalar(1), self.arguments[0]

    def from_normal(self, z: Array) -> Array:
        return -special.log_ndtr(-z) / self.arguments[0]


class Beta(Continuous):
    name = "beta"
    domains: ClassVar = {"a": POSITIVE, "b": POSITIVE}
    axis = LOGIT

    def support(self) -> Support:
        return 0.0, 1.0

    def log_density(self, y: Array) -> Array:
        a, b = self.arguments
        inside = (a - 1) * log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b)
        return self._inside(y, inside, np.greater(y, 0) & np.less(y, 1))

    def cdf(self, y: Array) -> Array:
        return special.betainc(*self.arguments, np.clip(y, 0, 1))

    def sf(self, y: Array) -> Array:
        return special.betainc(*self.arguments[::-1], 1 - np.clip(y, 0, 1))

    def mean_sd(self) -> tuple[Array, Array]:
        a, b = self.arguments
        return a / (a + b), np.sqrt(a * b / (a + b + 1)) / (a + b)

    def _own_location_scale(self) -> tuple[Array, Array]:
        a, b = self.arguments
        return special.digamma(a) - special.digamma(b), np.sqrt(_trigamma(a) + _trigamma(b))

    def from_normal(self, z: Array) -> Array:
        quantile = _by_tails(z, self.arguments, special.betaincinv, special.betainccinv)
        return np.clip(quantile, 2 * TINY, 1 - 2.0**-53)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.beta(self.arguments[0], self.arguments[1], shape)
