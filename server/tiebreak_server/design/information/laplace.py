"""Laplace's method: information and evidence from the Fisher information of a design's readings.

It serves where readings are so many or so precise that few particles would keep any weight. In
whitened coordinates u, the posterior so far is taken as N(0, I), and the next as normal with
precision I + F(u).
"""

import numpy as np
from scipy.special import ndtr, ndtri

from tiebreak_server.design.coordinates import Coordinates
from tiebreak_server.design.detection import Limits
from tiebreak_server.design.information import stacking
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import Array, Values, blocks
from tiebreak_server.modeling.distribution import Distribution
from tiebreak_server.modeling.model import Prediction

# The step of forward differences, in posterior sds. A longer one would take curvature for slope.
STEP = 1e-5
# A normal reading whose mean is t sds inside a detection limit keeps about Phi(t + 0.9) of its
# Fisher information.
_CENSORING_SHIFT = 0.9
_NODES = ndtri((np.arange(64) + 0.5) / 64)
_BLOCK = 2**18
# Values of the parameters over which a batch is averaged.
_BATCH_POINTS = 24


def stencil(points: Array) -> Array:
    """Follow each of (size, count) points by its neighbours: (size, count * (size + 1))."""
    size, count = points.shape
    steps = STEP * np.eye(size, size + 1, 1)
    return (points[:, :, None] + steps[:, None]).reshape(size, count * (size + 1))


