"""Where sessions are kept: SQLite, or PostgreSQL for replicas. `Store` states the promises."""

import os

from tiebreak.errors import InvalidArgument
from tiebreak_server.storage.location import is_url
from tiebreak_server.storage.sqlite import SqliteStore
from tiebreak_server.storage.store import Conflict, Head, Header, Row, Store

__all__ = ["Conflict", "Head", "Header", "Row", "SqliteStore", "Store", "open_store"]


def open_store(database: str | os.PathLike[str]) -> Store:
    """Open, and create or upgrade as needed, a file, ":memory:" or a postgresql:// URL."""
    location = os.fspath(database)
    if not is_url(location):
        return SqliteStore(location)
    try:
        from tiebreak_server.storage.postgres import PostgresStore
    except ModuleNotFoundError:
        raise InvalidArgument("PostgreSQL needs an extra: pip install '.[postgres]'.") from None
    return PostgresStore(location)
