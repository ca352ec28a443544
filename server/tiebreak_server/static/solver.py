"""The entry points: solve for a design, or score a user's own."""

import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tiebreak.errors import InvalidArgument
from tiebreak.results import Allocation, Plan, Point, Progress, StaticDesign
from tiebreak_server.modeling.arrays import Array, quiet
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.problems import brief, problem
from tiebreak_server.static import limits, rounding
from tiebreak_server.static.bkl import Discrimination
from tiebreak_server.static.criterion import Criterion, efficiency_bound
from tiebreak_server.static.scan import curves
from tiebreak_server.static.search import Outcome, Search
from tiebreak_server.static.support import LIGHT, Scored

# The criterion for each goal.
CRITERIA: dict[str, type[Criterion]] = dict.fromkeys(
    ("discriminate", "estimate", "both"), Discrimination
)
# The sampling error above which, and the efficiency of whole runs below which, the user is warned.
_NOISY, _WELL_ROUNDED = 0.1, 0.9
_UNFINISHED = {
    "stalled": "the search stopped gaining",
    "round_limit": "the search reached its limit on rounds",
    "time_limit": "the search reached its limit on time",
}


@quiet
def solve(experiment: Experiment, *, runs: int | None = None, **options: Any) -> StaticDesign:
    """Return the design with the greatest criterion, to an efficiency bound of `target`.

    `seed` defaults to the file's, and is drawn if the file has none. With `runs`, the result has a
    plan in that many whole runs. `draws` is the number of atoms to draw from each continuous prior.
    `should_stop` is polled many times a second; once it returns True, `Cancelled` is raised.
    """
    seed, search = _prepare(experiment, runs, **options)
    best = _optimum(search)
    bound = efficiency_bound(best.design.value, best.upper)
    verdict = f"No design is more than {_percent(1 / max(bound, 1e-9) - 1)} better than this one."
    if best.reason in _UNFINISHED:
        verdict = (
            f"The efficiency bound is {bound:.6g}, short of the target of {search.target:g}: "
            f"{_UNFINISHED[best.reason]}. The design may still be better than its bound."
        )
    return _result(search, best, best.design.value, [verdict], seed, runs)


@quiet
def evaluate(
    experiment: Experiment, points: Sequence[Point], *, runs: int | None = None, **options: Any
) -> StaticDesign:
    """Score a user's design against the optimum. Weights are normalised, and repeats merged.

    The optimum is solved for too, so the efficiency bound is within `target` of the efficiency.
    """
    designs, weights = _checked_points(experiment, points)
    seed, search = _prepare(experiment, runs, **options)
    criterion = search.criterion
    at = criterion.at(designs)
    if not at.defined.all():
        design = brief(experiment.space.decode(designs[at.defined.argmin()]))
        raise problem("The design", f"a model is undefined at {design}. Leave that point out.")
    best = _optimum(search)
    own = Scored.locally(criterion, at, weights, best.design.dual).certified(criterion)
    outcome = Outcome(own, best.upper, own.dual, "evaluated")
    return _result(search, outcome, best.design.value, _appraisal(criterion, own, best), seed, runs)


def _prepare(
    experiment: Experiment,
    runs: int | None,
    *,
    seed: int | None = None,
    target: float = 0.999,
    draws: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    should_stop: Callable[[], bool] | None = None,
) -> tuple[int, Search]:
    clock = limits.Clock(should_stop)
    if not 0 < target <= 0.999999:
        raise problem("target", f"must be above 0 and at most 0.999999, not {target:g}.")
    if runs is not None:
        limits.RUNS.check(runs, "runs")
        if runs < 1:
            raise problem("runs", f"must be 1 or more, not {runs}.")
    if seed is None:
        seed = secrets.randbits(31) if experiment.file.seed is None else experiment.file.seed
    if seed < 0:
        raise problem("seed", f"must be 0 or more, not {seed}.")
    criterion = CRITERIA[experiment.file.goal](
        experiment, draws, np.random.default_rng(seed), clock
    )
    return seed, Search(criterion, target, progress)


def _checked_points(experiment: Experiment, points: Sequence[Point]) -> tuple[Array, Array]:
    limits.RUNS.check(len(points), "The design")
    designs = []
    for number, point in enumerate(points, 1):
        if not 0 <= point.weight < math.inf:
            raise problem(f"Point {number}", f"its weight must be 0 or more, not {point.weight:g}.")
        try:
            designs.append(experiment.check_design(point.design))
        except InvalidArgument as error:
            raise type(error)(f"Point {number}: {error}") from None
    weights = np.array([point.weight for point in points], dtype=float)
    if not weights.any():
        raise problem("The design", "has no runs. Give at least one point a weight above 0.")
    encoded = experiment.space.encode(designs)[weights > 0]
    distinct, index = np.unique(encoded, axis=0, return_inverse=True)
    limits.POINTS.check(len(distinct), "The design")
    weights = np.bincount(index.ravel(), weights[weights > 0] / weights.max())
    return distinct, weights / weights.sum()


