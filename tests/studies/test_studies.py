"""Studies against closed forms, on experiments small enough to have them."""

import math

import numpy as np
import pytest
from scipy import stats

from tiebreak.errors import InvalidArgument, LimitExceeded, PluginError
from tiebreak_server import examples, simulate
from tiebreak_server.adaptive.engine import State
from tiebreak_server.design.box_hill import BoxHill
from tiebreak_server.design.information import FINE
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.predictive.simulated import Instrument
from tiebreak_server.studies import Run, Summary
from tiebreak_server.studies.strategies import STRATEGIES

AT_ONCE = {"confirm": False}


def spec(up="normal(x, 1)", down="normal(-x, 1)", parameters=None, **more):
    """Return two models whose log odds move by 2 x y with each reading."""
    models = {
        name: {"parameters": parameters or {}, "responses": {"y": response}}
        for name, response in (("up", up), ("down", down))
    }
    return {"design": {"x": {"min": 0, "max": 1, "points": 5}}, "models": models} | more


def study(content, **options):
    return simulate(content, **{"seed": 1, "workers": 1, "runs": 5} | options)


def spied(content, **options):
    """Return the designs at which the instrument was read, and the study."""
    designs, measure = [], Instrument.measure

    def spy(instrument, design, given):
        designs.append(design["x"])
        return measure(instrument, design, given)

    content = spec("normal(x * s, 1)", parameters={"s": "uniform(0.5, 0.9)"}, **content)
    options |= {"truth": "up", "values": {"s": 1}, "runs": 1, "stop": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Instrument, "measure", spy)
        return designs, study(content, **options)


def test_the_shares_after_one_reading_match_the_normal_distribution():
    found = study(spec(stop=AT_ONCE), runs=500, steps=1, stop=0.8).strategies["information"]

    threshold = math.log(4) / 2
    assert abs(found.correct - stats.norm.sf(threshold - 1)) < 3.5 * found.correct_error < 0.08
    assert abs(found.wrong - stats.norm.sf(threshold + 1)) < 3.5 * found.wrong_error < 0.04
    assert found.correct + found.wrong + found.undecided == pytest.approx(1)
    assert found.mean_observations == 1


def test_information_needs_fewer_observations_than_random_designs():
    result = study(spec(), runs=60, strategies=["information", "random"])

    ours, theirs = result.strategies.values()
    assert ours.mean_observations < theirs.mean_observations - 3 * theirs.mean_observations_error


def test_strategies_that_choose_alike_meet_the_same_truths_and_noise():
    content = spec(
        "normal(s * x, 1)", "normal(-s * x, 1)", {"s": "uniform(0.5, 1)"},
        design={"x": {"values": [1]}},
    )  # fmt: skip
    first, *others = study(content, warmup=1, strategies=STRATEGIES).outcomes.values()

    assert len({run.truth_probability for run in first}) == 5
    assert others == [first] * 4


def test_a_strategys_runs_do_not_depend_on_the_others_or_on_the_number_of_runs():
    alone = study(spec(), runs=3, strategies="random").outcomes["random"]

    assert study(spec(), strategies=["box-hill", "random"]).outcomes["random"][:3] == alone
    assert study(spec(), runs=3, strategies="random", seed=2).outcomes["random"] != alone


def test_truths_follow_the_models_prior_probabilities():
    content = spec()
    content["models"]["up"]["probability"], content["models"]["down"]["probability"] = 9, 1
    runs = study(content, runs=200, steps=1).outcomes["information"]

    assert stats.binomtest(sum(run.truth == "up" for run in runs), 200, 0.9).pvalue > 1e-3


def test_a_run_decided_by_the_warm_up_counts_nothing():
    found = study(spec("normal(x + 9, 1)", stop=AT_ONCE), warmup=2).strategies["information"]

    assert (found.correct, found.mean_observations, found.mean_cost) == (1, 0, 0)
    assert found.decided_within[0] == 1


def test_a_run_that_is_advised_to_give_up_counts_all_its_steps():
    content = spec(down="normal(x, 1)", search={"cost": 3})
    found = study(content, steps=50).strategies["information"]

    assert found.reasons == {"indistinguishable": 5}
    assert (found.undecided, found.mean_observations, found.mean_cost) == (1, 50, 150)


