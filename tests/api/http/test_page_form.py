"""What the page shows is what is stored: no reading is altered, lost or counted twice."""

import re
import threading

import pytest
from playwright.sync_api import expect

import tiebreak
from labs import LINES, PLUGGED
from pages import drawn, enter, field, press, rows, says, visit
from servers import free_port
from sites import serving

WEIGHED = """
particles = 256
seed = 1
design.x = { min = 0, max = 200, step = 10 }
given.weight.default = 70
models.none.responses.y = "normal(0, 1)"
models.peak.responses.y = "normal(exp(-((x - weight) / 20)^2), 1)"
"""
GROUPED = """
particles = 256
design.temperature = { min = 450, max = 600, step = 50 }
given.participant.default = "first"
models.only.parameters.a = "normal(0, 1)"
models.only.groups.participant.own = "normal(0, 1)"
models.only.responses.y = "normal(a + own, 1)"
"""
SWEEP = """
particles = 256
design.f = { min = 0, max = 19, step = 1, sweep = true }
models.flat = { parameters.a = "normal(0, 1)", responses.y = "normal(a, 0.5)" }
models.sloped = { parameters.a = "normal(0, 1)", responses.y = "normal(a * f / 10, 0.5)" }
"""


def stored(session):
    return [(r.design, r.responses, r.status) for r in session.history()]


@pytest.mark.parametrize(
    ("grid", "centre", "typed"),
    [
        ("min = 6834682000, max = 6834683000, step = 10", 6834682610, "6834680000"),
        ("min = 1550, max = 1551, step = 0.001", 1550.111, "1550.11"),
    ],
)
def test_a_setting_is_shown_in_full_and_stored_as_typed(page, site, lab, grid, centre, typed):
    session = lab.open(
        typed,
        f"""design.f = {{ {grid} }}
        models.none.responses.y = "normal(0, 1)"
        models.line.responses.y = "normal(1 / (1 + abs(f - {centre})), 1)"
        """,
    )
    visit(page, site, typed)
    shown = field(page, "f").input_value()
    assert float(shown) == session.suggest().design["f"] != float(typed)
    expect(page.locator("#suggestion")).to_have_text(f"f = {shown}")
    enter(page, y=0)
    says(page, "#receipt", f"Reading 1 recorded: y = 0 at f = {shown}.")
    enter(page, f=typed, y=0)
    if float(typed) < 6834682000 < centre:
        press(page, "Record it as typed")
    says(page, "#receipt", "Reading 2 recorded")
    expect(rows(page).first).to_contain_text(typed)
    assert [r.design["f"] for r in session.history()] == [float(shown), float(typed)]


def test_the_suggestion_is_for_the_given_values_in_the_form_and_says_so(page, site, lab):
    session = lab.open("weighed", WEIGHED)
    visit(page, site, "weighed")
    says(page, "#next h2", "x = 70 for weight = 70")
    enter(page, weight=120, y=0.5)
    says(page, "#receipt", "y = 0.5 at x = 70, weight = 120")
    expect(field(page, "x")).to_have_value("120")
    page.reload()
    says(page, "#next h2", "x = 120 for weight = 120")
    expect(field(page, "weight")).to_have_value("120")

    field(page, "x").fill("")
    session.observe({"x": 90}, {"y": 0}, given={"weight": 90})
    says(page, "#others", "The latest reading was at weight = 90.")
    expect(field(page, "x")).to_have_value("")
    says(page, "#next h2", "x = 120 for weight = 120")
    with page.expect_download() as download:
        press(page, "Save report")
    report = download.value.path().read_text()
    assert "<td>x</td><td>120</td>" in report
    assert "<td>weight</td><td>120</td>" in report
    press(page, "Use those given values")
    says(page, "#next h2", "x = 90 for weight = 90")


