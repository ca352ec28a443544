"""Rates that jump, pulses, and events on the states, against closed forms and quadrature."""

import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from scipy.optimize import brentq
from scipy.special import gammaln

from modeling.ode.solving import close, solver
from tiebreak.errors import InvalidArgument

# A fast follower makes a system stiff without changing its other states.
EITHER_METHOD = pytest.mark.parametrize("stiff", [False, True], ids=["explicit", "stiff"])


def system(stiff, initial, rates, read=None, **keys):
    follower = {"follower": f"1e7 * (1 + {next(iter(rates))} - follower)"} if stiff else {}
    initial = initial | dict.fromkeys(follower, 0)
    return solver(initial, rates | follower, read or list(rates), **keys)


def spread(seed, low, high, count=500):
    return np.exp(np.random.default_rng(seed).uniform(np.log(low), np.log(high), count))


@EITHER_METHOD
@pytest.mark.parametrize("unit", [1e-9, 1e6])
def test_a_rate_that_jumps_with_a_state_is_as_accurate_as_any(stiff, unit):
    a, b, t = spread(1, 0.05, 5), spread(2, 0.05, 5), np.array([[0.5], [3], [8]])
    solve = system(stiff, {"y": "3 * x"}, {"y": "where(y > x, -a * y, -b * y)"})

    switch = np.log(3) / a
    exact = np.where(t < switch, 3 * np.exp(-a * t), np.exp(-b * (t - switch)))
    assert solve(t=t, a=a, b=b, x=unit) == close(unit * exact, rel=1e-8)


@EITHER_METHOD
def test_a_state_that_barely_passes_a_threshold_is_seen_to(stiff):
    rates = {"u": "v", "v": "-u", "above": "u > a", "excess": "max(u - a, 0)"}
    solve = system(stiff, {"u": 0, "v": 1, "above": 0, "excess": 0}, rates, ["above", "excess"])
    a = 1 - spread(3, 1e-3, 0.5, 200)

    above, excess = solve(t=4, a=a)
    assert above == close(2 * np.arccos(a), rel=5e-3)
    assert excess == close(2 * (np.sqrt(1 - a**2) - a * np.arccos(a)), rel=2e-2)


@pytest.mark.parametrize(
    ("rate", "total"),
    [
        ("100 * (exp(-(t - 5)^2) > 0.9999)", 200 * np.sqrt(-np.log(0.9999))),
        ("max(0, 1e-6 - (t - 5)^2)", 4e-9 / 3),
        ("t^2 - 10 * t + 25 < 1e-4", 0.02),
        ("sin(t - 1) > 0.999999 and t < 7", 2 * np.arccos(0.999999)),
        ("t * exp(-t) > 0.3678", brentq(lambda t: t * np.exp(-t) - 0.3678, 1, 2)
         - brentq(lambda t: t * np.exp(-t) - 0.3678, 0, 1)),
        ("(t * t > 0) * (t < 6)", 6),
        ("floor(t^2) == 30", np.sqrt(31) - np.sqrt(30)),
        ("(ceil(t) == 1) + (round(t / 0.001) == 5000) * 1000 * (t < 5.1)", 2),
        ("((t + 1000) % 1 < 0.001) * (t < 6.5)", 0.007),
        ("where(t^2 < 4, sqrt(4 - t^2), 0)", np.pi),
    ],
)  # fmt: skip
def test_a_brief_switch_in_time_is_found_from_any_sampling_time(rate, total):
    # Each value of x has a solve of its own, with other steps.
    t = np.linspace(7, 10, 31)
    assert solver({"y": "0 * x"}, {"y": rate})(t=t, x=t) == close([total] * 31, rel=1e-4)


@EITHER_METHOD
@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("exp(-((t - a) / b)^2)", lambda a, b: np.sqrt(np.pi)),
        ("exp(-((clock - a) / b)^2)", lambda a, b: np.sqrt(np.pi)),
        ("exp(-abs(t - a) / b)", lambda a, b: 2),
        ("1 / (1 + ((t - a) / b)^4)", lambda a, b: np.pi / np.sqrt(2)),
        ("1 / cosh((t - a) / b)^2", lambda a, b: 2),
        ("tanh((t - a) / b) - tanh((t - a) / b - 3)", lambda a, b: 6),
        ("expit((t - a) / b) * expit((a - t) / b)", lambda a, b: 1),
        ("1 / (1 + exp((a - t) / b)) - 1 / (1 + exp((a - t) / b + 2))", lambda a, b: 2),
        ("t / b * exp(-t / b)", lambda a, b: 1),
        ("exp(-t / b / 3) - exp(-t / b)", lambda a, b: 2),
        ("(t > a) * (exp(-max(t - a, 0) / b / 3) - exp(-max(t - a, 0) / b))", lambda a, b: 2),
        (
            "1 / (1 + (a / t)^(1 / b)) - 1 / (1 + ((a + b) / t)^(1 / b))",
            lambda a, b: 1 / np.sinc(b),
        ),
        ("exp(-(log(t / a) / b)^2) / a", lambda a, b: np.sqrt(np.pi) * np.exp(b**2 / 4)),
    ],
)
def test_a_narrow_smooth_pulse_is_never_missed(stiff, pulse, area):
    a, b = spread(4, 5, 90, 40), spread(5, 1e-4, 0.02, 40)
    solve = system(stiff, {"y": 1, "clock": 0}, {"y": f"0.01 + ({pulse}) / b", "clock": 1}, ["y"])

    assert solve(t=100, a=a, b=b) == close(2 + area(a, b) * np.ones(40), rel=1e-4)


