"""Search for the posterior's modes by optimisation, which owes nothing to the particles.

An attempt climbs from a batch of prior draws, and then hops from its best optimum to neighbouring
ones until that no longer helps. Attempts are repeated until several have reached the same best fit.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from tiebreak_server.inference import laplace, least_squares, neighbours, tuning
from tiebreak_server.inference.cloud import Cloud
from tiebreak_server.inference.density import Density
from tiebreak_server.inference.diagnostics import unseen_share
from tiebreak_server.inference.laplace import Normals
from tiebreak_server.inference.symmetries import Symmetries
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import immutable

# Starts are chosen from this many times as many prior draws.
_CHOICE = 16
# Few starts of natural sizes have every parameter near its place, so many are tried at once.
_NATURAL_STARTS = 64
# Optima whose log likelihoods are this close count as the same fit.
_SAME_FIT = 1.0
# Each hop puts one more term in its place, so few are needed.
_MOST_HOPS = 8
# A hop first tries this many of each scan's peaks.
_FIRST_PEAKS = 5
# An optimum within this many nats of the heaviest has all its neighbours tried.
_HEAVY = 3.0
# The search has settled once less than this share of what fresh starts reach is new to it.
NOVEL = 0.03
# Newton's method refines at least this many of a batch's optima, for at most this many rounds.
_POLISHED, _POLISH_ROUNDS = 3, 60


@immutable()
class Modes:
    optima: Normals
    # The log likelihood that each independent start or attempt reached.
    reached: Array
    # False if a scan was too coarse, or hops were still rising when they were cut short.
    resolved: bool
    # If the search did not settle: the optima of one more batch of starts, kept apart as a test.
    held_out: Normals
    # The scores of the best point, if any, at which the noise has shrunk to rounding error.
    exact_fit: Array | None

    def confirms(self, level: float, samples: Sequence[Cloud]) -> bool:
        """Return whether this log likelihood was reached twice, or no climb ended below it."""
        tempered = sum(cloud.log_likelihood[cloud.weights.argmax()] >= level for cloud in samples)
        lower = (self.reached > -np.inf) & (self.reached < level)
        return bool(np.sum(self.reached >= level) + min(tempered, 1) > 1) or not lower.any()


class Search:
    """One search, which may use the budget up to the share `until`."""

    def __init__(self, density: Density, rng: np.random.Generator, until: float) -> None:
        self.density, self.rng, self.until = density, rng, until
        d = density.d
        self.optima = Normals(np.empty((0, d)), np.empty(0), np.empty((0, d, d)))
        self.symmetries = Symmetries(density)
        self.reached: list[float] = []
        # The log likelihood of each optimum that has been hopped from, and the best that led to.
        self._hops: dict[float, float] = {}
        # The peaks that the scans from each of those optima found, and that are still untried.
        self._lesser: dict[float, neighbours.Starts] = {}
        self._explored: list[float] = []
        self._resolved = True
        # Whether starts take their sizes from the data, which the prior's draws proved to need.
        self._natural = False
        self._exact_fits = self._held_out = self.optima
        # Only a table has the time for very many optima.
        roomy = density.budget.allowed >= tuning.HARD_WORK
        self._room = tuning.MOST_HEAVY_OPTIMA if roomy else tuning.MOST_OPTIMA

    def follow(self, known: Array) -> Modes:
        """Only climb from `known` points, such as the optima before the latest reading."""
        self._room = max(self._room, len(known))
        self._climb(known)
        return self._result()

    def run(self, known: Array, suspect: bool) -> Modes:
        """Climb from `known` points and from the prior, and hop from the best that they reach.

        suspect: whether there are signs of a peak that the prior's draws would all miss.
        """
        starts, settled = tuning.FIRST_STARTS, True
        found = self._climb(np.vstack([self._starts(starts), known]), independent=starts)
        novelty = 1.0
        if len(self.optima) and (suspect or not (self._is_unanimous() and self._is_pinned())):
            found = self._try_natural_sizes() or found
        while len(self.optima) and not self._exact_fit_leads():
            if len(self.reached) == starts and self._is_unanimous():
                break
            if len(found):
                self._hop_from(found[:1])
            self._explore()
            self._mirror()
            mirrors = len(self.optima) <= len(self.symmetries.group) < self._room
            settled = mirrors or novelty < NOVEL
            # A likelihood that is 0 nearly everywhere gives starts from the prior nothing to climb.
            futile = not len(found) or self.optima.heights[0] < -tuning.LARGEST
            if (futile and starts > tuning.FIRST_STARTS) or self._suffices(settled):
                break
            starts, before = min(2 * starts, tuning.MOST_STARTS), self.optima
            found = self._climb(self._starts(starts), independent=starts)
            novelty = unseen_share(found, before.centres, before)
        if not settled:
            self._held_out = self._optima_from(self._starts(max(starts, 2 * tuning.FIRST_STARTS)))[
                0
            ]
        return self._result()

    def _is_pinned(self) -> bool:
        """Return whether the data narrow the best optimum in every direction, as on no plateau."""
        return bool(np.linalg.norm(self.optima.factors[0], 2) ** 2 < tuning.LOOSE)

    def _try_natural_sizes(self) -> Normals | None:
        """If only such starts reach the best fit, keep to them, and return what they found."""
        self._natural = True
        found, levels = self._optima_from(self._starts(_NATURAL_STARTS))
        self._keep(found)
        level = self.optima.log_likelihoods[0] - _SAME_FIT
        self._natural = bool(not self._hits() and np.any(levels > level))
        self.reached += levels.tolist() * self._natural
        return found if self._natural else None

    def _suffices(self, settled: bool) -> bool:
        hits, used = self._hits(), self.density.budget.used / self.until
        return used > 1 or (settled and (hits >= tuning.ENOUGH_HITS or (hits > 2 and used > 0.4)))

    def _result(self) -> Modes:
        exact_fit = self._exact_fits.centres[0] if len(self._exact_fits) else None
        return Modes(self.optima, np.array(self.reached), self._resolved, self._held_out, exact_fit)

    def _exact_fit_leads(self) -> bool:
        return bool(np.any(self._exact_fits.heights > self.optima.heights[0]))

    def _is_unanimous(self) -> bool:
        """Return whether nearly all starts met at one optimum, and no scan could find another."""
        model = self.density.model
        jumps = model.oscillates or any(m.family.discrete for m in model.prior.marginals.values())
        return len(self.optima) == 1 and self._hits() >= 0.9 * len(self.reached) and not jumps

    def _hits(self) -> int:
        """Return how many independent starts reached the best fit."""
        return int(np.sum(np.array(self.reached) > self.optima.log_likelihoods[0] - _SAME_FIT))

    def _starts(self, count: int) -> Array:
        """Return prior draws: the most promising, and as many again chosen blindly."""
        density = self.density
        z = sobol.normal(density.d, _CHOICE * count, self.rng).T
        z = neighbours.natural(density, z, self.rng) if self._natural else z
        promise = neighbours.likeness(density, z) if self._natural else density.height(z)
        best = np.argsort(-promise, kind="stable")[: count // 2]
        promise[best] = -np.inf
        others = np.argsort(promise == -np.inf, kind="stable")[: count - len(best)]
        z = z[np.concatenate([best, others])]
        # The prior would pull a start of natural sizes away before it has come to fit.
        return least_squares.climb(density, z, self.until, pull=0.0) if self._natural else z

    def _climb(self, starts: Array, held: Array | None = None, *, independent: int = 0) -> Normals:
        """Return the optima that `starts` lead to, and add them to those known."""
        if not len(starts):
            return self.optima[:0]
        found, levels = self._optima_from(starts, held)
        self.reached += levels[:independent].tolist()
        self._keep(found)
        return found

    def _optima_from(self, starts: Array, held: Array | None = None) -> tuple[Normals, Array]:
        """Return the distinct optima, and the log likelihood that each start reached."""
        density = self.density
        z = least_squares.climb(density, starts, self.until, held)
        ends, resolved = least_squares.approximate(density, z)
        levels = ends.log_likelihoods
        exact_fits = self._exact_fits + ends[~resolved & (ends.heights > -np.inf)]
        self._exact_fits = exact_fits[np.argsort(-exact_fits.heights)[:1]]
        (chosen,) = np.nonzero(resolved & (ends.heights > -np.inf))
        chosen = chosen[np.argsort(-ends.heights[chosen], kind="stable")]
        found = ends[chosen]
        if self._needs_newton():
            found = self._polished(found)
            if density.readings <= density.d:
                levels[chosen] = found.log_likelihoods
        return found.distinct(), levels

    def _polished(self, ends: Normals) -> Normals:
        """Take the highest of `ends` further by Newton's method, as many as the budget allows."""
        density = self.density
        # With few readings the Gauss-Newton covariances are too wide to tell optima apart.
        ends = ends.distinct() if density.readings > density.d else ends
        affordable = density.budget.allowed / (2000 * density.d**2 * density.cost)
        count = max(int(affordable), _POLISHED)
        return laplace.fit(density, ends[:count], _POLISH_ROUNDS, self.until) + ends[count:]

    def _needs_newton(self) -> bool:
        """Return whether Gauss-Newton curvature may be far from the posterior's own."""
        density = self.density
        plain = all(family.gaussian for family in density.model.families.values())
        whole = density.readings == len(density.data) * len(density.exact)
        return not (plain and whole and density.readings > density.d) or bool(
            density.model.correlated
        )

    def _keep(self, found: Normals) -> None:
        optima = (self.optima + found).distinct()
        behind = optima.log_masses.max(initial=-np.inf) - optima.log_masses
        order = np.argsort(behind, kind="stable")
        rank, masses = np.argsort(order), np.exp(-behind[order])
        remaining = np.cumsum(masses[::-1])[::-1][rank] / masses.sum()
        kept = (behind < tuning.FAINT) & (rank < tuning.MOST_OPTIMA)
        kept |= (remaining > NOVEL / 10) & (rank < self._room)
        kept[:1] = True
        self.optima = optima[kept]

    def _hop_from(self, best: Normals) -> None:
        """Hop while that leads higher. Where it does, the end counts as one more start's."""
        path, first = [], best.log_likelihoods[0]
        while True:
            level = float(best.log_likelihoods[0])
            if earlier := _among(level, self._hops):
                level = self._hops[earlier[0]]
                break
            path.append(level)
            hopped = self._hop(best.centres[0], level)
            if not len(hopped) or hopped.heights[0] < best.heights[0] + 0.1:
                break
            best = hopped[:1]
            if len(path) == _MOST_HOPS:
                self._resolved, level = False, float(best.log_likelihoods[0])
                break
        self._hops |= dict.fromkeys(path, level)
        self.reached += [level] * bool(level > first + _SAME_FIT)

    def _hop(self, optimum: Array, level: float) -> Normals:
        density = self.density
        most = max(int(tuning.SCAN_WORK / (density.cost * (2 * density.d + 3))), tuning.SCAN_POINTS)
        first, rest = [neighbours.swaps(density, optimum)], []
        for k in range(density.d):
            peaks, resolved = neighbours.scan(density, optimum, k, most)
            first.append(peaks.part(slice(_FIRST_PEAKS)))
            rest.append(peaks.part(slice(_FIRST_PEAKS, None)))
            self._resolved &= resolved or not density.model.oscillates
        found = self._climb(*map(np.concatenate, zip(*first, strict=True)))
        self._lesser[level] = neighbours.Starts(*map(np.concatenate, zip(*rest, strict=True)))
        alike = abs(found.log_likelihoods - level) < _SAME_FIT
        self.symmetries.learn(optimum, found.centres[alike])
        return found

    def _explore(self) -> None:
        """Try every neighbour of the heaviest optima, since they may share the mass with many."""
        for explored in range(_MOST_HOPS):
            masses, levels = self.optima.log_masses, self.optima.log_likelihoods
            waiting = [
                k
                for k in np.argsort(-masses, kind="stable")
                if masses[k] > masses.max() - _HEAVY and not _among(levels[k], self._explored)
            ]
            if not waiting or (explored and self.density.budget.used > 0.6 * self.until):
                return
            level = float(levels[waiting[0]])
            self._explored.append(level)
            if not _among(level, self._lesser):
                self._hop(self.optima.centres[waiting[0]], level)
            self._climb(*self._lesser[_among(level, self._lesser)[0]])
            # Only oscillation gives a scan many peaks.
            if not self.density.model.oscillates:
                return

    def _mirror(self) -> None:
        """Add the optima's images under the symmetries, for as many as there is room."""
        room = (tuning.MOST_OPTIMA + self._room) // len(self.symmetries.group) + 1
        heaviest = np.argsort(-self.optima.log_masses, kind="stable")[:room]
        if len(z := self.symmetries.images(self.optima.centres[heaviest])):
            self._keep(least_squares.approximate(self.density, z)[0])


def _among(level: float, levels: Iterable[float]) -> list[float]:
    """Return those log likelihoods that show the same optimum as `level`, or a mirror image."""
    return [other for other in levels if abs(other - level) < 0.05]
