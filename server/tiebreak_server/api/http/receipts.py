"""What a change did, in words. A receipt is read from the stored log, never from the request, so it
is the same whether the change's reply arrived or was lost."""

from collections.abc import Sequence
from typing import Any

from tiebreak_server.adaptive import log
from tiebreak_server.adaptive.record import Record
from tiebreak_server.api.http.form import texts
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.reports.layout import counted, setting
from tiebreak_server.sessions.service import Service

Receipt = dict[str, Any]

_FATES = {
    "counted": "recorded",
    "flagged": "recorded, and awaits review",
    "held": "is stored but held, as a surprise",
    "retracted": "was stored, and has since been retracted",
}


def receipt(service: Service, name: str, request_id: str) -> Receipt | None:
    """Return the receipt for a request, or None if the log has no entry with its id."""
    if not request_id or not (row := service.store.find(service.view(name).id, request_id)):
        return None
    record, entry = service.view(name).record, log.loads(row.entry)
    match entry:
        case log.Observed(observations):
            numbers = range(row.recorded - len(observations) + 1, row.recorded + 1)
            return _observed(record, numbers)
        case log.Retracted(numbers):
            first = record.observations[numbers[0] - 1]
            return {
                "text": _about(record, numbers, "taken back"),
                "undo": {"call": "accept", "numbers": numbers, "label": "Restore"},
                "setting": {"design": texts(first.design), "given": texts(first.given)},
            }
        case log.Accepted(numbers):
            return {"text": _about(record, numbers, "counted")}
        case log.Reserved(designs):
            return {"text": f"{counted(len(designs), 'run')} planned, and now in progress."}
        case log.Abandoned(numbers):
            runs = f"Run {numbers[0]}" if len(numbers) == 1 else counted(len(numbers), "run")
            return {"text": f"{runs} abandoned."}
        case log.Amended():
            return {"text": "The file is amended. Every reading was kept."}


def _observed(record: Record, numbers: Sequence[int]) -> Receipt:
    text = _about(
        record, numbers, _FATES[record.status(numbers[0])] if not numbers[1:] else "added"
    )
    if numbers[0] in record.uncomputed:
        text = _about(record, numbers, "stored, but held because computing failed")
    elif points := sum(len(record.held_points.get(number, ())) for number in numbers):
        text += f" Held out as a surprise: {counted(points, 'point')}."
    standing = [number for number in numbers if record.status(number) != "retracted"]
    undo = {"call": "retract", "numbers": standing, "label": "Take it back"}
    return {"text": text, "undo": undo if standing else None}


def _about(record: Record, numbers: Sequence[int], fate: str) -> str:
    if len(numbers) > 1:
        return f"{counted(len(numbers), 'reading')} {fate}, numbered {numbers[0]} to {numbers[-1]}."
    return f"Reading {numbers[0]} {fate}: {_whole(record.observations[numbers[0] - 1])}."


def _whole(observation: Observation) -> str:
    where = setting({**observation.design, **observation.given})
    return f"{setting(observation.responses)} at {where}"
