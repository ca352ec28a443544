"""The routes, and the Uvicorn server that answers them from a thread of its own."""

import asyncio
import mimetypes
import socket
import ssl
import threading
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path

import uvicorn
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.responses import FileResponse, PlainTextResponse
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from tiebreak.errors import FailedPrecondition
from tiebreak_server.api.gateway import Gateway
from tiebreak_server.api.http.calls import Calls
from tiebreak_server.api.http.fence import Fence
from tiebreak_server.api.servicer import host_and_port
from tiebreak_server.sessions import limits

DEFAULT_PORT = 8050
_GRACE_SECONDS = 30
_PROBE_SECONDS = 3
# An instrument may measure for a long time between calls on one connection.
_IDLE_SECONDS = 3600
_PAGE = Path(__file__).parent / "page"


def _application(gateway: Gateway, threads: Executor) -> ASGIApp:
    # Windows may have it as plain text, which browsers refuse to run.
    mimetypes.add_type("text/javascript", ".js")
    calls = Calls(gateway, threads)
    packages: list[str | tuple[str, str]] = [
        ("tiebreak_server.reports", "assets"),
        ("plotly", "package_data"),
    ]
    routes = [
        Route("/v1/sessions/{name:path}/{call}", calls.service, methods=["GET", "POST"]),
        Route("/v1/{call:path}", calls.service, methods=["GET", "POST"]),
        Route("/page/{call}", calls.page, methods=["POST"]),
        Route("/health", lambda request: PlainTextResponse("serving\n")),
        Route("/metrics", calls.metrics),
        Route("/", lambda request: FileResponse(_PAGE / "index.html")),
        Route("/session", lambda request: FileResponse(_PAGE / "session.html")),
        Mount("/assets", StaticFiles(directory=_PAGE, packages=packages)),
    ]
    router = ExceptionMiddleware(Router(routes, redirect_slashes=False))
    return Fence(router, has_token=bool(gateway.access.token))


class _Uvicorn(uvicorn.Server):
    def run(self, sockets: list[socket.socket] | None = None) -> None:
        """On Windows, Uvicorn would choose the Proactor loop, which closes its listener for good
        when one accept fails, as when a client resets its connection at that moment."""
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(self.serve(sockets))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Once every call is answered, do not wait for idle TLS clients to say goodbye."""
        closing = asyncio.create_task(super().shutdown(sockets))
        while not (await asyncio.wait([closing], timeout=0.5))[0]:
            if not self.server_state.tasks:
                for connection in list(self.server_state.connections):
                    connection.transport.abort()


class HttpServer:
    def __init__(self, gateway: Gateway, listener: socket.socket) -> None:
        access = gateway.access
        host = socket.gethostname() if access.host in ("0.0.0.0", "::") else access.host
        scheme = "https" if access.certificate else "http"
        self._port, self._access = listener.getsockname()[1], access
        self.url = f"{scheme}://{host_and_port(host, self._port)}"
        # With threads to spare, the gateway refuses a call too many instead of letting it queue.
        self._threads = ThreadPoolExecutor(limits.CALLS.most + 8, "tiebreak-http")
        config = uvicorn.Config(
            _application(gateway, self._threads),
            interface="asgi3",
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
            ssl_certfile=access.certificate,
            ssl_keyfile=access.key,
        )
        config.load()
        self._server = _Uvicorn(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        gateway.http_answers = self._answers

    def _answers(self) -> bool:
        """Ask this very server, through its socket."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self._access.host, self._access.host)
        connection = HTTPConnection(host, self._port, timeout=_PROBE_SECONDS)
        if self._access.certificate:
            # Nothing is sent but the question, so it does not matter who the certificate names.
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
            connection = HTTPSConnection(host, self._port, timeout=_PROBE_SECONDS, context=tls)
        with closing(connection), suppress(OSError, HTTPException):
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False

    def stop(self) -> None:
        """Take no new calls, and wait for the others."""
        self._server.should_exit = True
        self._thread.join()
        self._threads.shutdown()


def start(gateway: Gateway, port: int | None = None) -> HttpServer:
    """Serve on `port`. By default, use the usual one or, if that is taken, any free one."""
    host = gateway.access.host
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in (DEFAULT_PORT, 0) if port is None else (port,):
        with suppress(OSError):
            listener = socket.create_server((host, candidate), family=family)
            break
    else:
        remedy = "Is another server running? Choose another with --http-port."
        raise FailedPrecondition(f"Cannot listen on {host_and_port(host, port or 0)}. {remedy}")
    # Connections inherit this. Without it, a reply's body waits 40 ms for its header's receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return HttpServer(gateway, listener)
