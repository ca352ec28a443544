"""Error control. Errors are relative to each state's own size, so that units do not matter."""

import math

from tiebreak_server.modeling.ode.calculus import cancellations, finite
from tiebreak_server.modeling.ode.methods import Field, Trial
from tiebreak_server.modeling.ode.switches import Switches
from tiebreak_server.modeling.ode.terms import (
    Memory,
    Symbol,
    Term,
    Vector,
    apply,
    blend,
    greatest,
    is_zero,
    sign,
    where,
)

# Where a state that has decayed away comes to rest, so that its logarithm stays finite.
TRACE = 1e-280
# A state loses one digit for each factor of 1e16 below its peak, and the rest at this share of it.
LOST = 1e-40
# In a cornered step: the error allowed, and the remainder that counts as 0, as shares of the peak.
_CORNERED_ERROR, _SPENT = 1e-7, 1e-8
# A state that leaves 0 like a high or a fractional power of time has no first step of small
# relative error. It is let off for a step this short, as a share of the sampling time.
_FIRST_STEP, _FIRST_STEP_WITH_SLOPE = 1e-9, 1e-32
# The second estimate is of order 2, so it is held to the tolerance to the power 3/5, times this.
_COARSE_MARGIN = 40.0
# The error of a step that rounding has spoilt, which makes the next one about four times shorter.
_SPOILT = 1e3
# The rounding error of a rate, as a share of its magnitude and, if it slides, of its jump.
_ROUNDING, _CHATTER = 1e-15, 1e-12


class Accuracy:
    def __init__(self, field: Field, tolerance: float, memory: Memory, all_peaks: bool) -> None:
        self._field, self._tolerance = field, tolerance
        # The largest size that each state has had. Those that move by their logarithm need none.
        self.peaks: dict[Term, Symbol] = {}
        for state, logarithmic in zip(field.states, field.logarithmic, strict=True):
            if all_peaks or not logarithmic:
                peak = memory.new()
                self.peaks[state] = memory[peak] = greatest(peak, abs(state))

    def allowed(
        self, trial: Trial, length: Symbol, span: Symbol, cornered: Symbol, noise: Vector
    ) -> list[Symbol]:
        """Return the error allowed in each coordinate. `noise` is what rounding may add to it."""
        field, allowed = self._field, []
        for state, logarithmic, new, slope, rounding in zip(
            field.states, field.logarithmic, trial.states, trial.first_slopes, noise, strict=True
        ):
            if logarithmic:
                # Spoils the step if the state has overflowed.
                allowed.append(apply("affine", new, weights=(0.0, self._tolerance)))
                continue
            peak, size = self.peaks[state], greatest(abs(state), abs(new))
            usual = self._tolerance * blend(size, greatest(peak, size), 1) + 1e-20 * TRACE
            usual += peak * where(cornered, _CORNERED_ERROR, LOST) + rounding
            brief = length <= where(slope, _FIRST_STEP_WITH_SLOPE * span, _FIRST_STEP * span)
            allowed.append(where(peak, usual, where(brief, math.inf, usual)))
        return allowed

    def error(self, trial: Trial, allowed: Vector) -> Symbol:
        """Return the step's error as a share of what is allowed.

        An estimate passes through 0 at some lengths, however large the true error. A second one,
        held to the looser limit that suits its order, catches those steps.
        """
        coarse = norm(trial.coarse_errors, allowed) * (self._tolerance**0.4 / _COARSE_MARGIN)
        return where(trial.sound, greatest(norm(trial.errors, allowed), coarse), _SPOILT)

    def next_states(
        self, trial: Trial, allowed: Vector, accepted: Symbol, cornered: Symbol, switched: Symbol
    ) -> list[Symbol]:
        """Error alone must not carry a state across 0, and one that runs out stops at 0.

        switched: whether this was a last, tiny step over a switch.
        """
        field, states = self._field, []
        for state, logarithmic, new, margin in zip(
            field.states, field.logarithmic, trial.states, allowed, strict=True
        ):
            side = sign(state)
            if new is state:
                states.append(state)
            elif logarithmic:
                states.append(where(accepted, new + side * TRACE, state))
            else:
                crossed = side * new < 0.0
                moved = where(crossed * (abs(new) < margin), side * TRACE, new)
                moved = where(accepted, where(switched * crossed, 0.0, moved), state)
                spent = cornered * (abs(moved) < _SPENT * self.peaks[state])
                states.append(where(where(abs(state) <= side * new, 0.0, spent), 0.0, moved))
        return states


def rounding_errors(field: Field, switches: Switches, length: Symbol, stiff: bool) -> Vector:
    """Return what rounding in the rates adds to a step's error. No shorter step would help."""
    cancelled = cancellations(switches.rates, switches.moving)
    noise = [_CHATTER * a + _ROUNDING * b for a, b in zip(switches.chatter, cancelled, strict=True)]
    if not stiff:
        return [own * length for own in noise]
    # Noise passes on to the states that a noisy one feeds, but never round a loop.
    order = [index for index, own in enumerate(noise) if not is_zero(own)]
    done: set[int] = set()
    for source in order:
        column = field.jacobian[source]
        # A state forgets what is older than its own time scale.
        noise[source] *= length / (1.0 + length * abs(finite(column[source])))
        done.add(source)
        for target, entry in enumerate(column):
            if target not in done and not is_zero(entry):
                order += [target] if target not in order else []
                noise[target] += abs(finite(entry)) * noise[source]
    return noise


def norm(vector: Vector, scales: Vector) -> Symbol:
    """Return the greatest |x / scale|."""
    size: Symbol = 0.0
    for x, scale in zip(vector, scales, strict=True):
        size = apply("widen", x, 1.0 / scale, size)
    return size
