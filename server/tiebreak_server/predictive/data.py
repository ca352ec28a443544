"""Observations as arrays."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tiebreak_server.modeling.arrays import Array, blocks
from tiebreak_server.modeling.caching import cached, immutable
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.model import RUN, Model
from tiebreak_server.modeling.observation import EXACT, Observation, Reading, split
from tiebreak_server.modeling.variables import encode

# The side of a response that was not measured; the others are BELOW, EXACT and ABOVE.
MISSING = 2
# Rows in one part. The times of a trajectory must stay together, since they then share a solve.
_MOST_ROWS, _MOST_TIMED_ROWS = 256, 4096


@immutable()
class Data:
    """Each row holds the `variables` (design and given), then a side and a value per response."""

    variables: tuple[str, ...]
    responses: tuple[str, ...]
    rows: Array
    # True if the rows are the points of runs, which the last of the variables tells apart.
    has_runs: bool = False
    # The columns that are the time of some model's differential equations.
    times: tuple[int, ...] = ()
    # How many axes of length 1 follow the rows in `settings` and `readings`.
    axes: int = 1
    # False if every reading is known to be exact: none is censored or missing.
    inexact: bool = True

    @classmethod
    def of(cls, experiment: Experiment, observations: Sequence[Observation]) -> "Data":
        """Encode checked observations. A run gives a row for each point that has a reading."""
        space, responses = experiment.space, experiment.responses
        rows: list[list[float]] = []
        for observation in observations:
            # A variable added by an amendment has its default in earlier observations.
            given = [
                variable.encode(observation.given.get(name, variable.default or 0.0))
                for name, variable in experiment.given.items()
            ]
            if not space.has_lists:
                setting = [encode(observation.design[name]) for name in space.names]
                rows.append(_row(setting + given, observation.responses, responses))
                continue
            given += [observation.run] * bool(space.series)
            settings = space.point_rows(space.encode([observation.design])).tolist()
            points = zip(settings, observation.points(), strict=True)
            rows += [_row(setting + given, point, responses) for setting, point in points if point]
        variables = (*space.settings, *experiment.given, *[RUN] * bool(space.series))
        table = np.array(rows, dtype=float).reshape(len(rows), len(variables) + 2 * len(responses))
        inexact = bool(np.count_nonzero(table[:, len(variables) :: 2]))
        return cls(
            variables, responses, table, bool(space.series), experiment.time_columns, 1, inexact
        )

    def _with(self, rows: Array, inexact: bool = False) -> "Data":
        form = self.has_runs, self.times, self.axes
        return Data(self.variables, self.responses, rows, *form, self.inexact or inexact)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Array | slice) -> "Data":
        return self._with(self.rows[index])

    def __add__(self, other: "Data") -> "Data":
        return self._with(np.concatenate([self.rows, other.rows]), other.inexact)

    def split(self, chosen: Array) -> tuple["Data", "Data"]:
        """Return the `chosen` rows and the others. Models that split alike share their `parts`."""
        mask, halves = vars(self).get("_split", (None, None))
        if not np.array_equal(mask, chosen):
            halves = self[chosen], self[~chosen]
            vars(self)["_split"] = chosen, halves
        return halves

    def column(self, variable: str) -> Array:
        return self.rows[:, self.variables.index(variable)]

    def with_reading(self, response: str, side: Array | int, value: Array | float) -> "Data":
        """Return these rows with one reading in place of all their responses."""
        rows, start = self.rows.copy(), len(self.variables)
        rows[:, start::2] = MISSING
        start += 2 * self.responses.index(response)
        rows[:, start : start + 2] = side, value
        return self._with(rows, inexact=True)

    def at_settings(self, settings: Array) -> "Data":
        """Return rows of this layout with these design values, and 0.5 for all else."""
        rows = np.full((len(settings), self.rows.shape[1]), 0.5)
        rows[:, : settings.shape[1]], rows[:, len(self.variables) :: 2] = settings, EXACT
        return self._with(rows)

    def muted(self, which: Array) -> "Data":
        """Return these rows, of which some add no likelihood but still move a `state`."""
        rows = self.rows.copy()
        rows[which, len(self.variables) :: 2] = MISSING
        return self._with(rows, inexact=True)

    def inputs(self, model: Model) -> dict[str, Array]:
        """Return the settings, with the readings that the model's formulas name."""
        if not model.reads:
            return self.settings
        return self.settings | {name: self.readings[name][1] for name in model.reads}

    @property
    def _columns(self) -> Array:
        # Arithmetic on scalars is quicker than on arrays of one element.
        return self.rows[0] if len(self.rows) == 1 else self.rows.T[(..., *[None] * self.axes)]

    @cached
    def settings(self) -> dict[str, Array]:
        """Each variable as a (rows, 1) column, or as a scalar if there is one row."""
        columns = self._columns
        return {name: columns[i] for i, name in enumerate(self.variables)}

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
        rows = self.rows.copy()
        if self.has_runs:
            rows[:, len(self.variables) - 1] = 0
        late = [*self.times, *range(len(self.variables), rows.shape[1])]
        keys = [column for column in range(len(self.variables)) if column not in late] + late
        ordered = rows[np.lexsort(rows.T[keys[::-1]])]
        (first,) = np.nonzero(_starts(ordered))
        counts = np.diff(first, append=len(ordered)).astype(float)
        for block in blocks(len(first), 1, _MOST_TIMED_ROWS if self.times else _MOST_ROWS):
            data = self._with(ordered[first[block]])
            new_setting = _starts(data.rows[:, : len(self.variables)])
            if new_setting.mean() > 0.8:
                yield Part(data, counts[block], data, None)
            else:
                yield Part(data, counts[block], data[new_setting], np.cumsum(new_setting) - 1)


@immutable()
class Part:
    data: Data
    # How often each row was observed.
    counts: Array
    # One row for each distinct setting, and which of them each row of `data` has.
    distinct: Data
    setting_of_row: Array | None


def _row(row: list[float], readings: Mapping[str, Reading], names: Sequence[str]) -> list[float]:
    for name in names:
        row += split(readings[name]) if name in readings else (MISSING, 0.0)
    return row


def _starts(ordered: Array) -> Array:
    """Return whether each row differs from the one before."""
    starts = np.ones(len(ordered), dtype=bool)
    starts[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    return starts
