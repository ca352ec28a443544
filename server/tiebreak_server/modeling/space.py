"""The region that a search may choose from: its variables, constraints and cost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.design_schema import SearchSection
from tiebreak_server.modeling.formula import Call, Formula, Name, Node, parse
from tiebreak_server.modeling.problems import problem, unknown
from tiebreak_server.modeling.program import Program, Scope
from tiebreak_server.modeling.variables import DesignVariable, Value, encode

_CONDITIONS = {"<", "<=", ">", ">=", "==", "!=", "and", "or", "not"}


class DesignSpace:
    """In arrays, designs are rows of shape (designs, variables), in the order of the file."""

    def __init__(
        self, variables: Sequence[DesignVariable], search: SearchSection, scope: Scope
    ) -> None:
        self.variables = tuple(variables)
        self.names = tuple(variable.name for variable in variables)
        self.constraints = [
            _condition(parse(source, f"search.constraints[{i}]"))
            for i, source in enumerate(search.constraints)
        ]
        scope = self._with_previous(scope)
        self._constraints = Program(self._rewritten(self.constraints), scope)
        cost = [] if search.cost is None else [parse(search.cost, "search.cost")]
        self._cost = Program(self._rewritten(cost), scope)
        self.has_cost = bool(cost)
        used = {*self._constraints.inputs, *self._cost.inputs}
        self._moving = [name for name in self.names if f"previous({name})" in used]
        self.constrains_moves = any(name.endswith(")") for name in self._constraints.inputs)
        # The [given] values that the constraints and the cost read.
        self.inputs = used

    def _with_previous(self, scope: Scope) -> Scope:
        labels = {f"previous({n})": scope.labels[n] for n in self.names if n in scope.labels}
        inputs = [*scope.inputs, *(f"previous({name})" for name in self.names)]
        return replace(scope, inputs=inputs, labels={**scope.labels, **labels})

    def _rewritten(self, formulas: Sequence[Formula]) -> list[Formula]:
        """Turn each previous(x) into an input of that name."""

        def rewrite(node: Node, place: str) -> Node:
            match node:
                case Call(function="previous", arguments=(Name(id=name),)):
                    if name not in self.names:
                        raise unknown(place, "design variable", name, self.names)
                    return Name(f"previous({name})")
                case Call(function="previous"):
                    raise problem(place, "previous takes the name of one design variable.")
                case Call(function=function, arguments=arguments):
                    return Call(function, tuple(rewrite(part, place) for part in arguments))
            return node

        return [Formula(rewrite(f.tree, f.place), f.place) for f in formulas]

    @property
    def size(self) -> float:
        """The number of designs before constraints; infinite if a variable is continuous."""
        return math.prod(math.inf if v.levels is None else len(v.levels) for v in self.variables)

    def from_unit(self, unit: Array) -> Array:
        """Map points of the unit cube, (designs, variables), to designs."""
        return np.stack([v.from_unit(unit[:, i]) for i, v in enumerate(self.variables)], axis=1)

    def columns(self, designs: Array) -> dict[str, Array]:
        """Return designs as (designs, 1) columns, ready to broadcast against particles."""
        return {name: designs[:, i, None] for i, name in enumerate(self.names)}

    def encode(self, designs: Sequence[Mapping[str, Value]]) -> Array:
        rows = [[encode(design[name]) for name in self.names] for design in designs]
        return np.array(rows, dtype=float).reshape(len(rows), len(self.names))

    def decode(self, design: Array) -> dict[str, Value]:
        return {v.name: v.decode(x) for v, x in zip(self.variables, design.tolist(), strict=True)}

    def is_near(self, first: Mapping[str, Value], second: Mapping[str, Value]) -> bool:
        return all(v.is_near(first[v.name], second[v.name]) for v in self.variables)

    def _values(self, designs: Array, given: Values, previous: Array | None) -> Values:
        values = {**given, **dict(zip(self.names, designs.T, strict=True))}
        for name in self._moving:
            last = values[name] if previous is None else previous[self.names.index(name)]
            values[f"previous({name})"] = last
        return values

    def allows(self, designs: Array, given: Values, previous: Array | None = None) -> Array:
        """Return, for each design, whether it meets every constraint."""
        allowed = np.ones(len(designs), dtype=bool)
        for result in self._constraints(self._values(designs, given, previous)):
            allowed &= result > 0
        return allowed

    def cost(self, designs: Array, given: Values, previous: Array | None = None) -> Array:
        """Return the cost of each design after the `previous` one; 1 if the file gives none."""
        if not self.has_cost:
            return np.ones(len(designs))
        cost = np.broadcast_to(self._cost(self._values(designs, given, previous))[0], len(designs))
        if not np.all(valid := (cost > 0) & (cost < np.inf)):
            worst = int(np.argmin(valid))
            raise problem(
                "search.cost",
                f"is {cost[worst]:g} at {self.decode(designs[worst])}. It must be above 0 at every "
                "allowed design; add the fixed cost of a measurement.",
            )
        return cost


def _condition(formula: Formula) -> Formula:
    if not (isinstance(formula.tree, Call) and formula.tree.function in _CONDITIONS):
        raise problem(formula.place, "a constraint must be a comparison, such as 'x * y <= 10'.")
    return formula
