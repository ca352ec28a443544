"""The paper's algorithm: move a shrinking share of the weight to the highest point of psi.

It is an oracle and a baseline. It shares the solver's divergences and rival fits, so a comparison
with it tests, and times, only the search for the design.
"""

import time

import numpy as np

from tiebreak_server.modeling.arrays import quiet
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.static.bkl import Discrimination
from tiebreak_server.static.limits import Clock


@quiet
def vertex_direction(text, target=0.999, seconds=np.inf, points=201):
    """Return the designs, weights, criterion and bound, on a grid over one design variable."""
    end = time.process_time() + seconds
    criterion = Discrimination(Experiment(text), None, np.random.default_rng(0), Clock())
    grid = criterion.at(criterion.space.from_unit(np.linspace(0, 1, points)[:, None]))
    counts = np.zeros(points)
    counts[:: points // 10] = 1
    rivals = None
    while True:
        (used,) = np.nonzero(counts)
        sites, weights = criterion.among(grid, used), counts[used] / counts.sum()
        rivals = rivals or criterion.explore(sites, weights, None, passes=1)
        rivals = criterion.refit(sites, weights, rivals, tolerance=1e-8)
        heights, value = criterion.sensitivity(grid, rivals), criterion.value(rivals)
        if value >= target * heights.max() or time.process_time() > end:
            return sites.designs, weights, value, value / heights.max()
        # One more count is a step of length 1 / (counts + 1).
        counts[heights.argmax()] += 1
