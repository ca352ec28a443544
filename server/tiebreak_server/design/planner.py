"""Choose a batch greedily: each design for what it adds to the others, per unit cost."""

from dataclasses import replace

import numpy as np

from tiebreak_server.design.search import Choice, rounded
from tiebreak_server.design.shortlist import spaced, top
from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.problems import problem

# A batch is chosen among this many candidates; for many readings, as many as give the second
# number of readings in all, but no fewer than the third.
_MOST_CANDIDATES, _MOST_READINGS, _FEWEST_CANDIDATES = 512, 2048, 8
# Candidates that are scored again for each choice: the best by the rough score, some from further
# down, and the best of the choice before.
_BEST, _SPREAD, _CARRIED = 3, 2, 3


class Planner:
    def __init__(self, best: Choice, rng: np.random.Generator) -> None:
        self.objective, self._region, designs = best.objective, best.region, best.screened
        predictive = self.objective.utility.predictive
        most = min(max(_MOST_READINGS // predictive.readings, _FEWEST_CANDIDATES), _MOST_CANDIDATES)
        if len(designs) > most:
            first, rest = np.split(top(self.objective.screen(designs)), [most // 2])
            designs = designs[np.concatenate([first, rng.choice(rest, len(first), replace=False)])]
        self.candidates = np.vstack([best.design, best.runners_up[: most // 8 + 2], designs])
        self.batch = self.objective.utility.batch(self.candidates, rng)
        self._carried = np.arange(min(_CARRIED, len(self.candidates)))
        self._best = self.objective.per_cost(np.array([best.score]), best.design[None])[0]
        self._rounded = {0: best.design}

    def add(self, design: Array, given: Values) -> None:
        work.checkpoint()
        self.batch.add(design, given)

    def choose(self, previous: Array | None) -> Array:
        """Return the best design to add, when the instrument comes from `previous`."""
        objective, candidates = replace(self.objective, previous=previous), self.candidates
        predictive = objective.utility.predictive
        allowed = predictive.experiment.space.allows(candidates, predictive.given, previous)
        if not allowed.any():
            cause = "they leave no design to follow this one. Reserve fewer, or loosen them."
            raise problem("search.constraints", cause)
        if restrictions := objective.restrictions:
            allowed &= restrictions.permits(candidates, previous)
            if not allowed.any():
                raise restrictions.refusal(candidates, previous)
        (order,) = np.nonzero(allowed)
        order = order[top(objective.per_cost(self.batch.scores()[order], candidates[order]))]
        if rescore := getattr(self.batch, "rescore", None):
            deeper = spaced(order[_BEST:], _SPREAD)
            order = np.unique([*order[:_BEST], *deeper, *self._carried[allowed[self._carried]]])
            order = order[top(objective.per_cost(rescore(order), candidates[order]))]
            self._carried = order[:_CARRIED]
        return self._shown(int(order[0]), previous)

    def _shown(self, index: int, previous: Array | None) -> Array:
        if self._region is None:
            return self.candidates[index]
        if index not in self._rounded or previous is not None or self.objective.restrictions:
            objective, region = (
                replace(self.objective, previous=previous),
                self._region.after(previous),
            )
            self._rounded[index] = rounded(objective, region, self.candidates[index], self._best)
        return self._rounded[index]
