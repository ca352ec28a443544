"""Long calls report their progress, and stop when they are no longer wanted."""

import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

import tiebreak
from labs import PLUGGED, eventually, served
from servers import Server
from tiebreak_server import embedded
from tiebreak_server.api import http, server
from tiebreak_server.api.access import Access
from tiebreak_server.modeling import work

# No search looks at 2.5.
ROWS = [({"x": 2.5}, {"y": 1.0})] * 3


class Endless:
    """A plugin that, while `stuck`, works for as long as it is allowed to."""

    def __init__(self):
        self.stuck, self.working = lambda x: False, threading.Event()

    def __call__(self, b, x):
        try:
            while self.stuck(x):
                self.working.set()
                work.report("Grinding", 1, 4)
                time.sleep(0.005)
        finally:
            self.working.clear()
        return b * x

    def at_the_readings(self):
        self.stuck = lambda x: (x == 2.5).any()


@pytest.fixture
def slope():
    plugin = Endless()
    yield plugin
    plugin.stuck = lambda x: False


class Enough(Exception):
    pass


@pytest.mark.parametrize("backend", [served, embedded])
def test_a_long_call_reports_its_progress_and_a_cancel_leaves_no_trace(backend, slope):
    seen = []

    def watch(activity):
        seen.append((activity.session, activity.call, activity.stage, activity.done))
        if activity.stage == "Grinding":
            raise Enough

    with backend(":memory:", {"slope": slope}, progress=watch) as lab:
        session = lab.open("run", PLUGGED)
        slope.at_the_readings()
        with pytest.raises(Enough):
            session.observe_many(ROWS)

        assert seen[-1] == ("run", "observe_many", "Grinding", 1)
        assert session.observe({"x": 1}, {"y": 1.0}).recorded == 1


def test_work_and_waiting_end_at_their_deadline(slope):
    with (
        server.running(":memory:", Access(), 0, {"slope": slope}) as (_, address),
        tiebreak.connect(address) as lab,
        tiebreak.connect(address, timeout=0.3) as hasty,
        ThreadPoolExecutor() as pool,
    ):
        session = lab.open("run", PLUGGED)
        slope.at_the_readings()
        with pytest.raises(tiebreak.DeadlineExceeded):
            hasty.open("run").observe_many(ROWS)
        eventually(lambda: not lab.activities())

        first = pool.submit(session.observe_many, ROWS)
        assert slope.working.wait(60)
        with pytest.raises(tiebreak.DeadlineExceeded):
            hasty.open("run").observe_many(ROWS[:1])
        eventually(lambda: len(lab.activities()) == 1)
        slope.stuck = lambda x: False

        assert first.result().recorded == session.info().observations == 3


def test_work_ends_when_an_http_client_hangs_up(slope):
    with server.running(":memory:", Access(), 0, {"slope": slope}) as (gateway, _):
        site = http.start(gateway, 0)
        gateway.service.open_session("run", PLUGGED)
        slope.at_the_readings()
        body = {"name": "run", "observations": {"design": {"x": 2.5}, "responses": {"y": 1}}}
        connection = HTTPConnection(site.url.removeprefix("http://"))
        connection.request(
            "POST", "/v1/observe_many", json.dumps(body), {"Content-Type": "application/json"}
        )
        assert slope.working.wait(60)

        connection.close()

        eventually(lambda: not gateway.service.list_activities())
        assert gateway.service.get_session("run").revision == 0
        site.stop()


def test_a_live_reading_is_kept_if_its_caller_leaves_during_the_search(slope):
    with (
        server.running(":memory:", Access(), 0, {"slope": slope}) as (gateway, address),
        tiebreak.connect(address, timeout=0.2) as hasty,
    ):
        gateway.service.open_session("run", PLUGGED)
        session = hasty.open("run")
        slope.stuck = lambda x: (x == 4).any()
        with pytest.raises(tiebreak.DeadlineExceeded):
            session.observe(*ROWS[0], id="a")
        eventually(lambda: not gateway.service.list_activities())
        slope.stuck = lambda x: False

        step = session.observe(*ROWS[0], id="a")

    assert (step.duplicate, step.observations, step.reason) == (True, 1, "needs_review")


def test_a_shutdown_stops_a_call_that_outlasts_its_grace(slope, monkeypatch, tmp_path):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0.1)
    path = str(tmp_path / "lab.db")
    with ThreadPoolExecutor() as pool:
        with server.running(path, Access(), 0, {"slope": slope}) as (_, address):
            session = tiebreak.connect(address, patience=0).open("run", PLUGGED)
            slope.at_the_readings()
            call = pool.submit(session.observe_many, ROWS)
            assert slope.working.wait(60)

        with pytest.raises(tiebreak.Unavailable, match="changed nothing"):
            call.result()
    with embedded(path) as lab:
        assert lab.open("run").history() == []


def test_a_second_signal_of_another_kind_ends_a_server_whose_plugin_hangs(tmp_path):
    (tmp_path / "plugin.py").write_text("import time\ndef slope(b, x):\n    time.sleep(600)\n")
    with (
        Server(":memory:", "--plugin", tmp_path / "plugin.py") as hung,
        hung.connect(patience=0) as lab,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(lab.open, "run", PLUGGED)
        eventually(lab.activities)
        hung.process.send_signal(signal.SIGTERM)
        eventually(lambda: "draining" in hung.log())

        hung.process.send_signal(signal.SIGINT)

        assert hung.process.wait(120) == 128 + signal.SIGINT
