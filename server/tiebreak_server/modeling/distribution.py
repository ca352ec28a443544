"""What every distribution provides, as a prior and as a response.

To add one, subclass `Continuous` or `Discrete` with a `name`, in a module that `prior.py` imports.
It is then available in experiment files, adaptive sessions and static designs.
"""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy import special

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.domains import COUNT, TINY, Domain
from tiebreak_server.modeling.exponentials import exp, log

if TYPE_CHECKING:
    from tiebreak_server.modeling.model_schema import ReadingsSection

LOG_SQRT_2PI = 0.5 * np.log(2 * np.pi)
# Enough doublings and halvings to find a quantile that is 1e30 first steps away.
_MOST_STEPS = 300
# The least and greatest outcome.
Support = tuple[Array | float, Array | float]
# A NumPy scalar, which serves wherever an array does.
scalar: Callable[[Any], Any] = np.float64


@immutable()
class Axis:
    """A scale for outcomes on which a family's density is smooth and has no edges."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    # log |dy / dx| at the outcome y = inverse(x).
    log_stretch: Callable[[Array], Array | float]


LINEAR = Axis(lambda y: y, lambda x: x, lambda y: 0.0)
LOG = Axis(log, lambda x: exp(np.clip(x, -690, 690)), log)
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
    # Whether its mean settles its spread, so that a misfit cannot pass for noise.
    rigid: ClassVar[bool] = False
    # The arguments that can shrink the family to a point.
    _limited: ClassVar[list[tuple[int, Domain]]]
    arguments: tuple[Array, ...]
    # The resolution and limits with which a response is read, if the file states any.
    instrument: "ReadingsSection | None" = None

    def __init_subclass__(cls, listed: bool = True) -> None:
        if listed and "name" in vars(cls):
            FAMILIES[cls.name] = cls
        domains = enumerate(getattr(cls, "domains", {}).values())
        cls._limited = [(index, domain) for index, domain in domains if domain.limit is not None]

    def __init__(self, *arguments: Array) -> None:
        self.arguments = tuple(map(Domain.admit, self.domains.values(), arguments))

    @classmethod
    def unchecked(cls, *arguments: Array) -> Self:
        distribution = object.__new__(cls)
        distribution.arguments = arguments
        return distribution

    @classmethod
    def takes(cls, count: int) -> bool:
        return count == len(cls.domains)

    @classmethod
    def signature(cls) -> str:
        return f"{cls.name}({', '.join(cls.domains)})"

    def map(self, change: Callable[[Array], Array]) -> Self:
        """Return this distribution with each array argument indexed or reshaped by `change`."""
        other = self.unchecked(*[change(a) if a.ndim else a for a in self.arguments])
        other.instrument = self.instrument
        return other

    def is_point(self) -> Array | bool:
        """Return where there is no noise, as for normal(c, 0.2 * c) at c = 0."""
        found: Array | bool = False
        for index, domain in self._limited:
            found = found | domain.at_limit(self.arguments[index])
        return found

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
        return self._log_tail(self.cdf(y), y, -1)

    def log_sf(self, y: Array) -> Array:
        return self._log_tail(self.sf(y), y, 1)

    def _log_tail(self, tail: Array, y: Array, side: int) -> Array:
        """Return log(tail), or where that has underflowed, the integral of a density that keeps
        falling at the rate at which it falls beside `y`."""
        if not (lost := tail < TINY).any():
            return np.log(tail)
        if self.discrete:
            return np.where(lost, self.log_density(np.floor(y) + (side > 0)), np.log(tail))
        step = 1e-6 * np.maximum(abs(y), TINY)
        here, beyond = self.log_density(y), self.log_density(y + side * step)
        far = here - np.log((here - beyond) / step)
        return np.where(lost & (far < np.log(TINY) + 1), far, np.log(tail))

    def log_between(self, low: Array, high: Array) -> Array:
        """Return log P(low < Y <= high), from whichever tail keeps more digits."""
        at_most, beyond = self.log_cdf(high), self.log_sf(low)
        lower = log_difference(at_most, self.log_cdf(low))
        found = np.where(at_most < beyond, lower, log_difference(beyond, self.log_sf(high)))
        return self._unless_narrow(found, np.minimum(at_most, beyond), low, high)

    def _unless_narrow(self, found: Array, log_tail: Array, low: Array, high: Array) -> Array:
        """An interval that holds a tiny share of its tail is better told from the density."""
        if self.discrete or not (narrow := found < log_tail + np.log(1e-7)).any():
            return found
        return np.where(narrow, self.log_density((low + high) / 2) + np.log(high - low), found)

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

    def to_normal(self, y: Array) -> Array:
        """Return the z at which Phi(z) = P(Y <= y)."""
        at_most, beyond = self.log_cdf(y), self.log_sf(y)
        return np.copysign(special.ndtri_exp(np.minimum(at_most, beyond)), at_most - beyond)

    def _start(self) -> tuple[Array, Array]:
        """Return a place on the family's axis, and a step, for the search for a quantile."""
        return self.location_scale(self.axis)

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
        # Newton's method on the normal score. Steps double until the quantile is bracketed, and
        # bisection takes over wherever Newton's would leave the bracket or is slow.
        x, reach = self._start()
        x = x + reach * z + 0 * sum(self.arguments)
        low, high = np.full(np.shape(x), -np.inf), np.full(np.shape(x), np.inf)
        for attempt in range(_MOST_STEPS):
            y = self.axis.inverse(x)
            score = self.to_normal(y)
            low, high = np.where(score <= z, x, low), np.where(score >= z, x, high)
            pending = (abs(score - z) > 1e-9) & (high - low > 1e-14 * abs(x))
            if not pending.any():
                break
            log_slope = self.log_density(y) + self.axis.log_stretch(y) + score**2 / 2
            newton = x + (z - score) * np.exp(-log_slope - LOG_SQRT_2PI)
            reach = 2 * reach
            trusted = (low < newton) & (newton < high) & (abs(newton - x) < reach)
            safe = np.where(high - low < np.inf, (low + high) / 2, x + np.sign(z - score) * reach)
            x = np.where(pending, np.where(trusted & (attempt % 4 < 3), newton, safe), x)
        return np.where(np.isnan(score), np.nan, y)[()]


