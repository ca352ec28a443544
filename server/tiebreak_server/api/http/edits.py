"""The changes that the live page asks for. Each names the very session that the page shows, so a
tab left open cannot reach a later session of the same name."""

from collections.abc import Callable
from typing import Any, Literal

import structlog
from pydantic import BaseModel, ConfigDict

from tiebreak.errors import AlreadyExists, FailedPrecondition
from tiebreak_server.api.http import form, uploads
from tiebreak_server.api.http.receipts import receipt
from tiebreak_server.modeling.problems import brief
from tiebreak_server.sessions import limits
from tiebreak_server.sessions.service import Service

Reply = dict[str, Any]
_log = structlog.get_logger()


class Edit(BaseModel):
    """A request for any change. Each uses the fields that it needs."""

    model_config = ConfigDict(extra="forbid", strict=True)

    name: str
    # When the session that the page shows was created.
    created: float = 0
    # The request id. The page keeps it until it knows what became of the change.
    id: str = ""
    # The form's fields, as typed.
    design: dict[str, str] = {}
    given: dict[str, str] = {}
    responses: dict[str, str] = {}
    note: str = ""
    # True once the person has seen the doubts about a reading.
    sure: bool = False
    numbers: list[int] = []
    count: int = 0
    # An experiment file, and for an amendment the file that it was edited from.
    spec: str = ""
    base: str = ""
    confirm: str = ""
    # A table, which of its rows to add, and the digest of its preview.
    table: uploads.Upload | None = None
    rows: Literal["all", "new"] = "all"
    digest: str = ""


def _start(service: Service, edit: Edit) -> Reply:
    limits.check_name(edit.name)
    if service.store.head(edit.name):
        raise AlreadyExists(f"A session named {brief(edit.name)} exists. Choose another name.")
    service.open_session(edit.name, edit.spec)
    _log.info("open session", session=edit.name)
    return {"name": edit.name}


def _observe(service: Service, edit: Edit) -> Reply | None:
    state = service.state(edit.name)
    read = form.reading(state.experiment, (edit.design, edit.given, edit.responses), edit.note)
    if not edit.sure and (doubts := list(form.doubts(state.experiment, state.record, read))):
        return {"doubts": [doubt._asdict() for doubt in doubts]}
    service.observe(edit.name, read.design, read.responses, [], read.given, read.note, edit.id)
    return None


def _import(service: Service, edit: Edit) -> None:
    table = uploads.read(service, edit.name, edit.table)
    if table.digest != edit.digest:
        raise FailedPrecondition("The session has changed since the preview. Look at it again.")
    service.observe_many(edit.name, table.rows(only_new=edit.rows == "new"), edit.id)


def _retract(service: Service, edit: Edit) -> None:
    service.retract(edit.name, edit.numbers, edit.id)
    _log.info("retract", session=edit.name)


def _accept(service: Service, edit: Edit) -> None:
    service.accept(edit.name, edit.numbers, edit.id)
    _log.info("accept", session=edit.name)


def _reserve(service: Service, edit: Edit) -> None:
    given = form.parse(service.state(edit.name).experiment, edit.given)
    service.reserve(edit.name, edit.count, edit.id, given=given)


def _abandon(service: Service, edit: Edit) -> None:
    service.abandon(edit.name, edit.numbers, edit.id)


def _amend(service: Service, edit: Edit) -> None:
    if service.view(edit.name).record.text != edit.base:
        raise FailedPrecondition(
            "Someone else has amended the file since you began, and this would undo their change. "
            "Copy your edits, and start again from the current file."
        )
    service.amend(edit.name, edit.spec, edit.id)
    _log.info("amend", session=edit.name)


def _delete(service: Service, edit: Edit) -> Reply:
    service.delete_session(edit.name, edit.confirm)
    _log.info("delete session", session=edit.name)
    return {"deleted": True}


def _on_session(change: Callable[[Service, Edit], Reply | None]) -> Callable[..., Reply]:
    """Make a change at most once, and answer with its receipt unless it has another answer."""

    def run(service: Service, edit: Edit) -> Reply:
        limits.check_label(edit.id, "The request id")
        if earlier := receipt(service, edit.name, edit.id):
            return {"receipt": earlier}
        with service.only_session(edit.created):
            return change(service, edit) or {"receipt": receipt(service, edit.name, edit.id)}

    return run


EDITS: dict[str, Callable[[Service, Edit], Reply]] = {
    "start": _start,
    "observe": _on_session(_observe),
    "import": _on_session(_import),
    "retract": _on_session(_retract),
    "accept": _on_session(_accept),
    "reserve": _on_session(_reserve),
    "abandon": _on_session(_abandon),
    "amend": _on_session(_amend),
    "delete": _on_session(_delete),
}
