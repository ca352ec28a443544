"""Event location: whether a trial step passed over a switch, and where it should have ended.

Each gap is read at four points of the step's dense output, which define a cubic. A step may end
past a root only by a hair, so that the next one starts with the new mode.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tiebreak_server.modeling.ode.calculus import magnitudes
from tiebreak_server.modeling.ode.intervals import Bounds
from tiebreak_server.modeling.ode.switches import Switches
from tiebreak_server.modeling.ode.system import System
from tiebreak_server.modeling.ode.terms import (
    Symbol,
    Term,
    equal,
    greatest,
    is_zero,
    least,
    sign,
    substitute,
    weighted_sum,
    where,
)

# A switch may be late by this times the tolerance, as a share of the time.
_LATE = 1e-5
# A gap within this share of its terms' sizes is 0, as far as rounding lets one tell.
_ROUNDING = 1e-13
# Bisections find which of a cubic's roots to take, and Newton's method refines it.
_BISECTIONS, _NEWTON_STEPS = 3, 2
# From a cubic's values at 0, 1/3, 2/3 and 1 to the coefficients of its powers, and to its two
# inner Bernstein coefficients. With the end values, those bound the cubic.
_POWERS = ((1, 0, 0, 0), (-5.5, 9, -4.5, 1), (9, -22.5, 18, -4.5), (-4.5, 13.5, -13.5, 4.5))
_BERNSTEIN = ((-5 / 6, 3, -1.5, 1 / 3), (1 / 3, -1.5, 3, -5 / 6))


class Verdict(NamedTuple):
    # Whether a mode has changed by the step's end.
    crossed: Symbol
    # The share of the step that ends just past the first root, if it went further; or infinity.
    share: Symbol
    # Whether a switch or a pulse may hide between the step's ends.
    hidden: Symbol
    # Whether the step spans a bend in the rates or the foot of a pulse.
    rough: Symbol = 0.0


class Crossings:
    def __init__(
        self,
        system: System,
        switches: Switches,
        sizes: Mapping[Term, Symbol],
        elapsed: Symbol,
        tolerance: float,
    ) -> None:
        """sizes: of the time and the states. elapsed: the time, kept a little above 0."""
        self._system, self._switches = system, switches
        self._tolerance, self._late = tolerance, _LATE * tolerance
        # How late a switch at the step's start may be.
        self.slack = self._late * elapsed
        self._sizes = dict(zip(switches.gaps, magnitudes([*switches.gaps], sizes), strict=True))

    def slides(self) -> dict[Term, Symbol]:
        """Return whether each sliding mode is active, in terms of the step's start."""
        found = {}
        for gap, (active, push, squeeze) in self._switches.slidings.items():
            # Twice what a step may overshoot by.
            near = 2.0 * (self.slack * squeeze + _ROUNDING * self._sizes[gap])
            found[active] = (push > 0.0) * (abs(gap) <= near)
        return found

    def watches(self) -> bool:
        """Return whether any step could be found to have passed over something."""
        start = self._system.point(self._system.time, self._system.states)
        return bool(self._switches.gaps or [*self._bounds(start, start).pulses()])

    def _bounds(self, start: Mapping[Term, Symbol], end: Mapping[Term, Symbol]) -> Bounds:
        rates = self._system.point(1.0, self._switches.rates)
        moving = {x: rate for x, rate in rates.items() if not is_zero(rate)}
        return Bounds(start, end, moving, [*self._switches.gaps])

    def judge(self, length: Symbol, point: Callable[[float], Mapping[Term, Symbol]]) -> Verdict:
        """point: the time and the states at a share of the step."""
        switches, bounds = self._switches, self._bounds(point(0), point(1))
        points = [point(third / 3) for third in range(4)] if switches.gaps else []
        verdicts = [self._verdict(gap, length, points, bounds) for gap in switches.gaps]
        pulses = bounds.pulses()
        return Verdict(
            greatest(0.0, *(verdict.crossed for verdict in verdicts)),
            least(math.inf, *(verdict.share for verdict in verdicts)),
            greatest(0.0, *(verdict.hidden for verdict in verdicts), *pulses),
            greatest(0.0, *(verdict.rough for verdict in verdicts), *bounds.feet()),
        )

    def _verdict(
        self, gap: Term, length: Symbol, points: Sequence[Mapping[Term, Symbol]], bounds: Bounds
    ) -> Verdict:
        watched, size, sliding = gap, self._sizes[gap], self._switches.slidings.get(gap)
        if sliding:
            # The slide ends where one side stops pushing.
            watched = where(sliding.active, sliding.push, gap)
            size = where(sliding.active, sliding.squeeze, size)
        values = [substitute([watched], point)[0] for point in points]
        side, crossed = sign(values[0]), 1.0 - equal(sign(values[0]), sign(values[-1]))
        late = self.slack / length + self._late
        pace = greatest(abs(values[3] - values[0]), 3.0 * abs(values[3] - values[2]))
        hair = greatest(pace * late, _ROUNDING * size)
        inner = [weighted_sum(weights, values) for weights in _BERNSTEIN]
        hidden = least(*(side * value for value in inner)) < -hair
        unseen: Symbol = 0.0
        if bounds.is_timed(gap) or bounds.turns(gap):
            unseen = least(*(side * value for value in bounds.range(gap))) < -hair
        if sliding:
            # Each slide is worked out alone, so two that act on each other would drift apart.
            drift = self._tolerance * (self._sizes[gap] + length * sliding.squeeze)
            before, after = bounds.ends(gap)
            unseen = where(sliding.active, abs(after - before) > drift, unseen)
        hidden = greatest(hidden, unseen)
        if not self._switches.gaps[gap]:
            return Verdict(0.0, math.inf, where(crossed, 0.0, hidden), crossed)
        overshot = crossed * (abs(values[-1]) > hair)
        share = _root([sign(values[-1]) * value - 0.5 * hair for value in values])
        return Verdict(crossed, where(overshot, share, math.inf), where(overshot, 0.0, hidden))


def _root(values: Sequence[Symbol]) -> Symbol:
    """Return where the cubic through `values`, negative at 0 and positive at 1, is 0."""
    a, b, c, d = (weighted_sum(weights, values) for weights in _POWERS)

    def cubic(x: Symbol) -> Symbol:
        return ((d * x + c) * x + b) * x + a

    low: Symbol = 0.0
    for halving in range(1, _BISECTIONS + 1):
        middle = low + 0.5**halving
        low = where(cubic(middle) < 0.0, middle, low)
    high = low + 0.5**_BISECTIONS
    x = low + 0.5**_BISECTIONS * cubic(low) / (cubic(low) - cubic(high))
    for _ in range(_NEWTON_STEPS):
        better = x - cubic(x) / ((3.0 * d * x + 2.0 * c) * x + b)
        x = least(greatest(better, low), high)
    # An aim that would repeat the step, or make none, gives way to bisection.
    return where((x > 0.0) * (x < 1.0), x, 0.5)
