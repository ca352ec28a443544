"""A model's prior, as a map from independent standard normal scores to parameter values.

Inference works on the scores. There every prior is the same N(0, I), whether the parameters are
bounded, truncated, discrete or dependent on each other.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from tiebreak_server.modeling import composite, continuous, discrete, lifetimes, plugins
from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.distribution import FAMILIES, Distribution, scalar
from tiebreak_server.modeling.formula import Call, Formula, Node
from tiebreak_server.modeling.problems import problem, unknown
from tiebreak_server.modeling.program import Program, Scope, in_dependency_order

# Quantiles are read from a table over scores within _REACH, _PER_UNIT to a unit. Interpolation
# moves a value by about 1e-6 prior sd, and is far quicker than inverting a gamma or a beta.
_REACH, _PER_UNIT = 8, 256
# A longer table is made if data drag a parameter beyond that. Past it, tail chances underflow.
_FAR = 37
_TABULATED = (
    continuous.Gamma,
    continuous.Beta,
    continuous.StudentT,
    lifetimes.InverseGaussian,
    composite.Mixture,
)
_COMPOSITES = {kind.name: kind for kind in (composite.Mixture, composite.Truncated)}
# A cell is not used if interpolation is off, at its middle, by this share of its rise.
_CROOKED = 0.01


def is_distribution(formula: Formula, scope: Scope) -> bool:
    if not isinstance(formula.tree, Call):
        return False
    name = formula.tree.function
    return name in (*FAMILIES, *_COMPOSITES) or plugins.is_distribution(scope.plugins.get(name))


def split_distribution(formula: Formula, scope: Scope) -> tuple[type[Distribution], list[Formula]]:
    """Return the family that `formula` names, and the formulas of its arguments."""
    family, arguments = _split(formula.tree, formula.place, scope)
    return family, [Formula(argument, formula.place) for argument in arguments]


def _split(call: Node, place: str, scope: Scope) -> tuple[Any, tuple[Node, ...]]:
    match call:
        case Call(function="truncated", arguments=(base, low, high)):
            family, arguments = _split(base, place, scope)
            return composite.truncated((family, len(arguments))), (*arguments, low, high)
        case Call(function="mixture", arguments=(share, first, second)):
            (one, own), (other, others) = _split(first, place, scope), _split(second, place, scope)
            if one.discrete != other.discrete:
                raise problem(
                    place, "the parts of a mixture must both be continuous, or both counts."
                )
            family = composite.mixture(((one, len(own)), (other, len(others))))
            return family, (share, Call("-", (1.0, share)), *own, *others)
        case Call(function=name) if name in _COMPOSITES:
            raise problem(place, f"write {_COMPOSITES[name].signature()}.")
        case Call(function=name, arguments=given) if name in FAMILIES:
            if not FAMILIES[name].takes(len(given)):
                cause = f"write {FAMILIES[name].signature()}; got {len(given)} argument(s)."
                raise problem(place, cause)
            return FAMILIES[name], given
        case Call(function=name, arguments=given) if name.isidentifier():
            own_families = [n for n, p in scope.plugins.items() if plugins.is_distribution(p)]
            if name not in own_families:
                raise unknown(place, "distribution", name, [*FAMILIES, *_COMPOSITES, *own_families])
            return plugins.supplied(name, scope.plugins[name], len(given)), given
    raise problem(place, "must be a distribution, such as 'normal(mean, sd)'.")


@quiet
def check_constants(family: type[Distribution], arguments: list[Array], place: str) -> None:
    """Refuse arguments that are known to be invalid. Those that vary are None."""
    for (name, domain), value in zip(family.domains.items(), arguments, strict=False):
        if value is not None and (np.isnan(domain.admit(value)) or value == domain.limit):
            cause = f"in {family.signature()}, {name} must be {domain.description}, not {value:g}."
            raise problem(place, cause)
    if all(value is not None for value in arguments) and np.isnan(
        sum(family(*arguments).arguments)
    ):
        rule = "sum to 1" if family is discrete.Categorical else "be in increasing order"
        raise problem(place, f"the arguments of {family.signature()} must {rule}.")


@lru_cache(maxsize=256)
def _quantile_table(family: Any, reach: int, *arguments: float) -> tuple[Array, Array]:
    """Return quantiles at even scores, and each cell's rise; NaN where the cell is crooked."""
    scores = np.linspace(-reach, reach, 4 * reach * _PER_UNIT + 1)
    quantiles = family(*map(scalar, arguments)).from_normal(scores)
    table, middles = quantiles[::2].copy(), quantiles[1::2]
    rises = np.diff(table)
    straight = abs(table[:-1] + rises / 2 - middles) <= _CROOKED * rises + 4 * np.spacing(
        abs(middles)
    )
    return table, np.where(straight, rises, np.nan)


