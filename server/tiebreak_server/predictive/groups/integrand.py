"""One group's likelihood, as a function of its effects and of the particles."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import Array, Values, blocks
from tiebreak_server.predictive.base import PredictiveModel
from tiebreak_server.predictive.data import Data

# Larger than elsewhere, since much of a formula is computed once for all the particles of a block.
_BLOCK = 100_000


class Integrand:
    """Indices of particles, and the coordinates of nodes, have three axes and broadcast together.

    Whatever depends on the effects alone, such as the solution of a differential equation, is
    therefore computed once for all the particles that share a node.
    """

    def __init__(self, within: PredictiveModel, values: Values, data: Data) -> None:
        model = within.model
        assert model.population
        self._within, self._values, self._data = within, values, replace(data, axes=3)
        self.population, self.dimensions = model.population, len(model.effects)
        self.oscillates = model.effects_oscillate
        # The shared parameters that matter to the readings even when the effects are known.
        self.direct = [name for name in values if name in model.all_inputs]

    def shared(self, particles: Array) -> dict[str, Array]:
        return {name: column[particles % len(column)] for name, column in self._values.items()}

    def log_likelihood(self, shared: Values, coordinates: Sequence[Array] | Array) -> Array:
        values = {name: shared[name] for name in self.direct} | self.population.effects(coordinates)
        total = np.empty(np.broadcast_shapes(*(x.shape for x in values.values())))
        width = math.prod(total.shape[1:]) * self._within.rows_at_once(self._data)
        for block in blocks(len(total), width, _BLOCK):
            work.checkpoint()
            own = {name: x[block] if len(x) > 1 else x for name, x in values.items()}
            total[block] = self._within.log_rows(own, self._data)
        return total

    def log_joint(self, shared: Values, scores: Array) -> Array:
        """Return the log of the integrand over scores, (effects, ...), but for a constant."""
        coordinates = self.population.coordinates(scores, shared)
        return possible(self.log_likelihood(shared, coordinates) - squares(scores) / 2)


def squares(x: Array) -> Array:
    return np.einsum("i...,i...->...", x, x)


def possible(log_weights: Array) -> Array:
    """A node at which the model is undefined has no likelihood. The others still count."""
    return np.where(log_weights < np.inf, log_weights, -np.inf)
