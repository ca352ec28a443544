"""A mixture of Student t distributions, and the prior, fitted to weighted particles.

The mixture lives in a chart in which each parameter is either its normal score z or its prior
quantile Phi(z). A ridge under a flat prior is often straight in the one and curved in the other.
"""

import math
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from tiebreak_server.inference import tree
from tiebreak_server.inference.cloud import Cloud, weighted_moments
from tiebreak_server.inference.leaves import leaf_moments
from tiebreak_server.inference.student import add_densities
from tiebreak_server.inference.tuning import MOST_DRAWS, MOST_SCORES, PRIOR_SHARE
from tiebreak_server.modeling import sobol, work
from tiebreak_server.modeling.arrays import Array, blocks, kernel
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.compiling import smaller
from tiebreak_server.modeling.distribution import LOG_SQRT_2PI
from tiebreak_server.modeling.exponentials import exp, log

if TYPE_CHECKING:
    from tiebreak_server.inference.laplace import Normals

# Each component has d + _SPARE_DF degrees of freedom, which makes the density's exponent whole.
_SPARE_DF = 6
_RADII = 4096
# About this many operations may pass before a cancelled call is noticed.
_UNINTERRUPTED = 300_000_000


@immutable()
class Proposal:
    # Shapes (components,), (components, d) and (components, d, d); factors are lower triangular.
    shares: Array
    means: Array
    factors: Array
    # The parameters that are charted by their quantiles.
    flat: list[int]

    @classmethod
    def of(cls, normals: "Normals", shares: Array) -> "Proposal":
        centres, factors = map(np.ascontiguousarray, (normals.centres, triangular(normals.factors)))
        return cls(shares, centres, factors, [])

    @classmethod
    def from_table(cls, table: Array, d: int) -> "Proposal":
        shares, means, factors = np.split(table.reshape(-1, 1 + d + d * d), [1, 1 + d], axis=1)
        return cls(shares[:, 0], means, factors.reshape(-1, d, d), [])

    def table(self) -> Array:
        """Return a row for each component of a mixture that is charted by scores alone."""
        d = self.means.shape[1]
        return np.column_stack([self.shares, self.means, self.factors.reshape(-1, d * d)])

    def __getitem__(self, index: Array | slice) -> "Proposal":
        return Proposal(self.shares[index], self.means[index], self.factors[index], self.flat)

    def cost(self, size: int) -> float:
        """Return about how many operations the density takes at `size` points."""
        return (size + 32) * len(self.shares) * (self.means.shape[1] + 4) ** 2 / 24

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return quasi-random scores, (d, size), and log(prior / proposal) for each."""
        d = self.means.shape[1]
        unit = sobol.uniform(d + 1, size, rng)
        chart = special.ndtri(unit[:d])
        work.checkpoint()
        edges = np.concatenate([[0.0], np.cumsum(self.shares)])
        # The last coordinate picks the component and the radius; past the last edge, the prior.
        _place(chart, unit[d], edges, _radii(d), self.means, self.factors)
        if not self.flat:
            return chart, self._log_ratio(chart)
        from_prior = unit[d] >= edges[-1]
        chart[self.flat] = np.where(from_prior, unit[self.flat], chart[self.flat])
        inside = (abs(chart[self.flat] - 0.5) < 0.5).all(axis=0)
        log_ratio = np.where(inside, self._log_ratio(chart), -np.inf)
        chart[self.flat] = special.ndtri(np.where(inside, chart[self.flat], 0.5))
        return chart, log_ratio

    def log_ratio(self, scores: Array) -> Array:
        """Return log(prior / proposal) at each score."""
        return self._log_ratio(_charted(scores, self.flat))

    def densities(self, scores: Array) -> Array:
        """Return each component's term of the density, (components, points), up to one factor."""
        return self._terms(_charted(scores, self.flat), len(self.shares))[0]

    def local_factors(self, scores: Array) -> Array:
        """Return, in scores, the factor of the component that dominates at each point."""
        factors = self.factors[self.densities(np.ascontiguousarray(scores)).argmax(axis=0)]
        factors[:, self.flat] *= np.exp(scores[self.flat].T[..., None] ** 2 / 2 + LOG_SQRT_2PI)
        return factors

    def _terms(self, chart: Array, rows: int) -> tuple[Array, float]:
        """Return the components' terms, summed if `rows` is 1, and the log of their unit."""
        diagonals = np.diagonal(self.factors, axis1=1, axis2=2)
        log_heights = np.log(self.shares) - np.log(diagonals).sum(axis=1)
        # Components may differ in height by more than the range of a float below 1.
        top, power = max(log_heights.min(), log_heights.max() - 500), len(chart) + _SPARE_DF // 2
        heights, terms = np.exp(log_heights - top), np.zeros((1, rows, chart.shape[1]))
        components = heights[None], self.means[None], self.factors[None]
        if self.cost(size := chart.shape[1]) < _UNINTERRUPTED:
            add_densities(chart[None], *components, power, terms)
            return terms[0], top
        for block in blocks(size, int(self.cost(size) / size), _UNINTERRUPTED):
            work.checkpoint()
            part = terms[..., block].copy()
            add_densities(chart[None, :, block].copy(), *components, power, part)
            terms[..., block] = part
        return terms[0], top

    def _log_ratio(self, chart: Array) -> Array:
        d, df = len(chart), len(chart) + _SPARE_DF
        (density,), top = self._terms(chart, 1)
        constant = math.lgamma((df + d) / 2) - math.lgamma(df / 2) - d / 2 * math.log(df * math.pi)
        normal = np.delete(chart, self.flat, axis=0) if self.flat else chart
        log_odds = log(density) + np.einsum("ij,ij->j", normal, normal) / 2
        log_odds += top + constant + len(normal) * LOG_SQRT_2PI
        # logaddexp(log_odds, log(the prior's share)), which NumPy does not vectorise.
        capped = np.minimum(log_odds, 500.0)
        return -log(exp(capped) + (1 - self.shares.sum())) - np.fmax(log_odds - capped, 0.0)


