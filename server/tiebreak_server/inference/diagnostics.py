"""Look for posterior mass that a proposal misses, by means that do not share its blind spots.

Importance sampling cannot see a region where posterior / proposal is so large that no draw is
likely to land there. Optimisers and scouting chains point to such regions; draws of their own
then measure how much mass they hold.
"""

import math

import numpy as np
from scipy import special

from tiebreak_server.inference import laplace, tuning
from tiebreak_server.inference.cloud import Cloud
from tiebreak_server.inference.density import Density
from tiebreak_server.inference.laplace import Normals
from tiebreak_server.inference.proposal import Proposal
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array

# A region is a blind spot if this share of the posterior would get less than one draw there.
_BLIND = 0.01
# Optima within this many nats of the heaviest count in full, as if there were at least this many.
_COUNTED, _FEWEST_COUNTED = 4.0, 12
# A mode is followed if this share of the draws fit as well as its own would.
_FOLLOWED = 0.02
# Draws for each component with which a suspect region is measured.
_PROBES = 32


def log_ratio(density: Density, proposal: Proposal, z: Array) -> Array:
    """Return log(prior / proposal), (points,), and count the work."""
    density.budget.spend(proposal.cost(len(z)))
    return proposal.log_ratio(np.ascontiguousarray(z.T))


def scout(density: Density, proposal: Proposal, z: Array, rng: np.random.Generator) -> Normals:
    """Return normal approximations at the places near `z` that the proposal serves worst.

    Each is the end of a Metropolis chain on posterior^2 / proposal, the density of the evidence's
    variance, which draws it along a ridge or down a funnel beyond the proposal's last component.
    """

    def variance(z: Array) -> tuple[Array, Array]:
        likelihood, prior = density.log_likelihood(z), -(z * z).sum(axis=1) / 2
        return 2 * likelihood + prior + log_ratio(density, proposal, z), likelihood + prior

    z, count = z.copy(), len(z)
    factors, (level, heights) = proposal.local_factors(z.T), variance(z)
    stride = np.full(count, 1.5 / math.sqrt(density.d))
    for _ in range(tuning.SCOUT_STEPS + 2 * density.d):
        tried = z + stride[:, None] * np.matvec(factors, rng.standard_normal(z.shape))
        new_level, new_heights = variance(tried)
        accept = np.log(rng.random(count)) < new_level - level
        z[accept], level[accept], heights[accept] = (
            new[accept] for new in (tried, new_level, new_heights)
        )
        stride *= np.where(accept, 1.5, 0.8)
    narrowing = np.minimum(stride * math.sqrt(density.d), 1.0)[:, None, None]
    ends = Normals(z, heights, factors * narrowing)
    return laplace.fit(density, ends[heights > -np.inf], rounds=3)


def missed_share(
    density: Density, proposal: Proposal, cloud: Cloud, suspects: Normals, rng: np.random.Generator
) -> float:
    """Return the mass near `suspects` that lies in blind spots, as a share of the evidence."""
    if not len(suspects):
        return 0.0
    probe = Proposal.of(suspects, np.full(len(suspects), 0.99 / len(suspects)))
    scores, own_ratio = probe.draw(sobol.power_of_two(_PROBES * len(suspects) + 128), rng)
    relative = density.log_likelihood(scores.T) - cloud.log_evidence
    blind = relative + log_ratio(density, proposal, scores.T) > math.log(_BLIND * len(cloud))
    log_share = special.logsumexp(np.where(blind, relative + own_ratio, -np.inf))
    return math.exp(min(log_share - math.log(len(blind)), 500.0))


def unseen_share(fresh: Normals, seen: Array, listed: Normals) -> float:
    """Return the share of `fresh` optima that have none of the points `seen` near it.

    This is the Good-Turing estimate of the mass in modes that were never found. Starts tend to
    reach heavy modes anyway, so all but the faint count alike, and a few optima prove little.
    """
    d, heaviest = seen.shape[1], listed.log_masses.max(initial=-np.inf)
    counts, unseen = np.exp(np.minimum(fresh.log_masses - heaviest + _COUNTED, 0.0)), 0.0
    for k in np.flatnonzero(counts > 1e-3):
        apart = np.linalg.inv(fresh.factors[k]) @ (seen - fresh.centres[k]).T
        # Nearly every draw from a mode is within this squared distance of it.
        unseen += counts[k] * (not np.any((apart * apart).sum(axis=0) < d + 4 * math.sqrt(2 * d)))
    return float(unseen / max(counts.sum(), _FEWEST_COUNTED))


def could_be_overtaken(cloud: Cloud, optima: Normals) -> bool:
    """A faint mode that fits better than the particles do gains on them with every reading."""
    if len(optima) < 2:
        return False
    # Draws from a mode lie about d / 2 below its peak.
    level = optima.log_likelihoods.max() - len(cloud.points.scores) / 2 - tuning.BETTER
    return bool(np.mean(cloud.log_likelihood > level) < _FOLLOWED)
