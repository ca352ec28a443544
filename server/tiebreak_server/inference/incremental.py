"""Incremental mixture importance sampling, for posteriors that one fit to the particles misses.

The proposal starts with a component at each optimum. Every round adds components that are fitted
to the latest draws, and others wherever scouts find the proposal thin, until they find no more.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tiebreak_server.inference import diagnostics, proposal, tuning
from tiebreak_server.inference.cloud import Cloud, Points, pooled, systematic
from tiebreak_server.inference.density import Density
from tiebreak_server.inference.laplace import Normals
from tiebreak_server.inference.proposal import Proposal
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array

# The shares of the draws that go to the prior, to the scouts' newest components, and evenly to
# all components, so that a faint one can prove its worth.
_PRIOR, _NEWEST, _EVEN = 0.04, 0.2, 0.2
# While scouts find more than this share, rounds go on for up to this share of the budget.
_TRICKLE, _PATIENCE = 3e-4, 0.25
# A component is dropped once it accounts for less of the posterior than this.
_USELESS = 1e-5


class Estimate(NamedTuple):
    """Weighted scores, and the share of the evidence that was found in their blind spots."""

    cloud: Cloud
    missed: float

    @property
    def error(self) -> float:
        return self.cloud.error + tuning.UNSEEN * self.missed


def integrate(
    density: Density,
    optima: Normals,
    samples: Sequence[Cloud],
    earlier: Proposal | None,
    particles: int,
    rng: np.random.Generator,
) -> tuple[Estimate, Proposal]:
    """Sample until the error is small, or the budget is spent. Also return the added components.

    samples: other sightings of the posterior, which may each have missed most of it.
    earlier: the components that were added before the latest readings.
    """
    budget, most = density.budget, proposal.most_draws(density.d)
    least = max(2 * particles, sobol.power_of_two(8 * proposal.fewest_particles(density.d)))
    mixture = _first(density, optima, samples, earlier)
    # Draws are worth about as much work as the scouts, who otherwise dominate a round.
    size = min(least * (4 if len(mixture.shares) > 64 else 1), most)
    recent: list[Cloud] = []
    entered = budget.used
    while True:
        started = budget.used
        scores, log_ratio = mixture.draw(size, rng)
        budget.spend(mixture.cost(size))
        cloud = Cloud(Points(scores, {}, log_ratio), density.log_likelihood(scores.T))
        if not cloud.alive:
            return Estimate(cloud, 1.0), mixture[len(optima) :]
        starts = _worst_served(density, mixture, cloud, () if recent else samples)
        found = diagnostics.scout(density, mixture, starts, rng)
        estimate = Estimate(cloud, diagnostics.missed_share(density, mixture, cloud, found, rng))
        good = estimate.error < aim(particles) and cloud.ess > min(0.5 * particles, 0.1 * most)
        # A thin tail can hold much mass in all, though scouts find only a little of it at a time.
        good &= estimate.missed < _TRICKLE or budget.used - entered > _PATIENCE
        if good or 2 * budget.used - started > 1:
            return estimate, _with_scouts(mixture, found)[len(optima) :]
        recent = [*recent[-2:], cloud]
        sample = pooled(recent)
        fitted = _fitted(density, sample, 2 + 2 * len(recent))
        mixture = _reweighted(density, _joined([mixture, fitted]), sample, len(optima))
        mixture = _with_scouts(mixture, found)
        # More draws mend noise, but only more rounds reach the end of a ridge.
        affordable = 8 * (budget.used - started) < 1 - budget.used
        if size < most and affordable and (size < 4 * least or cloud.error > 3 * estimate.missed):
            size *= 2


def aim(particles: int) -> float:
    """Return the error that is good enough for a hard posterior."""
    return tuning.HARD_ERROR * min((2048 / particles) ** 0.5, 1.5)


def _first(
    density: Density, optima: Normals, samples: Sequence[Cloud], earlier: Proposal | None
) -> Proposal:
    masses = np.exp(optima.log_masses - optima.log_masses.max(initial=-np.inf))
    parts = [Proposal.of(optima, masses), *(_fitted(density, cloud, 4) for cloud in samples)]
    if not earlier:
        return _joined(parts)
    mixture = _joined([*parts, earlier])
    if samples[0].ess > proposal.fewest_particles(density.d):
        mixture = _joined([_reweighted(density, mixture, samples[0], len(optima))])
    return mixture


def _with_scouts(mixture: Proposal, found: Normals) -> Proposal:
    return _joined([mixture, Proposal.of(found, np.ones(len(found)))], [1 - _NEWEST, _NEWEST])


def _fitted(density: Density, cloud: Cloud, depth: int) -> Proposal:
    """Fit to weights that are clipped, so that a few heavy draws do not hide all the others."""
    scores = cloud.points.scores
    count = min(max(proposal.fewest_particles(density.d), int(len(cloud) ** 0.5) // 2), len(cloud))
    density.budget.spend(proposal.fit_cost(cloud, depth))
    return proposal.fit(scores, cloud.clipped(count).weights, depth, charted=False)


def _joined(parts: Sequence[Proposal], shares: Sequence[float] = ()) -> Proposal:
    """Return the mixture of `parts`, which get about these `shares`; by default, equal ones."""
    shares = shares or [1.0] * len(parts)
    weights = np.concatenate(
        [share * part.shares / part.shares.sum() for part, share in zip(parts, shares, strict=True)]
    )
    weights = (1 - _EVEN) * weights / weights.sum() + _EVEN / len(weights)
    means = np.concatenate([part.means for part in parts])
    return Proposal((1 - _PRIOR) * weights, means, np.concatenate([p.factors for p in parts]), [])


def _reweighted(density: Density, mixture: Proposal, sample: Cloud, permanent: int) -> Proposal:
    """Set the shares by EM, and drop useless components, except for the first `permanent`."""
    # Points are chosen by the square roots of their weights, so that faint regions are seen too.
    roots = np.sqrt(sample.weights)
    chosen = systematic(roots, 4096)
    density.budget.spend(4 * mixture.cost(len(chosen)))
    weights, shares = roots[chosen] / roots[chosen].sum(), mixture.shares
    densities = mixture.densities(sample.points.scores.take(chosen, axis=1)) / shares[:, None]
    for _ in range(5):
        shares = shares * (densities @ (weights / (shares @ densities + 1e-300)))
    rank = np.where(np.arange(len(shares)) < permanent, np.inf, shares)
    kept = np.sort(np.argsort(-rank, kind="stable")[: permanent + tuning.MOST_COMPONENTS])
    kept = kept[rank[kept] > _USELESS]
    return replace(mixture, shares=shares + 1e-12)[kept]


def _worst_served(
    density: Density, mixture: Proposal, cloud: Cloud, samples: Sequence[Cloud]
) -> Array:
    """Return the points with the greatest posterior / proposal, among these draws and `samples`."""
    z, log_weights = [cloud.points.scores.T], [cloud.points.log_ratio + cloud.log_likelihood]
    for sample in samples:
        chosen = np.unique(sample.resample(256))
        z.append(sample.points.scores.T[chosen])
        ratio = diagnostics.log_ratio(density, mixture, z[-1])
        log_weights.append(ratio + sample.log_likelihood[chosen])
    return np.concatenate(z)[np.argsort(-np.concatenate(log_weights))[: tuning.SCOUTS]]
