"""Check formulas against their scope, and turn them into a list of NumPy calls.

Shared subexpressions are computed once and constants are folded. Broadcasting does the rest: a
term that involves only parameters, or only the design, never grows to the size of the table.
"""

import graphlib
import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tiebreak_server.modeling import limits, overflow
from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.caching import cached, immutable
from tiebreak_server.modeling.formula import Call, Formula, Name, Node
from tiebreak_server.modeling.functions import CONSTANTS, FUNCTIONS, Function, Plugins
from tiebreak_server.modeling.plugins import Plugin, is_distribution
from tiebreak_server.modeling.problems import problem, unknown


def label_code(label: str) -> float:
    """Return the number that stands for a label in arrays; it is the same in every process."""
    digest = hashlib.blake2b(label.encode(errors="replace"), digest_size=6).digest()
    return float(int.from_bytes(digest))


@immutable()
class Scope:
    """What the names in a formula may refer to."""

    inputs: Collection[str]
    definitions: Mapping[str, Formula] = field(default_factory=dict)
    # Inputs that hold labels, with the labels each allows; empty if it allows any.
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    plugins: Plugins = field(default_factory=dict)
    # The form in which an input that allows any label holds one.
    plain_label: Callable[[str], str] = str
    # Forms such as at(state, time). Each returns the name of an input that the caller will supply.
    forms: Mapping[str, Callable[[Call, str], str]] = field(default_factory=dict)


class Instruction(NamedTuple):
    function: str
    apply: Callable[..., Array]
    operands: tuple[int, ...]
    target: int


def in_dependency_order(needs: Mapping[str, Iterable[str]], place: str) -> list[str]:
    """Order the keys of `needs` so that each follows the keys that it uses."""
    graph = {name: sorted(set(used) & needs.keys()) for name, used in needs.items()}
    try:
        return list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1][:20])
        raise problem(place, f"these depend on each other in a cycle: {cycle}.") from None


