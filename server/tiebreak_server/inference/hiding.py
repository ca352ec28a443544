"""Signs that a better fit could lie where no draw from the prior is likely to land.

Particles can settle on a poor fit, such as one that takes all the readings for noise, and show
nothing amiss. Only a search can tell, and these signs spare the easy problems its cost.
"""

import math

import numpy as np

from tiebreak_server.inference import neighbours, tuning
from tiebreak_server.inference.cloud import Cloud
from tiebreak_server.inference.density import Density
from tiebreak_server.inference.target import Budget
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.model import Model
from tiebreak_server.predictive import predictive_model
from tiebreak_server.predictive.data import Data

# Good fits are out of the draws' reach if they fill less than one part in this many of the prior.
_RARE = 300.0
# A fit can be bettered if its mean squared residual is above the first figure, or if moving one
# parameter to the second, in prior sds, makes the noise smaller by a factor of e.
_MISFIT, _FAR = 3.0, 2.5
# Curves are compared at so many designs, for so many draws of each kind.
_DESIGNS, _DRAWS = 32, 256
# A value is plausible if its prior density is at least that at so many sds to one side.
_PLAUSIBLE = 1.5
# Two curves have one shape above this correlation. A prior lacks shapes if its draws miss this
# share of the curves.
_ALIKE, _MISSED = 0.95, 0.02


def is_time(model: Model, before: int, rows: int, searched: int) -> bool:
    """Return whether to look for the signs: when the readings first outnumber the parameters, and
    then as they double; more often once the model has been `searched`."""
    fewest = len(model.prior.marginals) // len(model.families) + 1
    if rows < fewest or not model.prior.marginals:
        return False
    if before < fewest:
        return True
    if not searched:
        return rows.bit_length() > before.bit_length()
    return int(math.log(rows, tuning.SEARCH_GROWTH)) > int(math.log(before, tuning.SEARCH_GROWTH))


def could_hide_a_peak(cloud: Cloud, model: Model, data: Data) -> bool:
    d, readings = len(cloud.points.scores), len(data) * len(model.families)
    wide = _typical_lack(cloud) / readings > _RARE ** (2 / d)
    if not (wide or (_has_rare_shapes(model, data) and _is_loose(cloud))):
        return False
    # Yes-or-no readings show no misfit in their residuals.
    return max(model.greatest.values()) <= 1 or _could_fit_better(cloud, model, data)


def _typical_lack(cloud: Cloud) -> float:
    """Return how many nats a typical draw from the prior falls short by.

    If that is D for each reading, the parameters that fit fill about D^(-d / 2) of the prior.
    """
    # The prior's share of the draws are the least likely, so this is about their median.
    rank = int(len(cloud) * tuning.PRIOR_SHARE / 2)
    return float(cloud.log_likelihood.max() - np.partition(cloud.log_likelihood, rank)[rank])


def _is_loose(cloud: Cloud) -> bool:
    """A plateau, as where a peak's position is beyond all the readings, leaves a direction free."""
    return bool(np.linalg.eigvalsh(cloud.moments()[1])[-1] > tuning.LOOSE)


def _could_fit_better(cloud: Cloud, model: Model, data: Data) -> bool:
    density = _density(model, data)
    if not density.readings:
        return False
    best, moved = cloud.points.scores[:, cloud.log_likelihood.argmax()], np.eye(density.d) > 0
    z = np.vstack([best, np.where(moved, -_FAR, best), np.where(moved, _FAR, best)])
    gap, log_scale = density.residuals(z)
    level = log_scale.mean(axis=1)
    quieter = not model.discrete and np.fmin.reduce(level) < level[0] - 1
    return bool(quieter or np.mean((gap[0] * np.exp(-log_scale[0])) ** 2) > _MISFIT)


def _has_rare_shapes(model: Model, data: Data) -> bool:
    """Return whether parameters of natural sizes give curves that no draw from the prior is like.

    That depends on the file alone, and is kept with the model. `data` only gives the layout.
    """
    if _has_rare_shapes not in model.derived:
        space, rng = model.space, np.random.default_rng(0)
        points = space.point_rows(
            space.from_unit(sobol.uniform(len(space.coordinates), _DESIGNS).T)
        )
        points = points[rng.permutation(len(points))[:_DESIGNS]]
        density = _density(model, data.at_settings(points))
        drawn = sobol.normal(density.d, _DRAWS).T
        natural = neighbours.natural(density, drawn, rng)
        natural = np.where(_is_plausible(model, natural), natural, drawn)
        usual, rare = (_shapes(density.residuals(z).gap) for z in (drawn, natural))
        missed = abs(rare @ usual.T).max(axis=1, initial=0.0) < _ALIKE
        model.derived[_has_rare_shapes] = not len(rare) or bool(missed.mean() > _MISSED)
    return model.derived[_has_rare_shapes]


def _is_plausible(model: Model, scores: Array) -> Array:
    """The far end of a uniform prior is plausible, and the tail of a normal one is not."""

    def prior_density(z: Array) -> Array:
        here, there = (model.prior.from_normal(z.T + step) for step in (0.0, 1e-4))
        stretch = np.array([there[name] - here[name] for name in model.prior.marginals])
        return np.exp(-(z**2) / 2) / abs(stretch.T)

    ends = np.outer([-_PLAUSIBLE, _PLAUSIBLE], np.ones(scores.shape[1]))
    return prior_density(scores) > 0.9 * prior_density(ends).min(axis=0)


def _shapes(curves: Array) -> Array:
    """Return the curves that are defined and not flat, centred and of length 1."""
    offsets = curves - curves.mean(axis=1, keepdims=True)
    length = np.linalg.norm(offsets, axis=1)
    varied = (length > 1e-9 * abs(curves).max(axis=1)) & (length < np.inf)
    return offsets[varied] / length[varied, None]


def _density(model: Model, data: Data) -> Density:
    return Density(model, data, Budget(np.inf), predictive_model(model).guide())
