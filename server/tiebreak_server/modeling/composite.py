"""Families that are made of others: mixtures and truncations.

Each combination is a class of its own whose arguments are those of its parts, laid end to end. It
can therefore be indexed, reshaped and fitted like any other family.
"""

from functools import lru_cache, reduce
from typing import Any, ClassVar

import numpy as np
from scipy import special

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.distribution import (
    LINEAR,
    Axis,
    Continuous,
    Discrete,
    Distribution,
    Support,
    log_difference,
    moments_by_quadrature,
)
from tiebreak_server.modeling.domains import HUGE, PROBABILITY, Domain

# A family, and the number of arguments that it was given.
Part = tuple[Any, int]
_LIMIT = Domain("a number or inf", -HUGE, HUGE, slack=np.inf)


class Composite(Distribution, listed=False):
    components: ClassVar[tuple[Part, ...]]

    def _spans(self, start: int) -> list[tuple[type[Distribution], slice]]:
        spans = []
        for family, count in self.components:
            spans.append((family, slice(start, start := start + count)))
        return spans

    def _log_mass(self, k: Array) -> Array:
        return self.log_density(k)


class Mixture(Composite, listed=False):
    """The weights of the parts, and then the arguments of each."""

    name = "mixture"

    def __init__(self, *arguments: Array) -> None:
        weights = map(PROBABILITY.admit, arguments[: len(self.components)])
        parts = [family(*arguments[span]) for family, span in self._spans(len(self.components))]
        self.arguments = (*weights, *(a for part in parts for a in part.arguments))

    @staticmethod
    def of(parts: list[tuple[Array, Distribution]]) -> Distribution:
        kinds: Any = tuple((type(part), len(part.arguments)) for _, part in parts)
        family = mixture(kinds)
        arguments = [argument for _, part in parts for argument in part.arguments]
        return family.unchecked(*(weight for weight, _ in parts), *arguments)

    @classmethod
    def signature(cls) -> str:
        return "mixture(share, first, second)"

    def parts(self) -> list[tuple[Array, Distribution]]:
        spans = self._spans(len(self.components))
        parts = [family.unchecked(*self.arguments[span]) for family, span in spans]
        return list(zip(self.arguments, parts, strict=False))

    def _mean_of(self, method: str, y: Array) -> Array:
        return reduce(np.add, [w * getattr(part, method)(y) for w, part in self.parts()])

    def _log_mean_of(self, method: str, *y: Array) -> Array:
        terms = [np.log(w) + getattr(part, method)(*y) for w, part in self.parts()]
        return reduce(np.logaddexp, terms)

    def support(self) -> Support:
        lows, highs = zip(*(part.support() for _, part in self.parts()), strict=True)
        return reduce(np.minimum, lows), reduce(np.maximum, highs)

    def log_density(self, y: Array) -> Array:
        return self._log_mean_of("log_density", y)

    def cdf(self, y: Array) -> Array:
        return self._mean_of("cdf", y)

    def sf(self, y: Array) -> Array:
        return self._mean_of("sf", y)

    def log_cdf(self, y: Array) -> Array:
        return self._log_mean_of("log_cdf", y)

    def log_sf(self, y: Array) -> Array:
        return self._log_mean_of("log_sf", y)

    def log_between(self, low: Array, high: Array) -> Array:
        return self._log_mean_of("log_between", low, high)

    def mean_sd(self) -> tuple[Array, Array]:
        return self.location_scale(LINEAR)

    def location_scale(self, axis: Axis) -> tuple[Array, Array]:
        moments = [(w, *part.location_scale(axis)) for w, part in self.parts()]
        mean = reduce(np.add, [w * centre for w, centre, _ in moments])
        squares = [w * (sd**2 + (centre - mean) ** 2) for w, centre, sd in moments]
        return mean, np.sqrt(reduce(np.add, squares))

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        left, drawn = rng.random(shape), np.full(shape, np.nan)
        for weight, part in self.parts():
            drawn = np.where(left >= 0, part.sample(rng, shape), drawn)
            left = left - weight
        return drawn + 0 * left


