"""Keeps other websites from reaching the server through a visitor's browser."""

import re

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiebreak.errors import Error, PermissionDenied
from tiebreak.remote import is_loopback
from tiebreak_server.api.http.bodies import refusal

# Plotly styles its figures inline, and saves them as images.
_POLICY = (
    b"default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_DATA_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]
_PAGE_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-cache"),
    (b"content-security-policy", _POLICY),
]


class Fence:
    """Also turns every `tiebreak.Error` into its reply."""

    def __init__(self, application: ASGIApp, *, has_token: bool) -> None:
        self._application, self._has_token = application, has_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        holds_data = scope["path"].startswith(("/v1/", "/page/", "/metrics"))

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                marks = _DATA_HEADERS if holds_data else _PAGE_HEADERS
                message["headers"] = [*message["headers"], *marks]
            await send(message)

        try:
            self._check(dict(scope["headers"]), holds_data)
            await self._application(scope, receive, send_marked)
        except Error as error:
            await refusal(error)(scope, receive, send_marked)

    def _check(self, headers: dict[bytes, bytes], holds_data: bool) -> None:
        host = headers.get(b"host", b"").lower()
        # A site can point its own name at this machine. It cannot supply a token, if one is needed.
        if not self._has_token and not is_loopback(re.sub(r":\d+$", "", host.decode("latin-1"))):
            raise PermissionDenied(
                "Without credentials, this server answers only as localhost. Use that name, or "
                "serve with --credentials."
            )
        origin = headers.get(b"origin")
        foreign = origin is not None and origin.lower().partition(b"://")[2] != host
        # A link from elsewhere may open the page, which then asks for the data itself.
        embedded = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
        if foreign or (embedded and holds_data):
            raise PermissionDenied("Another website may not call this server.")
