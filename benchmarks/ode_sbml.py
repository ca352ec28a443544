"""Converted SBML models against the time courses of the SBML Test Suite.

Give a checkout of sbmlteam/sbml-test-suite. Each model must match, within the case's own
tolerance, or be refused.

Run: python -m benchmarks.ode_sbml SUITE [--level l3v2]
"""

import argparse
import csv
import json
import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import tiebreak
from tiebreak_server.convert import sbml
from tiebreak_server.convert.formulas import call
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.formula import Name


def predicted(source, names, settings, times):
    document = sbml.load(source)
    network = sbml.read_network(document, "model", ())
    responses = {}
    for index, name in enumerate(names):
        value = Name(network.names.of(name))
        if species := document.getModel().getSpecies(name):
            size = document.getModel().getCompartment(species.getCompartment())
            amount = species.getHasOnlySubstanceUnits() or size.getSpatialDimensionsAsDouble() == 0
            if amount != (name in settings["amount"]) and size.getSpatialDimensionsAsDouble():
                value = call("/" if amount else "*", value, Name(network.names.of(size.getId())))
        # Adding 0 * time keeps an infinite constant from being refused as a mean.
        value = call("+", value, call("*", 0.0, Name("time")))
        responses[f"response {index}"] = call("normal", value, 1.0)
    file = {"design": {"time": {"min": 0, "max": 1}}, "models": {"m": network.table(responses)}}
    found = Experiment(json.dumps(file)).models[0].predict({"time": times})
    return np.transpose([response.arguments[0] for response in found.responses.values()])


def verdict(source):
    case = source.name[:5]
    lines = source.with_name(f"{case}-settings.txt").read_text().splitlines()
    settings = {
        key: [item.strip() for item in text.split(",")]
        for key, _, text in (line.partition(":") for line in lines)
    }
    header, *rows = csv.reader(source.with_name(f"{case}-results.csv").read_text().splitlines())
    if header[0].strip().lower() != "time":
        return "not a time course"
    table = np.array([row for row in rows if row], float)
    try:
        found = predicted(source, [name.strip() for name in header[1:]], settings, table[:, 0])
    except tiebreak.Error as error:
        return (
            "refused: "
            + re.sub(r" 0 = .* cannot|^\S+(?= has)", " ...", str(error).split(": ", 1)[1])[:70]
        )
    tolerances = (float(settings[key][0]) for key in ("relative", "absolute"))
    wrong = ~np.isclose(found, table[:, 1:], *tolerances, equal_nan=True)
    if not wrong.any():
        return "matches"
    if np.isnan(found[wrong]).all():
        return "undefined"
    row, column = np.argwhere(wrong)[0]
    print(f"{source.name}: {header[column + 1]} at {table[row, 0]:g} is {found[row, column]:.7g}")
    return "DIFFERS"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--level", default="l3v2")
    arguments, cases = parser.parse_args(), defaultdict(list)
    for source in sorted(arguments.suite.glob(f"**/?????-sbml-{arguments.level}.xml")):
        if "stochastic" not in source.parts:
            cases[verdict(source)].append(source.name[:5])
    for kind, count in Counter({kind: len(found) for kind, found in cases.items()}).most_common():
        print(f"{count:5} {kind} ({', '.join(cases[kind][:8])})")
