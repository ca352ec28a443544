"""JSON for every call, and the live page, on the gateway that gRPC also uses."""

from tiebreak_server.api.http.server import HttpServer, start

__all__ = ["HttpServer", "start"]
