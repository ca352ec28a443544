"""One model's parameters and targets, as weighted values."""

import numpy as np

from tiebreak.results import Summary
from tiebreak_server.inference.cloud import quantiles, weighted_moments
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling.arrays import Array, Values

_LEVELS = np.array([0.025, 0.5, 0.975])


def quantities(posterior: Posterior, given: Values) -> tuple[dict[str, Array], Array]:
    """Return values by name, and their weights. If `given` names a group, its own are included."""
    model, predictive = posterior.model, posterior.predictive
    values: Values = posterior.cloud.points.values
    weights, names = posterior.cloud.weights, model.prior.names
    if model.population and model.population.given in given:
        values, weights = predictive.for_next(values, weights, posterior.data, given)
        names += tuple(model.population.names)
    found = {name: values[name] for name in names} | model.target_values(values)
    return {name: np.broadcast_to(v, len(weights)) for name, v in found.items()}, weights


def summarise(values: Array, weights: Array) -> Summary:
    mean, variance = weighted_moments(values[None].copy(), weights)
    return Summary(
        mean.item(), np.sqrt(variance).item(), *quantiles(values, weights, _LEVELS).tolist()
    )
