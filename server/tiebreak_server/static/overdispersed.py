"""The divergence to a negative binomial or beta-binomial rival whose dispersion is fitted.

Both log masses are elementary but for rising factorials, s (s + 1) ... (s + k - 1). So only

    R(s) = E log[s (s + 1) ... (s + k - 1) / s^k]

needs a sum over the truth's counts k. R falls to 0 as s grows, where these families become the
Poisson and the binomial, and Stirling's series keeps its digits all the way there.
"""

import math

import numpy as np

from tiebreak_server.modeling import discrete
from tiebreak_server.modeling.arrays import Array, helper, kernel
from tiebreak_server.modeling.distribution import Distribution
from tiebreak_server.static.divergence import (
    NEGLIGIBLE,
    Divergence,
    base,
    change,
    count_term,
    mean_tangents,
    varies,
)
from tiebreak_server.static.quadrature import Rule, rule

# From here up, four terms of Stirling's series err by under 1e-11.
_STIRLING = 8.0
# Counts with less weight than this are below the error of the rule.
_LIGHTEST = 1e-11
# A variant this close to the first, relatively, follows from the first's derivatives.
_NEAR = 1e-4
# Below this, the second derivative of R would overflow.
_LEAST = 1e-100


@helper
def _stirling_error(x: float) -> tuple[float, float, float]:
    """Return log Gamma(x) - (x - 1/2) log x + x - log sqrt(2 pi), and its two derivatives."""
    value = slope = bend = 0.0
    if x < _STIRLING:
        start, product = x, 1.0
        while x < _STIRLING:
            product, slope, bend, x = product * x, slope - 1 / x, bend + 1 / (x * x), x + 1
        log_x, log_start = math.log(x), math.log(start)
        value = (x - 0.5) * log_x - (start - 0.5) * log_start - (x - start) - math.log(product)
        slope += log_x - log_start - 0.5 / x + 0.5 / start
        bend += (1 + 0.5 / x) / x - (1 + 0.5 / start) / start
    r = 1 / x
    q = r * r
    value += r * (1 / 12 - q * (1 / 360 - q * (1 / 1260 - q / 1680)))
    slope -= q * (1 / 12 - q * (1 / 120 - q * (1 / 252 - q / 240)))
    return value, slope, bend + r * q * (1 / 6 - q * (1 / 30 - q / 42))


@helper
def _rising(counts: Array, weights: Array, s: float) -> tuple[float, float, float]:
    """Return R(s) and its two derivatives."""
    own, own_slope, own_bend = _stirling_error(s)
    value = slope = bend = 0.0
    inverse = 1 / s
    for i in range(len(counts)):
        k, w = counts[i], weights[i]
        if w > 0 and k > 0:
            error, error_slope, error_bend = _stirling_error(k + s)
            ratio, r = k * inverse, 1 / (k + s)
            log = math.log(1 + ratio) if ratio > 0.1 else math.log1p(ratio)
            value += w * ((k + s - 0.5) * log - k + (error - own))
            slope += w * (log - ratio + 0.5 * ratio * r + (error_slope - own_slope))
            bend += w * (ratio * r * (ratio - 0.5 * (r + inverse)) + (error_bend - own_bend))
    return value, slope, bend


@kernel
def _each_rising(counts: Array, weights: Array, rows: Array, s: Array, result: Array) -> None:
    for i in range(s.shape[0]):
        for j in range(s.shape[2]):
            row, first = rows[i, 0, j], s[i, 0, j]
            value, slope, bend = _rising(counts[row], weights[row], first)
            for v in range(s.shape[1]):
                step = s[i, v, j] - first
                if abs(step) <= _NEAR * first:
                    result[i, v, j] = value + step * (slope + step * bend / 2)
                else:
                    result[i, v, j] = _rising(counts[row], weights[row], s[i, v, j])[0]


