"""The disk cache of compiled kernels is expendable, and a command says when it is compiling."""

import importlib
import os
import subprocess
import sys

import numba
import pytest

from labs import eventually
from tiebreak_server.cli import progress
from tiebreak_server.modeling import compiling, work  # noqa: F401

SOURCE = """from tiebreak_server.modeling.compiling import cached_njit
@cached_njit()
def twice(x):
    return 2 * x
"""


@pytest.mark.parametrize("damaged", ["*.nbi", "*.nbc"])
def test_a_cache_file_emptied_by_a_power_cut_is_replaced(damaged, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "doubling.py").write_text(SOURCE)

    def run():
        sys.modules.pop("doubling", None)
        kernel = importlib.import_module("doubling").twice
        return kernel(21), bool(kernel.stats.cache_hits)

    assert run() == (42, False)
    [file] = tmp_path.rglob(damaged)
    file.write_bytes(b"")

    assert [run(), run()] == [(42, False), (42, True)]


def test_a_silent_command_shows_its_stage_and_that_it_is_compiling(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_FIRST_SECONDS", 0)

    def await_line(text):
        eventually(lambda: text in capsys.readouterr().err)

    def held_up(x):
        raise NotImplementedError

    @numba.extending.overload(held_up)
    def _(x):
        await_line("Compiling the numerical kernels")
        return lambda x: x

    with progress.shown():
        work.report("Fitting model a", 2, 5000)
        assert numba.njit(lambda x: held_up(x))(1) == 1
        await_line("Fitting model a: 2 of 5,000 (")


def test_code_that_was_cached_for_other_arguments_is_not_run(tmp_path):
    """Two processes that compile at once can write the same file of the cache."""
    (tmp_path / "adding.py").write_text(
        "import numpy as np\n"
        "from tiebreak_server.modeling.compiling import cached_njit\n"
        "@cached_njit()\n"
        "def second(x): return x[1]\n"
        "print(second(np.arange(4.0)), second(np.arange(4.0)[::2]))\n"
    )
    command = [sys.executable, tmp_path / "adding.py"]
    cache = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(command, env=cache, check=True)
    contiguous, strided = sorted(tmp_path.rglob("*.nbc"))
    strided.write_bytes(contiguous.read_bytes())

    assert subprocess.check_output(command, env=cache, text=True).split() == ["1.0", "2.0"]


def test_code_that_was_cached_under_other_options_is_not_run(tmp_path):
    """An upgrade can change a kernel's options without touching its file."""
    (tmp_path / "dividing.py").write_text(
        "import sys\n"
        "from tiebreak_server.modeling.compiling import cached_njit\n"
        "@cached_njit(error_model=sys.argv[1])\n"
        "def inverse(x): return 1 / x\n"
        "print(inverse(float(sys.argv[2])))\n"
    )

    def run(*arguments):
        command = [sys.executable, tmp_path / "dividing.py", *arguments]
        cache = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output(command, env=cache, text=True).strip()

    assert [run("python", "2"), run("numpy", "0")] == ["0.5", "inf"]
