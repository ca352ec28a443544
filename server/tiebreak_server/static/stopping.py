"""When a rival's fit has gone far enough."""

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import immutable

# A fit that lags behind its atom's best ends once a step promises this sliver of the lag.
_SLIVER = 1e-4
# A fit is well behind above this multiple of its atom's best.
_BEHIND = 1.05
# Headway is judged over this many steps, and must promise to catch up in three times as many.
SPELL = 3
# Where fits are costly, a spell must gain this share: of a fresh start's loss, or of a refit's.
_PROMISING, _STAGNANT = 1e-3, 1e-7


@immutable(eq=True)
class Stopping:
    """A fit ends when a step promises under `tolerance` times its loss plus the `typical` one."""

    tolerance: float = 1e-6
    steps: int = 30
    typical: float = 0.0
    # After so many steps, a fit that is well behind ends.
    patience: float = np.inf
    # If so, a fit also ends when it is catching up slowly.
    hasty: bool = False
    # Above 0, a fit also ends once a step changes no design's divergence by this share of the loss.
    settled: float = 0.0

    def worthwhile(self, step: int, loss: Array, least: Array, floor: Array) -> Array:
        """Return the least gain that the next step must promise. `least` is each atom's best."""
        needed = self.tolerance * (loss + floor + self.typical) + _SLIVER * (loss - least)
        if step >= self.patience:
            needed[loss > _BEHIND * least] = np.inf
        return needed

    def slow(self, step: int, gain: Array, loss: Array, least: Array, costly: bool) -> Array:
        """Return which fits to give up, having made this `gain` in the last spell."""
        lag = loss - (1 if self.settled else _BEHIND) * least
        slow = (3 * gain < lag) & (step > (0 if self.settled else SPELL if costly else 2 * SPELL))
        if costly and step >= 2 * SPELL:
            share = max(self.settled**2, _STAGNANT) if self.settled else _PROMISING
            slow |= gain < share * (loss + self.typical)
        return slow

    def idle(self, change: Array, loss: Array, least: Array, promised: Array) -> Array:
        """Return which fits can no longer `change` s, or are far from joining its mixture."""
        hopeless = loss - 10 * promised > 1.02 * least
        return hopeless | (change < self.settled * (loss + self.typical))
