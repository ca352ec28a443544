"""Match observations, and designs that a user names, with the reservations in progress."""

from collections.abc import Mapping, Sequence

import numpy as np

from tiebreak.errors import InvalidArgument
from tiebreak.results import describe
from tiebreak_server.adaptive.record import Record
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.modeling.variables import Value


def same_labels(
    experiment: Experiment, first: Mapping[str, Value], second: Mapping[str, Value]
) -> bool:
    """Return whether two sets of given values can be of one participant, batch or the like."""
    labelled = [name for name, given in experiment.given.items() if given.labelled]
    return all(first[n] == second[n] for n in labelled if n in first and n in second)


def completed(
    experiment: Experiment, record: Record, observations: Sequence[Observation]
) -> tuple[int, ...]:
    """Match each observation with the oldest reservation of its design, or else of a near one."""
    if not record.in_progress:
        return ()
    space, waiting = experiment.space, dict(record.in_progress)
    designs = space.encode([observation.design for observation in observations])
    reserved = space.encode([reservation.design for reservation in waiting.values()])
    near, numbers = np.array([space.near(designs, row) for row in reserved]).T, np.array([*waiting])
    done: list[int] = []
    for row in np.flatnonzero(near.any(axis=1)).tolist():
        design, given = observations[row].design, observations[row].given
        options = [
            (waiting[n].design != design, not waiting[n].given.items() <= given.items(), n)
            for n in numbers[near[row]].tolist()
            if same_labels(experiment, waiting[n].given, given)
        ]
        if options:
            done.append(min(options)[-1])
            near[:, numbers == done[-1]] = False
    return tuple(done)


def named(record: Record, numbers: Sequence[int], designs: Sequence[Mapping]) -> list[int]:
    """Return `numbers`, and for each design the oldest other reservation of it."""
    found = list(numbers)
    for design in designs:
        same = (n for n, r in record.in_progress.items() if r.design == design and n not in found)
        if (number := next(same, None)) is None:
            raise InvalidArgument(f"No design in progress has {describe(dict(design))}.")
        found.append(number)
    return found
