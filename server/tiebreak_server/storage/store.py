"""What every store promises, and the SQL that the stores share."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple

from tiebreak.errors import FailedPrecondition


class Conflict(Exception):
    """A write was refused: its name, revision or request id is taken, or its predecessor gone."""


class Head(NamedTuple):
    """The end of a session's log: its latest entry or, at revision 0, its creation.

    A database that returns to an earlier state hands out the same ids and revisions again. The time
    tells the new ones from the old.
    """

    session: int
    revision: int
    time: float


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
_INSERT = f"insert into entries ({_ROW}, entry, session) values (?, ?, ?, ?, ?, ?, {{}})"
INSERT = _INSERT.format("?")
CREATE = "insert into sessions (name, seed, spec, created, reply) values (?, ?, ?, ?, ?)"
_FIND = f"select {_ROW}, entry from entries where session = ? and request_id = ?"
_LAST_ENTRY = f"sessions left join entries on session = id and revision = {_LATEST}"
_HEAD = f"""select id, coalesce(revision, 0), coalesce(time, created) from {_LAST_ENTRY}
    where name = ?"""
_IS_ENTRY = "session = ? and revision = ? and time = ?"


def _session_at(head: Head) -> str:
    """Return a select, with `head` as its parameters, that gives its session if it is stored."""
    if head.revision:
        return f"select session from entries where {_IS_ENTRY}"
    return "select id from sessions where id = ? and 0 = ? and created = ?"


class Store(ABC):
    """Sessions as append-only logs. Any thread, and any number of processes, may use one.

    Every method is atomic. Once `create`, `append` or `delete` returns, its effect survives a crash
    of the process or a loss of power. If one raises `Conflict`, it had no effect. If it raises
    `Unavailable` or `StorageError`, it took effect wholly or not at all. (session, revision) is
    unique, and so decides between writers. An entry is stored only after the very entry that it was
    computed from. A session's id is never used again after it is deleted. Snapshots are only a
    cache.
    """

    # Where the data lives, for people to read. It holds no password.
    location: str

    @abstractmethod
    def _read(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        """Run one select, with ? for each parameter."""

    @abstractmethod
    def _write(self, sql: str, *parameters: Sequence[Any]) -> None:
        """Run a statement for each set of parameters, all in one durable transaction."""

    @abstractmethod
    def create(self, header: Header, rows: Sequence[Row] = ()) -> int:
        """Store a new session and the start of its log, and return its id."""

    @abstractmethod
    def close(self) -> None: ...

    def append(self, head: Head, row: Row) -> None:
        """Store the entry that follows `head`."""
        # Without its predecessor, the entry's session is null, which the table refuses.
        self._write(_INSERT.format(f"({_session_at(head)})"), (*row, *head))

    def renumber(self, session: int, moves: Sequence[tuple[int, Row]]) -> None:
        """Replace entries, each given by its old revision, in order. A repeat has no effect."""
        self._write("delete from snapshots where session = ?", (session,))
        sql = f"""update entries set revision = ?, recorded = ?, reply = ?, entry = ?
            where {_IS_ENTRY}"""
        self._write(
            sql,
            *((r.revision, r.recorded, r.reply, r.entry, session, old, r.time) for old, r in moves),
        )

    def delete(self, session: int) -> None:
        self._write("delete from sessions where id = ?", (session,))

    def head(self, name: str) -> Head | None:
        return next(map(Head._make, self._read(_HEAD, (name,))), None)

    def holds(self, head: Head) -> bool:
        """Return whether a log still runs through what was once its end."""
        return bool(self._read(_session_at(head), head))

    def header(self, session: int) -> Header | None:
        sql = "select name, seed, spec, created, reply from sessions where id = ?"
        return next(map(Header._make, self._read(sql, (session,))), None)

    def find(self, session: int, request_id: str) -> Row | None:
        found = self._read(_FIND, (session, request_id))
        return Row(*found[0]) if found else None

    def rows(self, session: int, after: int, last: int, *, bare: bool = False) -> list[Row]:
        """Return the entries whose revisions are above `after` and at most `last`. If `bare`, their
        `entry`, which may be a whole table, is left empty."""
        sql = f"""select {_ROW}, {"''" if bare else "entry"} from entries
            where session = ? and revision > ? and revision <= ? order by revision"""
        return [Row(*row) for row in self._read(sql, (session, after, last))]

    def arrivals(self, session: int, first: int, last: int) -> list[Row]:
        """Return bare entries that include those which brought observations `first` to `last`."""

        def recorded(revision: int) -> int:
            return sum(
                row.recorded for row in self.rows(session, revision - 1, revision, bare=True)
            )

        # `recorded` only grows, so it can be bisected. An index on it would slow every commit.
        [(latest,)] = self._read("select max(revision) from entries where session = ?", (session,))
        revisions = range((latest or 0) + 1)
        start, end = (bisect_left(revisions, number, key=recorded) for number in (first, last))
        return self.rows(session, start - 1, end, bare=True)

    def latest(self, after: str, limit: int) -> list[tuple[Header, int, float]]:
        """Return the sessions whose names follow `after`: each one's header, with its latest reply
        and no file, then its revision and the time of its latest change."""
        sql = f"""select name, seed, '', created, coalesce(entries.reply, sessions.reply),
                coalesce(revision, 0), coalesce(time, created)
            from {_LAST_ENTRY} where name > ? order by name limit ?"""
        return [(Header(*row[:5]), row[5], row[6]) for row in self._read(sql, (after, limit))]

    def snapshot(self, session: int, revision: int) -> bytes | None:
        """Return the snapshot of this revision or an earlier one."""
        sql = "select data from snapshots where session = ? and revision <= ?"
        found = self._read(sql, (session, revision))
        return found[0][0] if found and isinstance(found[0][0], bytes) else None

    def save_snapshot(self, head: Head, data: bytes) -> None:
        """Store the snapshot of the log up to `head`, unless that is gone."""
        sql = f"""insert into snapshots (session, revision, data)
            select ?, ?, ? where exists ({_session_at(head)})
            on conflict (session)
            do update set revision = excluded.revision, data = excluded.data"""
        self._write(sql, (head.session, head.revision, data, *head))


def refuse_newer(location: str, version: int, known: int) -> None:
    if version > known:
        raise FailedPrecondition(
            f"{location} was written by a newer release of Tiebreak (format {version}; this one "
            f"knows {known}). It is untouched. Upgrade Tiebreak to open it."
        )
