"""A PEtab problem as a rival.

Its conditions are the labels of a design variable, and each column of the condition table becomes
a definition that depends on the label. Each observable is a response.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiebreak_server.convert import petab_files
from tiebreak_server.convert.formulas import TIME, call, fold, piecewise, product
from tiebreak_server.convert.network import Event, Rival
from tiebreak_server.convert.petab_files import Row, cell
from tiebreak_server.convert.priors import add_prior
from tiebreak_server.convert.sbml import read_network
from tiebreak_server.modeling.formula import Name, Node
from tiebreak_server.modeling.problems import problem

CONDITION, PRETREATMENT = "condition", "pretreatment"
_SIMULATED, _SETTLED = "simulationConditionId", "preequilibrationConditionId"
_PLACEHOLDER = re.compile(r"(observable|noise)Parameter([0-9]+)_(\w+)")
_FAMILIES = {"normal": ("normal", "lognormal"), "laplace": ("laplace", "log_laplace")}


def convert_problem(path: Path, nominal: bool) -> Rival:
    return _Problem(path).rival(nominal)


def _among(variable: str, labels: list[str]) -> Node:
    return fold("or", [call("==", Name(variable), label) for label in labels], 0.0)


def _lookup(variable: str, values: Mapping[str, Node]) -> Node:
    """Return the value for the variable's label. Other labels get the commonest value."""
    labels = defaultdict(list)
    for label, value in values.items():
        labels[value].append(label)
    usual = max(labels, key=lambda value: len(labels[value]))
    return piecewise([(x, _among(variable, labels[x])) for x in labels if x != usual], usual)


