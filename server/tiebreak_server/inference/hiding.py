"""Signs that a better fit could lie where no draw from the prior is likely to land.

Particles can settle on a poor fit, such as one that takes all the readings for noise, and show
nothing amiss. Only a search can tell, and these signs spare the easy problems its cost.
"""

import math
from typing import NamedTuple

import numpy as np

from tiebreak_server.inference import neighbours, tuning
from tiebreak_server.inference.cloud import Cloud
from tiebreak_server.inference.density import Density, Residuals
from tiebreak_server.inference.target import Budget
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.model import Model
from tiebreak_server.predictive import predictive_model
from tiebreak_server.predictive.data import Data

# Where a peak is likelier to hide, the signs are read whenever the data grow by this factor.
_GROWTH = 1.1
# Good fits are out of the draws' reach if they fill less than one part in this many of the prior.
_RARE = 300.0
# A fit can be bettered if its chi-square is so many sds too high, if one residual is of so many,
# or if moving one parameter to so many prior sds makes the noise smaller by a factor of e.
_MISFIT, _STARTLING, _FAR = 3.0, 3.5, 2.5
# Residuals are not looked at unless a reading costs this many nats more than the usual one.
_DEAR = 3.0
# Curves are compared at so many designs, for so many draws of each kind.
_DESIGNS, _DRAWS = 32, 256
# So many draws show how far off a typical one is.
_FEW_DRAWS = 32
# A value is plausible if its prior density is at least that at so many sds to one side.
_PLAUSIBLE = 1.5
# Two curves have one shape above this correlation. A prior lacks shapes if its draws miss this
# share of the curves.
_ALIKE, _MISSED = 0.95, 0.02


class Seen(NamedTuple):
    """Some readings, and the particles that they have weighted."""

    cloud: Cloud
    data: Data


def is_time(model: Model, before: int, data: Data, searched: int) -> bool:
    """Return whether to look for the signs: when the readings first outnumber the parameters, and
    then as they double; more often if the model has been `searched`, or has rare shapes."""
    rows, fewest = len(data), _fewest_rows(model)
    if rows < fewest:
        return False
    if before < fewest or rows.bit_length() > before.bit_length():
        return True
    grown = int(math.log(rows, _GROWTH)) > int(math.log(before, _GROWTH))
    return grown and (searched > 0 or _has_rare_shapes(model, data))


def is_startled(model: Model, before: Seen, new: Data, log_evidence: float, searched: int) -> bool:
    """Return whether a `new` reading is further from the best fit so far than any before it.

    One such reading can raise a peak, however many there were before.
    """
    cloud, old = before
    if len(old) < _fewest_rows(model):
        return False
    # The evidence is lower than the best fit's likelihood, but costs nothing to look up.
    level = cloud.log_likelihood.max() if searched else cloud.log_evidence
    if log_evidence - cloud.log_evidence > level * len(new) / len(old) - _DEAR:
        return False
    earlier, latest = (
        _squares(_density(model, data).residuals(_best(cloud)[None])).max(initial=0.0)
        for data in (old, new)
    )
    return bool(latest > max(_STARTLING**2, 2 * earlier))


def could_hide_a_peak(model: Model, before: Seen, after: Seen) -> bool:
    # A reading that has left few particles shows little of the posterior's shape.
    cloud, data = after if after.cloud.ess > tuning.SHAPE_ESS or not before.data else before
    wide = _typical_lack(model, cloud, data) > _RARE ** (2 / len(cloud.points.scores))
    if not (wide or _has_rare_shapes(model, data)):
        return False
    # Yes-or-no readings show no misfit in their residuals.
    return max(model.greatest.values()) <= 1 or _could_fit_better(model, *after)


def _fewest_rows(model: Model) -> float:
    return len(model.prior.marginals) // len(model.families) + 1 if model.prior.names else math.inf


def _typical_lack(model: Model, cloud: Cloud, data: Data) -> float:
    """Return how many nats a typical draw from the prior falls short by, for each reading.

    If that is D, the parameters that fit fill about D^(-d / 2) of the prior.
    """
    # The prior's share of the draws are the least likely, so this is about their median.
    rank = int(len(cloud) * tuning.PRIOR_SHARE / 2)
    lack = cloud.log_likelihood.max() - np.partition(cloud.log_likelihood, rank)[rank]
    lack /= len(data) * len(model.families)
    if all(family.gaussian or family.discrete for family in model.families.values()):
        return float(lack)
    # Heavy tails forgive a wild prediction, though good ones are just as rare.
    density = _density(model, data)
    squares = _squares(density.residuals(sobol.normal(density.d, _FEW_DRAWS).T))
    halves = np.nan_to_num(squares.sum(axis=1), nan=np.inf) / (2 * density.readings or 1)
    return max(float(lack), float(np.median(halves)))


def _could_fit_better(model: Model, cloud: Cloud, data: Data) -> bool:
    density = _density(model, data)
    if not density.readings:
        return False
    best, moved = _best(cloud), np.eye(density.d) > 0
    z = np.vstack([best, np.where(moved, -_FAR, best), np.where(moved, _FAR, best)])
    residuals = density.residuals(z)
    level, squares = residuals.log_scale.mean(axis=1), _squares(residuals)[0]
    quieter = not model.discrete and np.fmin.reduce(level) < level[0] - 1
    excess = (squares.sum() - len(squares)) / math.sqrt(2 * len(squares))
    return bool(quieter or excess > _MISFIT or squares.max() > _STARTLING**2)


def _best(cloud: Cloud) -> Array:
    return cloud.points.scores[:, cloud.log_likelihood.argmax()]


def _squares(residuals: Residuals) -> Array:
    return (residuals.gap * np.exp(-residuals.log_scale)) ** 2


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
    found = neighbours.shapes(curves)
    return found[~np.isnan(found[:, 0])]


def _density(model: Model, data: Data) -> Density:
    return Density(model, data, Budget(np.inf), predictive_model(model).guide())
