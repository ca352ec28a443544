"""s(x) over the whole region: its peaks, and the curves of psi that the result shows."""

import numpy as np

from tiebreak.results import Curve
from tiebreak_server.design.optimiser import Peaks, Scan
from tiebreak_server.modeling.arrays import Array, blocks
from tiebreak_server.static.criterion import BLOCK, Criterion, DesignPoints, Dual, psi

# What is prepared for a scan is kept between rounds if it has fewer elements than this.
_MOST_KEPT = 8_000_000
_CURVE_POINTS = 400


class SensitivityScan:
    def __init__(self, criterion: Criterion, budget: int) -> None:
        self.criterion = criterion
        self.scan = Scan(criterion.region, budget, criterion.rng, criterion.sample)
        self.designs = criterion.region.designs(self.scan.unit)
        # Samples in another order are the same design, which is scored once.
        self._first = self._copies = np.arange(len(self.designs))
        if criterion.space.has_lists:
            _, self._first, self._copies = np.unique(self.designs, True, True, axis=0)
        self._kept: list[DesignPoints] = []
        if len(self._first) * criterion.width < _MOST_KEPT:
            parts = blocks(len(self._first), criterion.width, BLOCK)
            self._kept = [criterion.at(self.designs[self._first[part]]) for part in parts]
        self._dual, self._heights = None, np.empty(0)

    def heights(self, dual: Dual) -> Array:
        if dual is not self._dual:
            parts = [self.criterion.sensitivity(points, dual) for points in self._kept]
            parts = parts or [self.criterion.sensitivity_at(self.scan.unit[self._first], dual)]
            self._heights = np.hstack(parts)[self._copies.ravel()]
            self._dual = dual
        return self._heights

    def peaks(self, dual: Dual, starts: Array, precision: float, most: int) -> Peaks:
        def score(unit: Array) -> Array:
            return self.criterion.sensitivity_at(unit, dual)

        return self.scan.peaks(self.heights(dual), score, starts, precision, most)


def curves(scan: SensitivityScan, dual: Dual, points: DesignPoints, value: float) -> list[Curve]:
    """Return psi along each variable, from the scan and the design's own points."""
    criterion, designs = scan.criterion, np.vstack([scan.designs, points.designs])
    heights = np.concatenate([scan.heights(dual), criterion.sensitivity(points, dual)])
    excess = psi(np.minimum(heights, 1e100), value) * criterion.reported(value)[1]
    found = []
    space = criterion.space
    for variable, axes, columns in zip(
        space.variables, space.axes_of, space.columns_of, strict=True
    ):
        if variable.low == variable.high or variable.count:
            continue
        values, tops = _profile(scan.scan, axes.start, designs[:, columns.start], excess)
        curve = [(variable.decode(x), top) for x, top in zip(values, tops, strict=True)]
        if variable.labels:
            curve.sort(key=lambda point: variable.labels.index(point[0]))
        places, levels = zip(*curve, strict=True)
        found.append(Curve(variable.name, list(places), list(levels), variable.log))
    return found


def _profile(scan: Scan, index: int, values: Array, psi: Array) -> tuple[list[float], list[float]]:
    """Return the highest point in each of some bins along one variable."""
    variable = scan.region.space.coordinates[index]
    axis = np.linspace(0, 1, 33) if scan.axes is None else scan.axes[index]
    marks = variable.levels if variable.labels else variable.from_unit(axis)
    assert marks is not None
    marks = np.unique(marks)[:: 1 if variable.labels else 1 + len(marks) // _CURVE_POINTS]
    bins = np.searchsorted((marks[1:] + marks[:-1]) / 2, values)
    order = np.lexsort((-psi, bins))
    best = order[np.flatnonzero(np.diff(bins[order], prepend=-1))]
    best = best[np.isfinite(psi[best] + values[best])]
    return values[best].tolist(), psi[best].tolist()
