"""One rival model: its prior, and the distribution of each response at any design."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tiebreak_server.modeling import limits
from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.distribution import scalar
from tiebreak_server.modeling.formula import NAME, WORDS, Call, Formula, Name, parse
from tiebreak_server.modeling.functions import CONSTANTS, FUNCTIONS
from tiebreak_server.modeling.model_schema import ModelSection, ReadingsSection
from tiebreak_server.modeling.population import Population
from tiebreak_server.modeling.prior import (
    Prior,
    is_distribution,
)
from tiebreak_server.modeling.problems import brief, problem, unknown
from tiebreak_server.modeling.program import Program, Scope
from tiebreak_server.modeling.responses import Prediction, Responses
from tiebreak_server.modeling.space import DesignSpace
from tiebreak_server.modeling.state import StateRules

if TYPE_CHECKING:
    from tiebreak_server.modeling.ode.dynamics import Dynamics

# What tells the runs apart, where each has several points. An effect may vary by it.
RUN = "run"
_PERIODIC = ("sin", "cos", "tan", "sinc", "%", "bessel_j0", "bessel_j1")
_STEPPED = ("<", "<=", ">", ">=", "==", "!=", "floor", "ceil", "round", "sign", "%")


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

    def __init__(self, program: Program, dynamics: "Dynamics | None", pinned: Values) -> None:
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


@immutable()
class Setting:
    """What all the models of an experiment share."""

    space: DesignSpace
    scope: Scope
    readings: Mapping[str, ReadingsSection]


class Model:
    def __init__(self, name: str, section: ModelSection, setting: Setting) -> None:
        self.space, outer = setting.space, setting.scope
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
        self.variables = {*outer.inputs, *outer.definitions}
        self._scope = scope = self._own_scope(outer)
        self.definitions = scope.definitions
        self.prior = Prior.build(priors, scope, f"{self.place}.parameters")
        self._given_labels = [name for name in scope.labels if name not in self.space.names]
        correlations = self._correlations()
        of_effects = {
            pair: r
            for pair, r in correlations.items()
            if set(pair) & set(self.effects) and not set(pair) <= section.responses.keys()
        }
        self.population = self._population(of_effects)
        self._compile_responses(
            {p: r for p, r in correlations.items() if p not in of_effects}, setting.readings
        )
        self.state = self._state()
        self._find_dependence()
        self.targets: tuple[str, ...] = ()
        self.group_targets: tuple[str, ...] = ()
        self.events = self.compile(self.space.events)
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
        states = [*section.state, *(section.ode.rates if section.ode else ())]
        taken = set(self.variables)
        if self.space.series:
            check_name(RUN, f"design.{self.space.series}", [*taken, *section.responses])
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
            inputs=[*outer.inputs, *self.parameters, *effects, *section.state, *self.readable],
            definitions={
                **outer.definitions,
                **self.fixed,
                **self._parse("define", section.define),
            },
        )

    def _population(self, correlations: Mapping[tuple[str, str], Formula]) -> Population | None:
        place, groups = f"{self.place}.groups", {g: e for g, e in self.section.groups.items() if e}
        if not groups:
            return None
        if len(groups) > 1:
            cause = f"effects can vary by one label only, not by both {' and '.join(groups)}."
            raise problem(place, cause)
        ((given, sources),) = groups.items()
        if given not in self._given_labels and not (given == RUN and self.space.series):
            raise unknown(place, "[given] label", given, self._given_labels)
        formulas = self._parse(f"groups.{given}", sources)
        return Population(given, formulas, correlations, self._scope, self.parameters)

    def _state(self) -> StateRules | None:
        if not self.section.state:
            return None
        if self.space.series:
            cause = f"cannot be used with runs of several points, such as {self.space.series} has."
            raise problem(f"{self.place}.state", cause)
        design = [*self.space.names, *self.space.settings]
        return StateRules(self.section.state, self, self._given_labels, design)

    def _dynamics(self, scope: Scope) -> "Dynamics | None":
        if not self.section.ode:
            return None
        # Most files have no equations, and their commands need not load the solver.
        from tiebreak_server.modeling.ode.dynamics import Dynamics

        return Dynamics(self.section.ode, scope, self.space.names, f"{self.place}.ode")

    def _compile_responses(
        self,
        correlations: Mapping[tuple[str, str], Formula],
        instruments: Mapping[str, ReadingsSection],
    ) -> None:
        self.dynamics = dynamics = self._dynamics(self._scope)
        scope = dynamics.outer_scope if dynamics else self._scope
        formulas = self._parse("responses", self.section.responses)
        self._responses = own = Responses(formulas, correlations, scope, self.readable, instruments)
        self.families, self.greatest, self.parents = own.families, own.greatest, own.parents
        self.discrete = all(family.discrete for family in self.families.values())
        self.program, self.correlated = own.program, own.correlated
        self._arguments = Quantities(own.program, dynamics, self.pinned)
        if dynamics and (read := dynamics.inputs.intersection(self.readable)):
            raise problem(f"{self.place}.ode", f"cannot use the response {min(read)}.")
        # A mistake in a definition is reported even if nothing uses it yet.
        Program(list(scope.definitions.values()), dynamics.lint_scope if dynamics else scope)

    def _find_dependence(self) -> None:
        starts, updates = (
            (self.state.initial.inputs, self.state.update.inputs) if self.state else (set(), set())
        )
        # The names that a prediction depends on, and those that the whole likelihood does.
        self.inputs = self._arguments.inputs | starts
        self.all_inputs = self.inputs | updates
        # The responses whose readings formulas use.
        self.reads = tuple(name for name in self.readable if name in self.all_inputs)
        # A periodic function of a parameter usually gives the posterior many modes.
        self.oscillates = self.program.applies(_PERIODIC, to=self.parameters)
        # Whether a prediction may jump as the parameters change.
        self.jumps = self.program.applies(_STEPPED, to=self.program.inputs.keys() - self.variables)
        self.effects_oscillate = self.program.applies(_PERIODIC, to=self.effects)

    def _correlations(self) -> dict[tuple[str, str], Formula]:
        found: dict[tuple[str, str], Formula] = {}
        for first, sources in self.section.correlation.items():
            for second, formula in self._parse(f"correlation.{first}", sources).items():
                if first == second or (second, first) in found:
                    raise problem(formula.place, "give each pair of different names once.")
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
            if varying := target.inputs & {*self.variables, *self.readable, *self.section.state}:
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

    @quiet
    def predict(self, values: Values, rough: bool = False) -> Prediction:
        """Return the responses' distributions for parameters, designs and given values.

        All of `values` are NumPy arrays or scalars that broadcast together. An argument of a
        distribution has only the axes that it depends on. A response that depends on another is
        conditional on it if `values` has that reading, and otherwise averaged over it. `rough`
        allows differential equations a tolerance that is good enough to rank designs, though not
        to weigh evidence.
        """
        if self.pinned or self.dynamics:
            values = self._arguments.completed(values, rough)
        return self._responses.predict(values)
