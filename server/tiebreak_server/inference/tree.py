"""Split weighted particles into groups that a normal distribution fits well.

Every leaf may split at every level, whatever its weight, so a faint mode gets leaves of its own.
"""

import math

import numpy as np

from tiebreak_server.modeling.arrays import Array, helper, kernel

# A split must gain this many nats a particle, net of its own cost. Halving a normal gains -0.19.
_LEAST_GAIN = -0.17


def grow(scores: Array, weights: Array, depth: int, fewest: float) -> tuple[Array, int]:
    """Return each particle's leaf, and how many leaves there are. None has under `fewest`."""
    leaf = np.zeros(len(weights), dtype=np.intp)
    if not depth:
        return leaf, 1
    # Each leaf owns a stretch of `order`. Its members are copied to `rows`, so that sums vectorise.
    d, size = scores.shape
    order, bounds = np.arange(size), np.zeros((2**depth, 3), dtype=np.intp)
    scratch = np.empty((d + 1, size)), np.empty(size), np.empty((d + 1, d))
    return leaf, _grow(scores, weights, leaf, order, bounds, scratch, depth, float(fewest))


@kernel
def _grow(
    scores: Array,
    weights: Array,
    leaf: Array,
    order: Array,
    bounds: Array,
    scratch: tuple[Array, Array, Array],
    depth: int,
    fewest: float,
) -> int:
    """A row of `bounds` holds a leaf's start and end in `order`, and 1 if it cannot be cut."""
    (d, size), (rows, side, work) = scores.shape, scratch
    bounds[0, 1], count = size, 1
    for _ in range(depth):
        for k in range(count):
            start, members = bounds[k, 0], bounds[k, 1] - bounds[k, 0]
            if bounds[k, 2]:
                continue
            for n in range(members):
                rows[d, n] = weights[order[start + n]]
                for i in range(d):
                    rows[i, n] = scores[i, order[start + n]]
            axis, cut = _best_cut(rows, members, side, work, fewest)
            if axis < 0:
                bounds[k, 2] = 1
                continue
            lower = start
            for n in range(members):
                here = order[start + n]
                order[start + n], order[lower] = order[lower], here
                lower += rows[axis, n] <= cut
            for n in range(lower, start + members):
                leaf[order[n]] = count
            bounds[count, 0], bounds[count, 1], bounds[k, 1] = lower, start + members, lower
            count += 1
    return count


@helper
def _best_cut(
    rows: Array, members: int, side: Array, work: Array, fewest: float
) -> tuple[int, float]:
    """Centre `rows`, and return the axis and place of the best cut; axis -1 if none is worth it."""
    d = len(rows) - 1
    for n in range(members):
        side[n] = rows[d, n]
    mass, _, whole = _spread(rows, members, side, work)
    for i in range(d):
        centre = work[d, i]
        for n in range(members):
            rows[i, n] -= centre
    best_axis, best_cut, best_gain = -1, 0.0, _LEAST_GAIN
    for axis in range(d):
        second = third = 1e-300
        for n in range(members):
            square = rows[d, n] * rows[axis, n] * rows[axis, n]
            second += square
            third += square * rows[axis, n]
        # Between two modes, however unequal, the midpoint lies skewness / 2 sds from the mean.
        reach = 3 * math.sqrt(second / mass)
        cut, gain = min(max(third / (2 * second), -reach), reach), whole
        for upper in range(2):
            for n in range(members):
                side[n] = rows[d, n] if (rows[axis, n] > cut) == upper else 0.0
            part, ess, spread = _spread(rows, members, side, work)
            gain -= part / mass * (spread - math.log(part / mass)) if ess >= fewest else np.inf
        if gain > best_gain:
            best_axis, best_cut, best_gain = axis, cut, gain
    return best_axis, best_cut


@helper
def _spread(rows: Array, members: int, weights: Array, work: Array) -> tuple[float, float, float]:
    """Return the mass, effective size and log sqrt det covariance. The mean goes to work[-1]."""
    d = len(rows) - 1
    mass = squares = 1e-300
    for n in range(members):
        mass += weights[n]
        squares += weights[n] * weights[n]
    spread = 0.0
    for i in range(d):
        total = 0.0
        for n in range(members):
            total += weights[n] * rows[i, n]
        work[d, i] = total / mass
        for j in range(i + 1):
            first, second, total = work[d, i], work[d, j], 0.0
            for n in range(members):
                total += weights[n] * (rows[i, n] - first) * (rows[j, n] - second)
            # Cholesky's recurrence, a row at a time.
            rest = total / mass
            for k in range(j):
                rest -= work[i, k] * work[j, k]
            work[i, j] = rest / work[j, j] if j < i else math.sqrt(max(rest, 1e-34))
        spread += math.log(work[i, i])
    return mass, mass * mass / squares, spread
