"""A quick estimate of information from each model's predictive mean and variance alone.

It screens many designs, and plans batches. It is blind to differences of shape, so a suggestion is
always scored again by an accurate method.
"""

import itertools
import math
from functools import partial
from typing import NamedTuple

import numpy as np

from tiebreak_server.design.information.base import Information, table
from tiebreak_server.design.posterior_predictive import PosteriorPredictive, Sample
from tiebreak_server.inference.cloud import weighted_moments
from tiebreak_server.modeling.arrays import Array, blocks, kernel


class Tables(NamedTuple):
    """One model's location and squared scale for one response; each broadcasts to the table."""

    location: Array
    noise: Array


class Moments(NamedTuple):
    """Each has shape (models, responses, designs)."""

    mean: Array
    # The variance that is due to the parameters, and the variance of the noise.
    spread: Array
    noise: Array


def tables(predictive: PosteriorPredictive, sample: Sample, designs: Array) -> list[Tables]:
    """Return the tables of each response, with a row for each design."""
    experiment = predictive.experiment
    parts: list[list[Tables]] = [[] for _ in experiment.responses]
    for block in blocks(len(designs), len(sample), 2**16):
        responses = sample.predict(experiment.space.columns(designs[block])).responses
        for part, name in zip(parts, experiment.responses, strict=True):
            location, scale = responses[name].location_scale(predictive.axis(name))
            part.append(Tables(*(_rows(a, block.stop - block.start) for a in (location, scale**2))))
    if len(parts[0]) == 1:
        return [part[0] for part in parts]
    return [Tables(*map(np.concatenate, zip(*part, strict=True))) for part in parts]


def _rows(array: Array, count: int) -> Array:
    """Return `array` with `count` rows; it keeps one column if no parameter affects it."""
    if array.ndim == 2:
        return array if len(array) == count else np.repeat(array, count, axis=0)
    return np.repeat(array.reshape(1, -1), count, axis=0)


def of(
    predictive: PosteriorPredictive, designs: Array, particles: int, keep: bool = False
) -> Moments:
    samples = predictive.samples(particles)
    result = np.zeros((3, len(samples), len(predictive.experiment.responses), len(designs)))
    axes = [predictive.axis(name) for name in predictive.experiment.responses]
    for m, sample in enumerate(samples):
        build = partial(tables, predictive, sample, designs)
        for r, (location, noise) in enumerate(
            sample.table(designs, build, axes) if keep else build()
        ):
            result[:2, m, r] = _averaged(location, sample.weights)
            result[2, m, r] = _averaged(noise, sample.weights)[0]
    return Moments(*result)


def _averaged(values: Array, weights: Array) -> tuple[Array, Array]:
    if values.shape[1] == 1:
        return values[:, 0], np.zeros(len(values))
    return weighted_moments(values, weights)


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
    means, covariances = [], []
    for sample in predictive.samples(particles):
        location, noise = (
            np.vstack([table(part, len(designs), len(sample)) for part in parts])
            for parts in zip(*tables(predictive, sample, designs), strict=True)
        )
        weights = sample.weights * np.isfinite(location + noise).all(axis=0)
        location, noise = (np.where(weights > 0, part, 0.0) for part in (location, noise))
        weights = weights / weights.sum()
        means.append(location @ weights)
        centred = location - means[-1][:, None]
        spread = (centred * weights) @ centred.T
        floor = 1e-9 * spread.diagonal() + 1e-18 * means[-1] ** 2 + 1e-300
        covariances.append(spread + np.diag(noise @ weights * len(designs) / readings + floor))
    if not np.isfinite(covariances).all():
        return math.nan
    whiteners, worst = np.linalg.inv(np.linalg.cholesky(covariances)), 0.0
    for i, j in itertools.permutations(range(len(means)), 2):
        whiten = whiteners[j]
        gap, ratio = whiten @ (means[i] - means[j]), whiten @ covariances[i] @ whiten.T
        twice = gap @ gap + ratio.trace() - len(gap) - np.linalg.slogdet(ratio)[1]
        worst = max(worst, twice / 2)
    return worst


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
