"""Some of one model's particles, ready to predict the next measurement."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tiebreak_server.inference.cloud import systematic
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.model import Model, Prediction

T = TypeVar("T")

# Above this effective share of the particles, the leading ones stand for them all.
_EVEN_ENOUGH = 0.15


@dataclass(slots=True)
class Sample:
    """Some of one model's particles, with the given values that formulas need."""

    model: Model
    values: Values
    weights: Array
    # Where tables for these very particles may be kept; None if the particles change every step.
    cache: dict[Any, Any] | None = None
    # The parameters' normal scores, (parameters, particles), where they are known.
    scores: Array | None = None

    def __len__(self) -> int:
        return len(self.weights)

    def predict(self, settings: Values, rough: bool = True) -> Prediction:
        return self.model.predict({**self.values, **settings}, rough)

    def table(self, designs: Array, build: Callable[[], T], form: object = None) -> T:
        """Return `build()`, or what it last returned for this very array of designs and `form`."""
        if self.cache is None:
            return build()
        kept = self.cache.get(len(self.weights))
        if kept is None or kept[0] is not designs or kept[1] != form:
            kept = self.cache[len(self)] = (designs, form, table := build(), _nbytes(table))
        return kept[2]


def _nbytes(table: Any) -> int:
    return (
        sum(map(_nbytes, table)) if isinstance(table, tuple | list) else getattr(table, "nbytes", 0)
    )


def thin(posterior: Posterior, given: Values, count: int | None = None) -> Sample:
    """Return about `count` particles that stand for the posterior; by default, all of them."""
    cloud, points = posterior.cloud, posterior.cloud.points
    values, weights = posterior.predictive.for_next(
        points.values, cloud.weights, posterior.data, given
    )
    size, plain = len(weights), values is points.values
    cache, ess = (points.cache, cloud.ess) if plain else (None, 1 / (weights @ weights))
    chosen: Array | slice = slice(count)
    if count is not None and count < size:
        if ess > _EVEN_ENOUGH * size:
            # The leading points of a Sobol sequence are evenly spread, and stay put until renewed.
            weights = (leading := weights[:count]) * (1 / np.add.reduce(leading))
        else:
            chosen = systematic(weights[: sobol.power_of_two(int(count * size / ess))], count)
            weights, cache = np.full(count, 1 / count), None
    values = {name: column[chosen] if column.ndim else column for name, column in values.items()}
    values.update(given)
    scores = points.scores[:, chosen] if size == len(cloud.weights) else None
    return Sample(posterior.model, values, weights, cache, scores)
