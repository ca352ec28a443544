"""A Newton step for the design's weights: a quadratic programme on linearised rivals.

For one fit, the least divergence is concave in the weights. Its gradient is the divergence at each
point, and its Hessian is -G H^-1 G', where G holds the points' gradients in the rival's parameters
and H is the fit's own Hessian. An atom with several fits takes the least of them.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.static.contest import Contest, View
from tiebreak_server.static.criterion import Criterion, Rivals, Sites
from tiebreak_server.static.fitting import Fits, difference_steps, eliminate, restricted


@dataclass(frozen=True)
class Quadratic:
    """The criterion near the weights `centre`, in units of `scale`."""

    centre: Array
    scale: float
    # (points, fits): each fit's divergences, times its atom's weight.
    cuts: Array
    # The atom of each fit, numbered through all contests. An atom's best fit comes first.
    owners: Array
    curvature: Array

    @classmethod
    def at(
        cls, criterion: Criterion, sites: Sites, weights: Array, rivals: Rivals, scale: float
    ) -> "Quadratic":
        cuts, owners, curvature, first = [], [], 0.0, 0
        for contest, view, fits in zip(criterion.contests, sites.views, rivals, strict=True):
            divergences, bend = _derivatives(contest, view, weights, fits)
            cuts.append(np.fmin(divergences * (contest.weights[fits.atoms] / scale), 1e8))
            owners.append(fits.atoms + first)
            curvature, first = curvature + bend / scale, first + len(contest.weights)
        return cls(weights, scale, np.hstack(cuts), np.concatenate(owners), curvature)

    @property
    def _firsts(self) -> Array:
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    def value(self, weights: Array) -> Array:
        """Return the predicted criterion for weights of shape (..., points)."""
        move = weights - self.centre
        linear = np.minimum.reduceat(weights @ self.cuts, self._firsts, axis=-1).sum(axis=-1)
        return self.scale * (linear - ((move @ self.curvature) * move).sum(axis=-1) / 2)

    def slopes(self, weights: Array) -> Array:
        """Return the gradient of `value`, taking each atom's best fit."""
        return self.cuts[:, self._firsts].sum(axis=1) - self.curvature @ (weights - self.centre)

    def maximise(self, lower: Array) -> tuple[Array, Array]:
        """Return the best weights that are at least `lower`, and the share of each fit."""
        firsts = self._firsts
        shares = np.zeros(len(self.owners))
        shares[firsts] = 1
        # In v = (weights - lower) / unit, the curvature's diagonal is at most 1.
        unit = 1 / np.sqrt(1 + self.curvature.diagonal())
        matrix = self.curvature * unit * unit[:, None]
        pull, mass = self.curvature @ (self.centre - lower) - 1, 1 - lower.sum()
        free = unit * _simplex_step(matrix, unit * (self.cuts @ shares + pull), unit, mass)
        losses = (lower + free) @ self.cuts
        if (losses[firsts] - np.minimum.reduceat(losses, firsts)).sum() > 1e-12:
            tied = np.bincount(self.owners)[self.owners] > 1
            cuts = self.cuts[:, tied]
            linear = unit * (self.cuts[:, ~tied].sum(axis=1) + pull)
            problem = _Game(matrix, linear, unit, mass, cuts.T * unit, lower @ cuts)
            free, shares[tied] = problem.solve(np.unique(self.owners[tied], return_inverse=True)[1])
            free *= unit
        return lower + free * (mass / free.sum()), shares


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


def _simplex_step(matrix: Array, linear: Array, unit: Array, mass: float) -> Array:
    """Maximise linear'v - v'(matrix)v / 2 over v >= 0 with unit'v near `mass`."""
    penalty = 1e3 * (1 + abs(linear).max())
    values, vectors = np.linalg.eigh(matrix + penalty * unit * unit[:, None])
    roots = np.sqrt(np.maximum(values, 0) + 1e-12 * penalty)
    right = (linear + penalty * mass * unit) @ vectors / roots
    return optimize.nnls(vectors.T * roots[:, None], right, maxiter=100 * len(unit))[0]


@dataclass(frozen=True)
class _Game:
    """Maximise linear'v - v'(matrix)v / 2 + the sum over groups of the least of cuts v + offsets.

    The constraints are v >= 0 and unit'v = mass. The cuts' multipliers are the fits' shares.
    """

    matrix: Array
    linear: Array
    unit: Array
    mass: float
    cuts: Array
    offsets: Array

    def solve(self, groups: Array) -> tuple[Array, Array]:
        """Run a primal-dual interior-point method. `groups` is sorted and numbered from 0."""
        size, firsts = len(self.unit), np.flatnonzero(np.diff(groups, prepend=-1))
        v = np.full(size, self.mass / self.unit.sum())
        losses = self.cuts @ v + self.offsets
        level = np.minimum.reduceat(losses, firsts) - 1 / len(firsts)
        # Each of v and the cuts' slacks has a multiplier; their products fall to 0 together.
        primal = np.concatenate([v, losses - level[groups]])
        dual = np.concatenate([np.ones(size), 1 / np.bincount(groups)[groups]])
        price, centring = 0.0, 0.3
        for _ in range(80):
            wanted = centring * (primal @ dual) / len(primal)
            move, answer, change = self._newton(primal, dual, price, wanted, groups, firsts)
            worst = max((-move / primal).max(), (-answer / dual).max(), 0.995)
            if not np.isfinite(worst):
                break
            length = 0.995 / worst
            primal, dual = primal + length * move, dual + length * answer
            price, centring = price + length * change, float(np.clip((1 - length) ** 2, 0.03, 0.5))
            if primal @ dual < 1e-11:
                break
        v, shares = primal[:size], dual[size:]
        used = (v > 1e-2 * dual[:size]) | (v == v.max())
        return v * used, np.where(shares > 1e-6, shares, 0.0)

    def _newton(
        self, primal: Array, dual: Array, price: float, wanted: float, groups: Array, firsts: Array
    ) -> tuple[Array, Array, float]:
        size = len(self.unit)
        v, ratio, aim = primal[:size], dual / primal, wanted / primal
        stiffness = ratio[size:]
        total = np.add.reduceat(stiffness, firsts)
        # Each group's level is eliminated, which centres its cuts on their weighted mean.
        mean = np.add.reduceat(self.cuts * stiffness[:, None], firsts) / total[:, None]
        centred = self.cuts - mean[groups]
        rise = ((1 - np.add.reduceat(aim[size:], firsts)) / total)[groups]
        system = np.zeros((size + 1, size + 1))
        system[:size, :size] = self.matrix + (centred.T * stiffness) @ centred
        system[:size, :size] += np.diag(ratio[:size] + 1e-13)
        system[size, :size] = system[:size, size] = self.unit
        force = self.linear - self.matrix @ v - price * self.unit + aim[:size]
        force += (aim[size:] + stiffness * rise) @ self.cuts
        try:
            solution = np.linalg.solve(system, np.append(force, self.mass - self.unit @ v))
        except np.linalg.LinAlgError:
            solution = np.full(size + 1, np.nan)
        move = np.concatenate([solution[:size], centred @ solution[:size] - rise])
        return move, aim - dual - ratio * move, solution[size]
