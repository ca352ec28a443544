"""One round of a solve: choose a step, try it, judge it, and apply the events at its end.

It is written without branches, so that solves at different stages can take their rounds together.
"""

import enum
import math
from dataclasses import replace
from typing import NamedTuple

from tiebreak_server.modeling.ode import limits, machine, steady
from tiebreak_server.modeling.ode.accuracy import LOST, TRACE, Accuracy, norm, rounding_errors
from tiebreak_server.modeling.ode.assembly import Routine, assemble
from tiebreak_server.modeling.ode.crossings import Crossings, Verdict
from tiebreak_server.modeling.ode.events import Events
from tiebreak_server.modeling.ode.methods import (
    EDGE,
    Field,
    Trial,
    dormand_prince,
    just_after,
    rodas,
    stage_time,
)
from tiebreak_server.modeling.ode.switches import Switches
from tiebreak_server.modeling.ode.system import System
from tiebreak_server.modeling.ode.terms import (
    Memory,
    Symbol,
    Term,
    Vector,
    ancestors,
    blend,
    depends,
    greatest,
    is_zero,
    least,
    sources,
    substitute,
    where,
)

# The integral controller of step sizes: its safety factor, and the bounds on one change.
_SAFETY, _SHRINK, _GROW = 0.85, 0.1, 8.0
# As shares of the sampling time: the first step, since a long one can pass its test by luck; and
# the longest step under a function of time whose shape `intervals` cannot vouch for.
_FIRST_STEP, _BLIND_STEP = 0.05, 1 / 32
# Error control makes a step this short, as a share of the time, only where a state runs out or a
# rate is singular. Such a step is called cornered.
_CORNERED = 1e-10
# The shortest step that is searched for pulses, as a share of the time.
_FINEST = 1e-9
# Near time 0, shares of the time are of this share of the sampling time.
_OUTSET = 1e-9
# A method gives up after this many steps that stability limited, if each left more than _FAR to go.
_STRAINED, _FAR = 24.0, 100.0
# How far an estimate may understate the error where only one stage of a step sees a change.
_UNDERSTATED = 50.0


class Method(enum.Enum):
    EXPLICIT = enum.auto()
    STIFF = enum.auto()
    # The stiff method, for solves whose last sample is at an infinite time.
    STEADY = enum.auto()


class _Step(NamedTuple):
    time: Symbol
    states: Vector
    # Whether no step is short enough; stability limited this one; the system is steady for good.
    stuck: Symbol
    strained: Symbol
    settled: Symbol


