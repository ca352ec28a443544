"""What the live page asks for. Looking at a session never slows it much."""

import math
import threading
import time
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tiebreak.errors import InvalidArgument, NotFound, PermissionDenied
from tiebreak_server import examples
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.results import Request
from tiebreak_server.api.http import form, uploads
from tiebreak_server.api.http.edits import EDITS, Edit, Reply
from tiebreak_server.api.http.receipts import receipt
from tiebreak_server.modeling.problems import unknown
from tiebreak_server.reports.layout import fragment
from tiebreak_server.reports.probabilities import standing_section
from tiebreak_server.reports.record import in_progress_section, record_section
from tiebreak_server.reports.scene import Scene
from tiebreak_server.reports.session import advice, figure_sections, paper_sections
from tiebreak_server.reports.stored import History, is_amended, session_report
from tiebreak_server.sessions import limits, replies
from tiebreak_server.sessions.live import View
from tiebreak_server.sessions.service import Service
from tiebreak_server.tables import record_csv

_ROWS = 20
# Redrawing a session for others' readings takes this share of a core, however many watch it.
_DUTY = 0.04
_KEPT_DRAWINGS = 8
# A call that takes longer than this has its progress shown.
_LONG_SECONDS = 1.0

Fields = TypeVar("Fields", bound=BaseModel)


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: str = ""
    # The mark of the state that the page already shows.
    known: str = ""
    # The given values in the form, as typed.
    given: dict[str, str] = {}
    # Which page of the record, counted back from reading `top` or, if that is 0, from the newest.
    page: Annotated[int, Field(ge=0)] = 0
    top: Annotated[int, Field(ge=0)] = 0
    # The id of a change whose fate the page does not know yet.
    pending: str = ""
    # True if a person has just acted, and is waiting.
    now: bool = False
    table: uploads.Upload | None = None
    # The size of the plates to lay a batch out on; 0 for none.
    wells: int = 0


