"""A model as equations, and the table of an experiment file that states them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tiebreak_server.convert.formulas import TIME, Names, reachable, renamed, source
from tiebreak_server.modeling.formula import Name, Node
from tiebreak_server.modeling.problems import problem


@dataclass
class Event:
    # The keys that say when it happens, as they stand in an experiment file.
    timing: dict[str, Node | bool]
    assignments: dict[str, Node]
    # SBML's `persistent` and `useValuesFromTriggerTime`.
    persistent: bool = True
    reads_first: bool = True


@dataclass
class Rival:
    """What one source contributes to the experiment file and the table."""

    model: dict[str, Any]
    design: dict[str, dict[str, Any]]
    given: dict[str, dict[str, Any]] = field(default_factory=dict)
    rows: list[dict[str, float | str]] = field(default_factory=list)


@dataclass
class Network:
    place: str
    names: Names
    # Each quantity's value at time 0, in terms of the others' values then. NaN if it has none.
    values: dict[str, Node] = field(default_factory=dict)
    # Formulas that hold at all times.
    rules: dict[str, Node] = field(default_factory=dict)
    rates: dict[str, Node] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    # The state that carries each species, which is its amount if its compartment changes size.
    species: dict[str, str] = field(default_factory=dict)
    # The parameters of the kinetics, as opposed to sizes and stoichiometries.
    constants: list[str] = field(default_factory=list)
    priors: dict[str, Node] = field(default_factory=dict)
    # The values of `ode.before`, as they stand in the file.
    before: dict[str, str] | None = None

    def varies(self, name: str) -> bool:
        used = reachable([Name(name)], self.rules)
        return any(other in self.rates or other == TIME.id for other in used)

    def at_start(self, name: str) -> str:
        """Return a constant that holds the value of `name` at time 0, in place of its own."""
        if name not in self.rates and name not in self.rules:
            return name
        constant = self.names.fresh(f"{name}_0")
        self.values[constant], self.values[name] = self.values.get(name, math.nan), Name(constant)
        return constant

    def table(self, responses: Mapping[str, Node], kept: Iterable[str] = ()) -> dict[str, Any]:
        """Return the model's table, with what the responses, the states and `kept` need."""
        definitions, initial = self._definitions()
        roots = [*responses.values(), *initial.values(), *self.rates.values(), *map(Name, kept)]
        for event in self.events:
            roots += [*event.timing.values(), *event.assignments.values()]
        used = reachable(roots, definitions)
        definitions = {name: node for name, node in definitions.items() if name in used}
        for name, node in [*definitions.items(), *initial.items()]:
            if isinstance(node, float) and math.isnan(node):
                raise problem(self.place, f"{name} has no value. Give it one in the source.")
        numbers = {name: node for name, node in definitions.items() if isinstance(node, float)}
        parts: dict[str, str] = {}
        written = partial(self._written, parts)
        table = {
            "parameters": written({k: v for k, v in self.priors.items() if k in used} | numbers),
            "define": written({k: v for k, v in definitions.items() if k not in numbers}),
            "ode": self._ode(initial, written) if self.rates else {},
            "responses": written(responses),
        }
        table["define"] |= parts
        return {key: content for key, content in table.items() if content}

    def _definitions(self) -> tuple[dict[str, Node], dict[str, Node]]:
        """Return the formulas of all but the states and the priors, and the initial states."""
        definitions = dict(self.rules)
        starts: dict[str, Node] = {TIME.id: 0.0}

        def start(name: str) -> Node:
            if name not in starts:
                starts[name] = Name(name)
                if self.varies(name):
                    starts[name] = Name(constant := self.names.fresh(f"{name}_start"))
                    own = self.values[name] if name in self.values else self.rules[name]
                    definitions[constant] = renamed(own, start)
            return starts[name]

        for name, value in self.values.items():
            if name not in self.rates and name not in self.rules and name not in self.priors:
                definitions[name] = renamed(value, start)
        return definitions, {
            state: renamed(self.values.get(state, math.nan), start) for state in self.rates
        }

    def _ode(self, initial: Mapping[str, Node], written: Any) -> dict[str, Any]:
        ode = {"time": TIME.id, "before": self.before}
        ode |= {"initial": written(initial), "rates": written(self.rates)}
        events = [written(e.timing) | {"set": written(e.assignments)} for e in self.events]
        return {key: value for key, value in (ode | {"events": events}).items() if value}

    def _written(self, parts: dict[str, str], nodes: Mapping[str, Node | bool]) -> dict[str, Any]:
        def define(stem: str, text: str) -> str:
            parts[name := self.names.fresh(f"{stem}_part{len(parts) + 1}")] = text
            return name

        return {
            name: node if isinstance(node, bool) else source(node, partial(define, name))
            for name, node in nodes.items()
        }
