"""Stated limits on a static solve, and the clock that enforces those on time."""

import time
from collections.abc import Callable

from tiebreak.errors import Cancelled
from tiebreak_server.modeling import work
from tiebreak_server.modeling.limits import Limit

FITS = Limit("rival fits (atoms x rivals, summed over the models)", 100_000)
FIT_VALUES = Limit("rival fits x (parameters + 1)^2 x responses", 10_000_000)
ATOM_VALUES = Limit("atoms x (parameters + 1)^2, summed over the models", 500_000)
POINTS = Limit("distinct points in a design to evaluate", 2_000)
RUNS = Limit("runs", 100_000)
ROUNDS = Limit("rounds of a static solve", 400)
# At the first, the search ends and its design is certified. At the second, the solve is given up.
SEARCH_SECONDS = Limit("seconds of search in a static solve", 300)
SECONDS = Limit("seconds of a static solve", 600)


class Clock:
    def __init__(self, should_stop: Callable[[], bool] | None = None) -> None:
        self._should_stop = should_stop
        self._start = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    @property
    def late(self) -> bool:
        return self.seconds > SEARCH_SECONDS.most

    def tick(self) -> None:
        """Raise if the solve must end. Called before each block of model evaluations."""
        work.checkpoint()
        if self._should_stop and self._should_stop():
            raise Cancelled("The static solve was cancelled.")
        SECONDS.check(self.seconds, "Use fewer atoms, draws or comparisons; this problem is")
