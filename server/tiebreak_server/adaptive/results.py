"""What the engine is asked, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tiebreak.results import Reason
from tiebreak_server.modeling.variables import Value


@dataclass(frozen=True)
class Request:
    """What shapes one suggestion, without being logged."""

    given: Mapping[str, Value] = field(default_factory=dict)
    # Design variables to hold at these values.
    fixed: Mapping[str, Value] = field(default_factory=dict)
    # If not empty, choose among these designs only.
    candidates: Sequence[Mapping[str, Value]] = ()


@dataclass(frozen=True)
class Standing:
    """Where the experiment stands. The dicts are by model, in the order of the file."""

    probabilities: dict[str, float]
    # -inf for a model under which an observation is impossible.
    log_evidence: dict[str, float]
    # The Monte Carlo standard error of each log evidence.
    log_evidence_error: dict[str, float]
    # The largest share of each model's weight that one update found undefined and set to zero.
    undefined: dict[str, float]
    # How many observations count.
    observations: int
    # The numbers of the observations that are held out, and of those that await review.
    held: tuple[int, ...]
    flagged: tuple[int, ...]


@dataclass(frozen=True)
class Step:
    standing: Standing
    design: dict[str, Value]
    # What `design` is expected to teach about the goal, in nats, and what it costs (1 by default).
    information: float
    cost: float
    # True if `design` is asked for again because its latest reading was held.
    repeat: bool
    # Why to stop; None to go on.
    reason: Reason | None
    # The verdict so far and anything to act on, in a sentence or two.
    message: str
