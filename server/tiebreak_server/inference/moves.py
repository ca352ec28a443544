"""Resample-move: the general way to renew particles, for shapes that no mixture fits well."""

import math

import numpy as np

from tiebreak_server.inference import proposal, tuning
from tiebreak_server.inference.cloud import Cloud, Points
from tiebreak_server.inference.target import Population, Tempered
from tiebreak_server.modeling.arrays import Array


def resample_move(
    population: Population, target: Tempered, size: int, depth: int, rng: np.random.Generator
) -> Population:
    """Return `size` equally weighted particles, each the end of a Metropolis chain on `target`.

    Independence proposals from a mixture fitted to the chains cross between modes. Differential
    evolution, which steps by the difference of two other chains, follows a ridge at any scale.
    """
    cloud = population.cloud
    chosen = cloud.resample(size, rng.random())
    scores, increment = cloud.points.scores.take(chosen, axis=1), population.log_increment[chosen]
    log_likelihood = cloud.log_likelihood[chosen]
    d, accepted, stride = len(scores), 0.0, 1.7 / math.sqrt(len(scores))
    for sweep in range(tuning.MOST_SWEEPS):
        jump = sweep % 4 == 3
        tried, log_odds = _jump(scores, depth, rng) if jump else _walk(scores, stride, rng)
        new_likelihood, new_increment = target.evaluate(target.model.prior.from_normal(tried), size)
        accept = np.log(rng.random(size)) < new_likelihood - log_likelihood + log_odds
        scores = np.where(accept, tried, scores)
        log_likelihood = np.where(accept, new_likelihood, log_likelihood)
        increment = np.where(accept, new_increment, increment)
        if not jump:
            stride *= math.exp(3 * (accept.mean() - 0.3))
        accepted += accept.mean()
        if accepted > tuning.ACCEPTED_MOVES + d / 2 or target.budget.used > 1:
            break
    # Chains mix imperfectly, so each resampling is charged twice the error of independent draws.
    error = math.hypot(cloud.error, 2 / math.sqrt(cloud.ess))
    points = Points.at(target.model, scores, cloud.log_evidence - log_likelihood, error)
    return Population(Cloud(points, log_likelihood), increment)


def _jump(scores: Array, depth: int, rng: np.random.Generator) -> tuple[Array, Array]:
    size = scores.shape[1]
    mixture = proposal.fit(scores, np.full(size, 1 / size), depth)
    (tried, log_ratio), order = mixture.draw(size, rng), rng.permutation(size)
    return tried.take(order, axis=1), log_ratio[order] - mixture.log_ratio(scores)


def _walk(scores: Array, stride: float, rng: np.random.Generator) -> tuple[Array, Array]:
    size = scores.shape[1]
    first, second = rng.integers(size, size=(2, size))
    step = scores.take(first, axis=1) - scores.take(second, axis=1)
    # A little noise on many scales separates chains that all start at one particle.
    step += rng.standard_normal(scores.shape) * 10 ** rng.uniform(-9, 0, size)
    tried = scores + stride * np.exp(rng.normal(0, 0.7, size)) * step
    return tried, ((scores**2).sum(axis=0) - (tried**2).sum(axis=0)) / 2
