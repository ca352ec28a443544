"""The calls at work on a service: what they are doing, and when they must stop."""

import math
import threading
import time
from typing import Self

from tiebreak import results
from tiebreak.errors import Unavailable
from tiebreak_server.modeling import work

# A call that waits for its turn looks this often whether it is still wanted.
_TURN_SECONDS = 0.1


class Activities:
    def __init__(self) -> None:
        # In order of arrival. A dict's own operations are atomic.
        self.running: dict[Activity, None] = {}
        self.stop_at = math.inf

    def list(self, session: str = "") -> list[results.Activity]:
        own = work.current()
        return [
            activity.describe()
            for activity in self.running.copy()
            if activity is not own and session in ("", activity.session)
        ]


class Activity(work.Work):
    """One call, within a `with` block."""

    def __init__(self, activities: Activities, call: str) -> None:
        super().__init__()
        self._activities = activities
        self.call, self.session = call, ""
        # For how many seconds it goes on without its caller.
        self.grace = 0.0
        self._error: Exception | None = None
        self._left = math.inf

    def abandoned(self) -> Exception | None:
        """Return the error to stop with, once the caller no longer waits for the answer."""
        return None

    def unwanted(self) -> Exception | None:
        if time.monotonic() >= self._activities.stop_at:
            return Unavailable("The server is shutting down. This call changed nothing.")
        if not self._error and (error := self.abandoned()):
            self._error, self._left = error, time.monotonic()
        return self._error if time.monotonic() - self._left >= self.grace else None

    def describe(self) -> results.Activity:
        return results.Activity(self.session, self.call, *self.progress(), self.seconds)

    def __enter__(self) -> Self:
        self._activities.running[self] = None
        return super().__enter__()

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        del self._activities.running[self]
        super().__exit__(kind, raised, traceback)


class Turn:
    """A lock whose waiters stop when their calls are cancelled."""

    def __init__(self) -> None:
        lock = threading.Lock()
        self.acquire, self.release = lock.acquire, lock.release

    def __enter__(self) -> None:
        if not self.acquire(timeout=_TURN_SECONDS):
            with work.aside("Waiting for another call on this session"):
                while not self.acquire(timeout=_TURN_SECONDS):
                    work.checkpoint()

    def __exit__(self, *_: object) -> None:
        self.release()


def concerns(session: str) -> None:
    """Name the session that the current call works on."""
    if isinstance(activity := work.current(), Activity):
        activity.session = session


class Outlasting:
    """Lets a block go on this long after its caller has left. A shutdown still stops it."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._activity = seconds, work.current()

    def __enter__(self) -> None:
        if isinstance(activity := self._activity, Activity):
            self._usual, activity.grace = activity.grace, max(self._seconds, activity.grace)

    def __exit__(self, *_: object) -> None:
        if isinstance(self._activity, Activity):
            self._activity.grace = self._usual
