"""The pure engine: a state and a call give a new state and the log entry that records the call."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tiebreak.errors import Error, InvalidArgument
from tiebreak.results import Band, Fit, Reason, Sensitivity, Step, Summary
from tiebreak_server.adaptive import (
    advice,
    amendment,
    estimates,
    intake,
    live,
    log,
    messages,
    predictions,
    replay,
    reservations,
    steps,
)
from tiebreak_server.adaptive import snapshot as snapshots
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.record import Record
from tiebreak_server.adaptive.results import Request, Standing, Suggestion
from tiebreak_server.adaptive.verdict import verdict
from tiebreak_server.checking import findings, priors
from tiebreak_server.checking.exposure import Exposure
from tiebreak_server.modeling import limits, work
from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.caching import cached, immutable
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.functions import Plugins
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.modeling.problems import problem
from tiebreak_server.modeling.variables import Value, encode
from tiebreak_server.predictive import admission
from tiebreak_server.predictive.data import Data

Design = Mapping[str, Value]
_NO_REQUEST = Request()
_BYTES_PER_OBSERVATION = 700


@immutable()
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
        saved = replay.restored(snapshot, text, seed, entries, plugins) if snapshot else None
        state = cls(seed, *(saved or replay.earliest(text, seed, entries, plugins)))
        for entry in work.steps(entries[state.record.entries :], "Replaying the log"):
            state = state.apply(entry)
        return state

    @quiet
    def apply(self, entry: log.Entry) -> "State":
        """Replay one entry, with exactly the result of the call that made it."""
        record = self.record.after([entry])
        return State(self.seed, record, replay.belief_after(entry, self.belief, record, self.seed))

    def _after(self, entry: log.Entry, belief: Belief | None = None) -> "State":
        return State(self.seed, self.record.after([entry]), belief) if belief else self.apply(entry)

    @quiet
    def observe(self, observations: Sequence[Observation]) -> tuple["State", log.Observed]:
        """Take live readings (one, or replicates) in turn, holding surprising ones."""
        return self._taken(live.take_live, observations)

    @quiet
    def observe_table(self, observations: Sequence[Observation]) -> tuple["State", log.Observed]:
        """Count all rows or none, flagging surprising ones. Errors name `line`, or else the row."""
        return self._taken(intake.take_table, observations)

    def _taken(
        self, take: intake.Taker, observations: Sequence[Observation]
    ) -> tuple["State", log.Observed]:
        """If computing fails for any cause but the readings themselves, they are kept, held out."""
        rows = intake.checked(self.experiment, self.record, observations)
        try:
            entry, belief = take(self.belief, self.record, rows)
            return self._after(entry, belief), entry
        except InvalidArgument:
            raise
        except Exception as error:
            if not isinstance(error, Error):
                logging.getLogger(__name__).exception("The models could not take in a reading")
            entry = intake.uncomputed(self.experiment, self.record, rows, error)
            return self._after(entry, self.belief), entry

    def retract(self, numbers: Sequence[int]) -> tuple["State", log.Retracted]:
        entry = log.Retracted(self.record.check_numbers(numbers, unless="retracted"))
        return self.apply(entry), entry

    @quiet
    def accept(self, numbers: Sequence[int]) -> tuple["State", log.Accepted]:
        """Count held or flagged observations, or restore retracted ones."""
        entry = log.Accepted(self.record.check_numbers(numbers, unless="counted"))
        # An amendment since the retraction may have made one impossible.
        amendment.check_stored(self.experiment, self.record, entry.numbers, "Observation {}: ")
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
        if steps.is_unsafe(self.experiment, self.record):
            raise problem("The batch", messages.unsafe(self.record))
        work.report("Choosing the batch")
        adviser = self._adviser(request)
        designs = tuple(map(self.experiment.space.decode, adviser.plan(count)))
        entry = log.Reserved(designs, adviser.stated_given)
        return self.apply(entry), entry

    def abandon(
        self, numbers: Sequence[int], designs: Sequence[Design] = ()
    ) -> tuple["State", log.Abandoned]:
        numbers = reservations.named(self.record, numbers, designs)
        entry = log.Abandoned(self.record.check_reservations(numbers))
        return self.apply(entry), entry

    def _adviser(self, request: Request | None) -> advice.Adviser:
        if request is None:
            return self._usual_adviser
        belief = self.belief
        test = partial(Exposure, belief.examine(belief.leader)) if belief.fit.confirming else None
        return advice.Adviser(belief, self.record, self.seed, request, test)

    @cached
    def _usual_adviser(self) -> advice.Adviser:
        return self._adviser(_NO_REQUEST)

    def standing(self) -> Standing:
        """Cheap, and needs no given values."""
        return steps.standing(self.belief, self.record)

    def verdict(self) -> Reason | None:
        """Return why to stop, if at all, without searching for a design."""
        return self._verdict

    @cached
    @quiet
    def _verdict(self) -> Reason | None:
        return verdict(self.belief, self.record, lambda: self._usual_adviser)

    def step(self, request: Request | None = None) -> Step:
        """The search is cached when there is no request. Before the first observation, it raises
        if a given value with no default is not in the request."""
        if request is None or request == _NO_REQUEST:
            suggestion, reason = self._usual_suggestion, self.verdict()
        else:
            suggestion, reason = self._suggest(request), self._verdict_for(request)
        standing = self.standing()
        words = messages.message(self.belief, self.record, standing, reason, suggestion)
        # With nothing to measure, a loop that waits for `done` must end.
        reason = reason or (None if suggestion.design else "needs_review")
        return steps.step(standing, self.record, suggestion, reason, words)

    @quiet
    def _verdict_for(self, request: Request) -> Reason | None:
        """A precision that one group has reached says nothing of the next."""
        if self.verdict() != "decided" or not any(m.group_targets for m in self.experiment.models):
            return self.verdict()
        return verdict(
            self.belief, self.record, lambda: self._usual_adviser, self._adviser(request).given
        )

    def bare_step(self, reason: Reason | None, message: str) -> Step:
        """Return the standing as a step, with no search."""
        return steps.step(self.standing(), self.record, Suggestion({}, {}), reason, message)

    @cached
    def _usual_suggestion(self) -> Suggestion:
        return self._suggest(None)

    @quiet
    def _suggest(self, request: Request | None) -> Suggestion:
        return steps.suggestion(self._adviser(request))

    def _scoring(
        self, designs: Sequence[Design], given: Design | None
    ) -> tuple[advice.Adviser, Array]:
        limits.DESIGNS.check(len(designs), "The request")
        rows = self.experiment.space.encode(list(map(self.experiment.check_design, designs)))
        return self._adviser(Request(given or {})), rows

    @quiet
    def information(
        self, designs: Sequence[Design], given: Design | None = None, sketch: bool = False
    ) -> Array:
        """Return the information about the goal at each design, in nats. A `sketch`, for a figure,
        uses fewer particles where information is slow to compute."""
        adviser, rows = self._scoring(designs, given)
        if not len(rows):
            return np.zeros(0)
        if not (defined := admission.defined(self.experiment, rows, adviser.given)).all():
            admission.refuse_undefined(self.experiment, rows[defined.argmin()], adviser.given)
        work.report("Scoring the designs")
        return adviser.information(rows, sketch)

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
            for p in work.steps(self.belief.posteriors, "Predicting")
            if p.cloud.alive
        }

    @quiet
    def posterior(self, given: Design | None = None) -> dict[str, dict[str, Summary]]:
        """By model, then by name. Models that the data rule out entirely are left out."""
        return estimates.summaries(self.belief, self._group(given))

    @quiet
    def draws(self, model: str, count: int, given: Design | None = None) -> dict[str, Array]:
        """Equally weighted posterior draws, by name."""
        limits.DRAWS.check(count, "The request")
        if count < 1:
            raise problem("The request", f"must ask for at least 1 draw, not {count}.")
        return estimates.draws(self.belief, model, count, self._group(given))

    def _group(self, given: Design | None) -> Values:
        checked = self.experiment.check_given(given or {})
        return {name: np.array(encode(checked[name])) for name in given or ()}

    @quiet
    def fit(self) -> dict[str, Fit]:
        """By model. Models that the data rule out entirely are left out."""
        belief = self.belief
        numbers = intake.numbers_by_row(belief.data, self.record.counted_numbers())
        return {
            p.model.name: findings.fit(belief.examine(m), numbers, m == belief.fit.survivor)
            if numbers
            else findings.no_data()
            for m, p in enumerate(work.steps(belief.posteriors, "Checking the fit"))
            if p.cloud.alive
        }

    @quiet
    def sensitivity(self) -> Sensitivity:
        return priors.sensitivity(self.belief.posteriors, self.belief.log_prob)

    def prepare(self) -> None:
        """Do now the particle upkeep that the next observation would do. No result changes."""
        for posterior in self.belief.posteriors:
            _ = posterior.settled

    @quiet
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
    'responses.y = "gamma(2, sqrt(p + 3 - x / 2))"',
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
