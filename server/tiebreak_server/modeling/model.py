"""One rival model: its prior, and the distribution of each response at any design."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiebreak_server.modeling import limits
from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.distribution import scalar
from tiebreak_server.modeling.formula import NAME, WORDS, Call, Formula, Name, parse
from tiebreak_server.modeling.functions import CONSTANTS, FUNCTIONS
from tiebreak_server.modeling.model_schema import ModelSection, ReadingsSection
from tiebreak_server.modeling.ode import Dynamics
from tiebreak_server.modeling.prior import (
    Marginal,
    Prior,
    is_distribution,
)
from tiebreak_server.modeling.problems import brief, problem, unknown
from tiebreak_server.modeling.program import Program, Scope
from tiebreak_server.modeling.responses import Prediction, Responses
from tiebreak_server.modeling.space import DesignSpace

# What tells the runs apart, where each has several points. An effect may vary by it.
RUN = "run"
_PERIODIC = ("sin", "cos", "tan", "sinc", "%", "bessel_j0", "bessel_j1")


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


class Quantities:
    """Formulas in a model's scope, which may read the states of its differential equations."""

    def __init__(self, program: Program, dynamics: Dynamics | None, pinned: Values) -> None:
        self.program, self._dynamics, self._pinned = program, dynamics, pinned
        # The names of the parameters, variables and other values that they depend on.
        self.inputs = {*program.inputs, *(dynamics.inputs if dynamics else ())}

    def completed(self, values: Values, rough: bool) -> Values:
        """Return `values` with all else that the program reads."""
        if self._pinned:
            values = {**self._pinned, **values}
        return {**values, **self._dynamics.sample(values, rough)} if self._dynamics else values

    @quiet
    def __call__(self, values: Values, rough: bool = False) -> list[Array]:
        return self.program.run(self.completed(values, rough))


@dataclass(frozen=True)
class Setting:
    """What all the models of an experiment share."""

    space: DesignSpace
    scope: Scope
    readings: Mapping[str, ReadingsSection]


