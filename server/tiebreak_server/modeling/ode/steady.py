"""Steady states, which are found by integrating until the rates vanish.

Newton's method alone could land on an unstable root, or break a conservation law. A test of small
changes would stop on the plateau between a fast process and a slow one. So the stiff method, whose
steps grow geometrically, runs until each rate is no larger than its own rounding error.
"""

from collections.abc import Mapping

from tiebreak_server.modeling.ode.calculus import magnitudes
from tiebreak_server.modeling.ode.switches import Switches
from tiebreak_server.modeling.ode.system import System
from tiebreak_server.modeling.ode.terms import Symbol, Term, Vector, greatest, least, where

# A rate is 0 if it is within this share of the flows that it balances.
_BALANCE = 1e-14
# A state that is still shrinking counts as this share of its peak, so decay ends near 1e-16 of it.
_PEAK_SHARE = 1e-2
# Rates that name the time may wake a system that is at rest, so it is watched until this time.
FOREVER = 1e15
# A system that is still moving at this time has no steady state.
NEVER = 1e60


def at_rest(
    system: System,
    switches: Switches,
    peaks: Mapping[Term, Symbol],
    times: Vector,
    tolerance: float,
) -> Symbol:
    """Return whether the present states are steady at each of `times`."""
    sizes = {
        state: abs(state) + where(state * rate < 0.0, _PEAK_SHARE * peaks[state], 0.0)
        for state, rate in zip(system.states, switches.rates, strict=True)
    }
    flows, tests = magnitudes(switches.rates, sizes), []
    # Rates that die away like a power of the time never balance, but do stop mattering.
    negligible = where(system.time >= FOREVER, tolerance / system.time, 0.0)
    for state, rate, flow, chatter in zip(
        system.states, switches.rates, flows, switches.chatter, strict=True
    ):
        test = abs(rate) <= greatest(_BALANCE * (flow + chatter), negligible * abs(state))
        tests += [system.at([test], time, system.states)[0] for time in times]
    return least(*dict.fromkeys(tests))
