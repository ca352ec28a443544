"""Figures in a real browser: they show the truth, say what they leave out, and can be read."""

import re
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from labs import LINES
from pages import drawn, press, says, visit
from support import CASES
from tiebreak_server.cli import main

FRINGE = """
particles = 16
design = { delay = { min = 0.05, max = 10, points = 200 }, shots.values = [20] }
models.fast.responses.bright = "binomial(shots, 0.5 + 0.45 * cos(2 * pi * 8.7 * delay))"
models.none.responses.bright = "binomial(shots, 0.5)"
"""
LONG = "a_very_long_name_for_a_model_that_differs_only_at_its_end_"


def test_a_fast_wave_is_drawn_as_it_is_and_other_readings_are_not_lost(page, site, lab):
    session = lab.open("fringe", FRINGE)
    session.observe_many([({"delay": 1, "shots": n}, {"bright": n // 2}) for n in (20, 20, 8)])
    visit(page, site, "fringe", figures=True)
    line, between = drawn(page, "predictions-1")["fast"], np.linspace(0.05, 10, 20_000)
    truth = 10 + 9 * np.cos(2 * np.pi * 8.7 * between)
    assert np.abs(np.interp(between, line["x"], line["y"]) - truth).max() < 1.5
    curve, delays = drawn(page, "information-1")["information"], np.linspace(0.05, 10, 200)
    nats = session.information([{"delay": delay, "shots": 20} for delay in delays])
    assert np.abs(np.interp(delays, curve["x"], curve["y"]) - nats).max() < 0.1 * max(nats)

    says(page, "#predictions", "bright against delay, at shots = 20")
    says(page, "#predictions", "Not drawn here: 1 reading of the 3")
    assert drawn(page, "residuals-1")["readings"]["text"][-1] == "reading 3: 4"


def test_figures_say_when_they_are_stale_and_keep_a_zoom_whole(page, site, lab):
    text = LINES.replace("min = 0, max = 4, step = 1", 'min = 0.1, max = 10, scale = "log"')
    session = lab.open("zoom", text)
    session.observe({"x": 1}, {"y": 0.5})
    visit(page, site, "zoom", figures=True)
    drawn(page, "predictions-1")
    plot = page.locator("#predictions-1")

    def ranges():
        return plot.evaluate("plot => [plot.layout.xaxis.range, plot.layout.yaxis.range]")

    plot.scroll_into_view_if_needed()
    whole, area = ranges(), plot.locator(".nsewdrag").bounding_box()
    for share, act in [(0.15, page.mouse.down), (0.85, page.mouse.up)]:
        page.mouse.move(area["x"] + share * area["width"], area["y"] + share * area["height"])
        act()
    page.wait_for_function("() => window['predictions-1'].zoom")
    zoomed = ranges()
    assert zoomed[0] != whole[0]
    assert zoomed[1] != whole[1]
    ticks = plot.locator(".xtick").all_text_contents()
    assert len(set(ticks)) == len(ticks) > 3

    page.route("**/page/figures", lambda route: route.abort())
    session.retract([1])
    says(page, "#behind", "from before the latest change")
    expect(page.locator("#behind")).to_be_in_viewport()
    page.unroute("**/page/figures")
    expect(page.locator("#behind")).to_be_empty()
    assert "retracted" in drawn(page, "predictions-1")
    assert ranges() == zoomed


def test_many_long_names_stay_apart_on_a_dark_phone(page, site, lab):
    # The first and the eighth are both among the seven most probable.
    models = "".join(
        f'models.{LONG}{i}.responses.y = "normal({9 * (i == 3)} + {i} * x / 9, 1)"\n'
        for i in range(8)
    )
    session = lab.open("long", f"particles = 16\ndesign.x.values = [0, 1]\n{models}")
    session.observe({"x": 0}, {"y": 0})
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    visit(page, site, "long", figures=True)
    lines = [trace["line"] for name, trace in drawn(page, "history-1").items()]
    assert len({line["color"] for line in lines}) == len(lines) == 7

    def right_edges(selector):
        return page.locator(selector).evaluate_all(
            "all => all.map(e => e.getBoundingClientRect().right)"
        )

    assert max(right_edges("#standing td:nth-child(2), #history .legendtext")) <= 360
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    def brightness(selector, style):
        colour = page.locator(selector).first.evaluate(f"e => getComputedStyle(e).{style}")
        return np.mean([float(part) for part in re.findall(r"[\d.]+", colour)[:3]])

    assert brightness("body", "backgroundColor") < 60
    assert brightness("#history .main-svg", "backgroundColor") < 60
    assert brightness("#history .legendtext", "fill") > 200


def test_the_methods_are_written_on_request_and_marked_when_stale(page, site, lab):
    session = lab.open("paper", LINES)
    session.observe_many([({"x": x}, {"y": x}) for x in (0, 4)])
    visit(page, site, "paper")
    says(page, "#advice", "This setting is a test of sloped")
    press(page, "Check the priors and write the Methods")
    says(page, "#methods", "The analysis used 2 observations")
    says(page, "#sensitivity", "10 times as wide")
    session.retract([1])
    says(page, "#paper-state", "from before the latest change")


def test_the_commands_reports_say_what_was_asked(page, monkeypatch, tmp_path):
    def report(*arguments):
        file = tmp_path / f"{arguments[0]}.html"
        monkeypatch.setattr(sys, "argv", ["tiebreak", *map(str, arguments), "--report", str(file)])
        with pytest.raises(SystemExit) as stopped:
            main()
        assert not stopped.value.code
        page.goto(file.as_uri())

    (spec := tmp_path / "lines.toml").write_text(LINES)
    report("next", spec, "--fix", "x=1")
    expect(page.locator("#next tbody td")).to_have_text(["x", "1", "held fixed"])
    (poor := tmp_path / "poor.csv").write_text("x\n-0.2\n0\n0.1\n0.2\n")
    report("static", CASES / "static" / "exp_vs_quadratic.toml", "--evaluate", poor)
    says(page, "#support", "Your design")
    expect(page.locator("#support")).not_to_contain_text("Make this share")