class _Problem:
    def __init__(self, path: Path) -> None:
        self._place, self._tables = str(path), petab_files.load(path)
        self._measured: dict[str, list[Row]] = defaultdict(list)
        for row in self._tables.measurements:
            if not math.isnan(float(row.get("measurement", math.nan))):
                self._measured[row["observableId"]].append(row)
        if not self._measured:
            raise problem(self._place, "has no measurements.")
        self._all = [row for rows in self._measured.values() for row in rows]
        reserved = [CONDITION, PRETREATMENT, *self._measured]
        self._network = read_network(self._tables.document, self._place, reserved)
        self._given: dict[str, dict[str, Any]] = {}
        # For each observable, its given values, each with the value in every one of its rows.
        self._columns: dict[str, dict[str, list[float | str]]] = defaultdict(dict)

    def rival(self, nominal: bool) -> Rival:
        self._parameters(nominal)
        design = {TIME.id: self._times()}
        if len(self._tables.conditions) > 1:
            design[CONDITION] = {"values": list(self._tables.conditions)}
        design |= self._preequilibration(self._conditions())
        observed = [name for name in self._tables.observables if name in self._measured]
        model = self._network.table({name: self._response(name) for name in observed})
        return Rival(model, design, self._given, self._rows(design))

    def _value(self, entry: float | str) -> Node:
        return Name(self._network.names.of(entry)) if isinstance(entry, str) else entry

    def _parameters(self, nominal: bool) -> None:
        network = self._network
        for identifier, row in self._tables.parameters.items():
            name = network.at_start(network.names.of(identifier))
            network.values[name] = float(row.get("nominalValue", math.nan))
            if int(row["estimate"]) and not nominal:
                add_prior(network, name, row, f"{self._place}, parameter {identifier}")

    def _times(self) -> dict[str, Any]:
        times = sorted({float(row["time"]) for row in self._all})
        if not times[0] >= 0:
            raise problem(
                self._place, f"the time {times[0]:g} cannot be converted: runs start at 0."
            )
        return {"values": times} if times[-1] == math.inf else {"min": 0, "max": times[-1]}

    def _conditions(self) -> dict[str, list[str]]:
        """Apply the condition table. Return the conditions that give each column a value."""
        network, conditions = self._network, self._tables.conditions
        stated = {}
        for column in dict.fromkeys(key for row in conditions.values() for key in row):
            entries = {k: cell(row[column]) for k, row in conditions.items() if column in row}
            entries = {k: x for k, x in entries.items() if isinstance(x, str) or not math.isnan(x)}
            if column == "conditionName" or not entries:
                continue
            name = network.names.of(column)
            if name in network.rules and name not in network.values:
                raise problem(self._place, f"the condition table sets {column}, which has a rule.")
            own = network.values.get(name, math.nan)
            values = {k: self._value(entries[k]) if k in entries else own for k in conditions}
            network.values[name], stated[name] = _lookup(CONDITION, values), list(entries)
        return stated

    def _preequilibration(self, stated: Mapping[str, list[str]]) -> dict[str, dict[str, Any]]:
        """Set `ode.before`. Return a design variable, if there is a choice of what comes before."""
        network, earlier = self._network, [*dict.fromkeys(r.get(_SETTLED, "") for r in self._all)]
        if earlier == [""]:
            return {}
        if "" in earlier:
            cause = "pre-equilibration for only some of the measurements cannot be converted."
            raise problem(self._place, cause)
        if network.events:
            raise problem(
                self._place, "events together with pre-equilibration cannot be converted."
            )
        # PEtab lets the time run while the states settle.
        network.before = {TIME.id: TIME.id}
        if len(self._tables.conditions) > 1:
            network.before[CONDITION] = PRETREATMENT if len(earlier) > 1 else f"'{earlier[0]}'"
        if resets := self._resets(stated):
            network.events.append(Event({"time": 0.0}, resets))
        return {PRETREATMENT: {"values": earlier}} if len(earlier) > 1 else {}

    def _resets(self, stated: Mapping[str, list[str]]) -> dict[str, Node]:
        """A state keeps its settled value, unless the new condition gives it another."""
        network, resets = self._network, {}
        for name, labels in stated.items():
            if network.species.get(name, name) != name:
                cause = f"resetting {name}, whose compartment changes size, cannot be converted."
                raise problem(self._place, cause)
            if name in network.rates:
                value = Name(network.at_start(name))
                every = len(labels) == len(self._tables.conditions)
                resets[name] = (
                    value if every else piecewise([(value, _among(CONDITION, labels))], Name(name))
                )
        return resets

    def _response(self, observable: str) -> Node:
        network, row = self._network, self._tables.observables[observable]
        place, mean = (
            f"{self._place}, observable {observable}",
            network.names.fresh(f"{observable}_mean"),
        )
        placeholders: dict[str, Node] = {}

        def symbol(identifier: str) -> Node:
            match = _PLACEHOLDER.fullmatch(identifier)
            if match and match[3] == observable:
                if identifier not in placeholders:
                    placeholders[identifier] = self._placeholder(match, place)
                return placeholders[identifier]
            if (
                identifier == TIME.id
                and self._tables.document.getModel().getElementBySId(TIME.id) is None
            ):
                return TIME
            return self._value(identifier)

        network.rules[mean] = petab_files.formula(row["observableFormula"], symbol, place)
        noise = petab_files.formula(row["noiseFormula"], symbol, place)
        scale, kind = (
            row.get("observableTransformation", "lin"),
            row.get("noiseDistribution", "normal"),
        )
        if kind not in _FAMILIES:
            raise problem(place, f"the noise distribution {kind} cannot be converted.")
        if scale == "lin":
            return call(_FAMILIES[kind][0], Name(mean), noise)
        noise = noise if scale == "log" else product(noise, call("log", 10.0))
        return call(_FAMILIES[kind][1], call("log", Name(mean)), noise)

    def _placeholder(self, match: re.Match[str], place: str) -> Node:
        """Return what the measurement table puts in a placeholder's place: as a formula of the
        condition if that decides it, and otherwise of a given value."""
        rows, index = self._measured[match[3]], int(match[2]) - 1
        lists = [str(row.get(f"{match[1]}Parameters", "")).split(";") for row in rows]
        if any(len(parts) <= index or not parts[index].strip() for parts in lists):
            raise problem(place, f"some of its measurements give no value for {match[0]}.")
        entries = [cell(parts[index]) for parts in lists]
        pairs = {(row[_SIMULATED], entry): None for row, entry in zip(rows, entries, strict=True)}
        if len(by_condition := dict([*pairs])) == len(pairs):
            return _lookup(CONDITION, {k: self._value(entry) for k, entry in by_condition.items()})
        name = self._network.names.fresh(match[0])
        if all(isinstance(entry, float) for entry in entries):
            self._columns[match[3]][name] = entries
            self._given[name] = {"default": sorted(entries)[len(entries) // 2]}
            return Name(name)
        labels = {x: x if isinstance(x, str) else f"the number {x!r}" for x in entries}
        column: list[float | str] = [labels[entry] for entry in entries]
        self._columns[match[3]][name] = column
        self._given[name] = {
            "values": [*labels.values()],
            "default": Counter(column).most_common(1)[0][0],
        }
        return _lookup(name, {label: self._value(entry) for entry, label in labels.items()})

    def _rows(self, design: Mapping[str, Any]) -> list[dict[str, float | str]]:
        """Measurements of different observables at one design share a row; replicates do not."""
        defaults = {name: given["default"] for name, given in self._given.items()}
        rows: dict[tuple, dict[str, float | str]] = {}
        for observable, measured in self._measured.items():
            repeats = Counter[tuple]()
            for index, row in enumerate(measured):
                settings = {
                    PRETREATMENT: row.get(_SETTLED, ""),
                    CONDITION: row[_SIMULATED],
                    TIME.id: float(row["time"]),
                }
                repeats[key := tuple(settings.values())] += 1
                start = {name: settings[name] for name in design} | defaults
                cells = rows.setdefault((*key, repeats[key]), start)
                cells |= {name: column[index] for name, column in self._columns[observable].items()}
                cells[observable] = float(row["measurement"])
        return [rows[key] for key in sorted(rows)]