def _optimum(search: Search) -> Outcome:
    if outcome := search.run():
        return outcome
    raise InvalidArgument(
        f"Every design has a criterion of 0, because {search.criterion.why_zero()}"
    )


def _percent(share: float) -> str:
    """Round up, so that a bound stays a bound."""
    return f"{math.ceil(max(share, 1e-5) * 1e5) / 1e3:g}%"


def _appraisal(criterion: Criterion, own: Scored, best: Outcome) -> list[str]:
    ratio, space = own.value / best.design.value, criterion.space
    if ratio < 1e-6:
        said = ["This design cannot separate the models: each rival can match its truth on it."]
    elif ratio < best.design.value / best.upper:
        said = [
            f"This design is {ratio:.1%} efficient: it needs {1 / ratio:.3g} times as many runs as "
            "the optimal design to separate the models as well."
        ]
    else:
        said = ["This design is as good as the optimal one."]
    designs = own.points.designs
    inside = space.allows(designs, criterion.region.given)
    for variable, column in zip(space.variables, designs.T, strict=True):
        inside &= (variable.low <= column) & (column <= variable.high)
    if not inside.all():
        said.append(
            f"{(~inside).sum()} of its points lie outside the file's ranges or constraints, "
            "and the optimum was sought inside them."
        )
    return said


def _plan(criterion: Criterion, outcome: Outcome, runs: int) -> Plan:
    design = outcome.design
    counts, rounded = rounding.whole_runs(criterion, design, runs)
    value = rounded.value if rounded.value > criterion.floor else 0.0
    allocations = [
        Allocation(criterion.space.decode(row), count)
        for row, count in zip(design.points.designs, counts.tolist(), strict=True)
        if count
    ]
    # A random order keeps drift in the instrument from passing for an effect of the design.
    order = criterion.rng.permutation(np.arange(len(allocations)).repeat(counts[counts > 0]))
    efficiency = value / design.value if value else 0.0
    bound = efficiency_bound(rounded.value, outcome.upper) if value else 0.0
    return Plan(allocations, value, efficiency, bound, order.tolist())


def _result(
    search: Search, outcome: Outcome, best: float, said: list[str], seed: int, runs: int | None
) -> StaticDesign:
    criterion = search.criterion
    order = np.lexsort(outcome.design.points.designs.T[::-1])
    points = criterion.among(outcome.design.points, order)
    design = replace(outcome.design, points=points, weights=outcome.design.weights[order])
    comparisons = criterion.comparisons(design.dual, best)
    error = criterion.sampling_error(design.dual)
    psi = curves(search.scan, outcome.certificate, points, design.value)
    plan = None if runs is None else _plan(criterion, replace(outcome, design=design), runs)
    if idle := [f"{each.truth} against {each.rival}" for each in comparisons if each.note]:
        more = f" and {len(idle) - 5} more" if len(idle) > 5 else ""
        said.append(f"These comparisons contribute nothing: {', '.join(idle[:5])}{more}.")
    if outcome.reason != "evaluated" and design.weights.min() < LIGHT / 10:
        said.append("Some points matter despite tiny weights: see what whole runs achieve.")
    if error > _NOISY * design.value:
        said.append("A few atoms dominate the criterion: draw more, or narrow the priors.")
    if plan and plan.efficiency < _WELL_ROUNDED:
        said.append(f"{runs} run(s) are too few to follow these weights closely: use more.")
    if criterion.space.has_cost:
        said.append("[search] cost was not used: a static design counts every run alike.")
    rows = zip(points.designs, design.weights.tolist(), strict=True)
    return StaticDesign(
        points=[Point(criterion.space.decode(row), weight) for row, weight in rows],
        criterion=max(design.value, 0.0),
        sampling_error=error,
        efficiency_bound=efficiency_bound(design.value, outcome.upper),
        reason=outcome.reason,
        message=" ".join([*said, *criterion.notes]),
        comparisons=comparisons,
        curves=psi,
        plan=plan,
        seed=seed,
        rounds=search.rounds,
        seconds=criterion.clock.seconds,
    )
