"""The endpoints. Each checks the token, reads the body, and leaves the rest to a worker thread."""

import asyncio
import threading
from collections.abc import Callable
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
from tiebreak_server.modeling.problems import unknown

Fields = dict[str, Any]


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
        if call.streams:
            return await self._until_hung_up(request, call)
        return await (await self._begin(request, call.name, lambda f: self._run(call, f, session)))

    async def page(self, request: Request) -> Response:
        """Answer the live page, which changes sessions only through `service`."""
        self._authorize(request, "page", write=False)
        view = request.path_params["call"]
        return await (await self._begin(request, "page", lambda f: self._views.answer(view, f)))

    async def metrics(self, request: Request) -> Response:
        self._authorize(request, "metrics", write=False)
        return Response(self._gateway.metrics(), media_type=CONTENT_TYPE_LATEST)

    def _authorize(self, request: Request, method: str, *, write: bool) -> None:
        self._gateway.authorize(method, request.headers.get("authorization", ""), write=write)

    async def _begin(
        self, request: Request, method: str, work: Callable[[Fields], Any]
    ) -> asyncio.Future[Response]:
        """Read the body, then parse, work and write in one hop to a thread."""
        kind, body = await bodies.read(request)

        def answer() -> Response:
            with self._gateway.guard(method):
                return bodies.reply(work(bodies.parse(kind, body)))

        return asyncio.get_running_loop().run_in_executor(self._threads, answer)

    def _run(self, call: Call, fields: Fields, session: str | None) -> Any:
        if session is not None and fields.setdefault("name", session) != session:
            raise InvalidArgument("name: differs from the session in the address. Leave it out.")
        reply = self._gateway.run(call, call.check(fields))
        # A step or a session is the reply itself, as it is in the SDK.
        return vars(reply) if isinstance(reply, Result) else call.reply_fields(reply)

    async def _until_hung_up(self, request: Request, call: Call) -> Response:
        """Answer a streaming call with its result alone, and cancel it if the caller leaves."""
        gone = threading.Event()

        def work(fields: Fields) -> Any:
            with closing(self._gateway.run(call, call.check(fields))) as updates:
                for _, result in updates:
                    if result:
                        return result
                    if gone.is_set():
                        break
            raise Cancelled("The solve was stopped.")

        future = await self._begin(request, call.name, work)
        while not (await asyncio.wait([future], timeout=0.2))[0]:
            if await request.is_disconnected():
                gone.set()
        return future.result()
