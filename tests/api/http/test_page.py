"""The live page and saved reports, in a real browser."""

import json

import pytest
from playwright.sync_api import expect

import tiebreak
from browsers import chromium
from labs import LINES
from sites import serving
from tiebreak_server.api.access import make_credentials
from tiebreak_server.api.http import views

MARKUP = "<img src=x onerror=alert(1)></script><a href='//x'>{{7*7}}</a>&amp;"
MARKED_UP = f"""
particles = 256
design = {{ x = {{ min = 0, max = 4 }}, side = {{ values = [{json.dumps(MARKUP)}, "b"] }} }}
models.{json.dumps(MARKUP)} = {{ parameters.a = "normal(0, 1)", responses.y = "normal(a, 1)" }}
models.other = {{ parameters.a = "normal(0, 1)", responses.y = "normal(a * x, 1)" }}
"""
expect.set_options(timeout=30_000)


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
    """A tab that fails the test on a script's error, a dialog, or a request beyond this machine."""
    with browser.new_context(ignore_https_errors=True) as context:
        tab, faults, addresses = context.new_page(), [], []
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        tab.on("request", lambda request: addresses.append(request.url))
        yield tab
    assert not faults
    assert all("//127.0.0.1:" in url or url.startswith(("file:", "data:")) for url in addresses)


def rows(page):
    return page.locator("#record tbody tr")


def test_a_person_runs_a_session_by_keyboard_beside_an_sdk_client(page, site, lab):
    page.goto(site.url)
    page.get_by_label("Name").fill("by hand")
    page.get_by_label("Example").select_option("retention")
    page.get_by_label("Name").press("Enter")
    expect(page.locator("#suggestion")).to_contain_text("lag = ")
    session = lab.open("by hand")
    first = session.suggest().design

    page.get_by_label("recalled", exact=True).focus()
    for count, reading in enumerate("10", 1):
        page.keyboard.type(f"{reading}\n")
        expect(rows(page)).to_have_count(count)
    assert [r.responses["recalled"] for r in session.history()] == [1, 0]
    assert session.history()[0].design == first

    page.evaluate("window.notReloaded = true")
    step = session.observe({"lag": 77}, {"recalled": 0}, note="from the SDK")
    expect(rows(page).first).to_contain_text("from the SDK")
    expect(page.locator("#verdict")).to_have_text(step.message)
    page.wait_for_function("() => document.querySelector('#history-1').data?.[0].x.at(-1) === 3")

    page.get_by_label("Retract reading 1").press("Enter")
    expect(rows(page).last).to_contain_text("retracted")
    expect(page.get_by_label("Restore reading 1")).to_be_focused()
    page.get_by_role("button", name="Take it back").click()
    expect(page.locator("#record tr.retracted")).to_have_count(2)
    assert [r.status for r in session.history()] == ["retracted", "retracted", "counted"]
    assert page.evaluate("window.notReloaded")


