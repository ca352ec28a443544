from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Value(_message.Message):
    __slots__ = ("name", "number", "text", "whole", "numbers", "texts")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    WHOLE_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    number: _containers.RepeatedScalarFieldContainer[float]
    text: str
    whole: bool
    numbers: _containers.RepeatedScalarFieldContainer[float]
    texts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., number: _Optional[_Iterable[float]] = ..., text: _Optional[str] = ..., whole: bool = ..., numbers: _Optional[_Iterable[float]] = ..., texts: _Optional[_Iterable[str]] = ...) -> None: ...

class Values(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedCompositeFieldContainer[Value]
    def __init__(self, values: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...

class Seed(_message.Message):
    __slots__ = ("value",)
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: int
    def __init__(self, value: _Optional[int] = ...) -> None: ...

class NamedNumber(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: float
    def __init__(self, name: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...

class NamedText(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: str
    def __init__(self, name: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...

class HeldPoint(_message.Message):
    __slots__ = ("observation", "point")
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    POINT_FIELD_NUMBER: _ClassVar[int]
    observation: int
    point: int
    def __init__(self, observation: _Optional[int] = ..., point: _Optional[int] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("design", "information", "cost", "probabilities", "log_evidence", "log_evidence_error", "undefined", "observations", "done", "reason", "message", "repeat", "held", "flagged", "recorded", "duplicate", "given", "unreliable", "confirming", "held_points")
    DESIGN_FIELD_NUMBER: _ClassVar[int]
    INFORMATION_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    LOG_EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    LOG_EVIDENCE_ERROR_FIELD_NUMBER: _ClassVar[int]
    UNDEFINED_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    REPEAT_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    FLAGGED_FIELD_NUMBER: _ClassVar[int]
    RECORDED_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_FIELD_NUMBER: _ClassVar[int]
    GIVEN_FIELD_NUMBER: _ClassVar[int]
    UNRELIABLE_FIELD_NUMBER: _ClassVar[int]
    CONFIRMING_FIELD_NUMBER: _ClassVar[int]
    HELD_POINTS_FIELD_NUMBER: _ClassVar[int]
    design: _containers.RepeatedCompositeFieldContainer[Value]
    information: float
    cost: float
    probabilities: _containers.RepeatedCompositeFieldContainer[NamedNumber]
    log_evidence: _containers.RepeatedCompositeFieldContainer[NamedNumber]
    log_evidence_error: _containers.RepeatedCompositeFieldContainer[NamedNumber]
    undefined: _containers.RepeatedCompositeFieldContainer[NamedNumber]
    observations: int
    done: bool
    reason: str
    message: str
    repeat: bool
    held: _containers.RepeatedScalarFieldContainer[int]
    flagged: _containers.RepeatedScalarFieldContainer[int]
    recorded: int
    duplicate: bool
    given: _containers.RepeatedCompositeFieldContainer[Value]
    unreliable: _containers.RepeatedCompositeFieldContainer[NamedText]
    confirming: bool
    held_points: _containers.RepeatedCompositeFieldContainer[HeldPoint]
    def __init__(self, design: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., information: _Optional[float] = ..., cost: _Optional[float] = ..., probabilities: _Optional[_Iterable[_Union[NamedNumber, _Mapping]]] = ..., log_evidence: _Optional[_Iterable[_Union[NamedNumber, _Mapping]]] = ..., log_evidence_error: _Optional[_Iterable[_Union[NamedNumber, _Mapping]]] = ..., undefined: _Optional[_Iterable[_Union[NamedNumber, _Mapping]]] = ..., observations: _Optional[int] = ..., done: bool = ..., reason: _Optional[str] = ..., message: _Optional[str] = ..., repeat: bool = ..., held: _Optional[_Iterable[int]] = ..., flagged: _Optional[_Iterable[int]] = ..., recorded: _Optional[int] = ..., duplicate: bool = ..., given: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., unreliable: _Optional[_Iterable[_Union[NamedText, _Mapping]]] = ..., confirming: bool = ..., held_points: _Optional[_Iterable[_Union[HeldPoint, _Mapping]]] = ...) -> None: ...

class SessionInfo(_message.Message):
    __slots__ = ("name", "spec", "seed", "create_time", "update_time", "revision", "observations", "probabilities", "reason", "message")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    UPDATE_TIME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    name: str
    spec: str
    seed: int
    create_time: str
    update_time: str
    revision: int
    observations: int
    probabilities: _containers.RepeatedCompositeFieldContainer[NamedNumber]
    reason: str
    message: str
    def __init__(self, name: _Optional[str] = ..., spec: _Optional[str] = ..., seed: _Optional[int] = ..., create_time: _Optional[str] = ..., update_time: _Optional[str] = ..., revision: _Optional[int] = ..., observations: _Optional[int] = ..., probabilities: _Optional[_Iterable[_Union[NamedNumber, _Mapping]]] = ..., reason: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class OpenSessionRequest(_message.Message):
    __slots__ = ("name", "spec", "seed", "exact_seed")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    EXACT_SEED_FIELD_NUMBER: _ClassVar[int]
    name: str
    spec: str
    seed: Seed
    exact_seed: bool
    def __init__(self, name: _Optional[str] = ..., spec: _Optional[str] = ..., seed: _Optional[_Union[Seed, _Mapping]] = ..., exact_seed: bool = ...) -> None: ...

class OpenSessionResponse(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: SessionInfo
    def __init__(self, session: _Optional[_Union[SessionInfo, _Mapping]] = ...) -> None: ...

class GetSessionRequest(_message.Message):
    __slots__ = ("name", "known_revision", "wait_seconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KNOWN_REVISION_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    known_revision: int
    wait_seconds: float
    def __init__(self, name: _Optional[str] = ..., known_revision: _Optional[int] = ..., wait_seconds: _Optional[float] = ...) -> None: ...

class GetSessionResponse(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: SessionInfo
    def __init__(self, session: _Optional[_Union[SessionInfo, _Mapping]] = ...) -> None: ...

class ListSessionsRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListSessionsResponse(_message.Message):
    __slots__ = ("sessions", "next_page_token")
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    sessions: _containers.RepeatedCompositeFieldContainer[SessionInfo]
    next_page_token: str
    def __init__(self, sessions: _Optional[_Iterable[_Union[SessionInfo, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class DeleteSessionRequest(_message.Message):
    __slots__ = ("name", "confirm", "allow_missing")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONFIRM_FIELD_NUMBER: _ClassVar[int]
    ALLOW_MISSING_FIELD_NUMBER: _ClassVar[int]
    name: str
    confirm: str
    allow_missing: bool
    def __init__(self, name: _Optional[str] = ..., confirm: _Optional[str] = ..., allow_missing: bool = ...) -> None: ...

class DeleteSessionResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ExportSessionRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ExportSessionResponse(_message.Message):
    __slots__ = ("archive",)
    ARCHIVE_FIELD_NUMBER: _ClassVar[int]
    archive: str
    def __init__(self, archive: _Optional[str] = ...) -> None: ...

class ImportSessionRequest(_message.Message):
    __slots__ = ("archive", "name")
    ARCHIVE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    archive: str
    name: str
    def __init__(self, archive: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class ImportSessionResponse(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: SessionInfo
    def __init__(self, session: _Optional[_Union[SessionInfo, _Mapping]] = ...) -> None: ...

class Activity(_message.Message):
    __slots__ = ("session", "call", "stage", "done", "total", "seconds")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    session: str
    call: str
    stage: str
    done: int
    total: int
    seconds: float
    def __init__(self, session: _Optional[str] = ..., call: _Optional[str] = ..., stage: _Optional[str] = ..., done: _Optional[int] = ..., total: _Optional[int] = ..., seconds: _Optional[float] = ...) -> None: ...

class ListActivitiesRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ListActivitiesResponse(_message.Message):
    __slots__ = ("activities",)
    ACTIVITIES_FIELD_NUMBER: _ClassVar[int]
    activities: _containers.RepeatedCompositeFieldContainer[Activity]
    def __init__(self, activities: _Optional[_Iterable[_Union[Activity, _Mapping]]] = ...) -> None: ...

class SuggestRequest(_message.Message):
    __slots__ = ("name", "given", "fixed", "candidates")
    NAME_FIELD_NUMBER: _ClassVar[int]
    GIVEN_FIELD_NUMBER: _ClassVar[int]
    FIXED_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    name: str
    given: _containers.RepeatedCompositeFieldContainer[Value]
    fixed: _containers.RepeatedCompositeFieldContainer[Value]
    candidates: _containers.RepeatedCompositeFieldContainer[Values]
    def __init__(self, name: _Optional[str] = ..., given: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., fixed: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., candidates: _Optional[_Iterable[_Union[Values, _Mapping]]] = ...) -> None: ...

class SuggestResponse(_message.Message):
    __slots__ = ("step",)
    STEP_FIELD_NUMBER: _ClassVar[int]
    step: Step
    def __init__(self, step: _Optional[_Union[Step, _Mapping]] = ...) -> None: ...

class ObserveRequest(_message.Message):
    __slots__ = ("name", "design", "responses", "replicates", "given", "note", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESIGN_FIELD_NUMBER: _ClassVar[int]
    RESPONSES_FIELD_NUMBER: _ClassVar[int]
    REPLICATES_FIELD_NUMBER: _ClassVar[int]
    GIVEN_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    design: _containers.RepeatedCompositeFieldContainer[Value]
    responses: _containers.RepeatedCompositeFieldContainer[Value]
    replicates: _containers.RepeatedCompositeFieldContainer[Values]
    given: _containers.RepeatedCompositeFieldContainer[Value]
    note: str
    request_id: str
    def __init__(self, name: _Optional[str] = ..., design: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., responses: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., replicates: _Optional[_Iterable[_Union[Values, _Mapping]]] = ..., given: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., note: _Optional[str] = ..., request_id: _Optional[str] = ...) -> None: ...

class ObserveResponse(_message.Message):
    __slots__ = ("step",)
    STEP_FIELD_NUMBER: _ClassVar[int]
    step: Step
    def __init__(self, step: _Optional[_Union[Step, _Mapping]] = ...) -> None: ...

class Observation(_message.Message):
    __slots__ = ("design", "responses", "given", "note", "line")
    DESIGN_FIELD_NUMBER: _ClassVar[int]
    RESPONSES_FIELD_NUMBER: _ClassVar[int]
    GIVEN_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    design: _containers.RepeatedCompositeFieldContainer[Value]
    responses: _containers.RepeatedCompositeFieldContainer[Value]
    given: _containers.RepeatedCompositeFieldContainer[Value]
    note: str
    line: int
    def __init__(self, design: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., responses: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., given: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., note: _Optional[str] = ..., line: _Optional[int] = ...) -> None: ...

class ObserveManyRequest(_message.Message):
    __slots__ = ("name", "observations", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    observations: _containers.RepeatedCompositeFieldContainer[Observation]
    request_id: str
    def __init__(self, name: _Optional[str] = ..., observations: _Optional[_Iterable[_Union[Observation, _Mapping]]] = ..., request_id: _Optional[str] = ...) -> None: ...

class ObserveManyResponse(_message.Message):
    __slots__ = ("step",)
    STEP_FIELD_NUMBER: _ClassVar[int]
    step: Step
    def __init__(self, step: _Optional[_Union[Step, _Mapping]] = ...) -> None: ...

class RetractRequest(_message.Message):
    __slots__ = ("name", "numbers", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    numbers: _containers.RepeatedScalarFieldContainer[int]
    request_id: str
    def __init__(self, name: _Optional[str] = ..., numbers: _Optional[_Iterable[int]] = ..., request_id: _Optional[str] = ...) -> None: ...

class RetractResponse(_message.Message):
    __slots__ = ("step",)
    STEP_FIELD_NUMBER: _ClassVar[int]
    step: Step
    def __init__(self, step: _Optional[_Union[Step, _Mapping]] = ...) -> None: ...

class AcceptRequest(_message.Message):
    __slots__ = ("name", "numbers", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    numbers: _containers.RepeatedScalarFieldContainer[int]
    request_id: str
    def __init__(self, name: _Optional[str] = ..., numbers: _Optional[_Iterable[int]] = ..., request_id: _Optional[str] = ...) -> None: ...

class AcceptResponse(_message.Message):
    __slots__ = ("step",)
    STEP_FIELD_NUMBER: _ClassVar[int]
    step: Step
    def __init__(self, step: _Optional[_Union[Step, _Mapping]] = ...) -> None: ...

class AmendRequest(_message.Message):
    __slots__ = ("name", "spec", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    spec: str
    request_id: str
    def __init__(self, name: _Optional[str] = ..., spec: _Optional[str] = ..., request_id: _Optional[str] = ...) -> None: ...

class AmendResponse(_message.Message):
    __slots__ = ("step",)
    STEP_FIELD_NUMBER: _ClassVar[int]
    step: Step
    def __init__(self, step: _Optional[_Union[Step, _Mapping]] = ...) -> None: ...

class ReserveRequest(_message.Message):
    __slots__ = ("name", "count", "given", "fixed", "candidates", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    GIVEN_FIELD_NUMBER: _ClassVar[int]
    FIXED_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    count: int
    given: _containers.RepeatedCompositeFieldContainer[Value]
    fixed: _containers.RepeatedCompositeFieldContainer[Value]
    candidates: _containers.RepeatedCompositeFieldContainer[Values]
    request_id: str
    def __init__(self, name: _Optional[str] = ..., count: _Optional[int] = ..., given: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., fixed: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., candidates: _Optional[_Iterable[_Union[Values, _Mapping]]] = ..., request_id: _Optional[str] = ...) -> None: ...

class ReserveResponse(_message.Message):
    __slots__ = ("designs",)
    DESIGNS_FIELD_NUMBER: _ClassVar[int]
    designs: _containers.RepeatedCompositeFieldContainer[Values]
    def __init__(self, designs: _Optional[_Iterable[_Union[Values, _Mapping]]] = ...) -> None: ...

class AbandonRequest(_message.Message):
    __slots__ = ("name", "numbers", "request_id", "designs")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    DESIGNS_FIELD_NUMBER: _ClassVar[int]
    name: str
    numbers: _containers.RepeatedScalarFieldContainer[int]
    request_id: str
    designs: _containers.RepeatedCompositeFieldContainer[Values]
    def __init__(self, name: _Optional[str] = ..., numbers: _Optional[_Iterable[int]] = ..., request_id: _Optional[str] = ..., designs: _Optional[_Iterable[_Union[Values, _Mapping]]] = ...) -> None: ...

class AbandonResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Reservation(_message.Message):
    __slots__ = ("number", "design", "given")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    DESIGN_FIELD_NUMBER: _ClassVar[int]
    GIVEN_FIELD_NUMBER: _ClassVar[int]
    number: int
    design: _containers.RepeatedCompositeFieldContainer[Value]
    given: _containers.RepeatedCompositeFieldContainer[Value]
    def __init__(self, number: _Optional[int] = ..., design: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., given: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...

class ListReservationsRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ListReservationsResponse(_message.Message):
    __slots__ = ("reservations",)
    RESERVATIONS_FIELD_NUMBER: _ClassVar[int]
    reservations: _containers.RepeatedCompositeFieldContainer[Reservation]
    def __init__(self, reservations: _Optional[_Iterable[_Union[Reservation, _Mapping]]] = ...) -> None: ...

class Recorded(_message.Message):
    __slots__ = ("number", "time", "status", "design", "responses", "given", "note", "line", "request_id", "revision", "probabilities")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    DESIGN_FIELD_NUMBER: _ClassVar[int]
    RESPONSES_FIELD_NUMBER: _ClassVar[int]
    GIVEN_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    number: int
    time: str
    status: str
    design: _containers.RepeatedCompositeFieldContainer[Value]
    responses: _containers.RepeatedCompositeFieldContainer[Value]
    given: _containers.RepeatedCompositeFieldContainer[Value]
    note: str
    line: int
    request_id: str
    revision: int
    probabilities: _containers.RepeatedCompositeFieldContainer[NamedNumber]
    def __init__(self, number: _Optional[int] = ..., time: _Optional[str] = ..., status: _Optional[str] = ..., design: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., responses: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., given: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., note: _Optional[str] = ..., line: _Optional[int] = ..., request_id: _Optional[str] = ..., revision: _Optional[int] = ..., probabilities: _Optional[_Iterable[_Union[NamedNumber, _Mapping]]] = ...) -> None: ...

class ListObservationsRequest(_message.Message):
    __slots__ = ("name", "page_size", "page_token")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    page_size: int
    page_token: str
    def __init__(self, name: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListObservationsResponse(_message.Message):
    __slots__ = ("observations", "next_page_token")
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    observations: _containers.RepeatedCompositeFieldContainer[Recorded]
    next_page_token: str
    def __init__(self, observations: _Optional[_Iterable[_Union[Recorded, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class Entry(_message.Message):
    __slots__ = ("revision", "time", "kind", "numbers", "spec", "designs", "request_id", "observations", "probabilities")
    REVISION_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    DESIGNS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    revision: int
    time: str
    kind: str
    numbers: _containers.RepeatedScalarFieldContainer[int]
    spec: str
    designs: _containers.RepeatedCompositeFieldContainer[Values]
    request_id: str
    observations: int
    probabilities: _containers.RepeatedCompositeFieldContainer[NamedNumber]
    def __init__(self, revision: _Optional[int] = ..., time: _Optional[str] = ..., kind: _Optional[str] = ..., numbers: _Optional[_Iterable[int]] = ..., spec: _Optional[str] = ..., designs: _Optional[_Iterable[_Union[Values, _Mapping]]] = ..., request_id: _Optional[str] = ..., observations: _Optional[int] = ..., probabilities: _Optional[_Iterable[_Union[NamedNumber, _Mapping]]] = ...) -> None: ...

class ListEntriesRequest(_message.Message):
    __slots__ = ("name", "page_size", "page_token", "after_revision")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    AFTER_REVISION_FIELD_NUMBER: _ClassVar[int]
    name: str
    page_size: int
    page_token: str
    after_revision: int
    def __init__(self, name: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., after_revision: _Optional[int] = ...) -> None: ...

class ListEntriesResponse(_message.Message):
    __slots__ = ("entries", "next_page_token")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[Entry]
    next_page_token: str
    def __init__(self, entries: _Optional[_Iterable[_Union[Entry, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ScoreDesignsRequest(_message.Message):
    __slots__ = ("name", "designs", "given")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESIGNS_FIELD_NUMBER: _ClassVar[int]
    GIVEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    designs: _containers.RepeatedCompositeFieldContainer[Values]
    given: _containers.RepeatedCompositeFieldContainer[Value]
    def __init__(self, name: _Optional[str] = ..., designs: _Optional[_Iterable[_Union[Values, _Mapping]]] = ..., given: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...

class ScoreDesignsResponse(_message.Message):
    __slots__ = ("information",)
    INFORMATION_FIELD_NUMBER: _ClassVar[int]
    information: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, information: _Optional[_Iterable[float]] = ...) -> None: ...

class Band(_message.Message):
    __slots__ = ("mean", "low", "high", "reading_low", "reading_high")
    MEAN_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    READING_LOW_FIELD_NUMBER: _ClassVar[int]
    READING_HIGH_FIELD_NUMBER: _ClassVar[int]
    mean: _containers.RepeatedScalarFieldContainer[float]
    low: _containers.RepeatedScalarFieldContainer[float]
    high: _containers.RepeatedScalarFieldContainer[float]
    reading_low: _containers.RepeatedScalarFieldContainer[float]
    reading_high: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, mean: _Optional[_Iterable[float]] = ..., low: _Optional[_Iterable[float]] = ..., high: _Optional[_Iterable[float]] = ..., reading_low: _Optional[_Iterable[float]] = ..., reading_high: _Optional[_Iterable[float]] = ...) -> None: ...

class NamedBand(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: Band
    def __init__(self, name: _Optional[str] = ..., value: _Optional[_Union[Band, _Mapping]] = ...) -> None: ...

class NamedBands(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: _containers.RepeatedCompositeFieldContainer[NamedBand]
    def __init__(self, name: _Optional[str] = ..., value: _Optional[_Iterable[_Union[NamedBand, _Mapping]]] = ...) -> None: ...

class PredictRequest(_message.Message):
    __slots__ = ("name", "designs", "given", "level")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESIGNS_FIELD_NUMBER: _ClassVar[int]
    GIVEN_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    name: str
    designs: _containers.RepeatedCompositeFieldContainer[Values]
    given: _containers.RepeatedCompositeFieldContainer[Value]
    level: float
    def __init__(self, name: _Optional[str] = ..., designs: _Optional[_Iterable[_Union[Values, _Mapping]]] = ..., given: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., level: _Optional[float] = ...) -> None: ...

class PredictResponse(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[NamedBands]
    def __init__(self, models: _Optional[_Iterable[_Union[NamedBands, _Mapping]]] = ...) -> None: ...

class Summary(_message.Message):
    __slots__ = ("mean", "sd", "low", "median", "high")
    MEAN_FIELD_NUMBER: _ClassVar[int]
    SD_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    MEDIAN_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    mean: float
    sd: float
    low: float
    median: float
    high: float
    def __init__(self, mean: _Optional[float] = ..., sd: _Optional[float] = ..., low: _Optional[float] = ..., median: _Optional[float] = ..., high: _Optional[float] = ...) -> None: ...

class NamedSummary(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: Summary
    def __init__(self, name: _Optional[str] = ..., value: _Optional[_Union[Summary, _Mapping]] = ...) -> None: ...

class NamedSummaries(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: _containers.RepeatedCompositeFieldContainer[NamedSummary]
    def __init__(self, name: _Optional[str] = ..., value: _Optional[_Iterable[_Union[NamedSummary, _Mapping]]] = ...) -> None: ...

class GetPosteriorRequest(_message.Message):
    __slots__ = ("name", "given")
    NAME_FIELD_NUMBER: _ClassVar[int]
    GIVEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    given: _containers.RepeatedCompositeFieldContainer[Value]
    def __init__(self, name: _Optional[str] = ..., given: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...

class GetPosteriorResponse(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[NamedSummaries]
    def __init__(self, models: _Optional[_Iterable[_Union[NamedSummaries, _Mapping]]] = ...) -> None: ...

class NamedDraws(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, name: _Optional[str] = ..., value: _Optional[_Iterable[float]] = ...) -> None: ...

class DrawPosteriorRequest(_message.Message):
    __slots__ = ("name", "model", "count", "given")
    NAME_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    GIVEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    model: str
    count: int
    given: _containers.RepeatedCompositeFieldContainer[Value]
    def __init__(self, name: _Optional[str] = ..., model: _Optional[str] = ..., count: _Optional[int] = ..., given: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...

class DrawPosteriorResponse(_message.Message):
    __slots__ = ("parameters",)
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    parameters: _containers.RepeatedCompositeFieldContainer[NamedDraws]
    def __init__(self, parameters: _Optional[_Iterable[_Union[NamedDraws, _Mapping]]] = ...) -> None: ...

class NamedResiduals(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, name: _Optional[str] = ..., value: _Optional[_Iterable[float]] = ...) -> None: ...

class Fit(_message.Message):
    __slots__ = ("check", "odds", "cause", "distance", "noise", "message", "numbers", "residuals")
    CHECK_FIELD_NUMBER: _ClassVar[int]
    ODDS_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    NOISE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    RESIDUALS_FIELD_NUMBER: _ClassVar[int]
    check: str
    odds: float
    cause: str
    distance: float
    noise: float
    message: str
    numbers: _containers.RepeatedScalarFieldContainer[int]
    residuals: _containers.RepeatedCompositeFieldContainer[NamedResiduals]
    def __init__(self, check: _Optional[str] = ..., odds: _Optional[float] = ..., cause: _Optional[str] = ..., distance: _Optional[float] = ..., noise: _Optional[float] = ..., message: _Optional[str] = ..., numbers: _Optional[_Iterable[int]] = ..., residuals: _Optional[_Iterable[_Union[NamedResiduals, _Mapping]]] = ...) -> None: ...

class NamedFit(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: Fit
    def __init__(self, name: _Optional[str] = ..., value: _Optional[_Union[Fit, _Mapping]] = ...) -> None: ...

class CheckFitRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class CheckFitResponse(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[NamedFit]
    def __init__(self, models: _Optional[_Iterable[_Union[NamedFit, _Mapping]]] = ...) -> None: ...

class Variation(_message.Message):
    __slots__ = ("parameter", "factor", "probabilities")
    PARAMETER_FIELD_NUMBER: _ClassVar[int]
    FACTOR_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    parameter: str
    factor: float
    probabilities: _containers.RepeatedCompositeFieldContainer[NamedNumber]
    def __init__(self, parameter: _Optional[str] = ..., factor: _Optional[float] = ..., probabilities: _Optional[_Iterable[_Union[NamedNumber, _Mapping]]] = ...) -> None: ...

class Sensitivity(_message.Message):
    __slots__ = ("probabilities", "fractional", "variations", "message")
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    FRACTIONAL_FIELD_NUMBER: _ClassVar[int]
    VARIATIONS_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    probabilities: _containers.RepeatedCompositeFieldContainer[NamedNumber]
    fractional: _containers.RepeatedCompositeFieldContainer[NamedNumber]
    variations: _containers.RepeatedCompositeFieldContainer[Variation]
    message: str
    def __init__(self, probabilities: _Optional[_Iterable[_Union[NamedNumber, _Mapping]]] = ..., fractional: _Optional[_Iterable[_Union[NamedNumber, _Mapping]]] = ..., variations: _Optional[_Iterable[_Union[Variation, _Mapping]]] = ..., message: _Optional[str] = ...) -> None: ...

class CheckSensitivityRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class CheckSensitivityResponse(_message.Message):
    __slots__ = ("sensitivity",)
    SENSITIVITY_FIELD_NUMBER: _ClassVar[int]
    sensitivity: Sensitivity
    def __init__(self, sensitivity: _Optional[_Union[Sensitivity, _Mapping]] = ...) -> None: ...

class Point(_message.Message):
    __slots__ = ("design", "weight")
    DESIGN_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    design: _containers.RepeatedCompositeFieldContainer[Value]
    weight: float
    def __init__(self, design: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., weight: _Optional[float] = ...) -> None: ...

class Comparison(_message.Message):
    __slots__ = ("truth", "rival", "weight", "divergence", "share", "note")
    TRUTH_FIELD_NUMBER: _ClassVar[int]
    RIVAL_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    DIVERGENCE_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    truth: str
    rival: str
    weight: float
    divergence: float
    share: float
    note: str
    def __init__(self, truth: _Optional[str] = ..., rival: _Optional[str] = ..., weight: _Optional[float] = ..., divergence: _Optional[float] = ..., share: _Optional[float] = ..., note: _Optional[str] = ...) -> None: ...

class Curve(_message.Message):
    __slots__ = ("variable", "values", "psi", "log")
    VARIABLE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    PSI_FIELD_NUMBER: _ClassVar[int]
    LOG_FIELD_NUMBER: _ClassVar[int]
    variable: str
    values: _containers.RepeatedCompositeFieldContainer[Value]
    psi: _containers.RepeatedScalarFieldContainer[float]
    log: bool
    def __init__(self, variable: _Optional[str] = ..., values: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., psi: _Optional[_Iterable[float]] = ..., log: bool = ...) -> None: ...

class Allocation(_message.Message):
    __slots__ = ("design", "runs")
    DESIGN_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    design: _containers.RepeatedCompositeFieldContainer[Value]
    runs: int
    def __init__(self, design: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., runs: _Optional[int] = ...) -> None: ...

class StandardError(_message.Message):
    __slots__ = ("model", "target", "value", "error", "low", "high")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    model: str
    target: str
    value: float
    error: float
    low: float
    high: float
    def __init__(self, model: _Optional[str] = ..., target: _Optional[str] = ..., value: _Optional[float] = ..., error: _Optional[float] = ..., low: _Optional[float] = ..., high: _Optional[float] = ...) -> None: ...

class Plan(_message.Message):
    __slots__ = ("allocations", "criterion", "efficiency", "efficiency_bound", "order", "standard_errors", "group_size")
    ALLOCATIONS_FIELD_NUMBER: _ClassVar[int]
    CRITERION_FIELD_NUMBER: _ClassVar[int]
    EFFICIENCY_FIELD_NUMBER: _ClassVar[int]
    EFFICIENCY_BOUND_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    STANDARD_ERRORS_FIELD_NUMBER: _ClassVar[int]
    GROUP_SIZE_FIELD_NUMBER: _ClassVar[int]
    allocations: _containers.RepeatedCompositeFieldContainer[Allocation]
    criterion: float
    efficiency: float
    efficiency_bound: float
    order: _containers.RepeatedScalarFieldContainer[int]
    standard_errors: _containers.RepeatedCompositeFieldContainer[StandardError]
    group_size: int
    def __init__(self, allocations: _Optional[_Iterable[_Union[Allocation, _Mapping]]] = ..., criterion: _Optional[float] = ..., efficiency: _Optional[float] = ..., efficiency_bound: _Optional[float] = ..., order: _Optional[_Iterable[int]] = ..., standard_errors: _Optional[_Iterable[_Union[StandardError, _Mapping]]] = ..., group_size: _Optional[int] = ...) -> None: ...

class StaticDesign(_message.Message):
    __slots__ = ("points", "criterion", "sampling_error", "efficiency_bound", "reason", "message", "comparisons", "curves", "plan", "seed", "rounds", "seconds", "goal", "standard_errors", "optimum")
    POINTS_FIELD_NUMBER: _ClassVar[int]
    CRITERION_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_ERROR_FIELD_NUMBER: _ClassVar[int]
    EFFICIENCY_BOUND_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    COMPARISONS_FIELD_NUMBER: _ClassVar[int]
    CURVES_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    GOAL_FIELD_NUMBER: _ClassVar[int]
    STANDARD_ERRORS_FIELD_NUMBER: _ClassVar[int]
    OPTIMUM_FIELD_NUMBER: _ClassVar[int]
    points: _containers.RepeatedCompositeFieldContainer[Point]
    criterion: float
    sampling_error: float
    efficiency_bound: float
    reason: str
    message: str
    comparisons: _containers.RepeatedCompositeFieldContainer[Comparison]
    curves: _containers.RepeatedCompositeFieldContainer[Curve]
    plan: Plan
    seed: int
    rounds: int
    seconds: float
    goal: str
    standard_errors: _containers.RepeatedCompositeFieldContainer[StandardError]
    optimum: _containers.RepeatedCompositeFieldContainer[Point]
    def __init__(self, points: _Optional[_Iterable[_Union[Point, _Mapping]]] = ..., criterion: _Optional[float] = ..., sampling_error: _Optional[float] = ..., efficiency_bound: _Optional[float] = ..., reason: _Optional[str] = ..., message: _Optional[str] = ..., comparisons: _Optional[_Iterable[_Union[Comparison, _Mapping]]] = ..., curves: _Optional[_Iterable[_Union[Curve, _Mapping]]] = ..., plan: _Optional[_Union[Plan, _Mapping]] = ..., seed: _Optional[int] = ..., rounds: _Optional[int] = ..., seconds: _Optional[float] = ..., goal: _Optional[str] = ..., standard_errors: _Optional[_Iterable[_Union[StandardError, _Mapping]]] = ..., optimum: _Optional[_Iterable[_Union[Point, _Mapping]]] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("round", "criterion", "efficiency_bound", "seconds")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    CRITERION_FIELD_NUMBER: _ClassVar[int]
    EFFICIENCY_BOUND_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    round: int
    criterion: float
    efficiency_bound: float
    seconds: float
    def __init__(self, round: _Optional[int] = ..., criterion: _Optional[float] = ..., efficiency_bound: _Optional[float] = ..., seconds: _Optional[float] = ...) -> None: ...

class SolveStaticRequest(_message.Message):
    __slots__ = ("spec", "seed", "target", "runs", "evaluate", "draws", "exact_seed")
    SPEC_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    EVALUATE_FIELD_NUMBER: _ClassVar[int]
    DRAWS_FIELD_NUMBER: _ClassVar[int]
    EXACT_SEED_FIELD_NUMBER: _ClassVar[int]
    spec: str
    seed: Seed
    target: float
    runs: int
    evaluate: _containers.RepeatedCompositeFieldContainer[Point]
    draws: int
    exact_seed: bool
    def __init__(self, spec: _Optional[str] = ..., seed: _Optional[_Union[Seed, _Mapping]] = ..., target: _Optional[float] = ..., runs: _Optional[int] = ..., evaluate: _Optional[_Iterable[_Union[Point, _Mapping]]] = ..., draws: _Optional[int] = ..., exact_seed: bool = ...) -> None: ...

class SolveStaticResponse(_message.Message):
    __slots__ = ("progress", "result")
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    progress: Progress
    result: StaticDesign
    def __init__(self, progress: _Optional[_Union[Progress, _Mapping]] = ..., result: _Optional[_Union[StaticDesign, _Mapping]] = ...) -> None: ...
