"""A Newton step for the design's weights, by sequential quadratic programming."""

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.static.programmes import CuttingPlanes, simplex_step


@immutable(eq=True)
class Quadratic:
    """The criterion near the weights `centre`, in units of `scale`."""

    centre: Array
    scale: float
    # (points, cuts): linear bounds. The criterion sums the least cut of each owner.
    cuts: Array
    # For BKL_r, a cut is one fit's weighted divergences, and its owner is the fit's atom.
    owners: Array
    curvature: Array

    def _least(self, weights: Array) -> Array:
        """Return the index of each atom's least cut."""
        order = np.lexsort((weights @ self.cuts, self.owners))
        return order[np.flatnonzero(np.diff(self.owners[order], prepend=-1))]

    def linear(self, weights: Array) -> float:
        """Return the criterion if the dual could only choose among the cuts."""
        return self.scale * float((weights @ self.cuts)[self._least(weights)].sum())

    def mixed(self, weights: Array, shares: Array) -> float:
        """Return `linear` for a mixture of each atom's cuts. Shares beyond the cuts are ignored."""
        shares = shares[: len(self.owners)].copy()
        shares[self._least(self.centre)] += 1e-100
        shares /= np.bincount(self.owners, shares)[self.owners]
        return self.scale * float(weights @ self.cuts @ shares)

    def bend(self, weights: Array) -> float:
        """Return what the dual is predicted to gain by moving."""
        move = weights - self.centre
        return self.scale * float(move @ self.curvature @ move) / 2

    def slopes(self, weights: Array) -> Array:
        """Return the gradient of `linear` minus `bend`, over `scale`."""
        heights = self.cuts[:, self._least(weights)].sum(axis=1)
        return heights - self.curvature @ (weights - self.centre)

    def maximise(self, lower: Array, caution: float) -> tuple[Array, Array]:
        """Return the best weights that are at least `lower`, and the share of each cut.

        The curvature is multiplied by `caution`.
        """
        curvature, best = caution * self.curvature, self._least(self.centre)
        shares = np.zeros(len(self.owners))
        shares[best] = 1
        # In v = (weights - lower) / unit, the curvature's diagonal is at most 1.
        unit = 1 / np.sqrt(1 + abs(curvature.diagonal()))
        matrix = curvature * unit * unit[:, None]
        pull, mass = curvature @ (self.centre - lower) - 1, 1 - lower.sum()
        v = simplex_step(matrix, unit * (self.cuts @ shares + pull), unit, mass)
        weights = lower + unit * v
        if weights @ self.cuts @ shares > self.linear(weights) / self.scale + 1e-10:
            alone = np.bincount(self.owners)[self.owners] == 1
            tied = np.flatnonzero(~alone)[np.argsort(self.owners[~alone], kind="stable")]
            cuts, linear = self.cuts[:, tied], unit * (self.cuts @ alone + pull)
            programme = CuttingPlanes(matrix, linear, unit, mass, cuts.T * unit, lower @ cuts)
            v, shares[tied] = programme.solve(np.unique(self.owners[tied], return_inverse=True)[1])
        return lower + unit * v * (mass / (unit @ v)), shares
