"""The pages on the SDK, the API, the commands and operations say what is so."""

import re
import runpy
import shlex
import sys

import pytest
from typer.testing import CliRunner

from support import ROOT
from tiebreak import errors
from tiebreak.wire import CALLS
from tiebreak_server.api.access import Access
from tiebreak_server.api.server import running
from tiebreak_server.cli.app import app


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def blocks(name, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL))


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    for name in ("examples", "tests"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server():
    with running(":memory:", Access(), 0) as started:
        yield started


@pytest.mark.parametrize("name", ["sdk", "api"])
def test_the_python_examples_run(name, server):
    gateway, address = server

    exec(blocks(name, "python").replace("localhost:50051", address), {})

    assert all(info.observations for info in gateway.service.list_sessions()[0])


def test_the_example_script_runs_to_a_verdict(server, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["loop.py", server[1]])

    runpy.run_path("examples/loop.py")

    [info] = server[0].service.list_sessions()[0]
    assert f"{info.reason}: {info.message}" in capsys.readouterr().out


def test_the_commands_run():
    lines = blocks("cli", "sh").split("\n")

    for line in filter(None, lines):
        result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, line


def test_every_call_and_error_is_listed():
    for call in CALLS.values():
        assert f"`{call.rpc}`" + ("\\*" if call.read_only else "") in page("api")
    for name, kind in vars(errors).items():
        if isinstance(kind, type) and kind is not errors.Error:
            assert f"| `{name}` | `{kind.status}` |" in page("api")


def test_every_limit_is_listed_with_its_value():
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "server").rglob("*.py"))
    declared = re.findall(r'= Limit\(\s*"([^"]+)",\s*([\d_]+)', sources)

    missing = [
        row
        for name, most in declared
        if (row := f"| {name} | {int(most):,} |") not in page("operations")
    ]

    assert declared
    assert not missing, "add these rows to docs/operations.md"
