"""The main paths of the live page, in Firefox."""

import pytest

from browsers import firefox
from labs import LINES

marionette = pytest.importorskip("marionette_driver")
ENTER = marionette.keys.Keys.ENTER


class Tab:
    def __init__(self, driver):
        self.driver = driver
        errors = marionette.errors
        passing = (errors.NoSuchElementException, errors.StaleElementException)
        self._wait = marionette.Wait(driver, timeout=60, ignored_exceptions=passing)

    def find(self, selector, text=""):
        """Wait for a visible element that has this text."""

        def found(driver):
            matches = driver.find_elements(marionette.By.CSS_SELECTOR, selector)
            return next((e for e in matches if e.is_displayed() and text in e.text), None)

        return self._wait.until(found, message=f"no {selector} with {text!r}")

    def type(self, selector, text):
        box = self.find(selector)
        box.clear()
        box.send_keys(text)

    def press(self, text):
        self.find("button", text).click()


def test_a_session_is_started_run_corrected_and_deleted(site, lab, tmp_path):
    (spec := tmp_path / "lines.toml").write_text(LINES)
    (table := tmp_path / "old.csv").write_text("x,y\n0,0.1\n3,0.2\n")
    with firefox() as driver:
        tab = Tab(driver)
        driver.navigate(site.url)
        tab.find("#file").send_keys(str(spec))
        tab.find("#source", "lines.toml")
        tab.type("#name", "firefox" + ENTER)

        tab.type("#field-0", "1.2345678901")
        tab.type("#field-1", "0,5" + ENTER)
        tab.find("#receipt", "Reading 1 recorded: y = 0.5 at x = 1.2345678901.")
        tab.type("#field-0", "44")
        tab.type("#field-1", "0.25" + ENTER)
        tab.press("Record it as typed")
        tab.find("#receipt", "Reading 2 recorded: y = 0.25 at x = 44.")
        tab.press("Take it back")
        tab.find("#record tr.retracted", "44")

        # The reply is dropped after the server has stored the reading, and the page is reloaded.
        driver.execute_script(
            """const send = fetch;
            window.fetch = async (path, options) => {
              if (path === "page/observe") await send(path, options);
              throw new Error("lost");
            };""",
            sandbox=None,
        )
        tab.type("#field-0", "2")
        tab.type("#field-1", "0.3" + ENTER)
        tab.find("#pending", "may have been stored")
        driver.refresh()
        tab.find("#receipt", "Reading 3 recorded: y = 0.3 at x = 2. The first answer was lost")

        tab.press("Upload a table")
        tab.find("#table-file").send_keys(str(table))
        tab.press("Add 2 readings")
        tab.find("#receipt", "2 readings added")
        tab.press("Plan a batch")
        tab.type("#batch-count", "2" + ENTER)
        tab.find("#runs", "2 runs planned")
        tab.find("#predictions-1 .legendtext", "sloped")
        stored = [
            (r.design["x"], r.responses["y"], r.status) for r in lab.open("firefox").history()
        ]
        assert stored == [
            (1.2345678901, 0.5, "counted"),
            (44, 0.25, "retracted"),
            (2, 0.3, "counted"),
            (0, 0.1, "counted"),
            (3, 0.2, "counted"),
        ]

        tab.press("Delete the session")
        tab.type("#delete-name", "firefox" + ENTER)
        tab.find("#none")
