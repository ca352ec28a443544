"""The search for the optimal design: add every peak of s, then take a Newton step in the weights.

A few anchors, spread over the region, always keep a little weight, which shrinks with the gap.
They make each fit unique even where the optimum is singular. The Newton step then gives tiny
weights to the points that would otherwise rise above the criterion, which picks, among the tied
fits, those that give the tightest bound.
"""

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.static.contest import INFINITE
from tiebreak_server.static.criterion import Criterion, Rivals
from tiebreak_server.static.peaks import Peaks, Scan
from tiebreak_server.static.weights import Quadratic

# The anchors' total weight at a gap of 1, and the least that it falls to.
_ANCHORED, _LEAST_ANCHORED = 0.4, 1e-6
# A peak this many times the criterion is beyond what a quadratic model describes.
_TOWERING = 30.0


class Ascent:
    """The current design, `unit` and `weights`, whose first `anchors` points are the anchors."""

    def __init__(self, criterion: Criterion) -> None:
        self.criterion = criterion
        moving = int((criterion.region.levels != 1).sum())
        whole = criterion.space.size <= 512
        self.scan = Scan(criterion, 512 if whole else min(2048, 128 * 4 ** max(0, moving - 1)))
        parameters = max(len(contest.box.names) for contest in criterion.contests)
        self.unit = self._spread(2 * parameters + 1 + 4 * moving)
        self.anchors = len(self.unit)
        self.weights = np.full(self.anchors, 1 / self.anchors)
        self.sites = criterion.at(criterion.space.from_unit(self.unit))
        self.rivals = criterion.explore(self.sites, self.weights, None, passes=1)
        self.value = criterion.value(self.rivals)
        # The least maximum of s so far, and the rivals that gave it.
        self.upper, self.witness = np.inf, self.rivals
        self.peaks = Peaks(self.unit[:0], self.weights[:0])
        self._leads = self.unit[:0]
        self._anchored = 1.0
        self._sluggish = 0

    def _spread(self, count: int) -> Array:
        """Return up to `count` points of the region, each as far as can be from those before."""
        sample = self.criterion.sample
        chosen, distance = [0], np.full(len(sample), np.inf)
        for _ in range(min(count, len(sample)) - 1):
            distance = np.minimum(distance, ((sample - sample[chosen[-1]]) ** 2).sum(axis=1))
            chosen.append(int(distance.argmax()))
        return sample[chosen]

    @property
    def gap(self) -> float:
        return float(np.clip(1 - self.value / self.upper, 0, 1)) if self.upper > 0 else 0.0

    @property
    def support(self) -> Array:
        """The indices of the points that have weight on their own merit."""
        lower = self._lower(self._anchored, len(self.weights))
        return np.flatnonzero(self.weights > 1.001 * lower)

    def _lower(self, anchored: float, count: int) -> Array:
        return (np.arange(count) < self.anchors) * (anchored / self.anchors)

    def survey(self) -> None:
        """Find the peaks of s for the current rivals."""
        starts = np.vstack([self.unit[self.support], self._leads])
        precision = max(0.003 * self.gap, 1e-8)
        most = 8 + self.anchors + len(starts)
        self.peaks = self.scan.peaks(self.rivals, starts, precision, most)
        if self.peaks.height[0] < self.upper or self.value > self.upper:
            self.upper, self.witness = float(self.peaks.height[0]), self.rivals

    def correct(self, peaks: Peaks) -> None:
        """Accept the result of a closer look at the witness."""
        missed = peaks.height > self.upper * (1 + 1e-5)
        self._leads = np.vstack([self._leads, peaks.unit[missed]])
        self.upper = float(peaks.height[0])

    def adopt(self, rivals: Rivals) -> None:
        """Continue with these fits to the current design."""
        self.rivals, self.value = rivals, self.criterion.value(rivals)

    @property
    def tolerance(self) -> float:
        """The relative accuracy that fits need: s errs by about its square root."""
        return float(np.clip(1e-4 * self.gap * self._anchored, 1e-14, 1e-6))

    def step(self) -> None:
        """Improve the design, given the last survey."""
        level = max(self.value, self.criterion.floor)
        # A high peak that Newton steps do not lower often marks a fit stranded on a plateau.
        too_high = self.peaks.height > (1.5 if self._sluggish >= 3 else _TOWERING) * level
        new = _absent(self.peaks.unit[too_high], self.unit[: self.anchors])
        urgent = self.gap > 0.3 or self.peaks.height[0] >= INFINITE
        if urgent and (len(new) or (too_high.any() and self._sluggish >= 3)):
            self._anchor(new[: self.anchors])
            self._sluggish = 0
        else:
            self._newton(np.vstack([self.unit, self._candidates()]))
            self._sluggish = self._sluggish + 1 if self.value < 1.005 * level else 0

    def _anchor(self, new: Array) -> None:
        criterion = self.criterion
        self.anchors += len(new)
        added = np.full(len(new), max(self._anchored, self.gap / 10) / self.anchors)
        self.unit = np.vstack([new, self.unit])
        self.weights = np.concatenate([added, self.weights * (1 - added.sum())])
        self.sites = criterion.at(criterion.space.from_unit(self.unit))
        rivals = criterion.refit(self.sites, self.weights, self.rivals, self.tolerance)
        self.adopt(criterion.explore(self.sites, self.weights, rivals, passes=1))

    def _candidates(self) -> Array:
        """Return the peaks, and points on the way to them from the support."""
        region = self.criterion.region
        peaks = self.peaks.unit[self.peaks.height > (1 - 3 * self.gap) * self.value]
        support = self.unit[self.support]
        if not len(peaks) or not len(support):
            return _absent(peaks, self.unit)
        ways = peaks[((support[:, None] - peaks) ** 2).sum(axis=2).argmin(axis=1)] - support
        between = support + np.array([0.15, 0.4, 0.7])[:, None, None] * ways
        between = region.snap(between.reshape(-1, support.shape[1]))
        reach = abs(ways).max(axis=1, keepdims=True)
        between, allowed = region.repair(between, np.tile(reach, (3, 1)), self.criterion.rng)
        return _absent(np.vstack([peaks, between[allowed]]), self.unit)

    def _newton(self, unit: Array) -> None:
        criterion = self.criterion
        sites = criterion.at(criterion.space.from_unit(unit))
        if not sites.defined.all():
            unit, sites = unit[sites.defined], criterion.among(sites, np.flatnonzero(sites.defined))
        start = np.concatenate([self.weights, np.zeros(len(unit) - len(self.weights))])
        scale = max(self.value, 1e-6 * min(self.upper, INFINITE), criterion.floor)
        model = Quadratic.at(criterion, sites, start, self.rivals, scale)
        wanted = max(_ANCHORED * self.gap**1.5, self._anchored / 100, _LEAST_ANCHORED)
        anchored = min(self._anchored, wanted)
        goal, shares = model.maximise(self._lower(anchored, len(unit)))
        shares = np.split(shares, np.cumsum([len(fits.atoms) for fits in self.rivals])[:-1])
        length = 1.0
        for _ in range(6):
            weights = start + length * (goal - start) if length < 1 else goal
            (used,) = np.nonzero(weights)
            mixed = [
                fits._replace(share=(1 - length) * fits.share + length * share)
                for fits, share in zip(self.rivals, shares, strict=True)
            ]
            trial = criterion.among(sites, used)
            rivals = criterion.refit(trial, weights[used], mixed, self.tolerance)
            gained = criterion.value(rivals) - self.value
            promised = float(model.value(weights)) - self.value
            if gained >= 0.1 * max(promised, 0) - 10 * self.tolerance * scale:
                break
            slope = scale * model.slopes(start) @ (weights - start)
            length *= float(np.clip(slope / (slope - gained) / 2, 0.15, 0.5))
        self._anchored += length * (anchored - self._anchored)
        self.unit, self.weights, self.sites = unit[used], weights[used], trial
        self.adopt(rivals)
        self.debug = (length, gained, promised)


def _absent(points: Array, present: Array) -> Array:
    """Return the distinct `points` that are not among those `present`."""
    both = np.vstack([present, points])
    same = (abs(points[:, None] - both) < 1e-11).all(axis=2)
    return points[same.argmax(axis=1) == len(present) + np.arange(len(points))]