class Views:
    def __init__(self, service: Service) -> None:
        self._service, self._history = service, History(service.store)
        self._lock = threading.Lock()
        # When each session may next be drawn.
        self._rested: dict[str, float] = {}
        self._drawings: dict[tuple[str, str], Reply] = {}
        self._views: dict[str, Callable[[Query], Reply]] = {
            "examples": lambda _: {"examples": {n: examples.text(n) for n in examples.names()}},
            "status": self._status,
            "figures": self._figures,
            "file": lambda query: {"text": service.view(query.name).record.text},
            "preview": lambda query: uploads.read(service, query.name, query.table).preview(),
            "sheet": lambda query: {"text": uploads.sheet(service, query.name, query.wells)},
            "paper": self._paper,
            "record": self._record,
            "report": self._report,
        }

    def answer(self, view: str, fields: dict[str, Any], may_write: bool) -> Reply:
        if view in self._views:
            return {**self._views[view](_checked(Query, fields)), "may_write": may_write}
        if view not in EDITS:
            raise NotFound(str(unknown("The address", "view", view, [*self._views, *EDITS])))
        if not may_write:
            raise PermissionDenied("This token may only read. Nothing was changed.")
        return EDITS[view](self._service, _checked(Edit, fields))

    def _status(self, query: Query) -> Reply:
        """Return all that is cheap to show, unless the page has it already."""
        limits.check_label(query.pending, "The request id")
        # The receipt is sought first, so that the state that goes with it includes its change.
        reply = {
            "receipt": receipt(self._service, query.name, query.pending),
            "progress": self._progress(query),
        }
        view = self._service.view(query.name)
        if _mark(view, view.record.entries) == query.known:
            return reply
        return {**reply, "stored": self._stored(query, view, self._service.state(query.name))}

    def _progress(self, query: Query) -> str:
        """Describe the longest call at work, unless it only waits or draws figures."""
        for activity in self._service.list_activities(query.name):
            awaited = activity.call != "page" or query.pending or activity.total
            if awaited and activity.call != "get_session" and activity.seconds > _LONG_SECONDS:
                return str(activity)
        return ""

    def _stored(self, query: Query, view: View, state: State) -> Reply:
        record = state.record
        request, complaint = _request(state, query)
        scene, recorded = Scene(state, request), len(record.observations)
        top = min(query.top or recorded, recorded)
        return {
            "mark": _mark(view, record.entries),
            "created": view.header.created,
            "recorded": recorded,
            "counted": record.count,
            "verdict": scene.verdict,
            "advice": complaint or advice(scene),
            "design": form.texts(scene.step.design if scene.step and not complaint else {}),
            "given": form.texts(scene.given),
            "latest_given": form.texts(record.observations[-1].given if recorded else {}),
            "fields": form.fields(scene),
            "labels": form.labels_in_use(state.experiment, record),
            "standing": fragment([standing_section(scene)]),
            "runs": {
                number: {"design": form.texts(run.design), "given": form.texts(run.given)}
                for number, run in record.in_progress.items()
            },
            "in_progress": fragment([in_progress_section(state, buttons=True)]),
            "record": self._record_page(view, state, top, query.page),
            "top": top,
            "older": top > _ROWS * (query.page + 1),
        }

    def _record_page(self, view: View, state: State, top: int, page: int) -> str:
        """List the newest first. The first page also has older readings that await review."""
        record, last = state.record, top - _ROWS * page
        spans = [(max(1, last - _ROWS + 1), last)]
        if not page:
            waiting = (*record.numbers("held")[-_ROWS:], *record.numbers("flagged")[-_ROWS:])
            spans += [(number, number) for number in waiting if number <= top]
        times = {n: t for span in spans for n, t in self._history.times(view, *span).items()}
        return fragment([record_section(state, sorted(times, reverse=True), times, buttons=True)])

    def _figures(self, query: Query) -> Reply:
        """Return the figures, or nothing if it is too soon to draw them again."""
        view, state = self._service.view(query.name), self._service.state(query.name)
        request, _ = _request(state, query)
        key = _mark(view, state.record.entries), repr(request)
        with self._lock:
            if drawing := self._drawings.get(key):
                return drawing
            if not query.now and time.monotonic() < self._rested.get(query.name, 0):
                return {}
            self._rested[query.name] = math.inf
        started = time.thread_time()
        try:
            html = fragment(figure_sections(Scene(state, request), self._history.moments(view)))
        finally:
            self._rested[query.name] = time.monotonic() + (time.thread_time() - started) / _DUTY
        drawing = {"mark": key[0], "recorded": len(state.record.observations), "html": html}
        with self._lock:
            self._drawings = dict([*self._drawings.items(), (key, drawing)][-_KEPT_DRAWINGS:])
        return drawing

    def _paper(self, query: Query) -> Reply:
        view, state = self._service.view(query.name), self._service.state(query.name)
        scene = Scene(state, _request(state, query)[0])
        html = fragment(paper_sections(scene, is_amended(view)))
        return {"mark": _mark(view, state.record.entries), "html": html}

    def _record(self, query: Query) -> Reply:
        view = self._service.view(query.name)
        rows, held = (
            uploads.whole_record(self._service, view),
            replies.loads(view.reply).held_points,
        )
        return {"text": record_csv(view.record.text, rows, held)}

    def _report(self, query: Query) -> Reply:
        request, _ = _request(self._service.state(query.name), query)
        return {"text": session_report(self._service, query.name, request)}


def _checked(kind: type[Fields], fields: dict[str, Any]) -> Fields:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise InvalidArgument(f"The page's request: {error.errors()[0]['msg']}.") from None


def _mark(view: View, revision: int) -> str:
    """Name a state. After a database is restored, a revision alone could stand for two."""
    return f"{view.id}:{revision}:{view.updated}"


def _request(state: State, query: Query) -> tuple[Request, str]:
    """Return the request for the form's given values, and what is wrong with them, if anything."""
    experiment = state.experiment
    # An amendment may have dropped a field that the form still has.
    typed = {name: text for name, text in query.given.items() if name in experiment.given}
    try:
        given = form.parse(experiment, typed)
        checked = {name: experiment.given[name].check(value) for name, value in given.items()}
    except InvalidArgument as error:
        return Request(), str(error)
    # With no request, the state already holds the step.
    usual = checked.items() <= Scene.given_values(state, Request()).items()
    return Request({} if usual else checked), ""
