import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from tiebreak.errors import InvalidArgument, LimitExceeded
from tiebreak_server.modeling import exponentials
from tiebreak_server.modeling.formula import parse
from tiebreak_server.modeling.program import Program, Scope


def value(source, **inputs):
    program = Program([parse(source, "here")], Scope(inputs))
    return program({name: np.float64(number) for name, number in inputs.items()})[0]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("-2^2", -4),
        ("2^3**2", 512),
        ("2 * 4^-0.5", 1),
        ("1e2 + .5 + 007", 107.5),
        ("(1 < 2) + (2 < 3 < 1) - (not 0)", 0),
        ("where(1 > 2 or 3 >= 3 and 1 != 2, 5, 6)", 5),
        ("max(1, 7, 3) * min(2, 4)", 14),
        ("wright_omega(1) + normal_cdf(0) + expit(0)", 2),
        ("cos(pi)", -1),
        ("9^9^9^9", math.inf),
    ],
)
def test_a_formula_means_what_a_scientist_expects(source, expected):
    assert value(source) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("source", "reference"),
    [
        ("expit(x)", special.expit),
        ("exprel(x)", special.exprel),
        ("x^3 - x^4", lambda x: math.prod([x] * 3) * (1 - x)),
        ("(x + 801)^-0.5", lambda x: np.vectorize(math.pow)(x + 801, -0.5)),
        ("(x + 1)^-3", lambda x: np.vectorize(math.pow)(x + 1, -3)),
        ("hypot(x, 2 * x)", lambda x: np.hypot(x, 2 * x)),
        ("softplus(x)", lambda x: np.logaddexp(0, x)),
        ("1.5^x", lambda x: np.exp(x * math.log(1.5))),
    ],
)
@pytest.mark.parametrize("extremes", [[], [0.0, 1e-300, -800.0, 720.0]])
def test_a_function_of_a_long_array_keeps_its_digits(source, reference, extremes):
    x = np.append(np.random.default_rng(0).normal(0, 20, 2000), extremes)

    assert value(source, x=x) == pytest.approx(reference(x), rel=1e-12, abs=0)


@pytest.mark.parametrize("size", [1e-9, 1, 1e4, 1e7, 1e15])
def test_sines_of_a_long_array_agree_with_the_c_library_and_stay_within_one(size):
    x = np.append(np.random.default_rng(0).normal(0, size, 9000), np.arange(9) * np.pi / 2)

    assert value("sin(x)", x=x) == pytest.approx(
        np.sin(x), rel=2e-15, abs=2e-15 * min(size, 1) + 1e-22
    )
    assert value("cos(x)", x=x) == pytest.approx(np.cos(x), rel=0, abs=2e-15)
    assert value("max(abs(sin(x)), abs(cos(x)))", x=x)[-9:].tolist() == [1.0] * 9
    assert np.isnan(value("cos(x)", x=np.append(x, np.nan))[-1])


def test_names_that_python_reserves_are_ordinary_variables():
    assert value("lambda * e + I - in / µ", **{"lambda": 2, "e": 3, "I": 4, "in": 10, "µ": 5}) == 8


ARITHMETIC = st.recursive(
    st.sampled_from(["x", "y", "2.5", "3"]),
    lambda inner: (
        st.tuples(inner, st.sampled_from([" + ", " - ", " * "]), inner).map("".join)
        | inner.map("({})".format)
        | inner.map("-{}".format)
        | inner.map("tanh({})**2".format)
    ),
    max_leaves=12,
)


@given(ARITHMETIC)
def test_arithmetic_agrees_with_python(source):
    expected = eval(source, {"x": 0.7, "y": -1.3, "tanh": math.tanh})

    assert value(source, x=0.7, y=-1.3) == pytest.approx(expected)


@pytest.mark.parametrize(
    "source",
    ["x.real", "x[0]", "__import__('os')", "x if x else x", "(x, x)", "exp(*x)", "2 x", "", "x = 1",
     "x(1)(2)", "'a' * 3", "exp(x, x)", "exp", "1 // 2", "x;x", "lambda: x"],
)  # fmt: skip
def test_anything_else_is_refused_with_its_place(source):
    with pytest.raises(InvalidArgument, match=r"^here: "):
        value(source, x=1)


