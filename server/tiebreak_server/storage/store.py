"""What every store promises, and the SQL that the stores share."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple

from tiebreak.errors import FailedPrecondition


class Conflict(Exception):
    """A write was refused: its name, revision or request id is taken, or its session is gone."""


class Header(NamedTuple):
    """What a session starts from. It never changes."""

    name: str
    seed: int
    spec: str
    created: float
    # The standing before any entry.
    reply: str


class Row(NamedTuple):
    """One entry of a session's log. Times are seconds since 1970."""

    revision: int
    time: float
    request_id: str | None
    # How many observations the log holds, up to and including this entry.
    recorded: int
    reply: str
    entry: str


_ROW = "revision, time, request_id, recorded, reply"
_LATEST = "(select max(revision) from entries where session = sessions.id)"
APPEND = f"insert into entries (session, {_ROW}, entry) values (?, ?, ?, ?, ?, ?, ?)"
CREATE = "insert into sessions (name, seed, spec, created, reply) values (?, ?, ?, ?, ?)"
_FIND = f"select {_ROW}, entry from entries where session = ? and request_id = ?"


class Store(ABC):
    """Sessions as append-only logs. Any thread, and any number of processes, may use one.

    Every method is atomic. Once `create`, `append` or `delete` returns, its effect survives a crash
    of the process or a loss of power. If one raises `Conflict`, it had no effect. If it raises
    `Unavailable` or `StorageError`, it took effect wholly or not at all. (session, revision) is
    unique, and so decides between writers. A session's id is never used again after it is deleted.
    Snapshots are only a cache.
    """

    # Where the data lives, for people to read. It holds no password.
    location: str

    @abstractmethod
    def _run(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        """Run one statement, with ? for each parameter, as its own transaction."""

    @abstractmethod
    def create(self, header: Header, rows: Sequence[Row] = ()) -> int:
        """Store a new session and the start of its log, and return its id."""

    @abstractmethod
    def close(self) -> None: ...

    def append(self, session: int, row: Row) -> None:
        self._run(APPEND, (session, *row))

    def delete(self, session: int) -> None:
        self._run("delete from sessions where id = ?", (session,))

    def head(self, name: str) -> tuple[int, int] | None:
        """Return the id and the latest revision of the session of this name."""
        sql = f"select id, coalesce({_LATEST}, 0) from sessions where name = ?"
        return next(iter(self._run(sql, (name,))), None)

    def header(self, session: int) -> Header | None:
        sql = "select name, seed, spec, created, reply from sessions where id = ?"
        return next(map(Header._make, self._run(sql, (session,))), None)

    def find(self, session: int, request_id: str) -> Row | None:
        found = self._run(_FIND, (session, request_id))
        return Row(*found[0]) if found else None

    def rows(self, session: int, after: int, last: int, *, bare: bool = False) -> list[Row]:
        """Return the entries whose revisions are above `after` and at most `last`. If `bare`, their
        `entry`, which may be a whole table, is left empty."""
        sql = f"""select {_ROW}, {"''" if bare else "entry"} from entries
            where session = ? and revision > ? and revision <= ? order by revision"""
        return [Row(*row) for row in self._run(sql, (session, after, last))]

    def arrivals(self, session: int, first: int, last: int) -> list[Row]:
        """Return bare entries that include those which brought observations `first` to `last`."""

        def recorded(revision: int) -> int:
            return sum(
                row.recorded for row in self.rows(session, revision - 1, revision, bare=True)
            )

        # `recorded` only grows, so it can be bisected. An index on it would slow every commit.
        [(latest,)] = self._run("select max(revision) from entries where session = ?", (session,))
        revisions = range((latest or 0) + 1)
        start, end = (bisect_left(revisions, number, key=recorded) for number in (first, last))
        return self.rows(session, start - 1, end, bare=True)

    def latest(self, after: str, limit: int) -> list[tuple[Header, int, float]]:
        """Return the sessions whose names follow `after`: each one's header, with its latest reply
        and no file, then its revision and the time of its latest change."""
        sql = f"""select name, seed, '', created, coalesce(entries.reply, sessions.reply),
                coalesce(revision, 0), coalesce(time, created)
            from sessions left join entries on session = id and revision = {_LATEST}
            where name > ? order by name limit ?"""
        return [(Header(*row[:5]), row[5], row[6]) for row in self._run(sql, (after, limit))]

    def snapshot(self, session: int, revision: int) -> bytes | None:
        """Return the snapshot of this revision or an earlier one."""
        sql = "select data from snapshots where session = ? and revision <= ?"
        found = self._run(sql, (session, revision))
        return found[0][0] if found and isinstance(found[0][0], bytes) else None

    def save_snapshot(self, session: int, revision: int, data: bytes) -> None:
        sql = """insert into snapshots (session, revision, data) values (?, ?, ?)
            on conflict (session)
            do update set revision = excluded.revision, data = excluded.data"""
        self._run(sql, (session, revision, data))


def refuse_newer(location: str, version: int, known: int) -> None:
    if version > known:
        raise FailedPrecondition(
            f"{location} was written by a newer release of Tiebreak (format {version}; this one "
            f"knows {known}). It is untouched. Upgrade Tiebreak to open it."
        )
