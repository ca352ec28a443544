"""Files as users write them: known faults, targets, runs, and a session that moves house."""

import csv

import numpy as np
import pytest

from support import CASES, experiment_of, fitted, model_of
from tiebreak.errors import InvalidArgument
from tiebreak_server import embedded, examples
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation, check_observation


@pytest.mark.parametrize(
    ("fault", "by_quadrature"),
    [
        ("steep-group-effect", {"hyperbolic": -22.845, "exponential": -27.553}),
        ("zero-prediction-blq", {"lagged": 0.949, "sigmoid": 0.005}),
    ],
)
def test_the_evidence_agrees_with_quadrature(fault, by_quadrature):
    experiment = Experiment((CASES / "faults" / fault / "spec.toml").read_text())
    table = csv.DictReader((CASES / "faults" / fault / "data.csv").read_text().splitlines())
    parts = experiment.space.names, experiment.responses, experiment.given

    def value(text):
        return float(text) if text[0].isdigit() else text

    rows = [Observation(*({n: value(row[n]) for n in part} for part in parts)) for row in table]
    found = fitted(experiment, rows).standing()

    assert found.log_evidence == pytest.approx(by_quadrature, abs=0.02)
    assert not any(found.undefined.values())


DECAY = """groups.who.u = "normal(0, 1)"
    define = { half_life = "log(2) / k", own = "k * exp(u)", left = "exp(-own * x)" }
""" + model_of("normal(left, 0.1)", k="lognormal(0, 1)")


def decay(top):
    return experiment_of(
        {"m": DECAY, "n": model_of("normal(1, 1)")}, top=f"given.who = {{}}\n{top}"
    )


def test_targets_are_definitions_of_parameters_and_of_one_groups_effects():
    model, rival = decay('targets = ["half_life", "own"]').models
    k = np.array([1.0, 2.0])

    assert (model.group_targets, rival.targets) == (("own",), ())
    assert model.target_values({"k": k}).keys() == {"half_life"}
    found = model.target_values({"k": k, "u": np.log(k)})
    np.testing.assert_allclose([found["half_life"], found["own"]], [np.log(2) / k, k * k])
    assert decay("").targets == ("k", "u")


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ('targets = ["left"]', "left depends on x"),
        ('targets = ["halflife"]', "Did you mean 'half_life'"),
        ("readings.z.resolution = 1", "unknown response 'z'"),
        ("readings.y = { below = 2, above = 1 }", "must be less than above"),
    ],
)
def test_a_mistake_in_targets_or_readings_is_named(top, message):
    with pytest.raises(InvalidArgument, match=message):
        decay(top)


def test_a_run_needs_a_reading_or_a_gap_for_each_point():
    experiment = experiment_of(
        {"m": model_of("normal(x, 1)")}, "x = { min = 0, max = 1, samples = 3 }"
    )

    def checked(readings):
        return check_observation(experiment, Observation({"x": [0, 0.5, 1]}, {"y": readings}))

    assert list(checked([1, None, "<2"]).points()) == [{"y": 1}, {}, {"y": "<2.0"}]
    for readings, message in ([1, 2], "y: must be a list of 3"), ([None] * 3, "has no response"):
        with pytest.raises(InvalidArgument, match=message):
            checked(readings)


def test_a_session_of_learners_goes_on_alike_after_export_and_import():
    with embedded(":memory:") as lab, embedded(":memory:") as elsewhere:
        session = lab.open("learners", f"particles = 256\n{examples.text('learning_rules')}")
        for trial, who in enumerate("aabab"):
            given = {"participant": who}
            readings = {"gambles": trial % 2, "paid": int(trial < 3)}
            session.observe(session.suggest(given=given).design, readings, given=given)
        session.retract(2)
        copy = elsewhere.import_session(session.export())

        assert copy.suggest() == session.suggest()
        assert copy.posterior(given=given) == session.posterior(given=given)
