"""Weighted moments of particles that have been sorted into the leaves of a tree."""

import numpy as np

from tiebreak_server.modeling.arrays import Array, kernel


@kernel
def leaf_moments(scores: Array, weights: Array, leaf: Array, count: int) -> tuple[Array, ...]:
    """Return each leaf's mass, effective size, mean, covariance and third central moments."""
    d, size = scores.shape
    mass, squares = np.full(count, 1e-300), np.full(count, 1e-300)
    mean, third = np.zeros((count, d)), np.zeros((count, d))
    covariance, offset = np.zeros((count, d, d)), np.empty(d)
    for n in range(size):
        mass[leaf[n]] += weights[n]
        squares[leaf[n]] += weights[n] * weights[n]
        for i in range(d):
            mean[leaf[n], i] += weights[n] * scores[i, n]
    for k in range(count):
        squares[k] = mass[k] * mass[k] / squares[k]
        for i in range(d):
            mean[k, i] /= mass[k]
    for n in range(size):
        k = leaf[n]
        weight = weights[n] / mass[k]
        for i in range(d):
            offset[i] = scores[i, n] - mean[k, i]
            third[k, i] += weight * offset[i] * offset[i] * offset[i]
            for j in range(i + 1):
                covariance[k, i, j] += weight * offset[i] * offset[j]
    for k in range(count):
        for i in range(d):
            # Keeps the factorisation sound where the particles lie on a line or a point.
            covariance[k, i, i] = covariance[k, i, i] * (1 + 1e-12) + 1e-26
            for j in range(i):
                covariance[k, j, i] = covariance[k, i, j]
    return mass, squares, mean, covariance, third
