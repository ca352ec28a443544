"""`tiebreak simulate`, and the examples of its manual."""

import json
import os
import re
import shlex
import signal
import subprocess

import pytest
from typer.testing import CliRunner

from servers import TIEBREAK
from support import ROOT
from tiebreak.errors import InvalidArgument
from tiebreak_server import simulate
from tiebreak_server.cli.app import app

MANUAL = (ROOT / "docs" / "simulate.md").read_text()
GALLERY = (ROOT / "docs" / "gallery.md").read_text()
RETENTION = str(ROOT / "examples" / "retention.toml")


def invoke(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


@pytest.mark.parametrize("line", re.findall(r"^tiebreak (.*)", MANUAL + GALLERY, re.MULTILINE))
def test_the_documented_commands_run(line, monkeypatch):
    monkeypatch.chdir(ROOT)
    fewer = ["--runs", "1", "--workers", "1", "--seed", "1"] if line.startswith("simulate") else []

    assert re.search("second|competitive|biphasic", invoke(*shlex.split(line), *fewer))


def test_the_documented_script_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], {})

    assert "Run(truth='second'" in capsys.readouterr().out


def test_the_gallery_lists_every_example():
    listed = re.findall(r"\(\.\./examples/(.*?)\)", GALLERY)

    assert sorted(listed) == sorted(path.name for path in (ROOT / "examples").glob("*.toml"))


def test_json_and_the_report_give_the_result_of_the_function(tmp_path):
    options = "--runs 3 --steps 9 --seed 4 --stop 0.6 --warmup 2 --truth power --set a=0.9"
    report = tmp_path / "study.html"
    more = ["--workers", "1", "--json", "--report", str(report)]
    printed = json.loads(invoke("simulate", RETENTION, *options.split(), *more))

    same = {"runs": 3, "steps": 9, "seed": 4, "stop": 0.6, "warmup": 2, "truth": "power"}
    expected = simulate(RETENTION, values={"a": 0.9}, workers=1, **same).to_dict()
    assert printed["strategies"] == json.loads(json.dumps(expected["strategies"]))
    assert "In 3 simulated runs" in report.read_text()


def test_a_value_that_is_no_number_is_refused():
    with pytest.raises(InvalidArgument, match="--set: a must be a number, not '0,9'"):
        invoke("simulate", RETENTION, "--set", "a=0,9")


@pytest.mark.skipif(os.name != "posix", reason="signals a process group")
def test_ctrl_c_prints_the_finished_runs():
    options = ["--runs", "100000", "--steps", "2", "--workers", "2", "--json"]
    with subprocess.Popen(
        [*TIEBREAK, "simulate", RETENTION, *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "TERM": "xterm"},
        start_new_session=True,
    ) as process:
        for chunk in iter(process.stderr.read1, b""):
            if re.search(rb"[1-9]\d*/100000", chunk):
                break
        os.killpg(process.pid, signal.SIGINT)
        out, err = process.communicate(timeout=60)

    assert process.returncode == 130
    assert 0 < json.loads(out)["runs"] < 100_000
    assert b"Interrupted." in err and b"Traceback" not in err and b"Warning" not in err
