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
from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import Array, blocks, finite, kernel
from tiebreak_server.modeling.exponentials import log
from tiebreak_server.modeling.model import Prediction

# Elements of a table that are predicted in one call.
_BLOCK = 2**16
# The most that are held at once, and the most readings whose full covariance is formed.
_LARGEST_TABLE, _MOST_JOINT = 2**21, 256


class Moments(NamedTuple):
    """Each has shape (models, readings, designs)."""

    mean: Array
    # The variance that is due to the parameters, and the variance of the noise.
    spread: Array
    noise: Array


def tables(predictive: PosteriorPredictive, sample: Sample, designs: Array) -> tuple[Array, Array]:
    """Return a `Forecast`'s locations and squared scales, for any number of designs."""
    parts = (
        Forecast.of(predictive, sample, designs[b])
        for b in blocks(len(designs), len(sample) * predictive.experiment.space.points, _BLOCK)
    )
    location, noise = zip(*((part.location, part.scale**2) for part in parts), strict=True)
    return (location[0], noise[0]) if len(noise) == 1 else (np.hstack(location), np.hstack(noise))


def of(
    predictive: PosteriorPredictive, designs: Array, particles: int, keep: bool = False
) -> Moments:
    return Moments(*_moments(predictive, designs, particles, keep)[:3])


def _moments(predictive: PosteriorPredictive, designs: Array, particles: int, keep: bool) -> Array:
    """Return the `Moments`, and then the variance of the noise's variance."""
    if len(designs) > 1 and len(designs) * particles * predictive.readings > _LARGEST_TABLE:
        halves = np.array_split(designs, 2)
        return np.concatenate(
            [_moments(predictive, half, particles, False) for half in halves], axis=3
        )
    work.checkpoint()
    samples = predictive.samples(particles)
    result = np.zeros((4, len(samples), predictive.readings, len(designs)))
    form = [predictive.axis(name) for name in predictive.experiment.responses], predictive.limits
    for m, sample in enumerate(samples):
        build = partial(tables, predictive, sample, designs)
        location, noise = sample.table(designs, build, form) if keep else build()
        result[0, m], result[1, m] = average(location, sample.weights)
        if noise.shape[2] == 1:
            result[2, m] = noise[..., 0]
        else:
            result[2, m], result[3, m] = average(noise, sample.weights)
    return result


def screen(
    predictive: PosteriorPredictive,
    designs: Array,
    particles: int,
    parameters: bool,
    keep: bool = False,
) -> Information:
    mean, spread, noise, unevenness = _moments(predictive, designs, particles, keep)
    moments = Moments(mean, spread, noise)
    about_model = separation(predictive.probabilities, moments)
    if not parameters:
        return Information(about_model, np.zeros(len(designs)))
    learnt = np.log1p(spread / (noise + 1e-12 * spread + 1e-300))
    # A normal reading has Fisher information 2 about its log sd. A count's sd follows its mean.
    continuous = [
        not family.discrete for family in predictive.posteriors[0].model.families.values()
    ]
    if all(continuous):
        learnt += np.log1p(np.log1p(unevenness / (noise**2 + 1e-300)) / 2)
    return Information(about_model, predictive.probabilities @ learnt.sum(axis=1) / 2)


def separation(probabilities: Array, moments: Moments) -> Array:
    """Return roughly I(M; Y), as if the readings were normal and independent under each model."""
    mean, spread, noise = moments
    variance = spread * (1 + 1e-12) + noise + 1e-300
    found = np.zeros((3, mean.shape[2]))
    _separation(probabilities, mean, variance, log(variance), *found)
    return found[0]


