"""Check a cloud against a search for modes, and integrate afresh where it falls short."""

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from tiebreak_server.inference import diagnostics, doubts, incremental, laplace, tuning
from tiebreak_server.inference.cloud import Cloud, Points, pooled, systematic
from tiebreak_server.inference.density import Density
from tiebreak_server.inference.incremental import Estimate
from tiebreak_server.inference.laplace import Normals
from tiebreak_server.inference.modes import NOVEL, Modes, Search
from tiebreak_server.inference.projection import Projected
from tiebreak_server.inference.proposal import Proposal
from tiebreak_server.inference.target import Population
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import immutable

# Climbs also start from this many particles of each sample.
_PARTICLE_STARTS = 4
# A ridge counts as curved if its straight part holds this many nats less than its tangent would.
_CURVED = 0.5
# A posterior within this many nats (KL) of one normal distribution goes back to the fast path.
_NEAR_NORMAL = 0.5
# A peak is as good as normal if Laplace's approximation has its evidence to within this many nats.
_AS_LAPLACE = 0.05
# Among more modes than this, a few can be missed although the search has settled.
_MANY_MODES = 200


@immutable()
class Findings:
    """What the latest verification found."""

    # The number of observations at the latest search for modes.
    searched: int = 0
    # Whether renewals need incremental mixtures, and whether they ever have.
    hard: bool = False
    ever_hard: bool = False
    # The scores of the optima, (count, d), from which the next climbs start.
    optima: Array = field(default_factory=lambda: np.zeros(0))
    # The components that the latest mixture added, a row each, and whether they are projected.
    components: Array = field(default_factory=lambda: np.zeros(0))
    projected: bool = False
    # The share of the evidence that was found in the proposal's blind spots.
    missed: float = 0.0
    # The share of the evidence that is likely to lie in modes that were never found.
    unseen: float = 0.0
    # What the search left in doubt, and what is wrong with the integral itself.
    search_doubt: str | None = None
    divergence: str | None = None


def starts_from(found: Findings, samples: Sequence[Cloud]) -> Array:
    """Return where a search starts besides the prior: at earlier optima, and at some particles."""
    drawn = [c.points.scores.T[np.unique(c.resample(_PARTICLE_STARTS))] for c in samples]
    return np.concatenate([np.reshape(found.optima, (-1, drawn[0].shape[1])), *drawn])


