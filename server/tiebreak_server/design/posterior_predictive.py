"""What the models expect of the next measurement: their probabilities and weighted samples."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiebreak_server.design.coordinates import Coordinates
from tiebreak_server.design.detection import limits_in_force
from tiebreak_server.design.sample import Sample, thin
from tiebreak_server.inference.cloud import weighted_moments
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.caching import cached
from tiebreak_server.modeling.distribution import LINEAR, Axis
from tiebreak_server.modeling.experiment import Experiment

# When the leader's probability rounds to 1, designs are ranked as if its rivals together had this
# much. Information is then in proportion to their probability, so the ranking is the same.
_LEAST_DOUBT = 1e-6
# A model this much less probable than the runner-up does not affect the choice of design.
_NEGLIGIBLE = math.log(1e-5)
# Beyond this many joint outcomes, an estimate of information costs less than the exact sum.
_MOST_OUTCOMES = 16


class Form:
    """What the file alone says of one measurement. It is kept with the experiment."""

    def __init__(self, experiment: Experiment) -> None:
        models, names = experiment.models, experiment.responses
        self.readings = len(names) * experiment.space.points
        self.dependent = any(model.parents for model in models)
        self.has_mixture = any(f.name == "mixture" for m in models for f in m.families.values())
        # Every joint outcome, if there are few.
        self.outcomes: list[tuple[int, ...]] | None = None
        most = [max(model.greatest[name] for model in models) for name in names]
        few = math.prod(k + 1 for k in most) <= _MOST_OUTCOMES
        if few and not (experiment.space.series or self.dependent):
            self.outcomes = list(itertools.product(*(range(max(int(k), 1) + 1) for k in most)))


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
        runner_up = log_prob[ranked[:2][-1]]
        runner_up = log_prob[ranked[0]] if runner_up == -math.inf else runner_up
        ranked = [m for m in ranked if log_prob[m] >= runner_up + _NEGLIGIBLE]
        self.posteriors = [posteriors[m] for m in ranked]
        lift = max(math.log(_LEAST_DOUBT) - runner_up, 0.0)
        shares = [math.exp(log_prob[m] + lift * (m != ranked[0])) for m in ranked]
        total = sum(shares)
        self.probabilities = np.array([share / total for share in shares])
        # 1 when the leader is as likely as not, and 0 when it is certain.
        self.doubt = 4 * shares[0] * sum(shares[1:]) / total**2
        # Information about the model, found with `probabilities`, times this is the true amount.
        self.discount = math.exp(-lift)
        # The latest screening of a region, with and without information about the parameters.
        self.screened: dict[bool, tuple[Array, Any]] = {}
        kept = vars(experiment)
        form: Form = kept.get("_form") or kept.setdefault("_form", Form(experiment))
        # How many numbers one measurement gives, and what the instrument can report of them.
        self.readings, self.limits = form.readings, limits_in_force(experiment, posteriors[0].data)
        self.dependent, self.has_mixture = form.dependent, form.has_mixture
        self.outcomes = None if self.limits else form.outcomes
        self._target_scores: dict[int | None, list[Array | None]] = {}
        self._axes: dict[str, Axis] = {}
        self._samples: dict[int | None, list[Sample]] = {}

    def samples(self, count: int | None) -> list[Sample]:
        if count not in self._samples:
            self._samples[count] = [thin(p, self.given, count) for p in self.posteriors]
        return self._samples[count]

    @cached
    def targets(self) -> tuple[str, ...] | None:
        """The names that are to be learnt; None for all the parameters.

        Those that have reached their `stop.precision` are left out, until all have.
        """
        experiment, models = self.experiment, [p.model for p in self.posteriors]
        if not experiment.has_targets:
            return None
        names = [name for name in experiment.targets if any(name in m.targets for m in models)]
        if len(names) > 1 and (wanted := experiment.file.stop.precision):
            sds = self._greatest_sds()
            names = [name for name in names if not sds[name] <= wanted.get(name, 0)] or names
        every = all(set(m.prior.names) <= set(names) and not m.effects for m in models)
        return tuple(names) if names and not every else None

    def _greatest_sds(self) -> dict[str, float]:
        sds: dict[str, float] = defaultdict(float)
        for sample in self.samples(None):
            for name, values in sample.model.target_values(sample.values).items():
                row = (values + np.zeros(len(sample)))[None]
                sds[name] = max(sds[name], math.sqrt(weighted_moments(row, sample.weights)[1][0]))
        return sds

    @cached
    def shares(self) -> Array:
        """The models' probabilities, given that the true one defines a target."""
        if self.targets is None:
            return self.probabilities
        defines = [bool(set(self.targets) & set(p.model.targets)) for p in self.posteriors]
        return self.probabilities * defines / (self.probabilities @ defines)

    @cached
    def coordinates(self) -> list[Coordinates]:
        return [Coordinates(sample, self.targets) for sample in self.samples(None)]

    def coordinates_of(self, sample: Sample) -> Coordinates:
        return next(each for each in self.coordinates if each.sample.model is sample.model)

    def target_scores(self, count: int | None) -> list[Array | None]:
        """Return `Coordinates.target_scores` for `samples(count)`; None with no `targets`."""
        if self.targets is None:
            return [None] * len(self.posteriors)
        if count not in self._target_scores:
            pairs = zip(self.coordinates, self.samples(count), strict=True)
            self._target_scores[count] = [each.target_scores(sample) for each, sample in pairs]
        return self._target_scores[count]

    def axis(self, response: str) -> Axis:
        """Return the axis that every model's family has for `response`, or else the linear one."""
        if response not in self._axes:
            first, *rest = [p.model.families[response].axis for p in self.posteriors]
            self._axes[response] = first if all(axis is first for axis in rest) else LINEAR
        return self._axes[response]
