"""The solver against closed forms and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad, solve_ivp
from scipy.linalg import expm

from modeling.ode.solving import close, solver
from support import case_text
from tiebreak.errors import InvalidArgument, LimitExceeded, PluginError
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.functions import FUNCTIONS
from tiebreak_server.modeling.ode import machine


@pytest.mark.parametrize("name", ["type_ii", "type_iii"])
@pytest.mark.parametrize(("rough", "bound"), [(False, 2e-5), (True, 2e-3)])
def test_prey_eaten_and_prey_left_both_match_the_closed_form(name, rough, bound):
    closed, ode = (Experiment(case_text(c)).model(name) for c in ("predator", "predator_ode"))
    values = closed.prior.from_normal(np.random.default_rng(1).normal(size=(2, 300)))
    values |= {"prey_offered": np.arange(1.0, 300, 7)[:, None], "hours": np.float64(24)}
    exact, found = (m.predict(values, rough).responses["prey_eaten"] for m in (closed, ode))
    exact, found = exact.arguments[1], found.arguments[1]

    error = abs(found - exact) / (np.minimum(exact, 1 - exact) + 1e-10)
    assert np.quantile(error, 0.998) < bound


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_decayed_states_keep_their_logarithms_in_any_unit(unit):
    solve = solver({"u": "x", "v": 0}, {"u": "-a * u", "v": "a * u - v"}, ["log(u)", "log(v)"])
    t = np.array([1e-6, 0.1, 5, 40, 60])

    log_u, log_v = solve(t=t, x=unit, a=3) - np.log(unit)
    assert log_u == close(-3 * t, abs=1e-9)
    assert log_v == close(np.log(1.5 * np.exp(-t) * -np.expm1(-2 * t)), rel=0, abs=5e-4)


@pytest.mark.parametrize("rough", [False, True])
def test_states_that_vanish_stay_positive(rough):
    solve = solver({"u": 1, "v": 0}, {"u": "-a * u", "v": "a * u - b * v"})
    a, b = 10 ** np.random.default_rng(2).uniform(0, 7, (2, 200))

    states = solve(rough, t=[[200], [1000]], a=a, b=b)
    assert np.all((states > 0) & (states < 1e-25))


@pytest.mark.parametrize("order", [0.1, 0.5, 0.9, 1, 2.5])
def test_a_reaction_of_any_order_stops_when_its_reactant_runs_out(order):
    t = np.array([0.5, 1, 3, 30])
    with np.errstate(divide="ignore"):
        exact = np.maximum(1 - (1 - order) * t, 0) ** (1 / np.float64(1 - order))

    found = solver({"y": 1}, {"y": "-y^a"})(t=t, a=order)
    assert found == close(np.exp(-t) if order == 1 else exact, rel=1e-4, abs=1e-12)


def test_a_rate_may_switch_on_a_state():
    solve = solver({"y": 1, "z": 0}, {"y": "where(y > 0, -a, 0)", "z": "y < 0.5"})

    assert solve(t=[0.1, 0.4, 3], a=2) == close([[0.8, 0.2, 0], [0, 0.15, 2.75]], rel=1e-4)


def test_an_oscillator_crosses_zero_freely():
    t = np.linspace(0, 60, 13)
    found = solver({"u": 0, "v": 1}, {"u": "v", "v": "-u"})(t=t)

    assert found == close([np.sin(t), np.cos(t)], abs=5e-5)


def test_a_long_chain_starts_from_empty_compartments():
    rates = {"y0": "-a * y0"} | {f"y{i}": f"a * (y{i - 1} - y{i})" for i in range(1, 10)}
    solve = solver(dict.fromkeys(rates, 0) | {"y0": 1}, rates, ["y9"])
    t = np.array([0.01, 1, 10])

    assert solve(t=t, a=1) == close(t**9 * np.exp(-t) / 362_880)


@pytest.mark.parametrize("a", [1, 1e7])
def test_a_rate_that_is_only_rounding_at_first_does_not_stall_the_solve(a):
    rates = {"u": "t", "v": "1 - 1 / (1 + u^4)", "w": "v", "fast": "a * (u - fast)"}
    solve = solver(dict.fromkeys(rates, 0), rates, ["v"])

    assert solve(t=[0.2, 3], a=a) == close(
        [quad(lambda t: t**8 / (16 + t**8), 0, t)[0] for t in (0.2, 3)], 1e-4
    )


ROBERTSON = {"u": "-a * u + 1e4 * v * w", "v": "a * u - 1e4 * v * w - b * v^2", "w": "b * v^2"}


@pytest.mark.parametrize(
    ("rates", "function", "start", "a", "b", "times"),
    [
        (
            ROBERTSON,
            lambda t, u, v, w: [
                -0.04 * u + 1e4 * v * w,
                0.04 * u - 1e4 * v * w - 3e7 * v**2,
                3e7 * v**2,
            ],
            [1, 0, 0],
            0.04,
            3e7,
            [1e-3, 0.4, 40, 4e5, 1e9],
        ),
        (
            {"u": "v", "v": "a * ((1 - u^2) * v - u)"},
            lambda t, u, v: [v, 1e4 * ((1 - u**2) * v - u)],
            [2, 0],
            1e4,
            0,
            [0.5, 1.2],
        ),
        (
            {"u": "a * (cos(t) - tanh(u) - u)", "v": "v * (u - sqrt(v))"},
            lambda t, u, v: [1e6 * (np.cos(t) - np.tanh(u) - u), v * (u - np.sqrt(v))],
            [0, 1],
            1e6,
            0,
            [1, 3],
        ),
    ],
    ids=["robertson", "van_der_pol", "forced"],
)
def test_stiff_systems_agree_with_radau(rates, function, start, a, b, times):
    exact = solve_ivp(
        lambda t, y: function(t, *y), (0, times[-1]), start, "Radau", times, rtol=1e-8, atol=1e-18
    )

    assert solver(dict(zip(rates, start, strict=True)), rates)(t=times, a=a, b=b) == close(exact.y)


@given(st.lists(st.floats(-3, 6), min_size=3, max_size=3), st.floats(0.01, 10))
def test_linear_networks_of_any_stiffness_match_the_matrix_exponential(log_rates, t):
    a, b, x = 10 ** np.array(log_rates)
    exact = expm(t * np.array([[-a, b, 0], [a, -b - x, 0], [0, x, 0]]))[:, 0]

    assert NETWORK(t=t, a=a, b=b, x=x) == close(exact, rel=1e-4, abs=1e-11)


NETWORK = solver(
    {"u": 1, "v": 0, "w": 0}, {"u": "b * v - a * u", "v": "a * u - (b + x) * v", "w": "x * v"}
)


def test_a_result_does_not_depend_on_the_other_particles():
    a, b, x = 10 ** np.random.default_rng(3).uniform(-2, 5, (3, 700))
    t = [[0.3], [2]]
    together = NETWORK(t=t, a=a, b=b, x=x)

    for part in (slice(0, 1), slice(650, 700), slice(None, None, -3)):
        alone = NETWORK(t=t, a=a[part], b=b[part], x=x[part])
        assert np.array_equal(alone, together[..., part])


@given(st.lists(st.lists(st.booleans(), max_size=3), min_size=3, max_size=3))
def test_inputs_of_any_shapes_broadcast(varying):
    rng = np.random.default_rng(4)
    shapes = [
        [size if v else 1 for v, size in zip(axes, (4, 3, 2), strict=False)] for axes in varying
    ]
    t, x, a = (rng.integers(0, 3, shape[::-1]) for shape in shapes)

    assert solver({"y": "x"}, {"y": "a - y"})(t=t, x=x, a=a) == close(a + (x - a) * np.exp(-t))


def test_no_particles_or_no_designs_give_an_empty_result():
    solve = solver({"y": "x"}, {"y": "a - y"})

    assert solve(t=[[1], [2]], x=1, a=[]).shape == (2, 0)
    assert solve(t=np.ones((0, 1)), x=np.ones((0, 1)), a=[1, 2]).shape == (0, 2)


def test_designs_that_differ_only_in_time_share_a_solve():
    sizes = []

    def spy(y):
        sizes.append(len(y))
        return y

    solve = solver({"y": "x"}, {"y": "-a * spy(y)"}, plugins={"spy": spy})
    t, x = (grid.reshape(-1, 1) for grid in np.meshgrid([3, 1, 2, 0], [5, 7]))
    a = np.array([0.1, 0.2, 0.3])

    assert solve(t=t, x=x, a=a) == close(x * np.exp(-a * t))
    assert max(sizes) == 2 * 3


def test_a_failed_solve_costs_only_its_own_later_samples():
    found = solver({"y": "a"}, {"y": "1 + y^2"})(t=[[0], [1], [2], [-1]], a=[0, -10, np.nan])

    late = np.tan(np.array([0, 1, 2]) - np.arctan(10))
    exact = [[0, np.tan(1), np.nan, np.nan], [*late, np.nan], [np.nan] * 4]
    assert close(exact) == found.T


def test_one_hopeless_particle_fails_alone_but_a_hopeless_model_is_refused():
    solve = solver({"u": 0, "v": 1}, {"u": "a * v", "v": "-a * u"}, ["u"])

    assert solve(t=1, a=[1, 1e5]) == close([np.sin(1), np.nan])
    with pytest.raises(LimitExceeded, match=r"models\.m\.ode: past the limit on ODE work"):
        solve(t=1, a=np.linspace(1e5, 2e5, 100_000))


def test_repeated_doses_superpose_and_a_sample_follows_a_dose_at_its_time():
    doses = {"time": "b", "every": 0.1, "repeats": 4, "add": {"y": "2 * x"}}
    t, b = np.array([0, 0.05, 0.3, 0.45, 2])[:, None], np.array([0, 0.22])
    since = t - b - 0.1 * np.arange(4)[:, None, None]

    found = solver({"y": 0}, {"y": "-a * y"}, events=[doses])(t=t, x=3, a=1.5, b=b)
    assert found == close((6 * np.exp(-1.5 * since) * (since > -1e-9)).sum(axis=0))


def test_events_may_read_the_states_and_apply_in_the_order_of_the_file():
    events = [{"time": 1, "every": 1, "set": {"y": "y / 10"}}, {"time": 2, "add": {"y": "t"}}]

    found = solver({"y": 0}, {"y": 1}, events=events)(t=[0.5, 1, 2, 3.5])
    assert found == close([0.5, 0.1, 2.11, 0.811])


def test_a_dose_at_an_undefined_time_leaves_its_particle_undefined():
    solve = solver({"y": 0}, {"y": 0}, events=[{"time": "a", "add": {"y": 1}}])

    assert solve(t=1, a=[0.5, 2, -1, np.nan]) == close([1, 0, np.nan, np.nan])


@pytest.mark.parametrize(
    ("rate", "total"),
    [
        ("where(t > 10 and t < 10.001, 1, 0)", 0.001),
        ("t % 24 < 0.01", 0.05),
        ("max(0, 0.01 - abs(t - 70))", 1e-4),
        ("exp(-(t - 60)^2)", np.sqrt(np.pi)),
        ("1 / sqrt(t)", 20),
    ],
)
def test_brief_inputs_are_not_stepped_over(rate, total):
    assert solver({"y": 0}, {"y": rate})(t=100) == close(total)


def test_at_reads_states_and_definitions_at_other_times():
    solve = solver(
        {"y": 1},
        {"y": "-flux"},
        ["flux", "at(y, 2) - at(y, t / 2)", "at(flux, b)"],
        define={"flux": "2 * a * t * y"},
    )
    t, a, b = np.array([[1], [3]]), np.array([0.1, 0.2]), np.array([0.5, 4])

    def y(time):
        return np.exp(-a * time**2)

    exact = np.broadcast_arrays(2 * a * t * y(t), y(2) - y(t / 2), 2 * a * b * y(b))
    assert solve(t=t, a=a, b=b) == close(exact)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_means_the_same_in_a_rate(name):
    shift = 1.1 if name == "acosh" else 0.1
    operands = [f"(t + {shift})", "a", "0.7"][: FUNCTIONS[name].fewest]
    if name in ("and", "or", "not") or not name.isidentifier():
        rate = f"not {operands[0]}" if name == "not" else f" {name} ".join(operands)
    else:
        rate = f"{name}({', '.join(operands)})"

    def exact(t):
        return float(FUNCTIONS[name].apply(*np.array([t + shift, 0.3, 0.7][: len(operands)])))

    area = quad(exact, 0, 0.8, points=[0.2, 0.4, 0.5, 0.6])[0]
    assert solver({"y": 1}, {"y": rate})(t=0.8, a=0.3) == close(1 + area, rel=1e-4)


@given(st.floats(-1e3, 1e3, allow_subnormal=False), st.sampled_from([-3, -0.5, 0, 1, 2, 2.5]))
def test_the_machines_elementary_functions_match_numpy(x, y):
    registers = np.repeat([[x], [y], [1.0], *[[0]] * 5], machine.GROUP, axis=1)
    rows = [("grow", 3, 2, 0, 2), ("log", 4, 0, 0, 0), ("^", 5, 0, 1, 0)]
    rows += [("sin", 6, 0, 0, 0), ("cos", 7, 0, 0, 0)]
    code = np.array([(machine.CODES[name], *rest) for name, *rest in rows], np.uint32)
    machine.execute(code, np.zeros((5, 3)), registers, 0, 1)

    with np.errstate(all="ignore"):
        exact = [np.exp(x), np.log(x), np.power(abs(x) if x == 0 else x, y), np.sin(x), np.cos(x)]
    assert registers[3:, 0] == close(exact, rel=1e-12, abs=1e-300)


def test_a_plugin_that_raises_is_named():
    solve = solver({"y": 1}, {"y": "broken(y)"}, plugins={"broken": lambda y: 1 / 0})

    with pytest.raises(PluginError, match="broken raised ZeroDivisionError"):
        solve(t=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": "tt"}, r"ode.time: unknown design variable 'tt'. Did you mean 't'"),
        ({"initial": {}}, r"ode.initial: add the value of y"),
        ({"initial": {"yy": 1}}, r"ode.initial: unknown state .*Did you mean 'y'"),
        ({"initial": {"y": "d"}, "define": {"d": "2 * y"}}, r"ode.initial.y: .* the state y"),
        ({"rates": {"y": "-aa * y"}}, r"ode.rates.y: unknown name 'aa'"),
        ({"rates": {"y": "at(y, 1)"}}, r"ode.rates.y: at\(state, time\) cannot"),
        ({"rates": {"y": "d"}, "define": {"d": "e", "e": "d"}}, r"define: .* cycle"),
        ({"read": ["at(y)"]}, r"responses.r0: write at\(state, time\)"),
        ({"read": ["at(y, y)"]}, r"responses.r0: .* the state y"),
        ({"define": {"unused": "at(z, 1)"}}, r"define.unused: unknown name 'z'"),
        ({"events": [{"time": 1}]}, r"events\[0\]: give add or set"),
        ({"events": [{"time": 1, "add": {"z": 1}}]}, r"events\[0\].add: unknown state"),
        ({"events": [{"time": -1, "add": {"y": 1}}]}, r"events\[0\].time: must be 0 or more"),
        ({"events": [{"time": 1, "every": 0, "add": {"y": 1}}]}, r"every: must be above 0"),
        ({"events": [{"time": 1, "repeats": 2, "add": {"y": 1}}]}, r"repeats needs every"),
        ({"events": [{"time": 1, "add": {"y": 1}, "set": {"y": 1}}]}, r"both add and set"),
    ],
)
def test_a_mistake_is_reported_with_its_place(change, message):
    with pytest.raises(InvalidArgument, match=message):
        solver(**{"initial": {"y": 1}, "rates": {"y": "-y"}} | change)


def test_rates_too_fast_for_double_precision_give_no_wrong_answer():
    rates = {"u": "b * v - a * u - u", "v": "a * u - b * v"}
    a = np.repeat(10.0 ** np.arange(8, 60), 40)
    b = a / 10 ** np.random.default_rng(5).uniform(0, 4, len(a))

    found = solver({"u": 1, "v": 0}, rates, ["u + v"])(t=3, a=a, b=b)
    solved = ~np.isnan(found)
    assert solved[a < 1e12].all()
    assert found[solved] == close(np.exp(-3 * b / (a + b))[solved], rel=1e-3)


@pytest.mark.parametrize(("rate", "total"), [("1 / sqrt(t)", 4), ("sqrt(max(t - 3, 0))", 2 / 3)])
def test_a_stiff_system_may_have_a_rate_with_an_infinite_slope_in_time(rate, total):
    solve = solver({"u": 1, "v": 0}, {"u": rate, "v": "a * (u - v)"})

    assert solve(t=4, a=1e8) == close([1 + total] * 2, rel=1e-4)


@pytest.mark.parametrize("rate", ["-y / 0", "y / (0 * y)", "(t / 0 < 1) / 0"])
def test_a_rate_that_divides_by_zero_is_undefined(rate):
    assert np.isnan(solver({"y": 1}, {"y": rate})(t=1))


@pytest.mark.parametrize(("rough", "bound"), [(False, 2e-5), (True, 2e-3)])
def test_no_long_step_after_a_dose_passes_its_error_test_by_luck(rough, bound):
    doses = [{"time": 0, "every": 12, "repeats": 3, "add": {"gut": 1}}]
    rates = {"gut": "-a * gut", "blood": "a * gut - b * blood"}
    solve = solver({"gut": 0, "blood": 0}, rates, ["blood"], doses)
    # Lucky steps are rare, so it takes many solves to meet one.
    a, b = np.exp(
        np.random.default_rng(1).uniform(np.log([1, 0.01]), np.log([30, 0.5]), (50_000, 2)).T
    )
    since = np.array([[12], [24], [36]])
    exact = (a / (a - b) * (np.exp(-b * since) - np.exp(-a * since))).sum(axis=0)

    assert abs(solve(rough, t=36, a=a, b=b) / exact - 1).max() < bound


def test_columns_that_repeat_each_get_their_own_solution():
    rng = np.random.default_rng(0)
    a, b = rng.choice([0.5, 0.5 + 1e-9, 2, np.nan], 500), rng.choice([1.0, 3, 7], 500)
    t, x = np.array([[0.1], [1], [1]]), np.array([[1.0], [1], [2]])

    found = solver({"y": "b * x"}, {"y": "-a * y"})(t=t, x=x, a=a, b=b)

    assert found == close(b * x * np.exp(-a * t), rel=1e-12)
