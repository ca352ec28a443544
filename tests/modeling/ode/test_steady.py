"""Steady states, as samples at an infinite time and as the start of a run."""

import numpy as np
import pytest

from modeling.ode.solving import close, solver
from tiebreak.errors import InvalidArgument
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.program import label_code

INF = np.inf


@pytest.mark.parametrize(("rough", "bound"), [(False, 2e-5), (True, 2e-3)])
def test_a_closed_network_settles_with_its_total_kept(rough, bound):
    a, b, x = 10 ** np.random.default_rng(1).uniform(-4, 4, (3, 500))
    rates = {"u": "b * v - a * u", "v": "a * u - (b + x) * v + w", "w": "x * v - w"}
    shares = np.array([b / a, np.ones(500), x])

    found = solver({"u": 1, "v": 0, "w": 0}, rates)(rough, t=INF, a=a, b=b, x=x)
    assert found == close(shares / shares.sum(axis=0), rel=bound)


def test_rounding_never_lets_a_conserved_total_drift():
    a, b, x = 10 ** np.random.default_rng(2).uniform(-7, 7, (3, 1000))
    rates = {"u": "b * v - a * u^2", "v": "a * u^2 - (b + x) * v + w", "w": "x * v - w"}
    u, v, w = solver({"u": 1, "v": 0, "w": 0}, rates)(t=INF, a=a, b=b, x=x)

    solved = ~np.isnan(u)
    assert solved.mean() > 0.97
    assert (u + v + w)[solved] == close(np.ones(solved.sum()), rel=1e-3)
    assert (a * u**2)[solved] == close((b * v)[solved], rel=1e-3)


def test_a_plateau_before_a_slow_process_is_not_a_steady_state():
    solve = solver({"u": 1, "v": 0}, {"u": "v - u + a * (3 - u)", "v": "u - v"}, ["v"])

    assert solve(t=[[100], [INF]], a=1e-9).ravel() == close([0.5, 3], rel=1e-4)


def test_the_stable_state_is_the_one_that_the_initial_state_leads_to():
    solve = solver({"y": "x"}, {"y": "y * (y - 1) * (3 - y)"})

    assert solve(t=INF, x=[0.999, 1, 1.001, 9]) == close([0, 1, 3, 3], abs=1e-12)


@pytest.mark.parametrize(
    ("initial", "rates", "expected"),
    [
        ({"y": 1e-30}, {"y": "y * (1 - y)"}, [1]),
        ({"y": 1}, {"y": "y * log(5 / y)"}, [5]),
        ({"u": 1, "v": 0}, {"u": "-2 * u^2", "v": "u^2"}, [0, 0.5]),
        ({"u": 1, "v": 0}, {"u": "v", "v": "-u - v / 5 + 2"}, [2, 0]),
        ({"y": 0}, {"y": "1 / (1 + t)^2"}, [1]),
        ({"y": 0}, {"y": "exp(-(t - 5000)^2)"}, [np.sqrt(np.pi)]),
        ({"u": 1, "v": 0}, {"u": "v - u + (t > 1e6) * (4 - u)", "v": "u - v"}, [4, 4]),
        ({"y": 0}, {"y": "3 * (y < 1) - y"}, [1]),
    ],
)
def test_steady_states_match_their_closed_forms(initial, rates, expected):
    assert np.ravel(solver(initial, rates)(t=INF)) == close(expected, rel=1e-4, abs=1e-9)


def test_an_epidemic_ends_at_the_root_of_its_final_size_equation():
    a = np.array([0.5, 1.5, 4])
    solve = solver({"s": 1, "i": 1e-6}, {"s": "-a * s * i", "i": "a * s * i - i"}, ["s"])

    left = solve(t=INF, a=a)
    assert np.log(left) == close(a * (left - 1 - 1e-6), abs=1e-7)
    assert np.all(a * left < 1)


@pytest.mark.parametrize(
    "rates", [{"u": 1, "v": 0}, {"u": "u", "v": 0}, {"u": "v", "v": "-u"}, {"u": "1 / u", "v": 0}]
)
def test_a_system_that_never_settles_is_undefined_only_at_infinity(rates):
    found = solver({"u": 1, "v": 0}, rates, ["u"])(t=[1, INF])

    assert np.isfinite(found[0]) and np.isnan(found[1])


def test_the_steady_state_follows_the_last_dose():
    solve = solver({"y": 0}, {"y": 0}, events=[{"time": 1e4, "add": {"y": 2}}])

    assert solve(t=[1, INF]) == close([0, 2])


@pytest.mark.parametrize("before", [{"x": "b"}, {"supply": "2 * b"}])
def test_a_run_starts_from_the_steady_state_of_the_values_before(before):
    solve = solver({"y": 0}, {"y": "supply - a * y"}, define={"supply": "2 * x"}, before=before)
    t, x = np.array([[0], [1], [1], [INF]]), np.array([[5], [5], [7], [7]])
    a, b = np.array([0.1, 3]), np.array([1, 2])

    assert solve(t=t, x=x, a=a, b=b) == close(2 * (x + (b - x) * np.exp(-a * t)) / a)


@pytest.mark.parametrize(("before", "start"), [({}, 1), ({"t": "t"}, 3), ({"t": 9}, 3)])
def test_time_stands_at_0_before_a_run_unless_told_otherwise(before, start):
    doses = [{"time": 0, "add": {"y": 10}}]
    solve = solver({"y": 0}, {"y": "where(t > 5, 3, 1) - y"}, events=doses, before=before)

    assert solve(t=0) == close(start + 10)


def test_a_label_may_differ_before_the_run():
    text = """
        design = { t = { min = 0, max = 1 }, medium = { values = ["rich", "very poor"] } }
        [models.m]
        responses.r = "normal(y, 1)"
        ode = { time = "t", initial.y = 0, rates.y = "1 + (medium == 'rich') - y", before.medium = "very poor" }
    """  # noqa: E501
    values = {"t": np.float64(1), "medium": np.float64(label_code("rich"))}

    mean = Experiment(text).models[0].predict(values).responses["r"].arguments[0]
    assert mean == close(2 - np.exp(-1))


@pytest.mark.parametrize(
    ("before", "message"),
    [
        ({"xx": 0}, r"ode.before: unknown variable, parameter or definition 'xx'"),
        ({"y": 0}, r"ode.before: y is a state"),
        ({"x": "y"}, r"ode.before.x: .* the state y"),
        ({"x": "t"}, r"ode.before: .* cannot use t"),
    ],
)
def test_a_mistake_in_before_is_reported_with_its_place(before, message):
    with pytest.raises(InvalidArgument, match=message):
        solver({"y": 1}, {"y": "x - y"}, before=before)