class Model:
    def __init__(self, name: str, section: ModelSection, setting: Setting) -> None:
        self._space, outer = setting.space, setting.scope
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
        self._variables = {*outer.inputs, *outer.definitions}
        self._scope = scope = self._own_scope(outer)
        self.prior = Prior.build(priors, scope, f"{self.place}.parameters")
        self.group = self._group(scope, self._space.names)
        self._compile_responses(setting.readings)
        self.targets: tuple[str, ...] = ()
        self.group_targets: tuple[str, ...] = ()
        self.events = self.compile(self._space.events)
        # What is derived from this model and should live as long as it does.
        self.derived: dict[object, Any] = {}

    @staticmethod
    def _is_prior(formula: Formula, scope: Scope) -> bool:
        # A call to nothing known is most likely a misspelt distribution, and is reported as one.
        tree = formula.tree
        strange = isinstance(tree, Call) and tree.function not in (*FUNCTIONS, *scope.plugins)
        return strange or is_distribution(formula, scope)

    def _parse(self, key: str, sources: Mapping[str, str | float]) -> dict[str, Formula]:
        limits.OPERATIONS.check(len(sources), f"{self.place}.{key}")
        return {name: parse(text, f"{self.place}.{key}.{name}") for name, text in sources.items()}

    def _own_scope(self, outer: Scope) -> Scope:
        section = self.section
        effects = [name for effect in section.groups.values() for name in effect]
        states = list(section.ode.rates) if section.ode else []
        taken = set(self._variables)
        if self._space.series:
            check_name(RUN, f"design.{self._space.series}", [*taken, *section.responses])
            taken.add(RUN)
        for name in [*self.parameters, *self.fixed, *effects, *section.define, *states]:
            check_name(name, self.place, taken)
            taken.add(name)
        self.effects = tuple(effects)
        # The responses that formulas can name: those whose names mean nothing else.
        self.readable = tuple(
            name for name in section.responses if name not in {*taken, *CONSTANTS}
        )
        return replace(
            outer,
            inputs=[*outer.inputs, *self.parameters, *effects, *self.readable],
            definitions={
                **outer.definitions,
                **self.fixed,
                **self._parse("define", section.define),
            },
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
        if (given not in scope.labels or given in design_names) and not (
            given == RUN and self._space.series
        ):
            givens = [other for other in scope.labels if other not in design_names]
            raise unknown(place, "[given] label", given, givens)
        marginal = Marginal(formula, scope)
        if marginal.family.discrete or not marginal.needs <= set(self.prior.names):
            cause = "must be a continuous distribution that depends only on shared parameters."
            raise problem(formula.place, cause)
        return GroupEffect(given, name, marginal)

    def _dynamics(self, scope: Scope) -> Dynamics | None:
        if not self.section.ode:
            return None
        return Dynamics(self.section.ode, scope, self._space.names, f"{self.place}.ode")

    def _compile_responses(self, instruments: Mapping[str, ReadingsSection]) -> None:
        self.dynamics = dynamics = self._dynamics(self._scope)
        scope = dynamics.outer_scope if dynamics else self._scope
        formulas = self._parse("responses", self.section.responses)
        self._responses = own = Responses(
            formulas, self._correlations(), scope, self.readable, instruments
        )
        self.families, self.greatest, self.parents = own.families, own.greatest, own.parents
        self.program, self.correlated = own.program, own.correlated
        self._arguments = Quantities(own.program, dynamics, self.pinned)
        # The responses whose readings formulas use.
        self.reads = tuple(own.read)
        if dynamics and (read := dynamics.inputs.intersection(self.readable)):
            raise problem(f"{self.place}.ode", f"cannot use the response {min(read)}.")
        # A mistake in a definition is reported even if nothing uses it yet.
        Program(list(scope.definitions.values()), dynamics.lint_scope if dynamics else scope)
        # A periodic function of a parameter usually gives the posterior many modes.
        self.oscillates = self.program.applies(_PERIODIC, to=self.parameters)

    def _correlations(self) -> dict[tuple[str, str], Formula]:
        found: dict[tuple[str, str], Formula] = {}
        for first, sources in self.section.correlation.items():
            for second, formula in self._parse(f"correlation.{first}", sources).items():
                if first == second or (second, first) in found:
                    raise problem(formula.place, "give each pair of different responses once.")
                found[first, second] = formula
        return found

    def compile(self, formulas: Sequence[Formula], extra_inputs: Sequence[str] = ()) -> Quantities:
        """Compile formulas that may use every name that the responses can."""
        scope = replace(self._scope, inputs=[*self._scope.inputs, *extra_inputs])
        dynamics = self._dynamics(scope) if self._reads_equations(formulas) else None
        program = Program(formulas, dynamics.outer_scope if dynamics else scope)
        return Quantities(program, dynamics, self.pinned)

    def _reads_equations(self, formulas: Sequence[Formula]) -> bool:
        if not self.dynamics:
            return False
        outline = Program(formulas, self.dynamics.lint_scope)
        return not outline.inputs.keys() <= set(self._scope.inputs)

    def defines(self, name: str) -> bool:
        return name in (*self.parameters, *self.effects, *self.fixed, *self.section.define)

    def aim_at(self, names: Sequence[str], place: str) -> None:
        """Take as `targets` those of `names` that this model defines."""
        own = [name for name in names if self.defines(name)]
        self._targets = {name: self.compile([Formula(Name(name), place)]) for name in own}
        for name, target in self._targets.items():
            if varying := target.inputs & {*self._variables, *self.readable}:
                raise problem(
                    place,
                    f"in {self.name}, {name} depends on {min(varying)}. A target is a parameter, "
                    "or a definition of parameters alone.",
                )
        self.targets = tuple(own)
        self.group_targets = tuple(n for n in own if self._targets[n].inputs & set(self.effects))

    def target_values(self, values: Values) -> dict[str, Array]:
        """Return the targets, each shaped as the parameters are. Those of one group are left out
        unless `values` has its effects."""
        shape = np.broadcast_shapes(
            (1,), *(np.shape(values[n]) for n in (*self.parameters, *self.effects) if n in values)
        )
        has_group = all(name in values for name in self.effects)
        return {
            name: np.broadcast_to(target(values)[0], shape).astype(float)
            for name, target in self._targets.items()
            if has_group or name not in self.group_targets
        }

    @property
    def inputs(self) -> set[str]:
        """The names of the parameters and variables that the responses depend on."""
        return self._arguments.inputs

    @quiet
    def predict(self, values: Values, rough: bool = False) -> Prediction:
        """Return the responses' distributions for parameters, designs and given values.

        All of `values` are NumPy arrays or scalars that broadcast together. An argument of a
        distribution has only the axes that it depends on. A response that depends on another is
        conditional on it if `values` has that reading, and otherwise averaged over it. `rough`
        allows differential equations a tolerance that is good enough to rank designs, though not
        to weigh evidence.
        """
        return self._responses.predict(self._arguments.completed(values, rough))
