"""Why to stop, if at all."""

from collections.abc import Callable

from tiebreak.results import Reason
from tiebreak_server.adaptive import stopping
from tiebreak_server.adaptive.advice import Adviser
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.record import Record


def verdict(belief: Belief, record: Record, adviser: Callable[[], Adviser]) -> Reason | None:
    experiment, statuses = belief.experiment, list(record.exceptions.values())
    if len(record.streak) >= stopping.MOST_HELD or "flagged" in statuses or record.uncomputed:
        return "needs_review"
    if belief.fit.misfit:
        return "no_model_fits"
    if belief.goal_is_met and belief.fit.allows_verdict and not record.streak:
        return "decided"
    spent = len(record.observations) - statuses.count("retracted")
    remaining = experiment.file.stop.max_observations - spent
    rivalry = stopping.worth_comparing(experiment, belief.posteriors, belief.log_prob)
    if rivalry and adviser().models_are_indistinguishable(remaining):
        return "indistinguishable"
    return "budget_spent" if remaining <= 0 else None
