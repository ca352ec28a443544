"""Judge whether a reading is too improbable to count without a second look."""

import math
from collections.abc import Sequence

import numpy as np

from tiebreak_server.design.information.base import table
from tiebreak_server.design.sample import Sample, thin
from tiebreak_server.inference.cloud import weighted_mean, weighted_moments
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling.arrays import Array, blocks
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.model import Model
from tiebreak_server.modeling.observation import ABOVE, BELOW, EXACT
from tiebreak_server.predictive import predictive_model
from tiebreak_server.predictive.data import MISSING, Data
from tiebreak_server.predictive.readings import conditionals, tails

# A reading is surprising if its two-sided tail probability, averaged over models, is below this.
THRESHOLD = 1e-5
# A few particles are trusted to show that a tail probability is above this.
_PLAINLY_ORDINARY = 1e-3
# Two readings agree if they differ by less than this many sds of such a difference.
_AGREEMENT = 3.3
# A reading is absurd if it is this many times further from what the priors predict than those
# predictions are wide. Most readings pass on a few draws, and only the rest are tried on more.
_ABSURD, _PRIOR_DRAWS = 1e9, (4, 256)
# Instruments report an overload with a number above the first. No code is below the second, though
# an ordinary reading may be far from predictions that a vague prior makes all but 0.
_CODE, _LEAST_CODE = 1e30, 90.0


def _sample_at(posterior: Posterior, row: Data, count: int) -> Sample:
    return thin(posterior, row.inputs(posterior.model), count)


def is_surprising(
    posteriors: Sequence[Posterior],
    log_prob: Sequence[float],
    row: Data,
    threshold: float = THRESHOLD,
) -> bool:
    measured = [name for name in row.responses if row.readings[name][0] != MISSING]
    ranked = sorted(range(len(log_prob)), key=log_prob.__getitem__, reverse=True)
    ranked = [m for m in ranked if log_prob[m] > math.log(threshold / 100)]
    rough: dict[int, dict[str, tuple[float, float]]] = {}
    for m in ranked:
        rough[m] = _rough_tails(_sample_at(posteriors[m], row, 256), row, measured)
        if math.exp(log_prob[m]) * min(map(min, rough[m].values())) > _PLAINLY_ORDINARY:
            return False
    # Each response gets an equal share of the threshold.
    threshold /= len(measured)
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


def distances(posterior: Posterior, run: Data) -> Array:
    """Return how many predictive sds each point of a run lies from its prediction."""
    sample, found = _sample_at(posterior, run[:1], 64), np.zeros(len(run))
    for name, distribution in sample.predict(run.inputs(posterior.model)).responses.items():
        (side, y), axis = run.readings[name], distribution.axis
        location, scale = (
            table(a, len(run), len(sample)) for a in distribution.location_scale(axis)
        )
        mean, variance = weighted_moments(location, sample.weights)
        spread = np.sqrt(variance + weighted_mean(scale**2, sample.weights))
        distance = abs(np.ravel(axis.forward(y)) - mean) / spread
        found = np.fmax(found, np.where(np.ravel(side) == EXACT, distance, 0.0))
    return found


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


def absurd_rows(experiment: Experiment, data: Data) -> Array:
    """Return the rows with a reading that no measurement could be, such as an overload code."""
    rows = np.arange(len(data))
    for draws in _PRIOR_DRAWS:
        for model in experiment.models:
            far = [
                _far_outside(model, data[rows[part]], draws) for part in blocks(len(rows), draws)
            ]
            rows = rows[np.concatenate(far)] if far else rows
    return rows


def _far_outside(model: Model, data: Data, draws: int) -> Array:
    values = {**predictive_model(model).prior_draws(draws), **data.inputs(model)}
    far = np.zeros((len(data), 1), dtype=bool)
    for name, distribution in conditionals(model.predict(values, rough=True), data).items():
        (side, y), (mean, sd) = data.readings[name], distribution.mean_sd()
        low = np.fmin.reduce(np.atleast_2d(mean - sd), axis=1, keepdims=True)
        high = np.fmax.reduce(np.atleast_2d(mean + sd), axis=1, keepdims=True)
        reach = np.maximum(_ABSURD * (high - low + distribution.discrete), _LEAST_CODE)
        # A model with a state predicts nothing from its prior alone.
        beyond = np.where(reach >= 0, np.maximum(low - y, y - high) > reach, abs(y) > _CODE)
        far |= (side == EXACT) & beyond
    return far[:, 0]
