"""One model's posterior and evidence, updated as observations arrive.

An observation reweights the particles. When that leaves too few of them with weight, they are
renewed, and the evidence is taken afresh from the new weights, so errors do not accumulate.
"""

import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tiebreak_server.inference import proposal, sobol
from tiebreak_server.inference.cloud import Cloud, Points
from tiebreak_server.inference.data import Data
from tiebreak_server.inference.likelihood import log_likelihood, log_predictive
from tiebreak_server.inference.sampler import Effort, Sampler, from_prior, good_error
from tiebreak_server.inference.target import Population, Target
from tiebreak_server.modeling.arrays import Array, quiet
from tiebreak_server.modeling.model import Model

# Particles are renewed when their effective size falls to these shares of what it was: before the
# next observation at the first, and before answering at the second.
_STALE, _STARVED = 0.45, 0.3
# A table longer than this is absorbed in rounds that each quadruple the rows.
_LONG_TABLE = 256
# Tempering for longer than this means that the data have moved far from what was expected.
_LONG_BRIDGE = 3


@dataclass(frozen=True)
class Upkeep:
    """What the latest renewal found, which guides the next."""

    effort: Effort
    ess: float
    error: float = 0.0
    # The number of observations at the latest search for modes from the prior.
    surveyed: int = 0


