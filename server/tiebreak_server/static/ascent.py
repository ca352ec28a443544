"""The search for the optimal design: add every peak of s, then take a Newton step in the weights.

A few anchors, spread over the region, always keep a little weight, which shrinks with the gap.
They make each fit unique even where the optimum is singular. The Newton step then gives tiny
weights to the points that would otherwise rise above the criterion, which picks, among the tied
fits, those that give the tightest bound.
"""

from collections import deque

import numpy as np

from tiebreak_server.design.optimiser import Peaks
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.static.criterion import Criterion, DesignPoints, Dual, efficiency_bound
from tiebreak_server.static.inner import INFINITE
from tiebreak_server.static.programmes import minimax_shares
from tiebreak_server.static.scan import SensitivityScan
from tiebreak_server.static.weights import Quadratic

# The anchors' total weight at a gap of 1, and the least that it falls to.
_ANCHORED, _LEAST_ANCHORED = 0.4, 1e-6
# A peak this many times the criterion is beyond what a quadratic model describes.
_TOWERING = 30.0
# New points are offered at these parts of the way to a peak, for at most so many peaks.
_FRACTIONS, _MOST_MOVED = np.array([-1.0, -0.3, 0.25, 0.6, 1.6, 3.0]), 24
# The part of the Newton step taken at each attempt. The last is accepted whatever it gains.
_LENGTHS = (1.0, 1.0, 1.0, 0.3, 0.1)
# The size of the search's own scan, by the number of variables that move.
_SCANS = (128, 128, 512, 2048)
# A climb over whole runs is dear, and most end at the same few runs: make fewer and rougher ones.
_LIST_CLIMBS, LIST_PRECISION = 6, 15
# So is one among more variables than a scan can resolve. The certificate still makes them all.
_FEW_CLIMBS, _ROUGHER = 16, 5
# After so many steps in a row that gain under this share, the fits are suspected, not the weights.
_SLUGGISH, _LEAST_GAIN = 3, 0.005
# Armijo's rule: a step is taken if it gains this share of what the model promised.
_SUFFICIENT = 0.1
# Rugged fits go on improving from round to round, by about this share of the criterion.
_ROUGH = 2e-5
# The duals of so many rounds may be blended, if that promises to close this share of the gap.
_REMEMBERED, _TIGHTER = 16, 0.2
# A support of more points than this stands for a density, as a fitted break point gives. To keep it
# small, only heavy points then move, and only peaks with this share of the highest's excess join.
_CROWDED, _HEAVY, _WORTH_ADDING = 40, 0.02, 0.5


