"""Discontinuity locking: each step sees smooth rates, because their switches are held still.

A comparison, `sign` or `floor` of something that moves becomes a mode, whose value is fixed at the
start of a step. Its gap is a smooth function that changes sign where the mode should change. If
the gap is linear in time, that moment is known beforehand; `crossings` finds the others.
"""

import math
from typing import NamedTuple

from tiebreak_server.modeling.ode.calculus import derivatives
from tiebreak_server.modeling.ode.system import System
from tiebreak_server.modeling.ode.terms import (
    Symbol,
    Term,
    Vector,
    ancestors,
    apply,
    depends,
    is_zero,
    least,
    sign,
    sources,
    substitute,
    where,
)

_JUMPS, _KINKS = ("<", "<=", "sign"), ("min", "max", "abs")


class Sliding(NamedTuple):
    """A sliding mode: the rates on both sides of a switch drive the states back onto it."""

    # Whether this step slides. Like a mode, it is fixed at the step's start.
    active: Term
    # The lesser of the speeds at which the gap closes from its two sides, and their sum.
    push: Symbol
    squeeze: Symbol


class Switches:
    def __init__(self, system: System) -> None:
        self._system, self._new = system, system.time.tape.input
        moving = [y for y, f in zip(system.states, system.rates, strict=True) if not is_zero(f)]
        self._stateful, self.moving = sources(moving), sources([system.time, *moving])
        # Each mode's value, in terms of the time, the states and the modes before it.
        self._modes: dict[Term, Symbol] = {}
        # The mode that holds each gap's sign.
        self._sides: dict[Term, Term] = {}
        # When the gaps that are linear in time reach 0.
        self.flips: list[Symbol] = []
        # The other gaps, each with whether the rates jump there or only bend.
        self.gaps: dict[Term, bool] = {}
        locked = self._locked([*system.rates, *(trigger.condition for trigger in system.triggers)])
        self.rates, self.conditions = locked[: len(system.rates)], locked[len(system.rates) :]
        self.slidings: dict[Term, Sliding] = {}
        # How much each rate jumps at the switches along which a step slides.
        self.chatter: list[Symbol] = [0.0] * len(self.rates)
        self._add_sliding()

    def modes(self, time: Symbol, states: Vector) -> dict[Term, Symbol]:
        """Return the modes of a step that starts from this point."""
        known = self._system.point(time, states)
        for mode, formula in self._modes.items():
            known[mode] = substitute([formula], known)[0]
        return {mode: known[mode] for mode in self._modes}

    def rates_unless(self, freed: Term) -> list[Symbol]:
        """Return the rates, with the modes that must be searched for unlocked where `freed`.

        A branch may be undefined just past its switch, as in where(y > 1, sqrt(y - 1), 0).
        """
        searched = [(mode, f) for mode, f in self._modes.items() if self._is_searched(f)]
        return substitute(self.rates, {mode: where(freed, f, mode) for mode, f in searched})

    def _is_searched(self, formula: Term) -> bool:
        return formula.operation in ("sign", "floor") and depends(formula, self.moving)

    def _locked(self, symbols: Vector) -> list[Symbol]:
        new: dict[Symbol, Symbol] = {}
        for old in ancestors(symbols):
            operands = tuple(new.get(operand, operand) for operand in old.operands)
            term = old.tape.record(old.operation, operands, old.weights)
            if not depends(term, self.moving):
                new[old] = term
            elif term.operation == "floor":
                new[old] = self._floor(term)
            else:
                new[old] = self._switch(term) if term.operation in _JUMPS + _KINKS else term
        return [new.get(symbol, symbol) for symbol in symbols]

    def _switch(self, term: Term) -> Symbol:
        a, b = (*term.operands, 0.0)[:2]
        # a < b and b < a share a mode.
        swap = not isinstance(a, Term) or (isinstance(b, Term) and b.number > a.number)
        gap: Symbol = b - a if swap else a - b
        if term.operation in _KINKS and self._speed(gap) is None:
            # The rates are continuous here, so error control suffices once a step meets the bend.
            self.gaps.setdefault(gap, False)
            return term
        side = -self._side(gap) if swap else self._side(gap)
        match term.operation:
            case "<" | "<=":
                return apply(term.operation, side, 0.0)
            case "min" | "max":
                return where(side < 0.0, *((a, b) if term.operation == "min" else (b, a)))
        return side * a if term.operation == "abs" else side

    def _speed(self, gap: Term) -> Symbol | None:
        """Return the gap's slope if it is linear in time, or else None."""
        if depends(gap, self._stateful):
            return None
        slope = derivatives([gap], self._system.time)[0]
        return None if is_zero(slope) or depends(slope, self.moving) else slope

    def _root(self, gap: Term, speed: Symbol) -> Symbol:
        return -substitute([gap], {self._system.time: 0.0})[0] / speed

    def _mode(self, formula: Symbol) -> Term:
        mode = self._new()
        self._modes[mode] = formula
        return mode

    def _side(self, gap: Term) -> Term:
        if gap not in self._sides:
            formula, speed = sign(gap), self._speed(gap)
            if speed is None:
                self.gaps[gap] = True
            else:
                # The mode follows from the time of the flip, so rounding cannot set them at odds.
                self.flips.append(self._root(gap, speed))
                side = where(self.flips[-1] > self._system.time, -sign(speed), sign(speed))
                formula = where(speed, side, formula)
            self._sides[gap] = self._mode(formula)
        return self._sides[gap]

    def _floor(self, floor: Term) -> Term:
        value = floor.operands[0]
        speed = self._speed(value)
        if speed is None:
            mode = self._mode(floor)
            self.gaps |= {value - mode: True, value - mode - 1.0: True}
            return mode

        def end_of(level: Term) -> Symbol:
            edge = level + where(speed > 0.0, 1.0, 0.0)
            start = substitute([value], {self._system.time: 0.0})[0]
            return where(speed, (edge - start) / speed, math.inf)

        mode = self._mode(where(end_of(floor) > self._system.time, floor, floor + sign(speed)))
        self.flips.append(end_of(mode))
        return mode

    def _add_sliding(self) -> None:
        """Filippov's rule: slide at the mix of the two sides' rates that keeps the gap at 0."""
        system, rates = self._system, list(self.rates)
        for gap, mode in self._sides.items():
            if gap not in self.gaps:
                continue
            below, above = (substitute(self.rates, {mode: side}) for side in (-1.0, 1.0))
            rise, fall = (derivatives([gap], system.point(1.0, f))[0] for f in (below, above))
            if rise == fall:
                continue
            sliding = self.slidings[gap] = Sliding(self._new(), least(rise, -fall), rise - fall)
            share = rise / sliding.squeeze
            for i, (own, low, high) in enumerate(zip(self.rates, below, above, strict=True)):
                if low != high:
                    mixed = low + share * (high - low)
                    rates[i] = where(sliding.active, mixed + (rates[i] - own), rates[i])
                    self.chatter[i] += where(sliding.active, abs(high - low), 0.0)
        self.rates = rates
