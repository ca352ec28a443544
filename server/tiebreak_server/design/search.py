"""Find the design with the most utility per unit cost.

All the candidates are screened, the best are scored coarsely and improved by a pattern search, and
the finalists are scored with many particles.
"""

from dataclasses import dataclass, replace

import numpy as np

from tiebreak.errors import InvalidArgument
from tiebreak_server.design.candidates import Candidates
from tiebreak_server.design.information import FINAL
from tiebreak_server.design.optimiser import Peaks, ascend, climb
from tiebreak_server.design.region import Region
from tiebreak_server.design.restrictions import NoDesign as NoDesign
from tiebreak_server.design.utility import Objective
from tiebreak_server.modeling.arrays import Array

# Designs that are scored coarsely: the best screened, and others that check the screening. Then
# those that are scored finely.
_SHORTLIST, _SPREAD, _FINALISTS = 10, 4, 3
# A finalist has at least this share of the best coarse score, whose error is a few percent.
_CLOSE = 0.95
# Screening cannot see differences of shape. If the check shows that a design which was passed over
# might be this many times as good as the best, up to _THOROUGH more are scored.
_MISLED, _THOROUGH = 1.1, 64
# If a design scores this many times the best that screening foresaw, any design might be better.
_BLIND = 2.0
# A climb ends, and a value is rounded, within this share of the score: less than its own error.
_PRECISION = 2e-3
# Summits of the screening that are climbed, and how many in a small region with costly scores.
_SUMMITS, _FEW_SUMMITS = 6, 2
# Rounds of the search over a run's sampling times and profiles.
_ROUNDS = 30
# Rounding tries from two digits of a range up to as many as a float keeps.
_DIGITS = ((2, 3, 4), (5, 6, 7, 9, 12))


@dataclass(frozen=True)
class Choice:
    design: Array
    score: float
    # Other good designs that the search came across, and all that it screened.
    runners_up: Array
    screened: Array
    # What the search aimed at in the end, and where, unless it chose among listed designs.
    objective: Objective
    region: Region | None = None


def best_design(objective: Objective, options: Candidates | Array) -> Choice:
    """Search a region from its candidates, or choose among an array of designs."""
    choice = _search(objective, options)
    if not (fallback := objective.utility.fallback(choice.score, choice.screened)):
        return choice
    choice = _search(replace(objective, utility=fallback), options)
    return replace(choice, score=float(objective.utility.score(choice.design[None], FINAL)[0]))


def _search(objective: Objective, options: Candidates | Array) -> Choice:
    utility, region, count = objective.utility, None, _FINALISTS
    keep = isinstance(options, Candidates)
    listed = designs = options.designs if isinstance(options, Candidates) else options
    if isinstance(options, Candidates) and not options.scan.complete:
        options, heights = _scanned(objective, options)
        listed, region = options.designs, options.scan.region.after(objective.previous)
        designs = _explore(objective, options, region, heights)
    elif utility.screens_exactly(len(designs)) and not utility.costly:
        return _choose(objective, designs, utility.screen(designs, keep), designs[:0], listed)
    elif len(designs) > 1:
        best, scores = _shortlist(objective, designs, objective.screen(designs, keep))
        designs, count = (
            designs[best],
            max(np.count_nonzero(scores[:_FINALISTS] >= _CLOSE * scores[0]), 1),
        )
    finalists = designs[: 1 if utility.costly else count]
    if region:
        finalists = rounded(objective, region, finalists)
    choice = _choose(objective, finalists, utility.score(finalists, FINAL), designs, listed)
    return replace(choice, region=region) if region else choice


def _choose(
    objective: Objective, finalists: Array, scores: Array, others: Array, listed: Array
) -> Choice:
    ranks = objective.per_cost(scores, finalists)
    if ranks[best := int(ranks.argmax())] > -np.inf:
        return Choice(finalists[best], max(float(scores[best]), 0.0), others, listed, objective)
    restrictions = objective.restrictions
    if restrictions and not restrictions.permits(listed, objective.previous).any():
        raise restrictions.refusal(listed, objective.previous)
    raise InvalidArgument(
        "No allowed design was found at which every model is defined for its present "
        "parameters. Amend the ranges or the formulas."
    )


def top(scores: Array, count: int | None = None) -> Array:
    return np.argsort(-scores, kind="stable")[:count]


