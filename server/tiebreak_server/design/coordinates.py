"""Coordinates in which one model's posterior has mean 0 and covariance I."""

import numpy as np
from scipy.special import ndtr, ndtri, rel_entr

from tiebreak_server.design.sample import Sample
from tiebreak_server.inference.cloud import systematic
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import cached

# A direction with less than this share of the greatest variance repeats the others.
_COLLINEAR = 1e-13
# The bins of a target's histogram, which are equally probable before a measurement.
_BINS = 32


def whitening(values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the mean of (variables, particles), a root R of their covariance, and R's inverse."""
    mean = values @ weights
    offsets = values - mean[:, None]
    sd = np.sqrt(offsets**2 @ weights)
    sd = np.where(sd > 1e-13 * abs(mean), sd, np.inf)
    offsets /= sd[:, None]
    variances, directions = np.linalg.eigh((offsets * weights) @ offsets.T)
    kept = variances > _COLLINEAR * variances.max(initial=0)
    lengths, directions = np.sqrt(variances[kept]), directions[:, kept]
    root = np.nan_to_num(sd, posinf=0)[:, None] * directions * lengths
    return mean[:, None], root, (directions / lengths / sd[:, None]).T


class Coordinates:
    """The parameters' normal scores, and any latent values, whitened: points are (size, ...)."""

    def __init__(self, sample: Sample, targets: tuple[str, ...] | None) -> None:
        self.sample, self.targets = sample, targets
        known = () if sample.scores is None else sample.model.prior.names
        # Whether each latent value is taken on a log scale.
        self._latent = {
            name: bool((column > 0).all())
            for name, column in sample.values.items()
            if column.ndim and name not in known
        }
        self._mean, self._root, self._inverse = whitening(self._raw(sample), sample.weights)
        self.size = self._root.shape[1]
        # Whether predictions have slopes in these coordinates, which Laplace's method needs.
        discrete = any(m.family.discrete for m in sample.model.prior.marginals.values())
        self.smooth = self.size > 0 and not discrete

    def _raw(self, sample: Sample) -> Array:
        scores = np.empty((0, len(sample)))
        rows = [scores if sample.scores is None else sample.scores]
        rows += [
            np.log(sample.values[n]) if log else sample.values[n] for n, log in self._latent.items()
        ]
        return np.nan_to_num(np.vstack(rows), posinf=0, neginf=0)

    def of(self, sample: Sample) -> Array:
        return self._inverse @ (self._raw(sample) - self._mean)

    def at(self, points: Array) -> Sample:
        """Return equally weighted particles at (size, particles) points."""
        raw, model = self._mean + self._root @ points, self.sample.model
        scores, latent = np.split(raw, [len(raw) - len(self._latent)])
        values = dict(self.sample.values)
        values |= model.prior.from_normal(scores) if len(scores) else {}
        for (name, log), row in zip(self._latent.items(), latent, strict=True):
            values[name] = np.exp(row) if log else row
        return Sample(model, values, np.full(points.shape[1], 1 / points.shape[1]))

    def few(self, count: int) -> Array:
        """Return about `count` particles, moved a little to have exactly the right moments."""
        if not self.size:
            return np.empty((0, 1))
        count = max(count, 2 * self.size)
        points = self._particles[:, systematic(self.sample.weights, count)]
        points = points - points.mean(axis=1, keepdims=True)
        left, _, right = np.linalg.svd(points, full_matrices=False)
        return left @ right * np.sqrt(count)

    @cached
    def _particles(self) -> Array:
        return self.of(self.sample)

    def target_values(self, sample: Sample) -> Array:
        """Return the targets that this model defines, (targets, particles)."""
        found = sample.model.target_values(sample.values)
        rows = [
            np.broadcast_to(found[name], len(sample))
            for name in self.targets or ()
            if name in found
        ]
        return np.array(rows).reshape(len(rows), len(sample))

    def target_scores(self, sample: Sample) -> Array:
        """Return the targets' normal scores, whitened. A monotone map keeps their information."""
        scores = self.target_values(sample)
        for row in scores:
            rank = np.unique(row, return_inverse=True)[1]
            mass = np.bincount(rank, sample.weights)
            row[:] = ndtri(np.clip(mass.cumsum() - mass / 2, 1e-9, 1 - 1e-9))[rank]
        mean, _, inverse = whitening(scores, sample.weights)
        return inverse @ (scores - mean)


def target_information(weights: Array, scores: Array, prior: Array) -> Array:
    """Return what each row of `weights` has learnt about `target_scores` since the `prior` weights.

    This is -log det Cov(scores) / 2, whose mean over outcomes is I(targets; Y) if their posteriors
    are normal, and else a lower bound. For one target, a histogram adds what that leaves out.
    """
    size = len(scores)
    products = (scores[:, None] * scores).reshape(size * size, scores.shape[1])
    means, squares = weights @ scores.T, weights @ products.T
    learnt = narrowing(means, squares)
    if size != 1:
        return learnt
    bins = np.minimum(ndtr(scores.T) * _BINS, _BINS - 1).astype(int) == np.arange(_BINS)
    binned = rel_entr(weights @ bins, prior @ bins + 1e-300).sum(axis=-1)
    # Sampling error alone would give a histogram this much divergence.
    binned -= (_BINS - 1) / 2 * (weights**2).sum(axis=-1)
    return learnt + np.maximum(binned - (learnt + (squares[..., 0] - 1) / 2), 0.0)


def narrowing(means: Array, products: Array) -> Array:
    """Return -log det Cov / 2, from means (..., size) and mean products (..., size * size)."""
    size = means.shape[-1]
    covariance = products.reshape(*means.shape, size) - means[..., None] * means[..., None, :]
    return -np.linalg.slogdet(covariance + 1e-6 * np.eye(size))[1] / 2 + size * 5e-7
