"""A population's model as if every group were the typical one."""

import numpy as np

from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.predictive.base import PredictiveModel
from tiebreak_server.predictive.data import Data


class Typical(PredictiveModel):
    """Each effect is at its median. The likelihood is then smooth and cheap enough to optimise,
    and has its peaks near those of the true one."""

    def __init__(self, within: PredictiveModel) -> None:
        self.model, self._within = within.model, within

    def log_likelihood(self, values: Values, size: int, data: Data) -> Array:
        return self._within.log_likelihood(self._with_effects(values), size, data)

    def for_data(self, values: Values, data: Data, chosen: Array) -> Values:
        return self._within.for_data(self._with_effects(values), data, chosen)

    def _with_effects(self, values: Values) -> Values:
        assert self.model.population
        medians = np.zeros((len(self.model.effects), max(map(len, values.values()))))
        return {**values, **self.model.population.from_normal(medians, values)}
