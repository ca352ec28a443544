"""What the engine is asked, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import NamedTuple

from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.variables import Value


@immutable(eq=True)
class Request:
    """What shapes one suggestion, without being logged."""

    given: Mapping[str, Value] = field(default_factory=dict)
    # Design variables to hold at these values.
    fixed: Mapping[str, Value] = field(default_factory=dict)
    # If not empty, choose among these designs only.
    candidates: Sequence[Mapping[str, Value]] = ()


@immutable(eq=True)
class Standing:
    """Where the experiment stands. The dicts are by model, in the order of the file."""

    probabilities: dict[str, float]
    # -inf for a model under which an observation is impossible.
    log_evidence: dict[str, float]
    # The Monte Carlo standard error of each log evidence.
    log_evidence_error: dict[str, float]
    # The largest share of each model's weight that one update found undefined and set to zero.
    undefined: dict[str, float]
    # The models whose evidence could not be verified, each with the cause and the remedy.
    unreliable: dict[str, str]
    # How many observations count.
    observations: int
    # The numbers of the observations that are held out, and of those that await review.
    held: tuple[int, ...]
    flagged: tuple[int, ...]


class Suggestion(NamedTuple):
    """The part of a step that comes from the search."""

    design: Mapping[str, Value]
    given: Mapping[str, Value]
    information: float = 0.0
    cost: float = 1.0
    repeat: bool = False
    confirming: bool = False
    # What the message should add, such as why there is no design.
    remark: str = ""
