import operator

import pytest

import tiebreak
from labs import LINES, PLUGGED, run_sql, served
from tiebreak_server import embedded
from tiebreak_server.sessions import live
from tiebreak_server.sessions.plugins import load_plugins

READING = {"x": 2}, {"y": 1.0}


def test_a_plugin_gives_the_result_of_the_same_formula(tmp_path):
    path = tmp_path / "slope.py"
    path.write_text("def slope(b, x):\n    return b * x\n")

    with embedded(":memory:", plugins=[path]) as lab:
        plugged, plain = lab.open("a", PLUGGED), lab.open("b", LINES)
        assert plugged.observe(*READING) == plain.observe(*READING)


def test_a_file_offers_only_its_own_public_functions_or_its_all(tmp_path):
    path = tmp_path / "plugin.py"
    path.write_text(
        "from shutil import which\ndef own(x): ...\ndef _helper(x): ...\nclass C: ...\n"
    )
    assert list(load_plugins(path)) == ["own"]

    path.write_text("from math import gamma\ndef own(x): ...\n__all__ = ['gamma']\n")
    assert list(load_plugins(path)) == ["gamma"]

    path.write_text("class Own:\n    logpdf = cdf = abs\nshifted = Own()\n")
    assert list(load_plugins(path)) == ["Own", "shifted"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def f(:", "SyntaxError"),
        ("x = 1", "no function"),
        ("def exp(x): ...", "exp is defined"),
        ("class weibull: logpdf = abs", "weibull is defined"),
    ],
)
def test_an_unusable_file_is_named(tmp_path, source, cause):
    (tmp_path / "plugin.py").write_text(source)

    with pytest.raises(tiebreak.PluginError, match=cause):
        load_plugins(tmp_path / "plugin.py")


class Failing:
    """The plugin `slope`, which raises at the values of x for which `at` holds."""

    def __init__(self, error):
        self.error, self.at = error, lambda x: False

    def __call__(self, b, x):
        if any(map(self.at, set(x.tolist()))):
            raise self.error
        return b * x


@pytest.mark.parametrize("error", [ZeroDivisionError, MemoryError])
@pytest.mark.parametrize(("part", "counted"), [("search", 2), ("update", 1), ("replay", 1)])
def test_a_reading_is_stored_once_whatever_fails_to_compute(tmp_path, error, part, counted):
    slope, path = Failing(error), str(tmp_path / "lab.db")
    with embedded(path, {"slope": slope}) as lab:
        lab.open("run", PLUGGED).observe({"x": 1.5}, {"y": 1.0})
    run_sql(path, "delete from snapshots")

    with served(path, {"slope": slope}) as lab:
        session = lab.open("run")
        if part != "replay":
            session.suggest()
        slope.at = {"search": 4.0, "update": 2.5, "replay": 1.5}[part].__eq__
        step = session.observe({"x": 2.5}, {"y": 1.0}, id="a")

        assert (step.reason, step.recorded, step.observations) == ("needs_review", 2, counted)
        assert error.__name__ in step.message
        assert session.observe({"x": 2.5}, {"y": 1.0}, id="a").duplicate
        with pytest.raises(tiebreak.InvalidArgument):
            session.observe({"x": 2.5}, {"z": 1.0})
        slope.at = lambda x: False
        if step.held:
            session.accept(step.held)
        assert lab.import_session(session.export(), "copy").suggest().observations == 2


def test_a_snapshot_does_not_outlive_a_correction_of_its_plugin(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "_UNSAVED_SECONDS", 0)
    rows = [({"x": x}, {"y": x}) for x in range(5)]
    with embedded(tmp_path / "lab.db", {"slope": lambda b, x: 0 * b * x}) as lab:
        assert lab.open("run", PLUGGED).observe_many(rows).probabilities["sloped"] < 0.6

    with embedded(tmp_path / "lab.db", {"slope": operator.mul}) as lab:
        expected = lab.open("fresh", PLUGGED).observe_many(rows).log_evidence
        assert lab.open("run").suggest().log_evidence == expected


def test_a_session_amended_to_drop_its_plugin_replays_and_imports_without_it(tmp_path):
    with embedded(tmp_path / "lab.db", {"slope": operator.mul}) as lab:
        session = lab.open("run", PLUGGED)
        session.observe_many([({"x": x}, {"y": x / 4}) for x in range(5)])
        session.retract(2)
        session.reserve(2)
        session.amend(LINES)
        step, archive = session.observe(*READING), session.export()
    run_sql(str(tmp_path / "lab.db"), "delete from snapshots")

    with embedded(tmp_path / "lab.db") as lab:
        copy = lab.import_session(archive, "copy")

        assert copy.history() == lab.open("run").history()
        assert copy.suggest() == lab.open("run").suggest()
        assert copy.suggest().log_evidence == pytest.approx(step.log_evidence, abs=0.1)
        with pytest.raises(tiebreak.InvalidArgument, match=r"Entry 2 .*no observation 9"):
            lab.import_session(archive.replace('"numbers":[2]', '"numbers":[9]'), "damaged")


def test_a_session_whose_plugin_is_missing_stays_readable(database):
    with embedded(database, {"slope": operator.mul}) as lab:
        step = lab.open("run", PLUGGED).observe(*READING)

    with served(database) as lab:
        session = lab.open("run", PLUGGED)
        assert session.history()[0].probabilities == step.probabilities
        assert lab.sessions()[0].probabilities == step.probabilities
        assert "slope(b, x)" in session.export()
        for call in (session.suggest, lambda: session.observe(*READING)):
            with pytest.raises(tiebreak.PluginError, match=r"--plugin.*slope"):
                call()

    with embedded(database, {"slope": operator.mul}) as lab:
        assert lab.open("run").suggest() == step


@pytest.mark.parametrize("name", ["gamma", "weibull", "mixture"])
def test_a_function_may_have_the_name_of_a_distribution(name):
    with embedded(":memory:", {name: operator.mul}) as lab:
        plugged, plain = lab.open("a", PLUGGED.replace("slope(", f"{name}(")), lab.open("b", LINES)
        assert plugged.observe(*READING) == plain.observe(*READING)