def joint_separation(predictive: PosteriorPredictive, designs: Array, particles: int) -> Array:
    """Return roughly I(M; Y) for many readings, which each model's parameters tie together.

    This is -sum_i P_i log sum_j P_j exp(-2 B_ij), with B the Bhattacharyya distance between normal
    predictives. A power stands for the exponential, so that far is still told from farther.
    """
    samples = [each.at(each.few(particles)) for each in predictive.coordinates]
    count, result = len(samples), np.empty(len(designs))
    for block in blocks(len(designs), predictive.readings * sum(map(len, samples)), 2 * _BLOCK):
        work.checkpoint()
        normals = [_LowRank.of(Forecast.of(predictive, s, designs[block])) for s in samples]
        own = [log(_pivots([n.root], n.noise)).sum(axis=1) + log(n.noise).sum(0) for n in normals]
        overlap = np.ones((count, count, block.stop - block.start))
        for (i, first), (j, second) in itertools.combinations(enumerate(normals), 2):
            # With twice the pooled covariance, the distance comes out halved.
            noise, gap = first.noise + second.noise, (first.mean - second.mean)[..., None]
            pivots = _pivots([first.root, second.root, gap], noise)
            log_det = log(pivots[:, :-1]).sum(axis=1) + log(noise / 2).sum(axis=0)
            twice = np.maximum((pivots[:, -1] - 1) / 2 + log_det - (own[i] + own[j]) / 2, 0.0)
            overlap[i, j] = overlap[j, i] = (1 + twice / 2) ** -2
        result[block] = -predictive.probabilities @ np.log(predictive.probabilities @ overlap)
    return result


class _LowRank(NamedTuple):
    """A normal with covariance diag(noise) + root root'. Arrays start with (readings, designs)."""

    mean: Array
    root: Array
    noise: Array

    @classmethod
    def of(cls, forecast: Forecast) -> "_LowRank":
        mean, spread = average(forecast.location, forecast.weights)
        offsets = finite(forecast.location - mean[..., None], posinf=0, neginf=0)
        noise = average(forecast.scale**2, forecast.weights)[0]
        floor = 1e-12 * spread + 1e-24 * mean**2 + 1e-200
        return cls(mean, offsets * np.sqrt(forecast.weights), noise + floor)


def _pivots(columns: list[Array], noise: Array) -> Array:
    """Return Cholesky's pivots of I + W'W, (designs, columns), for W in units of the noise.

    By Woodbury's identity, their product is det(I + WW'). The last is 1 plus the last column's
    squared Mahalanobis distance under the others. The cost is linear in the readings.
    """
    white = np.concatenate(columns, axis=2)
    white *= (1 / np.sqrt(noise))[..., None]
    inner = white.transpose(1, 2, 0) @ white.transpose(1, 0, 2)
    diagonal = np.einsum("dii->di", inner)
    defined = np.isfinite(diagonal.sum(axis=1))
    inner[~defined] = 0.0
    # The margin keeps the matrix positive definite despite rounding.
    diagonal += 1 + 1e-14 * len(noise) * diagonal
    return np.where(defined[:, None], np.einsum("dii->di", np.linalg.cholesky(inner)) ** 2, np.nan)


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
    normals, designs = [], designs[:: 1 + len(designs) * predictive.readings // (8 * _MOST_JOINT)]
    # Of very many readings, some stand for their neighbours too.
    every = 1 + (len(designs) * predictive.readings - 1) // _MOST_JOINT
    for sample in predictive.samples(particles):
        location, noise = (
            a.reshape(-1, 1, a.shape[2])[::every] for a in tables(predictive, sample, designs)
        )
        averaged = np.sqrt(noise * len(designs) / readings / every)
        normals.append(Forecast(Prediction({}, {}), location, averaged, sample.weights).normal())
    if not all(np.isfinite(covariance).all() for _, covariance in normals):
        return math.nan
    return max(normal_divergence(*pair)[0] for pair in itertools.permutations(normals, 2))


@kernel
def _separation(
    probabilities: Array,
    mean: Array,
    variance: Array,
    log_variance: Array,
    result: Array,
    overlap: Array,
    distance: Array,
) -> None:
    """Add to `result` -sum_i P_i log sum_j P_j exp(-KL(i || j) / 2), for normal predictives.

    This equals I(M; Y) to second order when the models are close, and H(M) when they are far apart.
    """
    models, responses, designs = mean.shape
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
