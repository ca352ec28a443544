"""sessions import, export and report, and the examples of docs/tables.md and docs/page.md."""

import csv
import io
import json
import math
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
from typer.testing import CliRunner

import tiebreak
from labs import LINES, RETENTION
from sites import doc_blocks, serving
from support import CASES
from tiebreak_server import embedded
from tiebreak_server.cli.app import app
from tiebreak_server.cli.common import print_json

TABLE = "x,y\n0,0.11\n1,0.32\n2,0.23\n3,0.44\n4,0.35\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TIEBREAK_DB", "lab.db")
    Path("lines.toml").write_text(LINES)


def run(command):
    result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def add(table, options="", spec="lines.toml"):
    Path("table.csv").write_text(table)
    run(f"sessions import run table.csv --spec {spec} {options}")


def history(name="run", database="lab.db"):
    with embedded(database) as lab:
        return lab.open(name).history()


def test_one_series_is_taken_from_a_table_of_several():
    table = "Plate,x,y\nA,0,0.1\nB,1,0.2\nA,2,0.3\n"
    with pytest.raises(tiebreak.InvalidArgument, match="'C'"):
        add(table, "--only plate=C")
    add(table, "--only plate=a")

    assert [row.responses["y"] for row in history()] == [0.1, 0.3]
    assert "1 observation(s)" in run("next lines.toml --data table.csv --only Plate=B")


def test_an_import_is_all_or_nothing():
    add("x,y\n0,0.5\n")
    with pytest.raises(tiebreak.InvalidArgument, match=r"line 7, column 2 \(y\)"):
        add(TABLE + "4,oops\n")
    assert len(history()) == 1


@pytest.mark.parametrize(
    "second",
    [
        TABLE,
        "Title\n" + TABLE.replace(",", ";").replace(".", ","),
        "x,y\n" + "\n".join(reversed(TABLE.split()[1:])),
        TABLE + "4,0.5\n",
        TABLE.replace("0.11", "0.12"),
        TABLE.replace("0,0.11\n", ""),
    ],
    ids=["same", "saved again", "sorted", "grown", "corrected", "trimmed"],
)
def test_rows_that_are_in_the_record_count_again_only_on_request(second):
    add(TABLE)
    with pytest.raises(tiebreak.AlreadyExists, match=r"in the record already.*--again"):
        add(second)
    assert len(history()) == 5
    add(second, "--again")
    assert len(history()) >= 9


def test_a_growing_file_adds_only_its_new_rows():
    for table in (TABLE, TABLE + "4,0.35\n", TABLE + "4,0.35\n", TABLE + "4,0.35\n0,0.2\n"):
        add(table, "--new-rows")
    assert [row.line for row in history()] == [2, 3, 4, 5, 6, 7, 8]


def test_another_subject_on_the_same_schedule_is_not_taken_for_a_repeat():
    Path("retention.toml").write_text(RETENTION)
    for answers in ("111010010000", "110110001010"):
        table = "".join(f"{lag},{answer}\n" for lag, answer in enumerate(answers))
        add("lag,recalled\n" + table, spec="retention.toml")
    assert len(history()) == 24


def test_an_exported_record_neither_doubles_itself_nor_revives_what_does_not_count():
    with embedded("lab.db") as lab:
        session = lab.open("run", LINES)
        for y in (0.1, 0.2, 0.3, 45):
            session.observe({"x": 0}, {"y": y}, note="=1+1")
        session.retract(2)
    run("sessions export run record.csv")
    rows = list(csv.DictReader(io.StringIO(run("sessions export run --format csv"))))
    assert [row["record status"] for row in rows] == ["counted", "retracted", "counted", "held"]
    assert rows[0]["record note"] == "'=1+1"
    with pytest.raises(tiebreak.AlreadyExists):
        run("sessions import run record.csv")
    run("sessions import copy record.csv --spec lines.toml")
    assert [(r.responses["y"], r.note) for r in history("copy")] == [(0.1, "=1+1"), (0.3, "=1+1")]


def test_an_exported_sweep_keeps_its_wild_point_out():
    Path("sweep.toml").write_text(LINES.replace("step = 1", "step = 0.5, sweep = true"))
    readings = [0.11, -0.22, 0.13, 0.24, 500, 0.05, -0.16, 0.27, 0.08]
    with embedded("lab.db") as lab:
        session = lab.open("run", Path("sweep.toml"))
        assert session.observe(session.suggest().design, {"y": readings}).held_points
    run("sessions export run record.csv")
    with pytest.raises(tiebreak.AlreadyExists):
        run("sessions import run record.csv")
    run("sessions import copy record.csv --spec sweep.toml")
    assert [row.responses["y"] for row in history("copy")] == [[*readings[:4], None, *readings[5:]]]


