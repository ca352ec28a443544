"""The designs that a search may use, as points of the unit cube: (points, variables)."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.problems import problem
from tiebreak_server.modeling.space import DesignSpace
from tiebreak_server.modeling.variables import DesignVariable

# Bisection leaves a repaired point within 2^-24 of its move from the boundary.
_BISECTIONS = 24
# A region that this many random points all miss is looked for on a lattice of this size.
_RANDOM_TRIES, _FINEST_LATTICE = 50_000, 1_000_000


class Region:
    """A variable with n levels has them at (i + 1/2) / n. A `fixed` variable has one level."""

    def __init__(
        self, space: DesignSpace, given: Values, fixed: Mapping[str, float] | None = None
    ) -> None:
        self.space, self.given = space, given
        self._fixed = {space.names.index(name): value for name, value in (fixed or {}).items()}
        self.levels = np.array([0 if v.levels is None else len(v.levels) for v in space.variables])
        self.levels[list(self._fixed)] = 1
        self.continuous, self.free = self.levels == 0, self.levels != 1
        # The least move that changes each variable.
        self.grain = np.where(self.continuous, 0.0, 1 / np.maximum(self.levels, 1))
        self.size = math.prod(count or math.inf for count in self.levels.tolist())
        # The design that the instrument is at, and its point, where moving has a cost or a limit.
        self.previous: Array | None = None
        self.home: Array | None = None
        self._conditions: tuple[Callable[[Array], Array], ...] = ()

    def after(self, previous: Array | None) -> "Region":
        """Return this region for an instrument that is at the `previous` design."""
        if previous is None:
            return self
        region, pairs = copy.copy(self), zip(self.space.variables, previous, strict=True)
        region.previous, region.home = previous, np.array([v.to_unit(x) for v, x in pairs])
        return region

    def where(self, condition: Callable[[Array], Array]) -> "Region":
        """Return the part of this region whose designs also meet `condition`."""
        region = copy.copy(self)
        region._conditions = (*self._conditions, condition)
        return region

    @property
    def constrained(self) -> bool:
        return bool(self.space.constraints or self._conditions)

    def designs(self, unit: Array) -> Array:
        designs = self.space.from_unit(unit)
        if self.previous is not None:
            # Mapping there and back must not make a move of 1e-16.
            stays = (unit == self.home) & np.isclose(designs, self.previous, rtol=1e-12, atol=0)
            designs = np.where(stays, self.previous, designs)
        for column, value in self._fixed.items():
            designs[:, column] = value
        return designs

    def snap(self, unit: Array) -> Array:
        unit = np.minimum(np.maximum(unit, 0), 1)
        if self.continuous.all():
            return unit
        level = np.minimum(np.floor(unit * self.levels), self.levels - 1)
        return np.where(self.continuous, unit, (level + 0.5) * self.grain)

    def allows(self, unit: Array) -> Array:
        if not self.constrained:
            return np.ones(len(unit), dtype=bool)
        designs = self.designs(unit)
        allowed = self.space.allows(designs, self.given, self.previous)
        for condition in self._conditions:
            allowed[allowed] = condition(designs[allowed])
        return allowed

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
        for _ in range(_BISECTIONS):
            middle = self.snap((inside + outside) / 2)
            fine = self.allows(middle)[:, None]
            inside, outside = np.where(fine, middle, inside), np.where(fine, outside, middle)
        unit = unit.copy()
        unit[lost[saved]], allowed[lost[saved]] = inside, True
        return unit, allowed

    def axes(self, budget: int) -> list[Array] | None:
        """Return the axes of a lattice of about `budget` points; None if it would be too coarse."""
        sizes = np.where(self.continuous, math.inf, self.levels)
        axes = [np.empty(0)] * len(sizes)
        room = float(budget)
        labelled = [bool(variable.labels) for variable in self.space.variables]
        # Labels and short lists are taken whole, and the rest share what is left.
        order = sorted(range(len(sizes)), key=lambda i: (not labelled[i], sizes[i]))
        for done, i in enumerate(order):
            fair = room ** (1 / (len(order) - done))
            count = int(sizes[i] if labelled[i] else min(sizes[i], fair + 1e-9))
            if count < min(3, sizes[i]) or count > room:
                return None
            axes[i] = _axis(self.space.variables[i], self.levels[i], count)
            room /= count
        return axes

    def scatter(self, count: int, rng: np.random.Generator) -> Array:
        """Return up to `count` allowed points at random, many of them on faces and corners."""
        tries = 16 * count + _RANDOM_TRIES if self.space.constraints else count
        unit = rng.random((tries, len(self.levels)))
        on_face = rng.random(unit.shape) < 1.5 * rng.random((tries, 1)) - 0.4
        unit = self.snap(np.where(on_face & (self.levels != 2), np.rint(unit), unit))
        unit = unit[self.allows(unit)][:count]
        return np.unique(unit, axis=0)

    def needles(self) -> Array:
        """Return some allowed points of a region too thin to hit at random."""
        axes = self.axes(_FINEST_LATTICE)
        unit = np.empty((0, len(self.levels))) if axes is None else lattice(axes)
        unit = unit[self.allows(unit)]
        return unit[:: 1 + len(unit) // 96]

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Return some allowed points. A region with none is refused."""
        if len(unit := self.scatter(count, rng)) or len(unit := self.needles()):
            return unit
        raise problem(
            "search.constraints",
            "no design meets them all. Loosen a constraint, a range or a fixed value; if "
            "variables must sum to a total, leave one out and compute it under define.",
        )


def lattice(axes: Sequence[Array]) -> Array:
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def _axis(variable: DesignVariable, levels: int, count: int) -> Array:
    """Return about `count` values from 0 to 1, crowded where a model may change quickly."""
    if count == levels:
        return (np.arange(count) + 0.5) / count
    extra = 0 if variable.log else count // 5
    even = count - extra
    parts = [np.linspace(0, 1, even)]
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
        parts = [*parts, *sides, np.array([zero])]
    values = np.concatenate(parts).clip(0, 1)
    if levels:
        values = (np.rint(values * (levels - 1)) + 0.5) / levels
    return np.unique(values)
