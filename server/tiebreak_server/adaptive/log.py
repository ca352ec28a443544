"""The entries of a session's append-only log, and their stored form.

An entry records what one call did, including every decision that the numerics made, so that a
replay never decides again. Observations and reservations are numbered from 1 in order of arrival.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import field
from typing import Any

from pydantic_core import to_json

from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.modeling.variables import Value


@immutable(eq=True)
class Observed:
    observations: tuple[Observation, ...]
    # The observations of this entry that were too surprising to count.
    held: tuple[int, ...] = ()
    # Held observations of earlier entries that now count, because a repeat agreed with them.
    released: tuple[int, ...] = ()
    # Rows of a table that count, though they are surprising and await review.
    flagged: tuple[int, ...] = ()
    # The reservations that these observations complete.
    completed: tuple[int, ...] = ()
    # True if the observations came as a table, and so are absorbed in one update.
    table: bool = False
    # Wild points that are held out of runs which count: the observation, and the point from 0.
    held_points: tuple[tuple[int, int], ...] = ()
    # If not empty, the observations are held because computing failed, for this reason.
    failure: str = ""


@immutable(eq=True)
class Retracted:
    numbers: tuple[int, ...]


@immutable(eq=True)
class Accepted:
    """These held, flagged or retracted observations count, on the user's word."""

    numbers: tuple[int, ...]


@immutable(eq=True)
class Amended:
    text: str


@immutable(eq=True)
class Reserved:
    designs: tuple[Mapping[str, Value], ...]
    given: Mapping[str, Value] = field(default_factory=dict)


@immutable(eq=True)
class Abandoned:
    numbers: tuple[int, ...]


Entry = Observed | Retracted | Accepted | Amended | Reserved | Abandoned

_KINDS: dict[str, type[Entry]] = {
    "observed": Observed,
    "retracted": Retracted,
    "accepted": Accepted,
    "amended": Amended,
    "reserved": Reserved,
    "abandoned": Abandoned,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}
_INFINITY = re.compile(r'("(?:[^"\\]|\\.)*")|Infinity')


def strict_json(text: str) -> str:
    """JSON has no Infinity, the time of a steady state, but 1e999 is read back as that."""
    return _INFINITY.sub(lambda found: found[1] or "1e999", text) if "Infinity" in text else text


def dumps(entry: Entry) -> str:
    """Return an entry as JSON, with empty fields left out. This format is stored for good."""
    content = {"kind": _NAMES[type(entry)], **{k: v for k, v in vars(entry).items() if v}}
    if isinstance(entry, Observed):
        content["observations"] = [
            {key: value for key in Observation.__slots__ if (value := getattr(observation, key))}
            for observation in entry.observations
        ]
    return strict_json(to_json(content).decode())


def loads(text: str) -> Entry:
    content: dict[str, Any] = json.loads(text)
    kind = _KINDS[content.pop("kind")]
    if kind is Observed:
        content["observations"] = [Observation(**fields) for fields in content["observations"]]
        content["held_points"] = [tuple(pair) for pair in content.get("held_points", ())]
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in content.items()}
    return kind(**fields)