def triangular(factors: Array) -> Array:
    """Return the Cholesky factor of each S S', without squaring the condition number."""
    lower = np.linalg.qr(factors.mT).R.mT
    return lower * np.sign(np.diagonal(lower, axis1=1, axis2=2))[:, None]


def _charted(scores: Array, flat: list[int]) -> Array:
    if flat:
        scores = scores.copy()
        scores[flat] = special.ndtr(scores[flat])
    return scores


@lru_cache(maxsize=64)
def _radii(d: int) -> Array:
    df = d + _SPARE_DF
    return np.sqrt(df / special.chdtri(df, (np.arange(_RADII) + 0.5) / _RADII))


@kernel
def _place(
    noise: Array, picks: Array, edges: Array, radii: Array, means: Array, factors: Array
) -> None:
    """Turn normal `noise` into draws from the components, in place."""
    d, size = noise.shape
    for n in range(size):
        if picks[n] >= edges[-1]:
            continue
        k = 0
        while picks[n] >= edges[k + 1]:
            k += 1
        within = (picks[n] - edges[k]) / (edges[k + 1] - edges[k])
        radius = radii[smaller(np.intp(within * len(radii)), len(radii) - 1)]
        for i in range(d - 1, -1, -1):
            total = 0.0
            for j in range(i + 1):
                total += factors[k, i, j] * noise[j, n]
            noise[i, n] = means[k, i] + radius * total


def fewest_particles(d: int) -> int:
    """Return the effective size below which a fitted covariance is mostly noise."""
    return d * d + 3 * d + 4


def fit_cost(cloud: Cloud, depth: int) -> float:
    """Return about how many operations `fit` takes."""
    return min(len(cloud) * depth * (len(cloud.points.scores) + 2) ** 3 / 12, _UNINTERRUPTED)


