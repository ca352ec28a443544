"""The local maxima of a score over a region: a scan, then a pattern search from each summit."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tiebreak_server.design.region import Region, lattice
from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import Array

# Maps points of the unit cube to what is maximised there; -inf where that is undefined.
Score = Callable[[Array], Array]

# The first reach of a climb from a point that is on no lattice.
_LOOSE_SPACING = 0.25
# A lattice of more variables than this is so coarse that scattered points join it.
_MOST_ON_LATTICE_ALONE = 3
# A summit below this share of the highest is not worth a climb.
_LOWEST_SUMMIT = 0.3
# A score must be this many times another to be higher by more than rounding.
_HIGHER = 1 + 1e-12
# A point above both its neighbours by this share of the highest score shows detail that the lattice
# cannot follow. So may scores that are all below _NOTHING: a peak could lie between the points.
_ZIGZAG, _NOTHING = 0.15, 1e-9
# Rounds of `ascend` after which the starts can be compared, and that may bring nothing in a row.
_TRIAL_ROUNDS, _PATIENCE = 6, 4
# A climb among many variables ends after so many rounds that gain next to nothing, or under this
# share of what it lacks.
_QUIET_ROUNDS, _BEHIND = 3, 0.1


class Peaks(NamedTuple):
    """Points of the unit cube and the score at each."""

    unit: Array
    height: Array


class Scan:
    """A lattice over the region, and scattered points where a lattice alone would be too coarse.

    `sample` holds allowed points, for a region so thin that the lattice misses it.
    """

    def __init__(
        self, region: Region, budget: int, rng: np.random.Generator, sample: Array
    ) -> None:
        self.region, self.rng = region, rng
        self.axes = axes = region.axes(budget)
        on_lattice = spacing = sample[:0]
        self._allowed = np.empty(0, dtype=bool)
        # True if the scan holds every design, so that there is nothing left to climb.
        self.complete = axes is not None and math.prod(map(len, axes)) == region.size
        if axes is not None:
            on_lattice, spacing = lattice(axes), lattice([_spacing(axis) for axis in axes])
            if self.complete:
                self._allowed = region.allows(on_lattice)
            else:
                on_lattice, self._allowed = region.repair(on_lattice, spacing, rng)
        coarse = region.free.sum() > _MOST_ON_LATTICE_ALONE or self._allowed.sum() < budget / 4
        if coarse and not self.complete:
            sample = np.vstack([sample, region.scatter(budget, rng)])
        elif self.complete or not region.constrained:
            sample = sample[:0]
        self.unit = np.vstack([on_lattice[self._allowed], sample])
        self.spacing = np.vstack([spacing[self._allowed], np.full(sample.shape, _LOOSE_SPACING)])

    def summits(self, heights: Array, most: int) -> Array:
        """Return the indices of points above their lattice neighbours, and the best loose ones."""
        count = int(self._allowed.sum())
        chosen = np.ones(len(heights), dtype=bool)
        if self.axes is not None:
            table = self._table(heights)
            summit = np.ones(table.shape, dtype=bool)
            for i, variable in enumerate(self.region.space.coordinates):
                if not variable.labels:
                    values, marks = table.swapaxes(0, i), summit.swapaxes(0, i)
                    # On a plateau, only the first point counts.
                    rises = values[1:] > values[:-1] * _HIGHER
                    marks[1:] &= rises
                    marks[:-1] &= ~rises
            chosen[:count] = summit.ravel()[self._allowed]
        chosen[count + np.argsort(-heights[count:])[most // 2 :]] = False
        (found,) = np.nonzero(chosen & (heights > _LOWEST_SUMMIT * heights.max()))
        return (
            found[np.argsort(-heights[found])[:most]]
            if len(found)
            else np.array([heights.argmax()])
        )

    def resolves(self, heights: Array) -> bool:
        """Return whether the lattice is fine enough for these heights to show the score's peaks.

        It is not if they are 0 everywhere, or zigzag along a variable near their top.
        """
        if self.axes is None or not 0 < heights.max() < np.inf:
            return self.axes is None
        table, highest = self._table(heights), heights.max()
        for i, coordinate in enumerate(self.region.space.coordinates):
            if not coordinate.labels and len(self.axes[i]) != self.region.levels[i]:
                values = table.swapaxes(0, i)
                spike = np.minimum(values[1:-1] - values[2:], values[1:-1] - values[:-2])
                if np.count_nonzero((spike > _ZIGZAG * highest) & (spike < np.inf)):
                    return False
        return bool(highest > _NOTHING)

    def _table(self, heights: Array) -> Array:
        """Return the heights on the lattice, with an axis for each coordinate."""
        table = np.full(len(self._allowed), -np.inf)
        table[self._allowed] = heights[: np.count_nonzero(self._allowed)]
        return table.reshape([len(axis) for axis in self.axes or ()])

    def _spacing_at(self, unit: Array) -> Array:
        if self.axes is None:
            return np.full(unit.shape, _LOOSE_SPACING)
        columns = zip(self.axes, unit.T, strict=True)
        return np.stack([np.interp(x, axis, _spacing(axis)) for axis, x in columns], axis=1)

    def peaks(
        self, heights: Array, score: Score, starts: Array, precision: float, most: int
    ) -> Peaks:
        """Climb from up to `most` summits of the scan, whose points have `heights`, and `starts`.

        The peaks come highest first.
        """
        summits = self.summits(heights, most)
        unit, height = self.unit[summits], heights[summits]
        if self.complete:
            return Peaks(unit, height)
        spacing = self.spacing[summits]
        if len(starts):
            # A start next to a summit would only repeat its climb.
            apart = (abs(starts[:, None] - unit) > spacing / 2).any(axis=2).all(axis=1)
            apart |= unit.shape[1] > 1
            unit = np.vstack([unit, starts[apart]])
            spacing = np.vstack([spacing, self._spacing_at(starts[apart])])
        unit, height = climb(self.region, score, unit, spacing, precision, self.rng)
        order = np.argsort(-height)
        unit, height, spacing = unit[order], height[order], spacing[order]
        near = (abs(unit[:, None] - unit) <= spacing / 20).all(axis=2)
        first = ~np.tril(near, -1).any(axis=1)
        return Peaks(unit[first], height[first])


def _spacing(axis: Array) -> Array:
    gaps = np.diff(axis, prepend=axis[0], append=axis[-1])
    return np.maximum(gaps[1:], gaps[:-1])


def _stencil(movable: Array, rng: np.random.Generator) -> Array:
    """Return moves within [-1, 1] for the `movable` variables. The first stays in place."""
    count = int(movable.sum())
    if count == 1:
        moves = np.array([0, -1, -2, -3, -4, -5, -6, 1, 2, 3, 4, 5, 6])[:, None] / 6
    else:
        axes = np.vstack([np.eye(count), -np.eye(count)])
        slants = rng.uniform(-1, 1, (2 * count, count)) * rng.uniform(0.3, 1, (2 * count, 1))
        moves = np.vstack([np.zeros((1, count)), axes, axes / 3, slants, -slants])
    stencil = np.zeros((len(moves), len(movable)))
    stencil[:, movable] = moves
    return stencil


def _promised(values: Array, count: int) -> Array:
    """Return what parabolas through a stencil's short moves along each axis say is left to gain."""
    up, down = np.split(values[:, 1 + 2 * count : 1 + 4 * count] - values[:, :1], 2, axis=1)
    # A move that changes nothing has met an edge.
    inside = (up != 0) & (down != 0) & (up + down < 0) & (up + down > -np.inf)
    return np.where(inside, (up - down) ** 2 / -(8 * (up + down)), 0.0).sum(axis=1)


