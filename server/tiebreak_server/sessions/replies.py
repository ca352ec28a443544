"""The step that answers a call, and its stored form, which a repeated request gets back."""

from datetime import UTC, datetime

from pydantic import TypeAdapter
from pydantic_core import to_json

from tiebreak.errors import InvalidArgument
from tiebreak.results import SessionInfo, Step
from tiebreak_server.adaptive import results
from tiebreak_server.adaptive.engine import State
from tiebreak_server.storage import Header

_STEP = TypeAdapter(Step)


def reply(state: State, step: results.Step) -> Step:
    """Copy an engine's step, so that a caller who edits it cannot reach the engine's cache."""
    standing = step.standing
    return Step(
        dict(step.design),
        step.information,
        step.cost,
        dict(standing.probabilities),
        dict(standing.log_evidence),
        dict(standing.log_evidence_error),
        dict(standing.undefined),
        standing.observations,
        step.reason is not None,
        step.reason,
        step.message,
        step.repeat,
        list(standing.held),
        list(standing.flagged),
        len(state.record.observations),
    )


def after_file(state: State) -> Step:
    """Return the step under a new file, or raise if that file allows none."""
    if state.record.observations or all(
        given.default is not None for given in state.experiment.given.values()
    ):
        return reply(state, state.step())
    message = "No observations yet. Ask for a suggestion, with the [given] values."
    return _without_design(state, None, message)


def after_data(state: State) -> Step:
    """Return the step after the data changed. A sound reading is kept even if nothing can follow
    it, as when a ramp under `x > previous(x)` reaches its end."""
    try:
        return reply(state, state.step())
    except InvalidArgument as error:
        message = f"This was stored, but no next design can be suggested. {error}"
        return _without_design(state, "needs_review", message)


def _without_design(state: State, reason: results.Reason | None, message: str) -> Step:
    return reply(state, results.Step(state.standing(), {}, 0.0, 1.0, False, reason, message))


def dumps(step: Step) -> str:
    return to_json(vars(step), inf_nan_mode="strings").decode()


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
