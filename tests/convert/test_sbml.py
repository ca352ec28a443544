"""SBML models against closed forms, and against libSBML's own evaluation of formulas."""

import json
import re
import shlex
import tomllib

import libsbml
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from convert.sources import Sbml, math
from modeling.ode.solving import close
from support import ROOT
from tiebreak.errors import InvalidArgument, LimitExceeded
from tiebreak_server.cli.app import app
from tiebreak_server.convert import convert, formulas
from tiebreak_server.modeling.formula import Call, Name, parse

T = np.array([0, 0.5, 2])


def test_the_manuals_rivals_lead_to_an_experiment_that_separates_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/convert.md").read_text(), re.DOTALL)[1]
    for line in f"{script.strip()} --json".splitlines():
        result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0
    step = json.loads(result.stdout)

    # The rates agree at S = 1, and part where the enzyme is saturated.
    assert list(step["probabilities"]) == ["mass_action", "saturable"]
    assert step["design"]["S_set"] > 15 and step["design"]["time"] > 5


def test_reactions_move_amounts_with_their_stoichiometry_and_local_parameters(tmp_path):
    model = Sbml({"A": "2 * k", "B": 0, "E": 3}, {"k": 4})
    model.model.getSpecies("B").setHasOnlySubstanceUnits(True)
    model.model.getSpecies("E").setBoundaryCondition(True)
    model.reaction({"A": -1, "E": -1, "B": 3}, "k * A * E", k=0.5)

    left = 8 * np.exp(-0.75 * T)
    assert model.curves(tmp_path, ["A", "B", "E"], T) == close([left, 6 * (8 - left), 3 + 0 * T])


def test_a_growing_compartment_dilutes_its_species(tmp_path):
    model = Sbml({"A": 3, "B": 1}, {"first": "A + total", "total": None})
    model.rule("Rate", "cell", "cell")
    model.rule("Assignment", "total", "A + B + time")
    model.reaction({"A": -1}, "cell * A")

    found = model.curves(tmp_path, ["A", "B", "first"], T)
    assert found == close([3 * np.exp(-2 * T), np.exp(-T), 7 + 0 * T])


def test_a_functions_arguments_are_not_confused_with_the_models_ids(tmp_path):
    model = Sbml({}, {"x": 5, "y": 2, "condition": None, "or": 1, "run": 2, "pi": 3})
    function = model.model.createFunctionDefinition()
    function.setId("f")
    function.setMath(math("lambda(x, y, x - 10 * y)"))
    model.rule("Assignment", "condition", "f(y, f(x, time))")

    assert model.curves(tmp_path, ["condition"], T) == close([100 * T - 48])
    assert model.curves(tmp_path, ["or", "run", "pi"], [0]) == close([[1], [2], [3]])


def test_events_that_fire_together_read_the_values_from_before(tmp_path):
    model = Sbml({"A": 4}, {"x": 1, "y": 2, "n": 0})
    model.reaction({"A": -1}, "cell * A")
    model.event("A < 2", x="y")
    model.event("A < 2", y="x")
    model.event("A > 1", initial=False, n="n + 1")

    assert model.curves(tmp_path, ["x", "y", "n"], T) == close([[1, 1, 2], [2, 2, 1], [1, 1, 1]])


def test_a_species_in_hundreds_of_reactions_fits_the_limits_on_formulas(tmp_path):
    model = Sbml({"A": 1}, {})
    for _ in range(700):
        model.reaction({"A": -1}, "cell * A / 700")

    assert model.curves(tmp_path, ["A"], T) == close([np.exp(-T)])


