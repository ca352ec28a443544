"""The server as any gRPC client sees it, and under load."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import structlog
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import tiebreak
from labs import LINES, PLUGGED, eventually
from support import ROOT
from tiebreak import wire
from tiebreak.v1 import tiebreak_pb2 as pb
from tiebreak.v1.tiebreak_pb2_grpc import TiebreakServiceStub
from tiebreak_server.api.access import Access
from tiebreak_server.api.server import running
from tiebreak_server.modeling.limits import Limit
from tiebreak_server.sessions import limits

READING = {"x": 2.5}, {"y": 1.0}


class Rig:
    """A server whose plugin `slope` stalls while the gate is shut."""

    def __init__(self):
        self.gate, self.stalled = threading.Event(), threading.Event()
        self.gate.set()

    def slope(self, b, x):
        if not self.gate.is_set():
            self.stalled.set()
            self.gate.wait(60)
        return b * x

    def serve(self, database=":memory:"):
        return running(database, Access(), 0, {"slope": self.slope})


@pytest.fixture
def rig():
    rig = Rig()
    with (
        rig.serve() as (rig.gateway, rig.address),
        tiebreak.connect(rig.address, patience=0) as rig.lab,
        grpc.insecure_channel(rig.address) as rig.channel,
        ThreadPoolExecutor(4) as rig.pool,
    ):
        yield rig
        rig.gate.set()


def test_the_generated_stub_runs_a_step(rig):
    stub = TiebreakServiceStub(rig.channel)
    stub.OpenSession(pb.OpenSessionRequest(name="run", spec=LINES))
    design = stub.Suggest(pb.SuggestRequest(name="run")).step.design

    reading = pb.Value(name="y", number=[0])
    step = stub.Observe(pb.ObserveRequest(name="run", design=design, responses=[reading])).step

    assert [p.name for p in step.probabilities] == ["flat", "sloped"]
    assert rig.lab.open("run").history()[0].responses == {"y": 0}


@pytest.mark.parametrize(
    "responses",
    [
        [],
        [{"name": "y"}],
        [{"name": "y", "number": [1, 2]}],
        [{"name": "y", "number": [1], "text": "<1"}],
        [{"name": "y", "number": [float("nan")], "whole": True}],
        [{"name": "y", "number": [1]}, {"name": "y", "number": [2]}],
        [{"name": "é" * 100_000, "number": [1]}],
    ],
)
def test_an_absent_or_ambiguous_value_is_never_a_zero(rig, responses):
    session = rig.lab.open("run", LINES)
    request = pb.ObserveRequest(
        name="run", design=[{"name": "x", "number": [1]}], responses=responses
    )

    with pytest.raises(grpc.RpcError) as raised:
        TiebreakServiceStub(rig.channel).Observe(request)

    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert session.history() == []


def test_the_proto_is_plain_and_the_stubs_match_it():
    source = re.sub(r"//.*", "", (ROOT / "proto/tiebreak/v1/tiebreak.proto").read_text())
    generated = [
        (field.name, str(field.number))
        for message in pb.DESCRIPTOR.message_types_by_name.values()
        for field in message.fields
    ]

    assert not re.search(r"\b(import|map|optional|oneof)\b", source)
    assert re.findall(r"(\w+) = (\d+);", source) == generated
    assert re.findall(r"rpc (\w+)", source) == [call.rpc for call in wire.CALLS.values()]


def test_health_and_reflection_answer(rig):
    request = health_pb2.HealthCheckRequest(service=wire.SERVICE_NAME)
    reflection = ProtoReflectionDescriptorDatabase(rig.channel)

    reply = health_pb2_grpc.HealthStub(rig.channel).Check(request)

    assert reply.status == health_pb2.HealthCheckResponse.SERVING
    assert reflection.FindFileContainingSymbol(wire.SERVICE_NAME).package == "tiebreak.v1"


def test_two_servers_cannot_share_a_port(rig):
    port = int(rig.address.rpartition(":")[2])

    with pytest.raises(tiebreak.Error, match="--port"), running(":memory:", Access(), port):
        pass


def test_an_internal_error_reveals_only_an_id_that_is_in_the_log(rig, monkeypatch):
    monkeypatch.setattr(rig.gateway.service, "list_sessions", lambda **_: {}["secret"])

    with structlog.testing.capture_logs() as logs, pytest.raises(tiebreak.InternalError) as raised:
        rig.lab.sessions()

    assert str(raised.value) == f"Internal error. The server's log has it as {logs[0]['incident']}."
    metrics = rig.gateway.metrics().decode()
    assert 'tiebreak_errors_total{call="list_sessions",error="InternalError"} 1.0' in metrics
    assert 'tiebreak_call_seconds_count{call="list_sessions"} 1.0' in metrics


def stall(rig):
    """Return a session, and the future of an observation that is stuck in it."""
    session = rig.lab.open("slow", PLUGGED)
    rig.gate.clear()
    future = rig.pool.submit(session.observe, *READING)
    assert rig.stalled.wait(60)
    return session, future


def test_a_stalled_session_blocks_neither_the_others_nor_its_own_readers(rig):
    session, future = stall(rig)

    assert rig.lab.open("quick", LINES).observe(*READING).observations == 1
    assert session.history() == []
    assert not future.done()


def test_a_stalled_search_does_not_block_the_searches_of_others(rig):
    slow = rig.lab.open("slow", LINES + "[search]\ncost = '9 + slope(1, x)'\n")
    slow.reserve(1)
    rig.gate.clear()
    future = rig.pool.submit(slow.suggest)
    assert rig.stalled.wait(60)

    assert rig.lab.open("quick", LINES).observe(*READING).observations == 1
    assert not future.done()


def test_overload_is_refused_by_name_and_passes(rig, monkeypatch):
    monkeypatch.setattr(limits, "SESSION_CALLS", Limit("calls at once on one session", 1))
    _, future = stall(rig)

    with pytest.raises(grpc.RpcError, match="calls at once on one session") as raised:
        TiebreakServiceStub(rig.channel).Suggest(pb.SuggestRequest(name="slow"))
    assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED

    with tiebreak.connect(rig.address) as patient:
        retried = rig.pool.submit(lambda: patient.open("slow").observe(*READING))
        eventually(lambda: b'call="get_session",error="Busy"' in rig.gateway.metrics())
        rig.gate.set()
        assert (future.result().recorded, retried.result().recorded) == (1, 2)


def test_the_server_admits_only_so_many_calls(monkeypatch):
    monkeypatch.setattr(limits, "CALLS", Limit("calls at once", 1))

    with (
        Rig().serve() as (gateway, address),
        tiebreak.connect(address, patience=0) as lab,
    ):
        with (
            gateway.guard("observe", lambda: True),
            pytest.raises(tiebreak.Busy, match="calls at once"),
        ):
            lab.sessions()
        assert lab.sessions() == []


def test_a_deadline_that_passes_mid_update_counts_once_when_repeated(rig):
    session = rig.lab.open("slow", PLUGGED)
    with tiebreak.connect(rig.address, timeout=1) as lab:
        hurried = lab.open("slow")
        rig.gate.clear()
        with pytest.raises(tiebreak.DeadlineExceeded, match="repeat it with id=") as raised:
            hurried.observe(*READING)
    assert rig.stalled.wait(60)
    rig.gate.set()

    step = session.observe(*READING, id=re.search(r"id='(\w+)'", str(raised.value))[1])

    assert (step.duplicate, len(session.history())) == (True, 1)


def test_a_shutdown_lets_a_call_in_flight_commit_and_reply(tmp_path):
    rig = Rig()
    with ThreadPoolExecutor() as rig.pool, rig.serve(str(tmp_path / "lab.db")) as (_, address):
        rig.lab = tiebreak.connect(address, patience=0)
        _, future = stall(rig)
        threading.Timer(0.2, rig.gate.set).start()

    assert future.result().observations == 1
