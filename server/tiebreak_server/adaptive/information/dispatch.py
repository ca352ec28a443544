"""Choose the way of computing information that suits the responses."""

from functools import lru_cache

import numpy as np

from tiebreak_server.adaptive.information import cells, enumerated, joint, moments
from tiebreak_server.adaptive.information.base import Information, Resolution
from tiebreak_server.adaptive.outlook import Outlook
from tiebreak_server.modeling.arrays import Array, blocks

_SCREEN_PARTICLES = 128
few_outcomes = lru_cache(maxsize=64)(enumerated.outcomes)


def measure(
    outlook: Outlook, designs: Array, fineness: Resolution, parameters: bool
) -> Information:
    """Return the information at each design. That about `parameters` costs more, so is optional."""
    width = max(map(len, outlook.samples(fineness.particles)))
    parts = list(blocks(len(designs), max(width, 16 * fineness.cells)))
    if len(parts) == 1:
        return _measure(outlook, designs, fineness, parameters)
    result = np.zeros((2, len(designs)))
    for part in parts:
        result[0, part], result[1, part] = _measure(outlook, designs[part], fineness, parameters)
    return Information(*result)


def _measure(
    outlook: Outlook, designs: Array, fineness: Resolution, parameters: bool
) -> Information:
    if outcomes := few_outcomes(outlook.experiment):
        return enumerated.measure(outlook, designs, outcomes, fineness.particles, parameters)
    method = cells if len(outlook.experiment.responses) == 1 else joint
    return method.measure(outlook, designs, fineness, parameters)


def screen(outlook: Outlook, designs: Array, parameters: bool, keep: bool = False) -> Information:
    """Return a rough information at many designs. With `keep`, tables are kept for the next step."""
    outcomes = few_outcomes(outlook.experiment)
    if outcomes and len(outcomes) * len(designs) <= 20_000:
        particles = _SCREEN_PARTICLES * (4 if len(designs) <= 512 else 2)
        return enumerated.measure(outlook, designs, outcomes, particles, parameters, keep)
    found = moments.of(outlook, designs, _SCREEN_PARTICLES, keep)
    return moments.measure(outlook.probabilities, found)
