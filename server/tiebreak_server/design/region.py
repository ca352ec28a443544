"""The designs that a search may use, as points of the unit cube: (points, coordinates)."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from tiebreak_server.design.projection import project
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.caching import cached
from tiebreak_server.modeling.problems import problem
from tiebreak_server.modeling.space import DesignSpace
from tiebreak_server.modeling.variables import DesignVariable, Value, encode

# Bisection leaves a repaired point within 2^-24 of its move from the boundary.
_BISECTIONS = 24
# A region that this many random points all miss is looked for on a lattice of this size.
_RANDOM_TRIES, _FINEST_LATTICE = 50_000, 1_000_000
# A region is thin if it holds none of this many evenly spread points.
_THINNEST = 256


class Region:
    """A variable with n levels has them at (i + 1/2) / n. A `fixed` variable has one level."""

    def __init__(
        self, space: DesignSpace, given: Values, fixed: Mapping[str, Value] | None = None
    ) -> None:
        self.space, self.given = space, given
        self.levels = np.array(
            [0 if c.levels is None else len(c.levels) for c in space.coordinates]
        )
        self._fixed: list[tuple[slice, Value]] = []
        # The columns of a design that hold one number, which may be changed to meet a constraint.
        self._movable = np.zeros(space.width, dtype=bool)
        for v, axes, columns in zip(space.variables, space.axes_of, space.columns_of, strict=True):
            if fixed and v.name in fixed:
                self._fixed.append((columns, fixed[v.name] if v.count else encode(fixed[v.name])))
                self.levels[axes] = 1
            else:
                self._movable[columns] = not (v.count or v.labels) and v.low < v.high
        # The variable of each column.
        self._owners = [v for v in space.variables for _ in range(max(v.count, 1))]
        self._bounds = np.array([(v.low, v.high) for v in self._owners]).T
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
        region = copy.copy(self)
        region.previous, region.home = previous, self.space.to_unit(previous[None])[0]
        return region

    def where(self, condition: Callable[[Array], Array]) -> "Region":
        """Return the part of this region whose designs also meet `condition`."""
        region = copy.copy(self)
        region._conditions = (*self._conditions, condition)
        return region

    @property
    def constrained(self) -> bool:
        return bool(self.space.constraints or self._conditions)

    @cached
    def _thin(self) -> bool:
        """Whether points must be projected onto the constraints, since chance would not do."""
        if self.space.has_equality or not self.space.constraints:
            return self.space.has_equality
        designs = self.designs(sobol.uniform(len(self.levels), _THINNEST).T)
        return not self.space.allows(designs, self.given, self.previous).any()

    def designs(self, unit: Array) -> Array:
        designs = self.space.from_unit(unit)
        if self.previous is not None:
            # Mapping there and back must not make a move of 1e-16.
            stays = np.isclose(
                designs, self.previous, rtol=1e-14, atol=1e-15 * np.ptp(self._bounds, axis=0)
            )
            designs = np.where(stays & self._movable, self.previous, designs)
        for columns, value in self._fixed:
            designs[:, columns] = value
        return designs

    def snap(self, unit: Array) -> Array:
        """Return the nearest points that are in the cube, on levels, and on a thin region."""
        unit = np.minimum(np.maximum(unit, 0), 1)
        if self._thin:
            grids = {
                i: partial(_nearest, v) for i, v in enumerate(self._owners) if v.levels is not None
            }
            designs = self._settled(self.designs(unit.reshape(-1, len(self.levels))), grids)
            unit = self.space.to_unit(designs).reshape(unit.shape)
        if self.continuous.all():
            return unit
        level = np.minimum(np.floor(unit * self.levels), self.levels - 1)
        return np.where(self.continuous, unit, (level + 0.5) * self.grain)

    def _settled(
        self,
        designs: Array,
        grids: Mapping[int, Callable[[Array], Array]],
        loose: Array | bool = True,
    ) -> Array:
        """Put columns on their `grids` one by one, while the others keep to the constraints."""
        excess = partial(self.space.excess, given=self.given, previous=self.previous)
        movable = self._movable & loose
        for column in filter(movable.item, grids):
            designs = project(excess, designs, movable, *self._bounds)
            designs[:, column], movable[column] = grids[column](designs[:, column]), False
        return project(excess, designs, movable, *self._bounds)

    def rounded(self, design: Array, digits: int) -> Array | None:
        """Return this design with about so many digits of each range, if that is allowed.

        Values that are fixed, on a grid or left as they were are kept.
        """
        free = (
            np.ones(len(design), dtype=bool) if self.previous is None else design != self.previous
        )
        for columns, _ in self._fixed:
            free[columns] = False
        owners = {i: v for i, v in enumerate(self._owners) if free[i] and v.levels is None}
        for way in (round, math.floor, math.ceil):
            grids = {i: partial(_shortened, v, digits, way) for i, v in owners.items()}
            short = design[None].copy()
            for column, grid in grids.items():
                short[:, column] = grid(short[:, column])
            if not self._meets(short)[0] and self.space.has_equality:
                loose = np.isin(np.arange(len(design)), list(grids))
                short = self._settled(design[None].copy(), grids, loose)
            if self._meets(short)[0] and self.space.keeps_gap(short[0]):
                return short[0]
        return None

    def allows(self, unit: Array) -> Array:
        if not self.constrained:
            return np.ones(len(unit), dtype=bool)
        return self._meets(self.designs(unit))

    def _meets(self, designs: Array) -> Array:
        allowed = self.space.allows(designs, self.given, self.previous)
        for condition in self._conditions:
            allowed[allowed] = condition(designs[allowed])
        return allowed

    def repair(self, unit: Array, reach: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Move forbidden points onto the constraints' boundary, by at most `reach` along one axis.

        Returns the points, and whether each is now allowed.
        """
        unit = self.snap(unit) if self._thin else unit
        allowed = self.allows(unit)
        if allowed.all() or self._thin:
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
        labelled = [bool(variable.labels) for variable in self.space.coordinates]
        # Labels and short lists are taken whole, and the rest share what is left.
        order = sorted(range(len(sizes)), key=lambda i: (not labelled[i], sizes[i]))
        for done, i in enumerate(order):
            fair = room ** (1 / (len(order) - done))
            count = int(sizes[i] if labelled[i] else min(sizes[i], fair + 1e-9))
            if count < min(3, sizes[i]) or count > room:
                return None
            axes[i] = _axis(self.space.coordinates[i], self.levels[i], count)
            room /= count
        return axes

    def scatter(self, count: int, rng: np.random.Generator) -> Array:
        """Return up to `count` allowed points at random, many of them on faces and corners."""
        tries = 16 * count + _RANDOM_TRIES if self.space.constraints else count
        tries = 2 * count if self._thin else tries
        unit = rng.random((tries, len(self.levels)))
        on_face = rng.random(unit.shape) < 1.5 * rng.random((tries, 1)) - 0.4
        # Samples that all lie at the ends of their range would be a poor start.
        on_face &= [c.kind != "samples" for c in self.space.coordinates]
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
            "no design meets them all. Loosen a constraint, a range or a fixed value.",
        )


def _nearest(variable: DesignVariable, values: Array) -> Array:
    return variable.from_unit(variable.to_unit(values))


def _shortened(
    variable: DesignVariable, digits: int, way: Callable[[float], int], values: Array
) -> Array:
    """Round one value to `digits` digits of the range; on a log scale, of itself."""
    value = values.item()
    size = value if variable.log else variable.high - variable.low
    places = digits - math.ceil(math.log10(size))
    short = float(f"{way(round(value * 10.0**places, 3))}e{-places}")
    at_end = value in (variable.low, variable.high)
    return np.clip([value if at_end else short], variable.low, variable.high)


def lattice(axes: Sequence[Array]) -> Array:
    size = math.prod(map(len, axes))
    unit, run = np.empty((size, len(axes))), size
    for i, axis in enumerate(axes):
        run //= len(axis)
        unit[:, i] = np.tile(axis.repeat(run), size // (run * len(axis)))
    return unit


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
