"""The variables that describe a measurement: those the instrument sets, and those it is given."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from tiebreak_server.modeling import limits
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.design_schema import GivenSection, VariableSection
from tiebreak_server.modeling.problems import brief, problem, unknown
from tiebreak_server.modeling.program import label_code

# What users see. In arrays, a label is its `label_code`.
Value = float | int | str


def finite_number(value: object, place: str) -> float:
    if (type(value) is float or isinstance(value, Real)) and abs(value) < 1e300:  # type: ignore[operator]
        return float(value)
    raise problem(place, f"must be a finite number, not {brief(value)}.")


def _label(value: object, allowed: Sequence[str], place: str) -> str:
    if value not in allowed:
        raise unknown(place, "label", value, allowed)
    return str(value)


def encode(value: Value) -> float:
    return label_code(value) if isinstance(value, str) else float(value)


@dataclass(frozen=True, eq=False)
class DesignVariable:
    """A continuous range, or a set of `levels`: a sorted grid or list, or the codes of labels."""

    name: str
    low: float
    high: float
    log: bool = False
    levels: Array | None = None
    labels: tuple[str, ...] = ()
    # True if every level is a whole number, and so is shown as an int.
    whole: bool = False

    def check(self, value: object) -> Value:
        """Return a user's value in its stored form. It need not lie in the range."""
        place = f"Design variable {self.name}"
        if self.labels:
            return _label(value, self.labels, place)
        return self.decode(finite_number(value, place))

    def decode(self, number: float) -> Value:
        if self.labels:
            return next(label for label in self.labels if label_code(label) == number)
        whole = self.whole and number.is_integer() and abs(number) < 2**53
        return int(number) if whole else float(number)

    def from_unit(self, unit: Array) -> Array:
        """Map [0, 1] onto the variable: evenly on its scale, or in equal shares to its levels."""
        if self.levels is not None:
            count = len(self.levels)
            return self.levels[np.minimum((unit * count).astype(np.intp), count - 1)]
        if self.log:
            inner = self.low * (self.high / self.low) ** unit
        else:
            inner = self.low + (self.high - self.low) * unit
        return np.where(unit >= 1, self.high, np.minimum(inner, self.high))

    def to_unit(self, number: float) -> float:
        """Invert `from_unit`. A number outside the range or off the grid goes to the nearest."""
        if self.levels is not None:
            return (int(abs(self.levels - number).argmin()) + 0.5) / len(self.levels)
        number = min(max(number, self.low), self.high)
        if self.log:
            return math.log(number / self.low) / math.log(self.high / self.low)
        return (number - self.low) / (self.high - self.low)

    def is_near(self, first: Value, second: Value) -> bool:
        """Return whether two values are one setting, as rounded or read back by an instrument."""
        if first == second or isinstance(first, str) or isinstance(second, str):
            return first == second
        size = max(abs(first), abs(second)) if self.log else self.high - self.low
        near = abs(first - second) <= 0.005 * size
        return near and (self.levels is None or self.to_unit(first) == self.to_unit(second))


def design_variable(name: str, section: VariableSection) -> DesignVariable:
    place = f"design.{name}"
    if section.values is not None:
        if section.model_fields_set != {"values"}:
            raise problem(place, "give either values or a range with min and max, not both.")
        return _listed(name, section.values, place)
    low, high, log = section.min, section.max, section.scale == "log"
    if low is None or high is None:
        raise problem(place, "give min and max, or a list of values.")
    if not 0 <= high - low < math.inf:
        raise problem(place, f"min ({low:g}) must not be above max ({high:g}).")
    if log and low <= 0:
        raise problem(place, f"a log scale needs min above 0, not {low:g}.")
    if section.step and (section.points or log):
        raise problem(place, "step cannot go with points or a log scale. Use points alone.")
    if section.points == 1 and low < high:
        raise problem(place, "a range needs 2 points or more. For one setting, use values.")
    if section.points:
        limits.GRID_SIZE.check(section.points, place)
        levels = (np.geomspace if log else np.linspace)(low, high, section.points)
    elif section.step or section.integer:
        step, start = section.step or 1, math.ceil(low) if section.integer else low
        limits.GRID_SIZE.check((high - start) / step, place)
        levels = start + step * np.arange(math.floor((high - start) / step + 1e-9) + 1.0)
    elif low == high:
        levels = np.array([low])
    else:
        return DesignVariable(name, low, high, log)
    levels = np.rint(levels) if section.integer else _tidied(levels)
    if not len(levels):
        raise problem(place, "there is no whole number from min to max.")
    return _numbered(name, levels, log)


def _tidied(levels: Array) -> Array:
    """Make the third step of 0.1 come out as 0.3, the number that a user would type."""
    if len(levels) > 20_000:
        return levels
    gap = np.diff(levels).min(initial=np.inf)
    return np.array([0.0 if abs(x) < 1e-9 * gap < np.inf else float(f"{x:.14g}") for x in levels])


def _numbered(name: str, levels: Array, log: bool = False) -> DesignVariable:
    levels = np.unique(levels)
    whole = bool(np.all(levels == np.rint(levels)))
    return DesignVariable(name, float(levels[0]), float(levels[-1]), log, levels, whole=whole)


def _listed(name: str, values: list[str | float], place: str) -> DesignVariable:
    labels = tuple(dict.fromkeys(value for value in values if isinstance(value, str)))
    if not labels:
        return _numbered(name, np.array(values, dtype=float))
    if not all(isinstance(value, str) for value in values):
        raise problem(place, "values must be all numbers or all labels.")
    limits.TEXT.check(max(map(len, labels)), place)
    codes = np.array([label_code(label) for label in labels])
    return DesignVariable(name, codes.min(), codes.max(), levels=codes, labels=labels)


@dataclass(frozen=True)
class GivenVariable:
    """A number, one of the listed `labels`, or, if it names groups, any label."""

    name: str
    default: Value | None
    labelled: bool
    labels: tuple[str, ...]

    def check(self, value: object) -> Value:
        place = f"Given value {self.name}"
        if not self.labelled:
            return finite_number(value, place)
        # Participant 7 is the same group whether it arrives as 7, 7.0 or "7".
        text = value if isinstance(value, str) else f"{finite_number(value, place):.15g}"
        limits.TEXT.check(len(text), place)
        return _label(text, self.labels, place) if self.labels else text


def given_variable(name: str, section: GivenSection, names_groups: bool) -> GivenVariable:
    labelled = names_groups or bool(section.values) or isinstance(section.default, str)
    labels = tuple(section.values or ())
    variable = GivenVariable(name, None, labelled, labels)
    default = None if section.default is None else variable.check(section.default)
    return GivenVariable(name, default, labelled, labels)
