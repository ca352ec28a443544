"""The live page and saved reports, in a real browser."""

import json

from playwright.sync_api import expect

import servers
import tiebreak
from labs import LINES, postgres_url
from pages import choose, field, press, rows, says, visit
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

    press(page, "Take it back")
    says(page, "#receipt", "Reading 2 taken back")
    page.get_by_label("Retract reading 1").press("Enter")
    expect(rows(page).last).to_contain_text("retracted")
    expect(page.get_by_label("Restore reading 1")).to_be_focused()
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
    visit(page, site, "given")
    expect(page.locator("#suggestion")).to_have_text("none yet")
    says(page, "#advice", "Give sd to get a suggestion.")
    expect(page.locator("#verdict")).not_to_contain_text("request")
    page.get_by_label("sd", exact=True).fill("0.3")
    page.keyboard.press("Tab")
    expect(page.get_by_label("x", exact=True)).not_to_have_value("")
    page.keyboard.type("1\n")
    expect(rows(page)).to_have_count(1)
    assert session.history()[0].given == {"sd": 0.3}

    page.get_by_label("x", exact=True).fill("2.5")
    page.get_by_label("sd", exact=True).fill("0.4")
    page.keyboard.press("Tab")
    says(page, "#suggested-for", "sd = 0.4")
    page.keyboard.type("1\n")
    expect(rows(page)).to_have_count(2)
    assert (session.history()[1].design, session.history()[1].given) == ({"x": 2.5}, {"sd": 0.4})


def test_a_viewer_is_offered_no_change_and_can_take_another_token(page, tmp_path):
    make_credentials(tmp_path, ["127.0.0.1"], days=1)
    tokens = {name: (tmp_path / name).read_text().strip() for name in ("read-token", "token")}
    with serving(tmp_path) as site:
        site.gateway.service.open_session("secret", LINES)
        site.gateway.service.observe("secret", {"x": 1}, {"y": 0}, [], {}, "", "")
        page.route("**/page/figures", lambda route: route.abort())
        page.goto(f"{site.url}/session?name=secret")
        page.get_by_label("Token").fill(tokens["read-token"])
        page.keyboard.press("Enter")
        expect(rows(page)).to_have_count(1)
        offered = page.get_by_role("button").all_inner_texts()
        assert [text.split()[0] for text in offered] == ["Save", "Save", "Change", "Check"]
        for call in ("retract", "delete", "start"):
            reply = page.request.post(
                f"{site.url}/page/{call}",
                data={"name": "secret"},
                headers={"Authorization": f"Bearer {tokens['read-token']}"},
            )
            assert reply.status == 403

        press(page, "Change token")
        page.get_by_label("Token").fill(tokens["token"])
        page.keyboard.press("Enter")
        page.get_by_label("Retract reading 1").click()
        says(page, "#receipt", "Reading 1 taken back")
        page.close()


def test_starting_loses_no_text_and_points_at_mistakes(page, site, lab):
    for number in range(50):
        site.gateway.service.store.create(
            site.gateway.service.view(lab.open("taken", LINES).name).header._replace(
                name=f"z{number}"
            )
        )
    page.goto(site.url)
    box = page.get_by_label("Experiment")
    expect(page.get_by_role("link", name="z0", exact=True)).to_be_attached()
    expect(page.get_by_role("button", name="Start")).to_be_in_viewport()

    page.get_by_label("Name").fill("taken")
    box.fill(broken := LINES.replace("step = 1 }", "step = 1"))
    page.get_by_label("Example").select_option("kinetics")
    press(page, "Keep my text")
    expect(box).to_have_value(broken)
    press(page, "Start")
    says(page, "#problem", "A session named 'taken' exists")
    page.get_by_label("Name").fill("mended")
    press(page, "Start")
    says(page, "#problem", "line 6")
    selected = box.evaluate("box => box.value.slice(box.selectionStart, box.selectionEnd)")
    assert selected == "x = { min = 0, max = 4, step = 1"
    assert page.locator(".gutter").inner_text().split()[:7] == list("1234567")


def test_errors_in_a_file_are_in_a_persons_words(page, site):
    page.goto(site.url)
    page.get_by_label("Name").fill("mistaken")
    for text, message in [
        (LINES + '[shared]\ndefine.c = "nonsense(x)"', "shared.define.c"),
        (LINES + '[search]\ncost = "x"', "at x = 0."),
        (LINES.replace("b * x", "log(-1 - x)"), "sloped"),
    ]:
        page.get_by_label("Experiment").fill(text)
        press(page, "Start")
        says(page, "#problem", message)


def test_choosing_a_mended_file_again_reads_it_again(page, site, tmp_path):
    page.goto(site.url)
    for text in ("broken", LINES):
        (file := tmp_path / "lines.toml").write_text(text)
        page.get_by_label("Or your own file").set_input_files(file)
        expect(page.get_by_label("Experiment")).to_have_value(text)
        # A browser reports no change if the file that is chosen is the one that it holds.
        expect(page.get_by_label("Or your own file")).to_have_value("")


