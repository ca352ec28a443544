"""The engine's record: holding, retracting, amending, replaying and refusing."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import case_text, closed_loop, experiment_of, fitted, model_of
from tiebreak.errors import InvalidArgument
from tiebreak_server.adaptive import log
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.results import Request
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive.simulated import Instrument

KINETICS, RETENTION = Experiment(case_text("kinetics")), Experiment(case_text("retention"))
HOT = {"time": 30.0, "temperature": 525.0}


def kinetics_run(steps=10, seed=0):
    truth = {"a": -3.53235, "b": 5000}
    instrument = Instrument(KINETICS, KINETICS.model("second"), truth, np.random.default_rng(seed))
    *_, (state, _) = closed_loop(State.start(KINETICS, seed), instrument, steps)
    return state, instrument


def observe(state, design, **responses):
    return state.observe([Observation(design, responses)])[0]


@pytest.mark.parametrize("wrong", [45.0, 0.53 + 10 * 0.05, -1e9])
def test_a_wild_reading_is_held_and_its_design_asked_for_again(wrong):
    before, instrument = kinetics_run()
    held = observe(before, HOT, remaining=wrong)
    step = held.step()
    repeated = observe(held, HOT, **instrument.measure(HOT)).step()

    assert step.probabilities == before.standing().probabilities
    assert (step.design, step.repeat, step.held, step.reason) == (HOT, True, [11], None)
    assert (repeated.held, repeated.observations) == ([11], 11)
    assert not repeated.repeat


def test_a_repeat_that_agrees_makes_both_count_and_no_model_fit():
    state = observe(observe(kinetics_run()[0], HOT, remaining=1.5), HOT, remaining=1.46)

    assert (state.standing().held, state.standing().observations) == ((), 12)
    assert state.verdict() == "no_model_fits"


def test_three_held_readings_that_disagree_need_review_until_one_is_dealt_with():
    state, _ = kinetics_run(30)
    for value in (45, -7, 300):
        state = observe(state, HOT, remaining=value)

    assert state.verdict() == "needs_review"
    assert state.retract([31, 32, 33])[0].verdict() == "decided"


@pytest.mark.parametrize(("z", "held"), [(4.3, ()), (4.55, (1,)), (-4.55, (1,))])
def test_the_threshold_is_exact_even_where_no_particle_reaches(z, held):
    """The predictive is N(0, 1), nearly all from the parameter; 1e-5 lies at 4.417."""
    experiment = experiment_of({"m": model_of("normal(a, 1e-3)", a="normal(0, 1)")})

    assert observe(fitted(experiment, []), {"x": 0}, y=z).standing().held == held


def test_a_reading_that_a_faint_rival_expects_counts():
    faint = "probability = 1e-4\n" + model_of("normal(50, 1)")
    experiment = experiment_of(
        {"usual": "probability = 1\n" + model_of("normal(0, 1)"), "faint": faint}
    )

    assert observe(fitted(experiment, []), {"x": 0}, y=50.2).standing().probabilities["faint"] == 1


@pytest.mark.parametrize("noise", ["0.1", "sd"])
def test_a_table_counts_its_surprising_rows_and_names_them_by_line(noise):
    experiment = experiment_of(
        {
            "m": model_of(
                f"normal(a + b * x, {noise})",
                a="normal(0, 5)",
                b="normal(0, 5)",
                sd="loguniform(0.01, 100)",
            )
        }
    )
    x = np.linspace(0, 1, 15)
    y = 1 + x + np.random.default_rng(1).normal(0, 0.1, 15)
    y[6] = 15.0
    state = fitted(
        experiment, [Observation({"x": x[i]}, {"y": y[i]}, line=i + 4) for i in range(15)]
    )
    step = state.step()

    assert (step.reason, step.flagged, step.observations) == (
        "needs_review",
        [7],
        15,
    )
    assert "line 10" in step.message
    assert state.retract([7])[0].verdict() is None
    assert state.accept([7])[0].verdict() != "needs_review"


def test_retracting_agrees_with_a_fresh_session_and_restoring_undoes_it():
    state, _ = kinetics_run(8)
    rows = list(state.record.observations)
    for number in range(1, 9):
        without = state.retract([number])[0]
        ours, fresh = (
            without.standing(),
            fitted(KINETICS, rows[: number - 1] + rows[number:], 99, False).standing(),
        )
        for name, value in ours.log_evidence.items():
            error = np.hypot(ours.log_evidence_error[name], fresh.log_evidence_error[name])
            assert abs(value - fresh.log_evidence[name]) < 3 * error

    restored = without.accept([8])[0].standing()
    assert restored.log_evidence == pytest.approx(state.standing().log_evidence, abs=0.02)


def test_an_amendment_fits_a_new_rival_and_leaves_the_others_as_they_were():
    state, _ = kinetics_run(6)
    text = KINETICS.text.replace("max = 150, points = 21", "max = 30, points = 7")
    text += '[models.zeroth]\nparameters.k = "uniform(0, 0.1)"\n'
    text += 'responses.remaining = "normal(max(1 - k * time, 0), 0.3)"'
    step = state.amend(text)[0].step()
    fresh = fitted(Experiment(text), state.record.observations, 5).standing()

    assert step.log_evidence == pytest.approx(fresh.log_evidence, abs=0.02)
    assert step.log_evidence["first"] == state.standing().log_evidence["first"]
    assert step.design["time"] <= 30


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("temperature", "kelvin", "must keep their names"),
        ("remaining", "left", "remaining cannot be removed"),
        ("[design]", "seed = 77\n[design]", "seed is 0"),
        ("exp(-k * time)", "sqrt(7 - time)", "does not suit observation 1"),
    ],
)
def test_an_amendment_that_would_spoil_the_record_is_refused(old, new, cause):
    state = observe(fitted(KINETICS, []), HOT, remaining=0.5)

    with pytest.raises(InvalidArgument, match=cause):
        state.amend(KINETICS.text.replace(old, new))


CALLS = st.lists(
    st.sampled_from(["read", "read", "read", "wild", "twice", "table", "retract", "reserve"]),
    min_size=3,
    max_size=10,
)


def call(state, name, instrument):
    design = state.step().design
    honest = [Observation(design, instrument.measure(design)) for _ in range(2)]
    if name == "retract" and state.record.observations and state.record.status(1) != "retracted":
        return state.retract([1])
    if name == "reserve":
        return state.reserve(2)
    if name == "table":
        return state.observe_table(honest)
    if name == "wild":
        return state.observe([Observation(design, {"remaining": 1.3})])
    return state.observe(honest if name == "twice" else honest[:1])


@settings(max_examples=15)
@given(CALLS, st.integers(0, 9))
def test_a_replay_gives_identical_numbers_from_any_snapshot_or_none(calls, cut):
    _, instrument = kinetics_run(1)
    state, entries, snapshots = State.start(KINETICS, 4), [], []
    for name in calls:
        state, entry = call(state, name, instrument)
        entries.append(log.loads(log.dumps(entry)))
        snapshots.append(state.snapshot())
        state.prepare()
    snapshot = snapshots[cut % len(calls)]

    for saved in (snapshot, None, snapshot[:500] + b"damage" + snapshot[506:]):
        assert State.resume(KINETICS.text, 4, entries, snapshot=saved).step() == state.step()


@pytest.mark.parametrize(
    ("design", "responses", "cause"),
    [
        ({"lag": 3}, {"recalled": 2}, "recalled = 2 .* whole number from 0 to 1"),
        ({"lag": 3}, {"recalled": 0.5}, "whole number"),
        ({"lag": 3}, {"recalled": float("nan")}, "finite number"),
        ({"lag": 3}, {"recalled": None}, "finite number"),
        ({"lag": 3}, {"recalled": "yes"}, "must be a number"),
        ({"lag": 3}, {"recaled": 1}, "Did you mean 'recalled'"),
        ({"lag": 3}, {}, "no response"),
        ({}, {"recalled": 1}, "no value for lag"),
        ({"lag": -5}, {"recalled": 1}, "power is undefined at lag = -5"),
    ],
)
@pytest.mark.parametrize("method", [State.observe, State.observe_table])
def test_a_bad_observation_is_refused_with_its_cause(method, design, responses, cause):
    with pytest.raises(InvalidArgument, match=cause):
        method(State.start(RETENTION, 0), [Observation(design, responses)])


def test_a_model_that_cannot_give_a_reading_drops_out_and_the_rest_go_on():
    experiment = experiment_of(
        {
            "positive": model_of("lognormal(a, 1)", a="normal(0, 1)"),
            "any": model_of("normal(a, 1)", a="normal(0, 1)"),
        }
    )
    state = observe(observe(fitted(experiment, []), {"x": 0}, y=-0.5), {"x": 9}, y=0.5)

    assert state.step().probabilities == {"positive": 0, "any": 1}
    assert list(state.posterior()) == ["any"]


def test_a_given_value_is_used_and_is_asked_for_when_missing():
    experiment = experiment_of(
        {"a": model_of("normal(x, error)"), "b": model_of("normal(0, error)")},
        top="given.error = {}",
    )
    state = fitted(experiment, [])
    after, _ = state.observe([Observation({"x": 1}, {"y": 1.0}, {"error": 0.5})])

    with pytest.raises(InvalidArgument, match="error: is missing"):
        state.step()
    assert state.step(Request({"error": 0.1})).information == pytest.approx(np.log(2), abs=1e-3)
    assert after.step().probabilities["a"] == pytest.approx(1 / (1 + np.exp(-2)))


def test_a_plugin_is_called_on_arrays_and_its_failure_is_reported():
    def ramp(x, a):
        if (x > 5).any():
            raise ValueError("off the table")
        return np.interp(x, [0, 1], [0, 2]) * a

    model = model_of("normal(ramp(x, a), 1)", a="normal(0, 1)")
    state = fitted(experiment_of({"m": model}, plugins={"ramp": ramp}), [])

    found = observe(state, {"x": 1}, y=0.0).standing().log_evidence["m"]
    assert found == pytest.approx(-np.log(2 * np.pi * 5) / 2, abs=0.003)
    step = observe(state, {"x": 6}, y=0.0).step()
    assert (step.reason, step.recorded, step.observations) == ("needs_review", 1, 0)
    assert "ramp raised ValueError: off the table" in step.message
