"""Adaptive quasi-Monte Carlo importance sampling, with tempering and resample-move.

`renew` fits a proposal to the particles and draws afresh, with more effort until the draws fit.
`temper` crosses a large step in stages, renewing at each. Where no proposal fits, chains take over.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tiebreak_server.inference import proposal, tuning
from tiebreak_server.inference.cloud import Cloud, Points, pooled
from tiebreak_server.inference.moves import resample_move
from tiebreak_server.inference.target import Population, Tempered
from tiebreak_server.modeling import sobol, work
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.exponentials import exp_below, log
from tiebreak_server.modeling.model import Model


@immutable(eq=True)
class Effort:
    """How hard a posterior has proved: the depth of the proposal's tree, and doublings of draws."""

    depth: int = 0
    doublings: int = 0
    # True once separate modes have been seen, or a model that oscillates has proved hard to fit.
    modes: bool = False

    def eased(self) -> "Effort":
        if self.doublings:
            return replace(self, doublings=self.doublings - 1)
        return replace(self, depth=max(self.depth - 2, 0))


def from_prior(model: Model, size: int, rng: np.random.Generator) -> Cloud:
    d = len(model.prior.names)
    size = size if d else 1
    scores = sobol.normal(d, size, rng)
    work.checkpoint()
    return Cloud(Points.at(model, scores, np.zeros(size)), np.zeros(size))


