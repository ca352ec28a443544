"""Estimate one group's likelihood for every particle, with as many nodes as each needs.

A pilot sample shows how many nodes a particle needs, and other nodes then give the estimate.
Judging a sample by its own variance would discard just those that happened on a heavy weight, and
that bias would add up over the groups.
"""

from typing import NamedTuple

import numpy as np

from tiebreak_server.modeling.arrays import Array, blocks, kernel
from tiebreak_server.modeling.compiling import larger
from tiebreak_server.predictive.groups.integrand import Integrand
from tiebreak_server.predictive.groups.laplace import Peaks
from tiebreak_server.predictive.groups.pool import Pool

# The pool's columns, and the cells of a column by the number of effects. A particle uses one
# column or a few, and all the particles together use the whole pool. There are twice the
# cells where nodes are cheap, and eight times for a periodic likelihood.
_COLUMNS = 64
_CELLS = {1: 16, 2: 32, 3: 64, 4: 128, 5: 128, 6: 128}
# The most columns for a particle, beyond which its own nodes are cheaper: where the likelihood must
# be computed for each particle, and where it need not be.
_MOST_DEAR, _MOST_CHEAP = 4, 16
# Fewer particles than this are each estimated several times, which also gives enough draws.
FEWEST = 1024
# The relative variance that an estimate aims for. Fifty groups then leave most of the particles'
# effective number, and the estimate of that variance errs on the high side.
_VARIANCE = 0.008
# An estimate with more variance than this rests on one or two nodes.
_LOST = 0.5
# A particle for which a group is this many nats less likely than for the best gets no extra nodes.
_NEGLIGIBLE = 25.0
# Own nodes come in sixes: so many in the pilot, and in each later attempt.
_SIXTHS = (4, 8, 32, 128)
# So many particles search for their peak twice. If more than this share then show a peak that
# their nodes miss, no particle's own nodes are trusted.
_TWINS, _MISSED = 48, 0.1
_GOLDEN = (5**0.5 - 1) / 2


class Integral(NamedTuple):
    # log p(rows | particle); NaN if the model is undefined at every node.
    log_likelihood: Array
    # For each particle, the variance that it has in common with the others, and whether it is lost.
    doubts: Array
    # Coordinates from the group's posterior, (effects, copies * particles), and each copy's share.
    draws: Array
    shares: Array

    def draw_for(self, chosen: Array) -> Array:
        size = len(self.log_likelihood)
        below = self.shares.reshape(-1, size)[:, chosen].cumsum(axis=0) < 0.5
        return self.draws[:, below.sum(axis=0) * size + chosen]


