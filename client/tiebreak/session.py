"""One experiment's handle. It holds only a name, so it outlives restarts of the server."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tiebreak.backend import Backend, all_pages, nonzero
from tiebreak.errors import InvalidArgument
from tiebreak.results import (
    Band,
    Design,
    Entry,
    Fit,
    Recorded,
    Reservation,
    Sensitivity,
    SessionInfo,
    Step,
    Summary,
    Value,
)
from tiebreak.shapes import is_list
from tiebreak.spec import Spec, spec_text

# Values by name. NumPy scalars will do for numbers.
Values = Mapping[str, Any]
Numbers = int | Iterable[int]


class Session:
    """Every method that changes the session takes an `id`. A repeated id counts once, even across
    restarts. Without one, the SDK's own retries are still safe."""

    def __init__(self, backend: Backend, name: str) -> None:
        self._backend, self.name = backend, name

    def __repr__(self) -> str:
        return f"<tiebreak.Session {self.name!r}>"

    def _call(self, method: str, **request: Any) -> Any:
        return self._backend.call(method, name=self.name, **request)

    def suggest(
        self,
        *,
        given: Values | None = None,
        fixed: Values | None = None,
        candidates: Iterable[Values] | None = None,
    ) -> Step:
        """Return the standing and the most informative next design. This changes nothing.

        `given` defaults to the latest observation's. For this call only, `fixed` holds some
        variables at its values, and `candidates` are the only designs to choose from.
        """
        return self._call("suggest", **_choice(given, fixed, candidates))

    def observe(
        self,
        design: Values,
        responses: Values | Sequence[Values],
        *,
        given: Values | None = None,
        note: str | None = None,
        id: str | int | None = None,
    ) -> Step:
        """Store a reading, and return the next step.

        A reading is a number, or text such as "<0.05" beyond a detection limit. Leave out a
        response that was not measured. For replicates, give a list of dicts, or a dict of lists.
        For a run of many points, each response is a list, with None for a point that is missing.
        """
        readings = _readings(responses, design)
        request = {"design": design, "responses": readings[0], **_optional(given, id)}
        if len(readings) > 1:
            request["replicates"] = readings[1:]
        if note is not None:
            request["note"] = note
        return self._backend.call("observe", name=self.name, **request)

    def observe_many(
        self, observations: Iterable[Values | tuple[Values, Values]], *, id: str | int | None = None
    ) -> Step:
        """Store a table, all or none, and return the next step.

        A row is a pair (design, responses), or a dict of `design`, `responses` and optionally
        `given`, `note` and `line`. Every row counts, but surprising ones are flagged for review.
        """
        rows = [
            {"design": row[0], "responses": row[1]}
            if isinstance(row, tuple | list) and len(row) == 2
            else row
            for row in _listed(observations)
        ]
        return self._call("observe_many", observations=rows, **_optional(id=id))

    def retract(self, numbers: Numbers, *, id: str | int | None = None) -> Step:
        """Take observations out of the inference. They are numbered from 1, as in `history`."""
        return self._call("retract", numbers=_listed(numbers), **_optional(id=id))

    def accept(self, numbers: Numbers, *, id: str | int | None = None) -> Step:
        """Count held or flagged observations, or restore retracted ones."""
        return self._call("accept", numbers=_listed(numbers), **_optional(id=id))

    restore = accept

    def amend(self, spec: Spec, *, id: str | int | None = None) -> Step:
        """Log a change of rivals, ranges, [search] or [stop]. `spec` is the whole new file."""
        return self._call("amend", spec=spec_text(spec), **_optional(id=id))

    def reserve(
        self,
        n: int = 1,
        *,
        given: Values | None = None,
        fixed: Values | None = None,
        candidates: Iterable[Values] | None = None,
        id: str | int | None = None,
    ) -> list[Design]:
        """Return `n` designs chosen for their joint information, and log them as in progress.

        Later suggestions take them into account, until each is observed or abandoned.
        """
        choice = _choice(given, fixed, candidates)
        return self._call("reserve", count=n, **choice, **_optional(id=id))

    def in_progress(self) -> list[Reservation]:
        """List the reserved designs that have not been observed or abandoned, oldest first."""
        return self._call("list_reservations")

    def abandon(
        self, which: Numbers | Values | Iterable[Values], *, id: str | int | None = None
    ) -> None:
        """Give up designs in progress: those of these reservation numbers, or these designs."""
        wanted = _listed(which)
        designs = [item for item in wanted if isinstance(item, Mapping)]
        numbers = [item for item in wanted if not isinstance(item, Mapping)]
        self._call("abandon", numbers=numbers, designs=designs, **_optional(id=id))

    def information(self, designs: Iterable[Values], *, given: Values | None = None) -> list[float]:
        """Return what a measurement at each design is expected to teach, in nats."""
        return self._call("score_designs", designs=designs, **_optional(given))

    def predict(
        self, designs: Iterable[Values], *, given: Values | None = None, level: float = 0.95
    ) -> dict[str, dict[str, Band]]:
        """Return predictions at these designs, with credible bands: by model, then by response."""
        return self._call(
            "predict", designs=designs, level=nonzero("level", level), **_optional(given)
        )

    def posterior(self, *, given: Values | None = None) -> dict[str, dict[str, Summary]]:
        """Summarise the parameters and targets: by model, then by name.

        With a group's label in `given`, that group's own values are included. If the file states
        `targets`, the key "averaged" has their average over the models.
        """
        return self._call("get_posterior", **_optional(given))

    def draws(
        self, model: str, count: int = 1000, *, given: Values | None = None
    ) -> dict[str, list[float]]:
        """Return joint posterior draws by name, as `pandas.DataFrame` and ArviZ take them."""
        return self._call(
            "draw_posterior", model=model, count=nonzero("count", count), **_optional(given)
        )

    def fit(self) -> dict[str, Fit]:
        """Check each model against the observations, and return its residuals."""
        return self._call("check_fit")

    def sensitivity(self) -> Sensitivity:
        """Return the probabilities under other widths of the priors."""
        return self._call("check_sensitivity")

    def history(self) -> list[Recorded]:
        """List every observation in order of arrival, held and retracted ones included."""
        return all_pages(self._backend, "list_observations", name=self.name)

    def table(self) -> list[dict[str, Value]]:
        """Return the history as flat rows, as `pandas.DataFrame` takes them."""
        return [recorded.row() for recorded in self.history()]

    def log(self) -> list[Entry]:
        """List every call that changed the session, with the probabilities just after it."""
        return all_pages(self._backend, "list_entries", name=self.name)

    def info(self) -> SessionInfo:
        """Return the latest file, the seed and the standing."""
        return self._call("get_session")

    def wait(self, revision: int, seconds: float = 30) -> SessionInfo:
        """Return `info()` as soon as the session moves on from `revision`, or after `seconds`."""
        return self._call("get_session", known_revision=revision, wait_seconds=seconds)

    def export(self) -> str:
        """Return the whole session as text that `Lab.import_session` takes."""
        return self._call("export_session")


