"""A lab in the caller's own process: the SDK on the service, with no socket between them."""

import os
import time
import weakref
from collections.abc import Generator, Iterable
from contextlib import closing, nullcontext
from typing import Any

from tiebreak.backend import PROGRESS_SECONDS, Watcher
from tiebreak.errors import DeadlineExceeded, FailedPrecondition
from tiebreak.lab import Lab
from tiebreak.wire import CALLS
from tiebreak_server.modeling import work
from tiebreak_server.sessions import limits
from tiebreak_server.sessions.activity import Activity
from tiebreak_server.sessions.plugins import Source, load_plugins
from tiebreak_server.sessions.service import Service
from tiebreak_server.storage import open_store


def embedded(
    database: str | os.PathLike[str],
    plugins: Source | Iterable[Source] | None = None,
    *,
    cache_megabytes: int = limits.CACHE_MEGABYTES,
    progress: Watcher | None = None,
) -> Lab:
    """Return the lab in a database: a path, a postgresql:// URL, or ":memory:" to keep nothing.

    `plugins` are functions for formulas: a dict by name, a Python file, or a list of these.
    `progress` is called about twice a second during a long call, which stops if it raises.
    """
    loaded = load_plugins(plugins)
    service = Service(open_store(database), loaded, cache_megabytes=cache_megabytes)
    return Lab(Direct(service, progress))


class _Reported(Activity):
    """A call that gives its progress to a function of the caller's."""

    def __init__(self, service: Service, call: str, progress: Watcher | None) -> None:
        super().__init__(service.activities, call)
        self._report, self._due = progress, PROGRESS_SECONDS

    def abandoned(self) -> Exception | None:
        if self._report and self.seconds >= self._due:
            self._due = self.seconds + PROGRESS_SECONDS
            try:
                self._report(self.describe())
            except Exception as error:
                return error
        return None


class Direct:
    def __init__(self, service: Service, progress: Watcher | None = None) -> None:
        self._service, self._progress = service, progress
        # A lab that is dropped, or left open at exit, still ends its thread and closes its store.
        self._closing = weakref.finalize(self, service.close)

    def call(self, method: str, **request: Any) -> Any:
        if not self._closing.alive:
            raise FailedPrecondition("The lab is closed. Open it again.")
        # Within a command, the numerics report to the command's own display.
        with nullcontext() if work.current() else _Reported(self._service, method, self._progress):
            return getattr(self._service, method)(**CALLS[method].check(request))

    def stream(
        self, method: str, timeout: float | None, **request: Any
    ) -> Generator[Any, None, None]:
        started = time.monotonic()
        with closing(self.call(method, **request)) as replies:
            for reply in replies:
                if timeout is not None and time.monotonic() - started > timeout:
                    raise DeadlineExceeded(f"There was no result within {timeout:g} s.")
                yield reply

    def close(self) -> None:
        self._closing()
