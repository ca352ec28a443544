"""Every release's database must open whole. Never rewrite a fixture: add one for a new format."""

import shutil
from pathlib import Path

import pytest

from tiebreak_server import embedded


def test_a_database_of_release_0_1_opens_whole(tmp_path):
    with embedded(shutil.copy(Path(__file__).with_name("release-0.1.db"), tmp_path)) as lab:
        assert [info.name for info in lab.sessions()] == ["empty", "lines é"]
        session = lab.open("lines é")
        history, step = session.history(), session.suggest()

        assert [(r.design["x"], r.responses["y"], r.status) for r in history] == [
            (0, 0.1, "counted"),
            (2, 1.2, "retracted"),
            (4, 1.9, "counted"),
            (1, "<0.7", "counted"),
            (3, 90, "held"),
        ]
        assert (history[0].line, history[3].note) == (2, "near the limit")
        assert [entry.kind for entry in session.log()] == [
            *("observed", "observed", "retracted", "accepted"),
            *("reserved", "abandoned", "observed", "amended"),
        ]
        assert [r.number for r in session.in_progress()] == [2]
        assert "max = 6" in session.info().spec
        assert step.probabilities == pytest.approx(session.info().probabilities, abs=0.03)
        assert session.observe({"x": 1}, {"y": "<0.7"}, note="near the limit", id="a").duplicate
        assert session.observe({"x": 2}, {"y": 1.0}).recorded == 6
