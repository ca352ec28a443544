"""Every model's posterior for the observations that count."""

import math
from collections.abc import Sequence
from dataclasses import field, replace

from tiebreak.errors import InvalidArgument
from tiebreak_server.adaptive import stopping
from tiebreak_server.adaptive.fit import FitCheck, check
from tiebreak_server.checking.examination import Examination
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.predictive.data import Data

# A reading this many nats less probable than the average so far is cause to check the fit.
_JOLT = 4.0


def log_probabilities(experiment: Experiment, posteriors: Sequence[Posterior]) -> list[float]:
    """Return log P(m | data) = log [P(m) Z_m / sum_k P(k) Z_k], where Z is the evidence."""
    joint = [
        prior + posterior.cloud.log_evidence
        for prior, posterior in zip(experiment.log_prior, posteriors, strict=True)
    ]
    top = max(joint)
    total = math.log(sum([math.exp(value - top) for value in joint]))
    return [value - top - total for value in joint]


@immutable()
class Belief:
    experiment: Experiment
    posteriors: tuple[Posterior, ...]
    log_prob: list[float]
    goal_is_met: bool
    fit: FitCheck
    _examinations: dict[int, Examination] = field(default_factory=dict)

    @classmethod
    def of(
        cls, experiment: Experiment, posteriors: Sequence[Posterior], fit: FitCheck | None = None
    ) -> "Belief":
        """Weigh the models. Their fit is checked, unless an earlier `fit` check still serves."""
        if not any(posterior.cloud.alive for posterior in posteriors):
            raise InvalidArgument(
                "No model allows all of these observations together, with any parameters. The "
                "session is unchanged; check the values, retract one, or add a wider rival."
            )
        log_prob = log_probabilities(experiment, posteriors)
        met = stopping.goal_is_met(experiment, posteriors, log_prob)
        belief = cls(experiment, tuple(posteriors), log_prob, met, fit or FitCheck())
        rows, leader = len(belief.data), belief.leader
        if fit and not fit.is_due(rows, leader, met):
            return belief
        if (
            fit
            and met
            and fit.confirming
            and fit.still_confirming(rows, leader, belief.examine(leader))
        ):
            return belief
        work.report("Checking the fit")
        return replace(belief, fit=check(experiment, posteriors, log_prob, met, belief.examine))

    @classmethod
    def from_data(
        cls, experiment: Experiment, seed: int, data: Data, known: Sequence[Posterior] = ()
    ) -> "Belief":
        """Fit each model to `data` from its prior, unless its posterior is `known`."""
        posteriors = {posterior.model.name: posterior for posterior in known}
        for model in work.steps(experiment.models, "Fitting the models"):
            if model.name not in posteriors:
                prior = Posterior.prior(model, seed, experiment.file.particles, data[:0])
                posteriors[model.name] = (
                    prior.update(data, data, table=True) if len(data) else prior
                )
        return cls.of(experiment, [posteriors[model.name] for model in experiment.models])

    def examine(self, model: int) -> Examination:
        if model not in self._examinations:
            self._examinations[model] = Examination(self.experiment, self.posteriors[model])
        return self._examinations[model]

    @property
    def data(self) -> Data:
        return self.posteriors[0].data

    @property
    def leader(self) -> int:
        return self.log_prob.index(max(self.log_prob))

    def after(
        self,
        new: Data,
        both: Data | None = None,
        increments: Sequence[Array] = (),
        table: bool = False,
    ) -> "Belief":
        """Absorb `new`. `both` is all the data, if not in this order. `increments` may be known."""
        both = both or self.data + new
        posteriors = []
        for m, posterior in enumerate(self.posteriors):
            work.report("Fitting the models", m, len(self.posteriors))
            posteriors.append(
                posterior.update(new, both, increments[m] if increments else None, table)
            )
        before = self.posteriors[leader := self.leader].cloud.log_evidence
        change = posteriors[leader].cloud.log_evidence - before
        routine = len(new) == 1 and change > before / max(len(self.data), 1) - _JOLT
        return Belief.of(self.experiment, posteriors, self.fit if routine else None)

    def predictive(self, given: Values, models: Sequence[int] | None = None) -> PosteriorPredictive:
        if models is None:
            return PosteriorPredictive(self.experiment, self.posteriors, self.log_prob, given)
        chosen = [self.posteriors[m] for m in models], [self.log_prob[m] for m in models]
        return PosteriorPredictive(self.experiment, *chosen, given)