class Sampler:
    """One renewal. It raises its `effort` until the draws fit the target."""

    def __init__(
        self, particles: int, effort: Effort, rng: np.random.Generator, noisy: bool = False
    ) -> None:
        """noisy: the likelihood is a numerical integral, whose own error more draws cannot mend."""
        self.particles, self.effort, self.rng, self.noisy = particles, effort, rng, noisy

    @property
    def aim(self) -> float:
        """The error to aim for. A posterior that needs many components is allowed more."""
        usual = tuning.GOOD_ERROR * (1 if self.effort.depth <= 2 else 2)
        return (tuning.NOISY_ERROR if self.noisy else usual) * math.sqrt(2048 / self.particles)

    def size(self, d: int) -> int:
        # A covariance in many dimensions needs more particles than a user may have asked for.
        least = sobol.power_of_two(16 * proposal.fewest_particles(d))
        return min(max(self.particles, least) << self.effort.doublings, proposal.most_draws(d))

    def temper(self, population: Population, target: Tempered) -> Iterator[Cloud]:
        """Raise the new data's power from 0 to 1, yielding each stage's reweighted particles."""
        power = 0.0
        self.effort = replace(self.effort, doublings=2 * self.effort.modes)
        for stage in range(tuning.MOST_STAGES + 1):
            least = power * (tuning.HASTY_GROWTH - 1) if stage > tuning.PATIENT_STAGES else 0.0
            last = stage == tuning.MOST_STAGES or target.budget.used > 1
            step = _next_step(population, 1.0 if last else least, 1 - power)
            population = population.tempered(step)
            yield population.cloud
            if step == 1 - power:
                return
            power += step
            population = self.renew(population, replace(target, power=power), final=False)

    def refresh(self, cloud: Cloud, target: Tempered) -> Population:
        """Return fresh particles for the target that `cloud` already follows, if thinly."""
        return self.renew(Population(cloud, np.zeros(len(cloud))), target, final=True)

    def renew(self, known: Population, target: Tempered, final: bool) -> Population:
        """Fit to the best particles `known`, draw, and repeat until the draws are good enough."""
        fewest = proposal.fewest_particles(len(known.cloud.points.scores))
        best = moved = None
        dear = bool(target.model.effects)
        # Draws that were too uneven to use, and so show where the fit was too thin.
        uneven: list[Cloud] = []
        for _ in range(tuning.MOST_REFITS if final else tuning.MOST_REFITS // 2):
            if target.budget.used > 1:
                return best or known
            if known.cloud.ess < 2 * fewest and not dear:
                known = moved = self._move(known, target)
            seen = pooled([known.cloud, *uneven], evenly=True)
            # Where each sweep of the chains is dear, flattened weights do their job instead.
            drawn = self._draw(
                seen.clipped(2 * fewest) if dear and seen.ess < 2 * fewest else seen, target
            )
            complete = _accounts_for(drawn.cloud, known.cloud)
            if complete and self._suffices(drawn.cloud, final):
                return drawn
            if complete and (best is None or drawn.cloud.error < best.cloud.error):
                best = drawn
            can_improve = self._adapt(drawn.cloud, known.cloud, complete)
            found_more = drawn.cloud.log_evidence > known.cloud.log_evidence + 1
            if found_more or (complete and drawn.cloud.ess > known.cloud.ess / 2):
                known = drawn
            elif complete and dear:
                uneven = [*uneven[-1:], drawn.cloud]
            if not can_improve:
                fair = 2 * self.aim if dear else 0.025
                if moved or (best and best.cloud.ess > 20 * fewest and best.cloud.error < fair):
                    break
                # Chains fill in the modes, which gives the next fit more to go on.
                known = moved = self._move(known, target)
        if best and best.cloud.ess > 6 * fewest:
            return best
        return known if known is moved else self._move(known, target)

    def _draw(self, cloud: Cloud, target: Tempered) -> Population:
        scores, dear = cloud.points.scores, bool(target.model.effects)
        watching = self.effort.depth and not self.effort.modes
        if watching and (target.model.oscillates or proposal.has_modes(scores, cloud.weights)):
            self.effort = Effort(tuning.MOST_DEPTH - 1, max(self.effort.doublings, 2), modes=True)
        share = tuning.MULTIMODAL_PRIOR_SHARE if self.effort.modes else tuning.PRIOR_SHARE
        mixture = proposal.fit(scores, cloud.weights, self.effort.depth, share, charted=not dear)
        if dear:
            mixture = _with_outskirts(mixture, cloud)
        drawn, log_ratio = mixture.draw(self.size(len(scores)), self.rng)
        target.budget.spend(
            mixture.cost(len(log_ratio)) + proposal.fit_cost(cloud, self.effort.depth)
        )
        return target.weigh(Points.at(target.model, drawn, log_ratio), mixture)

    def _move(self, population: Population, target: Tempered) -> Population:
        size = min(self.size(len(population.cloud.points.scores)), 2 * max(self.particles, 1024))
        return resample_move(population, target, size, self.effort.depth, self.rng)

    def _suffices(self, cloud: Cloud, final: bool) -> bool:
        least = 6 * proposal.fewest_particles(len(cloud.points.scores))
        if not final:
            return cloud.ess > max((1.5 if self.effort.modes else 0.25) * self.particles, least)
        accurate = cloud.error < self.aim
        return accurate and cloud.ess > max(0.4 * self.particles, least)

    def _adapt(self, drawn: Cloud, known: Cloud, complete: bool) -> bool:
        """Mend a poor fit by components, and noise by draws. Return whether a refit may help."""
        before = depth, doublings = self.effort.depth, self.effort.doublings
        if complete and depth and drawn.ess > 2 * known.ess:
            return True
        poor = not complete or drawn.ess < 0.5 * len(drawn)
        if poor:
            depth = min(depth + 2, tuning.MOST_DEPTH + 2 * self.effort.modes)
        if (not poor or depth > 4) and not (
            self.noisy and doublings and drawn.error < 2 * self.aim
        ):
            doublings = min(doublings + 1, tuning.MOST_DOUBLINGS + self.effort.modes)
        self.effort = replace(self.effort, depth=depth, doublings=doublings)
        return (depth, doublings) != before


def _with_outskirts(mixture: proposal.Proposal, cloud: Cloud) -> proposal.Proposal:
    """Add components that are fitted to roots of the posterior, in which faint modes stand out.

    With group effects a search is too dear to repeat, so particles must be there before one rises.
    """
    scores = cloud.points.scores
    heights = cloud.log_likelihood - (scores * scores).sum(axis=0) / 2
    parts = [replace(mixture, shares=mixture.shares * (1 - sum(tuning.OUTSKIRTS.values())))]
    for power, share in tuning.OUTSKIRTS.items():
        root = cloud.reweight((power - 1) * np.fmax(heights, -tuning.LARGEST))
        weights = root.clipped(proposal.fewest_particles(len(scores))).weights
        to_prior = 1 - share * mixture.shares.sum()
        parts.append(proposal.fit(scores, weights, tuning.OUTSKIRTS_DEPTH, to_prior, charted=False))
    return proposal.Proposal.from_table(np.vstack([part.table() for part in parts]), len(scores))


def _accounts_for(drawn: Cloud, known: Cloud) -> bool:
    """Return False if the fresh draws show less evidence than is known: they missed a mode."""
    allowed = 0.02 + 4 * math.hypot(min(drawn.error, 0.1), known.error)
    return drawn.log_evidence > known.log_evidence - allowed


def _next_step(population: Population, least: float, most: float) -> float:
    """Return the largest rise in power, to within 10%, that keeps enough effective particles."""
    possible = population.log_increment > -np.inf
    weights, increment = population.cloud.weights[possible], population.log_increment[possible]
    if not len(increment):
        return most
    log_weights, increment = log(weights), increment - increment.max()

    def ess(step: float) -> float:
        tilted = log_weights + step * increment
        tilted = exp_below(tilted, tilted.max(), -300.0)
        return float(tilted.sum() ** 2 / (tilted * tilted).sum())

    wanted = tuning.KEPT_ESS * ess(0.0)
    if least >= most or ess(most) >= wanted / 2:
        return most
    high, low = most, most / 8
    while low > max(least, 1e-280) and ess(low) < wanted:
        high, low = low, low * (low / most)
    while high > 1.1 * low > 0:
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (middle, high) if ess(middle) >= wanted else (low, middle)
    return max(low, least, 1e-280)
