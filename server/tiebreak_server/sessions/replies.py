"""The step that answers a call, and its stored form, which a repeated request gets back."""

import logging
from datetime import UTC, datetime

from pydantic import TypeAdapter
from pydantic_core import to_json

from tiebreak.errors import Error
from tiebreak.results import SessionInfo, Step
from tiebreak_server.adaptive import log, messages
from tiebreak_server.adaptive.engine import State
from tiebreak_server.storage import Header

_STEP = TypeAdapter(Step)


def after_file(state: State) -> Step:
    """Return the step under a new file, or raise if that file allows none."""
    if state.record.observations or all(
        given.default is not None for given in state.experiment.given.values()
    ):
        return state.step()
    message = "No observations yet. Ask for a suggestion, with the [given] values."
    return state.bare_step(None, message)


def after_data(state: State) -> Step:
    """Return the step after the data changed. A sound reading is kept even if nothing can follow
    it, as when a ramp under `x > previous(x)` reaches its end, or the search fails."""
    try:
        return state.step()
    except Exception as error:
        if not isinstance(error, Error):
            logging.getLogger(__name__).exception("The search for a design failed")
        kept = messages.uncomputed(state.record) if state.record.uncomputed else "This was stored."
        message = f"{kept} No next design can be suggested. {messages.cause(error)}"
        return state.bare_step("needs_review", message)


def dumps(step: Step) -> str:
    # In a design, the text "Infinity" would be read back as a label.
    text = to_json(vars(step), inf_nan_mode="strings").decode()
    if "Infinity" in text and "Infinity" in to_json(step.design).decode():
        return log.strict_json(to_json(vars(step), inf_nan_mode="constants").decode())
    return text


def loads(text: str) -> Step:
    return _STEP.validate_json(text)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def session_info(header: Header, revision: int, updated: float) -> SessionInfo:
    """Describe a session from a header that holds its latest file and reply."""
    step = loads(header.reply)
    return SessionInfo(
        header.name,
        header.spec,
        header.seed,
        timestamp(header.created),
        timestamp(updated),
        revision,
        step.observations,
        step.probabilities,
        step.reason,
        step.message,
    )
