"""KL(truth || rival) for one response, in closed form where there is one.

Arrays here are 0-d or have the axes (designs, variants, atoms), where any may have length 1. A
truth has one variant; a rival has one for each set of parameters tried against the same atom.
"""

import copy
from collections.abc import Callable
from typing import Self

import numpy as np
from scipy import special

from tiebreak_server.modeling import discrete
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.distribution import Distribution
from tiebreak_server.static.quadrature import log_density_at, rule

# Outcomes that the rival cannot give are ignored if the truth gives them less often than this.
NEGLIGIBLE = 1e-7
_ZERO = np.zeros(())
BINOMIALS = (discrete.Binomial, discrete.Bernoulli)


def varies(value: Array | float) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0 and value.shape[-2] > 1


def base(value: Array) -> Array:
    return value[..., :1, :] if varies(value) else value


def change(value: Array) -> Array:
    """Return each later variant's difference from the first."""
    return value[..., 1:, :] - value[..., :1, :]


class Divergence:
    """One truth's side of the divergence, prepared once and applied to many rivals."""

    parts: tuple[Array, ...]
    # Roughly the elements of work for one rival.
    nodes = 1

    def __call__(self, rival: Distribution) -> Array:
        """Return the divergence in nats. It is NaN where the rival is undefined."""
        raise NotImplementedError

    def tangents(self, rival: Distribution, weights: Array) -> list[Array]:
        """Return the variants' changes, in coordinates whose Fisher information is the identity.

        `weights` are those of the designs.
        """
        if not any(map(varies, rival.arguments)):
            return []
        nodes = rule(rival.map(base), fine=False)
        scores = change(log_density_at(rival, nodes.outcomes))
        return list(np.where(nodes.weights > 1e-12, np.sqrt(nodes.weights) * scores, 0.0))

    def map(self, index: Callable[[Array], Array]) -> Self:
        other = copy.copy(self)
        other.parts = tuple([index(part) if part.ndim else part for part in self.parts])
        return other


class Quadrature(Divergence):
    def __init__(self, truth: Distribution) -> None:
        nodes = rule(truth)
        # Outcomes without weight stand in for one that has some, so that sums need no mask.
        likeliest = nodes.weights.argmax(axis=0)[None]
        outcomes, weights, log_density = np.broadcast_arrays(*nodes)
        outcomes, log_density = (
            np.where(weights > 0, part, np.take_along_axis(part, likeliest, axis=0))
            for part in (outcomes, log_density)
        )
        self.parts, self.nodes = (outcomes, nodes.weights, log_density), len(outcomes)

    def __call__(self, rival: Distribution) -> Array:
        outcomes, weights, log_density = self.parts
        log_ratio = log_density - log_density_at(rival, outcomes)
        total = np.einsum("m...,m...->...", weights, log_ratio)
        if not np.isfinite(total).all():
            outside = log_ratio == np.inf
            total = (weights * np.where(outside, 0.0, log_ratio)).sum(axis=0)
            return np.where((weights * outside).sum(axis=0) > NEGLIGIBLE, np.inf, total)
        return total


class Scores(Quadrature):
    """Its tangents are exact, but only for variants of the truth itself."""

    def tangents(self, rival: Distribution, weights: Array) -> list[Array]:
        if not any(map(varies, rival.arguments)):
            return []
        outcomes, shares, _ = self.parts
        scores = change(log_density_at(rival, outcomes))
        return list(np.where(shares > 1e-15, np.sqrt(shares) * scores, 0.0))


