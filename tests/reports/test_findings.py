"""What a report says in words and numbers: fit, targets, doubts and the Methods."""

import html
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from labs import LINES
from tiebreak_server.adaptive.engine import State
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.reports import state_report
from tiebreak_server.reports.checks import fit_section
from tiebreak_server.reports.methods import methods_section
from tiebreak_server.reports.parameters import targets_section
from tiebreak_server.reports.probabilities import standing_section
from tiebreak_server.reports.scene import Scene

TARGETED = """
goal = "estimate"
targets = ["twice"]
design.x.values = [0, 1]
shared = { define.twice = "2 * a", responses.y = "normal(a, 1)" }
models.low.parameters.a = "normal(-1, 1)"
models.high.parameters.a = "normal(1, 1)"
"""


def state(text, *rows):
    start = State.start(Experiment(text), seed=1)
    return start.observe_table([Observation({"x": x}, {"y": y}) for x, y in rows])[0]


def test_the_methods_give_the_evidence_and_own_up_to_what_was_left_out():
    lines = state(LINES, (2, 1.0), (0, 0.3)).retract([2])[0]
    [text] = methods_section(Scene(lines), amended=True).prose
    for name, variance in [("flat", 1.25), ("sloped", 5.25)]:
        stated = re.search(rf"for {name} \((\S+) ±", text)[1]
        assert float(stated) == pytest.approx(stats.norm(0, variance**0.5).logpdf(1), abs=0.03)
    for claim in [
        "a ~ normal(0, 1) in every model; b ~ normal(0, 1) in sloped",
        "used 1 observation. It left out 1 retracted",
        "was amended",
        "had not been met, so the result is provisional",
    ]:
        assert claim in text
    assert text in html.unescape(state_report(lines, "", amended=True))


def test_a_target_is_shown_under_each_model_and_averaged():
    rows = targets_section(Scene(state(TARGETED, (0, 1.0)))).table.rows
    means = {row[1]: float(row[4].split()[0]) for row in rows}
    # a is N(0, 1/2) under low and N(1, 1/2) under high, whose odds are e to 1.
    expected = {"averaged over the models": 2 * np.e / (1 + np.e), "low": 0, "high": 2}
    assert means == pytest.approx(expected, abs=0.06)


def test_residuals_are_drawn_at_their_readings_and_a_misfit_is_marked():
    text = 'design.x.values = [0, 1]\nmodels.zero.responses.y = "normal(0, 2)"'
    rows = [(x % 2, 5.0 * (x % 2)) for x in range(12)]
    section = fit_section(Scene(state(text, *rows).retract([3])[0]))
    [drawn] = section.figures[0]["data"]
    assert drawn["x"] == [1, 2, *range(4, 13)]
    assert drawn["y"] == pytest.approx([rows[int(n) - 1][1] / 2 for n in drawn["x"]], abs=1e-3)
    assert (section.table.rows[0][1], section.table.marks) == ("failed", ["flagged"])


def test_unreliable_evidence_is_marked_wherever_it_is_quoted():
    scene = Scene(state(LINES, (2, 1.0)))
    scene.standing = replace(scene.standing, unreliable={"sloped": "Use more particles."})
    section = standing_section(scene)
    assert ["unreliable" in row[2] for row in section.table.rows] == [False, True]
    assert section.notes[0].endswith("may be wrong. Use more particles.")
    assert "of sloped could not be verified" in methods_section(scene).prose[0]
