"""Nodes for one particle alone, around the peak of its own integrand.

They serve where shared nodes do not: when a particle's population is much narrower than the
others', or when its shared parameters move the peak. Newton's method finds the peak and its
curvature in the effects' scores. The nodes come from that normal, from a wider one and from the
pool, and are weighed by the balance heuristic of multiple importance sampling, so that a shape
which the normal misses costs variance but no bias.
"""

import itertools
from functools import cache

import numpy as np

from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.exponentials import exp, log
from tiebreak_server.predictive.groups.integrand import Integrand, possible, squares
from tiebreak_server.predictive.groups.pool import Pool

_NEWTON_STEPS = 10
# The search starts at the best of this many nodes of the pool, and the population's centre.
_STARTS = 8
# A step widens the normal at most twofold, and it never gets much wider than the population.
_LEAST_CURVATURE, _WIDEST = 0.25, 1.3
# Of every six nodes, four are from the normal, one from a normal this much wider, and one from the
# pool.
_WIDER = 2.5
# A peak matters if it has a tenth of the integral, and is out of reach if nodes fall on it a
# thousandth as often as they should.
_MATTERS, _UNREACHED = np.log(0.1), np.log(1000)
# Each particle takes one of this many runs of a Sobol sequence.
_SETS = 128


@cache
def _stencil(d: int) -> Array:
    """Return the points, (d, count), that fix a quadratic: 0, each +e, each -e, each e + f."""
    axes = np.eye(d)
    pairs = [a + b for a, b in itertools.combinations(axes, 2)]
    return np.array([np.zeros(d), *axes, *-axes, *pairs]).T


