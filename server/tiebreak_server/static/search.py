"""Run the ascent until a design passes its certificate.

The certificate has two sides. The criterion is that of the very design returned, with the dual
sought again from fresh starts. The upper bound is the maximum of s on a finer scan than the
search used. Their ratio is the efficiency bound.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from tiebreak.results import Progress, describe
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.problems import problem
from tiebreak_server.static import limits
from tiebreak_server.static.ascent import LIST_PRECISION, Ascent
from tiebreak_server.static.criterion import Criterion, Dual
from tiebreak_server.static.scan import SensitivityScan
from tiebreak_server.static.support import Scored, tidy

# The search aims at this part of the gap that the target allows, so that points settle too.
_AIM = 0.25
# It settles for so many times that once headway slows, or if rounds are dear.
_IDLE_AIM, _LAST_AIM = 3, 3.6
# Rounds without headway after which the search has stalled.
_PATIENCE = 10
# At this gap the design has its shape, and a rugged criterion is first searched for better fits.
_NEARLY = 0.1
# An upper bound within this factor of the criterion's floor means that no design is worth anything.
_NOTHING = 100
# The certificate's scan may take this many elements of work, and so many points.
_SCAN_WORK, _MOST_SCANNED = 20_000_000, 300_000

Reason = Literal["target_reached", "stalled", "round_limit", "time_limit"]


@immutable(eq=True)
class Outcome:
    design: Scored
    # No design's criterion is above `upper`, the maximum of s for the dual `certificate`.
    upper: float
    certificate: Dual
    reason: Reason


class Search:
    def __init__(
        self, criterion: Criterion, target: float, progress: Callable[[Progress], None] | None
    ) -> None:
        self.criterion, self.target, self.progress = criterion, target, progress
        self.scan = SensitivityScan(criterion, _fine_budget(criterion))
        self.ascent = Ascent(criterion, self.scan)
        self.rounds, self._challenged = 0, False
        self._examined: Dual | None = None
        self._interval = self._next_challenge = _PATIENCE + 2

    def run(self) -> Outcome | None:
        """Return the certified design; None if the criterion is 0 for every design."""
        ascent, criterion = self.ascent, self.criterion
        slack = 1 - self.target
        aim, setbacks, starts = _AIM * slack, 0, None
        while True:
            reason = self._advance(aim)
            if self._hidden_peak(aim) and reason is None:
                continue
            if ascent.upper <= _NOTHING * criterion.floor:
                return None
            self._refuse_pole()
            enough = min(ascent.upper * (1 - 2.5 * aim), ascent.value * (1 - aim / 10))
            draft = tidy(
                ascent, criterion.pooled(ascent.dual, starts) if starts else ascent.dual, enough
            )
            design = draft.certified(criterion)
            if design.value >= self.target * ascent.upper:
                return Outcome(design, ascent.upper, ascent.certificate, "target_reached")
            # Finding that a better fit was missed is progress, and anything else a setback.
            if design.value >= (1 - aim) * draft.value:
                aim, setbacks = aim / 4, setbacks + 1
            if reason in ("time_limit", "round_limit") or setbacks > 2:
                if design.value <= criterion.floor:
                    return None
                return Outcome(design, ascent.upper, ascent.certificate, reason or "stalled")
            starts = design.dual
            self._challenge(starts)

    def _advance(self, aim: float) -> Reason | None:
        """Take steps until the gap is at most `aim`, or return why it could not be."""
        ascent, floor = self.ascent, self.criterion.floor
        idle, marks = 0, (-np.inf, np.inf)
        while True:
            ascent.survey()
            if self.rounds >= _PATIENCE and self.rounds % 2 and ascent.gap > aim:
                ascent.blend()
            if reason := self._count_round():
                return reason
            dear = ascent.crowded or (self.criterion.rugged and self.criterion.space.has_lists)
            allowed = aim * (_LAST_AIM if dear else _IDLE_AIM if idle else 1)
            if ascent.gap <= allowed or ascent.upper <= _NOTHING * floor:
                return None
            idle += 1
            headway = 0.1 * min(ascent.gap * ascent.upper, max(ascent.value, floor))
            if ascent.value > marks[0] + headway or ascent.upper < marks[1] - headway:
                idle, marks = 0, (ascent.value, ascent.upper)
            if idle >= _PATIENCE * (4 if ascent.crowded else 1):
                return "stalled"
            ascent.step()
            early = self.criterion.rugged and not self._challenged and ascent.gap < _NEARLY
            if (early or self.rounds >= self._next_challenge) and self._challenge():
                marks = (-np.inf, np.inf)

    def _count_round(self) -> Reason | None:
        self.rounds += 1
        clock = self.criterion.clock
        if self.progress:
            self.progress(
                Progress(
                    self.rounds,
                    self.criterion.reported(self.ascent.value)[0],
                    1 - self.ascent.gap,
                    clock.seconds,
                )
            )
        if clock.late:
            return "time_limit"
        return "round_limit" if self.rounds >= limits.ROUNDS.most else None

    def _challenge(self, starts: Dual | None = None) -> bool:
        """Seek better fits to the search's own design. Return whether they mattered.

        While they do, this is repeated often, so that no rounds are spent on a false optimum.
        """
        ascent, before = self.ascent, self.ascent.value
        mattering = 0.1 * ascent.gap * before
        if starts is None:
            passes, self._challenged = 1 if self.criterion.rugged and self._challenged else 2, True
            ascent.reopen(
                self.criterion.explore(ascent.points, ascent.weights, ascent.dual, passes)
            )
        else:
            ascent.reopen(self.criterion.pooled(ascent.dual, starts))
        mattered = before - ascent.value > mattering
        # With a large support, a round costs far more than a challenge, and creates new fits.
        self._interval = 1 if ascent.crowded else 2 if mattered else 2 * self._interval
        self._next_challenge = self.rounds + self._interval
        return mattered

    def _hidden_peak(self, aim: float) -> bool:
        """Look closely at s for the certificate. Return whether the search had missed a peak."""
        ascent = self.ascent
        if ascent.certificate is self._examined:
            return False
        self._examined, before = ascent.certificate, ascent.upper
        starts, precision = ascent.unit[ascent.support], 1e-3 * (1 - self.target)
        precision *= LIST_PRECISION if self.criterion.space.has_lists else 1
        ascent.correct(self.scan.peaks(ascent.certificate, starts, precision, 48 + 2 * len(starts)))
        return ascent.upper > max(before * (1 + aim), self.criterion.floor)

    def _refuse_pole(self) -> None:
        """Refuse a criterion that grows without limit towards some design."""
        ascent, region = self.ascent, self.criterion.region
        unit = ascent.peaks.unit[0]
        moves = 1e-9 * np.eye(len(unit))[region.continuous]
        probes = region.snap(np.vstack([unit, unit + moves, unit - moves]))
        heights = self.criterion.sensitivity_at(probes, ascent.dual)
        falls = (heights[1:] < 0.9 * heights[0]).reshape(2, -1).all(axis=0)
        if falls.any() and heights[0] < 2 * ascent.value:
            design = describe(region.space.decode(region.designs(probes[:1])[0]))
            raise problem(
                "design",
                f"the criterion grows without limit near {design}, so no design is the best. "
                "End the range short of that point, or give the noise a floor.",
            )


def _fine_budget(criterion: Criterion) -> int:
    """Return the size of the certificate's scan: every design if that is affordable."""
    affordable = max(1024, _SCAN_WORK // criterion.width)
    if criterion.space.size <= min(affordable, _MOST_SCANNED):
        return int(criterion.space.size)
    moving = int(criterion.region.free.sum())
    return min(1024 if moving == 1 else 4096 * moving, max(affordable, 1024 * moving))
