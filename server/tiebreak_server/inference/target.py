"""The distribution that particles should follow: prior x p(old) x p(new | old)^power."""

from dataclasses import dataclass, replace

import numpy as np

from tiebreak_server.inference.cloud import Cloud, Points
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.model import Model
from tiebreak_server.predictive import predictive_model
from tiebreak_server.predictive.data import Data


@dataclass(frozen=True)
class Target:
    model: Model
    old: Data
    new: Data | None = None
    power: float = 1.0

    def evaluate(self, values: Values, size: int) -> tuple[Array, Array]:
        """Return the tempered log likelihood, and log p(new | old); both -inf where undefined."""
        predictive = predictive_model(self.model)
        total = predictive.log_likelihood(values, size, self.old)
        gain = np.zeros(size)
        if self.new is not None:
            gain = predictive.log_increment(values, size, self.old, self.new)
            total = total + self.power * gain
        defined = total < np.inf
        return np.where(defined, total, -np.inf), np.where(defined, gain, -np.inf)

    def weigh(self, points: Points) -> "Population":
        total, gain = self.evaluate(points.values, len(points))
        return Population(Cloud(points, total), gain)

    def at(self, power: float) -> "Target":
        return replace(self, power=power)


@dataclass(frozen=True)
class Population:
    """A cloud on its way to a target, with each particle's log p(new | old)."""

    cloud: Cloud
    gain: Array

    def heated(self, step: float) -> "Population":
        """Return this population with the new data's power raised by `step`."""
        cloud = self.cloud
        return Population(Cloud(cloud.points, cloud.log_likelihood + step * self.gain), self.gain)
