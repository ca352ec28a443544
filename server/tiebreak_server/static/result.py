"""What a static solve answers. All of it is plain Python; divergences are in nats per run."""

from dataclasses import dataclass
from typing import Literal

from tiebreak.errors import Error
from tiebreak_server.modeling.variables import Value

# `evaluated` marks a user's own design, which was scored and not searched for.
Reason = Literal["target_reached", "stalled", "round_limit", "time_limit", "evaluated"]


class Cancelled(Error):
    """The caller's `should_stop` returned True before there was a design to return."""


@dataclass(frozen=True)
class Progress:
    """The search after one round. The figures are provisional until the design is certified."""

    round: int
    criterion: float
    efficiency_bound: float
    seconds: float


@dataclass(frozen=True)
class Point:
    design: dict[str, Value]
    # The share of all runs to make at `design`.
    weight: float


@dataclass(frozen=True)
class Comparison:
    """One model as the truth, against one rival at its best fit."""

    truth: str
    rival: str
    weight: float
    # The mean divergence over the truth's prior. The criterion is the sum of weight x divergence.
    divergence: float
    # This comparison's part of the criterion, from 0 to 1.
    share: float
    # If the comparison contributes nothing: why, and what would mend it. Otherwise empty.
    note: str


@dataclass(frozen=True)
class Curve:
    """psi along one design variable, maximised over the others. It is 0 or less at the optimum."""

    variable: str
    values: tuple[Value, ...]
    psi: tuple[float, ...]
    # True if the variable has a log scale.
    log: bool


@dataclass(frozen=True)
class Allocation:
    design: dict[str, Value]
    runs: int


@dataclass(frozen=True)
class Plan:
    """A design in whole runs."""

    allocations: tuple[Allocation, ...]
    criterion: float
    # `criterion` over that of the design before rounding.
    efficiency: float
    # A lower bound on `criterion` over that of the optimal design.
    efficiency_bound: float
    # One index into `allocations` for each run, in the random order in which to make them.
    order: tuple[int, ...]

    def sheet(self) -> list[dict[str, Value]]:
        """Return the design of each run, in order."""
        return [dict(self.allocations[index].design) for index in self.order]


@dataclass(frozen=True)
class StaticDesign:
    points: tuple[Point, ...]
    criterion: float
    # The standard error of `criterion` from drawing atoms from priors; 0 if none were drawn.
    sampling_error: float
    # A lower bound on `criterion` over that of the optimal design, from 0 to 1.
    efficiency_bound: float
    reason: Reason
    # The outcome and anything to act on, in a few sentences.
    message: str
    comparisons: tuple[Comparison, ...]
    # One for each design variable that has more than one value.
    curves: tuple[Curve, ...]
    # Present if a number of runs was asked for.
    plan: Plan | None
    # The seed that reproduces this result.
    seed: int
    rounds: int
    seconds: float