class Gaussian(Divergence):
    """A normal or lognormal rival.

    It sees only the truth's mean and sd on its own axis. So the divergence is that from the truth
    to the member with those moments, which is fixed, plus that from this member to the rival.
    """

    def __init__(self, truth: Distribution, family: type[Distribution]) -> None:
        if type(truth) is family:
            self.parts = (*truth.arguments, _ZERO)
            return
        nodes = rule(truth)
        values = family.axis.forward(nodes.outcomes)
        seen = nodes._replace(weights=np.where(np.isfinite(values), nodes.weights, 0.0))
        mean = seen.mean(values)
        variance = seen.mean((values - mean) ** 2)
        # A variance that is still growing at the rule's last outcome is infinite.
        endless = (seen.weights * (values - mean) ** 2)[-1] > 1e-3 * variance
        sd = np.sqrt(variance)
        self.parts = (mean, sd, np.where(endless, np.inf, Quadrature(truth)(family(mean, sd))))

    def __call__(self, rival: Distribution) -> Array:
        mean, sd, offset = self.parts
        rival_mean, rival_sd = rival.arguments
        ratio = sd / rival_sd
        excess = ratio - 1
        fixed = excess * (1 + excess / 2) - np.log(ratio) + offset
        result = (rival_mean - mean) * (np.sqrt(0.5) / rival_sd)
        result *= result
        return result + fixed if fixed.ndim or fixed else result

    def tangents(self, rival: Distribution, weights: Array) -> list[Array]:
        mean, sd = rival.arguments
        found = [change(mean) / base(sd)] if varies(mean) else []
        if varies(sd):
            # Fisher scoring would overshoot an sd that is far off. This factor makes the step
            # exact for a free sd, and is the square root of 2 once that fits.
            misfit = (self.parts[1] ** 2 + (self.parts[0] - base(mean)) ** 2) / base(sd) ** 2
            misfit = (weights[:, None, None] * np.fmin(misfit, 1e100)).sum(axis=0)
            found.append(change(sd) * (np.sqrt(1 + np.sqrt(misfit)) / base(sd)))
        return found


def mean_tangents(rival: Distribution) -> list[Array]:
    """The tangent of an exponential family in its mean."""
    mean, sd = rival.mean_sd()
    # Where a probability has rounded to 1, its changes are rounding error too.
    return [change(mean) / base(np.maximum(sd, 1e-8 * mean) + 1e-150)] if varies(mean) else []


def count_term(mean: Array, rival_mean: Array) -> Array:
    """Return m log(m / r) - m + r, without cancellation where they are close."""
    # Rounding can take a tiny rival mean to 0, which must not make the divergence infinite.
    rival_mean = np.maximum(rival_mean, np.where(mean < NEGLIGIBLE, NEGLIGIBLE * mean, 0.0))
    ratio = rival_mean / mean
    return np.where(mean > 1e-290, mean * (ratio - 1 - np.log(ratio)), rival_mean)


class Poisson(Divergence):
    """A Poisson rival, which sees only the truth's mean."""

    def __init__(self, truth: Distribution) -> None:
        if type(truth) is discrete.Poisson:
            self.parts = (truth.arguments[0], _ZERO)
        else:
            nodes = rule(truth)
            mean = nodes.mean(nodes.outcomes)
            self.parts = (mean, Quadrature(truth)(discrete.Poisson(mean)))

    def __call__(self, rival: Distribution) -> Array:
        return count_term(self.parts[0], rival.arguments[0]) + self.parts[1]

    def tangents(self, rival: Distribution, weights: Array) -> list[Array]:
        return mean_tangents(rival)


class Binomial(Poisson):
    """A binomial or Bernoulli rival with a fixed number of `trials`."""

    def __init__(self, truth: Distribution, trials: Array) -> None:
        if type(truth) in BINOMIALS and np.all(truth.support()[1] == trials):
            self.parts = (truth.arguments[-1], trials, _ZERO)
        else:
            nodes = rule(truth)
            p = np.minimum(nodes.mean(nodes.outcomes) / np.maximum(trials, 1), 1)
            self.parts = (p, trials, Quadrature(truth)(discrete.Binomial(trials, p)))

    def __call__(self, rival: Distribution) -> Array:
        (p, trials, offset), q = self.parts, rival.arguments[-1]
        each = count_term(p, q) + count_term(1 - p, 1 - q)
        return (trials * each if np.all(trials) else np.where(trials, trials * each, 0.0)) + offset


