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
    (designs, size), bins = location.shape, (edges.shape[1] - 1) * classes
    numbers, cell = np.zeros((5, designs, bins)), np.zeros((designs, bins), np.intp)
    bin_of, cluster_of = np.zeros((designs, size), np.int32), np.empty((designs, bins), np.int32)
    found = numbers, cell, bin_of, cluster_of
    most = _merge(
        location, scale, log_scale, weights, edges, centre, width, *found, np.empty((bins, 6))
    )
    places = cell[:, :most].copy(), np.zeros((designs, most), np.intp)
    clusters = Clusters._make([*numbers[:, :, :most].copy(), *places])
    if not is_normal(marginal, axis):
        mean, noise, nearest = clusters.mean, clusters.noise, np.full((designs, most), np.inf)
        _represent(location, scale, bin_of, cluster_of, mean, noise, nearest, clusters.particle)
    return clusters


@kernel
def _merge(
    location: Array,
    scale: Array,
    log_scale: Array,
    weights: Array,
    edges: Array,
    centre: Array,
    width: Array,
    numbers: Array,
    cell: Array,
    bin_of: Array,
    cluster_of: Array,
    sums: Array,
) -> int:
    """Write `Clusters` to `numbers` and `cell`, and each particle's bin and each bin's cluster, or
    -1 for none. Return the most clusters that a design has."""
    designs, size = location.shape
    cells, varies, bins = edges.shape[1] - 1, scale.shape[1] > 1, len(sums)
    classes, most = bins // cells, 1
    for d in range(designs):
        row, own = location[d], bin_of[d]
        # Counting edges takes more comparisons than bisection, but vectorises, four at a time.
        for g in range(1, cells, 4):
            e0, e1 = edges[d, g], edges[d, g + 1] if g + 1 < cells else np.nan
            e2 = edges[d, g + 2] if g + 2 < cells else np.nan
            e3 = edges[d, g + 3] if g + 3 < cells else np.nan
            for n in range(size):
                x = row[n]
                own[n] += (x >= e0) + (x >= e1) + (x >= e2) + (x >= e3)
        for b in range(bins):
            for i in range(6):
                sums[b, i] = 0.0
        total = 0.0
        for n in range(size):
            k, weight, x = n if varies else 0, weights[n], row[n]
            sd, b, offset = scale[d, k], own[n] * classes, x - edges[d, own[n]]
            if not ((abs(x) < 1e100) & (sd < 1e100) & (weight > 1e-30)):
                own[n] = -1
                continue
            if varies:
                level = log_scale[d, k] - centre[d]
                b += np.intp(smaller(larger(level / width[d] + classes / 2, 0.0), classes - 1.0))
                sums[b, 4] += weight * level
                sums[b, 5] += weight * level * level
            sums[b, 0] += weight
            sums[b, 1] += weight * offset
            sums[b, 2] += weight * offset * offset
            sums[b, 3] += weight * sd * sd
            own[n], total = b, total + weight
        count = 0
        for b in range(bins):
            weight, cluster_of[d, b] = sums[b, 0], -1
            if weight > 1e-7 * total:
                offset, level, g = sums[b, 1] / weight, sums[b, 4] / weight, b // classes
                numbers[0, d, count] = weight / total
                numbers[1, d, count] = edges[d, g] + offset
                numbers[2, d, count] = larger(sums[b, 2] / weight - offset * offset, 0.0)
                numbers[3, d, count] = sums[b, 3] / weight + 1e-200
                numbers[4, d, count] = larger(sums[b, 5] / weight - level * level, 0.0)
                cell[d, count], cluster_of[d, b] = g, count
                count += 1
        most = larger(most, count)
    return most


@kernel
def _represent(
    location: Array,
    scale: Array,
    bin_of: Array,
    cluster_of: Array,
    mean: Array,
    noise: Array,
    nearest: Array,
    particle: Array,
) -> None:
    """Write the `particle` that is most like each cluster."""
    (designs, size), varies = location.shape, scale.shape[1] > 1
    for d in range(designs):
        for n in range(size):
            a = cluster_of[d, bin_of[d, n]] if bin_of[d, n] >= 0 else -1
            if a >= 0:
                gap, own = location[d, n] - mean[d, a], scale[d, n if varies else 0] ** 2
                distance = 16 * gap * gap / noise[d, a] + (own / noise[d, a] - 1) ** 2
                if distance < nearest[d, a]:
                    nearest[d, a], particle[d, a] = distance, n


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