def _shortlist(objective: Objective, designs: Array, screened: Array) -> tuple[Array, Array]:
    """Return the indices of the most promising designs, best first, and their scores."""
    order, utility = top(screened), objective.utility
    order = order[: max(np.count_nonzero(screened > -np.inf), 1)]
    if utility.costly or utility.screens_exactly(1):
        return order[:_SHORTLIST], screened[order[:_SHORTLIST]]
    deeper = order[_SHORTLIST:]
    chosen = np.concatenate([order[:_SHORTLIST], deeper[spaced(len(deeper), _SPREAD)]])
    scores = objective.score(designs[chosen])
    if len(chosen) < len(order):
        # A design may be as underrated as the most underrated of those that are any good.
        floor = 0.05 * scores.max() + 1e-300
        underrated = (scores / (screened[chosen] + floor)).max() * (screened[deeper] + floor)
        blind = scores.max() > _BLIND * screened[order[0]]
        if len(doubted := deeper[blind | (underrated > _MISLED * scores.max())]):
            more = np.setdiff1d(doubted[spaced(len(doubted), _THOROUGH)], chosen)
            if len(more):
                chosen, scores = (
                    np.append(chosen, more),
                    np.append(scores, objective.score(designs[more])),
                )
    best = top(scores, _SHORTLIST)
    return chosen[best], scores[best]


def spaced(length: int, count: int) -> Array:
    """Return up to `count` indices below `length`, closer together near the start."""
    if length <= count:
        return np.arange(length)
    place = (np.arange(count) + 0.5) / count
    return (place * place * (length - count)).astype(np.intp) + np.arange(count)


def _scanned(objective: Objective, candidates: Candidates) -> tuple[Candidates, Array]:
    """Screen ever denser candidates, until they resolve the score. Return the last, and theirs."""
    while True:
        heights = objective.screen(candidates.designs, keep=candidates.density == 1)
        if candidates.scan.resolves(heights) or not (denser := candidates.denser()):
            return candidates, heights
        candidates = denser


def _explore(objective: Objective, candidates: Candidates, region: Region, heights: Array) -> Array:
    """Return good designs of a region that is too large to list, best first."""
    scan, rng, costly = candidates.scan, np.random.default_rng(0), objective.utility.costly
    unit, reach, free = scan.unit, scan.spacing, int(region.free.sum())

    def screen(points: Array) -> Array:
        return objective.screen(region.designs(points))

    def score(points: Array) -> Array:
        return objective.score(region.designs(points))

    if heights.max() == -np.inf:
        return candidates.designs[:1]
    if free > 2 or costly or candidates.density > 1 or region.home is not None:
        starts = scan.summits(heights, _FEW_SUMMITS if costly and free < 3 else _SUMMITS)
        if region.space.has_lists or costly:
            peaks = ascend(
                region,
                screen,
                Peaks(unit[starts], heights[starts]),
                reach[starts],
                _PRECISION,
                rng,
                _ROUNDS,
            )
        else:
            peaks = climb(
                region, screen, unit[starts], reach[starts], _PRECISION, rng, 4 + 2 * free
            )
        unit, heights = np.vstack([peaks.unit, unit]), np.concatenate([peaks.height, heights])
        reach = np.vstack([reach[starts] / free, reach])
    designs = region.designs(unit)
    best, _ = _shortlist(objective, designs, heights)
    if costly:
        return designs[best]
    starts = best[:1] if free > 1 else best[:2]
    peaks = climb(region, score, unit[starts], reach[starts], _PRECISION, rng, 1 + (free > 1))
    return np.vstack([region.designs(peaks.unit[top(peaks.height)]), designs[best]])


def rounded(objective: Objective, region: Region, designs: Array) -> Array:
    """Return designs with the fewest digits that keep their scores and the constraints."""
    if not region.continuous.any():
        return designs
    result, waiting = designs.copy(), list(range(len(designs)))
    score = objective.screen if objective.utility.costly else objective.score
    for digits in _DIGITS:
        trials = [
            (i, short)
            for i in waiting
            for d in digits
            if (short := region.rounded(designs[i], d)) is not None
        ]
        scores = score(np.vstack([designs, *(short for _, short in trials)]))
        for (i, short), found in zip(trials, scores[len(designs) :], strict=True):
            if i in waiting and (
                found == scores[i] or abs(found - scores[i]) <= _PRECISION * scores[i]
            ):
                result[i] = short
                waiting.remove(i)
        if not waiting:
            break
    return result
