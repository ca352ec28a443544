"""What a session's log amounts to, without any numerics: it can be read with no plugin at hand."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tiebreak.errors import InvalidArgument
from tiebreak.results import Status
from tiebreak_server.adaptive import log
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.modeling.problems import brief
from tiebreak_server.modeling.variables import Value


@dataclass(frozen=True)
class Reservation:
    design: Mapping[str, Value]
    given: Mapping[str, Value]


@dataclass(frozen=True)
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

    def status(self, number: int) -> Status:
        return self.exceptions.get(number, "counted")

    def numbers(self, status: Status) -> tuple[int, ...]:
        """Return the numbers of the flagged, the held or the retracted observations."""
        return tuple(sorted(number for number, s in self.exceptions.items() if s == status))

    def counted(self) -> list[Observation]:
        """Return the observations that count, in order of arrival."""
        left_out = {number for number, status in self.exceptions.items() if status != "flagged"}
        return [o for number, o in enumerate(self.observations, 1) if number not in left_out]

    def check_numbers(self, numbers: Sequence[int], unless: Status) -> tuple[int, ...]:
        """Return the distinct numbers of observations that exist and are not `unless` already."""
        for number in _some(numbers, "observation"):
            if not 1 <= number <= len(self.observations):
                raise InvalidArgument(
                    f"There is no observation {number}: the record has {len(self.observations)}, "
                    "numbered from 1."
                )
            if self.status(number) == unless:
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
        streak = list(self.streak)
        added: list[Observation] = []
        for entry in entries:
            count += 1
            match entry:
                case log.Observed():
                    for observation in entry.observations:
                        added.append(observation)
                        number = len(self.observations) + len(added)
                        streak = [*streak, number] if number in entry.held else []
                    exceptions.update(dict.fromkeys(entry.held, "held"))
                    exceptions.update(dict.fromkeys(entry.flagged, "flagged"))
                    for number in entry.released:
                        del exceptions[number]
                    for number in entry.completed:
                        del in_progress[number]
                case log.Retracted(numbers):
                    exceptions.update(dict.fromkeys(numbers, "retracted"))
                    streak = [number for number in streak if number not in numbers]
                case log.Accepted(numbers):
                    for number in numbers:
                        exceptions.pop(number, None)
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
        return Record(text, count, observations, exceptions, tuple(streak), in_progress, reserved)


def _some(numbers: Sequence[int], kind: str) -> Sequence[int]:
    if not numbers:
        raise InvalidArgument(f"Give the number of at least one {kind}.")
    return numbers
