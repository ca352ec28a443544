import json
import socket
import ssl
import subprocess
import time
from urllib.parse import quote

import pytest

import tiebreak
from browsers import program
from labs import LINES, eventually
from sites import doc_blocks, serving
from support import ROOT, case_text
from tiebreak import wire
from tiebreak_server.api import http
from tiebreak_server.api.access import make_credentials

READING = {"design": {"x": 1}, "responses": {"y": 0.5}}


@pytest.fixture(scope="module")
def site():
    with serving() as running:
        running.send("/v1/sessions/untouched/open_session", {"spec": LINES})
        yield running
        assert running.send("/v1/sessions/untouched/get_session")[1]["revision"] == 0


def test_a_step_over_http_is_the_step_over_grpc(site):
    name = "a/b c?é"
    site.send("/v1/open_session", {"name": name, "spec": LINES})
    _, step = site.send(f"/v1/sessions/{quote(name)}/observe", READING)
    with tiebreak.connect(site.address) as lab:
        assert step == lab.open("twin", LINES).observe(**READING).as_dict()
        assert lab.open(name).info().observations == 1


def test_every_call_answers_with_the_fields_that_the_docs_give(site):
    answered = set()

    def call(name, **fields):
        path = (
            f"/v1/{name}"
            if name in ("list_sessions", "solve_static")
            else f"/v1/sessions/all/{name}"
        )
        status, reply = site.send(path, fields)
        assert status == 200, reply
        answered.add(name)
        return reply

    assert call("open_session", spec=LINES, seed=1)["seed"] == 1
    assert call("suggest", fixed={"x": 2})["design"] == {"x": 2}
    assert call("observe", **READING, request_id="a")["observations"] == 1
    assert call("observe", **READING, request_id="a")["duplicate"]
    assert call("observe_many", observations=[READING, READING])["observations"] == 3
    assert call("retract", numbers=[1])["observations"] == 2
    assert call("accept", numbers=[1])["observations"] == 3
    assert call("amend", spec=LINES + "[stop]\nmax_observations = 3")["reason"] == "budget_spent"
    assert len(call("reserve", count=2)["designs"]) == 2
    assert call("abandon", numbers=[1]) == {}
    assert [r["number"] for r in call("list_reservations")["reservations"]] == [2]
    assert call("list_observations", page_size=2)["next_page_token"]
    assert len(call("list_entries", after_revision=5)["entries"]) == 2
    assert call("score_designs", designs=[{"x": 4}])["information"][0] > 0
    assert call("predict", designs=[{"x": 1}])["models"]["flat"]["y"]["mean"][0] > 0
    assert call("list_activities") == {"activities": []}
    assert len(call("check_fit")["models"]["flat"]["residuals"]["y"]) == 3
    assert call("check_sensitivity")["variations"]
    assert call("get_posterior")["models"]["flat"]["a"]["sd"] < 1
    assert len(call("draw_posterior", model="flat", count=7)["parameters"]["a"]) == 7
    assert "all" in [session["name"] for session in call("list_sessions")["sessions"]]
    archive = call("export_session")["archive"]
    assert call("delete_session", confirm="all") == {}
    assert call("import_session", archive=archive) == call("get_session")
    assert call("solve_static", spec=case_text("logistic", "static"))["efficiency_bound"] > 0.999
    assert answered == wire.CALLS.keys()
    page = (ROOT / "docs" / "http.md").read_text()
    assert all(f"`{name}`" in page for name in answered)


def test_an_impossible_model_has_null_evidence_in_strict_json(site):
    site.send(
        "/v1/sessions/null/open_session",
        {"spec": LINES.replace("normal(a, 0.5)", "uniform(0, 0.1)")},
    )
    _, step = site.send("/v1/sessions/null/observe", READING)
    assert step["log_evidence"]["flat"] is None


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('{"desing": {"x": 1}}', json.loads(doc_blocks("http.md", "json")[0])["error"]["message"]),
        ('{"design": {"x": 1}, "responses": {"y": null}}', "responses['y']"),
        ('{"design": {"x": null}, "responses": {"y": 1}}', "design['x']"),
        ('{"design": {"x": 1}, "responses": {"y": 1}, "given": null}', "given"),
        ('{"design": {"x": 1}, "responses": {"y": NaN}}', "finite"),
        ('{"design": {"x": 1}, "responses": {"y": 1e999}}', "finite"),
        ('{"design": {"x": 1}, "responses": {"y": 1, "y": 2}}', "'y' occurs twice"),
        ('{"design": {"x": 1}, "responses": {"\\ud800": 1}}', "Unicode"),
        ('{"name": "another", "design": {"x": 1}, "responses": {"y": 1}}', "differs"),
        ('{"responses": {"y": 1}}', "no value for x"),
        ('{"design": {"x": 1,5}}', "line 1 column 20"),
        ("[1]", "JSON object"),
        pytest.param("[" * 100_000, "not valid", id="deep"),
        (b"\xff", "UTF-8"),
    ],
)
def test_a_wrong_body_is_an_error_and_never_a_zero(site, body, message):
    status, reply = site.send("/v1/sessions/untouched/observe", body)
    assert status == 400
    assert message in reply["error"]["message"]


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("observe", None, {}, 405),
        ("obsreve", READING, {}, 404),
        ("suggest?x=1", None, {}, 400),
        ("observe", READING, {"Content-Length": str(wire.MAX_REQUEST_BYTES + 1)}, 413),
        ("observe", READING, {"Content-Type": "text/plain"}, 415),
        ("observe", READING, {"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ("observe", READING, {"Origin": "http://elsewhere.example"}, 403),
        ("observe", READING, {"Origin": "http://127.0.0.1:1"}, 403),
        ("observe", READING, {"Origin": "null"}, 403),
        ("suggest", None, {"Host": "elsewhere.example"}, 403),
        ("suggest", None, {"Host": "127.0.0.1.elsewhere.example:8050"}, 403),
        ("suggest", None, {"Sec-Fetch-Site": "cross-site"}, 403),
        ("suggest", None, {"Host": "[::1]:9000", "Origin": "http://[::1]:9000"}, 200),
    ],
)
def test_only_well_formed_requests_from_this_site_are_answered(site, path, body, headers, status):
    assert site.send(f"/v1/sessions/untouched/{path}", body, headers)[0] == status


