"""The pure engine: a state and a call give a new state and the log entry that records the call."""

import contextlib
import logging
import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from tiebreak.errors import Error, InvalidArgument
from tiebreak.results import Band, Fit, HeldPoint, Reason, Sensitivity, Step, Summary
from tiebreak_server.adaptive import (
    advice,
    amendment,
    estimates,
    intake,
    live,
    log,
    messages,
    predictions,
    reservations,
)
from tiebreak_server.adaptive import snapshot as snapshots
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.intake import numbers_by_row
from tiebreak_server.adaptive.record import Record
from tiebreak_server.adaptive.results import Request, Standing, Suggestion
from tiebreak_server.adaptive.verdict import verdict
from tiebreak_server.checking import findings, priors
from tiebreak_server.checking.exposure import Exposure
from tiebreak_server.design.restrictions import NoDesign
from tiebreak_server.modeling import limits, work
from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.caching import cached
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.functions import Plugins
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.modeling.problems import problem
from tiebreak_server.modeling.variables import Value, encode
from tiebreak_server.predictive import admission
from tiebreak_server.predictive.data import Data

Design = Mapping[str, Value]
_NO_REQUEST, _NO_SUGGESTION = Request(), Suggestion({}, {})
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
        state = saved and cls._restored(
            saved, seed, Record(text).after(entries[: saved.entries]), plugins
        )
        state = state or cls._earliest(text, seed, entries, plugins)
        for entry in work.steps(entries[state.record.entries :], "Replaying the log"):
            state = state.apply(entry)
        return state

    @classmethod
    def _restored(
        cls, saved: snapshots.Snapshot, seed: int, record: Record, plugins: Plugins | None
    ) -> "State | None":
        if not (saved.belongs_to(seed, record) and _compiles(record.text, plugins)):
            return None
        experiment = Experiment(record.text, plugins)
        belief = saved.belief(experiment, seed, Data.of(experiment, record.counted()))
        return belief and cls(seed, record, belief)

    @classmethod
    def _earliest(
        cls, text: str, seed: int, entries: Sequence[log.Entry], plugins: Plugins | None
    ) -> "State":
        start = replay_start(text, entries, plugins)
        record = Record(text).after(entries[:start])
        experiment = Experiment(record.text, plugins)
        if not start:
            return cls.start(experiment, seed)
        data = Data.of(experiment, record.counted())
        return cls(seed, record, Belief.from_data(experiment, seed, data))

    @quiet
    def apply(self, entry: log.Entry) -> "State":
        """Replay one entry, with exactly the result of the call that made it."""
        record, belief, experiment = self.record.after([entry]), self.belief, self.experiment
        match entry:
            case log.Observed():
                belief = self._absorb(entry, record)
            case log.Retracted() | log.Accepted():
                if len(data := Data.of(experiment, record.counted())) != len(belief.data):
                    belief = Belief.from_data(experiment, self.seed, data)
            case log.Amended(text):
                belief = amendment.amended(
                    belief, Experiment(text, experiment.plugins), self.seed, record
                )
        return State(self.seed, record, belief)

    def _absorb(self, entry: log.Observed, record: Record) -> Belief:
        belief, experiment = self.belief, self.experiment
        numbers = range(len(self.record.observations) + 1, len(record.observations) + 1)
        held = set(entry.held)
        counted = [record.as_counted(n) for n in (*entry.released, *numbers) if n not in held]
        if entry.released:
            return belief.after(Data.of(experiment, counted), Data.of(experiment, record.counted()))
        if entry.table:
            return belief.after(Data.of(experiment, counted), table=True)
        for observation in counted:
            belief = belief.after(Data.of(experiment, [observation]))
        return belief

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
        data = Data.of(self.experiment, [self.record.observations[n - 1] for n in entry.numbers])
        numbers = numbers_by_row(data, entry.numbers)
        admission.check(self.experiment, data, lambda row: f"Observation {numbers[row]}: ")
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
        belief, record = self.belief, self.record
        named = {posterior.model.name: posterior for posterior in belief.posteriors}
        return Standing(
            dict(zip(named, map(math.exp, belief.log_prob), strict=True)),
            {name: posterior.cloud.log_evidence for name, posterior in named.items()},
            {name: posterior.error for name, posterior in named.items()},
            {name: posterior.undefined for name, posterior in named.items()},
            {name: p.unreliable for name, p in named.items() if p.unreliable},
            record.count,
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
        """The search is cached when there is no request. Before the first observation, it raises
        if a given value with no default is not in the request."""
        usual = request in (None, _NO_REQUEST)
        suggestion, reason = (
            self._usual_suggestion if usual else self._suggest(request),
            self.verdict(),
        )
        # With nothing to measure, a loop that waits for `done` must end.
        reason = reason or (None if suggestion.design else "needs_review")
        words = messages.message(self.belief, self.record, self.standing(), reason)
        return self.bare_step(reason, f"{words} {suggestion.remark}".rstrip(), suggestion)

    def bare_step(
        self, reason: Reason | None, message: str, suggestion: Suggestion = _NO_SUGGESTION
    ) -> Step:
        """Return the standing as a step, with no search. Its caller may change it freely."""
        standing = self.standing()
        return Step(
            **vars(standing) | {"held": list(standing.held), "flagged": list(standing.flagged)},
            design={name: copy(value) for name, value in suggestion.design.items()},
            given=dict(suggestion.given),
            information=suggestion.information,
            cost=suggestion.cost,
            repeat=suggestion.repeat,
            confirming=suggestion.confirming,
            done=reason is not None,
            reason=reason,
            message=message,
            recorded=len(self.record.observations),
            held_points=[
                HeldPoint(n, p + 1) for n, points in self.record.held_points.items() for p in points
            ],
        )

    @cached
    def _usual_suggestion(self) -> Suggestion:
        return self._suggest(None)

    @quiet
    def _suggest(self, request: Request | None) -> Suggestion:
        adviser, space = self._adviser(request), self.experiment.space
        try:
            design, nats, repeat = adviser.suggest()
        except NoDesign as error:
            return Suggestion({}, adviser.stated_given, remark=str(error))
        if self.belief.fit.confirming:
            nats = float(adviser.information(design[None])[0])
        cost = space.cost(design[None], adviser.given, adviser.previous)[0] if space.has_cost else 1
        confirming = self.belief.fit.confirming and not repeat
        return Suggestion(
            space.decode(design), adviser.stated_given, nats, float(cost), repeat, confirming
        )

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
        numbers, posteriors = self.record.counted_numbers(), self.belief.posteriors
        numbers = numbers_by_row(self.belief.data, numbers)
        return {
            p.model.name: findings.fit(self.belief.examine(m), numbers)
            if numbers
            else findings.no_data()
            for m, p in enumerate(posteriors)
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


def replay_start(text: str, entries: Sequence[log.Entry], plugins: Plugins | None) -> int:
    """Return how many entries lie before the numerics can start: 0, unless an earlier file needs a
    plugin that is gone."""
    files = {0: text} | {n: e.text for n, e in enumerate(entries, 1) if isinstance(e, log.Amended)}
    superseded = reversed(list(pairwise(files)))
    return next((later for n, later in superseded if not _compiles(files[n], plugins)), 0)


def _compiles(text: str, plugins: Plugins | None) -> bool:
    with contextlib.suppress(InvalidArgument):
        return bool(Experiment(text, plugins))
    return False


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
