"""Levenberg-Marquardt from many starts at once, with a second-order correction for curved valleys.

The curvature is the Fisher information of normal readings with each response's location and
scale. For other families that is a quasi-likelihood, which only steers: a step is taken if the
true posterior rises.
"""

from typing import NamedTuple

import numpy as np

from tiebreak_server.inference import tuning
from tiebreak_server.inference.density import Density
from tiebreak_server.inference.laplace import Normals
from tiebreak_server.modeling.arrays import Array

# The step of the finite differences, in prior sds.
_STEP = 1e-7
# Each iteration tries a bold and a cautious step, with these multiples of the present damping.
_DAMPINGS = np.array([0.1, 2.0])
# No score moves further in one step, since a prior's quantiles flatten beyond a few sds.
# Far beyond those, steps may double the score.
_LONGEST_STEP = 1.5
# A start that was placed on purpose keeps its held parameters for this many iterations.
_HELD_FOR = 4
# Progress is judged over this many iterations. Less than _STALLED nats in them is convergence.
_WINDOW, _STALLED = 6, 0.02
# So is a rise of less than this in one step, if a full Gauss-Newton step promises no more.
_ARRIVED = 0.002
# A start is given up if this many more windows at its present pace would leave it far behind.
_PATIENCE = 25
# Without the prior's pull, a start can creep outwards for ever. It ends beyond this many prior sds.
_ASTRAY = 10.0
# A relative width below this is only a few steps of a float.
_ROUNDING = 4e-15
# Ranks the points where the data are impossible below all others, by their residuals.
_IMPOSSIBLE = -1e290


class Linearised(NamedTuple):
    """The model near each point. Residuals and their derivatives are in units of the scale."""

    # (points, readings).
    residual: Array
    log_scale: Array
    # Derivatives of the location and of the log scale, (points, d, readings).
    location_slope: Array
    scale_slope: Array

    @classmethod
    def at(cls, density: Density, z: Array, wanted: Array | slice = slice(None)) -> "Linearised":
        """wanted: the parameters to differentiate by."""
        offsets = np.vstack([np.zeros(density.d), _STEP * np.eye(density.d)[wanted]])
        gap, log_scale = density.residuals(z[:, None] + offsets)
        # A reading without noise, such as a threshold's, still says on which side to look.
        log_scale[~np.isfinite(log_scale)] = 0.0
        weight = np.exp(-log_scale[:, :1])
        location_slope = tidy((gap[:, :1] - gap[:, 1:]) * (weight / _STEP))
        scale_slope = (log_scale[:, 1:] - log_scale[:, :1]) / _STEP
        if not all(family.gaussian for family in density.model.families.values()):
            scale_slope *= ~location_slope.any(axis=2, keepdims=True)
        return cls(tidy(gap[:, 0] * weight[:, 0]), log_scale[:, 0], location_slope, scale_slope)

    def information(self) -> Array:
        """Return the posterior's Gauss-Newton precision, (points, d, d)."""
        location, scale = self.location_slope, self.scale_slope
        return location @ location.mT + 2 * scale @ scale.mT + np.eye(location.shape[1])


def tidy(array: Array) -> Array:
    """Replace what is undefined by 0, and keep products from overflowing."""
    if not abs(array).max(initial=0.0) < 1e60:
        array = np.clip(np.nan_to_num(array), -1e60, 1e60)
    return array


def equilibrated(precision: Array) -> tuple[Array, Array]:
    """Return (P', s), where P = s P' s and P' has a unit diagonal and is safely invertible."""
    scale = np.sqrt(np.diagonal(precision, axis1=-2, axis2=-1))
    unit = precision / scale[..., None] / scale[..., None, :]
    return unit + 1e-13 * np.eye(scale.shape[-1]), scale


def solve(precision: Array, gradient: Array) -> Array:
    unit, scale = equilibrated(precision)
    return np.linalg.solve(unit, (gradient / scale)[..., None])[..., 0] / scale


def approximate(density: Density, z: Array) -> tuple[Normals, Array]:
    """Return the Gauss-Newton approximation at each point, and whether floats can resolve it."""
    precisions, noisy = [], []
    for batch in density.batches(len(z)):
        local = Linearised.at(density, z[batch])
        precisions.append(local.information())
        above = np.exp(local.log_scale) > _ROUNDING * abs(density.observed)
        noisy.append(above[:, density.continuous].all(axis=1))
    unit, scale = equilibrated(np.concatenate(precisions))
    factors = np.linalg.inv(np.linalg.cholesky(unit)).mT / scale[..., None]
    wide = (1 / scale > _ROUNDING * np.maximum(abs(z), 0.5) / 2).all(axis=1)
    return Normals(z, density.height(z), factors), wide & np.concatenate(noisy)


