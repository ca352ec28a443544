"""Summaries and draws of the parameters and targets, by model and averaged over the models."""

import math

import numpy as np

from tiebreak.results import AVERAGED, Summary
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.quantities import quantities, summarise
from tiebreak_server.inference.cloud import systematic
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.problems import problem

Weighted = tuple[dict[str, Array], Array]


def _by_model(belief: Belief, given: Values) -> dict[str, Weighted]:
    return {p.model.name: quantities(p, given) for p in belief.posteriors if p.cloud.alive}


def _has_average(belief: Belief) -> bool:
    file = belief.experiment.file
    return bool(file.targets) and len(file.models) > 1 and AVERAGED not in file.models


def _averaged(
    belief: Belief, models: dict[str, Weighted], target: str
) -> tuple[Array, Array] | None:
    """Pool a target over the models that define it, by their probabilities."""
    log_prob = dict(zip(belief.experiment.file.models, belief.log_prob, strict=True))
    names = [name for name in models if target in belief.experiment.model(name).targets]
    # Where it is one group's value, it needs that group's label.
    if not (names and all(target in models[name][0] for name in names)):
        return None
    top = max(log_prob[name] for name in names)
    weights = np.concatenate([models[name][1] * math.exp(log_prob[name] - top) for name in names])
    return np.concatenate([models[name][0][target] for name in names]), weights / weights.sum()


def _averages(belief: Belief, models: dict[str, Weighted]) -> dict[str, tuple[Array, Array]]:
    pooled = {target: _averaged(belief, models, target) for target in belief.experiment.targets}
    return {target: found for target, found in pooled.items() if found}


def summaries(belief: Belief, given: Values) -> dict[str, dict[str, Summary]]:
    models = _by_model(belief, given)
    found = {
        model: {name: summarise(column, weights) for name, column in values.items()}
        for model, (values, weights) in models.items()
    }
    if _has_average(belief):
        found[AVERAGED] = {name: summarise(*p) for name, p in _averages(belief, models).items()}
    return found


def draws(belief: Belief, model: str, count: int, given: Values) -> dict[str, Array]:
    """Targets that the same models define are drawn jointly in the average."""
    rng = np.random.default_rng([belief.posteriors[0].seed, len(belief.data), count])
    order, offset = rng.permutation(count), rng.random()
    if model == AVERAGED and _has_average(belief):
        pooled = _averages(belief, _by_model(belief, given))
    else:
        posterior = belief.posteriors[
            belief.experiment.models.index(belief.experiment.model(model))
        ]
        if not posterior.cloud.alive:
            raise problem(f"Model {model}", "has no posterior: it cannot give these observations.")
        values, weights = quantities(posterior, given)
        pooled = {name: (column, weights) for name, column in values.items()}
    return {name: v[systematic(w, count, offset)[order]] for name, (v, w) in pooled.items()}
