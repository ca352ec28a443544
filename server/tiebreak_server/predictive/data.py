"""Observations as arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tiebreak_server.modeling.arrays import Array, blocks
from tiebreak_server.modeling.caching import cached
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.model import Model
from tiebreak_server.modeling.observation import Observation, split
from tiebreak_server.modeling.variables import encode

# The side of a response that was not measured; the others are BELOW, EXACT and ABOVE.
MISSING = 2
_MOST_ROWS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Data:
    """Each row holds the `variables` (design and given), then a side and a value per response."""

    variables: tuple[str, ...]
    responses: tuple[str, ...]
    rows: Array

    @classmethod
    def of(cls, experiment: Experiment, observations: Sequence[Observation]) -> "Data":
        """Encode checked observations."""
        names, responses = experiment.space.names, experiment.responses
        rows = []
        for observation in observations:
            row = [encode(observation.design[name]) for name in names]
            for name, given in experiment.given.items():
                # A variable added by an amendment has its default in earlier observations.
                row.append(encode(observation.given.get(name, given.default or 0.0)))
            for name in responses:
                reading = observation.responses.get(name)
                row += (MISSING, 0.0) if reading is None else split(reading)
            rows.append(row)
        variables = (*names, *experiment.given)
        width = len(variables) + 2 * len(responses)
        return cls(variables, responses, np.array(rows, dtype=float).reshape(len(rows), width))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Array) -> "Data":
        return Data(self.variables, self.responses, self.rows[index])

    def __add__(self, other: "Data") -> "Data":
        return Data(self.variables, self.responses, np.concatenate([self.rows, other.rows]))

    def column(self, variable: str) -> Array:
        return self.rows[:, self.variables.index(variable)]

    def with_reading(self, response: str, side: Array | int, value: Array | float) -> "Data":
        """Return these rows with one reading in place of all their responses."""
        rows, start = self.rows.copy(), len(self.variables)
        rows[:, start::2] = MISSING
        start += 2 * self.responses.index(response)
        rows[:, start : start + 2] = side, value
        return Data(self.variables, self.responses, rows)

    def muted(self, which: Array) -> "Data":
        """Return these rows, of which some add no likelihood but still move a `state`."""
        rows = self.rows.copy()
        rows[which, len(self.variables) :: 2] = MISSING
        return Data(self.variables, self.responses, rows)

    def inputs(self, model: Model) -> dict[str, Array]:
        """Return the settings, with the readings that the model's formulas name."""
        if not model.reads:
            return self.settings
        return self.settings | {name: self.readings[name][1] for name in model.reads}

    @cached
    def _columns(self) -> Array:
        # Arithmetic on scalars is quicker than on arrays of one element.
        return self.rows[0] if len(self.rows) == 1 else self.rows.T[:, :, None]

    @cached
    def settings(self) -> dict[str, Array]:
        """Each variable as a (rows, 1) column, or as a scalar if there is one row."""
        return dict(zip(self.variables, self._columns, strict=False))

    @cached
    def readings(self) -> dict[str, tuple[Array, Array]]:
        """Each response's sides and values, shaped like `settings`."""
        start, columns = len(self.variables), self._columns
        return {
            name: (columns[start + 2 * i], columns[start + 2 * i + 1])
            for i, name in enumerate(self.responses)
        }

    @cached
    def parts(self) -> tuple["Part", ...]:
        """The distinct rows, in parts that are small enough to evaluate at once."""
        return tuple(self._parts())

    def _parts(self) -> Iterator["Part"]:
        ordered = self.rows[np.lexsort(self.rows.T[::-1])]
        (first,) = np.nonzero(_starts(ordered))
        counts = np.diff(first, append=len(ordered)).astype(float)
        for block in blocks(len(first), 1, _MOST_ROWS_AT_ONCE):
            data = Data(self.variables, self.responses, ordered[first[block]])
            new_setting = _starts(data.rows[:, : len(self.variables)])
            if new_setting.mean() > 0.8:
                yield Part(data, counts[block], data, None)
            else:
                yield Part(data, counts[block], data[new_setting], np.cumsum(new_setting) - 1)


@dataclass(frozen=True)
class Part:
    data: Data
    # How often each row was observed.
    counts: Array
    # One row for each distinct setting, and which of them each row of `data` has.
    distinct: Data
    setting_of_row: Array | None


def _starts(ordered: Array) -> Array:
    """Return whether each row differs from the one before."""
    starts = np.ones(len(ordered), dtype=bool)
    starts[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    return starts
