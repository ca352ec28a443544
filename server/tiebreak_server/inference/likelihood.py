"""A model's log likelihood for each particle. NaN marks a particle at which it is undefined."""

from collections.abc import Iterator

import numpy as np

from tiebreak_server.inference import groups
from tiebreak_server.inference.data import Data, Part
from tiebreak_server.inference.readings import log_probability
from tiebreak_server.modeling.arrays import Array, Values, blocks
from tiebreak_server.modeling.model import Model


def log_likelihood(model: Model, values: Values, size: int, data: Data) -> Array:
    """Return log p(data | particle), (size,), where each of `values` has shape (size,)."""
    if len(data) == 1 and not model.group:
        result = log_probability(model.predict({**values, **data.settings}), data)
        return result if result.shape == (size,) else np.full(size, result)
    total = np.zeros(size)
    if model.group and len(data):
        for block, chosen in _particle_blocks(values, size, len(data)):
            total[block] = groups.integrate(model, chosen, block.stop - block.start, data)
        return total
    for part in data.parts if len(data) else ():
        for block, chosen in _particle_blocks(values, size, len(part.data)):
            total[block] += _sum_over_rows(model, chosen, part)
    return total


def log_predictive(model: Model, values: Values, size: int, old: Data, new: Data) -> Array:
    """Return log p(new | particle, old). Only a group's own rows say anything about its next."""
    if not model.group:
        return log_likelihood(model, values, size, new)
    related = old[np.isin(old.column(model.group.given), new.column(model.group.given))]
    before = log_likelihood(model, values, size, related)
    after = log_likelihood(model, values, size, related + new)
    return np.where(before == -np.inf, -np.inf, after - before)


def _particle_blocks(values: Values, size: int, rows: int) -> Iterator[tuple[slice, Values]]:
    for block in blocks(size, rows):
        yield block, {name: column[block] for name, column in values.items()}


def _sum_over_rows(model: Model, values: Values, part: Part) -> Array:
    prediction = model.predict({**values, **part.distinct.settings})
    if (rows := part.setting_of_row) is not None:
        prediction = prediction.map(lambda a: a[rows] if a.ndim == 2 else a)
    terms = log_probability(prediction, part.data)
    return terms * part.counts[0] if terms.ndim < 2 else np.einsum("i,ij->j", part.counts, terms)
