"""What the instrument can report of each response: its detection limits and its resolution."""

import math
from typing import NamedTuple

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.distribution import LINEAR, Axis, Distribution
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import ABOVE, BELOW, EXACT
from tiebreak_server.predictive.data import Data

# Rounding to steps of up to two noise sds adds this much noise, and is as good as independent.
_FINE = 0.58


class Limits(NamedTuple):
    below: float = -math.inf
    above: float = math.inf
    resolution: float = 0.0

    def on(self, axis: Axis) -> tuple[float, float]:
        """Return the limits on an axis; infinite where one is outside its domain."""
        below, above = axis.forward(np.array(self[:2]))
        return np.fmax(below, -math.inf), np.fmin(above, math.inf)

    def blur(self, axis: Axis, location: Array) -> Array:
        """Return the sd that rounding adds to a reading near `location`, on an axis."""
        return self.resolution / np.exp(axis.log_stretch(axis.inverse(location))) / math.sqrt(12)

    def is_fine_for(self, distribution: Distribution) -> bool:
        """Return whether normal noise is rounded so finely that `unrounded` can stand for it."""
        if not (self.resolution and distribution.gaussian):
            return False
        location, scale = distribution.location_scale(distribution.axis)
        return not np.any(self.blur(distribution.axis, location) > _FINE * scale)

    def unrounded(self, distribution: Distribution) -> Distribution:
        """Return normal noise with rounding as one more part of it (Sheppard's correction)."""
        location, scale = distribution.location_scale(distribution.axis)
        blur = self.blur(
            distribution.axis, np.zeros(()) if distribution.axis is LINEAR else location
        )
        return type(distribution)(location, np.hypot(scale, blur))

    def report(self, values: Array) -> tuple[Array, Array]:
        """Return the side and the number that the instrument would give for true values."""
        side = np.where(values < self.below, BELOW, np.where(values > self.above, ABOVE, EXACT))
        if self.resolution:
            values = np.rint(values / self.resolution) * self.resolution
        return side, np.where(
            side == BELOW, self.below, np.where(side == ABOVE, self.above, values)
        )


def limits_in_force(experiment: Experiment, data: Data) -> dict[str, Limits]:
    """Return the limits of the responses that have any: as stated, or else as last reported."""
    if not (experiment.readings or data.inexact):
        return {}
    start = len(data.variables)
    sides = data.rows[:, start::2]
    found = {}
    for name, side, values in zip(
        data.responses, sides.T, data.rows[:, start + 1 :: 2].T, strict=True
    ):
        limits = Limits(_learnt(side, values, BELOW), _learnt(side, values, ABOVE))
        if stated := experiment.readings.get(name):
            keys = {key: getattr(stated, key) for key in Limits._fields}
            limits = limits._replace(**{key: x for key, x in keys.items() if x is not None})
        if limits != Limits() and limits.below < limits.above:
            found[name] = limits
    return found


def _learnt(sides: Array, values: Array, side: int) -> float:
    """Return the latest limit on one side, unless a later reading was exact beyond it."""
    (rows,) = np.nonzero(sides == side)
    if len(rows):
        limit, later = values[rows[-1]], slice(rows[-1], None)
        if not np.any((sides[later] == EXACT) & (side * values[later] > side * limit)):
            return float(limit)
    return side * math.inf
