"""Sines and cosines that run in SIMD. NumPy's do not, and take ten times as long on a table."""

import math
from typing import Any

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.compiling import cached_njit, inner_njit

# Reordering the sums would undo the reduction of the angle.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
_SERIES = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(21, 0, -2))
# Pi in two parts. The first has so few bits that its whole multiples are exact, up to this angle.
_PI_HIGH, _PI_LOW, _LARGEST = 3.1415926218032837, 3.178650954705639e-08, 1e8
# Up to this many angles are not worth compiling a kernel for.
_FEW = 4096


@inner_njit(**_OPTIONS, forceinline=True)
def sine(x: float, shift: float) -> float:
    """Return sin(x + shift * pi), by Cody and Waite's reduction and a Taylor series."""
    turns = np.floor(x * (1 / math.pi) + (shift + 0.5))
    rest = (x - (turns - shift) * _PI_HIGH) - (turns - shift) * _PI_LOW
    series = 0.0
    for coefficient in _SERIES:
        series = series * (rest * rest) + coefficient
    return series * rest if np.floor(turns / 2) == turns / 2 else -series * rest


@cached_njit(nogil=True, **_OPTIONS)
def _sines(angles: Array, shift: float, out: Array) -> int:
    """Return how many angles are too large."""
    large = 0
    for i in range(len(angles)):
        value = sine(angles[i], shift)
        # Rounding must not take 1 - cos(x)^2 below 0, or keep cos(0) from 1.
        out[i] = math.copysign(1.0, value) if abs(value) > 1 - 5e-16 else value
        large += abs(angles[i]) > _LARGEST
    return large


def _shifted(x: Array, shift: float, exact: np.ufunc) -> Array:
    if np.size(x) <= _FEW:
        return exact(x)
    out = np.empty(x.shape)
    return exact(x) if _sines(np.ravel(x).astype(float, copy=False), shift, out.ravel()) else out


def sin(x: Array) -> Array:
    return _shifted(x, 0.0, np.sin)


def cos(x: Array) -> Array:
    return _shifted(x, 0.5, np.cos)
