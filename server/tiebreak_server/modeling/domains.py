"""The values that a distribution's arguments may take."""

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import immutable

TINY, HUGE = 1e-300, 1e300


@immutable()
class Domain:
    """The values that an argument may take."""

    description: str
    low: float
    high: float
    # Values this little outside are rounding error, as in 1 - (1 + 1e-16), and are pulled in.
    slack: float = 0.0
    whole: bool = False
    # A value at which the family shrinks to a point, and which becomes the nearest one inside.
    limit: float | None = None

    def admit(self, value: Array) -> Array:
        """Return `value` with NaN wherever it lies outside the domain."""
        if self.whole:
            nearest = np.rint(value)
            value = np.where(abs(value - nearest) < 1e-6, nearest, np.nan)[()]
        if value.ndim == 0:
            if self.low <= value <= self.high:
                return value
        elif self is REAL or (
            self.low <= value.item(value.argmin()) and value.item(value.argmax()) <= self.high
        ):
            return value
        inside = (value >= self.low - self.slack) & (value <= self.high + self.slack)
        if self.limit is not None:
            inside |= (value == self.limit) | ((value > 0) & (value < TINY))
        return np.where(inside, np.clip(value, self.low, self.high), np.nan)[()]

    def at_limit(self, value: Array) -> Array | bool:
        """Return where an admitted `value` stands for the `limit`."""
        edge, extreme = (self.high, np.fmax) if self.limit == np.inf else (self.low, np.fmin)
        if self.limit is None or (extreme.reduce(value, None) if value.ndim else value) != edge:
            return False
        return value == edge


REAL = Domain("a finite number", -HUGE, HUGE)
POSITIVE = Domain("above 0", TINY, HUGE)
SCALE = Domain("above 0", TINY, HUGE, limit=0.0)
RATE = Domain("above 0", TINY, HUGE, limit=np.inf)
LOG_SCALE = Domain("a finite number", -HUGE, HUGE, limit=-np.inf)
NON_NEGATIVE = Domain("0 or more", 0.0, HUGE, slack=1e-9)
PROBABILITY = Domain("from 0 to 1", 0.0, 1.0, slack=1e-9)
COUNT = Domain("a whole number, 0 or more", 0.0, 1e15, whole=True)
