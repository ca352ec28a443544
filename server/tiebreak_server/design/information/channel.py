"""One design's information under many weightings of the same particles.

A fixed set of outcomes is simulated from all the models. Each particle's likelihood of them, over
the density that they were drawn from, is scaled to sum to 1. That makes the measurement a discrete
channel, whose information under any weights is a product of matrices.
"""

import numpy as np
from scipy.special import entr

from tiebreak_server.design.coordinates import narrowing
from tiebreak_server.design.information.base import Information
from tiebreak_server.design.information.outcomes import rivals
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.exponentials import log

# Outcomes for one reading and for several, and the fewest from each model. Models whose predictions
# overlap share their outcomes.
_OUTCOMES, _MORE_OUTCOMES, _LEAST_OUTCOMES = 128, 256, 8
# The outcomes resolve the noise if a typical particle spreads over this many of them.
_LEAST_SPREAD = 8


class Channel:
    def __init__(self, predictive: PosteriorPredictive, design: Array, particles: int) -> None:
        self._predictive, self._particles = predictive, particles
        (found,) = rivals(predictive, design[None], particles)
        self.resolves = all(rival.defined for rival in found)
        if not self.resolves:
            return
        total = _OUTCOMES if predictive.readings == 1 else _MORE_OUTCOMES
        each = max(sobol.power_of_two(total // len(found)), _LEAST_OUTCOMES)
        outcomes = np.concatenate(
            [rival.simulate(each, m)[1] for m, rival in enumerate(found)], axis=1
        )
        logs = [rival.log_joint(outcomes, 0.0)(slice(None)) for rival in found]
        top = np.max([each.max(axis=1, keepdims=True) for each in logs], axis=0)
        ratios = [np.exp(np.maximum(each - top, -25.0), dtype=np.float32) for each in logs]
        pairs = zip(ratios, found, strict=True)
        proposal = np.sum([ratio @ rival.weights for ratio, rival in pairs], 0, np.float32)
        # P(outcome | particle), (particles, outcomes), for each model.
        self._masses = [ratio.T / proposal for ratio in ratios]
        for masses, rival in zip(self._masses, found, strict=True):
            masses /= masses.sum(axis=1, keepdims=True)
            self.resolves &= _LEAST_SPREAD * rival.weights @ (masses**2).sum(axis=1) < 1

    def information(
        self, probabilities: Array, weights: list[Array], parameters: bool
    ) -> Information:
        """Return the information for each row of `probabilities` and of each model's `weights`,
        which are in single precision."""
        masses = np.array([w @ each for w, each in zip(weights, self._masses, strict=True)], float)
        joint = masses * probabilities.T[:, :, None]
        about_model = (joint * log(masses / joint.sum(axis=0))).sum(axis=(0, 2))
        learnt = np.zeros(len(probabilities))
        for m in np.flatnonzero(self._predictive.shares * parameters).tolist():
            share = (
                probabilities[:, m] * self._predictive.shares[m] / self._predictive.probabilities[m]
            )
            learnt += share * self._learnt(m, weights[m], masses[m])
        return Information(about_model, learnt)

    def _learnt(self, model: int, weights: Array, masses: Array) -> Array:
        each, scores = self._masses[model], self._predictive.target_scores(self._particles)[model]
        if scores is None:
            return entr(masses).sum(axis=1) - weights @ entr(each).sum(axis=1)
        size = len(scores)
        powers = np.vstack([scores, (scores[:, None] * scores).reshape(size * size, len(each))])
        before = weights @ powers.T
        after = ((weights * powers[:, None]) @ each / masses).transpose(1, 2, 0)
        return (masses * narrowing(after[..., :size], after[..., size:])).sum(axis=1) - narrowing(
            before[:, :size], before[:, size:]
        )
