"""Cut one response's outcomes into cells that follow the models' predictives."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tiebreak_server.design.detection import Limits
from tiebreak_server.design.information.forecast import average
from tiebreak_server.inference.cloud import systematic
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.distribution import Axis, Distribution

# Counts pile up at their limits, so the counts there have small cells of their own.
_NEAR_LIMIT = np.array([0.0, 1.0, 2.0, 4.0])
# So many models share the usual cells. Each further one that predicts something else adds some.
_SHARING, _CELLS_EACH = 4, 4


class Marginal(NamedTuple):
    """One model's `Forecast` of the one response."""

    distribution: Distribution
    location: Array
    scale: Array
    weights: Array


@lru_cache(maxsize=16)
def _wide_noise(count: int) -> Array:
    return 1.5 * sobol.normal(1, count)[0]


@lru_cache(maxsize=16)
def _tails(cells: int) -> Array:
    """Return how far beyond the simulated outcomes the outer edges lie, in units of their range."""
    place = np.linspace(0, 1, cells // 4)
    return 1.5 / cells * (cells * cells / 4) ** (place * (1 + place) / 2)


def cell_edges(marginals: list[Marginal], cells: int, axis: Axis) -> Array:
    """Return the cells' edges, (designs, cells + 1): quantiles of outcomes from every model."""
    discrete = marginals[0].distribution.discrete
    designs = len(marginals[0].location)
    if discrete:
        most = np.zeros((designs, 1))
        for marginal in marginals:
            greatest = np.atleast_2d(marginal.distribution.support()[1])
            most = np.fmax(most, np.fmax.reduce(greatest, axis=1, keepdims=True))
        if most.max() < cells + 8:
            return np.minimum(np.arange(most.max() + 2), most + 1) - 0.5
    tails = _tails(cells)
    if len(marginals) > _SHARING:
        cells += _CELLS_EACH * max(_distinct_models(marginals) - _SHARING, 0)
    each = cells * -(-8 // len(marginals))
    outcomes = np.empty((designs, len(marginals), each))
    for m, (_, location, scale, weights) in enumerate(marginals):
        chosen = systematic(weights, each)
        scales = scale if scale.shape[1] == 1 else scale.take(chosen, axis=1)
        outcomes[:, m] = location.take(chosen, axis=1) + scales * _wide_noise(each)
    edges = _cut(np.sort(outcomes.reshape(designs, -1), axis=1), cells, tails)
    if not discrete:
        return _cut_at_support(edges, marginals, axis)
    top = np.where(most < np.inf, most + 1 - _NEAR_LIMIT, edges[:, -1:])
    edges = np.hstack([edges, top, np.tile(_NEAR_LIMIT, (designs, 1))])
    return np.sort(np.clip(np.rint(edges), 0, most + 1), axis=1) - 0.5


def _distinct_models(marginals: list[Marginal]) -> int:
    """Return how many predictives need cells of their own, at the design where most do."""
    means, spreads = zip(*(average(m.location, m.weights) for m in marginals), strict=True)
    noises = [average(m.scale**2, m.weights)[0] for m in marginals]
    order = np.argsort(means, axis=0)
    mean, sd = (np.take_along_axis(np.array(a), order, 0) for a in (means, np.add(spreads, noises)))
    sd = np.sqrt(sd) + 1e-200
    apart = np.diff(mean, axis=0) / np.minimum(sd[1:], sd[:-1]) / 2 + abs(
        np.diff(np.log(sd), axis=0)
    )
    return 1 + math.ceil(np.fmin(apart, 1).sum(axis=0).max())


def as_reported(edges: Array, limits: Limits, axis: Axis, discrete: bool) -> tuple[Array, Array]:
    """Add edges where the instrument's reading changes. Also number each cell's reading."""
    ends = np.array(
        [np.ceil(limits.below) - 0.5, np.floor(limits.above) + 0.5] if discrete else limits.on(axis)
    )
    added = [ends + 0 * edges[:, :1]]
    if step := limits.resolution:
        added.append(axis.forward((np.floor(axis.inverse(edges) / step) + 0.5) * step))
    inside = np.fmin(np.fmax(np.hstack(added), edges[:, :1]), edges[:, -1:])
    edges = np.sort(np.hstack([edges, inside]), axis=1)
    middles = axis.inverse((edges[:, 1:] + edges[:, :-1]) / 2)
    sides, values = limits.report(np.rint(middles) if discrete else middles)
    changes = (np.diff(sides, prepend=sides[:, :1]) != 0) | (
        np.diff(values, prepend=values[:, :1]) != 0
    )
    return edges, changes.cumsum(axis=1)


def _cut_at_support(edges: Array, marginals: list[Marginal], axis: Axis) -> Array:
    """Add an edge where a model's support ends, since a density may bend or jump there."""
    limits = {
        float(axis.forward(np.asarray(limit)))
        for marginal in marginals
        if not is_normal(marginal, axis)
        for limit in marginal.distribution.support()
        if not np.ndim(limit)
    }
    added = [np.clip(x, edges[:, :1], edges[:, -1:]) for x in limits if math.isfinite(x)]
    return np.sort(np.hstack([edges, *added]), axis=1) if added else edges


def _cut(ordered: Array, cells: int, tails: Array) -> Array:
    """Return the means of runs of each sorted row's finite values, with the tails' edges added."""
    if not abs(ordered[:, :: ordered.shape[1] - 1]).max() < 1e100:
        size = ordered.shape[1]
        start, stop = (np.count_nonzero(ordered < x, 1, keepdims=True) for x in (-1e100, 1e100))
        places = start + np.arange(size) * (stop - start) // size
        ordered = np.take_along_axis(ordered, np.minimum(places, size - 1), axis=1)
    runs = ordered.reshape(len(ordered), cells, -1)
    means = np.einsum("dcr->dc", runs) / runs.shape[2]
    low, high = means[:, :1], means[:, -1:]
    beyond = tails * (high - low + 1e-9 * abs(high) + 1e-200)
    return np.concatenate([low - beyond[:, ::-1], means, high + beyond], axis=1)


def is_normal(marginal: Marginal, axis: Axis) -> bool:
    return marginal.distribution.gaussian and marginal.distribution.axis is axis