def most_draws(d: int) -> int:
    return min(MOST_DRAWS, sobol.power_of_two(MOST_SCORES // (2 * d + 1) + 1))


def fit(
    scores: Array,
    weights: Array,
    depth: int,
    prior_share: float = PRIOR_SHARE,
    charted: bool = True,
) -> Proposal:
    """Fit a defensive mixture of at most 2**depth components to scores, (d, particles)."""
    d, flat = len(scores), []
    if depth:
        (kept,) = np.nonzero(weights > 1e-14)
        wanted = 2 * fewest_particles(d) * max(2**depth, 8)
        ess = 1 / np.einsum("i,i", weights, weights)
        affordable = 12 * _UNINTERRUPTED // (depth * (d + 2) ** 3)
        kept = kept[: max(min(int(len(kept) * wanted / ess), affordable), 1024)]
        scores, weights = scores.take(kept, axis=1), weights[kept]
        flat = _flattest(scores, weights) if charted else []
    work.checkpoint()
    chart = _charted(scores, flat)
    leaf, count = tree.grow(chart, weights, depth, fewest_particles(d))
    mass, ess, means, covariances = leaf_moments(chart, weights, leaf, count)
    # Leaves are cut from a wider whole, and a covariance from few particles is likely too narrow.
    widening = (1.0 if count == 1 else 1.0 + 0.4 / d) + 2 * d / ess
    # Faint leaves get more than their share, since later data may favour them.
    shares = mass / mass.sum() * 0.85 + 0.15 / count
    factors = np.linalg.cholesky(covariances * widening[:, None, None])
    return Proposal(shares * (1 - prior_share), means, factors, flat)


def _flattest(scores: Array, weights: Array) -> list[int]:
    """Return the parameters to chart by quantile so that one normal distribution fits best."""
    d = len(scores)
    both = np.vstack([scores[:, :1024], special.ndtr(scores[:, :1024])])
    weights = weights[:1024]
    _, _, (mean,), (covariance,) = leaf_moments(both, weights, np.zeros(len(weights), np.intp), 1)
    # The mean of -log(dPhi / dz). Draws that fall outside [0, 1] are wasted, hence the 0.1.
    stretch = (mean[:d] ** 2 + np.diagonal(covariance)[:d]) / 2 + LOG_SQRT_2PI + 0.1
    stretch[abs(scores).max(axis=1) > 7] = 1e9

    def best(options: Array) -> Array:
        rows = np.arange(d) + d * options
        spread = np.linalg.slogdet(covariance[rows[:, :, None], rows[:, None]])[1] / 2
        return options[np.argmin(spread + options @ stretch)]

    flips = np.eye(d + 1, d, dtype=bool)
    chosen = best(np.vstack([flips, ~flips]))
    for _ in range(min(d - 1, 4)):
        chosen = best(chosen ^ flips)
    return np.flatnonzero(chosen).tolist()


def has_modes(scores: Array, weights: Array) -> bool:
    """Return whether some parameter's marginal has two peaks with a deep valley between them."""
    mean, variance = weighted_moments(scores, weights)
    mean, sd, ess = mean[:, None], np.sqrt(variance)[:, None], 1 / (weights * weights).sum()
    # Cells to a standard deviation: as many as the particles can fill.
    fineness = min(max(int(ess / 100), 4), 32)
    places = np.fmin(np.fmax((scores - mean) / sd + 4, 0), 8) * fineness
    for cells in places.astype(np.intp):
        mass = np.bincount(cells, weights)[1 : 8 * fineness]
        peaks = np.minimum(np.maximum.accumulate(mass), np.maximum.accumulate(mass[::-1])[::-1])
        if np.any((peaks > 5 * mass) & (peaks > 0.002 + 20 / ess + 5 * weights.max())):
            return True
    return False
