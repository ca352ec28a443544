"""What LabVIEW, Windows and Apple's systems need of the server, as far as Linux can show it."""

import sys
from datetime import timedelta

import grpc
import pytest
import uvicorn.loops.auto
from cryptography import x509
from typer.testing import CliRunner

import tiebreak
from labs import LINES, served
from support import case_text
from tiebreak import relay
from tiebreak.remote import Peer
from tiebreak.v1 import tiebreak_pb2 as pb
from tiebreak.v1.tiebreak_pb2_grpc import TiebreakServiceStub
from tiebreak_server.api import http
from tiebreak_server.api.access import Access, make_credentials
from tiebreak_server.api.server import running
from tiebreak_server.cli.app import app


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_a_seed_that_labview_could_not_leave_out_overrides_nothing():
    with (
        running(":memory:", Access(), 0) as (_, address),
        grpc.insecure_channel(address) as channel,
    ):
        stub = TiebreakServiceStub(channel)

        def seed(name, spec=""):
            return stub.OpenSession(
                pb.OpenSessionRequest(name=name, spec=spec, seed={})
            ).session.seed

        assert seed("run", LINES) == seed("run", LINES) == seed("run") == 1
        assert seed("unseeded", LINES.replace("seed = 1", "")) == 0
        static = pb.SolveStaticRequest(spec="seed = 5\n" + case_text("logistic", "static"), seed={})
        assert list(stub.SolveStatic(static))[-1].result.seed == 5


def test_the_sdk_can_still_ask_for_seed_0():
    with served() as lab:
        assert lab.open("zero", LINES, seed=0).info().seed == 0
        lab.open("one", LINES)
        with pytest.raises(tiebreak.FailedPrecondition, match="seed 1"):
            lab.open("one", seed=0)


def test_a_client_with_no_metadata_reaches_a_secured_server_through_the_relay(tmp_path):
    make_credentials(tmp_path, ["127.0.0.1"], days=1)
    with running(":memory:", Access.load("127.0.0.1", tmp_path), 0) as (_, address):
        peer = Peer(address, (tmp_path / "certificate.pem").read_bytes())
        forwarding, port = relay.start(peer, (tmp_path / "token").read_text(), 0)

        with tiebreak.connect(f"127.0.0.1:{port}") as lab:
            assert lab.open("run", LINES).observe({"x": 1}, {"y": 0.5}).observations == 1
            with pytest.raises(tiebreak.NotFound, match="absent"):
                lab.open("absent")
        forwarding.stop(0).wait()


def test_a_certificate_is_short_enough_for_apple_and_its_end_is_announced(tmp_path):
    command("credentials", tmp_path / "usual")
    command("credentials", tmp_path / "brief", "--days", 30)

    pem = (tmp_path / "usual" / "certificate.pem").read_bytes()
    certificate = x509.load_pem_x509_certificate(pem)
    assert certificate.not_valid_after_utc - certificate.not_valid_before_utc < timedelta(825)
    assert not Access.load("127.0.0.1", tmp_path / "usual").expiry_warning()
    assert "Make a new one" in Access.load("127.0.0.1", tmp_path / "brief").expiry_warning()


@pytest.mark.parametrize("secure", [False, True])
def test_health_fails_once_the_http_port_is_dead(secure, tmp_path, monkeypatch):
    if secure:
        make_credentials(tmp_path, ["127.0.0.1"], days=1)
        monkeypatch.setenv("TIEBREAK_CERTIFICATE", str(tmp_path / "certificate.pem"))
    access = Access.load("127.0.0.1", tmp_path if secure else None)
    with running(":memory:", access, 0) as (gateway, address):
        site = http.start(gateway, 0)
        assert "is serving" in command("health", address)

        site.stop()

        with pytest.raises(tiebreak.Unavailable, match="HTTP port"):
            command("health", address)


def test_http_does_not_run_on_the_loop_that_uvicorn_chooses(monkeypatch):
    """On Windows that is the Proactor loop, which stops listening after one failed accept."""
    monkeypatch.setattr(uvicorn.Config, "get_loop_factory", lambda _: sys.exit, raising=False)
    with running(":memory:", Access(), 0) as (gateway, _):
        site = http.start(gateway, 0)
        assert gateway.http_answers()
        site.stop()
