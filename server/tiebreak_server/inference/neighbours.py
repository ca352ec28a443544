"""From one optimum, where to look for others: swapped terms, changed signs, and scans."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from tiebreak_server.inference import tuning
from tiebreak_server.inference.density import Density
from tiebreak_server.inference.least_squares import Linearised, solve
from tiebreak_server.modeling.arrays import Array

# A score beyond this is taken to be outside the prior.
_OUTSIDE = 6.0
# A scan covers the prior to this many sds, and first measures the predictions at these nodes.
_NODES = np.linspace(-3.8, 3.8, 97)
# Between two points of a scan, predictions move by this share of their spread over the whole
# scan. For a sinusoid that is five points to each peak of its periodogram.
_SPACING = 0.7
_FEWEST_POINTS = 32


class Starts(NamedTuple):
    """Scores, and which of them stay put while the others adjust. Both are (starts, d)."""

    scores: Array
    held: Array


def _values(density: Density, z: Array) -> Array:
    return np.column_stack(list(density.values(z).values()))


def swaps(density: Density, optimum: Array) -> Starts:
    """Exchange each two parameters, and negate each one, wherever the priors allow.

    If two like terms exchange their rates, periods or positions, the optimiser exchanges the rest.
    """
    d, (values,) = density.d, _values(density, optimum[None])
    i, j = np.triu_indices(d)
    changed, rows = np.tile(values, (len(i), 1)), np.arange(len(i))
    changed[rows, i] = values[j]
    changed[rows, j] = np.where(i == j, -values[i], values[i])
    held = changed != values
    scores = density.scores(changed)
    allowed = (abs(scores) * held < _OUTSIDE).all(axis=1) & held.any(axis=1)
    return Starts(scores[allowed], held[allowed])


def scan(density: Density, optimum: Array, k: int, most: int) -> tuple[Starts, bool]:
    """Return the best peaks of parameter k's profile, and whether `most` points resolved it."""
    grid, resolved = _grid(density, optimum, k, most)
    z = np.tile(optimum, (len(grid), 1))
    z[:, k] = grid
    profile = np.concatenate([_profile(density, z[b], k) for b in density.batches(len(z))])
    padded = np.pad(np.nan_to_num(profile, nan=-np.inf), 1, constant_values=-np.inf)
    (peaks,) = np.nonzero((profile > padded[:-2]) & (profile >= padded[2:]))
    peaks = peaks[np.argsort(-profile[peaks], kind="stable")][: tuning.MOST_PEAKS]
    peaks = peaks[: max(np.sum(profile[peaks] > profile[peaks[:1]] - tuning.FAINT), 3)]
    return Starts(z[peaks], np.tile(np.arange(density.d) == k, (len(peaks), 1))), resolved


def _grid(density: Density, optimum: Array, k: int, most: int) -> tuple[Array, bool]:
    """Space the scores of parameter k by how quickly the predictions change with it."""
    z = np.tile(optimum, (2, len(_NODES), 1))
    z[:, :, k] = _NODES + np.array([[0.0], [1e-7]])
    gap = density.residuals(z).gap
    # Predictions that are wildly off need no resolving.
    typical = np.nanmedian(abs(gap[0]).max(axis=1, initial=0.0)) + 1e-300
    here, there = np.nan_to_num(np.tanh(gap / (3 * typical)))
    spread = np.sqrt(here.var(axis=0).sum()) + 1e-300
    speed = np.linalg.norm(there - here, axis=1) / (1e-7 * spread * _SPACING)
    points = np.maximum(speed[1:], speed[:-1]) * np.diff(_NODES) + _FEWEST_POINTS / len(_NODES)
    length = np.concatenate([[0.0], np.cumsum(points)])
    marks = np.linspace(0, length[-1], int(min(length[-1], most)) + 1)
    return np.interp(marks, length, _NODES), length[-1] <= most


def _profile(density: Density, z: Array, k: int) -> Array:
    """Return the height that one Gauss-Newton step in the other parameters expects to reach."""
    local = Linearised.at(density, z)
    slope = local.location_slope
    slope[:, k] = 0.0
    gradient = np.matvec(slope, local.residual) - z * slope.any(axis=2)
    gain = np.vecdot(gradient, solve(slope @ slope.mT + np.eye(density.d), gradient)) / 2
    return density.height(z) + gain


class Symmetries:
    """The signed permutations of the parameters that are known to leave the likelihood as it is.

    Each is a tuple s, under which parameter i takes sign(s[i]) times parameter |s[i]| - 1.
    """

    def __init__(self, density: Density) -> None:
        self.density = density
        self.group = [tuple(range(1, density.d + 1))]
        self._generators: list[tuple[int, ...]] = []

    @property
    def complete(self) -> bool:
        return len(self.group) <= tuning.MOST_OPTIMA

    def learn(self, optimum: Array, others: Array) -> None:
        """Guess, by matching values, how each of `others` mirrors `optimum`, and test the guess."""
        density, values = self.density, _values(self.density, np.vstack([optimum, others]))
        sizes = np.log(abs(values) + 1e-300)
        guesses = []
        for other, size in zip(values[1:], sizes[1:], strict=True):
            source = optimize.linear_sum_assignment(abs(size[:, None] - sizes[0]) ** 0.5)[1]
            guesses.append(np.where(other * values[0, source] < 0, -1, 1) * (source + 1))
        # Tested away from the optimum too, where two parameters may be equal by chance.
        probe = _values(density, optimum[None] + 0.01 * np.sin(np.arange(1, density.d + 1)))[0]
        tested = np.array([self.group[0], *guesses])
        named = dict(zip(density.model.prior.names, _apply(tested, probe).T, strict=True))
        same, *found = density.log_likelihood_of(named, len(tested))
        for guess, level in zip(guesses, found, strict=True):
            known = tuple(guess.tolist()) in self.group
            if not known and self.complete and abs(level - same) < 1e-9 * (1 + abs(same)):
                self._add(tuple(guess.tolist()))

    def _add(self, generator: tuple[int, ...]) -> None:
        self._generators.append(generator)
        known = set(self.group)
        for element in self.group:
            for step in self._generators:
                product = tuple(_apply(np.array(step), np.array(element)).tolist())
                if product not in known and self.complete:
                    known.add(product)
                    self.group.append(product)

    def images(self, optima: Array) -> Array:
        """Return the mirror images of `optima` that the priors allow, in the same order."""
        if len(self.group) == 1:
            return optima[:0]
        group = np.array(self.group[1:])
        values = np.concatenate([_apply(group, row) for row in _values(self.density, optima)])
        scores = self.density.scores(values)
        return scores[(abs(scores) < max(_OUTSIDE, abs(optima).max())).all(axis=1)]


def _apply(symmetries: Array, values: Array) -> Array:
    return np.sign(symmetries) * values[abs(symmetries) - 1]
