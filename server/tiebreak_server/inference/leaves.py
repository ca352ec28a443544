"""Weighted moments of particles that have been sorted into the leaves of a tree."""

import numpy as np

from tiebreak_server.modeling.arrays import Array, kernel


def leaf_moments(scores: Array, weights: Array, leaf: Array, count: int) -> tuple[Array, ...]:
    """Return each leaf's mass, effective size, mean and covariance."""
    d, size = scores.shape
    found = np.empty(count), np.empty(count), np.empty((count, d)), np.empty((count, d, d))
    _sum_up(scores, weights, leaf, np.zeros(count + 2, np.intp), np.empty((d + 1, size)), *found)
    return found


@kernel
def _sum_up(
    scores: Array,
    weights: Array,
    leaf: Array,
    starts: Array,
    rows: Array,
    mass: Array,
    ess: Array,
    mean: Array,
    covariance: Array,
) -> None:
    (d, size), count = scores.shape, len(mass)
    # Sorting by leaf lets every sum run over adjacent numbers, which vectorises.
    for n in range(size):
        starts[leaf[n] + 2] += 1
    for k in range(count):
        starts[k + 2] += starts[k + 1]
    for n in range(size):
        place = starts[leaf[n] + 1]
        starts[leaf[n] + 1] += 1
        rows[d, place] = weights[n]
        for i in range(d):
            rows[i, place] = scores[i, n]
    for k in range(count):
        # Unsigned indices spare Numba its check for negative ones.
        members = range(np.uint64(starts[k]), np.uint64(starts[k + 1]))
        total = squares = 1e-300
        for n in members:
            total += rows[d, n]
            squares += rows[d, n] * rows[d, n]
        mass[k], ess[k] = total, total * total / squares
        for i in range(d):
            first = 0.0
            for n in members:
                first += rows[d, n] * rows[i, n]
            centre = first / total
            for n in members:
                rows[i, n] -= centre
            mean[k, i] = centre
            for j in range(i + 1):
                second = 0.0
                for n in members:
                    second += rows[d, n] * rows[i, n] * rows[j, n]
                covariance[k, i, j] = covariance[k, j, i] = second / total
            # Keeps a factorisation sound where the particles lie on a line or a point.
            covariance[k, i, i] = covariance[k, i, i] * (1 + 1e-12) + 1e-34