def test_a_whole_experiment_needs_no_python_on_postgresql(page):
    with servers.empty_schema(postgres_url()) as url, serving(database=url) as site:
        service = site.gateway.service
        page.route("**/page/figures", lambda route: route.abort())
        page.goto(site.url)
        page.get_by_label("Name").fill("whole")
        page.get_by_label("Experiment").fill(LINES)
        press(page, "Start")

        press(page, "Upload a table")
        table = "x,signal,operator\n0,0.1,me\n1,NA,me\n40,0.3,me\n"
        choose(page, "Table", "old.csv", table)
        says(page, "#table-problem", "--column")
        page.get_by_label("Other headings").fill("y=signal")
        page.keyboard.press("Tab")
        expect(page.locator("#read tbody tr")).to_have_text(["200.1", "4400.3"])
        says(page, "#read", "operator")
        says(page, "#read .note", "x is outside the file's range in 1 row, first on line 4: 40.")
        assert not service.view("whole").record.observations
        press(page, "Add 2 readings")
        says(page, "#receipt", "2 readings added, numbered 1 to 2.")
        press(page, "Upload a table")
        choose(page, "Table", "old.csv", table + "2,0.2,me\n")
        says(page, "#read", "The record has the first 2 rows already.")
        press(page, "Add only the 1 new")
        expect(rows(page)).to_have_count(3)
        page.get_by_label("Other headings").evaluate("box => box.value = ''")

        press(page, "Plan a batch")
        page.get_by_label("Runs", exact=True).fill("4")
        press(page, "Plan")
        expect(page.locator("#runs tbody tr")).to_have_count(4)
        page.get_by_label("Abandon run 4").click()
        says(page, "#receipt", "Run 4 abandoned.")
        page.get_by_label("Enter run 1").click()
        page.keyboard.type("0.15\n")
        says(page, "#receipt", "Reading 4 recorded")
        planned = [run.design["x"] for run in service.list_reservations("whole")]
        expect(field(page, "x")).to_have_value(str(planned[0]))
        page.get_by_label("Wells", exact=False).last.select_option("96")
        with page.expect_download() as download:
            press(page, "Save run sheet (CSV)")
        header, *lines = download.value.path().read_text().splitlines()
        assert (header, lines) == ("run,well,x,y", [f"2,A1,{planned[0]},", f"3,A2,{planned[1]},"])
        press(page, "Upload a table")
        choose(page, "Table", "sheet.csv", f"{header}\n{lines[0]}0.25\n{lines[1]}0.05\n")
        press(page, "Add 2 readings")
        expect(page.locator("#runs")).to_have_count(0)

        press(page, "Amend the file")
        expect(page.get_by_label("Experiment")).to_have_value(LINES)
        page.get_by_label("Experiment").fill(LINES + '[models.zero]\nresponses.y = "normal(0, 1)"')
        press(page, "Amend")
        says(page, "#standing", "zero")
        readings = [r.responses["y"] for r in service.list_observations("whole")[0]]
        assert readings == [0.1, 0.3, 0.2, 0.15, 0.25, 0.05]

        press(page, "Delete the session")
        page.get_by_label("Type its name").fill("whale")
        press(page, "Delete for good")
        says(page, "#delete-problem", "loses its whole record")
        page.get_by_label("Type its name").fill("whole")
        press(page, "Delete for good")
        expect(page.get_by_text("There are none yet")).to_be_visible()
        page.close()


def test_an_amendment_never_undoes_someone_elses(page, site, lab):
    session = lab.open("rivals", LINES)
    visit(page, site, "rivals")
    press(page, "Amend the file")
    expect(page.get_by_label("Experiment")).to_have_value(LINES)
    page.get_by_label("Experiment").fill(mine := LINES.replace("max = 4", "max = 8"))
    field(page, "y").fill("0.5")
    session.amend(theirs := LINES + "[given]\nbatch.default = 1")
    expect(field(page, "batch")).to_have_value("1")
    press(page, "Amend")
    says(page, "#problem", "Someone else has amended the file")
    expect(page.get_by_label("Experiment")).to_have_value(mine)
    expect(field(page, "y")).to_have_value("0.5")
    assert session.info().spec == theirs


def test_figures_are_not_redrawn_for_each_step_of_a_loop(monkeypatch):
    monkeypatch.setattr(views, "_DUTY", 1e-9)
    with serving() as site, tiebreak.connect(site.address) as lab:
        session = lab.open("loop", LINES)
        assert site.send("/page/figures", {"name": "loop"})[1]["recorded"] == 0
        session.observe({"x": 1}, {"y": 0})
        assert site.send("/page/figures", {"name": "loop"})[1].get("html") is None
        assert site.send("/page/status", {"name": "loop"})[1]["stored"]["recorded"] == 1
        assert site.send("/page/figures", {"name": "loop", "now": True})[1]["recorded"] == 1
