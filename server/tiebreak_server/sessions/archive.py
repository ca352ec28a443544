"""A whole session as one portable JSON text. On the way in, none of it is trusted."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from tiebreak import __version__
from tiebreak.errors import InvalidArgument
from tiebreak.results import Step
from tiebreak_server.adaptive import log
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.record import Record
from tiebreak_server.adaptive.replay import replay_start
from tiebreak_server.modeling import limits as modeling_limits
from tiebreak_server.modeling import schema, work
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.functions import Plugins
from tiebreak_server.modeling.observation import check_observation
from tiebreak_server.sessions import limits, losses, replies
from tiebreak_server.storage import Header, Row

Time = Annotated[float, Field(ge=0, lt=2**35)]
_LARGEST_COUNT = 2**31 - 1


class Item(BaseModel):
    time: Time
    request_id: str | None
    entry: dict[str, Any]
    reply: Step


class Archive(BaseModel):
    format: Literal["tiebreak-session-1"]
    name: str
    seed: Annotated[int, Field(ge=0, lt=2**63)]
    spec: str
    created: Time
    reply: Step
    entries: list[Item]


_ADAPTERS = {kind: TypeAdapter(kind) for kind in get_args(log.Entry)}


def dumps(header: Header, rows: Sequence[Row]) -> str:
    start = {"format": "tiebreak-session-1", "written_by": __version__, **header._asdict()}
    entries = [
        {
            "time": row.time,
            "request_id": row.request_id,
            "entry": json.loads(row.entry),
            "reply": json.loads(row.reply),
        }
        for row in rows
    ]
    content = {**start, "reply": json.loads(header.reply), "entries": entries}
    return log.strict_json(json.dumps(content, separators=(",", ":"))) + "\n"


def loads(text: str, plugins: Plugins) -> tuple[Header, list[Row], State]:
    """Check an archive by replaying it. Return what to store, and the state at its end.

    Entries under a superseded file whose plugin is gone are checked without their numerics.
    """
    try:
        archive = Archive.model_validate_json(text.removeprefix("\ufeff"))
    except ValidationError as error:
        raise InvalidArgument(f"This is not an exported session: {_first(error)}.") from None
    entries = []
    for revision, item in enumerate(archive.entries, 1):
        with _at_entry(revision):
            entries.append(_entry(item.entry))
    record, start = Record(archive.spec), replay_start(archive.spec, entries, plugins)
    state = None if start else State.start(Experiment(archive.spec, plugins), archive.seed)
    first_reply = _reply(archive.reply, record, state)
    rows, request_ids = [], set()
    for revision, item in enumerate(work.steps(archive.entries, "Replaying the log"), 1):
        with _at_entry(revision):
            entry = entries[revision - 1]
            _check_numbers(record, entry)
            if state:
                state, entry = _replayed(state, entry)
            record = state.record if state else record.after([entry])
            if revision == start:
                _check_record(Experiment(record.text, plugins), record)
                state = State.resume(archive.spec, archive.seed, entries[:start], plugins)
            limits.check_label(item.request_id or "", "request_id")
            if item.request_id is not None and item.request_id in request_ids:
                raise InvalidArgument("its request id is that of an earlier entry.")
            reply, recorded = _reply(item.reply, record, state), len(record.observations)
        request_ids.add(item.request_id)
        rows.append(Row(revision, item.time, item.request_id, recorded, reply, log.dumps(entry)))
    assert state
    header = Header(archive.name, archive.seed, archive.spec, archive.created, first_reply)
    return header, rows, state


@contextmanager
def _at_entry(revision: int) -> Iterator[None]:
    try:
        yield
    except InvalidArgument as error:
        raise type(error)(f"Entry {revision} of the exported session: {error}") from None


def _first(error: ValidationError) -> str:
    found = error.errors()[0]
    return f"{'.'.join(map(str, found['loc']))[:200]} {found['msg']}".strip()


def _reply(step: Step, record: Record, state: State | None) -> str:
    """Return the stored form of a reply, if it is one that could have been given at this point."""
    models = (state.experiment.file if state else schema.read(record.text)).models.keys()
    by_model = (step.probabilities, step.log_evidence, step.log_evidence_error, step.undefined)
    if (
        any(values.keys() != models for values in by_model)
        or step != losses.recounted(step, record)
        or not all(0 <= p <= 1 for p in step.probabilities.values())
    ):
        raise InvalidArgument("a stored reply does not fit the log. Export the session again.")
    if state:
        state.experiment.check_design(step.design, partial=True)
    return replies.dumps(step)


def _entry(content: dict[str, Any]) -> log.Entry:
    try:
        text = json.dumps(content)
        return _ADAPTERS[type(log.loads(text))].validate_json(text, strict=True)
    except ValidationError as error:
        raise InvalidArgument(f"it is malformed ({_first(error)}).") from None
    except (KeyError, TypeError):
        raise InvalidArgument("it is malformed.") from None


def _replayed(state: State, entry: log.Entry) -> tuple[State, log.Entry]:
    """Apply an entry with the checks of the call that made it, but keep its decisions."""
    experiment = state.experiment
    match entry:
        case log.Retracted(numbers):
            return state.retract(numbers)
        case log.Accepted(numbers):
            return state.accept(numbers)
        case log.Abandoned(numbers):
            return state.abandon(numbers)
        case log.Amended(text):
            return state.amend(text)
        case log.Reserved(designs, given):
            modeling_limits.IN_PROGRESS.check(len(state.record.in_progress) + len(designs))
            designs = tuple(map(experiment.check_design, designs))
            entry = log.Reserved(designs, experiment.check_given(given))
            experiment.encode_given(entry.given)
        case log.Observed(observations):
            if any(not 0 <= point < experiment.space.points for _, point in entry.held_points):
                raise InvalidArgument("it holds a point that its run does not have.")
            checked = tuple(check_observation(experiment, item) for item in observations)
            entry = replace(entry, observations=checked)
    return state.apply(entry), entry


def _check_record(experiment: Experiment, record: Record) -> None:
    for observation in record.counted():
        check_observation(experiment, observation)
    for reservation in record.in_progress.values():
        experiment.check_design(reservation.design)
        experiment.check_given(reservation.given)


def _check_numbers(record: Record, entry: log.Entry) -> None:
    match entry:
        case log.Retracted(numbers):
            record.check_numbers(numbers, unless="retracted")
        case log.Accepted(numbers):
            record.check_numbers(numbers, unless="counted")
        case log.Abandoned(numbers) if len(record.check_reservations(numbers)) < len(numbers):
            raise InvalidArgument("it abandons a reservation twice.")
        case log.Reserved(()):
            raise InvalidArgument("it reserves nothing.")
        case log.Observed():
            _check_decisions(record, entry)


def _check_decisions(record: Record, entry: log.Observed) -> None:
    own = range(
        len(record.observations) + 1, len(record.observations) + len(entry.observations) + 1
    )
    held = {*record.numbers("held"), *entry.held}
    among = [
        (entry.held + entry.flagged, own),
        (tuple({number for number, _ in entry.held_points}), own),
        (entry.released, held),
        (entry.completed, record.in_progress),
    ]
    if not own or not all(
        len(set(numbers)) == len(numbers) and all(number in allowed for number in numbers)
        for numbers, allowed in among
    ):
        raise InvalidArgument("it names observations or reservations that do not exist.")
    if not all(0 <= item.line <= _LARGEST_COUNT for item in entry.observations):
        raise InvalidArgument("a line number is out of range.")
