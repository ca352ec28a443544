"""The gRPC backend: reconnection, failover, and retries that cannot count a reading twice."""

import ipaddress
import logging
import os
import random
import secrets
import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import Any

import grpc

from tiebreak import errors, wire
from tiebreak.backend import PROGRESS_SECONDS, Watcher
from tiebreak.lab import Lab
from tiebreak.spec import read_text

DEFAULT_PORT = 50051
# A server that has never answered is more likely a wrong address than a restart.
_FIRST_PATIENCE = 15.0
_QUIET_SECONDS = 3.0
_OPTIONS = [
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.max_receive_message_length", -1),
    # Pings notice a server that vanished without closing the connection, however long a call is.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Only this module knows which calls are safe to repeat, and gRPC's own retries cost time.
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.service_config_disable_resolution", 1),
]
_ERRORS = {name: kind for name, kind in vars(errors).items() if isinstance(kind, type)}
_log = logging.getLogger("tiebreak")


def connect(
    address: str | Sequence[str] = f"localhost:{DEFAULT_PORT}",
    *,
    token: str | None = None,
    certificate: str | os.PathLike[str] | None = None,
    patience: float = 120.0,
    timeout: float | None = None,
    progress: Watcher | None = None,
) -> Lab:
    """Return the lab at a server. Given several addresses of replicas, it fails over.

    `token` and `certificate` (the path of the server's certificate.pem) default to the variables
    TIEBREAK_TOKEN and TIEBREAK_CERTIFICATE. TLS is used with a certificate, and always beyond
    loopback. A call that finds no server keeps trying for `patience` seconds. `timeout` limits
    each call as a whole; by default, a server may take as long as it needs. `progress` is called
    about twice a second during a long call, which is cancelled if it raises.
    """
    listed = address.split(",") if isinstance(address, str) else address
    addresses = [part.strip() for part in listed if part.strip()]
    if not addresses:
        raise errors.InvalidArgument("Give the server's address, such as 'localhost:50051'.")
    token = token or os.environ.get("TIEBREAK_TOKEN", "")
    certificate = certificate or os.environ.get("TIEBREAK_CERTIFICATE")
    roots = read_text(certificate).encode() if certificate else None
    peers = [Peer(address, roots) for address in addresses]
    return Lab(Remote(peers, token, patience, timeout, progress))


def bearer(token: str) -> tuple[tuple[str, str]] | None:
    """Return the metadata that carries a token, if there is one."""
    if not ((token := token.strip()).isascii() and token.isprintable()):
        raise errors.InvalidArgument("The token has stray characters. Copy it from its file again.")
    return (("authorization", f"Bearer {token}"),) if token else None


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


class Peer:
    """One server's channel, which carries bytes."""

    def __init__(self, address: str, roots: bytes | None) -> None:
        if "://" in address:
            raise errors.InvalidArgument(f"Give the address as HOST:PORT, not {address!r}.")
        has_port = address.rpartition(":")[2].isdigit()
        self.address = address if has_port else f"{address}:{DEFAULT_PORT}"
        local = is_loopback(self.address.rpartition(":")[0])
        options = [*_OPTIONS, ("grpc.enable_http_proxy", int(not local))]
        if local and roots is None:
            self.channel = grpc.insecure_channel(self.address, options)
        else:
            credentials = grpc.ssl_channel_credentials(roots)
            self.channel = grpc.secure_channel(self.address, credentials, options)
        self.methods: dict[str, Any] = {}
        for name, call in wire.CALLS.items():
            make = self.channel.unary_stream if call.streams else self.channel.unary_unary
            self.methods[name] = make(call.path)


