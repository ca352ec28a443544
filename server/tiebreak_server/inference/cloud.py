"""Weighted particles for one model, with the evidence that their weights imply."""

import math
from collections.abc import Sequence
from dataclasses import field
from functools import lru_cache
from typing import Any

import numpy as np

from tiebreak_server.modeling.arrays import Array, kernel
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.compiling import larger
from tiebreak_server.modeling.exponentials import exp_below
from tiebreak_server.modeling.model import Model

# The evidence's standard error comes from the spread among this many runs of consecutive points.
_RUNS = 16


@immutable()
class Points:
    """Where the particles are. Clouds share one of these until the particles are next renewed."""

    # Normal scores, (parameters, particles), and the parameter values that they stand for.
    scores: Array
    values: dict[str, Array]
    # log(prior / proposal), so that log_ratio + log likelihood is a particle's log weight.
    log_ratio: Array
    # The error that the log evidence had when these points were made by resampling; else 0.
    inherited_error: float = 0.0
    # Tables derived from the points. They may be dropped at any time, and change no result.
    cache: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def at(cls, model: Model, scores: Array, log_ratio: Array, error: float = 0.0) -> "Points":
        return cls(scores, model.prior.from_normal(scores), log_ratio, error)

    def __len__(self) -> int:
        return len(self.log_ratio)


@kernel
def _normalise(weights: Array, runs: int) -> tuple[float, float, float]:
    """Scale weights to sum to 1. Return their sum, effective size and the mean's relative error."""
    length = len(weights) // runs
    total = squares = run_squares = 0.0
    for run in range(runs):
        run_total = 0.0
        part = weights[run * length : (run + 1) * length]
        for i in range(length):
            run_total += part[i]
            squares += part[i] * part[i]
        total += run_total
        run_squares += run_total * run_total
    for i in range(len(weights)):
        weights[i] /= total
    variance = (runs * run_squares / (total * total) - 1) / larger(runs - 1, 1)
    return total, total * total / squares, math.sqrt(larger(variance, 0.0))


def evidence(log_weights: Array, top: float) -> tuple[float, Array, float, float]:
    """Return log Z = log mean(w), for w = prior x likelihood / proposal; `top` is max(log w).

    Also w / sum(w), the effective sample size sum(w)^2 / sum(w^2), and the error of log Z.
    """
    if top == -np.inf:
        return -math.inf, np.zeros(len(log_weights)), 0.0, 0.0
    weights = exp_below(log_weights, top, -500.0)
    total, ess, error = _normalise(weights, min(_RUNS, len(weights)))
    return top + math.log(total / len(weights)), weights, ess, error


class Cloud:
    """Immutable. A NaN log likelihood counts as -inf: that particle gets no weight."""

    __slots__ = (
        "error",
        "ess",
        "had_undefined",
        "log_evidence",
        "log_likelihood",
        "points",
        "weights",
    )

    def __init__(self, points: Points, log_likelihood: Array) -> None:
        log_weights = points.log_ratio + log_likelihood
        top = float(log_weights[log_weights.argmax()])
        self.had_undefined = not top < math.inf
        if self.had_undefined:
            log_likelihood = np.where(log_weights < np.inf, log_likelihood, -np.inf)
            log_weights = points.log_ratio + log_likelihood
            top = float(log_weights.max())
        self.points, self.log_likelihood = points, log_likelihood
        self.log_evidence, self.weights, self.ess, error = evidence(log_weights, top)
        self.error = math.hypot(error, points.inherited_error) if self.alive else 0.0

    def reweight(self, log_increment: Array) -> "Cloud":
        """Return the cloud with w' = w x p(new | particle, earlier readings)."""
        return Cloud(self.points, self.log_likelihood + log_increment)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def alive(self) -> bool:
        return self.log_evidence > -math.inf

    def clipped(self, count: int) -> "Cloud":
        """Return these particles with the `count` greatest weights cut down to one level."""
        level = max(np.partition(self.weights, -count)[-count], 1e-200)
        return self.reweight(-np.log(np.maximum(self.weights / level, 1.0)))

    def moments(self) -> tuple[Array, Array]:
        """Return the mean and covariance of the scores."""
        mean = self.points.scores @ self.weights
        offsets = self.points.scores - mean[:, None]
        return mean, (offsets * self.weights) @ offsets.T

    def resample(self, count: int, offset: float = 0.5) -> Array:
        """Return `count` indices in proportion to the weights, by systematic resampling."""
        return systematic(self.weights, count, offset)


