"""The distribution that particles should follow, and the work that may be spent on it."""

from dataclasses import dataclass

import numpy as np

from tiebreak_server.inference import tuning
from tiebreak_server.inference.cloud import Cloud, Points
from tiebreak_server.inference.proposal import Proposal
from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.model import Model
from tiebreak_server.predictive import predictive_model
from tiebreak_server.predictive.base import PredictiveModel
from tiebreak_server.predictive.data import Data


@dataclass
class Budget:
    """Work, counted in arithmetic operations and never in seconds, so that a replay is exact."""

    allowed: float
    spent: float = 0.0

    @property
    def used(self) -> float:
        return self.spent / self.allowed

    def forgive(self, beyond: float) -> None:
        self.spent = min(self.spent, beyond * self.allowed)

    def spend(self, operations: float) -> None:
        work.checkpoint()
        self.spent += operations + tuning.CALL_COST


def evaluation_cost(predictive: PredictiveModel, rows: int) -> float:
    """Return roughly how many operations one particle's likelihood takes."""
    model = predictive.model
    row = len(model.program.instructions) + tuning.READING_COST * len(model.families)
    states = len(model.section.ode.rates) if model.section.ode else 0
    row *= tuning.INTEGRAL_COST if predictive.integrates else 1
    return rows * row + tuning.PARAMETER_COST * len(model.prior.names) + tuning.STATE_COST * states


@immutable()
class Tempered:
    """prior x p(old) x p(new | old)^power; to the 1 - power if `new` is being `removed`."""

    model: Model
    budget: Budget
    old: Data
    new: Data | None = None
    power: float = 1.0
    removed: bool = False

    def evaluate(self, values: Values, size: int) -> tuple[Array, Array]:
        """Return the tempered log likelihood, and log p(new | old); both -inf where undefined."""
        predictive = predictive_model(self.model)
        self.budget.spend(size * evaluation_cost(predictive, len(self.old) + len(self.new or ())))
        total = predictive.log_likelihood(values, size, self.old)
        log_increment = np.zeros(size)
        if self.new is not None:
            log_increment = predictive.log_increment(values, size, self.old, self.new)
            if self.removed:
                total, log_increment = total + log_increment, -log_increment
            total = total + self.power * log_increment
        defined = total < np.inf
        return np.where(defined, total, -np.inf), np.where(defined, log_increment, -np.inf)

    def weigh(self, points: Points, proposal: Proposal | None = None) -> "Population":
        total, log_increment = self.evaluate(points.values, len(points))
        return Population(Cloud(points, total), log_increment, proposal)


@immutable()
class Population:
    """A cloud on its way to a target, with each particle's log p(new | old)."""

    cloud: Cloud
    log_increment: Array
    # What the particles were drawn from; None if they are the ends of chains.
    proposal: Proposal | None = None

    def tempered(self, step: float) -> "Population":
        """Return this population with the new data's power raised by `step`."""
        return Population(self.cloud.reweight(step * self.log_increment), self.log_increment)
