"""From weights to whole runs."""

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.static.criterion import Criterion, Dual
from tiebreak_server.static.support import Scored

# How many moves of one run to try in earnest before giving up, and the most to make.
_TRIES, _MOVES = 12, 40


def apportion(weights: Array, runs: int) -> Array:
    """Return counts that sum to `runs`, by the efficient rounding of Pukelsheim and Rieder."""
    if runs <= len(weights):
        return np.isin(np.arange(len(weights)), np.argsort(-weights)[:runs]).astype(int)
    counts = np.ceil((runs - len(weights) / 2) * weights).astype(int)
    while counts.sum() < runs:
        counts[np.argmin(counts / weights)] += 1
    while counts.sum() > runs:
        counts[np.argmax((counts - 1) / weights)] -= 1
    return counts


def whole_runs(criterion: Criterion, design: Scored, runs: int) -> tuple[Array, Scored]:
    """Return the runs at each point of `design`, and the certified design that they make.

    Efficient rounding gives every point a run, however light. So runs are then moved between
    points for as long as that raises the criterion.
    """
    counts, starts = apportion(design.weights, runs), design.dual
    for _ in range(3):
        draft = _score(criterion, design, counts, starts)
        for _ in range(_MOVES + criterion.exchanges if design.value else 0):
            if not (better := _moved(criterion, design, counts, draft, starts)):
                break
            counts, draft = better
        plan = draft.certified(criterion)
        if plan.value >= 0.999 * draft.value - criterion.floor:
            break
        starts = criterion.pooled(starts, plan.dual)
    return counts, plan


def _score(criterion: Criterion, design: Scored, counts: Array, starts: Dual) -> Scored:
    (used,) = np.nonzero(counts)
    points = criterion.among(design.points, used)
    return Scored.locally(criterion, points, counts[used] / counts.sum(), starts)


def _moved(
    criterion: Criterion, design: Scored, counts: Array, current: Scored, starts: Dual
) -> tuple[Array, Scored] | None:
    """Return the counts after a move of one run that helps, trying the likeliest first."""
    scale = max(design.value, criterion.floor)
    # Where a rival fits exactly, its own model says nothing, but that at `design` still does.
    centre = current if current.value > 0.5 * design.value else design
    weights = counts / counts.sum() if centre is current else design.weights
    model = criterion.quadratic(design.points, weights, centre.dual, scale)
    slopes = model.slopes(counts / counts.sum())
    givers = [i for i in np.argsort(slopes) if counts[i]][:_TRIES]
    each = np.eye(len(counts), dtype=int)
    moves = [each[to] - each[i] for i in givers for to in np.argsort(-slopes)[:_TRIES] if to != i]
    if not moves:
        return None
    options = counts + np.array(moves)
    hopes = np.array([model.linear(w) - model.bend(w) for w in options / counts.sum()])
    for option in np.argsort(-hopes)[: max(_TRIES, criterion.exchanges)]:
        hopeless = hopes[option] < (1 - 0.5 / counts.sum()) * current.value
        if centre is current and hopeless and not criterion.exchanges:
            break
        trial = _score(criterion, design, options[option], starts)
        if trial.value > current.value + 1e-6 * scale:
            return options[option], trial
    return None
