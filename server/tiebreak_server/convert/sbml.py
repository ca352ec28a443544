"""Read an SBML model of any level as equations, or refuse it by naming what cannot be converted."""

import itertools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import libsbml

from tiebreak_server.convert.formulas import Names, call, fold, product, reachable
from tiebreak_server.convert.mathml import MathReader
from tiebreak_server.convert.network import Event, Network
from tiebreak_server.modeling.formula import Name, Node
from tiebreak_server.modeling.problems import problem

# Packages that libSBML calls required though they add nothing that is not read here.
_CORE = ("l3v2extendedmath",)


def load(path: Path) -> Any:
    """Return the document at `path`. It must stay alive for as long as its model is in use."""
    path.stat()
    return libsbml.readSBMLFromFile(str(path))


def read_network(document: Any, place: str, reserved: Iterable[str]) -> Network:
    """`reserved` has the names that the experiment file needs for itself."""
    _flatten(document, place)
    _check(document, place)
    return _Reader(document.getModel(), Network(place, Names(reserved))).read()


def _flatten(document: Any, place: str) -> None:
    """Replace a hierarchy of models in one file by a single model."""
    if (hierarchy := document.getPlugin("comp")) is None or document.getModel() is None:
        return
    if hierarchy.getNumExternalModelDefinitions():
        raise problem(place, "a model in another file cannot be converted. Flatten it first.")
    options = libsbml.ConversionProperties()
    options.addOption("flatten comp", True)
    options.addOption("performValidation", False)
    if document.convert(options) != libsbml.LIBSBML_OPERATION_SUCCESS:
        raise problem(place, "libSBML cannot flatten its submodels.")


def _check(document: Any, place: str) -> None:
    for index in range(document.getNumPlugins()):
        name = document.getPlugin(index).getPackageName()
        if document.getLevel() > 2 and name not in _CORE and document.getPackageRequired(name):
            raise problem(place, f"the SBML package {name} cannot be converted.")
    for error in map(document.getError, range(document.getNumErrors())):
        if error.isError() or error.isFatal():
            cause = " ".join(error.getMessage().split())[:400]
            raise problem(f"{place}, line {error.getLine()}", f"is not valid SBML. {cause}")
    if document.getModel() is None:
        raise problem(place, "holds no SBML model.")


