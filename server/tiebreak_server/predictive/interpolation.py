"""A long table's log likelihood at many particles, from its exact value at a few of them.

Thousands of rows leave a narrow posterior. Across it, the Taylor term of order k shrinks as
rows^(1 - k / 2), so a polynomial of low degree is usually exact to far less than the sampling
error. That is checked each time, and where it does not hold every particle is evaluated.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from tiebreak_server.modeling.arrays import Array

# The greatest error, in nats, at any particle that is checked: a quarter of the evidence's own.
_TOLERANCE = 0.002
_DEGREES = (4, 3)
# Particles that are fitted, for each term; and others, that only check the fit.
_NODES_PER_TERM, _CHECKS = 3, 32
# It is not worth trying if those are more than this share of all.
_MOST_EXACT = 0.3
# The core reaches this many sds beyond a typical particle. The rest, such as the prior's share of
# the draws, are always evaluated.
_REACH = 2.5
# The surface must fall away in every direction, by this curvature in the particles' own sds. A
# plateau would pass every check, and might still hide a narrow peak between the nodes.
_LEAST_CURVATURE = 0.2


def interpolated(points: Array, exact: Callable[[Array], Array]) -> Array:
    """Return `exact(indices)` for all of `points`, (parameters, particles), or as good as that."""
    d, size = points.shape
    counts = {k: _NODES_PER_TERM * math.comb(d + k, k) + _CHECKS for k in _DEGREES}
    degree = next((k for k in _DEGREES if counts[k] <= _MOST_EXACT * size), None)
    found, waiting = np.empty(size), np.ones(size, dtype=bool)
    if degree and (core := _core(points)) and len(core[0]) > 2 * counts[degree]:
        rows, white = core
        nodes, fitted = _nodes(len(rows), counts[degree])
        found[rows[nodes]], waiting[rows[nodes]] = exact(rows[nodes]), False
        surface = _polynomial(white, degree, nodes, fitted, found[rows[nodes]])
        if surface is not None:
            found[rows] = np.where(waiting[rows], surface, found[rows])
            waiting[rows] = np.isnan(found[rows])
    (rest,) = np.nonzero(waiting)
    found[rest] = exact(rest)
    return found


def _core(points: Array) -> tuple[Array, Array] | None:
    """Return the particles of the dense part, from the outside in, and their whitened places."""
    d, some = len(points), points[:, :256]
    middle = np.median(some, axis=1, keepdims=True)
    offsets = (points - middle) / np.median(abs(some - middle), axis=1, keepdims=True)
    squares = np.einsum("ij,ij->j", offsets, offsets)
    if not np.isfinite(squares.sum()):
        return None
    inside = squares <= np.sort(squares)[len(squares) * 7 // 10]
    for _ in range(3):
        centre = offsets @ inside / (count := np.count_nonzero(inside))
        offsets -= centre[:, None]
        variances, axes = np.linalg.eigh((offsets * inside) @ offsets.T / count)
        if not variances[0] > 1e-12 * variances[-1]:
            return None
        offsets = (axes / np.sqrt(variances)).T @ offsets
        squares = np.einsum("ij,ij->j", offsets, offsets)
        inside = squares < (math.sqrt(d) + _REACH) ** 2
    rows = np.argsort(-squares)[len(squares) - np.count_nonzero(inside) :]
    return rows, offsets[:, rows]


def _nodes(size: int, count: int) -> tuple[Array, Array]:
    """Return ranks that crowd towards the outside, and which of them are fitted."""
    ranks = np.arange(count) + (np.linspace(0, 1, count) ** 3 * (size - count)).astype(np.intp)
    fitted = np.ones(count, dtype=bool)
    fitted[np.linspace(count // 4, count - 2, _CHECKS).astype(np.intp)] = False
    return ranks, fitted


def _polynomial(
    white: Array, degree: int, nodes: Array, fitted: Array, values: Array
) -> Array | None:
    """Return the least-squares polynomial at each point, with NaN where that would extrapolate;
    None if it misses a node or has no peak."""
    if not np.isfinite(values).all():
        return None
    d, top = len(white), values.max()
    terms = {(): np.ones(white.shape[1])}
    for order in range(1, degree + 1):
        for powers in itertools.combinations_with_replacement(range(d), order):
            terms[powers] = terms[powers[:-1]] * white[powers[-1]]  # type: ignore[index]
    basis = np.array(list(terms.values())).T
    left, singular, right = np.linalg.svd(basis[nodes[fitted]], full_matrices=False)
    inverse = right.T / singular
    coefficients = inverse @ (left.T @ (values[fitted] - top))
    surface = basis @ coefficients + top
    if not abs(surface[nodes] - values).max() <= _TOLERANCE:
        return None
    hessian = np.zeros((d, d))
    hessian[np.triu_indices(d)] = coefficients[1 + d : 1 + d + math.comb(d + 1, 2)]
    if np.linalg.eigvalsh(hessian + hessian.T)[-1] > -_LEAST_CURVATURE:
        return None
    leverage = ((basis @ inverse) ** 2).sum(axis=1)
    return np.where(leverage <= 1, surface, np.nan)
