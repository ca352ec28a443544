"""Run the ascent until a design passes its certificate.

The certificate has two sides. The criterion is that of the very design returned, with rivals
sought again from fresh starts. The upper bound is the maximum of s on a finer scan than the
search used. Their ratio is the efficiency bound.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tiebreak_server.static import limits
from tiebreak_server.static.ascent import Ascent
from tiebreak_server.static.criterion import Criterion, Rivals
from tiebreak_server.static.peaks import Peaks, Scan
from tiebreak_server.static.result import Progress, Reason
from tiebreak_server.static.support import Scored, pooled, tidy

# The search aims at this part of the gap that the target allows, so that points settle too.
_AIM = 0.2
# Rounds without headway after which the search has stalled.
_PATIENCE = 10


@dataclass(frozen=True)
class Outcome:
    design: Scored
    # No design's criterion is above `upper`, the maximum of s for the rivals in `witness`.
    upper: float
    witness: Rivals
    reason: Reason


class Search:
    def __init__(
        self, criterion: Criterion, target: float, progress: Callable[[Progress], None] | None
    ) -> None:
        self.criterion, self.target, self.progress = criterion, target, progress
        self.ascent = Ascent(criterion)
        self.scan = Scan(criterion, _fine_budget(criterion))
        self.rounds = 0
        self._examined: Rivals | None = None

    def run(self) -> Outcome | None:
        """Return the certified design; None if the criterion is 0 for every design."""
        ascent, criterion = self.ascent, self.criterion
        aim = final = _AIM * (1 - self.target)
        starts, setbacks = None, 0
        while True:
            reason = self._advance(aim)
            if aim > final and reason is None:
                aim = max(final, 0.3 * self._challenge())
                continue
            if self._hidden_peak() and reason is None:
                continue
            if ascent.upper <= 100 * criterion.floor:
                return None
            enough = max(ascent.upper * (1 - 2 * final), ascent.value * (1 - final))
            enough = min(enough, ascent.value * (1 - final / 10))
            draft = tidy(ascent, pooled(ascent.rivals, starts) if starts else ascent.rivals, enough)
            design = draft.certified(criterion)
            if design.value >= self.target * ascent.upper:
                return Outcome(design, ascent.upper, ascent.witness, "target_reached")
            misled = design.value < (1 - final) * draft.value
            setbacks += not misled
            if reason in ("time_limit", "round_limit") or setbacks > 2:
                if design.value <= criterion.floor:
                    return None
                return Outcome(design, ascent.upper, ascent.witness, reason or "stalled")
            starts = design.rivals
            drop = self._challenge(starts)
            final = final if misled else final / 4
            aim = max(final, 0.3 * drop)

    def _advance(self, aim: float) -> Reason | None:
        """Take steps until the gap is at most `aim`, or return why it could not be."""
        ascent, idle = self.ascent, 0
        marks = (-np.inf, np.inf)
        while True:
            ascent.survey()
            self.rounds += 1
            if self.progress:
                seconds = self.criterion.clock.seconds
                self.progress(Progress(self.rounds, ascent.value, 1 - ascent.gap, seconds))
            if self.criterion.clock.late:
                return "time_limit"
            if self.rounds >= limits.ROUNDS.most:
                return "round_limit"
            if ascent.gap <= aim or ascent.upper <= 100 * self.criterion.floor:
                return None
            headway = 0.1 * min(ascent.gap * ascent.upper, max(ascent.value, self.criterion.floor))
            idle += 1
            if ascent.value > marks[0] + headway or ascent.upper < marks[1] - headway:
                idle, marks = 0, (ascent.value, ascent.upper)
            if idle >= _PATIENCE:
                return "stalled"
            ascent.step()

    def _challenge(self, starts: Rivals | None = None) -> float:
        """Seek better fits to the search's own design. Return how far its criterion fell."""
        ascent, criterion = self.ascent, self.criterion
        before, rivals = ascent.value, ascent.rivals
        if starts is None:
            rivals = criterion.explore(ascent.sites, ascent.weights, rivals, passes=2)
        else:
            rivals = pooled(rivals, starts)
        ascent.adopt(criterion.refit(ascent.sites, ascent.weights, rivals, ascent.tolerance))
        return 1 - ascent.value / before if before > 0 else 0.0

    def _hidden_peak(self) -> bool:
        """Look closely at s for the witness. Return whether the search had missed a peak."""
        ascent = self.ascent
        if ascent.witness is self._examined:
            return False
        self._examined, before = ascent.witness, ascent.upper
        ascent.correct(self.peaks(ascent.witness))
        return ascent.upper > max(before * (1 + _AIM * (1 - self.target)), self.criterion.floor)

    def peaks(self, rivals: Rivals) -> Peaks:
        starts = self.ascent.unit[self.ascent.support]
        precision = 1e-3 * (1 - self.target)
        return self.scan.peaks(rivals, starts, precision, most=48 + 2 * len(starts))


def _fine_budget(criterion: Criterion) -> int:
    """Return the size of the certificate's scan: every design if that is affordable."""
    affordable = max(1024, 20_000_000 // criterion.width)
    if criterion.space.size <= min(affordable, 300_000):
        return int(criterion.space.size)
    moving = int((criterion.region.levels != 1).sum())
    return min(1024 if moving == 1 else 4096 * moving, max(affordable, 1024 * moving))
