"""The distribution that particles should follow: prior x p(old) x p(new | old)^power."""

from dataclasses import dataclass

import numpy as np

from tiebreak_server.inference.cloud import Cloud, Points
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.model import Model
from tiebreak_server.predictive import predictive_model
from tiebreak_server.predictive.data import Data


@dataclass(frozen=True)
class Tempered:
    model: Model
    old: Data
    new: Data | None = None
    power: float = 1.0

    def evaluate(self, values: Values, size: int) -> tuple[Array, Array]:
        """Return the tempered log likelihood, and log p(new | old); both -inf where undefined."""
        predictive = predictive_model(self.model)
        total = predictive.log_likelihood(values, size, self.old)
        log_increment = np.zeros(size)
        if self.new is not None:
            log_increment = predictive.log_increment(values, size, self.old, self.new)
            total = total + self.power * log_increment
        defined = total < np.inf
        return np.where(defined, total, -np.inf), np.where(defined, log_increment, -np.inf)

    def weigh(self, points: Points) -> "Population":
        total, log_increment = self.evaluate(points.values, len(points))
        return Population(Cloud(points, total), log_increment)


@dataclass(frozen=True)
class Population:
    """A cloud on its way to a target, with each particle's log p(new | old)."""

    cloud: Cloud
    log_increment: Array

    def tempered(self, step: float) -> "Population":
        """Return this population with the new data's power raised by `step`."""
        return Population(self.cloud.reweight(step * self.log_increment), self.log_increment)
