"""A mixture of Student t distributions, and the prior, fitted to weighted particles.

The particles are split by a binary tree, and each leaf gives one component. Splitting by level
rather than by weight gives a faint mode a component of its own.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from tiebreak_server.inference import sobol
from tiebreak_server.inference.leaves import leaf_moments
from tiebreak_server.modeling.arrays import Array, kernel
from tiebreak_server.modeling.distribution import LOG_SQRT_2PI

# The share of draws from the prior. It bounds the weights, and can find a mode that was lost.
PRIOR_SHARE = 1 / 16
# Each component has d + _SPARE_DF degrees of freedom, which makes the density's exponent whole.
_SPARE_DF = 6
_RADII = 4096
# A split must gain this many nats a particle, net of its own cost. Halving a Gaussian gains -0.19.
_LEAST_GAIN = -0.17


@dataclass(frozen=True)
class Proposal:
    # Shapes (components,), (components, d) and (components, d, d); factors are lower triangular.
    shares: Array
    means: Array
    factors: Array

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Return quasi-random scores, (d, size). One coordinate picks component and radius."""
        d = self.means.shape[1]
        unit = sobol.uniform(d + 1, size, rng)
        edges = np.concatenate([[0.0], np.cumsum(self.shares)])
        return _place(special.ndtri(unit[:d]), unit[d], edges, _radii(d), self.means, self.factors)

    def log_ratio(self, scores: Array) -> Array:
        """Return log(prior / proposal) at each score."""
        d = len(scores)
        df = d + _SPARE_DF
        diagonals = np.diagonal(self.factors, axis1=1, axis2=2)
        log_heights = np.log(self.shares) - np.log(diagonals).sum(axis=1)
        top = log_heights.max()
        density, squares = _density(
            scores, np.exp(log_heights - top), self.means, self.factors, df, (df + d) // 2
        )
        constant = math.lgamma((df + d) / 2) - math.lgamma(df / 2) - d / 2 * math.log(df * math.pi)
        log_odds = np.log(density) + squares / 2 + (top + constant + d * LOG_SQRT_2PI)
        # logaddexp(log_odds, log(PRIOR_SHARE)), which NumPy does not vectorise.
        capped = np.minimum(log_odds, 500.0)
        return -np.log(np.exp(capped) + PRIOR_SHARE) - np.fmax(log_odds - capped, 0.0)


@lru_cache(maxsize=64)
def _radii(d: int) -> Array:
    df = d + _SPARE_DF
    return np.sqrt(df / special.chdtri(df, (np.arange(_RADII) + 0.5) / _RADII))


@kernel
def _place(
    noise: Array, picks: Array, edges: Array, radii: Array, means: Array, factors: Array
) -> Array:
    d, size = noise.shape
    for n in range(size):
        if picks[n] >= edges[-1]:
            continue
        k = 0
        while picks[n] >= edges[k + 1]:
            k += 1
        within = (picks[n] - edges[k]) / (edges[k + 1] - edges[k])
        radius = radii[min(int(within * len(radii)), len(radii) - 1)]
        for i in range(d - 1, -1, -1):
            total = 0.0
            for j in range(i + 1):
                total += factors[k, i, j] * noise[j, n]
            noise[i, n] = means[k, i] + radius * total
    return noise


@kernel
def _density(
    scores: Array, heights: Array, means: Array, factors: Array, df: int, power: int
) -> tuple[Array, Array]:
    """Return the mixture's density up to a constant, and each score's squared length."""
    d, size = scores.shape
    density, squares = np.zeros(size), np.zeros(size)
    white, base, term = np.empty((d, size)), np.empty(size), np.empty(size)
    for i in range(d):
        for n in range(size):
            squares[n] += scores[i, n] * scores[i, n]
    for k in range(len(heights)):
        for n in range(size):
            base[n] = df
        for i in range(d):
            row, mean, scale = white[i], means[k, i], 1 / factors[k, i, i]
            for n in range(size):
                row[n] = scores[i, n] - mean
            for j in range(i):
                earlier, factor = white[j], factors[k, i, j]
                for n in range(size):
                    row[n] -= factor * earlier[n]
            for n in range(size):
                row[n] *= scale
                base[n] += row[n] * row[n]
        for n in range(size):
            base[n], term[n] = df / base[n], heights[k]
        for _ in range(power):
            for n in range(size):
                term[n] *= base[n]
        for n in range(size):
            density[n] += term[n]
    return density, squares


def fewest_particles(d: int) -> int:
    """Return the effective size below which a fitted covariance is mostly noise."""
    return d * d + 3 * d + 4


def fit(scores: Array, weights: Array, depth: int) -> Proposal:
    """Fit at most 2**depth components to scores, (d, particles)."""
    if depth:
        kept = weights > 1e-14
        scores, weights = np.ascontiguousarray(scores[:, kept]), weights[kept]
    leaf, count = np.zeros(len(weights), dtype=np.intp), 1
    for _ in range(depth):
        leaf, before = _split(scores, weights, leaf, count), count
        if (count := int(leaf.max()) + 1) == before:
            break
    mass, ess, means, covariances, _ = leaf_moments(scores, weights, leaf, count)
    # Leaves are cut from a wider whole, and a covariance from few particles is likely too narrow.
    widening = (1.0 if count == 1 else 1.0 + 0.4 / len(scores)) + 2 * len(scores) / ess
    # Faint leaves get more than their share, since later data may favour them.
    shares = mass / mass.sum() * 0.85 + 0.15 / count
    factors = np.linalg.cholesky(covariances * widening[:, None, None])
    return Proposal(shares * (1 - PRIOR_SHARE), means, factors)


def _split(scores: Array, weights: Array, leaf: Array, count: int) -> Array:
    """Cut each leaf along the axis that most improves the fit, and number the new leaves."""
    d = len(scores)
    mass, _, mean, covariance, third = leaf_moments(scores, weights, leaf, count)
    variance = np.diagonal(covariance, axis1=1, axis2=2)
    # Between two modes, however unequal, the midpoint lies skewness / 2 sds from the mean.
    reach = 3 * np.sqrt(variance)
    cuts = mean + np.clip(third / (2 * variance), -reach, reach)
    sides = scores > cuts.T[:, leaf]
    halves = [leaf_moments(scores, weights, 2 * leaf + side, 2 * count) for side in sides]
    share = np.array([half[0] for half in halves]).reshape(d, count, 2) / mass[:, None]
    ess = np.array([half[1] for half in halves]).reshape(d, count, 2)
    spread = np.linalg.slogdet(np.array([half[3] for half in halves]))[1].reshape(d, count, 2)
    gain = np.linalg.slogdet(covariance)[1] / 2 - (share * spread / 2 + special.entr(share)).sum(-1)
    gain[(ess < fewest_particles(d)).any(-1) | np.isnan(gain)] = -np.inf
    cut = gain.max(axis=0) > _LEAST_GAIN
    upper = sides[gain.argmax(axis=0)[leaf], np.arange(len(leaf))] & cut[leaf]
    return np.where(upper, (count - 1 + np.cumsum(cut))[leaf], leaf)
