"""One rival model: its prior, and the distribution of each response at any design."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tiebreak_server.modeling import limits
from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.continuous import Normal
from tiebreak_server.modeling.distribution import Distribution, scalar
from tiebreak_server.modeling.formula import NAME, WORDS, Call, Formula, parse
from tiebreak_server.modeling.functions import FUNCTIONS
from tiebreak_server.modeling.model_schema import ModelSection
from tiebreak_server.modeling.ode import Dynamics
from tiebreak_server.modeling.prior import (
    Marginal,
    Prior,
    check_constants,
    is_distribution,
    split_distribution,
)
from tiebreak_server.modeling.problems import brief, problem, unknown
from tiebreak_server.modeling.program import Program, Scope

_PERIODIC = ("sin", "cos", "tan", "sinc", "%", "bessel_j0", "bessel_j1")


class Prediction(NamedTuple):
    """The distribution of each response, and the correlation of some pairs of normal ones."""

    responses: dict[str, Distribution]
    correlations: dict[tuple[str, str], Array]

    def map(self, change: Callable[[Array], Array]) -> "Prediction":
        """Return this prediction with each of its arrays indexed or reshaped by `change`."""
        return Prediction(
            {name: distribution.map(change) for name, distribution in self.responses.items()},
            {pair: change(r) if r.ndim else r for pair, r in self.correlations.items()},
        )


@dataclass(frozen=True)
class GroupEffect:
    """A parameter that takes its own value, drawn from `marginal`, for each label of `given`."""

    given: str
    parameter: str
    marginal: Marginal


def check_name(name: str, place: str, taken: Collection[str] = ()) -> None:
    limits.TEXT.check(len(name), place)
    if not re.fullmatch(NAME, name) or name in WORDS:
        raise problem(
            place,
            f"{brief(name)} cannot be used in a formula. Use letters, digits and _, "
            "with no digit first.",
        )
    if name in taken:
        raise problem(place, f"the name {name} already means something else. Rename one of them.")


@quiet
def _greatest(family: type[Distribution], constants: list[Array]) -> float:
    unknown_as_nan = [scalar(np.nan) if value is None else value for value in constants]
    most = float(family(*unknown_as_nan).support()[1])
    return most if family.discrete and not np.isnan(most) else np.inf


class Model:
    def __init__(
        self, name: str, section: ModelSection, outer: Scope, design_names: Collection[str]
    ) -> None:
        self.name, self.section, self.place = name, section, f"models.{name}"
        stated = self._parse("parameters", section.parameters)
        priors = {key: formula for key, formula in stated.items() if self._is_prior(formula, outer)}
        # Parameters that a number or a formula fixes are definitions, unless `atoms` or `bounds`
        # frees them for a static design.
        freed = [*section.atoms, *section.bounds]
        self.parameters = tuple(dict.fromkeys([*priors, *freed]))
        limits.PARAMETERS.check(len(self.parameters), self.place)
        self.fixed = {key: stated[key] for key in stated if key not in self.parameters}
        # A freed parameter still has its stated number, wherever no other value is supplied.
        self.pinned = {
            key: scalar(value)
            for key, value in section.parameters.items()
            if key in freed and not isinstance(value, str)
        }
        scope = self._scope(outer)
        self.prior = Prior.build(priors, scope, f"{self.place}.parameters")
        self.group = self._group(scope, design_names)
        self._compile_responses(scope, design_names)

    @staticmethod
    def _is_prior(formula: Formula, scope: Scope) -> bool:
        # A call to nothing known is most likely a misspelt distribution, and is reported as one.
        tree = formula.tree
        strange = isinstance(tree, Call) and tree.function not in (*FUNCTIONS, *scope.plugins)
        return strange or is_distribution(formula)

    def _parse(self, key: str, sources: Mapping[str, str | float]) -> dict[str, Formula]:
        limits.OPERATIONS.check(len(sources), f"{self.place}.{key}")
        return {name: parse(text, f"{self.place}.{key}.{name}") for name, text in sources.items()}

    def _scope(self, outer: Scope) -> Scope:
        section = self.section
        effects = [name for effect in section.groups.values() for name in effect]
        states = list(section.ode.rates) if section.ode else []
        taken = set(outer.inputs)
        for name in [*self.parameters, *self.fixed, *effects, *section.define, *states]:
            check_name(name, self.place, taken)
            taken.add(name)
        return replace(
            outer,
            inputs=[*outer.inputs, *self.parameters, *effects],
            definitions=self.fixed | self._parse("define", section.define),
        )

    def _group(self, scope: Scope, design_names: Collection[str]) -> GroupEffect | None:
        place = f"{self.place}.groups"
        effects = [
            (given, name, formula)
            for given, sources in self.section.groups.items()
            for name, formula in self._parse(f"groups.{given}", sources).items()
        ]
        if not effects:
            return None
        if len(effects) > 1:
            raise problem(place, "only one parameter of a model can vary by group.")
        given, name, formula = effects[0]
        if given not in scope.labels or given in design_names:
            givens = [other for other in scope.labels if other not in design_names]
            raise unknown(place, "[given] label", given, givens)
        marginal = Marginal(formula, scope)
        if marginal.family.discrete or not marginal.needs <= set(self.prior.names):
            cause = "must be a continuous distribution that depends only on shared parameters."
            raise problem(formula.place, cause)
        return GroupEffect(given, name, marginal)

    def _compile_responses(self, scope: Scope, design_names: Collection[str]) -> None:
        self.families: dict[str, type[Distribution]] = {}
        self._spans: dict[str, slice] = {}
        outputs: list[Formula] = []
        for name, formula in self._parse("responses", self.section.responses).items():
            self.families[name], arguments = split_distribution(formula)
            self._spans[name] = slice(len(outputs), len(outputs) + len(arguments))
            outputs += arguments
        correlations = self._correlations()
        self.correlated = tuple(correlations)
        outputs += correlations.values()
        self.dynamics = None
        if self.section.ode:
            self.dynamics = Dynamics(self.section.ode, scope, design_names, f"{self.place}.ode")
            scope = self.dynamics.outer_scope
        self.program = Program(outputs, scope)
        # A mistake in a definition is reported even if nothing uses it yet.
        Program(
            list(scope.definitions.values()), self.dynamics.lint_scope if self.dynamics else scope
        )
        constants = [self.program.slots[slot] for slot in self.program.outputs]
        for name, span in self._spans.items():
            check_constants(self.families[name], constants[span], f"{self.place}.responses.{name}")
        # A periodic function of a parameter usually gives the posterior many modes.
        self.oscillates = self.program.applies(_PERIODIC, to=self.parameters)
        # Each response's greatest count, where the file alone fixes it; otherwise infinite.
        self.greatest = {
            name: _greatest(self.families[name], constants[span])
            for name, span in self._spans.items()
        }

    def _correlations(self) -> dict[tuple[str, str], Formula]:
        found: dict[tuple[str, str], Formula] = {}
        for first, sources in self.section.correlation.items():
            for second, formula in self._parse(f"correlation.{first}", sources).items():
                for name in (first, second):
                    if name not in self.families:
                        raise unknown(formula.place, "response", name, self.families)
                    if self.families[name] is not Normal:
                        raise problem(formula.place, f"{name} must be normal to be correlated.")
                if first == second or (second, first) in found:
                    raise problem(formula.place, "give each pair of different responses once.")
                found[first, second] = formula
        return found

    @property
    def inputs(self) -> set[str]:
        """The names of the parameters and variables that the responses depend on."""
        return {*self.program.inputs, *(self.dynamics.inputs if self.dynamics else ())}

    @quiet
    def predict(self, values: Values, rough: bool = False) -> Prediction:
        """Return the responses' distributions for parameters, designs and given values.

        All of `values` are NumPy arrays or scalars that broadcast together. An argument of a
        distribution has only the axes that it depends on. `rough` allows differential equations
        a tolerance that is good enough to rank designs, though not to weigh evidence.
        """
        if self.pinned:
            values = {**self.pinned, **values}
        if self.dynamics:
            values = {**values, **self.dynamics.sample(values, rough)}
        results = self.program.run(values)
        responses = {
            name: self.families[name](*results[span]) for name, span in self._spans.items()
        }
        if not self.correlated:
            return Prediction(responses, {})
        tail = results[-len(self.correlated) :]
        return Prediction(responses, dict(zip(self.correlated, tail, strict=True)))
