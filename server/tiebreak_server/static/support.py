"""Turn the search's cloud of weighted points into a short list that is as good."""

from dataclasses import replace

import numpy as np

from tiebreak_server.design.region import Region
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.static.ascent import Ascent
from tiebreak_server.static.criterion import Criterion, DesignPoints, Dual

# From bold to timid: the distance within which points merge, the least weight kept, and the
# digits kept of each continuous variable's range.
_TIDINESS = (
    (0.05, 1e-3, 5),
    (0.05, 1e-3, 3),
    (0.02, 1e-4, 6),
    (2e-3, 1e-5, 7),
    (0.02, 0.0, 6),
    (1e-5, 1e-7, 10),
    (0.0, 0.0, 17),
)
# Points lighter than this are dropped one by one if they can be, in at most so many tries.
LIGHT, _MOST_TRIES = 1e-3, 40
# The relative accuracy of a criterion that is to be reported.
TOLERANCE = 1e-8


@immutable(eq=True)
class Scored:
    """A design, with the dual fitted to it."""

    points: DesignPoints
    weights: Array
    dual: Dual
    value: float

    @classmethod
    def locally(
        cls, criterion: Criterion, points: DesignPoints, weights: Array, starts: Dual
    ) -> "Scored":
        dual = criterion.refit(points, weights, starts, TOLERANCE)
        return cls(points, weights, dual, criterion.value(dual))

    def certified(self, criterion: Criterion) -> "Scored":
        """Return this design with the dual sought again from fresh starts."""
        dual = criterion.explore(self.points, self.weights, self.dual, passes=5)
        if criterion.value(dual) < (1 - TOLERANCE) * self.value:
            dual = criterion.refit(self.points, self.weights, dual, TOLERANCE, steps=200)
        return replace(self, dual=dual, value=criterion.worth(dual))


def tidy(ascent: Ascent, starts: Dual, enough: float) -> Scored:
    """Return the simplest form of the current design whose criterion is `enough`, or the best."""
    criterion, tried = ascent.criterion, []
    for distance, least, digits in _TIDINESS:
        kept = ascent.support if least else np.arange(len(ascent.weights))
        if not len(kept):
            kept = np.arange(len(ascent.weights))
        unit, weights = _merged(ascent, kept, distance)
        heavy = weights >= min(least, weights.max())
        designs, weights = combined(_rounded(criterion.region, unit[heavy], digits), weights[heavy])
        if (points := criterion.at(designs)).defined.all():
            tried.append(Scored.locally(criterion, points, weights, starts))
            if tried[-1].value >= enough:
                break
    best = max(tried, key=lambda scored: scored.value)
    return _thinned(criterion, best, min(enough, (1 - 1e-5) * best.value))


def combined(designs: Array, weights: Array) -> tuple[Array, Array]:
    """Return the distinct designs, and their shares of all the weight."""
    distinct, index = np.unique(designs, axis=0, return_inverse=True)
    totals = np.bincount(index.ravel(), weights / weights.max())
    return distinct, totals / totals.sum()


def _thinned(criterion: Criterion, design: Scored, enough: float) -> Scored:
    """Drop each light point that the criterion can do without."""
    points, weights = design.points, design.weights
    kept = np.ones(len(weights), dtype=bool)
    for i in np.argsort(weights)[: min(_MOST_TRIES, (weights < LIGHT).sum())]:
        if criterion.clock.late:
            break
        kept[i] = False
        fewer = criterion.among(points, np.flatnonzero(kept))
        trial = Scored.locally(criterion, fewer, weights[kept] / weights[kept].sum(), design.dual)
        kept[i] = trial.value < enough
        design = design if kept[i] else trial
    return design


def _merged(ascent: Ascent, kept: Array, distance: float) -> tuple[Array, Array]:
    """Replace each cluster by its weighted mean, which changes the fits only to second order."""
    region = ascent.criterion.region
    kept = kept[np.argsort(-ascent.weights[kept])]
    unit, weights = ascent.unit[kept], ascent.weights[kept]
    if region.space.has_lists:
        # Samples in any order are one design.
        unit = region.space.to_unit(region.designs(unit))
    # Near the low end of a range, points that are close can still differ by a large factor.
    reach = distance * np.minimum(1, 10 * np.maximum(unit[:, None], unit)) * region.continuous
    near = (abs(unit[:, None] - unit) <= reach).all(axis=2)
    leaders = np.arange(len(unit))
    for i in range(len(unit)):
        leaders[i] = np.argmax(near[i, : i + 1] & (leaders[: i + 1] == np.arange(i + 1)))
    heads = np.unique(leaders)
    members = (leaders == heads[:, None]) * weights
    totals = members.sum(axis=1)
    centres = unit[heads] + members @ (unit - unit[leaders]) / totals[:, None]
    # A cluster led by a point on the edge of the range stays there.
    centres = np.where(np.isin(unit[heads], (0, 1)), unit[heads], centres)
    shift = 2 * abs(centres - unit[heads]).max(axis=1, keepdims=True)
    centres, allowed = region.repair(centres, shift, ascent.criterion.rng)
    return np.where(allowed[:, None], centres, unit[heads]), totals


def _rounded(region: Region, unit: Array, digits: int) -> Array:
    """Return the designs with numbers that a user can type, where the region allows them."""
    designs = region.designs(unit)
    if digits > 15:
        return designs
    # Next to the start of a time or a dose, each decade needs another digit.
    starts = region.continuous & [c.low >= 0 and not c.log for c in region.space.coordinates]
    nearest = np.where(starts & (unit > 1e-9), unit, 1).min(axis=1)
    for design, more in zip(designs, np.floor(-np.log10(nearest)).tolist(), strict=True):
        if (short := region.rounded(design, min(digits + int(more), 15))) is not None:
            design[:] = short
    return designs
