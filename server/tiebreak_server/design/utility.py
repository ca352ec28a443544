"""The interface between what a measurement is for and the search for the best one."""

from typing import Protocol

import numpy as np

from tiebreak_server.design.information import COARSE, Resolution
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.design.restrictions import Restrictions
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.caching import immutable


class Batch(Protocol):
    """A utility's view of some candidates while other designs are in progress.

    If its scores are rough, it also has `rescore(indices)`, which gives better ones for a few.
    """

    def add(self, design: Array, given: Values) -> None:
        """Take account of a design in progress."""

    def scores(self) -> Array:
        """Return what each candidate would add to the designs in progress."""


class Utility:
    """The expected utility of a measurement, given the models' weighted particles.

    A subclass defines `score` and `batch`. Costs, constraints and the search are not its concern.
    Designs are rows, (designs, variables). Scores are 0 or more, or NaN where a model is undefined.
    """

    # A score times this is the figure that users see.
    discount = 1.0

    def __init__(self, predictive: PosteriorPredictive) -> None:
        self.predictive = predictive

    @property
    def costly(self) -> bool:
        """Whether a search should go by few screenings, and score only the design that it finds."""
        return False

    @property
    def slow(self) -> bool:
        """Whether a search should make do with a few dozen scores."""
        return False

    @property
    def screens_well(self) -> bool:
        """Whether a screening may be trusted once the scores of a few designs bear it out."""
        return True

    def score(self, designs: Array, resolution: Resolution) -> Array:
        raise NotImplementedError

    def batch(self, candidates: Array, rng: np.random.Generator) -> Batch:
        raise NotImplementedError

    def screen(self, designs: Array, keep: bool = False) -> Array:
        """Return a rougher, cheaper score. With `keep`, this very array will be screened again."""
        return self.score(designs, COARSE)

    def screens_exactly(self, count: int) -> bool:
        """Return whether a screening of `count` designs needs no second opinion."""
        return True

    def fallback(self, best: float, designs: Array) -> "Utility | None":
        """Return a utility to serve instead, if the `best` score of `designs` is as good as 0."""
        return None


@immutable()
class Objective:
    """What a search maximises: a utility per unit cost, or -inf at a design that will not do."""

    utility: Utility
    # The design that the instrument is at, for the cost of moving.
    previous: Array | None
    restrictions: Restrictions | None = None
    resolution: Resolution = COARSE

    def per_cost(self, scores: Array, designs: Array) -> Array:
        predictive = self.utility.predictive
        if (space := predictive.experiment.space).has_cost:
            scores = scores / space.cost(designs, predictive.given, self.previous)
        if self.restrictions:
            scores = np.where(self.restrictions.permits(designs, self.previous), scores, -np.inf)
        return np.fmax(scores, -np.inf)

    def score(self, designs: Array, resolution: Resolution | None = None) -> Array:
        return self.per_cost(self.utility.score(designs, resolution or self.resolution), designs)

    def screen(self, designs: Array, keep: bool = False) -> Array:
        return self.per_cost(self.utility.screen(designs, keep), designs)