def _rising_mean(counts: Array, weights: Array, rows: Array, s: Array) -> Array:
    """Return R(s) for the `rows` of a table of counts and weights, (rows, outcomes)."""
    designs, variants, atoms = np.broadcast_shapes(rows.shape, s.shape)
    rows, s = rows + np.zeros((designs, 1, atoms), int), s + np.zeros((designs, variants, atoms))
    _each_rising(counts, weights, rows, s, result := np.empty(s.shape))
    return result


def _heavy_nodes(truth: Distribution) -> Rule:
    nodes = rule(truth)
    weights = np.where(nodes.weights < _LIGHTEST, 0.0, nodes.weights)
    return nodes._replace(weights=weights / weights.sum(axis=0))


class Overdispersed(Divergence):
    """`parts` start with each truth's row in the table of counts, so indexing them is cheap."""

    nodes = 8

    def _tabulate(self, nodes: Rule) -> Array:
        counts, weights = np.broadcast_arrays(nodes.outcomes, nodes.weights)
        self.counts, self.weights = (x.reshape(len(x), -1).T.copy() for x in (counts, weights))
        return np.arange(len(self.counts)).reshape(counts.shape[1:])


class FreeNegBinomial(Overdispersed):
    def __init__(self, truth: Distribution) -> None:
        nodes = _heavy_nodes(truth)
        mean = nodes.mean(nodes.outcomes)
        poisson = discrete.Poisson(mean)._log_mass(nodes.outcomes)
        self.parts = (self._tabulate(nodes), mean, nodes.mean(nodes.log_density - poisson))

    def __call__(self, rival: Distribution) -> Array:
        (rows, mean, offset), (rival_mean, size) = self.parts, rival.arguments
        excess = (mean + size) * np.log1p(rival_mean / size) - rival_mean
        excess = excess - _rising_mean(self.counts, self.weights, rows, size)
        return offset + count_term(mean, rival_mean) + excess

    def tangents(self, rival: Distribution, weights: Array) -> list[Array]:
        mean, size = rival.arguments
        share = base(mean) / (base(mean) + base(size))
        return [*mean_tangents(rival), *_dispersion_tangents(size, share)]


class FreeBetaBinomial(Overdispersed):
    def __init__(self, truth: Distribution, trials: Array) -> None:
        nodes = _heavy_nodes(truth)
        beyond = nodes.mean(nodes.outcomes > trials) > NEGLIGIBLE
        nodes = nodes._replace(outcomes=np.minimum(nodes.outcomes, trials))
        rows, trials = self._tabulate(nodes), trials + np.zeros((1, 1, 1))
        p = np.minimum(nodes.mean(nodes.outcomes) / np.maximum(trials, 1), 1)
        binomial = discrete.Binomial(trials, p)._log_mass(nodes.outcomes)
        offset = np.where(beyond, np.inf, nodes.mean(nodes.log_density - binomial))
        self.parts = (rows, p, trials, offset)
        self.trials = np.broadcast_to(trials, rows.shape).reshape(-1, 1).copy()
        self.failures, self.sure = self.trials - self.counts, np.ones(self.trials.shape)

    def __call__(self, rival: Distribution) -> Array:
        (rows, p, trials, offset), (_, a, b) = self.parts, rival.arguments
        a, b = np.maximum(a, _LEAST), np.maximum(b, _LEAST)
        total = a + b
        binomial = trials * (count_term(p, a / total) + count_term(1 - p, b / total))
        rising = _rising_mean(self.counts, self.weights, rows, a)
        rising = rising + _rising_mean(self.failures, self.weights, rows, b)
        return offset + binomial + _rising_mean(self.trials, self.sure, rows, total) - rising

    def tangents(self, rival: Distribution, weights: Array) -> list[Array]:
        trials, a, b = rival.arguments
        total = a + b
        share = np.maximum(trials - 1, 0) / (trials + base(total))
        return [*mean_tangents(rival), *_dispersion_tangents(total, share)]


def _dispersion_tangents(size: Array, share: Array) -> list[Array]:
    """Return a normal's tangent in its variance, of which this `share` is overdispersion."""
    return [change(size) / base(size) * (share * np.sqrt(0.5))] if varies(size) else []