class Ascent:
    """The current design, `unit` and `weights`, whose first `anchors` points are the anchors."""

    def __init__(self, criterion: Criterion, fine: SensitivityScan) -> None:
        self.criterion = criterion
        moving = int(criterion.region.free.sum())
        whole = fine.scan.complete and criterion.space.size <= criterion.whole_scan
        self.scan = fine if whole else SensitivityScan(criterion, _SCANS[min(moving, 3)])
        self.unit = self._spread(2 * criterion.parameters + 1 + 4 * moving)
        self.anchors = len(self.unit)
        self.weights = np.full(self.anchors, 1 / self.anchors)
        self.points = criterion.at(criterion.region.designs(self.unit))
        self.dual = criterion.explore(self.points, self.weights, None, passes=1)
        self.value = criterion.value(self.dual)
        # The least maximum of s so far, and the dual that gave it.
        self.upper, self.certificate = np.inf, self.dual
        self.peaks = Peaks(self.unit[:0], self.weights[:0])
        self._leads = self._blended = self.unit[:0]
        self._recent: deque[tuple[Dual, Array]] = deque(maxlen=_REMEMBERED)
        self._anchored = 1.0
        self._sluggish = 0
        self._bundle = criterion.bundle()
        # The curvature that recent steps met, over what the model predicted.
        self._caution = 1.0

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
        return 1 - efficiency_bound(self.value, self.upper)

    @property
    def support(self) -> Array:
        """The indices of the points that have weight on their own merit."""
        lower = self._lower(self._anchored, len(self.weights))
        return np.flatnonzero(self.weights > 1.001 * lower)

    @property
    def crowded(self) -> bool:
        return len(self.support) > _CROWDED

    def _lower(self, anchored: float, count: int) -> Array:
        return (np.arange(count) < self.anchors) * (anchored / self.anchors)

    def survey(self) -> None:
        """Find the peaks of s for the current dual."""
        starts = np.vstack([self.unit[self.support], self._leads])
        mixture = self._bundle.mixed(self.dual)
        self.peaks = self._peaks(mixture, starts, 8 + self.anchors + len(starts))
        if self.peaks.height[0] < self.upper or self.value > self.upper:
            self.upper, self.certificate = float(self.peaks.height[0]), mixture
        self._recent.append((mixture, self.peaks.unit))

    def _peaks(self, dual: Dual, starts: Array, most: int) -> Peaks:
        precision = max(0.003 * self.gap, 1e-8)
        if self.criterion.space.has_lists:
            precision, most = LIST_PRECISION * precision, _LIST_CLIMBS
        elif self.criterion.region.free.sum() >= len(_SCANS):
            precision, most = _ROUGHER * precision, min(most, _FEW_CLIMBS)
        return self.scan.peaks(dual, starts, precision, most)

    def blend(self) -> None:
        """Bound the criterion by a mixture of recent duals.

        Where fits swing from round to round, each errs at other points, and the errors cancel.
        """
        criterion = self.criterion
        duals, peaks = zip(*self._recent, strict=True)
        unit = np.unique(np.vstack([self.unit, *peaks, self._blended]), axis=0)
        points = criterion.at(criterion.region.designs(unit))
        heights = np.array([criterion.sensitivity(points, dual) for dual in duals]).T / self.upper
        heights = heights.clip(0, _TOWERING)
        shares = minimax_shares(heights)
        if (heights @ shares).max() < 1 - _TIGHTER * self.gap:
            dual, starts = criterion.blend(duals, shares), self.unit[self.support]
            found = self._peaks(dual, starts, 8 + 2 * len(starts))
            self._blended = found.unit
            if self.value <= found.height[0] < self.upper:
                self.upper, self.certificate = float(found.height[0]), dual

    def correct(self, peaks: Peaks) -> None:
        """Accept the result of a closer look at the certificate."""
        missed = peaks.height > self.upper * (1 + 1e-5)
        self._leads = np.vstack([self._leads, peaks.unit[missed]])
        self.upper = float(peaks.height[0])

    def adopt(self, dual: Dual) -> None:
        """Continue with these fits to the current design."""
        self.dual, self.value = dual, self.criterion.value(dual)

    def _refit(self, dual: Dual) -> Dual:
        return self.criterion.refit(self.points, self.weights, dual, self.tolerance, gap=self.gap)

    def reopen(self, dual: Dual) -> None:
        """Adopt fits from a wider search, and give the anchors weight to suit the new gap."""
        self.adopt(self._refit(dual))
        added = 0.25 * _ANCHORED * self.gap**1.5 - self._anchored
        if added > self._anchored:
            self.weights = (1 - added) * self.weights + self._lower(added, len(self.weights))
            self._anchored += added * (1 - self._anchored)
            self.adopt(self._refit(self.dual))

    @property
    def tolerance(self) -> float:
        """The relative accuracy that fits need: s errs by about its square root."""
        return float(np.clip(1e-4 * self.gap * self._anchored, 1e-14, 1e-6))

    def step(self) -> None:
        """Improve the design, given the last survey."""
        level = max(self.value, self.criterion.floor)
        # A high peak that Newton steps do not lower often marks a fit stranded on a plateau.
        too_high = self.peaks.height > (1.5 if self._sluggish >= _SLUGGISH else _TOWERING) * level
        new = _absent(self.peaks.unit[too_high], self.unit[: self.anchors])
        urgent = self.gap > 0.3 or self.peaks.height[0] >= INFINITE
        if urgent and (len(new) or (too_high.any() and self._sluggish >= _SLUGGISH)):
            self._anchor(new[: self.anchors])
            self._sluggish = 0
        else:
            self._newton(np.vstack([self.unit, self._candidates()]))
            slow = self.value < (1 + _LEAST_GAIN) * level
            self._sluggish = self._sluggish + 1 if slow else 0

    def _anchor(self, new: Array) -> None:
        criterion = self.criterion
        self.anchors += len(new)
        added = np.full(len(new), max(self._anchored, self.gap / 10) / self.anchors)
        self.unit = np.vstack([new, self.unit])
        self.weights = np.concatenate([added, self.weights * (1 - added.sum())])
        self.points = criterion.at(criterion.region.designs(self.unit))
        self.adopt(criterion.explore(self.points, self.weights, self._refit(self.dual), passes=1))

    def _candidates(self) -> Array:
        """Return the peaks, and points around the support that let it move in any direction."""
        region = self.criterion.region
        peaks = self.peaks.unit[self.peaks.height > (1 - 3 * self.gap) * self.value]
        support, weights = self.unit[self.support], self.weights[self.support]
        if self.crowded:
            excess = self.peaks.height - self.value
            peaks = self.peaks.unit[excess > _WORTH_ADDING * excess[0]]
            support, weights = support[weights > _HEAVY], weights[weights > _HEAVY]
        if not len(peaks) or not len(support):
            return _absent(peaks, self.unit)
        # Each peak draws the heaviest of the points nearest to it.
        nearest = ((support[:, None] - peaks) ** 2).sum(axis=2).argmin(axis=1)
        order = np.argsort(-weights)
        drawn = order[np.sort(np.unique(nearest[order], return_index=True)[1])][:_MOST_MOVED]
        ways = peaks[nearest[drawn]] - support[drawn]
        reach = abs(ways).max(axis=1, keepdims=True)
        moves = _FRACTIONS[:, None, None] * ways
        if (axes := np.eye(ways.shape[1])[region.free]).shape[0] > 1:
            moves = np.vstack([moves, np.vstack([axes, -axes])[:, None] * reach / 2])
        near = region.snap((support[drawn] + moves).reshape(-1, ways.shape[1]))
        near, allowed = region.repair(near, np.tile(reach, (len(moves), 1)), self.criterion.rng)
        return _absent(np.vstack([peaks, near[allowed][: 10 * _MOST_MOVED]]), self.unit)

    def _newton(self, unit: Array) -> None:
        """Step to the model's maximum. A step that disappoints adds its fits to the bundle."""
        criterion, bundle = self.criterion, self._bundle
        unit, points, smooth = self._model(unit)
        start, noise = (
            smooth.centre,
            max(10 * self.tolerance, _ROUGH * criterion.rugged) * smooth.scale,
        )
        wanted = max(_ANCHORED * self.gap**1.5, self._anchored / 100, _LEAST_ANCHORED)
        anchored = min(self._anchored, wanted)
        for attempt, length in enumerate(_LENGTHS):
            model = bundle.bounded(smooth, points)
            caution = self._caution * 2**attempt
            goal, shares = model.maximise(self._lower(anchored, len(unit)), caution)
            weights = (1 - length) * start + length * goal
            (used,) = np.nonzero(weights)
            trial, starts = criterion.among(points, used), bundle.starts(self.dual, shares)
            dual = criterion.refit(trial, weights[used], starts, self.tolerance, gap=self.gap)
            bend, before = model.bend(weights), model.linear(start)
            met = smooth.mixed(weights, shares) - bundle.value(dual)
            self._calibrate(met, bend, noise)
            promised = model.linear(weights) - caution * bend - before
            enough = before + min(_SUFFICIENT * promised, 2 * promised) - noise
            if criterion.value(dual) >= enough or length == _LENGTHS[-1]:
                break
            bundle.add(trial, weights[used], self.dual, dual)
        self._anchored += length * (anchored - self._anchored)
        self.unit, self.weights, self.points = unit[used], weights[used], trial
        self.adopt(dual)

    def _model(self, unit: Array) -> tuple[Array, DesignPoints, Quadratic]:
        """Model the criterion on the defined points of `unit`, which starts with the design."""
        criterion = self.criterion
        points = criterion.at(criterion.region.designs(unit))
        if not points.defined.all():
            unit, points = (
                unit[points.defined],
                criterion.among(points, np.flatnonzero(points.defined)),
            )
        centre = np.concatenate([self.weights, np.zeros(len(unit) - len(self.weights))])
        scale = max(self.value, 1e-6 * min(self.upper, INFINITE), criterion.floor)
        return unit, points, criterion.quadratic(points, centre, self.dual, scale)

    def _calibrate(self, met: float, predicted: float, noise: float) -> None:
        """Compare what the dual gained by moving with what the model predicted."""
        if min(met, predicted) > 10 * noise:
            self._caution = float(np.clip(np.sqrt(self._caution * met / predicted), 0.3, 10))


def _absent(points: Array, present: Array) -> Array:
    """Return the distinct `points` that are not among those `present`."""
    both = np.vstack([present, points])
    same = (abs(points[:, None] - both) < 1e-14).all(axis=2)
    return points[same.argmax(axis=1) == len(present) + np.arange(len(points))]
