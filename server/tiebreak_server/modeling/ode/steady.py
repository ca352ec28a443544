"""Steady states, which are found by integrating until the rates vanish.

Newton's method alone could land on an unstable root, or break a conservation law. A test of small
changes would stop on the plateau between a fast process and a slow one. So the stiff method, whose
steps grow geometrically, runs until each rate is no larger than its own rounding error.
"""

from collections.abc import Mapping

from tiebreak_server.modeling.ode.calculus import magnitudes
from tiebreak_server.modeling.ode.switches import Switches
from tiebreak_server.modeling.ode.system import System
from tiebreak_server.modeling.ode.terms import Memory, Symbol, Term, Vector, greatest, least, where

# A rate is 0 if it is within this share of the flows that it balances.
_BALANCE = 1e-14
# After _LONG of the fastest turnovers, a step's own rounding upsets that balance. A looser one then
# does, if doubling the time has changed no state by more than the share _STILL.
_LONG, _LOOSE_BALANCE, _STILL = 1e8, 1e-9, 1e-5
# By then, only rounding holds a step below this share of the time, and conserved totals drift.
_DRIFTING = 0.01
# A state that is still shrinking counts as this share of its peak, so decay ends near 1e-16 of it.
_PEAK_SHARE = 1e-2
# Rates that name the time may wake a system that is at rest, so it is watched until this time.
FOREVER = 1e15
# A system that is still moving at this time has no steady state.
NEVER = 1e60


class Rest:
    """Tests of whether the states at the start of a round are steady."""

    def __init__(
        self, system: System, switches: Switches, peaks: Mapping[Term, Symbol], memory: Memory
    ) -> None:
        self._system, self._rates, self._memory = system, switches.rates, memory
        self._peaks, self._still = peaks, memory.new()
        sizes = {
            state: abs(state) + where(state * rate < 0.0, _PEAK_SHARE * peaks[state], 0.0)
            for state, rate in zip(system.states, self._rates, strict=True)
        }
        flows = magnitudes(self._rates, sizes)
        self._flows = [flow + jump for flow, jump in zip(flows, switches.chatter, strict=True)]
        pairs = zip(self._flows, sizes.values(), strict=True)
        self._long = greatest(*(flow * system.time > _LONG * size for flow, size in pairs))

    def _balanced(self, share: Symbol) -> Symbol:
        time = self._system.time
        # Rates that die away like a power of the time never balance, but do stop mattering.
        negligible = where(time >= FOREVER, 0.1 * _STILL / time, 0.0)
        triples = zip(self._system.states, self._rates, self._flows, strict=True)
        return least(
            *(abs(f) <= greatest(share * flow, negligible * abs(y)) for y, f, flow in triples)
        )

    def holds(self, times: Vector) -> Symbol:
        """Return whether the states would be steady at each of `times`."""
        test = self._balanced(where(self._still, _LOOSE_BALANCE, _BALANCE))
        return least(*(self._system.at([test], time, self._system.states)[0] for time in times))

    def note(self, now: Symbol, states: Vector) -> None:
        """Remember whether the step that ends with these was long and changed nothing."""
        time, olds = self._system.time, self._system.states
        same = (
            abs(new - old) <= _STILL * abs(old) + _BALANCE * _PEAK_SHARE * self._peaks[old]
            for old, new in zip(olds, states, strict=True)
        )
        self._memory[self._still] = least(now >= 2.0 * time, self._long, *same)

    def is_drifting(self, wanted: Symbol) -> Symbol:
        return least(
            self._long, self._balanced(_LOOSE_BALANCE), wanted < _DRIFTING * self._system.time
        )
