"""What the ways of computing information share."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tiebreak_server.modeling.arrays import Array, kernel


@dataclass(frozen=True)
class Resolution:
    # Particles for each model; None for all of them.
    particles: int | None
    # With one response: cells of outcomes, and classes of noise level within a cell.
    cells: int
    classes: int
    # With several: levels of the tree that groups particles, and simulated outcomes.
    depth: int
    outcomes: int


COARSE = Resolution(particles=256, cells=16, classes=3, depth=3, outcomes=256)
FINE = Resolution(particles=None, cells=48, classes=6, depth=5, outcomes=2048)


class Information(NamedTuple):
    """Nats at each design; NaN where a model is undefined for all its particles."""

    # I(M; Y | d), with the outlook's probabilities.
    model: Array
    # The sum over m of P(m) I(theta_m; Y | m, d); 0 unless it was asked for.
    parameters: Array


def table(array: Array, designs: int, particles: int) -> Array:
    """Return an array that broadcasts to (designs, particles) as a contiguous one of that shape."""
    if array.shape == (designs, particles):
        return np.ascontiguousarray(array)
    full = np.empty((designs, particles))
    full[...] = array
    return full


@kernel
def model_information(probabilities: Array, masses: Array) -> Array:
    """Return I(M; Y | d) for masses P(y | m, d) of shape (models, designs, outcomes).

    This is the sum of P(m) KL(f_m || f), which keeps its digits when a probability is tiny.
    """
    models, designs, outcomes = masses.shape
    result = np.zeros(designs)
    for d in range(designs):
        for y in range(outcomes):
            mixture = 0.0
            for m in range(models):
                mixture += probabilities[m] * masses[m, d, y]
            for m in range(models):
                if not masses[m, d, y] < 1e-14:
                    share = probabilities[m] * masses[m, d, y]
                    result[d] += share * math.log(masses[m, d, y] / mixture)
        if result[d] < 0:
            result[d] = 0.0
    return result


@kernel
def weighted_moments(values: Array, weights: Array) -> tuple[Array, Array]:
    """Return each row's mean and variance, leaving out undefined values."""
    rows, size = values.shape
    mean, variance = np.empty(rows), np.empty(rows)
    for row in range(rows):
        total = first = second = 0.0
        for n in range(size):
            defined = abs(values[row, n]) < 1e100
            total += weights[n] if defined else 0.0
            first += weights[n] * values[row, n] if defined else 0.0
        centre = first / total
        for n in range(size):
            offset = values[row, n] - centre
            second += weights[n] * offset * offset if abs(values[row, n]) < 1e100 else 0.0
        mean[row], variance[row] = centre, second / total
    return mean, variance


def weighted_mean(values: Array, weights: Array) -> Array:
    """Return the mean of each row, leaving out undefined values."""
    mean = np.einsum("ij,j->i", values, weights)
    return mean if math.isfinite(mean.sum()) else weighted_moments(values, weights)[0]
