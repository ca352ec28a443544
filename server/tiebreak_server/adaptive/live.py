"""Take live readings in turn. A surprising one is held until a repeat agrees with it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tiebreak_server.adaptive import log, reservations, runs, surprise
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.intake import Rows
from tiebreak_server.adaptive.record import Record
from tiebreak_server.modeling import limits
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive import admission
from tiebreak_server.predictive.data import Data

# A held reading waits for its repeat for at most this many further observations.
_PATIENCE = 500
_FEW = 256


def take_live(belief: Belief, record: Record, rows: Rows) -> tuple[log.Observed, Belief | None]:
    """Return the entry, and the belief after it unless a release calls for a replay."""
    experiment, stored = belief.experiment, rows.observations
    limits.BATCH_SIZE.check(len(stored), "Replicates in one call")
    call = _Call(belief, record)
    for number, observation in enumerate(stored, len(record.observations) + 1):
        data = rows.data if len(stored) == 1 else Data.of(experiment, [observation])
        call.take(number, observation, data, lambda _, n=number: rows.name(n))  # type: ignore[misc]
    entry = log.Observed(
        stored,
        tuple(n for n in call.held if n not in call.released) if call.held else (),
        tuple(n for n in call.released if n < rows.first) if call.released else (),
        tuple(call.flagged),
        reservations.completed(experiment, record, stored),
        held_points=tuple(call.held_points),
    )
    return entry, None if call.released else call.belief


class _Call:
    """What has been decided about the readings of one call so far."""

    def __init__(self, belief: Belief, record: Record) -> None:
        self.belief, self.experiment = belief, belief.experiment
        self.waiting = _awaiting_repeat(self.experiment, record) if record.exceptions else {}
        self.held: list[int] = []
        self.released: list[int] = []
        self.flagged: list[int] = []
        self.held_points: list[tuple[int, int]] = []
        # Where readings move a state, no repeat can restore it. A surprise is then only flagged.
        self.ordered = self.experiment.ordered
        self.holds = self.experiment.file.stop.hold and not self.ordered

    def take(
        self, number: int, observation: Observation, data: Data, place: Callable[[int], str]
    ) -> None:
        experiment, belief, increments = self.experiment, self.belief, []
        if experiment.space.series:
            admission.check(experiment, data, place)
            reading = runs.typical_point(belief, data)
        else:
            reading, increments = data, [p.log_increment(data) for p in belief.posteriors]
            for each in increments:
                if not (each[0] > -np.inf or np.fmax.reduce(each) > -np.inf):
                    admission.check(experiment, data, place)
                    break
        repeats = [
            n for n, held in self.waiting.items() if _same_setting(experiment, observation, held)
        ]
        agreed = [n for n in repeats if self._agrees(self.waiting[n], reading)]
        if not _is_ordinary(belief, reading, increments):
            # An overload code agrees with itself, and still must not count.
            if (self.holds and not agreed) or len(surprise.absurd_rows(experiment, reading)):
                self.held.append(number)
                self.waiting[number] = observation
                return
            self.flagged += [number] * (self.ordered and experiment.file.stop.hold)
        if agreed:
            self.released += agreed
            self.belief = belief.after(
                Data.of(experiment, [self.waiting[n] for n in agreed]) + data
            )
        elif experiment.space.series and self.holds:
            points, self.belief = runs.wild_points(belief, observation, data)
            self.held_points += [(number, point) for point in points]
        else:
            self.belief = belief.after(data, increments=increments)
        self.waiting = {n: held for n, held in self.waiting.items() if n not in repeats}

    def _agrees(self, held: Observation, reading: Data) -> bool:
        first = Data.of(self.experiment, [held])
        if series := self.experiment.space.series:
            first = runs.same_point(series, first, reading)
        return surprise.agree(self.belief.posteriors[self.belief.leader], first, reading)


def _is_ordinary(belief: Belief, reading: Data, increments: Sequence[Array]) -> bool:
    leader = belief.posteriors[m := belief.leader]
    if increments and leader.model.discrete:
        # An outcome's tail is at least as probable as a few particles make the outcome itself.
        mass = np.exp(increments[m][:_FEW]) @ leader.settled.cloud.weights[:_FEW]
        if mass * math.exp(belief.log_prob[m]) > surprise.THRESHOLD:
            return True
    return not surprise.is_surprising(belief.posteriors, belief.log_prob, reading)


def _same_setting(experiment: Experiment, first: Observation, second: Observation) -> bool:
    near = experiment.space.is_near(first.design, second.design)
    return near and reservations.same_labels(experiment, first.given, second.given)


def _awaiting_repeat(experiment: Experiment, record: Record) -> dict[int, Observation]:
    """Return the held observations at whose design no reading has counted since."""
    everything, waiting = record.observations, {}
    for number in record.numbers("held"):
        if (
            number > len(everything) - _PATIENCE
            and number not in record.uncomputed
            and not any(
                later not in record.exceptions
                and _same_setting(experiment, everything[number - 1], everything[later - 1])
                for later in range(number + 1, len(everything) + 1)
            )
        ):
            waiting[number] = everything[number - 1]
    return waiting
