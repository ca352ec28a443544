"""The variables that describe a measurement: those the instrument sets, and those it is given."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from tiebreak_server.modeling import limits
from tiebreak_server.modeling.arrays import Array, quiet
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.design_schema import GivenSection, VariableSection
from tiebreak_server.modeling.problems import brief, problem, unknown
from tiebreak_server.modeling.program import label_code

# What users see. In arrays, a label is its `label_code`.
Value = float | int | str | list[float]
Kind = Literal["single", "sweep", "samples", "pieces"]

# Two values are one setting, as rounded or read back by an instrument, within this share of the
# range; on a log scale, of their size.
_NEAR = 0.005
_LIST_KEYS = {"sweep", "samples", "gap", "pieces"}


def finite_number(value: object, place: str) -> float:
    if isinstance(value, (float, int, Real)) and abs(value) < 1e300:  # type: ignore[operator]
        return float(value)
    raise problem(place, f"must be a finite number, not {brief(value)}.")


def _label(value: object, allowed: Sequence[str], place: str) -> str:
    if value not in allowed:
        raise unknown(place, "label", value, allowed)
    return str(value)


def encode(value: Any) -> float:
    return label_code(value) if isinstance(value, str) else float(value)


@immutable()
class DesignVariable:
    """A continuous range, or a set of `levels`: a sorted grid or list, or the codes of labels.

    Unless its `kind` is single, each design has a list of `count` such values.
    """

    name: str
    # The least and greatest finite values.
    low: float
    high: float
    log: bool = False
    levels: Array | None = None
    labels: tuple[str, ...] = ()
    # True if every level is a whole number, and so is shown as an int.
    whole: bool = False
    # True for the time of differential equations, where inf stands for the steady state.
    endless: bool = False
    kind: Kind = "single"
    count: int = 0
    # The least distance between samples.
    gap: float = 0.0

    def check(self, value: Any) -> Value:
        """Return a user's value in its stored form. It need not lie in the range."""
        place = f"Design variable {self.name}"
        if self.labels:
            return _label(value, self.labels, place)
        if not self.count:
            return self._number(value, place)
        listed = isinstance(value, list | tuple) or np.ndim(value) == 1
        if not listed or len(value) != self.count:
            found = f"{len(value)}" if listed else brief(value)
            raise problem(place, f"must be a list of {self.count} numbers, not {found}.")
        return [self._number(item, place) for item in value]

    def _number(self, value: object, place: str) -> float:
        if self.endless and isinstance(value, str | float) and value in ("inf", math.inf):
            return math.inf
        return self.decode(finite_number(value, place))

    def decode(self, number: float) -> Any:
        """Return one value as users see it."""
        if self.labels:
            found = (label for label in self.labels if label_code(label) == number)
            return next(found, "a label that the file no longer lists")
        whole = self.whole and number.is_integer() and abs(number) < 2**53
        return int(number) if whole else float(number)

    @property
    def coordinates(self) -> tuple["DesignVariable", ...]:
        """The single values that a search chooses. A sweep leaves it no choice."""
        if self.kind == "sweep":
            return (_numbered(self.name, np.array([self.low])),)
        return (self,) * max(self.count, 1)

    def values(self, unit: Array) -> Array:
        """Map this variable's `coordinates` to its columns of designs."""
        if self.kind == "sweep":
            return np.tile(np.asarray(self.levels), (len(unit), 1))
        if self.kind == "samples":
            return self._apart(np.sort(self.from_unit(unit), axis=1))
        return self.from_unit(unit)

    def _apart(self, samples: Array) -> Array:
        """Push sorted samples up until they keep the gap, and back down into the range."""
        top = self.high if self.levels is None else self.levels[-1]
        for i in range(1, self.count if self.gap else 0):
            samples[:, i] = np.maximum(samples[:, i], self._beyond(samples[:, i - 1], 1))
        samples[:, -1] = np.minimum(samples[:, -1], top)
        for i in reversed(range(1, self.count if self.gap else 0)):
            samples[:, i - 1] = np.minimum(samples[:, i - 1], self._beyond(samples[:, i], -1))
        return samples

    def _beyond(self, values: Array, direction: int) -> Array:
        """Return the nearest values that are a gap above (1) or below (-1); infinite if none."""
        if self.levels is None:
            return values + direction * self.gap
        wanted = np.minimum(values, 1e300) + direction * self.gap * (1 - 1e-9)
        levels = np.concatenate([[-np.inf], self.levels, [np.inf]])
        return levels[np.maximum(levels.searchsorted(wanted) - (direction < 0), 0)]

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

    def to_unit(self, values: Any) -> Array:
        """Invert `from_unit`. A number outside the range or off the grid goes to the nearest."""
        if self.levels is not None:
            order = np.argsort(self.levels) if self.labels else np.arange(len(self.levels))
            ordered = np.minimum(self.levels[order], 1e300)
            nearest = order[((ordered[1:] + ordered[:-1]) / 2).searchsorted(values)]
            return (nearest + 0.5) / len(order)
        values = np.clip(values, self.low, self.high)
        if self.log:
            return np.log(values / self.low) / math.log(self.high / self.low)
        return (values - self.low) / (self.high - self.low)

    @quiet
    def near(self, first: Array, second: Array) -> Array:
        """Return whether encoded values are one setting."""
        if self.labels:
            return first == second
        size = np.minimum(abs(first), abs(second)) if self.log else self.high - self.low
        near = (first == second) | (abs(first - second) <= _NEAR * size)
        return near if self.levels is None else near & (self.to_unit(first) == self.to_unit(second))


