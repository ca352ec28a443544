"""Choose how to renew a posterior's particles: quickly, and then thoroughly if that is needed.

The fast path is `sampler`. Its result is verified against a search for modes when a table arrives,
and as the data grow if the posterior is of a kind that can hide one. If the fast path struggles
or fails that check, incremental mixtures take over until the posterior is simple again.
"""

import zlib
from collections import deque
from dataclasses import field, replace

import numpy as np

from tiebreak_server.inference import guided, incremental, proposal, support, tuning
from tiebreak_server.inference.cloud import Cloud, Points, pooled, weighted_moments
from tiebreak_server.inference.density import Density
from tiebreak_server.inference.sampler import Effort, Sampler, from_prior
from tiebreak_server.inference.target import Budget, Population, Tempered, evaluation_cost
from tiebreak_server.inference.verification import Findings, Verification
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.model import Model
from tiebreak_server.predictive import predictive_model
from tiebreak_server.predictive.data import Data


@immutable()
class Upkeep:
    """What the latest renewal found, which guides the next."""

    effort: Effort
    ess: float
    # The error that it reached, or that it aimed for if that is more.
    error: float
    # The number of observations when particles were last tempered from the prior.
    surveyed: int = 0
    findings: Findings = field(default_factory=Findings)
    # Whether the posterior is only a passing aid, which needs no verification.
    rough: bool = False

    def has_outgrown_search(self, rows: int) -> bool:
        searched = self.findings.searched
        return not searched or rows >= tuning.SEARCH_GROWTH * searched + 1


def stream(seed: int, model: Model, position: int, purpose: int) -> np.random.Generator:
    name = zlib.crc32(model.name.encode(errors="replace"))
    return np.random.default_rng([seed, name, position, purpose])


