"""Parse a formula into a small tree. Python's parser reads the syntax; nothing is executed."""

import ast
import re
from collections.abc import Iterator
from dataclasses import field

from tiebreak_server.modeling import limits
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.problems import brief, problem


@immutable(eq=True)
class Name:
    id: str


@immutable(eq=True)
class Call:
    """A function, a distribution or an operator, applied to arguments."""

    function: str
    arguments: tuple["Node", ...]


# A float is a number, and a str is a quoted label.
Node = float | str | Name | Call


@immutable(eq=True)
class Formula:
    tree: Node
    place: str = field(compare=False)

    def names(self) -> set[str]:
        return {node.id for node in walk(self.tree) if isinstance(node, Name)}


NAME = r"[^\W\d]\w*"
WORDS = ("and", "or", "not")
_TOKEN = re.compile(
    rf"""(?P<label>'[^']*'|"[^"]*")|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"""
    rf"|(?P<name>{NAME})|(?P<symbol>\*\*|[<>=!]=|[-+*/%^(),<>])|(?P<other>\S)"
)
_OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Mod: "%", ast.Pow: "^",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.And: "and", ast.Or: "or", ast.Not: "not", ast.USub: "negative",
}  # fmt: skip
_SYNTAX_HELP = "Check its brackets and commas, and write * for every product."


def parse(source: str | float, place: str) -> Formula:
    """Parse `source`, which stands at `place` in the experiment file."""
    if not isinstance(source, str):
        return Formula(float(source), place)
    limits.FORMULA_LENGTH.check(len(source), place)
    # Operands become placeholders, so that `lambda` is a name and Python sees none of the text.
    operands: list[Node] = []
    tokens = []
    for match in _TOKEN.finditer(source):
        text, kind = match.group(), match.lastgroup
        if kind == "other":
            raise problem(place, f"{text!r} has no meaning in the formula {brief(source)}.")
        if kind == "symbol" or text in WORDS:
            tokens.append("**" if text == "^" else text)
            continue
        tokens.append(f"_{len(operands)}")
        operands.append(
            Name(text) if kind == "name" else float(text) if kind == "number" else text[1:-1]
        )
    try:
        syntax = ast.parse(" ".join(tokens), mode="eval").body
        return Formula(_convert(syntax, operands, 0), place)
    except (RecursionError, MemoryError):
        raise limits.FORMULA_DEPTH.exceeded(place) from None
    except SyntaxError as error:
        if "too many nested" in str(error):
            raise limits.FORMULA_DEPTH.exceeded(place) from None
        raise problem(place, f"cannot read the formula {brief(source)}. {_SYNTAX_HELP}") from None


def _convert(syntax: ast.expr, operands: list[Node], depth: int) -> Node:
    if depth > limits.FORMULA_DEPTH.most:
        raise RecursionError

    def call(function: str, *parts: ast.expr) -> Node:
        return Call(function, tuple(_convert(part, operands, depth + 1) for part in parts))

    match syntax:
        case ast.Name(id=placeholder):
            return operands[int(placeholder[1:])]
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _convert(operand, operands, depth + 1)
        case ast.UnaryOp(op=op, operand=operand):
            return call(_OPERATORS[type(op)], operand)
        case ast.BinOp(left=left, op=op, right=right):
            return call(_OPERATORS[type(op)], left, right)
        case ast.BoolOp(op=op, values=parts):
            return call(_OPERATORS[type(op)], *parts)
        case ast.Compare(left=left, ops=ops, comparators=rest):
            pairs = zip(ops, [left, *rest], rest, strict=False)
            links = tuple(call(_OPERATORS[type(op)], a, b) for op, a, b in pairs)
            return links[0] if len(links) == 1 else Call("and", links)
        case ast.Call(func=ast.Name(id=placeholder), args=parts, keywords=[]):
            if isinstance(function := operands[int(placeholder[1:])], Name):
                return call(function.id, *parts)
    raise SyntaxError


def walk(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Call):
        for argument in node.arguments:
            yield from walk(argument)
