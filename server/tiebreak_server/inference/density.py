"""The posterior as a function, for the methods that look at points of their own choosing.

In the search and its helpers, points are the rows of an array of normal scores, (points, d),
which is what batched linear algebra wants.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tiebreak_server.inference.target import Budget, evaluation_cost
from tiebreak_server.modeling.arrays import Array, Values, blocks
from tiebreak_server.modeling.model import Model
from tiebreak_server.modeling.observation import EXACT
from tiebreak_server.modeling.prior import Marginal
from tiebreak_server.predictive import predictive_model
from tiebreak_server.predictive.base import PredictiveModel
from tiebreak_server.predictive.data import Data

# Values are turned back into scores within this many sds: all but 1e-15 of the prior.
REACH = 8.0
# A score beyond this is taken to be outside the prior.
OUTSIDE = 6.0
# From one of this many cells, these secant steps find a score to the last digit.
_CELLS, _SECANT_STEPS = 512, 4
# The most elements in one batch of Jacobians, which bounds the memory of a search.
_BATCH = 2**18


class Residuals(NamedTuple):
    """Each exact reading less its predicted location, and the log of its predicted scale.

    Both are (points, readings), on the axis on which the response's family is nearest to normal.
    """

    gap: Array
    log_scale: Array


class Density:
    """One model's posterior over normal scores z: likelihood(z) x N(z; 0, I)."""

    def __init__(
        self, model: Model, data: Data, budget: Budget, predictive: PredictiveModel | None = None
    ) -> None:
        """`predictive` is by default the model's own."""
        self.model, self.data, self.budget = model, data, budget
        self.predictive = predictive or predictive_model(model)
        self.d, self.cost = len(model.prior.names), evaluation_cost(self.predictive, len(data))
        self.exact = {
            name: np.flatnonzero(data.readings[name][0] == EXACT) for name in model.families
        }
        self.observed = np.concatenate(
            [
                model.families[name].axis.forward(np.ravel(data.readings[name][1])[rows])
                for name, rows in self.exact.items()
            ]
        )
        self.readings = len(self.observed)
        # Only a density can grow without bound as its noise shrinks. A probability stops at 1.
        self.continuous = np.repeat(
            [not family.discrete for family in model.families.values()],
            [len(rows) for rows in self.exact.values()],
        )

    def values(self, z: Array) -> dict[str, Array]:
        return self.model.prior.from_normal(np.ascontiguousarray(z.T))

    def value_rows(self, z: Array) -> Array:
        return np.column_stack(list(self.values(z).values()))

    def log_likelihood(self, z: Array) -> Array:
        """Return log p(data | z); -inf where the model is undefined."""
        return self.log_likelihood_of(self.values(z), len(z))

    def log_likelihood_of(self, values: Values, size: int) -> Array:
        self.budget.spend(max(size, self.predictive.least_batch) * self.cost)
        found = self.predictive.log_likelihood(values, size, self.data) if size else np.zeros(0)
        return np.where(found < np.inf, found, -np.inf)

    def height(self, z: Array) -> Array:
        """Return log p(data | z) - |z|^2 / 2, for scores with any leading axes."""
        flat = z.reshape(-1, self.d)
        found = self.log_likelihood(flat) - (flat * flat).sum(axis=1) / 2
        return np.fmax(found, -np.inf).reshape(z.shape[:-1])

    def residuals(self, z: Array) -> Residuals:
        """Return the residuals, for scores with any leading axes."""
        flat = z.reshape(-1, self.d)
        found = self.residuals_of(self.values(flat), len(flat))
        return Residuals(*(part.reshape(*z.shape[:-1], self.readings) for part in found))

    def residuals_of(self, values: Values, size: int) -> Residuals:
        self.budget.spend(2 * size * self.cost)
        found, data = np.empty((2, size, self.readings)), self.data
        for block in blocks(size, len(data)):
            chosen = np.arange(block.start, block.stop)
            prediction = self.model.predict(self.predictive.for_data(values, data, chosen))
            start, shape = 0, (len(data), block.stop - block.start)
            for name, rows in self.exact.items():
                distribution = prediction.responses[name]
                location, scale = distribution.location_scale(distribution.axis)
                gap = distribution.axis.forward(data.readings[name][1]) - location
                for out, part in zip(found, (gap, np.log(scale)), strict=True):
                    part = np.broadcast_to(part, shape)
                    out[block, start : start + len(rows)] = (
                        part if len(rows) == len(data) else part[rows]
                    ).T
                start += len(rows)
        return Residuals(*found)

    def batches(self, count: int) -> Iterator[slice]:
        """Split `count` points so that the Jacobians of each part are of a modest size."""
        return blocks(count, (self.d + 1) * self.readings, _BATCH)

    def scores(self, values: Array) -> Array:
        """Return the scores of parameter values, (points, d); +-REACH outside the prior."""
        named = dict(zip(self.model.prior.names, np.ascontiguousarray(values.T), strict=True))
        marginals = self.model.prior.marginals
        return np.column_stack([score(marginals[name], v, named) for name, v in named.items()])


def score(marginal: Marginal, wanted: Array, parents: Values) -> Array:
    """Invert a prior's quantile function, by a table or bisection, and then the secant method."""
    low, width = np.full(len(wanted), -REACH), 2 * REACH / (1 if marginal.needs else _CELLS)
    if not marginal.needs:
        table = marginal.from_normal(np.linspace(-REACH, REACH, _CELLS + 1)[1:-1], parents)
        low += width * table.searchsorted(wanted)
    while width > 2 * REACH / _CELLS:
        width /= 2
        low = low + width * (marginal.from_normal(low + width, parents) < wanted)
    z, last = low + width, low
    if marginal.family.discrete:
        return z
    before = marginal.from_normal(last, parents)
    for _ in range(_SECANT_STEPS):
        value = marginal.from_normal(z, parents)
        step = (wanted - value) * (z - last) / (value - before)
        last, before = z, value
        z = np.clip(z + np.where(np.isfinite(step), step, 0.0), low, low + width)
    return z
