"""A winner must survive a test. benchmarks/verdicts.py measures the rates on many more runs."""

import re

import numpy as np
import pytest

from support import CASES, closed_loop, experiment_of, fitted, model_of, table_rows
from tiebreak_server import examples
from tiebreak_server.adaptive.engine import State
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive.simulated import Instrument

WIDE = "normal(0, 3)"


def rivals(response="normal({}, 0.1)", top="", design="x = { min = 0, max = 1 }", **more):
    models = {
        "line": model_of(response.format("a + b * x"), a=WIDE, b=WIDE, **more),
        "flat": model_of(response.format("a"), a=WIDE, **more),
    }
    return experiment_of(models, design, top)


def table(x, mean, sd=0.1, seed=0):
    y = mean + np.random.default_rng(seed).normal(0, sd, len(x))
    return [Observation({"x": a}, {"y": b}) for a, b in zip(x, y, strict=True)]


def end(experiment, world, model, seed):
    instrument = Instrument(world, model, {}, np.random.default_rng(seed))
    *_, (state, _) = closed_loop(State.start(experiment, seed), instrument, 120, stop=True)
    return state


@pytest.mark.parametrize("name", ["kinetics", "dose_response", "enzyme_inhibition"])
def test_textbook_truths_outside_the_list_are_seldom_crowned(name):
    experiment = Experiment(examples.text(name))
    world = Experiment((CASES / "outside" / f"{name}.toml").read_text())
    reasons = [end(experiment, world, m, seed).verdict() for m in world.models for seed in range(3)]

    assert reasons.count("no_model_fits") >= len(reasons) - 1


def test_a_verdict_bounds_the_misfit_that_its_test_has_missed():
    def bound(rows, ripple):
        x = np.linspace(0, 1, rows)
        step = fitted(rivals(), table(x, x + ripple * 0.1 * 2**0.5 * np.cos(4 * np.pi * x))).step()
        assert step.reason == "decided"
        return float(re.search(r"rule out a misfit above (\S+) noise sds", step.message)[1])

    assert 0.5 < bound(40, 0) < 1.5
    assert bound(400, 0) < 0.25 < bound(400, 0.25) < 0.5


def test_two_ends_do_not_decide_but_a_covered_region_does():
    ends, everywhere = np.tile([0.0, 1.0], 20), np.linspace(0, 1, 40)
    step = fitted(rivals(), table(ends, ends)).step()

    assert (step.reason, step.confirming) == (None, True)
    assert 0.25 < step.design["x"] < 0.75
    assert "must survive a test" in step.message
    assert fitted(rivals(), table(everywhere, everywhere)).step().reason == "decided"
    assert fitted(rivals(top="stop.confirm = false"), table(ends, ends)).step().reason == "decided"


def test_thousands_of_readings_in_one_corner_do_not_decide():
    x = np.tile([0.0, 0.05, 0.1, 0.15], 1500)

    assert fitted(rivals(), table(x, x)).step().confirming


def test_a_region_that_the_parameters_can_fit_in_any_case_needs_no_test():
    x = np.tile([0.0, 1.0], 8)

    assert fitted(rivals(design="x.values = [0, 1]"), table(x, x)).verdict() == "decided"


def test_a_confirming_batch_spreads_out_and_keeps_to_constraints_and_costs():
    ends = np.tile([0.0, 1.0], 6)

    def batch(search):
        state = fitted(rivals(top=search), table(ends, ends))
        return np.array([design["x"] for design in state.reserve(6)[1].designs])

    free, constrained = batch(""), batch('search.constraints = ["x <= 0.4 or x >= 0.9"]')
    assert np.histogram(free, [0.1, 0.4, 0.6, 0.9])[0].min() >= 1
    assert not ((constrained > 0.4) & (constrained < 0.9)).any()
    assert batch('search.cost = "exp(8 * x)"').mean() < free.mean() - 0.15