class Round:
    """Records a round that keeps the local error within `tolerance`."""

    def __init__(self, system: System, tolerance: float, method: Method) -> None:
        self.system, self.method, self.time = system, method, system.time
        # The stiff method's estimate overstates its error by more than the explicit one's does.
        self.tolerance = tolerance if method is Method.EXPLICIT else 4 * tolerance
        tape = self.time.tape
        tape.start_counting()
        # The next and the last sampling time, and a finite stand-in for the first of them.
        self.stop, self.horizon = tape.input(), tape.input()
        self.endless = self.stop >= math.inf if method is Method.STEADY else 0.0
        self.span = where(self.endless, greatest(self.time, 1.0), self.stop)
        self.elapsed = self.time + _OUTSET * self.span
        self.memory = Memory(tape)
        self.switches = Switches(system)
        self.events = Events(system, self.switches, self.memory)
        # Like the modes, this stands for a value at the step's start until `routine` fills it in.
        self.cornered = tape.input()
        self.field = Field(replace(system, rates=self.switches.rates_unless(self.cornered)))
        settles = method is Method.STEADY
        self.accuracy = Accuracy(self.field, self.tolerance, self.memory, settles)
        peaks = self.accuracy.peaks
        self.rest = steady.Rest(system, self.switches, peaks, self.memory) if settles else None
        self.crossings = Crossings(system, self.switches, self._sizes(), self.elapsed, tolerance)
        # The length that error control proposes, and those that a switch or a pulse demands of the
        # next step and of the next few. 0 stands for none.
        self.proposal = self.memory.new()
        watches = self.crossings.watches()
        self.aim: Symbol = self.memory.new() if watches else 0.0
        self.leash: Symbol = self.memory.new() if watches else 0.0

    def routine(self) -> Routine:
        system, memory = self.system, self.memory
        wanted = self._wanted_length()
        now, states, stuck, strain, settled = self._step(wanted)
        states = self.events.apply(now, states)
        now = where(settled * self.events.calm, math.inf, now)
        arrived = (self.stop <= now) * self.events.calm
        steps, strained = memory.new(), memory.new()
        spent = greatest(steps > float(limits.STEPS.most), strained > _STRAINED)
        # The next method carries on with this memory, but with fresh counts.
        memory[steps] = where(spent, 0.0, steps + 1.0 - arrived)
        memory[strained] = where(spent, 0.0, strained + strain)
        given_up = machine.STIFF if self.method is Method.EXPLICIT else machine.FAILED
        outcome = where(spent, given_up, where(arrived, machine.ARRIVED, stuck * machine.FAILED))
        outcome = where(self.events.zeno, machine.FAILED, outcome)
        updates = system.point(now, states) | memory
        start = self.switches.modes(just_after(self.time), system.states)
        start |= {mode: substitute([on], start)[0] for mode, on in self.crossings.slides().items()}
        start[self.cornered] = self._is_cornered(wanted)
        self.time.tape.start_counting()
        outcome, *values = substitute([outcome, *updates.values()], start)
        return assemble(
            outcome,
            [self.stop, self.horizon],
            [self.time, *memory],
            [*system.states, *system.fixed],
            dict(zip(updates, values, strict=True)),
        )

    def _sizes(self) -> dict[Term, Symbol]:
        """Return sizes whose rounding errors are what the time and the states are known to."""
        peaks, margin = self.accuracy.peaks, 1e15
        floors = [margin * (LOST * peaks.get(state, 0.0) + TRACE) for state in self.system.states]
        sizes = [abs(y) + floor for y, floor in zip(self.system.states, floors, strict=True)]
        return self.system.point(self.time, sizes)

    def _wanted_length(self) -> Symbol:
        wanted = where(self.proposal, self.proposal, _FIRST_STEP * self.span)
        timed, stateful = sources([self.time]), sources(self.system.states)
        for term in ancestors([*self.switches.rates, *self.switches.gaps]):
            unknown = callable(term.operation) and depends(term, timed)
            steep = term.operation == "^" and depends(term, timed) and not depends(term, stateful)
            if unknown or steep:
                return least(wanted, _BLIND_STEP * self.span)
        return wanted

    def _is_cornered(self, wanted: Symbol) -> Symbol:
        return wanted <= _CORNERED * self.time

    def _step(self, wanted: Symbol) -> _Step:
        time, cornered = self.time, self._is_cornered(wanted)
        flips = [where(flip > just_after(time), flip, math.inf) for flip in self.switches.flips]
        target = least(self.stop, *self.events.times, *flips)
        longest = least(wanted, *(where(x, x, math.inf) for x in (self.aim, self.leash)))
        length, arrives = least(longest, target - time), target - time <= longest
        times = [stage_time(time, length, share) for share in (0, 0.5, 1)]
        resting = self.endless * self.rest.holds(times) if self.rest else 0.0
        # While the system rests only its time moves, so that rounding cannot make it drift.
        stepper = dormand_prince if self.method is Method.EXPLICIT else rodas
        trial = stepper(self.field, where(resting, 0.0, length))
        noise = rounding_errors(
            self.field, self.switches, length, self.method is not Method.EXPLICIT
        )
        allowed = self.accuracy.allowed(trial, length, self.span, cornered, noise)
        verdict = self._verdict(trial, length)
        error = self.accuracy.error(trial, allowed) * where(verdict.rough, _UNDERSTATED, 1.0)
        accepted = where(greatest(verdict.hidden, verdict.share < math.inf), 0.0, error <= 1.0)
        self._plan_next(length, wanted, error, verdict, accepted)
        now = where(accepted, where(arrives, target, time + length), time)
        switched = verdict.crossed * (length <= _FINEST * self.elapsed)
        states = self.accuracy.next_states(trial, allowed, accepted, cornered, switched)
        stuck = where(accepted, 0.0, wanted < 0.1 * EDGE * time + LOST * self.span)
        stuck = greatest(stuck, self.endless * (time > steady.NEVER))
        strain = self._is_strained(trial, allowed, length)
        if self.rest:
            self.rest.note(now, states)
            strain += where(resting, 0.0, self.endless * self.rest.is_drifting(wanted))
        return _Step(now, states, stuck, strain, resting * self._nothing_ahead(target))

    def _verdict(self, trial: Trial, length: Symbol) -> Verdict:
        def point(share: float) -> dict[Term, Symbol]:
            # The start is where the modes were read, so that the gaps' signs agree with them.
            time = stage_time(self.time, length, share) if share else just_after(self.time)
            return self.system.point(time, trial.between(share))

        verdict = self.crossings.judge(length, point)
        searched = length > _FINEST * self.elapsed
        return verdict._replace(hidden=verdict.hidden * searched)

    def _plan_next(
        self, length: Symbol, wanted: Symbol, error: Symbol, verdict: Verdict, accepted: Symbol
    ) -> None:
        proposal = length * least(greatest(_SAFETY * blend(1.0, error, -3), _SHRINK), _GROW)
        # A good step that was cut short says little about the next.
        kept = where(error <= 1.0, where(length < wanted, self.proposal, 0.0), 0.0)
        self.memory[self.proposal] = greatest(proposal, kept)
        if is_zero(self.leash):
            return
        # An inaccurate step says nothing of where a root is.
        overshot = (verdict.share < math.inf) * (error <= 1.0)
        aim = greatest(verdict.share * length, 0.25 * self.crossings.slack)
        self.memory[self.aim] = where(overshot, aim, 0.0)
        # The search narrows even if its aim is poor, and widens again with each good step.
        leash = where(accepted, where(verdict.crossed, 0.0, 2.0 * self.leash), self.leash)
        leash = where(overshot, greatest(verdict.share, 0.25) * length, leash)
        self.memory[self.leash] = where(verdict.hidden * (error <= 1.0), 0.5 * length, leash)

    def _nothing_ahead(self, target: Symbol) -> Symbol:
        timed = sources([self.time])
        if any(depends(symbol, timed) for symbol in [*self.switches.rates, *self.switches.gaps]):
            return (target >= math.inf) * (self.time >= steady.FOREVER)
        return target >= math.inf

    def _is_strained(self, trial: Trial, allowed: Vector, length: Symbol) -> Symbol:
        if trial.probe is None:
            hampered = 1.0 - trial.sound
        else:
            # Hairer's test of stiffness: the step is longer than the fastest time scale.
            hampered = norm(trial.probe[0], allowed) < norm(trial.probe[1], allowed)
        return hampered * (_FAR * length < self.horizon - self.time)