@pytest.mark.parametrize(
    "formula",
    [
        "-x^2 + (-x)^2 / 2^-x - (x - (1 - x)) / (x / 3)",
        "root(3, x) + log(2, x) + log10(x) + ln(x) + sqrt(x) + 2.5e-7",
        "sec(x) + csch(x) + acot(x) + arcsech(x) + arctanh(x) + ceil(x) + exponentiale * pi",
        "piecewise(1, x > 1, 2, xor(x > 1, x < 1) && !(x == 2), 3)",
        "factorial(3) + (0 < x < 0.5)",
    ],
)
def test_a_formula_keeps_its_value(tmp_path, formula):
    model = Sbml({}, {"x": 0.7, "y": formula})
    expected = libsbml.SBMLTransforms.evaluateASTNode(math(formula), model.model)

    assert model.curves(tmp_path, ["y"], [0]) == close([[expected]], rel=1e-12)


TREES = st.recursive(
    st.sampled_from([Name("a"), 2.0, 1e-30, 0.1]),
    lambda inner: (
        st.builds(Call, st.sampled_from(["negative", "not", "exp"]), st.tuples(inner))
        | st.builds(Call, st.sampled_from([*"+-*/^<", "==", "min"]), st.tuples(inner, inner))
    ),
    max_leaves=8,
)


@given(TREES)
def test_a_written_formula_is_read_back_as_the_same_tree(tree):
    assert parse(formulas.source(tree, pytest.fail), "here").tree == tree


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.reaction({"A": 1}, "delay(A, 1)"), "reaction r2: the function delay cannot"),
        (lambda m: m.rule("Algebraic", "", "A - k"), "the algebraic rule 0 = A - k cannot"),
        (lambda m: m.reaction({"A": 1}, "k").setFast(True), "reaction r2: a fast reaction"),
        (lambda m: m.reaction({"A": 1}, "k").unsetKineticLaw(), "r2: has no kinetic law"),
        (lambda m: m.event("A < 1", k="2").createDelay().setMath(math("1")), "its delay cannot"),
        (lambda m: m.model.getParameter("k").unsetValue(), "k has no value"),
        (lambda m: m.model.getCompartment("cell").unsetSize(), "cell has no value"),
        (lambda m: m.rule("Assignment", "k", "k + 1"), "cycle: k -> k"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(tmp_path, change, message):
    model = Sbml({"A": 2}, {"k": 1})
    model.reaction({"A": -1}, "k * A")
    change(model)

    with pytest.raises(InvalidArgument, match=message):
        convert([model.write(tmp_path / "m.xml")])


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [("f{0}(x) * f{0}(x)", LimitExceeded, "past the limit"), ("f40(x)", InvalidArgument, "itself")],
)
def test_functions_that_expand_without_end_are_refused(tmp_path, body, error, message):
    model = Sbml({"A": 1}, {})
    for level in range(41):
        function = model.model.createFunctionDefinition()
        function.setId(f"f{level}")
        function.setMath(math(f"lambda(x, {body.format(level - 1) if level else 'x'})"))
    model.reaction({"A": -1}, "f40(A)")

    with pytest.raises(error, match=message):
        convert([model.write(tmp_path / "m.xml")])


def test_a_file_that_is_not_sbml_is_refused(tmp_path):
    (tmp_path / "m.xml").write_text("time,A\n1,2\n")

    with pytest.raises(InvalidArgument, match=r"m\.xml, line 1: is not valid SBML"):
        convert([tmp_path / "m.xml"])


def test_the_guesses_follow_the_models_own_scales_and_are_alike_for_all_rivals(tmp_path):
    paths = []
    for name, rate in (("slow", 1e-3), ("fast", 1e-2)):
        model = Sbml({"A": 400, name: 0}, {"k": rate})
        model.reaction({"A": -1, name: 1}, "cell * k * A")
        paths.append(model.write(tmp_path / f"{name}.xml"))
    file = tomllib.loads(convert(paths).text)

    assert file["design"] == {"time": {"min": 0, "max": 5000}}
    for model in file["models"].values():
        assert model["responses"] == {"A_measured": "normal(A, A_sd)"}
        assert model["parameters"]["A_sd"] == "lognormal(log(20), 1)"
