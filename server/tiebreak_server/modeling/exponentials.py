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
)

# Reordering the sums would undo the reduction of the argument.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_rewrites": True, "fastmath": {"contract"}}
_kernel: Any = cached_njit(nogil=True, **_OPTIONS)
_inlined: Any = inner_njit(inline="always", **_OPTIONS)
# log(2) in two parts. The first has so few bits that its whole multiples are exact.
_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_LOG2_E, _UNDERFLOW, _OVERFLOW = 1 / math.log(2), -707.0, 710.0
_EXP_SERIES = tuple((1 / math.factorial(n), 1 / math.factorial(n + 1)) for n in range(12, 0, -2))
_ATANH_SERIES = tuple(2 / n for n in range(21, 1, -2))
# Adding this rounds k, and leaves the exponent of 2^(k - 1) in the lowest bits.
_ROUNDER = 1.5 * 2**52 + 1022
_ROOT_HALF_BITS, _TWO_52_BITS = np.array([0.5**0.5, 2.0**52]).view(np.int64).tolist()
_NUMPYS_LOOP = opt_func_info("^exp$", "float64").get("exp", {}).get("dd", {}).get("current", "")
# Up to this many elements, NumPy's loop is the quicker.
_FEW = math.inf if _NUMPYS_LOOP.startswith(("X86_V4", "AVX512")) else 512


@_inlined
def exponential(x: float) -> float:
    """Return 2^k exp(rest), or 0 in place of a number that is nearly denormal."""
    rounded = x * _LOG2_E + _ROUNDER
    k = rounded - _ROUNDER
    rest, even, odd = (x - k * _LOG_2_HIGH) - k * _LOG_2_LOW, 0.0, 0.0
    # Two short chains of products take less time than a long one.
    for first, second in _EXP_SERIES:
        even, odd = even * (rest * rest) + first, odd * (rest * rest) + second
    twice = 2 + 2 * (rest + rest * rest * (even + rest * odd))
    found = twice * as_float(as_bits(rounded) << 52)
    return 0.0 if x < _UNDERFLOW else np.inf if x > _OVERFLOW else found


@_inlined
def logarithm(x: float) -> float:
    """Write x as 2^k (1 + f), with f near 0. Then log(1 + f) = 2 atanh(f / (2 + f))."""
    tiny = x < 1e-300
    bits = as_bits(x * 2.0**64 if tiny else x) - _ROOT_HALF_BITS + (1023 << 52)
    k = as_float((bits >> 52 & 2047) | _TWO_52_BITS) - (2.0**52 + (1087.0 if tiny else 1023.0))
    f = as_float((bits & (1 << 52) - 1) + _ROOT_HALF_BITS) - 1
    s, series = f / (2 + f), 0.0
    for coefficient in _ATANH_SERIES:
        series = (series + coefficient) * (s * s)
    found = k * _LOG_2_HIGH + (f - (s * (f - series) - k * _LOG_2_LOW))
    found = found if x < np.inf else x
    return found if x > 0 else -np.inf if x == 0 else np.nan


@_kernel
def _exponentials(x: Array, top: float, least: float, out: Array) -> None:
    for i in range(len(x)):
        out[i] = exponential(larger(x[i] - top, least))


@_kernel
def _logarithms(x: Array, out: Array) -> None:
    for i in range(len(x)):
        out[i] = logarithm(x[i])


def _is_table(x: Any) -> bool:
    return type(x) is np.ndarray and x.size > _FEW and x.dtype == float


def exp(x: Array) -> Array:
    return exp_below(x, 0.0, -np.inf) if _is_table(x) else np.exp(x)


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
