"""A model's prior, as a map from independent standard normal scores to parameter values.

Inference works on the scores. There every prior is the same N(0, I), whether the parameters are
bounded, truncated, discrete or dependent on each other.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tiebreak_server.modeling import continuous, discrete
from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.distribution import FAMILIES, Distribution, scalar
from tiebreak_server.modeling.formula import Call, Formula
from tiebreak_server.modeling.problems import problem, unknown
from tiebreak_server.modeling.program import Program, Scope, in_dependency_order

# Quantiles are read from a table over scores within _REACH, _PER_UNIT to a unit. Interpolation
# moves a value by about 1e-6 prior sd, and is far quicker than inverting a gamma or a beta.
_REACH, _PER_UNIT = 8, 256
_TABULATED = (continuous.Gamma, continuous.Beta, continuous.StudentT)


def is_distribution(formula: Formula) -> bool:
    return isinstance(formula.tree, Call) and formula.tree.function in (*FAMILIES, "truncated")


def split_distribution(formula: Formula) -> tuple[type[Distribution], list[Formula]]:
    """Return the family that `formula` names, and the formulas of its arguments."""
    call, place = formula.tree, formula.place
    if not isinstance(call, Call) or not call.function.isidentifier():
        raise problem(place, "must be a distribution, such as 'normal(mean, sd)'.")
    if call.function not in FAMILIES:
        raise unknown(place, "distribution", call.function, FAMILIES)
    family = FAMILIES[call.function]
    if not family.takes(len(call.arguments)):
        raise problem(place, f"write {family.signature()}; got {len(call.arguments)} argument(s).")
    return family, [Formula(argument, place) for argument in call.arguments]


@quiet
def check_constants(family: type[Distribution], arguments: list[Array], place: str) -> None:
    """Refuse arguments that are known to be invalid. Those that vary are None."""
    for (name, domain), value in zip(family.domains.items(), arguments, strict=False):
        if value is not None and np.isnan(domain.admit(value)):
            cause = f"in {family.signature()}, {name} must be {domain.description}, not {value:g}."
            raise problem(place, cause)
    if all(value is not None for value in arguments) and np.isnan(
        sum(family(*arguments).arguments)
    ):
        rule = "sum to 1" if family is discrete.Categorical else "be in increasing order"
        raise problem(place, f"the arguments of {family.signature()} must {rule}.")


@lru_cache(maxsize=256)
def _quantile_table(family: str, *arguments: float) -> tuple[Array, Array]:
    scores = np.linspace(-_REACH, _REACH, 2 * _REACH * _PER_UNIT + 1)
    table = FAMILIES[family](*map(scalar, arguments)).from_normal(scores)
    return table, np.diff(table)


class Marginal:
    """One parameter's distribution, given the parameters that it depends on."""

    def __init__(self, formula: Formula, scope: Scope) -> None:
        limits: list[Formula] = []
        match formula.tree:
            case Call(function="truncated", arguments=(base, low, high)):
                limits = [Formula(low, formula.place), Formula(high, formula.place)]
                formula = replace(formula, tree=base)
            case Call(function="truncated"):
                raise problem(formula.place, "write truncated(distribution, low, high).")
        self.family, arguments = split_distribution(formula)
        self._count = len(arguments)
        self._program = Program(arguments + limits, scope)
        self.needs = set(self._program.inputs)
        self._constants = [self._program.slots[slot] for slot in self._program.outputs]
        check_constants(self.family, self._constants[: self._count], formula.place)
        fixed = all(value is not None for value in self._constants)
        self._tabulated = fixed and not limits and self.family in _TABULATED
        self._fixed = self._evaluate({}) if fixed else None
        if fixed and np.isnan(quiet(self.from_normal)(np.zeros(1), {})).any():
            raise problem(formula.place, "the distribution has no mass between these limits.")

    def _evaluate(self, values: Values) -> tuple[Distribution, list[Array]]:
        results = self._program(values)
        return self.family(*results[: self._count]), results[self._count :]

    def from_normal(self, z: Array, values: Values) -> Array:
        distribution, limits = self._fixed or self._evaluate(values)
        if limits:
            return continuous.truncated_from_normal(distribution, limits[0], limits[1], z)
        if not self._tabulated:
            return distribution.from_normal(z)
        table, slopes = _quantile_table(self.family.name, *self._constants)
        position = (z + _REACH) * _PER_UNIT
        cell = position.astype(np.intp)
        result = table.take(cell, mode="clip") + (position - cell) * slopes.take(cell, mode="clip")
        if (far := abs(z) >= _REACH).any():
            result[far] = distribution.from_normal(z[far])
        return result

    def support(self, supports: Mapping[str, tuple[float, float]]) -> tuple[float, float]:
        """Return the least and greatest value, over the corners of the parents' `supports`."""
        parents = sorted(self.needs)[:10]
        corners = np.meshgrid(*(np.clip(supports[name], -1e150, 1e150) for name in parents))
        values = dict.fromkeys(self.needs, scalar(np.nan))
        results = self._program(values | dict(zip(parents, corners, strict=True)))
        unchecked = object.__new__(self.family)
        unchecked.arguments = tuple(results[: self._count])
        low, high = unchecked.support()
        if limits := results[self._count :]:
            low, high = np.fmax(low, limits[0]), np.fmin(high, limits[1])
        low, high = np.min(low), np.max(high)
        return float(low) if low > -1e100 else -np.inf, float(high) if high < 1e100 else np.inf


@dataclass(frozen=True)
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
