"""Split weighted particles into groups that a normal distribution fits well.

Every leaf may split at every level, whatever its weight, so a faint mode gets leaves of its own.
"""

import math

import numpy as np

from tiebreak_server.modeling.arrays import Array, helper, kernel
from tiebreak_server.modeling.compiling import larger, smaller

# A split must gain this many nats a particle, net of its own cost. Halving a normal gains -0.19.
_LEAST_GAIN = -0.17


def grow(scores: Array, weights: Array, depth: int, fewest: float) -> tuple[Array, int]:
    """Return each particle's leaf, and how many leaves there are. None has under `fewest`."""
    d, size = scores.shape
    leaf, count, open_leaves = np.zeros(size, dtype=np.intp), 1, {0: np.arange(size)}
    if not depth:
        return leaf, 1
    table, side, work = np.vstack([scores, weights]), np.empty(size), np.empty((d + 1, d))
    for _ in range(depth):
        for k, members in sorted(open_leaves.items()):
            rows = table.take(members, axis=1)
            axis, cut = _best_cut(rows, side, work, float(fewest))
            if axis < 0:
                del open_leaves[k]
                continue
            upper = rows[axis] > cut
            open_leaves[k], open_leaves[count] = members[~upper], members[upper]
            leaf[open_leaves[count]] = count
            count += 1
    return leaf, count


@kernel
def _best_cut(rows: Array, side: Array, work: Array, fewest: float) -> tuple[int, float]:
    """Centre `rows`, and return the axis and place of the best cut; axis -1 if none is worth it.

    The last row holds the weights.
    """
    d, members = len(rows) - 1, rows.shape[1]
    for n in range(members):
        side[n] = rows[d, n]
    mass, _, whole = _spread(rows, side, work)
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
        cut, gain = smaller(larger(third / (2 * second), -reach), reach), whole
        for upper in range(2):
            for n in range(members):
                side[n] = rows[d, n] if (rows[axis, n] > cut) == upper else 0.0
            part, ess, spread = _spread(rows, side, work)
            gain -= part / mass * (spread - math.log(part / mass)) if ess >= fewest else np.inf
        if gain > best_gain:
            best_axis, best_cut, best_gain = axis, cut, gain
    return best_axis, best_cut


@helper
def _spread(rows: Array, weights: Array, work: Array) -> tuple[float, float, float]:
    """Return the mass, effective size and log sqrt det covariance. The mean goes to work[-1]."""
    d, members = len(rows) - 1, rows.shape[1]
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
            work[i, j] = rest / work[j, j] if j < i else math.sqrt(larger(rest, 1e-34))
        spread += math.log(work[i, i])
    return mass, mass * mass / squares, spread
