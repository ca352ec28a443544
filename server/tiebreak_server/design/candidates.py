"""The designs that an adaptive search starts from: all of a region's, or a spread of them."""

from collections.abc import Mapping
from functools import lru_cache, partial

import numpy as np

from tiebreak_server.design.optimiser import Scan
from tiebreak_server.design.region import Region
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.predictive import admission

# Names and encoded values, in a form that can key a cache.
_Settings = tuple[tuple[str, float], ...]

# A region with no more designs than this is searched in full. They may be sifted, by the
# constraints, from a grid of up to the second size.
_MOST_LISTED, _MOST_SIFTED = 5_000, 2**17
# The number of starting designs, by the number of variables that are free.
_STARTS = {1: 257, 2: 441}
_MANY_STARTS = 729
# Random designs that stand for a region too thin for the lattice.
_SAMPLE = 96


class Candidates:
    """The designs of a scan at which every model is defined."""

    def __init__(self, experiment: Experiment, region: Region) -> None:
        rng = np.random.default_rng(0)
        sample = region.sample(_SAMPLE, rng)
        budget = _STARTS.get(int(region.free.sum()), _MANY_STARTS)
        if region.size <= (_MOST_SIFTED if region.constrained else _MOST_LISTED):
            every = Scan(region, int(region.size), rng, sample)
            budget = int(region.size) if len(every.unit) <= _MOST_LISTED else budget
        scan = Scan(region, budget, rng, sample)
        is_defined = partial(admission.defined, experiment, given=region.given)
        if not (defined := is_defined(region.designs(scan.unit))).all():
            if not defined.any():
                admission.refuse_undefined(experiment, region.designs(scan.unit)[0], region.given)
            scan = Scan(region.where(is_defined), budget, rng, scan.unit[defined][:_SAMPLE])
        self.scan, self.designs = scan, region.designs(scan.unit)
        # A cost that is not above 0 is refused now.
        experiment.space.cost(self.designs, region.given)


def spread(
    experiment: Experiment,
    given: Values,
    fixed: Mapping[str, float] | None = None,
    previous: Array | None = None,
) -> Candidates:
    """Return the candidates for a measurement after the `previous` one."""
    moved = previous is not None and experiment.space.constrains_moves
    settings = tuple([(name, float(value)) for name, value in given.items()])
    return _spread(
        experiment, settings, tuple((fixed or {}).items()), tuple(previous) if moved else ()
    )  # type: ignore[arg-type]


@lru_cache(maxsize=128)
def _spread(
    experiment: Experiment, given: _Settings, fixed: _Settings, previous: tuple[float, ...]
) -> Candidates:
    region = Region(experiment.space, {name: np.array(x) for name, x in given}, dict(fixed))
    return Candidates(experiment, region.after(np.array(previous) if previous else None))
