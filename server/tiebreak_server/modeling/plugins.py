"""An operator's own functions and distributions, checked as they are called."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from scipy import special

from tiebreak.errors import PluginError
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.distribution import (
    Continuous,
    Discrete,
    Distribution,
    Support,
    moments_by_quadrature,
    scalar,
)
from tiebreak_server.modeling.domains import REAL

# A plugin's result for this many elements is compared with its result for them alone.
_RECHECKED = 16
# The same call must repeat to rounding error. Among other elements, an element may move by as
# much as a loose solver's tolerance.
_ROUNDING, _SOLVER_TOLERANCE = 1e-9, 0.02


class Plugin:
    """A user's function. It gets its own 1-D arrays of one length, and returns another."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        self._calls = self._largest_checked = 0

    def __call__(self, *arguments: Array) -> Array:
        columns = np.broadcast_arrays(*arguments)
        flat = [column.ravel() for column in columns]
        result = self._call(flat)
        # Calls 1, 2, 4, 8 and so on are checked, and any that is far larger than those were. That
        # costs next to nothing in the long run.
        self._calls += 1
        due = self._calls.bit_count() == 1
        if result.size > (0 if due else 8 * self._largest_checked):
            self._largest_checked = max(self._largest_checked, result.size)
            self._check_repeats(flat, result)
        return result.reshape(columns[0].shape)

    def _call(self, columns: list[Array]) -> Array:
        try:
            result = np.array(self._function(*(c.copy() for c in columns)), dtype=float)
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {str(error)[:500]}"
            raise PluginError(f"The plugin function {self._name} raised {cause}") from error
        if result.shape != columns[0].shape:
            raise PluginError(
                f"The plugin function {self._name} was given arrays of shape {columns[0].shape} "
                f"and returned shape {result.shape}. It must return one number for each element."
            )
        return result

    def _check_repeats(self, columns: list[Array], result: Array) -> None:
        again = self._call(columns)
        differs = ~np.isclose(again, result, rtol=_ROUNDING, atol=1e-300, equal_nan=True)
        if not differs.any() and len(result) > 1:
            some = np.linspace(len(result) - 1, 0, min(_RECHECKED, len(result))).astype(int)
            columns, result = [column[some] for column in columns], result[some]
            again, sizes = self._call(columns), abs(np.nan_to_num(result, posinf=0, neginf=0))
            differs = abs(again - result) > _SOLVER_TOLERANCE * (sizes + sizes.mean()) + 1e-6
            differs &= differs.mean() > 0.25
        if differs.any():
            i = int(differs.argmax())
            raise PluginError(
                f"The plugin function {self._name} gave {result[i]:.10g} and then {again[i]:.10g} "
                f"for the same input ({', '.join(f'{column[i]:g}' for column in columns)}). Each "
                "result must depend on its own element of the arguments alone. Take out random "
                "draws and memory of earlier calls; noise belongs in the response's distribution."
            )


def is_distribution(plugin: object) -> bool:
    return hasattr(plugin, "logpdf") or hasattr(plugin, "logpmf")


class Supplied(Distribution, listed=False):
    """A distribution whose methods, named as SciPy names them, come from a plugin."""

    methods: ClassVar[Mapping[str, Plugin]]

    def _call(self, method: str, y: Array) -> Array:
        return self.methods[method](y, *self.arguments)[()]

    def support(self) -> Support:
        return 0.0 if self.discrete else -np.inf, np.inf

    def log_density(self, y: Array) -> Array:
        if self.discrete:
            return self._inside(y, self._log_mass(y), (y >= 0) & (y == np.floor(y)))
        return self._call("logpdf", y)

    def _log_mass(self, k: Array) -> Array:
        return self._call("logpmf", np.maximum(np.rint(k), 0))

    def cdf(self, y: Array) -> Array:
        if self.discrete:
            return self._call("cdf", np.floor(np.clip(y, 0, 1e15))) * (y >= 0)
        return self._call("cdf", y)

    def sf(self, y: Array) -> Array:
        if "sf" not in self.methods or np.any(self.discrete and y < 0):
            return 1 - self.cdf(y)
        return self._call("sf", np.floor(y) if self.discrete else y)

    def mean_sd(self) -> tuple[Array, Array]:
        return moments_by_quadrature(self, self.axis)

    def _start(self) -> tuple[Array, Array]:
        return scalar(0), scalar(1)

    def from_normal(self, z: Array) -> Array:
        if "ppf" not in self.methods:
            return super().from_normal(z)
        return self._call("ppf", np.clip(special.ndtr(z), 1e-300, 1 - 1e-16))


def supplied(name: str, plugin: object, count: int) -> type[Distribution]:
    """Return the family of a plugin that a formula calls with `count` arguments."""
    counts = hasattr(plugin, "logpmf")
    if not hasattr(plugin, "cdf"):
        raise PluginError(
            f"The plugin distribution {name} needs cdf(y, ...) as well as its log density: "
            "detection limits, checks of surprise and the choice of design use it."
        )
    offered = ("logpmf" if counts else "logpdf", "cdf", "sf", "ppf")
    methods = {m: Plugin(f"{name}.{m}", getattr(plugin, m)) for m in offered if hasattr(plugin, m)}
    domains = {f"argument {i + 1}": REAL for i in range(count)}
    members = {"name": name, "methods": methods, "domains": domains}
    return type(name, (Supplied, Discrete if counts else Continuous), members, listed=False)
