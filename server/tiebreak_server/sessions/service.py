"""The service. Each method is the call of its name in tiebreak.proto, in the plain values of
`tiebreak.wire`, whose `check` has already seen to their types."""

import secrets
import threading
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from tiebreak import results
from tiebreak.errors import AlreadyExists, Busy, FailedPrecondition, InvalidArgument, PluginError
from tiebreak.results import Design, SessionInfo, Step
from tiebreak_server.adaptive import log
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.results import Request
from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import map_spare_memory
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.functions import Plugins
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.modeling.problems import brief
from tiebreak_server.sessions import activity, changes, limits, replies, seeds, solving
from tiebreak_server.sessions import archive as archives
from tiebreak_server.sessions.cache import Cache
from tiebreak_server.sessions.changes import Change, Values
from tiebreak_server.sessions.live import Live, not_found
from tiebreak_server.sessions.queries import Queries
from tiebreak_server.storage import Conflict, Header, Row, Store

_ATTEMPTS = 10
_POLL_SECONDS = 0.05
# A live reading is worth this much work after its caller has left, since it may exist nowhere else.
_READING_SECONDS = 1.0
_expected_creation: ContextVar[float | None] = ContextVar("expected_creation", default=None)


class Replaced(FailedPrecondition):
    """The session that a caller means was deleted, and another has its name."""


def _check_expected(header: Header) -> None:
    if _expected_creation.get() not in (None, header.created):
        raise Replaced(
            f"Session {brief(header.name)} was deleted, and another now has its name. Nothing was "
            "changed. Open it again."
        )


