"""The sessions in memory, within a budget, and their upkeep between calls."""

import gc
import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable

from tiebreak.errors import Error
from tiebreak_server.modeling import work
from tiebreak_server.modeling.functions import Plugins
from tiebreak_server.sessions import activity, limits
from tiebreak_server.sessions.live import Live
from tiebreak_server.storage import Store

# After this many seconds without a call, the instrument is taken to be measuring.
_IDLE = 0.003
# While calls keep coming, naps double up to this long: upkeep would slow them.
_LONGEST_NAP = 0.5
# A session's objects refer to each other, so only a full collection frees them, and Python starts
# one by the number of objects, not their size. We start one once this many bytes have been dropped.
_COLLECTED_BYTES = 32 * 2**20
_log = logging.getLogger(__name__)


class Cache:
    """Every `acquire` must be followed by a `release`."""

    def __init__(self, store: Store, plugins: Plugins, budget: int) -> None:
        self._store, self._plugins, self._budget = store, plugins, budget
        self._lock = threading.Lock()
        # Least recently used first.
        self._sessions: OrderedDict[str, Live] = OrderedDict()
        self.nbytes = self._dropped = 0
        # The sessions that were used since they were last measured, saved and prepared.
        self._unmeasured: set[Live] = set()
        self._unsaved: set[Live] = set()
        self._unprepared: set[Live] = set()
        self._last_call = 0.0
        self._wanted, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_up, name="tiebreak-upkeep", daemon=True)
        self._thread.start()

    def __len__(self) -> int:
        return len(self._sessions)

    def acquire(self, name: str) -> Live:
        activity.concerns(name)
        with self._lock:
            if live := self._sessions.get(name):
                self._sessions.move_to_end(name)
            else:
                limits.check_name(name)
                self._trim()
                live = self._sessions[name] = Live(name, self._store, self._plugins)
            # Otherwise the callers queued at one slow session could take every thread.
            if live.users >= limits.SESSION_CALLS.most:
                raise limits.busy(limits.SESSION_CALLS)
            live.users += 1
        self._last_call = time.monotonic()
        return live

    def release(self, live: Live) -> None:
        with self._lock:
            live.users -= 1
            if live.view:
                self._unmeasured.add(live)
                self._unsaved.add(live)
                self._unprepared.add(live)
            elif not live.users:
                self._evict(live)
        self._last_call = time.monotonic()
        if not self._wanted.is_set():
            self._wanted.set()

    def _evict(self, live: Live) -> None:
        del self._sessions[live.name]
        self.nbytes -= live.nbytes
        self._dropped += live.nbytes
        for waiting in (self._unmeasured, self._unsaved, self._unprepared):
            waiting.discard(live)

    def _trim(self) -> None:
        while self._unmeasured:
            live = self._unmeasured.pop()
            size = live.measure()
            self.nbytes, live.nbytes = self.nbytes + size - live.nbytes, size
        if self.nbytes > self._budget:
            # The latest session stays, however large, or each of its calls would be a resume.
            for live in list(self._sessions.values())[:-1]:
                if self.nbytes > self._budget and not live.users:
                    self._evict(live)

    def _keep_up(self) -> None:
        closed = self._closed.is_set
        while self._wanted.wait() and not closed():
            nap = _IDLE
            while not self._closed.wait(nap) and not self._idle():
                if (nap := min(2 * nap, _LONGEST_NAP)) == _LONGEST_NAP:
                    self._tidy()
            self._wanted.clear()
            while self._idle() and not closed() and (live := self._take(self._unprepared)):
                _attempt(live.prepare, work.Until(closed))
            self._tidy()
            if self._unprepared or closed():
                self._wanted.set()

    def _idle(self) -> bool:
        return time.monotonic() - self._last_call >= _IDLE

    def _take(self, waiting: set[Live]) -> Live | None:
        with self._lock:
            if not waiting:
                return None
            live = waiting.pop()
            self._unmeasured.add(live)
            return live

    def _tidy(self) -> None:
        for _ in range(len(self._unsaved)):
            if live := self._take(self._unsaved):
                _attempt(live.save, work.Work())
        with self._lock:
            self._trim()
        if self._dropped >= _COLLECTED_BYTES:
            self._dropped = 0
            gc.collect()

    def close(self) -> None:
        self._closed.set()
        self._wanted.set()
        # The garbage collector may close a dropped lab from within the upkeep thread.
        if threading.current_thread() is not self._thread:
            self._thread.join()
            self._tidy()


def _attempt(upkeep: Callable[[], None], call: work.Work) -> None:
    """No result depends on upkeep. What fails here is met again by a call, which reports it."""
    try:
        with call:
            upkeep()
    except Error as error:
        _log.info("Upkeep was skipped: %s", error)
    except Exception:
        _log.exception("Upkeep failed")
