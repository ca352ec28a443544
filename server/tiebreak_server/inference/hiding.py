"""Signs that a better fit could lie where no draw from the prior is likely to land.

Particles can settle on a poor fit, such as one that takes all the readings for noise, and show
nothing amiss. Only a search can tell, and these signs spare the easy problems its cost.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy import special

from tiebreak_server.inference import neighbours, tuning
from tiebreak_server.inference.cloud import Cloud
from tiebreak_server.inference.density import OUTSIDE, Density, Residuals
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
# Under a prior that seldom gives natural values, the second number is cause enough.
_DEAR, _DEARER = 3.0, 7.0
# Curves are compared at so many designs, for so many draws of each kind.
_DESIGNS, _DRAWS = 32, 256
# So many draws show how far off a typical one is.
_FEW_DRAWS = 32
# A value is plausible if its prior density is at least that at so many sds to one side.
_PLAUSIBLE = 1.5
# Small values are seldom drawn if they have less than this share of the prior.
_SELDOM = 0.01
# Two curves have one shape above this correlation. A prior lacks shapes if fewer than so many of
# its draws are like such a share of the curves.
_ALIKE, _MISSED = 0.95, {1: 0.02, 6: 0.2}


class Jolt(IntEnum):
    NONE, SOME, GREAT = range(3)


class Seen(NamedTuple):
    """Some readings, and the particles that they have weighted."""

    cloud: Cloud
    data: Data


class Watch:
    """One model's signs, and when to read them. `layout` only gives the columns of its data."""

    def __init__(self, model: Model, layout: Data) -> None:
        self._model, d = model, len(model.prior.names)
        self._wide = _RARE ** (2 / max(d, 1))
        probe = _probe(model, layout) if d else None
        # Whether the prior seldom gives values, or curves, of the kind that the settings suggest.
        self._rare = probe is not None and (_has_rare_sizes(probe) or _has_rare_shapes(probe))
        # Other priors are watched once there are more readings than parameters.
        outnumbering = d // len(model.families) + 1 if d else math.inf
        self._fewest = 1 if self._rare else outnumbering
        # Until there is a reading for each parameter besides the noise, only a misfit counts. Under
        # a prior of the rare kind, two readings that happen to agree can raise a peak.
        self._enough = 2 if self._rare else max(math.ceil((d - 1) / len(model.families)), 2)

    @classmethod
    def of(cls, model: Model, layout: Data) -> "Watch":
        return model.derived.get(cls) or model.derived.setdefault(cls, cls(model, layout))

    def is_time(self, before: int, rows: int, searched: int) -> bool:
        """Return whether to look for the signs: when there are first enough readings, and then as
        they double; more often if the model has been `searched`, or its prior is of that kind."""
        if rows < self._fewest:
            return False
        if before < self._fewest or rows.bit_length() > before.bit_length():
            return True
        often = searched > 0 or self._rare
        return often and int(math.log(rows, _GROWTH)) > int(math.log(before, _GROWTH))

    def jolt(self, old: Cloud, new: Cloud, before: int, rows: int, searched: int) -> Jolt:
        """Return how much less probable the latest readings were than those `before`."""
        if before < self._fewest:
            return Jolt.NONE
        # The evidence is lower than the best fit's likelihood, but costs nothing to look up.
        level = old.log_likelihood.max() if searched else old.log_evidence
        excess = old.log_evidence - new.log_evidence + level * (rows - before) / before
        if self._rare and excess > _DEARER:
            return Jolt.GREAT
        return Jolt.SOME if excess > _DEAR else Jolt.NONE

    def could_hide_a_peak(self, before: Seen, after: Seen, startling: Data | None) -> bool:
        """startling: new readings that are the only cause to look, and must bear that out."""
        model = self._model
        # A reading that has left few particles shows little of the posterior's shape.
        cloud, data = after if after.cloud.ess > tuning.SHAPE_ESS or not before.data else before
        if not (self._rare or _typical_lack(model, cloud, data) > self._wide):
            return False
        if startling and not _is_startled(model, before, startling):
            return False
        # Yes-or-no readings show no misfit in their residuals.
        if max(model.greatest.values()) <= 1:
            return len(after.data) >= self._enough
        return _could_fit_better(model, *after, len(after.data) >= self._enough)


def _is_startled(model: Model, before: Seen, new: Data) -> bool:
    """Return whether a `new` reading is further from the best fit so far than any before it.

    One such reading can raise a peak, however many there were before.
    """
    earlier, latest = (
        _squares(_density(model, data).residuals(_best(before.cloud)[None])).max(initial=0.0)
        for data in (before.data, new)
    )
    return bool(latest > max(_STARTLING**2, 2 * earlier))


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


def _could_fit_better(model: Model, cloud: Cloud, data: Data, by_noise: bool) -> bool:
    """by_noise: whether it is enough that the noise could be less."""
    density = _density(model, data)
    if not density.readings:
        return False
    best, moved = _best(cloud), np.eye(density.d) > 0
    z = np.vstack([best, np.where(moved, -_FAR, best), np.where(moved, _FAR, best)])
    residuals = density.residuals(z)
    level, squares = residuals.log_scale.mean(axis=1), _squares(residuals)[0]
    if model.discrete:
        # A count's noise falls with its mean, so the levels would show nothing.
        quieter = not all(family.rigid for family in model.families.values())
    else:
        quieter = np.fmin.reduce(level) < level[0] - 1
    excess = (squares.sum() - len(squares)) / math.sqrt(2 * len(squares))
    return bool((by_noise and quieter) or excess > _MISFIT or squares.max() > _STARTLING**2)


def _best(cloud: Cloud) -> Array:
    return cloud.points.scores[:, cloud.log_likelihood.argmax()]


def _squares(residuals: Residuals) -> Array:
    return (residuals.gap * np.exp(-residuals.log_scale)) ** 2


def _probe(model: Model, layout: Data) -> Density:
    """Return the model at some points from all over its region."""
    space, rng = model.space, np.random.default_rng(0)
    points = space.point_rows(space.from_unit(sobol.uniform(len(space.coordinates), _DESIGNS).T))
    return _density(model, layout.at_settings(points[rng.permutation(len(points))[:_DESIGNS]]))


def _has_rare_sizes(density: Density) -> bool:
    """Return whether values as small as the settings are plausible, and yet seldom drawn."""
    size = abs(density.data.rows[:, : len(density.data.variables)]).max(initial=1.0)
    ends = density.scores(np.outer([-size, size], np.ones(density.d)))
    plausible = _is_plausible(density.model, ends[1:])[0] & (abs(ends[1]) < OUTSIDE)
    return bool(np.diff(special.ndtr(ends), axis=0)[0, plausible].prod() < _SELDOM)


def _has_rare_shapes(density: Density) -> bool:
    """Return whether natural sizes give curves that hardly any draw from the prior is like."""
    model, rng = density.model, np.random.default_rng(0)
    drawn = sobol.normal(density.d, _DRAWS).T
    natural = neighbours.natural(density, drawn, rng)
    natural = np.where(_is_plausible(model, natural), natural, drawn)
    usual, rare = (_shapes(density.residuals(z).gap) for z in (drawn, natural))
    alike = np.count_nonzero(abs(rare @ usual.T) > _ALIKE, axis=1)
    return not len(rare) or any(np.mean(alike < few) > share for few, share in _MISSED.items())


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
