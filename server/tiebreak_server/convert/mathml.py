"""SBML's MathML, as formulas."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import libsbml

from tiebreak_server.convert.formulas import TIME, UNDEFINED, call, elementary, fold, piecewise
from tiebreak_server.modeling import limits
from tiebreak_server.modeling.formula import Node, walk
from tiebreak_server.modeling.problems import problem

_KINDS = {code: name[4:] for name, code in vars(libsbml).items() if name.startswith("AST_")}
_CONSTANTS: dict[str, Node] = {
    "NAME_TIME": TIME, "CONSTANT_E": math.e, "CONSTANT_PI": math.pi,
    "CONSTANT_TRUE": 1.0, "CONSTANT_FALSE": 0.0,
    # The value that SBML Level 3 fixes.
    "NAME_AVOGADRO": 6.02214179e23,
}  # fmt: skip
_FOLDS = {
    "PLUS": ("+", 0.0), "TIMES": ("*", 1.0), "LOGICAL_AND": ("and", 1.0), "LOGICAL_OR": ("or", 0.0),
    "FUNCTION_MIN": ("min", math.nan), "FUNCTION_MAX": ("max", math.nan),
}  # fmt: skip
_RELATIONS = {"EQ": "==", "NEQ": "!=", "LT": "<", "LEQ": "<=", "GT": ">", "GEQ": ">="}


def _quotient(a: Node, b: Node) -> Node:
    ratio = call("/", a, b)
    return call("*", call("sign", ratio), call("floor", call("abs", ratio)))


_BINARY: dict[str, Callable[[Node, Node], Node]] = {
    "MINUS": lambda a, b: call("-", a, b),
    "DIVIDE": lambda a, b: call("/", a, b),
    "POWER": lambda a, b: call("^", a, b),
    "FUNCTION_POWER": lambda a, b: call("^", a, b),
    "FUNCTION_ROOT": lambda n, x: call("sqrt", x) if n == 2 else call("^", x, call("/", 1.0, n)),
    "FUNCTION_LOG": lambda base, x: call("/", call("log", x), call("log", base)),
    "FUNCTION_QUOTIENT": _quotient,
    "FUNCTION_REM": lambda a, b: call("-", a, call("*", b, _quotient(a, b))),
    "LOGICAL_IMPLIES": lambda a, b: call("or", call("not", a), b),
}
_UNARY: dict[str, Callable[[Node], Node]] = {
    "MINUS": lambda x: call("negative", x),
    "LOGICAL_NOT": lambda x: call("not", x),
    "FUNCTION_LN": lambda x: call("log", x),
    "FUNCTION_LOG": lambda x: call("log10", x),
    "FUNCTION_ROOT": lambda x: call("sqrt", x),
    "FUNCTION_CEILING": lambda x: call("ceil", x),
    "FUNCTION_FACTORIAL": lambda x: call("exp", call("log_gamma", call("+", x, 1.0))),
}


class MathReader:
    def __init__(self, model: Any, symbol: Callable[[str], Node]) -> None:
        self._functions = {f.getId(): f for f in model.getListOfFunctionDefinitions()}
        self._symbol = symbol

    def read(self, tree: Any, place: str, local: Mapping[str, Node] | None = None) -> Node:
        """`local` has the names that mean something of their own here."""
        if tree is None:
            raise problem(place, "has no formula.")
        kind, local = _KINDS.get(tree.getType(), ""), local or {}
        if kind in _CONSTANTS:
            return _CONSTANTS[kind]
        if tree.isNumber():
            return _number(tree, kind)
        if kind == "NAME":
            name = tree.getName()
            return local[name] if name in local else self._symbol(name)
        parts = [self.read(child, place, local) for child in _children(tree, kind in _FOLDS)]
        if kind == "FUNCTION":
            return self._expanded(tree.getName(), parts, place)
        if (node := _applied(kind, parts)) is None:
            name = {"FUNCTION_DELAY": "delay", "FUNCTION_RATE_OF": "rateOf"}.get(
                kind, tree.getName()
            )
            raise problem(place, f"the function {name} cannot be converted.")
        return node

    def _expanded(self, name: str, parts: list[Node], place: str) -> Node:
        function = self._functions.get(name)
        if function is None or function.getNumArguments() != len(parts):
            raise problem(place, f"no function {name} of {len(parts)} argument(s) is defined.")
        # Tools write the functions that their version of SBML lacks as definitions that give NaN.
        if function.getBody() is not None and function.getBody().isNaN():
            raise problem(place, f"the function {name} cannot be converted.")
        local = {function.getArgument(i).getName(): part for i, part in enumerate(parts)}
        body = self.read(function.getBody(), place, local)
        # Functions that call each other twice grow exponentially, so this counts no further.
        size = sum(1 for _ in itertools.islice(walk(body), limits.OPERATIONS.most + 1))
        limits.OPERATIONS.check(size, f"{place}, function {name}")
        return body


def _number(tree: Any, kind: str) -> float:
    if kind == "REAL_E":
        # libSBML's own product of the two parts can be off in its last digit.
        return float(f"{tree.getMantissa():.17f}e{tree.getExponent()}") or tree.getValue()
    return float(tree.getValue())


def _children(tree: Any, associative: bool) -> list[Any]:
    """libSBML reads a long sum as a deep tree of pairs. This returns its terms."""
    found, waiting = [], [tree]
    while waiting:
        node = waiting.pop()
        if node is tree or (associative and node.getType() == tree.getType()):
            waiting += [node.getChild(i) for i in reversed(range(node.getNumChildren()))]
        else:
            found.append(node)
    return found


def _applied(kind: str, parts: list[Node]) -> Node | None:
    if kind in _FOLDS:
        return fold(_FOLDS[kind][0], parts, _FOLDS[kind][1])
    if relation := _RELATIONS.get(kind.removeprefix("RELATIONAL_")):
        return fold("and", [call(relation, *pair) for pair in itertools.pairwise(parts)], 1.0)
    if kind == "LOGICAL_XOR":
        return reduce(lambda a, b: call("!=", call("not", a), call("not", b)), parts or [0.0])
    if kind == "FUNCTION_PIECEWISE":
        pieces = list(zip(parts[::2], parts[1::2], strict=False))
        return piecewise(pieces, parts[-1] if len(parts) % 2 else UNDEFINED)
    if len(parts) == 2 and kind in _BINARY:
        return _BINARY[kind](*parts)
    if len(parts) != 1:
        return None
    name = kind.removeprefix("FUNCTION_").lower().replace("arc", "a")
    return _UNARY[kind](*parts) if kind in _UNARY else elementary(name, *parts)
