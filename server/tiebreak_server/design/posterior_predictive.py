"""What the models expect of the next measurement: their probabilities and weighted samples."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tiebreak_server.inference.cloud import systematic
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.distribution import LINEAR, Axis
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.model import Model, Prediction

T = TypeVar("T")

# When the leader's probability rounds to 1, designs are ranked as if its rivals together had this
# much. Information is then in proportion to their probability, so the ranking is the same.
_LEAST_DOUBT = 1e-6
# A model this much less probable than the runner-up does not affect the choice of design.
_NEGLIGIBLE = math.log(1e-5)
# Beyond this many joint outcomes, an estimate of information costs less than the exact sum.
_MOST_OUTCOMES = 16


@dataclass(slots=True)
class Sample:
    """Some of one model's particles, with the given values that formulas need."""

    model: Model
    values: Values
    weights: Array
    # Where tables for these very particles may be kept; None if the particles change every step.
    cache: dict[Any, Any] | None = None

    def __len__(self) -> int:
        return len(self.weights)

    def predict(self, settings: Values, rough: bool = True) -> Prediction:
        return self.model.predict({**self.values, **settings}, rough)

    def table(self, designs: Array, build: Callable[[], T], form: object = None) -> T:
        """Return `build()`, or what it last returned for this very array of designs and `form`."""
        if self.cache is None:
            return build()
        kept = self.cache.get(len(self))
        if kept is None or kept[0] is not designs or kept[1] != form:
            kept = self.cache[len(self)] = (designs, form, table := build(), _nbytes(table))
        return kept[2]


def _nbytes(table: Any) -> int:
    return (
        sum(map(_nbytes, table)) if isinstance(table, tuple | list) else getattr(table, "nbytes", 0)
    )


def thin(posterior: Posterior, given: Values, count: int | None = None) -> Sample:
    """Return about `count` particles that stand for the posterior; by default, all of them."""
    cloud, model = posterior.cloud, posterior.model
    values, weights, cache = cloud.points.values, cloud.weights, None
    size = len(weights)
    if count is None or count >= size:
        cache = cloud.points.cache
    elif cloud.ess > 0.15 * size:
        # The leading points of a Sobol sequence are evenly spread, and stay put between renewals.
        values, cache = (
            {name: column[:count] for name, column in values.items()},
            cloud.points.cache,
        )
        weights = weights[:count] / weights[:count].sum()
    else:
        leading = sobol.power_of_two(int(count * size / cloud.ess))
        chosen = systematic(weights[:leading], count)
        values, weights = {name: v[chosen] for name, v in values.items()}, np.full(count, 1 / count)
    completed, weights = posterior.predictive.for_next(values, weights, posterior.data, given)
    return Sample(model, {**completed, **given}, weights, cache if completed is values else None)


def _outcomes(experiment: Experiment) -> list[tuple[int, ...]] | None:
    """Return every joint outcome, if the file alone shows that there are few."""
    most = [
        max([model.greatest[name] for model in experiment.models]) for name in experiment.responses
    ]
    if experiment.space.series or math.prod([k + 1 for k in most]) > _MOST_OUTCOMES:
        return None
    return list(itertools.product(*[range(max(int(k), 1) + 1) for k in most]))


class PosteriorPredictive:
    """The models that matter to the choice of design, most probable first."""

    def __init__(
        self,
        experiment: Experiment,
        posteriors: Sequence[Posterior],
        log_prob: Sequence[float],
        given: Values,
    ) -> None:
        self.experiment, self.given = experiment, given
        ranked = sorted(range(len(log_prob)), key=log_prob.__getitem__, reverse=True)
        ranked = [m for m in ranked if log_prob[m] > -math.inf]
        runner_up = log_prob[ranked[:2][-1]]
        ranked = [m for m in ranked if log_prob[m] >= runner_up + _NEGLIGIBLE]
        self.posteriors = [posteriors[m] for m in ranked]
        lift = max(math.log(_LEAST_DOUBT) - runner_up, 0.0)
        shares = [math.exp(log_prob[m] + lift * (m != ranked[0])) for m in ranked]
        self.probabilities = np.array(shares) / sum(shares)
        # 1 when the leader is as likely as not, and 0 when it is certain.
        self.doubt = 4 * shares[0] * sum(shares[1:]) / sum(shares) ** 2
        # Information about the model, found with `probabilities`, times this is the true amount.
        self.discount = math.exp(-lift)
        # The latest screening of a region, with and without information about the parameters.
        self.screened: dict[bool, tuple[Array, Any]] = {}
        self.outcomes = _outcomes(experiment)
        self._samples: dict[int | None, list[Sample]] = {}

    def samples(self, count: int | None) -> list[Sample]:
        if count not in self._samples:
            self._samples[count] = [thin(p, self.given, count) for p in self.posteriors]
        return self._samples[count]

    def axis(self, response: str) -> Axis:
        """Return the axis that every model's family has for `response`, or else the linear one."""
        first, *rest = (p.model.families[response].axis for p in self.posteriors)
        return first if all(axis is first for axis in rest) else LINEAR