def test_a_reading_whose_reply_is_lost_with_the_server_counts_once_after_a_reload(page, tmp_path):
    where = {"database": str(tmp_path / "lab.db"), "port": free_port()}
    calls = []
    with serving(**where) as site:
        site.gateway.service.open_session("lost", LINES)
        visit(page, site, "lost")
        page.route("**/page/status", lambda route: route.abort())
        says(page, "#trouble", "does not answer")
        page.route("**/page/observe", lambda route: calls.append(route))
        enter(page, x=2, y=0.5)
        says(page, "#pending", "Saving y = 0.5 at x = 2")
        assert calls[0].fetch().ok
    calls[0].abort()
    says(page, "#pending", "It may have been stored, so do not enter it again")
    enter(page, y=0.5)
    says(page, "#problem", "not sent")

    page.unroute("**/page/status")
    page.unroute("**/page/observe")
    with serving(**where) as site, tiebreak.connect(site.address) as lab:
        page.reload()
        says(page, "#receipt", "Reading 1 recorded: y = 0.5 at x = 2. The first answer was lost")
        expect(page.locator("#pending")).to_be_hidden()
        assert stored(lab.open("lost")) == [({"x": 2}, {"y": 0.5}, "counted")]
        # An equal trial is a new reading, and so is one retyped after a retraction.
        enter(page, x=2, y=0.5)
        says(page, "#receipt", "Reading 2 recorded")
        press(page, "Take it back")
        says(page, "#receipt", "Reading 2 taken back")
        enter(page, y=0.5)
        says(page, "#receipt", "Reading 3 recorded: y = 0.5 at x = 2.")
        assert [r[2] for r in stored(lab.open("lost"))] == ["counted", "retracted", "counted"]
        page.close()


def test_a_reading_that_never_arrived_is_sent_again_and_then_left_to_the_person(page, site, lab):
    session = lab.open("unsent", LINES)
    visit(page, site, "unsent")
    page.route("**/page/observe", lambda route: route.abort(), times=1)
    enter(page, x=1, y=0.25)
    says(page, "#receipt", "Reading 1 recorded: y = 0.25 at x = 1.")

    page.route("**/page/observe", lambda route: route.abort(), times=2)
    enter(page, x=3, y=0.5)
    says(page, "#pending", "Not stored: y = 0.5 at x = 3.")
    page.reload()
    says(page, "#pending", "Not stored: y = 0.5 at x = 3.")
    assert len(stored(session)) == 1
    press(page, "Send it again")
    says(page, "#receipt", "Reading 2 recorded: y = 0.5 at x = 3.")
    assert len(stored(session)) == 2


def test_a_refusal_stays_and_a_slow_save_spares_the_next_reading(page, site, lab):
    session = lab.open("slow", WEIGHED)
    visit(page, site, "slow")
    enter(page, y=1)
    says(page, "#receipt", "Reading 1 recorded")
    enter(page, y="3,125")
    says(page, "#problem", "3125 or 3.125")
    enter(page, weight=80)
    says(page, "#next h2", "for weight = 80")
    says(page, "#problem", "Not stored: y = 3,125 at x = 70, weight = 80.")
    expect(page.locator("#receipt")).to_be_empty()
    expect(field(page, "y")).to_have_value("3,125")

    calls = []
    page.route("**/page/observe", lambda route: calls.append(route), times=1)
    enter(page, y="0,5")
    page.keyboard.press("Enter")
    says(page, "#pending", "Saving y = 0,5")
    page.keyboard.type("0.7")
    calls[0].continue_()
    says(page, "#receipt", "Reading 2 recorded: y = 0.5 at x = 70, weight = 80.")
    page.keyboard.type("5\n")
    says(page, "#receipt", "Reading 3 recorded: y = 0.75 at x = 70, weight = 80.")

    # A reading that is refused after the next was begun has to be seen, and dismissed.
    page.route("**/page/observe", lambda route: calls.append(route), times=1)
    enter(page, y="o.2")
    says(page, "#pending", "Saving y = o.2")
    page.keyboard.type("0.3")
    calls[1].continue_()
    says(page, "#pending", "Not stored: y = o.2")
    page.keyboard.press("Enter")
    says(page, "#problem", "not sent")
    press(page, "Discard it")
    press(page, "Record")
    says(page, "#receipt", "Reading 4 recorded")
    assert [r.responses["y"] for r in session.history()] == [1, 0.5, 0.75, 0.3]


def test_a_reload_during_a_long_save_shows_its_progress_and_counts_it_once(page):
    free = threading.Event()

    def slope(b, x):
        free.wait()
        return b * x

    free.set()
    with serving(plugins={"slope": slope}) as site:
        site.gateway.service.open_session("long", PLUGGED)
        visit(page, site, "long")
        free.clear()
        try:
            enter(page, x=1, y=0.5)
            expect(page.locator("#pending")).to_have_text(re.compile(r"Saving y = 0.5 .*\(\d+ s\)"))
            page.reload()
            says(page, "#pending", "Saving y = 0.5 at x = 1")
        finally:
            free.set()
        says(page, "#receipt", "Reading 1 recorded: y = 0.5 at x = 1.")
        assert len(site.gateway.service.view("long").record.observations) == 1
        page.close()


