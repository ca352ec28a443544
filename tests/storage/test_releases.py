"""Every release's database must open whole. Never rewrite a fixture: add one for a new format."""

import json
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


EVENTFUL = Path(__file__).with_name("release-0.1-eventful.db")


@pytest.mark.parametrize("source", ["database", "export"])
def test_a_session_of_release_0_1_keeps_all_that_it_held(tmp_path, source):
    """The database also has that release's snapshot, and both have given values and labels."""
    text = EVENTFUL.with_suffix(".json").read_text(encoding="utf-8")
    with embedded(shutil.copy(EVENTFUL, tmp_path) if source == "database" else ":memory:") as lab:
        session = lab.open("whole") if source == "database" else lab.import_session(text)
        old, new = json.loads(text), json.loads(session.export())

        for was, now in zip([old, *old["entries"]], [new, *new["entries"]], strict=True):
            assert was.pop("reply").items() <= now.pop("reply").items()
        assert old | {"written_by": ""} == new | {"written_by": ""}
        assert [(r.responses["y"], r.status) for r in session.history()[:7]] == [
            *((0.1, "counted"), (0.4, "retracted"), (1.2, "counted"), (1.9, "counted")),
            *((1.4, "counted"), (1.7, "counted"), (90, "held")),
        ]
        assert [r.number for r in session.in_progress()] == [3]
        step = session.suggest()
        assert step.probabilities == pytest.approx(session.info().probabilities, abs=0.05)
        pair = {"x": 3, "cell": "β"}, {"y": [1.4, 1.7]}
        assert session.observe(*pair, note="twice é", id="pair").duplicate
        assert session.observe(*pair).recorded == 10


def test_a_gap_that_release_0_1_left_counts_each_reading_once(tmp_path):
    """Readings 3 to 5 were lost while it served. It then stored 6 to 8, held 8, retracted 4 and 7,
    and retracted 3."""
    expected = [
        ("1", "counted"),
        ("2", "counted"),
        ("6", "counted"),
        ("7", "retracted"),
        ("8", "held"),
    ]
    path = shutil.copy(EVENTFUL, tmp_path)

    with embedded(path) as lab:
        session = lab.open("gap")
        for _ in range(3):
            assert [(r.note, r.status) for r in session.history()] == expected
            assert session.suggest().observations == 3
        assert session.info().reason == "needs_review"
        assert "lost 3 change(s)" in session.observe({"x": 0, "cell": "a"}, {"y": 0.1}).message

    with embedded(path) as lab:
        copy = lab.import_session(lab.open("gap").export(), "copy")
        assert [(r.note, r.status) for r in copy.history()] == [*expected, ("", "counted")]
