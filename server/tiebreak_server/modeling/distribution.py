"""What every distribution provides, as a prior and as a response.

To add one, subclass `Continuous` or `Discrete` in `continuous.py` or `discrete.py` with a `name`.
It is then available in experiment files, adaptive sessions and static designs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from tiebreak_server.modeling.arrays import Array

LOG_SQRT_2PI = 0.5 * np.log(2 * np.pi)
_least, _greatest = np.minimum.reduce, np.maximum.reduce
TINY, HUGE = 1e-300, 1e300
# The least and greatest outcome.
Support = tuple[Array | float, Array | float]
# A NumPy scalar, which serves wherever an array does.
scalar: Callable[[Any], Any] = np.float64


@dataclass(frozen=True)
class Domain:
    """The values that an argument may take."""

    description: str
    low: float
    high: float
    # Values this little outside are rounding error, as in 1 - (1 + 1e-16), and are pulled in.
    slack: float = 0.0
    whole: bool = False

    def admit(self, value: Array) -> Array:
        """Return `value` with NaN wherever it lies outside the domain."""
        if self.whole:
            nearest = np.rint(value)
            value = np.where(abs(value - nearest) < 1e-6, nearest, np.nan)[()]
        if value.ndim == 0:
            if self.low <= value <= self.high:
                return value
        elif self is REAL or (
            self.low <= _least(value, None) and _greatest(value, None) <= self.high
        ):
            return value
        inside = (value >= self.low - self.slack) & (value <= self.high + self.slack)
        return np.where(inside, np.clip(value, self.low, self.high), np.nan)[()]


REAL = Domain("a finite number", -HUGE, HUGE)
POSITIVE = Domain("above 0", TINY, HUGE)
NON_NEGATIVE = Domain("0 or more", 0.0, HUGE, slack=1e-9)
PROBABILITY = Domain("from 0 to 1", 0.0, 1.0, slack=1e-9)
COUNT = Domain("a whole number, 0 or more", 0.0, 1e15, whole=True)


@dataclass(frozen=True)
class Axis:
    """A scale for outcomes on which a family's density is smooth and has no edges."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    # log |dy / dx| at the outcome y = inverse(x).
    log_stretch: Callable[[Array], Array | float]


LINEAR = Axis(lambda y: y, lambda x: x, lambda y: 0.0)
LOG = Axis(np.log, lambda x: np.exp(np.clip(x, -690, 690)), np.log)
LOGIT = Axis(
    special.logit, lambda x: special.expit(np.clip(x, -690, 36)), lambda y: np.log(y * (1 - y))
)

FAMILIES: dict[str, type["Distribution"]] = {}


class Distribution:
    """One family with arrays for arguments. Every method broadcasts over them.

    Where an argument is outside its domain, results are NaN: the model is undefined there. Where
    an outcome is impossible, the log density is -inf. Callers silence NumPy with `quiet`.
    """

    name: ClassVar[str]
    domains: ClassVar[dict[str, Domain]]
    discrete: ClassVar[bool]
    axis: ClassVar[Axis] = LINEAR
    # True if the outcome is exactly normal on `axis`.
    gaussian: ClassVar[bool] = False
    arguments: tuple[Array, ...]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            FAMILIES[cls.name] = cls

    def __init__(self, *arguments: Array) -> None:
        self.arguments = tuple(map(Domain.admit, self.domains.values(), arguments))

    @classmethod
    def takes(cls, count: int) -> bool:
        return count == len(cls.domains)

    @classmethod
    def signature(cls) -> str:
        return f"{cls.name}({', '.join(cls.domains)})"

    def map(self, change: Callable[[Array], Array]) -> Self:
        """Return this distribution with each array argument indexed or reshaped by `change`."""
        other = object.__new__(type(self))
        other.arguments = tuple([change(a) if a.ndim else a for a in self.arguments])
        return other

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(argument.shape for argument in self.arguments))

    def support(self) -> Support:
        """Return the least and greatest outcome."""
        raise NotImplementedError

    def log_density(self, y: Array) -> Array:
        """Return the log density or log mass of `y`, with every normalising constant."""
        raise NotImplementedError

    def cdf(self, y: Array) -> Array:
        """Return P(Y <= y)."""
        raise NotImplementedError

    def sf(self, y: Array) -> Array:
        """Return P(Y > y), accurately where it is small."""
        raise NotImplementedError

    def log_cdf(self, y: Array) -> Array:
        return np.log(self.cdf(y))

    def log_sf(self, y: Array) -> Array:
        return np.log(self.sf(y))

    def mean_sd(self) -> tuple[Array, Array]:
        """Return the mean and standard deviation, or stand-ins where the tails are too heavy."""
        raise NotImplementedError

    def location_scale(self, axis: Axis) -> tuple[Array, Array]:
        """Return roughly the mean and standard deviation on `axis`: its own, or `LINEAR`."""
        return self.mean_sd() if axis is LINEAR else self._own_location_scale()

    def _own_location_scale(self) -> tuple[Array, Array]:
        raise NotImplementedError

    def from_normal(self, z: Array) -> Array:
        """Return the quantile at Phi(z), accurately in both tails."""
        raise NotImplementedError

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.from_normal(rng.standard_normal(shape))

    def _inside(self, y: Array, log_density: Array, possible: Array) -> Array:
        """Return `log_density`, with -inf where `y` is not `possible` and the model is defined."""
        if possible.all() if possible.ndim else possible:
            return log_density
        return np.where(possible, log_density, -np.inf + 0 * sum(self.arguments))


