"""The server process: start everything, wait for a signal, drain, and close."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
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

GRACE_SECONDS = 30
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
        stack.callback(server.stop, GRACE_SECONDS)
        stack.callback(service.drain)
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
    with running(database, access, port, plugins, cache_megabytes) as (gateway, address):
        _log.info("serving", grpc=address, data=gateway.service.store.location)
        with ExitStack() as stack:
            if http_port != 0:
                from tiebreak_server.api import http

                page = http.start(gateway, http_port)
                stack.callback(page.stop)
                _log.info("serving the page", url=page.url)
            warming.start()
            while not stopping.is_set():
                # Windows delivers Ctrl-C to a sleep, but not to a wait for an event.
                time.sleep(0.1)
            _log.info("draining")
            gateway.service.drain()
    _log.info("stopped")
    if warming.is_alive():
        # All is closed. A first run's compiler can be neither interrupted nor safely torn down.
        os._exit(0)


def _warm_up() -> None:
    warm_up()
    # What is loaded by now stays for good, and need not be scanned by each collection.
    gc.freeze()


def _on_signal() -> threading.Event:
    stopping = threading.Event()

    def stop(number: int, _frame: object) -> None:
        stopping.set()
        # A second signal ends the process at once, which loses nothing that was acknowledged.
        signal.signal(number, signal.SIG_DFL)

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
