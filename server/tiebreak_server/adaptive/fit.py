"""When a session checks its models against the readings, and what it keeps of the result."""

import math
from collections.abc import Callable, Sequence

from tiebreak_server.checking import adequacy, findings, priors
from tiebreak_server.checking.examination import Examination
from tiebreak_server.design.goals import GOALS
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.experiment import Experiment

# A model less probable than this is neither checked nor held to a target precision.
PLAUSIBLE = math.log(1e-3)
# With `confirm = false`: a model fails below the first p-value, and is doubtful below the second.
_MISFIT, _DOUBTFUL = 1e-4, 5e-3
# The fit is first checked at this many readings. It is checked again when they have grown by these
# factors: usually, once the goal is met, and while there are signs of a misfit.
_FIRST_CHECK, _USUALLY, _ONCE_MET, _IF_WORRIED = 12, 1.7, 1.2, 1.02
_WORRYING_ODDS, _WORRYING_P = 2.0, 0.05


@immutable(eq=True)
class FitCheck:
    """The latest check. It is repeated when there is cause, not at every step."""

    rows: int = 0
    leader: int = -1
    goal_is_met: bool = False
    # True if the leader would win, but has yet to survive its test.
    confirming: bool = False
    worried: bool = False
    # Each is empty, or says: how the leader may not fit; how the closest model does not, if none
    # does; and to which prior the leader owes its lead.
    doubt: str = ""
    misfit: str = ""
    vagueness: str = ""
    # The leader, if it has survived its test, and how large a misfit that may have missed.
    survivor: int | None = None
    room: float = 0.0

    @property
    def allows_verdict(self) -> bool:
        return not (self.confirming or self.doubt or self.vagueness)

    def still_confirming(self, rows: int, leader: int, examination: Examination) -> bool:
        """Return whether a test plainly goes on, which spares looking for every kind of misfit."""
        routine = leader == self.leader and not self.worried and rows < self.rows * _USUALLY
        return routine and examination.is_unremarkable and not examination.passed

    def is_due(self, rows: int, leader: int, goal_is_met: bool) -> bool:
        if self.confirming or self.vagueness or (goal_is_met and not self.goal_is_met):
            return True
        if leader != self.leader and (goal_is_met or self.worried):
            return True
        growth = _IF_WORRIED if self.worried else _ONCE_MET if goal_is_met else _USUALLY
        return rows >= max(self.rows * growth, _FIRST_CHECK * (not self.worried))


def check(
    experiment: Experiment,
    posteriors: Sequence[Posterior],
    log_prob: Sequence[float],
    goal_is_met: bool,
    examine: Callable[[int], Examination],
) -> FitCheck:
    leader, rows = log_prob.index(max(log_prob)), len(posteriors[0].data)
    if not rows:
        return FitCheck()
    confirm = experiment.file.stop.confirm

    def fails(m: int) -> bool:
        if confirm:
            return examine(m).failed
        return adequacy.p_value(posteriors[m]) < _MISFIT

    if confirm:
        worried, doubtful = examine(leader).odds > _WORRYING_ODDS, examine(leader).doubtful
    else:
        p_value = adequacy.p_value(posteriors[leader])
        worried, doubtful = p_value < _WORRYING_P, p_value < _DOUBTFUL
    doubt = findings.where(examine(leader)) if doubtful else ""
    misfit = _misfit(posteriors, log_prob, fails, examine) if doubtful else ""
    would_win = confirm and goal_is_met and GOALS[experiment.goal].about_model
    vagueness = priors.owed_to_width(posteriors, log_prob) if would_win else ""
    confirming = would_win and not (vagueness or misfit or examine(leader).passed)
    survivor = leader if would_win and not (confirming or vagueness or doubt) else None
    room = 0.0 if survivor is None else examine(leader).room
    return FitCheck(
        rows, leader, goal_is_met, confirming, worried, doubt, misfit, vagueness, survivor, room
    )


def _misfit(
    posteriors: Sequence[Posterior],
    log_prob: Sequence[float],
    fails: Callable[[int], bool],
    examine: Callable[[int], Examination],
) -> str:
    """If no model fits, say how the closest does not. An unreliable one might have fitted."""
    if any(posterior.unreliable for posterior in posteriors):
        return ""
    best = [float(posterior.cloud.log_likelihood.max()) for posterior in posteriors]
    closest = best.index(max(best))
    # Wide priors can make the one model that fits improbable.
    candidates = [m for m, log_p in enumerate(log_prob) if log_p > PLAUSIBLE or m == closest]
    if not all(map(fails, candidates)):
        return ""
    return f"The closest is {posteriors[closest].model.name}: {findings.where(examine(closest))}."
