"""A lab in the caller's own process: the SDK on the service, with no socket between them."""

import os
import time
import weakref
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any

from tiebreak.errors import DeadlineExceeded, FailedPrecondition
from tiebreak.lab import Lab
from tiebreak.wire import CALLS
from tiebreak_server.sessions import limits
from tiebreak_server.sessions.plugins import Source, load_plugins
from tiebreak_server.sessions.service import Service
from tiebreak_server.storage import open_store


def embedded(
    database: str | os.PathLike[str],
    plugins: Source | Iterable[Source] | None = None,
    *,
    cache_megabytes: int = limits.CACHE_MEGABYTES,
) -> Lab:
    """Return the lab in a database: a path, a postgresql:// URL, or ":memory:" to keep nothing.

    `plugins` are functions for formulas: a dict by name, a Python file, or a list of these.
    """
    loaded = load_plugins(plugins)
    return Lab(Direct(Service(open_store(database), loaded, cache_megabytes=cache_megabytes)))


class Direct:
    def __init__(self, service: Service) -> None:
        self._service = service
        # A lab that is dropped, or left open at exit, still ends its thread and closes its store.
        self._closing = weakref.finalize(self, service.close)

    def call(self, method: str, **request: Any) -> Any:
        if not self._closing.alive:
            raise FailedPrecondition("The lab is closed. Open it again.")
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
