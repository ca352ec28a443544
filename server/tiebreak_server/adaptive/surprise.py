"""Judge whether a reading is too improbable to count without a second look."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tiebreak_server.adaptive import adequacy
from tiebreak_server.design.information.base import table
from tiebreak_server.design.posterior_predictive import Sample, thin
from tiebreak_server.inference.cloud import weighted_mean
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.observation import ABOVE, BELOW, EXACT
from tiebreak_server.predictive.data import MISSING, Data
from tiebreak_server.predictive.readings import log_probability, tails

# A reading is surprising if its two-sided tail probability, averaged over models, is below this.
THRESHOLD = 1e-5
# A few particles are trusted to show that a tail probability is above this.
_PLAINLY_ORDINARY = 1e-3
# Two readings agree if they differ by less than this many sds of such a difference.
_AGREEMENT = 3.3
_MOST_REFITS = 12

Fit = tuple[Sequence[Posterior], Sequence[float]]


def _sample_at(posterior: Posterior, row: Data, count: int) -> Sample:
    return thin(posterior, row.settings, count)


def is_surprising(posteriors: Sequence[Posterior], log_prob: Sequence[float], row: Data) -> bool:
    measured = [name for name in row.responses if row.readings[name][0] != MISSING]
    ranked = sorted(range(len(log_prob)), key=log_prob.__getitem__, reverse=True)
    ranked = [m for m in ranked if log_prob[m] > math.log(THRESHOLD / 100)]
    rough: dict[int, dict[str, tuple[float, float]]] = {}
    for m in ranked:
        rough[m] = _rough_tails(_sample_at(posteriors[m], row, 256), row, measured)
        if math.exp(log_prob[m]) * min(map(min, rough[m].values())) > _PLAINLY_ORDINARY:
            return False
    # Each response gets an equal share of the threshold.
    threshold = THRESHOLD / len(measured)
    for name in measured:
        tail = 0.0
        for m in ranked:
            at_most, at_least = rough[m][name]
            chance = min(at_most, at_least)
            if not chance > _PLAINLY_ORDINARY:
                event = _as_extreme(posteriors[m], row, name, at_least < at_most)
                chance = math.exp(posteriors[m].log_chance(event, math.log(threshold / 100)))
            tail += 2 * math.exp(log_prob[m]) * chance
            if tail >= threshold:
                break
        else:
            return True
    return False


def _rough_tails(sample: Sample, row: Data, names: list[str]) -> dict[str, tuple[float, float]]:
    responses, found = sample.predict({}).responses, {}
    for name in names:
        both = np.empty((2, len(sample)))
        both[0], both[1] = tails(responses[name], *row.readings[name])
        at_most, at_least = weighted_mean(both, sample.weights).tolist()
        found[name] = (at_most, at_least) if at_most >= 0 else (0.0, 0.0)
    return found


def _as_extreme(posterior: Posterior, row: Data, name: str, high: bool) -> Data:
    """Return the event that the response is at least as high, or as low, as in `row`."""
    side, y = row.readings[name]
    if side != EXACT:
        return row.with_reading(name, side, y)
    step = float(posterior.model.families[name].discrete)
    return row.with_reading(name, *((ABOVE, y - step) if high else (BELOW, y + step)))


def agree(leader: Posterior, first: Data, second: Data) -> bool:
    """Return whether two readings at one design differ by no more than noise would explain."""
    sample = _sample_at(leader, second, 256)
    compared = False
    for name, distribution in sample.predict({}).responses.items():
        (side_1, y_1), (side_2, y_2) = first.readings[name], second.readings[name]
        if side_1 == MISSING or side_2 == MISSING:
            continue
        compared = True
        location, scale = distribution.location_scale(distribution.axis)
        gap = distribution.axis.forward(y_2) - distribution.axis.forward(y_1)
        if distribution.discrete:
            # On the scale of square roots, a count's noise hardly depends on its level.
            scale, gap = scale / (2 * np.sqrt(location + 1e-12)), np.sqrt(y_2) - np.sqrt(y_1)
            scale = np.maximum(scale, 0.5 if distribution.support()[1] is np.inf else 0.15)
        noise = math.sqrt(weighted_mean(table(scale**2, 1, len(sample)), sample.weights)[0])
        # A reading beyond a limit agrees with anything on that side of it.
        if side_1 * gap > 0 or side_2 * gap < 0 or y_1 == y_2:
            continue
        if not abs(gap) <= _AGREEMENT * math.sqrt(2) * noise:
            return False
    return compared


def surprising_rows(fit: Fit, new: Data, refit: Callable[[Data], Fit]) -> list[int]:
    """Return the rows of `new` that are surprising, each given all the other data.

    fit: the models with all of `new`. refit: the models with only some of its rows.
    """
    kept, cleared = np.ones(len(new), dtype=bool), np.zeros(len(new), dtype=bool)
    for _ in range(_MOST_REFITS):
        suspects, chances = _suspects(fit, new, kept, cleared)
        if not len(suspects):
            break
        kept[suspects[0]] = False
        without = refit(new[kept])
        if is_surprising(*without, new[suspects[:1]]):
            fit = without
        else:
            kept[suspects[0]] = cleared[suspects[0]] = True
            if cleared.sum() == 2:
                break
    else:
        suspects, chances = _suspects(fit, new, kept, cleared)
        kept[suspects[chances < THRESHOLD]] = False
    return np.flatnonzero(~kept).tolist()


def _suspects(fit: Fit, new: Data, kept: Array, cleared: Array) -> tuple[Array, Array]:
    """Return the rows that may be surprising, worst first, with rough tail probabilities."""
    leader = fit[0][int(np.argmax(fit[1]))]
    (rows,) = np.nonzero(kept & ~cleared)
    if not len(rows):
        return rows, np.zeros(0)
    scores = np.fmax.reduce(abs(adequacy.normal_scores(leader, new[rows], None)), axis=1)
    order = np.argsort(-scores, kind="stable")[:1000]
    rows = rows[order[scores[order] > 1.8]]
    chances = np.array([_left_out_tail(leader, new[row : row + 1]) for row in rows])
    return rows[chances < 30 * THRESHOLD], chances[chances < 30 * THRESHOLD]


def _left_out_tail(leader: Posterior, row: Data) -> float:
    """Take a row out again by importance weights. Where that fails, the row gets a closer look."""
    sample = _sample_at(leader, row, 1024)
    log_weights = np.log(sample.weights) - log_probability(sample.predict({}), row)
    log_weights[~np.isfinite(log_weights) | (sample.weights < 1e-30)] = -np.inf
    weights = np.exp(log_weights - log_weights.max())
    measured = [name for name in row.responses if row.readings[name][0] != MISSING]
    left_out = Sample(sample.model, sample.values, weights / weights.sum())
    tail = 2 * min(map(min, _rough_tails(left_out, row, measured).values()))
    reliable = (left_out.weights**2).sum() < 10 * (sample.weights**2).sum()
    return tail if reliable else min(tail, 10 * THRESHOLD)
