"""From one optimum, where to look for others: swapped terms, changed signs, and scans."""

from typing import NamedTuple

import numpy as np
from scipy import special

from tiebreak_server.inference import tuning
from tiebreak_server.inference.density import OUTSIDE, Density
from tiebreak_server.inference.least_squares import Linearised, solve
from tiebreak_server.modeling.arrays import Array

# A scan covers the prior to this many sds. It first measures the predictions at a few nodes, and
# if it turns out to be a long one, at many, since their pace may differ vastly across the prior.
_SCANNED, _FEW_NODES, _MANY_NODES, _LONG_SCAN = 3.8, 64, 512, 256
# A scan may leave this share of the prior unresolved: periods next to 0 have no end of peaks.
_UNRESOLVED = 0.03
# Between two points of a scan, predictions move by this share of their spread over the whole
# scan. For a sinusoid that is five points to each peak of its periodogram.
_SPACING = 0.7
_FEWEST_POINTS = 32
# The share of the parameters that `natural` changes.
_NATURAL = 0.85


class Starts(NamedTuple):
    """Scores, and which of them stay put while the others adjust. Both are (starts, d)."""

    scores: Array
    held: Array

    def part(self, rows: slice) -> "Starts":
        return Starts(self.scores[rows], self.held[rows])


def swaps(density: Density, optimum: Array) -> Starts:
    """Exchange each two parameters, and negate each one, wherever the priors allow.

    If two like terms exchange their rates, periods or positions, the optimiser exchanges the rest.
    """
    d, (values,) = density.d, density.value_rows(optimum[None])
    i, j = np.triu_indices(d)
    changed, rows = np.tile(values, (len(i), 1)), np.arange(len(i))
    changed[rows, i] = values[j]
    changed[rows, j] = np.where(i == j, -values[i], values[i])
    held = changed != values
    scores = density.scores(changed)
    allowed = (abs(scores) * held < OUTSIDE).all(axis=1) & held.any(axis=1)
    return Starts(scores[allowed], held[allowed])


def natural(density: Density, z: Array, rng: np.random.Generator) -> Array:
    """Give most parameters of these prior draws a size that occurs in the data.

    Under a vague prior, a position is seldom among the settings, or a rate near their reciprocal.
    Nothing then changes with it, so no climb can lead there.
    """
    data = density.data
    settings = data.rows[:, : len(data.variables)].ravel()
    readings = np.concatenate([np.ravel(y) for _, y in data.readings.values()])
    kinds = [settings, settings, 1 / settings, readings, np.ones(1)]
    sizes = np.choose(
        rng.integers(len(kinds), size=z.shape), [rng.choice(k, z.shape) for k in kinds]
    )
    sizes *= np.exp(rng.standard_normal(z.shape) * rng.integers(2, size=z.shape))
    scores = density.scores(np.nan_to_num(sizes) * rng.choice([1, 1, -1], z.shape))
    return np.where((abs(scores) < OUTSIDE) & (rng.random(z.shape) < _NATURAL), scores, z)


def likeness(density: Density, z: Array) -> Array:
    """Return how nearly each point's curve has the readings' shape; -inf if flat or undefined.

    A climb soon mends a curve's level, size and noise, which would dominate its likelihood.
    """
    if not density.readings:
        return density.height(z)
    curves = shapes(density.observed - density.residuals(z).gap)
    return np.fmax(abs(curves @ density.observed), -np.inf)


def shapes(curves: Array) -> Array:
    """Return the curves centred and of length 1; NaN for those that are flat or undefined."""
    offsets = curves - curves.mean(axis=1, keepdims=True)
    length = np.linalg.norm(offsets, axis=1)
    varied = (length > 1e-9 * abs(curves).max(axis=1)) & (length < np.inf)
    return offsets / np.where(varied, length, np.nan)[:, None]


