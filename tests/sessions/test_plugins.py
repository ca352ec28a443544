import operator

import pytest

import tiebreak
from labs import LINES, PLUGGED, served
from tiebreak_server import embedded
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


def test_a_plugin_that_raises_is_reported_and_nothing_is_lost():
    scale = [1]

    with served(plugins={"slope": lambda b, x: b * x * (1 / scale[0])}) as lab:
        session = lab.open("run", PLUGGED)
        before = session.observe(*READING)
        scale[0] = 0
        with pytest.raises(tiebreak.PluginError, match="slope raised ZeroDivisionError"):
            session.observe({"x": 2.5}, {"y": 1.0})
        scale[0] = 1

        assert session.suggest() == before
        assert session.observe({"x": 2.5}, {"y": 1.0}).recorded == 2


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
