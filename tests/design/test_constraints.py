import itertools

import numpy as np
import pytest
from scipy import stats

from support import case_text, experiment_of, fitted, model_of
from tiebreak.errors import InvalidArgument
from tiebreak_server.adaptive.results import Request
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation


def apart_by(gap, design, top=""):
    models = {"zero": model_of("normal(0, 1)"), "gap": model_of(f"normal({gap}, 1)")}
    return fitted(experiment_of(models, design, top), [])


def shares(count, extra=""):
    return "\n".join(f"x{i} = {{ min = 0, max = 1{extra} }}" for i in range(count))


def test_a_mixture_is_searched_inside_its_simplex():
    step = fitted(Experiment(case_text("sum-constraint", "suggestions")), []).step()

    assert step.information == pytest.approx(np.log(2), abs=0.005)
    assert sum(step.design.values()) == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize(
    ("grid", "rule"),
    [("", "{} == 1"), (", step = 0.01", "{} == 1"), ("", "0.9999 <= {} <= 1.0001")],
)
def test_the_best_blend_of_five_is_found_and_is_easy_to_type(grid, rule):
    """A product of powers peaks where the shares are in proportion to the powers."""
    total = " + ".join(f"x{i}" for i in range(5))
    state = apart_by(
        "4 * x0^0.4 * x1^0.3 * x2^0.1 * x3^0.1 * x4^0.1",
        shares(5, grid),
        f'search.constraints = ["{rule.format(total)}"]',
    )
    step = state.step()
    best = dict(zip(step.design, [0.4, 0.3, 0.1, 0.1, 0.1], strict=True))

    assert step.information > 0.99 * state.information([best])[0]
    assert sum(step.design.values()) == pytest.approx(1, abs=1.01e-4 if "<" in rule else 1e-12)
    assert list(step.design.values()) == pytest.approx(
        np.round(list(step.design.values()), 4), abs=1e-15
    )


def test_a_curved_equality_is_followed():
    design = (
        apart_by("x0 + 0.5 * x1", shares(2), 'search.constraints = ["x0^2 + x1^2 == 0.5"]')
        .step()
        .design
    )

    assert design["x0"] ** 2 + design["x1"] ** 2 == pytest.approx(0.5, abs=1e-12)
    assert design["x0"] == pytest.approx(np.sqrt(0.4), abs=0.02)


@pytest.mark.parametrize(
    ("rule", "holds"),
    [
        ("x0 + x1 + x2 == 1", lambda a, b, c: a + b + c == 10),
        ("x0 + x1 + x2 - 1 == 0", lambda a, b, c: a + b + c == 10),
        ("x0 + x1 <= 0.3", lambda a, b, c: a + b <= 3),
        ("x0 + x1 > 0.3", lambda a, b, c: a + b > 3),
        ("not (3 * x0 != x1) or x2 >= 1 - 0.9", lambda a, b, c: 3 * a == b or c >= 1),
    ],
)
def test_constraints_follow_decimal_arithmetic(rule, holds):
    space = apart_by(
        "x0", shares(3, ", step = 0.1"), f'search.constraints = ["{rule}"]'
    ).experiment.space
    tenths = list(itertools.product(range(11), repeat=3))

    assert space.allows(np.array(tenths) / 10, {}).tolist() == [holds(*row) for row in tenths]


def test_a_suggestion_has_as_many_digits_as_its_information_needs():
    broad = apart_by("exp(-((x0 - 0.4321) / 0.5)^2)", shares(1)).step().design["x0"]
    line = "exp(-((f - 6834682610.9) / 3)^2)"
    narrow = apart_by(line, "f = { min = 6834682000, max = 6834683000 }").step().design["f"]

    assert broad == 0.43
    assert narrow == round(narrow, 1) == pytest.approx(6834682610.9, abs=0.21)


