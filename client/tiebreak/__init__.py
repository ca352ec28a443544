"""The Tiebreak SDK: `connect` to a server, `open` a session, then `observe` until it is done."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tiebreak.errors import (
    AlreadyExists,
    Busy,
    Cancelled,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InternalError,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    PermissionDenied,
    PluginError,
    StorageError,
    Unauthenticated,
    Unavailable,
)

if TYPE_CHECKING:
    from tiebreak.lab import Lab
    from tiebreak.remote import connect
    from tiebreak.results import StaticDesign, Step
    from tiebreak.session import Session

__version__ = "0.2.0"
__all__ = [
    "AlreadyExists",
    "Busy",
    "Cancelled",
    "DeadlineExceeded",
    "Error",
    "FailedPrecondition",
    "InternalError",
    "InvalidArgument",
    "Lab",
    "LimitExceeded",
    "NotFound",
    "PermissionDenied",
    "PluginError",
    "Session",
    "StaticDesign",
    "Step",
    "StorageError",
    "Unauthenticated",
    "Unavailable",
    "connect",
]

# The numerics import `tiebreak.errors`, and must not pay for gRPC.
_LAZY = {
    "connect": "remote",
    "Lab": "lab",
    "Session": "session",
    "StaticDesign": "results",
    "Step": "results",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'tiebreak' has no attribute {name!r}")
    return getattr(import_module(f"tiebreak.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
