"""Weigh a model against the same model with a discrepancy, in the sense of Kennedy and O'Hagan.

The normal scores of one response are z = G u + f(x) + s e. G u is what a change in the parameters
would do, f is a Gaussian process over some coordinates x of the readings, and e is standard normal.
A hypothesis fixes the kernel and the amplitude of f, and the scale s of the noise. Everything is
normal, so each hypothesis has an evidence in closed form. Readings are pooled into a few cells,
which bounds the cost.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from tiebreak_server.checking.coordinates import farthest_points, squared_distances
from tiebreak_server.checking.linearisation import Linearisation, Response
from tiebreak_server.modeling.arrays import Array

_MOST_CELLS = 48
# The hypotheses form an array of shape (kernels, amplitudes, scales). The first amplitude is too
# small to matter, and so are the first `_TOLERABLE` scales: every real model is slightly wrong.
_SLIGHT, _GROSS = 0.25, 8.0
SCALES, _TOLERABLE = np.array([0.2, 0.45, 0.75, 1.0, 1.15, 1.6, 2.2, 3.5, 8.0]), 5
_SCALE_PRIOR = np.array([0.04, 0.06, 0.1, 0.65, 0.15, 0.35, 0.35, 0.2, 0.1])
_LOG_PRIOR = np.log(np.array([1.0, 0.9, 0.1])[:, None] * _SCALE_PRIOR)
# In measuring a misfit, parameters may move by a prior sd to remove this much of its mean square.
_PRICE_OF_MOVING = 0.01


class Kernel(NamedTuple):
    """A squared-exponential covariance, over a reading's coordinates and its predicted level."""

    # The distances over which it varies, as shares of their ranges; inf for one that it ignores.
    length: Array | float
    level_length: float
    # In noise sds.
    amplitude: float
    # True for a sum of one-dimensional processes, one along each coordinate.
    additive: bool = False
    # The spread of the group effects that goes with it, as a share of the fitted one.
    spread: float = 1.0

    def correlation(self, first: Array, second: Array) -> Array:
        """The last column of each set of points is the level."""
        if self.additive:
            gaps = (first[:, None, :-1] - second[:, :-1]) / self.length
            return np.exp(gaps**2 * (gaps.shape[2] / -2)).mean(axis=2)
        lengths = np.append(np.full(first.shape[1] - 1, self.length), self.level_length)
        return np.exp(squared_distances(first / lengths, second / lengths) / -2)


class Field(NamedTuple):
    """A Gaussian process at some points. Its covariance is prior - minus minus' + plus plus'."""

    mean: Array
    points: Array
    kernel: Kernel
    amplitude: float
    minus: Array
    plus: Array

    def variance(self) -> Array:
        change = (self.plus**2).sum(axis=1) - (self.minus**2).sum(axis=1)
        return np.maximum(self.amplitude**2 + change, 0.0)

    def covariance(self, columns: slice = slice(None)) -> Array:
        prior = self.amplitude**2 * self.kernel.correlation(self.points, self.points[columns])
        return prior - self.minus @ self.minus[columns].T + self.plus @ self.plus[columns].T


class Pooled(NamedTuple):
    """What the readings of one response amount to, for one spread of the group effects."""

    # X' C^-1 X for X = [cell indicators, G, z], where C is the covariance of noise and effects.
    gram: Array
    # The part of log det C that the effects add.
    log_determinant: float


def _definite(precision: Array) -> Array:
    """Beside very precise readings, rounding loses the prior, which alone may fix a direction."""
    return precision * (1 + 1e-10 * np.eye(precision.shape[-1]))