class Program:
    """Several formulas, evaluated together on arrays that broadcast against each other."""

    def __init__(self, formulas: Sequence[Formula], scope: Scope) -> None:
        self.inputs: dict[str, int] = {}
        self.instructions: list[Instruction] = []
        # A value for each constant, and None for each input and result.
        self.slots: list[Any] = []
        self._scope = scope
        self._known: dict[object, int] = {}
        self._symmetric: dict[int, Instruction] = {}
        for name in self._needed_definitions(formulas):
            definition = scope.definitions[name]
            self._known[name] = self._compile(definition.tree, definition.place)
        self.outputs = [self._compile(formula.tree, formula.place) for formula in formulas]

    @quiet
    def __call__(self, values: Values) -> list[Array]:
        return self.run(values)

    def run(self, values: Values) -> list[Array]:
        """Evaluate, for a caller that has already silenced NumPy's warnings."""
        slots = self.slots.copy()
        for name, slot in self.inputs.items():
            slots[slot] = values[name]
        for apply, operands, target, spent in self._schedule:
            if len(operands) == 2:
                slots[target] = apply(slots[operands[0]], slots[operands[1]])
            else:
                slots[target] = apply(*[slots[operand] for operand in operands])
            for slot in spent:
                slots[slot] = None
        return [slots[output] for output in self.outputs]

    @cached
    def _schedule(self) -> list[tuple[Callable[..., Array], tuple[int, ...], int, set[int]]]:
        """The instructions, each with the slots that it is the last to read. Freeing those lets
        the next result take memory that is still in the CPU's cache."""
        needed, schedule, risky = set(self.outputs), [], overflow.at_risk(self)
        for step in reversed(self.instructions):
            _, apply, operands, target = step
            if target in risky:
                apply = partial(overflow.mended, self, step)
                operands += tuple(self.inputs.values())
            schedule.append((apply, operands, target, set(operands) - needed))
            needed.update(operands)
        return schedule[::-1]

    def applies(self, functions: Collection[str], to: Collection[str]) -> bool:
        """Return whether any of `functions` is applied to something that depends on `to`."""
        dependent = {slot for name, slot in self.inputs.items() if name in to}
        for function, _, operands, target in self.instructions:
            if dependent.intersection(operands):
                if function in functions:
                    return True
                dependent.add(target)
        return False

    def inputs_of(self, outputs: slice) -> set[str]:
        """Return the names of the inputs that some of the outputs depend on."""
        needed = set(self.outputs[outputs])
        for step in reversed(self.instructions):
            if step.target in needed:
                needed.update(step.operands)
        return {name for name, slot in self.inputs.items() if slot in needed}

    def _needed_definitions(self, formulas: Sequence[Formula]) -> list[str]:
        definitions = self._scope.definitions
        needs: dict[str, set[str]] = {}
        waiting = sorted({name for formula in formulas for name in formula.names()})
        while waiting:
            name = waiting.pop()
            if name in definitions and name not in needs:
                limits.OPERATIONS.check(len(needs), definitions[name].place)
                needs[name] = definitions[name].names()
                waiting += sorted(needs[name])
        place = definitions[next(iter(needs))].place.rpartition(".")[0] if needs else ""
        return in_dependency_order(needs, place)

    def _slot(self, key: object, value: object = None) -> int:
        if key not in self._known:
            self._known[key] = len(self.slots)
            self.slots.append(value)
        return self._known[key]

    def _constant(self, value: Array | float) -> int:
        return self._slot(("constant", float(value).hex()), np.float64(value))

    def _input(self, name: str) -> int:
        return self.inputs.setdefault(name, self._slot(name))

    def _compile(self, node: Node, place: str) -> int:
        match node:
            case Name(id=name):
                return self._name(name, place)
            case Call(function=form) if form in self._scope.forms:
                return self._input(self._scope.forms[form](node, place))
            case Call(function="==" | "!=") if any(map(self._is_label, node.arguments)):
                return self._emit(node.function, self._compared_labels(node, place), place)
            case Call(function="^", arguments=(base, 2.0)):
                return self._emit("square", (self._compile(base, place),), place)
            case Call(function=function, arguments=arguments):
                self._function(function, place)
                return self._emit(
                    function, tuple(self._compile(a, place) for a in arguments), place
                )
            case str():
                raise problem(place, f"the label {node!r} can only be compared, with == or !=.")
        return self._constant(node)

    def _name(self, name: str, place: str) -> int:
        scope = self._scope
        if name in scope.definitions:
            return self._known[name]
        if name in scope.labels:
            example = next(iter(scope.labels[name]), "label")
            raise problem(place, f"{name} holds labels. Compare it, as in {name} == {example!r}.")
        if name in scope.inputs:
            return self._input(name)
        if name in CONSTANTS:
            return self._constant(CONSTANTS[name])
        raise unknown(place, "name", name, [*scope.inputs, *scope.definitions, *CONSTANTS])

    def _is_label(self, node: Node) -> bool:
        return isinstance(node, str) or (isinstance(node, Name) and node.id in self._scope.labels)

    def _compared_labels(self, comparison: Call, place: str) -> tuple[int, ...]:
        slots = []
        for side, other in zip(comparison.arguments, comparison.arguments[::-1], strict=True):
            if isinstance(side, str):
                allowed = self._scope.labels.get(other.id) if isinstance(other, Name) else None
                if allowed and side not in allowed:
                    raise unknown(place, "label", side, allowed)
                slots.append(
                    self._constant(label_code(side if allowed else self._scope.plain_label(side)))
                )
            elif isinstance(side, Name) and side.id in self._scope.labels:
                slots.append(self._input(side.id))
            elif isinstance(side, Name) and isinstance(other, Name):
                raise problem(place, f"put a label in quotes: {other.id} == {side.id!r}.")
            else:
                self._compile(side, place)
                raise problem(place, "a label can only be compared with a variable of labels.")
        return tuple(slots)

    def _function(self, name: str, place: str) -> Function:
        plugins = self._scope.plugins
        if name in FUNCTIONS:
            return FUNCTIONS[name]
        if name in plugins and is_distribution(plugins[name]):
            raise problem(place, f"{name} is a distribution, so it cannot be used as a number.")
        if name in plugins:
            return Function(Plugin(name, plugins[name]), 1, np.inf)
        error = unknown(place, "function", name, filter(str.isidentifier, [*plugins, *FUNCTIONS]))
        raise type(error)(f"{error} A function of your own must be registered as a plugin.")

    @quiet
    def _emit(self, name: str, operands: tuple[int, ...], place: str) -> int:
        function = self._function(name, place)
        if not function.fewest <= len(operands) <= function.most:
            wanted = f"{function.fewest}{' or more' if function.most > function.fewest else ''}"
            raise problem(place, f"{name} takes {wanted} argument(s), not {len(operands)}.")
        constants = [self.slots[operand] for operand in operands]
        if name in FUNCTIONS and all(value is not None for value in constants):
            return self._constant(function.apply(*constants))
        if name == "-" and constants[0] == 1 and (step := self._symmetric.get(operands[1])):
            # 1 - expit(x) is expit(-x), which keeps its digits where it is small.
            return self._emit(step.function, (self._emit("negative", step.operands, place),), place)
        key = (name, operands)
        if key not in self._known:
            limits.OPERATIONS.check(len(self.instructions) + 1, place)
            self.instructions.append(Instruction(name, function.apply, operands, self._slot(key)))
            if name in ("expit", "normal_cdf"):
                self._symmetric[self._known[key]] = self.instructions[-1]
        return self._known[key]
