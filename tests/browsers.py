"""Debian's Chromium, driven by Playwright, for tests and benchmarks of the page."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


def require(found, what):
    """Return `found`. Without it, skip the test, or fail it in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found


def program(name):
    return require(shutil.which(name), name)


@contextlib.contextmanager
def chromium():
    path = program("chromium")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=_OFFLINE)
