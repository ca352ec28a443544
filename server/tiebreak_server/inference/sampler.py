"""Renew particles: draw them afresh from a fitted proposal, tempering where the step is large."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tiebreak_server.inference import proposal
from tiebreak_server.inference.cloud import Cloud, Points
from tiebreak_server.inference.moves import resample_move
from tiebreak_server.inference.target import Population, Target
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.model import Model

# The standard error of the log evidence that a renewal aims for, at 2,048 particles.
GOOD_ERROR = 0.008
_MOST_DEPTH = 7
_MOST_DOUBLINGS = 4
_MOST_SIZE = 2**19
_ATTEMPTS = 8
# Each tempering stage keeps this share of the effective sample size.
_KEPT = 0.3
# After this many stages the power must grow by a fixed factor, so that tempering always ends.
_PATIENT_STAGES, _HASTY_GROWTH, _MOST_STAGES = 40, 1.5, 120


@dataclass(frozen=True)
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
    return Cloud(Points.at(model, sobol.normal(d, size, rng), np.zeros(size)), np.zeros(size))


def good_error(particles: int, effort: Effort) -> float:
    """Return the error to aim for. A posterior that needs many components is allowed more."""
    return GOOD_ERROR * math.sqrt(2048 / particles) * (1 if effort.depth <= 2 else 2)


class Sampler:
    """One renewal. It raises its `effort` until the draws fit the target."""

    def __init__(self, particles: int, effort: Effort, rng: np.random.Generator) -> None:
        self.particles, self.effort, self.rng = particles, effort, rng

    def size(self, d: int) -> int:
        # A covariance in many dimensions needs more particles than a user may have asked for.
        least = sobol.power_of_two(16 * proposal.fewest_particles(d))
        return min(max(self.particles, least) << self.effort.doublings, _MOST_SIZE)

    def temper(self, population: Population, target: Target) -> Iterator[Cloud]:
        """Raise the new data's power from 0 to 1, yielding each stage's reweighted particles."""
        power = 0.0
        self.effort = replace(self.effort, doublings=2 * self.effort.modes)
        for stage in range(_MOST_STAGES + 1):
            least = power * (_HASTY_GROWTH - 1) if stage > _PATIENT_STAGES else 0.0
            step = 1 - power if stage == _MOST_STAGES else _next_step(population, least, 1 - power)
            population = population.heated(step)
            yield population.cloud
            if step == 1 - power:
                return
            power += step
            population = self._renew(population, target.at(power), final=False)

    def refresh(self, cloud: Cloud, target: Target) -> Cloud:
        """Return fresh particles for the target that `cloud` already follows, if thinly."""
        population = Population(cloud, np.zeros(len(cloud)))
        return self._renew(population, target, final=True).cloud

    def _renew(self, known: Population, target: Target, final: bool) -> Population:
        """Fit to the best particles `known`, draw, and repeat until the draws are good enough."""
        fewest = proposal.fewest_particles(len(known.cloud.points.scores))
        best = moved = None
        for _ in range(_ATTEMPTS if final else 4):
            if known.cloud.ess < 2 * fewest:
                known = moved = self._move(known, target)
            drawn = self._draw(known.cloud, target)
            sound = _accounts_for(drawn.cloud, known.cloud)
            if sound and self._suffices(drawn.cloud, final):
                return drawn
            if sound and (best is None or drawn.cloud.error < best.cloud.error):
                best = drawn
            # Draws that improve much on what they were fitted to may do better still next time.
            promising = sound and drawn.cloud.ess > 2 * known.cloud.ess and self.effort.depth > 0
            hopeful = promising or self._try_harder(drawn.cloud, sound)
            found_more = drawn.cloud.log_evidence > known.cloud.log_evidence + 1
            if found_more or (sound and drawn.cloud.ess > known.cloud.ess / 2):
                known = drawn
            if not hopeful:
                if moved or (best and best.cloud.ess > 20 * fewest and best.cloud.error < 0.025):
                    break
                # Chains fill in the modes, which gives the next fit more to go on.
                known = moved = self._move(known, target)
        if best and best.cloud.ess > 6 * fewest:
            return best
        return known if known is moved else self._move(known, target)

    def _draw(self, cloud: Cloud, target: Target) -> Population:
        scores = cloud.points.scores
        if not self.effort.modes and self._sees_modes(cloud, target.model):
            self.effort = Effort(_MOST_DEPTH - 1, max(self.effort.doublings, 2), modes=True)
        mixture = proposal.fit(
            scores, cloud.weights, self.effort.depth, 1 / 4 if self.effort.modes else 1 / 16
        )
        drawn, log_ratio = mixture.draw(self.size(len(scores)), self.rng)
        return target.weigh(Points.at(target.model, drawn, log_ratio))

    def _sees_modes(self, cloud: Cloud, model: Model) -> bool:
        if not self.effort.depth:
            return False
        return model.oscillates or proposal.has_modes(cloud.points.scores, cloud.weights)

    def _move(self, population: Population, target: Target) -> Population:
        size = min(self.size(len(population.cloud.points.scores)), 2 * max(self.particles, 1024))
        return resample_move(population, target, size, self.effort.depth, self.rng)

    def _suffices(self, cloud: Cloud, final: bool) -> bool:
        least = 6 * proposal.fewest_particles(len(cloud.points.scores))
        if not final:
            return cloud.ess > max((1.5 if self.effort.modes else 0.25) * self.particles, least)
        accurate = cloud.error < good_error(self.particles, self.effort)
        return accurate and cloud.ess > max(0.4 * self.particles, least)

    def _try_harder(self, cloud: Cloud, sound: bool) -> bool:
        """Mend a poor fit with more components, and mere noise with more draws."""
        before = depth, doublings = self.effort.depth, self.effort.doublings
        poor = not sound or cloud.ess < 0.5 * len(cloud)
        if poor:
            depth = min(depth + 2, _MOST_DEPTH + 2 * self.effort.modes)
        if not poor or depth > 4:
            doublings = min(doublings + 1, _MOST_DOUBLINGS + self.effort.modes)
        self.effort = replace(self.effort, depth=depth, doublings=doublings)
        return (depth, doublings) != before


def _accounts_for(drawn: Cloud, known: Cloud) -> bool:
    """Return False if the fresh draws show less evidence than is known: they missed a mode."""
    allowed = 0.02 + 4 * math.hypot(min(drawn.error, 0.1), known.error)
    return drawn.log_evidence > known.log_evidence - allowed


def _next_step(population: Population, least: float, most: float) -> float:
    """Return the largest rise in power, to within 10%, that keeps enough effective particles."""
    possible = population.gain > -np.inf
    weights, gain = population.cloud.weights[possible], population.gain[possible]
    if not len(gain):
        return most
    log_weights, gain = np.log(weights), gain - gain.max()

    def ess(step: float) -> float:
        tilted = log_weights + step * gain
        tilted = np.exp(np.maximum(tilted - tilted.max(), -300.0))
        return float(tilted.sum() ** 2 / (tilted * tilted).sum())

    wanted = _KEPT * ess(0.0)
    if least >= most or ess(most) >= wanted / 2:
        return most
    high, low = most, most / 8
    while low > max(least, 1e-280) and ess(low) < wanted:
        high, low = low, low * (low / most)
    while high > 1.1 * low > 0:
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (middle, high) if ess(middle) >= wanted else (low, middle)
    return max(low, least, 1e-280)
