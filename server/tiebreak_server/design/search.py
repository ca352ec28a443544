"""Find the design with the most utility per unit cost, alone or beside others in progress.

All the candidates are screened, the best are scored coarsely and improved by a pattern search, and
the finalists are scored with many particles.
"""

from dataclasses import dataclass, replace

import numpy as np

from tiebreak.errors import InvalidArgument
from tiebreak_server.design.candidates import Candidates
from tiebreak_server.design.information import FINAL
from tiebreak_server.design.optimiser import climb
from tiebreak_server.design.utility import Objective
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.problems import problem

# Designs that are scored coarsely: the best screened, and others that check the screening. Then
# those that are scored finely.
_SHORTLIST, _SPREAD, _FINALISTS = 10, 4, 3
# If a design scores this many times what screening foresaw, the models differ in shape, which
# screening cannot see, and up to _THOROUGH designs are scored instead.
_MISLED, _THOROUGH = 2.0, 64
# A climb ends when the scores around it agree this closely, which is within their own error.
_PRECISION = 2e-3
# Summits of the screening that are climbed, where the scan is too coarse to stand for them.
_SUMMITS = 6
# A batch is chosen among at most this many candidates.
_MOST_IN_BATCH = 512


@dataclass(frozen=True)
class Choice:
    design: Array
    score: float
    # Other good designs that the search came across.
    runners_up: Array
    # What the search aimed at in the end.
    objective: Objective


def _designs(options: Candidates | Array) -> Array:
    return options.designs if isinstance(options, Candidates) else options


def best_design(objective: Objective, options: Candidates | Array) -> Choice:
    """Search a region from its candidates, or choose among an array of designs."""
    choice = _search(objective, options)
    if not (fallback := objective.utility.fallback(choice.score, _designs(options))):
        return choice
    choice = _search(replace(objective, utility=fallback), options)
    return replace(choice, score=float(objective.utility.score(choice.design[None], FINAL)[0]))


def _search(objective: Objective, options: Candidates | Array) -> Choice:
    designs, keep, utility = _designs(options), isinstance(options, Candidates), objective.utility
    if isinstance(options, Candidates) and not options.scan.complete:
        designs = _explore(objective, options)
    elif utility.screens_exactly(len(designs)):
        return _choose(objective, designs, utility.screen(designs, keep), designs[:0])
    elif len(designs) > _FINALISTS:
        designs = designs[_shortlist(objective, designs, objective.screen(designs, keep))]
    finalists = designs[:_FINALISTS]
    return _choose(objective, finalists, utility.score(finalists, FINAL), designs)


def _choose(objective: Objective, finalists: Array, scores: Array, others: Array) -> Choice:
    best = int(objective.per_cost(scores, finalists).argmax())
    if np.isnan(scores[best]):
        raise InvalidArgument(
            "No allowed design was found at which every model is defined for its present "
            "parameters. Amend the ranges or the formulas."
        )
    return Choice(finalists[best], max(float(scores[best]), 0.0), others, objective)


def _top(scores: Array, count: int | None = None) -> Array:
    return np.argsort(-scores, kind="stable")[:count]


def _shortlist(objective: Objective, designs: Array, screened: Array) -> Array:
    """Return the indices of the most promising designs, best first."""
    order = _top(screened)
    if objective.utility.screens_exactly(1):
        return order[:_SHORTLIST]
    for count in (_SPREAD, _THOROUGH):
        deeper = order[_SHORTLIST:]
        chosen = np.concatenate([order[:_SHORTLIST], deeper[_spaced(len(deeper), count)]])
        scores = objective.score(designs[chosen])
        foreseen = scores.argmax() < _SHORTLIST and scores.max() <= _MISLED * screened[order[0]]
        if foreseen or len(chosen) == len(order):
            break
    return chosen[_top(scores, _SHORTLIST)]


def _spaced(length: int, count: int) -> Array:
    """Return up to `count` indices below `length`, closer together near the start."""
    if length <= count:
        return np.arange(length)
    place = (np.arange(count) + 0.5) / count
    return (place * place * (length - count)).astype(np.intp) + np.arange(count)


def _explore(objective: Objective, candidates: Candidates) -> Array:
    """Return good designs of a region that is too large to list, best first."""
    scan, rng = candidates.scan, np.random.default_rng(0)
    region = scan.region.after(objective.previous)
    unit, reach, screened = scan.unit, scan.spacing, objective.screen(candidates.designs, keep=True)
    free = int(region.free.sum())
    if free > 2 or region.home is not None:
        starts = scan.summits(screened, _SUMMITS)
        peaks = climb(
            region,
            lambda u: objective.screen(region.designs(u)),
            unit[starts],
            reach[starts],
            _PRECISION,
            rng,
            4 + 2 * free,
        )
        unit, screened = np.vstack([peaks.unit, unit]), np.concatenate([peaks.height, screened])
        reach = np.vstack([reach[starts] / free, reach])
    best = _shortlist(objective, region.designs(unit), screened)
    starts = best[:1] if free > 1 else best[:2]
    peaks = climb(
        region,
        lambda u: objective.score(region.designs(u)),
        unit[starts],
        reach[starts],
        _PRECISION,
        rng,
        1 + (free > 1),
    )
    return region.designs(np.vstack([peaks.unit[_top(peaks.height)], unit[best]]))


class Planner:
    """Chooses designs one by one, each for what it adds to those in `batch`."""

    def __init__(self, best: Choice, options: Candidates | Array, rng: np.random.Generator) -> None:
        self.utility, designs = best.objective.utility, _designs(options)
        if len(designs) > _MOST_IN_BATCH:
            first, rest = np.split(_top(best.objective.screen(designs)), [_MOST_IN_BATCH // 2])
            designs = designs[np.concatenate([first, rng.choice(rest, len(first), replace=False)])]
        self.candidates = np.vstack([best.design, best.runners_up, designs])
        self.batch = self.utility.batch(self.candidates, rng)

    def choose(self, previous: Array | None) -> Array:
        """Return the best design to add, when the instrument comes from `previous`."""
        predictive, candidates = self.utility.predictive, self.candidates
        scores = Objective(self.utility, previous).per_cost(self.batch.scores(), candidates)
        allowed = predictive.experiment.space.allows(candidates, predictive.given, previous)
        if not allowed.any():
            cause = "they leave no design to follow this one. Reserve fewer, or loosen them."
            raise problem("search.constraints", cause)
        return candidates[allowed][scores[allowed].argmax()]
