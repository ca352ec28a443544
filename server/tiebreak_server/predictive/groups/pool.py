"""Nodes that all the particles share, from a mixture of normals fitted to one group.

The fit is by population Monte Carlo with clipped weights. Each round draws from the mixture, cuts
the largest weights down to a common level so that enough nodes count, and fits the mixture again.
It needs no gradient and no single peak, so it follows steps, plateaus and periodic likelihoods.
"""

from typing import NamedTuple

import numpy as np

from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array, blocks
from tiebreak_server.modeling.distribution import LOG_SQRT_2PI
from tiebreak_server.modeling.exponentials import exp_below
from tiebreak_server.predictive.groups.integrand import Integrand, possible, squares

# The leading particles, which stand for all in the fit.
_ANCHORS = 64
# Nodes in the first round, which must find every peak, and in each later one.
_SCOUTS, _ROUND = 1024, 512
# A periodic likelihood gets this many times the nodes and components.
_PERIODIC = 8
# Half of the first round is this much wider than the population, to find a group far out in it.
_WIDER = 2.5
# The share of a round's nodes whose weights are cut to one level.
_ELITE = 1 / 8
# Each round can shrink the volume eightfold. The fit ends when one gains less than this, in nats.
_MOST_ROUNDS, _LEAST_GAIN = 24, 0.25
# Clipping hides a narrow step on a broad plateau. If a fit stalls while fewer than this many nodes
# carry the weight, it leaps to the best of them, up to so many times.
_FEW, _LEAPS = 24, 3
# Several components replace one if they raise the mean log density by this many nats.
_WORTH_SPLITTING = 0.12
_EM_STEPS = 3
# Fitted variances are raised by this factor. Two more components guard the tails: one of twice
# the overall width, and one as wide as the population. Each has this share of the nodes.
_INFLATION, _GUARD = 1.25, 1 / 16


class Normals(NamedTuple):
    """A mixture: shares (parts,), means (parts, d) and covariances (parts, d, d)."""

    shares: Array
    means: Array
    covariances: Array

    def log_parts(self, x: Array) -> Array:
        """Return log(share * density) of each part, (parts, n), at points (d, n)."""
        roots = np.linalg.cholesky(self.covariances)
        scores = np.linalg.inv(roots) @ (x - self.means[:, :, None])
        widths = np.log(np.einsum("cii->ci", roots)).sum(axis=1) + len(x) * LOG_SQRT_2PI
        return (np.log(self.shares) - widths)[:, None] - np.einsum(
            "cin,cin->cn", scores, scores
        ) / 2

    def log_density(self, x: Array) -> Array:
        found = np.empty(x.shape[1])
        for block in blocks(len(found), self.means.size, 100_000):
            parts, top = _scaled(self.log_parts(x[:, block]))
            found[block] = top + np.log(parts.sum(axis=0))
        return found

    def draw(self, count: int, rng: np.random.Generator) -> tuple["Normals", Array]:
        """Return this mixture with its shares rounded to whole nodes, and the nodes, (d, count)."""
        ends = np.rint(np.cumsum(self.shares) * count).astype(int)
        sizes, x = np.diff(ends, prepend=0), sobol.normal(self.means.shape[1], count, rng)
        roots = np.linalg.cholesky(self.covariances)
        for mean, root, end, size in zip(self.means, roots, ends, sizes, strict=True):
            x[:, end - size : end] = mean[:, None] + root @ x[:, end - size : end]
        return self._replace(shares=sizes / count), x


def _scaled(logs: Array) -> tuple[Array, Array]:
    top = logs.max(axis=0)
    return exp_below(logs - top, 0.0, -300.0), top


class Pool:
    """Nodes as a table, (effects, columns, cells). The cells are regions of equal probability and
    each column has one node from each, so every column is a stratified sample."""

    def __init__(
        self, integrand: Integrand, size: int, columns: int, cells: int, rng: np.random.Generator
    ) -> None:
        self.mixture, nodes = _fit(integrand, size, rng).draw(columns * cells, rng)
        nodes = nodes[:, rng.permuted(_strata(nodes, self.mixture, cells), axis=1).T.ravel()]
        self.nodes = nodes.reshape(-1, columns, cells)
        self.log_density = self.mixture.log_density(nodes).reshape(columns, cells)
        # The width of a typical component in each coordinate.
        variances = np.einsum("cii->ci", self.mixture.covariances)
        self.widths = np.exp(self.mixture.shares @ np.log(variances) / 2)


