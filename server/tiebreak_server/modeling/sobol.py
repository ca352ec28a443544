"""Scrambled Sobol points. Every leading power of two of them is itself evenly spread."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy import special

from tiebreak_server.modeling.arrays import Array

_BITS = 30
# Importing scipy.stats would double the time of a command. So sobol.npy holds points 0, 1, 2, 4, 8
# and so on of SciPy's nets, a row for each axis of each net up to these sizes.
_TABULATED, _TABULATED_BITS = 16, 18


def power_of_two(count: int) -> int:
    """Return the least power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


@lru_cache(maxsize=48)
def _net(dimensions: int, size: int) -> Array:
    """The scramble is fixed. A random digital shift makes each use independent and unbiased."""
    if dimensions <= _TABULATED and size <= 2**_TABULATED_BITS:
        return _from_table(dimensions, size)
    from scipy.stats import qmc

    points = qmc.Sobol(dimensions, bits=_BITS, rng=dimensions).random(power_of_two(size))[:size]
    return np.ascontiguousarray((points.T * 2**_BITS).astype(np.int32))


def _from_table(dimensions: int, size: int) -> Array:
    """In Gray code order, each doubling of a net is a reflection of the points before it."""
    first = dimensions * (dimensions - 1) // 2
    table = np.load(Path(__file__).with_suffix(".npy"))[first : first + dimensions]
    points = table[:, :1]
    for k in range(1, power_of_two(size).bit_length()):
        points = np.hstack([points, points[:, ::-1] ^ points[:, -1:] ^ table[:, k : k + 1]])
    return np.ascontiguousarray(points[:, :size])


def uniform(dimensions: int, size: int, rng: np.random.Generator | None = None) -> Array:
    """Return points strictly inside the unit cube, (dimensions, size); fixed ones with no `rng`."""
    if not dimensions:
        return np.empty((0, size))
    net = _net(dimensions, size)
    if rng is not None:
        net = net ^ (rng.random((dimensions, 1)) * 2**_BITS).astype(np.int32)
    return (net + 0.5) * 2.0**-_BITS


def normal(dimensions: int, size: int, rng: np.random.Generator | None = None) -> Array:
    return special.ndtri(uniform(dimensions, size, rng))