def test_every_pulse_of_a_smooth_train_counts():
    solve = solver({"y": 1}, {"y": "sin(t)^a"})
    a = np.array([1e2, 1e4, 1e6])

    each = np.sqrt(np.pi) * np.exp(gammaln((a + 1) / 2) - gammaln(a / 2 + 1))
    assert solve(t=20 * np.pi, a=a) - 1 == close(20 * each, rel=1e-3)


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("exp(-((u - 50) / b)^2)", np.sqrt(np.pi)),
        ("tanh((u - 50) / b) - tanh((u - 50) / b - 1)", 2),
        ("abs(u - 50) < b", 2),
        ("exp(-(u - 50)^2) > exp(-b^2)", 2),
    ],
)
def test_a_pulse_that_a_state_passes_through_counts(pulse, area):
    solve = solver({"u": 1, "y": 1}, {"u": "u", "y": f"u * ({pulse}) / b"}, ["y"])

    assert solve(t=6, b=spread(6, 1e-3, 1, 40)) == close([1 + area] * 40, rel=1e-4)


def test_a_square_wave_keeps_its_phase_over_hundreds_of_switches():
    a = spread(13, 1, 90, 40)
    phase = 10 * a % (2 * np.pi)

    found = solver({"y": 1}, {"y": "sign(sin(a * t))"})(t=10, a=a)
    assert found == close(1 + np.minimum(phase, 2 * np.pi - phase) / a, rel=1e-7)


@pytest.mark.parametrize("rate", ["(t - sin(t)) * exp(-t)", "sin(t) / t", "t / (1 + t) * cos(t)"])
def test_smooth_rates_that_only_look_like_pulses_are_solved(rate):
    exact = quad(lambda t: eval(rate, vars(np) | {"t": t}), 0, 30, limit=200)[0]

    assert solver({"y": 1}, {"y": rate})(t=30) == close(1 + exact)


@EITHER_METHOD
@pytest.mark.parametrize(
    "rate", ["where(y > 0, -1, 0) + a * t", "a * t - (y > 0)", "a * t - max(sign(y), 0)"]
)
def test_a_state_slides_along_a_switch_until_one_side_lets_go(stiff, rate):
    # It reaches 0, is held there while its supply is below 1, and then rises.
    a, t = spread(7, 0.1, 0.4, 50), np.array([[0.5], [2], [12]])

    exact = np.array([0.5 + a / 8, 0 * a, a / 2 * (12 - 1 / a) ** 2])
    assert system(stiff, {"y": 1}, {"y": rate})(t=t, a=a) == close(exact, abs=1e-8)


def test_thermostats_without_hysteresis_hold_their_set_points():
    rates = {"u": "3 * (u < 1) - u", "v": "4 * (v^2 < 4) - v", "fuel": "u < 1"}
    found = solver(dict.fromkeys(rates, 0), rates)(t=50)

    assert found == close([1, 2, np.log(1.5) + (50 - np.log(1.5)) / 3])


def test_dry_friction_stops_a_spring_where_its_pull_is_too_weak():
    solve = solver({"u": 1, "v": 0}, {"u": "v", "v": "-u - 0.15 * sign(v)"})

    assert solve(t=[np.pi, 2 * np.pi, 40]) == close([[-0.7, 0.4, -0.1], [0, 0, 0]], abs=1e-5)


@EITHER_METHOD
def test_a_branch_may_be_undefined_beyond_its_switch(stiff):
    solve = system(stiff, {"y": 2}, {"y": "where(y > 1, -sqrt(y - 1), 0)"})

    assert solve(t=[1, 5]) == close([1.25, 1])


def test_a_guard_on_a_state_that_decays_away_is_harmless():
    rates = {"u": "-a * u", "v": "a * max(u, 0) - b * v * (v > 0)", "w": "where(v > 0, b * v, 0)"}
    solve = solver({"u": 1, "v": 0, "w": 0}, rates, ["w"])

    assert solve(t=1e4, a=spread(8, 1, 1e4, 30), b=spread(9, 1, 1e4, 30)) == close([1] * 30, 1e-4)


def test_a_wild_first_step_does_not_mislead_the_search_for_a_switch():
    rates = {"u": "1e4 * (2 - u^3)", "y1": "u * (u > 1)"} | {
        f"y{i}": f"y{i - 1}" for i in range(2, 9)
    }

    found = solver(dict.fromkeys(rates, 0), rates, ["y8"])(t=100)
    assert found == close(2 ** (1 / 3) * 100**8 / 40320, rel=1e-4)


