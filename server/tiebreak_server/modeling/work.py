"""The call that the numerics are working for: whether it is still wanted, and how far it has got.

A loop that may run for long calls `checkpoint` or `report` at least twice a second, or iterates
over `steps`. Outside any call they do nothing, and they never change a result.
"""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self, TypeVar

from tiebreak.errors import Cancelled

T = TypeVar("T")
# Asking whether a caller is still there may take a lock, so it is done at most this often.
_ASK_SECONDS = 0.05
_COMPILING = "Compiling the numerical kernels, which only a first run has to do"


class Stopped(BaseException):
    """Unwinds work that is no longer wanted. Like KeyboardInterrupt, it passes `except Exception`,
    so it is never taken for a failure to compute."""


class Work:
    """Makes itself the current call of this thread, within a `with` block.

    Any thread may ask for its `progress` and `seconds`.
    """

    # How many kernels are being compiled. Every call that needs one waits for that.
    compiling = 0

    def __init__(self) -> None:
        self.stage = ("Working", 0, 0)
        self._started = time.monotonic()
        self._next_ask = self._started + _ASK_SECONDS

    def unwanted(self) -> Exception | None:
        """Return the error that the `with` block is to stop with, or None to go on."""
        return None

    def progress(self) -> tuple[str, int, int]:
        """Return what is being done, and how many parts are finished, of how many (0: unknown)."""
        return (_COMPILING, 0, 0) if Work.compiling else self.stage

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def check(self) -> None:
        if (now := time.monotonic()) >= self._next_ask:
            if error := self.unwanted():
                raise Stopped(error)
            self._next_ask = now + _ASK_SECONDS

    def __enter__(self) -> Self:
        self._outer = current()
        _current.set(self)
        return self

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        _current.set(self._outer)
        if isinstance(raised, Stopped):
            raise raised.args[0] from None


class Until(Work):
    """Work that is cancelled once a condition holds."""

    def __init__(self, cancelled: Callable[[], bool]) -> None:
        super().__init__()
        self._cancelled = cancelled

    def unwanted(self) -> Exception | None:
        return Cancelled("The work was stopped.") if self._cancelled() else None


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


@contextmanager
def aside(stage: str) -> Iterator[None]:
    """Report a stage for the length of a block, and then return to the one before."""
    if not (work := current()):
        yield
        return
    before = work.stage
    report(stage)
    yield
    work.stage = before


def steps(items: Collection[T], stage: str) -> Iterator[T]:
    """Yield the items, and report before each one how many are done."""
    with aside(stage):
        for done, item in enumerate(items):
            report(stage, done, len(items))
            yield item