@pytest.mark.parametrize(
    ("gap", "peak"),
    [
        ("sin(2345 * x0) * exp(-((x0 - 0.613) / 0.004)^2)", 1.0),
        ("0.6 * x0 + 1 / (1 + ((x0 - 0.3712) / 0.0003)^2)", 1.2227),
        ("exp(-((x0 - 0.7131) / 0.0001)^2)", 1.0),
    ],
)
def test_detail_finer_than_the_first_scan_is_found(gap, peak):
    step = apart_by(gap, shares(1)).step()

    assert step.information > 0.96 * apart_by(f"{peak}", shares(1)).step().information


def dosing(rule, low=0):
    model = model_of("normal(mu, 1)", a="lognormal(0, 0.5)") + '\ndefine.mu = "a * dose"'
    return fitted(
        experiment_of(
            {"m": model}, f"dose = {{ min = {low}, max = 20 }}", f'search.constraints = ["{rule}"]'
        ),
        [],
    )


def test_a_constraint_on_predictions_binds_and_loosens_with_the_posterior():
    state = dosing("probability(mu > 7) < 0.05")
    later = state.observe_table([Observation({"dose": 3}, {"y": 1.5})] * 30)[0]
    slopes = later.draws("m", 20_000)["a"]

    assert 0.96 < state.step().design["dose"] / (7 / np.exp(0.5 * stats.norm.ppf(0.95))) <= 1
    assert 0.97 < later.step().design["dose"] / (7 / np.quantile(slopes, 0.95)) <= 1
    assert max(d["dose"] for d in state.reserve(4)[1].designs) <= state.step().design["dose"] + 0.03


def test_a_constraint_on_a_response_includes_its_noise():
    dose = dosing("probability(y > 7) < 0.05").step().design["dose"]
    slopes = np.exp(0.5 * stats.norm.ppf((np.arange(4000) + 0.5) / 4000))

    assert 0.035 < stats.norm.sf(7 - slopes * dose).mean() < 0.052


def test_no_design_is_suggested_when_none_is_safe():
    state = dosing("probability(mu > 7) < 0.05", low=5)

    assert state.step().design == {}
    assert "No design is safe" in state.step().message
    with pytest.raises(InvalidArgument, match="No design is safe"):
        state.reserve(2)


def test_repeats_are_limited_for_each_participant():
    top = 'search.max_repeats = 2\ngiven.who = { default = "a" }'
    state = apart_by("0.1 * x", "x.values = [1, 2, 3]", top)
    twice = state.observe([Observation({"x": 3}, {"y": 0.1})] * 2)[0]

    assert twice.step().design == {"x": 2}
    assert twice.step(Request({"who": "b"})).design == {"x": 3}
    assert [design["x"] for design in state.reserve(6)[1].designs] == [3, 3, 2, 2, 1, 1]
    assert state.step().design == {"x": 3}
    with pytest.raises(InvalidArgument, match="max_repeats"):
        twice.reserve(5)


def test_given_values_come_from_the_request_then_the_latest_reading_then_the_default():
    state = apart_by("exp(-(x - w)^2)", "x.values = [1, 2, 3]", "given.w = { default = 1 }")
    heavy = state.observe([Observation({"x": 1}, {"y": 0.0}, {"w": 3})])[0]
    unstated = heavy.observe([Observation({"x": 1}, {"y": 0.0})])[0]

    assert [s.step().design["x"] for s in (state, heavy, unstated)] == [1, 3, 1]
    assert heavy.retract([1])[0].step().design == {"x": 1}
    assert heavy.step(Request({"w": 2})).design == {"x": 2}


def test_one_participant_has_one_label_however_the_number_is_written():
    experiment = apart_by("x0", shares(1), 'given.who = { default = "a" }').experiment

    def labels(*values):
        return {experiment.check_given({"who": value})["who"] for value in values}

    assert labels(7, 7.0, "7", "7.0", "07", " 7 ") == {"7"}
    assert len(labels("1.1", "1.10", "1E3", 1000, 2**60, 2**60 + 1)) == 6
