"""What candidates add to the designs in progress: I(goal; Y | the results in progress).

Those results are imagined many times over. Each fantasy reweights the particles and the models,
and a candidate's information is averaged over the fantasies. Once the designs in progress are worth
more than the particles can show, information about parameters comes from Laplace's method instead.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.special import entr, softmax

from tiebreak_server.design.information import Information, laplace, moments, stacking
from tiebreak_server.design.information.channel import Channel
from tiebreak_server.design.information.outcomes import Rival
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.inference.cloud import systematic
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.exponentials import exp

_PARTICLES, _FANTASIES = 512, 64
# Imagined results are tempered, as if from a noisier instrument, to leave this many effective
# particles and this share of the doubt about the model. Beyond that the particles would say
# nothing; with it, a long batch repeats its best designs in the right proportions.
_LEAST_PARTICLES, _LEAST_DOUBT = 12, 0.15
# With fewer effective particles, information about parameters comes out over 5% too low.
_ENOUGH_TO_LEARN = 30


class Fantasies:
    """A `Batch` whose score is `value`, a function of the information that it needs."""

    def __init__(
        self,
        predictive: PosteriorPredictive,
        value: Callable[[Information], Array],
        models: bool,
        parameters: bool,
        candidates: Array,
    ) -> None:
        self.predictive, self.value, self.candidates = predictive, value, candidates
        self.samples, self.power = predictive.samples(_PARTICLES), 1.0
        self._fisher = laplace.Accumulated(predictive, candidates) if parameters else None
        self._tables = [
            _prepared(*moments.tables(predictive, s, candidates)) for s in self.samples if models
        ]
        self._channels: dict[int, Channel] = {}
        self._added = 0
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
        self._added += 1
        predict = partial(stacking.predict, self.predictive, designs=design[None], given=given)
        found = [Rival(self.predictive, s, predict(s)) for s in self.samples]
        pairs = zip(found, self._particles, strict=True)
        parts = [rival.draw(own, seed=self._added) for rival, own in pairs if len(own)]
        outcomes = np.concatenate(parts, axis=1)[:, self._truths.argsort(kind="stable").argsort()]
        for total, rival in zip(self._log_likelihoods, found, strict=True):
            # The floor leaves tempering something to work with where a reading is impossible.
            total += np.fmax(rival.log_likelihood(outcomes), -1e12)
        if self._fisher:
            self._fisher.add(design, given)

    def scores(self) -> Array:
        self._probabilities, self._weights, self._ess = self._tempered()
        none = np.zeros(len(self.candidates))
        about_model = self._by_moments() if self._tables else none
        self._rough = Information(about_model, self._fisher.gains() if self._fisher else none)
        return self.value(self._rough)

    def rescore(self, chosen: Array) -> Array:
        """Return better scores for some candidates, with the readings' own distributions."""
        about_model, about_parameters = (part[chosen] for part in self._rough)
        sharp = self.power < 1 or self._ess < _ENOUGH_TO_LEARN
        if sharp and not self._tables:
            return self.value(Information(about_model, about_parameters))
        for index in chosen.tolist():
            if index not in self._channels:
                self._channels[index] = Channel(self.predictive, self.candidates[index], _PARTICLES)
        channels = [self._channels[index] for index in chosen.tolist()]
        learn = bool(self._fisher) and not sharp and all(channel.resolves for channel in channels)
        weights = [each.astype(np.float32) for each in self._weights]
        for i, channel in enumerate(channels):
            if channel.resolves:
                found = channel.information(self._probabilities, weights, learn)
                about_model[i] = self._importance @ found.model
                about_parameters[i] = (
                    self._importance @ found.parameters if learn else about_parameters[i]
                )
        return self.value(Information(about_model, about_parameters))

    def _by_moments(self) -> Array:
        """Return roughly the information about the model that each candidate adds."""
        shape = (_FANTASIES, self.predictive.readings, len(self.candidates))
        found = np.empty((_FANTASIES, 3, len(self._tables), *shape[1:]))
        for m, (centre, offsets, squares, noise) in enumerate(self._tables):
            shift = _average(self._weights[m], offsets)
            found[:, 0, m] = centre + shift
            found[:, 1, m] = np.maximum(_average(self._weights[m], squares) - shift**2, 0)
            found[:, 2, m] = _average(self._weights[m], noise)
        pairs = zip(self._probabilities, found, strict=True)
        return self._importance @ [
            moments.separation(p, moments.Moments(*each)) for p, each in pairs
        ]

    def _tempered(self) -> tuple[Array, list[Array], float]:
        """Return each fantasy's model probabilities, each model's weights by fantasy, and the
        typical effective number of particles."""
        prior = self.predictive.probabilities
        wanted = min(_LEAST_PARTICLES, *(0.3 / (s.weights**2).sum() for s in self.samples))
        doubt = 0 if self._fisher else _LEAST_DOUBT * entr(prior).sum()
        while True:
            weights, log_evidence = zip(*self._reweighted(), strict=True)
            probabilities = softmax(np.log(prior) + np.transpose(log_evidence), axis=1) + 1e-30
            ess = np.transpose([1 / (w * w).sum(axis=1) for w in weights])
            pooled = np.median(1 / (probabilities**2 / ess).sum(axis=1))
            doubt_left = entr(probabilities).sum(axis=1) @ self._importance
            if (pooled >= wanted and doubt_left >= doubt) or self.power < 1e-15:
                return probabilities, list(weights), pooled
            self.power *= 0.8 if pooled > wanted / 4 else 0.3

    def _reweighted(self) -> Iterator[tuple[Array, Array]]:
        for base, log_likelihood in zip(self._log_weights, self._log_likelihoods, strict=True):
            log_weights = base + self.power * log_likelihood
            top = log_weights.max(axis=1, keepdims=True)
            weights = exp(np.maximum(log_weights - top, -25.0))
            total = weights.sum(axis=1, keepdims=True)
            yield weights / total, (top + np.log(total))[:, 0]


def _prepared(*table: Array) -> tuple[Array, ...]:
    """Centre a table, so that variances keep their digits, and fill in undefined entries."""
    location, noise = (np.where(abs(values) < 1e100, values, np.nan) for values in table)
    centre = np.fmax.reduce(np.sort(location)[..., : location.shape[2] // 2 + 1], axis=2)
    offsets = np.nan_to_num(location - centre[..., None])
    return centre, offsets, offsets**2, np.nan_to_num(noise)


def _average(weights: Array, table: Array) -> Array:
    if table.shape[2] == 1:
        return table[..., 0]
    return (weights @ table.reshape(-1, table.shape[2]).T).reshape(-1, *table.shape[:2])
