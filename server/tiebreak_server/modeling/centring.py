"""Find the shared parameters that merely shift or scale a group's effect.

In `typical + spread * z` and `typical * exp(eta)`, the readings fix the whole expression, so the
effect's peak moves with every particle. The centred coordinate, shift + scale * coordinate, stays
put, and particles can share nodes in it. It is an exact change of variable.
"""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tiebreak.errors import InvalidArgument
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.distribution import LINEAR, LOG
from tiebreak_server.modeling.formula import Call, Formula, Name, Node, parse, walk
from tiebreak_server.modeling.model import Model
from tiebreak_server.modeling.program import in_dependency_order

# Where a node stands: each call above it with the place of its argument, and the definition that
# they are in, if any.
Use = tuple[list[tuple[Call, int]], str | None]
# Sums and definitions are followed this deep, and at most so many calls and terms are taken in.
_DEEPEST, _MOST = 8, 64


class Centring:
    def __init__(self, model: Model) -> None:
        assert model.population
        self._model = model
        self._definitions = {name: formula.tree for name, formula in model.definitions.items()}
        self._signs: dict[str, str] = {}
        self._classify()
        stated = model.section.model_dump(include={"responses", "correlation", "state", "ode"})
        before = (stated["ode"] or {}).get("before") or {}
        roots = [*_trees(stated), *map(Name, before)]
        # The nodes that a shift or a scale accounts for, and those of them that it replaces.
        self._taken: set[int] = set()
        self._replaced: set[int] = set()
        self._uses = self._find_uses(roots)
        maps = [
            self._climb(name, family.axis is LOG)
            if family.axis in (LINEAR, LOG) and not family.discrete
            else None
            for name, family in zip(model.population.names, model.population.families, strict=True)
        ]
        # The effects that are centred, by number.
        self.moved = [i for i, found in enumerate(maps) if found]
        formulas = [Formula(node, model.place) for found in maps for node in found or ()]
        self._maps = model.compile(formulas)
        # Given the centred effects, the readings do not depend on these. Any values will do.
        absorbed = self._maps.inputs - self._find_uses(roots).keys()
        typical = model.prior.from_normal(np.full((len(model.prior.names), 1), 0.3))
        self.stand_ins = {name: typical[name][0] for name in absorbed}

    def maps(self, values: Values) -> dict[int, tuple[Array, Array]]:
        """Return the shift and the scale of each centred effect."""
        found = self._maps(values) if self.moved else []
        return {i: (found[2 * k], found[2 * k + 1]) for k, i in enumerate(self.moved)}

    def _find_uses(self, roots: list[Node]) -> dict[str, list[Use]]:
        uses: dict[str, list[Use]] = defaultdict(list)
        waiting: list[tuple[Node, Use]] = [(root, ([], None)) for root in roots]
        while waiting:
            node, (above, owner) = waiting.pop()
            if id(node) in self._replaced:
                continue
            if isinstance(node, Call):
                waiting += [(a, ([(node, i), *above], owner)) for i, a in enumerate(node.arguments)]
            elif isinstance(node, Name):
                if node.id in self._definitions and node.id not in uses:
                    waiting.append((self._definitions[node.id], ([], node.id)))
                uses[node.id].append((above, owner))
        return dict(uses)

    def _above(self, name: str | None) -> Iterator[tuple[Call, int]]:
        """Yield the calls that a name passes through, for as long as it has one way to go."""
        for _ in range(_DEEPEST):
            if name is None or len(self._uses.get(name, ())) != 1:
                return
            calls, name = self._uses[name][0]
            yield from calls

    def _climb(self, effect: str, in_exp: bool) -> tuple[Node, Node] | None:
        """Follow an effect for as long as the expression is shift + scale * coordinate, or the
        exp of that, apart from terms that no later factor scales."""
        shift: Node = 0.0
        scale: Node = 1.0
        alone, found = True, None
        for call, place in itertools.islice(self._above(effect), _MOST):
            function, other = call.function, call.arguments[place - 1]
            joins, parts = ("*", "/") if in_exp else ("+", "-")
            if function in (joins, parts):
                if function == parts and place:
                    shift, scale = Call("negative", (shift,)), Call("negative", (scale,))
                adds = function == joins or place == 1
                for own, term in self._terms(other, joins, parts, adds, _DEEPEST):
                    if taken := self._take(term, in_exp):
                        shift = Call("+" if own else "-", (shift, taken))
                    alone = alone and bool(taken)
            elif function == "exp" and not in_exp:
                in_exp = True
            elif function == "negative" and not in_exp and alone:
                shift, scale = Call(function, (shift,)), Call(function, (scale,))
            elif (
                (function, place) in (("*", 0), ("*", 1), ("/", 0)) and alone and self._sign(other)
            ):
                self._replaced.add(id(other))
                shift, scale = Call(function, (shift, other)), Call(function, (scale, other))
            else:
                break
            if any(isinstance(node, Name) for part in (shift, scale) for node in walk(part)):
                found = shift, scale
        return found

    def _terms(
        self, node: Node, joins: str, parts: str, adds: bool, depth: int
    ) -> Iterator[tuple[bool, Node]]:
        """Yield the terms of a sum or the factors of a product, and whether each counts upwards."""
        if isinstance(node, Name) and depth and len(self._uses[node.id]) == 1:
            node = self._definitions.get(node.id, node)
        if isinstance(node, Call) and node.function in (joins, parts) and depth:
            first, second = node.arguments
            yield from self._terms(first, joins, parts, adds, depth - 1)
            yield from self._terms(
                second, joins, parts, adds == (node.function == joins), depth - 1
            )
        else:
            yield adds, node

    def _take(self, term: Node, in_exp: bool) -> Call | None:
        """Return what a term adds to the shift, if it is of shared parameters alone."""
        if len(self._taken) > _MOST or id(term) in self._taken:
            return None
        if not (self._sign(term) if in_exp else self._is_shared(term)):
            return None
        self._taken.add(id(term))
        if not in_exp or self._sign(term) == "positive":
            self._replaced.add(id(term))
        return Call("log", (Call("abs", (term,)),)) if in_exp else Call("+", (0.0, term))

    def _classify(self) -> None:
        """Note the sign of each parameter, and of each definition of parameters alone."""
        prior = self._model.prior
        for name, (low, _) in prior.supports().items():
            continuous = not prior.marginals[name].family.discrete
            self._signs[name] = continuous * ("positive" if low >= 0 else "not zero")
        needs = {name: formula.names() for name, formula in self._model.definitions.items()}
        for name in in_dependency_order(needs, self._model.place):
            if self._is_shared(self._definitions[name]):
                self._signs[name] = self._sign(self._definitions[name])

    def _is_shared(self, node: Node) -> bool:
        return Formula(node, "").names() <= self._signs.keys()

    def _sign(self, node: Node) -> str:
        """Return "positive" or "not zero" for a formula of shared parameters that surely is so."""
        if not self._is_shared(node):
            return ""
        match node:
            case Name(id=name):
                return self._signs[name]
            case Call(function="exp"):
                return "positive"
            case Call(function="sqrt" | "^", arguments=(base, *_)) if (
                self._sign(base) == "positive"
            ):
                return "positive"
            case Call(function="*" | "/", arguments=both):
                return min(map(self._sign, both))
        return "positive" if isinstance(node, float) and 0 < node < np.inf else ""


def _trees(stated: Any) -> Iterator[Node]:
    if isinstance(stated, Mapping | list):
        for item in stated.values() if isinstance(stated, Mapping) else stated:
            yield from _trees(item)
    elif isinstance(stated, str):
        # A label need not be a formula.
        with contextlib.suppress(InvalidArgument):
            yield parse(stated, "").tree