def _pooled(model: Linearisation, name: str, cell: Array, spread: float) -> Pooled:
    """Woodbury's identity removes the effects one group at a time."""
    score, precision, _, (_, slopes, effect_slopes, _) = model.residuals[name]
    z = score / np.maximum(precision, 1e-9) + np.einsum("ij,ij->i", effect_slopes, model.effects)
    columns = np.hstack([np.eye(cell.max() + 1)[cell] * model.units[name], slopes, z[:, None]])
    gram = (columns.T * precision) @ columns
    if not (count := effect_slopes.shape[1]):
        return Pooled(gram, 0.0)
    order = np.argsort(model.group, kind="stable")
    starts = np.unique(model.group[order], return_index=True)[1]
    weighted = (spread * effect_slopes * precision[:, None])[:, :, None]
    products = weighted * np.hstack([spread * effect_slopes, columns])[:, None]
    own, shared = np.split(np.add.reduceat(products[order], starts), [count], axis=2)
    own = _definite(own + np.eye(count))
    gram -= np.einsum("gei,gej->ij", shared, np.linalg.solve(own, shared))
    return Pooled(gram, np.linalg.slogdet(own)[1].sum())


class Hypotheses:
    """The hypotheses about one response."""

    def __init__(
        self,
        readings: Sequence[Pooled],
        freedom: float | None,
        centres: Array,
        kernels: Sequence[Kernel],
    ) -> None:
        """`readings` has one for each kernel."""
        cells, grams = len(centres), np.array([own.gram for own in readings])
        self.centres, self.kernels = centres, kernels
        self._amplitudes = np.array([[_SLIGHT, k.amplitude, _GROSS * k.amplitude] for k in kernels])
        # Each cell's precision, the sum of its scores, and its mean slopes.
        self.weight, self.scores = np.diagonal(grams[0])[:cells], grams[0, :cells, -1]
        self.slopes = grams[0, :cells, cells:-1] / np.maximum(self.weight, 1e-9)[:, None]
        ridge = 1e-7 * (1 + self.weight.max() / 100) * np.eye(cells)
        root = np.linalg.cholesky(grams[:, :cells, :cells] + ridge)
        pooled = np.linalg.solve(root, grams[:, :cells, cells:])
        within = (grams[:, cells:, cells:] - pooled.mT @ pooled)[:, None, None]
        # In the eigenvectors of each kernel, the covariance of every hypothesis is diagonal.
        correlations = np.array([kernel.correlation(centres, centres) for kernel in kernels])
        eigenvalues, vectors = np.linalg.eigh(root.mT @ correlations @ root)
        self._basis, self._pooled = root @ vectors, vectors.mT @ pooled
        signal = self._amplitudes[:, :, None] ** 2 * np.maximum(eigenvalues, 0)[:, None]
        self._variances = signal[:, :, None] + SCALES[:, None] ** 2
        between = self._pooled.mT[:, None, None] / self._variances[..., None, :]
        # [G, z]' covariance^-1 [G, z], and the log determinant of that covariance.
        self.form = between @ self._pooled[:, None, None] + within / SCALES[:, None, None] ** 2
        self._log_determinant = np.log(self._variances).sum(axis=3)
        self._log_determinant += np.array([own.log_determinant for own in readings])[:, None, None]
        if freedom is None:
            self._log_determinant += np.where(SCALES == 1, 0, np.inf)
        else:
            self._log_determinant += 2 * (freedom - cells) * np.log(SCALES)

    def weigh(self, others: Array) -> None:
        """Integrate over u. `others` is the quadratic form of the prior and the other responses."""
        form = self.form + others
        self._precision, pull = _definite(form[..., :-1, :-1]), form[..., :-1, -1:]
        self._shift = np.linalg.solve(self._precision, pull)[..., 0]
        deviance = form[..., -1, -1] - (self._shift * pull[..., 0]).sum(axis=-1)
        deviance += self._log_determinant + np.linalg.slogdet(self._precision)[1]
        self.log_weights = _LOG_PRIOR - (deviance - deviance.min()) / 2
        # Far below any odds that are acted on, yet no ratio overflows.
        weights = np.exp(np.maximum(self.log_weights, -600))
        self.sound = weights[:, 0, :_TOLERABLE].sum()
        # With less spread between groups, more noise may only be the same scatter by another name.
        self.noisy = weights[[k.spread == 1 for k in self.kernels], 0, _TOLERABLE:].sum()
        # The weight of a large discrepancy under tolerable noise, by kernel.
        self.discrepant = weights[:, 1:, :_TOLERABLE].sum(axis=(1, 2))

    def likeliest(self, kernel: int | None, large: bool | None) -> tuple[int, int, int]:
        """Return the index of the best hypothesis; None leaves a choice open."""
        chosen = np.full(self.log_weights.shape, -np.inf)
        kernels = slice(None) if kernel is None else kernel
        amplitudes = slice(None) if large is None else slice(1, None) if large else 0
        chosen[kernels, amplitudes] = self.log_weights[kernels, amplitudes]
        first, second, third = np.unravel_index(chosen.argmax(), chosen.shape)
        return int(first), int(second), int(third)

    def field(self, index: tuple[int, int, int], points: Array, slopes: Array | float = 0) -> Field:
        """Return the posterior of f at `points` under one hypothesis; with slopes, of G u + f."""
        kernel, amplitude = self.kernels[index[0]], self._amplitudes[index[:2]]
        root = np.sqrt(self._variances[index])
        minus = kernel.correlation(points, self.centres) @ self._basis[index[0]]
        minus *= amplitude**2 / root
        smoothed = minus @ (self._pooled[index[0]] / root[:, None])
        leverage = slopes - smoothed[:, :-1]
        plus = leverage @ np.linalg.inv(np.linalg.cholesky(self._precision[index])).T
        mean = smoothed[:, -1] + leverage @ self._shift[index]
        return Field(mean, points, kernel, amplitude, minus, plus)