class Truncated(Composite, listed=False):
    """The arguments of a family, and then the least and greatest outcome that is kept."""

    name = "truncated"

    def __init__(self, *arguments: Array) -> None:
        base = self.components[0][0](*arguments[:-2])
        self.arguments = (*base.arguments, *map(_LIMIT.admit, arguments[-2:]))

    @classmethod
    def signature(cls) -> str:
        return "truncated(distribution, low, high)"

    def _base_limits(self) -> tuple[Distribution, Array, Array]:
        low, high = (np.where(abs(x) < HUGE, x, x * np.inf)[()] for x in self.arguments[-2:])
        # A whole number equal to a limit is inside.
        low, high = (np.ceil(low), np.floor(high)) if self.discrete else (low, high)
        return self.components[0][0].unchecked(*self.arguments[:-2]), low, high

    def _log_kept(self) -> Array:
        base, low, high = self._base_limits()
        kept = base.log_between(low - self.discrete, high)
        return np.where(kept > -np.inf, kept, np.nan)[()]

    def support(self) -> Support:
        base, low, high = self._base_limits()
        return np.fmax(base.support()[0], low), np.fmin(base.support()[1], high)

    def log_density(self, y: Array) -> Array:
        base, low, high = self._base_limits()
        return np.where((y < low) | (y > high), -np.inf, base.log_density(y)) - self._log_kept()

    def log_between(self, low: Array, high: Array) -> Array:
        base, least, most = self._base_limits()
        low, high = (np.clip(y, least - self.discrete, most) for y in (low, high))
        return base.log_between(low, high) - self._log_kept()

    def log_cdf(self, y: Array) -> Array:
        return self.log_between(np.array(-np.inf), y)

    def log_sf(self, y: Array) -> Array:
        return self.log_between(y, np.array(np.inf))

    def cdf(self, y: Array) -> Array:
        return np.exp(self.log_cdf(y))

    def sf(self, y: Array) -> Array:
        return np.exp(self.log_sf(y))

    def mean_sd(self) -> tuple[Array, Array]:
        return self.location_scale(LINEAR)

    def location_scale(self, axis: Axis) -> tuple[Array, Array]:
        return moments_by_quadrature(self, axis)

    def from_normal(self, z: Array) -> Array:
        # Logs keep a range far out in a tail accurate.
        base, low, high = self._base_limits()
        below, left, right = low - self.discrete, special.log_ndtr(-z), special.log_ndtr(z)
        at_most, beyond = (
            (base.log_cdf(below), base.log_cdf(high)),
            (base.log_sf(below), base.log_sf(high)),
        )
        log_cdf = np.logaddexp(left + at_most[0], right + at_most[1])
        log_sf = np.logaddexp(left + beyond[0], right + beyond[1])
        score = np.copysign(special.ndtri_exp(np.minimum(log_cdf, log_sf)), log_cdf - log_sf)
        kept = np.fmax(log_difference(*at_most[::-1]), log_difference(*beyond))
        return np.where(kept > -np.inf, np.clip(base.from_normal(score), low, high), np.nan)


def _family(kind: type[Composite], parts: tuple[Part, ...], domains: dict[str, Domain]) -> Any:
    first = parts[0][0]
    axis = first.axis if all(family.axis is first.axis for family, _ in parts) else LINEAR
    bases = (kind, Discrete if first.discrete else Continuous)
    return type(kind.__name__, bases, {"components": parts, "domains": domains, "axis": axis})


def _domains(part: Part, whose: str) -> dict[str, Domain]:
    family, count = part
    named = list(family.domains.items())
    if count != len(named):
        named = [(f"argument {i + 1}", named[-1][1]) for i in range(count)]
    return {f"{name} of {whose}{family.name}": domain for name, domain in named}


@lru_cache(maxsize=1024)
def mixture(parts: tuple[Part, ...]) -> type[Distribution]:
    domains = {"1 - " * bool(i) + "share" + "'" * (i - 1): PROBABILITY for i in range(len(parts))}
    for i, part in enumerate(parts):
        domains |= _domains(part, f"part {i + 1}, ")
    return _family(Mixture, parts, domains)


@lru_cache(maxsize=1024)
def truncated(part: Part) -> type[Distribution]:
    return _family(Truncated, (part,), _domains(part, "") | {"low": _LIMIT, "high": _LIMIT})