def test_retract_hits_the_row_under_the_pointer_once_while_a_script_adds_more(page, site, lab):
    session = lab.open("busy", LINES)
    session.observe_many([({"x": 1}, {"y": i / 10}) for i in range(25)])
    visit(page, site, "busy")
    button = page.get_by_label("Retract reading 22")
    button.hover()
    box = button.bounding_box()
    # A held reading lengthens the verdict, and a batch adds a section. Both are above the record.
    session.observe({"x": 1}, {"y": 99})
    session.reserve(2)
    expect(page.locator("#runs")).to_be_attached()
    says(page, "#record-paused", "waits while you point at it")
    page.mouse.dblclick(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, delay=100)
    says(page, "#receipt", "Reading 22 taken back: y = 2.1 at x = 1.")
    expect(page.locator("#receipt")).to_be_in_viewport()
    assert [(e.kind, e.numbers) for e in session.log()[3:]] == [("retracted", [22])]
    page.mouse.move(1, 1)
    expect(rows(page).first).to_contain_text("99")


def test_a_stale_button_cannot_reach_a_new_session_of_the_same_name(page, site, lab):
    lab.open("twice", LINES)
    visit(page, site, "twice")
    enter(page, y=0.1)
    says(page, "#receipt", "Reading 1 recorded")
    page.route("**/page/status", lambda route: route.abort())
    says(page, "#trouble", "does not answer")
    lab.delete("twice", confirm="twice")
    again = lab.open("twice", LINES)
    again.observe({"x": 0}, {"y": 0})
    press(page, "Take it back")
    says(page, "#problem", "was deleted")
    assert stored(again) == [({"x": 0}, {"y": 0}, "counted")]
    page.unroute("**/page/status")
    says(page, "#problem", "You now see the new one")


def test_the_form_asks_about_slips(page, site, lab):
    session = lab.open("slips", GROUPED)
    visit(page, site, "slips")
    enter(page, temperature=5925, participant=7, y=0.1)
    says(page, "dialog", "temperature = 5925 is outside the file's range, 450 to 600.")
    page.keyboard.press("Enter")
    expect(field(page, "temperature")).to_be_focused()
    enter(page, temperature=592.5)
    says(page, "#receipt", "Reading 1 recorded: y = 0.1 at temperature = 592.5, participant = 7.")

    enter(page, participant="", y=0.2)
    says(page, "#problem", "participant: is empty")
    for number, twin in enumerate(["7.0", "07"], 2):
        enter(page, participant=twin, y=0.2)
        says(page, "#receipt", f"Reading {number} recorded: y = 0.2 at temperature")
        says(page, "#receipt", "participant = 7.")
    enter(page, participant="First", y=0.3)
    says(page, "dialog", "participant = First would be a new participant, apart from first.")
    press(page, "Record it with participant = first")
    says(page, "#receipt", "Reading 4 recorded")
    expect(field(page, "participant")).to_have_value("first")
    expect(field(page, "y")).to_have_value("")
    assert [r.given["participant"] for r in session.history()] == ["7", "7", "7", "first"]


def test_a_pasted_sweep_keeps_each_reading_at_its_point(page, site, lab):
    session = lab.open("sweep", SWEEP)
    visit(page, site, "sweep", figures=True)
    says(page, "#suggestion", "f = [0, …, 19] (20 values)")
    column = ["", "0,5", "NA", "<0.1", *["0.25"] * 15, "99"]
    field(page, "y").fill("\n".join(column[1:]))
    press(page, "Record")
    says(page, "#problem", "must be a list of 20 readings, one for each f, not 19")
    field(page, "y").fill("\n".join(column) + "\n")
    press(page, "Record")
    says(page, "#receipt", "Held out as a surprise: 1 point.")
    assert session.history()[0].responses["y"] == [None, 0.5, None, "<0.1", *[0.25] * 15, 99]
    says(page, "#record", "held points: 20")
    says(page, "#predictions-1", "held, off scale")
    traces = drawn(page, "predictions-1")
    assert (traces["readings"]["x"], traces["held, off scale"]["x"]) == ([1, *range(4, 19)], [19])
