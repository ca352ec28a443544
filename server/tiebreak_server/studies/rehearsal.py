"""One simulated experiment under each strategy, on the engine that serves sessions."""

import copy
import statistics
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from tiebreak.errors import FailedPrecondition, InvalidArgument, LimitExceeded
from tiebreak.results import AVERAGED
from tiebreak_server.adaptive.engine import Design, State
from tiebreak_server.adaptive.log import Observed
from tiebreak_server.design.goals import GOALS
from tiebreak_server.modeling.arrays import quiet
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive.simulated import Instrument, draw_parameters
from tiebreak_server.studies import strategies
from tiebreak_server.studies.result import Miss, Run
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


def _computed(result: tuple[State, Observed]) -> tuple[State, Observed]:
    """A session keeps a reading that it could not compute with. A study would be void."""
    if failure := result[1].failure:
        raise FailedPrecondition(failure)
    return result


class _Rehearsal:
    def __init__(self, setting: Setting, index: int) -> None:
        self.setting, self.index, self.experiment = setting, index, setting.experiment
        rng, world = self._stream(_TRUTH), setting.world
        drawn = world.models[rng.choice(len(world.models), p=np.exp(world.log_prior))]
        self.truth = drawn if setting.truth is None else world.model(setting.truth)
        fixed = {k: v for k, v in setting.parameters.items() if k in self.truth.prior.names}
        self.all_set = len(fixed) == len(self.truth.prior.names)
        self.parameters = draw_parameters(self.truth, rng, fixed)
        self.instrument = Instrument(world, self.truth, self.parameters, self._stream(_NOISE))
        self.state = self._warmed_up()

    def _stream(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.setting.seed, self.index, purpose])

    def _measure(self, instrument: Instrument, design: Design, index: int) -> Observation | None:
        """Take a reading, or return None if the drawn truth is undefined at `design`."""
        given = self.setting.given_at(index)
        known = {name: given[name] for name in self.setting.world.given}
        try:
            return Observation(design, instrument.measure(design, known), given)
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
            if observation := self._measure(self.instrument, designs.after(table), len(table)):
                table.append(observation)
        if not table:
            return state
        state, entry = _computed(state.observe_table(table))
        return state.accept(entry.flagged)[0] if entry.flagged else state

    def run(self, strategy: str) -> Run:
        setting, state = self.setting, self.state
        choose = strategies.STRATEGIES[strategy](setting, self._stream(_DESIGNS))
        # Every strategy meets the same noise, and the same group effect.
        shared = {id(part): part for part in (setting.world, self.truth)}
        instrument = copy.deepcopy(self.instrument, shared)
        stopping = self.experiment.file.stop.probability < 1
        for _ in range(setting.steps):
            if stopping and (reason := state.verdict()):
                return self._outcome(state, reason)
            # As in a session, a reading that was held is taken again.
            made = state.record.observations
            if not (design := made[-1].design if state.record.streak else choose(state)):
                return self._outcome(state, "no_design")
            if not (observation := self._measure(instrument, design, len(made))):
                return self._outcome(state, "truth_undefined")
            state = _computed(state.observe([observation]))[0]
        return self._outcome(state, (stopping and state.verdict()) or "budget_spent")

    def _outcome(self, state: State, reason: str) -> Run:
        standing = state.standing()
        probabilities = standing.probabilities
        leader = max(probabilities, key=probabilities.__getitem__)
        costs = self._costs(state)
        if reason == "decided":
            verdict, count, cost = leader, len(costs), sum(costs)
        else:
            # The steps not taken are charged at the run's mean cost.
            verdict, count = None, self.setting.steps
            cost = count * statistics.fmean(costs or self._costs(state, 0) or [1.0])
        truth, unreliable = self.truth.name, bool(standing.unreliable)
        found = (leader, probabilities.get(truth, 0.0), unreliable, self._misses(state, leader))
        return Run(truth, verdict, reason, count, cost, *found)

    @quiet
    def _misses(self, state: State, leader: str) -> dict[str, Miss]:
        """Compare the true targets with their average over the models, or else the leader's."""
        if not GOALS[self.experiment.goal].about_parameters:
            return {}
        summaries = state.posterior()
        estimates = summaries.get(AVERAGED) or summaries[leader]
        values = {name: np.array(value) for name, value in self.parameters.items()}
        true = {name: v.item() for name, v in (values | self.truth.target_values(values)).items()}
        return {
            name: Miss(own.mean - true[name], own.low <= true[name] <= own.high)
            for name in self.experiment.targets
            if name in true and (own := estimates.get(name))
        }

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
