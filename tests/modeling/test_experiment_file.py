import json
import tomllib

import pytest

from support import CASES, case_text, experiment_of, model_of
from tiebreak.errors import InvalidArgument
from tiebreak_server.modeling.experiment import Experiment, meaning

RETENTION = case_text("retention")
LAG = "lag = { min = 0, max = 100, step = 1 }"


@pytest.mark.parametrize("path", sorted(CASES.rglob("*.toml")), ids=lambda path: path.stem)
def test_every_case_is_read_with_its_models_in_order(path):
    text = path.read_text()

    assert [model.name for model in Experiment(text).models] == list(tomllib.loads(text)["models"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[design]", "[desing]", "unknown key 'desing'. Did you mean 'design'"),
        ("step = 1", "stpe = 1", "design.lag: unknown key 'stpe'. Did you mean 'step'"),
        ("parameters", "Parameters", "models.power: unknown key .* Did you mean 'parameters'"),
        ("(lag + 1)", "(lagg + 1)", "models.power.responses.recalled: .* Did you mean 'lag'"),
        ("beta(2, 1)", "betta(2, 1)", "parameters.a: unknown distribution .* Did you mean 'beta'"),
        ("exp(", "epx(", "unknown function 'epx'. Did you mean 'exp'"),
        ("beta(2, 1)", "beta(2)", r"write beta\(a, b\); got 1"),
        ("beta(2, 1)", "beta(2, -1)", "b must be above 0, not -1"),
        ("beta(2, 1)", "uniform(1, 0)", "increasing order"),
        ("beta(2, 1)", "truncated(beta(2, 1), 3, 4)", "no mass"),
        ("beta(2, 1)", "beta(lag, 1)", "not on lag"),
        ('"beta(2, 1)", b = "beta(1, 4)"', '"beta(b, 1)", b = "beta(a, 4)"', "cycle: a -> b -> a"),
        ("max = 100", "max = -1", "must not be above max"),
        ("max = 100", 'max = "100"', "design.lag.max: must be a valid number"),
        ("max = 100", "max = nan", "design.lag.max: must be a finite number"),
        ("step = 1", "step = 1e-9", "limit on grid size"),
        ("step = 1", 'scale = "log"', "log scale needs min above 0"),
        (LAG, 'lag = { values = ["short", "long"] }', "lag holds labels"),
        (LAG, LAG + "\na = { values = [1] }", "the name a already means something else"),
        ("bernoulli(a * exp(-b * lag))", "normal(a, b)", "a density and the other a probability"),
        ("bernoulli(a * exp(-b * lag))", "a * b", "must be a distribution"),
        ("[models.power]", "[models.power]\nprobability = 0.5", "for every model or for none"),
        ("[models.power]", "[models.power]\ndefine = { u = 'v', v = 'u' }", "cycle"),
        ("[models.power]", "[models.power]\ndefine.unused = 'lug'", "define.unused: unknown name"),
        ("[design]", "[search]\nconstraints = ['lag + 1']\n[design]", "must be a comparison"),
        ("[design]", "stop.precision.a = 0.1\n[design]", 'needs goal = "estimate"'),
        ("[models.power]", "[models.power", "not valid TOML.*line 5"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_remedy(old, new, message):
    with pytest.raises(InvalidArgument, match=message):
        Experiment(RETENTION.replace(old, new, 1))


@pytest.mark.parametrize("name", ["\\ud800", "\ud800"], ids=["escaped", "raw"])
def test_a_name_that_is_not_unicode_is_refused(name):
    design, model = '{"x": {"values": [1]}}', '{"responses": {"y": "normal(0, 1)"}}'
    with pytest.raises(InvalidArgument, match="not valid JSON"):
        Experiment(f'{{"design": {design}, "models": {{"{name}": {model}}}}}')


def test_a_misspelt_label_is_caught():
    with pytest.raises(InvalidArgument, match=r"unknown label 'pt'\. Did you mean 'Pt'"):
        experiment_of({"m": model_of("normal(metal == 'pt', 1)")}, 'metal.values = ["Pt", "Pd"]')


def test_layout_does_not_change_a_files_meaning_but_a_number_does():
    windows = "\ufeff" + RETENTION.replace("\n", "\r\n\r\n").replace(")^-b", ") ** (-b)")

    assert meaning(windows) == meaning(json.dumps(tomllib.loads(RETENTION))) == meaning(RETENTION)
    assert meaning(RETENTION.replace("80", "81")) != meaning(RETENTION)


def test_shared_entries_mean_the_same_as_writing_them_in_each_model():
    shared = 'shared.parameters = { a = "beta(2, 1)", b = "beta(1, 4)" }\n'
    short = RETENTION.replace('a = "beta(2, 1)", ', "").replace('b = "beta(1, 4)"', "")

    assert meaning(shared + short) == meaning(RETENTION)
    with pytest.raises(InvalidArgument, match="shared: unknown key 'parameter'"):
        Experiment(shared.replace("parameters", "parameter") + short)


def test_grid_levels_are_the_numbers_that_a_user_would_type():
    experiment = experiment_of(
        {"m": model_of("normal(x, 1)")}, "x = { min = -0.3, max = 0.3, step = 0.1 }"
    )

    assert experiment.space.variables[0].levels.tolist() == [-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3]
