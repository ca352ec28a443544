"""Turn weighted nodes into each particle's estimate of one group's likelihood."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tiebreak_server.modeling.arrays import Array, finite, kernel
from tiebreak_server.modeling.compiling import larger
from tiebreak_server.modeling.exponentials import exp
from tiebreak_server.predictive.groups.integrand import Integrand

# Fewer particles than this are each estimated several times, which also gives enough draws.
FEWEST = 1024
# An estimate with more variance than this rests on one or two nodes.
LOST = 0.5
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


class Batch(NamedTuple):
    """A table of copies of particles. Those in one row have the same nodes."""

    # (rows, columns); (effects, rows, 1, nodes); and (rows, columns, nodes).
    copies: Array
    nodes: Array
    log_weights: Array
    # The share of an estimate's variance that all the particles have in common.
    shared: float = 0.0


class Estimates:
    """An estimate for each copy of each particle. It must not refer to the particles' values."""

    def __init__(self, integrand: Integrand, size: int, offset: float) -> None:
        self._size, self._offset, count = size, offset, size * copies(size)
        self.logs, self.variances, self._common = np.zeros((3, count))
        self.logs[:] = -np.inf
        self._draws = np.empty((integrand.dimensions, count))
        self._marks = (offset + _GOLDEN * np.arange(count)) % 1
        self._kept: list[Batch] = []
        # Some later rows, and the kept batches as those rows have reweighted them.
        self._advanced = b"", self._kept

    def summary(self, batch: Batch) -> tuple[Array, Array]:
        """Return the copies' log estimates and variances, and the node that each has drawn.

        The batch's weights are used up.
        """
        log_weights = batch.log_weights.reshape(batch.copies.size, -1)
        return _summary(log_weights, self._marks[batch.copies.ravel()])

    def take(self, batch: Batch, keep: bool = False) -> None:
        """Replace the estimates of the batch's copies."""
        if keep:
            self._kept.append(batch._replace(log_weights=batch.log_weights.copy()))
        (logs, variances), places = self.summary(batch)
        chosen, rows = batch.copies.ravel(), np.arange(len(places)) // batch.copies.shape[1]
        self.logs[chosen], self.variances[chosen] = logs, variances
        self._common[chosen] = variances * batch.shared
        self._draws[:, chosen] = batch.nodes[:, rows, 0, places]

    def extended(self, later: Integrand) -> "Estimates":
        """Return the estimates after some `later` readings, from the nodes that were kept."""
        found, count = Estimates(later, self._size, self._offset), len(later.data)
        # Of n rows, all but about the square root of n were weighed at an earlier reading.
        settled = count - (count - 1) % (1 << count.bit_length() // 2) - 1
        rows, batches = self._advanced
        if rows != (wanted := later.data.rows[:settled].tobytes()):
            batches = [*_reweighted(self._kept, later[:settled])] if settled else self._kept
            self._advanced = wanted, batches
        for batch in _reweighted(batches, later[settled:]):
            found.take(batch)
        found.variances[self.variances > LOST] = 1.0
        return found

    def integral(self, integrand: Integrand) -> Integral:
        """Average each particle's copies."""
        logs = self.logs.reshape(-1, self._size)
        top = np.fmax.reduce(logs, axis=0)
        shares = np.where(top > -np.inf, finite(exp(logs - top)), 1.0)
        total = shares.sum(axis=0)
        shares /= total
        common, variance = (
            (shares * x.reshape(logs.shape)).sum(axis=0) for x in (self._common, self.variances)
        )
        doubts = np.array([common, variance > LOST], dtype=np.float32)
        draws = integrand.uncentred(integrand.shared(np.arange(logs.size)), self._draws)
        return Integral(top + np.log(total / len(logs)), doubts, np.array(draws), shares.ravel())


def _reweighted(batches: list[Batch], integrand: Integrand) -> Iterator[Batch]:
    for batch in batches:
        gain = integrand.log_likelihood(integrand.shared(batch.copies[..., None]), batch.nodes)
        yield batch._replace(log_weights=batch.log_weights + gain)


def _summary(log_weights: Array, marks: Array) -> tuple[Array, Array]:
    """Return each row's log mean weight and its relative variance, and the node at which its
    cumulative weight passes the mark. `log_weights` is used up."""
    found, places = np.empty((2, len(marks))), np.empty(len(marks), dtype=np.intp)
    _subtract_tops(log_weights, found[0])
    _summarise(exp(log_weights), marks, found, places)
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
