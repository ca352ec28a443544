import contextlib
import socket
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiebreak
from labs import LINES, served
from servers import free_port
from tiebreak.wire import CALLS
from tiebreak_server import embedded
from tiebreak_server.api.access import Access
from tiebreak_server.api.server import running

READING = {"x": 1}, {"y": 0.5}


@pytest.fixture(params=[served, lambda: embedded(":memory:")], ids=["grpc", "embedded"])
def lab(request):
    with request.param() as opened:
        yield opened


def test_numpy_and_pandas_values_go_in_and_plain_ones_come_out(lab):
    session = lab.open("run", LINES)

    session.observe({"x": np.int64(1)}, {"y": np.float32(0.5)})
    session.observe(pd.Series({"x": 2.0}), {"y": np.True_})
    session.observe({"x": Decimal(3)}, {"y": np.array(1.5)})
    step = session.observe({"x": 4}, {"y": np.array([2.0, 2.25])})
    session.retract(np.array([1, 2]))

    assert type(step.design["x"]) is int
    assert all(type(p) is float for p in [*step.probabilities.values(), step.information])
    table = pd.DataFrame(session.table())
    assert table[["x", "y"]].values.tolist() == [[1, 0.5], [2, 1], [3, 1.5], [4, 2], [4, 2.25]]
    assert pd.DataFrame(session.draws("sloped", 7)).shape == (7, 2)


def test_a_path_a_dict_and_a_file_saved_on_windows_are_one_experiment(lab, tmp_path):
    path, content = tmp_path / "lines.toml", tomllib.loads(LINES)
    path.write_text(LINES, encoding="utf-8-sig", newline="\r\n")
    content["design"]["x"]["max"] = np.int64(4)

    assert (
        len({lab.open("run", spec).info().spec for spec in (LINES, path, str(path), content)}) == 1
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda s: s.observe({"x": 1}, {"y": None}), r"responses\['y'\].*Leave out"),
        (lambda s: s.observe({"x": 1}, 0.5), "responses: must be a dict"),
        (lambda s: s.observe(None, {"y": 1}), "design: must be a dict"),
        (lambda s: s.observe({"x": 10**400}, {"y": 1}), "too large"),
        (lambda s: s.observe({"x": 1}, {"y": [1, 2], "z": [1]}), "one length"),
        (lambda s: s.observe(*READING, note="\ud800"), "note: must be valid Unicode"),
        (lambda s: s.observe_many([{"desing": {}}]), r"observations\[0\].*Did you mean 'design'"),
        (lambda s: s.observe_many(None), "observations"),
        (lambda s: s.information("x"), "designs: must be a list"),
        (lambda s: s.suggest(candidates=[]), "empty"),
        (lambda s: s.retract(range(200_001)), "limit on items in a list"),
        (lambda s: s.reserve(1.5), "whole number"),
        (lambda s: s.retract(True), "whole number"),
        (lambda s: s.amend("absent.toml"), "Cannot read absent.toml"),
        (lambda s: s.predict([{"x": 1}], level=0), "level"),
        (lambda s: s.draws("flat", 0), "count"),
    ],
)
def test_a_mistake_names_its_place(mistake, message):
    with embedded(":memory:") as lab, pytest.raises(tiebreak.InvalidArgument, match=message):
        mistake(lab.open("run", LINES))


def test_a_closed_lab_says_so(lab):
    lab.close()

    with pytest.raises(tiebreak.Error, match="closed"):
        lab.sessions()


def test_a_step_in_a_notebook_keeps_names_as_text(lab):
    html = (
        lab.open("run", LINES.replace("models.flat", 'models."<script>"')).suggest()._repr_html_()
    )

    assert "&lt;script&gt;" in html
    assert "<script>" not in html


VALUES = st.dictionaries(
    st.text(), st.floats(allow_nan=False) | st.integers(-(2**53), 2**53) | st.text(min_size=1)
)


@given(VALUES, st.lists(VALUES, max_size=3), st.text())
def test_a_request_survives_the_wire_with_its_types(design, replicates, note):
    call = CALLS["observe"]
    request = call.check({"design": design, "replicates": replicates, "note": note})

    assert repr(call.read_request(call.write_request(request))) == repr(request)


def test_the_sdk_imports_no_numerics_and_its_errors_no_grpc():
    script = """
import sys, tiebreak
assert "grpc" not in sys.modules
tiebreak.connect
assert not {"numpy", "tiebreak_server"} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_with_no_server_the_error_says_what_to_check():
    with (
        tiebreak.connect(f"127.0.0.1:{free_port()}", patience=0.1) as lab,
        pytest.raises(tiebreak.Unavailable, match="tiebreak serve"),
    ):
        lab.sessions()


def test_the_sdk_fails_over_and_waits_for_a_restart(tmp_path):
    database, ports = str(tmp_path / "lab.db"), [free_port(), free_port()]

    with tiebreak.connect([f"127.0.0.1:{p}" for p in ports]) as lab, ThreadPoolExecutor() as pool:
        with running(database, Access(), ports[1]):
            session = lab.open("run", LINES)
        sent_to_no_one = pool.submit(session.observe, *READING)
        with running(database, Access(), ports[0]):
            assert sent_to_no_one.result().recorded == 1


class LossyLink:
    """A relay on loopback. When told, it swallows the next reply and drops the connection."""

    def __init__(self, address):
        self._server = "127.0.0.1", int(address.rpartition(":")[2])
        self.listener, self.lose = socket.create_server(("127.0.0.1", 0)), threading.Event()
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        for _ in range(2):
            client, server = self.listener.accept()[0], socket.create_connection(self._server)
            for ends in ((client, server), (server, client)):
                threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, target):
        with contextlib.suppress(OSError), source:
            while data := source.recv(65536):
                # Only a reply names a model.
                if self.lose.is_set() and b"sloped" in data:
                    self.lose.clear()
                    break
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)


def test_a_reading_whose_reply_is_lost_counts_once():
    with running(":memory:", Access(), 0) as (_, address):
        link = LossyLink(address)
        with link.listener, tiebreak.connect(link.address) as lab:
            session = lab.open("run", LINES)
            link.lose.set()

            step = session.observe(*READING)

            assert (step.duplicate, len(session.history())) == (True, 1)
