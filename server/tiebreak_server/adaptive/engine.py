"""The pure engine: a state and a call give a new state and the log entry that records the call."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tiebreak.results import Band, Reason, Summary
from tiebreak_server.adaptive import advice, amendment, intake, log, messages, predictions
from tiebreak_server.adaptive import snapshot as snapshots
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.record import Record
from tiebreak_server.adaptive.results import Request, Standing, Step
from tiebreak_server.adaptive.verdict import verdict
from tiebreak_server.modeling import limits
from tiebreak_server.modeling.arrays import Array, quiet
from tiebreak_server.modeling.caching import cached
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.functions import Plugins
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.modeling.problems import problem
from tiebreak_server.modeling.variables import Value
from tiebreak_server.predictive import admission
from tiebreak_server.predictive.data import Data

Design = Mapping[str, Value]
_NO_REQUEST = Request()
_BYTES_PER_OBSERVATION = 700


@dataclass(frozen=True, eq=False)
class State:
    """A session after some log entries. Immutable: any thread may use it, and a failed call
    leaves it as it was. Inputs come unchecked; a mistake raises `InvalidArgument`."""

    seed: int
    record: Record
    belief: Belief

    @property
    def experiment(self) -> Experiment:
        return self.belief.experiment

    @classmethod
    @quiet
    def start(cls, experiment: Experiment, seed: int) -> "State":
        experiment.require_priors()
        advice.check_region(experiment)
        belief = Belief.from_data(experiment, seed, Data.of(experiment, []))
        return cls(seed, Record(experiment.text), belief)

    @classmethod
    @quiet
    def resume(
        cls,
        text: str,
        seed: int,
        entries: Sequence[log.Entry],
        plugins: Plugins | None = None,
        snapshot: bytes | None = None,
    ) -> "State":
        """Rebuild from the first file and the whole log. A snapshot of any earlier state saves
        the replay up to there; one that is damaged or from another engine version is ignored."""
        saved = None
        # Damage shows as an error of almost any kind, and the log can always stand in.
        with contextlib.suppress(Exception):
            saved = snapshots.Snapshot(snapshot) if snapshot else None
        if saved and saved.belongs_to(seed, record := Record(text).after(entries[: saved.entries])):
            experiment = Experiment(record.text, plugins)
            data = Data.of(experiment, record.counted())
            state = cls(seed, record, saved.belief(experiment, seed, data))
        else:
            state = cls.start(Experiment(text, plugins), seed)
        for entry in entries[state.record.entries :]:
            state = state.apply(entry)
        return state

    @quiet
    def apply(self, entry: log.Entry) -> "State":
        """Replay one entry, with exactly the result of the call that made it."""
        record, belief, experiment = self.record.after([entry]), self.belief, self.experiment
        match entry:
            case log.Observed():
                belief = self._absorb(entry, record)
            case log.Retracted() | log.Accepted():
                counted = record.counted()
                if len(counted) != len(belief.data):
                    belief = Belief.from_data(experiment, self.seed, Data.of(experiment, counted))
            case log.Amended(text):
                belief = amendment.amended(
                    belief, Experiment(text, experiment.plugins), self.seed, record
                )
        return State(self.seed, record, belief)

    def _absorb(self, entry: log.Observed, record: Record) -> Belief:
        belief, experiment = self.belief, self.experiment
        numbers = range(len(self.record.observations) + 1, len(record.observations) + 1)
        counted = [*entry.released, *(number for number in numbers if number not in entry.held)]
        data = Data.of(experiment, [record.observations[number - 1] for number in counted])
        if entry.released:
            return belief.after(data, Data.of(experiment, record.counted()))
        if entry.table:
            return belief.after(data)
        for row in range(len(data)):
            belief = belief.after(data[row : row + 1])
        return belief

    def _after(self, entry: log.Entry, belief: Belief | None = None) -> "State":
        return State(self.seed, self.record.after([entry]), belief) if belief else self.apply(entry)

    @quiet
    def observe(self, observations: Sequence[Observation]) -> tuple["State", log.Observed]:
        """Take live readings (one, or replicates) in turn, holding surprising ones."""
        entry, belief = intake.take_live(self.belief, self.record, observations)
        return self._after(entry, belief), entry

    @quiet
    def observe_table(self, observations: Sequence[Observation]) -> tuple["State", log.Observed]:
        """Count all rows or none, flagging surprising ones. Errors name `line`, or else the row."""
        entry, belief = intake.take_table(self.belief, self.record, observations)
        return self._after(entry, belief), entry

    def retract(self, numbers: Sequence[int]) -> tuple["State", log.Retracted]:
        entry = log.Retracted(self.record.check_numbers(numbers, unless="retracted"))
        return self.apply(entry), entry

    @quiet
    def accept(self, numbers: Sequence[int]) -> tuple["State", log.Accepted]:
        """Count held or flagged observations, or restore retracted ones."""
        entry = log.Accepted(self.record.check_numbers(numbers, unless="counted"))
        # An amendment since the retraction may have made one impossible.
        data = Data.of(self.experiment, [self.record.observations[n - 1] for n in entry.numbers])
        admission.check(self.experiment, data, lambda row: f"Observation {entry.numbers[row]}: ")
        return self.apply(entry), entry

    @quiet
    def amend(self, text: str) -> tuple["State", log.Amended]:
        new = Experiment(text, self.experiment.plugins)
        new.require_priors()
        advice.check_region(new)
        amendment.check(self.experiment, new, self.seed, self.record)
        entry = log.Amended(text)
        return self.apply(entry), entry

    @quiet
    def reserve(self, count: int, request: Request | None = None) -> tuple["State", log.Reserved]:
        """An observation at a design in progress completes the oldest such reservation."""
        if count < 1:
            raise problem("The batch", f"must have at least 1 design, not {count}.")
        limits.BATCH_SIZE.check(count, "The batch")
        limits.IN_PROGRESS.check(count + len(self.record.in_progress), "The batch")
        adviser = self._adviser(request)
        designs = tuple(map(self.experiment.space.decode, adviser.plan(count)))
        entry = log.Reserved(designs, adviser.stated_given)
        return self.apply(entry), entry

    def abandon(self, numbers: Sequence[int]) -> tuple["State", log.Abandoned]:
        entry = log.Abandoned(self.record.check_reservations(numbers))
        return self.apply(entry), entry

    def _adviser(self, request: Request | None) -> advice.Adviser:
        if request is None:
            return self._usual_adviser
        return advice.Adviser(self.belief, self.record, self.seed, request)

    @cached
    def _usual_adviser(self) -> advice.Adviser:
        return advice.Adviser(self.belief, self.record, self.seed, _NO_REQUEST)

    def standing(self) -> Standing:
        """Cheap, and needs no given values."""
        belief, record = self.belief, self.record
        named = {posterior.model.name: posterior for posterior in belief.posteriors}
        return Standing(
            dict(zip(named, map(math.exp, belief.log_prob), strict=True)),
            {name: posterior.cloud.log_evidence for name, posterior in named.items()},
            {name: posterior.cloud.error for name, posterior in named.items()},
            {name: posterior.undefined for name, posterior in named.items()},
            len(belief.data),
            record.numbers("held") if record.exceptions else (),
            record.numbers("flagged") if record.exceptions else (),
        )

    def verdict(self) -> Reason | None:
        """Return why to stop, if at all, without searching for a design."""
        return self._verdict

    @cached
    @quiet
    def _verdict(self) -> Reason | None:
        return verdict(self.belief, self.record, lambda: self._usual_adviser)

    def step(self, request: Request | None = None) -> Step:
        """Cached when there is no request. Before the first observation, it raises if a given
        value with no default is not in the request."""
        return self._usual_step if request in (None, _NO_REQUEST) else self._step(request)

    @cached
    def _usual_step(self) -> Step:
        return self._step(None)

    @quiet
    def _step(self, request: Request | None) -> Step:
        adviser, space = self._adviser(request), self.experiment.space
        design, nats, repeat = adviser.suggest()
        cost = space.cost(design[None], adviser.given, adviser.previous)[0] if space.has_cost else 1
        standing, reason = self.standing(), self.verdict()
        message = messages.message(self.belief, self.record, standing, reason)
        return Step(standing, space.decode(design), nats, float(cost), repeat, reason, message)

    def _scoring(
        self, designs: Sequence[Design], given: Design | None
    ) -> tuple[advice.Adviser, Array]:
        limits.DESIGNS.check(len(designs), "The request")
        rows = self.experiment.space.encode(list(map(self.experiment.check_design, designs)))
        return self._adviser(Request(given or {})), rows

    @quiet
    def information(self, designs: Sequence[Design], given: Design | None = None) -> Array:
        """Return the information about the goal at each design, in nats."""
        adviser, rows = self._scoring(designs, given)
        if not len(rows):
            return np.zeros(0)
        if not (defined := admission.defined(self.experiment, rows, adviser.given)).all():
            admission.refuse_undefined(self.experiment, rows[defined.argmin()], adviser.given)
        return adviser.information(rows)

    @quiet
    def predict(
        self, designs: Sequence[Design], given: Design | None = None, level: float = 0.95
    ) -> dict[str, dict[str, Band]]:
        """By model, then by response. Models that the data rule out entirely are left out."""
        if not 0 < level < 1:
            raise problem("The level", f"must be between 0 and 1, such as 0.95, not {level}.")
        adviser, rows = self._scoring(designs, given)
        return {
            p.model.name: predictions.bands(p, self.experiment.space, rows, adviser.given, level)
            for p in self.belief.posteriors
            if p.cloud.alive
        }

    @quiet
    def posterior(self) -> dict[str, dict[str, Summary]]:
        """By model, then by parameter. Models that the data rule out entirely are left out."""
        return {
            p.model.name: {name: predictions.summarise(p, name) for name in p.model.prior.names}
            for p in self.belief.posteriors
            if p.cloud.alive
        }

    def draws(self, model: str, count: int) -> dict[str, Array]:
        """Equally weighted posterior draws, by parameter."""
        posterior = self.belief.posteriors[
            self.experiment.models.index(self.experiment.model(model))
        ]
        limits.DRAWS.check(count, "The request")
        if count < 1:
            raise problem("The request", f"must ask for at least 1 draw, not {count}.")
        if not posterior.cloud.alive:
            raise problem(f"Model {model}", "has no posterior: it cannot give these observations.")
        return predictions.draws(posterior, count)

    def prepare(self) -> None:
        """Do now the particle upkeep that the next observation would do. No result changes."""
        for posterior in self.belief.posteriors:
            _ = posterior.settled

    def snapshot(self) -> bytes:
        return snapshots.dump(self.belief, self.seed, self.record)

    @property
    def nbytes(self) -> int:
        """About how much memory the state and its caches hold."""
        particles = sum(posterior.nbytes for posterior in self.belief.posteriors)
        return particles + _BYTES_PER_OBSERVATION * len(self.record.observations)


# Between them, these use every kernel.
_WARM_UP_START = "design.x.values = [1, 2, 3, 4]\n[models.a]\nparameters.p = 'normal(0, 1)'\n"
_WARM_UP = (
    'responses.y = "normal(p * p * x, 0.1)"',
    'responses.y = "bernoulli(expit(p))"',
    'responses = { y = "normal(p, 1)", z = "normal(p, 1)" }',
    'ode = { time = "x", initial.s = 1, rates.s = "-p * s" }\nresponses.y = "normal(s, 1)"',
)


def warm_up() -> None:
    """Load (or, on a first run, compile) the kernels, so that no caller waits for them."""
    for responses in _WARM_UP:
        state = State.start(Experiment(_WARM_UP_START + responses), seed=0)
        state.step()
        state.observe([Observation({"x": 1}, {"y": 1.0})])
