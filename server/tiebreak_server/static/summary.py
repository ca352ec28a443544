"""Put a certified design into the terms of the result."""

import math
from typing import Any

import numpy as np

from tiebreak.results import Allocation, Plan, Point, StaticDesign
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.problems import problem
from tiebreak_server.static import rounding
from tiebreak_server.static.criterion import Criterion, efficiency_bound, grouping
from tiebreak_server.static.scan import curves
from tiebreak_server.static.search import Outcome, Search
from tiebreak_server.static.support import LIGHT, Scored

# The user is warned if whole runs keep less than this share of the criterion.
_WELL_ROUNDED = 0.9
_UNFINISHED = {
    "stalled": "the search stopped gaining",
    "round_limit": "the search reached its limit on rounds",
    "time_limit": "the search reached its limit on time",
}


def result(
    search: Search, best: Outcome, own: Scored | None, seed: int, runs: int | None
) -> StaticDesign:
    """Describe the user's `own` design if there is one, and otherwise the best."""
    criterion, design = search.criterion, own or best.design
    said = _appraisal(criterion, own, best) if own else _verdict(best, search.target)
    comparisons = criterion.comparisons(design.dual, best.design.value)
    if idle := [f"{each.truth} against {each.rival}" for each in comparisons if each.note]:
        more = f" and {len(idle) - 5} more" if len(idle) > 5 else ""
        said.append(f"These comparisons contribute nothing: {', '.join(idle[:5])}{more}.")
    said += criterion.remarks(design.dual)
    plan = None if runs is None else _plan(criterion, design, best.upper, runs)
    size = criterion.group_size or runs
    if design.value and (
        (plan.efficiency < _WELL_ROUNDED) if plan else len(design.weights) > (size or math.inf)
    ):
        each = f" for each {criterion.label}" if criterion.label else ""
        said.append(f"{size} run(s){each} are too few to follow these weights closely: use more.")
    if criterion.space.has_cost:
        said.append("[search] cost was not used: a static design counts every run alike.")
    certificate = own.dual if own else best.certificate
    return StaticDesign(
        points=_points(criterion, design),
        criterion=criterion.reported(design.value)[0],
        sampling_error=criterion.sampling_error(design.dual) if design.value else 0.0,
        efficiency_bound=efficiency_bound(design.value, best.upper),
        reason="evaluated" if own else best.reason,
        message=" ".join([*said, *criterion.notes]),
        comparisons=comparisons,
        curves=curves(search.scan, certificate, design.points, criterion.value(design.dual)),
        plan=plan,
        seed=seed,
        rounds=search.rounds,
        seconds=criterion.clock.seconds,
        goal=criterion.goal,
        standard_errors=criterion.standard_errors(design.dual, 1),
        optimum=_points(criterion, best.design) if own else [],
    )


def labelled_sheet(experiment: Experiment, plan: Plan) -> list[dict[str, Any]]:
    """Return the design of each run, with its group if there is a population."""
    if not (name := grouping(experiment)):
        return plan.sheet()
    labels, count = experiment.given[name].labels, len(plan.order) // plan.group_size
    if labels and len(labels) < count:
        raise problem(f"given.{name}", f"lists {len(labels)} labels, for {count} groups of runs.")
    labels = labels or tuple(str(n + 1) for n in range(count))
    return [{**run, name: labels[i // plan.group_size]} for i, run in enumerate(plan.sheet())]


def _points(criterion: Criterion, design: Scored) -> list[Point]:
    rows = zip(design.points.designs, design.weights.tolist(), strict=True)
    return [Point(criterion.space.decode(row), weight) for row, weight in rows]


def _verdict(best: Outcome, target: float) -> list[str]:
    bound = efficiency_bound(best.design.value, best.upper)
    # Rounded up, so that a bound stays a bound.
    excess = math.ceil(max(1 / max(bound, 1e-9) - 1, 1e-5) * 1e5) / 1e3
    said = [f"No design is more than {excess:g}% better than this one."]
    if best.reason in _UNFINISHED:
        said = [
            f"The efficiency bound is {bound:.6g}, short of the target of {target:g}: "
            f"{_UNFINISHED[best.reason]}. The design may still be better than its bound."
        ]
    if best.design.weights.min() < LIGHT / 10:
        said.append("Some points matter despite tiny weights: see what whole runs achieve.")
    return said


def _appraisal(criterion: Criterion, own: Scored, best: Outcome) -> list[str]:
    ratio, space = own.value / best.design.value, criterion.space
    if ratio < 1e-6:
        said = [f"This design cannot {criterion.purpose}: {criterion.shortcoming}."]
    elif ratio < best.design.value / best.upper:
        unit = "groups" if criterion.label else "runs"
        said = [
            f"This design is {ratio:.1%} efficient: it needs {1 / ratio:.3g} times as many {unit} "
            f"as the optimal design to {criterion.purpose} as well."
        ]
    else:
        said = ["This design is as good as the optimal one."]
    if best.reason in _UNFINISHED:
        said.append(f"A better design may exist, since {_UNFINISHED[best.reason]}.")
    designs = own.points.designs
    inside = space.allows(designs, criterion.region.given)
    for variable, columns in zip(space.variables, space.columns_of, strict=True):
        values = designs[:, columns]
        inside &= (np.isinf(values) | (values.clip(variable.low, variable.high) == values)).all(1)
    if not inside.all():
        said.append(
            f"{(~inside).sum()} of its points lie outside the file's ranges or constraints, "
            "and the optimum was sought inside them."
        )
    return said


def _plan(criterion: Criterion, design: Scored, upper: float, runs: int) -> Plan:
    size = criterion.group_size or runs
    counts, rounded = rounding.whole_runs(criterion, design, size)
    value, groups = rounded.value if rounded.value > criterion.floor else 0.0, runs // size
    allocations = [
        Allocation(criterion.space.decode(row), count * groups)
        for row, count in zip(design.points.designs, counts.tolist(), strict=True)
        if count
    ]
    # A random order keeps drift in the instrument from passing for an effect of the design.
    group = np.arange(len(allocations)).repeat(counts[counts > 0])
    order = criterion.rng.permuted(np.tile(group, (groups, 1)), axis=1)
    return Plan(
        allocations,
        criterion.reported(value)[0],
        efficiency=value / design.value if value and design.value else 0.0,
        efficiency_bound=efficiency_bound(value, upper),
        order=order.ravel().tolist(),
        standard_errors=criterion.standard_errors(rounded.dual, runs),
        group_size=criterion.group_size or 0,
    )
