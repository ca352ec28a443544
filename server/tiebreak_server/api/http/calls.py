"""The endpoints. Each checks the token, reads the body, and leaves the rest to a worker thread."""

import asyncio
from collections.abc import Callable, Generator
from concurrent.futures import Executor
from contextlib import closing
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import Response

from tiebreak.errors import Cancelled, InvalidArgument, NotFound
from tiebreak.results import Result
from tiebreak.wire import CALLS, Call
from tiebreak_server.api.gateway import Gateway
from tiebreak_server.api.http import bodies
from tiebreak_server.api.http.views import Views
from tiebreak_server.modeling import work
from tiebreak_server.modeling.problems import unknown
from tiebreak_server.sessions.solving import Update

Fields = dict[str, Any]
# How often a call in progress looks whether its caller has hung up.
_LOOK_SECONDS = 0.2


class Calls:
    def __init__(self, gateway: Gateway, threads: Executor) -> None:
        self._gateway, self._threads = gateway, threads
        self._views = Views(gateway.service)

    async def service(self, request: Request) -> Response:
        """Answer one call of the proto."""
        if not (call := CALLS.get(name := request.path_params["call"])):
            raise NotFound(str(unknown("The address", "call", name, CALLS)))
        self._authorize(request, call.name, write=not call.read_only)
        if request.method != "POST" and not call.read_only:
            raise bodies.WrongMethod(f"{call.name} makes a change, so it must be sent with POST.")
        session = request.path_params.get("name")
        return await self._answer(request, call.name, lambda f: self._run(call, f, session))

    async def page(self, request: Request) -> Response:
        """Answer the live page."""
        self._authorize(request, "page", write=False)
        view = request.path_params["call"]
        may_write = self._gateway.access.may_write(request.headers.get("authorization", ""))
        return await self._answer(request, "page", lambda f: self._views.answer(view, f, may_write))

    async def metrics(self, request: Request) -> Response:
        self._authorize(request, "metrics", write=False)
        return Response(self._gateway.metrics(), media_type=CONTENT_TYPE_LATEST)

    def _authorize(self, request: Request, method: str, *, write: bool) -> None:
        self._gateway.authorize(method, request.headers.get("authorization", ""), write=write)

    async def _answer(
        self, request: Request, method: str, respond: Callable[[Fields], Any]
    ) -> Response:
        """Read the body, then parse, work and write in one hop to a thread. The work stops if the
        caller hangs up."""
        kind, body = await bodies.read(request)
        waiting = True

        def answer() -> Response:
            with self._gateway.guard(method, lambda: waiting):
                return bodies.reply(respond(bodies.parse(kind, body)))

        future = asyncio.get_running_loop().run_in_executor(self._threads, answer)
        while not (await asyncio.wait([future], timeout=_LOOK_SECONDS))[0]:
            waiting = not await request.is_disconnected()
        return future.result()

    def _run(self, call: Call, fields: Fields, session: str | None) -> Any:
        if call.streams:
            return _result(self._gateway.run(call, call.check(fields)))
        if session is not None and fields.setdefault("name", session) != session:
            raise InvalidArgument("name: differs from the session in the address. Leave it out.")
        reply = self._gateway.run(call, call.check(fields))
        # A step or a session is the reply itself, as it is in the SDK.
        return vars(reply) if isinstance(reply, Result) else call.reply_fields(reply)


def _result(updates: Generator[Update, None, None]) -> Any:
    """Answer a streaming call with its result alone."""
    with closing(updates):
        for _, result in updates:
            if result:
                return result
            work.checkpoint()
    raise Cancelled("The solve was stopped.")
