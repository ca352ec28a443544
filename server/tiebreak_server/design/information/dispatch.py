"""Choose the way of computing information that suits the responses."""

import numpy as np

from tiebreak_server.design.information import cells, enumerated, joint, moments
from tiebreak_server.design.information.base import Information, Resolution
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.modeling.arrays import Array, blocks

# Enough particles to put a design's mean and variance among the right few.
_SCREEN_PARTICLES = 128
# Designs times outcomes: up to the first, screening can afford to be exact, and up to the second,
# to sum over the outcomes.
_SMALL_TABLE, _LARGE_TABLE = 128, 20_000


def measure(
    predictive: PosteriorPredictive, designs: Array, resolution: Resolution, parameters: bool
) -> Information:
    """Return the information at each design. That about `parameters` costs more, so is optional."""
    width = max(map(len, predictive.samples(resolution.particles)))
    parts = list(blocks(len(designs), max(width, 16 * resolution.cells)))
    if len(parts) == 1:
        return _measure(predictive, designs, resolution, parameters)
    result = np.zeros((2, len(designs)))
    for part in parts:
        result[0, part], result[1, part] = _measure(
            predictive, designs[part], resolution, parameters
        )
    return Information(*result)


def _measure(
    predictive: PosteriorPredictive, designs: Array, resolution: Resolution, parameters: bool
) -> Information:
    if outcomes := predictive.outcomes:
        return enumerated.measure(predictive, designs, outcomes, resolution.particles, parameters)
    method = cells if len(predictive.experiment.responses) == 1 else joint
    return method.measure(predictive, designs, resolution, parameters)


def screens_exactly(predictive: PosteriorPredictive, designs: int) -> bool:
    """Return whether screening is so cheap that it uses enough particles to be the last word."""
    outcomes = predictive.outcomes
    return bool(outcomes and (len(outcomes) - 1) * designs <= _SMALL_TABLE)


def screen(
    predictive: PosteriorPredictive, designs: Array, parameters: bool, keep: bool = False
) -> Information:
    """Return a rough information at many designs. With `keep`, they will be screened again."""
    if keep and (kept := predictive.screened.get(parameters)) and kept[0] is designs:
        return kept[1]
    outcomes = predictive.outcomes
    if outcomes and len(outcomes) * len(designs) <= _LARGE_TABLE:
        particles = _SCREEN_PARTICLES * (8 if screens_exactly(predictive, len(designs)) else 2)
        found = enumerated.measure(predictive, designs, outcomes, particles, parameters, keep)
    else:
        spread = moments.of(predictive, designs, _SCREEN_PARTICLES, keep)
        found = moments.measure(predictive.probabilities, spread)
    if keep:
        predictive.screened[parameters] = (designs, found)
    return found