class Continuous(Distribution):
    discrete = False

    def from_normal(self, z: Array) -> Array:
        z, *arguments = np.broadcast_arrays(z, *self.arguments)
        tail, upper = special.ndtr(-abs(z)), z > 0
        result = np.empty(z.shape)
        for side, quantile in ((~upper, self._lower_quantile), (upper, self._upper_quantile)):
            result[side] = quantile(tail[side], *(argument[side] for argument in arguments))
        return result

    @staticmethod
    def _lower_quantile(tail: Array, *arguments: Array) -> Array:
        """Invert `cdf`. A family defines this and `_upper_quantile`, or else `from_normal`."""
        raise NotImplementedError

    @staticmethod
    def _upper_quantile(tail: Array, *arguments: Array) -> Array:
        raise NotImplementedError


class Discrete(Distribution):
    """Outcomes are whole numbers from 0 up."""

    discrete = True

    def log_density(self, y: Array) -> Array:
        possible = (y >= 0) & (y <= self.support()[1]) & (y == np.floor(y))
        return self._inside(y, self._log_mass(y), possible)

    def mass(self, k: float) -> Array:
        return np.exp(self.log_density(scalar(k)))

    def cdf(self, y: Array) -> Array:
        return self._tail(self._cdf, y, 0.0)

    def sf(self, y: Array) -> Array:
        return self._tail(self._sf, y, 1.0)

    def _tail(self, tail: Callable[[Array], Array], y: Array, before: float) -> Array:
        k, most = np.floor(y), self.support()[1]
        inner = tail(np.clip(k, 0, np.maximum(most - 1, 0)))
        outer = np.where(k < 0, before, 1 - before) + 0 * sum(self.arguments)
        return np.where((k < 0) | (k >= most), outer, inner)

    def _log_mass(self, k: Array) -> Array:
        raise NotImplementedError

    def _cdf(self, k: Array) -> Array:
        """Return P(Y <= k) for a whole k below the greatest outcome."""
        raise NotImplementedError

    def _sf(self, k: Array) -> Array:
        raise NotImplementedError

    def from_normal(self, z: Array) -> Array:
        # Bisection; Cantelli's inequality brackets the quantile.
        mean, sd = self.mean_sd()
        share = np.clip(special.ndtr(z), TINY, 1 - 1e-14)
        high = np.minimum(np.ceil(mean + sd * np.sqrt(share / (1 - share))), self.support()[1])
        high, low = np.minimum(high, 1e15), np.full(high.shape, -1.0)
        while np.any(unsettled := high - low > 1):
            middle = np.floor((low + high) / 2)
            enough = self.cdf(middle) >= share
            high, low = np.where(unsettled & enough, middle, high), np.where(enough, low, middle)
        return high
