"""A whole experiment file, checked and compiled."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tiebreak.errors import InvalidArgument
from tiebreak_server.modeling import limits, schema
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.distribution import scalar
from tiebreak_server.modeling.formula import Call, Formula, Name, Node, parse
from tiebreak_server.modeling.functions import Plugins
from tiebreak_server.modeling.model import Model, Setting, check_name
from tiebreak_server.modeling.problems import problem, unknown
from tiebreak_server.modeling.program import Scope
from tiebreak_server.modeling.space import DesignSpace
from tiebreak_server.modeling.variables import (
    DesignVariable,
    Value,
    design_variable,
    given_variable,
    plain_label,
)

_FORMULA_KEYS = ("parameters", "groups", "state", "define", "ode", "responses", "correlation")


class Experiment:
    """Immutable once built, so sessions and threads may share one."""

    def __init__(self, text: str, plugins: Plugins | None = None) -> None:
        self.text, self.plugins = text, plugins or {}
        self.file = file = schema.read(text)
        self._check_names()
        times = {model.ode.time for model in file.models.values() if model.ode}
        variables = [design_variable(n, s, endless=n in times) for n, s in file.design.items()]
        grouping = {name for model in file.models.values() for name in model.groups}
        grouping |= {n for m in file.models.values() for s in m.state.values() for n in s.labels}
        self.given = {
            name: given_variable(name, section, name in grouping)
            for name, section in file.given.items()
        }
        labels = {variable.name: variable.labels for variable in variables if variable.labels}
        labels |= {name: given.labels for name, given in self.given.items() if given.labelled}
        scope = Scope([*file.design, *file.given], {}, labels, self.plugins, plain_label)
        self.space = DesignSpace(variables, file.search, scope)
        self.time_columns = tuple(i for i, name in enumerate(self.space.settings) if name in times)
        self.readings = file.readings
        setting = Setting(self.space, self._with_pieces(scope, times), self.readings)
        try:
            self.models = tuple(
                Model(name, section, setting) for name, section in file.models.items()
            )
        except InvalidArgument as error:
            raise schema.in_shared(error, text) from None
        self.responses = tuple(self.models[0].families)
        self._check_responses()
        self._check_size()
        self._check_readings()
        self._choose_targets()
        self.log_prior = self._log_prior()
        # With one model there is nothing to discriminate.
        self.goal = file.goal if len(self.models) > 1 else "estimate"
        # True if a model carries `state` from one reading to the next.
        self.ordered = any(model.state for model in self.models)
        self.has_effects = any(model.effects for model in self.models)
        self.has_correlations = any(model.correlated for model in self.models)
        self.reads_responses = any(model.reads for model in self.models)
        used = self.space.inputs.union(
            *(model.inputs | model.events.inputs for model in self.models)
        )
        self.needed_given = [name for name in self.given if name in used]

    def _check_names(self) -> None:
        file = self.file
        limits.MODELS.check(len(file.models), "models")
        limits.VARIABLES.check(len(file.design), "design")
        for name in file.design:
            check_name(name, "design")
        for name in file.given:
            check_name(name, "given", file.design)
        for name, model in file.models.items():
            limits.TEXT.check(max(map(len, [name, *model.responses])), "models")
            limits.RESPONSES.check(len(model.responses), f"models.{name}.responses")
            if shared := sorted(model.responses.keys() & {*file.design, *file.given}):
                cause = f"{shared[0]} is both a response and a variable. Rename one of them."
                raise problem(f"models.{name}.responses", cause)

    def _with_pieces(self, scope: Scope, times: set[str]) -> Scope:
        """Define each variable that comes in pieces as a step function of the equations' time."""
        steps = {}
        for variable in self.space.variables:
            if variable.kind == "pieces":
                place = f"design.{variable.name}"
                clocks = [v for v in self.space.variables if v.name in times]
                if len(clocks) != 1 or clocks[0] is variable:
                    cause = "pieces divide the range of ode.time, so the models need one ode.time."
                    raise problem(place, cause)
                steps[variable.name] = Formula(
                    _steps(variable, clocks[0], 0, variable.count), place
                )
        return replace(scope, inputs=[*self.space.settings, *self.given], definitions=steps)

    def _check_responses(self) -> None:
        first = self.models[0]
        for model in self.models[1:]:
            place = f"{model.place}.responses"
            for name, family in model.families.items():
                if name not in first.families:
                    raise unknown(place, f"response (not in {first.name})", name, first.families)
                if family.discrete != first.families[name].discrete:
                    raise problem(
                        f"{place}.{name}",
                        f"{family.name} cannot be compared with {first.families[name].name} in "
                        f"{first.name}: one is a density and the other a probability mass. "
                        "Use continuous families in every model, or discrete ones.",
                    )
            if absent := [name for name in first.families if name not in model.families]:
                raise problem(place, f"add {absent[0]}: all models name the same responses.")

    def _check_size(self) -> None:
        particles = self.file.particles
        limits.PARTICLES.check(particles, "particles")
        values = sum(len(model.parameters) + 1 for model in self.models)
        limits.PARTICLE_VALUES.check(particles * values, "particles")
        operations = sum(len(model.program.instructions) for model in self.models)
        limits.PARTICLE_WORK.check(particles * operations, "particles")

    def _check_readings(self) -> None:
        for name, section in self.readings.items():
            place = f"readings.{name}"
            if name not in self.responses:
                raise unknown("readings", "response", name, self.responses)
            if section.resolution and self.models[0].families[name].discrete:
                raise problem(place, f"{name} is a count, which is exact. Leave out resolution.")
            stated = [limit for limit in (section.below, section.above) if limit is not None]
            if len(stated) == 2 and stated[0] >= stated[1]:
                raise problem(place, f"below ({stated[0]:g}) must be less than above.")
            if stated and any(name in model.reads for model in self.models):
                raise problem(place, f"formulas use the value of {name}, so it can have no limits.")

    def _choose_targets(self) -> None:
        file, models = self.file, self.models
        parameters = [name for model in models for name in (*model.parameters, *model.effects)]
        for place, names in (("targets", file.targets), ("stop.precision", file.stop.precision)):
            for name in names:
                if not any(model.defines(name) for model in models):
                    defined = [key for model in models for key in model.section.define]
                    raise unknown(place, "parameter", name, [*parameters, *defined])
        if file.stop.precision and file.goal == "discriminate" and len(models) > 1:
            raise problem("stop.precision", 'needs goal = "estimate" or goal = "both".')
        stated = [*file.targets, *file.stop.precision]
        # False if the targets are all the parameters only because the file names none.
        self.has_targets = bool(stated)
        self.targets = tuple(dict.fromkeys(stated or parameters))
        for model in models:
            own = self.targets if stated else (*model.parameters, *model.effects)
            model.aim_at(own, "targets" if file.targets else "stop.precision")

    def _log_prior(self) -> list[float]:
        stated = {model.name: model.section.probability for model in self.models}
        absent = [name for name, weight in stated.items() if weight is None]
        if absent and len(absent) < len(stated):
            raise problem(f"models.{absent[0]}", "give a probability for every model or for none.")
        log_weights = np.log([weight or 1.0 for weight in stated.values()])
        return (log_weights - np.logaddexp.reduce(log_weights)).tolist()

    def model(self, name: str) -> Model:
        for model in self.models:
            if model.name == name:
                return model
        raise unknown("The request", "model", name, self.file.models)

    def require_priors(self) -> None:
        """Refuse a file that serves only static designs."""
        for model in self.models:
            stated = [*model.prior.names, *model.pinned]
            if absent := [name for name in model.parameters if name not in stated]:
                raise problem(
                    f"{model.place}.parameters",
                    f"give {absent[0]} a prior, such as 'normal(0, 1)'. Sessions and simulations "
                    "need one for each parameter; atoms and bounds serve only static designs.",
                )

    def check_design(self, design: Mapping[str, object], partial: bool = False) -> dict[str, Value]:
        """Return a user's design in its stored form. A `partial` one may leave variables out."""
        names = self.space.names
        for name in design:
            if name not in names:
                raise unknown("The design", "variable", name, names)
        if not partial and len(design) < len(names):
            absent = ", ".join(name for name in names if name not in design)
            raise problem("The design", f"has no value for {absent}. Give every design variable.")
        return {v.name: v.check(design[v.name]) for v in self.space.variables if v.name in design}

    def check_given(self, given: Mapping[str, object]) -> dict[str, Value]:
        """Return a user's given values in their stored form, with defaults for those left out."""
        checked = {name: v.default for name, v in self.given.items() if v.default is not None}
        for name, value in given.items():
            if name not in self.given:
                raise unknown("The given values", "name", name, self.given)
            checked[name] = self.given[name].check(value)
        return checked

    def encode_given(self, given: Mapping[str, Value]) -> dict[str, Array]:
        """Return checked given values as formulas read them. A group's label may be absent."""
        for name in self.needed_given:
            if name not in given:
                raise problem(
                    f"Given value {name}",
                    "is missing. Give it a value, or a default under [given].",
                )
        return {name: scalar(self.given[name].encode(value)) for name, value in given.items()}


def _steps(variable: DesignVariable, time: DesignVariable, first: int, end: int) -> Node:
    if end - first == 1:
        return Name(f"{variable.name}[{first}]")
    middle = (first + end) // 2
    early = Call("<", (Name(time.name), time.high * middle / variable.count))
    halves = _steps(variable, time, first, middle), _steps(variable, time, middle, end)
    return Call("where", (early, *halves))


def meaning(text: str) -> dict[str, Any]:
    """Return what a file says, so that files that differ only in layout compare equal."""

    def parsed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: parsed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [parsed(item) for item in value]
        try:
            return parse(value, "The experiment file") if isinstance(value, str | float) else value
        except InvalidArgument:
            # A label, which need not be a formula.
            return value

    content = schema.read(text).model_dump()
    content["search"] = parsed(content["search"])
    for model in content["models"].values():
        model.update({key: parsed(model[key]) for key in _FORMULA_KEYS})
    return content
