"""Predictive moments, and a quick estimate of information from them alone.

The estimate screens many designs. It is blind to differences of shape, so a suggestion is always
scored again by an accurate method.
"""

import itertools
import math
from functools import partial
from typing import NamedTuple

import numpy as np

from tiebreak_server.design.information.base import Information
from tiebreak_server.design.information.forecast import Forecast, average, normal_divergence
from tiebreak_server.design.posterior_predictive import PosteriorPredictive, Sample
from tiebreak_server.modeling.arrays import Array, blocks, kernel
from tiebreak_server.modeling.model import Prediction

# Elements of a table that are predicted in one call.
_BLOCK = 2**16


class Moments(NamedTuple):
    """Each has shape (models, responses, designs)."""

    mean: Array
    # The variance that is due to the parameters, and the variance of the noise.
    spread: Array
    noise: Array


def tables(predictive: PosteriorPredictive, sample: Sample, designs: Array) -> tuple[Array, Array]:
    """Return a `Forecast`'s locations and squared scales, for any number of designs."""
    parts = (
        Forecast.of(predictive, sample, designs[b])
        for b in blocks(len(designs), len(sample), _BLOCK)
    )
    location, noise = zip(*((part.location, part.scale**2) for part in parts), strict=True)
    return (location[0], noise[0]) if len(noise) == 1 else (np.hstack(location), np.hstack(noise))


def of(
    predictive: PosteriorPredictive, designs: Array, particles: int, keep: bool = False
) -> Moments:
    samples = predictive.samples(particles)
    result = np.zeros((3, len(samples), len(predictive.experiment.responses), len(designs)))
    axes = [predictive.axis(name) for name in predictive.experiment.responses]
    for m, sample in enumerate(samples):
        build = partial(tables, predictive, sample, designs)
        location, noise = sample.table(designs, build, axes) if keep else build()
        result[:2, m] = average(location, sample.weights)
        result[2, m] = noise[..., 0] if noise.shape[2] == 1 else average(noise, sample.weights)[0]
    return Moments(*result)


def measure(probabilities: Array, moments: Moments) -> Information:
    mean, spread, noise = moments
    floor = 1e-12 * spread + 1e-300
    learnt = 0.5 * np.log1p(spread / (noise + floor)).sum(axis=1)
    variance = spread + noise + floor
    apart = _separation(probabilities, mean, variance, np.log(variance))
    return Information(apart, np.einsum("m,md->d", probabilities, learnt))


def divergences(mean: Array, variance: Array) -> Array:
    """Return KL(i || j) between normal predictives, (models, models, designs)."""
    ratio = variance[:, None] / variance
    return ((mean[:, None] - mean) ** 2 / variance + ratio - 1 - np.log(ratio)).sum(axis=2) / 2


def joint_divergence(
    predictive: PosteriorPredictive, designs: Array, particles: int, readings: int
) -> float:
    """Return the greatest KL between two models' normal predictives for all `designs` at once.

    Each design has an equal share of the `readings`, which are averaged.
    """
    normals = []
    for sample in predictive.samples(particles):
        location, noise = (
            a.reshape(-1, 1, a.shape[2]) for a in tables(predictive, sample, designs)
        )
        averaged = np.sqrt(noise * len(designs) / readings)
        normals.append(Forecast(Prediction({}, {}), location, averaged, sample.weights).normal())
    if not all(np.isfinite(covariance).all() for _, covariance in normals):
        return math.nan
    return max(normal_divergence(*pair)[0] for pair in itertools.permutations(normals, 2))


@kernel
def _separation(probabilities: Array, mean: Array, variance: Array, log_variance: Array) -> Array:
    """Return -sum_i P_i log sum_j P_j exp(-KL(i || j) / 2), for normal predictives.

    This equals I(M; Y) to second order when the models are close, and H(M) when they are far apart.
    """
    models, responses, designs = mean.shape
    result, overlap, distance = np.zeros(designs), np.empty(designs), np.empty(designs)
    for i in range(models):
        for d in range(designs):
            overlap[d] = probabilities[i]
        for j in range(models):
            if j == i:
                continue
            for d in range(designs):
                distance[d] = -responses
            for r in range(responses):
                for d in range(designs):
                    gap = mean[i, r, d] - mean[j, r, d]
                    distance[d] += (gap * gap + variance[i, r, d]) / variance[j, r, d]
                    distance[d] += log_variance[j, r, d] - log_variance[i, r, d]
            for d in range(designs):
                # exp(-distance / 4) as (1 + x / 256)^-256, which the compiler can vectorise.
                term = 1 / (1 + distance[d] / 1024)
                for _ in range(8):
                    term *= term
                overlap[d] += probabilities[j] * term
        for d in range(designs):
            result[d] -= probabilities[i] * math.log(overlap[d])
    return result
