"""The interface of a predictive model, and its plainest case."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tiebreak_server.modeling import sobol, work
from tiebreak_server.modeling.arrays import BLOCK, Array, Values, blocks
from tiebreak_server.modeling.model import Model
from tiebreak_server.predictive.data import Data, Part
from tiebreak_server.predictive.interpolation import interpolated
from tiebreak_server.predictive.readings import log_probability

# The solver of differential equations runs this many particles side by side.
_LANES = 256
# From this many rows, the likelihood is dear and the posterior narrow enough to interpolate.
_LONG_TABLE = 400


class PredictiveModel:
    """Readings that are independent given the parameters.

    A subclass ties readings together through latent values, which formulas use but particles do
    not carry. Each of `values` has shape (size,). NaN marks a particle that is undefined.
    """

    # The [given] variables whose labels part the readings into groups that share no latent value.
    grouping: tuple[str, ...] = ()

    # True if the likelihood is a numerical integral: dear for each call, and slightly noisy.
    integrates = False
    # Fewer particles than this take no less time.
    least_batch = 0
    # True if the order of the readings matters.
    ordered = False

    def __init__(self, model: Model) -> None:
        self.model = model

    @staticmethod
    def serves(model: Model) -> bool:
        return True

    def log_likelihood(self, values: Values, size: int, data: Data) -> Array:
        """Return log p(data | particle)."""
        if len(data) == 1:
            result = log_probability(
                self.model.predict({**values, **data.inputs(self.model)}), data
            )
            return result if result.shape == (size,) else np.full(size, result)
        if len(data) < _LONG_TABLE or self.model.jumps or not values:
            return self._summed(values, size, data)

        def exact(chosen: Array) -> Array:
            return self._summed({n: x[chosen] for n, x in values.items()}, len(chosen), data)

        return interpolated(np.array(list(values.values())), exact)

    def _summed(self, values: Values, size: int, data: Data) -> Array:
        total = np.zeros(size)
        for part in data.parts if len(data) else ():
            for block, chosen in particle_blocks(values, size, self._width(part)):
                work.checkpoint()
                total[block] += self._sum_over_rows(chosen, part)
        return total

    def log_increment(self, values: Values, size: int, old: Data, new: Data) -> Array:
        """Return log p(new | particle, old)."""
        return self.log_likelihood(values, size, new)

    def integration_error(self, values: Values, weights: Array, data: Data) -> tuple[float, str]:
        """Return the error, in nats, that integrating latent values adds to the log evidence of
        these weighted particles; and if the integration failed, the cause and the remedy."""
        return 0.0, ""

    def guide(self) -> "PredictiveModel":
        """Return a smooth, cheap likelihood whose peaks are near this one's."""
        return self

    def first_part(self, data: Data, one_in: int) -> Array:
        """Return which rows to absorb first, if about one in `one_in` should be."""
        return np.arange(len(data)) % one_in == 0

    def for_next(
        self, values: Values, weights: Array, data: Data, given: Values
    ) -> tuple[Values, Array]:
        """Return particles and weights with the latent values of the reading after `data`.

        Few particles may come back several times each, with different latent values.
        """
        return values, weights

    def for_data(self, values: Values, data: Data, chosen: Array) -> Values:
        """Return all that `model.predict` needs for the `chosen` particles at every row of `data`,
        with latent values, (rows, chosen), drawn given `data`."""
        return self.with_rows({name: column[chosen] for name, column in values.items()}, data)

    def effect_scores(self, values: Values, data: Data, chosen: int) -> tuple[Array, Array]:
        """Return the groups' sorted codes, and for one particle a draw from each group's
        posterior, as independent normal scores, (effects, groups)."""
        return np.empty(0), np.empty((0, 0))

    def at_scores(self, values: Values, scores: Array, data: Data) -> Values:
        """Return what `for_data` does, with the effects set by scores, (effects, rows, size)."""
        return self.with_rows(values, data)

    def with_rows(self, values: Values, data: Data) -> Values:
        """Add, to particles whose effects are known, all else that the rows of `data` need."""
        return {**values, **data.inputs(self.model)}

    def log_rows(self, values: Values, data: Data) -> Array:
        """Return log p(data | particle, effects), for `values` that have `data.axes` axes."""
        first, *rest = [self._sum_over_rows(values, part) for part in data.parts]
        return sum(rest, first)

    def rows_at_once(self, data: Data) -> int:
        """Return how many rows the arrays of `log_rows` have."""
        return len(data.parts[0].data)

    def prior_draws(self, count: int) -> dict[str, Array]:
        """Return evenly spread draws of the parameters and of a reading's latent values."""
        scores = sobol.normal(len(self.model.prior.names), count)
        return self.unknown(count) | self.model.prior.from_normal(scores)

    def unknown(self, count: int) -> dict[str, Array]:
        """Return NaN for each latent value of which the priors alone tell nothing."""
        return {}

    def draw_latent(
        self, values: Values, memory: dict[Any, Any], rng: np.random.Generator
    ) -> Values:
        """Return a simulated reading's latent values. `memory` keeps them between readings."""
        return {}

    def advance(self, values: Values, memory: dict[Any, Any]) -> None:
        """Note in `memory` the simulated reading that `values` now includes."""

    def _width(self, part: Part) -> int:
        return min(len(part.data), BLOCK // _LANES) if self.model.dynamics else len(part.data)

    def _sum_over_rows(self, values: Values, part: Part) -> Array:
        if (rows := part.setting_of_row) is None or self.model.reads:
            prediction = self.model.predict({**values, **part.data.inputs(self.model)})
        else:
            prediction = self.model.predict({**values, **part.distinct.settings})
            prediction = prediction.map(lambda a: a[rows] if a.ndim > part.data.axes else a)
        terms = log_probability(prediction, part.data)
        counts = part.counts
        return terms * counts[0] if len(counts) == 1 else np.einsum("i,i...->...", counts, terms)


def particle_blocks(values: Values, size: int, rows: int) -> Iterator[tuple[slice, Values]]:
    for block in blocks(size, rows):
        yield block, {name: column[block] for name, column in values.items()}