class _Reader:
    def __init__(self, model: Any, network: Network) -> None:
        self._model, self._network, self._name = model, network, network.names.of
        self._math = MathReader(model, lambda identifier: Name(self._name(identifier)))

    def read(self) -> Network:
        self._values()
        self._rules()
        self._events()
        flows = self._reactions()
        for species in self._model.getListOfSpecies():
            self._species(species, flows.get(species.getId(), []))
        self._assign_amounts()
        self._order_fleeting_events()
        self._read_before_writing()
        return self._network

    def _place(self, kind: str, identifier: str) -> str:
        return f"{self._network.place}, {kind} {identifier}".rstrip()

    def _values(self) -> None:
        model, values = self._model, self._network.values
        for parameter in model.getListOfParameters():
            values[self._name(parameter.getId())] = _stated(parameter)
            self._network.constants.append(self._name(parameter.getId()))
        for compartment in model.getListOfCompartments():
            known = compartment.isSetSize() or model.getLevel() == 1
            values[self._name(compartment.getId())] = compartment.getSize() if known else math.nan
        for species in model.getListOfSpecies():
            size, counted = Name(self._name(species.getCompartment())), self._is_amount(species)
            value: Node = math.nan
            if species.isSetInitialAmount():
                value = species.getInitialAmount()
                value = value if counted or not value else call("/", value, size)
            elif species.isSetInitialConcentration():
                value = species.getInitialConcentration()
                value = product(value, size) if counted and value else value
            values[self._name(species.getId())] = value
        for assignment in model.getListOfInitialAssignments():
            if assignment.isSetMath():
                place = self._place("initial assignment to", assignment.getSymbol())
                values[self._name(assignment.getSymbol())] = self._math.read(
                    assignment.getMath(), place
                )

    def _is_amount(self, species: Any) -> bool:
        """Return whether the species' id stands for its amount, and not its concentration."""
        compartment = self._model.getCompartment(species.getCompartment())
        if compartment is None:
            raise problem(self._place("species", species.getId()), "is in no known compartment.")
        return species.getHasOnlySubstanceUnits() or compartment.getSpatialDimensionsAsDouble() == 0

    def _rules(self) -> None:
        network = self._network
        for rule in self._model.getListOfRules():
            if rule.isAlgebraic():
                formula = libsbml.formulaToL3String(rule.getMath())
                raise problem(
                    network.place, f"the algebraic rule 0 = {formula} cannot be converted."
                )
            if rule.isSetMath():
                name, place = (
                    self._name(rule.getVariable()),
                    self._place("rule for", rule.getVariable()),
                )
                formula = self._math.read(rule.getMath(), place)
                if rule.isRate():
                    network.rates[name] = formula
                else:
                    network.rules[name] = formula
                    network.values.pop(name, None)

    def _events(self) -> None:
        network, events = self._network, self._model.getListOfEvents()
        for event in events:
            place, trigger = self._place("event", event.getId()), event.getTrigger()
            if trigger is None or not trigger.isSetMath():
                continue
            if event.isSetDelay() and self._math.read(event.getDelay().getMath(), place) != 0:
                raise problem(place, "its delay cannot be converted.")
            if event.isSetPriority() and len(events) > 1:
                raise problem(place, "its priority cannot be converted.")
            timing: dict[str, Node | bool] = {"when": self._math.read(trigger.getMath(), place)}
            if not trigger.getInitialValue():
                timing["at_start"] = True
            assignments = {
                self._name(assignment.getVariable()): self._math.read(assignment.getMath(), place)
                for assignment in event.getListOfEventAssignments()
                if assignment.isSetMath()
            }
            if assignments:
                kind = trigger.getPersistent(), event.getUseValuesFromTriggerTime()
                network.events.append(Event(timing, assignments, *kind))
                network.rates |= {name: 0.0 for name in assignments if name not in network.rates}

    def _reactions(self) -> dict[str, list[Node]]:
        """Define each reaction's rate. Return the amounts that flow into each species."""
        network, flows = self._network, dict[str, list[Node]]()
        for reaction in self._model.getListOfReactions():
            place, law = self._place("reaction", reaction.getId()), reaction.getKineticLaw()
            if reaction.isSetFast() and reaction.getFast():
                raise problem(place, "a fast reaction cannot be converted.")
            if law is None or not law.isSetMath():
                raise problem(place, "has no kinetic law.")
            local: dict[str, Node] = {}
            for parameter in map(law.getParameter, range(law.getNumParameters())):
                name = network.names.fresh(f"{reaction.getId()}_{parameter.getId()}")
                network.values[name], local[parameter.getId()] = _stated(parameter), Name(name)
                network.constants.append(name)
            rate = self._name(reaction.getId())
            network.rules[rate] = self._math.read(law.getMath(), place, local)
            for made, side in enumerate(
                (reaction.getListOfReactants(), reaction.getListOfProducts())
            ):
                for reference in side:
                    flow = product(self._stoichiometry(reference, place), Name(rate))
                    flows.setdefault(reference.getSpecies(), []).append(
                        flow if made else call("negative", flow)
                    )
        return flows

    def _stoichiometry(self, reference: Any, place: str) -> Node:
        if reference.isSetStoichiometryMath():
            return self._math.read(reference.getStoichiometryMath().getMath(), place)
        value = reference.getStoichiometry() / reference.getDenominator()
        if reference.isSetId() and reference.getLevel() > 2:
            name = self._name(reference.getId())
            if name not in self._network.rules:
                self._network.values.setdefault(name, value)
            return Name(name)
        if math.isnan(value):
            raise problem(place, f"gives no stoichiometry for {reference.getSpecies()}.")
        return value

    def _species(self, species: Any, flows: list[Node]) -> None:
        network, name = self._network, self._name(species.getId())
        size = self._name(species.getCompartment())
        diluted = not self._is_amount(species) and self._changes(size)
        network.species[name] = name
        if name in network.rules or self._model.getRateRule(species.getId()) is not None:
            jumps = {target for event in network.events for target in event.assignments}
            if (
                diluted
                and name in network.rates
                and jumps & {*reachable([Name(size)], network.rules)}
            ):
                cause = "a rate rule in a compartment that an event resizes cannot be converted."
                raise problem(self._place("species", species.getId()), cause)
            return
        rate = fold(
            "+", [] if species.getBoundaryCondition() or species.getConstant() else flows, 0.0
        )
        if rate != 0 and (
            factor := species.getConversionFactor() or self._model.getConversionFactor()
        ):
            rate = product(Name(self._name(factor)), rate)
        if diluted:
            amount = network.species[name] = network.names.fresh(f"{name}_amount")
            network.rates.pop(name, None)
            network.rates[amount], network.values[amount] = rate, product(Name(name), Name(size))
            network.rules[name] = call("/", Name(amount), Name(size))
        elif rate != 0:
            network.rates[name] = rate if self._is_amount(species) else call("/", rate, Name(size))

    def _changes(self, compartment: str) -> bool:
        """Reactions' species are not all states yet, so any species may be one."""
        species = {self._name(s.getId()) for s in self._model.getListOfSpecies()}
        used = reachable([Name(compartment)], self._network.rules)
        return self._network.varies(compartment) or not species.isdisjoint(used)

    def _assign_amounts(self) -> None:
        network = self._network
        for event in network.events:
            for name in [x for x in event.assignments if network.species.get(x, x) != x]:
                size = network.rules[name].arguments[1]  # type: ignore[union-attr]
                if event.assignments.keys() & {*reachable([size], network.rules)}:
                    cause = (
                        f"an event that sets both {name} and its compartment cannot be converted."
                    )
                    raise problem(network.place, cause)
                event.assignments[network.species[name]] = product(
                    event.assignments.pop(name), size
                )

    def _read_before_writing(self) -> None:
        """Our events apply one after another, but SBML's take their values when they are triggered.
        So a value that an earlier event could spoil is first put aside in a state of its own."""
        network, written, saving = self._network, set[str](), list[Event]()
        for event in network.events:
            saved = Event(event.timing, {})
            for name, value in event.assignments.items():
                if event.reads_first and written.intersection(reachable([value], network.rules)):
                    aside = network.names.fresh(f"{name}_next{len(saving) + 1}")
                    network.values[aside] = network.rates[aside] = 0.0
                    saved.assignments[aside], event.assignments[name] = value, Name(aside)
            saving += [saved] if saved.assignments else []
            written.update(event.assignments)
        network.events[:0] = saving

    def _order_fleeting_events(self) -> None:
        """An event that is not persistent is dropped if another makes its trigger false first.
        SBML leaves the order open, so these go first, where only each other can do that."""
        network = self._network
        network.events.sort(key=lambda event: event.persistent)
        fleeting = [event for event in network.events if not event.persistent]
        for first, second in itertools.combinations(fleeting, 2):
            if first.assignments.keys() & {*reachable([second.timing["when"]], network.rules)}:
                cause = (
                    "events that are not persistent and can cancel each other cannot be converted."
                )
                raise problem(network.place, cause)


def _stated(parameter: Any) -> float:
    return parameter.getValue() if parameter.isSetValue() else math.nan
