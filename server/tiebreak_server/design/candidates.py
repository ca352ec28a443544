"""The designs that an adaptive search starts from: all of a region's, or a spread of them."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from tiebreak_server.design.optimiser import Scan
from tiebreak_server.design.region import Region
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.variables import Value
from tiebreak_server.predictive import admission

# A region with no more designs than this is searched in full. They may be sifted, by the
# constraints, from a grid of up to the second size.
_MOST_LISTED, _MOST_SIFTED = 5_000, 2**17
# The number of starting designs, by the number of variables that are free.
_STARTS = {1: 257, 2: 441}
_MANY_STARTS = 729
# Where each design gives many readings, fewer designs start: as many as give this many in all.
_MOST_READINGS, _FEWEST_STARTS = 3_000, 48
# A scan that does not resolve its score is made this many times denser, up to twice.
_DENSER = 8
# Random designs that stand for a region too thin for the lattice.
_SAMPLE = 96
# Enough for a few given values in turn.
_MOST_KEPT = 8


class Candidates:
    """The designs of a scan at which every model is defined."""

    def __init__(self, experiment: Experiment, region: Region, density: int = 1) -> None:
        rng = np.random.default_rng(0)
        sample = region.sample(_SAMPLE, rng)
        self.density, self._experiment, self._region = density, experiment, region
        budget = _STARTS.get(int(region.free.sum()), _MANY_STARTS)
        readings = len(experiment.responses) * experiment.space.points
        budget = density * max(min(budget, _MOST_READINGS // readings), _FEWEST_STARTS)
        listed = max(_MOST_LISTED // max(readings // 8, 1), budget)
        if region.size <= (_MOST_SIFTED if region.constrained else listed):
            every = Scan(region, int(region.size), rng, sample)
            budget = int(region.size) if len(every.unit) <= listed else budget
        scan = Scan(region, budget, rng, sample)
        is_defined = partial(admission.defined, experiment, given=region.given)
        if not (defined := is_defined(region.designs(scan.unit))).all():
            if not defined.any():
                admission.refuse_undefined(experiment, region.designs(scan.unit)[0], region.given)
            scan = Scan(region.where(is_defined), budget, rng, scan.unit[defined][:_SAMPLE])
        self.scan, self.designs = scan, region.designs(scan.unit)
        # A cost that is not above 0 is refused now.
        experiment.space.cost(self.designs, region.given)
        self._denser: Candidates | None = None

    def denser(self) -> "Candidates | None":
        """Return more candidates from the same region, unless these are as many as is useful."""
        free = self._region.free.sum()
        # Each design of a lattice in two variables may need its own solution of the equations.
        solves = free == 2 and any(model.dynamics for model in self._experiment.models)
        if self.scan.complete or free > 2 or self.density >= _DENSER ** (1 if solves else 2):
            return None
        self._denser = self._denser or Candidates(
            self._experiment, self._region, self.density * _DENSER
        )
        return self._denser


def spread(
    experiment: Experiment,
    given: Values,
    fixed: Mapping[str, Value] | None = None,
    previous: Array | None = None,
) -> Candidates:
    """Return the candidates for a measurement after the `previous` one.

    The latest few are kept with the experiment, and freed with it.
    """
    previous = previous if experiment.space.constrains_moves else None
    settings = tuple([(name, float(value)) for name, value in given.items()])
    key = (settings, repr(fixed) if fixed else "", previous is None or previous.tobytes())
    kept = vars(experiment).get("_candidates", {})
    if (found := kept.get(key)) is None:
        found = Candidates(experiment, Region(experiment.space, given, fixed).after(previous))
        # Replaced whole, since threads share an experiment.
        vars(experiment)["_candidates"] = dict([*kept.items(), (key, found)][-_MOST_KEPT:])
    return found
