"""Decide what becomes of new observations: refused, counted, held, released or flagged."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tiebreak.errors import InvalidArgument
from tiebreak_server.adaptive import log, surprise
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.record import Record
from tiebreak_server.inference.cloud import weighted_mean
from tiebreak_server.modeling import limits
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation, check_observation
from tiebreak_server.predictive import admission
from tiebreak_server.predictive.data import Data

# A held reading waits for its repeat for at most this many further observations.
_PATIENCE = 500


def checked(
    experiment: Experiment, observations: Sequence[Observation]
) -> tuple[tuple[Observation, ...], Data, Callable[[int], str]]:
    """Return the observations in their stored form, as data, and how to name a row in an error."""

    def place(row: int) -> str:
        if line := observations[row].line:
            return f"Line {line}: "
        return f"Row {row + 1}: " if len(observations) > 1 else ""

    if not observations:
        raise InvalidArgument("There are no observations in the request.")
    limits.ROWS.check(len(observations), "The request")
    stored = []
    for row, observation in enumerate(observations):
        try:
            stored.append(check_observation(experiment, observation))
        except InvalidArgument as error:
            raise type(error)(f"{place(row)}{error}") from None
    data = Data.of(experiment, stored)
    if any(model.correlated for model in experiment.models):
        admission.check_censoring(experiment, data, place)
    return tuple(stored), data, place


def take_live(
    belief: Belief, record: Record, observations: Sequence[Observation]
) -> tuple[log.Observed, Belief | None]:
    """Return the entry, and the belief after it unless a hold or release calls for a replay."""
    limits.BATCH_SIZE.check(len(observations), "Replicates in one call")
    experiment, first = belief.experiment, len(record.observations) + 1
    stored, data, place = checked(experiment, observations)
    waiting = _awaiting_repeat(experiment, record) if record.exceptions else {}
    held: list[int] = []
    released: list[int] = []
    plain = True
    for i, observation in enumerate(stored):
        row = data if len(stored) == 1 else data[i : i + 1]
        increments = [posterior.log_increment(row) for posterior in belief.posteriors]
        ordinary = _is_ordinary(belief, row, increments, lambda _, i=i: place(i))  # type: ignore[misc]
        repeats = [
            n for n, other in waiting.items() if _same_setting(experiment, observation, other)
        ]
        agreed = [n for n in repeats if _agree(belief, waiting[n], row)]
        if not (ordinary or agreed):
            held.append(first + i)
            waiting[first + i], plain = observation, False
            continue
        if agreed:
            row, increments, plain = (
                Data.of(experiment, [waiting[n] for n in agreed]) + row,
                [],
                False,
            )
            held = [n for n in held if n not in agreed]
            released += [n for n in agreed if n < first]
        waiting = {n: other for n, other in waiting.items() if n not in repeats}
        if plain or i < len(stored) - 1:
            belief = belief.after(row, increments=increments)
    completed = _completed(experiment, record, stored)
    entry = log.Observed(stored, tuple(held), tuple(released), completed=completed)
    return entry, belief if plain else None


def take_table(
    belief: Belief, record: Record, observations: Sequence[Observation]
) -> tuple[log.Observed, Belief]:
    stored, data, place = checked(belief.experiment, observations)
    admission.check(belief.experiment, data, place)
    after = belief.after(data)

    def refit(rows: Data) -> surprise.Fit:
        without = belief.after(rows) if len(rows) else belief
        return without.posteriors, without.log_prob

    rows = surprise.surprising_rows((after.posteriors, after.log_prob), data, refit)
    flagged = tuple(len(record.observations) + 1 + row for row in rows)
    completed = _completed(belief.experiment, record, stored)
    return log.Observed(stored, flagged=flagged, completed=completed, table=True), after


def _is_ordinary(
    belief: Belief, row: Data, increments: Sequence[Array], place: Callable[[int], str]
) -> bool:
    """Return whether a reading may count at once. Raises if it cannot be taken at all."""
    if not all(
        increment[0] > -np.inf or np.fmax.reduce(increment) > -np.inf for increment in increments
    ):
        admission.check(belief.experiment, row, place)
    leader = belief.posteriors[m := belief.leader]
    if all(family.discrete for family in leader.model.families.values()):
        # An outcome's tail is at least as probable as the outcome itself.
        mass = weighted_mean(np.exp(increments[m])[None], leader.settled.cloud.weights)[0]
        if mass * math.exp(belief.log_prob[m]) > 100 * surprise.THRESHOLD:
            return True
    return not surprise.is_surprising(belief.posteriors, belief.log_prob, row)


def _agree(belief: Belief, held: Observation, repeat: Data) -> bool:
    leader = belief.posteriors[belief.leader]
    return surprise.agree(leader, Data.of(belief.experiment, [held]), repeat)


def _same_setting(experiment: Experiment, first: Observation, second: Observation) -> bool:
    labelled = [name for name, given in experiment.given.items() if given.labelled]
    same_labels = all(first.given.get(name) == second.given.get(name) for name in labelled)
    return same_labels and experiment.space.is_near(first.design, second.design)


def _awaiting_repeat(experiment: Experiment, record: Record) -> dict[int, Observation]:
    """Return the held observations at whose design no reading has counted since."""
    everything, waiting = record.observations, {}
    for number in record.numbers("held"):
        if number > len(everything) - _PATIENCE and not any(
            later not in record.exceptions
            and _same_setting(experiment, everything[number - 1], everything[later - 1])
            for later in range(number + 1, len(everything) + 1)
        ):
            waiting[number] = everything[number - 1]
    return waiting


def _completed(
    experiment: Experiment, record: Record, observations: Sequence[Observation]
) -> tuple[int, ...]:
    """Match each observation with the oldest reservation of its design, or else of a near one."""
    open_, completed = dict(record.in_progress), []
    for observation in observations if open_ else ():
        exact = [n for n, reserved in open_.items() if reserved.design == observation.design]
        near = exact or [
            n for n, r in open_.items() if experiment.space.is_near(r.design, observation.design)
        ]
        if near:
            own = [n for n in near if open_[n].given.items() <= observation.given.items()]
            completed.append((own or near)[0])
            del open_[completed[-1]]
    return tuple(completed)
