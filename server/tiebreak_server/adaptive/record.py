"""What a session's log amounts to, without any numerics: it can be read with no plugin at hand."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

from tiebreak.errors import InvalidArgument
from tiebreak.results import Status
from tiebreak_server.adaptive import log
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.modeling.problems import brief
from tiebreak_server.modeling.variables import Value


def numbered(observation: Observation, number: int) -> Observation:
    """A run of many points is labelled by its number."""
    is_run = isinstance(next(iter(observation.responses.values()), None), list)
    return replace(observation, run=number) if is_run else observation


@immutable(eq=True)
class Reservation:
    design: Mapping[str, Value]
    given: Mapping[str, Value]


@immutable(eq=True)
class Record:
    # The latest experiment file.
    text: str
    # How many log entries this reflects.
    entries: int = 0
    # Every observation ever made; number n is at index n - 1.
    observations: tuple[Observation, ...] = ()
    # The status of each observation that is not simply counted, by number.
    exceptions: Mapping[int, Status] = field(default_factory=dict)
    # The held observations since the last one that counted on arrival.
    streak: tuple[int, ...] = ()
    # The designs in progress, by number, and how many were ever reserved.
    in_progress: Mapping[int, Reservation] = field(default_factory=dict)
    reserved: int = 0
    # Why computing failed, for each observation that is still held because it did.
    uncomputed: Mapping[int, str] = field(default_factory=dict)
    # The points, from 0, that are held out of runs which count.
    held_points: Mapping[int, tuple[int, ...]] = field(default_factory=dict)

    def status(self, number: int) -> Status:
        return self.exceptions.get(number, "counted")

    def numbers(self, status: Status) -> tuple[int, ...]:
        """Return the numbers of the flagged, the held or the retracted observations."""
        return tuple(sorted(number for number, s in self.exceptions.items() if s == status))

    @property
    def count(self) -> int:
        """How many observations count."""
        statuses = [*self.exceptions.values()]
        return len(self.observations) - len(statuses) + statuses.count("flagged")

    def counted(self) -> list[Observation]:
        """Return the observations that count, in order of arrival."""
        return [self.as_counted(number) for number in self.counted_numbers()]

    def as_counted(self, number: int) -> Observation:
        """Return an observation without its held points."""
        observation = self.observations[number - 1]
        if not (held := self.held_points.get(number)):
            return observation
        responses: dict[str, Any] = dict(observation.responses)
        for name, readings in responses.items():
            responses[name] = [None if i in held else y for i, y in enumerate(readings)]
        return replace(observation, responses=responses)

    def counted_numbers(self) -> list[int]:
        left_out = {number for number, status in self.exceptions.items() if status != "flagged"}
        return [n for n in range(1, len(self.observations) + 1) if n not in left_out]

    def check_numbers(self, numbers: Sequence[int], unless: Status) -> tuple[int, ...]:
        """Return the distinct numbers of observations that exist and are not `unless` already."""
        for number in _some(numbers, "observation"):
            if not 1 <= number <= len(self.observations):
                raise InvalidArgument(
                    f"There is no observation {number}: the record has {len(self.observations)}, "
                    "numbered from 1."
                )
            if self.status(number) == unless and not (
                unless == "counted" and number in self.held_points
            ):
                raise InvalidArgument(f"Observation {number} is already {unless}.")
        return tuple(sorted(set(numbers)))

    def check_reservations(self, numbers: Sequence[int]) -> tuple[int, ...]:
        for number in _some(numbers, "reservation"):
            if number not in self.in_progress:
                raise InvalidArgument(
                    f"Reservation {number} is not in progress. These are: "
                    f"{brief(list(self.in_progress))}."
                )
        return tuple(sorted(set(numbers)))

    def after(self, entries: Iterable[log.Entry]) -> "Record":
        text, count, reserved = self.text, self.entries, self.reserved
        exceptions, in_progress = dict(self.exceptions), dict(self.in_progress)
        streak, uncomputed = list(self.streak), dict(self.uncomputed)
        points = dict(self.held_points)
        added: list[Observation] = []
        for entry in entries:
            count += 1
            match entry:
                case log.Observed():
                    for observation in entry.observations:
                        number = len(self.observations) + len(added) + 1
                        added.append(numbered(observation, number))
                        if entry.failure:
                            uncomputed[number] = entry.failure
                        else:
                            streak = [*streak, number] if number in entry.held else []
                    exceptions.update(dict.fromkeys(entry.held, "held"))
                    exceptions.update(dict.fromkeys(entry.flagged, "flagged"))
                    for number, point in entry.held_points:
                        points[number] = (*points.get(number, ()), point)
                    for number in entry.released:
                        del exceptions[number]
                    for number in entry.completed:
                        del in_progress[number]
                case log.Retracted(numbers):
                    exceptions.update(dict.fromkeys(numbers, "retracted"))
                    streak = [number for number in streak if number not in numbers]
                case log.Accepted(numbers):
                    for number in numbers:
                        if exceptions.pop(number, None) != "retracted":
                            points.pop(number, None)
                    streak = [] if set(numbers) & set(streak) else streak
                case log.Amended():
                    text = entry.text
                case log.Reserved(designs, given):
                    for design in designs:
                        reserved += 1
                        in_progress[reserved] = Reservation(design, given)
                case log.Abandoned(numbers):
                    for number in numbers:
                        del in_progress[number]
        observations = self.observations + tuple(added)
        uncomputed = {n: why for n, why in uncomputed.items() if exceptions.get(n) == "held"}
        return Record(
            text,
            count,
            observations,
            exceptions,
            tuple(streak),
            in_progress,
            reserved,
            uncomputed,
            points,
        )


def _some(numbers: Sequence[int], kind: str) -> Sequence[int]:
    if not numbers:
        raise InvalidArgument(f"Give the number of at least one {kind}.")
    return numbers
