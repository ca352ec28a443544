"""What the live page asks for. None of it changes a session, and none of it slows one much."""

import math
import threading
import time
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tiebreak.errors import InvalidArgument, NotFound
from tiebreak_server import examples
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.results import Request
from tiebreak_server.modeling.problems import unknown
from tiebreak_server.reports.layout import fragment
from tiebreak_server.reports.probabilities import standing_section
from tiebreak_server.reports.readings import is_binary
from tiebreak_server.reports.record import record_section
from tiebreak_server.reports.scene import Scene
from tiebreak_server.reports.session import advice, figure_sections
from tiebreak_server.reports.stored import History, session_report
from tiebreak_server.sessions import history
from tiebreak_server.sessions.service import Service
from tiebreak_server.tables import record_csv

_ROWS = 20
# Redrawing a session for others' readings takes this share of a core, however many watch it.
_DUTY = 0.04
_KEPT_DRAWINGS = 8

Reply = dict[str, Any]


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: str = ""
    # The mark of the state that the page already shows.
    known: str = ""
    given: dict[str, float | str] = {}
    # Which page of the record, from the newest.
    page: Annotated[int, Field(ge=0)] = 0
    # True if a person has just acted, and is waiting.
    now: bool = False

    @property
    def request(self) -> Request:
        return Request(self.given)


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
            "record": self._record,
            "report": lambda query: {"text": session_report(service, query.name)},
        }

    def answer(self, view: str, fields: dict[str, Any]) -> Reply:
        if view not in self._views:
            raise NotFound(str(unknown("The address", "view", view, self._views)))
        try:
            query = Query.model_validate(fields)
        except ValidationError as error:
            raise InvalidArgument(f"The page's request: {error.errors()[0]['msg']}.") from None
        return self._views[view](query)

    def _mark(self, name: str) -> str:
        view = self._service.view(name)
        return f"{view.id}:{view.record.entries}"

    def _status(self, query: Query) -> Reply:
        """Return all that is cheap to show, unless the page has it already."""
        if (mark := self._mark(query.name)) == query.known:
            return {}
        state = self._service.state(query.name)
        scene, recorded = Scene(state, query.request), len(state.record.observations)
        return {
            "mark": mark,
            "recorded": recorded,
            "verdict": scene.verdict,
            "advice": advice(scene),
            "design": scene.step.design if scene.step else {},
            "given": scene.given,
            "fields": _fields(scene),
            "standing": fragment([standing_section(scene)]),
            "record": self._record_page(query, state),
            "older": recorded > _ROWS * (query.page + 1),
        }

    def _record_page(self, query: Query, state: State) -> str:
        """List the newest first. The first page also has older readings that await review."""
        view, record = self._service.view(query.name), state.record
        last = len(record.observations) - _ROWS * query.page
        spans = [(max(1, last - _ROWS + 1), last)]
        if not query.page:
            waiting = (*record.numbers("held")[-_ROWS:], *record.numbers("flagged")[-_ROWS:])
            spans += [(number, number) for number in waiting]
        times = {n: t for span in spans for n, t in self._history.times(view, *span).items()}
        return fragment([record_section(state, sorted(times, reverse=True), times, buttons=True)])

    def _figures(self, query: Query) -> Reply:
        """Return the figures, or nothing if it is too soon to draw them again."""
        key = self._mark(query.name), repr(query.given)
        with self._lock:
            if drawing := self._drawings.get(key):
                return drawing
            if not query.now and time.monotonic() < self._rested.get(query.name, 0):
                return {}
            self._rested[query.name] = math.inf
        started = time.thread_time()
        try:
            drawing = {"mark": key[0], **self._draw(query)}
        finally:
            self._rested[query.name] = time.monotonic() + (time.thread_time() - started) / _DUTY
        with self._lock:
            self._drawings = dict([*self._drawings.items(), (key, drawing)][-_KEPT_DRAWINGS:])
        return drawing

    def _draw(self, query: Query) -> Reply:
        view, state = self._service.view(query.name), self._service.state(query.name)
        sections = figure_sections(Scene(state, query.request), self._history.moments(view))
        return {"recorded": len(state.record.observations), "html": fragment(sections)}

    def _record(self, query: Query) -> Reply:
        view, rows, token = self._service.view(query.name), [], "0"
        while token:
            page, token = history.observations(self._service.store, view, 1000, token)
            rows += page
        return {"text": record_csv(view.record.text, rows)}


def _fields(scene: Scene) -> list[Reply]:
    """Describe the inputs of the form for a reading."""
    experiment = scene.experiment
    fields = [("design", v.name, v.labels, bool(v.labels), "") for v in scene.space.variables]
    fields += [("given", v.name, v.labels, v.labelled, "") for v in experiment.given.values()]
    fields += [
        ("responses", name, (), False, "0 or 1" if is_binary(scene, name) else "the reading")
        for name in experiment.responses
    ]
    keys = ("part", "name", "choices", "labelled", "hint")
    return [dict(zip(keys, field, strict=True)) for field in fields]
