import re
import shlex

from typer.testing import CliRunner

from support import ROOT
from tiebreak_server.cli.app import app

TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")


def test_the_tutorial_runs_from_its_file_to_its_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = {}
    for language, text in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL, re.DOTALL):
        if language == "toml":
            (tmp_path / "binding.toml").write_text(text)
        elif language == "python":
            exec(text, found)
        else:
            words = shlex.split(text)[1:] + ["--workers", "1"] * ("simulate" in text)
            assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0

    assert found["step"].reason == "decided"
    assert found["step"].probabilities["competitive"] > 0.99
    assert "Methods" in (tmp_path / "binding.html").read_text(encoding="utf-8")
