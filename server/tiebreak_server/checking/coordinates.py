"""Place settings in a unit cube, where a misfit is taken to be smooth, and pool near ones."""

import numpy as np

from tiebreak_server.modeling.arrays import Array, kernel
from tiebreak_server.modeling.space import DesignSpace
from tiebreak_server.modeling.variables import DesignVariable

# Two labels are as far apart as the ends of a range. Beyond this many, some share a place.
_MOST_LABELS = 24
# So many points stand for a whole run.
_MOST_POINTS = 24


def of_points(space: DesignSpace, settings: Array) -> Array:
    """Place rows of `space.settings`, scaled so that the region's diagonal has length 1."""
    columns, start = [], 0
    for variable in space.variables:
        width = variable.count if variable.kind == "pieces" else 1
        own, start = settings[:, start : start + width], start + width
        if variable.levels is None or len(variable.levels) > 1:
            columns.append(_of_variable(variable, own) / np.sqrt(width))
    return np.hstack(columns) / np.sqrt(len(columns)) if columns else np.zeros((len(settings), 1))


def _of_variable(variable: DesignVariable, values: Array) -> Array:
    low, high, levels = variable.low, variable.high, variable.levels
    if levels is not None and variable.labels:
        return of_labels(values[:, 0], np.sort(levels))
    if variable.log:
        unit = np.log(np.fmax(values, 0) / low) / np.log(high / low)
    else:
        unit = (values - low) / (high - low or 1.0)
    if levels is not None and len(levels) <= _MOST_LABELS:
        # A short list such as 1, 10, 100 has a scale of its own.
        ranks = np.interp(values, np.minimum(levels, 1e300), np.linspace(0, 1, len(levels)))
        unit = np.where((unit < 0) | (unit > 1), unit, ranks)
    # A steady state, and a dose of 0 on a log scale, lie a little beyond the ends.
    return np.where(np.isinf(unit), 0.5 + np.sign(unit) * 0.75, np.clip(unit, -1e3, 1e3))


def some_points(space: DesignSpace, designs: Array) -> Array:
    """Return a few evenly spread points of each design, (designs, few, settings)."""
    settings = space.point_rows(designs).reshape(len(designs), space.points, -1)
    return settings[:, np.linspace(0, space.points - 1, min(space.points, _MOST_POINTS), dtype=int)]


def of_labels(codes: Array, known: Array) -> Array:
    count = min(len(known), _MOST_LABELS)
    return np.eye(count)[known.searchsorted(codes) % count] / np.sqrt(2)


def of_ranks(values: Array) -> Array:
    """Return (rows, 1) from 0 to 1. Equal values share the middle of their ranks."""
    ordered = np.sort(values)
    ranks = ordered.searchsorted(values) + ordered.searchsorted(values, side="right")
    return ranks[:, None] / (2.0 * len(values))


def squared_distances(first: Array, second: Array) -> Array:
    squares = np.einsum("ij,ij->i", first, first)[:, None] + np.einsum("ij,ij->i", second, second)
    return squares - 2 * first @ second.T


def farthest_points(points: Array, most: int) -> tuple[Array, Array]:
    """Cluster by farthest-first traversal. Return the rows that are centres, and each row's."""
    centres, cell = np.zeros(most, dtype=np.intp), np.zeros(len(points), dtype=np.intp)
    return centres[: _traverse(points, centres, cell, np.full(len(points), np.inf))], cell


@kernel
def _traverse(points: Array, centres: Array, cell: Array, nearest: Array) -> int:
    (size, dimensions), most = points.shape, len(centres)
    for k in range(most):
        farthest, greatest = 0, 1e-8
        for n in range(size):
            square = 0.0
            for i in range(dimensions):
                square += (points[n, i] - points[centres[k], i]) ** 2
            if square < nearest[n]:
                nearest[n], cell[n] = square, k
            if nearest[n] > greatest:
                farthest, greatest = n, nearest[n]
        if farthest == 0 or k == most - 1:
            break
        centres[k + 1] = farthest
    return k + 1
