"""What a lab needs from whatever carries its calls: gRPC, or a service in the same process."""

from collections.abc import Callable, Generator
from typing import Any, Protocol

from tiebreak.errors import InvalidArgument
from tiebreak.results import Activity

# It is told how far a long call has got, this often. If it raises, the call is cancelled.
Watcher = Callable[[Activity], object]
PROGRESS_SECONDS = 0.5


class Backend(Protocol):
    """`method` is a key of `wire.CALLS`, and `request` holds the fields of its message."""

    def call(self, method: str, **request: Any) -> Any: ...

    def stream(
        self, method: str, timeout: float | None, **request: Any
    ) -> Generator[Any, None, None]:
        """Yield the replies of a streaming call. Closing the generator cancels the call."""

    def close(self) -> None: ...


def all_pages(backend: Backend, method: str, **request: Any) -> list[Any]:
    items, token = [], ""
    while True:
        page, token = backend.call(method, page_size=1000, page_token=token, **request)
        items += page
        if not token:
            return items


def nonzero(name: str, value: float) -> float:
    """On the wire, 0 asks for a field's default. A caller who writes 0 does not mean that."""
    if value == 0:
        raise InvalidArgument(f"{name}: must be above 0.")
    return value
