"""PEtab problems against log-likelihoods and priors that are worked out by hand."""

import json

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

from convert.sources import Sbml, write_problem
from tiebreak.errors import AlreadyExists, InvalidArgument
from tiebreak_server.cli.app import app
from tiebreak_server.convert import convert
from tiebreak_server.modeling.experiment import Experiment

PARAMETERS = "parameterId parameterScale lowerBound upperBound nominalValue estimate"
TABLES = {
    "conditions": "conditionId supply\n low 1\n high 3",
    "observables": "observableId observableFormula noiseFormula\n seen A 0.5",
    "measurements": "observableId simulationConditionId time measurement\n seen high 1 2",
    "parameters": f"{PARAMETERS}\n k log10 0.01 100 2 1",
}


def problem(folder, law="cell * k * A", **tables):
    """A is supplied and decays, and B follows it."""
    model = Sbml({"A": 1, "B": "3 * k"}, {"supply": 0, "k": 9})
    for element in (*model.model.parameters, *model.model.compartments):
        element.setConstant(True)
    model.reaction({"A": 1}, "cell * supply")
    model.reaction({"A": -1}, law)
    model.reaction({"B": 1}, "cell * (supply - B)")
    return write_problem(folder, model, **TABLES | tables)


def relaxed(start, end, rate_by_time):
    return end + (start - end) * np.exp(-rate_by_time)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def log_evidence(*sources, out):
    run("convert", *sources, "--out", out, "--nominal")
    step = run("next", out / "experiment.toml", "--data", out / "data.csv", "--json")
    return json.loads(step)["log_evidence"]


def test_conditions_scales_noise_and_replicates_give_petabs_log_likelihood(tmp_path):
    source = problem(
        tmp_path,
        conditions="conditionId supply A\n low 1 -\n high dose start",
        observables="""
            observableId observableFormula noiseFormula observableTransformation noiseDistribution
            seen observableParameter1_seen*A+time noiseParameter1_seen lin normal
            ratio B/k^2 0.1*B/k^2 log10 normal
            rough -log(A) sd lin laplace
            unused A 1 lin normal""",
        measurements="""
            observableId simulationConditionId time measurement observableParameters noiseParameters
            seen low 1 2.5 gain 0.3
            seen low 1 1.5 1.5 0.4
            seen high 2 8 gain 0.3
            ratio high 0.5 1.2 - -
            rough high 0.5 -1 - -""",
        parameters=f"{PARAMETERS}\n k log10 0.01 100 2 1\n gain lin 0 9 3 1\n dose lin 0 9 4 0\n"
        "start log 1 9 5 1\n sd lin 0 9 0.7 1",
    )
    ratio = relaxed(6, 4, 0.5) / 4
    expected = (
        stats.norm.logpdf(2.5, 3 * relaxed(1, 0.5, 2) + 1, 0.3)
        + stats.norm.logpdf(1.5, 1.5 * relaxed(1, 0.5, 2) + 1, 0.4)
        + stats.norm.logpdf(8, 3 * relaxed(5, 2, 4) + 2, 0.3)
        + stats.norm.logpdf(np.log10(1.2), np.log10(ratio), 0.1 * ratio)
        - np.log(1.2 * np.log(10))
        + stats.laplace.logpdf(-1, -np.log(relaxed(5, 2, 1)), 0.7)
    )

    assert log_evidence(source, out=tmp_path / "out") == {"problem": pytest.approx(expected, 1e-4)}


def test_preequilibration_keeps_the_states_that_a_condition_does_not_reset(tmp_path):
    source = problem(
        tmp_path,
        conditions="conditionId supply B\n low 1 7\n high 3 -\n off 0 9",
        observables="observableId observableFormula noiseFormula\n seen A+10*B 1",
        measurements="""
            observableId preequilibrationConditionId simulationConditionId time measurement
            seen low high 1 24
            seen high off 1 33
            seen low high inf 31""",
    )
    means = [relaxed(0.5, 1.5, 2) + 10 * relaxed(1, 3, 1), 1.5 * np.exp(-2) + 90 / np.e, 31.5]

    expected = stats.norm.logpdf([24, 33, 31], means).sum()
    assert log_evidence(source, out=tmp_path / "out") == {"problem": pytest.approx(expected, 1e-4)}


