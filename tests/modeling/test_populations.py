"""Group effects and carried state, against exact integrals."""

import weakref

import numpy as np
import pytest
from scipy import special, stats

import populations
from support import experiment_of, fitted, model_of
from tiebreak.errors import Error
from tiebreak_server import examples
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.results import Request
from tiebreak_server.inference import proposal
from tiebreak_server.modeling.centring import Centring
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.predictive import predictive_model
from tiebreak_server.predictive.data import Data
from tiebreak_server.predictive.groups import GroupEffects
from tiebreak_server.predictive.simulated import Instrument, draw_parameters

WHO, FEW = "given.who = {}", "particles = 512\n"

# The benchmark has six effects too, which take seconds.
QUICK = [p for p in populations.PROBLEMS if p is not populations.linear_with_six_effects]


def assert_exact(state, exact):
    found = state.standing()
    assert not found.unreliable
    assert found.log_evidence_error["m"] < 0.06
    assert found.log_evidence["m"] == pytest.approx(
        exact, abs=0.01 + 3 * found.log_evidence_error["m"]
    )


@pytest.mark.parametrize("problem", QUICK, ids=lambda problem: problem.__name__)
def test_the_evidence_of_a_table_is_exact(problem):
    text, rows, exact = problem(groups=3)

    assert_exact(fitted(Experiment(FEW + text), rows), exact)


@pytest.mark.parametrize(
    "problem", [populations.steep, populations.learning, populations.learning_at_own_rates]
)
def test_the_evidence_is_exact_when_the_groups_take_turns(problem):
    text, rows, exact = problem(groups=3, rows=8)
    in_turn = [rows[8 * group + trial] for trial in range(8) for group in range(3)]

    assert_exact(fitted(Experiment(FEW + text), in_turn, table=False), exact)


def test_the_evidence_is_exact_while_a_group_is_still_being_measured():
    for rows in (3, 7, 15, 23):
        text, readings, exact = populations.steep_with_a_shared_slope(groups=2, rows=rows)

        assert_exact(fitted(Experiment(FEW + text), readings, table=False), exact)


def test_increments_add_up_to_the_likelihood_whatever_was_remembered():
    text, rows, _ = populations.steep_with_a_shared_slope(groups=2, rows=12)
    experiment, again = Experiment(text), Experiment(text)
    data = Data.of(experiment, rows[:7] + rows[12:19] + rows[7:12] + rows[19:20])
    values = experiment.models[0].prior.from_normal(
        np.random.default_rng(0).standard_normal((3, 64))
    )
    warm, cold = (predictive_model(each.models[0]) for each in (experiment, again))

    total = np.zeros(64)
    for n in range(len(data)):
        total += warm.log_increment(values, 64, data[:n], data[n : n + 1])
        copied = {name: column.copy() for name, column in values.items()}
        assert total == pytest.approx(cold.log_likelihood(copied, 64, data[: n + 1]), abs=1e-9)


def test_a_mode_that_early_groups_ruled_out_is_there_when_later_ones_bring_it_back(monkeypatch):
    # A search from the prior would find it too, but only each time the data double.
    monkeypatch.setattr(proposal, "has_modes", lambda *_: False)
    text, rows, exact = populations.changing_sides()
    state = State.start(Experiment("stop.hold = false\n" + text), 2)

    for group, expected in enumerate(exact):
        state = state.observe(rows[3 * group : 3 * group + 3])[0]
        assert_exact(state, expected)


def test_many_groups_may_add_up_to_more_error_than_the_sampler_is_allowed(monkeypatch):
    text, rows, _ = populations.flat(groups=2)
    monkeypatch.setattr(GroupEffects, "integration_error", lambda *_: (0.15, ""))

    found = fitted(Experiment(FEW + text), rows).standing()

    assert found.log_evidence_error["m"] >= 0.15 and not found.unreliable


def one_group(effects, response):
    lines = [f'groups.who.{name} = "{prior}"' for name, prior in effects.items()]
    return experiment_of({"m": "\n".join([*lines, model_of(response)])}, top=WHO)


def rows_of(x, y):
    return populations.observations(np.array([x], dtype=float), np.array([y], dtype=float))


