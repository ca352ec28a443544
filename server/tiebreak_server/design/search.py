"""Find the design with the most utility per unit cost.

All the candidates are screened, the best are scored coarsely and improved by a pattern search, and
the finalists are scored with many particles. Each stage checks the one before, and where they
disagree, more designs get the better score.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tiebreak.errors import InvalidArgument
from tiebreak_server.design.candidates import Candidates
from tiebreak_server.design.information import COARSE, EASY_FINAL, FINAL, MEDIUM
from tiebreak_server.design.optimiser import Peaks, ascend, climb
from tiebreak_server.design.region import Region
from tiebreak_server.design.shortlist import bear_out, leaders, samples, shortlist, top
from tiebreak_server.design.utility import Objective
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import immutable

# Finalists: how many of the best, how many more from other peaks, and the share of the best coarse
# score that each must have. Predictives far from normal take the next row, as does a second try.
_FINALISTS = ((2, 3, 0.8), (5, 3, 0.75), (32, 0, 0.6))
# If coarse and final scores differ by more than this share, the coarse ones had too few particles.
# The search is then tried again with more of them.
_TOO_COARSE = 0.12
# Where that is too slow, so many other peaks join the final if it ends below this share of the
# best coarse score.
_LATECOMERS, _OVERRATED = 4, 0.75
# A climb ends, and a value is rounded, within this share of the score: less than its own error.
_PRECISION = 2e-3
# Summits of the screening that are climbed, and how many in a small region with costly scores.
_SUMMITS, _FEW_SUMMITS = 6, 2
# Rounds of the search over a run's sampling times and profiles.
_ROUNDS = 30
# Rounding tries from two digits of a range up to as many as a float keeps, the likely ones first.
_DIGITS = ((2, 3, 4), (5, 6, 7, 9, 12))
# Scores below this are rounding error.
_NOTHING = 1e-12


@immutable()
class Choice:
    design: Array
    score: float
    # Other good designs that the search came across, and all that it screened.
    runners_up: Array
    screened: Array
    # What the search aimed at in the end, and where, unless it chose among listed designs.
    objective: Objective
    region: Region | None = None


class Ranked(NamedTuple):
    """Designs and their scores, best first."""

    designs: Array
    unit: Array
    scores: Array


def best_design(objective: Objective, options: Candidates | Array) -> Choice:
    """Search a region from its candidates, or choose among an array of designs."""
    choice = _search(objective, options)
    if not (fallback := objective.utility.fallback(choice.score, choice.screened)):
        return choice
    choice = _search(replace(objective, utility=fallback), options)
    return replace(choice, score=float(objective.utility.score(choice.design[None], FINAL)[0]))


def _search(objective: Objective, options: Candidates | Array) -> Choice:
    utility, region, keep = objective.utility, None, isinstance(options, Candidates)
    listed = options.designs if isinstance(options, Candidates) else options
    if isinstance(options, Candidates) and not options.scan.complete:
        options, heights = _scanned(objective, options)
        listed, region = options.designs, options.scan.region.after(objective.previous)
        ranked = _explore(objective, options, region, heights)
    elif len(listed) == 1:
        return _choose(objective, listed, utility.score(listed, FINAL), listed[:0], listed)
    elif utility.screens_exactly(len(listed)) and not utility.costly:
        return _choose(objective, listed, utility.screen(listed, keep), listed[:0], listed)
    else:
        space = utility.predictive.experiment.space
        unit = options.scan.unit if isinstance(options, Candidates) else space.to_unit(listed)
        screened = objective.screen(listed, keep)
        easy = _is_easy(objective) and not utility.screens_exactly(1)
        if easy:
            # The check of the screening can then afford to be the final too.
            few = samples(unit, screened)
            scores = utility.score(listed[few], EASY_FINAL)
            ranks = objective.per_cost(scores, listed[few])
            if len(few) == len(listed) or bear_out(ranks, screened[few]):
                return _choose(objective, listed[few], scores, listed[few], listed)
        best, scores = shortlist(objective, listed, unit, screened, refuted=easy)
        ranked = Ranked(listed[best], unit[best], scores)
    choice = _final(objective, ranked, listed)
    if choice is None:
        return replace(_search(replace(objective, resolution=MEDIUM), options), objective=objective)
    if region is None:
        return choice
    return replace(choice, design=rounded(objective, region, choice.design), region=region)


def _is_easy(objective: Objective) -> bool:
    utility = objective.utility
    one = utility.predictive.readings == 1 and not utility.slow
    return one and objective.resolution is COARSE and utility.screens_well


def _final(objective: Objective, ranked: Ranked, listed: Array) -> Choice | None:
    """Choose among the best designs; None if their scores prove to have been too coarse."""
    utility, first_try = objective.utility, objective.resolution is COARSE
    patient = not (utility.screens_well or utility.slow)
    first, more, share = (1, 0, 1.0) if utility.costly else _FINALISTS[patient + (not first_try)]
    close = max(int(np.count_nonzero(ranked.scores >= share * ranked.scores[0])), 1)
    final = leaders(ranked.unit, np.arange(close), first, more)
    finalists = ranked.designs[final]
    scores = utility.score(finalists, EASY_FINAL if _is_easy(objective) else FINAL)
    ranks = objective.per_cost(scores, finalists)
    error = abs(ranks - ranked.scores[final]).max()
    if first_try and not utility.slow and error > _TOO_COARSE * ranked.scores[0] + _NOTHING:
        return None
    # A leader that was grossly overrated may have kept a better peak out of the final.
    if ranks.max() + _NOTHING < _OVERRATED * ranked.scores[0]:
        rivals = np.setdiff1d(np.flatnonzero(ranked.scores > ranks.max()), final)
        # Its neighbours are overrated too, so the furthest come first.
        rivals = rivals[top(abs(ranked.unit[rivals] - ranked.unit[0]).sum(axis=1))]
        late = leaders(ranked.unit, np.append(final, rivals), len(final), _LATECOMERS)[len(final) :]
        if len(late):
            finalists = np.vstack([finalists, ranked.designs[late]])
            scores = np.append(scores, utility.score(ranked.designs[late], FINAL))
    return _choose(objective, finalists, scores, ranked.designs, listed)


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


def _scanned(objective: Objective, candidates: Candidates) -> tuple[Candidates, Array]:
    """Screen ever denser candidates, until they resolve the score. Return the last, and theirs."""
    while True:
        heights = objective.screen(candidates.designs, keep=candidates.density == 1)
        if candidates.scan.resolves(heights) or not (denser := candidates.denser()):
            return candidates, heights
        candidates = denser


def _explore(
    objective: Objective, candidates: Candidates, region: Region, heights: Array
) -> Ranked:
    """Return good designs of a region that is too large to list."""
    scan, rng, costly = candidates.scan, np.random.default_rng(0), objective.utility.costly
    unit, reach, free = scan.unit, scan.spacing, int(region.free.sum())

    def score(points: Array) -> Array:
        return objective.score(region.designs(points))

    if heights.max() == -np.inf:
        return Ranked(candidates.designs[:1], unit[:1], heights[:1])
    if free > 2 or costly or candidates.density > 1 or region.home is not None:
        starts, ends = _screened_peaks(objective, candidates, region, heights, rng)
        unit, heights = np.vstack([ends.unit, unit]), np.concatenate([ends.height, heights])
        reach = np.vstack([reach[starts] / free, reach])
    designs = region.designs(unit)
    best, scores = shortlist(objective, designs, unit, heights)
    if costly or scores[0] == -np.inf:
        return Ranked(designs[best], unit[best], scores)
    more = int(not objective.utility.slow)
    peaks = leaders(unit, best[scores >= _FINALISTS[0][2] * scores[0]], 1, more)
    ends = climb(region, score, unit[peaks], reach[peaks], _PRECISION, rng, 1 + more * (free > 1))
    others = ~np.isin(best, peaks)
    unit, scores = (
        np.vstack([ends.unit, unit[best[others]]]),
        np.append(ends.height, scores[others]),
    )
    return Ranked(region.designs(unit[top(scores)]), unit[top(scores)], scores[top(scores)])


def _screened_peaks(
    objective: Objective,
    candidates: Candidates,
    region: Region,
    heights: Array,
    rng: np.random.Generator,
) -> tuple[Array, Peaks]:
    """Return the indices of the screening's summits, and where a climb from each one ends."""
    scan, free, costly = candidates.scan, int(region.free.sum()), objective.utility.costly
    small = costly and free <= 2
    starts = scan.summits(heights, _FEW_SUMMITS if small else _SUMMITS)
    unit, reach = scan.unit[starts], scan.spacing[starts]

    def screen(points: Array) -> Array:
        return objective.screen(region.designs(points))

    if free > 2 and (costly or region.space.has_lists):
        first = Peaks(unit, heights[starts])
        return starts, ascend(region, screen, first, reach, _PRECISION, rng, _ROUNDS)
    rounds = free if small else 4 + 2 * free
    return starts, climb(region, screen, unit, reach, _PRECISION, rng, rounds)


def rounded(objective: Objective, region: Region, design: Array, best: float = 0.0) -> Array:
    """Return a design with the fewest digits that keep the constraints, and its score to within a
    small share of that or of the `best`."""
    score = objective.screen if objective.utility.costly else objective.score
    for digits in _DIGITS if region.continuous.any() else ():
        trials = [short for d in digits if (short := region.rounded(design, d)) is not None]
        if trials and np.array_equal(trials[0], design):
            break
        exact, *found = score(np.vstack([design, *trials]))
        for short, own in zip(trials, found, strict=True):
            if own == exact or abs(own - exact) <= _PRECISION * max(exact, best):
                return short
    return design
