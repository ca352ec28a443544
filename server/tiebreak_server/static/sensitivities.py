"""One model's Fisher information at any design, by central differences in its parameters."""

import copy

import numpy as np

from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.model import Model, Prediction
from tiebreak_server.modeling.problems import problem
from tiebreak_server.static import refusals
from tiebreak_server.static.comparisons import Atoms
from tiebreak_server.static.divergence import base, change, varies
from tiebreak_server.static.families import information_at
from tiebreak_server.static.joint import JointDivergence
from tiebreak_server.static.rows import Rows

# The first step tried, relative to a parameter's size, and the relative error of a derivative that
# is good enough. Both are greater where the error of solving an ODE must not show.
_STEP, _ODE_STEP = (1e-5, 1e-8), (1e-3, 1e-4)
# A derivative with a greater error than this is none.
_USELESS = 0.01
# Until the error is small, these multiples of the step are tried in turn.
_LADDER = (1, 1e-1, 1e2, 1e-2, 1e-4, 1e4, 1e-6, 1e-8, 1e8, 1e-12, 1e12, 1e-18)
# A parameter that has a size, and no effect in so many tries, has none.
_TRIES = 6


class Sensitivities:
    """The unknowns are `names`, and then a group's normal scores, which are 0 at the atoms."""

    def __init__(self, model: Model, atoms: Atoms, names: list[str], rows: Rows) -> None:
        self.model, self.atoms, self.names = model, atoms, names
        scores = np.zeros((len(model.effects), len(atoms.weights)))
        self.theta = np.vstack([*(atoms.columns[name] for name in names), scores])
        first, allowed = _ODE_STEP if model.dynamics else _STEP
        self.steps = first * np.where(self.theta, abs(self.theta), 1.0)
        refusals.check_support(model, self._predict(rows))
        errors = self._choose_steps(rows, allowed)
        useless = (errors > _USELESS) & np.isfinite(errors)
        for name, share in zip([*names, *model.effects], useless @ atoms.weights, strict=True):
            if share > 0.5:
                raise problem(
                    model.place,
                    f"the responses have no usable derivative in {name}, so there is no Fisher "
                    "information. Smooth any jump, take out large offsets, or fix its value.",
                )
        # Each atom's greatest relative error of a derivative.
        self.error = np.where(errors < _USELESS, errors, 0.0).max(axis=0)

    def _choose_steps(self, rows: Rows, allowed: float) -> Array:
        """Judge each step by a shorter one. Return the errors, infinite where nothing changes."""
        first, best, least = self.steps, self.steps, np.full(self.steps.shape, np.inf)
        # A few drawn atoms may have a parameter without effect, which no step will mend.
        few = 0.0 if self.atoms.batches is None else 0.02
        for tries, factor in enumerate(_LADDER, 1):
            steps, sizes = np.where(least > allowed, factor * first, best), []
            for share in (np.exp(-1), 1.0):
                self.steps = (self.theta + share * steps) - self.theta
                sizes.append(np.linalg.norm(self.tangents(rows)[0], axis=2))
            errors = (
                np.linalg.norm(sizes[0] - sizes[1], axis=0) / np.linalg.norm(sizes[1], axis=0)
            ).T
            best = np.where(errors < np.minimum(least, _USELESS), self.steps, best)
            least = np.fmin(errors, least)
            settled = (
                (np.isinf(least) | (least < 1e3 * allowed)) & (self.theta != 0) & (tries >= _TRIES)
            )
            if np.all(((least > allowed) & ~settled) @ self.atoms.weights <= few):
                break
        self.steps = best
        return least

    def where(self, keep: Array) -> "Sensitivities":
        other = copy.copy(self)
        other.atoms = self.atoms.where(keep)
        other.error = self.error[keep]
        other.theta, other.steps = self.theta[:, keep], self.steps[:, keep]
        return other

    def _columns(self) -> Values:
        """Return the atoms, and then each with every unknown a step up, and a step down."""
        count = len(self.theta)
        moves = np.hstack([np.zeros((count, 1)), np.eye(count), -np.eye(count)])[:, :, None]
        moved = (self.theta[:, None] + moves * self.steps[:, None]).reshape(count, -1)
        columns = {name: np.tile(x, 2 * count + 1) for name, x in self.atoms.columns.items()}
        columns |= dict(zip(self.names, moved, strict=False))
        if population := self.model.population:
            columns |= population.from_normal(moved[len(self.names) :], columns)
        return columns

    def _predict(self, rows: Rows) -> Prediction:
        shape = (2 * len(self.theta) + 1, len(self.atoms.weights))
        return rows.predict(self.model, self._columns(), shape).map(_unless_constant)

    def tangents(self, rows: Rows) -> tuple[Array, Array]:
        """Return J, (designs, atoms, parts, unknowns), where J'J is the information; and whether
        the model is defined at each design."""
        variants = self._predict(rows)
        truth, (count, atoms) = variants.map(base), self.theta.shape
        own = JointDivergence.of(truth, self.model.families, lambda: variants, information_at)
        tangents = own.tangents(variants, np.full(len(rows), 1 / len(rows)))
        found = rows.stacked(tangents, 2 * count, atoms)
        defined = rows.defined(truth)
        found[~defined] = 0
        forward, backward = found[:, :, :count], found[:, :, count:]
        slopes = (forward - backward) / 2
        if not np.isfinite(slopes.sum()):
            # At the edge of a parameter's domain, the difference on one side must do.
            for side in (forward, -backward, 0.0):
                slopes = np.where(np.isfinite(slopes), slopes, side)
        return (slopes / self.steps).transpose(0, 3, 1, 2), defined

    def targets(self, names: list[str]) -> tuple[Array, Array]:
        """Return the targets, (targets, atoms), and their gradients, (atoms, unknowns, targets)."""
        found, (count, atoms) = self.model.target_values(self._columns()), self.theta.shape
        values = np.array([found[name].reshape(2 * count + 1, atoms) for name in names])
        slopes = (values[:, 1 : count + 1] - values[:, count + 1 :]) / (2 * self.steps)
        return values[:, 0], slopes.T

    def moves_a_mean(self, rows: Rows) -> Array:
        """Return whether each unknown changes the location of some response."""
        moves = np.zeros(2 * len(self.theta), dtype=bool)
        for response in self._predict(rows).responses.values():
            if varies(location := response.location_scale(response.axis)[0]):
                moves |= (abs(change(location)) > 1e-13 * abs(base(location))).any(axis=(0, 2))
        return moves[: len(self.theta)]


def _unless_constant(value: Array) -> Array:
    """Drop the axis of variants from an argument that no unknown moves."""
    first = value[:, :1]
    return value if (abs(value - first) > 0).any() else first
