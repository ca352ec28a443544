"""Move designs onto constraints that leave too thin a region to find by chance."""

from collections.abc import Callable

import numpy as np

from tiebreak_server.modeling.arrays import Array, quiet

# Linear constraints need a step, one for each bound that is met, and one to mend the differences'
# error. Curved ones need a few more.
_MOST_STEPS = 30
# The step of the forward differences, and the move at which a design has arrived, as shares of a
# variable's range.
_DIFFERENCE, _ARRIVED = 1e-7, 1e-15


@quiet
def project(
    excess: Callable[[Array], Array], designs: Array, movable: Array, low: Array, high: Array
) -> Array:
    """Return nearby designs with no `excess`, by Gauss-Newton steps of least norm.

    Only the `movable` columns change, within `low` and `high`. Some designs may not arrive.
    """
    designs, (columns,) = designs.copy(), np.nonzero(movable)
    low, high = low[columns], high[columns]
    (live,) = np.nonzero(excess(designs).any(axis=1) & movable.any())
    for _ in range(_MOST_STEPS):
        if not len(live):
            break
        values = designs[np.ix_(live, columns)]
        residual, slopes = _linearised(excess, designs[live], columns, high - low)
        step = _least_norm(slopes, residual)
        # A variable that is pushed against its bound stays there, and the others make up for it.
        blocked = ((values <= low) & (step < 0)) | ((values >= high) & (step > 0))
        step = _least_norm(slopes * ~blocked[:, None], residual) if blocked.any() else step
        moved = np.clip(values + step * (high - low), low, high)
        designs[np.ix_(live, columns)] = moved
        live = live[(abs(moved - values) > _ARRIVED * (high - low)).any(axis=1)]
    return designs


def _linearised(
    excess: Callable[[Array], Array], designs: Array, columns: Array, ranges: Array
) -> tuple[Array, Array]:
    """Return the excess, and its slopes per range, (designs, comparisons, columns)."""
    moves = np.eye(designs.shape[1])[columns] * (_DIFFERENCE * ranges)[:, None]
    probes = designs + np.vstack([0 * moves[:1], moves, -moves])[:, None]
    found = excess(probes.reshape(-1, designs.shape[1])).reshape(len(probes), len(designs), -1)
    up, down = np.split(found[1:] - found[0], 2)
    # An inequality's excess is flat on the side where it holds.
    slopes = np.where(abs(up) >= np.nan_to_num(abs(down)), up, -down) / _DIFFERENCE
    slopes = np.where(np.isfinite(slopes) & (found[0] != 0), slopes, 0.0)
    # An equality that holds must go on holding.
    slopes = np.where((found[0] == 0) & (up * down < 0), up / _DIFFERENCE, slopes)
    return np.where(np.isfinite(found[0]), found[0], 0.0), slopes.transpose(1, 2, 0)


def _least_norm(slopes: Array, residual: Array) -> Array:
    size = np.linalg.norm(slopes, axis=2) + 1e-300
    inverse = np.linalg.pinv(slopes / size[:, :, None], rcond=1e-6)
    return -(inverse @ np.where(size > 1e-200, residual / size, 0.0)[:, :, None])[:, :, 0]
