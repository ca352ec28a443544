"""One session in memory. The store is the truth: all that is here can be dropped at any moment."""

import itertools
import logging
import math
import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tiebreak.errors import (
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    PluginError,
    StorageError,
    Unavailable,
)
from tiebreak.results import Step
from tiebreak_server.adaptive import intake, log, messages
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.record import Record
from tiebreak_server.modeling import work
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.functions import Plugins
from tiebreak_server.modeling.problems import brief
from tiebreak_server.sessions import activity, losses, replies
from tiebreak_server.sessions.changes import Change, Observe
from tiebreak_server.sessions.footprint import Meter
from tiebreak_server.storage import Conflict, Head, Header, Row, Store

# Further behind another server than this, that server's snapshot is the quicker way to catch up.
_CATCH_UP = 50
# The most computing, in seconds, that a restart should have to repeat.
_UNSAVED_SECONDS = 0.25
_BYTES_PER_OBSERVATION = 1_000
_loads = itertools.count()
_log = logging.getLogger(__name__)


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
    # It changes when the log is read afresh. While it does not, neither does a stored entry.
    load: int

    @property
    def head(self) -> Head:
        return Head(self.id, self.record.entries, self.updated)


def not_found(name: str) -> NotFound:
    return NotFound(
        f"There is no session named {brief(name)}. To create it, open it with an experiment file."
    )


