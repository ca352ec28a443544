"""Why to stop, if at all."""

from collections.abc import Callable

from tiebreak.results import Reason
from tiebreak_server.adaptive import stopping
from tiebreak_server.adaptive.advice import Adviser
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.record import Record
from tiebreak_server.modeling.arrays import Values


def verdict(
    belief: Belief, record: Record, adviser: Callable[[], Adviser], given: Values | None = None
) -> Reason | None:
    """`given` names a group, if the goal must be met for another than the latest reading's."""
    experiment, statuses = belief.experiment, list(record.exceptions.values())
    most_held = 1 if experiment.space.events else stopping.MOST_HELD
    if len(record.streak) >= most_held or "flagged" in statuses or record.uncomputed:
        return "needs_review"
    if belief.fit.misfit:
        return "no_model_fits"
    met = belief.goal_is_met
    if met and given and experiment.file.stop.precision:
        met = stopping.is_precise(experiment, belief.posteriors, belief.log_prob, given)
    if met and belief.fit.allows_verdict and not record.streak:
        return "decided"
    spent = len(record.observations) - statuses.count("retracted")
    remaining = experiment.file.stop.max_observations - spent
    rivalry = stopping.worth_comparing(experiment, belief.posteriors, belief.log_prob)
    if rivalry and adviser().models_are_indistinguishable(remaining):
        return "indistinguishable"
    return "budget_spent" if remaining <= 0 else None
