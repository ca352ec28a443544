"""One simulated experiment under each strategy, on the engine that serves sessions."""

import copy
import statistics
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from tiebreak.errors import InvalidArgument, LimitExceeded
from tiebreak_server.adaptive.engine import Design, State
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive.simulated import Instrument, draw_parameters
from tiebreak_server.studies import strategies
from tiebreak_server.studies.result import Run
from tiebreak_server.studies.setting import Setting

# A run's random streams.
_TRUTH, _ENGINE, _NOISE, _WARMUP, _DESIGNS = range(5)


def rehearse(setting: Setting, index: int) -> dict[str, Run]:
    """Return run number `index` by strategy. It depends on nothing but its arguments."""
    # One thread, so that sums come out the same in any kind of worker.
    with _thread_pools().limit(limits=1):
        rehearsal = _Rehearsal(setting, index)
        return {name: rehearsal.run(name) for name in setting.strategies}


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


class _Rehearsal:
    def __init__(self, setting: Setting, index: int) -> None:
        self.setting, self.index, self.experiment = setting, index, setting.experiment
        rng, models = self._stream(_TRUTH), self.experiment.models
        drawn = models[rng.choice(len(models), p=np.exp(self.experiment.log_prior))]
        self.truth = drawn if setting.truth is None else self.experiment.model(setting.truth)
        fixed = {k: v for k, v in setting.parameters.items() if k in self.truth.prior.names}
        self.all_set = len(fixed) == len(self.truth.prior.names)
        parameters = draw_parameters(self.truth, rng, fixed)
        self.instrument = Instrument(self.experiment, self.truth, parameters, self._stream(_NOISE))
        self.state = self._warmed_up()

    def _stream(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.setting.seed, self.index, purpose])

    def _measure(self, instrument: Instrument, design: Design) -> Observation | None:
        """Take a reading, or return None if the drawn truth is undefined at `design`."""
        given = self.setting.given
        try:
            return Observation(design, instrument.measure(design, given), given)
        except InvalidArgument as error:
            if self.all_set or isinstance(error, LimitExceeded):
                raise
            return None

    def _warmed_up(self) -> State:
        """The random observations arrive as one table, and any surprising rows are accepted."""
        state = State.start(self.experiment, int(self._stream(_ENGINE).integers(2**63)))
        designs = strategies.random(self.setting, self._stream(_WARMUP))
        table: list[Observation] = []
        for _ in range(self.setting.warmup):
            if observation := self._measure(self.instrument, designs.after(table)):
                table.append(observation)
        if not table:
            return state
        state, entry = state.observe_table(table)
        return state.accept(entry.flagged)[0] if entry.flagged else state

    def run(self, strategy: str) -> Run:
        setting, state = self.setting, self.state
        choose = strategies.STRATEGIES[strategy](setting, self._stream(_DESIGNS))
        # Every strategy meets the same noise, and the same group effect.
        shared = {id(part): part for part in (self.experiment, self.truth)}
        instrument = copy.deepcopy(self.instrument, shared)
        stopping = self.experiment.file.stop.probability < 1
        for _ in range(setting.steps):
            if stopping and (reason := state.verdict()):
                return self._outcome(state, reason)
            # As in a session, a reading that was held is taken again.
            design = state.record.observations[-1].design if state.record.streak else choose(state)
            if not (observation := self._measure(instrument, design)):
                return self._outcome(state, "truth_undefined")
            state = state.observe([observation])[0]
        return self._outcome(state, (stopping and state.verdict()) or "budget_spent")

    def _outcome(self, state: State, reason: str) -> Run:
        probabilities = state.standing().probabilities
        leader = max(probabilities, key=probabilities.__getitem__)
        costs = self._costs(state)
        if reason == "decided":
            verdict, count, cost = leader, len(costs), sum(costs)
        else:
            # The steps not taken are charged at the run's mean cost.
            verdict, count = None, self.setting.steps
            cost = count * statistics.fmean(costs or self._costs(state, 0) or [1.0])
        truth = self.truth.name
        return Run(truth, verdict, reason, count, cost, leader, probabilities[truth])

    def _costs(self, state: State, first: int | None = None) -> list[float]:
        """Return the cost of each observation from index `first`, or after the warm-up."""
        space, observations = self.experiment.space, state.record.observations
        first = len(self.state.record.observations) if first is None else first
        if not space.has_cost:
            return [1.0] * (len(observations) - first)
        designs = space.encode([observation.design for observation in observations])
        given = self.setting.encoded_given
        return [
            float(space.cost(designs[i : i + 1], given, designs[i - 1] if i else None)[0])
            for i in range(first, len(designs))
        ]
