"""Bounded Levenberg-Marquardt, for many rival fits at once. Fits run along the last axis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.static.box import Box
from tiebreak_server.static.inner import CEILING, INFINITE, InnerProblem, View
from tiebreak_server.static.stopping import SPELL, Stopping

# The damping that only keeps a singular system solvable.
LEAST_DAMPING = 1e-12
# A fresh start is far from its minimum, so its first step is damped a little.
_FIRST_DAMPING = 1e-4
# A costly refit starts at this share of the damping that the last ended with, and at most at this.
_KEPT_DAMPING, _MOST_KEPT_DAMPING = 0.1, 1e-3
# Damping acts on at least this multiple of the residual curvature, so that a rate without effect
# is held back before the others are.
_RESIDUAL_SCALE = 100
# Finite differences follow the size of a parameter up to this many times its reach.
_MOST_OFFSET = 1e3
# A detour is damped enough to go straight down the valley's side, and has at most so many steps.
_DETOUR_DAMPING, _LONGEST_DETOUR = 1e-2, 6
# Up to this many parameters, a call of BLAS for each fit costs more than it saves.
_FEW_PARAMETERS = 6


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
    # Where the last descent left the damping. A refit starts from there.
    damping: Array

    @classmethod
    def starting(cls, atoms: Array, theta: Array) -> "Fits":
        reach = np.where(theta, abs(theta), 1.0)
        loss, share, damping = np.full((len(atoms), 3), (CEILING, 0, _FIRST_DAMPING)).T
        return cls(atoms, theta, reach, loss, share, damping)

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
        end = 1 + (count + 3) * count
        rows = packed[1:end].reshape(count + 3, count, packed.shape[1])
        # The divergence at each design, whatever its weight. It is kept only for costly fits.
        self.divergences = packed[end:]
        self.theta, self.reach, self.gradient, self.hessian = rows[0], rows[1], rows[2], rows[3:]
        self.curvature = packed[1 + 3 * count : end : count + 1]

    def take(self, chosen: Array) -> "Local":
        return Local(self.packed.take(chosen, axis=1), len(self.theta))

    def replaced(self, where: Array, other: "Local") -> "Local":
        return Local(np.where(where, other.packed, self.packed), len(self.theta))


def difference_steps(inner: InnerProblem, theta: Array, reach: Array) -> Array:
    """Return steps that stay within the bounds, and that floating point represents exactly."""
    box = inner.box
    # A parameter may be far larger than its reach, as the centre of a narrow spectral line is.
    sizes = np.minimum(abs(theta) + reach, _MOST_OFFSET * reach + 1e-6 * abs(theta))
    steps = np.minimum(inner.step * sizes, (box.high - box.low) / 1e3)
    steps = (theta + np.where(theta + steps > box.high, -steps, steps)) - theta
    return np.where(box.held, 0.0, steps)


def gram(tangents: Array, weights: Array) -> Array:
    """Return the Fisher information of a design, (parameters, parameters, fits)."""
    weighted, shape = tangents * weights[:, None, None, None], tangents.shape[2:]
    if shape[0] <= _FEW_PARAMETERS:
        return np.einsum("kmin,kmjn->ijn", weighted, tangents)
    left, right = (np.ascontiguousarray(a.reshape(-1, *shape).T) for a in (weighted, tangents))
    return (left @ right.mT).transpose(1, 2, 0)


def _expand(
    inner: InnerProblem, view: View, weights: Array, atoms: Array, theta: Array, reach: Array
) -> Local:
    """Return the loss, its gradient and its Gauss-Newton (Fisher) Hessian at `theta`."""
    count = len(theta)
    local = Local(np.zeros((1 + (count + 3) * count + view.size * inner.costly, len(atoms))), count)
    steps = difference_steps(inner, theta, reach)
    for block, divergences, tangents in inner.differences(view, weights, atoms, theta, steps):
        losses = (weights @ divergences.reshape(view.size, -1)).reshape(count + 1, -1)
        local.loss[block] = losses[0]
        if inner.costly:
            local.divergences[:, block] = divergences[:, 0]
        local.gradient[:, block] = losses[1:] - losses[0]
        local.hessian[..., block] = gram(tangents, weights)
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
    wanted = np.sqrt((abs(local.loss) + 1e6 * inner.floor[atoms]) / local.curvature)
    local.reach[:] = np.fmin(np.fmin(wanted, 100 * reach), 1e6 * abs(theta) + np.maximum(reach, 1))
    return local


def eliminate(matrix: Array, right: Array) -> Array:
    """Solve positive definite systems, (p, p, fits), for (p, columns, fits), by elimination.

    For small p this is quicker than LAPACK, and one bad system spoils only its own answer.
    """
    count = len(matrix)
    work = np.concatenate([matrix, right], axis=1)
    for i in range(count):
        row = work[i, i + 1 :] / work[i, i]
        work[i + 1 :, i + 1 :] -= work[i + 1 :, i, None] * row
        work[i, i + 1 :] = row
    for i in range(count - 1, 0, -1):
        work[:i, count:] -= work[:i, i, None] * work[i, count:]
    return work[:, count:]


def restricted(hessian: Array, ridge: Array, free: Array) -> Array:
    """Return `hessian` plus a diagonal `ridge`, with the identity for parameters not `free`."""
    count = len(hessian)
    matrix = hessian * (free & free[:, None])
    matrix.reshape(count * count, free.shape[1])[:: count + 1] += np.where(free, ridge, 1.0)
    return matrix


def _bounded_step(box: Box, local: Local, ridge: Array) -> Array:
    """Minimise the damped model within the bounds, pinning each parameter as it meets one."""
    theta, gradient, hessian = local.theta, local.gradient, local.hessian
    # A rate that jumped straight to 0 would often lose its influence for good.
    down = np.maximum(box.low - theta, np.where(box.positive, -0.9 * theta, -np.inf))
    up = box.high - theta
    if box.model.dynamics:
        # A rate that leapt by many decades would make the equations needlessly stiff.
        up = np.minimum(up, np.where(box.positive & (theta > 0), 9 * theta, np.inf))
    free = (np.where(gradient > 0, down, up) != 0) & (local.curvature > 0)
    total = np.zeros(theta.shape)
    live: Array | slice = slice(None)
    while True:
        step = eliminate(restricted(hessian, ridge, free), (gradient * free)[:, None])[:, 0]
        if not ((step > -down) | (step < -up)).any():
            total[:, live] -= step
            return total
        room = np.where(free, abs(np.where(step > 0, down, up) / step), np.inf)
        length = np.fmin(np.fmin.reduce(room, axis=0), 1)
        step *= -length
        total[:, live] += step
        (short,) = (length < 1).nonzero()
        if not len(short):
            return total
        gradient = gradient + (hessian * step).sum(axis=1) + ridge * step
        free &= room > length
        live = short if isinstance(live, slice) else live[short]
        gradient, ridge, free = gradient[:, short], ridge[:, short], free[:, short]
        hessian, down, up = hessian[..., short], (down - step)[:, short], (up - step)[:, short]


def _moved(box: Box, theta: Array, step: Array) -> Array:
    """Take a step. A rate moves by a factor, which follows the valleys of products of rates."""
    moved = theta + step
    if box.any_positive:
        ratio = step / theta
        inner = box.positive & (abs(ratio) < 0.89) & (moved > 1.001 * box.low)
        moved = np.where(inner & (moved < 0.999 * box.high), theta * np.exp(ratio), moved)
    return np.minimum(np.maximum(moved, box.low), box.high)


def _soften(local: Local, before: Local, chosen: Array) -> None:
    """Lower the `chosen` Hessians along the last step to the curvature that it met.

    Fisher information can be far above the true curvature where a rival fits badly, which would
    make every step too short.
    """
    step = local.theta - before.theta
    pushed = np.einsum("ijn,jn->in", local.hessian, step)
    assumed = np.einsum("in,in->n", pushed, step)
    met = np.einsum("in,in->n", local.gradient - before.gradient, step)
    excess = (1 - np.clip(met / assumed, 0.05, 1)) / assumed
    local.hessian -= np.where(chosen & (assumed > 1e-200), excess, 0.0) * pushed * pushed[:, None]


class _Descent:
    """The fits that are still moving.

    A step along a curved valley lands up its side. So a step that goes well uphill starts a detour
    of short steps, which often lead down to a point far below the `best` so far. Steps leave from
    `base`, which is `best` except during a detour.
    """

    def __init__(self, start: Local, damping: Array) -> None:
        self.best = self.base = start
        self.scales = start.curvature
        self.damping = damping
        self.detour = np.zeros(len(start.loss))
        # Of the last step from `best`: the gain promised, and the damping that would halve it.
        self.promised = self.stiffness = self.detour

    def propose(self, inner: InnerProblem) -> Array:
        base, astray = self.base, self.base is not self.best
        self.scales = np.maximum(base.curvature, self.scales / 4)
        if inner.costly:
            self.scales = np.fmax(
                self.scales, _RESIDUAL_SCALE * inner.residual_curvature(base.theta, base.loss)
            )
        damping = self.damping
        if astray:
            damping = np.where(self.detour, np.maximum(damping, _DETOUR_DAMPING), damping)
        step = _bounded_step(inner.box, base, damping * self.scales)
        bend = np.einsum("ijn,in,jn->n", base.hessian, step, step)
        promised = -np.einsum("in,in->n", base.gradient, step) - bend / 2
        stiffness = bend / np.einsum("in,in,in->n", self.scales, step, step)
        self.promised = np.where(self.detour, self.promised, promised) if astray else promised
        self.stiffness = np.where(self.detour, self.stiffness, stiffness) if astray else stiffness
        return step

    def keep(self, chosen: Array) -> None:
        astray = self.base is not self.best
        self.best = self.best.take(chosen)
        self.base = self.base.take(chosen) if astray else self.best
        self.scales, self.damping = self.scales.take(chosen, axis=1), self.damping[chosen]
        self.detour = self.detour[chosen]
        self.promised, self.stiffness = self.promised[chosen], self.stiffness[chosen]

    def judge(self, trial: Local) -> None:
        """Accept or refuse each trial, and adapt the damping to how well it kept its promise."""
        rise = trial.loss - self.best.loss
        shortfall = np.fmin(1 + rise / self.promised, 4)
        if shortfall.min() < -0.4:
            crawling = (shortfall < -0.4) & (self.promised < 0.05 * trial.loss)
            _soften(trial, self.base, crawling & (self.detour == 0))
        if self.base is self.best and shortfall.max() < 0.1:
            self.best = self.base = trial
            self.damping = np.maximum(0.05 * self.damping, LEAST_DAMPING)
            return
        better, astray = rise < 0, self.detour > 0
        closing = (2 * rise < self.base.loss - self.best.loss) & (self.detour < _LONGEST_DETOUR)
        onward = ~better & np.where(astray, closing, shortfall > 1.5) & (trial.loss < INFINITE)
        shortfall = np.where(astray, 4.0 * ~better, shortfall)
        raised = self.damping + (self.damping + self.stiffness) * shortfall
        lowered = np.maximum(self.damping * np.where(shortfall < 0.1, 0.05, 0.5), LEAST_DAMPING)
        self.damping = np.where(onward, self.damping, np.where(shortfall > 0.3, raised, lowered))
        self.detour = (self.detour + 1) * onward
        self.best = self.best.replaced(better, trial)
        self.base = self.best.replaced(onward, trial) if onward.any() else self.best


def _start(inner: InnerProblem, view: View, weights: Array, fits: Fits) -> Local:
    """Expand at the fits, and again wherever the differences were too long to see the slope."""
    local, before = _expand(inner, view, weights, fits.atoms, fits.theta, fits.reach), fits.reach
    for _ in range(3):
        reach = local.reach.copy()
        if not len(again := np.flatnonzero((inner.step * before > 0.01 * reach).any(axis=0))):
            break
        own = fits.atoms[again], fits.theta[:, again], reach[:, again]
        local.packed[:, again], before = _expand(inner, view, weights, *own).packed, reach
    return local


def descend(
    inner: InnerProblem,
    view: View,
    weights: Array,
    fits: Fits,
    stop: Stopping,
    rivalled: Array | None = None,
) -> Fits:
    """Move each fit to a local minimum of its weighted divergence, and never end uphill.

    Each atom already has a fit whose loss is `rivalled`.
    """
    count, atoms = len(fits.theta), fits.atoms
    if not count:
        return fits._replace(loss=weights @ inner.divergences(view, atoms, fits.theta))
    state, damping = _Descent(_start(inner, view, weights, fits), fits.damping), fits.damping.copy()
    result, live = state.best.packed[: 1 + 2 * count].copy(), np.arange(len(atoms))
    least = np.full(len(inner.weights), CEILING) if rivalled is None else rivalled.copy()
    earlier, moved = np.full((2, len(atoms)), np.inf)
    for done in range(stop.steps):
        step, loss, floor = state.propose(inner), state.best.loss, inner.floor[atoms]
        np.minimum.at(least, atoms, loss)
        best = least[atoms]
        moving = (state.promised > stop.worthwhile(done, loss, best, floor)) & (100 * loss > floor)
        if stop.hasty and done % SPELL == 0:
            moving &= ~stop.slow(done, earlier[live] - loss, loss, best, inner.costly)
            earlier[live] = loss
        if stop.settled:
            change = np.fmin(moved, state.best.divergences.max(axis=0))
            moving &= ~stop.idle(change, loss, best, state.promised)
        if not len(going := moving.nonzero()[0]):
            break
        if len(going) < len(live):
            state.keep(going)
            live, atoms, step = live[going], atoms[going], step.take(going, axis=1)
        theta = _moved(inner.box, state.base.theta, step)
        trial = _expand(inner, view, weights, atoms, theta, state.base.reach)
        if stop.settled:
            moved = abs(trial.divergences - state.best.divergences).max(axis=0)
        state.judge(trial)
        result[:, live], damping[live] = state.best.packed[: 1 + 2 * count], state.damping
    damping = np.clip(_KEPT_DAMPING * inner.costly * damping, LEAST_DAMPING, _MOST_KEPT_DAMPING)
    theta, reach = result[1 : 1 + count], result[1 + count :]
    return Fits(fits.atoms, theta, reach, result[0], fits.share, damping)
