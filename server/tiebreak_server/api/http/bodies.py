"""From the bytes of a request to plain values, and from a reply or an error back to bytes."""

import json
import math
from collections import Counter
from typing import Any

from pydantic_core import to_json, to_jsonable_python
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from tiebreak.errors import Cancelled, Error, InvalidArgument, LimitExceeded, Unauthenticated
from tiebreak.wire import MAX_REQUEST_BYTES
from tiebreak_server.modeling.limits import Limit
from tiebreak_server.modeling.problems import brief, problem

# A browser sends neither of these to another site without asking it first.
JSON, TOML = "application/json", "application/toml"
_SIZE = Limit("bytes in a request", MAX_REQUEST_BYTES)


class UnsupportedType(InvalidArgument):
    http_status = 415


class WrongMethod(InvalidArgument):
    http_status = 405


class TooLarge(LimitExceeded):
    http_status = 413


async def read(request: Request) -> tuple[str, bytes]:
    """Return the media type and the body."""
    if request.scope["query_string"]:
        raise InvalidArgument("Nothing is read after the ?. POST the fields as a JSON object.")
    if request.method != "POST":
        return JSON, b""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind not in (JSON, TOML):
        raise UnsupportedType(f"Send the header 'Content-Type: {JSON}', not {brief(kind)}.")
    body = bytearray()
    _check_size(int(request.headers.get("content-length", 0)))
    try:
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body))
    except ClientDisconnect:
        raise Cancelled("The request was cut short.") from None
    return kind, bytes(body)


def _check_size(size: int) -> None:
    if size > _SIZE.most:
        raise TooLarge(str(_SIZE.exceeded("The request")))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(content := dict(pairs)) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"{brief(name)} occurs twice in one object")
    return content


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def parse(kind: str, body: bytes) -> dict[str, Any]:
    """Return the request's fields. A body of TOML is the field `spec`."""
    try:
        text = body.decode("utf-8-sig")
        content = {"spec": text} if kind == TOML else _DECODER.decode(text or "{}")
    except (ValueError, RecursionError) as error:
        raise problem("The request", f"is not valid {kind} in UTF-8: {str(error)[:200]}.") from None
    if not isinstance(content, dict):
        raise problem("The request", 'must be a JSON object, such as {"name": "run-17"}.')
    return content


def reply(content: Any) -> Response:
    """JSON has no infinity or NaN. An infinite design value, as of a steady state, is written as
    the text "inf". Any other, such as the log evidence of an impossible model, is null."""
    text = to_json(content)
    if b"Infinity" in text or b"NaN" in text:
        text = to_json(_spelt(to_jsonable_python(content)), inf_nan_mode="null")
    return Response(text, media_type=JSON)


def _spelt(value: Any, in_design: bool = False) -> Any:
    if isinstance(value, dict):
        return {k: _spelt(v, in_design or k in ("design", "designs")) for k, v in value.items()}
    if isinstance(value, list):
        return [_spelt(item, in_design) for item in value]
    return "inf" if in_design and value == math.inf else value


def refusal(error: Error) -> Response:
    content = {"error": {"status": error.status, "message": str(error)}}
    headers = {"www-authenticate": "Bearer"} if isinstance(error, Unauthenticated) else None
    return Response(json.dumps(content), error.http_status, headers, JSON)