def climb(
    density: Density, z: Array, until: float, held: Array | None = None, pull: float = 1.0
) -> Array:
    """Return where each start ends. Stops early once the share `until` of the budget is used.

    pull: the power of the prior. At 0, only the readings count.
    """
    z, count = z.copy(), len(z)
    if not density.readings or not count:
        return z
    discrete = np.array([m.family.discrete for m in density.model.prior.marginals.values()])
    height, damping = _merit(density, z, pull), np.full(count, 1e-2 if held is None else 1e-5)
    # Levenberg's damping suits parameters of like scale, and Marquardt's the others.
    marquardt = (np.arange(count) % 2 == 0) | (held is not None)
    active, earlier, arrived = np.arange(count), height.copy(), np.zeros(count, dtype=bool)
    for iteration in range(1, tuning.MOST_ITERATIONS + 1):
        for batch in density.batches(len(active)):
            k = active[batch]
            fixed = discrete | (held[k] if held is not None and iteration <= _HELD_FOR else False)
            tried, expected = _steps(density, z[k], damping[k], marquardt[k], ~fixed, pull)
            heights = _merit(density, tried, pull)
            best, reached = heights.argmax(axis=1), heights.max(axis=1)
            rose = reached > height[k]
            arrived[k] = np.maximum(expected, abs(reached - height[k])) < _ARRIVED
            z[k[rose]], height[k[rose]] = tried[rose, best[rose]], reached[rose]
            damping[k] = np.clip(damping[k] * np.where(rose, _DAMPINGS[best], 30.0), 1e-18, 1e6)
        if iteration % _WINDOW == 0:
            pace, behind = height - earlier, height.max() - height - tuning.FAINT
            # Far from any fit the height rises by factors, and its pace says little.
            hopeful = (_PATIENCE * pace > behind) | (height < _IMPOSSIBLE)
            active, earlier = np.flatnonzero((pace > _STALLED) & hopeful), height.copy()
            if not pull:
                active = active[abs(z[active]).max(axis=1) < _ASTRAY]
        active = active[~arrived[active]]
        if not len(active) or (density.budget.used > until and iteration >= _WINDOW):
            break
    return z


def _merit(density: Density, z: Array, pull: float) -> Array:
    height = density.height(z) + (1 - pull) * np.vecdot(z, z) / 2
    if (impossible := height < _IMPOSSIBLE).any():
        misfit = np.log1p(abs(density.residuals(z[impossible]).gap).sum(axis=1))
        height[impossible] = np.fmax(_IMPOSSIBLE * (1 + misfit), 1e4 * _IMPOSSIBLE)
    return height


def _steps(
    density: Density, z: Array, damping: Array, marquardt: Array, free: Array, pull: float
) -> tuple[Array, Array]:
    """Return the next points to try, (points, trials, d), and the most that a step promises."""
    local = Linearised.at(density, z)
    slope, d = local.location_slope, density.d
    gradient = np.matvec(slope, local.residual) - pull * z
    gradient += np.matvec(local.scale_slope, _scale_score(density, local.residual))
    precision = local.information()
    own, curvature = (slope * slope).sum(axis=2), np.diagonal(precision, axis1=1, axis2=2)
    even = np.where(marquardt[:, None] | (own == 0), curvature, own.max(axis=1, keepdims=True))
    added = (damping[:, None] * _DAMPINGS)[:, :, None] * even[:, None]
    # A parameter with no slope may be at a jump, so only the bold step lets the prior pull it.
    moving = np.stack([free & (curvature > 0), free & (curvature > 1)], axis=1)
    damped = precision[:, None] * (moving[..., None] & moving[..., None, :])
    damped[..., np.arange(d), np.arange(d)] += added + ~moving
    longest = np.maximum(_LONGEST_STEP, abs(z[:, None]) - 6)
    step = np.clip(solve(damped, gradient[:, None] * moving), -longest, longest)
    # What the linear model failed to predict is solved for again, which bends the step.
    reached = density.residuals(z[:, None] + step).gap * np.exp(-local.log_scale)[:, None]
    unforeseen = tidy(reached - local.residual[:, None] + step @ slope)
    bend = solve(damped, unforeseen @ slope.mT * moving)
    modest = np.linalg.norm(bend, axis=2) < np.linalg.norm(step, axis=2)
    tried = z[:, None] + np.nan_to_num(step + np.where(modest[..., None], bend, 0.0))
    return tried, np.vecdot(gradient, solve(precision, gradient)) / 2


def _scale_score(density: Density, residual: Array) -> Array:
    """Return d log p / d log scale, r^2 - 1, altered so that one step reaches the best scale."""
    scores = []
    ends = np.cumsum([len(rows) for rows in density.exact.values() if len(rows)])
    for part in np.split(residual * residual, ends[:-1], axis=1):
        mean = part.mean(axis=1, keepdims=True) + 1e-6
        scores.append((part + 1e-6) / mean - 1 + np.log(mean))
    return np.concatenate(scores, axis=1)