def test_a_whole_session_moves_to_another_server_and_is_reported_from_there():
    add(TABLE)
    run("sessions export run run.json")
    with serving() as site, tiebreak.connect(site.address) as lab:
        run(f"sessions import moved/here run.json --server {site.address}")
        assert lab.open("moved/here").history() == history()
        run(f"sessions report moved/here --server {site.address}")
        assert lab.open("moved/here").info().message in Path("moved_here.html").read_text()


@pytest.mark.parametrize(
    "command",
    [
        "next lines.toml --data table.csv --report {}",
        "check lines.toml --report {}",
        "sessions report run {}",
        "sessions export run {}",
        "sessions export run {} --format csv",
        "sessions export run {} --draws flat",
    ],
)
def test_no_command_overwrites_its_input_a_database_or_a_file_of_another_kind(command):
    add(TABLE)
    Path("mine.html").write_text("<!doctype html><p>My notes")
    os.link("table.csv", "link.html")
    for name in ("table.csv", "lines.toml", "lab.db", "mine.html", "link.html"):
        before = Path(name).read_bytes()
        with pytest.raises(tiebreak.AlreadyExists, match=f"{name} exists"):
            run(command.format(name))
        assert name == "lab.db" or Path(name).read_bytes() == before
    assert len(history()) == 5
    for _ in range(2):
        run(command.format("again.out"))


def test_an_import_says_what_it_read_and_left_out():
    Path("table.csv").write_text("id,x,y\n1,0,0.1\n2,1,NA\n")
    said = CliRunner().invoke(app, shlex.split("sessions import run table.csv --spec lines.toml"))
    assert "table.csv: ignored 'id'.\ntable.csv: left out 1 row(s) with no reading" in said.stderr


def test_a_sampling_time_of_inf_survives_json(capsys):
    print_json([{"design": {"time": [1.5, math.inf]}, "log_evidence": -math.inf, "odds": math.inf}])
    assert json.loads(capsys.readouterr().out) == [
        {"design": {"time": [1.5, "inf"]}, "log_evidence": None, "odds": None}
    ]


def test_a_label_that_the_console_cannot_show_stops_nothing():
    Path("greek.toml").write_text(
        'design.form = { values = ["β"] }\n'
        'models.one.responses.y = "normal(0, 1)"\nmodels.two.responses.y = "normal(1, 1)"',
        encoding="utf-8",
    )
    main = "from tiebreak_server.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", main, "static", "greek.toml", "--runs", "2"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert (done.returncode, b"\\u03b2" in done.stdout) == (0, True), done.stderr
    assert Path("greek-runs.csv").read_bytes().startswith("\ufeffrun,form,y\n1,β,".encode())


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_examples_in_the_docs_run():
    for name in ("kinetics.toml", "kinetics.csv"):
        shutil.copy(CASES / "adaptive" / name, name)
    names = ("monday.csv", "wells.csv", "plate.csv")
    for name, table in zip(names, doc_blocks("tables.md", "csv"), strict=False):
        Path(name).write_text(table)
    first = shlex.split(doc_blocks("tables.md", "sh")[0].splitlines()[0])[1:]
    assert CliRunner().invoke(app, first).stderr == doc_blocks("tables.md", "text")[0]
    for line in "".join(doc_blocks("tables.md", "sh") + doc_blocks("page.md", "sh")).splitlines():
        run(line.removeprefix("tiebreak "))
    found = {}
    exec(doc_blocks("tables.md", "python")[0], found)

    assert list(found["counted"]["temperature"]) == [600, 510, 600]
    with embedded("elsewhere.db") as lab:
        session = lab.open("reactor")
        assert set(pandas.DataFrame(session.table())) == set(found["record"])
        exact = session.posterior()["second"]["a"]
    assert dict(found["posterior"].sizes) == {"chain": 1, "draw": 4000}
    assert float(found["posterior"]["a"].mean()) == pytest.approx(exact.mean, abs=0.1 * exact.sd)
    assert "What the priors predict" in Path("priors.html").read_text()