@pytest.mark.parametrize("noise", ["0.1", "sd"])
def test_a_bump_is_placed_and_measured_even_if_free_noise_swallows_it(noise):
    x = np.random.default_rng(1).random(150)
    bump = 0.35 * np.exp(-(((x - 0.3) / 0.12) ** 2))
    state = fitted(rivals(f"normal({{}}, {noise})", sd="loguniform(0.01, 3)"), table(x, x + bump))
    fit, message = state.fit()["line"], state.step().message

    left = bump - np.polyval(np.polyfit(x, bump, 1), x)
    sd = 0.1 if noise == "0.1" else np.hypot(0.1, left.std())
    assert (state.verdict(), fit.check, fit.cause) == ("no_model_fits", "failed", "designs")
    assert fit.distance == pytest.approx(left.std() / sd, rel=0.15)
    assert "The closest is line" in message
    assert float(message.split("above the model at x = ")[1].split(". ")[0]) == pytest.approx(
        0.3, abs=0.08
    )


def test_noise_and_drift_are_each_named():
    x = np.random.default_rng(2).random(60)
    noisy = fitted(rivals(), table(x, x, sd=0.2)).fit()["line"]
    drifting = fitted(rivals(), table(x, x + np.linspace(0, 0.4, 60))).fit()["line"]

    assert (noisy.check, noisy.cause, noisy.noise) == ("failed", "noise", pytest.approx(2, rel=0.2))
    assert (drifting.check, drifting.cause) == ("failed", "drift")
    assert float(drifting.message.split("up by ")[1].split()[0]) == pytest.approx(4, rel=0.3)


@pytest.mark.parametrize(
    "key", [lambda row: row.responses["y"], lambda row: (row.design["x"], -row.responses["y"])]
)
def test_a_table_that_was_sorted_by_its_readings_has_no_drift(key):
    x = np.tile([0.0, 0.5, 1.0], 60)
    rows = sorted(table(x, 0.2 * x), key=key)

    assert fitted(rivals(design="x.values = [0, 0.5, 1]"), rows).verdict() == "decided"


def test_a_given_value_that_no_model_uses_is_named():
    rng = np.random.default_rng(3)
    x, room = rng.random((2, 80))
    rows = [
        Observation(row.design, row.responses, {"room": value})
        for row, value in zip(table(x, x + 0.5 * room), room, strict=True)
    ]
    fit = fitted(rivals(top="given.room = {}"), rows).fit()["line"]

    assert (fit.check, fit.cause) == ("failed", "given")
    assert "at room = " in fit.message


@pytest.mark.parametrize("rows", [200, 6000])
def test_a_misfit_too_small_to_matter_never_blocks_a_verdict(rows):
    x = np.random.default_rng(4).random(rows)
    ripple = 0.025 * np.sqrt(2) * np.cos(4 * np.pi * x)

    assert fitted(rivals(), table(x, x + ripple, sd=0.11)).verdict() == "decided"


def test_residuals_are_the_readings_in_sds_and_follow_the_record():
    x = np.linspace(0, 1, 30)
    rows = table(x, x)
    fit = fitted(rivals(), rows).retract([2])[0].fit()["line"]

    kept, y = np.delete(x, 1), np.delete([row.responses["y"] for row in rows], 1)
    assert fit.numbers == [1, *range(3, 31)]
    assert fit.residuals["y"] == pytest.approx(
        (y - np.polyval(np.polyfit(kept, y, 1), kept)) / 0.1, abs=0.1
    )


def test_a_verdict_owed_to_the_width_of_a_prior_names_the_parameter():
    text = (CASES / "faults" / "vague-prior" / "spec.toml").read_text()
    experiment = Experiment(text)
    rows = table_rows(CASES / "faults" / "vague-prior" / "data.csv", experiment)
    state = fitted(experiment, rows)

    assert state.standing().probabilities["flat"] > 0.999
    assert state.verdict() is None
    assert "the prior of b in sloped" in state.step().message
    assert state.sensitivity().fractional["sloped"] > 0.8
    assert "prior of" not in fitted(Experiment(text.replace("10000", "1")), rows).step().message


