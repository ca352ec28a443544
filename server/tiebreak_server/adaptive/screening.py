"""Find the rows of a table that are surprising, given all the others.

Deletion residuals name the suspects. The particles are reweighted to leave all of them out at once,
so that they cannot hide each other, and each is then judged as a live reading would be.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from tiebreak_server.adaptive import surprise
from tiebreak_server.adaptive.belief import Belief, log_probabilities
from tiebreak_server.checking.linearisation import Linearisation
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.predictive.data import Data

# The chance that a clean table, however long, has a row flagged.
_FALSE_ALARMS = 1e-3
# A suspect's deletion residual, in robust sds of all the residuals, is within this of the score
# that would be surprising. A free noise level swells to hide bad rows, by up to the second factor.
_MARGIN, _SWELLING = 1.1, 2.4
_FEWEST_FOR_SCALE, _MAD_TO_SD = 6, 1.483
# Leaving suspects out can reveal others. This bounds the rounds of that, and the rows in each.
_ROUNDS, _MOST_SUSPECTS = 3, 1000
# So many suspects that prove ordinary are counted again before the next is judged.
_MOST_READMITTED = 8


def surprising_rows(before: Belief, after: Belief, new: Data) -> list[int]:
    """`after` is `before` with `new` absorbed."""
    experiment, posteriors, log_prob = after.experiment, after.posteriors, after.log_prob
    threshold = min(surprise.THRESHOLD, _FALSE_ALARMS / len(new))
    if any(posterior.predictive.ordered for posterior in posteriors):
        # A row that moved a state cannot be left out, so its residual alone must tell.
        residuals = Linearisation(posteriors[after.leader]).deletion_residuals().values()
        worst = np.fmax.reduce(np.abs(list(residuals)))[-len(new) :]
        return np.flatnonzero(2 * ndtr(-worst) < threshold / len(residuals)).tolist()
    kept, suspects = np.ones(len(new), dtype=bool), np.arange(0)
    for _ in range(_ROUNDS):
        found = _suspects(posteriors[int(np.argmax(log_prob))], int(kept.sum()), threshold)
        if not len(found := np.flatnonzero(kept)[found]):
            break
        kept[found], suspects = False, np.concatenate([found, suspects])
        posteriors = _without(before, posteriors, new[found], new[kept])
        log_prob = log_probabilities(experiment, posteriors)
        if not kept.any():
            break
    flagged = []
    for i, row in enumerate(work.steps(suspects.tolist(), "Screening the rows")):
        reading = new[row : row + 1]
        if surprise.is_surprising(posteriors, log_prob, reading, threshold):
            flagged.append(row)
        elif 0 < len(suspects) - 1 - i <= _MOST_READMITTED:
            both = posteriors[0].data + reading
            posteriors = tuple(posterior.update(reading, both) for posterior in posteriors)
            log_prob = log_probabilities(experiment, posteriors)
    return sorted(flagged)


def _without(
    before: Belief, posteriors: Sequence[Posterior], removed: Data, kept: Data
) -> tuple[Posterior, ...]:
    """Reweight each posterior. One that the removed rows had pulled too far is fitted again."""
    both = before.data + kept
    return tuple(
        posterior.without(removed, both) or (start.update(kept, both) if len(kept) else start)
        for start, posterior in zip(before.posteriors, posteriors, strict=True)
    )


def _suspects(leader: Posterior, count: int, threshold: float) -> Array:
    """Return the suspects among the last `count` rows of the data, the mildest first."""
    excess = np.zeros(len(leader.data))
    continuous = [name for name, family in leader.model.families.items() if not family.discrete]
    for name, residuals in Linearisation(leader).deletion_residuals().items():
        size, scale = abs(residuals), 1.0
        if np.isfinite(size).sum() >= _FEWEST_FOR_SCALE:
            scale = _MAD_TO_SD * float(np.nanmedian(size))
            scale = max(scale, 1 / _SWELLING if name in continuous else 1.0)
        # One wild row can drag the fit away from all the rest, so the worst is judged unscaled.
        worst = size == np.fmax.reduce(size[-count:])
        excess = np.fmax(excess, size / np.where(worst, min(scale, 1.0), scale))
    order = np.argsort(excess[-count:], kind="stable")[-_MOST_SUSPECTS:]
    return order[
        excess[-count:][order] > -ndtri(threshold / 2 / len(leader.model.families)) - _MARGIN
    ]
