"""Arrange a call's solves so that elements which differ only in time share one."""

import math
from collections.abc import Sequence

import numpy as np

from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.ode.machine import GROUP


class Plan:
    """The elements of a broadcast as a table, with a row for each place along the axes on which
    a time varies. Rows with the same inputs form a run, which is solved once for each distinct
    column. Columns repeat where finite differences move a parameter that the equations lack."""

    def __init__(self, inputs: Values, times: Sequence[Array]) -> None:
        self._shape = shape = np.broadcast_shapes(
            *{np.shape(x) for x in (*inputs.values(), *times)}
        )
        timed = self._padded(np.broadcast_shapes(*{np.shape(time) for time in times}))
        self._row_axes = [axis for axis, size in enumerate(timed) if size != 1]
        self._column_axes = [axis for axis, size in enumerate(timed) if size == 1]
        self.rows = math.prod(shape[axis] for axis in self._row_axes)
        self.columns = math.prod(shape[axis] for axis in self._column_axes)
        tables = {name: self._table(value) for name, value in inputs.items()}
        runs, leaders = self._runs([table for table in tables.values() if len(table) != 1])
        self.runs = len(leaders)
        # Each has shape (runs or 1, columns or 1).
        self.inputs = {name: x[leaders] if len(x) != 1 else x for name, x in tables.items()}
        self._copies = self._merge_columns()
        self._times = len(times)
        self._schedule(runs, times)

    def _padded(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (1,) * (len(self._shape) - len(shape)) + shape

    def _table(self, value: Array) -> Array:
        """Return an input with shape (rows or 1, columns or 1)."""
        value = np.asarray(value, dtype=float)
        own = self._padded(value.shape)
        full, sizes = list(own), []
        for axes, size in ((self._row_axes, self.rows), (self._column_axes, self.columns)):
            varies = any(own[axis] != 1 for axis in axes)
            sizes.append(size if varies else 1)
            for axis in axes if varies else ():
                full[axis] = self._shape[axis]
        value = value.reshape(own) if tuple(full) == own else np.broadcast_to(value, full)
        return value.transpose(self._row_axes + self._column_axes).reshape(sizes)

    def _runs(self, varying: Sequence[Array]) -> tuple[Array, Array]:
        """Return the run of each row, and one row of each run."""
        if not varying:
            return np.zeros(self.rows, np.intp), np.zeros(1, np.intp)
        if any(table.shape[1] != 1 for table in varying):
            return np.arange(self.rows), np.arange(self.rows)
        return _classes(np.concatenate(varying, axis=1).T)

    def _merge_columns(self) -> Array | slice:
        """Keep one column of each kind, and return the one that stands for each."""
        varying = {name: x for name, x in self.inputs.items() if x.shape[1] != 1}
        if not varying or self.columns <= GROUP or any(len(x) != 1 for x in varying.values()):
            return slice(None)
        # Particles all differ, and one input shows that at little cost.
        ordered = np.sort(next(iter(varying.values()))[0])
        if (ordered[1:] != ordered[:-1]).all():
            return slice(None)
        copies, leaders = _classes(np.concatenate([*varying.values()]))
        self.inputs |= {name: x[:, leaders] for name, x in varying.items()}
        self.columns = len(leaders)
        return copies

    def _schedule(self, runs: Array, times: Sequence[Array]) -> None:
        table = np.empty((len(times), self.rows))
        for row, time in zip(table, times, strict=True):
            row[:] = self._table(time)[:, 0]
        flat = table.ravel()
        self._undefined = ~(flat >= 0)
        flat[self._undefined] = 0
        runs = np.concatenate([runs] * len(times))
        order = np.lexsort((flat, runs))
        firsts = runs[order].searchsorted(np.arange(self.runs + 1))
        # Where each run's samples start; then the samples' times, and their rows in the result.
        self.schedule = firsts.astype(np.uint32), flat[order], order.astype(np.uint32)

    def endless(self) -> Array:
        """Return whether each solve, run by run, has a sample at an infinite time."""
        firsts, times, _ = self.schedule
        return np.repeat(times[firsts[1:] - 1] == np.inf, self.columns) if len(times) else times > 0

    def unfold(self, result: Array) -> Array:
        """Turn (states, times * rows, columns) into (states, times, *the broadcast's shape)."""
        result[:, self._undefined] = np.nan
        result, axes = result[..., self._copies], self._row_axes + self._column_axes
        result = result.reshape(len(result), self._times, *(self._shape[axis] for axis in axes))
        return result.transpose(0, 1, *(2 + axes.index(axis) for axis in range(len(axes))))


def _classes(keys: Array) -> tuple[Array, Array]:
    """Number the distinct columns of `keys`. Return each one's number, and a column of each."""
    order = np.lexsort(keys)
    keys, new = keys[:, order], np.ones(len(order), bool)
    new[1:] = (keys[:, 1:] != keys[:, :-1]).any(axis=0)
    classes = np.empty(len(order), np.intp)
    classes[order] = new.cumsum() - 1
    return classes, order[new]
