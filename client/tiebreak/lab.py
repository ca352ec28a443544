"""A lab: the sessions of one server or database, and static designs."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any, Self

from tiebreak.backend import Backend, all_pages, nonzero
from tiebreak.errors import InternalError
from tiebreak.results import Activity, Point, Progress, SessionInfo, StaticDesign
from tiebreak.session import Session
from tiebreak.spec import Spec, spec_text


class Lab:
    """Get one from `tiebreak.connect` or `tiebreak_server.embedded`. Threads may share it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._backend.close()

    def open(self, name: str, spec: Spec | None = None, *, seed: int | None = None) -> Session:
        """Create a session from an experiment file, or resume the one of this name.

        It is an error if the session exists and its latest file differs from `spec` in meaning.
        `seed` overrides the file's.
        """
        if spec is None and seed is None:
            # A read-only token may make this call.
            info = self._backend.call("get_session", name=name)
        else:
            text = "" if spec is None else spec_text(spec)
            info = self._backend.call("open_session", name=name, spec=text, **_seeded(seed))
        return Session(self._backend, info.name)

    def sessions(self) -> list[SessionInfo]:
        """List every session, in order of name."""
        return all_pages(self._backend, "list_sessions")

    def activities(self) -> list[Activity]:
        """List the calls that are at work, and how far each has got."""
        return self._backend.call("list_activities")

    def delete(self, name: str, *, confirm: str = "") -> None:
        """Delete a session and its record, for good. `confirm` must be its name again."""
        self._backend.call("delete_session", name=name, confirm=confirm)

    def import_session(self, archive: str, name: str = "") -> Session:
        """Create a session from the text of `Session.export`, under its own name or `name`."""
        info = self._backend.call("import_session", archive=archive, name=name)
        return Session(self._backend, info.name)

    def static_design(
        self,
        spec: Spec,
        *,
        seed: int | None = None,
        target: float = 0.999,
        runs: int | None = None,
        draws: int | None = None,
        evaluate: Iterable[Point | Mapping[str, Any]] = (),
        progress: Callable[[Progress], None] | None = None,
        timeout: float | None = None,
    ) -> StaticDesign:
        """Return the optimal design for the file's goal, to an efficiency bound of `target`.

        With `runs`, its `plan` is in that many whole runs. `draws` is the number of atoms to draw
        from each continuous prior. `evaluate`, a list of {"design": ..., "weight": ...}, scores
        that design instead. The solve stops after `timeout` seconds, on Ctrl-C, or if `progress`
        raises.
        """
        replies = self._backend.stream(
            "solve_static",
            timeout,
            spec=spec_text(spec),
            target=nonzero("target", target),
            runs=0 if runs is None else nonzero("runs", runs),
            draws=0 if draws is None else nonzero("draws", draws),
            evaluate=evaluate,
            **_seeded(seed),
        )
        with closing(replies):
            for update, result in replies:
                if result:
                    return result
                if update and progress:
                    progress(update)
        raise InternalError("The solve ended without a result.")


def _seeded(seed: int | None) -> dict[str, int]:
    return {} if seed is None else {"seed": seed}
