"""Differential equations as symbols: what `equations` makes and `control` integrates."""

from collections.abc import Sequence
from typing import NamedTuple

from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.ode.terms import Symbol, Term, Vector, substitute


class Dose(NamedTuple):
    """An event at stated times."""

    first: Symbol
    every: Symbol
    repeats: Symbol
    # The value of every state just after the event.
    outcome: Vector


class Trigger(NamedTuple):
    """An event that happens whenever its condition turns from false to true."""

    condition: Symbol
    # Whether it also happens if the condition holds from the start.
    at_start: bool
    outcome: Vector


@immutable(eq=True)
class System:
    """Equations in terms of the running time, the states, and values fixed for one solve."""

    time: Term
    states: Sequence[Term]
    fixed: Sequence[Term]
    rates: Vector
    doses: Sequence[Dose]
    triggers: Sequence[Trigger]

    def point(self, time: Symbol, states: Vector) -> dict[Term, Symbol]:
        return dict(zip([self.time, *self.states], [time, *states], strict=True))

    def at(self, symbols: Vector, time: Symbol, states: Vector) -> list[Symbol]:
        return substitute(symbols, self.point(time, states))
