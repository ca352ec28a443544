"""A server with HTTP in this process, a plain client for it, and the examples of a docs page."""

import contextlib
import json
import re
from http.client import HTTPConnection, HTTPSConnection
from typing import NamedTuple

import pytest

from support import ROOT
from tiebreak_server.api import http
from tiebreak_server.api.access import Access
from tiebreak_server.api.gateway import Gateway
from tiebreak_server.api.server import running


class Site(NamedTuple):
    url: str
    address: str
    gateway: Gateway

    def connection(self, tls=None):
        host = self.url.partition("://")[2]
        return HTTPSConnection(host, context=tls) if tls else HTTPConnection(host)

    def send(self, path, body=None, headers={}, tls=None):  # noqa: B006
        """POST `body`, or GET if there is none. Return the status and the content."""
        data = json.dumps(body) if isinstance(body, dict) else body
        with contextlib.closing(self.connection(tls)) as connection:
            headers = {"Content-Type": "application/json", **headers}
            connection.request("GET" if body is None else "POST", path, data, headers)
            reply = connection.getresponse()
            text = reply.read().decode()
        is_json = reply.headers["Content-Type"] == "application/json"
        return reply.status, json.loads(text, parse_constant=pytest.fail) if is_json else text


@contextlib.contextmanager
def serving(credentials=None, database=":memory:", port=0, plugins=None):
    with running(database, Access.load("127.0.0.1", credentials), 0, plugins) as (gateway, address):
        server = http.start(gateway, port)
        try:
            yield Site(server.url, address, gateway)
        finally:
            server.stop()


def doc_blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
