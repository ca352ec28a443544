"""Small SBML models and PEtab problems, written for these tests."""

import libsbml
import numpy as np

from tiebreak_server.convert import convert
from tiebreak_server.modeling.experiment import Experiment

math = libsbml.parseL3Formula


class Sbml:
    """A model with the compartment `cell`. Initial values are numbers or formulas."""

    def __init__(self, species, parameters, size=2):
        self.document = libsbml.SBMLDocument(3, 1)
        self.model = model = self.document.createModel()
        self._add(model.createCompartment(), "cell", size, "setSize")
        for name, value in species.items():
            one = self._add(model.createSpecies(), name, value, "setInitialConcentration")
            one.setCompartment("cell")
            one.setBoundaryCondition(False)
            one.setHasOnlySubstanceUnits(False)
        for name, value in parameters.items():
            self._add(model.createParameter(), name, value, "setValue")

    def _add(self, element, name, value, setter):
        element.setId(name)
        element.setConstant(False)
        if isinstance(value, str):
            assignment = self.model.createInitialAssignment()
            assignment.setSymbol(name)
            assignment.setMath(math(value))
        elif value is not None:
            getattr(element, setter)(value)
        return element

    def reaction(self, changes, law, **local):
        reaction = self.model.createReaction()
        reaction.setId(f"r{self.model.getNumReactions()}")
        reaction.setReversible(False)
        reaction.setFast(False)
        for name, change in changes.items():
            reference = reaction.createProduct() if change > 0 else reaction.createReactant()
            reference.setSpecies(name)
            reference.setStoichiometry(abs(change))
            reference.setConstant(True)
        reaction.createKineticLaw().setMath(math(law))
        for name, value in local.items():
            parameter = reaction.getKineticLaw().createLocalParameter()
            parameter.setId(name)
            parameter.setValue(value)
        return reaction

    def rule(self, kind, name, formula):
        rule = getattr(self.model, f"create{kind}Rule")()
        rule.setVariable(name)
        rule.setMath(math(formula))

    def event(self, condition, initial=True, **assignments):
        event = self.model.createEvent()
        event.setUseValuesFromTriggerTime(True)
        trigger = event.createTrigger()
        trigger.setMath(math(condition))
        trigger.setInitialValue(initial)
        trigger.setPersistent(True)
        for name, formula in assignments.items():
            assignment = event.createEventAssignment()
            assignment.setVariable(name)
            assignment.setMath(math(formula))
        return event

    def write(self, path):
        libsbml.writeSBMLToFile(self.document, str(path))
        return path

    def curves(self, folder, names, times):
        """Convert the model, and return (names, times)."""
        text = convert([self.write(folder / "m.xml")], True, names, until=1).text
        prediction = Experiment(text).models[0].predict({"time": np.array(times, float)})
        return np.array(
            [np.broadcast_to(r.arguments[0], len(times)) for r in prediction.responses.values()]
        )


def write_problem(folder, model, **tables):
    """Each table is text, with spaces between its cells and - for an empty one."""
    folder.mkdir(exist_ok=True)
    model.write(folder / "model.xml")
    for name, text in tables.items():
        rows = [["" if x == "-" else x for x in line.split()] for line in text.strip().splitlines()]
        (folder / f"{name}.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    (folder / "problem.yaml").write_text(
        "format_version: 1\nparameter_file: parameters.tsv\nproblems:\n"
        "- sbml_files: [model.xml]\n  condition_files: [conditions.tsv]\n"
        "  observable_files: [observables.tsv]\n  measurement_files: [measurements.tsv]\n"
    )
    return folder / "problem.yaml"
