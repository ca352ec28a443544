"""A Newton step for the design's weights: a quadratic programme on linearised rivals.

For one fit, the least divergence is concave in the weights. Its gradient is the divergence at each
point, and its Hessian is -G H^-1 G', where G holds the points' gradients in the rival's parameters
and H is the fit's own Hessian. An atom with several fits takes the least of them.
"""

from dataclasses import dataclass, replace

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.static.contest import Contest, View
from tiebreak_server.static.criterion import Criterion, Rivals, Sites
from tiebreak_server.static.fitting import Fits, difference_steps, eliminate, restricted
from tiebreak_server.static.programmes import Game, simplex_step


@dataclass(frozen=True)
class Quadratic:
    """The criterion near the weights `centre`, in units of `scale`."""

    centre: Array
    scale: float
    # (points, cuts): a fit's divergences, times its atom's weight.
    cuts: Array
    # The atom of each cut, numbered through all contests.
    owners: Array
    curvature: Array

    @classmethod
    def at(
        cls, criterion: Criterion, sites: Sites, weights: Array, rivals: Rivals, scale: float
    ) -> "Quadratic":
        contests = zip(criterion.contests, sites.views, rivals, strict=True)
        parts = [_derivatives(contest, view, weights, fits) for contest, view, fits in contests]
        cuts, owners = _cuts(criterion, rivals, [part[0] for part in parts], scale)
        return cls(weights, scale, cuts, owners, sum(part[1] for part in parts) / scale)

    def with_cuts(self, criterion: Criterion, sites: Sites, rivals: Rivals) -> "Quadratic":
        """Return this model bounded by more rivals. Any parameters at all give a valid cut."""
        contests = zip(criterion.contests, sites.views, rivals, strict=True)
        found = [contest.divergences(view, f.atoms, f.theta) for contest, view, f in contests]
        cuts, owners = _cuts(criterion, rivals, found, self.scale)
        return replace(
            self, cuts=np.hstack([self.cuts, cuts]), owners=np.concatenate([self.owners, owners])
        )

    def _least(self, weights: Array) -> Array:
        """Return the index of each atom's least cut."""
        order = np.lexsort((weights @ self.cuts, self.owners))
        return order[np.flatnonzero(np.diff(self.owners[order], prepend=-1))]

    def linear(self, weights: Array) -> float:
        """Return the criterion if the rivals could only choose among the cuts."""
        return self.scale * float((weights @ self.cuts)[self._least(weights)].sum())

    def mixed(self, weights: Array, shares: Array) -> float:
        """Return `linear` for a mixture of each atom's cuts. Shares beyond the cuts are ignored."""
        shares = shares[: len(self.owners)].copy()
        shares[self._least(self.centre)] += 1e-100
        shares /= np.bincount(self.owners, shares)[self.owners]
        return self.scale * float(weights @ self.cuts @ shares)

    def bend(self, weights: Array) -> float:
        """Return what the rivals are predicted to gain by moving."""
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
            game = Game(matrix, linear, unit, mass, cuts.T * unit, lower @ cuts)
            v, shares[tied] = game.solve(np.unique(self.owners[tied], return_inverse=True)[1])
        return lower + unit * v * (mass / (unit @ v)), shares


def _cuts(
    criterion: Criterion, rivals: Rivals, divergences: list[Array], scale: float
) -> tuple[Array, Array]:
    cuts, owners, first = [], [], 0
    for contest, fits, found in zip(criterion.contests, rivals, divergences, strict=True):
        cuts.append(found * (contest.weights[fits.atoms] / scale))
        owners.append(fits.atoms + first)
        first += len(contest.weights)
    return np.fmin(np.hstack(cuts), 1e8), np.concatenate(owners)


def _derivatives(contest: Contest, view: View, weights: Array, fits: Fits) -> tuple[Array, Array]:
    """Return the divergences, (points, fits), and the sum of G H^-1 G' over the mixtures."""
    box, count = contest.box, len(fits.theta)
    divergences, curvature = np.empty((view.size, len(fits.atoms))), np.zeros((view.size,) * 2)
    steps = difference_steps(contest, fits.theta, fits.reach)
    importance = contest.weights[fits.atoms] * fits.share
    for block, found, tangents in contest.differences(view, weights, fits.atoms, fits.theta, steps):
        divergences[:, block] = found[:, 0]
        slopes = found[:, 1:] - found[:, :1]
        hessian = np.zeros((count, count, found.shape[2]))
        for tangent in map(_finite, tangents):
            slopes -= tangent * tangent / 2
            hessian += np.einsum("kin,kjn->ijn", tangent * weights[:, None, None], tangent)
        slopes, diagonal = _finite(slopes), np.einsum("iin->in", hessian)
        theta = fits.theta[:, block]
        downhill = np.einsum("k,kin->in", weights, slopes) * steps[:, block] > 0
        room = np.where(downhill, theta - box.low, box.high - theta)
        free = (room > 1e-5 * fits.reach[:, block]) & (diagonal > 0)
        slopes = (slopes * free).transpose(1, 0, 2)
        moves = _finite(eliminate(restricted(hessian, 1e-11 * diagonal, free), slopes))
        curvature += np.tensordot(slopes * importance[block], moves, axes=([0, 2], [0, 2]))
    return divergences, (curvature + curvature.T) / 2


def _finite(values: Array) -> Array:
    return values if abs(values.sum()) < 1e60 else np.where(abs(values) < 1e60, values, 0.0)
