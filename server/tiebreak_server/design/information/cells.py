"""Information for one response of any family, in time linear in the particles.

For each design, the outcomes are cut into cells that follow the models' predictives. Particles that
predict the same cell with a like noise level are merged into an atom. Each atom's density is then
integrated over the cells; where the noise is far narrower than a cell, this becomes a histogram.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from tiebreak_server.design.information.base import (
    Information,
    Resolution,
    model_information,
    table,
)
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.inference.cloud import systematic, weighted_moments
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array, kernel
from tiebreak_server.modeling.distribution import LINEAR, Axis, Distribution

# Counts pile up at their limits, so the counts there have small cells of their own.
_NEAR_LIMIT = np.array([0.0, 1.0, 2.0, 4.0])


class Spread(NamedTuple):
    """One model's prediction, (designs, particles). The scale may have just one column."""

    distribution: Distribution
    location: Array
    scale: Array
    weights: Array


class Atoms(NamedTuple):
    """Each has shape (designs, atoms). Designs with fewer atoms are padded with weight 0."""

    weight: Array
    mean: Array
    # The variance of the particles' locations, their mean squared scale, and its log's variance.
    spread: Array
    noise: Array
    unevenness: Array
    cell: Array
    # The particle that is most like the atom.
    particle: Array


def measure(
    predictive: PosteriorPredictive, designs: Array, fineness: Resolution, parameters: bool
) -> Information:
    (name,) = predictive.experiment.responses
    axis, columns = predictive.axis(name), predictive.experiment.space.columns(designs)
    spreads = []
    for sample in predictive.samples(fineness.particles):
        distribution = sample.predict(columns).responses[name]
        location, scale = distribution.location_scale(axis)
        width = len(sample) if scale.shape[-1:] == (len(sample),) else 1
        location, scale = (
            table(location, len(designs), len(sample)),
            table(scale, len(designs), width),
        )
        spreads.append(Spread(distribution, location, scale, sample.weights))
    edges = _edges(spreads, fineness.cells, axis)
    masses, learnt = np.empty((len(spreads), len(designs), edges.shape[1] - 1)), 0.0
    for m, spread in enumerate(spreads):
        atoms = _atoms(spread, edges, fineness.classes, axis)
        each = _densities(spread, atoms, edges, axis)
        _mix(each, edges, atoms.weight, atoms.spread + atoms.noise, atoms.cell, masses[m])
        if parameters:
            gain = _parameter_information(atoms, each, masses[m], spread.distribution.discrete)
            learnt += predictive.probabilities[m] * gain
    return Information(model_information(predictive.probabilities, masses), learnt)


@lru_cache(maxsize=16)
def _wide_noise(count: int) -> Array:
    return 1.5 * sobol.normal(1, count)[0]


