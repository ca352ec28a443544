"""A copy of any store, as an SQLite file."""

import os
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from tiebreak.errors import AlreadyExists, InvalidArgument, StorageError
from tiebreak_server.modeling import work
from tiebreak_server.storage import SqliteStore, Store, open_store


def backup(database: str, target: Path) -> int:
    """Copy every session of a database that may be in use, and return how many there were.

    Logs only grow, so each session is copied as it stood at some moment of the backup. `target`
    appears only once it is complete, and has been read back.
    """
    if target.exists():
        raise AlreadyExists(f"{target} exists, and a backup never overwrites. Give a new path.")
    if not target.parent.is_dir():
        raise InvalidArgument(f"There is no folder {target.parent}. Make it first.")
    with (
        closing(open_store(database)) as source,
        tempfile.TemporaryDirectory(prefix=".tiebreak-", dir=target.parent) as folder,
    ):
        partial = Path(folder) / "partial.db"
        try:
            count = _write(source, partial)
        except StorageError as error:
            raise StorageError(f"No backup was made at {target}. {error}") from None
        partial.replace(target)
    _sync_folder(target.parent)
    return count


def _write(source: Store, path: Path) -> int:
    with closing(SqliteStore(str(path))) as copy:
        names = work.steps(_names(source), "Copying sessions")
        count = sum(_copy(name, source, copy) for name in names)
        work.report("Checking the copy")
        copy.seal()
    return count


def _sync_folder(folder: Path) -> None:
    """Make a new name survive a loss of power. Windows cannot open a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _names(store: Store) -> list[str]:
    names: list[str] = []
    while page := store.latest(names[-1] if names else "", 1000):
        names += [header.name for header, _, _ in page]
    return names


def _copy(name: str, source: Store, copy: Store) -> bool:
    """Return False for a session that has been deleted meanwhile."""
    if not (head := source.head(name)):
        return False
    session, revision, _ = head
    rows, snapshot = source.rows(session, 0, revision), source.snapshot(session, revision)
    if not (header := source.header(session)):
        return False
    created = copy.create(header, rows)
    if snapshot:
        copy.save_snapshot(head._replace(session=created), snapshot)
    return True