def copies(size: int) -> int:
    return -(-FEWEST // size)


def effort_for(groups: int) -> int:
    """Return the factor on the number of nodes, since the groups' variances add up."""
    return 1 if groups <= 64 else 2 if groups <= 256 else 4


def integrate(integrand: Integrand, size: int, effort: int, rng: np.random.Generator) -> Integral:
    estimates = _Estimates(integrand, size, effort, rng)
    if len(unserved := estimates.from_pool()):
        estimates.from_peaks(unserved)
    logs = estimates.logs.reshape(-1, size)
    top = np.fmax.reduce(logs, axis=0)
    shares = np.where(top > -np.inf, np.nan_to_num(np.exp(logs - top)), 1.0)
    total = shares.sum(axis=0)
    shares /= total
    common, variance = (
        (shares * x.reshape(-1, size)).sum(axis=0) for x in (estimates.common, estimates.variances)
    )
    doubts = np.array([common, variance > _LOST], dtype=np.float32)
    draws = integrand.uncentred(integrand.shared(np.arange(logs.size)), estimates.draws)
    return Integral(top + np.log(total / len(logs)), doubts, np.array(draws), shares.ravel())


class _Estimates:
    """An estimate for each copy of each particle."""

    def __init__(
        self, integrand: Integrand, size: int, effort: int, rng: np.random.Generator
    ) -> None:
        self._integrand, self._rng, self._cells = integrand, rng, _CELLS[integrand.dimensions]
        self._cells *= effort * (8 if integrand.oscillates else 1 if integrand.direct else 2)
        self._wanted, self._sixths = _VARIANCE / effort, tuple(effort * n for n in _SIXTHS)
        self._pool = pool = Pool(integrand, size, _COLUMNS, self._cells, rng)
        count = size * copies(size)
        self.logs, self.variances, self.common = np.zeros((3, count))
        self.logs[:] = -np.inf
        self.draws = np.empty((integrand.dimensions, count))
        self._marks = (rng.random() + _GOLDEN * np.arange(count)) % 1
        # The part of each node's log weight that is the same for all particles.
        self._log_weights = -pool.log_density
        if not integrand.direct:
            self._log_weights += integrand.log_likelihood({}, pool.nodes[:, :, None])[:, 0]

    def from_pool(self) -> Array:
        """Estimate from shared nodes wherever few enough will do. Return the other copies."""
        waiting, integrand = np.arange(len(self.logs)), self._integrand
        most = _MOST_DEAR if integrand.direct and not integrand.oscillates else _MOST_CHEAP
        if np.median(self._columns_needed(waiting[:_COLUMNS], 1)) > 4 * most:
            return waiting
        needed = self._columns_needed(waiting, 1)
        # A short pilot condemns some by chance. While they are few, a longer one costs little.
        (doubtful,) = np.nonzero(needed > most)
        if 0 < len(doubtful) < len(waiting) / (8 if integrand.direct else 2):
            needed[doubtful] = self._columns_needed(doubtful, 8)
            most = max(most, _MOST_CHEAP) if len(doubtful) < len(waiting) / 16 else most
        for columns in (1 << power for power in range(most.bit_length())):
            (chosen,) = np.nonzero((needed <= columns) & ((needed > columns / 2) | (columns == 1)))
            if len(chosen):
                found, picked = self._weigh(chosen, self._table(columns))
                self._keep(chosen, found, self._pool.nodes.reshape(len(self.draws), -1)[:, picked])
                self.common[chosen] *= columns
        return waiting[needed > most]

    def _table(self, columns: int) -> Array:
        """Return the pool's nodes in rows that each join some columns, cell by cell."""
        table = np.arange(_COLUMNS * self._cells).reshape(-1, columns, self._cells)
        return table.swapaxes(1, 2).reshape(len(table), -1)

    def _columns_needed(self, chosen: Array, columns: int) -> Array:
        """Run a pilot on half the nodes of some columns."""
        table = self._table(columns)
        (logs, variances), _ = self._weigh(chosen, np.vstack([table[::2, ::2], table[1::2, 1::2]]))
        # In one dimension, strata make the variance fall at least as the square of their number.
        power = 0.5 if len(self.draws) == 1 else 1.0
        needed = (variances / self._wanted) ** power * columns / 2
        return np.where((logs > -np.inf) & (variances < _LOST), needed, np.inf)

    def _weigh(self, chosen: Array, table: Array) -> tuple[Array, Array]:
        """Deal the `chosen` at random to the rows of a table of the pool's nodes. Return their
        log estimates and variances, and the node that each has drawn."""
        integrand, table = self._integrand, table[: len(chosen)]
        seats = self._rng.permutation(len(chosen))
        grid = np.resize(chosen, (len(table), -(-len(chosen) // len(table))))
        grid.put(seats, chosen)
        nodes = self._pool.nodes.reshape(len(self.draws), -1)[:, table][:, :, None]
        found, picked = np.empty((2, *grid.shape)), np.empty(grid.shape, dtype=np.intp)
        for block in blocks(len(grid), grid.shape[1] * table.shape[1]):
            shared, x = integrand.shared(grid[block, :, None]), nodes[:, block]
            log_weights = np.empty((*grid[block].shape, table.shape[1]))
            fixed = self._log_weights.take(table[block, None])
            np.add(integrand.log_density(shared, x), fixed, out=log_weights)
            if integrand.direct:
                log_weights += integrand.log_likelihood(shared, x)
            summary, places = _summary(
                log_weights.reshape(-1, table.shape[1]), self._marks[grid[block]].ravel()
            )
            found[:, block] = summary.reshape(2, -1, grid.shape[1])
            picked[block] = np.take_along_axis(table[block], places.reshape(-1, grid.shape[1]), 1)
        return found.reshape(2, -1)[:, seats], picked.take(seats)

    def from_peaks(self, chosen: Array) -> None:
        """Estimate from each copy's own nodes, with more and more until a pilot says enough."""
        checked = np.arange(min(len(chosen), _TWINS))
        peaks = Peaks(self._integrand, self._pool, np.concatenate([chosen, chosen[checked]]))
        self._sample_peaks(peaks, chosen)
        if (
            peaks.misses(checked, checked + len(chosen), self.logs[chosen[checked]]).mean()
            > _MISSED
        ):
            self.variances[chosen] = 1.0

    def _sample_peaks(self, peaks: Peaks, chosen: Array) -> None:
        waiting, last = np.arange(len(chosen)), np.zeros(len(chosen), dtype=bool)
        for attempt, sixth in enumerate(self._sixths):
            for block in blocks(len(waiting), 6 * sixth):
                which = waiting[block]
                log_weights, nodes, scores = peaks.sample(which, sixth, self._rng)
                found, places = _summary(log_weights.copy(), self._marks[chosen[which]])
                self._keep(chosen[which], found, nodes[:, np.arange(len(which)), places])
                if (poor := (found[1] > 4 * self._wanted) & ~last[block]).any():
                    peaks.refit(which[poor], log_weights[poor], scores[:, poor])
            waiting = waiting[~last]
            if not len(waiting):
                return
            later = self._sixths[attempt + 1 :]
            last = self._is_enough(chosen[waiting], later[0] / sixth, later[1:])

    def _is_enough(self, chosen: Array, growth: float, later: tuple[int, ...]) -> Array:
        """Return whether the next attempt is to be the last, for each of the `chosen`."""
        logs, variances = self.logs[chosen], self.variances[chosen]
        wanting = (variances > growth * self._wanted) & (
            logs > np.fmax.reduce(self.logs) - _NEGLIGIBLE
        )
        # Each attempt may cost about what the second would for all; the worst estimates go first.
        room = len(self.logs) * self._sixths[2] // (2 * later[0]) if later else 0
        enough = np.ones(len(chosen), dtype=bool)
        enough[np.argsort(-variances * wanting, kind="stable")[: min(room, wanting.sum())]] = False
        return enough

    def _keep(self, chosen: Array, found: Array, draws: Array) -> None:
        self.logs[chosen], self.variances[chosen] = found
        self.common[chosen], self.draws[:, chosen] = found[1] / _COLUMNS, draws


def _summary(log_weights: Array, marks: Array) -> tuple[Array, Array]:
    """Return each row's log mean weight and its relative variance, and the node at which its
    cumulative weight passes the mark. `log_weights` is used up."""
    found, places = np.empty((2, len(marks))), np.empty(len(marks), dtype=np.intp)
    _subtract_tops(log_weights, found[0])
    _summarise(np.exp(log_weights, out=log_weights), marks, found, places)
    return found, places


@kernel
def _subtract_tops(log_weights: Array, tops: Array) -> None:
    """A node at which the model is undefined has no weight, and a row of them has a NaN top."""
    for i in range(len(tops)):
        row, top, defined = log_weights[i], -np.inf, False
        for j in range(len(row)):
            if row[j] < np.inf:
                top, defined = larger(top, row[j]), True
        for j in range(len(row)):
            row[j] = row[j] - top if -300 < row[j] - top <= 0 else -300.0
        tops[i] = top if defined else np.nan


@kernel
def _summarise(weights: Array, marks: Array, found: Array, places: Array) -> None:
    """The variance comes from the differences between neighbouring strata, taken in pairs."""
    rows, count = weights.shape
    for i in range(rows):
        row, total, differences = weights[i], 0.0, 0.0
        for j in range(0, count, 2):
            total += row[j] + row[j + 1]
            differences += (row[j] - row[j + 1]) ** 2
        found[0, i] += np.log(total / count)
        found[1, i] = differences / total**2
        place, left = 0, marks[i] * total - row[0]
        while left > 0 and place < count - 1:
            place += 1
            left -= row[place]
        places[i] = place