class Verification:
    """One posterior's verification, within the budget of its `density`."""

    def __init__(
        self,
        density: Density,
        particles: int,
        before: Findings,
        until: float,
        rng: np.random.Generator,
        suspect: bool,
    ) -> None:
        """until: the share of the budget that the search for modes may use.

        suspect: whether there are signs of a hidden peak.
        """
        self.density, self.particles, self.found = density, particles, before
        self.until, self.rng, self.suspect = until, rng, suspect

    def run(
        self,
        samples: Sequence[Cloud],
        search: bool,
        candidate: Population | None,
        second_opinion: Callable[[], Cloud],
    ) -> tuple[Cloud, Findings]:
        """Return a cloud, which is the `candidate`'s if that passes, and what was found.

        samples: whatever has been seen of the posterior. second_opinion: tempers from the prior.
        """
        density, samples = self.density, [cloud for cloud in samples if cloud.alive]
        modes = self._modes(samples, search)
        best = max(samples, key=lambda cloud: cloud.log_evidence)
        self._note(
            optima=modes.optima.centres, divergence=self._divergence(modes, best), missed=0.0
        )
        if search:
            self._note(searched=len(density.data), search_doubt=None, unseen=0.0)
        if self.found.divergence:
            return best, replace(self.found, hard=True, ever_hard=True)
        # A search that overran must not starve the integration.
        density.budget.forgive(beyond=self.until)
        optima, aim = laplace.fit(density, modes.optima, rounds=4), incremental.aim(self.particles)
        estimate = None
        if candidate and not diagnostics.could_be_overtaken(candidate.cloud, optima):
            estimate = self._audit(candidate, optima)
        if estimate is None or estimate.error > aim:
            level = optima.log_likelihoods.max(initial=-np.inf) - density.d
            if search and not modes.confirms(level, samples):
                samples.append(second_opinion())
            estimate = self._integrate(modes.optima, optima, samples)
            simple = len(optima) == 1 and estimate.error < aim and _is_near_normal(estimate.cloud)
            self._note(hard=not simple, ever_hard=True)
        if not self.found.hard:
            self._note(components=np.zeros(0))
        if search:
            self._judge_search(modes, estimate.cloud, samples)
        return estimate.cloud, replace(self.found, missed=min(estimate.missed, 1e6))

    def _note(self, **changes: Any) -> None:
        self.found = replace(self.found, **changes)

    def _modes(self, samples: Sequence[Cloud], search: bool) -> Modes:
        finder = Search(self.density, self.rng, self.until)
        known = starts_from(self.found, samples)
        return finder.run(known, self.suspect) if search else finder.follow(known)

    def _divergence(self, modes: Modes, best: Cloud) -> str | None:
        if max(best.log_evidence, modes.optima.heights.max(initial=-np.inf)) < -tuning.LARGEST:
            return doubts.OUT_OF_RANGE
        return None if modes.exact_fit is None else doubts.exact_fit(self.density, modes.exact_fit)

    def _judge_search(self, modes: Modes, cloud: Cloud, samples: Sequence[Cloud]) -> None:
        if len(modes.held_out):
            seen = cloud.points.scores.T[np.unique(systematic(np.sqrt(cloud.weights), 2**14))]
            self._note(unseen=diagnostics.unseen_share(modes.held_out, seen, modes.optima))
        elif len(modes.optima) > _MANY_MODES:
            # A search settles while it may still be missing this share of them.
            self._note(unseen=NOVEL)
        typical = float(np.sort(cloud.log_likelihood[cloud.resample(250)])[25])
        if not modes.resolved or self.found.unseen > tuning.MOST_ERROR / 2:
            self._note(search_doubt=doubts.TOO_MANY_MODES)
        elif not modes.confirms(typical, samples):
            self._note(search_doubt=doubts.UNCONFIRMED)

    def _audit(self, candidate: Population, optima: Normals) -> Estimate:
        density, cloud, proposal = self.density, candidate.cloud, candidate.proposal
        assert proposal
        # In a plane, the prior's draws and the proposal's tails leave no blind spot beside a peak
        # that is as good as normal.
        alone = len(optima) == 1 and density.d <= 2
        if alone and abs(optima.log_masses[0] - cloud.log_evidence) < _AS_LAPLACE:
            return Estimate(cloud, 0.0)
        heaviest = cloud.points.scores.T[np.argsort(-cloud.weights)[: tuning.SCOUTS // 2]]
        suspects = optima + diagnostics.scout(density, proposal, heaviest, self.rng)
        missed = diagnostics.missed_share(density, proposal, cloud, suspects, self.rng)
        return Estimate(cloud, missed)

    def _integrate(self, tangents: Normals, optima: Normals, samples: Sequence[Cloud]) -> Estimate:
        """tangents: the optima with their Gauss-Newton covariances, which ignore any bend."""
        seen = samples = [cloud for cloud in samples if cloud.alive]
        projected = self._projection(tangents, optima, samples)
        if projected:
            optima = laplace.fit(projected, projected.normals(tangents), rounds=4).distinct()
            samples = [projected.convert(_thinned(cloud), to_scores=False) for cloud in samples]
        usable = len(self.found.components) and self.found.projected == bool(projected)
        earlier = Proposal.from_table(self.found.components, self.density.d) if usable else None
        (cloud, missed), added = incremental.integrate(
            projected or self.density, optima, samples, earlier, self.particles, self.rng
        )
        self._note(components=added.table(), projected=bool(projected))
        cloud = projected.convert(cloud, to_scores=True) if projected else cloud
        if not cloud.alive:
            return Estimate(pooled(seen), 1.0)
        points = Points.at(self.density.model, cloud.points.scores, cloud.points.log_ratio)
        return Estimate(Cloud(points, cloud.log_likelihood), missed)

    def _projection(
        self, tangents: Normals, optima: Normals, samples: Sequence[Cloud]
    ) -> Projected | None:
        """Return the change of variables, if there is a bend or a funnel for it to remove."""
        density = self.density
        straight, tangent = (np.logaddexp.reduce(n.log_masses) for n in (optima, tangents))
        if not (0 < density.readings <= density.d + 1 or tangent - straight > _CURVED):
            return None
        typical = samples[0].points.scores.T[samples[0].resample(1)]
        projected = Projected(density, np.concatenate([optima.centres, typical])[0])
        return projected if projected.linear else None


def _thinned(cloud: Cloud) -> Cloud:
    """Return the heaviest particles, which are all that a first fit needs."""
    kept = np.sort(np.argsort(-cloud.weights)[:4096])
    points = Points(cloud.points.scores[:, kept], {}, cloud.points.log_ratio[kept])
    return Cloud(points, cloud.log_likelihood[kept])


def _is_near_normal(cloud: Cloud) -> bool:
    """Compare the posterior's entropy with that of a normal distribution of the same covariance."""
    kept = cloud.weights > 1e-12
    z, weights = cloud.points.scores[:, kept], cloud.weights[kept]
    log_density = weights @ (cloud.log_likelihood[kept] - (z * z).sum(axis=0) / 2)
    spread = np.linalg.slogdet(np.atleast_2d(np.cov(z, aweights=weights, ddof=0)))[1]
    return bool(log_density - cloud.log_evidence + (spread + len(z)) / 2 < _NEAR_NORMAL)