@lru_cache(maxsize=16)
def _tails(cells: int) -> Array:
    """Return how far beyond the simulated outcomes the outer edges lie, in units of their range."""
    place = np.linspace(0, 1, cells // 4)
    return 1.5 / cells * (cells * cells / 4) ** (place * (1 + place) / 2)


def _edges(spreads: list[Spread], cells: int, axis: Axis) -> Array:
    """Return the cells' edges, (designs, cells + 1): quantiles of outcomes from every model."""
    discrete = spreads[0].distribution.discrete
    designs = len(spreads[0].location)
    if discrete:
        most = np.zeros((designs, 1))
        for spread in spreads:
            greatest = np.atleast_2d(spread.distribution.support()[1])
            most = np.fmax(most, np.fmax.reduce(greatest, axis=1, keepdims=True))
        if most.max() < cells + 8:
            return np.minimum(np.arange(most.max() + 2), most + 1) - 0.5
    tails = _tails(cells)
    cells += 4 * max(len(spreads) - 4, 0)
    each = cells * -(-8 // len(spreads))
    outcomes = np.empty((designs, len(spreads), each))
    for m, (_, location, scale, weights) in enumerate(spreads):
        chosen = systematic(weights, each)
        scales = scale if scale.shape[1] == 1 else scale.take(chosen, axis=1)
        outcomes[:, m] = location.take(chosen, axis=1) + scales * _wide_noise(each)
    edges = _cut(np.sort(outcomes.reshape(designs, -1), axis=1), cells, tails)
    if not discrete:
        return _cut_at_limits(edges, spreads, axis)
    top = np.where(most < np.inf, most + 1 - _NEAR_LIMIT, edges[:, -1:])
    edges = np.hstack([edges, top, np.tile(_NEAR_LIMIT, (designs, 1))])
    return np.sort(np.clip(np.rint(edges), 0, most + 1), axis=1) - 0.5


def _cut_at_limits(edges: Array, spreads: list[Spread], axis: Axis) -> Array:
    """Add an edge where a model's support ends, since a density may bend or jump there."""
    limits = {
        float(axis.forward(limit))
        for spread in spreads
        if not _is_normal(spread, axis)
        for limit in spread.distribution.support()
        if not np.ndim(limit)
    }
    added = [np.clip(x, edges[:, :1], edges[:, -1:]) for x in limits if math.isfinite(x)]
    return np.sort(np.hstack([edges, *added]), axis=1) if added else edges


@kernel
def _cut(ordered: Array, cells: int, tails: Array) -> Array:
    """Return the means of runs of each sorted row's finite values, with the tails' edges added."""
    extra = len(tails)
    edges = np.empty((len(ordered), cells + 2 * extra))
    for d in range(len(ordered)):
        start, stop = 0, ordered.shape[1]
        while stop > 1 and not ordered[d, stop - 1] < 1e100:
            stop -= 1
        while start < stop - 1 and ordered[d, start] < -1e100:
            start += 1
        for g in range(cells):
            first = start + g * (stop - start) // cells
            last = max(start + (g + 1) * (stop - start) // cells, first + 1)
            total = 0.0
            for i in range(first, last):
                total += ordered[d, i]
            edges[d, extra + g] = total / (last - first)
        low, high = edges[d, extra], edges[d, extra + cells - 1]
        reach = high - low + 1e-9 * abs(high) + 1e-200
        for t in range(extra):
            edges[d, extra - 1 - t] = low - tails[t] * reach
            edges[d, extra + cells + t] = high + tails[t] * reach
    return edges


def _is_normal(spread: Spread, axis: Axis) -> bool:
    return spread.distribution.gaussian and spread.distribution.axis is axis


def _atoms(spread: Spread, edges: Array, classes: int, axis: Axis) -> Atoms:
    _, location, scale, weights = spread
    log_scale = np.log(scale + 1e-100)
    centre = width = log_scale[:, 0].copy()
    if scale.shape[1] == 1:
        classes = 1
    else:
        centre, variance = weighted_moments(log_scale, weights)
        width = np.sqrt(variance + 1e-4) * (5 / classes)
    represent = not _is_normal(spread, axis)
    numbers, places = _merge(
        location, scale, log_scale, weights, edges, centre, width, classes, represent
    )
    return Atoms(*numbers, *places)


@kernel
def _merge(
    location: Array,
    scale: Array,
    log_scale: Array,
    weights: Array,
    edges: Array,
    centre: Array,
    width: Array,
    classes: int,
    represent: bool,
) -> tuple[Array, Array]:
    designs, size = location.shape
    cells, varies = edges.shape[1] - 1, scale.shape[1] > 1
    bins = cells * classes
    numbers, places = np.zeros((5, designs, bins)), np.zeros((2, designs, bins), dtype=np.intp)
    sums, nearest = np.empty((bins, 6)), np.empty(bins)
    cell_of, bin_of = np.empty(size, dtype=np.int32), np.empty(size, dtype=np.intp)
    atom_of, most = np.empty(bins, dtype=np.intp), 1
    for d in range(designs):
        row = location[d]
        for n in range(size):
            cell_of[n] = 0
        # Counting edges takes more comparisons than bisection, but vectorises.
        for g in range(1, cells):
            edge = edges[d, g]
            for n in range(size):
                cell_of[n] += row[n] >= edge
        for b in range(bins):
            for i in range(6):
                sums[b, i] = 0.0
        total = 0.0
        for n in range(size):
            k, weight = n if varies else 0, weights[n]
            bin_of[n] = -1
            if not (abs(row[n]) < 1e100 and scale[d, k] < 1e100 and weight > 1e-30):
                continue
            b, offset = cell_of[n] * classes, row[n] - edges[d, cell_of[n]]
            if varies:
                level = log_scale[d, k] - centre[d]
                b += int(min(max(level / width[d] + classes / 2, 0.0), classes - 1.0))
                sums[b, 4] += weight * level
                sums[b, 5] += weight * level * level
            sums[b, 0] += weight
            sums[b, 1] += weight * offset
            sums[b, 2] += weight * offset * offset
            sums[b, 3] += weight * scale[d, k] * scale[d, k]
            bin_of[n], total = b, total + weight
        count = 0
        for b in range(bins):
            weight, nearest[b], atom_of[b] = sums[b, 0], np.inf, -1
            if weight > 1e-7 * total:
                offset, level = sums[b, 1] / weight, sums[b, 4] / weight
                numbers[0, d, count] = weight / total
                numbers[1, d, count] = edges[d, b // classes] + offset
                numbers[2, d, count] = max(sums[b, 2] / weight - offset * offset, 0.0)
                numbers[3, d, count] = sums[b, 3] / weight + 1e-200
                numbers[4, d, count] = max(sums[b, 5] / weight - level * level, 0.0)
                places[0, d, count], atom_of[b] = b // classes, count
                count += 1
        most = max(most, count)
        for n in range(size if represent else 0):
            b = bin_of[n]
            if b >= 0 and atom_of[b] >= 0:
                noise, own = numbers[3, d, atom_of[b]], scale[d, n if varies else 0] ** 2
                gap = row[n] - numbers[1, d, atom_of[b]]
                distance = 16 * gap * gap / noise + (own / noise - 1) ** 2
                if distance < nearest[b]:
                    nearest[b], places[1, d, atom_of[b]] = distance, n
    return numbers[:, :, :most].copy(), places[:, :, :most].copy()


def _densities(spread: Spread, atoms: Atoms, edges: Array, axis: Axis) -> Array:
    """Return each atom's density on `axis` at each cell's middle, (designs, atoms, cells)."""
    if _is_normal(spread, axis):
        exponent = _log_normals(edges, atoms.mean, atoms.spread + atoms.noise)
        return np.exp(exponent, out=exponent)
    middles = (edges[:, None, 1:] + edges[:, None, :-1]) / 2
    sd = np.sqrt(atoms.spread + atoms.noise)[:, :, None]
    rows = np.arange(len(edges))[:, None]

    def chosen(array: Array) -> Array:
        return np.broadcast_to(array, spread.location.shape)[rows, atoms.particle][:, :, None]

    typical = spread.distribution.map(lambda a: a[:, :, None] if a.shape[1:] == (1,) else chosen(a))
    if typical.discrete:
        return np.exp(np.fmax(typical.log_density(np.rint(middles)), -300.0))
    # The typical particle's distribution is shifted and stretched to the atom's mean and variance.
    stretch = chosen(spread.scale) / sd
    y = axis.inverse(chosen(spread.location) + (middles - atoms.mean[:, :, None]) * stretch)
    log_density = typical.log_density(y) + np.log(stretch)
    if axis is not LINEAR:
        log_density += axis.log_stretch(y)
    return np.exp(np.fmax(log_density, -300.0))


@kernel
def _log_normals(edges: Array, mean: Array, variance: Array) -> Array:
    (designs, atoms), cells = mean.shape, edges.shape[1] - 1
    result = np.zeros((designs, atoms, cells))
    for d in range(designs):
        middles = (edges[d, 1:] + edges[d, :-1]) / 2
        for a in range(atoms):
            if variance[d, a] > 0:
                peak, width = -math.log(2 * math.pi * variance[d, a]) / 2, 2 * variance[d, a]
                for g in range(cells):
                    result[d, a, g] = peak - min((middles[g] - mean[d, a]) ** 2 / width, 300.0)
    return result


@kernel
def _mix(each: Array, edges: Array, weight: Array, variance: Array, own: Array, out: Array) -> None:
    """Turn `each` atom's densities into masses, in place, and write their mixture to `out`."""
    designs, atoms, cells = each.shape
    for d in range(designs):
        for g in range(cells):
            out[d, g] = 0.0 if weight[d, 0] > 0 else np.nan
        for a in range(atoms):
            masses, total = each[d, a], 0.0
            for g in range(cells):
                masses[g] = masses[g] * (edges[d, g + 1] - edges[d, g]) if weight[d, a] > 0 else 0.0
                total += masses[g]
            if weight[d, a] == 0:
                continue
            g = own[d, a]
            if 4 * variance[d, a] < (edges[d, g + 1] - edges[d, g]) ** 2 or total < 0.5:
                # The middle of its own cell says little of so narrow an atom: give it the rest.
                others = max(total - masses[g], 0.0)
                masses[g] = max(1 - others, 0.0)
                total = others + masses[g]
            for g in range(cells):
                masses[g] /= total
                out[d, g] += weight[d, a] * masses[g]


def _parameter_information(atoms: Atoms, each: Array, mixture: Array, discrete: bool) -> Array:
    """Return I(atom; Y) + I(theta; Y | atom), the second as if each atom were normal."""
    within = 0.5 * np.log1p(atoms.spread / (atoms.noise + (1e-6 if discrete else 1e-200)))
    if not discrete:
        within += 0.5 * np.log1p(2 * atoms.unevenness)
    return entr(mixture).sum(axis=1) + (atoms.weight * (within - entr(each).sum(axis=2))).sum(
        axis=1
    )
