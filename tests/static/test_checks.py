"""Files that can give no design are refused with the place, the cause and the remedy."""

import re

import pytest

from support import case_text
from tiebreak.errors import InvalidArgument
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.static import check, solve

NESTED = """
design.x = {{ min = -1, max = 1 }}
{top}
[models.line]
responses.y = "normal(a + b*x, 1)"
{line}
[models.bowl]
responses.y = "normal(a + b*x + c*x^2, 1)"
{bowl}
"""
LINE, BOWL = (
    "atoms = { a = [1, 2], b = [1, 3] }",
    "atoms = { a = [0, 0], b = [1, 1], c = [2, 0.5] }",
)


def nested(top="", line=LINE, bowl=BOWL):
    return Experiment(NESTED.format(top=top, line=line, bowl=bowl))


def comparing(truth, rival, weight=1):
    return f'static.comparisons = [{{ truth = "{truth}", rival = "{rival}", weight = {weight} }}]'


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"line": "atoms = { a = [1, 2], b = [1] }"}, r"line.atoms.b: has 1 value.* a has 2"),
        ({"line": LINE + "\natom_weights = [1]"}, r"line.atom_weights: has 1 weight.* 2 atom"),
        ({"line": LINE + "\natom_weights = [0, 0]"}, "sum above 0"),
        ({"line": "parameters = { a = 1, b = 1 }\natom_weights = [1]"}, "no atoms to weight"),
        ({"line": LINE + "\nbounds.b = [2, 1]"}, r"line.bounds.b: must be \[low, high\]"),
        ({"line": LINE + "\nbounds.b = [nan, 1]"}, r"line.bounds.b: must be \[low, high\]"),
        ({"line": LINE + "\nbounds.B = [0, 1]"}, "line.bounds: unknown.*Did you mean 'b'"),
        ({"line": "bounds = { a = [0, 1], b = [0, 1] }"}, "line cannot be a truth"),
        ({"top": comparing("bowl", "lines")}, r"comparisons\[0\]: unknown.*Did you mean 'line'"),
        ({"top": comparing("bowl", "bowl")}, "its own rival"),
        ({"top": comparing("bowl", "line", 0)}, "sum above 0"),
        ({"top": comparing("bowl", "line") + "\nstatic.poisson_mean = 1"}, "not both"),
    ],
)
def test_static_keys_are_cross_checked(change, message):
    for refuse in (check, solve):
        with pytest.raises(InvalidArgument, match=message):
            refuse(nested(**change))


def test_a_fixed_parameter_with_bounds_is_free_only_in_the_rival():
    line = "parameters = { a = 0, b = 0 }\nbounds.a = [-9, 9]"
    result = solve(nested(line=line, bowl="parameters = { a = 0, b = 0, c = 1 }"), seed=0)

    # The line is 0 as a truth. With weight w at the ends, the criterion is (2 w - w^2) / 4.
    assert result.criterion == pytest.approx(0.25, rel=1e-3)


def test_a_contained_truth_is_named_with_the_bound_that_mends_it():
    result = solve(nested(), seed=0)
    idle, active = result.comparisons

    assert (idle.share, active.share, active.note) == (0, 1, "")
    assert "bowl contains line" in idle.note
    assert "line against bowl" in result.message
    bound = re.search(r"bounds.c = \[0.5, inf\]", idle.note)[0]
    assert solve(nested(bowl=f"{BOWL}\n{bound}"), seed=0).comparisons[0].share > 0.05


def test_the_bound_is_on_the_parameter_that_the_truth_lacks():
    text = """
        design.x = { min = 0, max = 10 }
        static.comparisons = [{ truth = "linear", rival = "saturable" }]
        shared.parameters.v = "lognormal(0, 0.4)"
        models.linear.responses.y = "normal(v * x, 1)"
        models.saturable.responses.y = "normal(v * x / (1 + x / k), 1)"
        models.saturable.parameters.k = "lognormal(2, 0.5)"
    """
    with pytest.raises(InvalidArgument, match=r"bounds.k = \[0, [1-9]"):
        solve(Experiment(text), seed=0)


def test_it_is_an_error_if_every_truth_is_contained():
    with pytest.raises(InvalidArgument, match=r"criterion of 0.*bounds.c = \[0.5, inf\]"):
        solve(nested(top=comparing("line", "bowl")), seed=0)


def test_a_rival_that_contains_the_truth_only_in_a_limit_is_found_out():
    text = """
        design.x = { min = 0, max = 10 }
        static.comparisons = [{ truth = "line", rival = "emax" }]
        models.line.responses.y = "normal(2 * x, 1)"
        models.emax.responses.y = "normal(v * x / (k + x), 1)"
        models.emax.bounds = { v = [0, inf], k = [0, inf] }
    """
    with pytest.raises(InvalidArgument, match="emax contains line"):
        solve(Experiment(text), seed=0)


@pytest.mark.parametrize(
    ("truth", "rival", "message"),
    [
        ("poisson(1 + x)", "poisson(a * x)", r"infinite.*At x = 0,"),
        ("normal(x, 1)", "lognormal(a, 1)", "infinite"),
        ("uniform(0, 1 + x)", "uniform(0, a)", "depend on fitted parameters"),
        ("normal(1 / x, 1)", "normal(a, 1)", "grows without limit"),
        ("normal(1 / (x - 0.37), 1)", "normal(a, 1)", r"grows without limit near x = 0.3[67]"),
        ("normal(x, -1 - x)", "normal(a, 1)", "models.truth: is undefined"),
    ],
)
def test_a_criterion_that_cannot_rank_designs_is_an_error(truth, rival, message):
    text = f"""
        design.x = {{ min = 0, max = 1 }}
        static.comparisons = [{{ truth = "truth", rival = "rival" }}]
        models.truth.responses.y = "{truth}"
        models.rival = {{ responses.y = "{rival}", bounds.a = [0, 10] }}
    """
    with pytest.raises(InvalidArgument, match=message):
        solve(Experiment(text), seed=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"top": 'search.constraints = ["x > 2"]'}, "search.constraints: no design"),
        (
            {"top": "given.mass = {}", "line": 'atoms.a = [1]\ndefine.b = "mass"'},
            "given.mass: a static design needs its value",
        ),
    ],
)
def test_a_file_that_serves_only_sessions_passes_the_check_but_is_not_solved(change, message):
    check(nested(**change))
    with pytest.raises(InvalidArgument, match=message):
        solve(nested(**change))


@pytest.mark.parametrize(
    "option", [{"target": 1}, {"target": float("nan")}, {"runs": 0}, {"draws": 2}, {"seed": -1}]
)
def test_an_option_out_of_range_is_named(option):
    with pytest.raises(InvalidArgument, match=f"^{next(iter(option))}: must be"):
        solve(Experiment(case_text("retention")), **option)