def _efficiencies(distribution: Distribution) -> tuple[float, float]:
    """Return a family's Fisher information about its location in sds, and about its log scale."""
    if distribution.discrete:
        # The first is exact for the mean of a binomial or Poisson count, which fixes its scale.
        return 1.0, float(sum(a.shape[-1:] not in ((), (1,)) for a in distribution.arguments) > 1)
    if distribution.gaussian:
        return 1.0, 2.0
    typical, axis = (
        distribution.map(lambda a: np.nanmedian(a.ravel()[:: 1 + a.size // 64])),
        distribution.axis,
    )
    location, scale = typical.location_scale(axis)
    x = axis.forward(typical.from_normal(_NODES))
    low, high = (axis.inverse(x + sign * 1e-4 * scale) for sign in (-1, 1))
    rise = typical.log_density(high) - typical.log_density(low)
    slope = np.nan_to_num(
        (rise + axis.log_stretch(high) - axis.log_stretch(low)) / 2e-4, posinf=0, neginf=0
    )
    return max(np.mean(slope**2), 1.0), float(np.nanmean((1 + (x - location) / scale * slope) ** 2))


def _slopes(values: Array, rows: int, count: int, size: int) -> tuple[Array, Array]:
    """Return values on a stencil at its centres, (rows, count, 1), and their slopes."""
    values = np.broadcast_to(values, (rows, count * (size + 1))).reshape(rows, count, size + 1)
    return values[..., :1], (values[..., 1:] - values[..., :1]) / STEP


def _response_roots(
    distribution: Distribution, limits: Limits | None, shape: tuple[int, int, int]
) -> list[Array]:
    """Return the parts of `fisher_roots` that come from a response's location, and its scale."""
    axis, (of_location, of_scale) = distribution.axis, _efficiencies(distribution)
    location, scale = distribution.location_scale(axis)
    varies = scale.shape[-1:] not in ((), (1,))
    (centre, slopes), (sd, growth) = (
        _slopes(location, *shape),
        _slopes(scale, *shape) if varies else (scale[..., None], 0.0),
    )
    weight = 1 / (sd + 1e-12 * abs(centre) + 1e-150)
    if limits:
        weight = 1 / np.hypot(1 / weight, limits.blur(axis, centre))
        below, above = limits.on(axis)
        weight *= np.sqrt(
            ndtr(np.minimum(centre - below, above - centre) * weight + _CENSORING_SHIFT)
        )
    roots = [slopes * (np.sqrt(of_location) * weight)]
    return [*roots, growth * (np.sqrt(of_scale) * weight)] if varies and of_scale else roots


def fisher_roots(
    predictive: PosteriorPredictive, prediction: Prediction, designs: int, count: int, size: int
) -> Array:
    """Return A with F = A'A, (designs, count, rows, size), from a prediction on a stencil."""
    shape = (designs * stacking.layout(predictive).rows, count, size)
    parts = {
        name: _response_roots(distribution, predictive.limits.get(name), shape)
        for name, distribution in prediction.responses.items()
    }
    if prediction.correlations:
        _decorrelate(parts, prediction, shape)
    roots = np.stack([root for part in parts.values() for root in part], axis=1)
    roots = roots.reshape(designs, -1, count, size).swapaxes(1, 2)
    return roots if roots.shape[2] <= size else _shortened(roots)


def _decorrelate(
    parts: dict[str, list[Array]], prediction: Prediction, shape: tuple[int, int, int]
) -> None:
    names = list({name: None for pair in prediction.correlations for name in pair})
    matrix = np.tile(np.eye(len(names)), (*shape[:2], 1, 1))
    for pair, value in prediction.correlations.items():
        i, j = map(names.index, pair)
        matrix[..., i, j] = matrix[..., j, i] = np.nan_to_num(_slopes(value, *shape)[0][..., 0])
    variances, directions = np.linalg.eigh(matrix)
    slopes = directions.swapaxes(2, 3) @ np.stack([parts[name][0] for name in names], axis=2)
    for i, name in enumerate(names):
        parts[name][0] = slopes[:, :, i] / np.sqrt(np.maximum(variances[..., i, None], 1e-12))


def _shortened(roots: Array) -> Array:
    """Return square roots with the same A'A; NaN where any row is undefined."""
    defined = np.isfinite(roots).all(axis=(-2, -1), keepdims=True)
    return np.where(defined, np.linalg.qr(np.where(defined, roots, 0.0), mode="r"), np.nan)


def target_slopes(coordinates: Coordinates, points: Array) -> Array | None:
    """Return the targets' gradients, (count, targets, size); None if every parameter is one."""
    if coordinates.targets is None:
        return None
    values = coordinates.target_values(coordinates.at(stencil(points)))
    return np.nan_to_num(
        _slopes(values, len(values), *points.shape[::-1])[1].swapaxes(0, 1), posinf=0, neginf=0
    )


def half_log_det(roots: Array) -> Array:
    gram = roots @ roots.swapaxes(-1, -2)
    if gram.shape[-1] == 1:
        return np.log1p(gram[..., 0, 0]) / 2
    return np.linalg.slogdet(gram + np.eye(gram.shape[-1]))[1] / 2


def gain(roots: Array, targets: Array | None) -> Array:
    """Return (log det(I + F) - log det(I + P F P)) / 2, in nats.

    P projects on the nuisance: the directions in which the `targets` do not change.
    """
    if targets is None:
        return half_log_det(roots)
    targets = targets / (np.linalg.norm(targets, axis=-1, keepdims=True) + 1e-300)
    along = np.linalg.pinv(targets, rcond=1e-4) @ targets
    return np.maximum(half_log_det(roots) - half_log_det(roots - roots @ along), 0.0)


def roots_at(
    predictive: PosteriorPredictive,
    coordinates: Coordinates,
    points: Array,
    designs: Array,
    given: Values,
) -> Array:
    """Return `fisher_roots` for any number of designs, at (size, count) points."""
    sample, parts = coordinates.at(stencil(points)), []
    for block in blocks(len(designs), len(sample) * predictive.readings, _BLOCK):
        work.checkpoint()
        prediction = stacking.predict(predictive, sample, designs[block], given)
        parts.append(
            fisher_roots(predictive, prediction, block.stop - block.start, *points.shape[::-1])
        )
    return np.concatenate(parts)


def defined_mean(values: Array) -> Array:
    """Average along the last axis, over the points at which a model is defined."""
    defined = np.isfinite(values)
    return np.where(defined, values, 0.0).sum(axis=-1) / defined.sum(axis=-1)


def parameter_information(predictive: PosteriorPredictive, designs: Array, count: int) -> Array:
    """Return sum_m P(m) E[gain], averaged over about `count` values of each model's parameters."""
    total = np.zeros(len(designs))
    for share, coordinates in zip(predictive.shares, predictive.coordinates, strict=True):
        if share and coordinates.size:
            points = coordinates.few(count)
            roots = roots_at(predictive, coordinates, points, designs, {})
            total += share * defined_mean(gain(roots, target_slopes(coordinates, points)))
    return total


class Accumulated:
    """`parameter_information` of some candidates, given the Fisher information of other designs."""

    def __init__(self, predictive: PosteriorPredictive, candidates: Array) -> None:
        self._predictive, self._count = predictive, len(candidates)
        pairs = zip(predictive.shares, predictive.coordinates, strict=True)
        self._models = [(share, c, c.few(_BATCH_POINTS)) for share, c in pairs if share and c.size]
        self._roots = [
            roots_at(predictive, c, points, candidates, {}) for _, c, points in self._models
        ]
        self._targets = [target_slopes(c, points) for _, c, points in self._models]
        # Triangular roots R of the precision so far, R'R = I + sum F.
        self._precision = [np.tile(np.eye(len(p)), (p.shape[1], 1, 1)) for *_, p in self._models]

    def add(self, design: Array, given: Values) -> None:
        for m, (_, coordinates, points) in enumerate(self._models):
            (roots,) = roots_at(self._predictive, coordinates, points, design[None], given)
            roots = np.where(np.isfinite(roots), roots, 0.0)
            self._precision[m] = _shortened(np.hstack([self._precision[m], roots]))

    def gains(self) -> Array:
        total = np.zeros(self._count)
        for m, (share, *_) in enumerate(self._models):
            whiten, targets = np.linalg.inv(self._precision[m]), self._targets[m]
            total += share * defined_mean(
                gain(self._roots[m] @ whiten, None if targets is None else targets @ whiten)
            )
        return total
