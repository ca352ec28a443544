"""Concave quadratic programmes over a simplex, without and with ties among linear terms."""

import numpy as np
from scipy import optimize

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import immutable


def simplex_step(matrix: Array, linear: Array, unit: Array, mass: float) -> Array:
    """Maximise linear'v - v'(matrix)v / 2 over v >= 0 with unit'v near `mass`."""
    penalty = 1e3 * (1 + abs(linear).max())
    values, vectors = np.linalg.eigh(matrix + penalty * unit * unit[:, None])
    roots = np.sqrt(np.maximum(values, 0) + 1e-12 * penalty)
    right = (linear + penalty * mass * unit) @ vectors / roots
    v = optimize.nnls(vectors.T * roots[:, None], right, maxiter=100 * len(unit))[0]
    return _sparse(v, np.vstack([matrix, linear, unit]))


def _sparse(v: Array, rows: Array) -> Array:
    """Return weights with the same product with `rows`, on as few of the points as that needs.

    Both methods spread the weight over all points that tie.
    """
    if not v.any():
        return v
    left, sizes, _ = np.linalg.svd(rows[:, v > 0], full_matrices=False)
    rows = left[:, sizes > 1e-10 * sizes[0]].T @ rows[:, v > 0]
    if len(rows) == rows.shape[1]:
        return v
    sparse = np.zeros(len(v))
    sparse[v > 0] = optimize.nnls(rows, rows @ v[v > 0], maxiter=100 * len(v))[0]
    return sparse


def minimax_shares(heights: Array) -> Array:
    """Return the shares of the columns of `heights` whose mixture has the least maximum."""
    count = heights.shape[1]
    found = optimize.linprog(-np.ones(count), A_ub=heights, b_ub=np.ones(len(heights)))
    return found.x.clip(0) / found.x.clip(0).sum() if found.success else np.eye(count)[-1]


@immutable(eq=True)
class CuttingPlanes:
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
            if not np.isfinite(move.sum() + answer.sum()):
                break
            length = 0.995 / max((-move / primal).max(), (-answer / dual).max(), 0.995)
            primal, dual = primal + length * move, dual + length * answer
            price, centring = price + length * change, float(np.clip((1 - length) ** 2, 0.03, 0.5))
            if primal @ dual < 1e-11:
                break
        v, shares = primal[:size], dual[size:]
        shares = shares * (shares > 1e-6 * np.maximum.reduceat(shares, firsts)[groups])
        shares /= np.bincount(groups, shares)[groups]
        v = v * ((v > 1e-2 * dual[:size]) | (v == v.max()))
        contested = self.cuts[(shares > 0) & (shares < 1)]
        sparse = _sparse(
            v, np.vstack([self.matrix, contested, self.linear + shares @ self.cuts, self.unit])
        )
        return sparse if self._value(sparse, groups) > self._value(v, groups) - 1e-8 else v, shares

    def _value(self, v: Array, groups: Array) -> float:
        firsts = np.flatnonzero(np.diff(groups, prepend=-1))
        least = np.minimum.reduceat(self.cuts @ v + self.offsets, firsts).sum()
        return float(least + self.linear @ v - v @ self.matrix @ v / 2)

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
