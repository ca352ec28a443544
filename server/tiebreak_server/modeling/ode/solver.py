"""The solver interface: `Solver.solve` gives the states at any times, for all particles at once."""

import threading
from collections.abc import Sequence

import numpy as np

from tiebreak.errors import LimitExceeded
from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.ode import limits, machine
from tiebreak_server.modeling.ode.assembly import Routine
from tiebreak_server.modeling.ode.control import Method, Round
from tiebreak_server.modeling.ode.equations import Equations
from tiebreak_server.modeling.ode.sharing import Plan

# The error allowed in one step, relative to each state.
TOLERANCE, ROUGH_TOLERANCE = 1e-6, 1e-4
# Few lanes keep the registers in the fastest cache; many spread the cost of calling NumPy.
_LANES, _LANES_WITH_CALLS = 256, 2048
# A large model gets fewer lanes, so that its registers fit a cache of this many numbers.
_CACHE = 100_000
# The limits on mean work count at least this many solves, so that a few hard ones are no fault.
_FEWEST_SOLVES = 1024
# The operations, over all lanes, between checks for a cancelled call: about 50 ms.
_CHUNK = 200_000_000


class Solver:
    def __init__(self, equations: Equations, before: "Solver | None" = None) -> None:
        """`before` has the steady state that takes the place of the initial states."""
        self._equations, self._system, self._before = equations, equations.system, before
        # The parameters and variables that a solve needs.
        self.inputs: list[str] = sorted({*equations.inputs, *(before.inputs if before else ())})
        self._routines: dict[tuple[float, Method], Routine] = {}
        self._recording = threading.Lock()

    @quiet
    def _routine(self, tolerance: float, method: Method) -> Routine:
        with self._recording:
            if (tolerance, method) not in self._routines:
                self._routines[tolerance, method] = Round(self._system, tolerance, method).routine()
            return self._routines[tolerance, method]

    def solve(
        self, values: Values, times: Sequence[Array], states: Sequence[str], rough: bool
    ) -> Array:
        """Return (states, times, *the broadcast's shape), with NaN from where a solve failed.

        A solve tries the explicit method, and goes on with the stiff one if it gives up.
        An infinite time asks for the steady state.
        """
        plan = Plan({name: values[name] for name in self.inputs}, times)
        loaded = self._equations.loaded(plan.inputs, self._settled(plan, rough))
        read = [self._equations.states.index(state) for state in states]
        table = np.empty((len(loaded), plan.runs, plan.columns))
        for row, value in zip(table, loaded, strict=True):
            row[:] = value
        table = table.reshape(len(loaded), plan.runs * plan.columns)
        result = np.full((len(read), len(plan.schedule[1]), plan.columns), np.nan)

        def run(method: Method, chosen: Array, table: Array) -> tuple[Array, Array]:
            if not chosen.any():
                return chosen, table
            routine = self._routine(ROUGH_TOLERANCE if rough else TOLERANCE, method)
            solves = chosen.nonzero()[0].astype(np.uint32)
            return self._run(routine, solves, table, plan, read, result)

        endless = plan.endless()
        run(Method.STIFF, *run(Method.EXPLICIT, ~endless, table))
        run(Method.STEADY, endless, table)
        return plan.unfold(result)

    def _settled(self, plan: Plan, rough: bool) -> Sequence[Array]:
        if not self._before:
            return []
        # Given for each run, the time lets runs with the same history share a solve.
        times = [np.full((plan.runs, 1), np.inf)]
        return list(self._before.solve(plan.inputs, times, self._equations.states, rough)[:, 0])

    def _run(
        self,
        routine: Routine,
        solves: Array,
        table: Array,
        plan: Plan,
        read: Sequence[int],
        result: Array,
    ) -> tuple[Array, Array]:
        """Fill in `result`. Return which solves were given up as stiff, and where they had got to.

        table: each solve's last registers, up to and including the system's fixed values.
        """
        end = routine.first_loaded + len(self._system.states) + len(self._system.fixed)
        saved = np.empty((end - machine.TIME, table.shape[1]))
        registers = _registers(routine, len(solves))
        progress, stiff = np.zeros(5, np.int64), np.zeros(table.shape[1], bool)
        seats = np.zeros((5, registers.shape[1]), np.uint32)
        sources = np.array([routine.first_loaded + state for state in read], np.uint32)
        state = (routine.code, routine.weights, end - len(table), registers, seats, progress)
        task = (solves, table, plan.schedule, sources, result, stiff, saved)
        while True:
            work.checkpoint()
            pause = progress[machine.STEPS] + _CHUNK // routine.operations
            waiting = machine.advance(
                *state, *task, min(pause, self._most_steps(routine, progress))
            )
            lanes = progress[machine.LANES]
            if waiting >= 0:
                function, operands, target = routine.calls[waiting]
                registers[target, :lanes] = function(*(registers[i, :lanes] for i in operands))
            elif not lanes:
                return stiff, saved

    def _most_steps(self, routine: Routine, progress: Array) -> int:
        """Return the steps that the solves begun so far may take, or raise if they are spent."""
        by_operations = limits.MEAN_OPERATIONS.most // routine.operations
        each = min(limits.MEAN_STEPS.most, by_operations)
        most = each * max(progress[machine.STARTED], _FEWEST_SOLVES) + progress[machine.SAMPLES]
        if progress[machine.STEPS] > most:
            limit = limits.MEAN_OPERATIONS if each == by_operations else limits.MEAN_STEPS
            raise LimitExceeded(
                f"{limit.exceeded(self._equations.place)} Look for rates that oscillate or switch "
                "very fast, and narrow the priors or shorten the times."
            )
        return most


def _registers(routine: Routine, solves: int) -> Array:
    """Return a routine's registers, with each row starting on a cache line."""
    fitting = max(1, _CACHE // (len(routine.contents) * machine.GROUP)) * machine.GROUP
    most = _LANES_WITH_CALLS if routine.calls else min(_LANES, fitting)
    lanes = min(most, solves + -solves % machine.GROUP)
    size = len(routine.contents) * lanes
    memory = np.empty(size + 8)
    start = -memory.ctypes.data % 64 // 8
    registers = memory[start : start + size].reshape(-1, lanes)
    registers[:] = routine.contents[:, None]
    return registers
