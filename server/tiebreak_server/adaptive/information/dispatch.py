"""Choose the way of computing information that suits the responses."""

from functools import lru_cache

import numpy as np

from tiebreak_server.adaptive.information import cells, enumerated, joint, moments
from tiebreak_server.adaptive.information.base import Information, Resolution
from tiebreak_server.adaptive.outlook import Outlook
from tiebreak_server.modeling.arrays import Array, blocks

_SCREEN_PARTICLES, _SMALL_TABLE = 128, 128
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


def screens_exactly(outlook: Outlook, designs: int) -> bool:
    """Return whether screening is so cheap that it uses enough particles to be the last word."""
    outcomes = few_outcomes(outlook.experiment)
    return bool(outcomes and (len(outcomes) - 1) * designs <= _SMALL_TABLE)


def screen(outlook: Outlook, designs: Array, parameters: bool, keep: bool = False) -> Information:
    """Return a rough information at many designs. With `keep`, they will be screened again."""
    if keep and (kept := outlook.screened.get(parameters)) and kept[0] is designs:
        return kept[1]
    outcomes = few_outcomes(outlook.experiment)
    if outcomes and len(outcomes) * len(designs) <= 20_000:
        particles = _SCREEN_PARTICLES * (8 if screens_exactly(outlook, len(designs)) else 2)
        found = enumerated.measure(outlook, designs, outcomes, particles, parameters, keep)
    else:
        spread = moments.of(outlook, designs, _SCREEN_PARTICLES, keep)
        found = moments.measure(outlook.probabilities, spread)
    if keep:
        outlook.screened[parameters] = (designs, found)
    return found
