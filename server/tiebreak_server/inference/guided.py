"""Verify a posterior whose likelihood is an integral, too slow and too noisy to optimise.

Modes are sought in a cheap likelihood that guides the search. Whatever it finds is then weighed by
the true one, so a poor guide costs time but no accuracy.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tiebreak_server.inference import diagnostics, doubts, incremental, laplace, tuning
from tiebreak_server.inference.cloud import Cloud, Points
from tiebreak_server.inference.density import Density
from tiebreak_server.inference.laplace import Normals
from tiebreak_server.inference.modes import Search
from tiebreak_server.inference.target import Population
from tiebreak_server.inference.verification import Findings, starts_from

# The guide's optima that are weighed, and the rounds of Newton's method that take each to the true
# peak, within this share of the budget.
_MOST_OPTIMA, _NEWTON_ROUNDS, _NEWTON_SHARE = 128, 12, 0.3


def verify(
    density: Density,
    guide: Density,
    samples: Sequence[Cloud],
    candidate: Population | None,
    before: Findings,
    particles: int,
    rng: np.random.Generator,
) -> tuple[Cloud, Findings]:
    """Return a cloud, which is the `candidate`'s if it misses nothing, and what was found."""
    samples = [cloud for cloud in samples if cloud.alive]
    modes = Search(guide, rng, 1.0).run(starts_from(before, samples), suspect=True)
    optima = modes.optima[:_MOST_OPTIMA]
    found = Findings(len(density.data), ever_hard=before.ever_hard, optima=optima.centres)
    starts = Normals(optima.centres, density.height(optima.centres), optima.factors)
    if (
        candidate
        and candidate.proposal
        and not diagnostics.could_be_overtaken(candidate.cloud, starts)
    ):
        missed = diagnostics.missed_share(density, candidate.proposal, candidate.cloud, optima, rng)
        if tuning.UNSEEN * missed < tuning.NOISY_ERROR:
            return candidate.cloud, replace(found, missed=missed)
    peaks = laplace.fit(density, starts.distinct(), _NEWTON_ROUNDS, _NEWTON_SHARE).distinct()
    estimate, _ = incremental.integrate(density, peaks, samples, None, particles, rng)
    scores, best = estimate.cloud.points.scores, max(samples, key=lambda cloud: cloud.log_evidence)
    points = Points.at(density.model, scores, estimate.cloud.points.log_ratio)
    cloud, error = Cloud(points, estimate.cloud.log_likelihood), estimate.error
    if cloud.log_evidence < best.log_evidence - tuning.OVERSTATED:
        cloud, error = best, 1.0
    if diagnostics.could_be_overtaken(cloud, peaks):
        # The fast path would drop the faint mode, so the next renewal must search again.
        found = replace(found, searched=0)
    # The fast path renews this cloud, and cannot tell what it lacks. So the doubt must be kept.
    doubt = doubts.imprecise(density.model, cloud, error) if error > tuning.MOST_ERROR else None
    if len(modes.optima) > _MOST_OPTIMA or len(modes.held_out) or not modes.resolved:
        doubt = doubts.TOO_MANY_MODES
    return cloud, replace(
        found, ever_hard=True, missed=min(estimate.missed, 1e6), search_doubt=doubt
    )
