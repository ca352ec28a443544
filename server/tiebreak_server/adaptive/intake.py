"""Check new observations, and take a table of them: all counted, the surprising ones flagged."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tiebreak.errors import InvalidArgument
from tiebreak_server.adaptive import log, messages, reservations, screening, surprise
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.record import Record, numbered
from tiebreak_server.modeling import limits, work
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation, check_observation
from tiebreak_server.predictive import admission
from tiebreak_server.predictive.data import RUN, Data


class Rows(NamedTuple):
    """The observations of one call, in their stored form and as data."""

    observations: tuple[Observation, ...]
    data: Data
    # The number of the first.
    first: int

    def number(self, row: int) -> int:
        """Return the observation that a row of `data` belongs to."""
        return int(self.data.column(RUN)[row]) if self.data.has_runs else self.first + row

    def name(self, number: int) -> str:
        return _place(self.observations, number - self.first)

    def place(self, row: int) -> str:
        return self.name(self.number(row))


Taker = Callable[[Belief, Record, Rows], tuple[log.Observed, Belief | None]]


def numbers_by_row(data: Data, numbers: Sequence[int]) -> Sequence[int]:
    """Return the observation of each row, where `data` is that of the observations `numbers`."""
    return data.column(RUN).astype(int).tolist() if data.has_runs else numbers


def _place(observations: Sequence[Observation], index: int) -> str:
    """Return the start of an error about one observation."""
    if line := observations[index].line:
        return f"Line {line}: "
    return f"Row {index + 1}: " if len(observations) > 1 else ""


def checked(experiment: Experiment, record: Record, observations: Sequence[Observation]) -> Rows:
    if not observations:
        raise InvalidArgument("There are no observations in the request.")
    limits.ROWS.check(len(observations), "The request")
    limits.POINTS.check(len(observations) * experiment.space.points, "The request")
    first, stored = len(record.observations) + 1, []
    for i, observation in enumerate(observations):
        work.report("Checking the rows", i, len(observations))
        try:
            stored.append(numbered(check_observation(experiment, observation), first + i))
        except InvalidArgument as error:
            raise type(error)(f"{_place(observations, i)}{error}") from None
    rows = Rows(tuple(stored), Data.of(experiment, stored), first)
    if experiment.has_correlations:
        admission.check_censoring(experiment, rows.data, rows.place)
    return rows


def take_table(belief: Belief, record: Record, rows: Rows) -> tuple[log.Observed, Belief]:
    experiment, stored, data, place = belief.experiment, rows.observations, rows.data, rows.place
    admission.check(experiment, data, place)
    if absurd := surprise.absurd_rows(experiment, data).tolist():
        others = ", ".join(place(row).lower().rstrip(": ") for row in absurd[1:10])
        raise InvalidArgument(
            f"{place(absurd[0])}This reading is a billion times outside all that the models "
            f"predict{f', as on {others}' if others else ''}. If it is a code for an overload or a "
            "missing value, leave it out or write it as a limit, such as '>10'."
        )
    after = belief.after(data, table=True)
    flagged = tuple(dict.fromkeys(map(rows.number, screening.surprising_rows(belief, after, data))))
    completed = reservations.completed(experiment, record, stored)
    return log.Observed(stored, flagged=flagged, completed=completed, table=True), after


def uncomputed(
    experiment: Experiment, record: Record, rows: Rows, error: Exception
) -> log.Observed:
    """Return the entry that keeps readings, held out, when the models could not take them in."""
    stored, first = rows.observations, rows.first
    return log.Observed(
        stored,
        held=tuple(range(first, first + len(stored))),
        completed=reservations.completed(experiment, record, stored),
        failure=messages.cause(error),
    )
