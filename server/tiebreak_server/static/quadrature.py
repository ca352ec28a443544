"""Rules for expectations under any distribution. Outcomes run along a new first axis."""

from functools import cache
from typing import NamedTuple

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.distribution import Distribution

# A count's range ends where the mass beyond it is about exp(-22).
_LOG_TAIL = -22.0


class Rule(NamedTuple):
    outcomes: Array
    # These sum to 1. An outcome that rounding has made impossible has weight 0.
    weights: Array
    log_density: Array

    def mean(self, values: Array) -> Array:
        return np.where(self.weights == 0, 0.0, self.weights * values).sum(axis=0)


def rule(distribution: Distribution, fine: bool = True) -> Rule:
    """Return a rule that is good to about 1e-6 if `fine`, and otherwise to a few percent.

    The distribution's array arguments have three axes.
    """
    if distribution.discrete:
        outcomes, widths = _counts(distribution, *((7, 32) if fine else (2, 8)))
        log_density = log_density_at(distribution, outcomes)
        weights = widths * np.exp(log_density)
    else:
        scores, weights = _normal_rule(fine)
        outcomes = distribution.from_normal(scores)
        log_density = distribution.log_density(outcomes)
        weights = np.where(np.isinf(log_density) | np.isinf(outcomes), 0.0, weights)
    return Rule(outcomes, weights / weights.sum(axis=0), log_density)


def log_density_at(distribution: Distribution, outcomes: Array) -> Array:
    """Return the log density, or the log mass continued smoothly between whole numbers."""
    if not distribution.discrete:
        return distribution.log_density(outcomes)
    log_mass = distribution._log_mass(outcomes)  # type: ignore[attr-defined]
    return distribution._inside(outcomes, log_mass, outcomes <= distribution.support()[1])


def _column(values: Array) -> Array:
    return values[:, None, None, None]


@cache
def _normal_rule(fine: bool) -> tuple[Array, Array]:
    """Return scores z and weights for an integral over the quantiles at Phi(z)."""
    if not fine:
        scores, weights = np.polynomial.hermite_e.hermegauss(9)
        return _column(scores), _column(weights)
    # The trapezoidal rule, stretched out to z = 19 so that it sees heavy tails.
    even = np.linspace(-7, 7, 57) / 2.6
    scores = 2.6 * np.sinh(even)
    return _column(scores), _column(np.cosh(even) * np.exp(-(scores**2) / 2))


@cache
def _legendre_rule(count: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return _column((nodes + 1) / 2), _column(weights / 2)


def _range(distribution: Distribution) -> tuple[Array, Array]:
    """Return whole numbers between which a count has all but a negligible share of its mass."""
    mean, sd = distribution.mean_sd()
    most = distribution.support()[1]
    ends = []
    for side in (-1, 1):
        reach = (6.5 * sd + 3) * np.ones((1, 1, 1))
        for _ in range(40):
            end = np.clip(np.rint(mean + side * reach), 0, most)
            beyond = distribution.log_density(end) + np.log(reach / 20 + 1)
            if not (short := (beyond > _LOG_TAIL) & (end > 0) & (end < most)).any():
                break
            reach = np.where(short, 1.3 * reach, reach)
        ends.append(end)
    return ends[0], ends[1]


def _counts(distribution: Distribution, edge: int, middle: int) -> tuple[Array, Array]:
    """Return outcomes and the width that each stands for in a sum over whole numbers.

    A short range is listed. In a long one, `edge` outcomes at each end are listed, and the sum
    between them is an integral with the first Euler-Maclaurin correction.
    """
    low, high = _range(distribution)
    size = 2 * edge + middle
    long = high - low >= size
    count = int(np.nanmax(np.minimum(high - low, size - 1), initial=0)) + 1
    listed = low + _column(np.arange(count))
    outcomes, widths = np.minimum(listed, high), (listed <= high) * 1.0
    if not long.any():
        return outcomes, widths
    steps = _column(np.arange(edge))
    ends = _column(np.array([1.0] * (edge - 2) + [23 / 24, 1 / 24])) + 0 * low
    inner, spans = _between(low + edge - 1.5, high - edge + 1.5, distribution.support()[1], middle)
    return (
        np.where(long, np.concatenate([low + steps, inner, high - steps]), outcomes),
        np.where(long, np.concatenate([ends, spans, ends]), widths),
    )


def _between(start: Array, stop: Array, most: Array, count: int) -> tuple[Array, Array]:
    """Return Gauss-Legendre nodes and weights, even in log odds so that they crowd at the edges."""
    nodes, weights = _legendre_rule(count)
    # Nodes crowd no closer than a small part of the range needs, or too few would be left for it.
    shift = 1 + (stop - start) / 400
    total = np.minimum(most, 1e6 * stop) + 2 * shift
    first, last = (np.log((k + shift) / (total - k - shift)) for k in (start, stop))
    share = 1 / (1 + np.exp(-(first + (last - first) * nodes)))
    return total * share - shift, weights * (last - first) * total * share * (1 - share)
