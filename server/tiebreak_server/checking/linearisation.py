"""A model as a linear regression of normal scores, around its most probable particle.

A reading y has the normal score z = ndtri(F(y)), which is N(0, 1) if the model is right, whatever
its family. A misfit, or a change in the parameters, shifts z. A count, or a rounded or censored
reading, only places z in an interval; its log likelihood for a shift f is then taken to second
order, as f * score - f^2 * precision / 2.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from tiebreak_server.design.detection import Limits
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.discrete import Bernoulli, Categorical
from tiebreak_server.modeling.distribution import LOG_SQRT_2PI, TINY, Distribution
from tiebreak_server.modeling.observation import EXACT
from tiebreak_server.modeling.population import Population
from tiebreak_server.predictive.data import MISSING
from tiebreak_server.predictive.readings import conditionals, tails

# The step of the finite differences, in posterior sds: far above an ODE solver's error.
_STEP = 0.01
# A count of variance v holds about v / (v + this) of the information of its normal score. The
# value makes that exact for a fair coin, and right to 30% for any other.
_LOST_TO_COUNTING = 0.14
# An outcome that was all but certain still rules out a large shift one way, and a shift the other
# way could never be seen. So every reading has at least this precision.
LEAST_PRECISION = 0.1
# A reading with this much of its score's information also says how large the noise is.
_GRADED = 0.7
# The noise is in question only if this share of the readings can say so.
_GRADED_SHARE = 0.25
_SURE = np.ones(1)
# Tails underflow at about this probability and score. Further out, distances in sds stand in.
_LEAST_TAIL, _LARGEST_SCORE = 1e-290, 36.0


class Response(NamedTuple):
    """How one response behaves at some settings."""

    # The information that a reading holds about a shift of its score, (rows,).
    information: Array
    # The shift for one posterior sd along each axis of the parameters, (rows, parameters), and for
    # one prior sd of each effect of the reading's group, (rows, effects).
    slopes: Array
    effect_slopes: Array
    # The predicted reading, on the axis of its family, (rows,).
    location: Array


class Residuals(NamedTuple):
    """One response's readings. Each array has a row for each; one that is missing weighs 0."""

    score: Array
    precision: Array
    # True for a reading that is fine enough to say how large the noise is.
    graded: Array
    response: Response

    @property
    def freedom(self) -> float | None:
        """The noise's degrees of freedom, or None if the readings are too coarse to judge it.

        A coarse reading gets as many as it uses, so that it favours the stated noise.
        """
        if self.graded.sum() <= _GRADED_SHARE * np.count_nonzero(self.precision):
            return None
        used = self.score**2 / np.maximum(self.precision, LEAST_PRECISION)
        return float(np.where(self.graded, 1.0, used).sum())


class Part(NamedTuple):
    """A response, or one of the yes-or-no trials that its categories amount to."""

    name: str
    distribution: Distribution
    # The category that the trial is about, and the chance that no earlier one is drawn.
    outcome: int | None = None
    reach: Array = _SURE


def _parts(name: str, distribution: Distribution) -> list[Part]:
    """Categories have no order for a shift to act on, so they become continuation ratios."""
    if not isinstance(distribution, Categorical):
        return [Part(name, distribution)]
    chances = distribution.arguments
    reaches = [sum(chances[k + 1 :], chances[k]) for k in range(len(chances) - 1)]
    return [
        Part(f"the share of {name} = {k}", Bernoulli(chances[k] / (reach + TINY)), k, reach)
        for k, reach in enumerate(reaches)
    ]


def _rounding(distribution: Distribution) -> float:
    """Return the typical variance of a reading as it is rounded, over that of the noise."""
    if not (distribution.instrument and (step := distribution.instrument.resolution)):
        return 1.0
    return (
        1 + float(np.nanmedian(step / np.maximum(distribution.mean_sd()[1], 1e-6 * step))) ** 2 / 12
    )


def _as_trial(side: Array, y: Array, outcome: int) -> tuple[Array, Array]:
    return np.where((side == EXACT) & (y >= outcome), EXACT, MISSING), 1.0 * (y == outcome)


def best_particle(posterior: Posterior) -> int:
    cloud = posterior.cloud
    scores = cloud.points.scores
    return int((cloud.log_likelihood - np.einsum("ij,ij->j", scores, scores) / 2).argmax())


