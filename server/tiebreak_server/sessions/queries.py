"""The service's calls that ask about a session, and change nothing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tiebreak import results
from tiebreak.results import Step
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.results import Request
from tiebreak_server.sessions import history
from tiebreak_server.sessions.cache import Cache
from tiebreak_server.sessions.changes import Values
from tiebreak_server.sessions.live import Live, View
from tiebreak_server.storage import Store

T = TypeVar("T")


class Queries:
    def __init__(self, store: Store, cache: Cache) -> None:
        self.store, self.cache = store, cache

    def _with(self, name: str, read: Callable[[Live], T]) -> T:
        live = self.cache.acquire(name)
        try:
            return read(live)
        finally:
            self.cache.release(live)

    def view(self, name: str) -> View:
        """Return a session's latest record, which needs no plugin."""
        return self._with(name, Live.current)

    def state(self, name: str) -> State:
        """Return a session's latest state."""
        return self._with(name, Live.state)

    # The record

    def list_reservations(self, name: str) -> list[results.Reservation]:
        return [
            results.Reservation(number, dict(reserved.design), dict(reserved.given))
            for number, reserved in self.view(name).record.in_progress.items()
        ]

    def list_observations(
        self, name: str, page_size: int = 0, page_token: str = ""
    ) -> tuple[list[results.Recorded], str]:
        return history.observations(self.store, self.view(name), page_size, page_token)

    def list_entries(
        self, name: str, page_size: int = 0, page_token: str = "", after_revision: int = 0
    ) -> tuple[list[results.Entry], str]:
        return history.entries(self.store, self.view(name), page_size, page_token, after_revision)

    # Questions for the numerics

    def _ask(self, name: str, question: Callable[[State], T]) -> T:
        return self._with(name, lambda live: question(live.state()))

    def suggest(self, name: str, **choice: Any) -> Step:
        request = Request(**choice) if any(choice.values()) else None
        step, notice = self._with(name, lambda live: (live.state().step(request), live.notice))
        return replace(step, message=f"{notice} {step.message}") if notice else step

    def score_designs(self, name: str, designs: Sequence[Values], given: Values) -> list[float]:
        return self._ask(name, lambda state: state.information(designs, given or None)).tolist()

    def predict(
        self, name: str, designs: Sequence[Values], given: Values, level: float
    ) -> dict[str, dict[str, results.Band]]:
        return self._ask(name, lambda state: state.predict(designs, given or None, level or 0.95))

    def check_fit(self, name: str) -> dict[str, results.Fit]:
        return self._ask(name, lambda state: state.fit())

    def check_sensitivity(self, name: str) -> results.Sensitivity:
        return self._ask(name, lambda state: state.sensitivity())

    def get_posterior(
        self, name: str, given: Values | None = None
    ) -> dict[str, dict[str, results.Summary]]:
        return self._ask(name, lambda state: state.posterior(given or None))

    def draw_posterior(
        self, name: str, model: str, count: int, given: Values | None = None
    ) -> dict[str, list[float]]:
        draws = self._ask(name, lambda state: state.draws(model, count or 1000, given or None))
        return {parameter: values.tolist() for parameter, values in draws.items()}
