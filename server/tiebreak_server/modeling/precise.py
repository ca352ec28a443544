"""Evaluate a probability again where rounding has made it 0 or 1.

In floating point, expit(40) is 1 and exp(-800) is 0, so a reading that is merely improbable would
look impossible. Here a number is an ordinary head plus a tail that is kept as a logarithm, and the
tail survives sums, products and ratios: 1 - (0.5 + 0.5 * expit(900)) is exp(-900) / 2.
"""

from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.distribution import scalar

if TYPE_CHECKING:
    from tiebreak_server.modeling.program import Program

# A term this much smaller than another would lose half its digits in their sum.
_SMALL = 1e-8
# exp of less than this neither overflows nor underflows.
_LOG_RANGE = 600.0


class Tail(NamedTuple):
    """sign * exp(log)."""

    sign: Array
    log: Array

    @classmethod
    def of(cls, x: Array) -> "Tail":
        return cls(np.sign(x), np.log(abs(x)))

    def plus(self, other: "Tail") -> "Tail":
        top = np.nan_to_num(np.maximum(self.log, other.log), neginf=0.0)
        total = self.sign * np.exp(self.log - top) + other.sign * np.exp(other.log - top)
        return Tail(np.sign(total), top + np.log(abs(total)))

    def times(self, other: "Tail", power: int = 1) -> "Tail":
        return Tail(self.sign * other.sign, self.log + power * other.log)


class Number(NamedTuple):
    """head + sign * exp(log)."""

    head: Array
    sign: Array = scalar(0)
    log: Array = scalar(-np.inf)

    @property
    def tail(self) -> Tail:
        return Tail(self.sign, self.log)

    def total(self) -> Tail:
        return Tail.of(self.head).plus(self.tail)

    def log_value(self) -> Array:
        sign, log = self.total()
        return np.where(sign < 0, -np.inf, log)

    def log_complement(self) -> Array:
        return _subtract(_ONE, self).log_value()


_ONE, _TWO = Number(scalar(1)), Number(scalar(2))


def _where(condition: Array, a: Number, b: Number) -> Number:
    return Number(*(np.where(condition, x, y) for x, y in zip(a, b, strict=True)))


def _negative(a: Number) -> Number:
    return Number(-a.head, -a.sign, a.log)


def _add(a: Number, b: Number) -> Number:
    tiny_a, tiny_b = abs(a.head) < _SMALL * abs(b.head), abs(b.head) < _SMALL * abs(a.head)
    moved = Tail.of(a.head * tiny_a + b.head * tiny_b)
    return Number(a.head * ~tiny_a + b.head * ~tiny_b, *a.tail.plus(b.tail).plus(moved))


def _subtract(a: Number, b: Number) -> Number:
    return _add(a, _negative(b))


def _multiply(a: Number, b: Number) -> Number:
    head, tail = a.head * b.head, a.tail.times(b.total()).plus(b.tail.times(Tail.of(a.head)))
    huge = Number(scalar(0), *a.total().times(b.total()))
    return _where(np.isinf(head) & (huge.log < np.inf), huge, Number(head, *tail))


def _divide(a: Number, b: Number) -> Number:
    head = np.where(b.log < np.log(abs(b.head)), a.head / b.head, 0.0)
    left = a.tail.plus(Tail.of(np.where(head == 0, a.head, 0.0))).plus(b.tail.times(Tail.of(-head)))
    return Number(head, *left.times(b.total(), -1))


def _exp(x: Array) -> Number:
    near_one = _where(abs(x) < 1e-3, Number(scalar(1), *Tail.of(np.expm1(x))), Number(np.exp(x)))
    return _where(abs(x) < _LOG_RANGE, near_one, Number(scalar(0), scalar(1), x))


def _power(a: Number, b: Number) -> Number:
    near_one = np.log1p(a.sign * np.exp(a.log))
    log_base = np.where(a.head == 1, near_one, np.where(a.total().sign < 0, np.nan, a.total().log))
    return _exp((b.head + b.sign * np.exp(b.log)) * log_base)


def _sigmoid(log_cdf: Callable[[Array], Array], x: Array) -> Number:
    return Number((x > 0) * 1.0, np.where(x > 0, -1.0, 1.0), log_cdf(-abs(x)))


def _extreme(sign: int, *numbers: Number) -> Number:
    return reduce(lambda a, b: _where(_subtract(a, b).total().sign == sign, a, b), numbers)


_OF_NUMBERS: dict[str, Callable[..., Number]] = {
    "+": _add, "-": _subtract, "*": _multiply, "/": _divide, "negative": _negative,
    "^": _power, "pow": _power, "square": lambda a: _multiply(a, a),
    "where": lambda condition, a, b: _where(condition.head != 0, a, b),
    "min": lambda *numbers: _extreme(-1, *numbers), "max": lambda *numbers: _extreme(1, *numbers),
    "clip": lambda a, low, high: _extreme(-1, _extreme(1, a, low), high),
}  # fmt: skip
_OF_FLOATS: dict[str, Callable[[Array], Number]] = {
    "exp": _exp,
    "expm1": lambda x: _subtract(_exp(x), _ONE),
    "expit": lambda x: _sigmoid(special.log_expit, x),
    "normal_cdf": lambda x: _sigmoid(special.log_ndtr, x),
    "tanh": lambda x: _subtract(_multiply(_TWO, _sigmoid(special.log_expit, 2 * x)), _ONE),
    "erf": lambda x: _subtract(_multiply(_TWO, _sigmoid(special.log_ndtr, 2**0.5 * x)), _ONE),
    "erfc": lambda x: _multiply(_TWO, _sigmoid(special.log_ndtr, -(2**0.5) * x)),
}


def evaluate(program: "Program", values: Values, result: int) -> Number:
    """Return one slot of `program`. Only its last steps, where tails matter, cost extra."""
    wanted = {result}
    for step in reversed(program.instructions):
        if step.target in wanted and step.function in _OF_NUMBERS:
            wanted.update(step.operands)
    floats = program.slots.copy()
    for name, slot in program.inputs.items():
        floats[slot] = values[name]
    numbers: dict[int, Number] = {}

    def number(slot: int) -> Number:
        return numbers.get(slot) or Number(floats[slot])

    for function, apply, operands, target in program.instructions:
        if target > result:
            break
        if target in wanted and function in _OF_NUMBERS:
            numbers[target] = _OF_NUMBERS[function](*map(number, operands))
        elif target in wanted and function in _OF_FLOATS:
            numbers[target] = _OF_FLOATS[function](floats[operands[0]])
        floats[target] = apply(*[floats[operand] for operand in operands])
    return number(result)
