"""The log probability of readings: exact, rounded, censored or missing; alone or together."""

import math

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.continuous import Normal
from tiebreak_server.modeling.distribution import Discrete, Distribution, scalar
from tiebreak_server.modeling.model_schema import ReadingsSection
from tiebreak_server.modeling.observation import ABOVE, BELOW, EXACT
from tiebreak_server.modeling.responses import Prediction, Source, picked
from tiebreak_server.predictive.data import MISSING, Data

# No reading that is more probable than this has lost digits to a probability near 0 or 1.
_SUSPECT = math.log(1e-9)


def log_probability(prediction: Prediction, data: Data) -> Array:
    """Return log p(row | particle), broadcastable to (rows, particles)."""
    prediction, total = _given_parents(prediction, data), None
    readings, source = data.readings, prediction.source
    for name, distribution in _given_correlated(prediction, data).items():
        term = log_reading(distribution, *readings[name])
        if (
            source
            and isinstance(distribution, Discrete)
            and not term.item(term.argmin()) > _SUSPECT
        ):
            term = _unrounded(term, distribution, *readings[name], source, name)
        total = term if total is None else total + term
    assert total is not None
    return total


def log_reading(
    distribution: Distribution, side: Array, y: Array, instrument: ReadingsSection | None = None
) -> Array:
    """Return the log density of an exact reading, and the log probability of any other.

    `instrument` is by default the one that the distribution's response has.
    """
    result = _log_number(distribution, y, instrument or distribution.instrument)
    if not (side.any() if side.ndim else side):
        return result
    result = np.where(side == EXACT, result, 0.0)
    if np.any(side == BELOW):
        strictly_below = np.ceil(y) - 1 if distribution.discrete else y
        result = np.where(side == BELOW, distribution.log_cdf(strictly_below), result)
    if np.any(side == ABOVE):
        result = np.where(side == ABOVE, distribution.log_sf(y), result)
    return result


def _log_number(distribution: Distribution, y: Array, instrument: ReadingsSection | None) -> Array:
    if instrument and instrument.resolution:
        return distribution.log_between(*interval(y, instrument))
    result = distribution.log_density(y)
    if (point := distribution.is_point()) is False:
        return result
    # On a prediction that has no noise the density is infinite, and cannot be compared.
    return np.where(point & (result > 0), np.nan, result)


def interval(y: Array, instrument: ReadingsSection | None) -> tuple[Array, Array]:
    """Return the values that the instrument reports as the number `y`."""
    if not (instrument and instrument.resolution):
        return y, y
    low, high = y - instrument.resolution / 2, y + instrument.resolution / 2
    slack = 1e-9 * instrument.resolution
    if (limit := instrument.below) is not None:
        low = np.where(limit < high - slack, np.maximum(low, limit), low)
    if (limit := instrument.above) is not None:
        high = np.where(limit > low + slack, np.minimum(high, limit), high)
    return low, high


def _unrounded(
    term: Array, counts: Discrete, side: Array, y: Array, source: Source, name: str
) -> Array:
    """Mend `term` where a probability has rounded to 0 or 1. There, nearly all the chance of a
    censored count is at the outcome next to its limit."""
    k = np.where(side == BELOW, np.ceil(y) - 1, np.where(side == ABOVE, np.floor(y) + 1, y))
    if not np.any(lost := counts.rounded_away(k)):
        return term
    lost = np.asarray(lost & (term < _SUSPECT) & (k >= 0) & (k == np.floor(k)))
    own = counts.map(lambda argument: picked(argument, lost))
    found = own.precise_log_mass(picked(k, lost), source.precise(name, lost))
    term = np.array(term)
    term[lost] = np.where(np.isnan(found), term[lost], found)
    return term


def tails(distribution: Distribution, side: Array, y: Array) -> tuple[Array, Array]:
    """Return the probabilities of a reading at most, and at least, as high as this one."""
    low = high = y
    if distribution.discrete:
        low, high = y - (side == EXACT), np.where(side == BELOW, np.ceil(y) - 1, y)
    elif distribution.instrument:
        low, high = np.where(side == EXACT, interval(y, distribution.instrument), y)
    at_most, at_least = distribution.cdf(high), distribution.sf(low)
    if not (side.any() if side.ndim else side):
        return at_most, at_least
    unknown = side == MISSING
    return (
        np.where(unknown | (side == ABOVE), 1.0, at_most),
        np.where(unknown | (side == BELOW), 1.0, at_least),
    )


def conditionals(prediction: Prediction, data: Data) -> dict[str, Distribution]:
    """Return distributions whose product is the joint distribution of each row.

    A response is conditioned on those that its arguments name. A correlated one is conditioned on
    the exact readings before it; if it is censored, on all the exact readings of its row.
    """
    return _given_correlated(_given_parents(prediction, data), data)


def _given_parents(prediction: Prediction, data: Data) -> Prediction:
    if not (prediction.source and prediction.source.responses.read):
        return prediction
    return prediction.given({name: data.readings[name][1] for name in prediction.awaited})


def _given_correlated(prediction: Prediction, data: Data) -> dict[str, Distribution]:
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
