import json
import re
from importlib.metadata import version

import numpy as np
import plotly.graph_objects as go
import pytest
from scipy import stats

from labs import LINES, RETENTION
from support import case_text
from tiebreak_server import examples
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.results import Request
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.reports import state_report, static_report, study_report
from tiebreak_server.reports.layout import probability
from tiebreak_server.static import solve
from tiebreak_server.studies import simulate

THREE = """
particles = 256
design = { x = { min = 1, max = 9, scale = "log" }, z.values = [1, 2], side.values = ["l", "r"] }
search = { constraints = ["x <= 3"], cost = "1 + x" }
models.a = { parameters.k = "normal(0, 1)", responses.y = "normal(k * x * z, 1)" }
models.b = { responses.y = "normal(where(side == 'l', 1, 0), 1)" }
"""


def state(text, rows=()):
    start = State.start(Experiment(text), seed=1)
    return start.observe_table([Observation(*row) for row in rows])[0] if rows else start


def figures(html):
    """Return a report's figures by id, as Plotly's own classes, which refuse an unknown key."""
    found = re.findall(r"""id="([\w-]+)"[^<>]*data-figure='([^']*)'""", html)
    content = {key: json.loads(text, parse_constant=pytest.fail) for key, text in found}
    return {key: go.Figure(figure["data"], figure["layout"]) for key, figure in content.items()}


def trace(figure, name):
    (found,) = figure.select_traces({"name": name})
    return found


def test_a_band_is_the_conjugate_predictive_interval():
    drawn = figures(state_report(state(LINES, [({"x": 2}, {"y": 1.0})]), ""))["predictions-1"]
    # With a ~ N(0, 1) and y ~ N(a, 0.25), y = 1 gives a ~ N(0.8, 0.2).
    low, high = stats.norm(0.8, np.sqrt(0.2 + 0.25)).interval(0.95)
    assert trace(drawn, "flat").y == pytest.approx([0.8] * 5, abs=0.05)
    assert drawn.data[0].y == pytest.approx([low] * 5 + [high] * 5, abs=0.15)
    assert (trace(drawn, "readings").x, trace(drawn, "readings").y) == ((2,), (1,))


def test_binary_readings_are_pooled_with_wilson_intervals_and_without_retracted_ones():
    rows = [({"lag": 5}, {"recalled": y}) for y in (1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 1)]
    drawn = figures(state_report(state(RETENTION, rows).retract([11])[0], ""))
    shares = trace(drawn["predictions-1"], "share of readings")
    low, high = stats.binomtest(3, 10).proportion_ci(method="wilson")
    assert (shares.x, shares.y, shares.text) == ((5,), (0.3,), ("3 of 10",))
    bars = shares.error_y
    assert (bars.arrayminus[0], bars.array[0]) == pytest.approx((0.3 - low, high - 0.3), abs=1e-4)


def test_the_map_has_each_designs_information_in_its_place():
    kinetics = state("particles = 256\n" + case_text("kinetics"))
    heat, star = figures(state_report(kinetics, ""))["information-1"].data
    design = {"time": heat.x[3], "temperature": heat.y[17]}
    assert heat.z[17][3] == pytest.approx(kinetics.information([design])[0], rel=0.02)
    assert [*star.x, *star.y] == list(kinetics.step().design.values())


def test_slices_show_information_for_its_cost_and_leave_out_what_is_forbidden():
    three = state(THREE, [({"x": 2, "z": 1, "side": "l"}, {"y": "<1"})])
    drawn, step = figures(state_report(three, "")), three.step()
    line, star = drawn["information-1"].data
    assert [y is None for y in line.y] == [x > 3 for x in line.x]
    assert star.y[0] == pytest.approx(step.information / step.cost, rel=0.05)
    assert trace(drawn["predictions-3"], "below the limit").x == (0,)
    assert {"information-3", "residuals-1"} < drawn.keys()


def test_a_model_that_is_ruled_out_leaves_the_rest_readable():
    text = LINES.replace("normal(a, 0.5)", "uniform(0, 0.1)")
    html = state_report(state(text, [({"x": 2}, {"y": 1.0})]), "")
    assert "cannot give these readings" in html
    assert "No setting would teach anything" in html
    assert trace(figures(html)["predictions-1"], "sloped").y[2] == pytest.approx(0.95, abs=0.1)


def test_a_setting_where_a_model_is_undefined_is_a_gap():
    line, _ = figures(state_report(state(LINES.replace("b * x", "b * log(x)")), ""))[
        "information-1"
    ].data
    assert [y is None for y in line.y] == [True, False, False, False, False]


