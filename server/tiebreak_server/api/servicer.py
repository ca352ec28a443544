"""The gRPC server: every call of tiebreak.proto, with health and reflection."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any, NoReturn

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from tiebreak import errors, wire
from tiebreak_server.api.gateway import Gateway
from tiebreak_server.sessions import limits

# More threads than the gateway admits calls, so that refusals and health checks are still answered.
_THREADS = limits.CALLS.most + 64
# Text that is much longer, once percent-encoded, makes gRPC replace the error with its own.
_ERROR_BYTES = 2_000
_OPTIONS = [
    # Otherwise two servers would silently share a port.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", wire.MAX_REQUEST_BYTES),
    # The SDK pings during a long call.
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.keepalive_time_ms", 60_000),
]


class _Health(health.HealthServicer):
    """The service named "http" stands for the HTTP port, which is tried at each check."""

    def __init__(self, gateway: Gateway) -> None:
        super().__init__()
        self._gateway = gateway

    def Check(self, request: Any, context: grpc.ServicerContext) -> Any:
        if request.service == "http" and (answers := self._gateway.http_answers):
            statuses = health_pb2.HealthCheckResponse
            self.set("http", statuses.SERVING if answers() else statuses.NOT_SERVING)
        return super().Check(request, context)


class GrpcServer:
    """Binds at once, so that a port in use is found before anything starts."""

    def __init__(self, gateway: Gateway, port: int) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="tiebreak-call")
        self._server = grpc.server(
            self._threads, [Router(gateway)], options=_OPTIONS, maximum_concurrent_rpcs=_THREADS
        )
        self._health = _Health(gateway)
        self._health.set(wire.SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = (wire.SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, self._server)
        access = gateway.access
        address = host_and_port(access.host, port)
        try:
            if access.certificate and access.key:
                pair = (access.key.read_bytes(), access.certificate.read_bytes())
                self.port = self._server.add_secure_port(
                    address, grpc.ssl_server_credentials([pair])
                )
            else:
                self.port = self._server.add_insecure_port(address)
        except RuntimeError:
            cause = "Is another server running? Choose another with --port."
            raise errors.FailedPrecondition(f"Cannot listen on {address}. {cause}") from None

    def start(self) -> None:
        self._server.start()

    def stop(self, grace: float) -> None:
        """Take no new calls, give the others `grace` seconds to reply, and wait for their work."""
        self._health.enter_graceful_shutdown()
        self._server.stop(grace).wait()
        self._threads.shutdown()


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Router(grpc.GenericRpcHandler):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._routes: dict[str, tuple[wire.Call, Any]] = {
            call.path: (
                call,
                grpc.unary_stream_rpc_method_handler(partial(self._stream, call))
                if call.streams
                else grpc.unary_unary_rpc_method_handler(partial(self._answer, call)),
            )
            for call in wire.CALLS.values()
        }

    def service(self, details: Any) -> Any:
        call, handler = self._routes.get(details.method, (None, None))
        if call and self._gateway.access.token:
            header = dict(details.invocation_metadata).get("authorization", "")
            try:
                self._gateway.authorize(call.name, header, write=not call.read_only)
            except errors.Error as error:
                # As a handler of a stream, it answers without reading a stranger's request.
                return grpc.stream_unary_rpc_method_handler(partial(_refuse, error))
        return handler

    def _answer(self, call: wire.Call, data: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            with self._gateway.guard(call.name, context.is_active):
                return call.write_reply(self._gateway.run(call, _request(call, data)))
        except errors.Error as error:
            _refuse(error, data, context)

    def _stream(
        self, call: wire.Call, data: bytes, context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        try:
            with (
                self._gateway.guard(call.name, context.is_active),
                closing(self._gateway.run(call, _request(call, data))) as replies,
            ):
                for reply in replies:
                    if not context.is_active():
                        return
                    yield call.write_reply(reply)
        except errors.Error as error:
            _refuse(error, data, context)


def _request(call: wire.Call, data: bytes) -> dict[str, Any]:
    try:
        return call.read_request(data)
    except DecodeError:
        raise errors.InvalidArgument(f"The request is not a valid {call.rpc}Request.") from None


def _refuse(error: errors.Error, _request: object, context: grpc.ServicerContext) -> NoReturn:
    context.set_trailing_metadata(((errors.METADATA_KEY, type(error).__name__),))
    text = str(error).encode(errors="replace")[:_ERROR_BYTES].decode(errors="ignore")
    context.abort(grpc.StatusCode[error.status], text)
