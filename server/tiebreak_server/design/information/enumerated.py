"""Exact information for responses with few outcomes, such as one or two Bernoulli trials."""

import math
from functools import partial, reduce

import numpy as np
from scipy.special import entr

from tiebreak_server.design.coordinates import target_information
from tiebreak_server.design.information.base import Information
from tiebreak_server.design.posterior_predictive import PosteriorPredictive, Sample
from tiebreak_server.inference.cloud import weighted_mean
from tiebreak_server.modeling.arrays import Array, blocks, helper, kernel
from tiebreak_server.modeling.experiment import Experiment


def measure(
    predictive: PosteriorPredictive,
    designs: Array,
    joint: list[tuple[int, ...]],
    particles: int | None,
    parameters: bool,
    keep: bool = False,
) -> Information:
    samples = predictive.samples(particles)
    masses = np.empty((len(samples), len(designs), len(joint)))
    learnt = np.zeros(len(designs))
    for m, sample in enumerate(samples):
        build = partial(_masses, predictive.experiment, sample, designs, joint)
        each = sample.table(designs, build) if keep else build()
        _average(each, sample.weights, masses[m])
        if parameters and (scores := predictive.target_scores(particles)[m]) is not None:
            learnt += predictive.shares[m] * _about_targets(each, sample.weights, scores)
        elif parameters:
            each = each.astype(float)
            noise = entr(each).sum(axis=1) + entr(np.maximum(1 - each.sum(axis=1), 0))
            total = entr(np.maximum(masses[m], 0)).sum(axis=1)
            learnt += predictive.probabilities[m] * (total - weighted_mean(noise, sample.weights))
    return Information(discrete_information(predictive.probabilities, masses), learnt)


def _about_targets(each: Array, weights: Array, scores: Array) -> Array:
    every = np.concatenate([1 - each.sum(axis=1, keepdims=True), each], axis=1)
    joint = (np.fmax(every, 0.0) + 1e-30) * weights
    masses = joint.sum(axis=2)
    found = (masses * target_information(joint / masses[..., None], scores, weights)).sum(axis=1)
    return np.where(np.isnan(each).all(axis=(1, 2)), np.nan, np.maximum(found, 0.0))


def discrete_information(probabilities: Array, masses: Array) -> Array:
    """Return I(M; Y | d) = sum_m P(m) sum_y f_m(y | d) log(f_m(y | d) / f(y | d)), in nats.

    masses: f_m(y | d), (models, designs, outcomes); f is their mean weighted by P(m). Unlike a
    difference of entropies, this form keeps its digits when a probability is tiny.
    """
    _add_information(probabilities, masses, result := np.zeros(masses.shape[1]))
    return result


@kernel
def _add_information(probabilities: Array, masses: Array, result: Array) -> None:
    models, designs, outcomes = masses.shape
    for d in range(designs):
        for y in range(outcomes):
            mixture = 0.0
            for m in range(models):
                mixture += probabilities[m] * masses[m, d, y]
            for m in range(models):
                if not masses[m, d, y] < 1e-14:
                    share = probabilities[m] * masses[m, d, y]
                    result[d] += share * math.log(masses[m, d, y] / mixture)
        if result[d] < 0:
            result[d] = 0.0


@kernel
def _average(each: Array, weights: Array, out: Array) -> None:
    """Write the predictive, (designs, outcomes). The first outcome takes what the others leave."""
    for d in range(len(out)):
        out[d, 0] = 1.0
        for k in range(each.shape[1]):
            out[d, k + 1] = _defined_mean(each[d, k], weights)
            out[d, 0] -= out[d, k + 1]


@helper
def _defined_mean(values: Array, weights: Array) -> float:
    first = 0.0
    for n in range(len(values)):
        first += weights[n] * values[n]
    if abs(first) < 1e100:
        return first
    total = first = 0.0
    for n in range(len(values)):
        if abs(values[n]) < 1e100:
            total += weights[n]
            first += weights[n] * values[n]
    return first / total


def _masses(
    experiment: Experiment, sample: Sample, designs: Array, joint: list[tuple[int, ...]]
) -> Array:
    """Return P(outcome | particle, design) but for the first, (designs, outcomes, particles)."""
    result = np.empty((len(designs), len(joint) - 1, len(sample)), dtype=np.float32)
    for block in blocks(len(designs), len(sample)):
        responses = sample.predict(experiment.space.columns(designs[block])).responses
        for i, outcome in enumerate(joint[1:]):
            pairs = zip(experiment.responses, outcome, strict=True)
            factors = [responses[name].mass(k) for name, k in pairs]  # type: ignore[attr-defined]
            result[block, i] = reduce(np.multiply, factors)
    return result
