"""Lends a token and TLS to programs on this machine whose gRPC has no way to send a token.

Run: python -m tiebreak.relay HOST:PORT --token-file token --certificate certificate.pem
"""

import argparse
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc

from tiebreak import errors, wire
from tiebreak.remote import DEFAULT_PORT, Peer, bearer
from tiebreak.spec import read_text

_THREADS = 32


def start(peer: Peer, token: str, port: int) -> tuple[grpc.Server, int]:
    """Pass every call that arrives on loopback on to `peer`. Return the relay and its port."""
    # On the wire, a single reply is a stream of one.
    handlers: dict[str, Any] = {
        call.rpc: grpc.unary_stream_rpc_method_handler(
            partial(_forward, peer.channel.unary_stream(call.path), bearer(token))
        )
        for call in wire.CALLS.values()
    }
    server = grpc.server(
        ThreadPoolExecutor(_THREADS),
        [grpc.method_handlers_generic_handler(wire.SERVICE_NAME, handlers)],
        options=[
            ("grpc.so_reuseport", 0),
            ("grpc.max_receive_message_length", wire.MAX_REQUEST_BYTES),
            ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
        ],
    )
    try:
        bound = server.add_insecure_port(f"127.0.0.1:{port}")
    except RuntimeError:
        raise errors.FailedPrecondition(f"Port {port} is in use. Give another --port.") from None
    server.start()
    return server, bound


def _forward(method: Any, metadata: Any, data: bytes, context: Any) -> Iterator[bytes]:
    replies = method(data, metadata=metadata)
    # The caller's deadline, or its cancel, ends the server's work too.
    if not context.add_callback(replies.cancel):
        replies.cancel()
    try:
        yield from replies
    except grpc.RpcError:
        context.set_trailing_metadata(replies.trailing_metadata() or ())
        context.abort(replies.code(), replies.details() or "")


def main() -> None:
    parser = argparse.ArgumentParser("python -m tiebreak.relay", description=__doc__)
    parser.add_argument("address", metavar="HOST:PORT", help="the server")
    parser.add_argument("--token-file", required=True, metavar="FILE")
    parser.add_argument("--certificate", required=True, metavar="FILE")
    parser.add_argument("--port", type=int, default=DEFAULT_PORT, help="where to listen")
    options = parser.parse_args()
    try:
        peer = Peer(options.address, read_text(options.certificate).encode())
        server, port = start(peer, read_text(options.token_file), options.port)
        print(f"Relaying 127.0.0.1:{port} to {peer.address}, until Ctrl-C.", flush=True)
        server.wait_for_termination()
    except errors.Error as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