class Service(Queries):
    """Any thread may call it. It owns `store`, and `close` closes both."""

    def __init__(
        self,
        store: Store,
        plugins: Plugins | None = None,
        *,
        cache_megabytes: int = limits.CACHE_MEGABYTES,
        solver: solving.Solver | None = None,
    ) -> None:
        self.plugins = dict(plugins or {})
        super().__init__(store, Cache(store, self.plugins, cache_megabytes * 2**20))
        self._solver = solver or solving.ThreadSolver()
        self._waiters = limits.Capacity(limits.WAITERS)
        self.draining = threading.Event()
        self.activities = activity.Activities()

    def drain(self, grace: float = 0.0) -> None:
        """Ahead of a shutdown, end the calls that only wait and the static solves now, and the
        other calls in `grace` seconds."""
        self.draining.set()
        self._solver.close()
        self.activities.stop_at = min(self.activities.stop_at, time.monotonic() + grace)

    def close(self) -> None:
        self.drain()
        self.cache.close()
        self.store.close()

    @contextmanager
    def only_session(self, created: float) -> Iterator[None]:
        """Within the block, refuse to change or delete a session that was created at another time,
        and so has only taken the name of the one that the caller means."""
        token = _expected_creation.set(created)
        try:
            yield
        finally:
            _expected_creation.reset(token)

    def list_activities(self, name: str = "") -> list[results.Activity]:
        return self.activities.list(name)

    # Sessions

    def open_session(
        self, name: str, spec: str = "", seed: int | None = None, exact_seed: bool = True
    ) -> SessionInfo:
        limits.check_name(name)
        activity.concerns(name)
        wanted = seeds.Wanted.checked(seed, exact_seed)
        if spec and not self.store.head(name):
            started, experiment = time.perf_counter(), Experiment(spec, self.plugins)
            stated = wanted.over(experiment.file.seed)
            state = State.start(experiment, secrets.randbits(32) if stated is None else stated)
            reply = replies.dumps(replies.after_file(state))
            self._create(Header(name, state.seed, spec, time.time(), reply), [], state, started)
            map_spare_memory()
        info = self.get_session(name)
        if spec and not changes.same_meaning(spec, info.spec):
            raise FailedPrecondition(
                f"Session {brief(name)} exists, and its experiment differs from this file. Open it "
                "without a file, and amend it if you mean to change it; or choose a new name."
            )
        if wanted.over(info.seed) != info.seed:
            raise FailedPrecondition(
                f"Session {brief(name)} exists with seed {info.seed}. Leave the seed out, or "
                "choose a new name."
            )
        return info

    def _create(self, header: Header, rows: Sequence[Row], state: State, started: float) -> None:
        """Store a session, unless its name is taken. The caller compares what is then there."""
        with suppress(Conflict):
            self.store.create(header, rows)
            self._with(header.name, lambda live: live.adopt(state, time.perf_counter() - started))

    def get_session(
        self, name: str, known_revision: int = 0, wait_seconds: float = 0
    ) -> SessionInfo:
        view = self.view(name)
        if wait_seconds > 0 and view.record.entries == known_revision:
            deadline = time.monotonic() + min(wait_seconds, limits.LONGEST_WAIT)
            # Polling also sees other servers' writes, and costs a writer nothing.
            with self._waiters:
                while time.monotonic() < deadline and not self.draining.wait(_POLL_SECONDS):
                    work.report("Waiting for a change")
                    if self.store.head(name) != view.head:
                        break
            view = self.view(name)
        latest = view.header._replace(spec=view.record.text, reply=view.reply)
        return replies.session_info(latest, view.record.entries, view.updated)

    def list_sessions(
        self, page_size: int = 0, page_token: str = ""
    ) -> tuple[list[SessionInfo], str]:
        limits.check_label(page_token, "page_token")
        length = limits.page_length(page_size)
        found = [replies.session_info(*row) for row in self.store.latest(page_token, length + 1)]
        return found[:length], found[length - 1].name if len(found) > length else ""

    def delete_session(self, name: str, confirm: str, allow_missing: bool = False) -> None:
        limits.check_name(name)
        if confirm != name:
            raise InvalidArgument(
                f"Deleting {brief(name)} loses its whole record for good. To confirm, give the "
                "session's name again as confirm."
            )
        if head := self.store.head(name):
            if header := self.store.header(head.session):
                _check_expected(header)
            self.store.delete(head.session)
            self._with(name, Live.forget)
        elif not allow_missing:
            raise not_found(name)

    def export_session(self, name: str) -> str:
        view = self.view(name)
        return archives.dumps(view.header, self.store.rows(view.id, 0, view.record.entries))

    def import_session(self, archive: str, name: str = "") -> SessionInfo:
        started = time.perf_counter()
        activity.concerns(name)
        header, rows, state = archives.loads(archive, self.plugins)
        header = header._replace(name=name or header.name)
        limits.check_name(header.name)
        self._create(header, rows, state, started)
        view = self.view(header.name)
        if view.header != header or self.store.rows(view.id, 0, len(rows)) != rows:
            raise AlreadyExists(
                f"Another session is named {brief(header.name)}. Import this one under a new name."
            )
        return self.get_session(header.name)

    # Changes

    def _commit(self, name: str, change: Change, request_id: str) -> tuple[log.Entry, Step]:
        """Apply a change to the cached state, on the bet that no other server has moved on."""
        live = self.cache.acquire(name)
        try:
            with live.lock:
                for _ in range(_ATTEMPTS):
                    view = live.synced()
                    try:
                        _check_expected(view.header)
                        if request_id and (earlier := self._repeated(live, change, request_id)):
                            return earlier
                        return live.commit(change, request_id)
                    except Conflict:
                        live.sync()
                    except (InvalidArgument, PluginError, Replaced):
                        if live.sync().head == view.head:
                            raise
        finally:
            self.cache.release(live)
        raise Busy(f"Other servers keep changing session {brief(name)}.")

    def _repeated(
        self, live: Live, change: Change, request_id: str
    ) -> tuple[log.Entry, Step] | None:
        limits.check_label(request_id, "The request id")
        if request_id not in live.request_ids or not (
            row := self.store.find(live.synced().id, request_id)
        ):
            return None
        entry, step = log.loads(row.entry), replies.loads(row.reply)
        if not changes.made(change, entry, live.experiment()):
            raise AlreadyExists(
                f"The id {brief(request_id)} was already used, with other content, at "
                f"{replies.timestamp(row.time)}. Nothing was changed. Give a new request a new id."
            )
        step.duplicate = True
        return entry, step

    def observe(
        self,
        name: str,
        design: Values,
        responses: Values,
        replicates: Sequence[Values],
        given: Values,
        note: str,
        request_id: str,
    ) -> Step:
        observations = [Observation(design, read, given, note) for read in (responses, *replicates)]
        with activity.Outlasting(_READING_SECONDS):
            return self._commit(name, changes.Observe(observations, False), request_id)[1]

    def observe_many(
        self, name: str, observations: Sequence[Mapping[str, Any]], request_id: str
    ) -> Step:
        if any(row["line"] < 0 for row in observations):
            raise InvalidArgument("line: must be 0 or more.")
        change = changes.Observe([Observation(**row) for row in observations], True)
        return self._commit(name, change, request_id)[1]

    def retract(self, name: str, numbers: Sequence[int], request_id: str) -> Step:
        change = changes.Numbered(State.retract, log.Retracted, numbers)
        return self._commit(name, change, request_id)[1]

    def accept(self, name: str, numbers: Sequence[int], request_id: str) -> Step:
        change = changes.Numbered(State.accept, log.Accepted, numbers)
        return self._commit(name, change, request_id)[1]

    def amend(self, name: str, spec: str, request_id: str) -> Step:
        return self._commit(name, changes.Amend(spec), request_id)[1]

    def reserve(self, name: str, count: int, request_id: str, **choice: Any) -> list[Design]:
        entry, _ = self._commit(name, changes.Reserve(count, Request(**choice)), request_id)
        assert isinstance(entry, log.Reserved)
        return [dict(design) for design in entry.designs]

    def abandon(
        self, name: str, numbers: Sequence[int], request_id: str, designs: Sequence[Values] = ()
    ) -> None:
        self._commit(name, changes.Abandon(numbers, designs), request_id)

    # Static designs

    def solve_static(self, **request: Any) -> Generator[solving.Update, None, None]:
        """Yield (progress, result) often. Closing the generator stops the solve."""
        return self._solver.solve(solving.Job(**request, plugins=self.plugins))