def test_what_is_typed_is_recorded_at_the_setting_shown_or_refused(page, site, lab):
    session = lab.open("typing", LINES)
    page.set_viewport_size({"width": 340, "height": 640})
    page.goto(f"{site.url}/session?name=typing")
    setting, reading = page.get_by_label("x", exact=True), page.get_by_label("y", exact=True)
    shown = session.suggest().design
    expect(setting).to_have_value(str(shown["x"]))

    assert session.observe(shown, {"y": 0.1}).design != shown
    expect(page.locator("#differs")).to_be_visible()
    for typed, message in [("", "no response"), ("1,234", "1234 or 1.234"), ("abc", "a number")]:
        reading.fill(typed)
        reading.press("Enter")
        expect(page.locator("#problem")).to_contain_text(message)
    reading.fill("0,25")
    reading.press("Enter")
    expect(rows(page)).to_have_count(2)
    assert (session.history()[1].design, session.history()[1].responses) == (shown, {"y": 0.25})

    reading.fill("45")
    reading.press("Enter")
    expect(page.locator("#record tr.held")).to_contain_text("45")
    expect(page.locator("#predictions-1")).to_contain_text("held, off scale")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_names_with_markup_stay_text_on_the_page_and_in_its_report(page, site, lab, tmp_path):
    page.goto(site.url)
    page.get_by_label("Name").fill(MARKUP)
    file = {"name": "x.toml", "mimeType": "text/plain", "buffer": MARKED_UP.encode("utf-8-sig")}
    page.get_by_label("Or your own file").set_input_files(file)
    expect(page.get_by_label("Experiment")).not_to_have_value("")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    lab.open(MARKUP).observe({"x": 1, "side": MARKUP}, {"y": 0}, note=MARKUP)
    expect(rows(page)).to_have_count(1)
    with page.expect_download() as download:
        page.get_by_role("button", name="Save report").click()
    download.value.save_as(report := tmp_path / "report.html")

    def check():
        expect(page.locator("#history .legendtext").first).to_have_text(MARKUP)
        expect(page.locator("#predictions-2 .xtick").first).to_have_text(MARKUP)
        expect(page.locator("#standing td").first).to_have_text(MARKUP)
        expect(rows(page)).to_contain_text(MARKUP)
        assert page.locator("main img, main section a:not(.modebar a)").count() == 0

    check()
    page.get_by_role("link", name="All sessions").click()
    expect(page.get_by_role("link", name=MARKUP)).to_be_visible()
    page.goto(report.as_uri())
    check()
    expect(page.locator("#source pre")).to_have_text(MARKED_UP)


def test_given_values_bring_the_first_suggestion_and_never_move_a_setting(page, site, lab):
    session = lab.open("given", LINES.replace("0.5", "sd") + "[given]\nsd = {}")
    page.goto(f"{site.url}/session?name=given")
    expect(page.locator("#suggestion")).to_have_text("none yet")
    page.get_by_label("sd", exact=True).fill("0.3")
    page.keyboard.press("Tab")
    expect(page.get_by_label("x", exact=True)).not_to_have_value("")
    page.keyboard.type("1\n")
    expect(rows(page)).to_have_count(1)
    assert session.history()[0].given == {"sd": 0.3}

    page.get_by_label("x", exact=True).fill("2.5")
    page.get_by_label("sd", exact=True).fill("0.4")
    with page.expect_response(
        lambda reply: '"sd":0.4' in (reply.request.post_data or "") and "figures" in reply.url
    ):
        page.keyboard.press("Tab")
    page.keyboard.type("1\n")
    expect(rows(page)).to_have_count(2)
    assert (session.history()[1].design, session.history()[1].given) == ({"x": 2.5}, {"sd": 0.4})


def test_a_viewer_signs_in_and_can_change_nothing(page, tmp_path):
    make_credentials(tmp_path, ["127.0.0.1"], days=1)
    with serving(tmp_path) as site:
        site.gateway.service.open_session("secret", LINES)
        page.goto(f"{site.url}/session?name=secret")
        page.get_by_label("Token").fill((tmp_path / "read-token").read_text().strip())
        page.keyboard.press("Enter")
        page.get_by_label("y", exact=True).fill("1")
        page.keyboard.press("Enter")
        expect(page.locator("#problem")).to_contain_text("may only read")
        page.close()


def test_figures_are_not_redrawn_for_each_step_of_a_loop(monkeypatch):
    monkeypatch.setattr(views, "_DUTY", 1e-9)
    with serving() as site, tiebreak.connect(site.address) as lab:
        session = lab.open("loop", LINES)
        assert site.send("/page/figures", {"name": "loop"})[1]["recorded"] == 0
        session.observe({"x": 1}, {"y": 0})
        assert site.send("/page/figures", {"name": "loop"})[1] == {}
        assert site.send("/page/status", {"name": "loop"})[1]["recorded"] == 1
        assert site.send("/page/figures", {"name": "loop", "now": True})[1]["recorded"] == 1
