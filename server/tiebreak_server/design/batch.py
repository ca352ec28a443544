"""Choose designs while others are in progress, for the information that they add to those.

The results of the designs in progress are imagined many times over. Each fantasy reweights the
particles and the models, and a candidate's score is its information averaged over the fantasies.
"""

from collections.abc import Callable, Iterator
from operator import itemgetter

import numpy as np
from scipy.special import entr, softmax

from tiebreak_server.design.information import Information, moments
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.inference.cloud import systematic
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.predictive.data import Data
from tiebreak_server.predictive.readings import log_probability
from tiebreak_server.predictive.simulated import draw_readings

_PARTICLES, _FANTASIES = 512, 48
# Imagined results are tempered, as if from a noisier instrument, to leave this many effective
# particles and this share of the doubt about the model. Beyond that the particles would say
# nothing; with it, a long batch repeats its best designs in the right proportions.
_LEAST_PARTICLES, _LEAST_DOUBT = 12, 0.15


class Fantasies:
    """A `Batch` whose score is `value`, a function of the information."""

    def __init__(
        self,
        predictive: PosteriorPredictive,
        value: Callable[[Information], Array],
        keep_doubt: bool,
        candidates: Array,
        rng: np.random.Generator,
    ) -> None:
        self.predictive, self.value, self.keep_doubt = predictive, value, keep_doubt
        self.candidates, self.rng, self.power = candidates, rng, 1.0
        self.samples = predictive.samples(_PARTICLES)
        self._tables = [
            list(map(_prepared, *moments.tables(predictive, s, candidates))) for s in self.samples
        ]
        # Unlikely models are imagined more often than is their due, and weighted down.
        shares = np.sqrt(predictive.probabilities) + 0.5 / len(self.samples)
        self._truths = systematic(shares, _FANTASIES)
        counts = np.bincount(self._truths, minlength=len(shares))
        self._importance = (predictive.probabilities / np.maximum(counts, 1))[self._truths]
        self._particles = [
            systematic(sample.weights, count) if count else np.arange(0)
            for sample, count in zip(self.samples, counts, strict=True)
        ]
        self._log_likelihoods = [np.zeros((_FANTASIES, len(s))) for s in self.samples]
        self._log_weights = [np.tile(np.log(s.weights), (_FANTASIES, 1)) for s in self.samples]
        for m, particles in enumerate(self._particles):
            if self.samples[m].weights.max() < 0.2:
                # A fantasy's own particle would explain it too well.
                self._log_weights[m][self._truths == m, particles] = -np.inf

    def add(self, design: Array, given: Values) -> None:
        experiment = self.predictive.experiment
        settings = {**dict(zip(experiment.space.names, design, strict=True)), **given}
        predictions = [sample.predict(settings) for sample in self.samples]
        rows = np.zeros((_FANTASIES, 2 * len(experiment.responses)))
        for m, particles in enumerate(self._particles):
            own = predictions[m].map(itemgetter(particles))
            readings = draw_readings(own, self.rng, particles.shape)
            rows[self._truths == m, 1::2] = np.transpose(
                [readings[n] for n in experiment.responses]
            )
        data = Data((), experiment.responses, rows)
        for total, prediction in zip(self._log_likelihoods, predictions, strict=True):
            # The floor leaves tempering something to work with where a reading is impossible.
            total += np.fmax(log_probability(prediction, data), -1e12)

    def scores(self) -> Array:
        probabilities, weights = self._tempered()
        found = np.empty((3, _FANTASIES, len(weights), len(self._tables[0]), len(self.candidates)))
        for m, responses in enumerate(self._tables):
            for r, (centre, offsets, squares, noise) in enumerate(responses):
                shift = _average(weights[m], offsets)
                found[0, :, m, r] = centre + shift
                found[1, :, m, r] = np.maximum(_average(weights[m], squares) - shift**2, 0)
                found[2, :, m, r] = _average(weights[m], noise)
        total = np.zeros((2, len(self.candidates)))
        for s, importance in enumerate(self._importance):
            gain = moments.measure(probabilities[s], moments.Moments(*found[:, s]))
            total += importance * np.array(gain)
        return self.value(Information(*total))

    def _tempered(self) -> tuple[Array, list[Array]]:
        """Return each fantasy's model probabilities, and each model's weights by fantasy."""
        prior = self.predictive.probabilities
        wanted = min(_LEAST_PARTICLES, 0.3 / (self.samples[0].weights ** 2).sum())
        doubt = _LEAST_DOUBT * entr(prior).sum() * self.keep_doubt
        while True:
            weights, log_evidence = zip(*self._reweighted(), strict=True)
            probabilities = softmax(np.log(prior) + np.transpose(log_evidence), axis=1) + 1e-30
            ess = np.transpose([1 / (w * w).sum(axis=1) for w in weights])
            pooled = np.median(1 / (probabilities**2 / ess).sum(axis=1))
            doubt_left = entr(probabilities).sum(axis=1) @ self._importance
            if (pooled >= wanted and doubt_left >= doubt) or self.power < 1e-15:
                return probabilities, list(weights)
            self.power *= 0.8 if pooled > wanted / 4 else 0.3

    def _reweighted(self) -> Iterator[tuple[Array, Array]]:
        for base, log_likelihood in zip(self._log_weights, self._log_likelihoods, strict=True):
            log_weights = base + self.power * log_likelihood
            top = log_weights.max(axis=1, keepdims=True)
            weights = np.exp(np.maximum(log_weights - top, -100.0))
            total = weights.sum(axis=1, keepdims=True)
            yield weights / total, (top + np.log(total))[:, 0]


def _prepared(*table: Array) -> tuple[Array, ...]:
    """Centre a table, so that variances keep their digits, and fill in undefined entries."""
    location, noise = (np.where(abs(values) < 1e100, values, np.nan) for values in table)
    centre = np.fmax.reduce(np.sort(location, axis=1)[:, : location.shape[1] // 2 + 1], axis=1)
    offsets = np.nan_to_num(location - centre[:, None])
    return centre, offsets, offsets**2, np.nan_to_num(noise)


def _average(weights: Array, table: Array) -> Array:
    return table[:, 0] if table.shape[1] == 1 else weights @ table.T