@pytest.mark.parametrize(
    "path", ["/nothing", "/assets/none.js", "/assets/../views.py", "/assets/%00"]
)
def test_only_the_pages_own_files_are_served(site, path):
    assert site.send(path)[0] == 404


def test_tokens_and_tls_apply_as_they_do_to_grpc(tmp_path):
    make_credentials(tmp_path, ["127.0.0.1"], days=1)
    tls = ssl.create_default_context(cafile=tmp_path / "certificate.pem")
    writer, viewer = (
        {"Authorization": f"Bearer {(tmp_path / name).read_text().strip()}"}
        for name in ("token", "read-token")
    )
    with serving(tmp_path) as site:
        for path, body, wanted in [
            ("/v1/sessions/run/open_session", {"spec": LINES}, [401, 403, 200]),
            ("/v1/sessions/run/observe", READING, [401, 403, 200]),
            ("/v1/sessions/run/suggest", None, [401, 200, 200]),
            ("/page/status", {"name": "run"}, [401, 200, 200]),
            ("/metrics", None, [401, 200, 200]),
        ]:
            assert [site.send(path, body, who, tls)[0] for who in ({}, viewer, writer)] == wanted
        assert 'call="observe"' in site.send("/metrics", None, viewer, tls)[1]
        with pytest.raises(ConnectionError):
            site.send("/v1/list_sessions", None, viewer)


def test_an_internal_error_reveals_only_an_id(site, monkeypatch):
    monkeypatch.setattr(site.gateway.service, "get_posterior", lambda name: {}["secret"])
    status, reply = site.send("/v1/sessions/untouched/get_posterior")
    assert (status, reply["error"]["status"]) == (500, "INTERNAL")
    assert "secret" not in reply["error"]["message"]


def test_hanging_up_stops_a_static_solve(site, monkeypatch):
    events = []

    def endless(**request):
        events.append("started")
        try:
            while True:
                time.sleep(0.01)
                yield None, None
        finally:
            events.append("stopped")

    monkeypatch.setattr(site.gateway.service, "solve_static", endless)
    connection = site.connection()
    connection.request("POST", "/v1/solve_static", "{}", {"Content-Type": "application/json"})
    eventually(lambda: events == ["started"])
    connection.close()
    eventually(lambda: events == ["started", "stopped"])


def test_a_port_in_use_is_named(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(tiebreak.FailedPrecondition, match=f"{port}.*--http-port"):
            http.start(site.gateway, port)


def test_the_commands_in_the_docs_run(site):
    program("curl")
    script = doc_blocks("http.md", "sh")[0].replace("http://localhost:8050", site.url)
    output = subprocess.run(["sh", "-ec", script], cwd=ROOT, capture_output=True, check=True).stdout
    assert b'"error"' not in output
    (reading,) = site.send("/v1/sessions/run-17/list_observations")[1]["observations"]
    assert (reading["design"], reading["status"]) == ({"lag": 8}, "retracted")


def test_a_list_of_one_may_come_without_brackets_as_matlab_writes_it(site):
    run = "/v1/sessions/matlab"
    site.send(f"{run}/open_session", {"spec": LINES})

    assert site.send(f"{run}/observe_many", {"observations": READING})[1]["observations"] == 1
    assert site.send(f"{run}/suggest", {"candidates": {"x": 3}})[1]["design"] == {"x": 3}
    assert site.send(f"{run}/retract", {"numbers": 1})[1]["observations"] == 0


def test_lists_are_replicates_where_a_run_has_one_point(site):
    site.send("/v1/sessions/lists/open_session", {"spec": LINES})
    reading = {"design": {"x": 1}, "responses": {"y": [0.4, "<1", 0.6]}, "request_id": "a"}

    steps = [site.send("/v1/sessions/lists/observe", reading)[1] for _ in range(2)]

    assert [(step["observations"], step["duplicate"]) for step in steps] == [(3, False), (3, True)]


def test_a_whole_run_with_a_steady_state_travels_as_strict_json(site):
    run = "/v1/sessions/steady"
    model = {
        "parameters": {"k": "lognormal(0, 0.3)"},
        "ode": {"time": "t", "initial": {"s": 0}, "rates": {"s": "1 - k * s"}},
        "responses": {"y": "normal(s, 0.1)"},
    }
    design = {"t": {"values": [1, 2, 3], "sweep": True}}
    spec = json.dumps({"particles": 64, "design": design, "models": {"m": model}})
    assert "error" not in site.send(f"{run}/open_session", {"spec": spec})[1]
    reading = {"design": {"t": [1, 2, "inf"]}, "responses": {"y": [0.6, None, 1.0]}}

    status, step = site.send(f"{run}/observe", reading)

    assert status == 200, step
    archive = site.send(f"{run}/export_session")[1]["archive"]
    json.loads(archive, parse_constant=pytest.fail)
    site.send("/v1/sessions/steady-copy/import_session", {"archive": archive})
    [stored] = site.send("/v1/sessions/steady-copy/list_observations")[1]["observations"]
    assert {key: stored[key] for key in reading} == reading
