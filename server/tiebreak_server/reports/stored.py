"""What only a stored session can show: its probabilities over time, and when it was made."""

from functools import lru_cache

from tiebreak_server.adaptive.results import Request
from tiebreak_server.reports.probabilities import Moment
from tiebreak_server.reports.session import state_report
from tiebreak_server.sessions import replies
from tiebreak_server.sessions.live import View, not_found
from tiebreak_server.sessions.service import Service
from tiebreak_server.storage import Store


def _sampled(last: int) -> list[int]:
    """Return every revision to 128, then 64 in each doubling. A longer log only adds to them."""
    revisions, revision = [], 1
    while revision < last:
        revisions.append(revision)
        revision += 1 << max(0, revision.bit_length() - 7)
    return [*revisions, last] if last else []


class History:
    """Reads the log, and remembers what it read: an entry never changes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # Both are also keyed on `View.load`, since a restored database can reuse a revision.
        self._moment = lru_cache(maxsize=8192)(lambda _, *place: self._read(*place))
        self._arrivals = lru_cache(maxsize=256)(lambda _, *span: store.arrivals(*span))

    def moments(self, view: View) -> list[Moment]:
        first = Moment(0, replies.loads(view.header.reply).probabilities)
        later = (
            self._moment(view.load, view.id, view.header.name, r)
            for r in _sampled(view.record.entries)
        )
        return [first, *later]

    def times(self, view: View, first: int, last: int) -> dict[int, str]:
        """Return when each observation from `first` to `last` was stored, by number."""
        times: dict[int, str] = {}
        for row in self._arrivals(view.load, view.id, first, last):
            time = replies.timestamp(row.time)[:19].replace("T", "\u00a0")
            times |= dict.fromkeys(range(first + len(times), min(row.recorded, last) + 1), time)
        return times

    def _read(self, session: int, name: str, revision: int) -> Moment:
        for row in self._store.rows(session, revision - 1, revision, bare=True):
            return Moment(row.recorded, replies.loads(row.reply).probabilities)
        raise not_found(name)


def is_amended(view: View) -> bool:
    return view.record.text != view.header.spec


def session_report(service: Service, name: str, request: Request | None = None) -> str:
    view = service.view(name)
    facts = {
        "Started": replies.timestamp(view.header.created),
        "Last change": replies.timestamp(view.updated),
    }
    if amended := is_amended(view):
        facts["Amended"] = "Yes. The latest file is below; an export of the session has them all."
    history = History(service.store)
    moments, times = history.moments(view), history.times(view, 1, len(view.record.observations))
    return state_report(
        view.state or service.state(name), name, request, moments, times, facts, amended
    )
