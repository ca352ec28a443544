"""Integrate out a parameter that varies by group, by adaptive Gauss-Hermite quadrature.

The integral is over the parameter's normal score, separately for each group and particle. Newton
steps find the integrand's mode and width, and the nodes are placed there.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.distribution import LOG_SQRT_2PI
from tiebreak_server.modeling.model import Model
from tiebreak_server.predictive.base import PredictiveModel, particle_blocks
from tiebreak_server.predictive.data import Data
from tiebreak_server.predictive.readings import log_probability

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_NEWTON_STEPS = 12
# Particles this many nats below the best have no weight, so their integrals may stay rough.
_NEGLIGIBLE = 60.0


@dataclass(frozen=True)
class Integrand:
    """log N(z) + log p(a group's rows | particle, z), for scores z of shape (groups, particles)."""

    model: Model
    values: Values
    # Sorted by group.
    data: Data
    starts: Array
    group_of_row: Array

    @classmethod
    def of(cls, model: Model, values: Values, data: Data) -> "Integrand":
        assert model.group
        data = data[np.argsort(data.column(model.group.given), kind="stable")]
        labels = data.column(model.group.given)
        _, starts, group_of_row = np.unique(labels, return_index=True, return_inverse=True)
        return cls(model, values, data, starts, group_of_row)

    def __call__(self, z: Array) -> Array:
        group = self.model.group
        assert group
        effect = group.marginal.from_normal(z, self.values)[self.group_of_row]
        values = {**self.values, **self.data.settings, group.parameter: effect}
        terms = log_probability(self.model.predict(values), self.data)
        terms = np.broadcast_to(terms, (len(self.data), z.shape[1]))
        # A score at which the model is undefined has no likelihood; the others still count.
        return np.fmax(np.add.reduceat(terms, self.starts) - (z * z / 2 + LOG_SQRT_2PI), -np.inf)

    def mode_and_width(self, size: int) -> tuple[Array, Array]:
        mode, width = np.zeros((len(self.starts), size)), np.ones((len(self.starts), size))
        for _ in range(_NEWTON_STEPS):
            left, middle, right = self(mode - width), self(mode), self(mode + width)
            bend = 2 * middle - left - right
            peaked = (bend > 0) & (bend < np.inf)
            uphill = np.nan_to_num(np.sign(right - left)) * (np.maximum(left, right) > middle)
            step = width * np.where(peaked, (right - left) / (2 * bend), uphill)
            step = np.clip(step, -2 - abs(mode), 2 + abs(mode))
            narrowing = np.where(peaked, bend**-0.5, np.where(uphill == 0, 0.5, 1.5))
            mode, width = mode + step, np.minimum(width * narrowing, 2.0)
            moving = (abs(step) > 0.3 * width) | (abs(narrowing - 1) > 0.25)
            height = middle.sum(axis=0)
            if not np.any(moving & (height > height.max() - _NEGLIGIBLE)):
                break
        return mode, width

    def log_integral(self, size: int) -> Array:
        """Return log p(data | shared parameters), (size,)."""
        mode, width = self.mode_and_width(size)
        nodes = zip(_NODES, np.log(_WEIGHTS) + _NODES**2 / 2, strict=True)
        terms = [self(mode + width * node) + log_weight for node, log_weight in nodes]
        return (logsumexp(terms, axis=0) + np.log(width)).sum(axis=0)


class GroupEffects(PredictiveModel):
    """Readings that share, within each group, a parameter drawn for that group."""

    integrates = True

    def __init__(self, model: Model) -> None:
        assert model.group
        self.model, self.group, self.grouping = model, model.group, (model.group.given,)

    @staticmethod
    def serves(model: Model) -> bool:
        return bool(model.group)

    def log_likelihood(self, values: Values, size: int, data: Data) -> Array:
        total = np.zeros(size)
        for block, chosen in particle_blocks(values, size, len(data)) if len(data) else ():
            total[block] = Integrand.of(self.model, chosen, data).log_integral(len(total[block]))
        return total

    def log_increment(self, values: Values, size: int, old: Data, new: Data) -> Array:
        related = old[np.isin(old.column(self.group.given), new.column(self.group.given))]
        before = self.log_likelihood(values, size, related)
        after = self.log_likelihood(values, size, related + new)
        return np.where(before == -np.inf, -np.inf, after - before)

    def for_next(
        self, values: Values, weights: Array, data: Data, given: Values
    ) -> tuple[Values, Array]:
        """Draw the parameter of the group that `given` names; of a new group, if it names none."""
        if len(weights) == 1:
            weights = np.full(256, 1 / 256)
        own = data[data.column(self.group.given) == given.get(self.group.given, np.nan)]
        z = noise = sobol.normal(len(values) + 2, len(weights))[-1]
        if len(own):
            integrand = Integrand.of(self.model, values, own)
            mode, width = integrand.mode_and_width(len(noise))
            z = (mode + width * noise)[0]
            log_ratio = integrand(z[None])[0] + noise**2 / 2 + np.log(width[0])
            log_weights = log_ratio - integrand.log_integral(len(noise))
            # The cap guards against a particle whose integral is rough.
            weights = weights * np.nan_to_num(np.exp(np.minimum(log_weights, 3.0)))
        return self._with_effect(values, z), weights / weights.sum()

    def for_rows(self, values: Values, data: Data, rows: Data) -> Values:
        size = max(map(len, values.values()), default=1)
        modes = Integrand.of(self.model, values, data).mode_and_width(size)[0]
        labels = np.unique(data.column(self.group.given))
        return self._with_effect(values, modes[labels.searchsorted(rows.column(self.group.given))])

    def prior_draws(self, count: int) -> dict[str, Array]:
        scores = sobol.normal(len(self.model.prior.names) + 1, count)
        return self._with_effect(self.model.prior.from_normal(scores[:-1]), scores[-1])

    def draw_latent(
        self, values: Values, memory: dict[object, Values], rng: np.random.Generator
    ) -> Values:
        if (label := values.get(self.group.given)) not in memory:
            effect = self.group.marginal.from_normal(rng.standard_normal(1), values)[0]
            memory[label] = {self.group.parameter: effect}
        return memory[label]

    def _with_effect(self, values: Values, z: Array) -> dict[str, Array]:
        return {**values, self.group.parameter: self.group.marginal.from_normal(z, values)}
