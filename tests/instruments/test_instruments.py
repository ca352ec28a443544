"""Each example in examples/instruments runs against a real server."""

import os
import random
import runpy
import subprocess
import sys

import pytest

from browsers import program, require
from servers import free_port
from sites import serving
from support import ROOT

FOLDER = ROOT / "examples" / "instruments"


@pytest.fixture(scope="module")
def site():
    with serving() as running:
        yield running


def run(*command):
    # Nothing listens at this proxy, and nothing for localhost may be sent to it.
    proxied = os.environ | {"http_proxy": f"http://127.0.0.1:{free_port()}"}
    proxied |= {"no_proxy": "", "NO_PROXY": ""}
    result = subprocess.run(
        command, cwd=FOLDER, env=proxied, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("script", "truth"), [("visa_loop.py", "warming"), ("bluesky_plan.py", "lorentzian")]
)
def test_a_python_loop_finds_the_true_model(site, script, truth, monkeypatch, capsys):
    random.seed(1)
    monkeypatch.setattr(sys, "argv", [script, site.address])
    runpy.run_path(str(FOLDER / script), run_name="__main__")
    assert f"decided: {truth} wins" in capsys.readouterr().out


def test_the_matlab_script_finds_the_true_model_under_octave(site):
    program("curl")
    output = run(
        program("octave-cli"), "--norc", "--no-history", "--eval", f"lamp_loop('{site.url}')"
    )
    assert "decided: warming wins" in output


def test_a_node_client_made_from_the_proto_finds_the_true_model(site):
    require((FOLDER / "node" / "node_modules").is_dir(), "examples/instruments/node/node_modules")
    assert "decided: warming wins" in run(program("node"), "node/client.js", site.address)


def test_the_curl_script_counts_its_readings_once_however_often_it_runs(site):
    program("curl")
    for _ in range(2):
        run("sh", "curl.sh", site.url)
    session = site.gateway.service.get_session("lamp-curl")
    assert (session.revision, session.observations) == (3, 3)
    assert session.probabilities["warming"] > 0.99