class Remote:
    def __init__(
        self,
        peers: Sequence[Peer],
        token: str,
        patience: float,
        timeout: float | None,
        progress: Watcher | None = None,
    ) -> None:
        self._peers, self._current = peers, 0
        self._metadata = bearer(token)
        self._patience, self._timeout, self._progress = patience, timeout, progress
        self._reached = self._closed = False

    def call(self, method: str, **request: Any) -> Any:
        call = wire.CALLS[method]
        request = call.check(request)
        if request.get("request_id") == "":
            request["request_id"] = secrets.token_hex(12)
        attempts = Attempts(self._timeout, request.get("request_id"))
        while True:
            peer, data = self._peer(), _written(call, request)
            try:
                arguments = data, attempts.time_left(), self._metadata
                if self._progress:
                    pending = peer.methods[method].future(*arguments)
                    reply = self._watch(
                        pending, self._progress, peer, method, request.get("name", "")
                    )
                else:
                    reply = peer.methods[method](*arguments)
            except grpc.RpcError as failure:
                self._recover(peer, failure, attempts)
                if "allow_missing" in request:
                    request["allow_missing"] = True
            else:
                self._reached = True
                return call.read_reply(reply)

    def _watch(self, pending: Any, progress: Watcher, peer: Peer, method: str, name: str) -> bytes:
        """Wait for a reply, and meanwhile ask the server what it is doing for the session."""
        listing = wire.CALLS["list_activities"]
        question = listing.write_request({"name": name})
        try:
            while True:
                with suppress(grpc.FutureTimeoutError):
                    return pending.result(PROGRESS_SECONDS)
                # The call itself meets, and reports, whatever makes this fail.
                with suppress(grpc.RpcError):
                    data = peer.methods[listing.name](question, PROGRESS_SECONDS, self._metadata)
                    if own := [a for a in listing.read_reply(data) if a.call == method]:
                        progress(own[0])
        finally:
            pending.cancel()

    def stream(
        self, method: str, timeout: float | None, **request: Any
    ) -> Generator[Any, None, None]:
        call = wire.CALLS[method]
        data = _written(call, call.check(request))
        attempts = Attempts(self._timeout if timeout is None else timeout)
        while True:
            peer = self._peer()
            replies = peer.methods[method](data, attempts.time_left(), self._metadata)
            try:
                yield from map(call.read_reply, replies)
                return
            except grpc.RpcError as failure:
                self._recover(peer, failure, attempts)
            finally:
                replies.cancel()

    def _peer(self) -> Peer:
        if self._closed:
            raise errors.FailedPrecondition("The lab is closed. Connect again.")
        return self._peers[self._current]

    def _recover(self, peer: Peer, failure: grpc.RpcError, attempts: "Attempts") -> None:
        """Raise the failure as a Tiebreak error, or else wait and turn to the next server."""
        error = translated(failure, peer.address)
        if isinstance(error, errors.DeadlineExceeded):
            raise attempts.unresolved(error) from None
        if not isinstance(error, errors.Unavailable | errors.Busy):
            raise error from None
        self._current = (self._peers.index(peer) + 1) % len(self._peers)
        patience = self._patience if self._reached else min(self._patience, _FIRST_PATIENCE)
        attempts.pause(error, patience, hurry=len(self._peers) - 1)

    def close(self) -> None:
        self._closed = True
        for peer in self._peers:
            peer.channel.close()


class Attempts:
    """The clock of one call and its retries."""

    def __init__(self, timeout: float | None, request_id: str | None = None) -> None:
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._request_id = request_id
        self._failures, self._first_failure, self._warned = 0, 0.0, False

    def time_left(self) -> float | None:
        return None if self._deadline is None else max(self._deadline - time.monotonic(), 0)

    def pause(self, error: errors.Error, patience: float, hurry: int) -> None:
        """Wait before the next attempt, or give up. The first `hurry` retries do not wait."""
        self._failures += 1
        self._first_failure = self._first_failure or time.monotonic()
        if self._failures <= hurry:
            return
        waited = time.monotonic() - self._first_failure
        if waited >= patience or self.time_left() == 0:
            raise self.unresolved(error) from None
        if waited > _QUIET_SECONDS and not self._warned:
            _log.warning("%s Trying again for up to %.0f s.", error, patience - waited)
            self._warned = True
        time.sleep(random.SystemRandom().uniform(0.5, 1) * min(0.02 * self._failures, 0.25))

    def unresolved(self, error: errors.Error) -> errors.Error:
        if not self._request_id:
            return error
        advice = f"It may have been stored. To be sure, repeat it with id={self._request_id!r}."
        return type(error)(f"{error} {advice}")


def _written(call: wire.Call, request: dict[str, Any]) -> bytes:
    data = call.write_request(request)
    if len(data) > wire.MAX_REQUEST_BYTES:
        raise errors.LimitExceeded(
            f"The request: past the limit on bytes in a request, which is "
            f"{wire.MAX_REQUEST_BYTES:,}."
        )
    return data


def translated(failure: Any, address: str) -> errors.Error:
    details, code = failure.details() or "", failure.code()
    name = dict(failure.trailing_metadata() or ()).get(errors.METADATA_KEY)
    if name:
        return _ERRORS.get(name, errors.Error)(details)
    # Without that metadata, the failure came from gRPC itself.
    if code == grpc.StatusCode.DEADLINE_EXCEEDED:
        return errors.DeadlineExceeded(f"{address} did not answer in time.")
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return errors.Busy(f"{address} is overloaded ({details}).")
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return errors.FailedPrecondition(f"{address} lacks this call. Is it a current Tiebreak?")
    return errors.Unavailable(
        f"Cannot reach {address}. Check that `tiebreak serve` is running there and, if it uses "
        f"TLS, that you gave its certificate ({details[-200:]})."
    )