def pooled(clouds: Sequence[Cloud], evenly: bool = False) -> Cloud:
    """Join samples of one posterior. One that found far more evidence than the others dominates."""
    alive = [cloud for cloud in clouds if cloud.alive]
    if len(alive) < 2:
        return alive[0] if alive else clouds[0]
    parts = [cloud.points for cloud in alive]
    trust = [1.0 if evenly else cloud.ess for cloud in alive]
    size, total = sum(map(len, parts)), sum(trust)
    # Mixed, so that every run of consecutive points is a sample of the whole.
    order = np.argsort(np.concatenate([np.arange(len(part)) / len(part) for part in parts]))
    log_ratio = np.concatenate(
        [
            c.points.log_ratio + math.log(t / total * size / len(c))
            for c, t in zip(alive, trust, strict=True)
        ]
    )
    points = Points(
        np.concatenate([part.scores for part in parts], axis=1).take(order, axis=1),
        {name: np.concatenate([p.values[name] for p in parts])[order] for name in parts[0].values},
        log_ratio[order],
        max(cloud.error for cloud in alive),
    )
    return Cloud(points, np.concatenate([cloud.log_likelihood for cloud in alive])[order])


@lru_cache(maxsize=32)
def _shuffled(size: int) -> Array:
    return np.random.default_rng(size).permutation(size)


def systematic(weights: Array, count: int, offset: float = 0.5) -> Array:
    # Shuffled first, since every 8th point of a Sobol sequence lies in the same corner.
    chosen = np.empty(count, dtype=np.intp)
    _at_even_marks(weights, _shuffled(len(weights)), weights.sum() / count, offset, chosen)
    return chosen


@kernel
def _at_even_marks(weights: Array, order: Array, spacing: float, offset: float, out: Array) -> None:
    place, cumulative = 0, weights[order[0]]
    for k in range(len(out)):
        while cumulative < (k + offset) * spacing and place < len(order) - 1:
            place += 1
            cumulative += weights[order[place]]
        out[k] = order[place]


def quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """Return weighted quantiles along the last axis, (levels, ...), leaving out NaN values."""
    order = np.argsort(values, axis=-1)
    ordered = np.take_along_axis(values, order, axis=-1)
    cumulative = np.cumsum(np.where(np.isnan(ordered), 0.0, weights[order]), axis=-1)
    places = [
        (cumulative < level * cumulative[..., -1:]).sum(-1, keepdims=True) for level in levels
    ]
    return np.array([np.take_along_axis(ordered, place, axis=-1)[..., 0] for place in places])


def weighted_moments(values: Array, weights: Array) -> tuple[Array, Array]:
    """Return each row's mean and variance, leaving out undefined values."""
    mean, variance = np.empty(len(values)), np.empty(len(values))
    if _moments(values, weights, mean, variance):
        _mend_moments(values, weights, mean, variance)
    return mean, variance


def weighted_mean(values: Array, weights: Array) -> Array:
    return weighted_moments(values, weights)[0]


@kernel
def _moments(values: Array, weights: Array, mean: Array, variance: Array) -> bool:
    """Return whether any row has undefined values. Its mean is then only a typical value."""
    rows, size = values.shape
    total, typical, undefined = 0.0, 0, False
    for n in range(size):
        total += weights[n]
    while typical < size - 1 and weights[typical] * size < total / 2:
        typical += 1
    for row in range(rows):
        # Offsets from a typical member of the row keep the variance's digits.
        centre = values[row, typical]
        first = second = 0.0
        for n in range(size):
            offset = values[row, n] - centre
            first += weights[n] * offset
            second += weights[n] * offset * offset
        if second < 1e190:
            first /= total
            mean[row], variance[row] = centre + first, abs(second / total - first * first)
        else:
            mean[row], variance[row], undefined = centre, -1.0, True
    return undefined


@kernel
def _mend_moments(values: Array, weights: Array, mean: Array, variance: Array) -> None:
    for row in range(len(values)):
        if variance[row] < 0:
            centre = mean[row] if abs(mean[row]) < 1e100 else 0.0
            kept = first = second = 0.0
            for n in range(len(weights)):
                if abs(values[row, n]) < 1e100:
                    kept += weights[n]
                    first += weights[n] * (values[row, n] - centre)
                    second += weights[n] * (values[row, n] - centre) ** 2
            mean[row] = centre + first / kept
            variance[row] = abs(second / kept - (first / kept) ** 2)
