"""One model's posterior and evidence, updated as observations arrive.

An observation reweights the particles. When that leaves too few of them with weight, they are
renewed, and the evidence is taken afresh from the new weights, so errors do not accumulate.
"""

import math
from dataclasses import asdict, field, replace
from itertools import islice
from typing import Any

import numpy as np

from tiebreak_server.inference import doubts, hiding, proposal, tuning
from tiebreak_server.inference.cloud import Cloud, Points
from tiebreak_server.inference.renewal import Renewal, Upkeep, stream
from tiebreak_server.inference.sampler import Effort, Sampler, from_prior
from tiebreak_server.inference.target import Population, Tempered
from tiebreak_server.inference.verification import Findings
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array, quiet
from tiebreak_server.modeling.caching import cached, immutable
from tiebreak_server.modeling.model import Model
from tiebreak_server.predictive import predictive_model
from tiebreak_server.predictive.base import PredictiveModel
from tiebreak_server.predictive.data import Data

_SAVED_ARRAYS = ("optima", "components")
# One cloud keeps about this many of its likelihoods of single outcomes: half a megabyte.
_MOST_REMEMBERED = 2**16


@immutable()
class Posterior:
    model: Model
    seed: int
    particles: int
    data: Data
    cloud: Cloud
    upkeep: Upkeep
    # The largest share of the weight that an update found undefined.
    undefined: float = 0.0
    predictive: PredictiveModel = field(init=False)
    # The standard error of the log evidence, before that of integrating group effects.
    _sampling_error: float = field(init=False)
    # The share of its effective size that the cloud has kept; less if its error has grown faster.
    _freshness: float = field(init=False)

    def __post_init__(self) -> None:
        """Work out once what a step asks for many times."""
        cloud, upkeep, findings = self.cloud, self.upkeep, self.upkeep.findings
        # Mass that was missed multiplies the evidence by 1 + its share.
        error = cloud.error + math.log1p(tuning.UNSEEN * findings.missed + findings.unseen)
        # A hard posterior's cloud is large and dear, so it is used for longer.
        enough = min(upkeep.ess, self.particles) if findings.hard else upkeep.ess
        # The error of Sobol points grows about as the share to the power -0.4.
        kept = min(cloud.ess / (enough or 1), (upkeep.error / (cloud.error + 1e-100)) ** 2.5)
        known, predictive = vars(self), predictive_model(self.model)
        known["predictive"], known["_sampling_error"] = predictive, error
        known["_freshness"] = kept if cloud.weights.size > 1 else 1.0
        doubted = findings.divergence or findings.search_doubt or error > tuning.MOST_ERROR
        if not (doubted or predictive.integrates):
            known["error"], known["unreliable"] = error, None

    @classmethod
    @quiet
    def prior(cls, model: Model, seed: int, particles: int, no_data: Data) -> "Posterior":
        particles = sobol.power_of_two(particles)
        noisy = predictive_model(model).integrates
        sampler = Sampler(particles, Effort(), stream(seed, model, 0, 0), noisy)
        cloud = from_prior(model, sampler.size(len(model.prior.names)), sampler.rng)
        upkeep = Upkeep(Effort(), cloud.ess, sampler.aim)
        # This takes a millisecond or more, which no reading should have to wait for.
        hiding.Watch.of(model, no_data)
        return cls(model, seed, particles, no_data, cloud, upkeep)

    def saved(self) -> tuple[dict[str, Any], Array]:
        """Return what `restored` needs: a header that JSON can hold, and one array."""
        points, upkeep = self.cloud.points, asdict(self.upkeep)
        arrays = [points.log_ratio, self.cloud.log_likelihood, points.scores]
        arrays += [upkeep["findings"].pop(name) for name in _SAVED_ARRAYS]
        header = {
            "particles": self.particles,
            "undefined": self.undefined,
            "upkeep": upkeep,
            "inherited_error": points.inherited_error,
            "sizes": [array.size for array in arrays],
        }
        return header, np.concatenate([array.ravel() for array in arrays])

    @classmethod
    @quiet
    def restored(cls, model: Model, seed: int, data: Data, header: Any, flat: Array) -> "Posterior":
        log_ratio, log_likelihood, scores, *rest = np.split(flat, np.cumsum(header["sizes"])[:-1])
        scores = scores.reshape(len(model.prior.names), len(log_ratio))
        cloud = Cloud(
            Points.at(model, scores, log_ratio, header["inherited_error"]), log_likelihood
        )
        kept = header["upkeep"]
        findings = Findings(**kept["findings"] | dict(zip(_SAVED_ARRAYS, rest, strict=True)))
        upkeep = Upkeep(**kept | {"effort": Effort(**kept["effort"]), "findings": findings})
        return cls(model, seed, header["particles"], data, cloud, upkeep, header["undefined"])

    @property
    def nbytes(self) -> int:
        """About how much memory the particles take, with their tables and their successors."""
        points = self.cloud.points
        tables = sum(size for *_, size in list(points.cache.values()))
        tables += self.upkeep.findings.components.nbytes
        return 2 * 8 * len(points) * (2 * len(points.scores) + 3) + tables

    @cached
    def error(self) -> float:
        """The standard error of the log evidence."""
        return math.hypot(self._sampling_error, self._integration[0])

    @cached
    def unreliable(self) -> str | None:
        """Why the evidence cannot be trusted, and what to do about it; None if it can."""
        findings = self.upkeep.findings
        if cause := self._integration[1] or findings.divergence or findings.search_doubt:
            return cause
        # The error of the groups' integrals has a limit, and a remedy, of its own.
        if self._sampling_error > tuning.MOST_ERROR:
            return doubts.imprecise(self.model, self.cloud, self.error)
        return None

    @cached
    @quiet
    def _integration(self) -> tuple[float, str]:
        """The error that integrating group effects adds, and why it failed if it did."""
        cloud = self.cloud
        if not cloud.alive:
            return 0.0, ""
        return self.predictive.integration_error(cloud.points.values, cloud.weights, self.data)

    def log_increment(self, new: Data) -> Array:
        """Return log p(new | particle, data), for the particles of `self.settled`."""
        predictive, points = self.predictive, self.settled.cloud.points
        if not self.model.discrete or predictive.ordered or predictive.integrates:
            return predictive.log_increment(points.values, len(points), self.data, new)
        # Good designs are few, so the same outcome at the same design comes again and again.
        row = self.model, new.variables, new.responses, new.rows.tobytes()
        if (kept := points.cache.get(row)) is None:
            found = predictive.log_increment(points.values, len(points), self.data, new)
            kept = found, found.nbytes
            if len(new) == 1 and len(points.cache) * len(points) < _MOST_REMEMBERED:
                points.cache[row] = kept
        return kept[0]

    def update(
        self, new: Data, both: Data, increment: Array | None = None, table: bool = False
    ) -> "Posterior":
        """Absorb `new`. `both` is `self.data + new`, which all models share. Call it `quiet`.

        A `table` is searched for hidden modes even if it looks easy, and may take longer.
        """
        if not self.cloud.alive:
            return self._with(both, self.cloud, self.upkeep, self.undefined)
        if len(new) > tuning.LONG_TABLE and len(new) > 4 * len(self.data):
            return self._update_in_two(new, both, 4, table)
        start = self.settled
        increment = start.log_increment(new) if increment is None else increment
        cloud, undefined = start.cloud.reweight(increment), start.undefined
        if cloud.had_undefined:
            undefined = max(undefined, float(start.cloud.weights[np.isnan(increment)].sum()))
        reweighted = start._with(both, cloud, start.upkeep, undefined)
        suspect = reweighted._is_suspect(start, new)
        if not (suspect or reweighted._needs_renewal(table)):
            return reweighted
        if not cloud.alive and len(new) > 1:
            return start._update_in_two(new, both, 2, table)
        renewal = reweighted._renewal(1, table, suspect)
        enough = max(0.04 * self.particles, 4 * proposal.fewest_particles(len(cloud.points.scores)))
        if cloud.ess >= enough and (self.data or len(new) == 1):
            return self._with(both, *renewal.refresh(cloud), undefined)
        return self._with(both, *renewal.absorb(start.cloud, new, self.data, increment), undefined)

    @quiet
    def without(self, removed: Data, kept: Data) -> "Posterior | None":
        """Return a rough posterior of `kept` alone; None if `removed` has pulled this one too far.

        It serves to judge the removed rows. Neither it nor its updates are ever verified.
        """
        cloud = self.cloud
        if self.predictive.ordered or not cloud.alive:
            return None
        increment = self.predictive.log_increment(cloud.points.values, len(cloud), kept, removed)
        # A reading that rules particles out, or dwarfs all the others, cannot be subtracted.
        if np.any(increment == -np.inf) or np.fmax.reduce(increment) < -1e9:
            return None
        rough = self._with(kept, cloud, replace(self.upkeep, rough=True), self.undefined)
        renewal = rough._renewal(3)
        target = Tempered(self.model, renewal.budget, kept, removed, removed=True)
        population = Population(cloud, np.where(np.isnan(increment), -np.inf, -increment))
        *earlier, cloud = islice(renewal.sampler.temper(population, target), tuning.REMOVAL_STAGES)
        if len(earlier) + 1 == tuning.REMOVAL_STAGES or renewal.budget.used > 1:
            return None
        return replace(rough, cloud=cloud, upkeep=replace(rough.upkeep, ess=cloud.ess))

    @cached
    @quiet
    def _refreshed(self) -> "Posterior":
        return self._with(self.data, *self._renewal(1).refresh(self.cloud), self.undefined)

    @property
    def settled(self) -> "Posterior":
        """This posterior after any upkeep that could wait until the answer had been sent."""
        due = self._freshness < tuning.RENEW_SOON and self.cloud.alive
        return self._refreshed if due and not self.upkeep.findings.hard else self

    @quiet
    def log_chance(self, event: Data, floor: float) -> float:
        """Return the log predictive probability of a censored reading, however far out it is.

        Once the result is sure to be below `floor`, an upper bound is returned instead.
        """
        start = self.settled
        increment = np.fmax(start.log_increment(event), -np.inf)
        if not self.model.prior.names or not start.cloud.alive:
            return min(float(increment.max()), 0.0)
        if start.data and start.unreliable:
            # Particles that cannot be trusted must not condemn a reading, but the prior still may.
            prior = Posterior.prior(self.model, self.seed, self.particles, self.data[np.arange(0)])
            return prior.log_chance(event, floor)
        renewal = replace(start, upkeep=replace(start.upkeep, rough=True))._renewal(2)
        target = Tempered(self.model, renewal.budget, self.data, event)
        for cloud in renewal.sampler.temper(Population(start.cloud, increment), target):
            if (log_chance := cloud.log_evidence - start.cloud.log_evidence) < floor:
                break
        return min(log_chance, 0.0)

    def _with(self, data: Data, cloud: Cloud, upkeep: Upkeep, undefined: float) -> "Posterior":
        return Posterior(self.model, self.seed, self.particles, data, cloud, upkeep, undefined)

    def _update_in_two(self, new: Data, both: Data, one_in: int, table: bool) -> "Posterior":
        first, rest = new.split(self.predictive.first_part(new, one_in))
        so_far = self.data + first if self.data else first
        return self.update(first, so_far, table=table and one_in > 2).update(
            rest, both, table=table
        )

    def _needs_renewal(self, table: bool) -> bool:
        upkeep, findings = self.upkeep, self.upkeep.findings
        if self._freshness < tuning.RENEW_NOW or findings.divergence:
            return True
        if not (table or findings.hard or findings.search_doubt) or upkeep.rough:
            return False
        return len(self.cloud) > 1 and upkeep.has_outgrown_search(len(self.data))

    def _is_suspect(self, start: "Posterior", new: Data) -> bool:
        """Return whether to look for a hidden peak, now that `new` has led here from `start`."""
        upkeep, before, rows = self.upkeep, len(start.data), len(self.data)
        watch, searched = hiding.Watch.of(self.model, new), upkeep.findings.searched
        due = watch.is_time(before, rows, searched) and upkeep.has_outgrown_search(rows)
        jolt = watch.jolt(start.cloud, self.cloud, before, rows, searched)
        due = due or jolt is hiding.Jolt.GREAT
        if not (due or jolt) or upkeep.rough or not self.cloud.alive:
            return False
        old, now = hiding.Seen(start.cloud, start.data), hiding.Seen(self.cloud, self.data)
        return watch.could_hide_a_peak(old, now, None if due else new)

    def _renewal(self, purpose: int, table: bool = False, suspect: bool = False) -> Renewal:
        rng = stream(self.seed, self.model, len(self.data), purpose)
        return Renewal(self.model, self.data, self.particles, self.upkeep, rng, table, suspect)
