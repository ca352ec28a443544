"""`tiebreak static`, and the examples in docs/static.md."""

import csv
import json
import re
from collections import Counter
from pathlib import Path

import pytest
from typer.testing import CliRunner

from support import ROOT, case_text
from tiebreak.errors import InvalidArgument
from tiebreak_server.cli.app import app

PAGE = (ROOT / "docs" / "static.md").read_text()
NUMBER = r"-?\d+\.?\d*"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


def rows(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("polynomials.toml").write_text(blocks("toml")[0])
    Path("even.csv").write_text(blocks("csv")[0])


@pytest.mark.parametrize("block", blocks("console"), ids=["runs", "evaluate"])
def test_the_pages_commands_print_what_it_shows(block):
    command, shown = block.removeprefix("$ tiebreak ").split("\n", 1)
    shown = shown.removeprefix("...\n")
    printed = "\n".join(run(command).splitlines()[-len(shown.splitlines()) :])

    assert re.sub(NUMBER, "", printed).split() == re.sub(NUMBER, "", shown).split()
    numbers = [list(map(float, re.findall(NUMBER, text))) for text in (printed, shown)]
    assert numbers[0] == pytest.approx(numbers[1], rel=0.01, abs=0.02)


def test_the_pages_script_runs():
    (script,), names = blocks("python"), {}
    exec(script, names)

    assert [each.runs for each in names["result"].plan.allocations] == [4, 8, 8]


def test_json_has_the_contracts_keys_and_writes_no_sheet():
    result = json.loads(run("static polynomials.toml --json --runs 10 --target 0.99999"))

    assert result["points"][0] == {"design": {"x": -1}, "weight": pytest.approx(0.213, abs=0.001)}
    assert result["criterion"] == pytest.approx(0.21186827, rel=1e-5)
    assert result["efficiency_bound"] >= 0.99999
    assert result["seconds"] > 0
    assert not list(Path().glob("*runs*"))


def test_a_run_sheet_scores_as_its_plan_did():
    plan = json.loads(run("static polynomials.toml --json --runs 7 --sheet s.csv --seed 2"))["plan"]
    scored = json.loads(run("static polynomials.toml --json --evaluate s.csv"))

    assert [row["run"] for row in rows("s.csv")] == list("1234567")
    assert scored["criterion"] == pytest.approx(plan["criterion"])


def test_a_sheet_that_may_hold_readings_is_never_overwritten():
    Path("polynomials-runs.csv").write_text("readings")
    run("static polynomials.toml --runs 20 --seed 1")
    with pytest.raises(InvalidArgument, match="exists"):
        run("static polynomials.toml --runs 20 --sheet polynomials-runs.csv")

    assert Path("polynomials-runs.csv").read_text() == "readings"
    assert sorted(Counter(row["x"] for row in rows("polynomials-runs-2.csv")).values()) == [4, 8, 8]


def test_a_filled_in_sheet_gives_the_models_probabilities():
    Path("retention.toml").write_text(case_text("retention"))
    run("static retention.toml --runs 12 --draws 8 --seed 1")
    Path("filled.csv").write_text(Path("retention-runs.csv").read_text().replace(",\n", ",1\n"))

    assert json.loads(run("next retention.toml --data filled.csv --json"))["observations"] == 12


def test_a_plugin_is_called_and_a_report_written():
    Path("own.py").write_text("def bowl(x):\n    return x * x\n")
    Path("own.toml").write_text(blocks("toml")[0].replace("x^2", "bowl(x)"))

    assert "0.21186" in run("static own.toml --plugin own.py --report design.html")
    assert "quadratic" in Path("design.html").read_text()


def test_a_faulty_row_of_a_design_is_named():
    Path("mine.csv").write_text("x,weight\n-1,0.5\n1,\n")
    with pytest.raises(InvalidArgument, match=r"mine.csv.*3.*weight"):
        run("static polynomials.toml --evaluate mine.csv")