class Size(NamedTuple):
    """The posterior of a misfit's mean square."""

    mean: float
    variance: float
    # The part of the mean that is owed to what the readings leave unknown.
    unknown: float

    def chance_above(self, root_mean_square: float) -> float:
        """Use Satterthwaite's approximation by a gamma distribution."""
        rate = self.mean / self.variance
        return float(special.gammaincc(self.mean * rate, root_mean_square**2 * rate))

    def at_most(self, confidence: float) -> float:
        """Return an upper bound on the root mean square."""
        rate = self.mean / self.variance
        return float(special.gammaincinv(self.mean * rate, confidence) / rate) ** 0.5


class Gauge(NamedTuple):
    """Measures a misfit at some points: its root mean square, once the parameters are refitted."""

    points: Array
    # Takes values at the points to what is left of them, weighted, with one more row a parameter.
    projection: Array

    @classmethod
    def of(cls, points: Array, weight: Array, slopes: Array, price: Array) -> "Gauge":
        root = np.sqrt(weight)
        ridge = np.linalg.cholesky(_definite(price) + 1e-10 * np.eye(len(price))).T
        basis = np.linalg.qr(np.vstack([slopes * root[:, None], ridge]))[0]
        projection = np.eye(len(basis), len(root)) - basis @ basis[: len(root)].T
        return cls(points, projection * root)

    def size(self, field: Field) -> "Size":
        mean = self.projection @ field.mean
        covariance = self.projection @ field.covariance() @ self.projection.T
        unknown = max(float(covariance.trace()), 0.0)
        variance = abs(2 * (covariance**2).sum() + 4 * mean @ covariance @ mean)
        return Size(float(mean @ mean) + unknown + 1e-12, float(variance) + 1e-24, unknown)


