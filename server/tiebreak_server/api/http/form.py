"""The form for a reading. Its fields hold text, and a number's text gives back exactly that number,
so what a person sees or types is what is stored."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from tiebreak.results import in_full
from tiebreak_server.adaptive.record import Record
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation, check_observation
from tiebreak_server.modeling.problems import problem
from tiebreak_server.modeling.variables import DesignVariable, Value
from tiebreak_server.reports.layout import MISSING
from tiebreak_server.reports.readings import is_binary
from tiebreak_server.reports.scene import Scene

Texts = Mapping[str, str]

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# 3,125 is three and a bit in Paris, and three thousand and more in London.
_TWO_WAYS = re.compile(r"[<>]?\s*[+-]?[1-9]\d{0,2},\d{3}")
# A lost or doubled digit changes a number about tenfold. Honest changes are seldom half as large.
_SLIP_FACTOR = 5
_LABELS_OFFERED = 200
# What parts the values of a list: the first of these that occurs. A comma comes last, since it may
# be a decimal mark.
_SEPARATORS = (r"\r?\n", r"\t", ";", r",? +", ",")


class Doubt(NamedTuple):
    """A value that can be stored, but looks like a slip."""

    name: str
    text: str
    # What was probably meant, if anything suggests itself.
    instead: str = ""


def texts(values: Mapping[str, Value]) -> dict[str, str]:
    return {
        name: ", ".join(map(in_full, value)) if isinstance(value, list) else in_full(value)
        for name, value in values.items()
    }


def fields(scene: Scene) -> list[dict[str, Any]]:
    """Describe the inputs, in order."""
    experiment, space = scene.experiment, scene.space
    found = [("design", v.name, v.labels, "", bool(v.count)) for v in space.variables]
    found += [("given", v.name, v.labels, "", False) for v in experiment.given.values()]
    for name in experiment.responses:
        hint = "0 or 1" if is_binary(scene, name) else "the reading"
        if space.series:
            hint = f"{space.points} readings, in order of {space.series}; {MISSING} if missing"
        found.append(("responses", name, (), hint, bool(space.series)))
    keys = ("part", "name", "choices", "hint", "listed")
    return [dict(zip(keys, field, strict=True)) for field in found]


def labels_in_use(experiment: Experiment, record: Record) -> dict[str, list[Value]]:
    """Return the latest labels of each given variable that takes any label."""
    free = [v.name for v in experiment.given.values() if v.labelled and not v.labels]
    return {name: _used(record, name)[-_LABELS_OFFERED:] for name in free}


def _used(record: Record, name: str) -> list[Value]:
    """Return the values of a design or given variable among the readings that count."""
    values = (o.design.get(name, o.given.get(name)) for o in record.counted())
    return list(
        dict.fromkeys(item for value in values if value is not None for item in _items(value))
    )


def _items(value: Value) -> list[Any]:
    return value if isinstance(value, list) else [value]


def parse(experiment: Experiment, typed: Texts) -> dict[str, Value]:
    """Return the fields that are not empty. Text that is not plainly a number stays text, for the
    experiment's own checks to read or refuse."""
    labelled = {v.name for v in experiment.space.variables if v.labels}
    labelled |= {v.name for v in experiment.given.values() if v.labelled}
    listed = {v.name for v in experiment.space.variables if v.count}
    listed |= set(experiment.responses if experiment.space.series else ())
    return {
        name: text if name in labelled else (_list if name in listed else _number)(name, text)
        for name, text in typed.items()
        if text.strip()
    }


def _list(name: str, typed: str) -> Value:
    """Read a typed list, or a pasted row or column, in which an empty cell is a missing point."""
    text = typed.strip(" []").removesuffix("\n")
    separator = next((s for s in _SEPARATORS if re.search(s, text)), ",")
    cells = [cell.strip() for cell in re.split(separator, text)]
    values: list[Any] = [None if c.upper() in ("", MISSING) else _number(name, c) for c in cells]
    return values


def _number(name: str, typed: str) -> Value:
    text = typed.strip().replace("\u2212", "-")
    pointed = text.replace(",", ".")
    if _TWO_WAYS.fullmatch(text):
        raise problem(name, f"write {text.replace(',', '')} or {pointed}, not {text}.")
    if _NUMBER.fullmatch(pointed):
        return float(pointed)
    return pointed if text.startswith(("<", ">")) else text


def reading(experiment: Experiment, parts: Sequence[Texts], note: str) -> Observation:
    """Return the form's design, given values and responses in their stored form."""
    design, given, responses = (parse(experiment, part) for part in parts)
    stated = {**design, **given}
    # A default would be stored without ever having been shown.
    for name in (*experiment.space.names, *experiment.given):
        if name not in stated:
            raise problem(name, "is empty. Give the value at which this reading was taken.")
    return check_observation(experiment, Observation(design, responses, given, note))


def doubts(experiment: Experiment, record: Record, observation: Observation) -> Iterator[Doubt]:
    """Yield what to ask about. A value that a counted reading already has raises no doubt."""
    for variable in experiment.space.variables:
        strays = outside(variable, observation.design[variable.name])
        if strays and (new := sorted(set(strays) - set(_used(record, variable.name)))):
            ends = " to ".join(dict.fromkeys(map(in_full, (variable.low, variable.high))))
            text = f"{variable.name} = {in_full(new[0])} is outside the file's range, {ends}."
            yield Doubt(variable.name, text)
    for name, value in observation.given.items():
        given, known = experiment.given[name], _used(record, name)
        known += [] if given.default is None else [given.default]
        if value not in known and not given.labels:
            yield from _alike(name, value, known) if given.labelled else _far(name, value, known)


def outside(variable: DesignVariable, value: Value) -> list[float]:
    """Return the numbers of a setting that lie beyond the variable's range, rounding aside."""
    numbers = np.array([] if variable.labels else _items(value), dtype=float)
    near = variable.near(numbers, numbers.clip(variable.low, variable.high))
    return numbers[~near & (numbers < np.inf)].tolist()


def _alike(name: str, label: Value, known: Sequence[Value]) -> Iterator[Doubt]:
    if twin := next((other for other in known if _gist(other) == _gist(label)), None):
        text = f"{name} = {label} would be a new {name}, apart from {twin}."
        yield Doubt(name, text, str(twin))


def _gist(label: Value) -> Value:
    """Return what is left of a label without its case, spacing and padding zeros."""
    text = normalize("NFKC", str(label)).casefold().strip()
    if _NUMBER.fullmatch(pointed := text.replace(",", ".")):
        return float(pointed)
    return re.sub(r"[\s_-]+|(?<!\d)0+(?=\d)", "", text)


def _far(name: str, value: Any, known: Sequence[Any]) -> Iterator[Doubt]:
    numbers = [other for other in known if not isinstance(other, str)]
    low, high = min(numbers, default=0), max(numbers, default=0)
    if low > 0 and not low / _SLIP_FACTOR < value < high * _SLIP_FACTOR:
        usual = " to ".join(dict.fromkeys(map(in_full, (low, high))))
        yield Doubt(name, f"{name} = {in_full(value)} is far from its usual value, {usual}.")
