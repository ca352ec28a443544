"""The designs that a static solve may use, as points of the unit cube: (points, variables)."""

import math
from collections.abc import Sequence

import numpy as np

from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.space import DesignSpace
from tiebreak_server.modeling.variables import DesignVariable


class Region:
    """A variable with n levels has them at (i + 1/2) / n."""

    def __init__(self, space: DesignSpace, given: Values) -> None:
        self.space, self.given = space, given
        self.levels = np.array([0 if v.levels is None else len(v.levels) for v in space.variables])
        self.continuous = self.levels == 0
        # The least move that changes each variable.
        self.grain = np.where(self.continuous, 0.0, 1 / np.maximum(self.levels, 1))

    def snap(self, unit: Array) -> Array:
        unit = np.minimum(np.maximum(unit, 0), 1)
        if self.continuous.all():
            return unit
        level = np.minimum(np.floor(unit * self.levels), self.levels - 1)
        return np.where(self.continuous, unit, (level + 0.5) * self.grain)

    def allows(self, unit: Array) -> Array:
        if not self.space.constraints:
            return np.ones(len(unit), dtype=bool)
        return self.space.allows(self.space.from_unit(unit), self.given)

    def repair(self, unit: Array, reach: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Move forbidden points onto the constraints' boundary, by at most `reach` along one axis.

        Returns the points, and whether each is now allowed.
        """
        allowed = self.allows(unit)
        if allowed.all():
            return unit, allowed
        (lost,) = np.nonzero(~allowed)
        count = unit.shape[1]
        reach = np.maximum(np.broadcast_to(reach, unit.shape)[lost], self.grain)
        axes = np.vstack([np.eye(count), -np.eye(count)])
        moved = self.snap(unit[lost, None] + axes * reach[:, None])
        works = self.allows(moved.reshape(-1, count)).reshape(len(lost), -1)
        choice = (works * (1 + rng.random(works.shape))).argmax(axis=1)
        saved = works.any(axis=1)
        inside, outside = moved[saved, choice[saved]], unit[lost[saved]]
        for _ in range(24):
            middle = self.snap((inside + outside) / 2)
            fine = self.allows(middle)[:, None]
            inside, outside = np.where(fine, middle, inside), np.where(fine, outside, middle)
        unit = unit.copy()
        unit[lost[saved]], allowed[lost[saved]] = inside, True
        return unit, allowed

    def axes(self, budget: int) -> list[Array] | None:
        """Return the axes of a lattice of about `budget` points; None if it would be too coarse."""
        sizes = np.where(self.continuous, math.inf, self.levels)
        axes: list[Array] = [None] * len(sizes)
        room = float(budget)
        labelled = [bool(variable.labels) for variable in self.space.variables]
        # Labels and short lists are taken whole, and the rest share what is left.
        order = sorted(range(len(sizes)), key=lambda i: (not labelled[i], sizes[i]))
        for done, i in enumerate(order):
            fair = room ** (1 / (len(order) - done))
            count = int(sizes[i] if labelled[i] else min(sizes[i], fair + 1e-9))
            if count < min(3, sizes[i]) or count > room:
                return None
            axes[i] = _axis(self.space.variables[i], count)
            room /= count
        return axes

    def scatter(self, count: int, rng: np.random.Generator) -> Array:
        """Return up to `count` allowed points at random, many of them on faces and corners."""
        tries = 16 * count + 50_000 if self.space.constraints else count
        unit = rng.random((tries, len(self.levels)))
        on_face = rng.random(unit.shape) < 1.5 * rng.random((tries, 1)) - 0.4
        unit = self.snap(np.where(on_face & (self.levels != 2), np.rint(unit), unit))
        unit = unit[self.allows(unit)][:count]
        return np.unique(unit, axis=0)

    def needles(self) -> Array:
        """Return some allowed points of a region too thin to hit at random."""
        axes = self.axes(1_000_000)
        unit = np.empty((0, len(self.levels))) if axes is None else lattice(axes)
        unit = unit[self.allows(unit)]
        return unit[:: 1 + len(unit) // 96]


def lattice(axes: Sequence[Array]) -> Array:
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def _axis(variable: DesignVariable, count: int) -> Array:
    """Return about `count` values from 0 to 1, crowded where a model may change quickly."""
    levels = 0 if variable.levels is None else len(variable.levels)
    if count == levels:
        return (np.arange(count) + 0.5) / count
    extra = 0 if variable.log else count // 5
    even = count - extra
    parts: Sequence[Array] = [np.linspace(0, 1, even)]
    if extra:
        # Times and doses often matter on a scale far below their range, next to 0.
        near = np.geomspace(
            max(1e-7, 4.0**-extra / even), min(0.6, 0.05 * even) / even * 1.2, extra
        )
        zero = float(np.clip(variable.low / (variable.low - variable.high), 0, 1))
        zero = 0.0 if levels else zero
        sides = (
            [zero + near, zero - near] if zero in (0, 1) else [zero + near[::2], zero - near[::2]]
        )
        parts = [*parts, *sides, [zero]]
    values = np.concatenate(parts).clip(0, 1)
    if levels:
        values = (np.rint(values * (levels - 1)) + 0.5) / levels
    return np.unique(values)
