"""Estimate one group's likelihood for every particle, with as many nodes as each needs.

A pilot sample shows how many nodes a particle needs, and other nodes then give the estimate.
Judging a sample by its own variance would discard just those that happened on a heavy weight, and
that bias would add up over the groups.
"""

from collections.abc import Iterator

import numpy as np

from tiebreak_server.modeling.arrays import Array, blocks
from tiebreak_server.predictive.groups.estimates import LOST, Batch, Estimates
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
# The relative variance that an estimate aims for. Fifty groups then leave most of the particles'
# effective number, and the estimate of that variance errs on the high side.
_VARIANCE = 0.008
# Nodes serve later readings while this share of the estimates are within so many times that.
_MOST, _STRETCHED = 0.8, 4.0
# A particle for which a group is this many nats less likely than for the best gets no extra nodes.
_NEGLIGIBLE = 25.0
# Own nodes come in sixes: so many in the pilot, and in each later attempt.
_SIXTHS = (4, 8, 32, 128)
# So many particles search for their peak twice. If more than this share then show a peak that
# their nodes miss, no particle's own nodes are trusted.
_TWINS, _MISSED = 48, 0.1


def effort_for(groups: int) -> int:
    """Return the factor on the number of nodes, since the groups' variances add up."""
    return 1 if groups <= 64 else 2 if groups <= 256 else 4


def estimate(
    integrand: Integrand, size: int, effort: int, rng: np.random.Generator, keep: bool = False
) -> Estimates:
    """With `keep`, the estimates hold on to their nodes, and can be `extended`."""
    estimator = _Estimator(integrand, size, effort, rng, keep)
    if len(unserved := estimator.from_pool()):
        estimator.from_peaks(unserved)
    return estimator.found


def is_accurate(found: Estimates, effort: int) -> bool:
    """Return whether nodes that were placed for fewer readings still serve most particles."""
    return bool(np.quantile(found.variances, _MOST) < _STRETCHED * _VARIANCE / effort)


class _Estimator:
    def __init__(
        self, integrand: Integrand, size: int, effort: int, rng: np.random.Generator, keep: bool
    ) -> None:
        self._integrand, self._rng, self._cells = integrand, rng, _CELLS[integrand.dimensions]
        self._cells *= effort * (8 if integrand.oscillates else 1 if integrand.direct else 2)
        self._wanted, self._sixths = _VARIANCE / effort, tuple(effort * n for n in _SIXTHS)
        self._pool = pool = Pool(integrand, size, _COLUMNS, self._cells, rng)
        self.found, self._keep = Estimates(integrand, size, rng.random()), keep
        # The part of each node's log weight that is the same for all particles.
        self._log_weights = -pool.log_density
        if not integrand.direct:
            self._log_weights += integrand.log_likelihood({}, pool.nodes[:, :, None])[:, 0]

    def from_pool(self) -> Array:
        """Estimate from shared nodes wherever few enough will do. Return the other copies."""
        waiting, integrand = np.arange(len(self.found.logs)), self._integrand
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
                for batch in self._batches(chosen, self._table(columns)):
                    self.found.take(batch._replace(shared=columns / _COLUMNS), self._keep)
        return waiting[needed > most]

    def _table(self, columns: int) -> Array:
        """Return the pool's nodes in rows that each join some columns, cell by cell."""
        table = np.arange(_COLUMNS * self._cells).reshape(-1, columns, self._cells)
        return table.swapaxes(1, 2).reshape(len(table), -1)

    def _columns_needed(self, chosen: Array, columns: int) -> Array:
        """Run a pilot on half the nodes of some columns."""
        table = self._table(columns)
        found = np.empty((2, len(self.found.logs)))
        for batch in self._batches(chosen, np.vstack([table[::2, ::2], table[1::2, 1::2]])):
            found[:, batch.copies.ravel()] = self.found.summary(batch)[0]
        logs, variances = found[:, chosen]
        # In one dimension, strata make the variance fall at least as the square of their number.
        power = 0.5 if self._integrand.dimensions == 1 else 1.0
        needed = (variances / self._wanted) ** power * columns / 2
        return np.where((logs > -np.inf) & (variances < LOST), needed, np.inf)

    def _batches(self, chosen: Array, table: Array) -> Iterator[Batch]:
        """Deal the `chosen` at random to the rows of a table of the pool's nodes."""
        integrand, table = self._integrand, table[: len(chosen)]
        grid = np.resize(self._rng.permutation(chosen), (len(table), -(-len(chosen) // len(table))))
        nodes = self._pool.nodes.reshape(integrand.dimensions, -1)[:, table][:, :, None]
        for block in blocks(len(grid), grid.shape[1] * table.shape[1]):
            shared, x = integrand.shared(grid[block, :, None]), nodes[:, block]
            log_weights = np.empty((*grid[block].shape, table.shape[1]))
            fixed = self._log_weights.take(table[block, None])
            np.add(integrand.log_density(shared, x), fixed, out=log_weights)
            if integrand.direct:
                log_weights += integrand.log_likelihood(shared, x)
            yield Batch(grid[block], x, log_weights)

    def from_peaks(self, chosen: Array) -> None:
        """Estimate from each copy's own nodes, with more and more until a pilot says enough."""
        checked = np.arange(min(len(chosen), _TWINS))
        peaks = Peaks(self._integrand, self._pool, np.concatenate([chosen, chosen[checked]]))
        self._sample_peaks(peaks, chosen)
        if (
            peaks.misses(checked, checked + len(chosen), self.found.logs[chosen[checked]]).mean()
            > _MISSED
        ):
            self.found.variances[chosen] = 1.0

    def _sample_peaks(self, peaks: Peaks, chosen: Array) -> None:
        waiting, last = np.arange(len(chosen)), np.zeros(len(chosen), dtype=bool)
        for attempt, sixth in enumerate(self._sixths):
            for block in blocks(len(waiting), 6 * sixth):
                which = waiting[block]
                log_weights, nodes, scores = peaks.sample(which, sixth, self._rng)
                batch = Batch(
                    chosen[which, None],
                    nodes[:, :, None],
                    log_weights[:, None].copy(),
                    1 / _COLUMNS,
                )
                self.found.take(batch, self._keep and attempt > 0)
                variances = self.found.variances[chosen[which]]
                if (poor := (variances > 4 * self._wanted) & ~last[block]).any():
                    peaks.refit(which[poor], log_weights[poor], scores[:, poor])
            waiting = waiting[~last]
            if not len(waiting):
                return
            later = self._sixths[attempt + 1 :]
            last = self._is_enough(chosen[waiting], later[0] / sixth, later[1:])

    def _is_enough(self, chosen: Array, growth: float, later: tuple[int, ...]) -> Array:
        """Return whether the next attempt is to be the last, for each of the `chosen`."""
        logs, variances = self.found.logs[chosen], self.found.variances[chosen]
        wanting = (variances > growth * self._wanted) & (
            logs > np.fmax.reduce(self.found.logs) - _NEGLIGIBLE
        )
        # Each attempt may cost about what the second would for all; the worst estimates go first.
        room = len(self.found.logs) * self._sixths[2] // (2 * later[0]) if later else 0
        enough = np.ones(len(chosen), dtype=bool)
        enough[np.argsort(-variances * wanting, kind="stable")[: min(room, wanting.sum())]] = False
        return enough
