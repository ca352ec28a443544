"""The log probability of readings: exact, censored or missing; independent or correlated."""

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.continuous import Normal
from tiebreak_server.modeling.distribution import Distribution, scalar
from tiebreak_server.modeling.model import Prediction
from tiebreak_server.modeling.observation import ABOVE, BELOW, EXACT
from tiebreak_server.predictive.data import MISSING, Data


def log_probability(prediction: Prediction, data: Data) -> Array:
    """Return log p(row | particle), broadcastable to (rows, particles)."""
    responses = conditionals(prediction, data).items()
    first, *rest = [_log_reading(response, *data.readings[name]) for name, response in responses]
    return sum(rest, first)


def _log_reading(distribution: Distribution, side: Array, y: Array) -> Array:
    if not (side.any() if side.ndim else side):
        return distribution.log_density(y)
    result = np.where(side == EXACT, distribution.log_density(y), 0.0)
    if np.any(side == BELOW):
        strictly_below = np.ceil(y) - 1 if distribution.discrete else y
        result = np.where(side == BELOW, distribution.log_cdf(strictly_below), result)
    if np.any(side == ABOVE):
        result = np.where(side == ABOVE, distribution.log_sf(y), result)
    return result


def tails(distribution: Distribution, side: Array, y: Array) -> tuple[Array, Array]:
    """Return the probabilities of a reading at most, and at least, as high as this one."""
    step = 1.0 if distribution.discrete else 0.0
    up_to = np.where(side == BELOW, np.ceil(y) - 1, y) if step else y
    at_most, at_least = distribution.cdf(up_to), distribution.sf(y - step * (side == EXACT))
    if not (side.any() if side.ndim else side):
        return at_most, at_least
    unknown = side == MISSING
    return (
        np.where(unknown | (side == ABOVE), 1.0, at_most),
        np.where(unknown | (side == BELOW), 1.0, at_least),
    )


def conditionals(prediction: Prediction, data: Data) -> dict[str, Distribution]:
    """Return distributions whose product is the joint distribution of each row.

    A correlated response is conditioned on the exact readings before it; a censored one, on all
    the exact readings of its row.
    """
    if not prediction.correlations:
        return prediction.responses
    names = [n for n in prediction.responses if any(n in pair for pair in prediction.correlations)]
    marginal = {name: prediction.responses[name].mean_sd() for name in names}
    # Everything below is in units of each response's own sd.
    shift = dict.fromkeys(names, scalar(0))
    covariance = {(a, b): scalar(a == b) for a in names for b in names}
    for (a, b), value in prediction.correlations.items():
        covariance[a, b] = covariance[b, a] = value
    for a in names:
        side, y = data.readings[a]
        exact = side == EXACT
        surprise = np.where(exact, (y - marginal[a][0]) / marginal[a][1] - shift[a], 0.0)
        gain = {}
        for b in names:
            finished = names.index(b) < names.index(a) and data.readings[b][0] == EXACT
            gain[b] = np.where(exact & ~np.bool_(finished), covariance[b, a] / covariance[a, a], 0)
        others = [b for b in names if b != a]
        shift |= {b: shift[b] + gain[b] * surprise for b in others}
        covariance |= {
            (b, c): covariance[b, c] - gain[b] * covariance[a, c] for b in others for c in others
        }
    return prediction.responses | {
        name: Normal(mean + sd * shift[name], sd * np.sqrt(covariance[name, name]))
        for name, (mean, sd) in marginal.items()
    }
