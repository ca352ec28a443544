"""Information for one response of any family, in time linear in the particles.

For each design, the outcomes are cut into cells that follow the models' predictives. Particles that
predict the same cell with a like noise level are merged into a cluster, whose density is then
integrated over the cells; where the noise is far narrower than a cell, this becomes a histogram.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import entr, ndtr

from tiebreak_server.design.detection import Limits
from tiebreak_server.design.information.base import Information, Resolution
from tiebreak_server.design.information.edges import Marginal, as_reported, cell_edges, is_normal
from tiebreak_server.design.information.enumerated import discrete_information
from tiebreak_server.design.information.forecast import Forecast
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.inference.cloud import weighted_moments
from tiebreak_server.modeling.arrays import Array, kernel
from tiebreak_server.modeling.compiling import larger, smaller
from tiebreak_server.modeling.distribution import LINEAR, Axis
from tiebreak_server.modeling.exponentials import exp, log


class Clusters(NamedTuple):
    """Each has shape (designs, clusters). Designs with fewer clusters are padded with weight 0."""

    weight: Array
    mean: Array
    # The variance of the particles' locations, their mean squared scale, and its log's variance.
    spread: Array
    noise: Array
    unevenness: Array
    cell: Array
    # The particle that is most like the cluster.
    particle: Array


def measure(
    predictive: PosteriorPredictive, designs: Array, resolution: Resolution, parameters: bool
) -> Information:
    (name,) = predictive.experiment.responses
    axis, marginals = predictive.axis(name), []
    for sample in predictive.samples(resolution.particles):
        prediction, location, scale, weights, _ = Forecast.of(predictive, sample, designs, False)
        marginals.append(Marginal(prediction.responses[name], location[0], scale[0], weights))
    edges = cell_edges(marginals, resolution.cells, axis)
    if limits := predictive.limits.get(name):
        edges, readings = as_reported(edges, limits, axis, marginals[0].distribution.discrete)
    masses = np.empty((len(marginals), len(designs), edges.shape[1] - 1))
    learnt = np.zeros(len(designs))
    # What a reading teaches about the noise comes out too high by the variance within a class.
    classes = resolution.classes * (2 if parameters else 1)
    for m, marginal in enumerate(marginals):
        clusters = _clusters(marginal, edges, classes, axis)
        each = _densities(marginal, clusters, edges, axis)
        _mix(
            each, edges, clusters.weight, clusters.spread + clusters.noise, clusters.cell, masses[m]
        )
        if limits:
            pooling = readings[:, :, None] == np.arange(readings.shape[1])
            each, masses[m] = each @ pooling, (masses[m][:, None] @ pooling)[:, 0]
            clusters = _blurred(clusters, limits, axis)
        if parameters:
            gain = _parameter_information(clusters, each, masses[m], marginal.distribution.discrete)
            learnt += predictive.probabilities[m] * gain
    return Information(discrete_information(predictive.probabilities, masses), learnt)


def _blurred(clusters: Clusters, limits: Limits, axis: Axis) -> Clusters:
    """Return clusters that show no detail beyond a limit, or finer than the resolution."""
    below, above = limits.on(axis)
    noise = clusters.noise + limits.blur(axis, clusters.mean) ** 2
    seen = ndtr(np.minimum(clusters.mean - below, above - clusters.mean) / np.sqrt(noise + 1e-200))
    unevenness = clusters.unevenness * seen * clusters.noise / (noise + 1e-200)
    return clusters._replace(spread=clusters.spread * seen, noise=noise, unevenness=unevenness)


def _clusters(marginal: Marginal, edges: Array, classes: int, axis: Axis) -> Clusters:
    _, location, scale, weights = marginal
    log_scale = log(scale + 1e-100)
    centre = width = log_scale[:, 0].copy()
    if scale.shape[1] == 1:
        classes = 1
    else:
        centre, variance = weighted_moments(log_scale, weights)
        width = np.sqrt(variance + 1e-4) * (5 / classes)
    represent = not is_normal(marginal, axis)
    (designs, size), bins = location.shape, (edges.shape[1] - 1) * classes
    found = np.zeros((5, designs, bins)), np.zeros((2, designs, bins), dtype=np.intp)
    scratch = (
        np.empty((bins, 6)),
        np.empty(bins),
        np.empty(size, np.int32),
        np.empty(size, np.intp),
        np.empty(bins, np.intp),
    )
    most = _merge(
        location, scale, log_scale, weights, edges, centre, width, represent, *found, *scratch
    )
    numbers, places = (part[:, :, :most].copy() for part in found)
    return Clusters(*numbers, *places)


@kernel
def _merge(
    location: Array,
    scale: Array,
    log_scale: Array,
    weights: Array,
    edges: Array,
    centre: Array,
    width: Array,
    represent: bool,
    numbers: Array,
    places: Array,
    sums: Array,
    nearest: Array,
    cell_of: Array,
    bin_of: Array,
    cluster_of: Array,
) -> int:
    """Write `Clusters` to `numbers` and `places`. Return the most clusters that a design has."""
    designs, size = location.shape
    cells, varies, bins = edges.shape[1] - 1, scale.shape[1] > 1, len(nearest)
    classes, most = bins // cells, 1
    for d in range(designs):
        row = location[d]
        for n in range(size):
            cell_of[n] = 0
        # Counting edges takes more comparisons than bisection, but vectorises, four at a time.
        for g in range(1, cells, 4):
            e0, e1 = edges[d, g], edges[d, g + 1] if g + 1 < cells else np.nan
            e2 = edges[d, g + 2] if g + 2 < cells else np.nan
            e3 = edges[d, g + 3] if g + 3 < cells else np.nan
            for n in range(size):
                x = row[n]
                cell_of[n] += (x >= e0) + (x >= e1) + (x >= e2) + (x >= e3)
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
                b += int(smaller(larger(level / width[d] + classes / 2, 0.0), classes - 1.0))
                sums[b, 4] += weight * level
                sums[b, 5] += weight * level * level
            sums[b, 0] += weight
            sums[b, 1] += weight * offset
            sums[b, 2] += weight * offset * offset
            sums[b, 3] += weight * scale[d, k] * scale[d, k]
            bin_of[n], total = b, total + weight
        count = 0
        for b in range(bins):
            weight, nearest[b], cluster_of[b] = sums[b, 0], np.inf, -1
            if weight > 1e-7 * total:
                offset, level = sums[b, 1] / weight, sums[b, 4] / weight
                numbers[0, d, count] = weight / total
                numbers[1, d, count] = edges[d, b // classes] + offset
                numbers[2, d, count] = larger(sums[b, 2] / weight - offset * offset, 0.0)
                numbers[3, d, count] = sums[b, 3] / weight + 1e-200
                numbers[4, d, count] = larger(sums[b, 5] / weight - level * level, 0.0)
                places[0, d, count], cluster_of[b] = b // classes, count
                count += 1
        most = larger(most, count)
        for n in range(size if represent else 0):
            b = bin_of[n]
            if b >= 0 and cluster_of[b] >= 0:
                noise, own = numbers[3, d, cluster_of[b]], scale[d, n if varies else 0] ** 2
                gap = row[n] - numbers[1, d, cluster_of[b]]
                distance = 16 * gap * gap / noise + (own / noise - 1) ** 2
                if distance < nearest[b]:
                    nearest[b], places[1, d, cluster_of[b]] = distance, n
    return most


def _densities(marginal: Marginal, clusters: Clusters, edges: Array, axis: Axis) -> Array:
    """Return each cluster's density on `axis` at each cell's middle, (designs, clusters, cells)."""
    if is_normal(marginal, axis):
        exponent = np.zeros((*clusters.mean.shape, edges.shape[1] - 1))
        _log_normals(edges, clusters.mean, clusters.spread + clusters.noise, exponent)
        return exp(exponent)
    middles = (edges[:, None, 1:] + edges[:, None, :-1]) / 2
    sd = np.sqrt(clusters.spread + clusters.noise)[:, :, None]
    rows = np.arange(len(edges))[:, None]

    def chosen(array: Array) -> Array:
        return np.broadcast_to(array, marginal.location.shape)[rows, clusters.particle][:, :, None]

    typical = marginal.distribution.map(
        lambda a: a[:, :, None] if a.shape[1:] == (1,) else chosen(a)
    )
    if typical.discrete:
        return exp(np.fmax(typical.log_density(np.rint(middles)), -300.0))
    # The typical particle is shifted and stretched to the cluster's mean and variance.
    stretch = chosen(marginal.scale) / sd
    y = axis.inverse(chosen(marginal.location) + (middles - clusters.mean[:, :, None]) * stretch)
    log_density = typical.log_density(y) + np.log(stretch)
    if axis is not LINEAR:
        log_density += axis.log_stretch(y)
    return exp(np.fmax(log_density, -300.0))


@kernel
def _log_normals(edges: Array, mean: Array, variance: Array, out: Array) -> None:
    designs, clusters, cells = out.shape
    for d in range(designs):
        for a in range(clusters):
            if variance[d, a] > 0:
                peak, width = -math.log(2 * math.pi * variance[d, a]) / 2, 2 * variance[d, a]
                for g in range(cells):
                    gap = (edges[d, g] + edges[d, g + 1]) / 2 - mean[d, a]
                    out[d, a, g] = peak - smaller(gap * gap / width, 300.0)


@kernel
def _mix(each: Array, edges: Array, weight: Array, variance: Array, own: Array, out: Array) -> None:
    """Turn `each` cluster's densities into masses, in place; write their mixture to `out`."""
    designs, clusters, cells = each.shape
    for d in range(designs):
        for g in range(cells):
            out[d, g] = 0.0 if weight[d, 0] > 0 else np.nan
        for a in range(clusters):
            masses, total = each[d, a], 0.0
            for g in range(cells):
                masses[g] = masses[g] * (edges[d, g + 1] - edges[d, g]) if weight[d, a] > 0 else 0.0
                total += masses[g]
            if weight[d, a] == 0:
                continue
            g = own[d, a]
            if 4 * variance[d, a] < (edges[d, g + 1] - edges[d, g]) ** 2 or total < 0.5:
                # The middle of its own cell says little of so narrow a cluster: give it the rest.
                others = larger(total - masses[g], 0.0)
                masses[g] = larger(1 - others, 0.0)
                total = others + masses[g]
            for g in range(cells):
                masses[g] /= total
                out[d, g] += weight[d, a] * masses[g]


def _parameter_information(
    clusters: Clusters, each: Array, mixture: Array, discrete: bool
) -> Array:
    """Return I(cluster; Y) + I(theta; Y | cluster), the second as if each cluster were normal."""
    within = 0.5 * np.log1p(clusters.spread / (clusters.noise + (1e-6 if discrete else 1e-200)))
    if not discrete:
        within += 0.5 * np.log1p(2 * clusters.unevenness)
    return entr(mixture).sum(axis=1) + (clusters.weight * (within - entr(each).sum(axis=2))).sum(
        axis=1
    )
