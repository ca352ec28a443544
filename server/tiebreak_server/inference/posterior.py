"""One model's posterior and evidence, updated as observations arrive.

An observation reweights the particles. When that leaves too few of them with weight, they are
renewed, and the evidence is taken afresh from the new weights, so errors do not accumulate.
"""

import math
import zlib
from collections import deque
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from tiebreak_server.inference import proposal, tuning
from tiebreak_server.inference.cloud import Cloud, Points, weighted_moments
from tiebreak_server.inference.sampler import Effort, Sampler, from_prior, good_error
from tiebreak_server.inference.target import Population, Tempered
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array, quiet
from tiebreak_server.modeling.caching import cached
from tiebreak_server.modeling.model import Model
from tiebreak_server.predictive import predictive_model
from tiebreak_server.predictive.base import PredictiveModel
from tiebreak_server.predictive.data import Data


@dataclass(frozen=True)
class Upkeep:
    """What the latest renewal found, which guides the next."""

    effort: Effort
    ess: float
    # The error that it reached, or that it aimed for if that is more.
    error: float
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
        upkeep = Upkeep(Effort(), cloud.ess, good_error(particles, Effort()))
        return cls(model, seed, particles, no_data, cloud, upkeep)

    def saved(self) -> tuple[dict[str, Any], Array]:
        """Return what `restored` needs: a header that JSON can hold, and one array."""
        points, upkeep = self.cloud.points, asdict(self.upkeep)
        header = {"particles": self.particles, "undefined": self.undefined, "upkeep": upkeep}
        rows = np.vstack([points.log_ratio, self.cloud.log_likelihood, points.scores])
        return header | {"inherited_error": points.inherited_error}, rows

    @classmethod
    def restored(cls, model: Model, seed: int, data: Data, header: Any, rows: Array) -> "Posterior":
        cloud = Cloud(Points.at(model, rows[2:], rows[0], header["inherited_error"]), rows[1])
        upkeep = Upkeep(**header["upkeep"] | {"effort": Effort(**header["upkeep"]["effort"])})
        return cls(model, seed, header["particles"], data, cloud, upkeep, header["undefined"])

    @property
    def nbytes(self) -> int:
        """About how much memory the particles take, with their tables and their successors."""
        points = self.cloud.points
        tables = sum(size for *_, size in list(points.cache.values()))
        return 2 * 8 * len(points) * (2 * len(points.scores) + 3) + tables

    @property
    def error(self) -> float:
        """The standard error of the log evidence."""
        return self.cloud.error

    @property
    def unreliable(self) -> str | None:
        """Why the evidence cannot be trusted, and what to do about it; None if it can."""
        if self.cloud.error > 0.1:
            return "The sampler could not follow its posterior. Narrow its widest priors."
        return None

    @property
    def predictive(self) -> PredictiveModel:
        return predictive_model(self.model)

    def log_increment(self, new: Data) -> Array:
        """Return log p(new | particle, data), for the particles of `self.settled`."""
        cloud = self.settled.cloud
        return self.predictive.log_increment(cloud.points.values, len(cloud), self.data, new)

    def update(
        self, new: Data, both: Data, increment: Array | None = None, table: bool = False
    ) -> "Posterior":
        """Absorb `new`. `both` is `self.data + new`, which all models share. Call it `quiet`."""
        if not self.cloud.alive:
            return self._with(both, self.cloud, self.undefined)
        if len(new) > tuning.LONG_TABLE and len(new) > 4 * len(self.data):
            return self._update_in_two(new, both, np.arange(len(new)) % 4 == 0)
        start = self.settled
        increment = start.log_increment(new) if increment is None else increment
        cloud, undefined = start.cloud.reweight(increment), start.undefined
        if math.isnan(np.maximum.reduce(increment)):
            undefined = max(undefined, float(start.cloud.weights[np.isnan(increment)].sum()))
        reweighted = start._with(both, cloud, undefined)
        if not reweighted._has_low_ess(tuning.RENEW_NOW):
            return reweighted
        if not cloud.alive and len(new) > 1:
            return start._update_in_two(new, both, np.arange(len(new)) % 2 == 0)
        sampler = reweighted._sampler(1)
        enough = max(0.04 * self.particles, 4 * proposal.fewest_particles(len(cloud.points.scores)))
        if cloud.ess >= enough and (self.data or len(new) == 1):
            return reweighted._renewed(sampler, cloud)
        bridged = start._bridge(sampler, new, increment) if self.data else None
        return reweighted._renewed(sampler, bridged)

    @cached
    @quiet
    def _refreshed(self) -> "Posterior":
        return self._renewed(self._sampler(1), self.cloud)

    @property
    def settled(self) -> "Posterior":
        """This posterior after any upkeep that could wait until the answer had been sent."""
        due = self._has_low_ess(tuning.RENEW_SOON) and self.cloud.alive
        return self._refreshed if due else self

    @quiet
    def log_chance(self, event: Data, floor: float) -> float:
        """Return the log predictive probability of a censored reading, however far out it is.

        Once the result is sure to be below `floor`, an upper bound is returned instead.
        """
        start = self.settled
        increment = np.fmax(start.log_increment(event), -np.inf)
        if not self.model.prior.names:
            return float(increment[0])
        target = Tempered(self.model, self.data, event)
        for cloud in start._sampler(2).temper(Population(start.cloud, increment), target):
            if (log_chance := cloud.log_evidence - start.cloud.log_evidence) < floor:
                break
        return log_chance

    def _with(self, data: Data, cloud: Cloud, undefined: float) -> "Posterior":
        return Posterior(self.model, self.seed, self.particles, data, cloud, self.upkeep, undefined)

    def _update_in_two(self, new: Data, both: Data, first: Array) -> "Posterior":
        return self.update(new[first], self.data + new[first]).update(new[~first], both)

    def _has_low_ess(self, share: float) -> bool:
        cloud, upkeep = self.cloud, self.upkeep
        low = cloud.ess < share * upkeep.ess or cloud.error * share**0.4 > upkeep.error
        return low and len(cloud) > 1

    def _sampler(self, purpose: int) -> Sampler:
        rng = _stream(self.seed, self.model, len(self.data), purpose)
        return Sampler(self.particles, self.upkeep.effort, rng)

    def _renewed(self, sampler: Sampler, cloud: Cloud | None) -> "Posterior":
        """Refresh `cloud`, which follows this posterior thinly; with none, start from the prior."""
        surveyed = self.upkeep.surveyed
        # Modes that earlier data ruled out have no particles left, so look for them now and then.
        if not cloud or (sampler.effort.modes and len(self.data) > 2 * surveyed + 2):
            found, surveyed = self._survey(sampler), len(self.data)
            cloud = _pooled(cloud, found) if cloud else found
        effort = sampler.effort
        if cloud.alive:
            cloud = sampler.refresh(cloud, Tempered(self.model, self.data))
        aim = good_error(self.particles, effort)
        easy = cloud.ess > 0.6 * len(cloud) and cloud.error < 0.7 * aim
        effort = effort.eased() if easy and effort == sampler.effort else sampler.effort
        error = max(cloud.error, good_error(self.particles, effort))
        return replace(self, cloud=cloud, upkeep=Upkeep(effort, cloud.ess, error, surveyed))

    def _bridge(self, sampler: Sampler, new: Data, increment: Array) -> Cloud | None:
        """Temper from this posterior to the one that includes `new`.

        Returns None if `new` pulls the particles far into their own tail, where they are thin and
        may have left modes behind: starting again from the prior is then both quicker and safer.
        """
        target = Tempered(self.model, self.data, new)
        population = Population(self.cloud, np.where(increment < np.inf, increment, -np.inf))
        if not np.any(population.cloud.weights[population.log_increment > -np.inf]):
            # No particle allows the reading. Look closer before calling it impossible.
            closer = Sampler(32 * self.particles, Effort(sampler.effort.depth), sampler.rng)
            cloud = closer.refresh(self.cloud, Tempered(self.model, self.data))
            population = Population(cloud, target.weigh(cloud.points).log_increment)
        for cloud in sampler.temper(population, target):
            if not cloud.alive or _shift(self.cloud, cloud) > tuning.CONFLICT_SDS:
                return None
            if sampler.effort.doublings > 1 and not sampler.effort.modes:
                return None
        return cloud

    def _survey(self, sampler: Sampler) -> Cloud:
        """Temper from the prior to the posterior, owing nothing to the present particles."""
        size = sampler.size(len(self.model.prior.names))
        if self.model.oscillates or sampler.effort.modes:
            size = max(size, 16 * self.particles)
            sampler.effort = Effort(depth=6, doublings=2, modes=True)
        elif len(self.data) > 1:
            size = max(size, 4 * self.particles)
        for attempt in (size, 32 * self.particles):
            cloud = from_prior(self.model, attempt, sampler.rng)
            increment = self.predictive.log_likelihood(cloud.points.values, len(cloud), self.data)
            if np.any(increment > -np.inf):
                break
        population = Population(cloud, np.where(increment < np.inf, increment, -np.inf))
        stages = sampler.temper(
            population, Tempered(self.model, self.data[np.arange(0)], self.data)
        )
        return deque(stages, maxlen=1)[0]


def _stream(seed: int, model: Model, position: int, purpose: int) -> np.random.Generator:
    name = zlib.crc32(model.name.encode(errors="replace"))
    return np.random.default_rng([seed, name, position, purpose])


def _shift(before: Cloud, after: Cloud) -> float:
    """Return the furthest that any parameter's mean has moved, in its earlier sds."""
    mean, variance = weighted_moments(before.points.scores, before.weights)
    moved = weighted_moments(after.points.scores, after.weights)[0] - mean
    return float(np.max(abs(moved) / np.sqrt(variance)))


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
