"""Readings that depend on earlier ones through a `state`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import Array, Values, blocks
from tiebreak_server.modeling.model import Model
from tiebreak_server.modeling.problems import problem
from tiebreak_server.predictive.base import PredictiveModel
from tiebreak_server.predictive.data import Data
from tiebreak_server.predictive.memory import Memory
from tiebreak_server.predictive.readings import log_probability

# The value of each state, by its name and the codes of its `per` labels.
States = dict[Any, Any]


class CarriedState(PredictiveModel):
    """A state is a function of the particle and the rows so far, so nothing is integrated."""

    ordered = True

    def __init__(self, model: Model) -> None:
        assert model.state
        self.model, self._rules, self._memory = model, model.state, Memory()
        self.grouping = tuple(dict.fromkeys(n for per in model.state.per.values() for n in per))
        self._inputs = model.state.initial.inputs | model.state.update.inputs | set(self.grouping)

    @staticmethod
    def serves(model: Model) -> bool:
        return bool(model.state)

    def log_likelihood(self, values: Values, size: int, data: Data) -> Array:
        return np.zeros(size) + self.log_rows(values, data)

    def log_increment(self, values: Values, size: int, old: Data, new: Data) -> Array:
        return np.zeros(size) + self._log_rows(values, new, self._after(values, old))

    def log_rows(self, values: Values, data: Data) -> Array:
        return self._log_rows(values, data, {})

    def rows_at_once(self, data: Data) -> int:
        return 2

    def first_part(self, data: Data, one_in: int) -> Array:
        return np.arange(len(data)) < len(data) / one_in

    def for_next(
        self, values: Values, weights: Array, data: Data, given: Values
    ) -> tuple[Values, Array]:
        labels = {name: np.ravel(given[name])[0] for name in self.grouping if name in given}
        current = self._current({**values, **given, **labels}, self._after(values, data))
        return {**values, **{n: np.zeros(len(weights)) + x for n, x in current.items()}}, weights

    def with_rows(self, values: Values, data: Data) -> Values:
        before = _stacked(list(self._walk(values, data, {})), data.axes)
        return {**values, **data.inputs(self.model), **before}

    def unknown(self, count: int) -> dict[str, Array]:
        return dict.fromkeys(self._rules.names, np.full(count, np.nan))

    def draw_latent(self, values: Values, memory: States, rng: np.random.Generator) -> Values:
        return self._current(values, memory)

    def advance(self, values: Values, memory: States) -> None:
        if absent := self._inputs.intersection(self.model.variables) - {*values, *self.grouping}:
            raise problem(f"Given value {min(absent)}", "is missing, and a state needs it.")
        self._advance(values, memory)

    def _keys(self, values: Values) -> Iterator[tuple[Any, ...]]:
        return ((name, *map(values.get, per)) for name, per in self._rules.per.items())

    def _current(self, values: Values, states: States) -> dict[str, Array]:
        keys = list(self._keys(values))
        if all(key in states for key in keys):
            return {key[0]: states[key] for key in keys}
        starts = zip(keys, self._rules.initial(values), strict=True)
        return {key[0]: states.get(key, start) for key, start in starts}

    def _advance(self, values: Values, states: States) -> None:
        states.update(zip(self._keys(values), self._rules.update(values), strict=True))

    def _walk(self, values: Values, data: Data, states: States) -> Iterator[dict[str, Array]]:
        """Yield the states before each row, and leave in `states` those after the last."""
        known = {name: x for name, x in values.items() if name in self._inputs}
        columns = {name: x for name, x in known.items() if x.ndim > data.axes}
        columns |= {n: np.ravel(x) for n, x in data.inputs(self.model).items() if n in self._inputs}
        for row in range(len(data)):
            known.update({name: column[row] for name, column in columns.items()})
            current = self._current(known, states)
            self._advance(known | current, states)
            yield current

    def _log_rows(self, values: Values, data: Data, states: States) -> Array:
        width = math.prod(np.broadcast_shapes(*(x.shape for x in values.values())))
        total: Array = np.zeros(())
        for block in blocks(len(data), width):
            work.checkpoint()
            rows = data[block]
            before = _stacked(list(self._walk(values, rows, states)), data.axes)
            prediction = self.model.predict({**values, **rows.inputs(self.model), **before})
            total = total + log_probability(prediction, rows).sum(axis=0)
        return total

    def _after(self, values: Values, data: Data) -> States:
        """Return the states after `data`, going on from the rows that were last asked about."""
        kept = (
            {}
            if self.model.effects
            else self._memory.of([values[n] for n in self.model.prior.names])
        )
        rows, states = kept.get("latest", (data.rows[:0], {}))
        if not np.array_equal(rows, data.rows[: len(rows)]):
            rows, states = data.rows[:0], {}
        states = dict(states)
        for _ in self._walk(values, data[len(rows) :], states):
            work.checkpoint()
        own = set(map(id, values.values()))
        kept["latest"] = data.rows, {k: x.copy() if id(x) in own else x for k, x in states.items()}
        return states


def _stacked(rows: Sequence[Values], axes: int) -> dict[str, Array]:
    """Return each state as an array with the rows first, and then `axes` more axes."""
    found = {}
    for name in rows[0] if rows else ():
        shape = np.broadcast_shapes((1,) * axes, *{row[name].shape for row in rows})
        found[name] = column = np.empty((len(rows), *shape))
        for i, row in enumerate(rows):
            column[i] = row[name]
    return found