def climb(
    region: Region,
    score: Score,
    unit: Array,
    reach: Array,
    precision: float,
    rng: np.random.Generator,
    rounds: int = 0,
) -> Peaks:
    """Run a pattern search from each point. It needs no gradient, so kinks and edges suit it.

    It ends when the scores around a point differ by less than `precision`, relatively, or after
    `rounds` if that is given.
    """
    unit, reach, height = unit.copy(), reach.copy(), np.full(len(unit), -np.inf)
    movable = region.free
    zoom = 6 if movable.sum() == 1 else 3
    live, count = np.arange(len(unit)), int(movable.sum())
    # What each climb gained in its latest rounds.
    gains = np.full((_QUIET_ROUNDS, len(unit)), np.inf)
    for turn in range(rounds or 25 * math.ceil(math.sqrt(movable.sum()))):
        work.checkpoint()
        stencil = _stencil(movable, rng)
        span = np.maximum(reach[live], region.grain)[:, None]
        trials = unit[live, None] + stencil * span
        if region.home is not None:
            # Where moving has a cost, leaving a variable as it is may be best.
            stays = np.eye(len(movable), dtype=bool)[movable]
            trials = np.hstack([trials, np.where(stays, region.home, unit[live, None])])
            stencil = np.vstack([stencil, stays])
        shape = trials.shape[:2]
        trials = region.snap(trials.reshape(-1, len(movable)))
        trials, allowed = region.repair(trials, 3 * span.repeat(shape[1], axis=0)[:, 0], rng)
        values = np.full(len(trials), -np.inf)
        values[allowed] = score(trials[allowed])
        values, rows = values.reshape(shape), np.arange(len(live))
        best = values.argmax(axis=1)
        best[values[rows, best] <= values[:, 0] * _HIGHER] = 0
        unit[live], height[live] = trials.reshape(*shape, -1)[rows, best], values[rows, best]
        travelling = abs(stencil[best]).max(axis=1) > 0.6 + 0.3 * (zoom == 6)
        reach[live] *= np.where(travelling, 1.5, 1 / zoom)[:, None]
        # What is left to gain is about the spread of the values, over the square of the zoom.
        lowest = np.where(values > -np.inf, values, np.inf).min(axis=1)
        spread = (height[live] - lowest) / (zoom**2 if zoom == 6 else 1)
        top = height.max()
        enough = precision * top + 0.02 * (top - height[live])
        going = (spread > enough) | travelling
        if count > _MOST_ON_LATTICE_ALONE:
            # Among many variables some are at an edge, and some hardly matter. The scores around a
            # point then differ, and it still travels, long after it has stopped rising.
            gains[turn % _QUIET_ROUNDS, live] = height[live] - values[:, 0]
            enough += _BEHIND * (top - height[live])
            going &= ~(gains[:, live].sum(axis=0) + _promised(values, count) < enough)
            # Climbs that have met would only find the same peak.
            near = (abs(unit[live, None] - unit) <= reach[live, None] / 2).all(axis=2)
            rank = np.argsort(np.argsort(-height, kind="stable"))
            going &= ~(near & (rank < rank[live, None])).any(axis=1)
        finest = (span[:, 0] <= np.maximum(region.grain, 1e-12)).all(axis=1) & (best == 0)
        if not len(live := live[going & ~finest]):
            break
    return Peaks(unit, height)


