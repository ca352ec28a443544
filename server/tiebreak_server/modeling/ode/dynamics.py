"""A model's `ode` table, and the samples of its states that the responses read."""

from collections.abc import Collection
from dataclasses import replace

from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.formula import Call, Formula, Name, Node
from tiebreak_server.modeling.ode import limits
from tiebreak_server.modeling.ode.before import settling
from tiebreak_server.modeling.ode.equations import Equations, stateless
from tiebreak_server.modeling.ode.schema import OdeSection
from tiebreak_server.modeling.ode.solver import Solver
from tiebreak_server.modeling.problems import problem, unknown
from tiebreak_server.modeling.program import Program, Scope

_NOW = "at the design's time"


class Dynamics:
    """Compiling the responses in `outer_scope` tells it which samples to supply. There, a state
    by itself stands for at(state, time) at the design's time."""

    def __init__(
        self, section: OdeSection, scope: Scope, design_names: Collection[str], place: str
    ) -> None:
        if section.time not in design_names:
            raise unknown(f"{place}.time", "design variable", section.time, design_names)
        if section.time in scope.labels:
            raise problem(f"{place}.time", f"{section.time} holds labels, but a time is a number.")
        self._time, self._states = section.time, list(section.rates)
        self._inner_scope = replace(
            scope, inputs=[*scope.inputs, *self._states], forms={"at": _refuse}
        )
        equations = Equations(section, self._inner_scope, place)
        before = settling(section, self._inner_scope, place)
        self._solver = Solver(equations, Solver(before) if before else None)
        self._times: dict[Node, Program] = {}
        # What each sample reads, and when, by the name under which it is supplied.
        self._samples: dict[str, tuple[Program, Node]] = {}
        self._read: list[str] = []
        # The parameters and variables that the samples depend on.
        self.inputs = set(self._solver.inputs)
        # Quoted, because a definition that named its own state would be a cycle.
        now = {state: Formula(Call(_NOW, (state,)), place) for state in self._states}
        scope = replace(scope, definitions={**scope.definitions, **now})
        self.outer_scope = replace(scope, forms=dict.fromkeys(("at", _NOW), self._request))
        # The same names, for checking unused definitions without asking for more samples.
        self.lint_scope = replace(scope, forms=dict.fromkeys(("at", _NOW), self._check))

    def _spelled_out(self, call: Call) -> Call:
        if call.function == _NOW:
            return Call("at", (Name(str(call.arguments[0])), Name(self._time)))
        return call

    def _compile(self, call: Call, place: str) -> tuple[Program, Program]:
        if len(call.arguments) != 2:
            raise problem(place, f"write at(state, time), as in at({self._states[0]}, 10).")
        quantity, time = (Formula(argument, place) for argument in call.arguments)
        scope = self._inner_scope
        return Program([quantity], scope), stateless([time], scope, self._states)

    def _check(self, call: Call, place: str) -> str:
        self._compile(self._spelled_out(call), place)
        return repr(call)

    def _request(self, call: Call, place: str) -> str:
        call = self._spelled_out(call)
        quantity, time = self._compile(call, place)
        self._times[call.arguments[1]] = time
        limits.SAMPLES.check(len(self._times), place)
        self._samples[repr(call)] = quantity, call.arguments[1]
        self._read = [s for s in self._states if s in quantity.inputs or s in self._read]
        self.inputs |= {*quantity.inputs, *time.inputs} - set(self._states)
        return repr(call)

    @quiet
    def sample(self, values: Values, rough: bool) -> dict[str, Array]:
        """Return the inputs that the responses asked for, with NaN where a solve failed."""
        if not self._samples:
            return {}
        times = [program(values)[0] for program in self._times.values()]
        states = self._solver.solve(values, times, self._read, rough)
        moments = {
            key: {**values, self._time: time, **dict(zip(self._read, states[:, i], strict=True))}
            for i, (key, time) in enumerate(zip(self._times, times, strict=True))
        }
        return {name: quantity(moments[key])[0] for name, (quantity, key) in self._samples.items()}


def _refuse(call: Call, place: str) -> str:
    raise problem(place, "at(state, time) cannot be used in the ode table or inside another at.")
