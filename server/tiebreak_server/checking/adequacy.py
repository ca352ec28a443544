"""A significance test: could even this model's best parameters have given the data?

Sessions with `confirm = false` use it in place of the examination.
"""

import numpy as np
from scipy import special

from tiebreak_server.checking.linearisation import best_particle
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.predictive.data import MISSING, Data
from tiebreak_server.predictive.readings import conditionals, tails


def _normal_scores(posterior: Posterior, data: Data, rng: np.random.Generator) -> Array:
    """Return each reading's quantile as a normal score, (rows, responses); NaN where missing.

    A count or a censored reading spans a range of quantiles. One is drawn from it, so that the
    scores are exactly normal if the model is right.
    """
    particles, best = posterior.cloud.points.values, np.array([best_particle(posterior)])
    prediction = posterior.model.predict(posterior.predictive.for_data(particles, data, best))
    distributions = conditionals(prediction, data)
    scores = np.empty((len(data), len(data.responses)))
    for r, name in enumerate(data.responses):
        side, y = data.readings[name]
        at_most, at_least = tails(distributions[name], side, y)
        share = rng.random((len(data), 1))
        overlap = np.maximum(at_most + at_least - 1, 0)
        below, above = at_most - (1 - share) * overlap, at_least - share * overlap
        score = special.ndtri(np.fmax(np.minimum(below, above), 1e-300)) * np.sign(above - below)
        scores[:, r : r + 1] = np.where(side == MISSING, np.nan, score)
    return scores


def p_value(posterior: Posterior) -> float:
    """Return the chance of residuals this large, or this patterned, if the model were right.

    Fitting shrinks the residuals, which makes the test cautious.
    """
    data = posterior.data
    if not len(data):
        return 1.0
    scores = _normal_scores(posterior, data, np.random.default_rng([posterior.seed, len(data)]))
    measured = ~np.isnan(scores)
    scores = np.where(measured, scores, 0.0)
    count, total = int(measured.sum()), float((scores * scores).sum())
    chances = [special.chdtrc(count, total)]
    patterns = [
        _pattern_chance(label, scores, measured, count, total) for label in _groupings(data)
    ]
    if patterns:
        chances.append(min(patterns) * len(patterns))
    return min(1.0, float(min(chances)) * len(chances))


def _groupings(data: Data) -> list[Array]:
    """Return ways to put like rows together: by each variable's rank, and by the whole setting."""
    rows = len(data)
    if rows < 6:
        return []
    bins = min(max(int(1.5 * rows ** (1 / 3)), 3), 12)
    groupings: list[Array] = []
    for column in data.rows[:, : len(data.variables)].T:
        ordered = np.sort(column)
        if ordered[0] < ordered[-1]:
            # Equal values share the middle of their ranks.
            ranks = ordered.searchsorted(column) + ordered.searchsorted(column, side="right")
            groupings.append(np.asarray(ranks * bins // (2 * rows)))
    if len(groupings) > 1:
        whole = groupings[0]
        for labels in groupings[1:]:
            whole = whole * bins + labels
            whole = (np.bincount(whole) > 0).cumsum()[whole] - 1
        groupings.append(whole)
    return groupings


def _pattern_chance(
    label: Array, scores: Array, measured: Array, count: int, total: float
) -> float:
    """Test whether the groups' mean residuals are 0, against the model's noise and the data's."""
    sums = np.array([np.bincount(label, column) for column in scores.T])
    sizes = np.array([np.bincount(label, column) for column in measured.T])
    between, cells = float((sums**2 / np.maximum(sizes, 1)).sum()), int((sizes > 0).sum())
    chance = special.chdtrc(cells, between)
    if count > cells + 2 and between > 2 * cells:
        # A free noise level swells to hide a misfit, which only the ratio then reveals.
        within = max(total - between, 1e-12) / (count - cells)
        chance = min(chance, special.fdtrc(cells, count - cells, between / cells / within))
    return 2 * float(chance)
