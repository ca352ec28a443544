"""The call that the numerics are working for: whether it is still wanted, and how far it has got.

A loop that may run for long calls `checkpoint` or `report` at least twice a second, or iterates
over `steps`. Outside any call they do nothing, and they never change a result.
"""

import time
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Self, TypeVar

from tiebreak.errors import Error

T = TypeVar("T")
# Asking whether a caller is still there may take a lock, so it is done at most this often.
_ASK_SECONDS = 0.05


class Stopped(BaseException):
    """Unwinds work that is no longer wanted. Like KeyboardInterrupt, it passes `except Exception`,
    so it is never taken for a failure to compute."""


class Work:
    """Makes itself the current call of this thread, within a `with` block.

    `unwanted` returns the error to stop with, or None to go on. The block raises that error.
    Any thread may read `stage` and `seconds`.
    """

    def __init__(self, unwanted: Callable[[], Error | None] = lambda: None) -> None:
        self.unwanted = unwanted
        # What is being done, and how many of its parts are finished, of how many (0 if unknown).
        self.stage: tuple[str, int, int] = ("Working", 0, 0)
        self._started = time.monotonic()
        self._next_ask = self._started + _ASK_SECONDS

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def check(self) -> None:
        if (now := time.monotonic()) >= self._next_ask:
            if error := self.unwanted():
                raise Stopped(error)
            self._next_ask = now + _ASK_SECONDS

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, _kind: object, raised: BaseException | None, _traceback: object) -> None:
        _current.reset(self._token)
        if isinstance(raised, Stopped):
            raise raised.args[0] from None


_current: ContextVar[Work | None] = ContextVar("work", default=None)
current = _current.get


def checkpoint() -> None:
    """Raise `Stopped` if the current call is no longer wanted."""
    if work := current():
        work.check()


def report(stage: str, done: int = 0, total: int = 0) -> None:
    """Say what is being done, in words for users, such as "Fitting model a". Also a checkpoint."""
    if work := current():
        work.stage = (stage, done, total)
        work.check()


def steps(items: Collection[T], stage: str) -> Iterator[T]:
    """Yield the items, and report before each one how many are done."""
    for done, item in enumerate(items):
        report(stage, done, len(items))
        yield item
