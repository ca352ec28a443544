"""`tiebreak convert --nominal` against PEtab's test suite and its collection of real problems.

Give checkouts of PEtab-dev/petab_test_suite and Benchmarking-Initiative/Benchmark-Models-PEtab.
The suite states each log-likelihood. For a real problem it is worked out here from the problem's
own table of simulations, and from CVODE (libroadrunner) where that is absent or disagrees.

Run: python -m benchmarks.ode_petab SUITE COLLECTION [--only NAME ...]
"""

import argparse
import logging
import math
import time
import warnings
from collections import defaultdict
from pathlib import Path

import libsbml
import numpy as np
import petab.v1 as petab
import sympy
import yaml
from petab.v1.math import sympify_petab
from scipy import stats

import tiebreak
from tiebreak_server.convert import convert
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.predictive import PredictiveModel
from tiebreak_server.predictive.data import Data
from tiebreak_server.tables import read_table, write_csv

SETTLED = 1e7


def log_likelihood(source):
    """By way of the two files that the command writes."""
    text, rows = convert([source], nominal=True)
    experiment = Experiment(text)
    table = read_table(write_csv(rows).encode(), "data.csv", experiment)
    data = Data.of(experiment, table.observations)
    return float(PredictiveModel(experiment.models[0]).log_likelihood({}, 1, data)[0])


def agree(ours, reference):
    return abs(ours - reference) <= 0.01 + 1e-5 * abs(reference)


class Reference:
    """A problem's log-likelihood, with none of Tiebreak's code."""

    def __init__(self, source):
        config = petab.load_yaml(source)
        config["problems"][0].pop("visualization_files", None)
        self.problem = problem = petab.Problem.from_yaml(config, base_path=str(source.parent))
        self.rows = problem.measurement_df.astype(object).fillna("").to_dict("records")
        self.nominal = problem.parameter_df["nominalValue"].to_dict()
        self.observables = problem.observable_df.astype(object).fillna("").to_dict("index")
        for row in self.observables.values():
            for key in ("observableFormula", "noiseFormula"):
                formula = sympify_petab(row[key])
                symbols = list(formula.free_symbols)
                row[key] = symbols, sympy.lambdify(symbols, formula)

    def number(self, cell):
        return self.nominal[cell] if cell in self.nominal else float(cell)

    def evaluate(self, row, key, others):
        name, values = row["observableId"], {"time": row["time"], **self.nominal, **others}
        for kind in ("observable", "noise"):
            for i, cell in enumerate(
                filter(None, str(row.get(f"{kind}Parameters", "")).split(";"))
            ):
                values[f"{kind}Parameter{i + 1}_{name}"] = self.number(cell)
        symbols, function = self.observables[name][key]
        return function(*(values[symbol.name] for symbol in symbols))

    def term(self, row, mean, others):
        observable, reading = self.observables[row["observableId"]], row["measurement"]
        sd = self.evaluate(row, "noiseFormula", others | {row["observableId"]: mean})
        family = stats.laplace if observable.get("noiseDistribution") == "laplace" else stats.norm
        base = {"log": 1, "log10": math.log(10)}.get(observable.get("observableTransformation"))
        if not base:
            return family.logpdf(reading, mean, sd)
        return family.logpdf(math.log(reading), math.log(mean), sd * base) - math.log(reading)

    def from_table(self, folder):
        def key(row):
            # Some tables come from a flattened problem, whose ids have suffixes after "__".
            name = row["observableId"]
            name = name if name in self.observables else name.partition("__")[0]
            return (
                name,
                row["simulationConditionId"],
                float(row["time"]),
                str(row.get("observableParameters")).replace("nan", ""),
            )

        table = petab.get_simulation_df(next(folder.glob("simul*.tsv")))
        means = defaultdict(list)
        for row in table.to_dict("records"):
            means[key(row)].append(row["simulation"])
        return sum(self.term(row, means[key(row)].pop(0), {}) for row in self.rows)

    def from_cvode(self):
        runs, total = defaultdict(list), 0.0
        for row in self.rows:
            runs[row.get("preequilibrationConditionId"), row["simulationConditionId"]].append(row)
        for (before, condition), rows in runs.items():
            runner, names = self.runner(condition)
            if before:
                settled = self.runner(before)[0]
                settled.simulate(0, SETTLED, 2)
                reset = self.problem.condition_df.loc[condition].dropna()
                for species in set(settled.model.getFloatingSpeciesIds()) - set(reset.index):
                    runner[names[species]] = settled[names[species]]
            now = 0.0
            for row in sorted(rows, key=lambda row: row["time"]):
                if min(row["time"], SETTLED) > now:
                    runner.simulate(now, now := min(row["time"], SETTLED), 2)
                values = {name: runner[selection] for name, selection in names.items()}
                total += self.term(row, self.evaluate(row, "observableFormula", values), values)
        return total

    def runner(self, condition):
        import roadrunner

        document = self.problem.model.sbml_document.clone()
        model, cells = document.getModel(), self.problem.condition_df.loc[condition].dropna()
        cells = {k: self.number(x) for k, x in cells.items() if k != "conditionName"}
        for name, value in (self.nominal | cells).items():
            if model.getElementBySId(name) is not None:
                assignment = model.getInitialAssignment(name) or model.createInitialAssignment()
                assignment.setSymbol(name)
                assignment.setMath(libsbml.parseL3Formula(repr(float(value))))
        runner = roadrunner.RoadRunner(libsbml.writeSBMLToString(document))
        runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = 1e-10, 1e-14
        runner.integrator.maximum_num_steps = 10**6
        names = {x.getId(): x.getId() for x in (*model.parameters, *model.compartments)}
        for species in model.species:
            amount, name = species.getHasOnlySubstanceUnits(), species.getId()
            names[name] = name if amount else f"[{name}]"
        return runner, names