def test_groups_neither_hide_a_misfit_nor_pass_for_one():
    def verdict(bend):
        rng = np.random.default_rng(6)
        x, who = rng.random(120), np.arange(120) // 10
        mean = x + bend * (2 * x - 1) ** 2 + rng.normal(0, 0.5, 12)[who]
        rows = [
            Observation(row.design, row.responses, {"who": str(label)})
            for row, label in zip(table(x, mean), who, strict=True)
        ]
        effect = 'particles = 512\ngiven.who = {}\nshared.groups.who.own = "normal(0, 0.5)"'
        return fitted(rivals("normal({} + own, 0.1)", top=effect), rows).verdict()

    assert (verdict(0), verdict(0.4)) == ("decided", "no_model_fits")


def test_only_the_safe_and_readable_part_of_a_region_is_tested():
    x = np.linspace(0, 0.5, 40)
    safety = 'search.constraints = ["probability(y > 0.65) < 0.05"]'
    censored = [Observation({"x": v}, {"y": ">0.7"}) for v in (0.9, 1.0)]
    step = fitted(rivals(), table(x[::4], x[::4]) + censored).step()

    assert fitted(rivals(), table(x, x)).step().confirming
    assert fitted(rivals(top=safety), table(x, x)).verdict() == "decided"
    assert step.confirming and step.design["x"] < 0.8


def test_many_variables_are_checked_without_overflow():
    names = [f"g{i}" for i in range(22)]
    top = "\n".join(f"given.{name} = {{}}" for name in names)
    rng = np.random.default_rng(5)
    x = rng.random(60)
    rows = [
        Observation(row.design, row.responses, dict(zip(names, rng.random(22), strict=True)))
        for row in table(x, x)
    ]

    for confirm in ("true", "false"):
        assert fitted(rivals(top=f"{top}\nstop.confirm = {confirm}"), rows).verdict() == "decided"


def loop(experiment, measure, seed=0, steps=150):
    state, rng = State.start(experiment, seed), np.random.default_rng(seed)
    while not (step := state.step()).done and step.recorded < steps:
        state, _ = state.observe([Observation(step.design, {"y": measure(rng, **step.design)})])
    return state


def test_an_offset_from_a_model_with_no_parameter_ends_the_test():
    experiment = experiment_of({"near": model_of("normal(0, 1)"), "far": model_of("normal(5, 1)")})

    assert loop(experiment, lambda rng, x: rng.normal(0.8)).verdict() == "no_model_fits"


def test_a_category_that_never_comes_is_a_misfit():
    shared = 'parameters.k = "lognormal(0, 0.5)"\ndefine.p = "exp(-k * x)"\n'
    models = {
        "pairs": shared + model_of("categorical(p^2, 2 * p * (1 - p), (1 - p)^2)"),
        "split": shared + model_of("categorical(p, (1 - p) / 2, (1 - p) / 2)"),
    }
    experiment = experiment_of(models, "x = { min = 0, max = 2 }")
    ends = [
        loop(experiment, lambda rng, x: float(rng.random() > np.exp(-2 * x)), seed)
        for seed in range(3)
    ]

    assert [state.verdict() for state in ends] == ["no_model_fits"] * 3


def test_a_bend_along_one_of_many_variables_is_found():
    names = [f"x{i}" for i in range(8)]
    total = "a + b * (" + " + ".join(names) + ")"
    models = {
        "sum": model_of(f"normal({total}, 0.1)", a=WIDE, b=WIDE),
        "joint": model_of(f"normal({total} + x0 * x1, 0.1)", a=WIDE, b=WIDE),
    }
    experiment = experiment_of(
        models, "\n".join(f"{name} = {{ min = -1, max = 1 }}" for name in names)
    )

    def measure(bend):
        return lambda rng, **x: rng.normal(0.5 * sum(x.values()) + bend * x["x3"] ** 2, 0.1)

    assert [loop(experiment, measure(bend)).verdict() for bend in (0, 0.8)] == [
        "decided",
        "no_model_fits",
    ]


