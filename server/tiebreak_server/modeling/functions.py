"""The operators and functions that a formula may call."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from tiebreak_server.modeling import sines
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.exponentials import exp, log

# A user's vectorised Python functions and distributions, by the names that formulas call them.
Plugins = Mapping[str, Any]

CONSTANTS = {"pi": np.pi, "inf": np.inf}
# Up to this many elements, one call is quicker than several, however slow its loop.
_FEW = 512


@immutable()
class Function:
    apply: Callable[..., Array]
    fewest: int = 1
    most: float = 1


def _test(ufunc: np.ufunc) -> Callable[..., Array]:
    # Truth values are 0.0 and 1.0, so that they can be added and negated like any number.
    return lambda *arguments: ufunc(*arguments).astype(float)


def _fold(pair: Callable[..., Array]) -> Function:
    return Function(lambda *arguments: reduce(pair, arguments), 2, np.inf)


def _expit(x: Array) -> Array:
    """SciPy's own loop has no SIMD, and takes three times as long on a table."""
    return 1 / (1 + exp(-x)) if np.size(x) > _FEW else special.expit(x)


def _exprel(x: Array) -> Array:
    if np.size(x) > _FEW and np.isfinite((ratio := np.expm1(x) / x).sum()):
        return ratio
    return special.exprel(x)


def _hypot(a: Array, b: Array) -> Array:
    squares = a * a + b * b
    safe = np.size(squares) > _FEW and 1e-290 < squares.min() <= squares.max() < np.inf
    return np.sqrt(squares) if safe else np.hypot(a, b)


def _power(base: Array, exponent: Array) -> Array:
    """NumPy multiplies out only squares, and uses no SIMD where the base is a scalar."""
    # Logarithms are quicker on a table, but powers such as 2^3 and 4^0.5 must come out exact.
    if np.broadcast(base, exponent).size > _FEW and (np.rint(4 * exponent) != 4 * exponent).all():
        return exp(exponent * log(base))
    if np.ndim(exponent):
        return np.power(base if np.ndim(base) else np.full(exponent.shape, base), exponent)
    if exponent in (3, 4):
        return (square := base * base) * (base if exponent == 3 else square)
    if exponent in (-0.5, -2, -3, -4):
        return 1 / _power(base, -exponent)
    return np.power(base, exponent)


_UNARY = {
    "negative": np.negative, "not": _test(np.logical_not), "square": np.square,
    "exp": exp, "expm1": np.expm1, "log": log, "ln": log, "log1p": np.log1p,
    "log2": np.log2, "log10": np.log10, "sqrt": np.sqrt, "cbrt": np.cbrt,
    "abs": np.abs, "sign": np.sign, "floor": np.floor, "ceil": np.ceil, "round": np.rint,
    "sin": sines.sin, "cos": sines.cos, "tan": np.tan, "sinc": np.sinc,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "expit": _expit, "logit": special.logit, "exprel": _exprel,
    "softplus": lambda x: np.maximum(x, 0.0) + np.log1p(exp(-abs(x))),
    "normal_cdf": special.ndtr, "normal_quantile": special.ndtri,
    "erf": special.erf, "erfc": special.erfc, "log_gamma": special.gammaln,
    "bessel_j0": special.j0, "bessel_j1": special.j1, "wright_omega": special.wrightomega,
    "lambert_w": lambda x: np.where(x >= -1 / np.e, special.lambertw(x).real, np.nan),
}  # fmt: skip
_BINARY = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "%": np.mod,
    "^": _power, "pow": _power, "atan2": np.arctan2, "hypot": _hypot,
    "<": _test(np.less), "<=": _test(np.less_equal), "==": _test(np.equal),
    ">": _test(np.greater), ">=": _test(np.greater_equal), "!=": _test(np.not_equal),
}  # fmt: skip

FUNCTIONS: dict[str, Function] = {
    **{name: Function(apply) for name, apply in _UNARY.items()},
    **{name: Function(apply, 2, 2) for name, apply in _BINARY.items()},  # type: ignore[arg-type]
    "and": _fold(_test(np.logical_and)),
    "or": _fold(_test(np.logical_or)),
    "min": _fold(np.minimum),
    "max": _fold(np.maximum),
    "where": Function(np.where, 3, 3),
    "clip": Function(np.clip, 3, 3),
}