@dataclass(frozen=True, eq=False)
class Posterior:
    model: Model
    seed: int
    particles: int
    data: Data
    cloud: Cloud
    upkeep: Upkeep
    # The largest share of the weight that an update found undefined.
    undefined: float = 0.0

    @classmethod
    @quiet
    def prior(cls, model: Model, seed: int, particles: int, no_data: Data) -> "Posterior":
        particles = sobol.power_of_two(particles)
        sampler = Sampler(particles, Effort(), _stream(seed, model, 0, 0))
        cloud = from_prior(model, sampler.size(len(model.prior.names)), sampler.rng)
        return cls(model, seed, particles, no_data, cloud, Upkeep(Effort(), cloud.ess))

    @property
    def nbytes(self) -> int:
        """About how much memory the particles take, with their tables and their successors."""
        points = self.cloud.points
        tables = sum(size for _, _, size in list(points.cache.values()))
        return 2 * 8 * len(points) * (2 * len(points.scores) + 3) + tables

    def gain(self, new: Data) -> Array:
        """Return log p(new | particle, data), for the particles of `self.settled`."""
        points = self.settled.cloud.points
        return log_predictive(self.model, points.values, len(points), self.data, new)

    @quiet
    def update(self, new: Data, both: Data, gain: Array = None) -> "Posterior":
        """Absorb `new`. `both` is `self.data + new`, which all models share."""
        if not self.cloud.alive:
            return self._with(both, self.cloud, self.undefined)
        if len(new) > _LONG_TABLE and len(new) > 4 * len(self.data):
            return self._update_in_two(new, both, np.arange(len(new)) % 4 == 0)
        start = self.settled
        gain = start.gain(new) if gain is None else gain
        summed = start.cloud.log_likelihood + gain
        cloud, undefined = Cloud(start.cloud.points, summed), start.undefined
        if cloud.log_likelihood is not summed:
            undefined = max(undefined, float(start.cloud.weights[np.isnan(gain)].sum()))
        reweighted = start._with(both, cloud, undefined)
        if not reweighted._is_worn(_STARVED):
            return reweighted
        if not cloud.alive and len(new) > 1:
            return start._update_in_two(new, both, np.arange(len(new)) % 2 == 0)
        return reweighted._renewed(start, new, gain)

    @cached_property
    def _refreshed(self) -> "Posterior | None":
        return quiet(self._renewed)() if self.cloud.alive and self._is_worn(_STALE) else None

    @property
    def settled(self) -> "Posterior":
        """This posterior after any upkeep that could wait until the answer had been sent."""
        return self._refreshed or self

    @quiet
    def log_chance(self, event: Data, floor: float) -> float:
        """Return the log predictive probability of a censored reading, however far out it is.

        Once the result is sure to be below `floor`, an upper bound is returned instead.
        """
        start = self.settled
        gain = np.fmax(start.gain(event), -np.inf)
        sampler, before = start._sampler(2), start.cloud.log_evidence
        if not self.model.prior.names:
            return float(gain[0])
        target = Target(self.model, self.data, event)
        return (
            sampler.temper(Population(start.cloud, gain), target, before + floor).log_evidence
            - before
        )

    def _with(self, data: Data, cloud: Cloud, undefined: float) -> "Posterior":
        return Posterior(self.model, self.seed, self.particles, data, cloud, self.upkeep, undefined)

    def _update_in_two(self, new: Data, both: Data, first: Array) -> "Posterior":
        return self.update(new[first], self.data + new[first]).update(new[~first], both)

    def _is_worn(self, share: float) -> bool:
        cloud, upkeep = self.cloud, self.upkeep
        if len(cloud) == 1:
            return False
        tolerated = max(good_error(self.particles), upkeep.error) * math.sqrt(1 / share)
        return cloud.ess < share * upkeep.ess or cloud.error > tolerated

    def _sampler(self, purpose: int) -> Sampler:
        rng = _stream(self.seed, self.model, len(self.data), purpose)
        return Sampler(self.particles, self.upkeep.effort, rng)

    def _renewed(
        self, before: "Posterior | None" = None, new: Data | None = None, gain: Array = None
    ) -> "Posterior":
        sampler, cloud, surveyed = self._sampler(1), self.cloud, self.upkeep.surveyed
        enough = max(0.04 * self.particles, 4 * proposal.fewest_particles(len(cloud.points.scores)))
        if before and new and not before.data and (cloud.ess < enough or len(new) > 1):
            cloud, surveyed = self._survey(sampler), len(self.data)
        elif before and new and cloud.ess < enough:
            cloud = before._bridge(sampler, new, gain)
        # Modes that earlier data ruled out have no particles left, so look for them now and then.
        rugged = sampler.effort.depth > 2 and len(self.data) > 1.5 * surveyed
        if surveyed < len(self.data) and (rugged or sampler.stages > _LONG_BRIDGE):
            cloud, surveyed = _pooled(cloud, self._survey(sampler)), len(self.data)
        effort = sampler.effort
        if cloud.alive:
            cloud = sampler.refresh(cloud, Target(self.model, self.data))
        easy = cloud.ess > 0.6 * len(cloud) and cloud.error < 0.6 * good_error(self.particles)
        effort = effort.eased() if easy and effort == sampler.effort else sampler.effort
        return replace(self, cloud=cloud, upkeep=Upkeep(effort, cloud.ess, cloud.error, surveyed))

    def _bridge(self, sampler: Sampler, new: Data, gain: Array) -> Cloud:
        """Temper from this posterior to the one that includes `new`."""
        target = Target(self.model, self.data, new)
        population = Population(self.cloud, np.where(gain < np.inf, gain, -np.inf))
        if not np.any(population.cloud.weights[population.gain > -np.inf]):
            # No particle allows the reading. Look closer before calling it impossible.
            closer = Sampler(32 * self.particles, Effort(sampler.effort.depth), sampler.rng)
            cloud = closer.refresh(self.cloud, Target(self.model, self.data))
            population = Population(cloud, target.weigh(cloud.points).gain)
        return sampler.temper(population, target)

    def _survey(self, sampler: Sampler) -> Cloud:
        """Temper from the prior to the posterior, owing nothing to the present particles."""
        size = sampler.size(len(self.model.prior.names)) * (4 if len(self.data) > 1 else 1)
        for attempt in (size, 32 * self.particles):
            cloud = from_prior(self.model, attempt, sampler.rng)
            gain = log_likelihood(self.model, cloud.points.values, len(cloud), self.data)
            if np.any(gain > -np.inf):
                break
        population = Population(cloud, np.where(gain < np.inf, gain, -np.inf))
        return sampler.temper(population, Target(self.model, self.data[:0], self.data))


def _stream(seed: int, model: Model, position: int, purpose: int) -> np.random.Generator:
    name = zlib.crc32(model.name.encode(errors="replace"))
    return np.random.default_rng([seed, name, position, purpose])


def _pooled(first: Cloud, second: Cloud) -> Cloud:
    """Join two samples of one posterior. If one found far more evidence, it dominates."""
    clouds = [cloud for cloud in (first, second) if cloud.alive]
    if len(clouds) < 2:
        return clouds[0] if clouds else first
    parts = [cloud.points for cloud in clouds]
    size = sum(map(len, parts))
    # Mixed, so that every run of consecutive points is a sample of the whole.
    order = np.argsort(np.concatenate([np.arange(len(part)) / len(part) for part in parts]))
    total = first.ess + second.ess
    log_ratio = np.concatenate(
        [c.points.log_ratio + math.log(c.ess / total * size / len(c)) for c in clouds]
    )
    points = Points(
        np.concatenate([part.scores for part in parts], axis=1).take(order, axis=1),
        {name: np.concatenate([p.values[name] for p in parts])[order] for name in parts[0].values},
        log_ratio[order],
        max(first.error, second.error),
    )
    return Cloud(points, np.concatenate([cloud.log_likelihood for cloud in clouds])[order])