def test_the_points_of_a_sweep_say_nothing_of_another_variable():
    design = "x = { min = 0, max = 2, points = 100, sweep = true }\nz = { min = 0, max = 1 }"
    experiment = rivals(design=design).text.replace("b * x", "b * x * z")
    state = loop(
        Experiment(experiment),
        lambda rng, x, z: rng.normal(np.array(x) * z**3, 0.1).tolist(),
        steps=10,
    )

    assert state.verdict() == "no_model_fits"


def test_readings_too_coarse_to_show_the_noise_still_decide():
    experiment = rivals("normal({}, 0.05)", top="readings.y.resolution = 1")

    assert (
        loop(experiment, lambda rng, x: round(rng.normal(0.2 + 3 * x, 0.05))).verdict() == "decided"
    )


@pytest.mark.parametrize("first", [{"y": 0.0}, {"y": 0.0, "z": 0.1}])
def test_a_response_that_is_not_being_measured_does_not_hold_up_a_verdict(first):
    experiment = Experiment(rivals().text + '\n[shared]\nresponses.z = "normal(a, 1)"')
    x = np.linspace(0, 1, 40)

    assert fitted(experiment, [Observation({"x": 0}, first), *table(x, x)]).verdict() == "decided"


def test_a_free_spread_between_runs_does_not_hide_a_misfit_between_their_designs():
    effect = 'particles = 512\nshared.groups.run.own = "normal(0, tau)"'
    design = "t = { values = [0, 1, 2], sweep = true }\nx = { min = 0, max = 1 }"
    experiment = rivals("normal({} + own, 0.1)", effect, design, tau="halfnormal(0.3)")
    rng = np.random.default_rng(7)
    runs = [
        Observation(
            {"t": [0, 1, 2], "x": x},
            {"y": rng.normal(2 * x**3 + rng.normal(0, 0.05), 0.1, 3).tolist()},
        )
        for x in [0, 0.5, 1] * 6
    ]

    assert fitted(experiment, runs).fit()["line"].check == "failed"


def test_coarse_readings_do_not_hide_a_misfit_of_several_steps():
    experiment = rivals("normal({}, 0.005)", top="readings.y.resolution = 0.1")
    state = loop(experiment, lambda rng, x: round(x + 0.4 * np.sin(2 * np.pi * x), 1))

    assert state.verdict() == "no_model_fits"


def test_many_labels_do_not_keep_a_true_model_waiting():
    labels = [f"{name}.values = {[f'v{i}' for i in range(n)]}" for name, n in (("u", 8), ("v", 6))]
    experiment = rivals(design="\n".join(["x = { min = 0, max = 1 }", *labels]))

    assert (
        loop(experiment, lambda rng, x, u, v: rng.normal(x, 0.1), steps=60).verdict() == "decided"
    )


def test_a_winner_is_reported_as_passed_for_as_long_as_it_is_the_winner():
    state = loop(rivals(), lambda rng, x: rng.normal(x, 0.1))
    rng, checks = np.random.default_rng(3), set()
    for x in rng.random(30):
        state = state.observe([Observation({"x": x}, {"y": rng.normal(x, 0.12)})])[0]
        if state.verdict() == "decided":
            checks.add(state.fit()["line"].check)

    assert checks == {"passed"}


def test_very_precise_readings_of_a_product_of_parameters_can_be_checked():
    priors = dict.fromkeys("abc", "normal(0, 1)")
    models = {"product": model_of("normal(a * b * x + c, 1e-11)", **priors)}
    experiment = experiment_of(models, "x = { min = 0, max = 1 }")
    state = fitted(experiment, [Observation({"x": 0.2}, {"y": 0.2})])

    assert state.fit()["product"].check in ("untested", "unreliable")
