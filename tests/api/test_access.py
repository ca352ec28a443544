import stat

import grpc
import pytest

import tiebreak
from labs import LINES
from tiebreak import wire
from tiebreak_server.api.access import Access, make_credentials
from tiebreak_server.api.server import running


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("access") / "credentials"
    make_credentials(path, ["localhost", "127.0.0.1"], days=1)
    return path


@pytest.fixture(scope="module")
def address(folder):
    with running(":memory:", Access.load("127.0.0.1", folder), 0) as (_, listening):
        yield listening


def connect(address, folder, token):
    return tiebreak.connect(address, token=token, certificate=folder / "certificate.pem")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "bench.example"])
def test_beyond_loopback_there_is_no_access_without_credentials(host):
    with pytest.raises(tiebreak.InvalidArgument, match="tiebreak credentials"):
        Access.load(host, None)


def test_a_viewer_may_read_and_may_change_nothing(address, folder):
    with connect(address, folder, (folder / "token").read_text()) as lab:
        step = lab.open("run", LINES).observe({"x": 1}, {"y": 0})

    with connect(address, folder, (folder / "read-token").read_text()) as lab:
        session = lab.open("run")
        assert session.suggest() == step
        for change in [
            lambda: lab.open("other", LINES),
            lambda: session.observe({"x": 1}, {"y": 0}),
            lambda: session.retract(1),
            lambda: session.reserve(1),
            lambda: session.amend(LINES),
            lambda: lab.import_session(session.export(), "other"),
            lambda: lab.static_design(LINES),
            lambda: lab.delete("run", confirm="run"),
        ]:
            with pytest.raises(tiebreak.PermissionDenied):
                change()
        assert [info.revision for info in lab.sessions()] == [1]


@pytest.mark.parametrize("header", [None, "", "Bearer ", "Bearer wrong", "Basic {token}"])
def test_every_call_needs_a_token(address, folder, header):
    token = (folder / "token").read_text().strip()
    metadata = [] if header is None else [("authorization", header.format(token=token))]
    trust = grpc.ssl_channel_credentials((folder / "certificate.pem").read_bytes())

    with grpc.secure_channel(address, trust) as channel:
        for call in wire.CALLS.values():
            with pytest.raises(grpc.RpcError) as raised:
                channel.unary_unary(f"/{wire.SERVICE_NAME}/{call.rpc}")(b"", metadata=metadata)
            assert raised.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_a_client_without_the_right_certificate_gets_nowhere(address, folder, tmp_path):
    make_credentials(tmp_path, ["127.0.0.1"], days=1)
    token = (folder / "token").read_text()

    for certificate in (None, tmp_path / "certificate.pem"):
        with (
            tiebreak.connect(address, token=token, certificate=certificate, patience=0) as lab,
            pytest.raises(tiebreak.Unavailable, match="certificate"),
        ):
            lab.sessions()


def test_secrets_are_private_never_shown_and_never_overwritten(folder):
    access = Access.load("127.0.0.1", folder)

    for name in ("token", "read-token", "key.pem"):
        assert stat.S_IMODE((folder / name).stat().st_mode) == 0o600
    assert access.token not in repr(access)
    with pytest.raises(tiebreak.AlreadyExists):
        make_credentials(folder, ["localhost"], days=1)


def test_an_empty_token_file_does_not_open_the_server(tmp_path):
    make_credentials(tmp_path, ["localhost"], days=1)
    (tmp_path / "token").write_text("\n")

    with pytest.raises(tiebreak.InvalidArgument, match="16 or more"):
        Access.load("127.0.0.1", tmp_path)
