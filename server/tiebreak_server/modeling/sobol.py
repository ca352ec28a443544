"""Scrambled Sobol points. Every leading power of two of them is itself evenly spread."""

from functools import lru_cache

import numpy as np
from scipy import special

from tiebreak_server.modeling.arrays import Array

_BITS = 30


def power_of_two(count: int) -> int:
    """Return the least power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


@lru_cache(maxsize=48)
def _net(dimensions: int, size: int) -> Array:
    # Imported here because it is slow to load, and a server should be listening by then.
    from scipy.stats import qmc

    # The scramble is fixed; a random digital shift then makes each use independent and unbiased.
    points = qmc.Sobol(dimensions, bits=_BITS, rng=dimensions).random(power_of_two(size))[:size]
    return np.ascontiguousarray((points.T * 2**_BITS).astype(np.int32))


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
