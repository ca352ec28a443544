"""Treat responses of one family as more points of one response, so that no loop runs over them."""

from typing import NamedTuple

import numpy as np

from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.design.sample import Sample
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.discrete import Poisson
from tiebreak_server.modeling.model import Model, Prediction


class Layout(NamedTuple):
    """The responses that predictions and outcomes name, and each one's rows for one design."""

    names: tuple[str, ...]
    rows: int


def _is_uniform(model: Model) -> bool:
    family, *others = set(model.families.values())
    return not (others or model.correlated) and (family.gaussian or family is Poisson)


def layout(predictive: PosteriorPredictive) -> Layout:
    names, plain = predictive.experiment.responses, not (predictive.limits or predictive.dependent)
    if len(names) > 1 and plain and all(_is_uniform(p.model) for p in predictive.posteriors):
        return Layout(names[:1], predictive.readings)
    return Layout(names, predictive.experiment.space.points)


def predict(
    predictive: PosteriorPredictive, sample: Sample, designs: Array, given: Values
) -> Prediction:
    """Predict in the `layout`, with arrays that broadcast to (designs * rows, particles)."""
    space, names = predictive.experiment.space, predictive.experiment.responses
    prediction = sample.predict({**space.columns(designs), **given})
    if layout(predictive).names == names:
        return prediction
    responses, stacks = [prediction.responses[name] for name in names], []
    for arguments in zip(*(response.arguments for response in responses), strict=True):
        width = max(argument.shape[-1] if argument.ndim else 1 for argument in arguments)
        stack = np.empty((len(designs), len(names), space.points, width))
        for r, argument in enumerate(arguments):
            by_design = argument.ndim == 2 and len(argument) > 1
            stack[:, r] = (
                argument.reshape(len(designs), space.points, -1) if by_design else argument
            )
        stacks.append(stack.reshape(-1, width))
    return Prediction({names[0]: type(responses[0])(*stacks)}, {})
