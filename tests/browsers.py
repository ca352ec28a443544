"""Debian's Chromium, driven by Playwright, and its Firefox, driven by Mozilla's Marionette."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from servers import free_port

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
# With no name to resolve, Firefox's own services reach nothing. The tests use addresses.
_NO_NETWORK = 'user_pref("network.dns.disabled", true);'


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


@contextlib.contextmanager
def firefox():
    from marionette_driver.marionette import Marionette

    path, port = program("firefox-esr"), free_port()
    with tempfile.TemporaryDirectory() as profile:
        Path(profile, "user.js").write_text(f'user_pref("marionette.port", {port});\n{_NO_NETWORK}')
        command = [path, "--headless", "--marionette", "--no-remote", "--profile", profile]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            driver = Marionette("127.0.0.1", port=port)
            driver.start_session(timeout=120)
            yield driver
            driver.delete_session()
        finally:
            process.terminate()
            process.wait()


@contextlib.contextmanager
def watched_tab(browser, **options):
    """A tab that fails on a script's error, a native dialog, or a request beyond this machine."""
    expect.set_options(timeout=30_000)
    with browser.new_context(ignore_https_errors=True, **options) as context:
        context.set_default_timeout(30_000)
        tab, faults, addresses = context.new_page(), [], []
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        tab.on("request", lambda request: addresses.append(request.url))
        yield tab
    assert not faults
    local = ("file:", "data:", "blob:")
    assert all("//127.0.0.1:" in url or url.startswith(local) for url in addresses)