def compared(source, ours):
    """Return the verdict, and the references that it rests on."""
    reference, found = Reference(source), []
    for name, method in (
        ("its table", lambda: reference.from_table(source.parent)),
        ("CVODE", reference.from_cvode),
    ):
        try:
            value = method()
        except Exception as error:
            found.append(f"{name}: {type(error).__name__}")
            continue
        found.append(f"{name}: {value:.4f}")
        if agree(ours, value):
            return "matches", found
    return "DIFFERS" if any(line[-1].isdigit() for line in found) else "unchecked", found


def run_suite(suite):
    errors = [
        abs(log_likelihood(source) - yaml.safe_load(answer.read_text())["llh"])
        for answer in sorted(suite.glob("**/v1.0.0/sbml/*/_*_solution.yaml"))
        for source in [answer.with_name(answer.name.replace("_solution", ""))]
    ]
    matched = sum(error < 1e-3 for error in errors)
    print(f"test suite: {matched} of {len(errors)} match; largest error {max(errors):.0e}")


def run_collection(collection, only):
    verdicts = []
    for folder in sorted((collection / "Benchmark-Models").iterdir()):
        if only and not any(name in folder.name for name in only):
            continue
        source = next(iter([*folder.glob(f"{folder.name}.yaml"), *folder.glob("*.yaml")]), folder)
        start = time.process_time()
        try:
            ours = log_likelihood(source)
        except tiebreak.Error as error:
            verdicts.append("refused")
            print(f"{folder.name:38}refused  {str(error).replace(str(source), '')}", flush=True)
            continue
        seconds = time.process_time() - start
        verdict, found = compared(source, ours)
        verdicts.append(verdict)
        print(
            f"{folder.name:38}{verdict}  {ours:.4f} in {seconds:.1f} s; {'; '.join(found)}",
            flush=True,
        )
    print(
        ", ".join(
            f"{verdicts.count(kind)} {kind}"
            for kind in ("matches", "refused", "unchecked", "DIFFERS")
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("collection", type=Path)
    parser.add_argument("--only", nargs="+", help="the real problems whose names hold these")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    np.seterr(all="ignore")
    run_suite(arguments.suite)
    run_collection(arguments.collection, arguments.only)
