"""Predictions for static designs, with the axes (rows, variants, atoms).

A design has a row for each of its points, which is one unless it is a whole run. To tell models of
a population apart, each point has a row in each of two groups, whose effects have the opposite
normal scores (antithetic sampling). A rival must fit both with one set of shared parameters.
"""

import numpy as np

from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.model import Model, Prediction
from tiebreak_server.static.joint import log_determinant


def twin(effect: str) -> str:
    """Return the name of an effect in the second group. No formula can use such a name."""
    return f"{effect}'"


def twin_effects(model: Model, scores: Array, shared: Values) -> dict[str, Array]:
    """Return the effects of both groups, given the first one's normal scores."""
    if not model.population:
        return {}
    second = model.population.from_normal(-scores, shared)
    return model.population.from_normal(scores, shared) | {twin(n): second[n] for n in second}


@immutable(eq=True)
class Rows:
    """The rows of `designs` designs, design by design."""

    # The design variables as (designs * points, 1) columns, and the given values.
    values: Values
    designs: int
    points: int
    groups: int

    @property
    def each(self) -> int:
        return self.points * self.groups

    def __len__(self) -> int:
        return self.designs * self.each

    def indices(self, designs: Array) -> Array:
        return (designs[:, None] * self.each + np.arange(self.each)).ravel()

    def total(self, values: Array, *shape: int) -> Array:
        """Return each design's sum over its points, averaged over the groups: (designs, *shape)."""
        if values.shape != (len(self), *shape):
            values = np.broadcast_to(values, (len(self), *shape))
        if self.each == 1:
            return values
        return values.reshape(self.designs, self.each, *shape).sum(axis=1) / self.groups

    def defined(self, truth: Prediction) -> Array:
        """Return, for each design, whether all the atoms of `truth` are defined there."""
        return self.total(is_undefined(truth).sum(axis=(1, 2))) == 0

    def stacked(self, tangents: list[Array], *shape: int) -> Array:
        """Return (designs, parts, *shape), whose outer products sum to a design's information."""
        if self.each == len(tangents) == 1 and tangents[0].shape == (len(self), *shape):
            return tangents[0][:, None]
        stack = np.empty((len(self), len(tangents), *shape))
        for i, tangent in enumerate(tangents):
            stack[:, i] = tangent
        if self.groups > 1:
            stack /= np.sqrt(self.groups)
        return stack.reshape(self.designs, self.each * len(tangents), *shape)

    def predict(self, model: Model, columns: Values, shape: tuple[int, int]) -> Prediction:
        """Predict for `columns` of parameters, which are of `shape` but flattened."""
        copies = self.groups if model.population else 1
        if copies > 1:
            columns = {n: np.append(x, columns.get(twin(n), x)) for n, x in columns.items()}
        count, settings = copies * shape[0] * shape[1], self.designs * self.points

        def arrange(value: Array) -> Array:
            own = (copies, *shape) if value.shape[-1] == count else (1, 1, 1)
            if self.groups > 1:
                value = np.broadcast_to(value.reshape(-1, *own), (settings, self.groups, *own[1:]))
            return value.reshape(-1, *own[1:])

        return model.predict({**self.values, **columns})._replace(source=None).map(arrange)


def is_undefined(prediction: Prediction) -> Array:
    """Return where a model is undefined, or has no noise, which no criterion can weigh."""
    total = np.zeros((1, 1, 1))
    for response in prediction.responses.values():
        total = sum(response.arguments, total)
        if np.any(noiseless := response.is_point()):
            total = np.where(noiseless, np.nan, total)
    if prediction.correlations:
        total = total + log_determinant(prediction.correlations)
    return ~np.isfinite(total)
