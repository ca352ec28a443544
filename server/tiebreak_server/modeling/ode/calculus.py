"""What the solver reads from the form of the rates: derivatives, factors and magnitudes."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np

from tiebreak_server.modeling.ode.terms import (
    Symbol,
    Term,
    Vector,
    ancestors,
    apply,
    depends,
    equal,
    greatest,
    is_zero,
    least,
    sources,
    where,
)
from tiebreak_server.modeling.program import Instruction


def _exp(a: Symbol) -> Symbol:
    return apply("grow", 1.0, a, 1.0)


def _power(base: Symbol, exponent: Symbol) -> Symbol:
    if isinstance(exponent, Term) or exponent not in (0.5, *range(1, 9)):
        return apply("^", base, exponent)
    return apply("sqrt", base) if exponent == 0.5 else math.prod([base] * int(exponent))


def _round(a: Symbol) -> Symbol:
    """Round as NumPy does, with ties going to the even number."""
    up, down = apply("floor", a + 0.5), -apply("floor", 0.5 - a)
    return where(equal(up, down), up, 2.0 * apply("floor", 0.5 * up))


# Formula functions in the machine's operations. It calls NumPy for all others.
_TRANSLATIONS: dict[str, Callable[..., Symbol]] = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "negative": lambda a: -a,
    "square": lambda a: a * a,
    "^": _power,
    "pow": _power,
    "%": lambda a, b: a - b * apply("floor", apply("/", a, b)),
    "ceil": lambda a: -apply("floor", -a),
    "round": _round,
    ">": lambda a, b: b < a,
    ">=": lambda a, b: b <= a,
    "!=": lambda a, b: 1.0 - equal(a, b),
    "not": lambda a: equal(a, 0.0),
    "and": lambda *parts: reduce(lambda rest, part: where(part, rest, 0.0), parts, 1.0),
    "or": lambda *parts: reduce(lambda rest, part: where(part, 1.0, rest), parts, 0.0),
    "min": least,
    "max": greatest,
    "clip": lambda a, low, high: least(greatest(a, low), high),
    "exp": _exp,
    "expit": lambda a: 1.0 / (1.0 + _exp(-a)),
    "ln": lambda a: apply("log", a),
    "log10": lambda a: apply("log", a) * (1 / math.log(10)),
}
_SAME = ("/", "<", "<=", "==", "where", "abs", "sign", "floor", "sqrt", "log", "sin", "cos")


def translate(instruction: Instruction, operands: Sequence[Symbol]) -> Symbol:
    """Apply one instruction of a formula to symbols."""
    name = instruction.function
    if not any(isinstance(operand, Term) for operand in operands):
        return np.float64(instruction.apply(*map(np.float64, operands)))
    if name in _TRANSLATIONS:
        return _TRANSLATIONS[name](*operands)
    return apply(name if name in _SAME else instruction.apply, *operands)


# Each takes a term and its operands, and gives the term's partial derivative by each operand.
_PARTIALS: dict[object, Callable[..., tuple]] = {
    "+": lambda term, a, b: (1.0, 1.0),
    "-": lambda term, a, b: (1.0, -1.0),
    "*": lambda term, a, b: (b, a),
    "/": lambda term, a, b: (apply("/", 1.0, b) if isinstance(b, Term) else 1 / b, -term / b),
    "multiply_add": lambda term, a, b, c: (b, a, 1.0),
    "affine": lambda term, a: term.weights[:1],
    "^": lambda term, a, b: (b * apply("^", a, b - 1.0), term * _log(a)),
    "grow": lambda term, a, b, c: (0.0, term * c, 0.0),
    "log": lambda term, a: (1.0 / a,),
    "sqrt": lambda term, a: (0.5 / term,),
    "sin": lambda term, a: (apply("cos", a),),
    "cos": lambda term, a: (-apply("sin", a),),
    "abs": lambda term, a: (apply("sign", a),),
}


def _log(a: Symbol) -> Symbol:
    return apply("log", a) if isinstance(a, Term) else math.log(a) if a > 0 else math.nan


def _difference_quotient(term: Term, index: int) -> Symbol:
    operands = list(term.operands)
    nudge = 1e-7 * where(operands[index], abs(operands[index]), 1.0)
    operands[index] += nudge
    return (apply(term.operation, *operands) - term) / nudge


def _chain(term: Term, slopes: Sequence[Symbol]) -> Symbol:
    """Return the derivative of `term`, given those of its operands."""
    if term.operation == "where":
        return where(term.operands[0], slopes[1], slopes[2])
    if term.operation in ("min", "max"):
        return where(equal(term, term.operands[0]), slopes[0], slopes[1])
    moving = [index for index, slope in enumerate(slopes) if not is_zero(slope)]
    if callable(term.operation):
        return sum(_difference_quotient(term, index) * slopes[index] for index in moving)
    if term.operation not in _PARTIALS:
        return 0.0
    partials = _PARTIALS[term.operation](term, *term.operands)
    return sum(partials[index] * slopes[index] for index in moving)


def derivatives(symbols: Vector, by: Term | Mapping[Term, Symbol]) -> list[Symbol]:
    """Differentiate by one input, or along a path on which several change at the rates given."""
    known: dict[Symbol, Symbol] = {by: 1.0} if isinstance(by, Term) else dict(by)
    for term in ancestors(symbols, through=sources(known)):
        if term.operands:
            known[term] = _chain(term, [known.get(operand, 0.0) for operand in term.operands])
    return [known.get(symbol, 0.0) for symbol in symbols]


def _cofactor(term: Term, cofactors: Sequence[Symbol]) -> Symbol | None:
    """Return `term` over some factor, given each operand over that factor or else None."""
    operands = term.operands
    has = [cofactor is not None for cofactor in cofactors]
    match term.operation:
        case "*" | "multiply_add" if (has[0] or has[1]) and all(has[2:]):
            first = has.index(True)
            return cofactors[first] * operands[1 - first] + sum(cofactors[2:])
        case "+" | "-" if all(has):
            return cofactors[0] + cofactors[1] * (1.0 if term.operation == "+" else -1.0)
        case "/" if has[0] and not has[1]:
            return cofactors[0] / operands[1]
        case "where" if any(has[1:]) and all(has[i] or is_zero(operands[i]) for i in (1, 2)):
            return where(operands[0], *(cofactors[i] if has[i] else 0.0 for i in (1, 2)))
        case "affine" if has[0] and term.weights[1] == 0:
            return cofactors[0] * term.weights[0]
    return None


def per_capita(rate: Symbol, state: Term) -> Symbol | None:
    """Return rate / state if the rate is written with the state as a factor, or else None."""
    known: dict[Symbol, Symbol] = {state: 1.0}
    for term in ancestors([rate]):
        if term is not state:
            known[term] = _cofactor(term, [known.get(operand) for operand in term.operands])
    return known.get(rate)


def magnitudes(symbols: Vector, sizes: Mapping[Term, Symbol]) -> list[Symbol]:
    """Return each symbol's size before cancellation, given the sizes of the inputs that vary.

    This is running error analysis: times the unit roundoff, it bounds the rounding error.
    """
    known: dict[Symbol, Symbol] = dict(sizes)
    for term in ancestors(symbols):
        moving = [index for index, operand in enumerate(term.operands) if operand in known]
        if moving:
            own = [known.get(operand, 0.0) for operand in term.operands]
            parts = (_chain(term, [x * (i == j) for j, x in enumerate(own)]) for i in moving)
            known[term] = known.get(term, abs(term)) + sum(finite(abs(part)) for part in parts)
    return [known.get(symbol, 0.0) for symbol in symbols]


def cancellations(symbols: Vector, moving: int) -> list[Symbol]:
    """Return the magnitudes that come of subtracting a constant, as in 1 - exp(-y).

    Such a difference has a rounding error that does not shrink with it.
    """
    constants: dict[Term, Symbol] = {}
    for term in ancestors(symbols, through=moving):
        still = [operand for operand in term.operands if not depends(operand, moving)]
        if term.operation == "affine" and math.prod(term.weights) < 0:
            constants[term] = abs(term.weights[1])
        elif term.operation == "-" and still:
            constants[term] = abs(still[0])
    return magnitudes(symbols, constants)


def finite(derivative: Symbol) -> Symbol:
    """Drop an infinite derivative, such as that of sqrt(y) at 0."""
    return where(abs(derivative) < 1e300, derivative, 0.0)