@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        ("normal(-4, 1)", stats.norm(-4, 1)),
        ("student_t(1, 0, 1)", stats.cauchy()),
        ("uniform(0, 0.52)", stats.uniform(0, 0.52)),
        ("gamma(0.1, 1)", stats.gamma(0.1)),
        ("truncated(normal(0, 1), 0.49, inf)", stats.truncnorm(0.49, np.inf)),
    ],
)
def test_a_narrow_plateau_is_found_under_any_prior(prior, reference):
    """Steps up to a plateau from 0.5 to 0.51, which may lie far out in the population."""
    x = np.repeat([-2, -0.5, 0.2, 0.45, 0.5, 0.51, 0.6, 1], 2)
    experiment = one_group({"u": prior}, "bernoulli(where(x > u, 0.99, 0.01))")
    edges = np.array([-np.inf, *np.unique(x), np.inf])
    right = ((x[:, None] > edges[:-1]) == (x[:, None] > 0.505)).sum(axis=0)
    exact = np.log(-np.diff(reference.sf(edges)) @ (0.99**right * 0.01 ** (len(x) - right)))

    assert_exact(fitted(experiment, rows_of(x, x > 0.505)), exact)


SHIFTED = {
    "a + b * x + s * z": {"a", "s"},
    "x - (a - z / s) + b": {"a", "b", "s"},
    "s * (1 + z) - a * x": {"s"},
    "-(z - a) * exp(b) + a * x": {"b"},
    "s * (a + x + z)": {"a"},
    "s * (x + 1) * exp(b * x + z / 2 - a)": {"a", "s"},
    "x / (a * exp(z) / s)": {"s"},
    "a + max(b, 0) * z": set(),
    "a + z + x * z": set(),
}


@pytest.mark.parametrize("mean", SHIFTED)
def test_centring_an_effect_leaves_its_integral_as_it_was(mean):
    priors = {"a": "normal(0, 1)", "b": "normal(0, 1)", "s": "halfnormal(1)"}
    body = f'groups.who.z = "normal(0, 1)"\ndefine.m = "{mean}"\n' + model_of(
        "normal(m, 0.3)", **priors
    )
    experiment = experiment_of({"m": body}, top=WHO)
    model, data = experiment.models[0], Data.of(experiment, rows_of([0.5, 1], [0.4, 0.9]))
    values = {"a": np.array([0.7, -0.4]), "b": np.array([-0.5, 0.6]), "s": np.array([0.5, 1.3])}
    z = populations.quantiles(stats.norm(), 20_000)[:, None, None]
    normal = model.predict({**values, **data.settings, "z": z}).responses["y"]
    exact = populations.log_mean(normal.log_density(data.readings["y"][1]).sum(axis=1), axis=0)

    assert Centring(model).stand_ins.keys() == SHIFTED[mean]
    np.testing.assert_allclose(
        predictive_model(model).log_likelihood(values, 2, data), exact, atol=0.02
    )


def test_a_groups_own_posterior_is_its_conjugate_one():
    body = 'groups.who.u = "normal(mu, 0.5)"\n' + model_of("normal(u, 0.3)", mu="normal(0, 1)")
    y = np.array([[1.0, 1.4], [-0.2, 0.3]])
    state = fitted(experiment_of({"m": body}, top=WHO), populations.observations(0 * y, y))
    prior = 1 + 0.25 * np.eye(3)
    covariance = np.linalg.inv(np.linalg.inv(prior) + np.diag([2, 2, 0]) / 0.09)
    means = covariance @ [*y.sum(axis=1), 0] / 0.09

    for i, mean in enumerate(means):
        found, sd = state.posterior({"who": f"p{i}"})["m"]["u"], np.sqrt(covariance[i, i])
        assert (found.mean, found.sd) == pytest.approx((mean, sd), abs=0.08 * sd)
        assert found.high == pytest.approx(mean + 1.96 * sd, abs=0.2 * sd)