@quiet
def interval_scores(at_most: Array, at_least: Array) -> tuple[Array, Array]:
    """Return E[z] and 1 - Var[z] for a standard normal z, given a reading with these tails."""
    near = np.maximum(np.minimum(at_most, at_least), _LEAST_TAIL)
    beyond = np.clip(1 - np.maximum(at_most, at_least), 0, near)
    mass, sign = near - beyond, np.where(at_most < at_least, 1.0, -1.0)
    edges = special.ndtri(np.clip([beyond, near], TINY, 1 - 1e-16))
    heights = np.exp(-(edges**2) / 2 - LOG_SQRT_2PI) / mass
    mean = heights[0] - heights[1]
    precision = mean**2 + edges[1] * heights[1] - edges[0] * heights[0]
    exact = mass < 1e-4 * near
    return sign * np.where(exact, edges[1], mean), np.where(exact, 1.0, np.minimum(precision, 1))


def _with_fixed_spread(
    population: Population, values: Values, effects: Array, steps: Array
) -> Array:
    """Return scores, (effects, groups, particles), at which a step in a parameter moves every
    group as it does a typical one. A change of their spread would otherwise fit any residuals."""
    count, typical = len(effects), np.zeros((len(effects), 1))
    scores = np.hstack([effects, typical])[:, :, None] + steps[:, None]
    found = population.from_normal(scores, values)
    moves = np.stack([np.broadcast_to(found[n], scores.shape[1:]) for n in population.names], 1)
    moves = np.nan_to_num(moves[:, :, 1:] - moves[:, :, :1], posinf=0, neginf=0)
    # The steps in the scores that would have moved the effects as each parameter's step did.
    alike = _STEP * (np.linalg.pinv(moves[:, :, -count:]) @ moves[:, :, :-count]).swapaxes(0, 1)
    scores[:, :, 1:-count] += alike[:, -1:] - alike
    return scores[:, :-1]


