"""Fixtures and moves that the tests of the live page share."""

import pytest
from playwright.sync_api import expect

import tiebreak
from browsers import chromium, watched_tab
from sites import serving


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def site():
    with serving() as running:
        yield running


@pytest.fixture
def lab(site):
    with tiebreak.connect(site.address) as connected:
        yield connected


@pytest.fixture
def page(browser):
    with watched_tab(browser) as tab:
        yield tab


def visit(page, site, name, figures=False):
    """Open a session. Figures take most of the time, so they stay unanswered unless wanted."""
    if not figures:
        page.route("**/page/figures", lambda route: route.abort())
    page.goto(f"{site.url}/session?name={name}")
    expect(page.locator("#content")).to_be_visible()


def field(page, name):
    return page.locator("#fields").get_by_label(name, exact=True)


def enter(page, **values):
    """Type into the form's fields, and press Enter in the last."""
    for name, value in values.items():
        field(page, name).fill(str(value))
    page.keyboard.press("Enter")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, label, filename, text):
    file = {"name": filename, "mimeType": "text/plain", "buffer": text.encode()}
    page.get_by_label(label, exact=True).set_input_files(file)


def rows(page):
    return page.locator("#record tbody tr")


def says(page, selector, text):
    expect(page.locator(selector)).to_contain_text(text)


def drawn(page, plot):
    """Wait for a figure, and return its traces by name."""
    page.wait_for_selector(f"#{plot}:not([data-figure])")
    return {trace.get("name"): trace for trace in page.evaluate(f"window['{plot}'].data")}