def ascend(
    region: Region,
    score: Score,
    starts: Peaks,
    reach: Array,
    precision: float,
    rng: np.random.Generator,
    rounds: int,
) -> Peaks:
    """Improve points by coordinate exchange, which needs far fewer scores than `climb` does.

    Each round tries every coordinate on its own, and then the best moves of all of them together.
    Only the best point goes on after the first rounds.
    """
    unit, height, reach = starts.unit.copy(), starts.height.copy(), reach.copy()
    stalled = np.zeros(len(unit))
    for turn in range(rounds):
        for i in range(len(unit)) if turn < _TRIAL_ROUNDS else [int(height.argmax())]:
            if stalled[i] < _PATIENCE:
                work.checkpoint()
                before = height[i]
                unit[i], height[i] = _exchange(region, score, unit[i], before, reach[i], rng)
                if region.space.has_lists:
                    # Sort the samples, and take up any slack that the gap left in their points.
                    tidy = region.space.to_unit(region.designs(unit[[i]]))[0]
                    unit[i] = np.where(
                        [c.kind == "samples" for c in region.space.coordinates], tidy, unit[i]
                    )
                stalled[i] = (stalled[i] + 1) * (height[i] - before <= precision * abs(before) / 4)
    return Peaks(unit, height)


def _exchange(
    region: Region,
    score: Score,
    point: Array,
    height: float,
    reach: Array,
    rng: np.random.Generator,
) -> tuple[Array, float]:
    """Return a point that is no worse, and its score. Each coordinate's `reach` is adapted."""
    (free,) = np.nonzero(region.free)
    axes, step = np.eye(len(point))[free], np.maximum(reach, region.grain)[free]
    # A step either way, and a leap to anywhere, which often means an end of the range.
    leap = rng.uniform(-0.2, 1.2, len(free)) - point[free]
    moves = np.array([step, -step, leap])[:, :, None] * axes
    trials, values = _tried(region, score, point, height, moves.reshape(-1, len(point)), rng)
    trials, values = trials.reshape(moves.shape), values.reshape(3, -1)
    best, each = values.argmax(axis=0), np.arange(len(free))
    helped = values[best, each] > height
    reach[free] = np.minimum(step * np.where(helped, 1.3, 0.45), 0.5)
    gains = np.where(helped, values[best, each] - height, 0.0)
    singles = (trials[best, each] - point)[np.argsort(-gains)[: helped.sum()]]
    if not len(singles):
        return point, height
    # The best move, the best few, and all; two coordinates may well be after the same gain.
    sums = singles.cumsum(axis=0)
    some = sums[np.unique(np.geomspace(1, len(sums), 5).round().astype(int)) - 1]
    trials, values = _tried(region, score, point, height, np.vstack([some, sums[-1] / 2]), rng)
    return (trials[values.argmax()], values.max()) if values.max() > height else (point, height)


def _tried(
    region: Region,
    score: Score,
    point: Array,
    height: float,
    moves: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    trials, allowed = region.repair(
        region.snap(point + moves), abs(moves).max(axis=1, keepdims=True), rng
    )
    values = np.where(allowed, height, -np.inf)
    if (new := allowed & (trials != point).any(axis=1)).any():
        values[new] = score(trials[new])
    return trials, values
