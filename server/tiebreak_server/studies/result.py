"""What a study answers. All of it is plain Python; each `_error` is one standard error."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, field
from itertools import accumulate
from typing import Any, NamedTuple

from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.variables import Value


class Miss(NamedTuple):
    """A target's posterior mean less its true value, and whether its 95% interval held that."""

    error: float
    covered: bool


@immutable(eq=True)
class Accuracy:
    """How well one target was estimated, over the runs whose truth defines it."""

    bias: float
    bias_error: float
    rmse: float
    coverage: float
    coverage_error: float

    @classmethod
    def of(cls, misses: Sequence[Miss]) -> "Accuracy":
        errors = [miss.error for miss in misses]
        rmse = math.hypot(*errors) / math.sqrt(len(errors))
        return cls(*_mean(errors), rmse, *_share([miss.covered for miss in misses]))


@immutable(eq=True)
class Run:
    """One simulated experiment under one strategy."""

    truth: str
    # The model that was chosen, or None if the run ended undecided, and the reason for ending.
    verdict: str | None
    reason: str
    # Both leave out the warm-up. An undecided run is charged for all the steps it was allowed.
    observations: int
    cost: float
    # The most probable model at the end, and the probability of the true one.
    leader: str
    truth_probability: float
    # True if some model's evidence could not be verified at the end.
    unreliable: bool = False
    # By target, unless the goal is only to discriminate.
    misses: dict[str, Miss] = field(default_factory=dict)


@immutable(eq=True)
class Summary:
    """One strategy's runs. `correct`, `wrong` and `undecided` are shares that sum to 1."""

    correct: float
    correct_error: float
    wrong: float
    wrong_error: float
    undecided: float
    undecided_error: float
    mean_observations: float
    mean_observations_error: float
    mean_cost: float
    mean_cost_error: float
    # The share of runs, decided or not, that ended with the true model in the lead.
    truth_leads: float
    truth_leads_error: float
    mean_truth_probability: float
    mean_truth_probability_error: float
    # Counts of runs, by true model and then by chosen model. Undecided runs are counted apart.
    confusion: dict[str, dict[str, int]]
    undecided_by_truth: dict[str, int]
    # Counts of runs, by the reason for ending.
    reasons: dict[str, int]
    # The share of runs decided within 0, 1, ..., `steps` observations.
    decided_within: tuple[float, ...]
    # The number of runs that ended with some model's evidence unverified, and so undecided.
    unreliable: int
    # By target, unless the goal is only to discriminate.
    estimates: dict[str, Accuracy]

    @classmethod
    def of(
        cls, runs: Sequence[Run], models: Sequence[str], steps: int, truths: Sequence[str] = ()
    ) -> "Summary":
        """`truths` are the models that made the readings, if not `models` themselves."""
        truths, targets = truths or models, dict.fromkeys(n for run in runs for n in run.misses)
        pairs = Counter((run.truth, run.verdict) for run in runs)
        lengths = Counter(run.observations for run in runs if run.verdict is not None)
        decided = accumulate(lengths[count] for count in range(steps + 1))
        return cls(
            *_share([run.verdict == run.truth for run in runs]),
            *_share([run.verdict not in (run.truth, None) for run in runs]),
            *_share([run.verdict is None for run in runs]),
            *_mean([run.observations for run in runs]),
            *_mean([run.cost for run in runs]),
            *_share([run.leader == run.truth for run in runs]),
            *_mean([run.truth_probability for run in runs]),
            confusion={truth: {name: pairs[truth, name] for name in models} for truth in truths},
            undecided_by_truth={truth: pairs[truth, None] for truth in truths},
            reasons=dict(Counter(run.reason for run in runs).most_common()),
            decided_within=tuple(count / len(runs) for count in decided),
            unreliable=sum(run.unreliable for run in runs),
            estimates={
                n: Accuracy.of([r.misses[n] for r in runs if n in r.misses]) for n in targets
            },
        )


def _mean(values: Sequence[float]) -> tuple[float, float]:
    spread = statistics.stdev(values) if len(values) > 1 else 0.0
    return statistics.fmean(values), spread / math.sqrt(len(values))


def _share(outcomes: Sequence[bool]) -> tuple[float, float]:
    """The error is half the width of Wilson's interval, so 0 of 20 is not reported as certain."""
    count, share = len(outcomes), statistics.fmean(outcomes)
    return share, math.sqrt(count * share * (1 - share) + 0.25) / (count + 1)


@immutable(eq=True)
class Study:
    # By strategy, in the order asked for.
    strategies: dict[str, Summary]
    # Each strategy's runs. Those at one index faced the same truth, warm-up and noise.
    outcomes: dict[str, tuple[Run, ...]]
    models: tuple[str, ...]
    # How many runs finished: fewer than were asked for, if the study was interrupted.
    runs: int
    interrupted: bool
    steps: int
    warmup: int
    # The probability at which a run stops; 1 if stopping was off.
    stop: float
    # The true model, or None if each run drew one; and the values that were not drawn.
    truth: str | None
    values: dict[str, Value]
    # The seed that reproduces this result.
    seed: int
    seconds: float

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the single runs, ready for JSON."""
        content = {key: value for key, value in vars(self).items() if key != "outcomes"}
        return content | {"strategies": {k: asdict(v) for k, v in self.strategies.items()}}