def scan(density: Density, optimum: Array, k: int, most: int) -> tuple[Starts, bool]:
    """Return the best peaks of parameter k's profile, and whether `most` points resolved it."""
    grid, resolved = _grid(density, optimum, k, most, _FEW_NODES)
    if long := len(grid) > _LONG_SCAN:
        grid, resolved = _grid(density, optimum, k, most, _MANY_NODES)
    z = np.tile(optimum, (len(grid), 1))
    z[:, k] = grid
    profile = _profile(density, z, k, long) if density.readings else density.height(z)
    padded = np.pad(np.nan_to_num(profile, nan=-np.inf), 1, constant_values=-np.inf)
    (peaks,) = np.nonzero((profile > padded[:-2]) & (profile >= padded[2:]))
    peaks = peaks[np.argsort(-profile[peaks], kind="stable")][: tuning.MOST_PEAKS]
    peaks = peaks[: max(np.sum(profile[peaks] > profile[peaks[:1]] - tuning.FAINT), 3)]
    return Starts(z[peaks], np.tile(np.arange(density.d) == k, (len(peaks), 1))), resolved


def _grid(density: Density, optimum: Array, k: int, most: int, count: int) -> tuple[Array, bool]:
    """Space the scores of parameter k by how quickly the predictions change with it."""
    nodes = np.linspace(-_SCANNED, _SCANNED, count)
    z = np.tile(optimum, (2, len(nodes), 1))
    z[:, :, k] = nodes + np.array([[0.0], [1e-7]])
    gap = density.residuals(z).gap
    # Predictions that are wildly off need no resolving.
    worst = abs(gap[0]).max(axis=1, initial=0.0)
    typical = np.median(worst[~np.isnan(worst)] if np.isfinite(worst).any() else 1.0) + 1e-300
    here, there = np.nan_to_num(np.tanh(gap / (3 * typical)))
    spread = np.sqrt(here.var(axis=0).sum()) + 1e-300
    speed = np.linalg.norm(there - here, axis=1) / (1e-7 * spread * _SPACING)
    wanted = np.maximum(speed[1:], speed[:-1]) * np.diff(nodes) + _FEWEST_POINTS / len(nodes)
    if not speed.any():
        # Predictions that move only by jumps, as at a change point, may jump at every reading.
        jumps = (np.diff(here, axis=0) ** 2).sum(axis=1)
        wanted += 2 * min(density.readings, 500) * jumps / (jumps.sum() + 1e-300)
    # If there are too many, the most demanding stretches go short.
    ordered = np.sort(wanted)
    totals = np.cumsum(ordered) + ordered * np.arange(len(ordered))[::-1]
    cap = ordered[max(int(np.searchsorted(totals, most)) - 1, 0)]
    length = np.concatenate([[0.0], np.cumsum(np.minimum(wanted, cap))])
    marks = np.linspace(0, length[-1], int(min(length[-1], most)) + 1)
    unresolved = np.diff(special.ndtr(nodes)) @ (wanted > 2 * min(cap, most / 2))
    return np.interp(marks, length, nodes), unresolved < _UNRESOLVED


def _profile(density: Density, z: Array, k: int, long: bool) -> Array:
    """Return the height that one Gauss-Newton step in the other parameters expects to reach."""
    tried = Linearised.at(density, z[:: len(z) // 4])
    effects = tried.location_slope * np.exp(tried.log_scale)[:, None]
    # Only the parameters of the scanned term have an effect that changes along the scan.
    varies = np.ptp(effects, axis=0).max(axis=1) > 1e-3 * abs(effects).max(axis=(0, 2))
    varies |= not long or np.ptp(tried.log_scale, axis=0).max() > 1e-3
    others, gains = np.arange(density.d) != k, []
    for batch in density.batches(len(z)):
        local = Linearised.at(density, z[batch], varies & others)
        slope = np.tile(tried.location_slope[0] * others[:, None], (len(local.residual), 1, 1))
        slope[:, varies & others] = local.location_slope
        gradient = np.matvec(slope, local.residual) - z[batch] * slope.any(axis=2)
        gains.append(np.vecdot(gradient, solve(slope @ slope.mT + np.eye(density.d), gradient)) / 2)
    return density.height(z) + np.concatenate(gains)
