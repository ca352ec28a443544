"""The goals of an experiment file: utilities that are mutual information, in nats."""

import math

import numpy as np

from tiebreak_server.design import information
from tiebreak_server.design.batch import Fantasies
from tiebreak_server.design.information import Information, Resolution, moments
from tiebreak_server.design.information.dispatch import is_nested, screens_exactly
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.design.utility import Batch, Utility
from tiebreak_server.modeling.arrays import Array

# Information about the model below this share of that about the parameters is lost in numerical
# error. No design separates the models yet, so the search turns to learning the parameters.
_UNSEPARATED = 0.002
# For that comparison, one reading teaches at most this many nats about the parameters.
_MOST_TAUGHT = 5.0
_FEW_PARTICLES = 128
# With more readings than this, the posterior after a measurement is so near to normal that
# screening ranks designs well.
_MANY_READINGS = 7


class Goal(Utility):
    # What is to be learnt. These also say when the goal is met: by a winner, and by the precisions.
    about_model = about_parameters = True
    # What was last scored and the result, since two stages of a search may ask for the same.
    _latest: tuple[object, Information | None] = (None, None)

    @property
    def costly(self) -> bool:
        return self.predictive.readings > _MANY_READINGS

    @property
    def slow(self) -> bool:
        several = self.predictive.readings > 1 and not self.predictive.outcomes
        return several or is_nested(self.predictive, self.about_parameters)

    @property
    def screens_well(self) -> bool:
        # Screening takes predictives as normal, except counts with few outcomes. A periodic model's
        # has several peaks, a prior's may have any shape, and latent values add sampling error.
        predictive = self.predictive
        models, count = [p.model for p in predictive.posteriors], len(predictive.posteriors[0].data)
        if any(m.oscillates or m.effects or m.state or count < len(m.parameters) for m in models):
            return False
        families = [family for model in models for family in model.families.values()]
        return bool(predictive.outcomes) or all(family.gaussian for family in families)

    def value(self, found: Information) -> Array:
        raise NotImplementedError

    def score(self, designs: Array, resolution: Resolution) -> Array:
        asked, (latest, found) = (resolution, designs.tobytes()), self._latest
        if found is None or asked != latest:
            found = information.measure(
                self.predictive, designs, resolution, self.about_parameters, self.about_model
            )
            self._latest = asked, found
        return self.value(found)

    def screen(self, designs: Array, keep: bool = False) -> Array:
        return self.value(
            information.screen(
                self.predictive, designs, self.about_parameters, keep, self.about_model
            )
        )

    def screens_exactly(self, count: int) -> bool:
        if self.costly:
            # Fisher information ranks designs with less noise than a coarse score does.
            return self.about_parameters
        experiment = self.predictive.experiment
        plain = count == 1 or not (experiment.ordered or experiment.has_effects)
        return plain and screens_exactly(self.predictive, count)

    def batch(self, candidates: Array, rng: np.random.Generator) -> Batch:
        return Fantasies(
            self.predictive, self.value, self.about_model, self.about_parameters, candidates
        )


class Estimate(Goal):
    """sum_m P(m) I(theta_m; Y | m, d), with the targets for theta_m if the file names any."""

    about_model = False

    def value(self, found: Information) -> Array:
        return found.parameters


class Both(Goal):
    """I(M, theta; Y | d)."""

    def value(self, found: Information) -> Array:
        return found.model * self.predictive.discount + found.parameters


class Discriminate(Goal):
    """I(M; Y | d)."""

    about_parameters = False

    def __init__(self, predictive: PosteriorPredictive) -> None:
        self.predictive, self.discount = predictive, predictive.discount

    def value(self, found: Information) -> Array:
        return found.model

    def fallback(self, best: float, designs: Array) -> Utility | None:
        predictive = self.predictive
        outcomes, negligible = predictive.outcomes, _UNSEPARATED * predictive.doubt
        if best > negligible * (math.log(len(outcomes)) if outcomes else _MOST_TAUGHT):
            return None
        some = designs[:: -(-len(designs) // 16)]
        screened = moments.screen(predictive, some, _FEW_PARTICLES, parameters=True)
        teachable = min(np.nanmax(screened.parameters, initial=0), _MOST_TAUGHT)
        return None if best > negligible * teachable else Both(predictive)


GOALS: dict[str, type[Goal]] = {"discriminate": Discriminate, "estimate": Estimate, "both": Both}
