"""One model's predictive moments, for each particle and over all of them."""

from typing import NamedTuple

import numpy as np

from tiebreak_server.design.posterior_predictive import PosteriorPredictive, Sample
from tiebreak_server.inference.cloud import weighted_moments
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.model import Prediction

# Means, (designs, responses), and their covariance matrices.
Normal = tuple[Array, Array]


class Forecast(NamedTuple):
    """Locations and scales of the noise on each response's axis, (readings, designs, particles).

    The readings are each response at each point of a run. The scales have one column
    if no parameter affects them.
    """

    prediction: Prediction
    location: Array
    scale: Array
    weights: Array
    names: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, predictive: PosteriorPredictive, sample: Sample, designs: Array, clipped: bool = True
    ) -> "Forecast":
        """With `clipped`, readings beyond a limit look alike, and rounding counts as noise."""
        experiment = predictive.experiment
        prediction = sample.predict(experiment.space.columns(designs))
        pairs = [
            _location_scale(predictive, prediction, name, clipped) for name in experiment.responses
        ]
        locations, scales = zip(*pairs, strict=True)
        count, points, size = len(designs), experiment.space.points, len(sample.weights)
        width = size if (size,) in [scale.shape[-1:] for scale in scales] else 1
        location, scale = (
            _stacked(locations, count, points, size),
            _stacked(scales, count, points, width),
        )
        return cls(prediction, location, scale, sample.weights, experiment.responses)

    def at(self, rows: Array) -> "Forecast":
        prediction = self.prediction.map(lambda a: a[rows] if a.ndim == 2 else a)
        return self._replace(
            prediction=prediction, location=self.location[:, rows], scale=self.scale[:, rows]
        )

    def noise_covariances(self) -> dict[tuple[int, int], Array]:
        """Return the entries of the noise's covariance matrix that are not 0, for each particle."""
        entries = {(i, i): scale**2 for i, scale in enumerate(self.scale)}
        for pair, correlation in self.prediction.correlations.items():
            points, designs = len(self.scale) // len(self.names), self.scale.shape[1]
            each = _stacked((np.clip(correlation, -1, 1),), designs, points, len(self.weights))
            for point in range(points):
                i, j = (self.names.index(name) * points + point for name in pair)
                entries[i, j] = entries[j, i] = each[point] * self.scale[i] * self.scale[j]
        return entries

    def normal(self) -> Normal:
        """Return the predictive's mean and covariance, over the particles that are defined."""
        defined = np.isfinite(self.location + self.scale).all(axis=0)
        weights = self.weights * defined / (defined @ self.weights)[:, None]
        location = np.where(defined, self.location, 0.0).swapaxes(0, 1)
        mean = (location * weights[:, None]).sum(axis=2)
        offsets = location - mean[:, :, None]
        covariance = (offsets * weights[:, None]) @ offsets.swapaxes(1, 2)
        # The margins keep the matrix invertible where a model is certain of a response.
        each = np.arange(mean.shape[1])
        covariance[:, each, each] += 1e-9 * covariance[:, each, each] + 1e-18 * mean**2 + 1e-200
        for (i, j), entry in self.noise_covariances().items():
            covariance[:, i, j] += np.nansum(weights * entry, axis=1)
        return mean, covariance


def _location_scale(
    predictive: PosteriorPredictive, prediction: Prediction, name: str, clipped: bool
) -> tuple[Array, Array]:
    axis = predictive.axis(name)
    location, scale = prediction.responses[name].location_scale(axis)
    if not (clipped and (limits := predictive.limits.get(name))):
        return location, scale
    below, above = limits.on(axis)
    if limits.resolution:
        scale = np.hypot(scale, limits.blur(axis, location))
    return np.clip(location, below - scale, above + scale), scale


def _stacked(arrays: tuple[Array, ...], designs: int, points: int, width: int) -> Array:
    if len(arrays) == points == 1 and arrays[0].shape == (designs, width):
        return np.ascontiguousarray(arrays[0])[None]
    stack = np.empty((len(arrays), points, designs, width))
    for r, array in enumerate(arrays):
        by_design = array.ndim == 2 and len(array) > 1
        stack[r] = array.reshape(designs, points, -1).swapaxes(0, 1) if by_design else array
    return stack.reshape(-1, designs, width)


def average(values: Array, weights: Array) -> tuple[Array, Array]:
    """Return the mean and variance over the particles that are defined, along the last axis."""
    if values.shape[-1] == 1:
        return values[..., 0], np.zeros(values.shape[:-1])
    mean, variance = weighted_moments(values.reshape(-1, values.shape[-1]), weights)
    return mean.reshape(values.shape[:-1]), variance.reshape(values.shape[:-1])


def normal_divergence(first: Normal, second: Normal) -> Array:
    """Return KL(first || second) at each design."""
    gap, ratio = first[0] - second[0], np.linalg.solve(second[1], first[1])
    distance = (gap * np.linalg.solve(second[1], gap[..., None])[..., 0]).sum(axis=1)
    return (distance + ratio.trace(0, 1, 2) - gap.shape[1] - np.linalg.slogdet(ratio)[1]) / 2