class Linearisation:
    """The parameters' normal scores are `centre + axes @ u`, where u has unit posterior variance.

    The prior is then exp(u @ prior_pull - u @ prior_precision @ u / 2).
    """

    def __init__(self, posterior: Posterior, chosen: Array | None = None) -> None:
        """`chosen` picks rows of the data; by default, all of them."""
        self.model = posterior.model
        self.rows = rows = posterior.data if chosen is None else posterior.data[chosen]
        centre = posterior.cloud.points.scores[:, best_particle(posterior)]
        variances, directions = np.linalg.eigh(posterior.cloud.moments()[1])
        axes = directions * np.sqrt(np.maximum(variances, 1e-22))
        self.prior_precision, self.prior_pull = axes.T @ axes, -axes.T @ centre
        # The group of each row, and its effects as normal scores, (rows, effects).
        self.group: Array = np.zeros(len(posterior.data), np.intp)
        self.effects: Array = np.zeros((len(posterior.data), 0))
        self._values = self._perturbed(posterior, centre, axes)
        if chosen is not None:
            self._values = {n: v[chosen] if v.ndim == 2 else v for n, v in self._values.items()}
            self.group, self.effects = self.group[chosen], self.effects[chosen]
        self._distributions = conditionals(self.model.predict(self._values), rows)
        # A response that is never measured cannot be tested.
        self._measured = [
            name for name in self._distributions if (rows.readings[name][0] != MISSING).any()
        ]
        # By response, or by outcome for one with several categories.
        self.residuals: dict[str, Residuals] = {}
        self.units: dict[str, float] = {}
        for name in self._measured:
            side, y = rows.readings[name]
            for part in _parts(name, self._distributions[name]):
                reading = (side, y) if part.outcome is None else _as_trial(side, y, part.outcome)
                self.residuals[part.name] = own = self._residuals(part.distribution, *reading)
                self.units[part.name] = self._unit(own, _rounding(part.distribution))

    def _unit(self, residuals: Residuals, rounding: float) -> float:
        """Rounding is part of the noise, and so are the effects of groups with few readings each.
        Return the sd of them all over that of the noise alone: the unit of a misfit."""
        left = np.mean(self._left_by_effects(residuals)) if self.effects.size else 1.0
        return float((rounding / left) ** 0.5)

    def _left_by_effects(self, residuals: Residuals) -> Array:
        """Return about 1 less each reading's leverage on its own group's effects."""
        own = residuals.precision * (residuals.response.effect_slopes**2).sum(axis=1)
        return np.maximum(1 - own / (1 + np.bincount(self.group, own)[self.group]), 1e-12)

    def scores(self) -> dict[str, Array]:
        """Return each reading's normal score by response; NaN if it is missing."""
        found = {
            n: self._residuals(d, *self.rows.readings[n]) for n, d in self._distributions.items()
        }
        return {name: np.where(r.precision > 0, r.score, np.nan) for name, r in found.items()}

    def _perturbed(self, posterior: Posterior, centre: Array, axes: Array) -> Values:
        """Return the best particle, and one more for a step along each axis and each effect."""
        data, predictive = posterior.data, posterior.predictive
        population = self.model.population
        count = len(population.names) if population else 0
        steps = _STEP * np.eye(len(centre) + count, 1 + len(centre) + count, 1)
        values = self.model.prior.from_normal(centre[:, None] + axes @ steps[: len(centre)])
        if not population:
            return predictive.for_data(values, data, np.arange(steps.shape[1]))
        particles = posterior.cloud.points.values
        labels, effects = predictive.effect_scores(particles, data, best_particle(posterior))
        self.group = labels.searchsorted(data.column(population.given))
        self.effects = effects.T[self.group]
        scores = _with_fixed_spread(population, values, effects, steps[len(centre) :])
        return predictive.at_scores(values, scores[:, self.group], data)

    def at(self, settings: Values, count: int, limits: Mapping[str, Limits]) -> dict[str, Response]:
        """Return how each response would behave at `count` settings, after the latest reading."""
        latest = {name: v[-1] if v.ndim == 2 else v for name, v in self._values.items()}
        latest = {name: v for name, v in latest.items() if name not in self.rows.responses}
        prediction = self.model.predict({**latest, **settings})
        found = {
            part.name: self._response(part.distribution, count, limits.get(name), part.reach)
            for name in self._measured
            for part in _parts(name, prediction.responses[name])
        }
        return {name: r._replace(slopes=r.slopes / self.units[name]) for name, r in found.items()}

    def deletion_residuals(self) -> dict[str, Array]:
        """Return each reading's score as the other readings would predict it; NaN if missing."""
        precision, pull = self.prior_precision.copy(), self.prior_pull.copy()
        for score, weight, _, response in self.residuals.values():
            precision += (response.slopes.T * weight) @ response.slopes
            pull += score @ response.slopes
        covariance, found = np.linalg.pinv(precision, hermitian=True), {}
        for name, own in self.residuals.items():
            score, weight, slopes = own.score, own.precision, own.response.slopes
            leverage = weight * ((slopes @ covariance) * slopes).sum(axis=1)
            left = (1 - leverage) * self._left_by_effects(own)
            residual = (score - weight * (slopes @ covariance @ pull)) / np.sqrt(
                np.fmax(left, 1e-9)
            )
            found[name] = np.where(weight > 0, residual, np.nan)
        return found

    def _response(
        self,
        distribution: Distribution,
        count: int,
        limits: Limits | None = None,
        reach: Array = _SURE,
    ) -> Response:
        parameters = len(self.prior_pull)
        location, scale = np.empty((2, count, 1 + parameters + self.effects.shape[1]))
        location[:], scale[:] = distribution.location_scale(distribution.axis)
        variance = scale[:, :1] ** 2
        information = variance / (variance + _LOST_TO_COUNTING * distribution.discrete)
        slopes = (location[:, 1:] - location[:, :1]) / (_STEP * np.sqrt(variance * information))
        slopes = np.where(abs(slopes) < 1e12, slopes, 0.0)
        inside, seen = _SURE, np.atleast_2d(reach)[:, :1]
        if limits:
            edges = np.array(limits.on(distribution.axis))
            inside = np.diff(special.ndtr((edges - location[:, :1]) / scale[:, :1]))
        information = (np.fmax(information * inside, LEAST_PRECISION) * np.fmax(seen, 1e-9))[:, 0]
        return Response(information, slopes[:, :parameters], slopes[:, parameters:], location[:, 0])

    def _residuals(self, distribution: Distribution, side: Array, y: Array) -> Residuals:
        response = self._response(distribution, len(self.rows))
        best = distribution.map(lambda argument: argument[..., :1])
        found = np.empty((3, len(self.rows), 1))
        found[0], found[1] = interval_scores(*tails(best, side, y))
        found[2] = side
        if not best.discrete and (far := abs(found[0]) > _LARGEST_SCORE).any():
            location, scale = best.location_scale(best.axis)
            distance = np.clip(abs(best.axis.forward(y) - location) / scale, 0, 1e8)
            found[0] *= np.where(far, np.fmax(distance / _LARGEST_SCORE, 1), 1)
        score, precision, side = found[:, :, 0]
        measured = (side != MISSING) & np.isfinite(score)
        information = response.information if distribution.discrete else precision
        least = min(LEAST_PRECISION, 0.5 / _rounding(best))
        graded = (side == EXACT) & (information > _GRADED)
        score, precision = np.where(measured, score, 0.0), np.fmax(precision, least)
        return Residuals(score, precision * measured, graded & measured, response)
