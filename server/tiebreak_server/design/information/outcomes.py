"""Simulated outcomes of a design, as the instrument would report them, and their likelihoods.

Outcomes are rows of `Data` with no variables: (points, outcomes, a side and a value per response),
in the `stacking.layout`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np
from scipy.special import gammaln, ndtri

from tiebreak_server.design.detection import Limits
from tiebreak_server.design.information import stacking
from tiebreak_server.design.posterior_predictive import PosteriorPredictive, Sample
from tiebreak_server.inference.cloud import systematic
from tiebreak_server.modeling import sobol, work
from tiebreak_server.modeling.arrays import Array, blocks, finite
from tiebreak_server.modeling.caching import cached
from tiebreak_server.modeling.discrete import Binomial, Poisson
from tiebreak_server.modeling.distribution import LINEAR, LOG_SQRT_2PI, Distribution
from tiebreak_server.modeling.model import Prediction
from tiebreak_server.modeling.observation import ABOVE, BELOW, EXACT
from tiebreak_server.predictive.data import Data
from tiebreak_server.predictive.readings import log_probability, log_reading
from tiebreak_server.predictive.simulated import draw_readings

# Up to this many readings take their noise from Sobol points; more would gain little from them.
_MOST_QUASI_RANDOM = 8
# Stands for a log likelihood of -inf in products of matrices.
_IMPOSSIBLE = -1e30
_BLOCK = 2**19
# Terms that add up to less than this give a log likelihood within 0.002 nats in single precision.
_SINGLE = 3e4
# How many contrasts are found, and from how many particles of each model.
_CONTRASTS, _CONTRAST_PARTICLES = 3, 32

T = TypeVar("T", Prediction, Distribution)


class Rival:
    """One model's particles, and what they predict at each point of one design."""

    def __init__(
        self, predictive: PosteriorPredictive, sample: Sample, prediction: Prediction
    ) -> None:
        self.predictive, self.sample, self.prediction = predictive, sample, prediction
        self.names, rows = stacking.layout(predictive)
        self.shape = (rows, len(sample))
        arguments = [a for d in prediction.responses.values() for a in d.arguments]
        defined = np.isfinite(sum([np.atleast_2d(a).sum(axis=0) for a in arguments]))
        self.weights = sample.weights * defined
        self.defined = self.weights.sum() > 1e-200
        self.weights /= self.weights.sum()
        self._independent = not (prediction.correlations or sample.model.parents)
        few = self._independent and predictive.readings <= _MOST_QUASI_RANDOM
        self._quasi_random = predictive.readings if few else 0

    @cached
    def located(self) -> tuple[Array, Array]:
        """The readings' locations and scales, each (readings, particles)."""
        responses, axis = self.prediction.responses, self.predictive.axis
        pairs = [responses[name].location_scale(axis(name)) for name in self.names]
        tables = [
            [np.broadcast_to(a, self.shape) for a in part] for part in zip(*pairs, strict=True)
        ]
        location, scale = (np.vstack(part) if len(part) > 1 else part[0] for part in tables)
        return location, scale

    def _own(self, particles: Array) -> Prediction:
        return self.prediction.map(lambda a: a[..., particles] if a.shape[-1] > 1 else a)

    def simulate(
        self, count: int, seed: int, contrasts: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the particles behind `count` outcomes, and the outcomes.

        Every leading power of two of them is evenly spread: along `contrasts`, if any are given.
        """
        rng, readings = np.random.default_rng(seed), self.predictive.readings
        normal = self._independent and all(d.gaussian for d in self.prediction.responses.values())
        guided = 0 if contrasts is None or not normal else contrasts.shape[1]
        unit = sobol.uniform(1 + (guided or self._quasi_random), count, rng)
        location, scale = self.located
        place = location[readings // 2] if contrasts is None else contrasts[:, 0] @ location
        order = np.argsort(place)
        cumulative = self.weights[order].cumsum()
        truths, noise = order[cumulative.searchsorted(unit[0] * cumulative[-1])], ndtri(unit[1:])
        if contrasts is not None and guided:
            basis = np.linalg.qr(contrasts * finite(scale[:, truths[:1]]))[0]
            rest = rng.standard_normal((readings, count))
            noise = rest + basis @ (noise - basis.T @ rest)
        return truths, self._outcomes(truths, noise, rng)

    def draw(self, truths: Array, seed: int) -> Array:
        """Return an outcome of each of these particles, independent of those of another `seed`."""
        rng, size = np.random.default_rng(seed), (self._quasi_random, len(truths))
        strata = rng.permuted(np.broadcast_to(np.arange(len(truths)), size), axis=1)
        return self._outcomes(truths, ndtri((strata + rng.random(size)) / len(truths)), rng)

    def _outcomes(self, truths: Array, scores: Array, rng: np.random.Generator) -> Array:
        names, limits = self.names, self.predictive.limits
        own = self._own(truths)
        if len(scores):
            noise = zip(names, scores.reshape(len(names), -1, len(truths)), strict=True)
            drawn = {name: own.responses[name].from_normal(z) for name, z in noise}
        else:
            drawn = draw_readings(own, rng, (self.shape[0], len(truths)))
        outcomes = np.full((self.shape[0], len(truths), 2 * len(names)), float(EXACT))
        for r, name in enumerate(names):
            if name in limits:
                outcomes[..., 2 * r], drawn[name] = limits[name].report(drawn[name])
            outcomes[..., 2 * r + 1] = drawn[name]
        return outcomes

    def log_likelihood(self, outcomes: Array) -> Array:
        """Return log p(outcome | particle), (outcomes, particles)."""
        return self.log_joint(outcomes, 0.0)(slice(None)).astype(float, copy=False)

    def log_joint(self, outcomes: Array, log_prior: Array | float) -> Callable[[slice], Array]:
        """Return a function that gives that plus `log_prior` for a part of the outcomes; in single
        precision where that loses little."""
        names, limits = self.names, self.predictive.limits
        factors, pointwise = [], {}
        for r, name in enumerate(names if self._independent else ()):
            distribution, own = self.prediction.responses[name], limits.get(name, Limits())
            side, y = outcomes[..., 2 * r], outcomes[..., 2 * r + 1]
            if own.is_fine_for(distribution):
                distribution = own.unrounded(distribution)
                factors.append((side == EXACT, np.log(own.resolution)))
            elif own.resolution or not _is_exponential_family(distribution):
                pointwise[r] = distribution
                continue
            factors += self._factors(distribution, own, side, y)
        left, right = self._matrices(factors, outcomes.shape[1])
        largest = abs(left).max(axis=0) @ abs(right).max(axis=1)
        right[-1] += log_prior
        if single := largest < _SINGLE and self._independent and not pointwise:
            left, right = left.astype(np.float32), right.astype(np.float32)

        def of(part: slice) -> Array:
            total = left[part] @ right
            for point, rows in enumerate(outcomes[:, part] if not single else ()):
                work.checkpoint()
                if not self._independent:
                    total += log_probability(at_row(self.prediction, point), Data((), names, rows))
                for r, distribution in pointwise.items():
                    side, y = rows[:, 2 * r, None], rows[:, 2 * r + 1, None]
                    total += log_reading(at_row(distribution, point), side, y)
            return total if single else np.fmax(total, _IMPOSSIBLE + log_prior, out=total)

        return of

    def _matrices(self, factors: list[tuple[Array, Array]], count: int) -> tuple[Array, Array]:
        """Return two whose product sums each statistic times its coefficient over the points."""
        left, right = [], []
        by_outcome, by_particle = np.zeros(count), np.zeros(self.shape[1])
        for statistic, coefficient in factors:
            coefficient = np.fmax(coefficient, _IMPOSSIBLE)
            if coefficient.shape[-1:] in ((), (1,)):
                by_outcome += (statistic * coefficient).sum(axis=0)
            elif statistic.dtype == bool and statistic.all():
                by_particle += np.broadcast_to(coefficient, self.shape).sum(axis=0)
            else:
                left.append(statistic)
                right.append(np.broadcast_to(coefficient, self.shape))
        return (
            np.vstack([*left, by_outcome, np.ones(count)]).T,
            np.vstack([*right, np.ones(self.shape[1]), by_particle]),
        )

    def _factors(
        self, distribution: Distribution, limits: Limits, side: Array, y: Array
    ) -> list[tuple[Array, Array]]:
        """Write an exponential family's log likelihood as a sum of statistic(y) * coefficient.

        The sum over a run's points is then one product of matrices.
        """
        exact, axis = side == EXACT, distribution.axis
        if distribution.discrete:
            factors = _count_factors(distribution, y, exact)
        else:
            location, scale = distribution.location_scale(axis)
            # Offsets from a typical particle keep the digits of a small noise.
            centre = np.broadcast_to(location, self.shape)[:, self.weights.argmax(), None]
            x = finite(axis.forward(y) - centre, nan=1e100, neginf=1e100) * exact
            precision = (scale + 1e-12 * abs(centre) + 1e-40) ** -2
            offset = location - centre
            factors = [
                (x * x, -precision / 2),
                (x, finite(offset * precision)),
                (exact, np.log(precision) / 2 - LOG_SQRT_2PI - offset**2 * precision / 2),
            ]
            if axis is not LINEAR:
                factors.append((finite(axis.log_stretch(y) * exact, neginf=0), np.array(-1.0)))
        for beyond, limit in ((BELOW, limits.below), (ABOVE, limits.above)):
            if np.isfinite(limit):
                factors.append(
                    (side == beyond, log_reading(distribution, np.array(beyond), np.array(limit)))
                )
        return factors


def _count_factors(distribution: Distribution, y: Array, exact: Array) -> list[tuple[Array, Array]]:
    if isinstance(distribution, Poisson):
        (rate,) = distribution.arguments
        return [(y * exact, np.log(rate)), (exact, -rate), (gammaln(y + 1) * exact, np.array(-1.0))]
    trials, chance = distribution.support()[1], distribution.arguments[-1]
    hits, misses = y * exact, (trials - y) * exact
    ways = gammaln(hits + misses + 1) - gammaln(hits + 1) - gammaln(abs(misses) + 1)
    return [
        (hits, np.log(chance)),
        (abs(misses), np.log1p(-chance)),
        (np.where(misses < 0, _IMPOSSIBLE, ways), np.array(1.0)),
    ]


def _is_exponential_family(distribution: Distribution) -> bool:
    if isinstance(distribution, Binomial):
        return np.shape(distribution.support()[1])[-1:] in ((), (1,))
    return distribution.gaussian or isinstance(distribution, Poisson)


def at_row(predicted: T, point: int) -> T:
    return predicted.map(lambda a: a[point % len(a)] if a.ndim == 2 else a)


def contrasts(found: list[Rival]) -> Array:
    """Return the combinations of many readings that best tell the models apart, (readings, few).

    They are the main directions in which one model's predictions leave those that another can
    make. Outcomes that are evenly spread along them give far less Monte Carlo error.
    """
    chosen = [systematic(rival.weights, _CONTRAST_PARTICLES) for rival in found]
    tables = [[a[:, k] for a in rival.located] for rival, k in zip(found, chosen, strict=True)]
    sd = np.sqrt(np.mean([scale**2 for _, scale in tables], axis=(0, 2)))[:, None] + 1e-100
    white, residuals = [location / sd for location, _ in tables], []
    for m, own in enumerate(white):
        mean = own.mean(axis=1, keepdims=True)
        spread = (own - mean) / np.sqrt(own.shape[1])
        gaps = np.hstack(white[:m] + white[m + 1 :]) - mean
        gram = spread.T @ spread
        ridge = np.eye(len(gram)) * (1 + 1e-12 * gram.trace())
        residuals.append(gaps - spread @ np.linalg.solve(gram + ridge, spread.T @ gaps))
    # Predictions that are many sds apart are told apart whatever the noise.
    pooled = finite(np.hstack(residuals), posinf=0, neginf=0)
    pooled /= np.maximum(np.linalg.norm(pooled, axis=0), 3.0)
    # Subspace iteration finds the leading singular vectors in time linear in the readings.
    basis = np.random.default_rng(0).standard_normal((len(pooled), _CONTRASTS))
    for _ in range(2):
        basis = np.linalg.qr(pooled @ (pooled.T @ (pooled @ (pooled.T @ basis))))[0]
    return basis / sd


def rivals(
    predictive: PosteriorPredictive, designs: Array, particles: int | None
) -> Iterator[list[Rival]]:
    """Yield the models at each design in turn. Predictions are made for many designs at once."""
    samples, rows = predictive.samples(particles), stacking.layout(predictive).rows
    for block in blocks(len(designs), max(map(len, samples)) * predictive.readings, _BLOCK):
        predictions = [
            stacking.predict(predictive, sample, designs[block], {}) for sample in samples
        ]
        for start in range(0, (block.stop - block.start) * rows, rows):
            work.checkpoint()
            own = partial(_rows, slice(start, start + rows))
            yield [
                Rival(predictive, s, p.map(own)) for s, p in zip(samples, predictions, strict=True)
            ]


def _rows(rows: slice, array: Array) -> Array:
    return array[rows] if array.ndim == 2 and len(array) > 1 else array
