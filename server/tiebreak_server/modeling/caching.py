"""A cached property that is safe to share between sessions."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached(Generic[T]):
    """Like `functools.cached_property`, with a lock for each object.

    In Python 3.11 that one has a lock for the whole class, so a slow session would stall the rest.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._name = compute, compute.__name__
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        found = vars(instance)
        with found.setdefault("_cached_lock", threading.RLock()):
            if self._name not in found:
                found[self._name] = self._compute(instance)
        return found[self._name]