class NegBinomial(Poisson):
    """Two negative binomials of one fixed size."""

    def __init__(self, truth: Distribution) -> None:
        self.parts = truth.arguments

    def __call__(self, rival: Distribution) -> Array:
        (mean, size), rival_mean = self.parts, rival.arguments[0]
        return count_term(mean, rival_mean) - count_term(mean + size, rival_mean + size)


class SameFamily(Divergence):
    def __init__(self, truth: Distribution) -> None:
        self.parts = truth.arguments


def _shape_rate(arguments: tuple[Array, ...]) -> tuple[Array, ...]:
    return arguments if len(arguments) == 2 else (np.ones(()), *arguments)


class Gamma(SameFamily):
    def __call__(self, rival: Distribution) -> Array:
        (a, rate), (b, rival_rate) = _shape_rate(self.parts), _shape_rate(rival.arguments)
        ratio = (a / rate) * (rival_rate / b)
        shapes = (a - b) * (special.digamma(a) - 1) + b * np.log(a / b)
        shapes += special.gammaln(b) - special.gammaln(a)
        return b * (ratio - 1 - np.log(ratio)) + shapes

    def tangents(self, rival: Distribution, weights: Array) -> list[Array]:
        shape = _shape_rate(rival.arguments)[0]
        if not varies(shape):
            return mean_tangents(rival)
        information = special.zeta(2, base(shape)) - 1 / base(shape)
        return [*mean_tangents(rival), change(shape) * np.sqrt(abs(information))]


class Beta(SameFamily):
    def __call__(self, rival: Distribution) -> Array:
        (a, b), (c, d) = self.parts, rival.arguments
        total = special.digamma(a + b)
        slopes = (a - c) * (special.digamma(a) - total) + (b - d) * (special.digamma(b) - total)
        return special.betaln(c, d) - special.betaln(a, b) + slopes

    def tangents(self, rival: Distribution, weights: Array) -> list[Array]:
        da, db = (change(shape) if varies(shape) else 0.0 for shape in rival.arguments)
        a, b = map(base, rival.arguments)
        # The Cholesky factor of Fisher's information in the two shapes.
        both = special.zeta(2, a + b)
        first = np.sqrt(special.zeta(2, a) - both)
        second = np.sqrt(abs(special.zeta(2, b) - both - (both / first) ** 2))
        return [first * da - both / first * db, second * db]


class HalfNormal(SameFamily):
    def __call__(self, rival: Distribution) -> Array:
        ratio = self.parts[0] / rival.arguments[0]
        return (ratio - 1) * (ratio + 1) / 2 - np.log(ratio)

    def tangents(self, rival: Distribution, weights: Array) -> list[Array]:
        (sd,) = rival.arguments
        return [np.sqrt(2) * change(sd) / base(sd)] if varies(sd) else []


class InverseGaussian(SameFamily):
    def __call__(self, rival: Distribution) -> Array:
        (mean, shape), (rival_mean, rival_shape) = self.parts, rival.arguments
        ratio = rival_shape / shape
        return (rival_shape / mean * (mean / rival_mean - 1) ** 2 + (ratio - 1 - np.log(ratio))) / 2

    def tangents(self, rival: Distribution, weights: Array) -> list[Array]:
        shape = rival.arguments[1]
        spread = [np.sqrt(0.5) * change(shape) / base(shape)] if varies(shape) else []
        return [*mean_tangents(rival), *spread]


class Laplace(SameFamily):
    def __call__(self, rival: Distribution) -> Array:
        (location, scale), (rival_location, rival_scale) = self.parts, rival.arguments
        distance, ratio = abs(location - rival_location) / scale, scale / rival_scale
        return ratio * (distance + np.expm1(-distance)) + (ratio - 1 - np.log(ratio))

    def tangents(self, rival: Distribution, weights: Array) -> list[Array]:
        return [change(x) / base(rival.arguments[1]) for x in rival.arguments if varies(x)]
