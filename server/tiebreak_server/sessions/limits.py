"""The service's own limits. docs/operations.md lists them."""

import threading

from tiebreak.errors import Busy, InvalidArgument
from tiebreak_server.modeling.limits import TEXT, Limit
from tiebreak_server.modeling.problems import brief

CALLS = Limit("calls at once", 192)
SESSION_CALLS = Limit("calls at once on one session", 64)
WAITERS = Limit("calls waiting for a change", 32)
SOLVES = Limit("static solves, running or queued", 8)

CACHE_MEGABYTES = 400
LONGEST_WAIT = 60.0
DEFAULT_PAGE, LARGEST_PAGE = 200, 1_000


def busy(limit: Limit) -> Busy:
    return Busy(f"The server is at its limit on {limit.name}, which is {limit.most}.")


class Capacity:
    """Admits up to a limit's number of callers at once, and refuses the rest without a wait."""

    def __init__(self, limit: Limit) -> None:
        self._limit, self._lock = limit, threading.Lock()
        self.used = 0

    def __enter__(self) -> None:
        with self._lock:
            if self.used >= self._limit.most:
                raise busy(self._limit)
            self.used += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.used -= 1


def check_label(text: str, place: str) -> None:
    """Check a session's name, a request id or a page token."""
    TEXT.check(len(text), place)
    if not text.isprintable():
        raise InvalidArgument(f"{place}: {brief(text)} has characters that cannot be printed.")


def check_name(name: str) -> None:
    check_label(name, "The session's name")
    if not name.strip():
        raise InvalidArgument("The session's name is empty. Give one, such as 'run-17'.")


def page_length(page_size: int) -> int:
    if page_size < 0:
        raise InvalidArgument(f"page_size: must be 0 or more, not {page_size}.")
    return min(page_size or DEFAULT_PAGE, LARGEST_PAGE)