def test_a_lone_model_of_labels_alone_is_drawn():
    text = """
    design.side.values = ["l", "r"]
    models.only.parameters.p = "beta(1, 1)"
    models.only.responses.hit = "bernoulli(where(side == 'l', p, 0.5))"
    """
    drawn = figures(state_report(state(text, [({"side": "r"}, {"hit": 1})]), ""))
    assert trace(drawn["information-1"], "next setting").x == ("l",)
    assert trace(drawn["predictions-1"], "share of readings").x == (1,)


def test_a_long_record_is_listed_whole_but_drawn_in_part():
    noise = np.random.default_rng(1).normal(0, 0.5, 5000)
    html = state_report(state(LINES, [({"x": i % 5}, {"y": y}) for i, y in enumerate(noise)]), "")
    assert len(re.findall(r'<tr class="(counted|flagged)"', html)) == 5000
    assert len(trace(figures(html)["predictions-1"], "latest 400 readings").x) == 400


@pytest.mark.parametrize("name", examples.names())
def test_every_example_has_a_report_of_its_priors(name):
    text = "particles = 64\n" + re.sub(r"(?m)^particles.*", "", examples.text(name))
    html = state_report(start := state(text), name)
    assert "cannot be drawn" not in html
    assert "predictions-1" in (drawn := figures(html))
    # Rules of learning all start from one state, so their first trial teaches nothing.
    assert ("information-1" in drawn) == (start.step().information > 1e-12)
    assert (
        f"<dt>Seed</dt><dd>1</dd>\n        <dt>Tiebreak version</dt><dd>{version('tiebreak')}"
        in html
    )


def test_a_static_report_has_the_support_on_its_curve():
    experiment = Experiment(case_text("logistic", "static"))
    result = solve(experiment, seed=1, runs=12)
    html = static_report(experiment, result)
    psi, support = figures(html)["psi-1"].data
    assert list(psi.y) == list(result.curves[0].psi)
    assert list(support.x) == [x for point in result.points for x in point.design.values()]
    assert "12 runs in random order" in html


def test_a_study_report_has_every_strategy():
    experiment = Experiment(LINES)
    study = simulate(experiment, runs=5, steps=4, strategies=["information", "random"], workers=1)
    pace, outcomes = figures(study_report(experiment, study)).values()
    assert trace(pace, "random").y == study.strategies["random"].decided_within
    assert np.sum([bar.x for bar in outcomes.data], axis=0) == pytest.approx([1, 1])


def test_a_probability_is_never_rounded_to_certainty():
    shown = [probability(p) for p in (1.0, 0.99996, 0.9996, 0.5, 1e-9, 0.0)]
    assert shown == ["> 0.9999", "> 0.9999", "0.9996", "0.500", "< 0.0001", "< 0.0001"]


def test_a_mixture_shows_the_settings_that_meet_its_constraint():
    text = LINES.replace("step = 1 }", "step = 1 }\nz = { min = 0, max = 4 }")
    mixture = state(text + '[search]\nconstraints = ["x + z == 4"]')
    drawn = figures(state_report(mixture, ""))
    x, z = (trace(drawn[f"information-{i}"], "allowed settings") for i in (1, 2))
    assert set(x.x) == {0, 1, 2, 3, 4}
    assert np.add(x.x, z.x) == pytest.approx(4)
    assert x.y[np.argmax(x.x)] == pytest.approx(mixture.step().information, rel=0.05)


def test_a_steady_state_is_drawn_beside_the_curve_that_cannot_hold_it():
    text = """
    particles = 64
    design.t.values = [0.5, 1, inf]
    [models.only]
    parameters.k = "lognormal(0, 0.5)"
    ode = { time = "t", initial.s = 0, rates.s = "1 - k * s" }
    responses.y = "normal(s, 0.1)"
    """
    html = state_report(state(text, [({"t": np.inf}, {"y": 1}), ({"t": 1}, {"y": 0.6})]), "")
    assert "Not drawn here: 1 reading" in html
    assert figures(html)["residuals-1"].layout.xaxis.ticktext == ("inf", "1")


def test_a_control_at_zero_is_not_lost_off_a_log_axis():
    text = LINES.replace("min = 0, max = 4, step = 1", 'min = 0.1, max = 10, scale = "log"')
    html = state_report(state(text, [({"x": 0}, {"y": 0.1}), ({"x": 1}, {"y": 0.6})]), "")
    assert "Not drawn here: 1 reading" in html
    assert figures(html)["residuals-1"].layout.xaxis.ticktext == ("0", "1")


def test_a_next_setting_that_teaches_nothing_does_not_speak_for_the_others():
    start = state(LINES.replace('"normal(a, 0.5)"', '"normal(0, 0.5)"').replace("a + b", "b"))
    html = state_report(start, "", Request(fixed={"x": 0}))
    line, star = figures(html)["information-1"].data
    assert star.y[0] < 1e-6 < 0.1 < max(line.y)