class Discrepancy:
    """The hypotheses about every response, along one set of coordinates."""

    def __init__(
        self,
        model: Linearisation,
        coordinates: Array,
        levels: Sequence[Array],
        kernels: Sequence[Kernel],
    ) -> None:
        """`levels` has each response's predicted level at each reading."""
        self._price = _PRICE_OF_MOVING * model.prior_precision
        self.centre_rows, cell = farthest_points(np.ascontiguousarray(coordinates), _MOST_CELLS)
        self.counts = np.bincount(cell)
        self.responses: dict[str, Hypotheses] = {}
        for (name, own), level in zip(model.residuals.items(), levels, strict=True):
            by_spread = {s: _pooled(model, name, cell, s) for s in {k.spread for k in kernels}}
            centres = np.column_stack(
                [coordinates[self.centre_rows], np.bincount(cell, level) / self.counts]
            )
            self.responses[name] = Hypotheses(
                [by_spread[k.spread] for k in kernels], own.freedom, centres, kernels
            )
        # While one response is in question, the others are taken to be as the model says.
        stated = [own.form[0, 0, SCALES.searchsorted(1)] for own in self.responses.values()]
        everything = np.sum(stated, axis=0)
        everything[:-1, :-1] += model.prior_precision
        everything[:-1, -1] += model.prior_pull
        for hypotheses, form in zip(self.responses.values(), stated, strict=True):
            hypotheses.weigh(everything - form)

    def gauges(
        self, points: Sequence[Array], shares: Array, responses: Sequence[Response]
    ) -> list[Gauge]:
        """Return a gauge for each response. Refitting one must not spoil the others."""
        weights = [shares * response.information for response in responses]
        forms = [(r.slopes.T * w) @ r.slopes for r, w in zip(responses, weights, strict=True)]
        total = self._price + np.sum(forms, axis=0)
        return [
            Gauge.of(points[r], weights[r], response.slopes, total - forms[r])
            for r, response in enumerate(responses)
        ]

    def measured_gauges(self) -> list[Gauge]:
        """Return gauges that weigh each cell by its readings."""
        every, counts = list(self.responses.values()), self.counts
        responses = [
            Response(own.weight / counts, own.slopes, own.slopes[:, :0], own.centres[:, -1])
            for own in every
        ]
        return self.gauges([own.centres for own in every], counts / counts.sum(), responses)

    def sizes(self, gauges: Sequence[Gauge]) -> list[list[Size]]:
        """Return the size of each response's misfit under each kernel, if it has a large one."""
        return [
            [
                gauge.size(own.field(own.likeliest(k, True), gauge.points))
                for k in range(len(own.kernels))
            ]
            for own, gauge in zip(self.responses.values(), gauges, strict=True)
        ]

    def odds(
        self, sizes: Sequence[Sequence[Size]] = (), above: float = 0.0, slight: Sequence[Size] = ()
    ) -> Array:
        """Return the odds for a misfit `above` a size, or else for any; (responses, kernels).

        Enough readings can force a large misfit on a process that expects a slight one. Its size
        then, if given, takes that explanation away.
        """
        discrepant = np.array([own.discrepant for own in self.responses.values()])
        sound = np.array([[own.sound] for own in self.responses.values()])
        if slight:
            sound *= [[max(1 - size.chance_above(above), 1e-12)] for size in slight]
        large = discrepant * ([[size.chance_above(above) for size in own] for own in sizes] or 1)
        return large / (sound + (discrepant - large).sum(axis=1, keepdims=True))

    def measured_odds(self, sizes: Sequence[float]) -> list[Array]:
        """Return, for each size, each response's odds for a greater misfit in the readings."""
        gauges = self.measured_gauges()
        pairs = zip(self.responses.values(), gauges, strict=True)
        slight = [
            gauge.size(own.field(own.likeliest(None, False), gauge.points)) for own, gauge in pairs
        ]
        large = self.sizes(gauges)
        return [self.odds(large, size, slight).sum(axis=1) for size in sizes]

    def noise_odds(self) -> Array:
        """Return the odds for noise that is too large, by response."""
        every = self.responses.values()
        return np.array([own.noisy / own.sound for own in every])
