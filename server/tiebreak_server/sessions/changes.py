"""The calls that add to a log. Each can be applied to a state, and can tell whether a stored entry
came from the same content, which is what a repeated request id must have."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tiebreak.errors import InvalidArgument
from tiebreak_server.adaptive import log
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.results import Request
from tiebreak_server.modeling.experiment import Experiment, meaning
from tiebreak_server.modeling.observation import Observation, check_observation
from tiebreak_server.modeling.variables import Value

Values = Mapping[str, Value]


class Observe(NamedTuple):
    observations: Sequence[Observation]
    table: bool

    def apply(self, state: State) -> tuple[State, log.Entry]:
        if self.table:
            return state.observe_table(self.observations)
        return state.observe(self.readings(state.experiment))

    def made(self, entry: log.Entry, experiment: Experiment) -> bool:
        readings = self.readings(experiment)
        return (
            isinstance(entry, log.Observed)
            and len(entry.observations) == len(readings)
            and all(
                _same(stored, check_observation(experiment, sent), sent.given)
                for stored, sent in zip(entry.observations, readings, strict=True)
            )
        )

    def readings(self, experiment: Experiment) -> Sequence[Observation]:
        """Unless a run has many points, live responses that are lists are replicates."""
        if self.table or experiment.space.series:
            return self.observations
        return [reading for sent in self.observations for reading in _replicates(sent)]


def _replicates(sent: Observation) -> list[Observation]:
    columns: list[Any] = list(sent.responses.values())
    if list not in map(type, columns):
        return [sent]
    if not all(isinstance(c, list) and len(c) == len(columns[0]) for c in columns):
        raise InvalidArgument("responses: for replicates, give lists of one length, none empty.")
    rows = (zip(sent.responses, row, strict=True) for row in zip(*columns, strict=True))
    return [replace(sent, responses={k: v for k, v in row if v is not None}) for row in rows]


def _same(stored: Observation, sent: Observation, stated: Iterable[str]) -> bool:
    """A row may have moved to another line, and an amendment may have changed the defaults."""
    return (stored.design, stored.responses, stored.note) == (
        sent.design,
        sent.responses,
        sent.note,
    ) and all(stored.given.get(name) == sent.given[name] for name in stated)


class Numbered(NamedTuple):
    """A retraction or an acceptance."""

    method: Callable[[State, Sequence[int]], tuple[State, log.Entry]]
    kind: type[log.Retracted | log.Accepted]
    numbers: Sequence[int]

    def apply(self, state: State) -> tuple[State, log.Entry]:
        return self.method(state, self.numbers)

    def made(self, entry: log.Entry, experiment: Experiment) -> bool:
        return isinstance(entry, self.kind) and set(entry.numbers) == set(self.numbers)


class Abandon(NamedTuple):
    numbers: Sequence[int]
    designs: Sequence[Values]

    def apply(self, state: State) -> tuple[State, log.Entry]:
        return state.abandon(self.numbers, self.designs)

    def made(self, entry: log.Entry, experiment: Experiment) -> bool:
        """The designs are no longer in progress, so only their count can be compared."""
        return (
            isinstance(entry, log.Abandoned)
            and set(self.numbers) <= set(entry.numbers)
            and len(entry.numbers) == len(set(self.numbers)) + len(self.designs)
        )


class Amend(NamedTuple):
    text: str

    def apply(self, state: State) -> tuple[State, log.Entry]:
        return state.amend(self.text)

    def made(self, entry: log.Entry, experiment: Experiment) -> bool:
        return isinstance(entry, log.Amended) and same_meaning(entry.text, self.text)


class Reserve(NamedTuple):
    size: int
    request: Request

    def apply(self, state: State) -> tuple[State, log.Entry]:
        return state.reserve(self.size, self.request)

    def made(self, entry: log.Entry, experiment: Experiment) -> bool:
        if not isinstance(entry, log.Reserved) or len(entry.designs) != self.size:
            return False
        request = self.request
        given = {name: experiment.check_given(request.given)[name] for name in request.given}
        return _agrees(entry.given, [given]) and all(
            _agrees(design, [request.fixed])
            and _agrees({**design, **request.fixed}, _with(request.candidates, request.fixed))
            for design in entry.designs
        )


def _with(candidates: Sequence[Values], fixed: Values) -> Iterable[Values]:
    return ({**candidate, **fixed} for candidate in candidates or [{}])


def _agrees(values: Values, options: Iterable[Values]) -> bool:
    return any(option.items() <= values.items() for option in options)


Change = Observe | Numbered | Abandon | Amend | Reserve


def made(change: Change, entry: log.Entry, experiment: Experiment) -> bool:
    try:
        return change.made(entry, experiment)
    except InvalidArgument:
        return False


def same_meaning(first: str, second: str) -> bool:
    return first == second or meaning(first) == meaning(second)
