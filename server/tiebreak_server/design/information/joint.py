"""Information about the model for two or three responses, in time linear in the particles.

For each design, a tree groups each model's particles into leaves. A leaf predicts the responses
that are normal, or whose noise is too narrow for its shape to matter, by one normal with the leaf's
mean and covariance; it predicts the others exactly as its most typical particle does. The
information between these mixtures is then averaged over quasi-random outcomes.
"""

from dataclasses import replace

import numpy as np

from tiebreak_server.design.information.base import FINE, Resolution, table
from tiebreak_server.design.information.forecast import Forecast, average
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.inference.leaves import leaf_moments
from tiebreak_server.inference.student import NEARLY_NORMAL, add_densities
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array, kernel
from tiebreak_server.modeling.distribution import Distribution
from tiebreak_server.modeling.exponentials import exp, log

# The noise's shape is ignored where predictions spread over this many times its sd.
_WIDE = 5.0
# The share of its ancestor's covariance that a leaf takes; see `_blended`.
_BLEND = 0.1
# Two more levels leave about a quarter of a tree's error. They are added if the last two lowered
# the information by more than this share, and these nats.
_UNSETTLED, _NEGLIGIBLE = 0.1, 1e-3


class Leaves:
    """One model's predictive at each design, as a mixture. Arrays start with (designs, leaves)."""

    def __init__(self, forecast: Forecast, names: tuple[str, ...], smooth: Array, depth: int):
        _, designs, size = forecast.location.shape
        count = 2 ** min(depth, size.bit_length() - 1)
        features, weights = _features(forecast)
        leaf = _grow(features, weights, designs, count)
        locations = np.where(weights > 0, forecast.location.reshape(len(names), -1), 0.0)
        mass, _, mean, spread = leaf_moments(locations, weights, leaf, designs * count)
        total = mass.reshape(designs, count).sum(axis=1, keepdims=True)
        self.defined = total[:, 0] > 1e-200
        self.weight = mass.reshape(designs, count) / total
        spread = spread.reshape(designs, count, len(names), len(names))
        noise = np.zeros(spread.shape) + 1e-200 * np.eye(len(names))
        for (i, j), entry in forecast.noise_covariances().items():
            weighted = np.where(weights > 0, weights * table(entry, designs, size).ravel(), 0.0)
            noise[..., i, j] += (np.bincount(leaf, weighted, len(mass)) / mass).reshape(designs, -1)
        empty = self.weight < 1e-100
        noise[empty | ~self.defined[:, None]] = np.eye(len(names))
        mean, spread = _blended(self.weight, mean.reshape(designs, count, -1), spread)
        self.mean = np.ascontiguousarray(mean[:, :, smooth])
        self.factor = _cholesky((spread + noise)[:, :, smooth][:, :, :, smooth])
        self.exact: list[Distribution] = []
        if not smooth.all():
            particle = _typical(features, weights, leaf, designs * count).reshape(designs, count)
            typical = forecast.prediction.map(lambda a: table(a, designs, size).ravel()[particle])
            self.exact = [typical.responses[n] for n, s in zip(names, smooth, strict=True) if not s]

    def draw(self, points: Array, quasi: bool) -> tuple[Array, list[Array]]:
        """Return the normal responses, (designs, responses, outcomes), and a list of the others."""
        (designs, _, d), size = self.mean.shape, points.shape[1]
        normal, leaf = np.empty((designs, d, size)), np.empty((designs, size), dtype=np.intp)
        _draw(self.weight, self.mean, self.factor, points, normal, leaf)
        at, others = (np.arange(len(leaf))[:, None], leaf), []
        for r, distribution in enumerate(self.exact, normal.shape[1]):
            own, z = distribution.map(lambda a: a[at]), np.broadcast_to(points[r], leaf.shape)
            others.append(
                own.from_normal(z) if quasi else own.sample(np.random.default_rng(r), leaf.shape)
            )
        return normal, others

    def densities(self, normal: Array, others: list[Array]) -> tuple[Array, Array]:
        """Return p(leaf, outcome), (designs, leaves, outcomes), over a factor, and its log.

        The leaves may have been summed already, if every response is normal.
        """
        diagonal = np.diagonal(self.factor, axis1=2, axis2=3)
        log_heights = np.log(self.weight) - np.log(diagonal).sum(axis=2)
        log_factor = log_heights.max(axis=1, keepdims=True)
        leaves = self.weight.shape[1] if others else 1
        result = np.zeros((len(normal), leaves, normal.shape[2]))
        heights = np.exp(log_heights - log_factor)
        add_densities(normal, heights, self.mean, self.factor, NEARLY_NORMAL, result)
        if others:
            log_density = sum(
                distribution.map(lambda a: a[:, :, None]).log_density(y[:, None])
                for distribution, y in zip(self.exact, others, strict=True)
            )
            log_density = np.where(
                heights[:, :, None] > 1e-90, np.fmax(log_density, -1e300), -1e300
            )
            top = log_density.max(axis=1)
            result *= exp(np.maximum(log_density - top[:, None], -300.0))
            log_factor = log_factor + top
        return result, log_factor


