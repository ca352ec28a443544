"""Results that are kept for as long as the particles that they were computed for."""

import weakref
from collections.abc import Sequence
from typing import Any

from tiebreak_server.modeling.arrays import Array

# A model with no parameters has one particle that never dies, so its results are counted instead.
_MOST_WITHOUT_PARAMETERS = 2048


class Memory:
    """It only saves time: whatever is kept must be a function of the particles and its key."""

    def __init__(self) -> None:
        self._kept: dict[int, dict[Any, Any]] = {}

    def of(self, columns: Sequence[Array]) -> dict[Any, Any]:
        """Return the results for these particles. They must not refer to the `columns`."""
        key = hash(tuple(column.tobytes() for column in columns))
        found = self._kept.get(key)
        if found is None or (not columns and len(found) > _MOST_WITHOUT_PARAMETERS):
            found = self._kept[key] = {}
            if columns:
                weakref.finalize(columns[0], self._kept.pop, key, None).atexit = False
        return found