def test_effects_that_cannot_be_integrated_make_the_model_unreliable():
    effects = dict.fromkeys("uvw", "normal(0, 1)")
    experiment = one_group(effects, "normal(sin(300 * u) + sin(300 * v) + sin(300 * w), 1e-5)")

    assert (
        "could not be integrated"
        in fitted(experiment, rows_of([0], [1.0])).standing().unreliable["m"]
    )


def test_effects_in_a_differential_equation_agree_with_its_solution():
    start = """parameters.m = "normal(0, 1)"
        groups.who = { k = "lognormal(m, 0.4)", a = "lognormal(0, 0.3)" }
    """
    solved = start + model_of("normal(a * exp(-k * x), 0.05)")
    ode = 'ode = { time = "x", initial.c = "a", rates.c = "-k * c" }\n' + model_of(
        "normal(c, 0.05)"
    )
    x = np.tile([0.2, 0.6, 1], (2, 1))
    rows = populations.observations(x, np.exp(-x * [[0.7], [1.5]]))
    found = fitted(
        experiment_of({"solved": solved, "ode": start + ode}, top=FEW + WHO), rows
    ).standing()

    assert found.log_evidence["ode"] == pytest.approx(found.log_evidence["solved"], abs=0.04)


def test_a_baseline_for_each_run_meets_its_closed_form():
    body = 'groups.run.u = "normal(0, 0.5)"\n' + model_of(
        "normal(a * x + u, 0.2)", a="normal(0, 1)"
    )
    experiment = experiment_of({"m": body}, "x = { min = 0, max = 1, points = 5, sweep = true }")
    instrument = Instrument(experiment, experiment.models[0], {"a": 1}, np.random.default_rng(0))
    design = {"x": np.linspace(0, 1, 5).tolist()}
    runs = [instrument.measure(design) for _ in range(3)]
    x, run = np.tile(design["x"], 3), np.repeat(range(3), 5)
    covariance = np.outer(x, x) + 0.25 * (run[:, None] == run) + 0.04 * np.eye(15)
    exact = stats.multivariate_normal(cov=covariance).logpdf(np.ravel([r["y"] for r in runs]))

    assert_exact(fitted(experiment, [Observation(design, r) for r in runs], table=False), exact)


def test_a_simulated_population_has_its_correlation_and_keeps_each_groups_effects():
    body = 'groups.who = { u = "lognormal(0, 1)", v = "uniform(0, 1)" }\ncorrelation.v.u = -0.7\n'
    experiment = experiment_of({"m": body + model_of("normal(u, 1e-9)")}, top=WHO)
    instrument = Instrument(experiment, experiment.models[0], {}, np.random.default_rng(0))
    drawn = [instrument.effects({"who": who}) for who in range(1000)]
    scores = [(np.log(own["u"]), special.ndtri(own["v"])) for own in drawn]

    assert np.corrcoef(np.transpose(scores))[0, 1] == pytest.approx(-0.7, abs=0.06)
    assert instrument.measure({"x": 0}, {"who": 7})["y"] == pytest.approx(drawn[7]["u"])


CARRY_OVER = 'state.last = { initial = 0, update = "y" }\n' + model_of(
    "normal(a * last, 1)", a="normal(0, 1)"
)


def autoregression(y):
    before = np.array([0, *y[:-1]])
    return stats.multivariate_normal(cov=np.outer(before, before) + np.eye(len(y))).logpdf(y)


def test_a_long_table_moves_a_state_in_order():
    experiment = experiment_of({"m": CARRY_OVER})
    instrument = Instrument(experiment, experiment.models[0], {"a": 0.8}, np.random.default_rng(0))
    y = [instrument.measure({"x": 0})["y"] for _ in range(400)]
    state = fitted(experiment, [Observation({"x": 0}, {"y": value}) for value in y])

    assert_exact(state, autoregression(y))
    assert state.posterior()["m"]["a"].mean == pytest.approx(0.8, abs=0.1)
    assert state.predict([{"x": 0}])["m"]["y"].mean[0] == pytest.approx(0.8 * y[-1], rel=0.15)


