"""When to stop, and why. docs/adaptive.md gives the reasons for each threshold."""

import math
from collections.abc import Sequence

import numpy as np

from tiebreak.results import Summary
from tiebreak_server.adaptive.fit import PLAUSIBLE
from tiebreak_server.adaptive.quantities import quantities, summarise
from tiebreak_server.design import information
from tiebreak_server.design.candidates import Candidates
from tiebreak_server.design.goals import GOALS
from tiebreak_server.design.information import moments
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling.arrays import Values
from tiebreak_server.modeling.experiment import Experiment

# This many held readings in a row need review.
MOST_HELD = 3
# Models cannot be told apart if, over the rest of the budget, the best design is expected to move
# their log odds by less than these: through the shape of the noise, and through their predictions.
_SHAPE_NATS, _PREDICTION_NATS = 1.0, 0.05
_SCREENING_ERROR = 4e-3
# The models are compared closely at about this many designs, or points of runs.
_MOST_COMPARED = 32
_LEAST_HORIZON, _LEAST_OBSERVATIONS = 1_000, 8


def goal_is_met(
    experiment: Experiment, posteriors: Sequence[Posterior], log_prob: Sequence[float]
) -> bool:
    stop, goal = experiment.file.stop, GOALS[experiment.goal]
    if goal.about_model and not _has_winner(posteriors, log_prob, stop.probability):
        return False
    if not len(posteriors[0].data) or any(posterior.unreliable for posterior in posteriors):
        return False
    if goal.about_parameters and stop.precision:
        return is_precise(experiment, posteriors, log_prob)
    return goal.about_model


def is_precise(
    experiment: Experiment,
    posteriors: Sequence[Posterior],
    log_prob: Sequence[float],
    given: Values | None = None,
) -> bool:
    """A target that is one group's value is that of `given`, or else of the latest reading."""
    data, wanted = posteriors[0].data, experiment.file.stop.precision
    given = given or {name: data[-1:].settings[name] for name in experiment.given}
    found: dict[str, list[tuple[float, Summary]]] = {}
    for posterior, log_p in zip(posteriors, log_prob, strict=True):
        if log_p > PLAUSIBLE:
            values, weights = quantities(posterior, given if posterior.model.group_targets else {})
            for name in wanted.keys() & values.keys():
                found.setdefault(name, []).append(
                    (math.exp(log_p), summarise(values[name], weights))
                )
    for name, own in found.items():
        shares, means, sds = np.transpose([(p, summary.mean, summary.sd) for p, summary in own])
        # A stated target is one quantity in all the models, so their disagreement counts too.
        between = (means - np.average(means, weights=shares)) ** 2 * (
            name in experiment.file.targets
        )
        if not max(sds.max(), np.average(sds**2 + between, weights=shares) ** 0.5) <= wanted[name]:
            return False
    return bool(found) or GOALS[experiment.goal].about_model


def _has_winner(posteriors: Sequence[Posterior], log_prob: Sequence[float], wanted: float) -> bool:
    """Return whether the leader passes even with each rival's odds raised by two errors."""
    top = max(log_prob)
    if wanted == 1 or math.exp(top) < wanted:
        return False
    leader = log_prob.index(top)
    against = sum(
        math.exp(min(log_p - top + 2 * math.hypot(p.error, posteriors[leader].error), 9))
        for m, (p, log_p) in enumerate(zip(posteriors, log_prob, strict=True))
        if m != leader
    )
    return 1 / (1 + against) >= wanted


def contenders(log_prob: Sequence[float], wanted: float) -> list[int]:
    """Return the fewest models whose probabilities together reach `wanted`."""
    chosen, total = [], 0.0
    for m in sorted(range(len(log_prob)), key=log_prob.__getitem__, reverse=True):
        chosen.append(m)
        total += math.exp(log_prob[m])
        if total >= min(wanted, 1 - 1e-9):
            break
    return chosen


def worth_comparing(
    experiment: Experiment, posteriors: Sequence[Posterior], log_prob: Sequence[float]
) -> bool:
    """Return whether there are rivals left, and enough data to ask if they can be told apart."""
    stop, goal = experiment.file.stop, GOALS[experiment.goal]
    if not goal.about_model or stop.probability == 1:
        return False
    if any(posterior.unreliable for posterior in posteriors):
        return False
    if (
        goal.about_parameters
        and stop.precision
        and not is_precise(experiment, posteriors, log_prob)
    ):
        return False
    rivals = [posteriors[m] for m in contenders(log_prob, stop.probability)]
    parameters = max(len(rival.model.prior.names) for rival in rivals)
    return len(rivals) > 1 and len(rivals[0].data) >= _LEAST_OBSERVATIONS + 2 * parameters


def most_information_if_alike(log_prob: Sequence[float], models: list[int]) -> float:
    """Return the most information that screening could show if `models` were alike.

    That is its own error, and all that there is to learn about the other models.
    """
    others = [log_p for m, log_p in enumerate(log_prob) if m not in models and log_p > -math.inf]
    leader = math.exp(log_prob[models[0]])
    return _SCREENING_ERROR * leader * (1 - leader) + sum(math.exp(x) * (1 - x) for x in others)


def are_indistinguishable(
    predictive: PosteriorPredictive, region: Candidates, remaining: int
) -> bool:
    """Return whether no design can separate these models, now or once it is repeated."""
    horizon = max(remaining, _LEAST_HORIZON)
    few = region.designs[np.linspace(0, len(region.designs) - 1, 5).astype(int)]
    # Most pairs of models fail on a few designs and particles, at little cost.
    for designs, particles, slack in ((few, 128, 6), (region.designs, 2048, 1)):
        mean, spread, noise = moments.of(predictive, designs, particles)
        # The mean of many readings has this variance.
        apart = moments.divergences(mean, spread + noise / horizon + 1e-18 * mean**2 + 1e-300)
        if not np.nanmax(apart, initial=0) < slack * _PREDICTION_NATS:
            return False
    some = designs[:: -(-len(designs) * predictive.experiment.space.points // _MOST_COMPARED)]
    # Models can agree at each design by chance, and still tie the designs together differently.
    if moments.joint_divergence(predictive, some, 2048, horizon) > _PREDICTION_NATS:
        return False
    about_model = information.measure(predictive, some, information.FINE, False).model
    # For models this close, I(M; Y) is their KL times the chance that two draws differ, over 2.
    divergence = 2 * np.nanmedian(about_model) / (1 - (predictive.probabilities**2).sum())
    return bool(divergence * _LEAST_HORIZON < _SHAPE_NATS)
