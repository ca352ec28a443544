"""Arithmetic on symbols. Running a method on `Term`s records its operations instead of doing them.

The record is plain data, which `machine` interprets for many solves at once. A number stands for
itself, so zeros in a Jacobian or in a tableau cost nothing.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from tiebreak_server.modeling.ode import limits

# A Term or a float.
Symbol: TypeAlias = Any
# The name of one of the machine's operations, or a NumPy function that it must call.
Operation: TypeAlias = str | Callable[..., Any]
Vector: TypeAlias = Sequence[Symbol]


class Tape:
    """The terms of one calculation, each recorded once."""

    def __init__(self, place: str) -> None:
        self._place = place
        self._terms: dict[object, Term] = {}
        self._inputs = self._uncounted = 0

    def start_counting(self) -> None:
        """Apply the limit on operations afresh, to the terms that are recorded from now on."""
        self._uncounted = len(self._terms)

    def input(self) -> "Term":
        term = self.record("input", (), (self._inputs,))
        term.sources = 1 << self._inputs
        self._inputs += 1
        return term

    def record(self, operation: Operation, operands: tuple, weights: tuple = ()) -> "Term":
        key = (operation, operands, weights)
        if key not in self._terms:
            limits.STEP_SIZE.check(len(self._terms) - self._uncounted, self._place)
            self._terms[key] = Term(self, len(self._terms), operation, operands, weights)
        return self._terms[key]


class Term:
    """An operation on earlier terms. `weights` are numbers that the operation itself carries."""

    __slots__ = ("number", "operands", "operation", "sources", "tape", "weights")
    # Makes a NumPy scalar on the left defer to the reflected methods.
    __array_ufunc__ = None

    def __init__(
        self, tape: Tape, number: int, operation: Operation, operands: tuple, weights: tuple
    ) -> None:
        self.tape, self.number = tape, number
        self.operation, self.operands, self.weights = operation, operands, weights
        # A bit for each input that the term depends on.
        self.sources: int = sources(operands)

    def __add__(self, other: Symbol) -> Symbol:
        for product, rest in ((self, other), (other, self)):
            if isinstance(product, Term) and product.operation == "*" and not is_zero(rest):
                return apply("multiply_add", *product.operands, rest)
        return apply("+", self, other) if isinstance(other, Term) else self._affine(1.0, other)

    def __mul__(self, other: Symbol) -> Symbol:
        return apply("*", self, other) if isinstance(other, Term) else self._affine(other, 0.0)

    def _affine(self, slope: float, offset: float) -> Symbol:
        if slope == 0:
            return np.float64(offset)
        if (slope, offset) == (1, 0):
            return self
        if self.operation == "affine" and self.weights[1] == 0:
            return self.operands[0]._affine(slope * self.weights[0], offset)
        return apply("affine", self, weights=(slope, offset))

    def __sub__(self, other: Symbol) -> Symbol:
        return apply("-", self, other) if isinstance(other, Term) else self + -other

    def __rsub__(self, other: float) -> Symbol:
        return self._affine(-1.0, other)

    def __neg__(self) -> Symbol:
        return self * -1.0

    def __truediv__(self, other: Symbol) -> Symbol:
        return apply("/", self, other)

    def __rtruediv__(self, other: float) -> Symbol:
        return apply("/", other, self) if other else 0.0

    def __abs__(self) -> Symbol:
        return apply("abs", self)

    def __lt__(self, other: Symbol) -> Symbol:
        return apply("<", self, other)

    def __le__(self, other: Symbol) -> Symbol:
        return apply("<=", self, other)

    def __gt__(self, other: Symbol) -> Symbol:
        return apply("<", other, self)

    def __ge__(self, other: Symbol) -> Symbol:
        return apply("<=", other, self)

    __radd__ = __add__
    __rmul__ = __mul__


class Memory(dict[Term, Symbol]):
    """What a solve remembers besides its time and states, each with its value after a round."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape

    def new(self) -> Term:
        """Return a value that starts at 0."""
        term = self._tape.input()
        self[term] = term
        return term


