"""How much memory a session's state keeps alive, whatever the numerics have hung on it."""

import gc
import sys
import time
from types import FunctionType, ModuleType

import numpy as np

from tiebreak_server.adaptive.engine import State

# These lead to the whole program, and belong to no one session.
_SHARED = (type, ModuleType, FunctionType)
# The share of a core that may go to measuring one session.
_DUTY = 0.005


class Meter:
    """The footprint of one session, measured again only as often as that is cheap."""

    def __init__(self) -> None:
        self._bytes, self._due = 0, 0.0

    def read(self, state: State | None) -> int:
        if not state:
            self._bytes = 0
        elif not self._bytes or time.monotonic() >= self._due:
            started = time.thread_time()
            self._bytes = footprint(state)
            self._due = time.monotonic() + (time.thread_time() - started) / _DUTY
        return self._bytes


def footprint(state: State) -> int:
    """Return the bytes of all that a state refers to, but its observations and its plugins."""
    seen = {id(state.record), id(state.experiment.plugins)}
    seen |= {id(plugin) for plugin in state.experiment.plugins.values()}
    pending: list[object] = [state]
    total = 0
    while pending:
        item = pending.pop()
        if id(item) in seen or isinstance(item, _SHARED) or type(item).__module__[:5] == "numba":
            continue
        seen.add(id(item))
        # An array's size includes its data only if it owns them; a view keeps its base alive.
        total += sys.getsizeof(item)
        pending += [item.base] if isinstance(item, np.ndarray) else gc.get_referents(item)
    return total