def test_problems_with_the_same_measurements_are_rivals_and_others_are_refused(tmp_path):
    first, second = problem(tmp_path / "first"), problem(tmp_path / "none", law="0")
    other = problem(tmp_path / "other", measurements=TABLES["measurements"] + ".5")

    found = log_evidence(first, second.parent, out=tmp_path / "out")
    expected = stats.norm.logpdf(2, [relaxed(1, 1.5, 2), 4], 0.5)
    assert found == pytest.approx(dict(zip(["first", "none"], expected, strict=True)), 1e-4)
    with pytest.raises(InvalidArgument, match="rivals need the same measurements"):
        convert([first, other])
    with pytest.raises(AlreadyExists):
        run("convert", other, "--out", tmp_path / "out")


@pytest.mark.parametrize(
    ("scale", "prior", "distribution", "transform"),
    [
        ("lin", "- -", stats.uniform(0.1, 9.9), np.asarray),
        ("log10", "- -", stats.uniform(-1, 2), np.log10),
        ("log10", "uniform 0;5", stats.uniform(0, 5), np.asarray),
        ("log10", "parameterScaleUniform 0;3", stats.uniform(0, 3), np.log10),
        ("log10", "normal 1;2", stats.norm(1, 2), np.asarray),
        ("lin", "logNormal 1;2", stats.norm(1, 2), np.log),
        ("log10", "parameterScaleNormal 0.5;1", stats.norm(0.5, 1), np.log10),
        ("lin", "laplace 1;2", stats.laplace(1, 2), np.asarray),
        ("log10", "parameterScaleLaplace 0.5;1", stats.laplace(0.5, 1), np.log10),
    ],
)
def test_a_prior_is_cut_off_at_the_bounds(tmp_path, scale, prior, distribution, transform):
    source = problem(
        tmp_path,
        parameters=f"{PARAMETERS} objectivePriorType objectivePriorParameters\n"
        f"k {scale} 0.1 10 2 1 {prior}",
        observables="observableId observableFormula noiseFormula\n seen k 0.5",
    )
    model, z = Experiment(convert([source]).text).models[0], np.array([-2, 0.3, 1])
    k = model.predict(model.prior.from_normal(z[None])).responses["seen"].arguments[0]

    low, high = distribution.cdf(transform([0.1, 10]))
    assert (distribution.cdf(transform(k)) - low) / (high - low) == pytest.approx(stats.norm.cdf(z))


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"measurements": TABLES["measurements"].replace("high", "huge")}, "not valid PEtab.*huge"),
        ({"measurements": TABLES["measurements"].replace(" 1 ", " -1 ")}, "the time -1 cannot"),
        ({"conditions": "name supply\n low 1"}, "cannot be read as a PEtab problem.*conditionId"),
        (
            {
                "measurements": "observableId preequilibrationConditionId simulationConditionId "
                "time measurement\n seen low high 1 2\n seen - high 1 2"
            },
            "pre-equilibration for only some",
        ),
    ],
)
def test_a_problem_that_cannot_be_converted_is_refused_with_the_cause(tmp_path, tables, message):
    with pytest.raises(InvalidArgument, match=message):
        convert([problem(tmp_path, **tables)])


def test_version_2_is_refused_by_name(tmp_path):
    source = problem(tmp_path)
    source.write_text(source.read_text().replace("version: 1", "version: 2.0.0"))

    with pytest.raises(InvalidArgument, match=r"version 2\.0\.0 cannot be converted"):
        convert([source])
