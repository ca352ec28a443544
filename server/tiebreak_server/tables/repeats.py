"""Notices a table whose rows a session already holds, so that no evidence counts twice."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from tiebreak.errors import AlreadyExists
from tiebreak.results import Recorded
from tiebreak_server.modeling.observation import Observation

# A row's design, given values and responses.
Key = tuple[frozenset[tuple[str, object]], ...]


def _key(row: Observation | Recorded) -> Key:
    parts = (row.design, row.given, row.responses)
    return tuple(frozenset((name, _settled(x)) for name, x in part.items()) for part in parts)


def _settled(value: object) -> object:
    """A table may hold the points of a run in another order, and without those that are missing."""
    return frozenset(value) - {None} if isinstance(value, list) else value


def overlap(rows: Sequence[Observation], history: Sequence[Recorded]) -> tuple[int, bool]:
    """Return how many of the first rows the record holds, and whether it holds many of the rows."""
    imported = (row for row in history if row.line)
    tables = [list(map(_key, table)) for _, table in groupby(imported, lambda row: row.revision)]
    # What an export of the record would bring back.
    record = [_key(row) for row in history if row.status in ("counted", "flagged")]
    keys = list(map(_key, rows))
    counts = Counter(keys)
    start = 0
    for table in tables:
        start += len(table) * (keys[start : start + len(table)] == table)
    start = max(start, len(record) * (keys[: len(record)] == record))
    if any(len(known) == len(keys) and Counter(known) == counts for known in [*tables, record]):
        start = len(keys)
    earlier = [*tables, list(map(_key, history))]
    alike = any(_alike(keys, counts, known) for known in earlier if known)
    known_runs = _runs(earlier[-1])
    return start, alike or any(a <= b or b <= a for a in _runs(keys) for b in known_runs)


def _runs(keys: list[Key]) -> list[frozenset[object]]:
    """Return the readings that identify each run, even with a point more or less."""
    lists = (y for _, _, responses in keys for _, y in responses if isinstance(y, frozenset))
    return [readings for readings in lists if sum(map(_is_measured, readings)) >= 4]


def unseen(
    rows: Sequence[Observation], history: Sequence[Recorded], filename: str, *, may_have_grown: bool
) -> list[Observation]:
    """Return the rows to add: all of them or, if the file may have grown, those at its end.

    Equal rows can be honest replicates, so any likeness is for the user to settle.
    """
    start, alike = overlap(rows, history)
    if start and may_have_grown:
        return list(rows[start:])
    if start == len(rows):
        raise AlreadyExists(
            f"{filename} is in the record already. Nothing was changed. If these are new "
            "measurements, add --again."
        )
    if start:
        raise AlreadyExists(
            f"The first {start} row(s) of {filename} are in the record already. Nothing was "
            "changed. Add --new-rows to import only the rest, or --again if all are new "
            "measurements."
        )
    if alike:
        raise AlreadyExists(
            f"Many rows of {filename} are in the record already. Nothing was changed. Remove "
            "them from the table, or add --again if all are new measurements."
        )
    return list(rows)


def _is_measured(value: object) -> bool:
    if isinstance(value, frozenset):
        return any(map(_is_measured, value))
    return isinstance(value, float) and not value.is_integer()


def _alike(keys: list[Key], counts: Counter[Key], known: list[Key]) -> bool:
    """Whole numbers often agree by chance, so they must agree row for row, or very nearly."""
    size = min(len(keys), len(known))
    in_place = sum(a == b for a, b in zip(keys, known, strict=False))
    measured = sum(
        count
        for (_, _, responses), count in (Counter(known) & counts).items()
        if any(_is_measured(value) for _, value in responses)
    )
    return 2 * measured >= max(size, 4) or (size >= 10 and in_place >= 0.9 * size)
