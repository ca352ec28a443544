"""An independent check of a static design. It uses SciPy and nothing of Tiebreak.

Rivals are fitted by SciPy's least squares from many starts. The optimum is bounded from above by
Kelley's cutting planes on a fine grid, which needs no regularity of any kind.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import optimize, sparse


@dataclass
class Duel:
    """One atom against one rival. `residuals(x, theta)` has half its square equal to the KL.

    x is (variables, points), and the residuals are (points,) or (parts, points).
    """

    weight: float
    residuals: Callable
    low: list
    high: list
    # Returns starts for a design (x, w). They must be dense enough to find the best fit.
    starts: Callable
    # The local fits to the latest design, best first.
    fitted: list = field(default_factory=list)

    def divergence(self, x, theta):
        return (np.atleast_2d(self.residuals(x, theta)) ** 2).sum(axis=0) / 2

    def fit(self, x, w, starts):
        def weighted(theta):
            return (np.sqrt(w) * self.residuals(x, theta)).ravel()

        options = {"x_scale": "jac", "ftol": 1e-13, "xtol": 1e-13, "gtol": 1e-13, "max_nfev": 300}
        bounds = (self.low, self.high)
        starts = [np.clip(start, *bounds) for start in starts]
        fits = [optimize.least_squares(weighted, s, bounds=bounds, **options) for s in starts]
        fits.sort(key=lambda fit: fit.cost)
        self.fitted = [fit.x for fit in fits]
        return fits[0].cost


def criterion(duels, x, w):
    with np.errstate(all="ignore"):
        return sum(duel.weight * duel.fit(x, w, duel.starts(x, w)) for duel in duels)


def upper_bound(duels, x, w, grid, enough, rounds=300):
    """Return a value that no design on `grid` and `x` exceeds. Stops once it is `enough`.

    `criterion` must have been called for (x, w).
    """
    grid = np.hstack([x, grid])
    own = np.concatenate([w, np.zeros(grid.shape[1] - len(w))])

    def cuts(duel):
        found = [duel.weight * duel.divergence(grid, theta) / enough for theta in duel.fitted]
        return [cut for i, cut in enumerate(found) if not i or abs(cut - found[i - 1]).max() > 1e-4]

    with np.errstate(all="ignore"):
        rows = [cuts(duel) for duel in duels]
        best = sum(row[0] for row in rows).max()
        for step in range(rounds):
            if best <= 1:
                break
            value, weights = _best_against(rows)
            best = min(best, value)
            # Cuts are most useful near the optimum, so they are taken close to the design.
            mixed = own + (weights - own) * (0.1, 0.01, 0.001)[step % 3]
            used = grid[:, mixed > 0], mixed[mixed > 0]
            for duel, row in zip(duels, rows, strict=True):
                duel.fit(*used, duel.starts(*used))
                row += cuts(duel)
    return best * enough


def _best_against(rows):
    """Maximise, over weights, the sum over duels of the least of their cuts."""
    cuts = np.minimum(np.vstack(rows), 1e4)
    owners = sparse.block_diag([np.ones((len(row), 1)) for row in rows])
    count = cuts.shape[1]
    found = optimize.linprog(
        np.concatenate([np.zeros(count), -np.ones(len(rows))]),
        A_ub=sparse.hstack([-cuts, owners]),
        b_ub=np.zeros(len(cuts)),
        A_eq=[np.concatenate([np.ones(count), np.zeros(len(rows))])],
        b_eq=[1],
    )
    return -found.fun, np.maximum(found.x[:count], 0)
