"""Rebuild a belief from the log, with exactly the result of the calls that wrote it."""

import contextlib
from collections.abc import Sequence
from itertools import pairwise

from tiebreak.errors import InvalidArgument
from tiebreak_server.adaptive import amendment, log
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.record import Record
from tiebreak_server.adaptive.snapshot import Snapshot
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.functions import Plugins
from tiebreak_server.predictive.data import Data


def belief_after(entry: log.Entry, belief: Belief, record: Record, seed: int) -> Belief:
    """`belief` is as it was before the entry, and `record` as it is after it."""
    experiment = belief.experiment
    match entry:
        case log.Observed():
            return _absorbed(entry, belief, record)
        case log.Retracted() | log.Accepted():
            if len(data := Data.of(experiment, record.counted())) != len(belief.data):
                return Belief.from_data(experiment, seed, data)
        case log.Amended(text):
            return amendment.amended(belief, Experiment(text, experiment.plugins), seed, record)
    return belief


def _absorbed(entry: log.Observed, belief: Belief, record: Record) -> Belief:
    experiment, last, held = belief.experiment, len(record.observations), set(entry.held)
    numbers = (*entry.released, *range(last - len(entry.observations) + 1, last + 1))
    counted = [record.as_counted(number) for number in numbers if number not in held]
    if entry.released:
        return belief.after(Data.of(experiment, counted), Data.of(experiment, record.counted()))
    if entry.table:
        return belief.after(Data.of(experiment, counted), table=True)
    for observation in counted:
        belief = belief.after(Data.of(experiment, [observation]))
    return belief


def restored(
    snapshot: bytes, text: str, seed: int, entries: Sequence[log.Entry], plugins: Plugins | None
) -> tuple[Record, Belief] | None:
    """Return the state that a snapshot holds, unless it is damaged or out of date."""
    try:
        saved = Snapshot(snapshot)
    # Damage shows as an error of almost any kind, and the log can always stand in.
    except Exception:
        return None
    record = Record(text).after(entries[: saved.entries])
    if not (saved.belongs_to(seed, record) and (experiment := _compiled(record.text, plugins))):
        return None
    belief = saved.belief(experiment, seed, Data.of(experiment, record.counted()))
    return (record, belief) if belief else None


def earliest(
    text: str, seed: int, entries: Sequence[log.Entry], plugins: Plugins | None
) -> tuple[Record, Belief]:
    """Return the first state from which the log can be replayed."""
    record = Record(text).after(entries[: replay_start(text, entries, plugins)])
    experiment = Experiment(record.text, plugins)
    return record, Belief.from_data(experiment, seed, Data.of(experiment, record.counted()))


def replay_start(text: str, entries: Sequence[log.Entry], plugins: Plugins | None) -> int:
    """Return how many entries lie before the numerics can start: 0, unless an earlier file needs a
    plugin that is gone."""
    files = {0: text} | {n: e.text for n, e in enumerate(entries, 1) if isinstance(e, log.Amended)}
    superseded = reversed(list(pairwise(files)))
    return next((later for n, later in superseded if not _compiled(files[n], plugins)), 0)


def _compiled(text: str, plugins: Plugins | None) -> Experiment | None:
    with contextlib.suppress(InvalidArgument):
        return Experiment(text, plugins)
    return None
