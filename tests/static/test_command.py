"""`tiebreak static`, and the examples in docs/static.md."""

import csv
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from support import ROOT, case_text
from tiebreak.errors import AlreadyExists, InvalidArgument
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
    Path("emax.toml").write_text(blocks("toml")[1])
    Path("even.csv").write_text(blocks("csv")[0])


@pytest.mark.parametrize("block", blocks("console"), ids=["runs", "evaluate", "estimate"])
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
    with pytest.raises(AlreadyExists, match="exists"):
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


LINE = """
design.f = { min = 6834682000, max = 6834683000 }
shared.parameters.c = "normal(6834682611, 10)"
models.lorentz.responses.y = "normal(1 / (1 + ((f - c) / 30)^2), 0.05)"
models.gauss.responses.y = "normal(exp(-0.693 * ((f - c) / 30)^2), 0.05)"
"""


def test_a_large_offset_changes_nothing_and_each_point_is_printed_once_in_full():
    Path("far.toml").write_text(LINE)
    Path("near.toml").write_text(
        LINE.replace("6834682000", "0").replace("6834682", "").replace("6834683000", "1000")
    )
    options = "--runs 6 --draws 32 --seed 1706429391"
    far, near = (
        json.loads(run(f"static {name}.toml {options} --json")) for name in ("far", "near")
    )
    table = [
        line.split() for line in run(f"static far.toml {options}").split("\n\n")[0].splitlines()[1:]
    ]

    assert far["criterion"] == pytest.approx(near["criterion"], rel=1e-3)
    assert [float(row[0]) for row in table] == sorted({p["design"]["f"] for p in far["points"]})
    assert sum(int(row[2]) for row in table) == 6


@pytest.mark.parametrize("step", ["", ", step = 0.1"])
def test_a_mixture_keeps_its_sum_in_the_digits_that_are_printed(step):
    axes = "".join(f"design.{name} = {{ min = 0, max = 1{step} }}\n" for name in "abc")
    Path("blend.toml").write_text(f"""{axes}
        search.constraints = ["a + b + c == 1"]
        [models.scheffe]
        atoms = {{ p = [1], q = [1], r = [1], s = [1], t = [1], u = [1] }}
        responses.y = "normal(p * a + q * b + r * c + s * a * b + t * a * c + u * b * c, 1)"
    """)
    run("static blend.toml --runs 6 --seed 1")
    blends = sorted([float(row[name]) for name in "abc"] for row in rows("blend-runs.csv"))

    # The simplex lattice is D-optimal: the pure components, and the half-and-half blends.
    assert np.sort(blends).sum(axis=0) == pytest.approx([0, 1.5, 4.5], abs=0.01)
    assert np.sum(blends, axis=1) == pytest.approx(1, abs=1e-12)


def test_a_poor_design_is_never_presented_as_advice():
    Path("poor.csv").write_text("x\n0.9\n0.95\n1\n")
    printed = run("static polynomials.toml --evaluate poor.csv --report r.html --seed 1")
    report = Path("r.html").read_text()

    assert "Make this share" not in report
    assert "The optimal design" in report
    assert printed.index("Your design:") < printed.index("The optimal design:")


def test_a_populations_sheet_has_its_groups_and_scores_as_its_plan_did():
    Path("trial.toml").write_text("""
        design.x = { min = 0, max = 1 }
        given.subject = {}
        static.group_size = 4
        [models.line]
        parameters = { a = "normal(0, 1)", b = "normal(0, 1)" }
        groups.subject.own = "normal(a, 1)"
        responses.y = "normal(own + b * x, 1)"
    """)
    planned = run("static trial.toml --runs 12 --wells 96 --report r.html --seed 1")
    scored = run("static trial.toml --evaluate trial-runs.csv --seed 1")
    errors = re.compile("Standard errors to expect from 12 runs:.*?\n\n", re.DOTALL)

    assert [row["subject"] for row in rows("trial-runs.csv")] == list("111122223333")
    assert errors.search(planned)[0] == errors.search(scored)[0]
    assert "Standard errors to expect" in Path("r.html").read_text()
    Path("uneven.csv").write_text("subject,x\n1,0\n1,0\n2,1\n2,1\n")
    with pytest.raises(InvalidArgument, match="every subject must have the same runs"):
        run("static trial.toml --evaluate uneven.csv")


def test_a_sheet_of_whole_runs_scores_as_its_plan_did():
    Path("runs.toml").write_text(blocks("toml")[0].replace("max = 1 }", "max = 1, samples = 2 }"))
    plan = json.loads(run("static runs.toml --json --runs 5 --sheet s.csv --seed 2"))["plan"]
    scored = json.loads(run("static runs.toml --json --evaluate s.csv --report r.html"))

    assert len(rows("s.csv")) == 10
    assert scored["criterion"] == pytest.approx(plan["criterion"])
