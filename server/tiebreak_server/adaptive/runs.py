"""Judge a live run of many points: as a whole by its typical point, and then point by point."""

import numpy as np

from tiebreak_server.adaptive import screening, surprise
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive.data import Data


def typical_point(belief: Belief, run: Data) -> Data:
    """Return the point whose surprise is the median. If it is wild, the whole run is."""
    middle = np.argsort(surprise.distances(belief.posteriors[belief.leader], run))[
        (len(run) - 1) // 2
    ]
    return run[middle : middle + 1]


def same_point(series: str, run: Data, point: Data) -> Data:
    """Return the point of `run` that lies nearest to `point`."""
    nearest = np.nan_to_num(abs(run.column(series) - point.column(series))).argmin()
    return run[nearest : nearest + 1]


def wild_points(belief: Belief, observation: Observation, run: Data) -> tuple[list[int], Belief]:
    """Return the indices of a run's wild points, and the belief after the others."""
    rows = np.delete(np.arange(len(run)), surprise.absurd_rows(belief.experiment, run))
    after = belief.after(run[rows])
    # A run in which most points surprise says that the models are wrong, not the points.
    if 0 < len(wild := screening.surprising_rows(belief, after, run[rows])) < len(rows) / 2:
        rows = np.delete(rows, wild)
        after = belief.after(run[rows])
    measured = [i for i, point in enumerate(observation.points()) if point]
    return np.delete(measured, rows).tolist(), after
