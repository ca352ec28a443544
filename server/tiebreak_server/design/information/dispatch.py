"""Choose the way of computing information that suits the readings."""

import numpy as np

from tiebreak_server.design.information import cells, enumerated, joint, laplace, moments, nested
from tiebreak_server.design.information.base import Information, Resolution
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import Array, blocks

# Enough particles to put a design's mean and variance among the right few.
_SCREEN_PARTICLES = 128
# Designs times outcomes: up to the first, screening can afford to be exact, and up to the second,
# to sum over the outcomes.
_SMALL_TABLE, _LARGE_TABLE = 128, 20_000
# Beyond this many readings, a tree's leaves are too few to follow the predictions, and readings
# are too closely tied to be screened one by one.
FEW_READINGS = 3
# Values of the parameters over which screening averages, for few readings and for many.
_FEW_POINTS, _FEWER_POINTS = 32, 12


def measure(
    predictive: PosteriorPredictive,
    designs: Array,
    resolution: Resolution,
    parameters: bool,
    models: bool = True,
) -> Information:
    """Return the information at each design. A part that is not asked for may be 0."""
    if is_nested(predictive, parameters):
        return nested.measure(predictive, designs, resolution, parameters, models)
    width = max(map(len, predictive.samples(resolution.particles)))
    parts = list(blocks(len(designs), max(width, 16 * resolution.cells)))
    if len(parts) == 1:
        return _measure(predictive, designs, resolution, parameters)
    result = np.zeros((2, len(designs)))
    for part in parts:
        work.checkpoint()
        result[0, part], result[1, part] = _measure(
            predictive, designs[part], resolution, parameters
        )
    return Information(*result)


def is_nested(predictive: PosteriorPredictive, parameters: bool) -> bool:
    """Return whether the information takes nested Monte Carlo, which is far the slowest way."""
    if predictive.outcomes:
        return False
    if predictive.experiment.space.series or predictive.dependent or predictive.has_mixture:
        return True
    if predictive.readings == 1:
        return parameters and predictive.targets is not None
    return parameters or predictive.readings > FEW_READINGS or bool(predictive.limits)


def _measure(
    predictive: PosteriorPredictive, designs: Array, resolution: Resolution, parameters: bool
) -> Information:
    if outcomes := predictive.outcomes:
        return enumerated.measure(predictive, designs, outcomes, resolution.particles, parameters)
    if predictive.readings == 1:
        return cells.measure(predictive, designs, resolution, parameters)
    return Information(
        joint.model_information(predictive, designs, resolution), np.zeros(len(designs))
    )


def screens_exactly(predictive: PosteriorPredictive, designs: int) -> bool:
    """Return whether screening is so cheap that it uses enough particles to be the last word."""
    outcomes = predictive.outcomes
    return bool(outcomes and (len(outcomes) - 1) * designs <= _SMALL_TABLE)


def screen(
    predictive: PosteriorPredictive,
    designs: Array,
    parameters: bool,
    keep: bool = False,
    models: bool = True,
) -> Information:
    """Return a rough information at many designs. With `keep`, they will be screened again."""
    if keep and (kept := predictive.screened.get(parameters)) and kept[0] is designs:
        return kept[1]
    outcomes = predictive.outcomes
    if outcomes and len(outcomes) * len(designs) <= _LARGE_TABLE:
        many = screens_exactly(predictive, len(designs)) or (parameters and predictive.targets)
        particles = _SCREEN_PARTICLES * (8 if many else 2)
        found = enumerated.measure(predictive, designs, outcomes, particles, parameters, keep)
    elif (not parameters and predictive.readings <= FEW_READINGS) or (
        predictive.readings == 1 and predictive.targets is None
    ):
        found = moments.screen(predictive, designs, _SCREEN_PARTICLES, parameters, keep)
    else:
        found = _screen_jointly(predictive, designs, parameters, models)
    if keep:
        predictive.screened[parameters] = (designs, found)
    return found


def _screen_jointly(
    predictive: PosteriorPredictive, designs: Array, parameters: bool, models: bool
) -> Information:
    few, found = predictive.readings <= FEW_READINGS, np.zeros((2, len(designs)))
    if models and few:
        found[0] = moments.screen(predictive, designs, _SCREEN_PARTICLES, False).model
    elif models:
        found[0] = moments.joint_separation(predictive, designs, _FEWER_POINTS)
    if parameters:
        found[1] = laplace.parameter_information(
            predictive, designs, _FEW_POINTS if few else _FEWER_POINTS
        )
    return Information(*found)
