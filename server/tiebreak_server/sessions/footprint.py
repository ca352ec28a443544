"""How much memory a session's state keeps alive, whatever the numerics have hung on it."""

import gc
import sys
from types import FunctionType, ModuleType

import numpy as np

from tiebreak_server.adaptive.engine import State

# These lead to the whole program, and belong to no one session.
_SHARED = (type, ModuleType, FunctionType)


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
