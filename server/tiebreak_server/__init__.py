"""The Tiebreak server. `embedded` gives a lab with no socket, and `simulate` runs studies."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tiebreak import __version__

if TYPE_CHECKING:
    from tiebreak_server.sessions.embedded import embedded
    from tiebreak_server.studies import simulate

__all__ = ["__version__", "embedded", "simulate"]

_LAZY = {"embedded": "sessions.embedded", "simulate": "studies"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'tiebreak_server' has no attribute {name!r}")
    return getattr(import_module(f"tiebreak_server.{_LAZY[name]}"), name)
