"""The designs of an experiment: their variables, constraints and cost."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tiebreak.results import describe
from tiebreak_server.modeling import constraints
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.design_schema import SearchSection
from tiebreak_server.modeling.formula import Call, Formula, parse
from tiebreak_server.modeling.problems import problem
from tiebreak_server.modeling.program import Program, Scope
from tiebreak_server.modeling.variables import DesignVariable, Value, encode


def _spans(widths: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(widths)])]


class DesignSpace:
    """In arrays, designs are rows of shape (designs, width), in the order of the file.

    A variable that is a list has a column for each value. With a `series`, a design is a run of
    several `points`, each of which gives a reading.
    """

    def __init__(
        self, variables: Sequence[DesignVariable], search: SearchSection, scope: Scope
    ) -> None:
        self.variables = tuple(variables)
        self.names = tuple(variable.name for variable in variables)
        self.has_lists = any(variable.count for variable in variables)
        series = [v for v in variables if v.kind in ("sweep", "samples")]
        if len(series) > 1:
            raise problem(
                f"design.{series[1].name}", "only one variable may have a sweep or samples."
            )
        self.series: str | None = series[0].name if series else None
        self.points: int = series[0].count if series else 1
        # The axes of the unit cube that a search moves in.
        self.coordinates = tuple(c for variable in variables for c in variable.coordinates)
        # Each variable's axes of the cube, and its columns of a design.
        self.axes_of = _spans([len(variable.coordinates) for variable in variables])
        self.columns_of = _spans([max(variable.count, 1) for variable in variables])
        self.width = self.columns_of[-1].stop
        # The names under which formulas read one point of a run.
        self.settings = tuple(
            f"{v.name}[{i}]" if v.kind == "pieces" else v.name
            for v in variables
            for i in range(v.count if v.kind == "pieces" else 1)
        )
        self._compile(search, scope)

    def _compile(self, search: SearchSection, scope: Scope) -> None:
        named = dict(zip(self.names, self.variables, strict=True))
        # The conditions of each probability(...), which only the models can evaluate.
        self.events: list[Formula] = []
        stated = [
            parse(text, f"search.constraints[{i}]") for i, text in enumerate(search.constraints)
        ]
        clauses = [
            clause
            for formula in map(constraints.condition, stated)
            for clause in constraints.clauses(constraints.with_inputs(formula, named, self.events))
        ]
        chances = {f"probability({i})" for i in range(len(self.events))}
        labels = {f"previous({n})": scope.labels[n] for n in self.names if n in scope.labels}
        inputs = [
            *scope.inputs,
            *self.names,
            *(f"previous({name})" for name in self.names),
            *chances,
        ]
        scope = replace(scope, inputs=inputs, labels={**scope.labels, **labels})
        # Those that need no prediction.
        self.constraints = [clause for clause in clauses if not clause.names() & chances]
        self._on_predictions = Program([c for c in clauses if c.names() & chances], scope)
        self._constraints = Program(
            [Formula(constraints.tolerant(c.tree, scope), c.place) for c in self.constraints], scope
        )
        lists = {variable.name for variable in self.variables if variable.count}
        excesses = [e for c in self.constraints if (e := constraints.excess(c, scope, lists))]
        self._excess = Program(excesses, scope)
        self.has_equality = any(
            isinstance(e.tree, Call) and e.tree.function == "-" for e in excesses
        )
        cost = [] if search.cost is None else [parse(search.cost, "search.cost")]
        self._cost = Program([constraints.with_inputs(f, named) for f in cost], scope)
        self.has_cost = bool(cost)
        constrained = {*self._constraints.inputs, *self._on_predictions.inputs}
        # The [given] values that the constraints and the cost read, among other names.
        self.inputs = {*constrained, *self._cost.inputs}
        self._moving = [name for name in self.names if f"previous({name})" in self.inputs]
        self.constrains_moves = any(name.startswith("previous(") for name in constrained)

    @property
    def size(self) -> float:
        """The number of designs before constraints; infinite if a variable is continuous."""
        return math.prod(math.inf if c.levels is None else len(c.levels) for c in self.coordinates)

    def from_unit(self, unit: Array) -> Array:
        """Map points of the unit cube, (designs, coordinates), to designs."""
        pairs = zip(self.variables, self.axes_of, strict=True)
        return np.concatenate([variable.values(unit[:, axes]) for variable, axes in pairs], axis=1)

    def to_unit(self, designs: Array) -> Array:
        """Return the points of the unit cube that are nearest to designs."""
        parts = self._parts(designs).values()
        return np.hstack(
            [
                v.coordinates[0].to_unit(part[:, : len(v.coordinates)])
                for v, part in zip(self.variables, parts, strict=True)
            ]
        )

    def _parts(self, designs: Array) -> dict[str, Array]:
        return {n: designs[..., c] for n, c in zip(self.names, self.columns_of, strict=True)}

    def point_rows(self, designs: Array) -> Array:
        """Return the `settings` of each point of each design, (designs * points, settings)."""
        if self.series is None:
            return designs
        return np.hstack(
            [
                part.reshape(-1, 1) if name == self.series else part.repeat(self.points, axis=0)
                for name, part in self._parts(designs).items()
            ]
        )

    def columns(self, designs: Array) -> dict[str, Array]:
        """Return settings as (designs * points, 1) columns, to broadcast against particles."""
        rows = self.point_rows(designs)
        return {name: rows[:, i, None] for i, name in enumerate(self.settings)}

    def encode(self, designs: Sequence[Mapping[str, Any]]) -> Array:
        rows = [
            [x for v in self.variables for x in (d[v.name] if v.count else [encode(d[v.name])])]
            for d in designs
        ]
        return np.array(rows, dtype=float).reshape(len(rows), self.width)

    def decode(self, design: Array) -> dict[str, Value]:
        row = design.tolist()
        return {
            v.name: list(map(v.decode, row[columns])) if v.count else v.decode(row[columns.start])
            for v, columns in zip(self.variables, self.columns_of, strict=True)
        }

    def decode_point(self, row: Array) -> dict[str, Value]:
        """Return one of `point_rows` as users see it."""
        values = iter(row.tolist())
        return {
            v.name: [v.decode(next(values)) for _ in range(v.count)]
            if v.kind == "pieces"
            else v.decode(next(values))
            for v in self.variables
        }

    def near(self, designs: Array, design: Array) -> Array:
        """Return whether designs are one setting, as rounded or read back by an instrument."""
        pairs = zip(self.variables, self.columns_of, strict=True)
        return np.all([v.near(designs[..., c], design[..., c]).all(-1) for v, c in pairs], axis=0)

    def is_near(self, first: Mapping[str, Value], second: Mapping[str, Value]) -> bool:
        return first == second or bool(self.near(*self.encode([first, second])))

    def keeps_gap(self, design: Array) -> bool:
        pairs = zip(self.variables, self.columns_of, strict=True)
        return all(
            (np.diff(design[c]) >= v.gap * (1 - 1e-9)).all()
            for v, c in pairs
            if v.gap and v.levels is None
        )

    def _values(self, designs: Array, given: Values, previous: Array | None) -> dict[str, Array]:
        """Return inputs that broadcast to (designs, points, pieces)."""
        pieces = math.lcm(*(v.count for v in self.variables if v.kind == "pieces"))
        values = dict(given)
        for v, columns in zip(self.variables, self.columns_of, strict=True):
            values[v.name] = designs[:, columns, None]
            if v.kind == "pieces":
                values[v.name] = designs[:, None, columns].repeat(pieces // v.count, axis=2)
        for name in self._moving:
            last = values[name] if previous is None else self._parts(previous)[name]
            values[f"previous({name})"] = last
        return values

    def allows(self, designs: Array, given: Values, previous: Array | None = None) -> Array:
        """Return whether each design meets the `constraints`, at all its points and pieces."""
        if not self.constraints:
            return np.ones(len(designs), dtype=bool)
        return _all(self._constraints(self._values(designs, given, previous)), len(designs))

    def allows_chances(
        self, designs: Array, given: Values, previous: Array | None, chances: Array
    ) -> Array:
        """Return whether the other constraints hold, given `chances`, (events, designs, points)."""
        values = self._values(designs, given, previous)
        values |= {f"probability({i})": p[..., None] for i, p in enumerate(chances)}
        return _all(self._on_predictions(values), len(designs))

    def excess(self, designs: Array, given: Values, previous: Array | None = None) -> Array:
        """Return by how much each plain comparison is broken, (designs, comparisons)."""
        found = self._excess(self._values(designs, given, previous))
        result = np.empty((len(designs), len(found), 1, 1))
        for i, excess in enumerate(found):
            result[:, i] = excess
        return result[:, :, 0, 0]

    def cost(self, designs: Array, given: Values, previous: Array | None = None) -> Array:
        """Return the cost of each design after the `previous` one; 1 if the file gives none.

        A run costs what its dearest point does, averaged over the pieces.
        """
        if not self.has_cost:
            return np.ones(len(designs))
        (each,) = self._cost(self._values(designs, given, previous))
        cost = (each + np.zeros((len(designs), 1, 1))).mean(axis=2).max(axis=1)
        if not np.all(valid := (cost > 0) & (cost < np.inf)):
            worst = int(np.argmin(valid))
            raise problem(
                "search.cost",
                f"is {cost[worst]:g} at {describe(self.decode(designs[worst]))}. It must be above "
                "0 at every allowed design; add the fixed cost of a measurement.",
            )
        return cost


def _all(conditions: Sequence[Array], count: int) -> Array:
    holds = np.ones(count, dtype=bool)
    for result in conditions:
        holds &= (np.atleast_3d(result) > 0).all(axis=(1, 2))
    return holds