def test_a_surprise_moves_the_state_until_it_is_retracted():
    y = [0.5, 1.2, 0.4, 9.0, 0.3, -0.6]
    rows = [Observation({"x": 0}, {"y": value}) for value in y]
    state = fitted(experiment_of({"m": CARRY_OVER}), rows, table=False)

    assert (state.standing().held, state.standing().flagged) == ((), (4,))
    assert_exact(state, autoregression(y))
    assert_exact(state.retract([4])[0], autoregression(y[:3] + y[4:]))


def test_states_are_updated_at_once_and_kept_for_each_combination_of_labels():
    body = """state.a = { initial = 1, update = "b", per = ["who", "side"] }
        state.b = { initial = 2, update = "a + b", per = ["who", "side"] }
        state.count = { initial = 0, update = "count + 1" }
        responses.y = "normal(a + 100 * count, 1e-9)"
    """
    experiment = experiment_of({"m": body}, top=f"{WHO}\ngiven.side = {{}}")
    instrument = Instrument(experiment, experiment.models[0], {}, np.random.default_rng(0))
    given = [{"who": who, "side": side} for who, side in ("pl", "pl", "pr", "ql", "pl", "pl")]
    rows = [Observation({"x": 0}, instrument.measure({"x": 0}, own), own) for own in given]
    carried = predictive_model(experiment.models[0]).for_data(
        {}, Data.of(experiment, rows), np.arange(1)
    )

    assert [round(row.responses["y"]) for row in rows] == [1, 102, 201, 301, 403, 505]
    assert carried["a"].ravel().tolist() == [1, 2, 1, 1, 3, 5]


@pytest.mark.parametrize("name", ["delay_discounting", "learning_rules"])
def test_a_replay_and_a_snapshot_reproduce_a_session_exactly(name):
    experiment, rng = (
        Experiment(f"particles = 256\n{examples.text(name)}"),
        np.random.default_rng(0),
    )
    truth, state, entries = experiment.models[0], State.start(experiment, 1), []
    instrument = Instrument(experiment, truth, draw_parameters(truth, rng), rng)
    for who in "aabab":
        request, saved = Request({truth.population.given: who}), state.snapshot()
        design = state.step(request).design
        state, entry = state.observe(
            [Observation(design, instrument.measure(design, request.given), request.given)]
        )
        entries.append(entry)

    for snapshot in (None, saved):
        again = State.resume(experiment.text, 1, entries, snapshot=snapshot)
        assert again.step(request) == state.step(request)
        assert again.posterior(request.given) == state.posterior(request.given)


def test_what_is_remembered_dies_with_its_particles():
    text, rows, _ = populations.flat(groups=2)
    experiment = Experiment(text)
    predictive, data = predictive_model(experiment.models[0]), Data.of(experiment, rows)
    values = {"mu": np.full(8, 5.0), "sd": np.ones(8)}
    integral = next(predictive._integrals(values, 8, data, data))
    draws = weakref.ref(integral.draws)
    del integral
    assert draws() is not None
    del values
    assert draws() is None


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('groups.who.u = "normal(x, 1)"', "not on x. Bring that in under define"),
        ('groups.who.u = "normal(0, 1)"\ngroups.side.v = "normal(0, 1)"', "one label only"),
        ("\n".join(f'groups.who.u{i} = "normal(0, 1)"' for i in range(7)), "which is 6"),
        ('groups.who.u = "normal(0, 1)"\ncorrelation.u.y = 0.5', "unknown group effect 'y'"),
        (
            'groups.who = { u = "normal(0, 1)", v = "normal(0, 1)" }\ncorrelation.u.v = 1.2',
            "definite",
        ),
        ('groups.who.u = "normal(0, 1)"\nstate.s = { initial = 0, update = "s" }', "include 'who'"),
        ('state.s = { initial = "x", update = "s" }', "cannot use x"),
        ('state.s = { initial = 0, update = "s", per = "x" }', r"unknown \[given\] label 'x'"),
        ('define.y = 1\nstate.s = { initial = 0, update = "y" }', "y names both"),
    ],
)
def test_a_mistake_in_groups_or_state_is_named(lines, message):
    with pytest.raises(Error, match=message):
        experiment_of(
            {"m": f"{lines}\n{model_of('normal(0, 1)')}"}, top=f"{WHO}\ngiven.side = {{}}"
        )
