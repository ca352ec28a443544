"""One group's likelihood, as a function of its effects and of the particles."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import Array, Values, blocks
from tiebreak_server.modeling.centring import Centring
from tiebreak_server.predictive.base import PredictiveModel
from tiebreak_server.predictive.data import Data

# Larger than elsewhere, since much of a formula is computed once for all the particles of a block.
_BLOCK = 100_000
# Nodes, as one array for each effect.
Nodes = Sequence[Array] | Array


class Integrand:
    """Indices of particles, and the centred coordinates of nodes, have three axes that broadcast.

    Whatever depends on the effects alone, such as the solution of a differential equation, is
    therefore computed once for all the particles that share a node.
    """

    def __init__(
        self, within: PredictiveModel, centring: Centring, values: Values, data: Data
    ) -> None:
        model = within.model
        assert model.population
        self._within, self._values, self.data = within, values, replace(data, axes=3)
        self._population, self._centring = model.population, centring
        self.dimensions, self.oscillates = len(model.effects), model.effects_oscillate
        # The shared parameters that matter to the readings even when the effects are known.
        self.direct = [n for n in values if n in model.all_inputs and n not in centring.stand_ins]

    def __getitem__(self, rows: slice) -> "Integrand":
        return Integrand(self._within, self._centring, self._values, self.data[rows])

    def shared(self, particles: Array) -> dict[str, Array]:
        return {name: column[particles % len(column)] for name, column in self._values.items()}

    def nodes(self, shared: Values, scores: Array) -> Array:
        x = self._population.coordinates(scores, shared)
        for i, (shift, scale) in self._centring.maps(shared).items():
            x[i] = shift + scale * x[i]
        return np.array(x)

    def uncentred(self, shared: Values, nodes: Nodes) -> list[Array]:
        x = list(nodes)
        for i, (shift, scale) in self._centring.maps(shared).items():
            x[i] = (x[i] - shift) / scale
        return x

    def scores(self, shared: Values, nodes: Nodes) -> Array:
        return np.array(self._population.scores(self.uncentred(shared, nodes), shared))

    def log_density(self, shared: Values, nodes: Nodes) -> Array:
        """Return the population's log density."""
        found = self._population.log_density(self.uncentred(shared, nodes), shared)
        for _, scale in self._centring.maps(shared).values():
            found = found - np.log(abs(scale))
        return found

    def log_likelihood(self, shared: Values, nodes: Nodes) -> Array:
        values = {name: shared[name] for name in self.direct} | self._centring.stand_ins
        values |= self._population.effects(self.uncentred(values, nodes))
        total = np.empty(np.broadcast_shapes(*(x.shape for x in values.values())))
        width = math.prod(total.shape[1:]) * self._within.rows_at_once(self.data)
        for block in blocks(len(total), width, _BLOCK):
            work.checkpoint()
            own = {name: x[block] if x.ndim and len(x) > 1 else x for name, x in values.items()}
            total[block] = self._within.log_rows(own, self.data)
        return total

    def log_joint(self, shared: Values, scores: Array) -> Array:
        """Return the log of the integrand over scores, (effects, ...), but for a constant."""
        found = self.log_likelihood(shared, self.nodes(shared, scores))
        return possible(found - squares(scores) / 2)


def squares(x: Array) -> Array:
    return np.einsum("i...,i...->...", x, x)


def possible(log_weights: Array) -> Array:
    """A node at which the model is undefined has no likelihood. The others still count."""
    return np.where(log_weights < np.inf, log_weights, -np.inf)
