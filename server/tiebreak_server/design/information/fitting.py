"""A model's evidence for outcomes that its particles cannot resolve, by Laplace's method."""

from typing import NamedTuple

import numpy as np

from tiebreak_server.design.coordinates import Coordinates
from tiebreak_server.design.information import stacking
from tiebreak_server.design.information.laplace import (
    STEP,
    fisher_roots,
    gain,
    half_log_det,
    stencil,
    target_slopes,
)
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.model import Prediction
from tiebreak_server.modeling.observation import EXACT
from tiebreak_server.predictive.data import Data
from tiebreak_server.predictive.readings import log_probability

# Fisher scoring: the most steps, and the longest, in posterior sds.
_MOST_STEPS, _LONGEST_STEP = 12, 2.0
# A fit is given up when it is this many nats behind, and a step would close less than this share.
_HOPELESS, _TOO_SLOW = 15.0, 0.2


class Fit(NamedTuple):
    """The posterior after each of some outcomes."""

    log_evidence: Array
    # What the outcome taught about the parameters, or the targets.
    learnt: Array
    # What must be added to make that KL(posterior || prior). Its mean over all outcomes is 0.
    luck: Array


def fit(
    predictive: PosteriorPredictive,
    coordinates: Coordinates,
    design: Array,
    outcomes: Array,
    starts: Array,
    best: Array,
) -> Fit:
    """Find the posterior's mode after each outcome, by Fisher scoring, and integrate around it.

    outcomes: rows of `Data`, (points, outcomes, columns). starts: (size, outcomes). best: a log
    evidence that some model has reached for each outcome; fits far below it stay rough.
    """
    size, count = starts.shape
    points, steps, height = starts.T.copy(), np.zeros((count, size)), np.full(count, -np.inf)
    roots, rise = np.zeros((count, size, size)), np.zeros(count)
    live = np.arange(count)
    for _ in range(_MOST_STEPS):
        work.checkpoint()
        trial = points[live] + steps[live]
        value, slope, root = _local(predictive, coordinates, design, outcomes[:, live], trial)
        better = (value > height[live]) & np.isfinite(slope.sum(axis=1) + root.sum(axis=(1, 2)))
        steps[live[~better]] /= 4
        moved, slope, root = live[better], slope[better], root[better]
        points[moved], height[moved], roots[moved, : root.shape[1]] = (
            trial[better],
            value[better],
            root,
        )
        newton = _solve(root, slope)
        rise[moved] = (newton * slope).sum(axis=1) / 2
        steps[moved] = newton / np.maximum(
            np.linalg.norm(newton, axis=1, keepdims=True) / _LONGEST_STEP, 1
        )
        # The true parameters lie about size / 2 nats below the mode, where a quadratic holds.
        behind = best[live] - height[live] - rise[live]
        hopeless = (behind > _HOPELESS) & (rise[live] < _TOO_SLOW * behind)
        if not len(live := live[(rise[live] > size + 2) & ~hopeless]):
            break
    log_evidence = height + np.minimum(rise, 2 * (size + 2)) - half_log_det(roots)
    mode = points + steps
    learnt = gain(roots, target_slopes(coordinates, mode.T))
    variance = (1 / (1 + np.linalg.svd(roots, compute_uv=False) ** 2)).sum(axis=1)
    luck = (variance + (mode**2).sum(axis=1) - size) / 2
    return Fit(log_evidence, learnt, luck * (coordinates.targets is None))


def _solve(roots: Array, slope: Array) -> Array:
    """Return (I + F)^-1 slope. The margin keeps I + F regular when F is huge."""
    fisher = roots.swapaxes(1, 2) @ roots
    return np.linalg.solve(
        fisher + np.eye(slope.shape[1]) * (1 + 1e-14 * fisher), slope[..., None]
    )[..., 0]


def _local(
    predictive: PosteriorPredictive,
    coordinates: Coordinates,
    design: Array,
    outcomes: Array,
    points: Array,
) -> tuple[Array, Array, Array]:
    """Return log p(outcome | u) - |u|^2 / 2 at (count, size) points, its slope and its roots."""
    (count, size), names = points.shape, stacking.layout(predictive).names
    prediction = stacking.predict(predictive, coordinates.at(stencil(points.T)), design[None], {})
    roots = fisher_roots(predictive, prediction, 1, count, size)[0]
    prediction, constant = _unrounded(predictive, prediction, outcomes)
    shape = (len(outcomes), count * (size + 1))
    by_row = prediction.map(lambda a: np.broadcast_to(a, shape).reshape(-1, size + 1))
    terms = log_probability(by_row, Data((), names, outcomes.reshape(-1, outcomes.shape[2])))
    total = (
        np.broadcast_to(terms, (len(outcomes) * count, size + 1))
        .reshape(-1, count, size + 1)
        .sum(axis=0)
    )
    # The last term takes the curvature out of the forward difference.
    slope = (total[:, 1:] - total[:, :1]) / STEP + STEP / 2 * (roots**2).sum(axis=1)
    return constant + total[:, 0] - (points**2).sum(axis=1) / 2, slope - points, roots


def _unrounded(
    predictive: PosteriorPredictive, prediction: Prediction, outcomes: Array
) -> tuple[Prediction, Array]:
    """Take rounding as noise, so that a likelihood has no steps. Also return the log of the width
    of each outcome's cell, which turns its density into a probability."""
    responses, constant = dict(prediction.responses), np.zeros(outcomes.shape[1])
    for r, name in enumerate(stacking.layout(predictive).names):
        limits = predictive.limits.get(name)
        if limits and limits.resolution and responses[name].gaussian and not predictive.dependent:
            responses[name] = limits.unrounded(responses[name])
            constant += np.log(limits.resolution) * (outcomes[..., 2 * r] == EXACT).sum(axis=0)
    return prediction._replace(responses=responses), constant
