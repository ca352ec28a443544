"""What becomes of a session when its database loses entries, by a restore or a failover."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tiebreak.results import Step
from tiebreak_server.adaptive import log
from tiebreak_server.adaptive.record import Record
from tiebreak_server.sessions import replies
from tiebreak_server.storage import Row

_CAUSE = "The database went back to an earlier state, as after a restore or a failover"
# The server's memory may hold the only copy of lost readings, so this many of them are logged.
_MOST_LOGGED = 1_000
_log = logging.getLogger(__name__)


def went_back(name: str, known: Record, stored: Record) -> str:
    """Log, and return for the client, what a server had acknowledged that is no longer stored."""
    pairs = zip(known.observations, stored.observations, strict=False)
    kept = next((i for i, (old, new) in enumerate(pairs) if old != new), len(stored.observations))
    lost = known.observations[kept:]
    _log.error("%s. Session %r lost these observations: %r", _CAUSE, name, lost[:_MOST_LOGGED])
    what = f"{len(lost)} observation(s) from number {kept + 1} on" if lost else "its latest changes"
    return f"{_CAUSE}, and this session lost {what}. Check the record, and send them again."


def for_review(step: Step, notice: str) -> Step:
    return replace(
        step, done=True, reason="needs_review", message=f"{notice} {step.message}".strip()
    )


def recounted(step: Step, record: Record) -> Step:
    """Return a stored step with the counts of another record."""
    flagged = list(record.numbers("flagged"))
    return replace(
        step,
        observations=len(record.observations) - len(record.exceptions) + len(flagged),
        recorded=len(record.observations),
        held=list(record.numbers("held")),
        flagged=flagged,
    )


def close_gaps(spec: str, rows: Sequence[Row]) -> tuple[list[tuple[int, Row]], str]:
    """Renumber a log that lacks some revisions, as release 0.1 could leave one.

    Return each entry that moves, with its old revision, and a notice for the client. Every stored
    reading then counts once, and no retraction or hold lands on another one.
    """
    missing = rows[-1].revision - len(rows)
    notice = f"{_CAUSE}, and this session lost {missing} change(s). Check the record."
    record, moves = Record(spec), []
    # Each observation's new number, by its old one.
    numbers: dict[int, int] = {}
    for revision, row in enumerate(rows, 1):
        entry = log.loads(row.entry)
        if isinstance(entry, log.Observed):
            count = len(entry.observations)
            numbers |= {
                row.recorded - i: len(record.observations) + count - i for i in range(count)
            }
        if row.revision == revision:
            record = record.after([entry])
            continue
        entry = _renumbered(entry, numbers, record)
        record = record.after([entry])
        step = recounted(replies.loads(row.reply), record)
        step = for_review(step, f"{notice} These figures still include them.")
        reply, text = replies.dumps(step), log.dumps(entry)
        moves.append(
            (row.revision, Row(revision, row.time, row.request_id, step.recorded, reply, text))
        )
    return moves, notice


def _renumbered(entry: log.Entry, numbers: Mapping[int, int], before: Record) -> log.Entry:
    """Point an entry at its observations' new numbers, and drop what it says of lost ones."""

    def moved(old: Sequence[int], *statuses: str) -> tuple[int, ...]:
        new = sorted({numbers[number] for number in old if number in numbers})
        return tuple(number for number in new if not statuses or before.status(number) in statuses)

    match entry:
        case log.Observed():
            designs = [observation.design for observation in entry.observations]
            waiting = [
                n for n, reserved in before.in_progress.items() if reserved.design in designs
            ]
            return replace(
                entry,
                held=moved(entry.held),
                flagged=moved(entry.flagged),
                released=moved(entry.released, "held"),
                completed=tuple(number for number in entry.completed if number in waiting),
            )
        case log.Retracted(old):
            kept = moved(old, "counted", "flagged", "held")
        case log.Accepted(old):
            kept = moved(old, "flagged", "held", "retracted")
        case log.Abandoned(old):
            kept = tuple(number for number in old if number in before.in_progress)
        case _:
            return entry
    # An amendment to the same file changes nothing.
    return replace(entry, numbers=kept) if kept else log.Amended(before.text)
