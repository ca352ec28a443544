"""Exponentials and logarithms that run in SIMD on any processor.

NumPy's do so only with AVX-512. Elsewhere they take two or three times as long as these, and up to
two fifths of a step's time.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.introspect import opt_func_info

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.compiling import (
    as_bits,
    as_float,
    cached_njit,
    inner_njit,
    larger,
    smaller,
)

# Reordering the sums would undo the reduction of the argument.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_rewrites": True, "fastmath": {"contract"}}
# log(2) in two parts. The first has so few bits that its whole multiples are exact.
_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_LOG2_E, _UNDERFLOW, _OVERFLOW = 1 / math.log(2), -746.0, 710.0
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(2, 14))
_ATANH_SERIES = tuple(2 / n for n in range(3, 27, 2))
# Adding this rounds a number, and leaves it in the lowest bits with the bias of an exponent.
_ROUNDER = 1.5 * 2**52 + 1023
_ROOT_HALF_BITS, _TWO_52_BITS = np.array([0.5**0.5, 2.0**52]).view(np.int64).tolist()
_NUMPYS_LOOP = opt_func_info("^exp$", "float64").get("exp", {}).get("dd", {}).get("current", "")
# Up to this many elements, NumPy's loop is the quicker.
_FEW = math.inf if _NUMPYS_LOOP.startswith(("X86_V4", "AVX512")) else 512


@inner_njit(**_OPTIONS, forceinline=True)
def _series(c: tuple[float, ...], x: float) -> float:
    """Sum twelve terms by Estrin's scheme, whose products need not wait for each other."""
    square = x * x
    low = c[0] + c[1] * x + (c[2] + c[3] * x) * square
    middle = c[4] + c[5] * x + (c[6] + c[7] * x) * square
    high = c[8] + c[9] * x + (c[10] + c[11] * x) * square
    return low + (middle + high * (square * square)) * (square * square)


@cached_njit(nogil=True, **_OPTIONS)
def _exponentials(values: Array, top: float, least: float, out: Array) -> None:
    """Write 2^k exp(rest). The power comes in two halves, so that neither overflows."""
    for i in range(len(values)):
        x = smaller(larger(values[i] - top, least), _OVERFLOW)
        k = np.rint(x * _LOG2_E)
        rest = (x - k * _LOG_2_HIGH) - k * _LOG_2_LOW
        near_one = 1 + (rest + rest * rest * _series(_EXP_SERIES, rest))
        half = k / 2 + _ROUNDER
        other = k - (half - _ROUNDER) + _ROUNDER
        out[i] = near_one * as_float(as_bits(half) << 52) * as_float(as_bits(other) << 52)


@cached_njit(nogil=True, **_OPTIONS)
def _logarithms(x: Array, out: Array) -> None:
    """Write x as 2^k (1 + f), with f near 0. Then log(1 + f) = 2 atanh(f / (2 + f))."""
    for i in range(len(x)):
        value = x[i]
        tiny = value < 1e-300
        bits = as_bits(value * 2.0**64 if tiny else value) - _ROOT_HALF_BITS + (1023 << 52)
        k = as_float((bits >> 52 & 2047) | _TWO_52_BITS) - (2.0**52 + (1087.0 if tiny else 1023.0))
        f = as_float((bits & (1 << 52) - 1) + _ROOT_HALF_BITS) - 1
        s = f / (2 + f)
        series = s * s * _series(_ATANH_SERIES, s * s)
        found = k * _LOG_2_HIGH + (f - (s * (f - series) - k * _LOG_2_LOW))
        found = found if value < np.inf else value
        out[i] = found if value > 0 else -np.inf if value == 0 else np.nan


def _is_table(x: Any) -> bool:
    return type(x) is np.ndarray and x.size > _FEW and x.dtype == float


def exp(x: Array) -> Array:
    return exp_below(x, 0.0, _UNDERFLOW) if _is_table(x) else np.exp(x)


def exp_below(x: Array, top: float, least: float) -> Array:
    """Return exp(max(x - top, least)). A floor keeps out denormal numbers, which slow every sum."""
    if not _is_table(x):
        return np.exp(np.maximum(x - top, least))
    out = np.empty(x.shape)
    _exponentials(x.ravel(), top, least, out.ravel())
    return out


def log(x: Array) -> Array:
    if not _is_table(x):
        return np.log(x)
    out = np.empty(x.shape)
    _logarithms(x.ravel(), out.ravel())
    return out
