"""Bounded Levenberg-Marquardt, for many rival fits at once. Fits run along the last axis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.static.box import Box
from tiebreak_server.static.contest import CEILING, INFINITE, Contest, View

# The damping that only keeps a singular system solvable.
LEAST_DAMPING = 1e-12


class Fits(NamedTuple):
    """Parameters of one rival, each column fitted to one atom. An atom may have several."""

    atoms: Array
    theta: Array
    # How far each parameter must move to matter. Finite differences are a small part of this.
    reach: Array
    # The weighted divergence at the design of the last fit.
    loss: Array
    # Each fit's part in its atom's mixture; several tied fits together give the tightest bound.
    share: Array

    @classmethod
    def starting(cls, atoms: Array, theta: Array) -> "Fits":
        reach = np.where(theta, abs(theta), 1.0)
        return cls(atoms, theta, reach, np.full(len(atoms), CEILING), np.zeros(len(atoms)))

    @classmethod
    def joined(cls, parts: Sequence["Fits"]) -> "Fits":
        return cls(*(np.concatenate(columns, axis=-1) for columns in zip(*parts, strict=True)))

    def take(self, chosen: Array) -> "Fits":
        return Fits(*(column[..., chosen] for column in self))

    def least(self, count: int) -> Array:
        """Return the least loss of each of `count` atoms."""
        least = np.full(count, CEILING)
        np.minimum.at(least, self.atoms, self.loss)
        return least


class Local:
    """Quadratic models of the loss, packed into one array so that choosing among them is cheap."""

    def __init__(self, packed: Array, count: int) -> None:
        self.packed, self.loss = packed, packed[0]
        rows = packed[1:].reshape(count + 3, count, packed.shape[1])
        self.theta, self.reach, self.gradient, self.hessian = rows[0], rows[1], rows[2], rows[3:]
        self.curvature = packed[1 + 3 * count :: count + 1]


def difference_steps(contest: Contest, theta: Array, reach: Array) -> Array:
    """Return steps that stay within the bounds, and that floating point represents exactly."""
    box = contest.box
    steps = np.minimum(contest.step * (abs(theta) + reach), (box.high - box.low) / 1e3)
    steps = (theta + np.where(theta + steps > box.high, -steps, steps)) - theta
    return np.where(box.held, 0.0, steps)


def _expand(
    contest: Contest, view: View, weights: Array, atoms: Array, theta: Array, reach: Array
) -> Local:
    """Return the loss, its gradient and its Gauss-Newton (Fisher) Hessian at `theta`."""
    count = len(theta)
    local = Local(np.zeros((1 + (count + 3) * count, len(atoms))), count)
    steps = difference_steps(contest, theta, reach)
    for block, divergences, tangents in contest.differences(view, atoms, theta, steps):
        losses = (weights @ divergences.reshape(view.size, -1)).reshape(count + 1, -1)
        local.loss[block] = losses[0]
        local.gradient[:, block] = losses[1:] - losses[0]
        for tangent in tangents:
            weighted = tangent * weights[:, None, None]
            local.hessian[..., block] += np.einsum("kin,kjn->ijn", weighted, tangent)
    inverse = np.where(steps, 1 / steps, 0.0)
    # A forward difference includes half the curvature, which is known and so can be taken out.
    local.gradient -= local.curvature / 2
    local.gradient *= inverse
    local.hessian *= inverse * inverse[:, None]
    if not np.isfinite(local.packed.sum()):
        # A parameter whose step leaves the region where the rival is defined stays where it is.
        usable = np.isfinite(local.gradient)
        local.gradient[~usable] = 0
        local.hessian[~(usable & usable[:, None])] = 0
        np.fmin(local.loss, CEILING, out=local.loss)
    local.theta[:] = theta
    wanted = np.sqrt((abs(local.loss) + 1e6 * contest.floor[atoms]) / local.curvature)
    local.reach[:] = np.fmin(np.fmin(wanted, 100 * reach), 1e6 * abs(theta) + np.maximum(reach, 1))
    return local


def eliminate(matrix: Array, right: Array) -> Array:
    """Solve positive definite systems, (p, p, fits), for (p, columns, fits), by Gauss-Jordan.

    For small p this is quicker than LAPACK, and one bad system spoils only its own answer.
    """
    count = len(matrix)
    work = np.concatenate([matrix, right], axis=1)
    for i in range(count):
        row = work[i, i + 1 :] / work[i, i]
        work[:, i + 1 :] -= work[:, i, None] * row
        work[i, i + 1 :] = row
    return work[:, count:]


def restricted(hessian: Array, ridge: Array, free: Array) -> Array:
    """Return `hessian` plus a diagonal `ridge`, with the identity for parameters not `free`."""
    count = len(hessian)
    matrix = hessian * (free & free[:, None])
    matrix.reshape(count * count, -1)[:: count + 1] += np.where(free, ridge, 1.0)
    return matrix


def _bounded_step(box: Box, local: Local, ridge: Array) -> Array:
    """Minimise the damped model within the bounds, pinning each parameter as it meets one."""
    theta, gradient, hessian = local.theta, local.gradient, local.hessian
    # A rate that jumped straight to 0 would often lose its influence for good.
    down = np.maximum(box.low - theta, np.where(box.positive, -0.9 * theta, -np.inf))
    up = box.high - theta
    free = (np.where(gradient > 0, down, up) != 0) & (local.curvature > 0)
    total = np.zeros(theta.shape)
    live: Array = slice(None)
    while True:
        step = eliminate(restricted(hessian, ridge, free), (gradient * free)[:, None])[:, 0]
        room = np.where(step > 0, down, up) / -step
        room[~(free & (step != 0))] = np.inf
        length = np.minimum(abs(room).min(axis=0), 1)
        step *= -length
        total[:, live] += step
        (short,) = np.nonzero(length < 1)
        if not len(short):
            return total
        gradient = gradient + (hessian * step).sum(axis=1) + ridge * step
        free &= abs(room) > length
        live = short if isinstance(live, slice) else live[short]
        gradient, ridge, free = gradient[:, short], ridge[:, short], free[:, short]
        hessian, down, up = hessian[..., short], (down - step)[:, short], (up - step)[:, short]


def descend(
    contest: Contest,
    view: View,
    weights: Array,
    fits: Fits,
    *,
    iterations: int,
    tolerance: float,
    damping: float = LEAST_DAMPING,
    rivalled: Array | None = None,
) -> Fits:
    """Move each fit to a local minimum of its weighted divergence, and never uphill.

    A fit ends when a step promises less than `tolerance` times its loss, or only a sliver of what
    it lags behind its atom's best, which is at most `rivalled`.
    """
    box, count, atoms = contest.box, len(fits.theta), fits.atoms
    if not count:
        return fits._replace(loss=weights @ contest.divergences(view, atoms, fits.theta))
    best = base = _expand(contest, view, weights, atoms, fits.theta, fits.reach)
    result, live = best.packed[: 1 + 2 * count].copy(), np.arange(len(atoms))
    least = np.full(len(contest.weights), CEILING) if rivalled is None else rivalled.copy()
    dampings, scales = np.full(len(atoms), damping), best.curvature
    # A step along a curved valley often lands uphill, and the next one far below. So one uphill
    # step is taken on probation, and undone if the second does not beat the best so far.
    probation = np.zeros(len(atoms), dtype=bool)
    for _ in range(iterations):
        scales = np.maximum(base.curvature, scales / 4)
        step = _bounded_step(box, base, dampings * scales)
        bend = ((base.hessian * step).sum(axis=1) * step).sum(axis=0)
        promised = -(base.gradient * step).sum(axis=0) - bend / 2
        np.minimum.at(least, atoms, best.loss)
        floor = contest.floor[atoms]
        worthwhile = tolerance * (best.loss + floor) + 1e-4 * (best.loss - least[atoms])
        going = (probation | (promised > worthwhile)) & (best.loss > floor / 100)
        (going,) = np.nonzero(going & (best.loss < INFINITE))
        if not len(going):
            break
        stiffness = bend / (scales * step * step).sum(axis=0)
        theta = np.minimum(np.maximum(base.theta + step, box.low), box.high)
        reach = base.reach
        if len(going) < len(live):
            best = Local(best.packed[:, going], count)
            theta, reach, scales = theta[:, going], reach[:, going], scales[:, going]
            live, atoms, probation = live[going], atoms[going], probation[going]
            dampings, promised, stiffness = dampings[going], promised[going], stiffness[going]
        trial = _expand(contest, view, weights, atoms, theta, reach)
        gained = best.loss - trial.loss
        better = gained > 0
        tried = ~(better | probation) & (-gained > 4 * promised) & (trial.loss < INFINITE)
        dampings = _next_damping(dampings, gained / promised, stiffness, probation, tried)
        probation = tried
        best = Local(np.where(better, trial.packed, best.packed), count)
        base = Local(np.where(tried, trial.packed, best.packed), count) if tried.any() else best
        result[:, live] = best.packed[: 1 + 2 * count]
    return Fits(fits.atoms, result[1 : 1 + count], result[1 + count :], result[0], fits.share)


def _next_damping(
    damping: Array, ratio: Array, stiffness: Array, probation: Array, tried: Array
) -> Array:
    """Adapt to the `ratio` of the gain to the promise. Adding `stiffness` about halves a step."""
    shortfall = np.where(probation, np.where(ratio > 0, 0.0, 4.0), np.fmin(1 - ratio, 4))
    raised = damping + (damping + stiffness) * shortfall
    lowered = np.maximum(damping * np.where(shortfall < 0.1, 0.1, 0.5), LEAST_DAMPING)
    return np.where(tried, damping, np.where(shortfall > 0.3, np.fmax(raised, damping), lowered))