def sources(symbols: Iterable[Symbol]) -> int:
    """Return the inputs that `symbols` depend on, as a set of bits."""
    found = 0
    for symbol in symbols:
        if isinstance(symbol, Term):
            found |= symbol.sources
    return found


def depends(symbol: Symbol, inputs: int) -> bool:
    return isinstance(symbol, Term) and bool(symbol.sources & inputs)


def apply(operation: Operation, *operands: Symbol, weights: tuple = ()) -> Term:
    """Record an operation. At least one operand is a Term."""
    tape = next(operand.tape for operand in operands if isinstance(operand, Term))
    return tape.record(operation, operands, weights)


def is_zero(symbol: Symbol) -> bool:
    return not isinstance(symbol, Term) and symbol == 0


def sign(a: Symbol) -> Symbol:
    return apply("sign", a) if isinstance(a, Term) else np.sign(a)


def equal(a: Symbol, b: Symbol) -> Symbol:
    return apply("==", a, b) if isinstance(a, Term) or isinstance(b, Term) else float(a == b)


def where(condition: Symbol, a: Symbol, b: Symbol) -> Symbol:
    if not isinstance(condition, Term):
        return a if condition else b
    return a if a == b else apply("where", condition, a, b)


def _extreme(name: str, pick: Callable[..., float], symbols: Sequence[Symbol]) -> Symbol:
    terms = [symbol for symbol in dict.fromkeys(symbols) if isinstance(symbol, Term)]
    numbers = [symbol for symbol in symbols if not isinstance(symbol, Term)]
    return reduce(lambda a, b: apply(name, a, b), [*terms, pick(numbers)] if numbers else terms)


def least(*symbols: Symbol) -> Symbol:
    return _extreme("min", min, symbols)


def greatest(*symbols: Symbol) -> Symbol:
    return _extreme("max", max, symbols)


def blend(a: Symbol, b: Symbol, sixteenths: int) -> Symbol:
    """Return a * (b / a) ** (sixteenths / 16), to about 10%, for a and b of 0 or more."""
    return apply("blend", a, b, weights=(sixteenths,))


def weighted_sum(weights: Iterable[float], symbols: Iterable[Symbol]) -> Symbol:
    merged: dict[Term, float] = {}
    constant = 0.0
    for weight, symbol in zip(weights, symbols, strict=False):
        if not isinstance(symbol, Term):
            constant += weight * symbol
        elif weight:
            merged[symbol] = merged.get(symbol, 0.0) + weight
    parts = [(term, weight) for term, weight in merged.items() if abs(weight) > 1e-15]
    while len(parts) > 1:
        terms, shares = zip(*parts[:3], strict=True)
        parts[:3] = [(apply(f"mix{len(terms)}", *terms, weights=shares), 1.0)]
    return parts[0][0] * parts[0][1] + constant if parts else constant


def ancestors(symbols: Iterable[Symbol], through: int = 0) -> list[Term]:
    """Return the terms that `symbols` need, themselves included, each after its operands.

    `through`, if given, keeps only those that depend on some of these inputs.
    """
    found: set[Term] = set()
    waiting = list(symbols)
    while waiting:
        term = waiting.pop()
        if isinstance(term, Term) and term not in found and (not through or term.sources & through):
            found.add(term)
            waiting += term.operands
    return sorted(found, key=lambda term: term.number)


def substitute(symbols: Sequence[Symbol], changes: Mapping[Term, Symbol]) -> list[Symbol]:
    """Return `symbols` with some of their inputs replaced."""
    new = {old: symbol for old, symbol in changes.items() if symbol is not old}
    for term in ancestors(symbols, through=sources(new)) if new else ():
        if term.operands:
            operands = tuple(new.get(operand, operand) for operand in term.operands)
            new[term] = term.tape.record(term.operation, operands, term.weights)
    return [new.get(symbol, symbol) for symbol in symbols]