class Marginal:
    """One parameter's distribution, given the parameters that it depends on."""

    def __init__(self, formula: Formula, scope: Scope) -> None:
        self.family, arguments = split_distribution(formula, scope)
        self._program = Program(arguments, scope)
        self.needs = set(self._program.inputs)
        self._constants = [self._program.slots[slot] for slot in self._program.outputs]
        check_constants(self.family, self._constants, formula.place)
        fixed = all(value is not None for value in self._constants)
        self._fixed = quiet(self.family)(*self._constants) if fixed else None
        self._tabulated = fixed and not self.family.discrete and issubclass(self.family, _TABULATED)
        if self._fixed and np.isnan(quiet(self._fixed.from_normal)(np.zeros(1))).any():
            raise problem(formula.place, "the distribution has no mass between these limits.")

    def given(self, values: Values) -> Distribution:
        return self._fixed or self.family(*self._program(values))

    def from_normal(self, z: Array, values: Values) -> Array:
        if not (self._tabulated and np.ndim(z)):
            return self.given(values).from_normal(z)
        reach = _REACH if abs(z).max(initial=0) < _REACH else _FAR
        if reach == _FAR:
            z = np.clip(z, -_FAR, _FAR - 1e-9)
        table, rises = _quantile_table(self.family, reach, *self._constants)  # type: ignore[arg-type]
        steps = z * _PER_UNIT
        whole = np.floor(steps)
        cell = whole.astype(np.intp) + reach * _PER_UNIT
        result = table.take(cell, mode="clip") + (steps - whole) * rises.take(cell, mode="clip")
        if (crooked := np.isnan(result)).any():
            result[crooked] = self.given(values).from_normal(z[crooked])
        return result

    def support(self, supports: Mapping[str, tuple[float, float]]) -> tuple[float, float]:
        """Return the least and greatest value, over the corners of the parents' `supports`."""
        parents = sorted(self.needs)[:10]
        corners = np.meshgrid(*(np.clip(supports[name], -1e150, 1e150) for name in parents))
        values = dict.fromkeys(self.needs, scalar(np.nan))
        results = self._program(values | dict(zip(parents, corners, strict=True)))
        low, high = self.family.unchecked(*results).support()
        low, high = np.min(low), np.max(high)
        return float(low) if low > -1e100 else -np.inf, float(high) if high < 1e100 else np.inf


@immutable()
class Prior:
    """The free parameters, each after those that it depends on."""

    marginals: Mapping[str, Marginal]

    @classmethod
    def build(cls, formulas: Mapping[str, Formula], scope: Scope, place: str) -> "Prior":
        marginals = {name: Marginal(formula, scope) for name, formula in formulas.items()}
        for name, marginal in marginals.items():
            if outside := sorted(marginal.needs - marginals.keys()):
                cause = f"a prior may depend only on other priors, and not on {outside[0]}."
                raise problem(formulas[name].place, cause)
        order = in_dependency_order({name: m.needs for name, m in marginals.items()}, place)
        return cls({name: marginals[name] for name in order})

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.marginals)

    @quiet
    def from_normal(self, scores: Array) -> dict[str, Array]:
        """Map scores, (parameters, particles), to each parameter's values, (particles,)."""
        values: dict[str, Array] = {}
        for (name, marginal), z in zip(self.marginals.items(), scores, strict=True):
            values[name] = marginal.from_normal(z, values)
        return values

    @quiet
    def supports(self) -> dict[str, tuple[float, float]]:
        supports: dict[str, tuple[float, float]] = {}
        for name, marginal in self.marginals.items():
            supports[name] = marginal.support(supports)
        return supports