@kernel
def _draw(
    weight: Array, mean: Array, factor: Array, points: Array, normal: Array, leaf: Array
) -> None:
    """Share the points out among the leaves by weight. Write them, and the leaf of each."""
    designs, leaves, d = mean.shape
    size = points.shape[1]
    for design in range(designs):
        k, reached = 0, weight[design, 0]
        for s in range(size):
            while reached * size < s + 0.5 and k < leaves - 1:
                k += 1
                reached += weight[design, k]
            leaf[design, s] = k
            for i in range(d):
                total = mean[design, k, i]
                for j in range(i + 1):
                    total += factor[design, k, i, j] * points[j, s]
                normal[design, i, s] = total


def _features(forecast: Forecast) -> tuple[Array, Array]:
    """Return what tells particles apart, in units of the noise, and weights; both flattened."""
    log_scale = log(forecast.scale + 1e-100)
    centre, unevenness = average(log_scale, forecast.weights)
    features = forecast.location / (np.exp(centre)[:, :, None] + 1e-100)
    if (uneven := (unevenness > 1e-12).any(axis=1)).any():
        features = np.concatenate([features, np.sqrt(2) * log_scale[uneven]])
    defined = abs(features).sum(axis=0) + forecast.scale.sum(axis=0) < 1e120
    weights = np.where(defined & (forecast.weights > 1e-30), forecast.weights, 0.0).ravel()
    return np.where(weights > 0, features.reshape(len(features), -1), 0.0), weights


