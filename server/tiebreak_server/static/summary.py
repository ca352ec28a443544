"""Put a scored design into the terms of the result."""

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.static import containment
from tiebreak_server.static.comparisons import Pair
from tiebreak_server.static.criterion import Criterion, Rivals
from tiebreak_server.static.peaks import Scan
from tiebreak_server.static.result import Comparison, Curve
from tiebreak_server.static.support import Scored

# A comparison with less than this share of the criterion contributes nothing.
_IDLE = 1e-7
# Drawn atoms are split into this many runs, whose spread gives the sampling error.
_BATCHES = 8
_CURVE_POINTS = 400


def _losses(criterion: Criterion, rivals: Rivals) -> dict[Pair, Array]:
    """Return, for each comparison, each atom's divergence from its best fit."""
    losses: dict[Pair, Array] = {}
    for contest, fits in zip(criterion.contests, rivals, strict=True):
        least = fits.least(len(contest.weights))
        least = np.where(least > contest.floor, least, 0.0)
        losses |= {p: least[span] for p, span in zip(contest.pairs, contest.spans, strict=True)}
    return losses


def comparisons(criterion: Criterion, design: Scored, best: float) -> tuple[Comparison, ...]:
    """Return each comparison's part in `design`. `best` is the criterion of the best design."""
    losses = _losses(criterion, design.rivals)
    means = {p: float(criterion.atoms[p.truth].weights @ losses[p]) for p in criterion.pairs}
    parts = {pair: pair.weight * mean for pair, mean in means.items()}
    total = sum(parts.values()) or 1.0
    idle = [pair for pair, part in parts.items() if part <= _IDLE * best]
    notes = containment.explain(criterion, idle, _IDLE * best)
    return tuple(
        Comparison(p.truth.name, p.rival.name, p.weight, mean, parts[p] / total, notes.get(p, ""))
        for p, mean in means.items()
    )


def sampling_error(criterion: Criterion, rivals: Rivals) -> float:
    """Return the standard error of the criterion, from consecutive runs of each Sobol sequence.

    The whole sequence is more even than independent runs would be, so this errs on the high side.
    """
    losses, variance = _losses(criterion, rivals), 0.0
    for truth, atoms in criterion.atoms.items():
        if atoms.batches is None:
            continue
        loss = sum(pair.weight * losses[pair] for pair in criterion.pairs if pair.truth is truth)
        batch = np.unique(np.floor(atoms.batches * _BATCHES), return_inverse=True)[1]
        means = np.bincount(batch, atoms.weights * loss) / np.bincount(batch, atoms.weights)
        variance += means.var(ddof=1) / len(means) if len(means) > 1 else np.var(loss)
    return float(np.sqrt(variance))


def curves(scan: Scan, rivals: Rivals, design: Scored) -> tuple[Curve, ...]:
    """Return psi along each variable, from the scan and the design's own points."""
    criterion = scan.criterion
    designs = np.vstack([criterion.space.from_unit(scan.unit), design.sites.designs])
    heights = np.concatenate([scan.heights(rivals), criterion.sensitivity(design.sites, rivals)])
    psi = np.minimum(heights, 1e100) - design.value
    found = []
    for i, variable in enumerate(criterion.space.variables):
        if variable.low == variable.high:
            continue
        values, tops = _profile(scan, i, designs[:, i], psi)
        points = [(variable.decode(x), top) for x, top in zip(values, tops, strict=True)]
        if variable.labels:
            points.sort(key=lambda point: variable.labels.index(point[0]))
        places, levels = zip(*points, strict=True)
        found.append(Curve(variable.name, places, levels, variable.log))
    return tuple(found)


def _profile(scan: Scan, index: int, values: Array, psi: Array) -> tuple[list[float], list[float]]:
    """Return the highest point in each of some bins along one variable."""
    region = scan.criterion.region
    variable = region.space.variables[index]
    axis = np.linspace(0, 1, 33) if scan.axes is None else scan.axes[index]
    marks: Array = variable.levels if variable.labels else variable.from_unit(axis)
    marks = np.unique(marks)[:: 1 if variable.labels else 1 + len(marks) // _CURVE_POINTS]
    bins: Array = np.searchsorted((marks[1:] + marks[:-1]) / 2, values)
    order: Array = np.lexsort((-psi, bins))
    best = order[np.flatnonzero(np.diff(bins[order], prepend=-1))]
    best = best[np.isfinite(psi[best])]
    return values[best].tolist(), psi[best].tolist()
