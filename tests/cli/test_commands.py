import json
import subprocess
import sys

import pytest

from labs import LINES, PLUGGED
from servers import TIEBREAK, free_port
from support import CASES
from tiebreak_server import embedded
from tiebreak_server.api.access import Access
from tiebreak_server.api.server import running
from tiebreak_server.cli import main


@pytest.fixture
def tiebreak(capsys, monkeypatch, tmp_path):
    """Run a command in a folder with lines.toml. Return its output, or its error if `fails`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "lines.toml").write_text(LINES)

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["tiebreak", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        output = capsys.readouterr()
        assert bool(stopped.value.code) == fails, (stopped.value.code, output)
        return f"{stopped.value.code} {output.err}" if fails else output.out

    return run


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_the_demo_finds_the_true_order(tiebreak):
    assert "(decided). second wins" in tiebreak("demo")


def test_help_loads_no_numerics():
    command = [sys.executable, "-X", "importtime", *TIEBREAK[1:], "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)

    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "grpc", "pydantic", "rich"}


def test_next_gives_what_a_session_gives(tiebreak, tmp_path):
    (tmp_path / "data.csv").write_text("x;Signal\n0;0,1\n4;1,9\n")
    options = ["--data", "data.csv", "--column", "y=Signal", "--seed", 7]

    step = strict_json(tiebreak("next", "lines.toml", *options, "--json", "--report", "r.html"))

    with embedded(":memory:") as lab:
        rows = [({"x": 0}, {"y": 0.1}), ({"x": 4}, {"y": 1.9})]
        assert step == lab.open("run", LINES, seed=7).observe_many(rows).as_dict()
    assert "sloped" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "Next: x = 3 " in tiebreak("next", "lines.toml", *options, "--fix", "x=3")


def test_an_impossible_model_still_gives_valid_json(tiebreak, tmp_path):
    (tmp_path / "lines.toml").write_text(LINES.replace("normal(a, 0.5)", "uniform(-1, 1)"))
    (tmp_path / "data.csv").write_text("x,y\n2,1.5\n")

    step = strict_json(tiebreak("next", "lines.toml", "--data", "data.csv", "--json"))

    assert (step["log_evidence"]["flat"], step["probabilities"]["flat"]) == (None, 0)


def test_check_shows_what_the_priors_predict(tiebreak, tmp_path):
    (tmp_path / "plugged.toml").write_text(PLUGGED)
    (tmp_path / "slope.py").write_text("def slope(b, x):\n    return b * x\n")

    content = strict_json(tiebreak("check", "plugged.toml", "--plugin", "slope.py", "--json"))

    [last] = [
        p for p in content["predictions"] if (p["model"], p["design"]) == ("sloped", {"x": 4})
    ]
    assert last["high"] == pytest.approx(1.96 * 17**0.5, rel=0.1)
    assert "What the priors predict" in tiebreak("check", "lines.toml", "--report", "r.html")
    assert "static designs only" in tiebreak("check", CASES / "static" / "chebyshev.toml")


def test_check_passes_a_file_whose_given_values_are_yet_to_come(tiebreak, tmp_path):
    (tmp_path / "w.toml").write_text(LINES.replace("b * x", "b * x * w") + "[given]\nw = {}\n")

    assert "--given w=VALUE" in tiebreak("check", "w.toml")
    assert "First design" in tiebreak("check", "w.toml", "--given", "w=2")


def test_sessions_are_listed_shown_backed_up_and_deleted(tiebreak):
    with embedded("lab.db") as lab:
        lab.open("[red]run", LINES).observe({"x": 1}, {"y": 0.25}, note="a\x1b[2Jb")

    assert "[red]run" in tiebreak("sessions", "list", "--db", "lab.db")
    assert "a [2Jb" in tiebreak("sessions", "show", "[red]run", "--db", "lab.db")
    tiebreak("backup", "copy.db", "--db", "lab.db")
    assert "--confirm" in tiebreak("sessions", "delete", "[red]run", "--db", "lab.db", fails=True)
    tiebreak("sessions", "delete", "[red]run", "--db", "lab.db", "--confirm", "[red]run")

    assert strict_json(tiebreak("sessions", "list", "--db", "lab.db", "--json")) == {"sessions": []}
    shown = strict_json(tiebreak("sessions", "show", "[red]run", "--db", "copy.db", "--json"))
    assert shown["history"][0]["responses"] == {"y": 0.25}


def test_the_credentials_that_it_makes_secure_a_server(tiebreak, tmp_path, monkeypatch):
    tiebreak("credentials", "secrets")
    monkeypatch.setenv("TIEBREAK_CERTIFICATE", "secrets/certificate.pem")

    with running(":memory:", Access.load("127.0.0.1", tmp_path / "secrets"), 0) as (_, address):
        assert "is serving" in tiebreak("health", address)
        assert "token" in tiebreak("sessions", "list", "--server", address, fails=True)
        monkeypatch.setenv("TIEBREAK_TOKEN", (tmp_path / "secrets" / "read-token").read_text())
        assert "no sessions" in tiebreak("sessions", "list", "--server", address)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "absent.toml"], "Cannot read absent.toml"),
        (["check", "lines.toml", "--plugin", "absent.py"], "absent.py"),
        (["next", "lines.toml", "--data", "absent.csv"], "absent.csv: No such file"),
        (["next", "lines.toml", "--fix", "x"], "--fix"),
        (["next", "lines.toml", "--fix", "x=far"], "x: must be a finite number"),
        (["next", "lines.toml", "--report", "absent/r.html"], "absent/r.html"),
        (["next", CASES / "static" / "chebyshev.toml"], "prior"),
        (["sessions", "list"], "no database"),
        (["backup", "copy.db", "--db", "absent.db"], "no database"),
        (["health", f"127.0.0.1:{free_port()}"], "Cannot reach"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else value,
)
def test_a_mistake_exits_with_a_message_and_no_traceback(tiebreak, arguments, message):
    assert message in tiebreak(*arguments, fails=True)
