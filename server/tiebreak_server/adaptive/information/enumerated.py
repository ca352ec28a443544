"""Exact information for responses with few outcomes, such as one or two Bernoulli trials."""

import itertools
import math
from functools import reduce

import numpy as np
from scipy.special import entr

from tiebreak_server.adaptive.information.base import Information, model_information
from tiebreak_server.adaptive.outlook import Outlook, Sample
from tiebreak_server.inference.cloud import weighted_mean
from tiebreak_server.modeling.arrays import Array, blocks
from tiebreak_server.modeling.experiment import Experiment

_MOST_OUTCOMES = 16


def outcomes(experiment: Experiment) -> list[tuple[int, ...]] | None:
    """Return every joint outcome, if the file alone shows that there are few."""
    most = [
        max(model.greatest[name] for model in experiment.models) for name in experiment.responses
    ]
    if math.prod(k + 1 for k in most) > _MOST_OUTCOMES:
        return None
    return list(itertools.product(*(range(max(int(k), 1) + 1) for k in most)))


def measure(
    outlook: Outlook,
    designs: Array,
    joint: list[tuple[int, ...]],
    particles: int | None,
    parameters: bool,
    keep: bool = False,
) -> Information:
    samples = outlook.samples(particles)
    masses = np.empty((len(samples), len(designs), len(joint)))
    learnt = 0.0
    for m, sample in enumerate(samples):

        def build(sample: Sample = sample) -> Array:
            return _masses(outlook.experiment, sample, designs, joint)

        each = sample.table(designs, build) if keep else build()
        others = weighted_mean(each.reshape(-1, len(sample)), sample.weights)
        masses[m, :, 1:] = others.reshape(len(designs), -1)
        masses[m, :, 0] = 1 - masses[m, :, 1:].sum(axis=1)
        if parameters:
            noise = entr(each).sum(axis=1) + entr(np.maximum(1 - each.sum(axis=1), 0))
            total = entr(np.maximum(masses[m], 0)).sum(axis=1)
            learnt += outlook.probabilities[m] * (total - weighted_mean(noise, sample.weights))
    return Information(model_information(outlook.probabilities, masses), learnt)


def _masses(
    experiment: Experiment, sample: Sample, designs: Array, joint: list[tuple[int, ...]]
) -> Array:
    """Return P(outcome | particle, design) for all but the first, (designs, outcomes, particles)."""
    result = np.empty((len(designs), len(joint) - 1, len(sample)))
    for block in blocks(len(designs), len(sample)):
        responses = sample.predict(experiment.space.columns(designs[block])).responses
        for i, outcome in enumerate(joint[1:]):
            pairs = zip(experiment.responses, outcome, strict=True)
            factors = [responses[name].mass(k) for name, k in pairs]  # type: ignore[attr-defined]
            result[block, i] = reduce(np.multiply, factors)
    return result
