"""Split an `ode` table into what is fixed for a solve, which NumPy evaluates once, and what
changes as it runs."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.formula import Call, Formula, Name, parse
from tiebreak_server.modeling.ode import limits
from tiebreak_server.modeling.ode.calculus import translate
from tiebreak_server.modeling.ode.schema import EventSection, OdeSection
from tiebreak_server.modeling.ode.switches import Switches
from tiebreak_server.modeling.ode.system import Dose, System, Trigger
from tiebreak_server.modeling.ode.terms import Symbol, Tape, depends
from tiebreak_server.modeling.problems import problem, unknown
from tiebreak_server.modeling.program import Program, Scope


def stateless(formulas: list[Formula], scope: Scope, states: list[str]) -> Program:
    """Compile formulas that are needed before a solve starts. `scope` includes the states."""
    program = Program(formulas, scope)
    if program.inputs.keys() & states:
        for formula in formulas:
            if used := [name for name in Program([formula], scope).inputs if name in states]:
                cause = f"must be known before the solve, so it cannot use the state {used[0]}."
                raise problem(formula.place, cause)
    return program


class Equations:
    def __init__(
        self,
        section: OdeSection,
        scope: Scope,
        place: str,
        held: tuple[Sequence[str], Program] | None = None,
    ) -> None:
        """held: inputs of `scope` that take their values from a program, not from the caller."""
        self.place, self.states, self._held = place, list(section.rates), held
        self._check_states(section)
        starting = self._parse(section.initial, "initial")
        running = list(self._parse(section.rates, "rates").values())
        known = [starting[state] for state in self.states]
        for index, event in enumerate(section.events):
            own = f"{place}.events[{index}]"
            if event.when is None:
                known += self._timing(event, own)
            else:
                running.append(self._condition(event, event.when, own))
            running += self._outcome(event, f"events[{index}]")
        self._start = stateless(known, scope, self.states)
        self._record(Program(running, scope), section)
        self._check_conditions(section.events)
        self.inputs = {*self._start.inputs, *self._fixed.inputs}
        if held:
            self.inputs = self.inputs.difference(held[0]).union(held[1].inputs)

    def _check_states(self, section: OdeSection) -> None:
        limits.STATES.check(len(self.states), f"{self.place}.rates")
        limits.EVENTS.check(len(section.events), f"{self.place}.events")
        if not self.states:
            raise problem(f"{self.place}.rates", 'give a rate for each state, as in y = "-k * y".')
        if absent := [state for state in self.states if state not in section.initial]:
            self._parse(section.initial, "initial")
            raise problem(f"{self.place}.initial", f"add the value of {absent[0]} at time 0.")

    def _parse(self, sources: Mapping[str, str | float], key: str) -> dict[str, Formula]:
        place = f"{self.place}.{key}"
        for state in sources:
            if state not in self.states:
                raise unknown(place, "state (a key of ode.rates)", state, self.states)
        return {state: parse(source, f"{place}.{state}") for state, source in sources.items()}

    @staticmethod
    def _timing(event: EventSection, place: str) -> list[Formula]:
        if event.time is None:
            raise problem(place, 'give a time, or a condition such as when = "level > 5".')
        if event.at_start is not None:
            raise problem(
                place, "at_start goes with when. For an event at the start, use time = 0."
            )
        if event.every is None and event.repeats is not None:
            raise problem(place, "repeats needs every, the time from one dose to the next.")
        once = event.every is None
        sources = {
            "time": event.time,
            "every": 1.0 if once else event.every,
            "repeats": 1.0 if once else math.inf if event.repeats is None else event.repeats,
        }
        for key, source in sources.items():
            if isinstance(source, float) and (source < 0 or (key == "every" and source == 0)):
                least = "above 0" if key == "every" else "0 or more"
                raise problem(f"{place}.{key}", f"must be {least}, not {source:g}.")
        return [parse(source, f"{place}.{key}") for key, source in sources.items()]  # type: ignore[arg-type]

    @staticmethod
    def _condition(event: EventSection, when: str | float, place: str) -> Formula:
        for key in ("time", "every", "repeats"):
            if getattr(event, key) is not None:
                raise problem(place, f"{key} cannot go with when. Put all of it in the condition.")
        return parse(when, f"{place}.when")

    @quiet
    def _check_conditions(self, events: Sequence[EventSection]) -> None:
        indices = [index for index, event in enumerate(events) if event.when is not None]
        if indices:
            switches = Switches(self.system)
            for index, condition in zip(indices, switches.conditions, strict=True):
                if depends(condition, switches.moving):
                    cause = "compare what changes with <, <=, > or >=, as in level > 5."
                    raise problem(f"{self.place}.events[{index}].when", cause)

    def _outcome(self, event: EventSection, key: str) -> list[Formula]:
        """Return the formula of every state just after `event`."""
        place = f"{self.place}.{key}"
        if not event.add and not event.set:
            raise problem(place, f"give add or set, as in add = {{ {self.states[0]} = 100 }}.")
        if both := [state for state in event.add if state in event.set]:
            raise problem(place, f"{both[0]} is under both add and set. Keep one.")
        changed = self._parse(event.set, f"{key}.set")
        for state, amount in self._parse(event.add, f"{key}.add").items():
            changed[state] = replace(amount, tree=Call("+", (Name(state), amount.tree)))
        return [changed.get(state, Formula(Name(state), place)) for state in self.states]

    @quiet
    def _record(self, program: Program, section: OdeSection) -> None:
        """Set `system` to the part of `program` that changes, and `_fixed` to the rest."""
        tape = Tape(self.place)
        running = {name: tape.input() for name in [section.time, *self.states]}
        changing = {slot: running[name] for name, slot in program.inputs.items() if name in running}
        fixed: dict[int, Symbol] = {}

        def symbol(slot: int) -> Symbol:
            if slot in changing:
                return changing[slot]
            if program.slots[slot] is not None:
                return program.slots[slot]
            if slot not in fixed:
                fixed[slot] = tape.input()
            return fixed[slot]

        for step in program.instructions:
            if changing.keys() & step.operands:
                changing[step.target] = translate(step, [symbol(slot) for slot in step.operands])
        outputs = iter([symbol(slot) for slot in program.outputs])

        def vector() -> list[Symbol]:
            return [next(outputs) for _ in self.states]

        rates, doses, triggers = vector(), [], []
        for event in section.events:
            if event.when is None:
                doses.append(Dose(tape.input(), tape.input(), tape.input(), vector()))
            else:
                triggers.append(Trigger(next(outputs), bool(event.at_start), vector()))
        time, *states = running.values()
        timing = [term for dose in doses for term in (dose.first, dose.every, dose.repeats)]
        self.system = System(time, states, [*timing, *fixed.values()], rates, doses, triggers)
        self._fixed = copy.copy(program)
        self._fixed.inputs = {k: slot for k, slot in program.inputs.items() if k not in running}
        self._fixed.instructions = [i for i in program.instructions if i.target not in changing]
        self._fixed.outputs = list(fixed)

    def loaded(self, values: Values, settled: Sequence[Array]) -> list[Array]:
        """Return the initial states, or the `settled` ones if given, and then `system.fixed`."""
        if self._held:
            values = {**values, **dict(zip(self._held[0], self._held[1](values), strict=True))}
        start, size = self._start(values), len(self.states)
        start[: len(settled)] = settled
        timing = start[size:]
        for first, every, repeats in zip(timing[::3], timing[1::3], timing[2::3], strict=True):
            valid = (first >= 0) & (every > 0) & (every < np.inf) & (repeats >= 0)
            if not valid.all():
                start = [np.where(valid, value, np.nan) for value in start]
        return start + self._fixed(values)