@pytest.mark.parametrize(
    "source", ["(" * 900 + "x" + ")" * 900, "-" * 3000 + "x", "x+" * 3000 + "x"]
)
def test_a_huge_formula_is_refused_by_the_name_of_its_limit(source):
    with pytest.raises(LimitExceeded, match="formula"):
        value(source, x=1)


@pytest.fixture
def own_loops(monkeypatch):
    """With AVX-512, only NumPy's loops would be tested."""
    monkeypatch.setattr(exponentials, "_FEW", 0)


EXTREMES = [0, 1, -1, np.inf, -np.inf, np.nan, 5e-324, 1e-310, 1.7e308, 709.7, 709.8, -745, -746]


@pytest.mark.parametrize("size", [1e-12, 1, 30, 700])
@pytest.mark.parametrize("name", ["exp", "log"])
def test_exponentials_of_a_table_agree_with_the_c_library(own_loops, name, size):
    x = np.random.default_rng(0).normal(0, size, (50, 100))
    with np.errstate(all="ignore"):
        x = np.vstack([x, np.exp(x), np.resize(EXTREMES, 100)]).T
        exact = getattr(np, name)(x)

    np.testing.assert_allclose(value(f"{name}(x)", x=x), exact, rtol=5e-16, atol=1e-307)


def test_powers_of_a_table_agree_with_the_c_library_and_whole_ones_are_exact(own_loops):
    rng = np.random.default_rng(0)
    x = np.append(rng.lognormal(0, 3, 50), [0, 1, -2, np.inf, np.nan])[:, None]
    k = rng.normal(0, 3, 100)
    with np.errstate(all="ignore"):
        exact = x**k

    np.testing.assert_allclose(value("x^k", x=x, k=k), exact, rtol=3e-14)
    assert value("x^k", x=np.array([[-2.0], [10]]), k=np.resize([3, 0.3], 600))[:, 0].tolist() == [
        -8,
        1000,
    ]


@pytest.mark.parametrize(
    ("source", "reference"),
    [
        ("exp(z * x) / (1 + exp(z * x))", lambda z, x: special.expit(z * x)),
        ("3 * x^z / (2^z + x^z)", lambda z, x: 3 * special.expit(z * np.log(x / 2))),
        ("(x / 2)^z / (1 + (x / 2)^z)", lambda z, x: special.expit(z * np.log(x / 2))),
        ("(exp(z) - 1) / (exp(z) + 1) * x", lambda z, x: np.tanh(z / 2) * x),
        ("exp(z) / (1 + exp(z))^2 + 0 * x", lambda z, x: stats.logistic.pdf(z) + 0 * x),
        (
            "exp(z) / (exp(z) + exp(z + x) + 1)",
            lambda z, x: np.exp(z - np.logaddexp(0, np.logaddexp(z, z + x))),
        ),
        ("log(1 + exp(z * x))", lambda z, x: np.logaddexp(0, z * x)),
    ],
)
def test_ratios_of_exponentials_keep_their_values_where_the_terms_overflow(source, reference):
    rng = np.random.default_rng(0)
    z, x = rng.normal(0, 1, 600) * 10 ** rng.uniform(0, 4, 600), np.array([[0.1], [2], [9]])

    np.testing.assert_allclose(value(source, z=z, x=x), reference(z, x), rtol=1e-10, atol=1e-15)
    assert value(source, z=5000, x=2) == pytest.approx(reference(5000.0, 2.0), rel=1e-10)


def test_a_ratio_that_is_undefined_stays_so():
    found = value("x^z / (k^z + x^z)", x=np.array([-1, 0, 0]), k=np.array([1, 0, 1]), z=800.5)

    np.testing.assert_equal(found, [np.nan, np.nan, 0])


def test_a_mended_ratio_of_parameters_does_not_grow_to_the_size_of_the_table():
    formulas = [parse(source, "here") for source in ("exp(z) / (1 + exp(z))", "z * x")]
    values = {"z": np.array([-900.0, 0, 900]), "x": np.ones((5, 1))}

    assert Program(formulas, Scope(values))(values)[0].tolist() == [0, 0.5, 1]
