"""The entry points: solve for a design, score a user's own, and check a file."""

from collections.abc import Callable, Sequence

from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.static.result import Point, Progress, StaticDesign


def solve(
    experiment: Experiment,
    *,
    seed: int | None = None,
    target: float = 0.999,
    runs: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    should_stop: Callable[[], bool] | None = None,
) -> StaticDesign:
    """Return the design with the greatest BKL_r criterion, to an efficiency bound of `target`.

    `seed` defaults to the file's, and is drawn if the file has none. With `runs`, the result has a
    plan in that many whole runs. `should_stop` is polled many times a second; once it returns True,
    `Cancelled` is raised.
    """
    raise NotImplementedError


def evaluate(
    experiment: Experiment,
    points: Sequence[Point],
    *,
    seed: int | None = None,
    target: float = 0.999,
    runs: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    should_stop: Callable[[], bool] | None = None,
) -> StaticDesign:
    """Score a user's design against the optimum. Weights are normalised, and repeats merged."""
    raise NotImplementedError


def check(experiment: Experiment) -> None:
    """Refuse `atoms`, `atom_weights`, `bounds` and `[static]` keys that cannot be right."""
    raise NotImplementedError
