"""Paths and helpers that the tests share."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"


def case_text(name, kind="adaptive"):
    return (CASES / kind / f"{name}.toml").read_text()


def real_data(name):
    """Return the path of a published table that cannot be shipped, or skip the test."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} has its own licence and is not beside this checkout")
    return path
