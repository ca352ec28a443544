"""The operators and functions that a formula may call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from tiebreak_server.modeling.arrays import Array

# A user's vectorised Python functions and distributions, by the names that formulas call them.
Plugins = Mapping[str, Any]

CONSTANTS = {"pi": np.pi, "inf": np.inf}


@dataclass(frozen=True)
class Function:
    apply: Callable[..., Array]
    fewest: int = 1
    most: float = 1


def _test(ufunc: np.ufunc) -> Callable[..., Array]:
    # Truth values are 0.0 and 1.0, so that they can be added and negated like any number.
    return lambda *arguments: ufunc(*arguments).astype(float)


def _fold(pair: Callable[..., Array]) -> Function:
    return Function(lambda *arguments: reduce(pair, arguments), 2, np.inf)


_UNARY = {
    "negative": np.negative, "not": _test(np.logical_not), "square": np.square,
    "exp": np.exp, "expm1": np.expm1, "log": np.log, "ln": np.log, "log1p": np.log1p,
    "log2": np.log2, "log10": np.log10, "sqrt": np.sqrt, "cbrt": np.cbrt,
    "abs": np.abs, "sign": np.sign, "floor": np.floor, "ceil": np.ceil, "round": np.rint,
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "sinc": np.sinc,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "expit": special.expit, "logit": special.logit, "exprel": special.exprel,
    "softplus": lambda x: np.logaddexp(0.0, x),
    "normal_cdf": special.ndtr, "normal_quantile": special.ndtri,
    "erf": special.erf, "erfc": special.erfc, "log_gamma": special.gammaln,
    "bessel_j0": special.j0, "bessel_j1": special.j1, "wright_omega": special.wrightomega,
    "lambert_w": lambda x: np.where(x >= -1 / np.e, special.lambertw(x).real, np.nan),
}  # fmt: skip
_BINARY = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "%": np.mod,
    "^": np.power, "pow": np.power, "atan2": np.arctan2, "hypot": np.hypot,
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
