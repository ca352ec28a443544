"""Information by nested Monte Carlo, for any number of readings, in time linear in them.

Outcomes are simulated from every model, and each model's particles are weighted by each outcome.
Where an outcome leaves too few particles with weight, Laplace's method takes their place.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tiebreak_server.design.coordinates import target_information
from tiebreak_server.design.information import fitting
from tiebreak_server.design.information.base import Information, Resolution
from tiebreak_server.design.information.joint import monte_carlo_information
from tiebreak_server.design.information.outcomes import Rival, contrasts, rivals
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array, blocks

# With fewer effective particles than this, a log evidence is biased by over 0.05 nats.
_LEAST_PARTICLES = 10
# Each model gives at least this many outcomes.
_LEAST_OUTCOMES = 32
# Beyond this many readings, a quarter of the particles and half of the outcomes are used: a run
# either moves the posterior little, or is left to Laplace's method.
_MANY = 16


@dataclass
class Update:
    """One model's posterior after each outcome."""

    log_evidence: Array
    learnt: Array
    # The outcomes that the particles could not resolve, and the best particle for each outcome.
    unresolved: Array
    start: Array


def measure(
    predictive: PosteriorPredictive,
    designs: Array,
    resolution: Resolution,
    parameters: bool,
    models: bool,
) -> Information:
    many, count = predictive.readings > _MANY, len(predictive.probabilities)
    particles = max((resolution.particles or 4096) // (4 if many else 1), 256)
    # One reading's outcomes are stratified, so few are needed to average what they teach.
    outcomes = (
        resolution.outcomes
        // (2 if many else 1)
        // (1 if models else 4 if predictive.readings > 1 else 8)
    )
    each = max(sobol.power_of_two(outcomes // count), _LEAST_OUTCOMES)
    scores: Sequence[Array | None] = (
        predictive.target_scores(particles) if parameters else [None] * count
    )
    result = np.zeros((2, len(designs)))
    for d, found in enumerate(rivals(predictive, designs, particles)):
        if not all(rival.defined for rival in found):
            result[:, d] = np.nan
        elif models and count > 1:
            result[:, d] = _together(
                found, designs[d], each, resolution.fits, scores, predictive.shares * parameters
            )
        else:
            for m in np.flatnonzero(predictive.shares * parameters):
                alone = _together(
                    found[m : m + 1],
                    designs[d],
                    each,
                    resolution.fits,
                    scores[m : m + 1],
                    predictive.shares[m : m + 1],
                )
                result[1, d] += alone[1]
    return Information(*result)


def _together(
    found: list[Rival],
    design: Array,
    each: int,
    fits: int,
    scores: Sequence[Array | None],
    shares: Array,
) -> tuple[float, float]:
    """Return the information about which of these models is true, and about their parameters."""
    predictive, count = found[0].predictive, len(found)
    # The three most probable models give nearly all of the information.
    along = contrasts(found[:3]) if count > 1 and predictive.readings > 3 else None
    truths, parts = zip(
        *(rival.simulate(each, m, along) for m, rival in enumerate(found)), strict=True
    )
    # The models take turns, so that leading outcomes have as many from each.
    outcomes = np.stack(parts, axis=2).reshape(len(parts[0]), each * count, -1)
    updates = []
    for m, rival in enumerate(found):
        own = np.full(each * count, -1)
        own[m::count] = truths[m]
        updates.append(_reweighted(rival, outcomes, own, scores[m], bool(shares[m])))
    while (
        each > _LEAST_OUTCOMES and sum(u.unresolved[: each * count].sum() for u in updates) > fits
    ):
        each //= 2
    log_evidence = np.array([update.log_evidence[: each * count] for update in updates])
    learnt = np.array([update.learnt[: each * count] for update in updates])
    # Each model is fitted to its own outcomes first, which shows how far behind its rivals are.
    for home in (True, False):
        for m, (rival, update) in enumerate(zip(found, updates, strict=True)):
            (rows,) = np.nonzero(update.unresolved[: each * count])
            if len(rows := rows[(rows % count == m) == home]):
                best = np.full(len(rows), -np.inf) if home else log_evidence[:, rows].max(axis=0)
                fit = _fitted(rival, design, outcomes[:, rows], update.start[rows], best)
                # The particles' estimates are divergences, so these must be too if they are mixed.
                taught = fit.learnt + fit.luck * (len(rows) < each)
                fitted = np.isfinite(fit.log_evidence)
                log_evidence[m, rows[fitted]] = fit.log_evidence[fitted]
                learnt[m, rows[fitted]] = taught[fitted]
    about_parameters = sum(share * learnt[m, m::count].mean() for m, share in enumerate(shares))
    if count == 1:
        return 0.0, about_parameters
    return monte_carlo_information(predictive.probabilities, log_evidence[:, None])[
        0
    ], about_parameters


def _fitted(
    rival: Rival, design: Array, outcomes: Array, particles: Array, best: Array
) -> fitting.Fit:
    predictive = rival.predictive
    coordinates = predictive.coordinates_of(rival.sample)
    starts = coordinates.of(rival.sample)[:, particles]
    parts = [
        fitting.fit(predictive, coordinates, design, outcomes[:, at], starts[:, at], best[at])
        for at in blocks(len(best), predictive.readings * (coordinates.size + 1), 2**16)
    ]
    return fitting.Fit(*np.hstack(parts))


def _reweighted(
    rival: Rival, outcomes: Array, own: Array, targets: Array | None, learn: bool
) -> Update:
    """Weight the particles by each outcome. `own` gives the particle behind it, or else -1."""
    count, log_prior = outcomes.shape[1], np.log(rival.weights + 1e-300)
    update = Update(np.empty(count), np.zeros(count), np.zeros(count, bool), np.empty(count, int))
    smooth = rival.predictive.coordinates_of(rival.sample).smooth
    for block in blocks(count, len(log_prior), 2**18):
        log_weights = rival.log_likelihood(outcomes[:, block])
        log_weights += np.where(rival.weights > 0, log_prior, -1e300)
        (rows,), truths = np.nonzero(own[block] >= 0), own[block][own[block] >= 0]
        if smooth:
            # A particle explains its own outcome too well.
            log_weights[rows, truths] = -1e300
        start = log_weights.argmax(axis=1)
        top = log_weights[np.arange(len(start)), start]
        log_weights -= top[:, None]
        weights = np.exp(np.maximum(log_weights, -100.0, out=log_weights))
        total = weights.sum(axis=1)
        update.log_evidence[block] = top + np.log(total)
        update.unresolved[block] = smooth & (
            total**2 < _LEAST_PARTICLES * np.einsum("ij,ij->i", weights, weights)
        )
        start[rows] = truths
        update.start[block] = start
        if learn:
            posterior = weights[rows] / total[rows, None]
            if targets is None:
                learnt = np.einsum("ij,ij->i", posterior, log_weights[rows] - log_prior) - np.log(
                    total[rows]
                )
            else:
                learnt = target_information(posterior, targets)
            update.learnt[block.start + rows] = learnt
    return update
