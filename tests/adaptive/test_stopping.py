import numpy as np
import pytest

from support import case_text, closed_loop, experiment_of, fitted, model_of
from tiebreak_server.adaptive.engine import State
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive.simulated import Instrument, draw_parameters

WIDE = "normal(0, 2)"


def run(experiment, truth, seed, parameters=None, steps=300):
    """Run to a stop, on an instrument that follows the only model of `truth` or a named one."""
    world, name = (experiment, truth) if isinstance(truth, str) else (truth, truth.models[0].name)
    rng, model = np.random.default_rng(seed), world.model(name)
    instrument = Instrument(world, model, draw_parameters(model, rng, parameters), rng)
    *_, (state, _) = closed_loop(State.start(experiment, seed), instrument, steps, stop=True)
    return state


def test_verdicts_at_95_percent_are_right_that_often():
    experiment = Experiment(case_text("kinetics") + "[stop]\nprobability = 0.95\nconfirm = false")
    truths = [model.name for model in experiment.models] * 25
    states = [run(experiment, truth, seed, steps=30) for seed, truth in enumerate(truths)]
    right = [
        state.standing().probabilities[truth] > 0.5
        for state, truth in zip(states, truths, strict=True)
        if state.verdict() == "decided"
    ]

    assert len(right) > 80
    assert np.mean(right) > 0.95 - 2.5 * np.sqrt(0.05 * 0.95 / len(right))
    assert {state.verdict() for state in states} <= {"decided", None}


@pytest.mark.parametrize("noise", ["0.1", "sd"])
@pytest.mark.parametrize("other", ["a * x + b", "a * (x - 0.5) + b"])
def test_equivalent_models_end_as_indistinguishable(noise, other):
    priors = {"a": WIDE, "b": WIDE, "sd": "lognormal(-2, 0.5)"}
    experiment = experiment_of(
        {
            "one": model_of(f"normal(b + a * x, {noise})", **priors),
            "two": model_of(f"normal({other}, {noise})", **priors),
            "wrong": model_of(f"normal(a * x^2 + b, {noise})", **priors),
        }
    )
    state = run(experiment, "one", 1, {"a": 2.0})

    assert state.verdict() == "indistinguishable"
    assert "one and two" in state.step().message


def test_models_that_agree_at_each_design_but_not_across_designs_are_distinguishable():
    # At x = 1 and at x = -1, both predict N(0, 2). One makes the two equal, and one opposite.
    experiment = experiment_of(
        {
            "even": model_of("normal(a * abs(x), 1)", a="normal(0, 1)"),
            "odd": model_of("normal(a * x, 1)", a="normal(0, 1)"),
        },
        "x.values = [-1, 1]",
    )
    readings = [Observation({"x": 0}, {"y": y}) for y in np.random.default_rng(1).normal(size=12)]

    assert fitted(experiment, readings, 1).verdict() is None


def test_models_that_only_agree_for_the_moment_are_not_indistinguishable():
    experiment = experiment_of(
        {"fair": model_of("bernoulli(0.5)"), "bent": model_of("bernoulli(p)", p="uniform(0, 1)")}
    )
    step = fitted(experiment, [Observation({"x": 0}, {"y": k % 2}) for k in range(40)]).step()

    assert step.information < 1e-5
    assert step.reason is None


@pytest.mark.parametrize("seed", range(5))
def test_data_from_outside_the_set_end_in_no_model_fits(seed):
    experiment = Experiment(case_text("kinetics"))
    world = experiment_of(
        {"m": model_of({"remaining": "normal(0.6 + 0.4 * cos(time / 12), 0.05)"})},
        design="time.values = [0]\ntemperature.values = [0]",
    )

    assert run(experiment, world, seed).verdict() == "no_model_fits"


@pytest.mark.parametrize("response", ["normal({}, sd)", "bernoulli(expit({}))"])
def test_a_clear_winner_that_does_not_fit_is_not_declared(response):
    priors = {"a": WIDE, "b": WIDE, "sd": "loguniform(0.01, 10)"}
    experiment = experiment_of(
        {
            "line": model_of(response.format("a + b * x"), **priors),
            "nothing": model_of(response.format("-4"), sd="loguniform(0.01, 10)"),
        }
    )
    world = experiment_of({"m": model_of(response.format("3 * cos(12 * x)"), sd="0.2")})
    instrument = Instrument(world, world.models[0], {}, np.random.default_rng(0))
    designs = [{"x": x} for x in np.linspace(0, 1, 300)]
    state = fitted(experiment, [Observation(d, instrument.measure(d)) for d in designs])

    assert state.standing().probabilities["line"] > 0.999
    assert state.verdict() == "no_model_fits"


def test_the_budget_counts_held_readings_but_not_retracted_ones():
    experiment = experiment_of(
        {"m": model_of("normal(a, 1)", a=WIDE)}, top="stop.max_observations = 2"
    )
    rows = [Observation({"x": 0}, {"y": y}) for y in (0.5, 500)]
    state = fitted(experiment, rows, table=False)

    assert state.verdict() == "budget_spent"
    assert state.retract([2])[0].verdict() is None


def test_estimating_stops_at_the_target_precision_and_never_on_a_probability():
    models = {"slope": model_of("normal(a * x, 1)", a=WIDE), "far": model_of("normal(30, 1)")}
    experiment = experiment_of(models, top='goal = "estimate"\nstop.precision.a = 0.2')
    state = run(experiment, "slope", 0)

    # At x = 1, the posterior's precision is 1/4 + n, which passes 25 at n = 25.
    assert (state.verdict(), state.standing().observations) == ("decided", 25)
    assert {o.design["x"] for o in state.record.observations} == {1.0}