def test_with_stopping_off_every_step_is_taken():
    designs, result = spied({}, steps=30, warmup=2)

    assert len(designs) == 32
    assert result.strategies["information"].truth_leads == 1


@pytest.mark.parametrize("strategy", ["information", "random", "space-filling", "box-hill"])
def test_strategies_keep_to_the_constraints_and_are_charged_for_moves(strategy):
    search = {
        "constraints": ["x <= 0.8", "abs(x - previous(x)) <= 0.3"],
        "cost": "1 + 0.1 * abs(x - previous(x))",
    }
    designs, result = spied({"search": search}, steps=12, warmup=1, strategies=strategy)

    moves = abs(np.diff(designs))
    assert max(designs) <= 0.8 and max(moves) <= 0.3
    assert result.strategies[strategy].mean_cost == pytest.approx(12 + 0.1 * moves.sum())


def test_space_filling_leaves_no_wide_gap():
    designs, _ = spied(
        {"design": {"x": {"min": 0, "max": 1}}}, steps=16, strategies="space-filling"
    )

    assert sorted(int(16 * x) for x in designs) == list(range(16))


def test_the_static_strategy_follows_the_weights_of_the_optimal_design():
    """The line that best fits x^2 on [-1, 1] is tested at -1, 0 and 1, in shares of 1 : 2 : 1."""
    content = spec("normal(x^2, 1)", "normal(a + b * x, 1)")
    content["design"] = {"x": {"min": -1, "max": 1, "points": 21}}
    content["models"]["down"]["parameters"] = {"a": "uniform(-2, 2)", "b": "uniform(-2, 2)"}
    content["static"] = {"comparisons": [{"truth": "up", "rival": "down"}]}
    priced = content | {"search": {"cost": "1 + 1e-6 * (x == 0) + 1e-9 * (x == 1)"}}

    found = study(priced, steps=8, stop=1, runs=1, strategies="static").strategies["static"]
    assert found.mean_cost - 8 == pytest.approx(4e-6 + 2e-9, abs=1e-11)


def test_box_hill_is_the_symmetric_divergence_between_the_predictions():
    content = """
        design.x = { min = 0, max = 1 }
        [models.one]
        parameters.s = "normal(1, 0.5)"
        responses = { y = "normal(s * x, 1)", z = "normal(s, 1)" }
        [models.two]
        responses = { y = "normal(0, 2)", z = "normal(0, 1)" }
        correlation.y.z = 0.5
    """
    state = State.start(Experiment(content), seed=0)
    found = BoxHill(state.belief.predictive({})).score(np.array([[2.0]]), FINE)

    one = stats.multivariate_normal([2, 1], [[2, 0.5], [0.5, 1.25]], seed=1)
    two = stats.multivariate_normal([0, 0], [[4, 1], [1, 1]], seed=2)
    divergences = [
        np.mean(p.logpdf(y := p.rvs(50_000)) - q.logpdf(y)) for p, q in ((one, two), (two, one))
    ]
    assert found == pytest.approx([sum(divergences) / 4], rel=0.05)


def test_set_values_fix_true_parameters_and_given_values():
    content = spec("normal(s * w, 1)", "normal(0, 1)", {"s": "normal(0, 5)"}, given={"w": {}})

    def verdicts(**values):
        return {
            run.leader
            for run in study(content, truth="up", steps=9, values=values).outcomes["information"]
        }

    assert verdicts(s=5, w=3) == {"up"}
    assert verdicts(s=0, w=30) == {"down"}
    with pytest.raises(InvalidArgument, match=r"given\.w: has no default"):
        verdicts(s=5)


def test_a_drawn_truth_that_is_undefined_ends_only_its_own_run():
    content = spec("normal(3 + sqrt(s), 1)", parameters={"s": "normal(0, 1)"})

    reasons = study(content, truth="up", runs=20).strategies["information"].reasons
    assert reasons.keys() == {"decided", "truth_undefined"}
    with pytest.raises(InvalidArgument, match="Model up: is undefined"):
        study(content, truth="up", values={"s": -1})


def test_an_interrupted_study_keeps_the_finished_runs():
    def interrupt(finished):
        if finished == 3:
            raise KeyboardInterrupt

    result = study(spec(), runs=1000, progress=interrupt)
    assert result.interrupted and result.outcomes == study(spec(), runs=3).outcomes


