"""One model's Fisher information at any design, by central differences in its parameters."""

import copy

import numpy as np

from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.model import Model, Prediction
from tiebreak_server.static import refusals
from tiebreak_server.static.comparisons import Atoms
from tiebreak_server.static.divergence import base, change, varies
from tiebreak_server.static.families import information_at
from tiebreak_server.static.joint import JointDivergence
from tiebreak_server.static.rows import Rows

# The first step tried, relative to a parameter's size; and the most by which its forward and
# backward differences may disagree. Both are greater where the error of an ODE must not show.
_STEP, _BENT = 1e-5, 3e-5
_ODE_FACTOR = 100
# Where they disagree by more, these multiples of the step are tried in turn.
_LADDER = (1, 1e-1, 1e-2, 1e2, 1e-4, 1e4, 1e-6, 1e-8, 1e8, 1e-12, 1e12, 1e-18)


class Sensitivities:
    """The unknowns are `names`, and then a group's normal scores, which are 0 at the atoms."""

    def __init__(self, model: Model, atoms: Atoms, names: list[str], rows: Rows) -> None:
        self.model, self.atoms, self.names = model, atoms, names
        scores = np.zeros((len(model.effects), len(atoms.weights)))
        self.theta = np.vstack([*(atoms.columns[name] for name in names), scores])
        first = _STEP * (_ODE_FACTOR if model.dynamics else 1)
        self.steps = first * np.where(self.theta, abs(self.theta), 1.0)
        refusals.check_support(model, self._predict(rows))
        self._choose_steps(rows, _BENT * first / _STEP)

    def _choose_steps(self, rows: Rows, allowed: float) -> None:
        first, best, least = self.steps, self.steps, np.full(self.steps.shape, np.inf)
        for factor in _LADDER:
            self.steps = (self.theta + np.where(least > allowed, factor * first, best)) - self.theta
            forward, backward, _ = self._differences(rows)
            bent, slope = (np.nansum((forward + s * backward) ** 2, axis=(0, 1)) for s in (1, -1))
            bent = np.sqrt(bent / slope)
            best, least = np.where(bent < least, self.steps, best), np.fmin(bent, least)
            # A few drawn atoms may have a parameter without effect, which no step will mend.
            if np.all(
                (least > allowed) @ self.atoms.weights <= 0.02 * (self.atoms.batches is not None)
            ):
                break
        self.steps = best

    def where(self, keep: Array) -> "Sensitivities":
        other = copy.copy(self)
        other.atoms = self.atoms.where(keep)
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

    def _differences(self, rows: Rows) -> tuple[Array, Array, Array]:
        variants = self._predict(rows)
        truth, (count, atoms) = variants.map(base), self.theta.shape
        own = JointDivergence.of(truth, self.model.families, lambda: variants, information_at)
        tangents = own.tangents(variants, np.full(len(rows), 1 / len(rows)))
        found = rows.stacked(tangents, 2 * count, atoms)
        defined = rows.defined(truth)
        found[~defined] = 0
        return found[:, :, :count], found[:, :, count:], defined

    def tangents(self, rows: Rows) -> tuple[Array, Array]:
        """Return J, (designs, atoms, parts, unknowns), where J'J is the information; and whether
        the model is defined at each design."""
        forward, backward, defined = self._differences(rows)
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
