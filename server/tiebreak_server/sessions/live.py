"""One session in memory. The store is the truth: all that is here can be dropped at any moment."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from tiebreak.errors import InvalidArgument, NotFound, PluginError
from tiebreak.results import Step
from tiebreak_server.adaptive import log
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.record import Record
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.functions import Plugins
from tiebreak_server.modeling.problems import brief
from tiebreak_server.sessions import replies
from tiebreak_server.storage import Conflict, Header, Row, Store

# Further behind another server than this, that server's snapshot is the quicker way to catch up.
_CATCH_UP = 50
# The most computing, in seconds, that a restart should have to repeat.
_UNSAVED_SECONDS = 0.25
# Beside the particles: the compiled file, and an observation with its entry.
_BYTES_PER_SESSION, _BYTES_PER_OBSERVATION = 50_000, 1_000


class View(NamedTuple):
    """The session at one revision. It is replaced whole, so readers need no lock."""

    id: int
    header: Header
    record: Record
    # The latest stored reply, and its time.
    reply: str
    updated: float
    # None until someone needs the numerics.
    state: State | None


def not_found(name: str) -> NotFound:
    return NotFound(
        f"There is no session named {brief(name)}. To create it, open it with an experiment file."
    )


class Live:
    """`sync`, `synced`, `ready` and `commit` need `lock`. The rest take it if they must."""

    def __init__(self, name: str, store: Store, plugins: Plugins) -> None:
        self.name, self._store, self._plugins = name, store, plugins
        self.lock = threading.Lock()
        self.view: View | None = None
        # How many calls are using it, and its size when last measured. The cache keeps both.
        self.users = self.nbytes = 0
        # While `view.state` is None: the latest state, if any, and the entries that it lacks.
        self._base: State | None = None
        self._backlog: list[log.Entry] = []
        self._unsaved = 0.0

    def _hold(self, view: View | None) -> None:
        self.view, self._base, self._backlog = view, None, []

    def forget(self) -> None:
        with self.lock:
            self._hold(None)

    def sync(self) -> View:
        """Catch up with the store, which other processes may have written to."""
        session, revision = self._store.head(self.name) or (None, 0)
        view = self.view
        if not view or view.id != session or not 0 <= revision - view.record.entries <= _CATCH_UP:
            self._hold(None)
            if session is None or not (header := self._store.header(session)):
                raise not_found(self.name)
            view = View(session, header, Record(header.spec), header.reply, header.created, None)
        if revision > view.record.entries and (
            rows := self._store.rows(view.id, view.record.entries, revision)
        ):
            entries = [log.loads(row.entry) for row in rows]
            record = view.record.after(entries)
            self._base = view.state or self._base
            self._backlog += entries
            view = View(view.id, view.header, record, rows[-1].reply, rows[-1].time, None)
        self.view = view
        return view

    def synced(self) -> View:
        """Return the view as of the latest `sync` or `commit`, without asking the store."""
        return self.view or self.sync()

    def ready(self) -> State:
        """Return the state of `synced()`, replaying what it must."""
        view = self.synced()
        if view.state:
            return view.state
        started = time.perf_counter()
        if state := self._base:
            for entry in self._backlog:
                state = state.apply(entry)
        else:
            state = self._resumed(view)
        self._unsaved += time.perf_counter() - started
        self._hold(view._replace(state=state))
        return state

    def _resumed(self, view: View) -> State:
        header, snapshot = view.header, self._store.snapshot(view.id, view.record.entries)
        try:
            return State.resume(header.spec, header.seed, self._backlog, self._plugins, snapshot)
        except InvalidArgument as error:
            # Its files were valid when they were stored, so what changed is the server's plugins.
            amendments = [entry.text for entry in self._backlog if isinstance(entry, log.Amended)]
            if all(map(self._compiles, [header.spec, *amendments])):
                raise
            raise PluginError(
                f"Session {brief(self.name)} needs a plugin that was not loaded. Its record can be "
                f"read; for the rest, start the server with --plugin FILE. {error}"
            ) from None

    def _compiles(self, text: str) -> bool:
        with suppress(InvalidArgument):
            return bool(Experiment(text, self._plugins))
        return False

    def commit(
        self, change: Callable[[State], tuple[State, log.Entry]], request_id: str
    ) -> tuple[log.Entry, Step]:
        """Compute a change and its reply, and store both. Until then, nothing here changes."""
        before, view, started = self.ready(), self.synced(), time.perf_counter()
        state, entry = change(before)
        if isinstance(entry, log.Reserved | log.Abandoned):
            # The standing is as it was, and these calls answer with no step.
            step = replies.loads(view.reply)
        elif isinstance(entry, log.Amended):
            step = replies.after_file(state)
        else:
            step = replies.after_data(state)
        self._unsaved += time.perf_counter() - started
        record, now, reply = state.record, time.time(), replies.dumps(step)
        recorded = len(record.observations)
        row = Row(record.entries, now, request_id or None, recorded, reply, log.dumps(entry))
        self._store.append(view.id, row)
        self.view = View(view.id, view.header, record, reply, now, state)
        return entry, step

    def current(self) -> View:
        """Return the latest committed view, without waiting for a change in progress."""
        view = self.view
        if view and self._store.head(self.name) == (view.id, view.record.entries):
            return view
        with self.lock:
            return self.sync()

    def state(self) -> State:
        if state := self.current().state:
            return state
        with self.lock:
            return self.ready()

    def adopt(self, state: State, seconds: float) -> None:
        """Keep a new session's state, which took `seconds` to make, unless it is out of date."""
        with self.lock:
            view = self.sync()
            if not view.state and view.record == state.record and view.header.seed == state.seed:
                self._hold(view._replace(state=state))
                self._unsaved = seconds

    def prepare(self) -> None:
        """Do the next observation's particle upkeep now, unless a call is at work."""
        if self.lock.acquire(blocking=False):
            try:
                if self.view and self.view.state:
                    self.view.state.prepare()
            finally:
                self.lock.release()

    def save(self) -> None:
        """Store a snapshot, if enough computing has been done since the last one."""
        view = self.view
        if view and view.state and self._unsaved >= _UNSAVED_SECONDS:
            self._unsaved = 0.0
            with suppress(Conflict):
                self._store.save_snapshot(view.id, view.record.entries, view.state.snapshot())

    def measure(self) -> int:
        """Return about how much memory this holds."""
        if not (view := self.view):
            return 0
        state = view.state or self._base
        held = state.nbytes if state else _BYTES_PER_OBSERVATION * len(view.record.observations)
        return _BYTES_PER_SESSION + len(view.header.spec) + len(view.record.text) + held
