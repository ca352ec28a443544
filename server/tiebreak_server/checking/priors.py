"""How much the models' probabilities owe to the widths of their priors.

Widths are those of the normal scores. For a normal or a lognormal prior that is its sd; a bounded
prior keeps its bounds, and moves its weight towards them or away.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp, softmax

from tiebreak.results import Sensitivity, Variation
from tiebreak_server.checking.findings import chance_in_words
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import Array

_FACTORS = (0.1, 0.5, 2.0, 10.0)
# A verdict is owed to the priors' widths if they give the leader more than these nats over a rival,
# and it would otherwise lead by less than these odds.
_WINDFALL, _BARE_LEAD = 2.0, 2.0
# Particles that would move by less than this many sds are only reweighted.
_SMALL_MOVE = 0.1
# At most so many are moved; fewer where each likelihood is an integral.
_MOST, _FEW = 2048, 256
# A score with more than this posterior variance has its tails, beyond so many sds, sampled apart.
_LOOSELY_KNOWN, _CORE = 0.02, 2.0


# The mean and covariance of a posterior's scores.
Moments = tuple[Array, Array]


def excess_width(posterior: Posterior) -> float:
    """Return the nats of evidence that a model loses by priors vaguer than one reading.

    O'Hagan's fractional Bayes factor spends 1 / n of the likelihood on training the prior. Along an
    axis where the n readings hold k times the prior's information, that gains log(1 + k / n) / 2.
    """
    if not (posterior.cloud.alive and len(posterior.data)):
        return 0.0
    variances = np.clip(np.linalg.eigvalsh(posterior.cloud.moments()[1]), 1e-30, 1)
    return float(np.log1p((1 / variances - 1) / len(posterior.data)).sum() / 2)


def owed_to_width(posteriors: Sequence[Posterior], log_prob: Sequence[float]) -> str:
    """Return a sentence that names the prior to which the leader owes its lead, if there is one."""
    leader = posteriors[first := int(np.argmax(log_prob))]
    own = excess_width(leader)
    for rival, log_p in zip(posteriors, log_prob, strict=True):
        windfall = excess_width(rival) - own if rival is not leader else 0.0
        if windfall > _WINDFALL and log_prob[first] - log_p - windfall < math.log(_BARE_LEAD):
            return (
                f"{leader.model.name} leads {rival.model.name} only because the prior of "
                f"{_vaguest(rival, leader)} in {rival.model.name} is so wide. Amend it to the "
                "values that you find plausible, or measure more."
            )
    return ""


def _vaguest(rival: Posterior, leader: Posterior) -> str:
    """Return the parameter that the data have narrowed most, beyond its twin in the leader."""

    def narrowing(posterior: Posterior) -> dict[str, float]:
        variances = np.diagonal(posterior.cloud.moments()[1]) + 1e-300
        return dict(zip(posterior.model.prior.names, -np.log(variances), strict=True))

    theirs, ours = narrowing(rival), narrowing(leader)
    return max(theirs, key=lambda name: theirs[name] - ours.get(name, 0.0))


def _log_evidence_change(
    posterior: Posterior, moments: Moments, parameter: str, factor: float
) -> float:
    """Return the change in log Z if one score's prior were N(0, factor^2), by importance sampling.

    The particles are first shifted and stretched as a normal posterior would be, so that they cover
    the new posterior. That is a change of variables, so the result holds for any shape.
    """
    cloud, names = posterior.cloud, posterior.model.prior.names
    if parameter not in names or not (cloud.alive and len(posterior.data)):
        return 0.0
    j, (mean, covariance) = names.index(parameter), moments
    variance = min(covariance[j, j], 1.0) + 1e-300
    stretch = (1 + variance * (factor**-2 - 1)) ** -0.5
    own, log_weights = _moved(posterior, moments, j, factor, mean[j] * stretch**2, stretch)
    if factor > 1 and variance > _LOOSELY_KNOWN:
        # The likelihood may level off on one side. The tails then stretch as far as the prior does.
        far, log_far = _moved(posterior, moments, j, factor, mean[j], factor / math.sqrt(variance))
        reach = _CORE * stretch * math.sqrt(variance)
        core, tails = (abs(z - mean[j] * stretch**2) < reach for z in (own, far))
        log_weights = np.concatenate([log_weights[core], log_far[~tails]])
    return float(logsumexp(log_weights))


def _moved(
    posterior: Posterior, moments: Moments, j: int, factor: float, centre: float, stretch: float
) -> tuple[Array, Array]:
    """Stretch and centre the cloud along score j. Return that score, and the log weights."""
    cloud, (mean, covariance) = posterior.cloud, moments
    scores, weights, log_likelihood = cloud.points.scores, cloud.weights, cloud.log_likelihood
    move = centre - mean[j] + (stretch - 1) * (scores[j] - mean[j])
    moves = move**2 @ weights > _SMALL_MOVE**2 * covariance[j, j]
    count = _FEW if posterior.predictive.integrates else _MOST
    if moves and len(cloud) > count:
        few = cloud.resample(count)
        scores, log_likelihood, move = scores[:, few], log_likelihood[few], move[few]
        weights = np.full(count, 1 / count)
    moved, log_weights = scores, np.log(weights)
    if moves:
        moved = scores + (covariance[j] / covariance[j, j])[:, None] * move
        values = posterior.model.prior.from_normal(moved)
        found = posterior.predictive.log_likelihood(values, len(weights), posterior.data)
        log_weights += found - log_likelihood + math.log(stretch)
    log_weights += ((scores**2).sum(axis=0) - (moved**2).sum(axis=0)) / 2
    log_weights += moved[j] ** 2 * (1 - factor**-2) / 2 - math.log(factor)
    return moved[j], np.where((weights > 1e-200) & (log_weights < np.inf), log_weights, -np.inf)


def sensitivity(posteriors: Sequence[Posterior], log_prob: Sequence[float]) -> Sensitivity:
    models = [posterior.model.name for posterior in posteriors]

    def probabilities(changes: Sequence[float] | float) -> dict[str, float]:
        return dict(zip(models, softmax(np.add(log_prob, changes)).tolist(), strict=True))

    parameters = list(dict.fromkeys(n for p in posteriors for n in p.model.prior.names))
    fitted = [(posterior, posterior.cloud.moments()) for posterior in posteriors]
    variations = [
        Variation(name, c, probabilities([_log_evidence_change(*own, name, c) for own in fitted]))
        for name in work.steps(parameters, "Varying the priors")
        for c in _FACTORS
    ]
    leader = models[int(np.argmax(log_prob))]
    message = "No model has a prior to vary."
    if variations:
        worst = min(variations, key=lambda variation: variation.probabilities[leader])
        message = owed_to_width(posteriors, log_prob) or (
            f"{leader} has {chance_in_words(worst.probabilities[leader])} at the least, when the "
            f"prior of {worst.parameter} is {worst.factor:g} times as wide."
        )
    fractional = probabilities([excess_width(posterior) for posterior in posteriors])
    return Sensitivity(probabilities(0.0), fractional, variations, message)
