"""The calls of tiebreak.proto, in plain Python values. The SDK and the server both use them.

A request is a dict with every field of its message. A reply is the value of its message's only
field, a tuple if there are several fields, or None if there are none.
"""

import re
from typing import Any

from google.protobuf.descriptor_pb2 import MethodOptions

from tiebreak.errors import InvalidArgument
from tiebreak.shapes import Mistake, Struct
from tiebreak.v1 import tiebreak_pb2

_SERVICE = tiebreak_pb2.DESCRIPTOR.services_by_name["TiebreakService"]
SERVICE_NAME: str = _SERVICE.full_name
MAX_REQUEST_BYTES = 64 * 2**20


class Call:
    def __init__(self, method: Any) -> None:
        self.rpc: str = method.name
        self.path = f"/{SERVICE_NAME}/{self.rpc}"
        self.name = re.sub(r"(?<=.)(?=[A-Z])", "_", method.name).lower()
        self.streams: bool = method.server_streaming
        self.read_only = method.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS
        self._request, self._reply = Struct(method.input_type), Struct(method.output_type)
        self._request_type = getattr(tiebreak_pb2, method.input_type.name)
        self._reply_type = getattr(tiebreak_pb2, method.output_type.name)

    def check(self, request: object) -> dict[str, Any]:
        """Return a user's request in full. An unknown field or a null is an error."""
        try:
            checked = self._request.check(request)
        except Mistake as mistake:
            place = mistake.place.removeprefix(".") or "The request"
            raise InvalidArgument(f"{place}: {mistake.cause}") from None
        if "exact_seed" in checked:
            # Plain values can leave a seed out, so one that is given is meant.
            checked["exact_seed"] = True
        return checked

    def write_request(self, request: dict[str, Any]) -> bytes:
        return self._request_type(**self._request.encode(request)).SerializeToString()

    def read_request(self, data: bytes) -> dict[str, Any]:
        return self._request.decode(self._request_type.FromString(data))

    def reply_fields(self, reply: Any) -> dict[str, Any]:
        """Return a reply by the names of its message's fields."""
        names = self._reply.fields
        return dict(zip(names, [reply] if len(names) == 1 else reply or (), strict=True))

    def write_reply(self, reply: Any) -> bytes:
        return self._reply_type(**self._reply.encode(self.reply_fields(reply))).SerializeToString()

    def read_reply(self, data: bytes) -> Any:
        values = tuple(self._reply.decode(self._reply_type.FromString(data)).values())
        return values[0] if len(values) == 1 else values or None


# By snake-case name, such as "observe_many".
CALLS = {call.name: call for call in map(Call, _SERVICE.methods)}
