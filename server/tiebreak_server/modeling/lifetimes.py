"""The families of waiting times, failure times and reaction times."""

from typing import ClassVar

import numpy as np
from scipy import special

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.distribution import (
    LOG,
    LOG_SQRT_2PI,
    Continuous,
    Support,
    log_difference,
)
from tiebreak_server.modeling.domains import POSITIVE, SCALE, TINY
from tiebreak_server.modeling.exponentials import exp, log


class Weibull(Continuous):
    name = "weibull"
    domains: ClassVar = {"shape": POSITIVE, "scale": SCALE}
    axis = LOG

    def support(self) -> Support:
        return 0.0, np.inf

    def _log_hazard(self, y: Array) -> Array:
        """Return the log of the cumulative hazard, (y / scale) ^ shape."""
        shape, scale = self.arguments
        return shape * (log(np.maximum(y, 0.0)) - log(scale))

    def log_density(self, y: Array) -> Array:
        log_hazard = self._log_hazard(y)
        inside = log(self.arguments[0]) - log(y) + log_hazard - exp(log_hazard)
        return self._inside(y, inside, np.greater(y, 0))

    def cdf(self, y: Array) -> Array:
        return -np.expm1(self.log_sf(y))

    def sf(self, y: Array) -> Array:
        return exp(self.log_sf(y))

    def log_sf(self, y: Array) -> Array:
        return -exp(self._log_hazard(y))

    def mean_sd(self) -> tuple[Array, Array]:
        shape, scale = self.arguments
        first, second = special.gammaln(1 + 1 / shape), special.gammaln(1 + 2 / shape)
        mean = scale * exp(first)
        return mean, mean * np.sqrt(np.expm1(second - 2 * first))

    def _own_location_scale(self) -> tuple[Array, Array]:
        shape, scale = self.arguments
        return log(scale) - np.euler_gamma / shape, np.pi / np.sqrt(6) / shape

    def from_normal(self, z: Array) -> Array:
        shape, scale = self.arguments
        return scale * (-special.log_ndtr(-z)) ** (1 / shape)


class InverseGaussian(Continuous):
    """The time that a drifting Brownian motion takes to reach a level: the Wald distribution."""

    name = "inverse_gaussian"
    domains: ClassVar = {"mean": POSITIVE, "shape": POSITIVE}
    axis = LOG

    def support(self) -> Support:
        return 0.0, np.inf

    def log_density(self, y: Array) -> Array:
        mean, shape = self.arguments
        constant = 0.5 * log(shape) - LOG_SQRT_2PI
        inside = constant - 1.5 * log(y) - (y / mean - 1) ** 2 * (shape / (2 * y))
        return self._inside(y, inside, np.greater(y, 0))

    def _score_and_reflection(self, y: Array) -> tuple[Array, Array]:
        """Return z and log r, where P(Y <= y) = Phi(z) + r."""
        mean, shape = self.arguments
        root = np.sqrt(np.maximum(y, 0.0))
        z, mirror = (np.sqrt(shape) * (root / mean + sign / root) for sign in (-1, 1))
        return z, log(special.erfcx(mirror / np.sqrt(2)) / 2) - z * z / 2

    def log_cdf(self, y: Array) -> Array:
        z, reflection = self._score_and_reflection(y)
        return np.logaddexp(special.log_ndtr(z), reflection)

    def log_sf(self, y: Array) -> Array:
        z, reflection = self._score_and_reflection(y)
        return log_difference(special.log_ndtr(-z), reflection)

    def cdf(self, y: Array) -> Array:
        return exp(self.log_cdf(y))

    def sf(self, y: Array) -> Array:
        return exp(self.log_sf(y))

    def mean_sd(self) -> tuple[Array, Array]:
        mean, shape = self.arguments
        return mean, mean * np.sqrt(mean / shape)

    def _own_location_scale(self) -> tuple[Array, Array]:
        mean, shape = self.arguments
        variance = np.log1p(mean / shape)
        return log(mean) - variance / 2, np.sqrt(variance)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return np.maximum(rng.wald(self.arguments[0], self.arguments[1], shape), TINY)
