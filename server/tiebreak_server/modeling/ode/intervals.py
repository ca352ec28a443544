"""Interval arithmetic over one step, which shows what the formulas may do between its stages."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from tiebreak_server.modeling.ode.calculus import derivatives
from tiebreak_server.modeling.ode.terms import (
    Symbol,
    Term,
    Vector,
    ancestors,
    apply,
    depends,
    greatest,
    least,
    sources,
    substitute,
    where,
)

Interval = tuple[Symbol, Symbol]

# A step must end in the upper half of any peak that it meets. Its error estimate then sees it.
_PEAK_RATIO = 2.0
# A pulse that changes by more than this factor is felt by the stages at one end alone.
_FOOT_RATIO = 1e3
# A sigmoid does most of its rising while its argument is within this of 0.
_SIGMOID_WIDTH = 1.0
# The most that the angle of a sine in a switch may change, so that four points show its shape.
_MOST_ANGLE = 2.0


def _hull(values: Sequence[Symbol]) -> Interval:
    return least(*values), greatest(*values)


def _size(values: Sequence[Symbol]) -> Symbol:
    return greatest(*map(abs, values))


def _nearest_zero(interval: Interval) -> Symbol:
    return least(greatest(interval[0], 0.0), interval[1])


def _passes(interval: Interval, angle: float) -> Symbol:
    low, high = (apply("floor", (end - angle) * (0.5 / math.pi)) for end in interval)
    return low < high


def _image(term: Term, operands: Sequence[Interval]) -> Interval:
    """Return the range of one operation, given those of its operands."""
    name, first = term.operation, operands[0]

    def at(*point: Symbol) -> Symbol:
        return term.tape.record(name, point, term.weights)

    if name in ("*", "multiply_add"):
        if term.operands[0] is term.operands[1]:
            low, high = (x * x for x in (_nearest_zero(first), _size(first)))
        else:
            low, high = _hull([a * b for a in first for b in operands[1]])
        return (low, high) if name == "*" else (low + operands[2][0], high + operands[2][1])
    if name in ("sin", "cos"):
        top = math.pi / 2 if name == "sin" else 0.0
        low, high = _hull([at(end) for end in first])
        return where(_passes(first, top + math.pi), -1.0, low), where(
            _passes(first, top), 1.0, high
        )
    if name == "==":
        return 0.0, 1.0
    # Every other function is taken to be monotonic, except that it may turn at 0.
    if callable(name):
        points = [*zip(*operands, strict=True), tuple(map(_nearest_zero, operands))]
    else:
        firsts = [*first, _nearest_zero(first)] if name in ("abs", "^") else first
        points = list(itertools.product(firsts, *operands[1:]))
    return _hull([at(*point) for point in dict.fromkeys(points)])


class Bounds:
    """The values that terms take during a step, from the time and states at its two ends."""

    def __init__(
        self,
        start: Mapping[Term, Symbol],
        end: Mapping[Term, Symbol],
        rates: Mapping[Term, Symbol],
        gaps: Vector,
    ) -> None:
        """rates: of the time and of each state that moves. gaps: of the switches."""
        self._start, self._end, self._moving = start, end, sources(rates)
        # The time, and the states that change at a constant rate.
        self._clocks = {x: rate for x, rate in rates.items() if not depends(rate, self._moving)}
        self._others = sources(rates.keys() - self._clocks.keys())
        self._known: dict[Term, Interval] = {x: _hull(self.ends(x)) for x in rates}
        self._terms = ancestors([*rates.values(), *gaps], through=self._moving)
        self._in_rates, self._in_gaps = set(ancestors(rates.values())), set(ancestors(gaps))
        # The terms that are built on a difference, on an exponential, and on a sharp extreme.
        self._shifted = self._built_on(self._is_difference)
        self._exponential = self._built_on(lambda term: term.operation in ("grow", "^"))
        self._turning = self._built_on(self._has_extreme)

    def _built_on(self, test: Callable[[Term], bool]) -> set[Term]:
        found: set[Term] = set()
        for term in self._terms:
            if found.intersection(term.operands) or test(term):
                found.add(term)
        return found

    @staticmethod
    def _is_difference(term: Term) -> bool:
        return term.operation == "-" or (term.operation == "affine" and math.prod(term.weights) < 0)

    def _has_extreme(self, term: Term) -> bool:
        """Error control resolves the states themselves, so a term of the states counts only if it
        measures a distance, as (y - a)^2 does, or is periodic."""
        name, moving = term.operation, self._moving_operands(term)
        even = callable(name) or name in ("abs", "^") or len(set(moving)) < len(moving)
        if name in ("sin", "cos") or (self.is_timed(term) and (even or len(moving) > 1)):
            return True
        return term in self._shifted and (even or (name in ("min", "max") and len(moving) > 1))

    def _moving_operands(self, term: Term) -> list[Term]:
        return [operand for operand in term.operands if depends(operand, self._moving)]

    def ends(self, symbol: Symbol) -> Interval:
        return substitute([symbol], self._start)[0], substitute([symbol], self._end)[0]

    def is_timed(self, symbol: Symbol) -> bool:
        """Return whether only clocks move `symbol`, so that its range is a rigorous one."""
        return depends(symbol, self._moving) and not depends(symbol, self._others)

    def turns(self, symbol: Symbol) -> bool:
        return symbol in self._turning

    def range(self, symbol: Symbol) -> Interval:
        if not self.turns(symbol):
            return _hull(self.ends(symbol))
        if not self.is_timed(symbol):
            return self._natural(symbol)
        # The monotonicity test. Without it, a term that names the time twice is far too wide.
        falls, rises = self._natural(derivatives([symbol], self._clocks)[0])
        monotonic = greatest(falls, -rises) >= 0.0
        (low, high), (lowest, highest) = _hull(self.ends(symbol)), self._natural(symbol)
        return where(monotonic, low, lowest), where(monotonic, high, highest)

    def _natural(self, symbol: Symbol) -> Interval:
        known = self._known
        for term in ancestors([symbol], through=self._moving):
            if term in known:
                continue
            if self.is_timed(term) or self.turns(term):
                known[term] = _image(term, [known.get(x, (x, x)) for x in term.operands])
            else:
                known[term] = _hull(self.ends(term))
        return known.get(symbol, (symbol, symbol))

    def pulses(self) -> Iterator[Symbol]:
        """Yield tests, any of which is true if the step may have passed over a smooth pulse."""
        for term in self._terms:
            name = term.operation
            if name in ("grow", "^") or callable(name):
                yield from self._peaks_and_sigmoids(term)
            if name in ("*", "multiply_add", "/"):
                yield from self._products(term)
            if name in ("+", "-", "multiply_add") and self.is_timed(term):
                yield from self._cancellations(term)
            if name in ("sin", "cos") and term in self._in_gaps and not self.is_timed(term):
                before, after = self.ends(term.operands[0])
                yield abs(after - before) > _MOST_ANGLE

    def _peaks_and_sigmoids(self, term: Term) -> Iterator[Symbol]:
        if self.turns(term):
            image = _image(term, [self.range(operand) for operand in term.operands])
            yield _size(image) > _PEAK_RATIO * _size(self.ends(term))
        if term.operation != "^" and (self.is_timed(term) or term in self._shifted):
            low, high = self.range(self._moving_operands(term)[0])
            yield least(-low, high) > _SIGMOID_WIDTH
        elif term.operation == "^" and self.is_timed(term):
            # A Hill function is a sigmoid of the logarithm of its power.
            low, high = _hull(self.ends(term))
            yield least(1.0 / abs(low), high) > math.exp(_SIGMOID_WIDTH)

    def _products(self, term: Term) -> Iterator[Symbol]:
        a, b = term.operands[:2]
        if term.operation == "/" and self.turns(b):
            yield _PEAK_RATIO * abs(_nearest_zero(self.range(b))) < least(*map(abs, self.ends(b)))
        if a is not b and self.is_timed(a) and self.is_timed(b):
            # One factor may rise while the other falls, as in t * exp(-k * t).
            first, second = self.ends(a), self.ends(1.0 / b if term.operation == "/" else b)
            seen = _size([x * y for x, y in zip(first, second, strict=True)])
            yield _size(first) * _size(second) > _PEAK_RATIO * seen

    def _cancellations(self, term: Term) -> Iterator[Symbol]:
        """Two steep parts may hide each other, as in exp(-a * t) - exp(-b * t)."""
        *factors, last = term.operands
        if all(self._exponential.intersection(part) for part in (factors, [last])):
            before, after = self.ends(term)
            for part in (apply("*", *factors) if factors[1:] else factors[0], last):
                low, high = _hull([abs(end) for end in self.ends(part)])
                yield high > greatest(_FOOT_RATIO * low, _PEAK_RATIO * abs(after - before))

    def feet(self) -> Iterator[Symbol]:
        """Yield tests, any of which is true if only one end of the step is on a pulse."""
        for term in self._terms:
            name, first = term.operation, 1 if term.operation == "/" else 0
            shaping = term in self._in_rates and (name in ("grow", "^", "/") or callable(name))
            if shaping and self._turning.intersection(term.operands[first:]):
                low, high = _hull([abs(end) for end in self.ends(term)])
                yield high > _FOOT_RATIO * low
