"""Normal approximations at chosen points, from values of the density alone.

The differences span a whole sd of the approximation, and are repeated until it settles. So it
describes the stretch over which the posterior really is near normal: on a curved ridge, only the
part that is straight. Noise from an ODE solver, kinks and hard edges do little harm.
"""

import numpy as np

from tiebreak_server.inference.density import Density
from tiebreak_server.modeling.arrays import Array, blocks
from tiebreak_server.modeling.caching import immutable

# An approximation has settled when its sds change by less than this factor.
_SETTLED = 1.5
# The most that one round may widen an approximation.
_WIDEST = 3.0
# A fall of more nats than this in one sd is too far from quadratic to trust the cross terms.
_STEEP = 30.0
# A fall of this many times that on the other side, and of so many nats, is an edge, as at a jump.
_CLIFF, _LEAST_CLIFF = 50.0, 4.0
# Multiples of Newton's step that are tried.
_STRIDES = np.array([0.03, 0.2, 0.6, 1.0, 2.5])


@immutable()
class Normals:
    """Centres (count, d), the posterior's height at each, and factors S of covariances S S'."""

    centres: Array
    heights: Array
    factors: Array

    def __len__(self) -> int:
        return len(self.heights)

    def __getitem__(self, index: Array | slice) -> "Normals":
        return Normals(self.centres[index], self.heights[index], self.factors[index])

    def __add__(self, other: "Normals") -> "Normals":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Normals(*(np.concatenate(pair) for pair in pairs))

    @property
    def log_masses(self) -> Array:
        """Laplace's approximation of the evidence near each centre."""
        return self.heights + np.linalg.slogdet(self.factors)[1]

    @property
    def log_likelihoods(self) -> Array:
        return self.heights + (self.centres * self.centres).sum(axis=1) / 2

    def distinct(self) -> "Normals":
        """Return these, highest first, without any that lie within about an sd of a higher one."""
        ordered = self[np.argsort(-self.heights, kind="stable")]
        kept = ordered.heights > -np.inf
        # Points that are near each other are near along any one direction, which is quick to test.
        direction = np.sin(np.arange(1, self.centres.shape[1] + 1))
        along, reach = (
            ordered.centres @ direction,
            np.linalg.norm(direction @ ordered.factors, axis=1),
        )
        for k in range(len(ordered)):
            if not kept[k]:
                continue
            near = k + 1 + np.flatnonzero(abs(along[k + 1 :] - along[k]) < 2 * reach[k])
            if len(near):
                offsets = (ordered.centres[near] - ordered.centres[k]).T
                kept[near] &= (np.linalg.solve(ordered.factors[k], offsets) ** 2).sum(axis=0) > 2
        return ordered[kept]


def fit(density: Density, start: Normals, rounds: int, until: float | None = None) -> Normals:
    """Refine the covariances. With `until`, a share of the budget, also take Newton's steps."""
    z, heights, factors = (array.copy() for array in vars(start).values())
    active = np.arange(len(start))
    for done in range(rounds):
        if not len(active) or (until and done > 1 and density.budget.used > until):
            break
        unsettled = []
        for block in blocks(len(active), density.d**3, 2**20):
            k = active[block]
            gradient, curvature = _differences(density, z[k], heights[k], factors[k])
            change, precisions = _whitening(curvature, factors[k])
            factors[k] = factors[k] @ change
            moved = abs(np.log(precisions)).max(axis=1) > 2 * np.log(_SETTLED)
            if until:
                step = np.matvec(factors[k], np.vecmat(gradient, change))
                step /= np.maximum(abs(step).max(axis=1, keepdims=True), 1.0)
                tried = z[k, None] + _STRIDES[:, None] * step[:, None]
                reached = density.height(tried)
                gain = reached.max(axis=1) - heights[k]
                rose = gain > 0
                z[k[rose]] = tried[rose, reached.argmax(axis=1)[rose]]
                heights[k[rose]] = reached.max(axis=1)[rose]
                moved = (moved & (done < 8)) | (gain > 0.05)
            unsettled.append(k[moved])
        active = np.concatenate(unsettled)
    return Normals(z, heights, factors)


def _differences(density: Density, z: Array, height: Array, factors: Array) -> tuple[Array, Array]:
    """Return the gradient and the negative Hessian, along the columns of `factors`."""
    d = density.d
    i, j = np.triu_indices(d, 1)
    # Diagonal steps are shortened, to span one sd as well.
    offsets = np.vstack([np.eye(d), (np.eye(d)[i] + np.eye(d)[j]) / np.sqrt(2)]) @ factors.mT
    ahead, behind = height[:, None] - density.height(z[:, None] + np.stack([offsets, -offsets]))
    gradient = np.nan_to_num((behind - ahead)[:, :d] / 2, posinf=0.0, neginf=0.0)
    # Beside an edge the open side sets the width; between two edges, the steps must shrink.
    nearer, further = np.minimum(ahead, behind), np.maximum(ahead, behind)
    level = further < np.maximum(_CLIFF * abs(nearer), _LEAST_CLIFF)
    fall = np.where(level, ahead + behind, 2 * abs(nearer) + 0.5)
    fall = np.where(fall < np.inf, np.clip(fall, -1e8, 1e8), 2 * _STEEP)
    smooth = level.all(axis=1) & (abs(fall[:, :d]).max(axis=1) < _STEEP)
    curvature = fall[:, :d, None] * np.eye(d)
    cross = np.clip(fall[:, d:] - (fall[:, i] + fall[:, j]) / 2, -_STEEP, _STEEP)
    curvature[:, i, j] = curvature[:, j, i] = cross * smooth[:, None]
    return gradient, curvature


def _whitening(curvature: Array, factors: Array) -> tuple[Array, Array]:
    """Return the change of basis that makes the curvature the identity, and its eigenvalues."""
    precisions, axes = np.linalg.eigh(curvature)
    # No direction may become much wider than the prior, or shrink to nothing.
    lengths = ((factors @ axes) ** 2).sum(axis=1)
    precisions = np.maximum(abs(precisions), np.maximum(lengths / 2, _WIDEST**-2))
    precisions = np.minimum(precisions, np.maximum(lengths * 1e32, 1.0))
    return axes / np.sqrt(precisions)[:, None], precisions
