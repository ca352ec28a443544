"""The server process: start everything, wait for a signal, drain, and close."""

import gc
import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import structlog
from threadpoolctl import threadpool_limits

from tiebreak_server.adaptive.engine import warm_up
from tiebreak_server.api.access import Access
from tiebreak_server.api.gateway import Gateway
from tiebreak_server.api.servicer import GrpcServer, host_and_port
from tiebreak_server.modeling.functions import Plugins
from tiebreak_server.sessions import limits
from tiebreak_server.sessions.service import Service
from tiebreak_server.sessions.solving import ProcessSolver
from tiebreak_server.storage import open_store

# After a signal, calls may work for so long. Then they are stopped, and the process ends by the
# second figure even if one cannot be, such as a plugin that hangs. Supervisors often allow 30 s.
GRACE_SECONDS, _EXIT_SECONDS = 25.0, 29.0
_log = structlog.get_logger()


@contextmanager
def running(
    database: str,
    access: Access,
    port: int,
    plugins: Plugins | None = None,
    cache_megabytes: int = limits.CACHE_MEGABYTES,
) -> Iterator[tuple[Gateway, str]]:
    """Serve gRPC within the block. Yield the gateway, and the address that it listens on."""
    store = open_store(database)
    service = Service(store, plugins, cache_megabytes=cache_megabytes, solver=ProcessSolver())
    with ExitStack() as stack:
        stack.callback(service.close)
        gateway = Gateway(service, access)
        server = GrpcServer(gateway, port)
        server.start()
        stack.callback(server.stop, _EXIT_SECONDS)
        stack.callback(service.drain, GRACE_SECONDS)
        yield gateway, host_and_port(access.host, server.port)


def serve(
    database: str,
    access: Access,
    port: int,
    http_port: int | None,
    plugins: Plugins,
    cache_megabytes: int,
) -> None:
    """Serve until SIGTERM or Ctrl-C. `http_port` is 0 for no HTTP, and None for the default."""
    stopping = _on_signal()
    _tune_process()
    warming = threading.Thread(target=_warm_up, name="tiebreak-warm-up", daemon=True)
    with ExitStack() as stack:
        gateway, address = stack.enter_context(
            running(database, access, port, plugins, cache_megabytes)
        )
        _log.info("serving", grpc=address, data=gateway.service.store.location)
        if http_port != 0:
            from tiebreak_server.api import http

            page = http.start(gateway, http_port)
            stack.callback(page.stop)
            _log.info("serving the page", url=page.url)
        if warning := access.expiry_warning():
            _log.warning(warning)
        warming.start()
        _wait_for(stopping.is_set, math.inf)
        _log.info("draining")
        gateway.service.drain(GRACE_SECONDS)
        # This thread stays free to take a second signal.
        closing = threading.Thread(target=stack.pop_all().close, daemon=True)
    closing.start()
    _wait_for(lambda: not closing.is_alive(), _EXIT_SECONDS)
    if closing.is_alive():
        _log.warning("stopped, without waiting for a call that would not end")
    else:
        _log.info("stopped")
    if warming.is_alive() or closing.is_alive():
        # Neither a first run's compiler nor a plugin can be interrupted, or safely torn down.
        os._exit(0)


def _wait_for(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        # Windows delivers Ctrl-C to a sleep, but not to a wait for an event.
        time.sleep(0.05)


def _warm_up() -> None:
    warm_up()
    # What is loaded by now stays for good, and need not be scanned by each collection.
    gc.freeze()


def _on_signal() -> threading.Event:
    stopping = threading.Event()

    def stop(number: int, _frame: object) -> None:
        if stopping.is_set():
            # A second signal of either kind ends it at once. Nothing acknowledged is lost.
            os._exit(128 + number)
        stopping.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    return stopping


def _tune_process() -> None:
    # The matrices are small, and other cores are better spent on other sessions.
    threadpool_limits(1)
    # A quick step gives up the interpreter's lock dozens of times. At the default of 5 ms, it would
    # wait that long for a slow session each time.
    sys.setswitchinterval(0.0005)


def configure_logs() -> None:
    """Log to standard error: for people at a terminal, and as JSON lines otherwise."""
    stamps: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,
    ]
    # Plain tracebacks hold no local variables, and so no tokens.
    console = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    renderer = console if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=stamps))
    logging.basicConfig(handlers=[handler], level=logging.INFO)
    structlog.configure(
        [*stamps, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