def test_pieces_of_a_profile_are_exact():
    heat, edges = [1, 4, 0.5, 3], [0.1, 0.2, 0.3]
    profile = "where(t < 0.1, 1, where(t < 0.2, 4, where(t < 0.3, 0.5, 3)))"
    solve = solver({"y": 1}, {"y": "-exp(-a / heat) * y"}, define={"heat": profile})
    t = np.array([0.05, 0.1, 0.3, 1])

    spent = np.diff(np.minimum([0, *edges, np.inf], t[:, None]))
    assert solve(t=t, a=2) == close(np.exp(-spent @ np.exp(-2 / np.array(heat))), rel=1e-12)


@EITHER_METHOD
def test_a_pump_cycles_between_two_levels(stiff):
    events = [{"when": "level > 5", "set": {"pump": 0}}, {"when": "level < 2", "set": {"pump": 1}}]
    rates = {"level": "a * (8 * pump - level)", "pump": 0}
    solve = system(stiff, {"level": 2, "pump": 1}, rates, ["level"], events=events)
    a = spread(10, 0.1, 3, 100)

    phase = 10 * a % np.log(5)
    exact = np.where(phase < np.log(2), 8 - 6 * np.exp(-phase), 10 * np.exp(-phase))
    assert solve(t=10, a=a) == close(exact, rel=2e-4)


def test_a_ball_bounces_exactly_and_is_undefined_once_its_bounces_pile_up():
    events = [{"when": "y < 0", "set": {"v": "-v / 2"}}]
    solve = solver({"y": 1, "v": 0}, {"y": "v", "v": -2}, ["y"], events)

    assert solve(t=[0.5, 1.5, 2.25, 2.625, 4]) == close(
        [3 / 4, 1 / 4, 1 / 16, 1 / 64, np.nan], 1e-8
    )


def test_a_spiking_neuron_agrees_with_scipys_events():
    def spike(t, y):
        return y[0] - 30

    def rates(t, y):
        return [0.04 * y[0] ** 2 + 5 * y[0] + 150 - y[1], 0.02 * (0.2 * y[0] - y[1])]

    spike.terminal, time, y = True, 0, [-65, -13]
    while time < 100:
        run = solve_ivp(rates, (time, 100), y, "DOP853", events=spike, rtol=1e-11, atol=1e-11)
        time, y = run.t[-1], [-65, run.y[1, -1] + 8]

    solve = solver(
        {"v": -65, "u": -13},
        {"v": "0.04 * v^2 + 5 * v + 150 - u", "u": "0.02 * (0.2 * v - u)"},
        events=[{"when": "v >= 30", "set": {"v": -65}, "add": {"u": 8}}],
    )
    assert solve(t=100) == close(run.y[:, -1], rel=1e-4)


def test_doses_and_events_set_off_events_before_the_sample_is_taken():
    events = [
        {"when": "z > 0", "add": {"y": 100}},
        {"when": "y > 1", "set": {"z": 1}},
        {"time": "a", "add": {"y": 2}},
        {"when": "t >= 3", "add": {"y": 1000}},
    ]
    solve = solver({"y": 0, "z": 0}, {"y": 0, "z": 0}, ["y"], events)

    assert solve(t=[[0], [1], [3]], a=[0, 1]) == close([[102, 0], [102, 102], [1102, 1102]])


@pytest.mark.parametrize(("keys", "count"), [({}, 0), ({"at_start": True}, 1)])
def test_a_condition_that_holds_from_the_start_fires_only_if_asked(keys, count):
    events = [{"when": "y > 1", "add": {"n": 1}, **keys}]

    assert solver({"y": 2, "n": 0}, {"y": 1, "n": 0}, ["n"], events)(t=[0, 5]) == close([count] * 2)


def test_a_condition_that_becomes_true_just_after_the_start_fires():
    events = [{"when": "t > 0", "add": {"y": 1}}, {"when": "t >= 0", "add": {"y": 10}}]

    assert solver({"y": 0}, {"y": 0}, events=events)(t=1) == close(1)


def test_a_switch_does_not_make_a_result_depend_on_other_particles():
    solve = solver({"y": 3}, {"y": "where(y > 1, -a * y, b - y)"})
    a, b = spread(11, 0.1, 1e4, 300), spread(12, 0.1, 3, 300)

    assert np.array_equal(solve(t=4, a=a, b=b)[::7], solve(t=4, a=a[::7], b=b[::7]))


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({}, r"events\[0\]: give a time, or a condition"),
        ({"when": "y == 1"}, r"events\[0\].when: compare what changes with <"),
        ({"when": "y - 1"}, r"events\[0\].when: compare what changes with <"),
        ({"when": "y > 1", "every": 2}, r"every cannot go with when"),
        ({"when": "yy > 1"}, r"events\[0\].when: unknown name 'yy'"),
        ({"time": 1, "at_start": True}, r"at_start goes with when"),
    ],
)
def test_a_mistake_in_a_condition_is_reported_with_its_place(event, message):
    with pytest.raises(InvalidArgument, match=message):
        solver({"y": 2}, {"y": "-y"}, events=[event | {"add": {"y": 1}}])
