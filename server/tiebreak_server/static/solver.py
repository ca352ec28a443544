"""The entry points: solve for a design, or score a user's own."""

import math
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tiebreak.errors import InvalidArgument
from tiebreak.results import Point, Progress, StaticDesign, describe
from tiebreak_server.modeling.arrays import Array, quiet
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.problems import problem
from tiebreak_server.static import limits, summary
from tiebreak_server.static.bkl import Discrimination
from tiebreak_server.static.criterion import Criterion, grouping
from tiebreak_server.static.fisher import Estimation
from tiebreak_server.static.search import Outcome, Search
from tiebreak_server.static.support import Scored, combined

# The criterion for each goal.
CRITERIA: dict[str, type[Criterion]] = {
    "discriminate": Discrimination,
    "estimate": Estimation,
    "both": Discrimination,
}


@quiet
def solve(experiment: Experiment, *, runs: int | None = None, **options: Any) -> StaticDesign:
    """Return the design with the greatest criterion, to an efficiency bound of `target`.

    `seed` defaults to the file's, and is drawn if the file has none. With `runs`, the result has a
    plan in that many whole runs. `draws` is the number of atoms to draw from each continuous prior.
    `group_size` is the number of runs in each group of a population: by default the file's, or
    else `runs`. `should_stop` is polled often; once it returns True, `Cancelled` is raised.
    """
    seed, search = _prepare(experiment, runs, **options)
    return summary.result(search, _optimum(search), None, seed, runs)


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
    prepared = criterion.at(designs)
    if not prepared.defined.all():
        design = describe(experiment.space.decode(designs[prepared.defined.argmin()]))
        cause = f"a model is undefined at {design}, or has no noise there. Leave that point out."
        raise problem("The design", cause)
    best = _optimum(search)
    own = Scored.locally(criterion, prepared, weights, best.design.dual).certified(criterion)
    return summary.result(search, best, own, seed, runs)


def _prepare(
    experiment: Experiment,
    runs: int | None,
    *,
    seed: int | None = None,
    target: float = 0.999,
    draws: int | None = None,
    group_size: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    should_stop: Callable[[], bool] | None = None,
) -> tuple[int, Search]:
    clock = limits.Clock(should_stop)
    if not 0 < target <= 0.999999:
        raise problem("target", f"must be above 0 and at most 0.999999, not {target:g}.")
    size = group_size or experiment.file.static.group_size or runs
    if runs is not None:
        limits.RUNS.check(runs, "runs")
        if runs < 1:
            raise problem("runs", f"must be 1 or more, not {runs}.")
        if size and runs % size and (label := grouping(experiment)):
            raise problem("runs", f"must be a multiple of the {size} for each {label}, not {runs}.")
    if seed is None:
        seed = secrets.randbits(31) if experiment.file.seed is None else experiment.file.seed
    if seed < 0:
        raise problem("seed", f"must be 0 or more, not {seed}.")
    rng = np.random.default_rng(seed)
    criterion = CRITERIA[experiment.goal](experiment, draws, rng, clock, size)
    if experiment.goal == "both":
        criterion.notes.append(
            'This design is for telling the models apart. For the targets, set goal = "estimate".'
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
    distinct, weights = combined(
        experiment.space.encode(designs)[weights > 0], weights[weights > 0]
    )
    limits.POINTS.check(len(distinct), "The design")
    return distinct, weights


def _optimum(search: Search) -> Outcome:
    if outcome := search.run():
        return outcome
    cause = search.criterion.why_zero()
    raise InvalidArgument(f"Every design has a criterion of 0, because {cause}")