class Live:
    """`sync`, `synced`, `ready`, `experiment` and `commit` need `lock`. The rest take it."""

    def __init__(self, name: str, store: Store, plugins: Plugins) -> None:
        self.name, self._store, self._plugins = name, store, plugins
        self.lock = activity.Turn()
        self.view: View | None = None
        # How many calls are using it, and its size when last measured. The cache keeps both.
        self.users = self.nbytes = 0
        # While `view.state` is None: the latest state, if any, and the entries that it lacks.
        self._base: State | None = None
        self._backlog: list[log.Entry] = []
        self._unsaved = 0.0
        # The request ids in the log as far as it was read, which spare a new request a query.
        self.request_ids: set[str | None] = set()
        # What the database has lost, until a change has told its client.
        self.notice = ""
        self._meter = Meter()

    def _hold(self, view: View | None) -> None:
        self.view, self._base, self._backlog = view, None, []

    def forget(self) -> None:
        with self.lock:
            self._hold(None)

    def sync(self) -> View:
        """Catch up with the store, which other processes may have written to."""
        head, known = self._store.head(self.name), self.view
        if known and head == known.head:
            return known
        continues = known and head and self._store.holds(known.head)
        if known and head and continues and head.revision - known.record.entries <= _CATCH_UP:
            return self._read_on(known, head)
        self._hold(None)
        if not head or not (header := self._store.header(head.session)):
            self.notice = ""
            raise not_found(self.name)
        start = View(
            head.session,
            header,
            Record(header.spec),
            header.reply,
            header.created,
            None,
            next(_loads),
        )
        view = self._read_on(start, head)
        if known and not continues and (known.id, known.header) == (view.id, header):
            self.notice = losses.went_back(self.name, known.record, view.record)
        return view

    def _read_on(self, view: View, head: Head) -> View:
        if rows := self._store.rows(view.id, view.record.entries, head.revision):
            if rows[-1].revision != view.record.entries + len(rows):
                return self._close_gaps(view, head)
            entries = [log.loads(row.entry) for row in rows]
            record = view.record.after(entries)
            self._base = view.state or self._base
            self._backlog += entries
            self.request_ids.update(row.request_id for row in rows)
            view = view._replace(
                record=record, reply=rows[-1].reply, updated=rows[-1].time, state=None
            )
        self.view = view
        return view

    def _close_gaps(self, view: View, head: Head) -> View:
        moves, notice = losses.close_gaps(
            view.header.spec, self._store.rows(view.id, 0, head.revision)
        )
        self._store.renumber(view.id, moves)
        self._hold(None)
        self.notice = notice
        return self.sync()

    def synced(self) -> View:
        """Return the view as of the latest `sync` or `commit`, without asking the store."""
        return self.view or self.sync()

    def ready(self) -> State:
        """Return the state of `synced()`, replaying what it must."""
        view = self.synced()
        if view.state:
            return view.state
        started = time.perf_counter()
        # Every later call needs the replay too. If it stopped with its caller, a client with a
        # short timeout could never resume a long session.
        with activity.Outlasting(math.inf), work.aside("Replaying the log"):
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
        except InvalidArgument:
            # A missing plugin is the likeliest cause, and has a better message.
            self.experiment()
            raise

    def experiment(self) -> Experiment:
        """Return the latest file of `synced()`, compiled, with no replay."""
        if state := (view := self.synced()).state:
            return state.experiment
        try:
            return Experiment(view.record.text, self._plugins)
        except InvalidArgument as error:
            # It was valid when it was stored, so what changed is the server's plugins.
            raise PluginError(
                f"Session {brief(self.name)} needs a plugin that was not loaded. Its record can be "
                f"read; for the rest, start the server with --plugin FILE. {error}"
            ) from None

    def commit(self, change: Change, request_id: str) -> tuple[log.Entry, Step]:
        """Compute a change and its reply, and store both. Until then, nothing here changes."""
        try:
            before = self.ready()
        except Exception as error:
            if isinstance(change, Observe) and not isinstance(error, StorageError | Unavailable):
                return self._keep_uncomputed(change, request_id, error)
            raise
        view, started = self.synced(), time.perf_counter()
        state, entry = change.apply(before)
        step = self._with_notice(_reply(state, entry, view), entry)
        self._unsaved += time.perf_counter() - started
        self.view = self._appended(entry, state.record, step, request_id, state)
        return entry, step

    def _keep_uncomputed(
        self, change: Observe, request_id: str, error: Exception
    ) -> tuple[log.Entry, Step]:
        """Store valid readings, held out, although the log before them cannot be replayed."""
        view, experiment = self.synced(), self.experiment()
        _log.error("Session %r cannot be replayed", self.name, exc_info=error)
        rows = intake.checked(experiment, view.record, change.readings(experiment))
        entry = intake.uncomputed(experiment, view.record, rows, error)
        record = view.record.after([entry])
        step = replace(replies.loads(view.reply), design={}, information=0.0, message="")
        step = losses.for_review(losses.recounted(step, record), messages.uncomputed(record))
        step = self._with_notice(step, entry)
        self.view = self._appended(entry, record, step, request_id)
        self._backlog.append(entry)
        return entry, step

    def _appended(
        self,
        entry: log.Entry,
        record: Record,
        step: Step,
        request_id: str,
        state: State | None = None,
    ) -> View:
        view, now, reply = self.synced(), time.time(), replies.dumps(step)
        recorded = len(record.observations)
        row = Row(record.entries, now, request_id or None, recorded, reply, log.dumps(entry))
        self._store.append(view.head, row)
        self.request_ids.add(row.request_id)
        self.notice = ""
        return View(view.id, view.header, record, reply, now, state, view.load)

    def _with_notice(self, step: Step, entry: log.Entry) -> Step:
        """After a loss, readings are kept. Any other change may name what is no longer there."""
        if not self.notice:
            return step
        if isinstance(entry, log.Observed):
            return losses.for_review(step, f"{self.notice} What you have just sent was stored.")
        notice, self.notice = self.notice, ""
        raise FailedPrecondition(f"{notice} This call changed nothing.")

    def current(self) -> View:
        """Return the latest committed view, without waiting for a change in progress."""
        view = self.view
        if view and self._store.head(self.name) == view.head:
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
                self._store.save_snapshot(view.head, view.state.snapshot())

    def measure(self) -> int:
        """Return about how much memory this holds."""
        if not (view := self.view):
            return 0
        texts = len(view.header.spec) + len(view.record.text)
        record = texts + _BYTES_PER_OBSERVATION * len(view.record.observations)
        return record + self._meter.read(view.state or self._base)


def _reply(state: State, entry: log.Entry, before: View) -> Step:
    if isinstance(entry, log.Reserved | log.Abandoned):
        # The standing is as it was, and these calls answer with no step.
        return replies.loads(before.reply)
    if isinstance(entry, log.Amended):
        return replies.after_file(state)
    try:
        return replies.after_data(state)
    except work.Stopped:
        if not isinstance(entry, log.Observed) or entry.table:
            raise
        # A table can be sent again, but a live reading may exist nowhere else.
        message = "This was stored, but the call was stopped before it had a next design."
        return state.bare_step("needs_review", f"{message} Ask for a suggestion.")