def _strata(nodes: Array, mixture: Normals, cells: int) -> Array:
    """Return the nodes' indices by cell, from halving along each whitened axis in turn."""
    overall = _moments(
        nodes, np.full((1, nodes.shape[1]), 1 / nodes.shape[1]), mixture.covariances[-2]
    )
    whitened = np.linalg.inv(np.linalg.cholesky(overall.covariances[0])) @ nodes
    if len(nodes) == 1:
        return whitened[0].argsort().reshape(cells, -1)
    order = np.arange(nodes.shape[1])[None]
    for level in range(cells.bit_length() - 1):
        halves = whitened[level % len(nodes)][order].argpartition(order.shape[1] // 2, axis=1)
        order = np.take_along_axis(order, halves, axis=1).reshape(2 * len(order), -1)
    return order


def _fit(integrand: Integrand, size: int, rng: np.random.Generator) -> Normals:
    effort = _PERIODIC if integrand.oscillates else 1
    x, log_weights, population = _scout(integrand, size, effort * _SCOUTS, rng)
    if np.count_nonzero(log_weights > -np.inf) < 8:
        x, log_weights, population = _scout(integrand, size, 16 * effort * _SCOUTS, rng)
    mixture, log_density = _guarded(population, population, population), population.log_density(x)
    count = effort * _ROUND * (1 + integrand.dimensions // 3)
    shared = integrand.shared(_anchors(size, count, rng))
    leaps = 0
    for _ in range(_MOST_ROUNDS):
        if log_weights.max() == -np.inf:
            break
        before, elite = mixture, int(_ELITE * len(log_weights))
        mixture, gain = _refitted(before, x, log_weights, log_density, elite, 8 * effort)
        effective = _effective(log_weights)
        if effective > 2 * elite or (gain < _LEAST_GAIN and (effective > _FEW or leaps == _LEAPS)):
            break
        if gain < _LEAST_GAIN:
            leaps += 1
            mixture, _ = _refitted(before, x, log_weights, log_density, _FEW // 4, 1)
        drawn, x = mixture.draw(count, rng)
        coordinates, log_density = x.reshape(len(x), -1, 1, _ANCHORS), drawn.log_density(x)
        log_joint = integrand.log_likelihood(shared, coordinates)
        log_joint = log_joint + integrand.log_density(shared, coordinates)
        log_weights = possible(log_joint.ravel() - log_density)
    return mixture


def _anchors(size: int, count: int, rng: np.random.Generator) -> Array:
    return rng.integers(min(size, _ANCHORS), size=(count // _ANCHORS, 1, _ANCHORS))


def _scout(
    integrand: Integrand, size: int, count: int, rng: np.random.Generator
) -> tuple[Array, Array, Normals]:
    """Return draws from the anchors' populations, their log weights and a normal like them."""
    d, shared = integrand.dimensions, integrand.shared(_anchors(size, count, rng))
    scores = sobol.normal(d, count, rng)
    scores[:, count // 2 :] *= _WIDER
    excess = squares(scores) * (1 - _WIDER**-2) / 2 - d * np.log(_WIDER)
    x = integrand.nodes(shared, scores.reshape(d, -1, 1, _ANCHORS))
    log_weights = integrand.log_likelihood(shared, x).ravel() - np.logaddexp(0, excess)
    x = x.reshape(d, count)
    defined = abs(x).max(axis=0) < 1e100
    x = np.where(defined, x, 0.0)
    # Quantiles, since a population may have heavy tails.
    plain = x[:, : count // 2][:, defined[: count // 2]] if defined[: count // 2].any() else x
    low, high = np.sort(plain)[:, [len(plain[0]) // 40, -1 - len(plain[0]) // 40]].T
    sd = np.maximum((high - low) / 3, 1e-12 * abs(high) + 1e-100)
    population = Normals(np.ones(1), ((low + high) / 2)[None], np.diag(sd**2)[None])
    return x, np.where(defined, possible(log_weights), -np.inf), population


def _effective(log_weights: Array) -> float:
    weights = _scaled(log_weights)[0]
    return float(weights.sum() ** 2 / (weights @ weights))


def _refitted(
    mixture: Normals, x: Array, log_weights: Array, log_density: Array, elite: int, most: int
) -> tuple[Normals, float]:
    """Fit to nodes whose `elite` largest weights are cut to one level. Return the gain as well."""
    ordered = np.sort(log_weights[log_weights > -np.inf])
    level = ordered[-min(elite, len(ordered))]
    # Nodes with under a hundredth of that weight would only cost time.
    (chosen,) = np.nonzero(log_weights >= level - 5)
    weights = np.exp(np.minimum(log_weights[chosen] - level, 0))
    weights /= weights.sum()
    overall = _moments(x[:, chosen], weights[None], mixture.covariances[-2] / 400)
    fitted, log_fit = _components(x[:, chosen], weights, overall, most)
    population = Normals(*(part[-1:] for part in mixture))
    return _guarded(fitted, overall, population), log_fit - weights @ log_density[chosen]


def _moments(x: Array, weights: Array, typical: Array | None = None) -> Normals:
    """Fit a normal to each row of `weights`, (parts, n), as if it had seen one more node that was
    spread as `typical` is; by default, as the parts are on average."""
    shares = weights.sum(axis=1)
    weights = weights / shares[:, None]
    means = weights @ x.T
    offsets = x - means[:, :, None]
    covariances = (offsets * weights[:, None]) @ offsets.swapaxes(1, 2)
    if typical is None:
        typical = np.einsum("c,cij->ij", shares, covariances)
    doubt = np.einsum("cn,cn->c", weights, weights)[:, None, None]
    covariances = (covariances + doubt * typical) / (1 + doubt)
    # The margins keep each matrix positive definite despite rounding.
    diagonal = np.einsum("cii->ci", covariances)
    diagonal += 1e-10 * diagonal + (1e-14 * means) ** 2 + 1e-200
    return Normals(shares, means, covariances)


def _components(x: Array, weights: Array, overall: Normals, most: int) -> tuple[Normals, float]:
    """Fit a mixture by EM, from cuts at the means of the widest axes. Return it, or `overall` if
    that is nearly as good, with its mean log density."""
    single = float(weights @ overall.log_parts(x)[0])
    d, enough = len(x), min(1 / (weights @ weights) / (4 + 5 * len(x)), most)
    if enough < 2:
        return overall, single
    whitened = np.linalg.inv(np.linalg.cholesky(overall.covariances[0])) @ x
    part = np.zeros(len(weights), dtype=np.intp)
    for level in range(int(np.log2(enough))):
        along = whitened[level % d]
        middle = np.bincount(part, weights * along) / np.bincount(part, weights)
        part = 2 * part + (along > middle[part])
    shares = (np.unique(part)[:, None] == part) * 1.0
    for _ in range(_EM_STEPS):
        fitted = _moments(x, shares * weights)
        shares, top = _scaled(fitted.log_parts(x))
        total = shares.sum(axis=0)
        shares /= total
    several = float(weights @ (top + np.log(total)))
    # Akaike's allowance for fitting more numbers.
    several -= len(shares) * (d + 1) * (d + 2) / 2 * (weights @ weights)
    return (fitted, several) if several > single + _WORTH_SPLITTING else (overall, single)


def _guarded(fitted: Normals, overall: Normals, population: Normals) -> Normals:
    covariances = _INFLATION * fitted.covariances, 4 * overall.covariances, population.covariances
    return Normals(
        np.concatenate([(1 - 2 * _GUARD) * fitted.shares, [_GUARD, _GUARD]]),
        np.concatenate([fitted.means, overall.means, population.means]),
        np.concatenate(covariances),
    )