def _grow(features: Array, weights: Array, designs: int, count: int) -> Array:
    """Halve each leaf at the mean of its most varied feature, until each design has `count`."""
    leaf, leaves = np.repeat(np.arange(designs), len(weights) // designs), designs
    everyone = np.arange(len(leaf))
    while leaves < designs * count:
        _, _, mean, covariance = leaf_moments(features, weights, leaf, leaves)
        widest = np.diagonal(covariance, axis1=1, axis2=2).argmax(axis=1)
        cut = mean[np.arange(leaves), widest]
        upper = features.ravel().take((widest * len(leaf)).take(leaf) + everyone) > cut.take(leaf)
        leaf, leaves = 2 * leaf + upper, 2 * leaves
    return leaf


def _blended(weight: Array, mean: Array, spread: Array) -> tuple[Array, Array]:
    """Move each leaf part of the way to its ancestor, keeping the ancestor's mean and covariance.

    Under narrow noise a mixture of leaves ripples, and ripples would pass for information.
    """
    designs, count, d = mean.shape
    shape = (designs, -1, min(2**d, max(count // 2, 1), 8))
    share = weight.reshape(shape)
    share = (share / share.sum(axis=2, keepdims=True))[..., None]
    own = spread.reshape(*shape, d, d)
    offset = mean.reshape(*shape, d)
    offset = offset - (share * offset).sum(axis=2, keepdims=True)
    whole = (share[..., None] * (own + offset[..., None] * offset[..., None, :])).sum(
        2, keepdims=True
    )
    mean = mean - (1 - np.sqrt(1 - _BLEND)) * offset.reshape(mean.shape)
    return mean, ((1 - _BLEND) * own + _BLEND * whole).reshape(spread.shape)


def _typical(features: Array, weights: Array, leaf: Array, leaves: int) -> Array:
    """Return the index of the particle nearest to each leaf's mean."""
    mean = leaf_moments(features, weights, leaf, leaves)[2]
    distance = np.where(weights > 0, ((features - mean[leaf].T) ** 2).sum(axis=0), np.inf)
    least, particle = np.full(leaves, np.inf), np.zeros(leaves, dtype=np.intp)
    np.minimum.at(least, leaf, distance)
    (nearest,) = np.nonzero(distance == least[leaf])
    particle[leaf[nearest]] = nearest
    return particle


def _cholesky(covariance: Array) -> Array:
    """Factorise many small matrices. One that is not positive definite is made just so."""
    factor = np.zeros(covariance.shape)
    for i in range(covariance.shape[-1]):
        rest = covariance[..., i:, i] - (factor[..., i:, :i] * factor[..., i, None, :i]).sum(-1)
        rest[..., 0] = np.fmax(rest[..., 0], 1e-12 * covariance[..., i, i])
        factor[..., i:, i] = rest / np.sqrt(rest[..., :1])
    return factor


def _smooth(predictive: PosteriorPredictive, forecasts: list[Forecast]) -> Array:
    """Return whether each response may be treated as normal, (responses, designs)."""
    names = predictive.experiment.responses
    smooth = np.ones(forecasts[0].location.shape[:2], dtype=bool)
    for r, name in enumerate(names):
        if any(name in pair for f in forecasts for pair in f.prediction.correlations):
            continue
        for forecast in forecasts:
            family = forecast.prediction.responses[name]
            if not (family.gaussian and family.axis is predictive.axis(name)):
                spread = average(forecast.location[r], forecast.weights)[1]
                scale = average(forecast.scale[r], forecast.weights)[0]
                smooth[r] &= spread > (_WIDE * np.maximum(scale, 2.0 * family.discrete)) ** 2
    return smooth


def model_information(
    predictive: PosteriorPredictive, designs: Array, resolution: Resolution
) -> Array:
    forecasts = [
        Forecast.of(predictive, s, designs) for s in predictive.samples(resolution.particles)
    ]
    smooth = _smooth(predictive, forecasts)
    if smooth.all():
        return _settled(predictive, forecasts, smooth[:, 0], resolution)
    result = np.zeros(len(designs))
    patterns, pattern_of = np.unique(smooth, axis=1, return_inverse=True)
    for k, pattern in enumerate(patterns.T):
        rows = pattern_of.ravel() == k
        alike = [forecast.at(rows) for forecast in forecasts]
        result[rows] = _settled(predictive, alike, pattern, resolution)
    return result


def _settled(
    predictive: PosteriorPredictive,
    forecasts: list[Forecast],
    smooth: Array,
    resolution: Resolution,
) -> Array:
    """Measure with a deeper tree wherever the information is still falling with the depth.

    Coarse leaves make models look different. So do leaves of too few particles, by their ripples.
    """
    found, depth = _measure(predictive, forecasts, smooth, resolution), resolution.depth
    if depth < FINE.depth:
        return found
    shallower = replace(resolution, depth=depth - 2, outcomes=resolution.outcomes // 4)
    fall = _measure(predictive, forecasts, smooth, shallower) - found
    if (rows := fall > _UNSETTLED * found + _NEGLIGIBLE).any():
        deeper = replace(resolution, depth=depth + 2)
        finer = _measure(predictive, [f.at(rows) for f in forecasts], smooth, deeper)
        found[rows] = np.minimum(found[rows], finer)
    return found


def _measure(
    predictive: PosteriorPredictive,
    forecasts: list[Forecast],
    smooth: Array,
    resolution: Resolution,
) -> Array:
    names, probabilities = predictive.experiment.responses, predictive.probabilities
    # A typical particle carries none of its leaf's spread, so leaves must then be smaller.
    depth = resolution.depth + 2 * (not smooth.all())
    models = [Leaves(forecast, names, smooth, depth) for forecast in forecasts]
    each = max(sobol.power_of_two(resolution.outcomes // len(models)), 32)
    points = sobol.normal(len(names), each)
    drawn = [model.draw(points, quasi=resolution.outcomes > 1000) for model in models]
    normal = np.concatenate([outcomes[0] for outcomes in drawn], axis=2)
    others = [np.concatenate(parts, axis=1) for parts in zip(*(o[1] for o in drawn), strict=True)]
    log_density = np.empty((len(models), len(normal), normal.shape[2]))
    for m, model in enumerate(models):
        joint, log_factor = model.densities(
            normal,
            others,
        )
        total = joint.sum(axis=1) + 1e-300
        log_density[m] = np.where(model.defined[:, None], log_factor + log(total), np.nan)
    return monte_carlo_information(probabilities, log_density)


def monte_carlo_information(probabilities: Array, log_density: Array) -> Array:
    """Return I(M; Y | d) = E_q[ sum_m P(m) f_m(Y) log(f_m(Y) / f(Y)) / q(Y) ], in nats.

    log_density: log f_m(y | d), (models, designs, outcomes). Every model gave as many of the
    outcomes, so their density q is the plain mean of the f_m; f is the mean weighted by P(m).
    """
    density = exp(np.maximum(log_density - log_density.max(axis=0), -300.0))
    weighted = probabilities[:, None, None] * density
    terms = (weighted * log(density / weighted.sum(axis=0))).sum(axis=0) / density.mean(axis=0)
    return np.maximum(terms.mean(axis=1), 0.0)