def _optional(given: Values | None = None, id: str | int | None = None) -> dict[str, Any]:
    request: dict[str, Any] = {} if given is None else {"given": given}
    if id is not None:
        request["request_id"] = str(id)
    return request


def _choice(
    given: Values | None, fixed: Values | None, candidates: Iterable[Values] | None
) -> dict[str, Any]:
    request = _optional(given)
    if fixed is not None:
        request["fixed"] = fixed
    if candidates is not None:
        # On the wire, an empty list means "any design".
        request["candidates"] = _listed(candidates)
        if not request["candidates"]:
            raise InvalidArgument("candidates: the list is empty. Give at least one design.")
    return request


def _listed(value: Any) -> list[Any]:
    single = isinstance(value, Mapping) or not isinstance(value, Iterable)
    return [value] if single else list(value)


def _readings(responses: Any, design: Any) -> Sequence[Any]:
    """Return one set of responses for each replicate."""
    if isinstance(responses, (list, tuple)):
        return responses or [{}]
    if not isinstance(responses, dict) or not any(map(is_list, responses.values())):
        return [responses]
    if hasattr(design, "items") and any(is_list(value) for _, value in design.items()):
        return [responses]
    columns = list(responses.values())
    if not all(is_list(column) and len(column) == len(columns[0]) > 0 for column in columns):
        raise InvalidArgument("responses: for replicates, give lists of one length, none empty.")
    return [dict(zip(responses, row, strict=True)) for row in zip(*columns, strict=True)]