class Peaks:
    """For each of some particles, a normal in the scores: centre + frame @ standard normal."""

    def __init__(self, integrand: Integrand, pool: Pool, particles: Array) -> None:
        self._integrand, self._pool, self._particles = integrand, pool, particles
        self._centres, self._frames = self._start()
        heights, best = np.full(len(particles), -np.inf), self._centres.copy()
        moving = np.arange(len(particles))
        for _ in range(_NEWTON_STEPS):
            stencil = self._placed(moving, _stencil(integrand.dimensions))
            found = integrand.log_joint(self._shared(moving), stencil)[:, 0]
            fell = found[:, 0] < heights[moving] - 0.5
            back, on = moving[fell], moving[~fell]
            self._centres[back] = (self._centres[back] + 3 * best[back]) / 4
            heights[on], best[on] = found[~fell, 0], self._centres[on]
            moving = np.concatenate([back, on[~self._step(on, found[~fell])]])
            if not len(moving):
                break
        self._centres[moving], self._heights = best[moving], heights

    def _shared(self, which: Array) -> Values:
        return self._integrand.shared(self._particles[which, None, None])

    def _placed(self, which: Array, standard: Array) -> Array:
        """Return scores, (d, particles, 1, count), for points ([particles,] d, count)."""
        scores = self._centres[which, :, None] + self._frames[which] @ standard
        return np.ascontiguousarray(scores.swapaxes(0, 1))[:, :, None]

    def _from_pool(self, which: Array, count: int, rng: np.random.Generator) -> Array:
        """Return the scores of evenly spaced nodes of the pool, (d, particles, 1, count)."""
        by_cell = self._pool.nodes.swapaxes(1, 2).reshape(self._integrand.dimensions, -1)
        places = (np.arange(count) + rng.random((len(which), 1, 1))) * (by_cell.shape[1] / count)
        scores = self._integrand.scores(self._shared(which), by_cell[:, places.astype(int)])
        # A node outside this particle's population is put where it has no weight.
        return np.clip(np.nan_to_num(scores, nan=1e3), -1e3, 1e3)

    def _start(self) -> tuple[Array, Array]:
        integrand, everyone = self._integrand, np.arange(len(self._particles))
        shared = self._shared(everyone)
        scores = self._from_pool(everyone, _STARTS, np.random.default_rng(0))
        scores = np.concatenate([np.zeros((*scores.shape[:-1], 1)), scores], axis=-1)
        best = integrand.log_joint(shared, scores).argmax(axis=-1)
        centres = np.take_along_axis(scores, best[None, ..., None], axis=-1)
        here = integrand.nodes(shared, centres)
        beside = [x + width for x, width in zip(here, self._pool.widths, strict=True)]
        widths = abs(integrand.scores(shared, beside) - centres)
        widths = np.clip(np.nan_to_num(widths[:, :, 0, 0].T, nan=0.3), 1e-6, 1)
        return centres[:, :, 0, 0].T.copy(), widths[:, :, None] * np.eye(len(centres))

    def _step(self, which: Array, found: Array) -> Array:
        """Take a Newton step from heights on the stencil. Return whether it was the last needed."""
        d = self._integrand.dimensions
        smooth = found.min(axis=1) > -1e100
        rise = np.where(smooth[:, None], found - found[:, :1], 0.0)
        up, down = rise[:, 1 : d + 1], rise[:, d + 1 : 2 * d + 1]
        curvature, (i, j) = -(up + down)[:, :, None] * np.eye(d), np.triu_indices(d, 1)
        curvature[:, j, i] = up[:, i] + up[:, j] - rise[:, 2 * d + 1 :]
        bends, directions = np.linalg.eigh(curvature)
        # At an edge, past which the readings are impossible, look closer.
        bends = np.where(smooth[:, None], np.maximum(abs(bends), _LEAST_CURVATURE), 3.0)
        slope = np.einsum("nij,ni->nj", directions, (up - down) / 2) / np.sqrt(bends)
        frames = self._frames[which] @ (directions / np.sqrt(bends)[:, None])
        move = np.einsum("nij,nj->ni", frames, slope)
        reach = 3 + abs(self._centres[which]).max(axis=1, initial=0)
        self._centres[which] += move * np.minimum(1, reach / np.sqrt(squares(move.T)))[:, None]
        self._frames[which] = (
            frames / np.maximum(np.linalg.norm(frames, axis=1) / _WIDEST, 1)[:, None]
        )
        settled = (squares(slope.T) < 0.5) & (abs(np.log(bends)) < 0.7).all(axis=1)
        return settled | (found[:, 0] == -np.inf)

    def sample(
        self, which: Array, sixth: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Return log weights, (particles, 6 * sixth), and the nodes' coordinates and scores."""
        d, sets = self._integrand.dimensions, rng.permutation(len(which)) % _SETS
        standard = [
            scale * sobol.normal(d, _SETS * count, rng).reshape(d, _SETS, count)[:, sets]
            for scale, count in ((1, 4 * sixth), (_WIDER, sixth))
        ]
        own = self._placed(which, np.concatenate(standard, axis=-1).swapaxes(0, 1))
        scores = np.concatenate([own, self._from_pool(which, sixth, rng)], axis=-1)
        return *self._weigh(which, scores), scores[:, :, 0]

    def _weigh(self, which: Array, scores: Array) -> tuple[Array, Array]:
        integrand, d, shared = self._integrand, len(scores), self._shared(which)
        frames = self._frames[which]
        offsets = scores[:, :, 0].swapaxes(0, 1) - self._centres[which, :, None]
        distance = squares((np.linalg.inv(frames) @ offsets).swapaxes(0, 1))
        x = integrand.nodes(shared, scores)
        # Each density is taken over the population's.
        scale = squares(scores)[:, 0] / 2 - np.linalg.slogdet(frames)[1][:, None]
        normals = 4 * exp(-np.minimum(distance, 300) * (1 - _WIDER**-2) / 2) + _WIDER**-d
        normals = log(normals) - distance / (2 * _WIDER**2) + scale
        pool = self._pool.mixture.log_density(x.reshape(d, -1)).reshape(distance.shape)
        pool -= integrand.log_density(shared, x)[:, 0]
        both = np.fmax(normals, pool) + log(1 + exp(-np.fmin(abs(normals - pool), 300)))
        return integrand.log_likelihood(shared, x)[:, 0] - (both - np.log(6)), x[:, :, 0]

    def misses(self, which: Array, twins: Array, log_estimates: Array) -> Array:
        """Return whether each particle's twin, which searched from other starts, found a peak that
        matters and that the particle's own nodes would hardly ever reach."""
        found = self._weigh(which, self._centres[twins].T[:, :, None, None])[0][:, 0]
        mass = self._heights[twins] + np.linalg.slogdet(self._frames[twins])[1]
        return (found > log_estimates + _UNREACHED) & (mass > log_estimates + _MATTERS)

    def refit(self, which: Array, log_weights: Array, scores: Array) -> None:
        """Move the normals towards a weighted sample's moments, as far as its size warrants."""
        log_weights = np.maximum(possible(log_weights), -1e300)
        weights = exp(log_weights - log_weights.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        trust = 1 / (1 + (len(scores) + 1) * (weights * weights).sum(axis=1))[:, None]
        centres, frames, scores = self._centres[which], self._frames[which], scores.swapaxes(0, 1)
        mean = trust * np.einsum("nim,nm->ni", scores, weights) + (1 - trust) * centres
        offsets = (scores - mean[:, :, None]) * np.sqrt(trust * weights)[:, None]
        kept = np.sqrt(1 - trust)[:, None] * np.dstack([frames, centres - mean])
        self._centres[which] = mean
        spread = np.concatenate([offsets, kept], axis=2).swapaxes(1, 2)
        self._frames[which] = np.swapaxes(np.linalg.qr(spread, mode="r"), 1, 2)
