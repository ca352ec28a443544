"""The designs that one search may choose from, and a well-spread set of them to start with."""

import itertools
import math
from functools import lru_cache

import numpy as np

from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.problems import problem
from tiebreak_server.predictive import admission

# Names and encoded values, in a form that can key a cache.
Settings = tuple[tuple[str, float], ...]

# A region with no more designs than this is searched in full.
_MOST_LISTED = 5_000
# The number of starting designs, by the number of variables that are free.
_STARTS = {1: 257, 2: 441}
_MANY_STARTS = 1_024
_LAST_RESORT = 2**17


class Region:
    """A search moves in the unit cube, which `designs` maps to the variables' own values."""

    def __init__(
        self, experiment: Experiment, given: Settings, fixed: Settings, previous: Settings
    ) -> None:
        self.experiment, self.space = experiment, experiment.space
        self.given = {name: np.float64(value) for name, value in given}
        self._previous = np.array([value for _, value in previous]) if previous else None
        self._fixed = [(self.space.names.index(name), value) for name, value in fixed]
        # How many values each variable can take.
        self.sizes = np.array(
            [
                1 if v.name in dict(fixed) else math.inf if v.levels is None else len(v.levels)
                for v in self.space.variables
            ]
        )
        self.free = np.flatnonzero(self.sizes > 1)
        self._has_holes = False
        self.unit, self.complete = self._starts()
        self.listed = self.designs(self.unit)
        defined = admission.defined(experiment, self.listed, self.given)
        if not defined.all():
            if not defined.any():
                admission.refuse_undefined(experiment, self.listed[0], self.given)
            self.unit, self.listed, self._has_holes = self.unit[defined], self.listed[defined], True
        self.space.cost(self.listed, self.given)
        self._anchor = self.unit[((self.unit - self.unit.mean(axis=0)) ** 2).sum(axis=1).argmin()]

    def designs(self, unit: Array) -> Array:
        designs = self.space.from_unit(unit)
        for column, value in self._fixed:
            designs[:, column] = value
        return designs

    def allows(self, unit: Array) -> Array:
        return self.space.allows(self.designs(unit), self.given, self._previous)

    def repair(self, unit: Array) -> Array:
        """Pull points that break a constraint towards the region's middle, until they do not."""
        unit = np.clip(unit, 0, 1)
        if self.space.constraints:
            unit = self._pulled(unit, np.broadcast_to(self._anchor, unit.shape))
        if self._has_holes:
            defined = admission.defined(self.experiment, self.designs(unit), self.given)
            unit[~defined] = self._anchor
        return unit

    def _pulled(self, unit: Array, anchors: Array) -> Array:
        (broken,) = np.nonzero(~self.allows(unit))
        inside, outside = anchors[broken], unit[broken]
        for _ in range(12 if len(broken) else 0):
            middle = (inside + outside) / 2
            allowed = self.allows(middle)[:, None]
            inside, outside = np.where(allowed, middle, inside), np.where(allowed, outside, middle)
        unit[broken] = inside
        return unit

    def _starts(self) -> tuple[Array, bool]:
        """Return allowed points, and whether they are all that there are."""
        total = math.prod(self.sizes.tolist())
        complete = total <= _MOST_LISTED
        if complete or len(self.free) in _STARTS:
            unit = self._lattice(total if complete else _STARTS[len(self.free)])
        else:
            unit = self._scatter(_MANY_STARTS)
        allowed = self.allows(unit)
        if complete or allowed.all():
            return self._some(unit[allowed]), complete
        pool = self._lattice(total) if total <= _LAST_RESORT else self._scatter(_LAST_RESORT)
        pool = self._some(pool[self.allows(pool)])
        if total <= _LAST_RESORT and len(pool) <= _MOST_LISTED:
            return pool, True
        anchors = pool[np.linspace(0, len(pool) - 1, len(unit)).astype(int)]
        # Half of the points that fall outside move to the boundary, where optima often lie.
        unit = np.where((allowed | (np.arange(len(unit)) % 2 == 0))[:, None], unit, anchors)
        return np.unique(self._pulled(unit, anchors), axis=0), False

    @staticmethod
    def _some(unit: Array) -> Array:
        if not len(unit):
            raise problem(
                "search.constraints",
                "no design meets them all. Loosen a constraint, a range or a fixed value; if "
                "variables must sum to a total, leave one out and compute it under define.",
            )
        return unit

    def _lattice(self, count: float) -> Array:
        """Return a grid of about `count` points, which takes every level where it can."""
        axes: list[Array] = [np.array([0.5])] * len(self.sizes)
        every = count >= math.prod(self.sizes.tolist())
        for left, i in zip(
            itertools.count(len(self.free), -1), sorted(self.free, key=self.sizes.item)
        ):
            share = max(round(count ** (1 / left)), 2)
            if every or self.sizes[i] <= share or self.space.variables[i].labels:
                axes[i] = (np.arange(self.sizes[i]) + 0.5) / self.sizes[i]
            else:
                axes[i] = np.linspace(0, 1, share)
            count /= len(axes[i])
            axes[i] = axes[i][:: -(-len(axes[i]) // _MOST_LISTED)]
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))

    def _scatter(self, count: int) -> Array:
        """Return quasi-random points. Many lie on faces and corners, and some near the origin."""
        unit = sobol.uniform(len(self.sizes), count).T.copy()
        quarter = count // 4
        unit[: 2 * quarter] = unit[: 2 * quarter] * 1.3 - 0.15
        unit[2 * quarter : 3 * quarter] = unit[2 * quarter : 3 * quarter] * 4 - 1.5
        unit[3 * quarter + quarter // 2 :] **= 3
        return np.clip(unit, 0, 1)


region = lru_cache(maxsize=128)(Region)
