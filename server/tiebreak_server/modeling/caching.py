"""Objects that never change, and what may therefore be cached on them."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def immutable(*, eq: bool = False, slots: bool = False) -> Callable[[type[T]], type[T]]:
    """Make a dataclass that mypy keeps frozen. It compares by identity, or with `eq` by value.

    Freezing it at run time would treble the time to make one, and a step makes dozens. Each
    method that is generated also delays every command.
    """
    return dataclass(eq=eq, unsafe_hash=eq, slots=slots, repr=eq)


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
        with found.get("_cached_lock") or found.setdefault("_cached_lock", threading.RLock()):
            if self._name not in found:
                found[self._name] = self._compute(instance)
        return found[self._name]