class Discrete(Distribution):
    """Outcomes are whole numbers from 0 up."""

    discrete = True

    def log_density(self, y: Array) -> Array:
        possible = (y >= 0) & (y <= self.support()[1]) & (y == np.floor(y))
        return self._inside(y, self._log_mass(y), possible)

    def mass(self, k: float) -> Array:
        return exp(self.log_density(scalar(k)))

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

    def rounded_away(self, k: Array) -> Array | bool:
        """Return where an argument is so near 0 or 1 that the mass of `k` has lost its digits."""
        return False

    def precise_log_mass(self, k: Array, argument: Callable[[int], Any]) -> Array:
        """Return the log mass there. `argument(i)` is argument i as a `precise.Number`."""
        raise NotImplementedError

    def _cdf(self, k: Array) -> Array:
        """Return P(Y <= k) for a whole k below the greatest outcome."""
        raise NotImplementedError

    def _sf(self, k: Array) -> Array:
        raise NotImplementedError

    def from_normal(self, z: Array) -> Array:
        # Bisection, once doubling has bracketed the quantile.
        mean, sd = self._start()
        share = np.clip(special.ndtr(z), TINY, 1 - 1e-14)
        most = np.minimum(self.support()[1], COUNT.high)
        high = np.minimum(np.ceil(mean + sd * (abs(z) + 1)), most) + 0 * sum(self.arguments)
        while np.any(short := (self.cdf(high) < share) & (high < most)):
            high = np.where(short, np.minimum(2 * high + 1, most), high)
        low = np.full(high.shape, -1.0)
        while np.any(unsettled := high - low > 1):
            middle = np.floor((low + high) / 2)
            enough = self.cdf(middle) >= share
            high, low = np.where(unsettled & enough, middle, high), np.where(enough, low, middle)
        return high


def log_difference(larger: Array, smaller: Array) -> Array:
    """Return log(exp(larger) - exp(smaller)), or -inf where that is not above 0."""
    return np.where(smaller >= larger, -np.inf, larger + np.log(-np.expm1(smaller - larger)))


@cache
def normal_rule(count: int) -> list[tuple[Array, Array]]:
    """Return the nodes and weights of Gauss-Hermite quadrature for a standard normal."""
    scores, weights = np.polynomial.hermite_e.hermegauss(count)
    return list(zip(scores, weights / weights.sum(), strict=True))


def moments_by_quadrature(distribution: Distribution, axis: Axis) -> tuple[Array, Array]:
    """Return the mean and sd on `axis`, for a family that has no formula for them."""
    scores, weights = np.reshape(
        np.transpose(normal_rule(9)), (2, -1, *[1] * len(distribution.shape))
    )
    outcomes = axis.forward(distribution.from_normal(scores))
    if distribution.discrete and (most := np.fmax.reduce(outcomes, None)) < 64:
        outcomes = np.arange(2 * most + 2).reshape(-1, *scores.shape[1:])
        weights = np.exp(distribution.log_density(outcomes))
    mean = (weights * outcomes).sum(axis=0)
    return mean, np.sqrt((weights * (outcomes - mean) ** 2).sum(axis=0))
