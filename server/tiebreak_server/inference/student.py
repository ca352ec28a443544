"""Densities of multivariate Student t components.

With a whole exponent they need no exp or log, so the loops vectorise. With a large one, the
component is as good as normal.
"""

import numpy as np

from tiebreak_server.modeling.arrays import Array, kernel
from tiebreak_server.modeling.compiling import smaller

# Points are taken in chunks that fit the CPU's first cache.
_CHUNK = 256
_BITS = 10
NEARLY_NORMAL = 2 ** (_BITS - 1)


def add_densities(
    points: Array, heights: Array, means: Array, factors: Array, power: int, out: Array
) -> None:
    """Add height * (1 + |factor^-1 (point - mean)|^2 / df)^-power, where df = 2 power - d.

    points: (mixtures, d, size). heights, means, factors: (mixtures, components, ...).
    out: (mixtures, components, size), or (mixtures, 1, size) for the sum over the components.
    """
    scratch = np.empty((points.shape[1], _CHUNK)), np.empty(_CHUNK), np.empty(_CHUNK)
    _add(points, heights, means, factors, power, out, *scratch)


@kernel
def _add(
    points: Array,
    heights: Array,
    means: Array,
    factors: Array,
    power: int,
    out: Array,
    white: Array,
    base: Array,
    term: Array,
) -> None:
    mixtures, d, size = points.shape
    df = 2.0 * power - d
    for m in range(mixtures):
        for start in range(0, size, _CHUNK):
            # Unsigned indices spare Numba its check for negative ones.
            first, width = np.uint64(start), np.uint64(smaller(_CHUNK, size - start))
            for k in range(heights.shape[1]):
                for n in range(width):
                    base[n] = df
                for i in range(d):
                    mean, scale = means[m, k, i], 1 / factors[m, k, i, i]
                    for n in range(width):
                        term[n] = points[m, i, first + n] - mean
                    for j in range(i):
                        factor = factors[m, k, i, j]
                        for n in range(width):
                            term[n] -= factor * white[j, n]
                    for n in range(width):
                        white[i, n] = term[n] * scale
                        base[n] += white[i, n] * white[i, n]
                height, row = heights[m, k], out[m, smaller(k, out.shape[1] - 1)]
                for n in range(width):
                    square, result = df / base[n], height
                    for bit in range(_BITS):
                        result *= square if power >> bit & 1 else 1.0
                        square *= square
                    row[first + n] += result
