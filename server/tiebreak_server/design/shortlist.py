"""Pick the designs that deserve a real score, from a screening that may be misleading."""

import numpy as np

from tiebreak_server.design.information import COARSE, FINAL
from tiebreak_server.design.utility import Objective
from tiebreak_server.modeling.arrays import Array, kernel

# The best screened designs; the most from other peaks, and their least share of the best; and
# others from further down that check the screening.
_BEST, _PEAKS, _LOWEST_PEAK, _CHECKS = 3, 4, 0.6, 2
# Coarse scores can afford more checks.
_COARSE_CHECKS = 10
# Designs lie on different peaks if they differ by this share of a variable's range.
_APART = 0.2
# Screening is trusted unless, beside its favourite, it underrates one of those by this share of the
# best score.
_TRUSTED = 0.1
# Where scores are costly, only so many peaks are scored, with this share of the best screening;
# unless one scores this many times what screening foresaw, which shows that it missed a shape.
_CONTENDERS, _CLOSE, _BLIND = 2, 0.9, 2.0
# Otherwise all designs are scored, if there are no more than the first number. Else the second
# number are, and then the third number of those nearest to the best three.
_THOROUGH, _THOROUGH_IF_SLOW = (256, 48, 16), (24, 14, 6)
# The length of a shortlist.
_KEPT = 32


def top(scores: Array, count: int | None = None) -> Array:
    return np.argsort(-scores, kind="stable")[:count]


def spaced(items: Array, count: int) -> Array:
    """Return up to `count` of the items, closer together near the start."""
    if len(items) <= count:
        return items
    place = np.arange(count) / count
    return items[(place * place * (len(items) - count)).astype(np.intp) + np.arange(count)]


def leaders(unit: Array, ranked: Array, first: int, more: int, summits: bool = False) -> Array:
    """Return the `first` of the `ranked` points, and `more` that are apart from all those chosen
    before them. `summits` are apart from all that rank above them."""
    chosen = ranked[: first + more].copy()
    return chosen[: _add_leaders(unit, ranked, min(first, len(ranked)), chosen, summits)]


@kernel
def _add_leaders(unit: Array, ranked: Array, count: int, chosen: Array, summits: bool) -> int:
    for i in range(count, len(ranked)):
        apart, j = count < len(chosen), i if summits else count
        while apart and j:
            j, apart = j - 1, False
            other = ranked[j] if summits else chosen[j]
            for axis in range(unit.shape[1]):
                apart |= abs(unit[ranked[i], axis] - unit[other, axis]) > _APART
        if apart:
            chosen[count], count = ranked[i], count + 1
    return count


def _ranking(screened: Array) -> Array:
    return top(screened)[: max(np.count_nonzero(screened > -np.inf), 1)]


def samples(unit: Array, screened: Array, checks: int = _CHECKS) -> Array:
    """Return the indices of the best screened designs, and of a few that check the screening."""
    order = _ranking(screened)
    if len(order) <= _BEST + _PEAKS + checks:
        return order
    high = max(np.count_nonzero(screened > _LOWEST_PEAK * screened[order[0]]), _BEST)
    rest, parts = len(order) - _BEST, (checks + 2) ** 2
    deeper = order[[_BEST + rest * i * i // parts for i in range(1, checks + 1)]]
    return np.concatenate([leaders(unit, order[:high], _BEST, _PEAKS), deeper])


def bear_out(scores: Array, screened: Array) -> bool:
    """Return whether the scores of some `samples` agree with their screening."""
    underrated = scores - screened * (scores[0] / screened[0])
    return bool(underrated.max() <= _TRUSTED * scores.max())


def shortlist(
    objective: Objective, designs: Array, unit: Array, screened: Array, refuted: bool = False
) -> tuple[Array, Array]:
    """Return the indices of the most promising designs, best first, and their scores.

    `refuted` says that the screening has already failed its check.
    """
    utility, first_try = objective.utility, objective.resolution is COARSE
    order = _ranking(screened)
    if first_try and utility.screens_exactly(1):
        return order[:_KEPT], screened[order[:_KEPT]]
    chosen, scores = order[:0], screened[:0]
    if utility.costly:
        close = order[: max(np.count_nonzero(screened >= _CLOSE * screened[order[0]]), 1)]
        chosen = leaders(unit, close, 1, _CONTENDERS - 1)
        # A sole contender will need its final score in any case.
        scores = objective.score(designs[chosen], FINAL if len(chosen) == 1 else None)
        if len(chosen) == len(order) or not scores.max() > _BLIND * screened[chosen[0]]:
            return _best(chosen, scores)
    elif first_try and utility.screens_well and not refuted:
        chosen = samples(unit, screened, _COARSE_CHECKS)
        scores = objective.score(designs[chosen])
        if len(chosen) == len(order) or bear_out(scores, screened[chosen]):
            return _best(chosen, scores)
    every, spread, neighbours = _THOROUGH_IF_SLOW if utility.slow else _THOROUGH
    rest = order[~np.isin(order, chosen)]
    more = rest if len(order) <= every else _spread(unit, rest, screened, spread)
    chosen, scores = np.append(chosen, more), np.append(scores, objective.score(designs[more]))
    if len(rest := np.setdiff1d(order, chosen)):
        offsets = unit[rest, None] - unit[chosen[top(scores, 3)]]
        near = rest[top(-(offsets**2).sum(axis=2).min(axis=1), neighbours)]
        chosen, scores = np.append(chosen, near), np.append(scores, objective.score(designs[near]))
    return _best(chosen, scores)


def _spread(unit: Array, ranked: Array, screened: Array, count: int) -> Array:
    """Return `count` designs: the summits of the screening, and others from all its levels."""
    high = ranked[screened[ranked] >= _LOWEST_PEAK * screened.max()]
    # A broad peak has many leaders, which would leave no room for a lower one.
    summits = np.union1d(*(leaders(unit, high, 1, count // 4, only) for only in (True, False)))
    return np.append(summits, spaced(ranked[~np.isin(ranked, summits)], count - len(summits)))


def _best(indices: Array, scores: Array) -> tuple[Array, Array]:
    best = top(scores, _KEPT)
    return indices[best], scores[best]
