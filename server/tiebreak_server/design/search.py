"""Find the design with the most information per unit cost.

All the starting designs are screened, the best are scored coarsely and improved by a pattern
search, and the finalists are scored with every particle.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tiebreak.errors import InvalidArgument
from tiebreak_server.design import information
from tiebreak_server.design.information import COARSE, FINAL, Information, Resolution, moments
from tiebreak_server.design.information.dispatch import few_outcomes, screens_exactly
from tiebreak_server.design.pattern import Moves
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.design.region import Region
from tiebreak_server.modeling.arrays import Array

Goal = Literal["discriminate", "estimate", "both"]

_SHORTLIST, _SPREAD, _FINALISTS = 10, 4, 3
# If a design scores this many times what screening foresaw, the models differ in shape, which
# screening cannot see, and up to _THOROUGH designs are scored instead.
_MISLED, _THOROUGH = 2.0, 64
# Information about the model below this share of that about the parameters is lost in numerical
# error. No design separates the models yet, so the search turns to learning the parameters.
_UNSEPARATED = 0.002
# For that comparison, one reading teaches at most this many nats about the parameters.
_MOST_TAUGHT = 5.0


@dataclass(frozen=True)
class Objective:
    predictive: PosteriorPredictive
    goal: Goal
    # The design that the instrument is at, for the cost of moving.
    previous: Array | None

    def nats(self, found: Information) -> Array:
        """Return the information about the goal."""
        if self.goal == "estimate":
            return found.parameters
        about_model = found.model * self.predictive.discount
        return about_model if self.goal == "discriminate" else about_model + found.parameters

    def rank(self, found: Information, designs: Array, previous: Array | None) -> Array:
        """Return what the search maximises; -1 where a model is undefined."""
        score = found.model if self.goal == "discriminate" else self.nats(found)
        space = self.predictive.experiment.space
        if space.has_cost:
            score = score / space.cost(designs, self.predictive.given, previous)
        return np.fmax(score, -1.0)

    def measure(self, designs: Array, fineness: Resolution) -> Information:
        return information.measure(self.predictive, designs, fineness, self.goal != "discriminate")

    def score(self, designs: Array, fineness: Resolution = COARSE) -> Array:
        return self.rank(self.measure(designs, fineness), designs, self.previous)

    def screened(self, designs: Array, keep: bool = False) -> Information:
        return information.screen(self.predictive, designs, self.goal != "discriminate", keep)

    def screen(self, designs: Array, keep: bool = False) -> Array:
        return self.rank(self.screened(designs, keep), designs, self.previous)


@dataclass(frozen=True)
class Choice:
    design: Array
    # Information about the goal, and about the model alone with the predictive's probabilities.
    nats: float
    separation: float
    # Other good designs that the search came across.
    runners_up: Array
    # What the search aimed at in the end.
    goal: Goal


def best_design(objective: Objective, region: Region | Array) -> Choice:
    """Search a region, or choose among an array of designs."""
    choice = _search(objective, region)
    predictive = objective.predictive
    doubt = predictive.doubt
    outcomes = few_outcomes(predictive.experiment)
    ceiling = math.log(len(outcomes)) if outcomes else _MOST_TAUGHT
    if objective.goal != "discriminate" or choice.separation > _UNSEPARATED * doubt * ceiling:
        return choice
    designs = region.listed if isinstance(region, Region) else region
    some = designs[:: -(-len(designs) // 16)]
    teachable = np.nanmax(
        moments.measure(predictive.probabilities, moments.of(predictive, some, 128)).parameters,
        initial=0,
    )
    if choice.separation > _UNSEPARATED * doubt * teachable:
        return choice
    learning = _search(replace(objective, goal="both"), region)
    return replace(learning, nats=learning.separation * predictive.discount)


def _search(objective: Objective, region: Region | Array) -> Choice:
    listed, keep = (region.listed, True) if isinstance(region, Region) else (region, False)
    if isinstance(region, Region) and not region.complete:
        designs = _explore(objective, region)
    elif screens_exactly(objective.predictive, len(listed)):
        return _choose(objective, listed, objective.screened(listed, keep), listed[:0])
    elif len(listed) > _FINALISTS:
        designs = listed[_shortlist(objective, listed, objective.screen(listed, keep))]
    else:
        designs = listed
    finalists = designs[:_FINALISTS]
    return _choose(objective, finalists, objective.measure(finalists, FINAL), designs)


def _choose(objective: Objective, finalists: Array, found: Information, others: Array) -> Choice:
    scores = objective.rank(found, finalists, objective.previous)
    best = int(scores.argmax())
    if scores[best] < -0.5:
        raise InvalidArgument(
            "No allowed design was found at which every model is defined for its present "
            "parameters. Amend the ranges or the formulas."
        )
    nats = max(float(objective.nats(found)[best]), 0.0)
    return Choice(finalists[best], nats, float(found.model[best]), others, objective.goal)


def _top(scores: Array, count: int) -> Array:
    return np.argsort(-scores, kind="stable")[:count]


def _shortlist(objective: Objective, designs: Array, screened: Array) -> Array:
    """Return the indices of the most promising designs, best first."""
    if few_outcomes(objective.predictive.experiment):
        return _top(screened, _SHORTLIST)
    order = _top(screened, len(screened))
    # Some designs from further down check the screening.
    deeper = order[_SHORTLIST:]
    chosen = np.concatenate([order[:_SHORTLIST], deeper[_spaced(len(deeper), _SPREAD)]])
    scores = objective.score(designs[chosen])
    best = scores.argmax()
    if len(chosen) < len(order) and (
        best >= _SHORTLIST or scores[best] > _MISLED * screened[order[0]]
    ):
        chosen = np.concatenate([order[:_SHORTLIST], deeper[_spaced(len(deeper), _THOROUGH)]])
        scores = objective.score(designs[chosen])
    return chosen[_top(scores, _SHORTLIST)]


def _spaced(length: int, count: int) -> Array:
    """Return up to `count` indices below `length`, closer together near the start."""
    if length <= count:
        return np.arange(length)
    place = (np.arange(count) + 0.5) / count
    return (place * place * (length - count)).astype(np.intp) + np.arange(count)


def _explore(objective: Objective, region: Region) -> Array:
    """Return good designs of a region that is too large to list, best first."""
    moves = Moves(region, objective.previous)
    unit, screened = region.unit, objective.screen(region.listed, keep=True)
    free = len(region.free)
    step = 0.5 * len(unit) ** (-1 / free)
    if free > 2 or moves.home is not None:
        starts = moves.with_home(unit[_diverse(unit, screened, 6, step)])
        climbed, heights = moves.climb(starts, objective.screen, step, 4 + 2 * free)
        unit, screened = np.vstack([climbed, unit]), np.concatenate([heights, screened])
    shortlist = unit[_shortlist(objective, moves.designs(unit), screened)]
    starts = shortlist[_diverse(shortlist, -np.arange(len(shortlist)), 2, 3 * step / free)]
    climbed, heights = moves.climb(starts, objective.score, step / max(free - 1, 1), 2 + free)
    return moves.designs(np.vstack([climbed[_top(heights, len(heights))], shortlist]))


def _diverse(unit: Array, scores: Array, count: int, apart: float) -> list[int]:
    """Return the indices of up to `count` high scores, no two of them close together."""
    chosen: list[int] = []
    open_ = np.array(scores, dtype=float)
    while len(chosen) < count and open_.max() > -np.inf:
        chosen.append(int(open_.argmax()))
        open_[abs(unit - unit[chosen[-1]]).max(axis=1) <= 1.01 * apart] = -np.inf
    return chosen