def test_a_plugins_error_reaches_the_caller():
    with pytest.raises(PluginError, match="broken"):
        study(spec("normal(broken(x), 1)"), plugins={"broken": lambda x: 1 / 0})


def test_a_summary_counts_its_runs():
    runs = [
        Run("a", "a", "decided", 1, 10.0, "a", 0.9),
        Run("a", "b", "decided", 2, 20.0, "b", 0.1),
        Run("b", None, "budget_spent", 3, 30.0, "b", 0.8),
    ]
    found = Summary.of(runs, "ab", steps=3)

    assert found.confusion == {"a": {"a": 1, "b": 1}, "b": {"a": 0, "b": 0}}
    assert found.undecided_by_truth == {"a": 0, "b": 1}
    assert found.decided_within == (0, 1 / 3, 2 / 3, 2 / 3)
    assert found.mean_cost_error == pytest.approx(stats.sem([10, 20, 30]))
    low, high = stats.binomtest(1, 3).proportion_ci(1 - 2 * stats.norm.sf(1), "wilson")
    assert found.wrong_error == pytest.approx((high - low) / 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": 0}, "runs: must be a whole number, 1 or more"),
        ({"steps": 2.5}, "steps: must be a whole number"),
        ({"warmup": -1}, "warmup: must be a whole number, 0 or more"),
        ({"stop": 95}, "stop: must be a probability"),
        ({"truth": "upp"}, "unknown model 'upp'. Did you mean 'up'"),
        ({"strategies": ["boxhill"]}, "Did you mean 'box-hill'"),
        ({"values": {"slop": 1}}, "Did you mean 'slope'"),
        ({"values": {"slope": math.nan}}, "slope: must be a finite number"),
        ({"values": {"fixed": 1}}, "the file fixes fixed"),
        ({"scheduler": "tcp://127.0.0.1:1"}, "workers: .* cannot go with a scheduler"),
    ],
)
def test_a_mistaken_option_is_named(options, message):
    with pytest.raises(InvalidArgument, match=message):
        study(spec(parameters={"slope": "normal(0, 1)", "fixed": 2}), **options)


def test_an_endless_study_is_refused():
    with pytest.raises(LimitExceeded, match="runs in a study"):
        study(spec(), runs=10**9)


@pytest.mark.parametrize("name", examples.names())
def test_every_example_can_be_rehearsed(name):
    result = study(examples.text(name), runs=1, steps=2, strategies=["information", "box-hill"])

    assert examples.text(name).splitlines()[0].count("?") == 1
    for (run,) in result.outcomes.values():
        assert run.reason in ("decided", "budget_spent") and 0 < run.truth_probability <= 1


def test_a_truth_from_another_file_is_not_crowned():
    world = {
        "design": {"x": {"values": [0]}},
        "models": {"bent": {"responses": {"y": "normal(x + 3 * sin(pi * x), 1)"}}},
    }
    tested, untested = (
        study(spec(stop={"confirm": confirm}), truth_file=world).strategies["information"]
        for confirm in (True, False)
    )

    assert tested.reasons == {"no_model_fits": 5}
    assert untested.confusion == {"bent": {"up": 5, "down": 0}}
    with pytest.raises(InvalidArgument, match="The truth file: unknown design variable"):
        study(spec(), truth_file=world | {"design": {"x": {"values": [0]}, "t": {"values": [0]}}})


def test_estimates_have_the_error_and_coverage_of_the_conjugate_posterior():
    content = spec("normal(s * x, 1)", parameters={"s": "normal(0, 1)"}, goal="estimate")
    del content["models"]["down"]
    found = study(content, runs=200, steps=3).strategies["information"].estimates["s"]

    assert abs(found.bias) < 3.5 * found.bias_error
    assert found.rmse == pytest.approx(0.5, rel=0.17)
    assert found.coverage == pytest.approx(0.95, abs=0.055)


def test_a_population_teaches_what_one_group_cannot():
    content = spec("normal(own, 0.1)", parameters={"mean": "normal(0, 3)"}, given={"who": {}})
    del content["models"]["down"]
    content["models"]["up"]["groups"] = {"who": {"own": "normal(mean, 1)"}}
    one, many = (
        study(content, runs=6, steps=9, warmup=0, strategies="random", group_size=size)
        .strategies["random"]
        .estimates["mean"]
        for size in (None, 1)
    )

    assert many.rmse < 0.7 * one.rmse
