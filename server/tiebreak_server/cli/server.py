"""The operator's commands: serve, backup, credentials and health."""

import socket
from datetime import date, timedelta
from pathlib import Path
from typing import Annotated

import typer

from tiebreak.errors import Unavailable
from tiebreak_server.cli import progress
from tiebreak_server.cli.common import DbOption, PluginOption, load_plugins, resume_collections, say
from tiebreak_server.sessions.limits import CACHE_MEGABYTES

# Apple's systems refuse a certificate that is valid for over 825 days, its backdating included.
_LONGEST_DAYS = 822


def serve(
    db: DbOption = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The gRPC port; 0 takes any free one.")
    ] = 50051,
    http_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="The port of the page and of JSON; 0 turns HTTP off."),
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback, it needs --credentials.")
    ] = "127.0.0.1",
    credentials: Annotated[
        Path | None,
        typer.Option(
            envvar="TIEBREAK_CREDENTIALS",
            metavar="FOLDER",
            help="The tokens and TLS files, from `tiebreak credentials`.",
        ),
    ] = None,
    plugin: PluginOption = None,
    cache_mb: Annotated[
        int, typer.Option(min=1, help="Memory for the sessions in use, in megabytes.")
    ] = CACHE_MEGABYTES,
) -> None:
    """Run the server, until Ctrl-C or SIGTERM."""
    progress.hide()
    from tiebreak_server.api.access import Access

    # Given a name, gRPC would be content with any one of its addresses, and could share the port.
    access = Access.load("127.0.0.1" if host == "localhost" else host, credentials)
    from tiebreak_server.api import server
    from tiebreak_server.storage.location import locate

    resume_collections()
    server.configure_logs()
    server.serve(locate(db, create=True), access, port, http_port, load_plugins(plugin), cache_mb)


def backup(
    target: Annotated[Path, typer.Argument(metavar="FILE", help="The new file to write.")],
    db: DbOption = None,
) -> None:
    """Copy the database to an SQLite file, even while it is serving."""
    from tiebreak_server.storage.backup import backup
    from tiebreak_server.storage.location import locate

    count = backup(locate(db), target)
    print(f"Copied {count} session(s) to {target}. To use the copy: tiebreak serve --db {target}")


def credentials(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write the files.")],
    host: Annotated[
        list[str] | None,
        typer.Option(help="A name or address that clients will use, besides this machine's name."),
    ] = None,
    days: Annotated[
        int, typer.Option(min=1, max=36_500, help="The certificate's life.")
    ] = _LONGEST_DAYS,
) -> None:
    """Make the tokens and TLS files that serving a lab network needs."""
    from tiebreak_server.api import access

    hosts = list(
        dict.fromkeys([*(host or ()), socket.gethostname(), "localhost", "127.0.0.1", "::1"])
    )
    access.make_credentials(folder, hosts, days)
    print(
        f"Wrote {folder}, for clients that call this machine {', '.join(hosts)}.\n"
        f"Serve with:  tiebreak serve --host 0.0.0.0 --credentials {folder}\n"
        f"Instruments need {access.TOKEN} and {access.CERTIFICATE}. Viewers need "
        f"{access.READ_TOKEN} and {access.CERTIFICATE}. Keep {access.KEY} here.\n"
        f"The certificate lasts until {date.today() + timedelta(days=days)}."
    )
    if days > _LONGEST_DAYS:
        say(f"macOS and iOS will refuse it. For them, give --days {_LONGEST_DAYS} or fewer.")


def health(
    address: Annotated[str, typer.Argument(metavar="[HOST:PORT]")] = "localhost:50051",
    certificate: Annotated[
        Path | None,
        typer.Option(envvar="TIEBREAK_CERTIFICATE", help="The server's, if it uses TLS."),
    ] = None,
) -> None:
    """Exit with 0 if a server is answering, on gRPC and on its HTTP port. It needs no token."""
    import grpc
    from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
    from grpc_health.v1.health_pb2_grpc import HealthStub

    from tiebreak.remote import Peer, translated

    peer = Peer(address, certificate.read_bytes() if certificate else None)

    def is_serving(service: str) -> bool:
        try:
            reply = HealthStub(peer.channel).Check(HealthCheckRequest(service=service), timeout=5)
        except grpc.RpcError as failure:
            # A server with HTTP turned off has no such service.
            if service and failure.code() == grpc.StatusCode.NOT_FOUND:
                return True
            raise translated(failure, peer.address) from None
        return reply.status == HealthCheckResponse.SERVING

    with peer.channel:
        if not is_serving(""):
            raise Unavailable(f"{peer.address} is shutting down.")
        if not is_serving("http"):
            raise Unavailable(f"{peer.address} answers gRPC, but not on its HTTP port. Restart it.")
    print(f"{peer.address} is serving.")
