"""What every network call passes through: access, the limit on load, metrics, and the masking of
internal errors. gRPC and HTTP only translate."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import structlog
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from tiebreak.errors import Cancelled, Error, InternalError, StorageError, Unavailable
from tiebreak.wire import Call
from tiebreak_server.api.access import Access
from tiebreak_server.sessions import limits
from tiebreak_server.sessions.activity import Activity
from tiebreak_server.sessions.service import Service

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 60)
_NOTABLE = {"open_session", "delete_session", "import_session", "amend", "retract", "accept"}
_log = structlog.get_logger()


class _NetworkCall(Activity):
    def __init__(self, service: Service, call: str, is_waiting: Callable[[], bool]) -> None:
        super().__init__(service.activities, call)
        self._is_waiting = is_waiting

    def abandoned(self) -> Exception | None:
        return None if self._is_waiting() else Cancelled("The caller left. Nothing was changed.")


class Gateway:
    def __init__(self, service: Service, access: Access) -> None:
        self.service, self.access = service, access
        # Set once there is an HTTP port: it tells whether that still answers.
        self.http_answers: Callable[[], bool] | None = None
        self._capacity = limits.Capacity(limits.CALLS)
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._seconds = Histogram(
            "tiebreak_call_seconds",
            "Time to answer.",
            ["call"],
            registry=registry,
            buckets=_BUCKETS,
        )
        self._timers: dict[str, Histogram] = {}
        self._errors = Counter(
            "tiebreak_errors", "Calls that failed.", ["call", "error"], registry=registry
        )
        for name, meaning, read in [
            ("calls_in_flight", "Calls being answered.", lambda: self._capacity.used),
            ("cached_sessions", "Sessions in memory.", lambda: len(service.cache)),
            ("cache_bytes", "Memory that those sessions hold.", lambda: service.cache.nbytes),
        ]:
            Gauge(f"tiebreak_{name}", meaning, registry=registry).set_function(read)

    def metrics(self) -> bytes:
        """Return the metrics in Prometheus's text format."""
        return generate_latest(self._registry)

    def authorize(self, method: str, authorization: str, *, write: bool) -> None:
        """Check the authorization header of a call, before its body is read."""
        try:
            self.access.check(authorization, write=write)
        except Error as error:
            self._errors.labels(method, type(error).__name__).inc()
            raise

    @contextmanager
    def guard(self, method: str, is_waiting: Callable[[], bool]) -> Iterator[None]:
        """Enclose all the work of one call, which stops soon after its caller `is_waiting` no more.
        Only a `tiebreak.Error` comes out."""
        started = time.perf_counter()
        try:
            if self.service.draining.is_set():
                raise Unavailable("The server is shutting down.")
            with self._capacity, _NetworkCall(self.service, method, is_waiting):
                yield
        except Error as error:
            self._errors.labels(method, type(error).__name__).inc()
            if isinstance(error, StorageError):
                _log.error("storage failed", call=method, error=str(error))
            raise
        except Exception:
            self._errors.labels(method, InternalError.__name__).inc()
            incident = secrets.token_hex(6)
            _log.exception("internal error", call=method, incident=incident)
            raise InternalError(f"Internal error. The server's log has it as {incident}.") from None
        finally:
            if not (timer := self._timers.get(method)):
                timer = self._timers[method] = self._seconds.labels(method)
            timer.observe(time.perf_counter() - started)

    def run(self, call: Call, request: dict[str, Any]) -> Any:
        """Answer a request from `call.check` or `call.read_request`. Use it within `guard`.

        A streaming call returns a generator, which must be closed within `guard` too.
        """
        reply = getattr(self.service, call.name)(**request)
        if call.name in _NOTABLE:
            _log.info(call.name.replace("_", " "), session=request["name"] or reply.name)
        return reply
