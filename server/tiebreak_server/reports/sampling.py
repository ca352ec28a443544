"""Where to evaluate a curve, so that the line drawn through those points is the curve.

An even grid draws a fast wave as a slow one. This is adaptive subdivision: every interval is probed
once, off its centre, and is then divided for as long as the curvature at its ends says that the
chord across it would visibly miss the curve.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tiebreak_server.modeling.arrays import Array, quiet
from tiebreak_server.modeling.variables import DesignVariable, Value

# Probes sit between these shares of an interval. They follow the golden ratio, which has no period,
# so no wave can hide from them all.
_PROBE_FROM, _PROBE_TO, _GOLDEN = 0.3, 0.7, (5**0.5 - 1) / 2
# A chord may miss by this share of the figure's height, which is about 5 pixels.
_TOLERANCE = 0.02
# Nothing narrower than this share of the axis is divided: it is a jump, to the eye.
_FINEST = 1 / 2000
# When the points run out, a curve is still fair if its chords miss by less than this share.
_FAIR = 0.15


class Sampled(NamedTuple):
    x: list[Value]
    # (figures, curves, layers, points)
    y: Array
    # False if the curves change too fast for the points allowed, which must then not be joined.
    resolved: bool


@quiet
def sample(
    evaluate: Callable[[Sequence[Value]], Array],
    variable: DesignVariable,
    start: Sequence[Value],
    most: int,
    on_levels: bool = False,
) -> Sampled:
    """Refine the sorted points `start` to at most about `most`.

    `evaluate` maps points to (figures, curves, layers, points). The curves of one figure share an
    axis. The first layer is the line to follow; any others, such as the edges of a band, only add
    to the figure's height. `on_levels` keeps to the variable's own levels.
    """
    x = np.asarray(start, dtype=float)
    y, misses = evaluate(start), np.full(len(x) - 1, np.inf)
    logarithmic = variable.log and x[0] > 0
    while True:
        u = np.log(x) if logarithmic else x
        shares = _PROBE_FROM + (_PROBE_TO - _PROBE_FROM) * (np.arange(1, len(x)) * _GOLDEN % 1)
        probes = u[:-1] + shares * np.diff(u)
        probes = _allowed(variable, np.exp(probes) if logarithmic else probes, on_levels)
        divisible = (x[:-1] < probes) & (probes < x[1:]) & (np.diff(u) > _FINEST * (u[-1] - u[0]))
        if len(x) > len(start):
            misses = _misses(u, y)
        doubtful = np.flatnonzero(divisible & (misses > _TOLERANCE))
        if not len(doubtful) or len(x) >= most:
            return Sampled(_decoded(variable, x), y, bool((misses[doubtful] < _FAIR).all()))
        # Half of the points are kept back for what this round's probes reveal.
        room = (most - len(x) + 1) // 2 if len(x) > len(start) else most - len(x)
        i = np.sort(doubtful[np.argsort(-misses[doubtful], kind="stable")[:room]])
        found = evaluate(_decoded(variable, probes[i]))
        x, y = np.insert(x, i + 1, probes[i]), np.insert(y, i + 1, found, axis=-1)


def _decoded(variable: DesignVariable, values: Array) -> list[Value]:
    return [variable.decode(value) for value in values.tolist()]


def _allowed(variable: DesignVariable, values: Array, on_levels: bool) -> Array:
    if on_levels and (levels := variable.levels) is not None:
        return levels[np.searchsorted((levels[:-1] + levels[1:]) / 2, values)]
    # A model may be undefined between whole numbers, as for a count of trials.
    return np.rint(values) if variable.whole else values


def _misses(u: Array, y: Array) -> Array:
    """Return how far each chord may be from the curve, as a share of its figure's height.

    A chord of width h misses by up to |f''| h^2 / 8, and `bend` estimates |f''| / 2.
    """
    y, width = np.where(np.isfinite(y), y, np.nan), np.diff(u)
    height = np.fmax.reduce(y, axis=(1, 2, 3)) - np.fmin.reduce(y, axis=(1, 2, 3))
    bend = np.abs(np.diff(np.diff(y[:, :, 0]) / width)) / (width[:-1] + width[1:])
    bend = bend / height[:, None, None]
    bend = np.pad(np.where(np.isfinite(bend), bend, 0.0).max(axis=(0, 1)), 1)
    return np.maximum(bend[:-1], bend[1:]) * width**2 / 4