def design_variable(name: str, section: VariableSection, endless: bool = False) -> DesignVariable:
    place = f"design.{name}"
    variable = replace(_single(name, section, endless, place), endless=endless)
    kinds = [kind for kind in ("sweep", "samples", "pieces") if getattr(section, kind)]
    if section.gap and not section.samples:
        raise problem(place, "gap is the least distance between samples. Give samples too.")
    if not kinds:
        return variable
    if len(kinds) > 1 or variable.labels:
        raise problem(place, "give only one of sweep, samples and pieces, and only for numbers.")
    if section.sweep:
        if variable.levels is None:
            raise problem(place, "a sweep needs levels. Give points, step or values.")
        limits.SWEEP_POINTS.check(len(variable.levels), place)
        return replace(variable, kind="sweep", count=len(variable.levels))
    limits.CHOSEN_VALUES.check(count := section.samples or section.pieces or 0, place)
    variable = replace(
        variable, kind="samples" if section.samples else "pieces", count=count, gap=section.gap or 0
    )
    if variable.values(np.zeros((1, count)))[0, 0] < variable.low - 1e-9 * variable.gap:
        raise problem(
            place, f"{count} samples do not fit in the range with a gap of {section.gap}."
        )
    return variable


def _single(name: str, section: VariableSection, endless: bool, place: str) -> DesignVariable:
    if section.values is not None:
        if section.model_fields_set - _LIST_KEYS != {"values"}:
            raise problem(place, "give either values or a range with min and max, not both.")
        values = [math.inf if endless and x == "inf" else x for x in section.values]
        for value in values:
            if not (isinstance(value, str) or (endless and value == math.inf)):
                finite_number(value, f"{place}.values")
        return _listed(name, values, place)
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
    finite = levels[levels < np.inf].tolist() or [0.0]
    return DesignVariable(name, finite[0], finite[-1], log, levels, whole=whole)


def _listed(name: str, values: list[str | float], place: str) -> DesignVariable:
    labels = tuple(dict.fromkeys(value for value in values if isinstance(value, str)))
    if not labels:
        return _numbered(name, np.array(values, dtype=float))
    if not all(isinstance(value, str) for value in values):
        raise problem(place, "values must be all numbers or all labels.")
    limits.TEXT.check(max(map(len, labels)), place)
    codes = np.array([label_code(label) for label in labels])
    return DesignVariable(name, codes.min(), codes.max(), levels=codes, labels=labels)


def plain_label(text: str) -> str:
    """Participant 7 is one group, whether it arrives as "7", "7.0", "07" or " 7"."""
    whole = re.fullmatch(r"\+?0*([0-9]+)(\.0*)?", text.strip())
    return whole[1] if whole else text.strip()


@immutable()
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
        if not isinstance(value, str):
            number = finite_number(value, place)
            value = str(int(value)) if isinstance(value, Integral) else f"{number:.15g}"
        limits.TEXT.check(len(value), place)
        if not self.labels:
            return plain_label(value)
        alike = [label for label in self.labels if plain_label(label) == plain_label(value)]
        return _label(alike[0] if len(alike) == 1 else value, self.labels, place)

    def encode(self, value: Value) -> float:
        """Encode a stored value, which may date from before labels were made plain."""
        return encode(plain_label(value) if isinstance(value, str) and not self.labels else value)


def given_variable(name: str, section: GivenSection, names_groups: bool) -> GivenVariable:
    labelled = names_groups or bool(section.values) or isinstance(section.default, str)
    labels = tuple(section.values or ())
    variable = GivenVariable(name, None, labelled, labels)
    default = None if section.default is None else variable.check(section.default)
    return GivenVariable(name, default, labelled, labels)
