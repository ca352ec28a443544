"""Build formulas as trees, and write them as the text of an experiment file."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import reduce

from tiebreak_server.modeling import limits
from tiebreak_server.modeling.formula import WORDS, Call, Name, Node, walk

TIME = Name("time")
UNDEFINED = Call("/", (0.0, 0.0))

# How tightly each operator binds, as the formula parser has it.
_BINDING = {
    "or": 1, "and": 2, "not": 3, **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 4),
    "+": 5, "-": 5, "*": 6, "/": 6, "negative": 7, "^": 8,
}  # fmt: skip
_COMPARISON, _ATOM = _BINDING["=="], 9
# Long sums are bracketed in groups of this many, which keeps their trees shallow.
_GROUP = 24
_INVERSES = {
    "sec": "cos",
    "csc": "sin",
    "cot": "tan",
    "sech": "cosh",
    "csch": "sinh",
    "coth": "tanh",
}
_PLAIN = (
    "exp",
    "abs",
    "sign",
    "floor",
    *_INVERSES.values(),
    *(f"a{f}" for f in _INVERSES.values()),
)


class Names:
    """Gives each of a source's ids a name of its own: the id itself, unless that is taken."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = {TIME.id, "inf", *WORDS, *reserved}
        self._given: dict[str, str] = {}

    def of(self, identifier: str) -> str:
        if identifier not in self._given:
            self._given[identifier] = self.fresh(identifier)
        return self._given[identifier]

    def identifier(self, name: str) -> str:
        return next((key for key, given in self._given.items() if given == name), name)

    def fresh(self, stem: str) -> str:
        while stem in self._taken:
            stem += "_"
        self._taken.add(stem)
        return stem


def call(function: str, *arguments: Node) -> Node:
    return Call(function, arguments)


def fold(operator: str, parts: Sequence[Node], empty: float) -> Node:
    """Join any number of parts with an associative operator."""
    if len(parts) > _GROUP:
        groups = [parts[start : start + _GROUP] for start in range(0, len(parts), _GROUP)]
        return fold(operator, [fold(operator, group, empty) for group in groups], empty)
    return reduce(lambda a, b: _joined(operator, a, b), parts) if parts else empty


def _joined(operator: str, a: Node, b: Node) -> Node:
    if operator == "+" and isinstance(b, Call) and b.function == "negative":
        return call("-", a, b.arguments[0])
    return call(operator, a, b)


def product(*factors: Node) -> Node:
    return fold("*", [factor for factor in factors if factor != 1.0], 1.0)


def piecewise(pieces: Sequence[tuple[Node, Node]], otherwise: Node) -> Node:
    """Return the value of the first (value, condition) that holds."""
    for value, condition in reversed(pieces):
        otherwise = call("where", condition, value, otherwise)
    return otherwise


def elementary(name: str, x: Node) -> Node | None:
    """Apply a function of one argument, named as in Python's math module; None if unknown."""
    if name in _INVERSES:
        return call("/", 1.0, call(_INVERSES[name], x))
    if name.startswith("a") and name[1:] in _INVERSES:
        return call(f"a{_INVERSES[name[1:]]}", call("/", 1.0, x))
    return call(name, x) if name in (*_PLAIN, "log", "ceil") else None


def names_in(nodes: Iterable[Node]) -> list[str]:
    return [*dict.fromkeys(x.id for node in nodes for x in walk(node) if isinstance(x, Name))]


def renamed(node: Node, change: Callable[[str], Node]) -> Node:
    if isinstance(node, Call):
        return Call(node.function, tuple(renamed(argument, change) for argument in node.arguments))
    return change(node.id) if isinstance(node, Name) else node


def reachable(roots: Iterable[Node], definitions: Mapping[str, Node]) -> Collection[str]:
    """Return every name that `roots` use, directly or through definitions."""
    found: dict[str, None] = {}
    waiting = names_in(roots)
    while waiting:
        name = waiting.pop()
        if name not in found:
            found[name] = None
            waiting += names_in([definitions.get(name, 0.0)])
    return found


def source(node: Node, define: Callable[[str], str]) -> str | float:
    """Return a number or a formula's text. A part that would make it too long or too deep is
    handed to `define`, which returns a name for it."""
    if isinstance(node, float) and math.isfinite(node):
        return int(node) if node.is_integer() and abs(node) < 1e15 else node
    return _written(node, define)[0]


def _written(node: Node, define: Callable[[str], str]) -> tuple[str, int, int]:
    """Return the text, how tightly it binds, and its depth."""
    match node:
        case Name(id=name):
            return name, _ATOM, 0
        case str():
            return f"'{node}'", _ATOM, 0
        case float() if math.isnan(node):
            return _written(UNDEFINED, define)
        case Call(function=function, arguments=arguments):
            parts = [_written(argument, define) for argument in arguments]
        case _:
            return repr(node).removesuffix(".0"), _BINDING["negative"] if node < 0 else _ATOM, 1
    room = limits.FORMULA_LENGTH.most // (2 * len(parts))
    parts = [
        (define(text), _ATOM, 0)
        if len(text) > room or depth > limits.FORMULA_DEPTH.most // 2
        else (text, binding, depth)
        for text, binding, depth in parts
    ]
    depth = 1 + max(depth for _, _, depth in parts)
    if function not in _BINDING:
        return f"{function}({', '.join(text for text, _, _ in parts)})", _ATOM, depth
    own = _BINDING[function]
    # Only a left operand may bind as loosely as its operator, and not if that would chain.
    leftmost = own if len(parts) == 2 and own != _COMPARISON and function != "^" else own + 1
    texts = [
        text if binding >= (own + 1 if index else leftmost) else f"({text})"
        for index, (text, binding, _) in enumerate(parts)
    ]
    if len(parts) == 1:
        return ("-" if function == "negative" else "not ") + texts[0], own, depth
    return ("^" if function == "^" else f" {function} ").join(texts), own, depth
