"""Rewrite the formulas of [search] into forms that a `Program` can evaluate."""

from collections.abc import Iterator, Mapping
from functools import reduce

from tiebreak_server.modeling.formula import Call, Formula, Name, Node, walk
from tiebreak_server.modeling.problems import problem, unknown
from tiebreak_server.modeling.program import Scope
from tiebreak_server.modeling.variables import DesignVariable

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_CONNECTIVES = ("and", "or", "not")
# Sides that differ by less than this share of their terms are equal, so 0.1 + 0.2 <= 0.3 holds.
# The levels of a grid keep 14 digits.
_ROUNDING = 1e-13


def condition(formula: Formula) -> Formula:
    if not _is_condition(formula.tree):
        raise problem(formula.place, "a constraint must be a comparison, such as 'x * y <= 10'.")
    return formula


def _is_condition(node: Node) -> bool:
    return isinstance(node, Call) and node.function in _COMPARISONS + _CONNECTIVES


def with_inputs(
    formula: Formula, variables: Mapping[str, DesignVariable], events: list[Formula] | None = None
) -> Formula:
    """Turn previous(x) into an input of that name, and probability(event) into `probability(i)`,
    where i is the place at which the event is added to `events`."""
    place = formula.place

    def rewrite(node: Node) -> Node:
        match node:
            case Call(function="previous", arguments=(Name(id=name),)):
                if name not in variables:
                    raise unknown(place, "design variable", name, variables)
                if variables[name].count:
                    raise problem(place, f"previous takes a single value, and {name} is a list.")
                return Name(f"previous({name})")
            case Call(function="previous"):
                raise problem(place, "previous takes the name of one design variable.")
            case Call(function="probability", arguments=arguments) if events is not None:
                if len(arguments) != 1 or not _is_condition(arguments[0]):
                    raise problem(place, "probability takes one comparison, such as mu > 7.")
                events.append(Formula(arguments[0], place))
                return Name(f"probability({len(events) - 1})")
            case Call(function=function, arguments=arguments):
                return Call(function, tuple(map(rewrite, arguments)))
        return node

    return Formula(rewrite(formula.tree), place)


def clauses(formula: Formula) -> Iterator[Formula]:
    """Yield the conditions that a constraint joins with `and`."""
    if isinstance(formula.tree, Call) and formula.tree.function == "and":
        for part in formula.tree.arguments:
            yield from clauses(Formula(part, formula.place))
    else:
        yield formula


def _compares_numbers(node: Node, scope: Scope) -> bool:
    return (
        isinstance(node, Call)
        and node.function in _COMPARISONS
        and not any(
            isinstance(side, str) or (isinstance(side, Name) and side.id in scope.labels)
            for side in node.arguments
        )
    )


def _terms(node: Node) -> Iterator[Node]:
    if isinstance(node, Call) and node.function in ("+", "-", "negative"):
        for part in node.arguments:
            yield from _terms(part)
    else:
        yield Call("abs", (node,))


def tolerant(node: Node, scope: Scope) -> Node:
    """Return a condition whose comparisons allow for binary rounding."""
    if not isinstance(node, Call):
        return node
    if node.function in _CONNECTIVES:
        return Call(node.function, tuple(tolerant(part, scope) for part in node.arguments))
    if not _compares_numbers(node, scope):
        return node
    difference = Call("-", node.arguments)
    size = reduce(lambda a, b: Call("+", (a, b)), _terms(difference))
    slack = Call("*", (_ROUNDING, Call("min", (size, 1e300))))
    equal = Call("<=", (Call("abs", (difference,)), slack))
    if node.function in ("<=", ">=", "=="):
        return Call("or", (node, equal))
    return Call("and", (node, Call("not", (equal,))))


def excess(formula: Formula, scope: Scope, lists: set[str]) -> Formula | None:
    """Return by how much a comparison of single numbers is broken: 0 where it holds."""
    node = formula.tree
    if not isinstance(node, Call) or not _compares_numbers(node, scope) or node.function == "!=":
        return None
    if any(isinstance(part, Name) and part.id in lists for part in walk(node)):
        return None
    difference = Call("-", node.arguments)
    if node.function == "==":
        return Formula(difference, formula.place)
    return Formula(Call("max" if "<" in node.function else "min", (difference, 0.0)), formula.place)
