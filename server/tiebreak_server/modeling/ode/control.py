"""One round of a solve: choose a step, try it, judge its error, and give the doses that are due.

It is written without branches, so that solves at different stages can take their rounds together.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tiebreak_server.modeling.ode import limits, machine
from tiebreak_server.modeling.ode.assembly import Routine, assemble
from tiebreak_server.modeling.ode.calculus import derivatives, switches
from tiebreak_server.modeling.ode.methods import EDGE, Field, Trial, Vector, dormand_prince, rodas
from tiebreak_server.modeling.ode.terms import (
    Symbol,
    Term,
    ancestors,
    apply,
    blend,
    greatest,
    least,
    substitute,
    where,
)

# Where a state that has decayed away comes to rest, so that its logarithm stays finite.
_TRACE = 1e-280
# The integral controller of step sizes: its safety factor, and the bounds on one change.
_SAFETY, _SHRINK, _GROW = 0.85, 0.1, 8.0


class Event(NamedTuple):
    first: Symbol
    every: Symbol
    repeats: Symbol
    # The value of every state just after the event.
    outcome: Vector


@dataclass(frozen=True)
class System:
    """Equations in terms of the running time, the states, and values fixed for one solve."""

    time: Term
    states: Sequence[Term]
    fixed: Sequence[Term]
    rates: Vector
    events: Sequence[Event]


class Round:
    def __init__(self, system: System, tolerance: float, stiff: bool) -> None:
        self.system, self.stiff = system, stiff
        # The stiff method's estimate is of a lower order, and overstates its error.
        self.tolerance = 4 * tolerance if stiff else tolerance
        self.field = Field(system.time, system.states, system.rates)
        new = system.time.tape.input
        # The next and the last sampling time.
        self.stop, self.horizon = new(), new()
        # What a solve remembers besides its time and states; each starts at 0.
        self.proposal, self.steps, self.strained = new(), new(), new()
        self.doses = [new() for _ in system.events]
        self.peaks = {
            state: new()
            for state, logarithmic in zip(system.states, self.field.logarithmic, strict=True)
            if not logarithmic
        }
        self.updates: dict[Term, Symbol] = {}

    def routine(self) -> Routine:
        system, time = self.system, self.system.time
        wanted = self._wanted_length()
        trial, allowed, length, accepted = self._step(wanted)
        stuck = where(accepted, 0.0, wanted < 0.1 * EDGE * time + 1e-40 * self.stop)
        outcome = where(stuck, machine.FAILED, self._exhausted(trial, allowed, length))
        arrived = self.stop <= self.updates[time]
        self.updates[self.steps] = self.steps + 1.0 - arrived
        return assemble(
            where(arrived, machine.ARRIVED, outcome),
            [self.stop, self.horizon],
            [time, self.proposal, self.steps, self.strained, *self.doses, *self.peaks.values()],
            [*system.states, *system.fixed],
            self.updates,
        )

    def _step(self, wanted: Symbol) -> tuple[Trial, Vector, Symbol, Symbol]:
        """Try a step. Return it, the errors allowed, its length and whether it was accepted."""
        time = self.system.time
        target = least(self.stop, *self._event_times(), *self._switch_times())
        length, arrives = least(wanted, target - time), target - time <= wanted
        trial = (rodas if self.stiff else dormand_prince)(self.field, length)
        # Steps get this short only at a jump in the rates, or where a state runs out.
        cornered = wanted <= 1e-10 * time
        allowed = self._allowed_errors(trial, length, cornered)
        # An estimate passes through 0 at some lengths, however large the true error. A second one,
        # held to the looser limit that suits its order, catches those steps.
        coarse = _norm(trial.coarse_errors, allowed) * (self.tolerance**0.4 / 40)
        error = where(trial.sound, greatest(_norm(trial.errors, allowed), coarse), 1e3)
        accepted = error <= 1.0
        now = self.updates[time] = where(accepted, where(arrives, target, time + length), time)
        states = self._dosed(now, self._next_states(trial, allowed, accepted, cornered))
        self.updates.update(zip(self.system.states, states, strict=True))
        proposal = length * least(greatest(_SAFETY * blend(1.0, error, -3), _SHRINK), _GROW)
        # A step that was cut short to arrive on time says little about the next.
        self.updates[self.proposal] = greatest(proposal, accepted * arrives * self.proposal)
        return trial, allowed, length, accepted

    def _wanted_length(self) -> Symbol:
        # A long first step can pass its error test by luck.
        wanted = where(self.proposal, self.proposal, 0.05 * self.stop)
        if self.system.time in ancestors(self.system.rates):
            # Long steps through a quiet spell could pass over a pulse.
            wanted = least(wanted, self.stop * (1 / 32))
        return wanted

    def _event_times(self) -> list[Symbol]:
        return [
            where(given < event.repeats, event.first + given * event.every, math.inf)
            for event, given in zip(self.system.events, self.doses, strict=True)
        ]

    def _switch_times(self) -> list[Symbol]:
        """Return when each switch in the rates will next flip: exactly, if it is linear in time."""
        time = self.system.time
        gaps = switches(self.system.rates, time, self.system.states)
        flips = [time - gap / rate for gap, rate in zip(gaps, derivatives(gaps, time), strict=True)]
        flips = substitute(flips, {time: time * (1 + EDGE)})
        return [where(flip > time * (1 + 2 * EDGE), flip, math.inf) for flip in flips]

    def _allowed_errors(self, trial: Trial, length: Symbol, cornered: Symbol) -> list[Symbol]:
        """Errors are relative to each state's own size, so that units do not matter."""
        allowed = []
        for state, new, slope in zip(
            self.system.states, trial.states, trial.first_slopes, strict=True
        ):
            if state not in self.peaks:
                # Spoils the step if the state has overflowed.
                allowed.append(apply("affine", new, weights=(0.0, self.tolerance)))
                continue
            peak = self.updates[self.peaks[state]] = greatest(self.peaks[state], abs(state))
            size = greatest(abs(state), abs(new))
            # A state loses one digit for each factor of 1e16 below its peak, and all at 1e40.
            usual = self.tolerance * blend(size, greatest(peak, size), 1) + 1e-20 * _TRACE
            usual += peak * where(cornered, 1e-7, 1e-40)
            # A state that leaves 0 like a high or a fractional power of time has no first step
            # of small relative error, so it is let off for one very short step.
            brief = where(slope, length <= 1e-32 * self.stop, length <= 1e-9 * self.stop)
            allowed.append(where(peak, usual, where(brief, math.inf, usual)))
        return allowed

    def _next_states(
        self, trial: Trial, allowed: Vector, accepted: Symbol, cornered: Symbol
    ) -> list[Symbol]:
        states = []
        for state, new, margin in zip(self.system.states, trial.states, allowed, strict=True):
            sign = apply("sign", state)
            if state not in self.peaks:
                states.append(where(accepted, new + sign * _TRACE, state))
                continue
            # Error alone must not carry a state across 0, and one that runs out stops at 0.
            crossed = (sign * new < 0.0) * (abs(new) < margin)
            moved = where(accepted, where(crossed, sign * _TRACE, new), state)
            spent = cornered * (abs(moved) < 1e-8 * self.peaks[state])
            spent = where(abs(state) <= sign * new, 0.0, spent)
            states.append(where(spent, 0.0, moved))
        return states

    def _dosed(self, now: Symbol, states: Vector) -> Vector:
        system = self.system
        for event, given, time in zip(system.events, self.doses, self._event_times(), strict=True):
            # The margin lets the dose at 3 * 0.1 precede the sample at 0.3.
            due = time <= now * (1 + EDGE)
            outcome = self.field.at(event.outcome, now, states)
            states = [where(due, new, old) for new, old in zip(outcome, states, strict=True)]
            self.updates[given] = given + due
        return states

    def _exhausted(self, trial: Trial, allowed: Vector, length: Symbol) -> Symbol:
        """Return STIFF or FAILED if this method should give up, and otherwise 0."""
        if trial.probe is None:
            hampered = 1.0 - trial.sound
        else:
            # Hairer's test of stiffness: the step is longer than the fastest time scale.
            hampered = _norm(trial.probe[0], allowed) < _norm(trial.probe[1], allowed)
        far_to_go = 100.0 * length < self.horizon - self.system.time
        self.updates[self.strained] = self.strained + hampered * far_to_go
        spent = greatest(self.strained > 24.0, self.steps > float(limits.STEPS.most))
        return spent * (machine.FAILED if self.stiff else machine.STIFF)


def _norm(vector: Vector, scales: Vector) -> Symbol:
    ratios = (apply("*", x, 1.0 / scale) for x, scale in zip(vector, scales, strict=True))
    return greatest(*map(abs, ratios))
