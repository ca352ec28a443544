"""The jumps in the states at the end of a round: doses that are due, and then triggers."""

import math

from tiebreak_server.modeling.ode.methods import just_after
from tiebreak_server.modeling.ode.switches import Switches
from tiebreak_server.modeling.ode.system import System
from tiebreak_server.modeling.ode.terms import Memory, Symbol, Vector, greatest, substitute, where

# A trigger that fires again within this share of the time is heading for infinitely many firings,
# like a ball that bounces to rest (Zeno behaviour). The equations do not say what follows.
_ZENO = 1e-6


class Events:
    def __init__(self, system: System, switches: Switches, memory: Memory) -> None:
        self._system, self._switches, self._memory = system, switches, memory
        self._given = [memory.new() for _ in system.doses]
        # When each dose is next due.
        self.times = [
            where(given < dose.repeats, dose.first + given * dose.every, math.inf)
            for dose, given in zip(system.doses, self._given, strict=True)
        ]
        # After a trigger fires, a round of no length gives the others their turn.
        self._calm: Symbol = memory.new() if system.triggers else 1.0
        self.times.append(where(self._calm, math.inf, system.time))
        # What `apply` finds: whether no trigger fired, and whether one fired too soon.
        self.calm: Symbol = 1.0
        self.zeno: Symbol = 0.0

    def apply(self, now: Symbol, states: Vector) -> Vector:
        """Return the states after the events at `now`."""
        for dose, given, time in zip(self._system.doses, self._given, self.times, strict=False):
            # The margin lets the dose at 3 * 0.1 precede the sample at 0.3.
            due = time <= just_after(now)
            states = self._jumped(due, dose.outcome, now, states)
            self._memory[given] = given + due
        return self._triggered(now, states) if self._system.triggers else states

    def _triggered(self, now: Symbol, states: Vector) -> Vector:
        system, memory = self._system, self._memory
        started = memory.new()
        for trigger, at_first, holds in zip(
            system.triggers,
            # At time 0 exactly, so that `t > 0` is false at first and then becomes true.
            [trigger.condition for trigger in system.triggers],
            self._conditions(now, states),
            strict=True,
        ):
            held, earliest = memory.new(), memory.new()
            fires = where(held if trigger.at_start else where(started, held, at_first), 0.0, holds)
            states = self._jumped(fires, trigger.outcome, now, states)
            memory[held] = holds
            memory[earliest] = where(fires, just_after(now) * (1 + _ZENO), earliest)
            self.calm = where(fires, 0.0, self.calm)
            self.zeno = greatest(self.zeno, where(fires, now < earliest, 0.0))
        memory[started], memory[self._calm] = 1.0, self.calm
        return states

    def _conditions(self, time: Symbol, states: Vector) -> list[Symbol]:
        point = self._system.point(time, states) | self._switches.modes(just_after(time), states)
        return substitute(self._switches.conditions, point)

    def _jumped(self, due: Symbol, outcome: Vector, now: Symbol, states: Vector) -> Vector:
        after = self._system.at(outcome, now, states)
        return [where(due, new, old) for new, old in zip(after, states, strict=True)]