class Renewal:
    """One renewal of the posterior of `data`. `table` says that many rows may have come at once,
    and `suspect` that a peak could be hidden."""

    def __init__(
        self,
        model: Model,
        data: Data,
        particles: int,
        upkeep: Upkeep,
        rng: np.random.Generator,
        table: bool = False,
        suspect: bool = False,
    ) -> None:
        self.model, self.data, self.upkeep, self.table = model, data, upkeep, table
        self.suspect = suspect
        self.predictive = predictive_model(model)
        self.d, self.cost = len(model.prior.names), evaluation_cost(self.predictive, len(data))
        # A likelihood that is itself an integral is too noisy and too slow a call to optimise.
        noisy = self.predictive.integrates
        self.searchable = not (noisy or upkeep.rough)
        self.guided = noisy and self.d > 0 and not upkeep.rough
        self.hard = upkeep.findings.hard and self.searchable
        self.sampler = Sampler(particles, upkeep.effort, rng, noisy or upkeep.rough)
        self.surveyed = upkeep.surveyed
        # The first readings of a session leave ridges rather than peaks, and will soon be outdated.
        few = len(data) * len(model.families) < self.d
        self.early = few and not (table or suspect or model.oscillates)
        self.budget = self.fast_budget()

    def fast_budget(self) -> Budget:
        draws = tuning.ROUGH_DRAWS if self.upkeep.rough else tuning.GUIDED_DRAWS
        draws = tuning.FAST_DRAWS if self.searchable else draws
        size = Sampler(self.sampler.particles, Effort(), self.sampler.rng).size(self.d)
        scale = max(self.sampler.particles / 2048, 1) ** 0.5
        scale *= tuning.EARLY_SHARE if self.early else 1
        return Budget(max(tuning.FAST_WORK * scale, draws * size * self.cost))

    def refresh(self, cloud: Cloud) -> tuple[Cloud, Upkeep]:
        """Renew `cloud`, which follows the posterior, if thinly."""
        return self._verified([cloud]) if self.hard else self._fast(cloud, cloud)

    def absorb(self, before: Cloud, new: Data, old: Data, increment: Array) -> tuple[Cloud, Upkeep]:
        """Renew after `new` has left too few of the particles `before` it to fit a proposal to."""
        target = Tempered(self.model, self.budget, old, new)
        population = Population(before, np.where(increment < np.inf, increment, -np.inf))
        if not (cloud := population.tempered(1.0).cloud).alive:
            return self._rescue(before, target, cloud)
        if self.hard or (self.searchable and cloud.log_evidence < -tuning.LARGEST):
            # A posterior that was not covered before loses its particles at almost every reading.
            covered = (
                self.upkeep.error < tuning.MOST_ERROR and not self.upkeep.findings.search_doubt
            )
            return self._verified([cloud], search=covered and cloud.ess < tuning.UPSET * before.ess)
        # A survey would only draw as many particles from the prior again.
        bridged = old or not (self.searchable or self.model.oscillates)
        return self._fast(self._bridge(population, target) if bridged else None, cloud)

    def _fast(self, cloud: Cloud | None, reweighted: Cloud) -> tuple[Cloud, Upkeep]:
        """Refresh `cloud`; with none, start from the prior."""
        sampler = self.sampler
        # Modes that earlier data ruled out have no particles left, so look for them now and then.
        if not cloud or (sampler.effort.modes and len(self.data) > 2 * self.surveyed + 2):
            found = self._survey(self.budget)
            cloud = pooled([cloud, found]) if cloud else found if found.alive else reweighted
        effort = sampler.effort
        drawn = sampler.refresh(cloud, Tempered(self.model, self.budget, self.data))
        cloud = drawn.cloud
        # Even one particle is unlikely to overstate the evidence by much (Markov's inequality).
        lost = reweighted.log_evidence > cloud.log_evidence + tuning.OVERSTATED
        imprecise = cloud.error > incremental.aim(sampler.particles)
        struggled = lost or imprecise or not drawn.proposal or self.budget.used > 1
        if self.guided and cloud.alive:
            struggled = lost or cloud.error > tuning.MOST_ERROR or self.budget.used > 1
            due = self.suspect or self.upkeep.has_outgrown_search(len(self.data))
            if due and (struggled or self._audit_is_due(cloud)):
                candidate = None if struggled else drawn
                return self._guided([cloud, reweighted], candidate)
        if self.searchable and (struggled or self._audit_is_due(cloud)):
            samples = [cloud, reweighted] if struggled else [cloud]
            return self._verified(samples, True, None if struggled else drawn)
        easy = cloud.ess > 0.6 * len(cloud) and cloud.error < 0.7 * sampler.aim
        if easy and effort == sampler.effort:
            sampler.effort = effort.eased()
        return cloud, self._upkeep(cloud, replace(self.upkeep.findings, missed=0.0))

    def _audit_is_due(self, cloud: Cloud) -> bool:
        """With few parameters and mild data, a mode cannot hide from the prior's draws."""
        findings, rows = self.upkeep.findings, len(self.data)
        (mean,), (variance,) = weighted_moments(cloud.log_likelihood[None], cloud.weights)
        # A normal posterior's log likelihood has variance d / 2, and a deep funnel's far more.
        if self.suspect or variance > 2 * self.d + tuning.FUNNEL:
            return True
        if not self.upkeep.has_outgrown_search(rows):
            return False
        several = findings.optima.size > self.d or self.model.oscillates
        if findings.search_doubt or (findings.ever_hard and several):
            return True
        if self.table and (self.d > 2 or rows <= tuning.LONG_TABLE):
            return True
        if rows < 2 * findings.searched:
            return False
        narrow = mean - cloud.log_evidence > tuning.NARROW
        varied = self.model.oscillates or (self.d > 2 and rows >= 3 * self.d)
        return findings.ever_hard or self.d >= tuning.MANY_PARAMETERS or bool(narrow and varied)

    def _verified(
        self, samples: list[Cloud], search: bool = False, candidate: Population | None = None
    ) -> tuple[Cloud, Upkeep]:
        sampler, before = self.sampler, self.upkeep.findings
        search = (
            search or self.table or self.suspect or self.upkeep.has_outgrown_search(len(self.data))
        )
        share = 1.0 if self.table else tuning.READING_SHARE if search else tuning.FOLLOWING_SHARE
        allowed = max(tuning.HARD_WORK, tuning.HARD_EVALUATIONS * self.cost) * share
        density = Density(self.model, self.data, Budget(allowed))
        until = tuning.SEARCH_SHARE * (tuning.EARLY_SHARE**2 if self.early else 1)
        verification = Verification(
            density, sampler.particles, before, until, sampler.rng, self.suspect
        )
        cloud, findings = verification.run(
            samples, search, candidate, lambda: self._survey(Budget(allowed / 3))
        )
        if not candidate or cloud is not candidate.cloud:
            sampler.effort = Effort()
        return cloud, self._upkeep(cloud, findings)

    def _guided(self, samples: list[Cloud], candidate: Population | None) -> tuple[Cloud, Upkeep]:
        model, data, sampler = self.model, self.data, self.sampler
        share = 1.0 if self.table else tuning.READING_SHARE
        search = Budget(
            tuning.HARD_WORK * tuning.SEARCH_SHARE * share * tuning.EARLY_SHARE**self.early
        )
        guide = Density(model, data, search, self.predictive.guide())
        density = Density(model, data, self.fast_budget())
        cloud, findings = guided.verify(
            density, guide, samples, candidate, self.upkeep.findings, sampler.particles, sampler.rng
        )
        return cloud, self._upkeep(cloud, findings)

    def _upkeep(self, cloud: Cloud, findings: Findings) -> Upkeep:
        effort = self.sampler.effort
        aim = incremental.aim(self.sampler.particles) if findings.hard else self.sampler.aim
        return Upkeep(
            effort, cloud.ess, max(cloud.error, aim), self.surveyed, findings, self.upkeep.rough
        )

    def _bridge(self, population: Population, target: Tempered) -> Cloud | None:
        """Temper from the earlier posterior to this one.

        Returns None if the new data pull the particles far into their own tail, where they are thin
        and may have left modes behind: starting again from the prior is then quicker and safer.
        """
        sampler = self.sampler
        for cloud in sampler.temper(population, target):
            if not cloud.alive or _shift(population.cloud, cloud) > tuning.CONFLICT_SDS:
                return None
            if sampler.effort.doublings > 1 and not sampler.effort.modes:
                return None
        return cloud

    def _survey(self, budget: Budget) -> Cloud:
        """Temper from the prior to the posterior, owing nothing to the present particles."""
        sampler, self.surveyed = self.sampler, len(self.data)
        size = sampler.size(self.d)
        if self.model.oscillates or sampler.effort.modes:
            size = max(size, 16 * sampler.particles)
            sampler.effort = Effort(depth=6, doublings=2, modes=True)
        elif len(self.data) > 1 and self.searchable:
            size = max(size, 4 * sampler.particles)
        target = Tempered(self.model, budget, self.data[np.arange(0)], self.data)
        cloud = from_prior(self.model, min(size, proposal.most_draws(self.d)), sampler.rng)
        _, increment = target.evaluate(cloud.points.values, len(cloud))
        return deque(sampler.temper(Population(cloud, increment), target), maxlen=1)[0]

    def _rescue(self, before: Cloud, target: Tempered, dead: Cloud) -> tuple[Cloud, Upkeep]:
        """No particle allows the reading. Look closer before calling it impossible."""
        sampler, density = self.sampler, Density(self.model, self.data, self.budget)
        closer = Sampler(32 * sampler.particles, Effort(sampler.effort.depth), sampler.rng)
        wider = closer.refresh(before, Tempered(self.model, self.fast_budget(), target.old)).cloud
        if (cloud := target.weigh(wider.points).cloud).alive:
            return self.refresh(cloud)
        z = support.possible_points(before, target, density, sampler.rng) if self.searchable else ()
        if not len(z):
            return dead, self._upkeep(dead, Findings())
        # These points only say where to look. Their weights claim next to no evidence.
        z = z[np.linspace(0, len(z) - 1, min(len(z), 64)).astype(int) // 2]
        points = Points.at(self.model, np.ascontiguousarray(z.T), np.full(len(z), -100.0))
        return self._verified([Cloud(points, density.log_likelihood(z))], search=True)


def _shift(before: Cloud, after: Cloud) -> float:
    """Return the furthest that any parameter's mean has moved, in its earlier sds."""
    mean, variance = weighted_moments(before.points.scores, before.weights)
    moved = weighted_moments(after.points.scores, after.weights)[0] - mean
    return float(np.max(abs(moved) / np.sqrt(variance)))
